/* Connections: the handshake in both roles, addresses, versions, epochs and expiry. */
#include "lnd/efa/efa.h"
#include "support.h"

#include "wire/bytes.h"

#include <stdio.h>
#include <stdlib.h>

static struct peer *scripted_start(struct node_options options)
{
    node_start(options);
    struct peer *peer = peer_start(2);

    peer->scripts_handshakes = true;
    if (options.small_nid)
        peer_publish(peer);
    return peer;
}

static void respond(struct peer *peer, enum efa_type type, uint16_t status)
{
    struct efa_frame frame = peer_frame(peer, type);

    peer_expect(peer, type - 1);
    frame.status = status;
    peer_send(peer, frame);
}

static void admit(struct peer *peer)
{
    respond(peer, EFA_CONN_PROBE_RESP, 0);
    respond(peer, EFA_CONN_REQ_ACK, 0);
}

static void assert_arrives(struct peer *peer, const struct outcome *put)
{
    peer_expect(peer, EFA_IMMEDIATE);
    assert_ends(put, 0);
}

SCENARIO(handshake, as_the_initiator)
{
    struct peer *peer = scripted_start((struct node_options){0});
    struct outcome *put = put_to(peer, 8);
    struct arrival *probe = peer_take(peer, EFA_CONN_PROBE);

    assert_equal(probe->length, 101);
    assert_equal(probe->frame.version, 0x82);
    assert_equal(probe->frame.destination_epoch, 0);
    struct nid implied = efa_large_nid(nid_net(&peer->nid), &probe->frame.address);
    cr_assert(nid_equal(&implied, &node.ni->nid));
    assert_state(peer, "initiator", "PROBE_EFA");

    peer_send(peer, peer_frame(peer, EFA_CONN_PROBE_RESP));
    struct arrival *request = peer_take(peer, EFA_CONN_REQ);
    assert_equal(request->length, 125 + 6);
    assert_equal(request->frame.destination_epoch, peer->epoch);
    assert_equal(peer->node_qp.qkey >> 31, 0);
    assert_state(peer, "initiator", "ESTABLISH");
    cr_assert(peer_is_quiet(peer));

    peer_send(peer, peer_frame(peer, EFA_CONN_REQ_ACK));
    assert_arrives(peer, put);
    assert_state(peer, "initiator", "ACTIVE");
    assert_state(peer, "responder", "none");
    assert_equal(node_connection(&peer->nid, "initiator").peer_epoch, peer->epoch);
}

SCENARIO(handshake, as_the_responder)
{
    struct peer *peer = scripted_start((struct node_options){0});

    peer_send(peer, peer_frame(peer, EFA_CONN_PROBE));
    struct arrival *response = peer_take(peer, EFA_CONN_PROBE_RESP);
    assert_equal(response->length, 83);
    assert_equal(response->frame.lowest_version, 0x81);
    assert_equal(response->frame.highest_version, 0x82);
    assert_equal(node.ni->queues[0]->lnd_peer_count, 0);

    peer_send(peer, peer_frame(peer, EFA_CONN_REQ));
    assert_equal(peer_take(peer, EFA_CONN_REQ_ACK)->length, 97 + 6);
    assert_state(peer, "responder", "ACTIVE");
    assert_state(peer, "initiator", "none");
    assert_equal(node_connection(&peer->nid, "responder").peer_qp_count, 8);
}

SCENARIO(handshake, both_sides_at_once)
{
    struct peer *peer = scripted_start((struct node_options){0});
    struct outcome *put = put_to(peer, 8);

    peer_connect(peer);
    admit(peer);
    assert_arrives(peer, put);
    assert_equal(peer->probes, 1);
    assert_state(peer, "responder", "ACTIVE");
}

SCENARIO(handshake, an_interface_reaches_itself_without_one)
{
    node_start((struct node_options){.workers = 2});
    for (uint32_t length = 8; length <= LNET_MTU; length *= 64) {
        struct lnet_operation_spec put = node_operation(&node, &node.ni->nid, LNET_PUT, length);

        put.ack = true;
        assert_ends(node_run(&node, put), 0);
        cr_assert_arr_eq(node.sink.whole.data, test_data, length);
        memset(node.sink.whole.data, 0, length);
        assert_ends(node_run(&node, node_operation(&node, &node.ni->nid, LNET_GET, length)), 0);
        cr_assert_arr_eq(node.sink.whole.data, test_data, length);
    }
    cr_assert_str_eq(node_connection(&node.ni->nid, "self").state, "ACTIVE");
    cr_assert_str_eq(node_connection(&node.ni->nid, "responder").state, "none");
    pass(182 * SECOND);
    cr_assert_str_eq(node_connection(&node.ni->nid, "self").state, "none");
    assert_ends(node_run(&node, node_operation(&node, &node.ni->nid, LNET_GET, LARGE)), 0);
}

SCENARIO(handshake, a_peer_is_given_the_qp_of_its_own_worker)
{
    node_start((struct node_options){.workers = 2});
    struct peer *peers[] = {peer_start(2), peer_start(3)};

    for (unsigned i = 0; i < 2; i++) {
        peer_connect(peers[i]);
        peer_send(peers[i], peer_request(peers[i], EFA_PUTR_REQ, LNET_PUT, LARGE, 5));
        assert_answer(peers[i], EFA_PUTR_DONE, 5, 0);
        assert_reachable(peers[i]);
    }
    cr_assert_neq(peers[0]->node_qp.number, peers[1]->node_qp.number);
    assert_equal(node.puts->events, 2);
}

SCENARIO(handshake, frames_go_round_the_qps_of_their_own_connection)
{
    static const uint32_t counts[] = {1, 8, 256};

    node_start((struct node_options){0});
    for (unsigned host = 0; host < ARRAY_LENGTH(counts); host++) {
        struct peer *peer = peer_start(2 + host);
        unsigned requests[EFA_QPS_MAX] = {0};
        unsigned answers[EFA_QPS_MAX] = {0};

        peer->qp_count = 3;
        peer_connect(peer);
        peer->qp_count = counts[host];
        for (uint32_t i = 0; i < 2 * counts[host]; i++)
            put_to(peer, 8);
        for (uint32_t i = 0; i < 2 * counts[host]; i++)
            requests[peer_take(peer, EFA_IMMEDIATE)->qp - FIRST_DATA_QP]++;
        for (uint32_t i = 0; i < 6; i++) {
            peer_send(peer, peer_request(peer, EFA_PUTR_REQ, LNET_PUT, 0, i));
            answers[peer_take(peer, EFA_PUTR_DONE)->qp - FIRST_DATA_QP]++;
        }
        for (uint32_t i = 0; i < EFA_QPS_MAX; i++) {
            assert_equal(requests[i], i < counts[host] ? 2 : 0);
            assert_equal(answers[i], i < 3 ? 2 : 0);
        }
    }
}

SCENARIO(handshake, lists_of_0_and_257_qps_are_refused)
{
    struct peer *peer = scripted_start((struct node_options){0});

    for (peer->qp_count = 0; peer->qp_count <= 257; peer->qp_count += 257) {
        peer_send(peer, peer_frame(peer, EFA_CONN_REQ));
        assert_equal(peer_expect(peer, EFA_CONN_REQ_ACK).status, 1);
        assert_state(peer, "responder", "none");

        struct outcome *put = put_to(peer, 8);
        admit(peer);
        assert_ends(put, -EPROTO);
    }
    peer->qp_count = 256;
    peer_connect(peer);
}

SCENARIO(handshake, a_refusal_fails_what_waits)
{
    struct peer *peer = scripted_start((struct node_options){0});
    struct outcome *put = put_to(peer, 8);

    respond(peer, EFA_CONN_PROBE_RESP, 2);
    assert_ends(put, -ENOMEM);
    put = put_to(peer, 8);
    respond(peer, EFA_CONN_PROBE_RESP, 0);
    respond(peer, EFA_CONN_REQ_ACK, 1);
    assert_ends(put, -EOPNOTSUPP);
    cr_assert(strstr(reports.log, "it refused the connection"));
    put = put_to(peer, 8);
    admit(peer);
    assert_arrives(peer, put);
}

SCENARIO(handshake, a_probe_that_cannot_be_delivered_fails_at_once)
{
    static const enum device_answer codes[] = {NO_SUCH_QP, SILENT, UNREACHABLE};

    node_start((struct node_options){0});
    struct peer *peer = peer_start(2);

    for (size_t i = 0; i < ARRAY_LENGTH(codes); i++) {
        peer->on_handshake = codes[i];
        assert_ends(put_to(peer, 8), -EHOSTUNREACH);
    }
    assert_equal(peer->refused, 3);
    cr_assert(strstr(reports.log, "security group"));
    peer->on_handshake = DELIVER;
    assert_reachable(peer);
}

SCENARIO(handshake, a_busy_manager_is_tried_again)
{
    node_start((struct node_options){0});
    struct peer *peer = peer_start(2);

    peer->on_handshake = BUSY;
    struct outcome *put = put_to(peer, 8);
    UNTIL(peer->refused > 7); /* more than the device's own tries */
    peer->on_handshake = DELIVER;
    assert_arrives(peer, put);
}

SCENARIO(handshake, a_manager_that_stays_busy_is_given_up)
{
    node_start((struct node_options){0});
    struct peer *peer = peer_start(2);
    struct cds_list_head *rnr_waiters = &NODE_EFA->manager.rnr_waiters;

    peer->on_handshake = BUSY;
    struct outcome *put = put_to(peer, 8);
    UNTIL(!cds_list_empty(rnr_waiters));
    efa_limits.cm_rnr_retries = 1;
    pass(10 * MILLISECOND);
    assert_ends(put, -EHOSTUNREACH);
    cr_assert(strstr(reports.log, "no receive posted"));
}

SCENARIO(handshake, what_waits_for_one_fails_when_the_interface_goes_down)
{
    struct peer *peer = scripted_start((struct node_options){0});
    struct outcome *put = put_to(peer, 8);

    peer_expect(peer, EFA_CONN_PROBE);
    lnet_ni_set_up(node.ni, false);
    assert_ends(put, -ENETDOWN);
}

SCENARIO(handshake, an_unanswered_probe_is_repeated_ever_more_slowly)
{
    struct peer *peer = scripted_start((struct node_options){0});
    struct lnet_operation_spec spec = node_operation(&node, &peer->nid, LNET_PUT, 8);

    spec.timeout = 3000 * SECOND;
    struct outcome *put = node_run(&node, spec);
    nanos last = peer_take(peer, EFA_CONN_PROBE)->at;
    nanos interval = 500 * MILLISECOND;

    for (int i = 0; i < 12; i++, interval = MIN(2 * interval, 600 * SECOND)) {
        pass(last + interval - 100 * MILLISECOND - now);
        cr_assert(peer_is_quiet(peer), "probe %d came early", i);
        pass(150 * MILLISECOND);
        last = peer_take(peer, EFA_CONN_PROBE)->at;
    }
    cr_assert_gt(reports.failures, 0);
    peer_send(peer, peer_frame(peer, EFA_CONN_PROBE_RESP));
    respond(peer, EFA_CONN_REQ_ACK, 0);
    assert_arrives(peer, put);
}

SCENARIO(handshake, an_unanswered_request_begins_again_with_the_probe)
{
    struct peer *peer = scripted_start((struct node_options){0});
    struct outcome *put = put_to(peer, 8);

    respond(peer, EFA_CONN_PROBE_RESP, 0);
    peer_expect(peer, EFA_CONN_REQ);
    pass(600 * MILLISECOND);
    respond(peer, EFA_CONN_PROBE_RESP, 0);
    peer_send(peer, peer_frame(peer, EFA_CONN_PROBE_RESP));
    respond(peer, EFA_CONN_REQ_ACK, 0);
    peer_send(peer, peer_frame(peer, EFA_CONN_REQ_ACK));
    assert_arrives(peer, put);
}

SCENARIO(handshake, a_peer_that_connects_ends_the_back_off)
{
    struct peer *peer = scripted_start((struct node_options){0});
    struct outcome *put = put_to(peer, 8);

    pass(40 * SECOND);
    while (peer_waiting(peer))
        peer_expect(peer, EFA_CONN_PROBE);
    peer_connect(peer);
    admit(peer);
    assert_arrives(peer, put);
}

SCENARIO(version, a_probe_is_answered_in_its_own)
{
    struct peer *peer = scripted_start((struct node_options){.small_nid = true});
    struct efa_frame probe = peer_frame(peer, EFA_CONN_PROBE);

    probe.version = 0x81;
    peer_send(peer, probe);
    struct arrival *response = peer_take(peer, EFA_CONN_PROBE_RESP);
    assert_equal(response->length, 37 + 22);
    assert_equal(response->frame.version, 0x81);
    assert_equal(response->frame.status, 0);
    assert_equal(response->frame.highest_version, 0x82);
    peer_send(peer, peer_frame(peer, EFA_CONN_REQ));
    assert_equal(peer_expect(peer, EFA_CONN_REQ_ACK).version, 0x82);
}

/* Returns the version of the probe that it answers. */
static uint8_t offer_versions(struct peer *peer, uint16_t status, uint8_t lowest, uint8_t highest)
{
    struct efa_frame response = peer_frame(peer, EFA_CONN_PROBE_RESP);

    response.version = peer_expect(peer, EFA_CONN_PROBE).version;
    response.status = status;
    response.lowest_version = lowest;
    response.highest_version = highest;
    peer_send(peer, response);
    return response.version;
}

SCENARIO(version, the_highest_that_both_know_is_used)
{
    struct peer *peer = scripted_start((struct node_options){.small_nid = true});
    struct outcome *put = put_to(peer, 8);

    assert_equal(offer_versions(peer, 24, 0x81, 0x81), 0x82);
    assert_equal(offer_versions(peer, 0, 0x81, 0x81), 0x81);
    assert_equal(peer_expect(peer, EFA_CONN_REQ).version, 0x81);
    peer_send(peer, peer_frame(peer, EFA_CONN_REQ_ACK));
    assert_arrives(peer, put);
    lnet_ni_disconnect(node.ni, &peer->nid);

    put = put_to(peer, 8);
    offer_versions(peer, 24, 0x83, 0x84);
    assert_ends(put, -EPROTONOSUPPORT);

    put = put_to(peer, 8);
    offer_versions(peer, 0, 0x81, 0x85);
    assert_equal(peer_expect(peer, EFA_CONN_REQ).version, 0x82);
    peer_send(peer, peer_frame(peer, EFA_CONN_REQ_ACK));
    assert_arrives(peer, put);
}

SCENARIO(version, a_large_nid_never_goes_into_0x81)
{
    struct peer *peer = scripted_start((struct node_options){0});
    struct outcome *put = put_to(peer, 8);

    offer_versions(peer, 24, 0x81, 0x81);
    assert_ends(put, -EPROTONOSUPPORT);

    peer_publish(peer);
    struct efa_frame probe = peer_frame(peer, EFA_CONN_PROBE);
    probe.version = 0x81;
    probe.destination = peer->nid;
    peer_send(peer, probe);
    assert_equal(node_counter(&node, LNET_MALFORMED), 1);
}

static struct peer *small_start(void)
{
    struct peer *peer = scripted_start((struct node_options){.small_nid = true});

    peer->scripts_handshakes = false;
    return peer;
}

static void move(struct peer *peer)
{
    peer_restart(peer);
    peer->address.manager.number++;
    peer_publish(peer);
}

SCENARIO(small_nid, is_found_by_one_ping_over_tcp)
{
    struct peer *peer = small_start();
    uint32_t own = host_address(1);

    cr_assert_arr_eq(node.ni->nid.address, (uint8_t *)&own + 2, 2);
    assert_equal(efa_ni_address(node.ni).manager.qkey, 0x1111);
    struct outcome *puts[] = {put_to(peer, 8), put_to(peer, 8)};
    lnet_node_step(node.lnet, now); /* the control thread admits the new NID */
    worker_step(&node.lnet->workers[0].loop, now);
    assert_state(peer, "initiator", "PROBE_TCP");
    assert_arrives(peer, puts[0]);
    assert_arrives(peer, puts[1]);
    assert_equal(lookups, 1);
}

SCENARIO(small_nid, needs_no_ping_once_it_has_connected)
{
    struct peer *peer = small_start();

    peer_connect(peer);
    assert_reachable(peer);
    assert_equal(lookups, 0);
}

/* The ping has reached an instance that was stopping, and the next one sends first. */
SCENARIO(small_nid, that_connects_during_its_lookup_is_not_failed_by_it)
{
    struct peer *peer = small_start();

    faults.holds_lookup = true;
    struct outcome *put = put_to(peer, 8);

    UNTIL(lookups == 1);
    peer_connect(peer);
    assert_arrives(peer, put);
    lookup_fail(-ETIMEDOUT);
    assert_state(peer, "initiator", "ACTIVE");
}

SCENARIO(small_nid, is_looked_up_again_if_its_host_restarts_during_the_lookup)
{
    struct peer *peer = small_start();

    faults.holds_lookup = true;
    struct outcome *put = put_to(peer, 8);

    UNTIL(lookups == 1);
    lookup_fail(-ECOMM);
    assert_arrives(peer, put);
}

SCENARIO(small_nid, is_looked_up_again_when_a_probe_fails)
{
    struct peer *peer = small_start();

    assert_reachable(peer);
    move(peer);
    assert_reachable(peer);
    assert_equal(lookups, 2);

    peer_restart(peer);
    peer->on_handshake = NO_SUCH_QP;
    assert_ends(put_to(peer, 8), -EHOSTUNREACH);
    assert_equal(lookups, 3);
}

SCENARIO(small_nid, a_slow_failure_at_its_old_address_does_not_count_against_the_new)
{
    struct peer *peer = small_start();

    peer_connect(peer);
    peer->scripts_handshakes = true;
    peer->on_handshake = HOLD;
    struct outcome *put = put_to(peer, 8);
    peer_expect(peer, EFA_CONN_PROBE);
    peer->on_handshake = DELIVER;
    move(peer);
    pass(550 * MILLISECOND);
    UNTIL(peer_waiting(peer));
    assert_equal(lookups, 1);
    peer_release(peer, UNREACHABLE);
    cr_assert_not(put->ended);
    admit(peer);
    assert_arrives(peer, put);
}

SCENARIO(small_nid, is_looked_up_again_during_a_long_back_off)
{
    struct peer *peer = scripted_start((struct node_options){.small_nid = true});
    struct outcome *put = put_to(peer, 8);

    peer_expect(peer, EFA_CONN_PROBE);
    pass(20 * SECOND);
    assert_equal(lookups, 1);
    while (peer_waiting(peer))
        peer_expect(peer, EFA_CONN_PROBE);
    move(peer);
    peer->scripts_handshakes = false;
    pass(15 * SECOND);
    assert_arrives(peer, put);
    assert_equal(peer->refused, 0);
}

SCENARIO(small_nid, that_cannot_be_found_fails_with_the_cause)
{
    struct peer *peer = small_start();
    struct nid other = peer->nid;

    other.address[3]++;
    assert_ends(node_run(&node, node_operation(&node, &other, LNET_PUT, 8)), -EHOSTUNREACH);
    cr_assert(strstr(reports.log, "its host has no such NID"));
    other.address[1]++;
    assert_ends(node_run(&node, node_operation(&node, &other, LNET_PUT, 8)), -EHOSTUNREACH);
    cr_assert(strstr(reports.log, "does not answer the ping"));
}

SCENARIO(small_nid, cannot_be_found_without_tcp)
{
    struct peer *peer = scripted_start((struct node_options){0});

    peer_publish(peer);
    assert_ends(put_to(peer, 8), -EHOSTUNREACH);
    cr_assert(strstr(reports.log, "which this node lacks"));
}

SCENARIO(expiry, an_idle_initiator_goes_after_the_peer_timeout)
{
    node_start((struct node_options){0});
    struct peer *peer = peer_start(2);

    assert_reachable(peer);
    pass(178 * SECOND);
    struct outcome *put = put_to(peer, LARGE); /* which is answered, so no probe follows */

    peer_answer(peer, EFA_PUTR_DONE, peer_expect(peer, EFA_PUTR_REQ).cookie, 0);
    assert_ends(put, 0);
    pass(178 * SECOND);
    assert_state(peer, "initiator", "ACTIVE");
    pass(4 * SECOND);
    assert_equal(node.ni->queues[0]->lnd_peer_count, 0);
    assert_equal(peer->probes, 1);
    assert_reachable(peer);
    assert_equal(peer->probes, 2);
}

SCENARIO(expiry, a_request_after_10_s_of_silence_is_followed_by_one_probe)
{
    node_start((struct node_options){0});
    struct peer *peer = peer_start(2);

    assert_reachable(peer);
    pass(9 * SECOND);
    assert_reachable(peer);
    pass(5 * SECOND);
    assert_equal(peer->probes, 1);
    assert_reachable(peer);
    pass(2 * SECOND);
    assert_equal(peer->probes, 2);
    pass(60 * SECOND);
    assert_equal(peer->probes, 2);
}

/* The peer's responder has been idle since our CONN_REQ, however late its answer comes. */
SCENARIO(expiry, an_initiator_goes_290_s_after_its_request_at_most)
{
    struct peer *peer = scripted_start((struct node_options){.peer_timeout = 1000});
    struct outcome *put = put_to(peer, 8);

    respond(peer, EFA_CONN_PROBE_RESP, 0);
    lnet_operation_cancel(put->operation);
    assert_ends(put, -ECANCELED);
    pass(100 * SECOND);
    respond(peer, EFA_CONN_REQ_ACK, 0);
    pass(187 * SECOND);
    assert_state(peer, "initiator", "ACTIVE");
    pass(5 * SECOND);
    assert_state(peer, "initiator", "none");
}

SCENARIO(expiry, an_idle_responder_goes_after_500_s)
{
    struct peer *peer = pair_start();

    pass(498 * SECOND);
    assert_state(peer, "responder", "ACTIVE");
    pass(4 * SECOND);
    assert_equal(node.ni->queues[0]->lnd_peer_count, 0);
    peer_send(peer, peer_request(peer, EFA_PUTR_REQ, LNET_PUT, LARGE, 1));
    assert_equal(node_counter(&node, LNET_STALE_FRAME), 1);
    assert_equal(node.puts->events, 0);
}

static void assert_stale(struct peer *peer, struct efa_frame frame)
{
    uint64_t before = node_counter(&node, LNET_STALE_FRAME);

    frame.destination_epoch--;
    peer_send(peer, frame);
    assert_equal(node_counter(&node, LNET_STALE_FRAME), before + 1);
}

SCENARIO(epoch, frames_for_an_earlier_one_of_ours_are_dropped)
{
    struct peer *peer = pair_start();
    struct outcome *put = put_to(peer, LARGE);
    struct efa_frame done = peer_frame(peer, EFA_PUTR_DONE);
    uint64_t cookie = done.cookie = peer_expect(peer, EFA_PUTR_REQ).cookie;

    assert_stale(peer, peer_request(peer, EFA_IMMEDIATE, LNET_PUT, 8, 0));
    assert_stale(peer, peer_request(peer, EFA_PUTR_REQ, LNET_PUT, LARGE, 1));
    assert_stale(peer, peer_request(peer, EFA_GETR_REQ, LNET_GET, LARGE, 2));
    assert_stale(peer, peer_frame(peer, EFA_CONN_REQ));
    assert_stale(peer, done);
    assert_equal(node.puts->events + node.gets->events + put->events, 0);
    peer_answer(peer, EFA_PUTR_DONE, cookie, 0);
    assert_ends(put, 0);
}

SCENARIO(epoch, an_ack_from_or_for_another_one_makes_no_connection)
{
    struct peer *peer = scripted_start((struct node_options){0});
    struct outcome *put = put_to(peer, 8);
    struct efa_frame ack = peer_frame(peer, EFA_CONN_REQ_ACK);
    struct efa_frame stale[] = {ack, ack};

    stale[0].epoch--;
    stale[1].destination_epoch--;
    respond(peer, EFA_CONN_PROBE_RESP, 0);
    peer_expect(peer, EFA_CONN_REQ);
    for (size_t i = 0; i < ARRAY_LENGTH(stale); i++) {
        peer_send(peer, stale[i]);
        assert_state(peer, "initiator", "ESTABLISH");
    }
    peer_send(peer, ack);
    assert_arrives(peer, put);
}

SCENARIO(epoch, a_handshake_in_the_same_one_disturbs_nothing)
{
    struct peer *peer = pair_start();
    struct outcome *put = put_to(peer, LARGE);
    uint64_t cookie = peer_expect(peer, EFA_PUTR_REQ).cookie;

    peer_connect(peer);
    peer_answer(peer, EFA_PUTR_DONE, cookie, 0);
    assert_ends(put, 0);
    assert_equal(reports.restarted, 0);
}

SCENARIO(epoch, a_late_handshake_of_the_life_before_is_dropped)
{
    struct peer *peer = pair_start();
    struct efa_frame old[] = {peer_frame(peer, EFA_CONN_PROBE), peer_frame(peer, EFA_CONN_REQ)};

    peer_restart(peer);
    peer_connect(peer);
    peer_send(peer, old[0]);
    peer_send(peer, old[1]);
    cr_assert(peer_is_quiet(peer));
    assert_equal(node_connection(&peer->nid, "responder").peer_epoch, peer->epoch);
    assert_equal(node_counter(&node, LNET_STALE_FRAME), 2);
}

SCENARIO(epoch, a_late_probe_of_a_life_that_we_never_met_does_not_shut_the_peer_out)
{
    struct peer *peer = pair_start();
    struct efa_frame probe = peer_frame(peer, EFA_CONN_PROBE);

    probe.epoch--;
    peer_send(peer, probe);
    peer_expect(peer, EFA_CONN_PROBE_RESP);
    assert_state(peer, "responder", "ACTIVE");
    assert_reachable(peer);
}

SCENARIO(epoch, a_peer_may_restart_with_its_clock_set_back)
{
    struct peer *peer = pair_start();
    struct efa_frame straggler = peer_frame(peer, EFA_CONN_PROBE);

    assert_reachable(peer);
    pass(10 * SECOND); /* until then a lower epoch is taken for a straggler */
    peer->epoch -= 5000;
    peer_connect(peer);
    peer_send(peer, straggler);
    assert_equal(node_counter(&node, LNET_STALE_FRAME), 1);
    assert_equal(reports.restarted, 1);
    assert_reachable(peer);
    assert_equal(peer->refused, 0);
}

/* Reads the next recorded frame of that type. The file writes (xx*n) for n times the byte xx. */
static size_t read_recorded(FILE *file, enum efa_type type, uint8_t *bytes)
{
    static char line[20000];
    size_t length = 0;

    do
        cr_assert_not_null(fgets(line, sizeof line, file));
    while (line[0] == '#' || line[11] != '0' + (char)type);
    for (char *at = line; *at != ' '; at += 2) {
        bool repeated = *at == '(';
        int byte = (int)strtoul((char[]){at[repeated], at[repeated + 1], 0}, NULL, 16);
        size_t count = repeated ? strtoul(at + 4, &at, 10) : 1;

        memset(bytes + length, byte, count);
        length += count;
        at -= repeated;
    }
    return length;
}

SCENARIO(kernel, its_recorded_handshake_gets_the_answers_that_a_kernel_gave)
{
    /* Offsets in the frames, of what differs from run to run. */
    enum {
        SOURCE = 8,
        TO_EPOCH = 48,
        GID = 63,
        RESPONSE_EPOCH = 65,
        ACK_EPOCH = 63,
        CONNECTION_ID = 89,
        COUNT = 93
    };
    struct peer *peer = scripted_start((struct node_options){.small_nid = true});
    FILE *file = fopen(FRAMES_PATH, "r");
    uint8_t bytes[EFA_FRAME_MAX];

    cr_assert_not_null(file);
    cr_assert_null(nid_parse("1.1.0.16@efa", &peer->nid));
    for (enum efa_type type = EFA_CONN_PROBE; type <= EFA_CONN_REQ; type += 2) {
        size_t length = read_recorded(file, type, bytes);

        memcpy(bytes + GID, peer->address.gid, sizeof peer->address.gid);
        if (type == EFA_CONN_REQ)
            store_le64(bytes + TO_EPOCH, NODE_EFA->epoch);
        assert_equal(peer_send_bytes(peer, efa_ni_address(node.ni).manager, bytes, length),
                     DELIVER);

        struct arrival *ours = peer_take(peer, type + 1);
        length = read_recorded(file, type + 1, bytes);
        memcpy(bytes + SOURCE, &node.ni->nid, sizeof node.ni->nid);
        store_le64(bytes + (type == EFA_CONN_PROBE ? RESPONSE_EPOCH : ACK_EPOCH), NODE_EFA->epoch);
        if (type == EFA_CONN_REQ) { /* we list one QP, where it lists eight */
            bytes[6] = (uint8_t)ours->length;
            memcpy(bytes + CONNECTION_ID, "wdnw", 4); /* and we offer windows */
            length = COUNT;
        }
        cr_assert_arr_eq(ours->bytes, bytes, length);
    }
    fclose(file);
    struct lnet_connection_info responder = node_connection(&peer->nid, "responder");
    assert_equal(responder.peer_epoch, 1798194221523882124);
    assert_equal(responder.peer_qp_count, 8);
    assert_equal(responder.peer_qps[7], 24);
}
