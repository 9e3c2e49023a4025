/* Deadlines, failed and busy receivers, restarts, malformed frames, stopping, a failed device. */
#include "lnd/efa/efa.h"
#include "support.h"

static struct outcome *run_for(struct peer *peer, enum lnet_type type, uint32_t length, nanos time)
{
    struct lnet_operation_spec spec = node_operation(&node, &peer->nid, type, length);

    spec.timeout = time;
    return node_run(&node, spec);
}

static void assert_times_out(const struct outcome *outcome, nanos time)
{
    pass(time - 300 * MILLISECOND);
    assert_equal(outcome->events, 0);
    pass(400 * MILLISECOND);
    UNTIL(outcome->events);
    assert_equal(outcome->status, -ETIMEDOUT);
}

SCENARIO(deadline, in_each_step_of_the_handshake)
{
    struct peer *peer = pair_start();

    peer->scripts_handshakes = true;
    struct outcome *put = run_for(peer, LNET_PUT, 8, 400 * MILLISECOND);
    peer_expect(peer, EFA_CONN_PROBE);
    assert_times_out(put, 350 * MILLISECOND);

    peer_send(peer, peer_frame(peer, EFA_CONN_PROBE_RESP));
    peer_expect(peer, EFA_CONN_REQ);
    assert_times_out(run_for(peer, LNET_PUT, 8, 350 * MILLISECOND), 350 * MILLISECOND);
    peer_send(peer, peer_frame(peer, EFA_CONN_REQ_ACK));
}

SCENARIO(deadline, for_a_send_that_does_not_complete)
{
    struct peer *peer = pair_start();
    struct outcome *outcomes[] = {
        run_for(peer, LNET_PUT, 8, 5 * SECOND),
        run_for(peer, LNET_PUT, LARGE, 10 * SECOND),
        run_for(peer, LNET_GET, LARGE, 15 * SECOND),
    };

    peer->on_send = HOLD;
    peer_expect(peer, EFA_IMMEDIATE);
    peer_expect(peer, EFA_GETR_REQ);
    struct efa_descriptor exposed = peer_expect(peer, EFA_PUTR_REQ).descriptor;
    for (size_t i = 0; i < ARRAY_LENGTH(outcomes); i++)
        assert_times_out(outcomes[i], 4900 * MILLISECOND + (i ? 0 : 50 * MILLISECOND));
    cr_assert_not(peer_reads_pattern(peer, exposed, 0));
    cr_assert_gt(reports.failures, 0);
    peer_release(peer, DELIVER);
}

SCENARIO(deadline, for_each_answer_of_a_peer_that_is_there)
{
    struct peer *peer = pair_start();
    struct outcome *outcome = put_to(peer, LARGE);

    peer_expect(peer, EFA_PUTR_REQ);
    assert_times_out(outcome, TIMEOUT);
    outcome = get_from(peer, LARGE);
    peer_expect(peer, EFA_GETR_REQ);
    assert_times_out(outcome, TIMEOUT);
    peer_send(peer, peer_request(peer, EFA_GETR_REQ, LNET_GET, LARGE, 1));
    peer_expect(peer, EFA_GETR_ACK);
    assert_times_out(node.gets, TRANSFER_TIMEOUT);
    assert_equal(reports.failures, 0);
}

SCENARIO(deadline, for_an_answer_of_ours_and_for_a_match)
{
    struct peer *peer = pair_start();

    peer_send_lazy_put(peer, 1);
    pass(TRANSFER_TIMEOUT * 3 / 4);
    cr_assert(peer_is_quiet(peer));
    peer->on_send = HOLD;
    pass(TRANSFER_TIMEOUT / 8);
    assert_answer(peer, EFA_PUTR_DONE, 1, 21);
    assert_equal(node_transfers(), 1);
    pass(TRANSFER_TIMEOUT + SECOND);
    assert_equal(node_transfers(), 0);
    peer_release(peer, SILENT);
}

/* Returns how many requests now hold the peer's whole share of the send queue. */
static unsigned fill_share(struct peer *peer)
{
    peer->on_send = HOLD;
    for (int i = 0; i < 300; i++)
        put_to(peer, 0);
    UNTIL(peer->held > 200);
    run_briefly();
    return peer->held;
}

static void drain_share(struct peer *peer)
{
    peer->on_send = DELIVER;
    peer_release(peer, DELIVER);
    for (int i = 0; i < 300; i++)
        peer_expect(peer, EFA_IMMEDIATE);
}

SCENARIO(deadline, for_each_step_that_waits_for_a_send_slot)
{
    struct peer *peer = pair_start();
    struct outcome *get = run_for(peer, LNET_GET, LARGE, 30 * SECOND);
    uint64_t cookie = peer_expect(peer, EFA_GETR_REQ).cookie;

    fill_share(peer);
    struct outcome *put = run_for(peer, LNET_PUT, LARGE, 30 * SECOND);
    peer_offer(peer, cookie, 1, LARGE);
    peer_send(peer, peer_request(peer, EFA_PUTR_REQ, LNET_PUT, LARGE, 2));
    peer_send(peer, peer_request(peer, EFA_GETR_REQ, LNET_GET, LARGE, 3));
    pass(TRANSFER_TIMEOUT + SECOND);
    assert_ends(get, -ETIMEDOUT);
    assert_ends(put, -ETIMEDOUT);
    assert_equal(node.puts->status, -ETIMEDOUT);
    assert_equal(node.gets->status, -ETIMEDOUT);
    drain_share(peer);
    assert_answer(peer, EFA_GETR_DONE, 1, 20);
    assert_answer(peer, EFA_PUTR_DONE, 2, 20);
    assert_answer(peer, EFA_NACK, 3, 3);
    assert_equal(peer->reads + node_counter(&node, LNET_RKEY_REVOKED), 0);
}

SCENARIO(deadline, a_sink_is_not_handed_back_while_the_device_may_write_it)
{
    struct peer *peer = pair_start();
    struct outcome *get = run_for(peer, LNET_GET, LARGE, SECOND);

    peer->on_read = HOLD;
    peer_offer(peer, peer_expect(peer, EFA_GETR_REQ).cookie, 1, LARGE);
    lnet_operation_cancel(get->operation);
    pass(10 * SECOND);
    cr_assert_not(get->ended);
    peer_release(peer, SILENT);
    assert_ends(get, -ECOMM);
    assert_answer(peer, EFA_GETR_DONE, 1, 20);
}

SCENARIO(send, one_that_may_have_arrived_is_not_repeated)
{
    struct peer *peer = pair_start();

    peer->on_send = SILENT;
    assert_ends(put_to(peer, 8), -ECOMM);
    assert_ends(put_to(peer, LARGE), -ECOMM);
    assert_equal(node_counter(&node, LNET_RKEY_REVOKED), 1);
    assert_equal(peer->refused, 2);
    assert_equal(reports.failures, 2);
    cr_assert(strstr(reports.log, "a SEND failed with device error 13"));
    assert_equal(peer->probes, 2); /* each failure retires the connection */
}

/*
 * The codes are those of the driver's efa_io_defs.h. By its SRD.txt, only 9 and 10 are the answer
 * of a responder that has dropped the message. With 15, the answers alone may have been lost.
 */
SCENARIO(send, only_a_responders_refusal_proves_that_it_has_not_arrived)
{
    struct peer *peer = pair_start();

    for (int code = 1; code <= 20; code++) {
        unsigned before = peer->refused;

        peer->on_send = code;
        struct outcome *put = put_to(peer, 8);
        UNTIL(peer->refused > before);
        peer->on_send = DELIVER;
        if (code == NO_SUCH_QP || code == BUSY)
            peer_expect(peer, EFA_IMMEDIATE);
        UNTIL(put->ended);
        cr_assert_eq(put->status, code == NO_SUCH_QP || code == BUSY ? 0 : -ECOMM, "code %d", code);
    }
}

SCENARIO(send, one_that_has_not_arrived_costs_no_key)
{
    struct peer *peer = pair_start();

    peer->on_send = NO_SUCH_QP;
    assert_ends(put_to(peer, LARGE), -EHOSTUNREACH);
    assert_equal(peer->refused, 3);
    peer_send(peer, peer_request(peer, EFA_GETR_REQ, LNET_GET, LARGE, 1));
    UNTIL(node.gets->events);
    assert_equal(node.gets->status, -ECOMM);
    assert_equal(node_counter(&node, LNET_RKEY_REVOKED), 0);
}

SCENARIO(busy, a_receiver_is_tried_again_while_another_goes_on)
{
    struct peer *peer = pair_start();
    struct peer *other = peer_start(3);
    struct outcome *puts[] = {put_to(peer, 16), put_to(peer, LARGE)};

    peer->on_send = BUSY;
    peer_send(peer, peer_request(peer, EFA_PUTR_REQ, LNET_PUT, 0, 1));
    UNTIL(node_connection(&peer->nid, "initiator").counters.retries >= 6);
    assert_reachable(other);
    cr_assert_not(puts[0]->ended || puts[1]->ended);

    peer->on_send = DELIVER;
    assert_equal(peer_expect(peer, EFA_IMMEDIATE).header.payload_length, 16);
    assert_answer(peer, EFA_PUTR_DONE, 1, 0);
    struct efa_frame request = peer_expect(peer, EFA_PUTR_REQ);
    cr_assert(peer_reads_pattern(peer, request.descriptor, 0));
    peer_answer(peer, EFA_PUTR_DONE, request.cookie, 0);
    assert_ends(puts[0], 0);
    assert_ends(puts[1], 0);
    assert_equal(peer->probes, 1);
    assert_equal(reports.failures, 0);
}

SCENARIO(busy, a_receiver_that_stays_so_loses_health_and_its_messages_time_out)
{
    struct peer *peer = pair_start();
    struct outcome *put = run_for(peer, LNET_PUT, LARGE, 2 * SECOND);

    peer->on_send = BUSY;
    for (uint64_t retries = 1; retries < 14; retries++) {
        UNTIL(node_connection(&peer->nid, "initiator").counters.retries >= retries);
        pass(100 * MILLISECOND);
        if (reports.failures)
            break;
    }
    cr_assert_gt(reports.failures, 0);
    pass(2 * SECOND);
    assert_ends(put, -ETIMEDOUT);
}

SCENARIO(busy, stalled_peers_leave_most_of_the_send_queue)
{
    struct peer *stalled[] = {pair_start(), peer_start(3)};

    assert_equal(fill_share(stalled[0]), 205);
    stalled[1]->on_send = HOLD;
    for (int i = 0; i < 300; i++)
        put_to(stalled[1], 0);
    UNTIL(stalled[1]->held == 164);
    assert_reachable(peer_start(4));
    assert_equal(stalled[1]->held, 164);
    drain_share(stalled[0]);
    drain_share(stalled[1]);
}

SCENARIO(restart, ends_what_awaited_the_old_peer_and_tells_the_new_one_nothing)
{
    struct peer *peer = pair_start();
    struct outcome *put = put_to(peer, LARGE);
    struct outcome *get = get_from(peer, LARGE);
    struct efa_frame request = peer_expect(peer, EFA_PUTR_REQ);
    uint64_t get_cookie = peer_expect(peer, EFA_GETR_REQ).cookie;

    peer_send_lazy_put(peer, 1);
    peer_send(peer, peer_request(peer, EFA_GETR_REQ, LNET_GET, LARGE, 2));
    peer_expect(peer, EFA_GETR_ACK);

    peer_restart(peer);
    peer_connect(peer);
    assert_ends(put, -ECOMM);
    assert_ends(get, -ECOMM);
    UNTIL(node.gets->events);
    assert_equal(node.gets->status, -ECOMM);
    cr_assert_not(peer_reads_pattern(peer, request.descriptor, 0));
    assert_equal(reports.restarted, 1);
    cr_assert(strstr(reports.log, "has restarted"));

    assert_reachable(peer);
    assert_equal(reports.restarted, 1);
    peer_offer(peer, get_cookie, 3, LARGE); /* the old one's, and late */
    struct outcome *entry = node_attach(&node, OTHER_BITS, &node.sink, LARGE);
    UNTIL(entry->events);
    assert_equal(entry->status, -ECOMM);
    assert_equal(peer->reads + peer->refused, 0);
}

SCENARIO(restart, with_every_kind_of_step_in_the_device)
{
    struct peer *peer = pair_start();
    struct outcome *reading = get_from(peer, LARGE);

    peer->on_read = HOLD;
    peer_offer(peer, peer_expect(peer, EFA_GETR_REQ).cookie, 1, LARGE);
    peer->on_send = HOLD;
    struct outcome *sending[] = {put_to(peer, 8), put_to(peer, LARGE), get_from(peer, LARGE)};
    peer_send(peer, peer_request(peer, EFA_PUTR_REQ, LNET_PUT, LARGE, 2));
    peer_send(peer, peer_request(peer, EFA_PUTR_REQ, LNET_PUT, 0, 3));
    peer_send(peer, peer_request(peer, EFA_GETR_REQ, LNET_GET, LARGE, 4));
    peer_expect(peer, EFA_IMMEDIATE);
    for (enum efa_type type = EFA_PUTR_REQ; type <= EFA_GETR_ACK; type++)
        peer_expect(peer, type);

    peer_restart(peer);
    peer_connect(peer);
    peer_release(peer, DELIVER); /* the old one had taken them all */
    assert_ends(reading, 0);
    assert_ends(sending[0], 0);
    assert_ends(sending[1], -ECOMM);
    assert_ends(sending[2], -ECOMM);
    UNTIL(node.puts->events == 2 && node.gets->events == 1);
    assert_equal(node.gets->status, -ECOMM);
    assert_equal(peer->refused, 0);
}

SCENARIO(restart, queued_requests_go_to_the_new_peer_and_queued_answers_do_not)
{
    struct peer *peer = pair_start();
    unsigned held = fill_share(peer);

    peer_send(peer, peer_request(peer, EFA_PUTR_REQ, LNET_PUT, LARGE, 1));
    peer_send(peer, peer_request(peer, EFA_PUTR_REQ, LNET_PUT, 0, 2));
    peer_send(peer, peer_request(peer, EFA_GETR_REQ, LNET_GET, LARGE, 3));
    peer_restart(peer);
    peer_connect(peer);
    assert_equal(node_transfers(), 300);
    assert_equal(peer_waiting(peer), held);
    drain_share(peer);
    assert_equal(node.puts->status, -ECOMM);
    assert_equal(node.gets->status, -ECOMM);
    assert_equal(peer->reads + peer->refused, 0);
}

SCENARIO(restart, the_next_message_reaches_a_peer_that_has_not_spoken)
{
    struct peer *peer = pair_start();

    assert_reachable(peer);
    peer_restart(peer);
    struct outcome *put = put_to(peer, LARGE);
    assert_reachable(peer);
    peer_answer(peer, EFA_PUTR_DONE, peer_expect(peer, EFA_PUTR_REQ).cookie, 0);
    assert_ends(put, 0);
    assert_equal(reports.restarted, 1);
    assert_state(peer, "responder", "none");
}

SCENARIO(restart, a_peer_that_owes_an_answer_is_asked_after_two_seconds_of_silence)
{
    struct peer *peer = pair_start();

    for (int is_gone = 0; is_gone < 2; is_gone++) {
        struct outcome *put = put_to(peer, LARGE);

        peer_expect(peer, EFA_PUTR_REQ);
        peer_restart(peer);
        peer->on_handshake = is_gone ? UNREACHABLE : DELIVER;
        pass(1900 * MILLISECOND);
        assert_equal(put->events, 0);
        pass(200 * MILLISECOND);
        assert_ends(put, -ECOMM);
    }
}

SCENARIO(restart, in_the_middle_of_our_handshake)
{
    struct peer *peer = pair_start();
    struct efa_frame old_ack = peer_frame(peer, EFA_CONN_REQ_ACK);

    peer->scripts_handshakes = true;
    struct outcome *put = put_to(peer, 8);
    peer_expect(peer, EFA_CONN_PROBE);
    peer_send(peer, peer_frame(peer, EFA_CONN_PROBE_RESP));
    peer_expect(peer, EFA_CONN_REQ);
    peer->scripts_handshakes = false;
    peer_restart(peer);
    peer_send(peer, peer_frame(peer, EFA_CONN_PROBE));
    peer_expect(peer, EFA_CONN_PROBE_RESP);
    peer_send(peer, old_ack);
    peer_expect(peer, EFA_IMMEDIATE);
    assert_ends(put, 0);
    assert_equal(peer->refused, 0);
}

static void assert_dropped(struct peer *peer, struct efa_qp qp, const uint8_t *bytes, size_t length)
{
    uint64_t before = node_counter(&node, LNET_MALFORMED);

    assert_equal(peer_send_bytes(peer, qp, bytes, length), DELIVER);
    assert_equal(node_counter(&node, LNET_MALFORMED), before + 1);
}

SCENARIO(malformed, frames_of_every_type_are_dropped_counted_and_logged_within_a_limit)
{
    struct peer *peer = pair_start();
    uint8_t bytes[EFA_FRAME_MAX + 28] = {0};

    for (enum efa_type type = EFA_CONN_PROBE; type <= EFA_GETR_DONE; type++) {
        struct efa_frame frame = peer_request(peer, type, LNET_PUT, 8, 1);
        struct efa_qp qps[] = {peer->node_qp, efa_ni_address(node.ni).manager};
        bool to_manager = type <= EFA_CONN_REQ_ACK;
        size_t length = efa_frame_encode(&frame, bytes);

        assert_dropped(peer, qps[!to_manager], bytes, length);
        assert_dropped(peer, qps[to_manager], bytes, length - 1);
        assert_dropped(peer, qps[to_manager], bytes, type - 1);
        for (size_t at = 3; at < 8; at++) { /* magic, version, type, length */
            bytes[at] ^= at == 6 ? (uint8_t)(length ^ (length - 1)) : 0x40;
            assert_dropped(peer, qps[to_manager], bytes, length);
            efa_frame_encode(&frame, bytes);
        }
        frame.source.type = NET_TYPE_TCP;
        assert_dropped(peer, qps[to_manager], bytes, efa_frame_encode(&frame, bytes));
        frame.source = nid_any;
        assert_dropped(peer, qps[to_manager], bytes, efa_frame_encode(&frame, bytes));
    }
    assert_equal(reports.lines, 2 * 5); /* for the worker and for the control thread */
    cr_assert(strstr(reports.log, "dropped a malformed frame from"));
    pass(11 * SECOND);
    assert_dropped(peer, peer->node_qp, bytes, sizeof bytes);
    assert_equal(reports.lines, 2 * 5 + 1);
    assert_equal(node.puts->events, 0);
    assert_reachable(peer);
}

SCENARIO(malformed, handshakes_that_lie_about_their_sender_are_dropped)
{
    struct peer *peer = pair_start();

    for (enum efa_type type = EFA_CONN_PROBE; type <= EFA_CONN_REQ; type += 2) {
        struct efa_frame frames[] = {peer_frame(peer, type), peer_frame(peer, type),
                                     peer_frame(peer, type)};

        frames[0].source = node.ni->nid;
        frames[0].address = efa_ni_address(node.ni);
        frames[1].address.manager.number++;
        frames[2].epoch = 0;
        for (size_t i = 0; i < ARRAY_LENGTH(frames); i++)
            peer_send(peer, frames[i]);
    }
    assert_equal(node_counter(&node, LNET_MALFORMED), 6);
    assert_state(peer, "responder", "ACTIVE");
}

SCENARIO(malformed, requests_without_a_handshake_are_dropped)
{
    node_start((struct node_options){0});
    struct peer *peer = peer_start(2);

    assert_reachable(peer);
    peer_send(peer, peer_request(peer, EFA_IMMEDIATE, LNET_PUT, 8, 0));
    peer_send(peer, peer_request(peer, EFA_GETR_REQ, LNET_GET, LARGE, 1));
    assert_equal(node_counter(&node, LNET_STALE_FRAME), 2);
    cr_assert(strstr(reports.log, "it has made no handshake"));
    assert_equal(node.puts->events, 0);
}

SCENARIO(stopping, every_request_is_answered_before_the_node_has_drained)
{
    struct peer *peer = pair_start();
    struct outcome *get = get_from(peer, LARGE);
    uint64_t cookie = peer_expect(peer, EFA_GETR_REQ).cookie;

    peer_send_lazy_put(peer, 1);
    unsigned held = fill_share(peer);
    peer_send(peer, peer_request(peer, EFA_PUTR_REQ, LNET_PUT, LARGE, 2));
    peer_send(peer, peer_request(peer, EFA_GETR_REQ, LNET_GET, LARGE, 3));
    peer_offer(peer, cookie, 4, LARGE);

    lnet_node_begin_stop(node.lnet);
    pass(1100 * MILLISECOND);
    assert_ends(get, -ESHUTDOWN);
    cr_assert_not(lnet_node_has_drained(node.lnet));
    peer->on_send = DELIVER;
    peer_release(peer, DELIVER);
    UNTIL(lnet_node_has_drained(node.lnet));
    assert_equal(peer_waiting(peer), held + 4);
    for (unsigned i = 0; i < held; i++)
        peer_expect(peer, EFA_IMMEDIATE);
    for (int i = 0; i < 2; i++) {
        struct efa_frame done = peer_expect(peer, EFA_PUTR_DONE);

        assert_equal(done.status, done.cookie == 1 ? 21 : 20);
    }
    assert_answer(peer, EFA_NACK, 3, 3);
    assert_answer(peer, EFA_GETR_DONE, 4, 20);
}

/* Leaves a transfer in each step that can last, and returns the operations among them. */
static void leave_all_unfinished(struct peer *peer, struct outcome *operations[4])
{
    operations[0] = put_to(peer, LARGE);
    peer_expect(peer, EFA_PUTR_REQ);
    operations[1] = get_from(peer, LARGE);
    peer->on_read = HOLD;
    peer_offer(peer, peer_expect(peer, EFA_GETR_REQ).cookie, 1, LARGE);
    operations[2] = get_from(peer, LARGE);
    peer_expect(peer, EFA_GETR_REQ);
    peer_send_lazy_put(peer, 1);
    peer_send(peer, peer_request(peer, EFA_GETR_REQ, LNET_GET, LARGE, 2));
    peer_expect(peer, EFA_GETR_ACK);
    peer->on_send = HOLD;
    operations[3] = put_to(peer, 8);
    peer_expect(peer, EFA_IMMEDIATE);
}

SCENARIO(stopping, a_halt_ends_a_transfer_in_any_step)
{
    struct outcome *operations[4];

    leave_all_unfinished(pair_start(), operations);
    lnet_node_halt(node.lnet);
    now = MAX(now, node.lnet->control->loop.now);
    for (size_t i = 0; i < ARRAY_LENGTH(operations); i++) {
        cr_assert(operations[i]->ended);
        assert_equal(operations[i]->status, -ESHUTDOWN);
    }
    assert_equal(node.gets->status, -ESHUTDOWN);
}

SCENARIO(device, that_is_out_of_address_handles_does_not_blame_the_peer)
{
    node_start((struct node_options){0});
    struct peer *peer = peer_start(2);

    faults.out_of_handles = true;
    struct outcome *put = put_to(peer, 8);
    pass(4 * SECOND);
    cr_assert_not(put->ended);
    pass(SECOND);
    assert_ends(put, -ENOBUFS);
    cr_assert(strstr(reports.log, "no address handle to spare"));
    faults.out_of_handles = false;
    assert_reachable(peer);
}

SCENARIO(removal, ends_every_transfer_and_frees_the_address)
{
    struct peer *peer = pair_start();
    struct outcome *operations[4];
    struct nid nid = node.ni->nid;
    uint64_t epoch = NODE_EFA->epoch;
    struct lnet_operation_spec unbound = node_operation(&node, &peer->nid, LNET_PUT, 8);

    unbound.source = NULL;
    leave_all_unfinished(peer, operations);
    node_remove_efa();
    for (size_t i = 0; i < ARRAY_LENGTH(operations); i++)
        assert_ends(operations[i], -ENETDOWN);
    assert_equal(node.gets->status, -ENETDOWN);
    cr_assert_null(lnet_node_find_ni(node.lnet, &nid));
    assert_ends(node_run(&node, unbound), -ENETUNREACH);

    node_open_efa();
    cr_assert(nid_equal(&node.ni->nid, &nid));
    cr_assert_gt(NODE_EFA->epoch, epoch);
    struct peer *other = peer_start(3);
    struct outcome *put = put_to(other, LARGE);
    struct efa_frame request = peer_expect(other, EFA_PUTR_REQ);
    cr_assert(peer_reads_pattern(other, request.descriptor, 0));
    peer_answer(other, EFA_PUTR_DONE, request.cookie, 0);
    assert_ends(put, 0);
}

SCENARIO(removal, ends_a_wait_for_an_answer_and_drops_a_lazy_put)
{
    struct peer *peer = pair_start();
    struct outcome *get = get_from(peer, 8);

    peer_expect(peer, EFA_IMMEDIATE);
    peer_send_lazy_put(peer, 1);
    assert_equal(node_transfers(), 1);
    node_remove_efa();
    assert_ends(get, -ENETDOWN);

    node_open_efa();
    struct outcome *late = node_attach(&node, OTHER_BITS, &node.sink, LARGE);
    run_briefly();
    assert_equal(late->events, 0);
}

SCENARIO(device, a_failed_queue_pair_takes_the_interface_down_and_ends_every_transfer)
{
    struct peer *peer = pair_start();
    struct outcome *operations[4];

    leave_all_unfinished(peer, operations);
    faults.queues_broken = true;
    peer_post(peer, peer_request(peer, EFA_IMMEDIATE, LNET_PUT, 8, 0)); /* so that it is polled */
    UNTIL(!lnet_ni_is_up(node.ni));
    cr_assert(strstr(reports.log, "a queue pair has failed"));
    for (size_t i = 0; i < ARRAY_LENGTH(operations); i++)
        assert_ends(operations[i], -ENETDOWN);
    UNTIL(node.gets->events);
    assert_equal(node.gets->status, -ENETDOWN);

    struct outcome *put = put_to(peer, 8);
    UNTIL(put->ended);
    cr_assert_neq(put->status, 0);
    pass(502 * SECOND);
    assert_equal(node.ni->queues[0]->lnd_peer_count, 0);
}

static void look_at_gets(void *events)
{
    *(unsigned *)events = node.gets->events;
}

SCENARIO(device, may_fail_while_the_workers_run_on_their_own_threads)
{
    struct outcome *operations[4];
    struct error error;
    unsigned events = 0;

    now = monotonic_now() - 300 * MILLISECOND; /* the threads read the real clock */
    node_start((struct node_options){.workers = 2});
    struct peer *peer = peer_start(2);
    peer_connect(peer);
    leave_all_unfinished(peer, operations);
    assert_equal(lnet_node_start_threads(node.lnet, (int[]){-1, -1}, &error), 0);

    efa_ni_fail(node.ni, "the test says so");
    for (int i = 0; i < 1000 && events == 0; i++) {
        worker_step(&node.lnet->control->loop, monotonic_now());
        rcu_wait_for_callbacks();
        worker_call(&node.client.home->loop, look_at_gets, &events);
    }
    lnet_node_halt(node.lnet);
    now = node.lnet->control->loop.now;
    assert_equal(events, 1);
    for (size_t i = 0; i < ARRAY_LENGTH(operations); i++)
        assert_ends(operations[i], -ENETDOWN);
}
