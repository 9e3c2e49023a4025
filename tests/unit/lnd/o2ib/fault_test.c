/* The operator's fault points, an interface that goes down, and shortages of our own. */
#include "lnet/diag/fault.h"
#include "support.h"

static unsigned step_named(const char *name)
{
    unsigned step = 1;

    while (strcmp(o2ib_lnd.step_name(step), name) != 0)
        cr_assert_leq(++step, o2ib_lnd.last_step, "no step is named %s", name);
    return step;
}

static void add_point(struct node *node, const char *step, enum lnet_fault_action action,
                      uint64_t count, int status)
{
    const struct lnet_fault_spec spec = {
        .action = action, .types = 1U << step_named(step), .count = count, .status = status};
    struct error error;

    cr_assert_eq(lnet_fault_add(node->lnet, &spec, &error), 0);
}

#define ACTION(name) (1U << LNET_FAULT_##name)
#define FAILS (ACTION(FAIL_POST) | ACTION(FAIL_COMPLETION))
#define OF_FRAME (FAILS | ACTION(WITHHOLD) | ACTION(IGNORE))

ROCE_TEST(each_step_takes_its_documented_actions)
{
    static const struct {
        const char *name;
        unsigned actions;
    } steps[] = {
        {"CONNREQ", ACTION(FAIL_POST)},
        {"CONNACK", ACTION(STATUS)},
        {"NOOP", OF_FRAME},
        {"IMMEDIATE", OF_FRAME},
        {"PUT_REQ", OF_FRAME},
        {"PUT_ACK", OF_FRAME},
        {"PUT_NAK", OF_FRAME | ACTION(STATUS)},
        {"PUT_DONE", OF_FRAME | ACTION(STATUS)},
        {"GET_DONE", OF_FRAME | ACTION(STATUS)},
        {"GET_REQ", ACTION(IGNORE)},
        {"WRITE", FAILS},
    };

    cr_assert_eq(o2ib_lnd.last_step, ARRAY_LENGTH(steps));
    for (size_t i = 0; i < ARRAY_LENGTH(steps); i++) {
        unsigned taken = 0;

        for (unsigned action = LNET_FAULT_FAIL_POST; action <= LNET_FAULT_NO_BUFFER; action++)
            taken |= o2ib_lnd.check_step(step_named(steps[i].name), action) ? 0 : 1U << action;
        cr_assert_eq(taken, steps[i].actions, "%s", steps[i].name);
    }
}

ROCE_TEST(a_point_in_a_put_has_its_effect_at_both_ends)
{
    enum {
        NO_EVENT = 1,
        ANY
    };
    static const struct {
        const char *step;
        enum lnet_fault_action action;
        bool at_sink;
        bool closes;
        int source, sink;
    } cases[] = {
        {"IMMEDIATE", LNET_FAULT_FAIL_POST, false, true, -ECOMM, NO_EVENT},
        {"IMMEDIATE", LNET_FAULT_FAIL_COMPLETION, false, true, -ECOMM, 0},
        {"IMMEDIATE", LNET_FAULT_WITHHOLD, false, false, 0, NO_EVENT},
        {"IMMEDIATE", LNET_FAULT_IGNORE, true, false, 0, NO_EVENT},
        {"PUT_REQ", LNET_FAULT_FAIL_POST, false, true, -ECOMM, NO_EVENT},
        {"PUT_REQ", LNET_FAULT_WITHHOLD, false, true, -ETIMEDOUT, NO_EVENT},
        {"PUT_REQ", LNET_FAULT_IGNORE, true, true, -ETIMEDOUT, NO_EVENT},
        {"PUT_ACK", LNET_FAULT_FAIL_POST, true, true, -ECOMM, -ECOMM},
        {"PUT_ACK", LNET_FAULT_WITHHOLD, true, true, -ETIMEDOUT, -ECOMM},
        {"PUT_ACK", LNET_FAULT_IGNORE, false, true, -ETIMEDOUT, -ECOMM},
        {"WRITE", LNET_FAULT_FAIL_POST, false, true, -ECOMM, -ECOMM},
        {"WRITE", LNET_FAULT_FAIL_COMPLETION, false, true, -ECOMM, ANY},
        {"PUT_DONE", LNET_FAULT_FAIL_POST, false, true, -ECOMM, -ECOMM},
        {"PUT_DONE", LNET_FAULT_FAIL_COMPLETION, false, true, -ECOMM, ANY},
        {"PUT_DONE", LNET_FAULT_WITHHOLD, false, true, 0, -ETIMEDOUT},
        {"PUT_DONE", LNET_FAULT_STATUS, false, false, 0, -ECOMM},
    };
    struct node *a = node_start(1, (struct node_options){.timeout = 3});
    struct node *b = node_start(2, (struct node_options){.timeout = 5});

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct outcome *put = node_put(a, b->nid, BULK);

        UNTIL(put->ended);
        cr_assert_eq(put->status, 0, "before case %zu", i);
        run_briefly();
        unsigned events = b->puts->events;

        add_point(cases[i].at_sink ? b : a, cases[i].step, cases[i].action, 1, EIO);
        put = node_post(a, b->nid, strcmp(cases[i].step, "IMMEDIATE") ? BULK : 10);
        run_briefly();
        pass(6 * SECOND);
        int sink = b->puts->events == events ? NO_EVENT : b->puts->status;

        cr_assert(put->ended && put->status == cases[i].source, "case %zu: %d", i, put->status);
        cr_assert(sink == cases[i].sink || cases[i].sink == ANY, "case %zu: %d", i, sink);
        cr_assert_eq(node_connections(a, "ACTIVE", NULL), !cases[i].closes, "case %zu", i);
    }
}

ROCE_TEST(an_ignored_frame_gives_back_its_credit_and_its_buffer)
{
    struct node *node = node_start(1, (struct node_options){0});
    struct link *link = peer_join(node);

    add_point(node, "IMMEDIATE", LNET_FAULT_IGNORE, 4 * (uint64_t)DEPTH, 0);
    for (unsigned i = 0; i <= 4 * DEPTH; i++) {
        UNTIL(link->credits);
        link_send(link, link_request(link, O2IB_IMMEDIATE, LNET_PUT, 10));
    }
    UNTIL(node->puts->events);
    cr_assert(link_is_quiet(link) && node->puts->events == 1);
}

ROCE_TEST(points_in_the_handshake_and_a_chosen_status_reach_the_wire)
{
    struct node *node = node_start(1, (struct node_options){0});

    peer_start();
    add_point(node, "CONNREQ", LNET_FAULT_FAIL_POST, 1, 0);
    add_point(node, "CONNACK", LNET_FAULT_STATUS, 1, 9);
    add_point(node, "GET_DONE", LNET_FAULT_STATUS, 1, EIO);
    struct outcome *put = node_post(node, peer.nid, 1);

    UNTIL(put->ended);
    cr_assert(put->status == -EHOSTUNREACH && peer.requests == 0);
    cr_assert_eq(reject_reason(peer_call(node, peer_connreq(node))), 9);
    struct link *link = peer_join(node);
    struct wire get = link_request(link, O2IB_GET_REQ, LNET_GET, 10);

    link_describe(link, &get, 10, 1);
    link_send(link, get);
    cr_assert_eq(link_expect(link, O2IB_GET_DONE).end.status, -EIO);
}

ROCE_TEST(a_delayed_get_req_outlives_its_connection)
{
    const struct lnet_fault_spec delay = {
        .action = LNET_FAULT_DELAY, .rate = 1, .count = 1, .latency = SECOND};
    struct node *node = node_start(1, (struct node_options){0});
    struct link *link = peer_join(node);
    struct wire get = link_request(link, O2IB_GET_REQ, LNET_GET, 10);
    struct error error;

    cr_assert_eq(lnet_fault_add(node->lnet, &delay, &error), 0);
    link_describe(link, &get, 10, 1);
    link_send(link, get);
    UNTIL(node_connection(node, "ACTIVE").in_flight);
    rc_close(link->rc);
    UNTIL(node_connections(node, "ACTIVE", NULL) == 0);
    pass(2 * SECOND);
    cr_assert(node->gets->events == 1 && node->gets->status == -ECOMM && reports.failures == 1);
}

/* An interface that goes down */

ROCE_TEST(an_interface_that_goes_down_gives_up_its_call)
{
    struct node *node = node_start(1, (struct node_options){0});

    peer_start();
    struct outcome *put = node_post(node, peer.nid, 1);

    peer_await_call();
    lnet_ni_set_up(node->ni, false);
    run_until_idle();
    cr_assert(put->ended && put->status == -ENETDOWN);
    cr_assert_eq(node_connections(node, "CONNECTING", NULL), 0);
}

ROCE_TEST(an_interface_that_is_down_refuses_requests_and_lets_transfers_end)
{
    struct node *node = node_start(1, (struct node_options){0});
    struct link *link = peer_join(node);

    node_post(node, peer.nid, BULK);
    uint64_t cookie = link_expect(link, O2IB_PUT_REQ).request.cookie;

    lnet_ni_set_up(node->ni, false);
    link_send(link, link_request(link, O2IB_PUT_REQ, LNET_PUT, BULK));
    cr_assert_eq(link_expect(link, O2IB_PUT_NAK).end.status, -ENETDOWN);
    link_end(link, O2IB_PUT_NAK, cookie, 0);
    node_finish(node);
}

ROCE_TEST(a_removal_waits_for_transfers_but_no_longer_than_its_drain_time)
{
    struct node *node = node_start(1, (struct node_options){0});

    for (int is_answered = 1; is_answered >= 0; is_answered--) {
        struct link *link = peer_join(node);
        struct outcome *put = node_post(node, peer.nid, BULK);
        uint64_t cookie = link_expect(link, O2IB_PUT_REQ).request.cookie;

        lnet_ni_remove(node->ni, 5 * SECOND);
        pass(SECOND);
        cr_assert(link->rc && !put->ended);
        if (is_answered)
            link_end(link, O2IB_PUT_NAK, cookie, 0);
        pass(is_answered ? SECOND : 5 * SECOND);
        UNTIL(!lnet_node_is_removing(node->lnet) && !link->rc);
        cr_assert(put->ended && put->status == (is_answered ? 0 : -ENETDOWN));
        node->ni = node_open(node, nid_net(&node->nid), 1, (struct node_options){0});
    }
}

/* Shortages */

BOTH_TEST(a_buffer_that_cannot_be_registered_fails_its_transfer_alone)
{
    struct node *node = node_start(1, (struct node_options){0});
    struct link *link = peer_join(node);
    struct outcome *put = node_post(node, peer.nid, BULK);
    struct wire ack = link_frame(link, O2IB_PUT_ACK);

    ack.ack.cookie = link_expect(link, O2IB_PUT_REQ).request.cookie;
    link_describe(link, &ack, BULK, 1);
    device.is_out_of_mrs = true;
    link_send(link, ack);
    cr_assert_eq(link_expect(link, O2IB_PUT_DONE).end.status, -ENOMEM);
    link_send(link, link_request(link, O2IB_PUT_REQ, LNET_PUT, BULK));
    cr_assert_eq(link_expect(link, O2IB_PUT_NAK).end.status, -ENOMEM);
    cr_assert(put->status == -ENOMEM && node->puts->status == -ENOMEM);
    device.is_out_of_mrs = false;
    link_send(link, link_request(link, O2IB_PUT_REQ, LNET_PUT, BULK));
    link_expect(link, O2IB_PUT_ACK);
}

ROCE_TEST(a_call_that_finds_no_memory_fails_its_messages)
{
    struct node *node = node_start(1, (struct node_options){0});

    peer_start();
    device.cannot_connect = true;
    struct outcome *put = node_post(node, peer.nid, 1);

    UNTIL(put->ended);
    cr_assert(put->status == -EHOSTUNREACH && node_connections(node, "CONNECTING", NULL) == 0);
    ASSERT_LOGGED("out of memory");
}

ROCE_TEST(a_new_caller_is_rejected_while_there_are_too_many_peers_or_too_few_mrs)
{
    struct node *node = node_start(1, (struct node_options){0});

    peer_start();
    node->lnet->limits.admitted_peers = 0;
    cr_assert_eq(reject_reason(peer_call(node, peer_connreq(node))), 2);
    ASSERT_LOGGED("too many peers");
    node->lnet->limits.admitted_peers = 1;
    struct link *link = peer_begin_call(node, peer_connreq(node));

    peer.takes_mrs_in_call = true;
    UNTIL(!link->rc);
    cr_assert_eq(reject_reason(link), 2);
}

IWARP_TEST(a_peer_whose_share_of_connections_is_silent_is_not_called)
{
    struct node *node = node_start(1, (struct node_options){0});

    peer_start();
    o2ib_limits.connections_per_peer = 1;
    peer_call(node, peer_connreq(node));
    struct outcome *put = node_post(node, peer.nid, 1);

    UNTIL(put->ended && node_connections(node, "ACCEPTED", NULL));
    cr_assert(put->status == -EHOSTUNREACH && peer.requests == 0);
    ASSERT_LOGGED("too many connections");
    cr_assert_eq(lnet_ni_disconnect(node->ni, NULL), 1);
    cr_assert_eq(node_connections(node, "ACCEPTED", NULL), 0);
}

ROCE_TEST(we_make_half_of_a_peers_share_of_connections_at_most)
{
    struct node *a = node_start(1, (struct node_options){.conns_per_peer = 3});
    struct node *b = node_start(2, (struct node_options){0});

    o2ib_limits.connections_per_peer = 4;
    node_post(a, b->nid, 1);
    UNTIL(node_connections(b, "ACTIVE", NULL) == 2);
    pass(SECOND);
    cr_assert_eq(node_connections(a, "ACTIVE", NULL), 2);
}

ROCE_TEST(a_further_connection_that_fails_costs_no_message_and_no_health)
{
    struct node *node = node_start(1, (struct node_options){.conns_per_peer = 2});

    peer_start();
    struct outcome *get = node_run(node, node_operation(node, &peer.nid, LNET_GET, 1));
    struct link *link = peer_accept(connack_for(peer_await_call()));

    peer_await_call();
    pass(2 * SECOND);
    peer_send_reject(reject_for(0), 0);
    pass(5 * SECOND);
    ASSERT_LOGGED("continuing with fewer connections: o2iblnd does not listen");
    node_post(node, peer.nid, 1);
    UNTIL(link->received == 2);
    pass(SECOND);
    cr_assert(peer.requests == 2 && reports.failures == 0 && !get->ended);
}
