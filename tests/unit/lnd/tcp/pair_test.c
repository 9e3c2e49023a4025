/* Our nodes against each other. */
#include "support.h"

#include <errno.h>
#include <sys/resource.h>
#include <unistd.h>

WORLD_SUITE(pair);

static void check_set(struct node *node, unsigned bulk)
{
    UNTIL(node_connections(node, "ACTIVE", NULL, NULL) >= 1 + 2 * bulk);
    pass(100 * MILLISECOND);
    cr_assert_eq(node_connections(node, NULL, "CONTROL", NULL), 1);
    cr_assert_eq(node_connections(node, NULL, "BULK_IN", NULL), bulk);
    cr_assert_eq(node_connections(node, NULL, "BULK_OUT", NULL), bulk);
}

static void check_every_size(struct node *a, struct node *b)
{
    static const uint32_t sizes[] = {0, 1, 64, 927, 928, 1024, 1025, 16384, 65536, 70001, LNET_MTU};

    for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++) {
        struct lnet_operation_spec get = operation_to(a, &b->nid, LNET_GET, sizes[i]);
        unsigned puts = b->puts->events;

        memset(sink_of(a), 0, LNET_MTU);
        memset(sink_of(b), 0, LNET_MTU);
        node_put(a, &b->nid, sizes[i]);
        node_run(a, get);
        node_finish(a);
        UNTIL(b->puts->events ==
              puts + 1); /* the ACK can overtake the event's way to its home worker */
        cr_assert_eq(b->last_put.lnet.length, sizes[i]);
        cr_assert_eq(memcmp(sink_of(b), test_data, sizes[i]), 0);
        cr_assert_eq(memcmp(sink_of(a), test_data, sizes[i]), 0);
        cr_assert(sizes[i] == LNET_MTU || (sink_of(a)[sizes[i]] == 0 && sink_of(b)[sizes[i]] == 0));
    }
}

Test(pair, moves_buffers_of_several_slices)
{
    struct node *a = node_start(nid_of(1), (struct node_options){0});
    struct node *b = node_start(nid_of(2), (struct node_options){0});
    const uint32_t half = LNET_MTU / 2;
    const struct lnet_slice source[] = {{&a->source, a->source.whole.data + half, half},
                                        {&a->source, a->source.whole.data, half}};
    const struct lnet_slice sink[] = {{&a->sink, sink_of(a) + 3, LNET_MTU - 3},
                                      {&a->sink, sink_of(a), 3}};
    struct lnet_operation_spec put = operation_to(a, &b->nid, LNET_PUT, LNET_MTU);
    struct lnet_operation_spec get = operation_to(a, &b->nid, LNET_GET, LNET_MTU);

    put.buffer = (struct lnet_buffer){.slices = source, .length = LNET_MTU};
    get.buffer = (struct lnet_buffer){.slices = sink, .length = LNET_MTU};
    node_run(a, put);
    node_run(a, get);
    node_finish(a);
    cr_assert(!memcmp(sink_of(b), test_data + half, half) &&
              !memcmp(sink_of(b) + half, test_data, half));
    cr_assert(!memcmp(sink_of(a) + 3, test_data, LNET_MTU - 3) &&
              !memcmp(sink_of(a), test_data + LNET_MTU - 3, 3));
}

Test(pair, a_receiver_that_is_behind_stops_reading_and_loses_nothing)
{
    static const uint32_t sizes[] = {0, 64, 70001, 900, LNET_MTU};
    struct lnet_limits limits = lnet_default_limits;

    limits.lazy_portal = limits.lazy_worker = (struct lnet_lazy_load){3, 2 * LNET_MTU};
    struct node *a = node_start(nid_of(1), (struct node_options){0});
    struct node *b = node_start(nid_of(2), (struct node_options){.limits = &limits});

    lnet_portal_set_lazy(b->lnet, PORTAL, true);
    for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++) {
        b->puts->events = 0;
        lnet_client_set_congested(&b->client, true);
        for (int j = 0; j < 20; j++)
            node_post(a, &b->nid, sizes[i]);
        UNTIL(b->lnet->workers->lazy.total.count != 0);
        pass(20 * SECOND);
        cr_assert(b->puts->events == 0 && b->lnet->workers->lazy.total.count <= 3);
        lnet_client_set_congested(&b->client, false);
        UNTIL(b->puts->events == 20);
        cr_assert(b->last_put.lnet.status == 0 && !memcmp(sink_of(b), test_data, sizes[i]));
    }
    node_finish(a);
}

Test(pair, a_receiver_that_takes_nothing_gets_every_put_that_was_sent_and_blocks_no_other)
{
    struct lnet_limits limits = lnet_default_limits;

    limits.lazy_portal = limits.lazy_worker = (struct lnet_lazy_load){3, 3 * LNET_MTU};
    limits.overflow_bytes = 96 * LNET_MTU; /* a sender's half is less than its 64 credits */
    struct node *a = node_start(nid_of(1), (struct node_options){0});
    struct node *b = node_start(nid_of(2), (struct node_options){.limits = &limits});
    struct lnet_operation_spec put = node_operation(a, &b->nid, LNET_PUT, LNET_MTU);

    put.portal = PORTAL + 1;
    lnet_portal_set_lazy(b->lnet, put.portal, true);
    for (int i = 0; i < 200; i++)
        node_run(a, put);
    UNTIL(b->lnet->workers->lazy.total.count == 3);
    pass(45 * SECOND);
    UNTIL(a->ended == a->started);
    cr_assert(a->failed != 0 && a->status == -ENOBUFS);
    unsigned sent = a->started - a->failed;
    struct outcome *other = node_run(a, operation_to(a, &b->nid, LNET_PUT, LNET_MTU));

    UNTIL(other->ended);
    cr_assert_eq(other->status, 0);
    pass(200 * SECOND);
    cr_assert_eq(node_run(a, put)->status, -ENOBUFS);

    unsigned events = node_events_waiting(b);
    struct lnet_me *entry = lnet_me_attach(
        &b->client, &(struct lnet_me_spec){.match_bits = SINK_BITS,
                                           .portal = put.portal,
                                           .pid = LNET_PID_ANY,
                                           .nid = nid_any,
                                           .buffer = lnet_region_buffer(&b->sink, 0, LNET_MTU),
                                           .allow_put = true,
                                           .manage_remote = true});
    cr_assert_eq(node_events_waiting(b) - events, sent);
    run_briefly();
    node_run(a, put);
    UNTIL(node_events_waiting(b) - events == sent + 1);
    lnet_me_unlink(entry);
}

Test(pair, moves_every_size_both_ways)
{
    struct node *a = node_start(nid_of(1), (struct node_options){.workers = 2});
    struct node *b = node_start(nid_of(2), (struct node_options){.workers = 3});

    check_every_size(a, b);
    check_every_size(b, a);
    check_set(a, 1);
    cr_assert_eq(node_connections(a, "ACTIVE", NULL, "initiator"), 3);
    cr_assert_eq(node_connections(b, "ACTIVE", NULL, "responder"), 3);
    cr_assert_eq(b->last_put.lnet.source_pid, LNET_PID);
}

Test(pair, works_over_ipv6_on_the_privileged_port)
{
    enter_namespace();
    run_command("ip address add fd00::1/64 dev lo nodad && ip address add fd00::2/64 dev lo nodad");

    struct node *a = node_start(nid_named("fd00::1@tcp"), (struct node_options){.port = 988});
    struct node *b = node_start(nid_named("fd00::2@tcp"), (struct node_options){.port = 988});
    check_every_size(a, b);
    check_set(b, 1);
}

Test(pair, the_caller_opens_its_conns_per_peer_and_keeps_them_when_idle)
{
    struct node *a = node_start(nid_of(1), (struct node_options){.conns_per_peer = 3});
    struct node *b = node_start(nid_of(2), (struct node_options){0});

    check_every_size(a, b);
    pass(400 * SECOND);
    check_set(a, 3);
    check_set(b, 3);
    cr_assert_eq(reports.failures, 0);
}

Test(pair, a_flood_of_mixed_sizes_arrives_once)
{
    struct node *a = node_start(nid_of(1), (struct node_options){.conns_per_peer = 2});
    struct node *b = node_start(nid_of(2), (struct node_options){0});
    struct random random = {7};

    for (int i = 0; i < 5000; i++) {
        node_put(a, &b->nid, (uint32_t)(random_next(&random) % (i % 50 ? 2000 : LNET_MTU)));
        node_put(b, &a->nid, (uint32_t)(random_next(&random) % 900));
    }
    node_finish(a);
    node_finish(b);
    cr_assert(a->puts->events == 5000 && b->puts->events == 5000);
    cr_assert_eq(node_counter(a, LNET_MALFORMED) + node_counter(b, LNET_MALFORMED), 0);
}

static void step_at_random(struct node *node, struct random *random)
{
    struct lnet_node *lnet = node->lnet;

    worker_step(&lnet->workers[random_next(random) % (lnet->settings.workers + 1)].loop, now);
}

Test(pair, both_send_first_in_any_interleaving)
{
    struct node *nodes[] = {node_start(nid_of(1), (struct node_options){0}),
                            node_start(nid_of(2), (struct node_options){0})};
    struct random random = {3};

    for (unsigned round = 1; round <= 500; round++) {
        unsigned established = reports.established;
        uint64_t bias = 1 + random_next(&random) % 15;
        nanos began = now;

        node_put(nodes[0], &nodes[1]->nid, 64);
        node_put(nodes[1], &nodes[0]->nid, 64);
        for (int i = 0; i < 200; i++, now += 50 * MICROSECOND)
            step_at_random(nodes[random_next(&random) % 16 < bias], &random);
        node_finish(nodes[0]);
        node_finish(nodes[1]);
        cr_assert_lt(now - began, 100 * MILLISECOND);
        check_set(nodes[0], 1);
        check_set(nodes[1], 1);
        cr_assert_eq(reports.established - established, 6, "round %u", round);
        cr_assert(nodes[0]->puts->events == round && nodes[1]->puts->events == round);

        lnet_ni_set_up(nodes[round % 2]->ni, false);
        lnet_ni_set_up(nodes[round % 2]->ni, true);
        UNTIL(node_connections(nodes[1 - round % 2], NULL, NULL, NULL) == 0);
    }
    cr_assert_eq(reports.failures, 0);
}

Test(pair, the_next_message_reaches_a_restarted_peer)
{
    struct node *a = node_start(nid_of(1), (struct node_options){0});
    struct nid target = nid_of(2);

    for (unsigned i = 0; i < 10; i++) {
        struct node *b = node_start(target, (struct node_options){0});

        node_put(a, &target, i % 2 ? 64 : 4096);
        node_finish(a);
        cr_assert_eq(b->puts->events, 1);
        cr_assert_eq(reports.restarted, i);
        if (i % 3)
            check_set(a, 1);
        node_destroy(b);
    }
}

Test(pair, back_off_paces_attempts_but_fails_nothing_for_a_peer_that_is_back)
{
    struct node *a = node_start(nid_of(1), (struct node_options){0});
    struct nid target = nid_of(2);
    nanos began = now;

    for (unsigned i = 1; i <= 10; i++) {
        node_put(a, &target, 64);
        UNTIL(a->failed == i);
        cr_assert_eq(a->status, -EHOSTUNREACH);
        cr_assert(i > 1 || now - began < LNET_SWEEP_INTERVAL, "the first fails at once");
    }
    cr_assert_geq(now - began, SECOND);
    cr_assert_eq(reports.failures, 10);

    struct node *b = node_start(target, (struct node_options){0});
    a->failed = 0;
    node_put(a, &target, 64);
    node_finish(a);
    cr_assert_eq(b->puts->events, 1);
}

Test(pair, a_peer_without_connections_is_forgotten)
{
    struct node *a = node_start(nid_of(1), (struct node_options){0});
    struct node *b = node_start(nid_of(2), (struct node_options){0});

    node_put(a, &b->nid, 64);
    node_finish(a);
    node_destroy(b);
    pass(200 * SECOND);
    cr_assert_eq(a->ni->queues[0]->lnd_peer_count, 0);
}

Test(pair, a_rail_that_drops_packets_is_reported_and_outlived)
{
    enter_namespace();

    struct node *a = node_start(nid_of(1), (struct node_options){0});
    struct node *b = node_start(nid_of(2), (struct node_options){0});
    node_put(a, &b->nid, 64);
    node_finish(a);
    check_set(a, 1);

    run_command("tc qdisc add dev lo root pfifo limit 0");
    node_put(a, &b->nid, 64);
    pass(LNET_STALL_TIME / 2);
    cr_assert_eq(reports.failures, 0);
    pass(LNET_STALL_TIME * 3 / 4);
    cr_assert_gt(reports.failures, 0);
    run_command("tc qdisc del dev lo root");
    node_put(a, &b->nid, 64);
    node_finish(a);
    cr_assert_eq(b->puts->events, 3);
    cr_assert_eq(reports.established, 6);
}

Test(pair, a_new_message_renews_a_connect_that_got_no_answer)
{
    enter_namespace();

    struct node *a = node_start(nid_of(1), (struct node_options){0});
    struct node *b = node_start(nid_of(2), (struct node_options){0});
    run_command("tc qdisc add dev lo root pfifo limit 0");
    node_put(a, &b->nid, 64);
    pass(10 * SECOND);
    cr_assert_gt(reports.failures, 0);
    cr_assert_eq(node_connections(a, "CONNECTING", "CONTROL", "initiator"), 1);
    run_command("tc qdisc del dev lo root");
    node_put(a, &b->nid, 64);
    pass(4 * LNET_SWEEP_INTERVAL);
    run_briefly();
    cr_assert_eq(b->puts->events, 2);
}

Test(pair, a_port_that_is_taken_is_named)
{
    struct node *a = node_start(nid_of(1), (struct node_options){0});
    struct error error;

    cr_assert_eq(node_open(a, a->nid, (struct node_options){0}, &error), -EADDRINUSE);
    cr_assert_not_null(strstr(error.text, "port 9880"));
    cr_assert_not_null(strstr(error.text, "accept_port"));
}

Test(pair, idle_connections_are_closed_and_come_back_on_demand)
{
    struct node *a = node_start(nid_of(1), (struct node_options){0});
    struct node *b = node_start(nid_of(2), (struct node_options){0});

    node_put(a, &b->nid, 8);
    node_finish(a);
    pass(890 * SECOND);
    check_set(b, 1);
    pass(20 * SECOND);
    UNTIL(node_connections(a, NULL, NULL, NULL) + node_connections(b, NULL, NULL, NULL) == 0);
    check_every_size(b, a);
    cr_assert_eq(reports.failures, 0);
}

Test(pair, closing_connections_loses_no_message_that_had_not_begun)
{
    struct node *a = node_start(nid_of(1), (struct node_options){0});
    struct node *b = node_start(nid_of(2), (struct node_options){0});

    node_put(a, &b->nid, 8);
    node_finish(a);
    check_set(a, 1);
    node_put(a, &b->nid, 8);
    cr_assert_eq(lnet_ni_disconnect(a->ni, &b->nid), 3);
    cr_assert_eq(node_connections(a, "ACTIVE", NULL, NULL), 0);
    node_finish(a);
    cr_assert_eq(b->puts->events, 2);
}

Test(pair, callers_leave_a_quarter_of_the_open_files)
{
    struct node *a = node_start(nid_of(1), (struct node_options){0});
    struct wire known = peer_join(a, hello_from(nid_of(2), SOCKLND_CONTROL));
    struct rlimit files;

    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = 128;
    cr_assert_eq(setrlimit(RLIMIT_NOFILE, &files), 0);
    while (dup(STDERR_FILENO) < 96)
        continue;
    struct wire late = peer_call(a, hello_from(nid_of(3), SOCKLND_CONTROL));
    cr_assert_eq(peer_read_hello(late).type, SOCKLND_NONE);
    assert_logged("three quarters of the open files");
    peer_write_put(known, nid_of(2), a, 8, 0);
    UNTIL(a->puts->events == 1);
}

/* Its bits match nothing, so no REPLY comes. */
static struct outcome *get_in_vain(struct node *node, struct nid target)
{
    struct lnet_operation_spec get = operation_to(node, &target, LNET_GET, 1);

    get.match_bits = 77;

    struct outcome *outcome = node_run(node, get);

    pass(5 * SECOND);
    cr_assert_not(outcome->ended);
    return outcome;
}

Test(pair, a_get_ends_soon_after_its_target_dies_or_restarts)
{
    struct node *a = node_start(nid_of(1), (struct node_options){0});
    struct node *b = node_start(nid_of(2), (struct node_options){0});

    for (int restarts = 1; restarts >= 0; restarts--) {
        struct outcome *get = get_in_vain(a, nid_of(2));

        node_destroy(b);
        b = restarts ? node_start(nid_of(2), (struct node_options){0}) : NULL;
        pass(4 * SECOND);
        cr_assert(get->ended && get->status == -ECOMM);
    }
}

Test(pair, a_get_ends_with_its_connection_if_the_host_falls_silent)
{
    enter_namespace();

    struct node *a = node_start(nid_of(1), (struct node_options){0});

    node_start(nid_of(2), (struct node_options){0});
    struct outcome *get = get_in_vain(a, nid_of(2));

    run_command("tc qdisc add dev lo root pfifo limit 0");
    pass(3 * SECOND);
    usleep(1500000); /* Linux retransmits by the real clock */
    pass(45 * SECOND);
    cr_assert_not(get->ended);
    pass(10 * SECOND);
    cr_assert(get->ended && get->status == -ECOMM);
}
