/* Forwarding from the network of `near` and `far` to a second one, which has the servers. */
#include "support.h"

#include "lnet/peer/peer.h"

#define MEMORY (16U << 20)
#define SERVER_CREDITS 64

static struct stub_ni *server_side;
static struct nid server, other_server;

static void begin(void)
{
    node_begin();
    server = nid_named("10.1.0.2@tcp2");
    other_server = nid_named("10.1.0.3@tcp2");
    server_side = stub_ni_open(
        node.lnet, (struct stub_options){
                       .nid = nid_named("10.1.0.1@tcp2"),
                       .tunables = {.peer_credits = SERVER_CREDITS, .credits = 4 * SERVER_CREDITS},
                       .keeps_peers = true,
                   });
    node.lnet->settings.router_memory = MEMORY;
    lnet_router_set_memory(node.lnet, MEMORY);
    lnet_router_switch(node.lnet, true);
}

TestSuite(router, .init = begin, .fini = node_end, .timeout = 60);

static struct lnet_header message_for(const struct nid *destination, enum lnet_type type,
                                      uint32_t length)
{
    struct lnet_header header = request_from(&near, type, length);

    header.destination = *destination;
    return header;
}

static struct lnet_message *next_forwarded(void)
{
    run_until_idle();
    return stub_next_sent(server_side);
}

static uint64_t drops(enum lnet_route_drop cause)
{
    run_until_idle();
    return node.lnet->workers[0].forwarder.counters.drops[cause] +
           node.lnet->workers[1].forwarder.counters.drops[cause];
}

static size_t memory_used(void)
{
    run_until_idle();
    return node.lnet->workers[0].forwarder.used + node.lnet->workers[1].forwarder.used;
}

/* Sends large PUTs until one has to wait. Returns how many did not. */
static unsigned fill_queue(const struct nid *sender, const struct nid *destination)
{
    struct lnet_header put = message_for(destination, LNET_PUT, LNET_MTU);
    unsigned count = 0;
    int status;

    put.source = *sender;
    while ((status = arrive(put, 1)) == 0)
        count++;
    cr_assert_eq(status, STUB_WAITS);
    return count;
}

static void finish_forwarded(void)
{
    for (struct lnet_message *message; (message = next_forwarded());)
        lnet_message_sent(message, 0);
}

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

static int arrive_from_server(const struct nid *destination)
{
    struct lnet_header get = message_for(destination, LNET_GET, 1);

    get.source = server;
    return stub_receive(lnd_peer_get(server_side->queues, &server), &get, memory);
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

Test(router, a_full_queue_holds_its_sender_back_and_leaves_room_for_others)
{
    cr_assert_eq(fill_queue(&near, &server), MEMORY / 3 / LNET_MTU);
    cr_assert_eq(arrive(message_for(&server, LNET_PUT, 100), 1), 0, "a small message passes");
    cr_assert_geq(fill_queue(&near, &other_server), MEMORY / 5 / LNET_MTU);
    cr_assert_eq(stub->resumes, 0);

    finish_forwarded();
    cr_assert(stub->resumes == 2 && stub->resume_status == 0);
    cr_assert(drops(LNET_DROP_NO_BUFFER) == 0 && memory_used() == 0);
}

Test(router, a_stalled_next_hop_holds_no_sender_back)
{
    fill_queue(&near, &server);
    pass(LNET_STALL_TIME + 2 * LNET_SWEEP_INTERVAL);
    cr_assert_eq(stub->resumes, 0, "it may yet be reached on another path");
    pass(LNET_STALL_TIME);
    cr_assert(stub->resumes == 1 && stub->resume_status != 0);
    cr_assert_lt(arrive(message_for(&server, LNET_PUT, LNET_MTU), 1), 0);
    cr_assert_eq(drops(LNET_DROP_NO_BUFFER), 2);

    lnet_message_sent(next_forwarded(), 0);
    run_until_idle();
    cr_assert_eq(fill_queue(&near, &server), 1, "it is waited for again once it takes a message");
}

Test(router, a_next_hop_gets_no_more_memory_for_being_used_by_several_workers)
{
    cr_assert_leq(fill_queue(&near, &server) + fill_queue(&far, &server),
                  MEMORY / 2 / LNET_MTU + 1);
}

static struct lnet_message *begun[MEMORY / LNET_MTU];

static bool begin_put(const struct nid *destination, struct lnet_message **message)
{
    const struct lnet_header put = message_for(destination, LNET_PUT, LNET_MTU);

    cr_assert_eq(lnet_accept(lnd_peer_of(&near), &put, LNET_PAYLOAD_FOLLOWS, message), 0);
    return !(*message)->waiting;
}

/* Begins PUTs from `near` until one has to wait, and finishes none. Returns how many it began. */
static unsigned begin_puts(void)
{
    unsigned count = 0;

    while (begin_put(&server, &begun[count++])) {
    }
    return count;
}

static void cut_puts(unsigned count)
{
    while (count--)
        lnet_message_received(begun[count], -ECONNRESET);
}

Test(router, a_sender_that_finishes_no_payload_leaves_most_of_the_memory)
{
    unsigned count = begin_puts();

    cr_assert_leq(memory_used(), MEMORY / 5 + lnet_slab_size(LNET_MTU));
    cut_puts(count);
    cr_assert_eq(memory_used(), 0);
}

Test(router, a_sender_that_finishes_no_payload_has_no_other_message_dropped)
{
    const struct nid third_server = nid_named("10.1.0.4@tcp2");
    struct lnet_header put = message_for(&third_server, LNET_PUT, 1);

    put.source = far;
    arrive(put, 1);
    struct lnet_message *slow = next_forwarded();
    unsigned count = begin_puts();

    cr_assert_not(begin_put(&other_server, &begun[count++]));
    pass(5 * SECOND);
    cr_assert_eq(lnet_message_overdue(slow, slow->queue->owner, false), 0);
    lnet_message_sent(slow, 0);
    cut_puts(count);
}

Test(router, a_message_waits_long_for_a_buffer_unless_it_blocks_a_connection)
{
    unsigned count = begin_puts();

    pass(15 * SECOND);
    cr_assert_eq(stub->resumes, 0);
    stub->lnd.holds_senders_back = true;
    cr_assert_not(begin_put(&server, &(struct lnet_message *){NULL}));
    pass(11 * SECOND);
    cr_assert(stub->resumes == 1 && drops(LNET_DROP_NO_BUFFER) == 1);
    node.lnet->transfer_timeout = 3 * SECOND;
    cr_assert_not(begin_put(&server, &(struct lnet_message *){NULL}));
    pass(4 * SECOND);
    cr_assert_eq(drops(LNET_DROP_NO_BUFFER), 2);
    cut_puts(count);
}

Test(router, the_unsent_messages_of_a_dead_next_hop_end_at_once)
{
    arrive(message_for(&server, LNET_PUT, 1), 1);
    struct lnet_message *message = next_forwarded();

    message->deadline = NEVER; /* as for one that arrived later */
    pass(node.lnet->transfer_timeout + SECOND);
    cr_assert_eq(lnet_message_overdue(message, message->queue->owner, false), -ECANCELED);
    lnet_message_sent(message, -ECANCELED);
}

Test(router, a_ping_is_answered_while_its_sender_s_messages_wait_for_buffers)
{
    struct lnet_header ping = request_from(&near, LNET_GET, PING_SIZE_MAX);

    fill_queue(&near, &server);
    while (arrive(message_for(&server, LNET_PUT, LNET_MTU), 1) == STUB_WAITS) {
    }
    ping.get.portal = PING_PORTAL;
    ping.match_bits = PING_MATCH_BITS;
    cr_assert_eq(arrive(ping, 0), 0);
    struct lnet_message *reply = next_sent();

    cr_assert(reply && reply->header.type == LNET_REPLY);
    lnet_message_sent(reply, 0);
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

/* Makes `near` a multi-rail peer that has pinged the router and sent through it. */
static void near_uses_router(void)
{
    turn_discovery_on();
    lnet_discovery_start(node.lnet, &near);
    answer(ping_after(0), 0, NULL);
    acknowledge_push();
    lnet_router_take_ping(node.lnet, &near);
    arrive(message_for(&server, LNET_PUT, 1), 1);
    finish_forwarded();
}

Test(router, a_drain_waits_for_a_peer_whose_push_has_timed_out)
{
    near_uses_router();
    lnet_router_switch(node.lnet, false);
    jump(STEP);
    lnet_message_sent(next_sent(), -ETIMEDOUT);
    pass(5 * SECOND);
    cr_assert_eq(node.lnet->router.state, LNET_ROUTING_STOPPING);
    acknowledge_push();
    pass(3 * SECOND);
    cr_assert_eq(node.lnet->router.state, LNET_ROUTING_OFF);
}

Test(router, a_drain_does_not_wait_for_a_peer_that_has_gone)
{
    near_uses_router();
    lnet_router_switch(node.lnet, false);
    jump(STEP);
    lnet_message_sent(next_sent(), -EHOSTUNREACH);
    pass(3 * SECOND);
    cr_assert_eq(node.lnet->router.state, LNET_ROUTING_OFF);
}

Test(router, a_drain_does_not_wait_for_a_peer_whose_link_is_down)
{
    near_uses_router();
    lnet_ni_set_up(node.ni, false);
    run_until_idle();
    lnet_router_switch(node.lnet, false);
    pass(3 * SECOND);
    cr_assert_eq(node.lnet->router.state, LNET_ROUTING_OFF);
}

Test(router, a_start_connects_to_discovered_peers_too)
{
    near_uses_router();
    lnet_router_switch(node.lnet, false);
    jump(STEP);
    acknowledge_push();
    lnet_peer_ni_set_connected(node.ni, &near, false);
    lnet_router_switch(node.lnet, true);
    answer(ping_after(0), 0, NULL);
}

Test(router, a_network_that_falls_silent_is_reported_as_down)
{
    for (unsigned i = 0; i < 2; i++) {
        pass(60 * SECOND);
        arrive(message_for(&server, LNET_GET, 1), 0);
        lnet_message_sent(next_forwarded(), 0);
    }
    cr_assert(server_side->ni.silent && !stub->ni.silent);
    arrive_from_server(&near);
    pass(2 * SECOND);
    cr_assert_not(server_side->ni.silent);
}
