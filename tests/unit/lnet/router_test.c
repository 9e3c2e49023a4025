/* Which messages a router forwards, and where to. */
#include "router_support.h"

ROUTER_SUITE(router);

Test(router, each_type_goes_on_unchanged_from_either_worker)
{
    const struct lnet_header put = message_for(&server, LNET_PUT, 3);
    const struct lnet_header get = message_for(&server, LNET_GET, 5);
    struct lnet_header headers[] = {put, get, response_to(&put, 3), response_to(&get, 5)};

    for (size_t i = 0; i < 2 * ARRAY_LENGTH(headers); i++) {
        struct lnet_header *header = &headers[i / 2];
        uint8_t payload[8] = {0};
        uint8_t expected[8] = {0};

        header->source = i % 2 ? near : far;
        header->destination = server;
        cr_assert_eq(arrive(*header, 7), 0);
        struct lnet_message *message = next_forwarded();

        cr_assert(message && nid_equal(&message->lnd_peer->nid, &server));
        cr_assert_arr_eq(&message->header, header, sizeof *header);
        lnet_buffer_read(&message->buffer, payload);
        cr_assert_arr_eq(payload, memset(expected, 7, header->payload_length), sizeof payload);
        lnet_message_sent(message, 0);
    }
    cr_assert_eq(memory_used(), 0);
    cr_assert_null(next_sent(), "a router acknowledges nothing");
}

Test(router, a_message_whose_next_hop_fails_takes_another)
{
    const struct nid remote = add_gateways();

    arrive_from_server(&remote);
    struct lnet_message *message = resent();

    cr_assert(nid_equal(&message->header.source, &server) &&
              nid_equal(&message->header.destination, &remote));
    lnet_message_sent(message, 0);
    cr_assert(drops(LNET_DROP_SEND_FAILED) == 0 && memory_used() == 0);
}

Test(router, a_message_with_no_other_next_hop_is_dropped)
{
    arrive(message_for(&server, LNET_PUT, 1), 1);
    lnet_message_undelivered(next_forwarded(), -EHOSTUNREACH);
    cr_assert(drops(LNET_DROP_SEND_FAILED) == 1 && memory_used() == 0);
    cr_assert(
        strstr(reports.log, "a PUT from 10.0.0.2@tcp to 10.1.0.2@tcp2: it could not be sent"));
}

Test(router, nothing_is_forwarded_while_routing_is_off)
{
    lnet_router_switch(node.lnet, false);
    pass(3 * SECOND);
    cr_assert_lt(arrive(message_for(&server, LNET_PUT, 1), 1), 0);
    cr_assert(drops(LNET_DROP_ROUTING_OFF) == 1 && !next_forwarded());
}

Test(router, a_message_for_an_unknown_network_is_dropped)
{
    const struct nid unknown = nid_named("10.2.0.1@tcp1");

    cr_assert_lt(arrive(message_for(&unknown, LNET_PUT, 1), 1), 0);
    cr_assert_eq(drops(LNET_DROP_NO_ROUTE), 1);
}

Test(router, a_message_that_would_go_back_to_its_sender_is_dropped)
{
    const struct nid remote = add_gateways();
    struct lnet_message *message;
    unsigned forwarded = 0;

    for (unsigned i = 0; i < 4; i++)
        arrive(message_for(&remote, LNET_PUT, 1), 1);
    for (; (message = next_sent()); forwarded++) {
        cr_assert_not(nid_equal(&message->lnd_peer->nid, &near));
        lnet_message_sent(message, 0);
    }
    cr_assert(forwarded < 4 && drops(LNET_DROP_LOOP) == 4 - forwarded && memory_used() == 0);
}

static int arrive_from_behind_near(const char *source)
{
    struct lnet_header header = message_for(&server, LNET_GET, 1);

    header.source = nid_named(source);
    return stub_receive(lnd_peer_of(&near), &header, memory);
}

Test(router, a_source_must_lie_behind_its_sender)
{
    add_gateways();
    cr_assert_lt(arrive_from_behind_near("10.0.0.9@tcp"), 0);
    cr_assert_lt(arrive_from_behind_near("10.1.0.9@tcp2"), 0);
    cr_assert_lt(arrive_from_behind_near("10.3.0.9@tcp3"), 0);
    cr_assert_eq(drops(LNET_DROP_FORGED_SOURCE), 3);
    cr_assert_eq(arrive_from_behind_near("10.2.0.9@tcp1"), 0);
    cr_assert_eq(drops(LNET_DROP_FORGED_SOURCE), 3);
    lnet_message_sent(next_forwarded(), 0);
}

Test(router, a_payload_that_does_not_arrive_frees_its_buffer)
{
    const struct lnet_header put = message_for(&server, LNET_PUT, LNET_MTU);
    struct lnet_message *message;

    cr_assert_eq(lnet_accept(lnd_peer_of(&near), &put, LNET_PAYLOAD_FOLLOWS, &message), 0);
    cr_assert_eq(memory_used(), lnet_slab_size(LNET_MTU));
    lnet_message_received(message, -ECONNRESET);
    cr_assert(drops(LNET_DROP_RECEIVE_FAILED) == 1 && memory_used() == 0 && !next_forwarded());
}

Test(router, a_sender_can_make_only_so_many_destinations_known_that_do_not_answer)
{
    struct lnet_header from_far = message_for(&other_server, LNET_PUT, 1);

    node.lnet->limits.unanswered_per_user = 1;
    arrive(message_for(&server, LNET_PUT, 1), 1);
    arrive(message_for(&other_server, LNET_PUT, 1), 1);
    cr_assert_eq(drops(LNET_DROP_SEND_FAILED), 1);
    cr_assert_null(lnet_peer_ni_find(node.lnet, &other_server));
    from_far.source = far;
    arrive(from_far, 1);
    cr_assert_eq(drops(LNET_DROP_SEND_FAILED), 1);
    cr_assert_not_null(lnet_peer_ni_find(node.lnet, &other_server));
}

/* In a ring, the message comes from a neighbour of the gateway that leads back to its source. */
Test(router, a_message_for_another_router_must_come_from_the_gateway_to_its_source)
{
    const struct nid source = nid_named("10.2.0.9@tcp1");
    const struct nid destination = nid_named("10.3.0.9@tcp3");
    const struct lnet_route routes[] = {{.net = nid_net(&source), .gateway = near},
                                        {.net = nid_net(&destination), .gateway = server}};
    struct lnet_header get = message_for(&destination, LNET_GET, 1);

    cr_assert_eq(lnet_routes_set(node.lnet, routes, 2, &(struct error){0}), 0);
    get.source = source;
    cr_assert_eq(stub_receive(lnd_peer_of(&near), &get, memory), 0);
    cr_assert_lt(stub_receive(lnd_peer_of(&far), &get, memory), 0);
    cr_assert_eq(drops(LNET_DROP_FORGED_SOURCE), 1);
    get.destination = server;
    cr_assert_eq(stub_receive(lnd_peer_of(&far), &get, memory), 0);
}

/* A kernel refuses a message that comes to one of its NIDs for another. */
Test(router, a_message_for_the_next_router_s_far_nid_is_addressed_to_its_near_one)
{
    const struct nid far_side = nid_named("10.2.0.2@tcp1");
    const struct lnet_route route = {.net = nid_net(&far_side), .gateway = near};

    turn_discovery_on();
    cr_assert_eq(lnet_routes_set(node.lnet, &route, 1, &(struct error){0}), 0);
    answer(ping_after(0), 0, &far_side);
    acknowledge_push();
    arrive_from_server(&far_side);
    struct lnet_message *message = next_sent();

    cr_assert(message && nid_equal(&message->header.destination, &near));
    lnet_message_sent(message, 0);
}

Test(router, messages_are_counted_and_timed_by_their_outcome_on_each_worker)
{
    static const int statuses[] = {0, -ENETUNREACH, -EAFNOSUPPORT};
    struct lnet_forward_counters expected = {
        .received = 6,
        .received_bytes = 14,
        .sent = 2,
        .sent_bytes = 2,
        .unsent = 4,
        .unsent_bytes = 12,
        .most_used = 2 * lnet_router_cost(&node.lnet->router, 4),
        .drops = {[LNET_DROP_NO_ROUTE] = 2, [LNET_DROP_LARGE_NID] = 2},
    };

    for (unsigned i = 0; i < 6; i++) {
        struct lnet_header put = message_for(&server, LNET_PUT, 1U << i / 2);

        put.source = i % 2 ? near : far;
        arrive(put, 1);
        jump(1000);
        lnet_message_sent(next_forwarded(), statuses[i / 2]);
        run_until_idle();
    }
    expected.dropped_at[LNET_DROP_NO_ROUTE] = now - 2000;
    expected.dropped_at[LNET_DROP_LARGE_NID] = now;
    cr_assert_arr_eq(&totals()->forwarding, &expected, sizeof expected);
    cr_assert_eq(totals()->traffic[server_side->ni.index].trips[LNET_TRIP_FORWARD].total, 2000);
    cr_assert_eq(ni_traffic()->received_bytes, 14);
    lnet_node_reset_counters(node.lnet);
    cr_assert_eq(totals()->forwarding.received, 0);
}

Test(router, a_response_passes_requests_and_a_wait_for_a_credit_does_not_time_out)
{
    const struct lnet_header get = message_for(&server, LNET_GET, 1);
    struct lnet_header reply = response_to(&get, 1);

    reply.source = near;
    reply.destination = server;
    lnet_ni_tune(&server_side->ni, &(struct lnet_tunables){.peer_credits = 1, .credits = 8});
    for (int i = 0; i < 3; i++)
        arrive(get, 0);
    struct lnet_message *message = next_forwarded();

    arrive(reply, 0);
    finish_forwarded();
    cr_assert_eq(totals()->forwarding.sent, 1);
    for (int i = 0; i < 2; i++) {
        jump(node.lnet->transfer_timeout * 3 / 4);
        lnet_message_sent(message, 0);
        message = next_forwarded();
        cr_assert(message && message->deadline == now + node.lnet->transfer_timeout);
    }
    lnet_message_sent(message, 0);
}

Test(router, a_notice_that_a_portal_is_full_stops_no_forwarded_put)
{
    const struct lnet_header notice = {.destination = server_side->ni.nid,
                                       .source = server,
                                       .source_pid = LNET_PID,
                                       .type = LNET_ACK,
                                       .handle = LNET_NOTICE_HANDLE,
                                       .match_bits = PORTAL,
                                       .ack.length = 1};

    cr_assert_eq(stub_receive(lnd_peer_get(server_side->queues, &server), &notice, memory), 0);
    arrive(message_for(&server, LNET_PUT, 1), 1);
    finish_forwarded();
    cr_assert_eq(totals()->forwarding.sent, 1);
}

Test(router, only_a_request_goes_to_another_nid_when_its_own_fails)
{
    const struct lnet_header get = message_for(&server, LNET_GET, 1);
    struct lnet_header reply = response_to(&get, 1);

    set_health_sensitivity(100);
    discover_near(&far);
    for (int i = 0; i < 4; i++)
        arrive_from_server(&near);
    struct lnet_message *held[] = {next_sent(), next_sent(), next_sent(), next_sent()};

    for (int i = 0; i < 4; i++)
        cr_assert(nid_equal(&held[i]->header.destination, &near) &&
                  !lnet_message_should_move(held[i]));
    lnet_message_undelivered(held[0], -EHOSTUNREACH);
    struct lnet_header sent = let_go();

    cr_assert(nid_equal(&sent.destination, &far) && nid_equal(&sent.source, &server));
    lnd_peer_report_failure(lnd_peer_of(&near));
    run_until_idle();
    for (int i = 1; i < 4; i++) {
        cr_assert(lnet_message_should_move(held[i]));
        lnet_message_sent(held[i], 0);
    }
    arrive_from_server(&near);
    sent = let_go();
    cr_assert(nid_equal(&sent.destination, &far));
    stub_receive(lnd_peer_get(server_side->queues, &server), &reply, memory);
    sent = let_go();
    cr_assert(nid_equal(&sent.destination, &near));
}

Test(router, a_sender_may_name_its_other_nids_but_not_to_reach_their_own_network)
{
    const struct nid second = nid_named("10.2.0.2@tcp1");
    struct lnet_header get = message_for(&server, LNET_GET, 1);

    discover_near(&second);
    get.source = second;
    cr_assert_eq(stub_receive(lnd_peer_of(&near), &get, memory), 0);
    lnet_message_sent(next_forwarded(), 0);

    const struct lnet_route route = {.net = nid_net(&second), .gateway = server};

    cr_assert_eq(lnet_routes_set(node.lnet, &route, 1, &(struct error){0}), 0);
    get.destination = nid_named("10.2.0.3@tcp1");
    stub_receive(lnd_peer_of(&near), &get, memory);
    cr_assert_eq(drops(LNET_DROP_LOOP), 1);
}

Test(router, a_malformed_destination_has_no_route_even_if_its_network_has)
{
    const struct nid remote = add_gateways();
    struct nid malformed = nid_named("0.0.0.0@tcp1");

    malformed.extra_length = UINT8_MAX;
    cr_assert_eq(arrive_from_server(&remote), 0);
    cr_assert(arrive_from_server(&malformed) == -ENODATA && drops(LNET_DROP_NO_ROUTE) == 1);
}

Test(router, a_message_that_the_throttle_has_held_is_forwarded_after_all)
{
    stub->lnd.holds_senders_back = true;
    for (int i = 0; i < HELD_PER_PEER; i++)
        arrive(ping_from(&near), 0);
    cr_assert_eq(arrive(message_for(&server, LNET_PUT, 1), 1), STUB_WAITS);
    let_go();
    jump(MILLISECOND);
    finish_forwarded();
    cr_assert_eq(totals()->forwarding.sent, 1);
}
