/* What an operator sees: connections and their counters, timed phases, and a trace's fields. */
#include "lnd/efa/efa.h"
#include "support.h"
#include "unit/lnd/show.h"

static void assert_counters(const struct peer *peer, const char *role,
                            struct lnet_connection_counters wanted)
{
    run_briefly();
    assert_same_counters(node_connection(&peer->nid, role).counters, wanted);
}

/* One transfer of each kind in each direction. The peer's answers have this status. */
static void exchange(struct peer *peer, uint16_t status)
{
    assert_reachable(peer);
    put_to(peer, LARGE);
    peer_answer(peer, EFA_PUTR_DONE, peer_expect(peer, EFA_PUTR_REQ).cookie, status);
    get_from(peer, LARGE);
    peer_offer(peer, peer_expect(peer, EFA_GETR_REQ).cookie, 1, 300);
    peer_expect(peer, EFA_GETR_DONE);

    peer_send(peer, peer_request(peer, EFA_IMMEDIATE, LNET_PUT, 10, 0));
    peer_send(peer, peer_request(peer, EFA_PUTR_REQ, LNET_PUT, 4000, 2));
    peer_expect(peer, EFA_PUTR_DONE);
    peer_send(peer, peer_request(peer, EFA_GETR_REQ, LNET_GET, 500, 3));
    peer_answer(peer, EFA_GETR_DONE, peer_expect(peer, EFA_GETR_ACK).source_cookie, status);
}

SCENARIO(show, each_connection_counts_its_own_messages_bytes_and_errors_until_it_is_reset)
{
    struct peer *peer = pair_start();

    exchange(peer, 0);
    assert_counters(peer, "initiator",
                    (struct lnet_connection_counters){
                        .sent = 3, .sent_bytes = 8 + LARGE, .received_bytes = 300});
    assert_counters(peer, "responder",
                    (struct lnet_connection_counters){
                        .received = 3, .received_bytes = 10 + 4000, .sent_bytes = 500});
    efa_lnd.reset_counters(&node_peer(peer)->lnet);
    peer->on_read = BAD_KEY;
    exchange(peer, EFA_STATUS_TRANSFER_FAILED);
    assert_counters(peer, "initiator",
                    (struct lnet_connection_counters){.sent = 3, .sent_bytes = 8, .errors = 2});
    assert_counters(
        peer, "responder",
        (struct lnet_connection_counters){.received = 3, .received_bytes = 10, .errors = 2});
}

SCENARIO(show, a_failed_handshake_and_each_message_that_waited_for_it_are_errors)
{
    struct peer *peer = pair_start();

    peer->on_handshake = UNREACHABLE;
    put_to(peer, 8);
    assert_ends(put_to(peer, 8), -EHOSTUNREACH);
    assert_equal(reports.failures, 1);
    assert_equal(lnet_ni_disconnect(node.ni, NULL), 0);
    peer->on_handshake = DELIVER;
    assert_reachable(peer);
    assert_counters(peer, "initiator",
                    (struct lnet_connection_counters){.sent = 1, .sent_bytes = 8, .errors = 3});
}

SCENARIO(show, a_message_is_queued_or_in_flight_on_its_own_connection)
{
    struct peer *peer = pair_start();

    assert_reachable(peer);
    peer->on_send = HOLD;
    for (int i = 0; i < 210; i++)
        put_to(peer, 0);
    UNTIL(peer->held == 205); /* its share of the send queue */
    peer_send(peer, peer_request(peer, EFA_PUTR_REQ, LNET_PUT, 0, 1));
    struct lnet_connection_info info = node_connection(&peer->nid, "initiator");

    cr_assert(info.in_flight == 205 && info.queued == 5);
    cr_assert(info.local_epoch == NODE_EFA->epoch && info.local_qp == peer->node_qp.number);
    info = node_connection(&peer->nid, "responder");
    cr_assert(info.in_flight == 0 && info.queued == 1);
    cr_assert(info.peer_qps[0] == FIRST_DATA_QP && info.version == 0x82);

    peer->on_send = DELIVER;
    peer_release(peer, DELIVER);
    nanos answered = peer_take(peer, EFA_PUTR_DONE)->at;

    for (int i = 0; i < 210; i++)
        cr_assert(peer_take(peer, EFA_IMMEDIATE)->at >= answered || i < 205, "answers go first");
}

SCENARIO(show, each_phase_of_a_transfer_is_timed)
{
    struct peer *peer = pair_start();

    assert_reachable(peer);
    cr_assert(times_in(&node, LNET_PHASE_QUEUED) == 1 && times_in(&node, LNET_PHASE_SENDING) == 1);
    struct outcome *put = put_to(peer, LARGE);

    peer_expect(peer, EFA_PUTR_REQ);
    UNTIL(times_in(&node, LNET_PHASE_SENDING) == 2);
    assert_equal(times_in(&node, LNET_PHASE_QUEUED), 2); /* for its MR */
    peer_send(peer, peer_request(peer, EFA_PUTR_REQ, LNET_PUT, LARGE, 1));
    peer_expect(peer, EFA_PUTR_DONE);
    lnet_operation_cancel(put->operation);
    pass(1100 * MILLISECOND);
    assert_ends(put, -ECANCELED);
    cr_assert(times_in(&node, LNET_PHASE_PEER) == 1 && times_in(&node, LNET_PHASE_READING) == 1 &&
              times_in(&node, LNET_PHASE_REVOKING) == 1);
}

#define HANDSHAKE "version:0x82,epoch:5,destination_epoch:6,"

SCENARIO(show, a_trace_gives_each_type_its_own_fields)
{
    static const char *const fields[] = {
        [EFA_CONN_PROBE] = HANDSHAKE "gid:fe80::1,manager_qp:16",
        [EFA_CONN_PROBE_RESP] = HANDSHAKE "status:2,lowest_version:0x81,highest_version:0x82",
        [EFA_CONN_REQ] = HANDSHAKE "gid:fe80::1,manager_qp:16,qp_count:8",
        [EFA_CONN_REQ_ACK] = HANDSHAKE "status:2,qp_count:8",
        [EFA_IMMEDIATE] = "",
        [EFA_NACK] = "cookie:0x11,status:2",
        [EFA_PUTR_REQ] = "cookie:0x11,key:0x77",
        [EFA_PUTR_DONE] = "cookie:0x11,status:2",
        [EFA_GETR_REQ] = "cookie:0x11",
        [EFA_GETR_ACK] = "cookie:0x11,source_cookie:0x22,length:10,key:0x77",
        [EFA_GETR_DONE] = "cookie:0x11,status:2",
    };
    struct peer *peer = pair_start();
    struct lnd_frame_summary summary;
    uint8_t bytes[EFA_FRAME_MAX];

    for (enum efa_type type = EFA_CONN_PROBE; type <= EFA_GETR_DONE; type++) {
        struct efa_frame frame = peer_request(peer, type, LNET_PUT, 10, 0x11);
        size_t payload = type == EFA_IMMEDIATE ? 10 : 0;

        frame.epoch = 5;
        frame.destination_epoch = 6;
        frame.status = 2;
        frame.source_cookie = 0x22;
        frame.address = (struct efa_address){{0xfe, 0x80, [15] = 1}, {16, 0x1111}};
        size_t length = efa_frame_encode(&frame, bytes);

        assert_fields(&efa_lnd, bytes, length, fields[type]);
        efa_lnd.summarize_frame(bytes, length, LNET_INCOMING, &summary);
        cr_assert(summary.head == length - payload && summary.payload_length == payload);
        cr_assert(nid_equal(&summary.peer, &peer->nid) && !summary.malformed);
        assert_equal(summary.has_header, efa_type_has_header(frame.type));

        assert_fields(&efa_lnd, bytes, length - 1, "");
        efa_lnd.summarize_frame(bytes, length - 1, LNET_INCOMING, &summary);
        cr_assert(summary.malformed && !summary.name && !summary.has_header);
        cr_assert(summary.head == 157 && summary.payload_length == 0);
    }
}
