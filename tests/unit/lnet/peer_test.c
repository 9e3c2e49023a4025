/* What the control thread does about peers as time passes: discovery, recovery, gateways, expiry.
 */
#include "support.h"

#include "lnet/peer/peer.h"

#define SENSITIVITY 100

static struct error error;

static void begin_with_health(void)
{
    node_begin();

    struct lnet_settings settings = node.lnet->settings;

    settings.health_sensitivity = SENSITIVITY;
    settings.recovery_interval = SECOND;
    lnet_node_adjust(node.lnet, &settings);
}

TestSuite(peer, .init = begin_with_health, .fini = node_end, .timeout = 60);

static void lose(struct lnet_message *request)
{
    lnet_message_undelivered(request, -EHOSTUNREACH);
    run_until_idle();
}

static unsigned health_of_near(void)
{
    run_until_idle();
    return lnet_health_of(lnd_peer_of(&near)->queue->ni, lnet_peer_ni_find(node.lnet, &near));
}

/* Gives the node of `near` a NID on another network, and fails the path to `near` that often. */
static void fail_near(unsigned times)
{
    const struct nid nids[] = {near, nid_named("10.0.0.2@tcp9")};

    cr_assert_eq(lnet_peer_configure(node.lnet, nids, 2, true, &error), 0);
    for (unsigned i = 0; i < times; i++) {
        jump(i ? 250 * MILLISECOND : 0);
        lnd_peer_report_failure(lnd_peer_of(&near));
    }
    cr_assert_eq(health_of_near(), LNET_HEALTH_MAX - times * SENSITIVITY);
}

Test(peer, a_silent_path_is_pinged_at_doubling_intervals_and_a_sound_one_at_once)
{
    fail_near(3);
    lose(ping_after(500 * MILLISECOND));
    for (nanos interval = 2 * SECOND; interval < 4000 * SECOND; interval *= 2)
        lose(ping_after(MIN(interval, 900 * SECOND)));
    jump(SECOND);
    lnd_peer_established(lnd_peer_of(&near), false);
    for (unsigned left = 3; left-- > 0;) {
        answer(ping_after(0), 0, NULL);
        cr_assert_eq(health_of_near(), LNET_HEALTH_MAX - left * SENSITIVITY);
    }
    jump(1000 * SECOND);
    cr_assert_null(next_sent());
}

/* As over EFA, when each SEND arrives and its completion fails. The next needs a handshake. */
static void connect_fail_and_answer(struct lnet_message *request)
{
    lnd_peer_established(request->lnd_peer, false);
    lnd_peer_report_failure(request->lnd_peer);
    answer(request, -ECOMM, NULL);
}

Test(peer, a_path_that_fails_under_every_ping_backs_off_although_they_are_answered)
{
    fail_near(1);
    connect_fail_and_answer(ping_after(SECOND));
    connect_fail_and_answer(ping_after(0)); /* the first may have been out when an outage ended */
    for (nanos interval = SECOND; interval <= 8 * SECOND; interval *= 2)
        connect_fail_and_answer(ping_after(interval));
    answer(ping_after(16 * SECOND), 0, NULL);
    cr_assert_eq(health_of_near(), LNET_HEALTH_MAX);
}

Test(peer, new_connections_bring_on_one_ping_a_second_and_delay_none)
{
    fail_near(2);
    lose(ping_after(750 * MILLISECOND));
    for (int i = 0; i < 3; i++) {
        lnd_peer_established(lnd_peer_of(&near), false);
        lose(ping_after(SECOND));
    }
    answer(ping_after(2 * SECOND), 0, NULL);
    lnd_peer_established(lnd_peer_of(&near), false);
    answer(ping_after(0), 0, NULL);
}

Test(peer, one_with_a_single_path_keeps_its_health_and_is_not_pinged)
{
    lnd_peer_report_failure(lnd_peer_of(&near));
    cr_assert_eq(health_of_near(), LNET_HEALTH_MAX);
    jump(1000 * SECOND);
    cr_assert_null(next_sent());
}

Test(peer, a_gateway_is_pinged_each_minute_and_every_5_s_while_its_route_is_down)
{
    struct nid remote = nid_named("10.1.0.2@tcp1");
    const struct lnet_route route = {.net = nid_net(&remote), .gateway = near, .hops = 1};

    cr_assert_eq(lnet_routes_set(node.lnet, &route, 1, &error), 0);
    answer(ping_after(0), 0, &remote);
    answer(ping_after(60 * SECOND), 0, NULL); /* one hop, yet it is not on that network */
    cr_assert_eq(lnet_routes_set(node.lnet, &route, 1, &error), 0); /* which does not revive it */
    start(operation_to(&remote, LNET_PUT, 0));
    expect_final(LNET_EVENT_SEND, -EHOSTUNREACH);
    lose(ping_after(5 * SECOND));
    answer(ping_after(5 * SECOND), 0, &remote);
    start(operation_to(&remote, LNET_PUT, 0));

    struct lnet_message *put = next_sent();
    cr_assert(nid_equal(&put->lnd_peer->nid, &near) &&
              nid_equal(&put->header.destination, &remote));
    lnd_peer_report_failure(put->lnd_peer);
    lose(put);
    lose(ping_after(0));
}

Test(peer, one_that_is_unused_is_forgotten_in_the_second_minute)
{
    struct nid configured = nid_named("10.0.0.4@tcp");

    lnd_peer_of(&near);
    lnet_peer_ni_get(node.lnet, &far);
    cr_assert_eq(lnet_peer_configure(node.lnet, &configured, 1, false, &error), 0);
    jump(60 * SECOND);
    cr_assert_not_null(lnet_peer_ni_find(node.lnet, &far));
    jump(60 * SECOND);
    cr_assert_null(lnet_peer_ni_find(node.lnet, &far));
    cr_assert(lnet_peer_ni_find(node.lnet, &near) && lnet_peer_ni_find(node.lnet, &configured));
}

Test(peer, a_request_waits_a_second_for_discovery_and_then_goes_to_the_nid_named)
{
    turn_discovery_on();
    start(operation_to(&near, LNET_PUT, 0));
    lnet_message_sent(ping_after(0), 0);
    jump(SECOND - 2 * LNET_SWEEP_INTERVAL);
    cr_assert_null(next_sent());
    jump(2 * LNET_SWEEP_INTERVAL);
    lnet_message_sent(next_sent(), 0);
    expect_final(LNET_EVENT_SEND, 0);
}

/* A push from `near` with that list, and ours in return. */
static void exchange_pushes(const struct nid *nids, uint32_t count)
{
    struct ping ping = {.features = DISCOVERS, .count = count};

    for (uint32_t i = 0; i < count; i++)
        ping.interfaces[i] = (struct ping_interface){.nid = nids[i], .up = true};
    lnet_discovery_take_push(node.lnet, &near, &ping);
    acknowledge_push();
}

Test(peer, one_cannot_claim_our_nid_or_one_that_is_configured)
{
    turn_discovery_on();
    cr_assert_eq(lnet_peer_configure(node.lnet, &far, 1, false, &error), 0);
    exchange_pushes((struct nid[]){near, far, node.nid}, 3);
    cr_assert_not(lnet_peer_has_several_nis(lnet_peer_ni_find(node.lnet, &near)->peer));
    cr_assert(lnet_peer_ni_find(node.lnet, &far)->peer->configured);
}

Test(peer, a_list_without_its_sender_joins_no_nids)
{
    turn_discovery_on();
    exchange_pushes(&far, 1);
    cr_assert(lnet_peer_ni_find(node.lnet, &near) && !lnet_peer_ni_find(node.lnet, &far));
}

Test(peer, one_that_has_restarted_is_asked_and_told_again)
{
    turn_discovery_on();
    exchange_pushes(&near, 1);
    lnd_peer_established(lnd_peer_of(&near), true);
    answer(ping_after(0), 0, &far);
    acknowledge_push();
    cr_assert_eq(lnet_peer_ni_find(node.lnet, &far)->peer,
                 lnet_peer_ni_find(node.lnet, &near)->peer);
}

Test(peer, a_nid_on_a_network_that_we_lack_does_not_become_one)
{
    struct nid elsewhere = nid_named("10.0.0.2@tcp9");
    struct lnet_operation_spec spec = operation_to(&elsewhere, LNET_GET, 0);

    turn_discovery_on();
    for (int exact = 0; exact < 2; exact++) {
        spec.exact_nid = exact;
        start(spec);
        expect_final(LNET_EVENT_REPLY, -ENETUNREACH);
        cr_assert_null(lnet_peer_ni_find(node.lnet, &elsewhere));
    }
}

Test(peer, a_push_is_applied_before_it_is_acknowledged)
{
    const struct ping ping = {.features = DISCOVERS,
                              .count = 2,
                              .interfaces = {{.nid = far, .up = true}, {.nid = near, .up = true}}};
    uint8_t bytes[PING_SIZE_MAX];
    struct lnet_header push = request_from(&near, LNET_PUT, (uint32_t)ping_encode(&ping, bytes));

    turn_discovery_on();
    push.put.portal = PING_PORTAL;
    push.match_bits = PING_MATCH_BITS;
    push.handle = (struct lnet_handle){1, 2};
    cr_assert_eq(stub_receive(lnd_peer_of(&near), &push, bytes), 0);
    worker_step(&node.lnet->workers[0].loop, now);
    cr_assert_null(stub_next_sent(stub), "the control thread has not run yet");
    worker_step(&node.lnet->control->loop, now);
    cr_assert(nid_equal(lnd_peer_primary(lnd_peer_of(&near)), &far));
    worker_step(&node.lnet->workers[0].loop, now);
    cr_assert_not(cds_list_empty(&stub->sent));
}

Test(peer, one_behind_a_router_is_kept_while_messages_go_to_it_or_come_from_it)
{
    struct nid target = nid_named("10.1.0.2@tcp1");
    struct nid source = nid_named("10.1.0.3@tcp1");
    const struct lnet_route route = {.net = nid_net(&target), .gateway = near, .hops = 1};
    const struct lnet_header put = request_from(&source, LNET_PUT, 0);

    cr_assert_eq(lnet_routes_set(node.lnet, &route, 1, &error), 0);
    lnet_peer_ni_get(node.lnet, &target);
    lnet_peer_ni_get(node.lnet, &source);
    for (int minute = 0; minute < 4; minute++) {
        answer(ping_after(0), 0, &target);
        start(operation_to(&target, LNET_PUT, 0));
        lnet_message_sent(next_sent(), 0);
        stub_receive(lnd_peer_of(&near), &put, NULL);
        jump(60 * SECOND);
        cr_assert(lnet_peer_ni_find(node.lnet, &target) && lnet_peer_ni_find(node.lnet, &source));
    }
}

Test(peer, a_failure_before_discovery_counts_once_another_path_is_known)
{
    turn_discovery_on();
    lnet_peer_ni_get(node.lnet, &near);
    lnd_peer_report_failure(lnd_peer_of(&near));
    lnet_discovery_start(node.lnet, &far);
    answer(ping_after(0), 0, &near);
    cr_assert_eq(health_of_near(), LNET_HEALTH_MAX - SENSITIVITY);
}

Test(peer, a_user_can_make_only_so_many_known_that_do_not_answer)
{
    struct nid third = nid_named("10.0.0.4@tcp");
    struct lnet_operation_spec from_source = operation_to(&far, LNET_PUT, 0);

    node.lnet->limits.unanswered_per_user = 1;
    from_source.source = &node.nid;
    start(operation_to(&near, LNET_PUT, 0));
    cr_assert_eq(node_events_waiting(&node), 0);
    start(from_source);
    expect_final(LNET_EVENT_SEND, -EDQUOT);
    cr_assert_null(lnet_peer_ni_find(node.lnet, &far));

    node.client.user++;
    start(from_source);
    run_until_idle();
    node.client.user--;
    lnd_peer_established(lnd_peer_of(&near), false);
    start(operation_to(&third, LNET_PUT, 0));
    cr_assert_eq(node_events_waiting(&node), 0);
}

Test(peer, one_whose_ping_was_refused_is_pinged_at_its_next_request)
{
    turn_discovery_on();
    node.lnet->limits.queued_pings = 0;
    start(operation_to(&near, LNET_PUT, 0));
    jump(2 * SECOND);
    lnet_message_sent(next_sent(), 0);
    expect_final(LNET_EVENT_SEND, 0);
    node.lnet->limits.queued_pings = 1;
    start(operation_to(&near, LNET_PUT, 0));
    lose(ping_after(0));
}

Test(peer, requests_to_many_silent_nids_delay_neither_discovery_for_others_nor_recovery)
{
    struct lnet_message *message;
    struct lnet_message *ping = NULL;
    struct lnet_message *recovery = NULL;
    CDS_LIST_HEAD(others);

    fail_near(1);
    turn_discovery_on();
    for (uint8_t host = 1; host < 250; host++) {
        struct nid silent = nid_named("10.0.9.0@tcp");

        silent.address[3] = host;
        start(operation_to(&silent, LNET_PUT, 0));
        run_until_idle();
    }
    node.client.user++;
    start(operation_to(&far, LNET_PUT, 0));
    jump(SECOND);
    while ((message = next_sent())) {
        if (message->header.type == LNET_GET && nid_equal(&message->lnd_peer->nid, &far))
            ping = message;
        if (message->header.type == LNET_GET && nid_equal(&message->lnd_peer->nid, &near))
            recovery = message;
        cds_list_add_tail(&message->node, &others);
    }
    cds_list_splice(&others, &stub->sent);
    cr_assert(ping && recovery);
}

static bool has_hop(const struct nid *target, const struct nid *hop)
{
    const struct lnet_paths *paths = lnet_peer_ni_find(node.lnet, target)->peer->paths;
    bool found = false;

    for (uint32_t i = 0; i < paths->count; i++)
        found |= nid_equal(&paths->path[i].hop, hop);
    return found;
}

Test(peer, one_whose_first_nid_has_no_route_leaves_a_dead_rail_of_its_gateway)
{
    const struct nid nids[] = {nid_named("10.9.0.2@tcp9"), nid_named("10.1.0.2@tcp1")};
    const struct lnet_route route = {.net = nid_net(&nids[1]), .gateway = near};

    cr_assert_eq(lnet_peer_configure(node.lnet, nids, 2, true, &error), 0);
    turn_discovery_on();
    exchange_pushes((struct nid[]){near, far}, 2);
    cr_assert_eq(lnet_routes_set(node.lnet, &route, 1, &error), 0);
    cr_assert(has_hop(nids, &near));
    lnd_peer_report_failure(lnd_peer_of(&near));
    run_briefly();
    cr_assert(has_hop(nids, &far) && !has_hop(nids, &near));
}

Test(peer, a_full_table_makes_room_for_all_nids_of_a_new_one)
{
    struct nid nids[20];

    node.lnet->limits.peer_nis = 16;
    for (size_t i = 0; i < ARRAY_LENGTH(nids); i++) {
        nids[i] = nid_named("10.0.9.0@tcp");
        nids[i].address[3] = (uint8_t)(i + 1);
        lnet_peer_ni_get(node.lnet, &nids[i]);
    }
    cr_assert_eq(lnet_peer_configure(node.lnet, &nids[17], 3, true, &error), 0, "%s", error.text);
    cr_assert_not_null(lnet_peer_ni_find(node.lnet, &nids[19]));
}
