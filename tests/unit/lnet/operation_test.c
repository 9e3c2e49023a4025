/* Our PUTs and GETs: each ends in one final event, whatever happens and in whatever order. */
#include "support.h"

#include "lnet/msg/operation.h"
#include "wire/ping.h"

NODE_SUITE(operation);

static struct lnet_operation_spec acked_put(const struct nid *target)
{
    struct lnet_operation_spec spec = operation_to(target, LNET_PUT, 10);

    spec.ack = true;
    return spec;
}

Test(operation, a_put_without_ack_ends_when_it_has_left)
{
    struct lnet_operation_spec spec = operation_to(&far, LNET_PUT, 10);

    spec.header_data = 5;
    spec.offset = 6;
    start(spec);
    struct lnet_header header = let_go();
    cr_assert(nid_equal(&header.source, &node.nid) && nid_equal(&header.destination, &far));
    cr_assert(header.payload_length == 10 && header.put.header_data == 5 && header.put.offset == 6);
    cr_assert(lnet_handle_is_none(&header.handle));
    expect_final(LNET_EVENT_SEND, 0);
}

Test(operation, an_ack_that_overtakes_the_send_still_comes_last)
{
    struct lnet_operation_spec spec = acked_put(&far);

    spec.send_event = true;
    start(spec);
    struct lnet_message *request = next_sent();
    cr_assert_eq(arrive(response_to(&request->header, 4), 0), 0);
    cr_assert_eq(node_events_waiting(&node), 0, "the LND may still be reading the buffer");
    lnet_message_sent(request, 0);

    struct lnet_event send = node_next_event(&node).lnet;
    cr_assert(send.kind == LNET_EVENT_SEND && !send.final);
    struct event ack = node_next_event(&node);
    cr_assert(ack.lnet.kind == LNET_EVENT_ACK && ack.lnet.final && ack.lnet.length == 4);
    cr_assert(nid_equal(&ack.source, &far) && nid_equal(&ack.target, &node.nid));
    cr_assert(nid_equal(&ack.initiator, &far) && nid_equal(&ack.sender, &far));
    cr_assert_eq(ack.lnet.source_pid, LNET_PID);
}

Test(operation, an_ack_outweighs_a_send_that_seemed_to_fail)
{
    start(acked_put(&near));
    struct lnet_message *request = next_sent();
    arrive(response_to(&request->header, 10), 0);
    lnet_message_sent(request, -ECOMM);
    expect_final(LNET_EVENT_ACK, 0);
}

Test(operation, an_ack_cannot_claim_more_than_was_sent)
{
    start(acked_put(&near));
    struct lnet_header put = let_go();

    arrive(response_to(&put, UINT32_MAX), 0);
    cr_assert_eq(node_next_event(&node).lnet.length, put.payload_length);
}

Test(operation, a_response_counts_only_once_and_only_from_the_peer_that_was_asked)
{
    start(operation_to(&near, LNET_GET, 10));
    struct lnet_header get = let_go();
    const struct lnet_header right = response_to(&get, 3);
    struct lnet_header wrong[] = {right, right, right, right, right, right};

    wrong[0].source = far;
    wrong[1].handle.instance++;
    wrong[2].handle.object += UINT64_C(1) << 32;
    wrong[3].type = LNET_ACK;
    wrong[3].payload_length = 0;
    wrong[4].handle.object = UINT64_MAX - 1;
    wrong[5].handle.object += UINT64_C(3) << 24; /* the first worker that there is not */
    for (size_t i = 0; i < ARRAY_LENGTH(wrong); i++)
        cr_assert_eq(arrive(wrong[i], 0xee), -ENODATA, "response %zu", i);
    cr_assert_eq(stub_receive(lnd_peer_of(&far), &right, memory), -ENODATA, "passed off as routed");
    cr_assert_eq(node_events_waiting(&node), 0);

    cr_assert_eq(arrive(right, 0xab), 0);
    cr_assert_eq(node_next_event(&node).lnet.length, 3);
    start(operation_to(&near, LNET_GET, 10)); /* takes the same object */
    cr_assert_eq(arrive(right, 0xee), -ENODATA);
    cr_assert_arr_eq(memory + LNET_MTU, "\xab\xab\xab", 4);
}

Test(operation, a_reply_that_is_too_long_is_cut_or_fails)
{
    struct lnet_operation_spec spec = operation_to(&far, LNET_GET, 4);

    start(spec);
    struct lnet_header get = let_go();
    arrive(response_to(&get, 5), 1);
    expect_final(LNET_EVENT_REPLY, -EMSGSIZE);
    cr_assert_eq(memory[LNET_MTU], 0);

    spec.truncate = true;
    start(spec);
    get = let_go();
    arrive(response_to(&get, 5), 1);
    cr_assert_eq(node_next_event(&node).lnet.length, 4);
    cr_assert_arr_eq(memory + LNET_MTU, "\1\1\1\1", 5);
}

Test(operation, a_get_that_the_lnd_fetches_needs_no_reply)
{
    start(operation_to(&far, LNET_GET, 100));
    lnet_message_fetched(next_sent(), 60);
    struct event event = node_next_event(&node);
    cr_assert(event.lnet.kind == LNET_EVENT_REPLY && event.lnet.final);
    cr_assert(event.lnet.length == 60 && event.lnet.requested_length == 100);
    cr_assert(nid_equal(&event.initiator, &far) && nid_equal(&event.source, &far));
    cr_assert(nid_equal(&event.sender, &far) && nid_equal(&event.target, &node.nid));
    cr_assert_eq(event.lnet.source_pid, LNET_PID);
}

Test(operation, silence_times_out_and_makes_the_lnd_check_the_peer)
{
    start(acked_put(&far));
    struct lnet_header put = let_go();
    jump(10 * SECOND - 1);
    cr_assert_eq(node_events_waiting(&node), 0);
    jump(LNET_SWEEP_INTERVAL);
    expect_final(LNET_EVENT_ACK, -ETIMEDOUT);
    cr_assert(stub->probes == 2 && node_counter(&node, LNET_RESPONSE_TIMED_OUT) == 1);
    cr_assert_eq(arrive(response_to(&put, 10), 0), -ENODATA);
    cr_assert_eq(node_events_waiting(&node), 0);
}

Test(operation, a_sink_that_is_being_written_is_not_handed_back)
{
    struct lnet_message *reply;

    struct lnet_operation *operation = start(operation_to(&far, LNET_GET, 10));
    struct lnet_header get = let_go();
    struct lnet_header header = response_to(&get, 10);
    cr_assert_eq(lnet_accept(lnd_peer_of(&far), &header, LNET_PAYLOAD_REMOTE, &reply), 0);
    cr_assert_eq(reply->deadline, now + 10 * SECOND);
    jump(20 * SECOND);
    lnet_operation_cancel(operation);
    cr_assert(lnet_message_is_unlinked(reply));
    cr_assert_eq(node_events_waiting(&node), 0);
    lnet_message_received(reply, -ECOMM);
    expect_final(LNET_EVENT_REPLY, -ECOMM);
    cr_assert_eq(node_events_waiting(&node), 0);
}

Test(operation, one_with_no_timeout_waits_until_it_is_cancelled)
{
    struct lnet_operation_spec spec = acked_put(&near);

    spec.timeout = NEVER;
    struct lnet_operation *operation = start(spec);
    struct lnet_message *request = next_sent();

    cr_assert_eq(request->deadline, now + TRANSACTION_TIMEOUT, "the send has a limit");
    lnet_message_sent(request, 0);
    jump(100 * TRANSACTION_TIMEOUT);
    cr_assert_eq(node_events_waiting(&node), 0);
    lnet_operation_cancel(operation);
    expect_final(LNET_EVENT_ACK, -ECANCELED);
}

Test(operation, a_target_or_a_source_that_we_lack_fails_with_its_cause)
{
    struct nid elsewhere = nid_named("10.0.0.2@tcp9");
    struct lnet_operation_spec spec = acked_put(&near);

    start(acked_put(&elsewhere));
    expect_final(LNET_EVENT_ACK, -ENETUNREACH);
    spec.source = &far;
    start(spec);
    expect_final(LNET_EVENT_ACK, -EADDRNOTAVAIL);
}

Test(operation, with_one_path_an_undelivered_request_is_not_sent_again)
{
    start(acked_put(&near));
    lnet_message_undelivered(next_sent(), -EHOSTUNREACH);
    expect_final(LNET_EVENT_ACK, -EHOSTUNREACH);
    cr_assert_null(next_sent());
}

Test(operation, halting_ends_every_one)
{
    start(acked_put(&near));
    let_go();
    for (int i = 0; i < 2 * PEER_CREDITS; i++)
        start(acked_put(&far));
    run_until_idle();
    lnet_node_halt(node.lnet);
    for (int i = 0; i < 2 * PEER_CREDITS + 1; i++)
        expect_final(LNET_EVENT_ACK, -ESHUTDOWN);
}

Test(operation, loopback_and_our_own_nid_need_no_lnd)
{
    const struct nid *targets[] = {&nid_loopback, &node.nid};

    attach(entry_of(100));
    memset(memory + LNET_MTU, 7, 10);
    for (uint32_t i = 0; i < 2; i++) {
        start(acked_put(targets[i]));
        struct event put = node_next_event(&node);
        cr_assert(put.lnet.kind == LNET_EVENT_PUT && nid_equal(&put.initiator, targets[i]));
        expect_final(LNET_EVENT_ACK, 0);
        cr_assert_eq(memory[10 * i + 9], 7);
    }
    cr_assert_null(next_sent());
}

Test(operation, a_ping_is_answered_and_a_push_of_any_size_acknowledged)
{
    struct lnet_header get = request_from(&far, LNET_GET, 272);
    struct lnet_header push = request_from(&far, LNET_PUT, 163900);
    static struct ping ping;

    get.get.portal = push.put.portal = PING_PORTAL;
    get.match_bits = push.match_bits = PING_MATCH_BITS;
    push.handle = get.handle;
    arrive(get, 0);
    struct lnet_message *reply = next_sent();
    cr_assert_null(
        ping_decode(lnet_buffer_slice(&reply->buffer, 0).data, reply->buffer.length, &ping));
    cr_assert(ping.features == 0x0e && ping.sequence == 2 && ping.pid == LNET_PID);
    cr_assert(ping.count == 1 && ping.interfaces[0].up &&
              nid_equal(&ping.interfaces[0].nid, &node.nid));
    lnet_message_sent(reply, 0);

    for (int i = 0; i < 8 + LAZY_COUNT; i++) /* more than there are buffers for */
        cr_assert_eq(arrive(push, 0), 0);
    for (int i = 0; i < 8 + LAZY_COUNT; i++)
        cr_assert_eq(let_go().type, LNET_ACK);
}

Test(operation, the_peer_of_an_earlier_one_cannot_answer_one_that_has_no_path_yet)
{
    struct nid elsewhere = nid_named("10.9.9.9@o2ib");

    start(operation_to(&near, LNET_GET, 10));
    struct lnet_header get = let_go();
    struct lnet_header reply = response_to(&get, 1);
    arrive(reply, 0);
    expect_final(LNET_EVENT_REPLY, 0);

    start(operation_to(&elsewhere, LNET_GET, 10));
    reply.handle.object += UINT64_C(1) << 32;
    cr_assert_eq(arrive(reply, 0xee), -ENODATA);
    expect_final(LNET_EVENT_REPLY, -ENETUNREACH);
}

Test(operation, odd_loopback_nids_leave_no_lnd_peer_behind)
{
    struct nid odd = nid_loopback;
    struct lnet_operation_spec spec = operation_to(&odd, LNET_PUT, 1);

    odd.address[3] = 5;
    spec.source = &nid_loopback;
    start(spec);
    start(operation_to(&nid_loopback, LNET_PUT, 1));
    jump(2 * SECOND);
    cr_assert_eq(node.lnet->nis[0]->queues[0]->lnd_peer_count, 1);
    cr_assert_not_null(lnd_peer_find(node.lnet->nis[0]->queues[0], &nid_loopback));
}

Test(operation, a_restart_ends_only_those_that_were_sent_before_it)
{
    struct lnet_operation_spec spec = operation_to(&far, LNET_GET, 1);

    start(spec);
    lnet_message_sent(next_sent(), 0);
    spec.tag = 1;
    start(spec);
    lnd_peer_established(lnd_peer_of(&far), true);
    lnet_message_sent(next_sent(), 0);
    pass(3 * SECOND);
    struct lnet_event event = node_next_event(&node).lnet;

    cr_assert(event.tag == 0 && event.status == -ECOMM && stub->probes == 1);
    pass(6 * SECOND);
    cr_assert_eq(node_events_waiting(&node), 0);
}

Test(operation, a_failed_one_has_a_single_event_that_repeats_its_request)
{
    for (int is_put = 0; is_put < 2; is_put++) {
        struct lnet_operation_spec spec = operation_to(&far, is_put ? LNET_PUT : LNET_GET, 10);

        spec.ack = spec.send_event = true;
        spec.pid = 99;
        spec.header_data = 5;
        spec.offset = 6;
        start(spec);
        struct lnet_message *request = next_sent();

        cr_assert(request->header.destination_pid == 99 && request->header.source_pid == LNET_PID);
        lnet_message_sent(request, -ECOMM);
        struct event event = node_next_event(&node);

        cr_assert(event.lnet.final && event.lnet.portal == PORTAL && event.lnet.match_bits == BITS);
        cr_assert(event.lnet.offset == 6 && event.lnet.header_data == (is_put ? 5 : 0));
        cr_assert(event.lnet.length == 0 && event.lnet.requested_length == 10);
        cr_assert(!event.lnet.initiator && nid_equal(&event.target, &far));
    }
}

Test(operation, no_handle_is_zero_even_when_its_generation_wraps)
{
    const struct lnet_operation_spec spec = acked_put(&near);
    struct lnet_operation *operation = lnet_operation_create(&node.client);

    operation->generation = UINT32_MAX;
    lnet_operation_start(operation, &spec);
    struct lnet_header put = let_go();
    struct lnet_header ack = response_to(&put, 10);

    cr_assert_eq(arrive(ack, 0), 0);
    expect_final(LNET_EVENT_ACK, 0);
    ack.handle.object = 0;
    cr_assert_eq(arrive(ack, 0), -ENODATA);
}

Test(operation, a_silent_peer_is_probed_every_2_s_however_many_wait_for_it)
{
    for (int i = 0; i < 3; i++) {
        start(acked_put(&far));
        let_go();
    }
    jump(SECOND + WHEEL_TICK);
    cr_assert_eq(stub->probes, 0);
    for (unsigned second = 2; second <= 7; second++) {
        jump(SECOND + WHEEL_TICK);
        cr_assert_eq(stub->probes, second / 2, "after %u s", second);
    }
    jump(3 * SECOND);
    cr_assert_eq(ni_traffic()->counters[LNET_RESPONSE_TIMED_OUT], 3);
}

Test(operation, a_routed_one_outlives_a_restart_of_its_gateway_and_may_return_by_another)
{
    const struct nid remote = add_gateways();

    start(operation_to(&remote, LNET_GET, 1));
    struct lnet_message *request = next_sent();
    struct lnd_peer *gateway = request->lnd_peer;
    struct lnet_header reply = response_to(&request->header, 1);
    const struct nid *other = nid_equal(&gateway->nid, &near) ? &far : &near;

    lnet_message_sent(request, 0);
    lnd_peer_report_loss(gateway);
    jump(3 * SECOND);
    cr_assert_eq(node_events_waiting(&node), 0);
    reply.source = *other;
    cr_assert_eq(stub_receive(lnd_peer_of(other), &reply, memory), -ENODATA);
    reply.source = remote;
    cr_assert_eq(stub_receive(lnd_peer_of(other), &reply, memory), 0);
    struct event event = node_next_event(&node);

    cr_assert(nid_equal(&event.source, &remote) && nid_equal(&event.sender, other));
}
