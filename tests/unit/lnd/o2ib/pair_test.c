/* Our nodes against each other. */
#include "lnd/o2ib/internal.h"
#include "support.h"

static const struct node_options usual;

static void check_sizes(struct node *a, struct node *b)
{
    static const uint32_t sizes[] = {0, 1, 3976, 3977, BULK, LNET_MTU};

    for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++) {
        unsigned puts = b->puts->events;

        memset(sink_of(a), 0, LNET_MTU);
        memset(sink_of(b), 0, LNET_MTU);
        node_put(a, b->nid, sizes[i]);
        node_run(a, node_operation(a, &b->nid, LNET_GET, sizes[i]));
        node_finish(a);
        UNTIL(b->puts->events == puts + 1);
        cr_assert(!memcmp(sink_of(a), test_data, sizes[i]) &&
                  !memcmp(sink_of(b), test_data, sizes[i]));
        cr_assert(sizes[i] == LNET_MTU || (sink_of(a)[sizes[i]] == 0 && sink_of(b)[sizes[i]] == 0));
    }
}

BOTH_TEST(every_size_moves_both_ways_on_one_connection)
{
    struct node *a = node_start(1, (struct node_options){.workers = 2});
    struct node *b = node_start(2, (struct node_options){.workers = 3});

    check_sizes(a, b);
    check_sizes(b, a);
    cr_assert(node_connections(a, "ACTIVE", NULL) == 1 && node_connections(b, "ACTIVE", NULL) == 1);
}

BOTH_TEST(a_source_of_several_slices_is_written_in_place)
{
    struct node *a = node_start(1, usual);
    struct node *b = node_start(2, usual);
    const struct lnet_slice slices[] = {{&a->source, a->source.whole.data + 100, BULK - 100},
                                        {&a->source, a->source.whole.data, 100}};
    struct lnet_operation_spec put = node_operation(a, &b->nid, LNET_PUT, BULK);

    put.buffer = (struct lnet_buffer){.slices = slices, .length = BULK};
    node_run(a, put);
    UNTIL(b->puts->events == 1);
    cr_assert(!memcmp(sink_of(b), test_data + 100, BULK - 100) &&
              !memcmp(sink_of(b) + BULK - 100, test_data, 100));
    cr_assert_eq(a->lnet->workers->send_slabs.budget->size, 0);
}

/* On iWARP, one frame without a receive buffer would end a connection. */
BOTH_TEST(floods_in_both_directions_arrive_once_over_conns_per_peer_connections)
{
    struct node *a = node_start(1, (struct node_options){.conns_per_peer = 3, .depth = 200});
    struct node *b = node_start(2, usual);
    struct random random = {7};

    node_put(a, b->nid, 0);
    UNTIL(node_connections(b, "ACTIVE", NULL) == 3);
    for (int i = 0; i < 400; i++) {
        node_put(a, b->nid, (uint32_t)(random_next(&random) % 8000));
        node_put(b, a->nid, (uint32_t)(random_next(&random) % 5000));
        node_run(a, node_operation(a, &b->nid, LNET_GET, (uint32_t)(random_next(&random) % 8000)));
    }
    node_finish(a);
    node_finish(b);
    cr_assert(a->puts->events == 400 && b->puts->events == 401 && b->gets->events == 400);
    cr_assert(reports.established == 6 && reports.failures == 0, "%s", reports.log);
}

ROCE_TEST(a_receiver_that_is_behind_holds_its_sender_back_and_loses_nothing)
{
    struct lnet_limits limits = lnet_default_limits;

    limits.lazy_portal = limits.lazy_worker = (struct lnet_lazy_load){3, 2 * LNET_MTU};
    struct node *a = node_start(1, usual);
    struct node *b = node_start(2, (struct node_options){.limits = &limits});

    lnet_portal_set_lazy(b->lnet, PORTAL, true);
    lnet_client_set_congested(&b->client, true);
    for (int i = 0; i < 40; i++)
        node_post(a, b->nid, i % 3 ? 64 : BULK);
    pass(20 * SECOND);
    cr_assert(b->puts->events == 0 && a->ended <= 3 + DEPTH);
    lnet_client_set_congested(&b->client, false);
    UNTIL(b->puts->events == 40);
    node_finish(a);
}

BOTH_TEST(a_peer_that_is_gone_fails_at_once_and_is_reached_when_it_is_back)
{
    struct node *a = node_start(1, usual);

    for (unsigned restarts = 0; restarts < 3; restarts++) {
        jump(SECOND);
        struct node *b = node_start(2, usual);

        a->failed = 0;
        node_put(a, b->nid, BULK);
        node_finish(a);
        cr_assert_eq(reports.restarted, restarts);
        node_destroy(b);
        UNTIL(node_connections(a, "ACTIVE", NULL) == 0);
        nanos began = now;

        node_put(a, nid_of(2), 64);
        UNTIL(a->failed);
        cr_assert(a->status == -EHOSTUNREACH && now - began < SECOND);
    }
}

ROCE_TEST(a_get_ends_soon_after_its_target_dies_or_restarts)
{
    struct node *a = node_start(1, usual);
    struct node *b = node_start(2, usual);

    for (int restarts = 1; restarts >= 0; restarts--) {
        struct lnet_operation_spec spec = node_operation(a, &b->nid, LNET_GET, 1);

        spec.match_bits = 77;
        struct outcome *get = node_run(a, spec);

        pass(5 * SECOND);
        cr_assert_not(get->ended);
        node_destroy(b);
        b = restarts ? node_start(2, usual) : NULL;
        pass(4 * SECOND);
        cr_assert(get->ended && get->status == -ECOMM);
    }
}

ROCE_TEST(closing_a_connection_lets_its_transfers_end)
{
    struct node *a = node_start(1, usual);
    struct node *b = node_start(2, usual);

    node_put(a, b->nid, 8);
    node_finish(a);
    for (unsigned i = 0; i < 2 * DEPTH; i++)
        node_post(a, b->nid, BULK);
    step();
    cr_assert_eq(lnet_ni_disconnect(a->ni, &b->nid), 1);
    cr_assert_eq(node_connections(a, "DRAINING", NULL), 1);
    node_finish(a);
    UNTIL(b->puts->events == 1 + 2 * DEPTH && node_connections(b, "ACTIVE", NULL) == 1);
    cr_assert(b->puts->status == 0 && reports.failures == 0);
}

static void check_loss(enum rdma_cm_event_type event, const char *cause)
{
    struct node *node = node_start(1, usual);
    struct link *link = peer_join(node);
    struct outcome *put = node_post(node, peer.nid, BULK);

    link_expect(link, O2IB_PUT_REQ);
    link_send(link, link_request(link, O2IB_PUT_REQ, LNET_PUT, BULK));
    link_expect(link, O2IB_PUT_ACK);
    soft_rc_raise(rc_device_verbs(o2ib_ni_of(node->ni)->device), event);
    UNTIL(node->ni->failed && put->ended && node->puts->events == 1 && !link->rc);
    cr_assert(put->status < 0 && node->puts->status < 0);
    ASSERT_LOGGED(cause);

    lnet_ni_remove(node->ni, SECOND);
    UNTIL(!lnet_node_is_removing(node->lnet));
    node->ni = node_open(node, nid_net(&node->nid), 1, usual);
    node->failed = 0;
    check_sizes(node, node_start(2, usual));
}

BOTH_TEST(a_removed_device_ends_its_transfers_and_its_ni_can_be_opened_again)
{
    check_loss(RDMA_CM_EVENT_DEVICE_REMOVAL, "was removed");
}

ROCE_TEST(a_changed_address_does_the_same)
{
    check_loss(RDMA_CM_EVENT_ADDR_CHANGE, "has moved");
}

static void move_to(struct node *node, net_id net, unsigned host)
{
    lnet_ni_remove(node->ni, 0);
    UNTIL(!lnet_node_is_removing(node->lnet));
    node->ni = node_open(node, net, host, usual);
    node->nid = node->ni->nid;
}

BOTH_TEST(one_address_serves_several_networks_and_each_can_leave)
{
    const net_id other_net = net_make(NET_TYPE_O2IB, 1);
    struct node *both = node_start(1, usual);
    struct lnet_ni *second = node_open(both, other_net, 1, usual);
    struct node *a = node_start(2, usual);
    struct node *b = node_start(3, usual);
    struct node *late = node_start(4, usual);

    move_to(b, other_net, 3);
    move_to(late, other_net, 4);
    check_sizes(a, both);
    both->nid = second->nid;
    check_sizes(b, both);

    lnet_ni_remove(both->ni, 0);
    UNTIL(!lnet_node_is_removing(both->lnet) && !node_connections(a, "ACTIVE", NULL));
    both->ni = second;
    cr_assert_eq(node_connections(b, "ACTIVE", NULL), 1);
    check_sizes(late, both);
    struct outcome *put = node_post(a, nid_of(1), 1);

    UNTIL(put->ended);
    ASSERT_LOGGED("it asks for another NID");
}

ROCE_TEST(a_removed_device_takes_down_all_networks_at_its_address)
{
    struct node *node = node_start(1, usual);
    struct lnet_ni *second = node_open(node, net_make(NET_TYPE_O2IB, 1), 1, usual);

    soft_rc_raise(rc_device_verbs(o2ib_ni_of(second)->device), RDMA_CM_EVENT_DEVICE_REMOVAL);
    UNTIL(node->ni->failed && second->failed);
    lnet_ni_remove(second, 0);
    move_to(node, nid_net(&node->nid), 1);
    check_sizes(node_start(2, usual), node);
}

BOTH_TEST(a_router_forwards_every_size_between_two_o2ib_networks)
{
    const net_id far_net = net_make(NET_TYPE_O2IB, 1);
    struct node *a = node_start(1, usual);
    struct node *router = node_start(2, usual);
    struct node *b = node_start(3, usual);
    struct lnet_ni *far_side = node_open(router, far_net, 4, usual);

    move_to(b, far_net, 3);
    lnet_router_switch(router->lnet, true);
    stack_set_route(a->lnet,
                    (struct lnet_route){.net = far_net, .gateway = router->nid, .hops = 1});
    stack_set_route(
        b->lnet, (struct lnet_route){.net = nid_net(&a->nid), .gateway = far_side->nid, .hops = 1});
    pass(SECOND);
    check_sizes(a, b);
    check_sizes(b, a);

    struct outcome *put = node_post(a, nid_named("fd00::1@o2ib1"), 1);

    UNTIL(put->ended);
    cr_assert_eq(put->status, -EAFNOSUPPORT, "%s", strerror(-put->status));
    ASSERT_LOGGED("no room for a large NID");
}
