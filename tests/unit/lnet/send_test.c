/* The send path: the choice among equal paths, resending, and the removal of an NI under it. */
#include "lnet/msg/send.h"
#include "support.h"

NODE_SUITE(send);

Test(send, a_reply_whose_gateway_fails_takes_another)
{
    struct nid remote = add_gateways();
    struct lnet_header get = request_from(&remote, LNET_GET, 5);

    attach(entry_of(10));
    cr_assert_eq(stub_receive(lnd_peer_of(&near), &get, NULL), 0);
    struct lnet_message *reply = resent();
    cr_assert(nid_equal(&reply->header.source, &node.nid) &&
              nid_equal(&reply->header.destination, &remote));
    lnet_message_sent(reply, 0);
    cr_assert_eq(node_next_event(&node).lnet.length, 5);
}

Test(send, an_ni_is_destroyed_only_after_its_last_message)
{
    start(operation_to(&far, LNET_PUT, 1));
    struct lnet_message *message = next_sent();

    lnet_ni_remove(message->lnd_peer->queue->ni, 0);
    jump(SECOND);
    cr_assert(lnet_node_is_removing(node.lnet) && !lnet_node_find_ni(node.lnet, &node.nid));
    lnet_message_sent(message, 0);
    expect_final(LNET_EVENT_SEND, 0);
    jump(LNET_SWEEP_INTERVAL);
    jump(LNET_SWEEP_INTERVAL);
    cr_assert_not(lnet_node_is_removing(node.lnet));
}

Test(send, equal_paths_share_the_unfinished_messages_evenly)
{
    const struct nid remote = add_gateways();

    start(operation_to(&remote, LNET_PUT, 1));
    let_go();
    for (int round = 0; round < 10; round++) {
        for (uint32_t each = 1; each <= PEER_CREDITS; each++) {
            start(operation_to(&remote, LNET_PUT, 1));
            start(operation_to(&remote, LNET_PUT, 1));
            run_until_idle();
            cr_assert_eq(lnd_peer_of(&near)->credits[LNET_CREDIT_REQUEST].in_flight, each);
        }
        for (int i = 0; i < 2 * PEER_CREDITS; i++)
            let_go();
    }
}

Test(send, a_request_is_resent_retry_count_times_and_not_once_it_is_cancelled)
{
    const struct nid remote = add_gateways();

    start(operation_to(&remote, LNET_PUT, 1));
    lnet_message_sent(resent(), 0);
    expect_final(LNET_EVENT_SEND, 0);
    start(operation_to(&remote, LNET_PUT, 1));
    for (int i = 0; i < 3; i++)
        lnet_message_undelivered(next_sent(), -EHOSTUNREACH);
    expect_final(LNET_EVENT_SEND, -EHOSTUNREACH);
    lnet_operation_cancel(start(operation_to(&remote, LNET_PUT, 1)));
    lnet_message_undelivered(next_sent(), -EHOSTUNREACH);
    expect_final(LNET_EVENT_SEND, -ECANCELED);

    const uint64_t *counters = totals()->counters;

    cr_assert(counters[LNET_RESENT] == 3 && counters[LNET_RESEND_SUCCEEDED] == 1);
    cr_assert(counters[LNET_RESEND_FAILED] == 1 && counters[LNET_SEND_FAILED] == 2);
}

Test(send, a_message_may_leave_a_path_that_has_lost_health_up_to_8_times)
{
    unsigned moves = 0;

    set_health_sensitivity(100);
    discover_near(&far);
    start(operation_to(&near, LNET_PUT, 1));
    struct lnet_message *message = next_sent();

    cr_assert_not(lnet_message_should_move(message));
    lnd_peer_report_failure(message->lnd_peer);
    run_until_idle();
    message->local_nid = node.nid;
    cr_assert_not(lnet_message_should_move(message), "it has named its source");
    message->local_nid = nid_any;
    while (moves < 20 && lnet_message_should_move(message))
        moves++;
    cr_assert_eq(moves, 8);
    lnet_message_sent(message, 0);
}

Test(send, a_route_query_from_afar_is_answered_only_over_a_route)
{
    const struct nid remote = nid_named("10.1.0.9@tcp1");
    struct lnet_header ping = ping_from(&remote);

    stub_receive(lnd_peer_of(&near), &ping, memory);
    cr_assert_eq(let_go().type, LNET_REPLY);
    ping.get.sink_length = PING_ROUTE_QUERY_SIZE;
    stub_receive(lnd_peer_of(&near), &ping, memory);
    cr_assert_null(next_sent());
    add_gateways();
    stub_receive(lnd_peer_of(&near), &ping, memory);
    cr_assert_eq(let_go().type, LNET_REPLY);
}

Test(send, a_stop_ends_a_request_that_has_not_begun_and_gives_the_rest_a_second)
{
    attach(entry_of(1));
    start(operation_to(&near, LNET_PUT, 1));
    struct lnet_message *request = next_sent();

    arrive(request_from(&near, LNET_GET, 1), 0);
    struct lnet_message *reply = next_sent();

    lnet_node_begin_stop(node.lnet);
    cr_assert_eq(lnet_message_overdue(request, node.client.home, false), -ESHUTDOWN);
    for (int i = 0; i < 3; i++) {
        cr_assert_eq(lnet_message_overdue(request, node.client.home, true), i < 2 ? 0 : -ESHUTDOWN);
        cr_assert_eq(lnet_message_overdue(reply, node.client.home, false), i < 2 ? 0 : -ESHUTDOWN);
        jump(i ? 1 : SECOND - 1);
    }
    lnet_message_sent(request, 0);
    lnet_message_sent(reply, 0);
}

/* How many of two PUTs to the node of `near` go to its other NID. Pushes may leave too. */
static unsigned share_of_far(void)
{
    struct lnet_message *message;

    start(operation_to(&near, LNET_PUT, 1));
    start(operation_to(&near, LNET_PUT, 1));
    run_until_idle();
    unsigned share = lnd_peer_of(&far)->credits[LNET_CREDIT_REQUEST].in_flight;

    while ((message = next_sent()))
        lnet_message_sent(message, 0);
    return share;
}

Test(send, switching_health_off_returns_a_failed_path_to_use)
{
    static const unsigned rows[][2] = {{200, 0}, {0, 1}, {100, 1}};

    set_health_sensitivity(100);
    discover_near(&far);
    lnd_peer_report_failure(lnd_peer_of(&far));
    run_until_idle();
    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        set_health_sensitivity(rows[i][0]);
        cr_assert_eq(share_of_far(), rows[i][1], "row %zu", i);
    }
}

Test(send, only_a_request_that_names_no_exact_nid_leaves_a_failed_one)
{
    set_health_sensitivity(100);
    discover_near(&far);
    lnd_peer_report_failure(lnd_peer_of(&far));
    run_until_idle();
    for (size_t i = 0; i < 4; i++) {
        struct lnet_operation_spec spec = operation_to(&far, LNET_GET, 1);

        spec.exact_nid = i == 1;
        spec.source = i == 2 ? &node.nid : NULL;
        spec.portal = i == 3 ? PING_PORTAL : PORTAL;
        start(spec);
        struct lnet_header get = let_go();

        cr_assert(nid_equal(&get.destination, i ? &far : &near), "request %zu", i);
    }
    attach(entry_of(1));
    arrive(request_from(&far, LNET_GET, 1), 0);
    struct lnet_message *reply = next_sent();

    cr_assert_not(lnet_message_should_move(reply));
    lnet_message_undelivered(reply, -EHOSTUNREACH);
    cr_assert_null(next_sent(), "a response goes to no other NID");
}
