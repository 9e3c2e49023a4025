/* Which path a message takes: priorities, fall-back, health and routes. */
#include "network.h"

#include <stdlib.h>

#include <errno.h>

#define DEVICES 32U
#define ROUTER (PING_MULTI_RAIL | PING_DISCOVERY)

TestSuite(selection, .fini = daemons_stop);
TestSuite(health, .fini = daemons_stop);
TestSuite(routes, .fini = daemons_stop);

static struct daemon *start_on_both(unsigned host, const char *sections)
{
    return node_start((struct node){WORDS(tcp_at(host), efa_at(host)), .sections = sections});
}

static void assert_all_go_to(struct daemon *from, struct daemon *to, size_t interface)
{
    struct flow *flow = flow_run((struct flow_options){from, to, .count = 40});

    cr_assert_eq(tally_of(flow->targets, node_nid(to, interface)), 40, "%s", daemon_log(from));
}

Test(selection, efa_is_preferred_although_the_tcp_nid_is_named)
{
    struct daemon *a = start_on_both(1, NULL);

    assert_all_go_to(a, start_on_both(2, NULL), 1);
    cr_assert_eq(statistic(a, "tcp_fallback_count"), 0);
}

Test(selection, a_rule_for_the_source_puts_tcp_first_and_that_is_no_fall_back)
{
    struct daemon *a = start_on_both(1, "udsp: [{src: tcp, action: {priority: 0}}]");

    assert_all_go_to(a, start_on_both(2, NULL), 0);
    cr_assert_eq(statistic(a, "tcp_fallback_count"), 0);
    cr_assert_null(strstr(daemon_log(a), "falls back"));
}

Test(selection, a_rule_for_the_destination_concerns_only_that_peer)
{
    struct daemon *a = start_on_both(1, text_of("udsp: [{dst: '%s', priority: 3}]", tcp_nid(2)));

    assert_all_go_to(a, start_on_both(2, NULL), 0);
    assert_all_go_to(a, start_on_both(3, NULL), 1);
}

Test(selection, the_first_rule_that_matches_counts)
{
    struct daemon *a =
        start_on_both(1, text_of("udsp: [{dst: tcp, priority: 0}, {dst: efa, priority: 1}, "
                                 "{idx: 0, dst: '%s', priority: 2}]",
                                 tcp_nid(2)));

    assert_all_go_to(a, start_on_both(2, NULL), 1);
    assert_all_go_to(a, start_on_both(3, NULL), 0);
}

static struct daemon *start_with_every_device(unsigned host)
{
    const char *interfaces[DEVICES + 2] = {tcp_at(host)};

    for (unsigned i = 0; i < DEVICES; i++)
        interfaces[1 + i] = efa_at(host + i);
    return node_start((struct node){.interfaces = interfaces});
}

Test(selection, traffic_spreads_over_32_devices_beside_tcp)
{
    struct daemon *a = start_with_every_device(1);
    struct daemon *b = start_with_every_device(101);
    struct flow *flow = flow_open((struct flow_options){a, b, .count = 0});

    /* On a loaded machine a rail may stall, and is then rightly avoided for a while. */
    for (unsigned i = 1; i <= DEVICES; i++) {
        const char *source = node_nid(a, i);
        const char *target = node_nid(b, i);

        UNTIL(tally_of(flow->sources, source) && tally_of(flow->targets, target));
    }
    cr_assert_eq(flow_finish(flow)->failed, 0, "%s", daemon_log(a));
    cr_assert_eq(json_array_size(json_at(node_peers(a), "0/peer ni")), DEVICES + 1);
    cr_assert_lt(node_connections(a, NULL), 4 * DEVICES, "each device met every other");
}

/* Both in one namespace, where the test can stop the traffic of the software devices alone. */
static const struct space *start_with_efa_blocked(const char *settings, struct daemon **a,
                                                  struct daemon **b)
{
    const struct space *space = space_create();

    *a = node_start((struct node){WORDS(tcp_at(1), efa_at(1)), settings, .space = space});
    *b = node_start((struct node){WORDS(tcp_at(2), efa_at(2)), .space = space});
    space_run(space, "nft 'table inet cut { chain in { type filter hook input priority 0; "
                     "tcp dport 9880 drop; }; }'");
    return space;
}

static long lowest_path_health(const struct daemon *node)
{
    const char *line = process_output(ctl_run(node, WORDS("metrics")), NULL);
    long lowest = 1000;

    while ((line = strstr(line + 1, "\nefalnetd_peer_path_health{"))) {
        long health = strtol(strstr(line, "} ") + 2, NULL, 10);

        lowest = health < lowest ? health : lowest;
    }
    return lowest;
}

Test(selection, falling_back_is_logged_and_counted_and_ends)
{
    struct daemon *a;
    struct daemon *b;
    const struct space *space = start_with_efa_blocked(NULL, &a, &b);
    struct flow *flow = flow_open((struct flow_options){a, b, .small = true});
    const char *efa_nid = node_nid(b, 1);

    UNTIL(tally_of(flow->targets, tcp_nid(2)) >= 100);
    ASSERT_CONTAINS(daemon_log(a),
                    text_of("warning: traffic to %s falls back from EFA to TCP", tcp_nid(2)));
    cr_assert_lt(lowest_path_health(a), 1000);
    space_run(space, "nft delete table inet cut");
    UNTIL(tally_of(flow->targets, efa_nid) >= 100 && strstr(daemon_log(a), "no longer falls back"));
    cr_assert_eq(flow_finish(flow)->failed, 0);
    cr_assert_eq(statistic(a, "tcp_fallback_count"), tally_of(flow->targets, tcp_nid(2)));
}

Test(selection, falling_back_can_be_forbidden)
{
    struct daemon *a;
    struct daemon *b;
    const struct space *space = start_with_efa_blocked("tcp_fallback: false", &a, &b);
    struct flow *flow = flow_open((struct flow_options){a, b, .timeout_ms = 1000});
    const char *efa_nid = node_nid(b, 1);

    UNTIL(flow->failed && node_health_of(a, efa_nid) < 1000);
    flow_await_earlier(flow);
    space_run(space, "nft delete table inet cut");
    UNTIL(tally_of(flow->targets, efa_nid) >= 100);
    cr_assert_eq(tally_of(flow_finish(flow)->targets, tcp_nid(2)), 0);
    cr_assert_eq(statistic(a, "tcp_fallback_count"), 0);
}

Test(selection, tcp_in_place_of_a_missing_device_is_a_fall_back_under_rules_too)
{
    struct node node = {
        WORDS(tcp_at(1), "efa nosuchdevice"),
        .sections = "udsp: [{src: efa, priority: 0}, {src: tcp, priority: 1}]",
    };
    struct daemon *a = node_start(node);
    struct daemon *b = start_on_both(2, NULL);

    assert_all_go_to(a, b, 0);
    ASSERT_CONTAINS(daemon_log(a), "waiting for nosuchdevice");
    cr_assert_eq(statistic(a, "tcp_fallback_count"), 40);

    daemon_stop(a);
    node.settings = "tcp_fallback: false";
    a = node_start(node);
    cr_assert_eq(flow_finish(flow_open((struct flow_options){a, b, .count = 1}))->status,
                 -ENETDOWN);
}

Test(health, a_failed_path_is_pinged_ever_more_rarely_until_it_is_whole)
{
    const char *peer = text_of("peer: [{primary nid: '%s', peer ni: [{nid: '%s'}]}]\n"
                               "global: {discovery: false, health_sensitivity: 250}",
                               tcp_nid(11), tcp_nid(12));
    struct daemon *a = node_start((struct node){WORDS(tcp_at(1)), .sections = peer});
    struct daemon *b = node_start((struct node){.interfaces = WORDS(tcp_at(11))});

    flow_run((struct flow_options){a, b, .count = 100});
    cr_assert_gt(statistic(a, "successful_resends"), 0);
    cr_assert_eq(node_health_of(a, tcp_nid(11)), 1000);
    UNTIL(number_at(node_peer_ni(a, tcp_nid(12)), "health stats/ping_count") >= 1);

    int64_t health = node_health_of(a, tcp_nid(12));
    struct scripted_peer *back = scripted_peer_start(PING_ROUTING_DISABLED, WORDS(tcp_nid(12)));
    cr_assert(health < 1000 && health % 250 == 0);
    UNTIL(node_health_of(a, tcp_nid(12)) == 1000);
    cr_assert_geq(back->pings, (1000 - health) / 250);
    cr_assert_leq(back->pings, 4);
}

Test(health, a_resend_leaves_the_failed_path_even_if_that_still_ranks_first)
{
    const char *sections = text_of("peer: [{primary nid: '%s', peer ni: [{nid: '%s'}]}]\n"
                                   "udsp: [{dst: '%s', priority: 0}]\n"
                                   "global: {health_sensitivity: 0}",
                                   tcp_nid(11), tcp_nid(12), tcp_nid(12));
    struct daemon *a = node_start((struct node){WORDS(tcp_at(1)), .sections = sections});

    flow_run((struct flow_options){a, node_start((struct node){.interfaces = WORDS(tcp_at(11))}),
                                   .count = 4});
    cr_assert_eq(statistic(a, "successful_resends"), 4);
}

Test(health, an_interface_reported_down_is_used_again_once_it_answers_a_ping)
{
    struct daemon *a = node_start((struct node){.interfaces = WORDS(tcp_at(1))});
    struct scripted_peer *peer = scripted_peer_start(
        PING_ROUTING_DISABLED | PING_MULTI_RAIL | PING_DISCOVERY, WORDS(tcp_nid(11), tcp_nid(12)));

    flow_run((struct flow_options){a, .target = tcp_nid(11), .count = 1, .small = true});
    peer->ping.interfaces[1].up = false;
    scripted_peer_push(peer);
    peer->ping.interfaces[1].up = true; /* and the push that says so is lost */
    AWAIT(node_health_of(a, tcp_nid(12)) == 0);
    UNTIL(node_health_of(a, tcp_nid(12)) == 1000);
}

/* The near node is on tcp, the far one on tcp1, and router N has host 10 + N and 20 + N. */

static struct scripted_peer *start_router(unsigned number, uint32_t features)
{
    return scripted_peer_start(features, WORDS(tcp_nid(10 + number), far_nid(20 + number)));
}

/* With a route through each router, of which the first is preferred. */
static struct daemon *start_leaf(bool far, unsigned routers)
{
    const char *routes = "route:\n";

    for (unsigned i = 0; i < routers; i++)
        routes = text_of("%s  - {net: %s, gateway: '%s', hop: 1, priority: %u}\n", routes,
                         far ? "tcp" : "tcp1", far ? far_nid(20 + i) : tcp_nid(10 + i), i);
    return node_start((struct node){
        WORDS(far ? text_of("tcp1 %s", loopback_address(2)) : tcp_at(1)), .sections = routes});
}

static bool route_is(const struct daemon *node, const char *state)
{
    return strcmp(text_at(daemon_show(node, "route show"), "route/0/state"), state) == 0;
}

static int status_of_a_routed_put(struct daemon *from, const char *target)
{
    return flow_finish(flow_open((struct flow_options){from, .target = target, .count = 1}))
        ->status;
}

Test(routes, messages_cross_the_preferred_gateway_and_then_the_other)
{
    struct scripted_peer *first = start_router(0, ROUTER);
    struct scripted_peer *second = start_router(1, ROUTER);
    struct daemon *a = start_leaf(false, 2);
    struct daemon *b = start_leaf(true, 2);

    UNTIL(first->pushes == 2 && second->pushes == 2);
    struct flow *flow = flow_run((struct flow_options){a, b, .count = 20, .small = true});
    cr_assert_eq(tally_of(flow->initiators, tcp_nid(1)), 20);
    cr_assert_geq(first->forwarded, 40);
    cr_assert_eq(second->forwarded, 0);

    scripted_peer_stop(first);
    UNTIL(node_connections(a, NULL) == 3);
    flow_run((struct flow_options){a, b, .count = 20, .small = true});
    cr_assert_geq(second->forwarded, 40);
    UNTIL(route_is(a, "down"));
    ASSERT_CONTAINS(daemon_log(a), "its gateway does not answer a ping");
}

Test(routes, one_is_down_while_its_gateway_does_not_route)
{
    struct scripted_peer *router = start_router(0, ROUTER | PING_ROUTING_DISABLED);
    struct daemon *a = start_leaf(false, 1);

    UNTIL(route_is(a, "down"));
    ASSERT_CONTAINS(daemon_log(a), "routing is off on its gateway");
    cr_assert_eq(status_of_a_routed_put(a, far_nid(2)), -EHOSTUNREACH);
    cr_assert_eq(status_of_a_routed_put(a, "10.0.0.1@tcp7"), -ENETUNREACH);
    router->ping.features &= ~PING_ROUTING_DISABLED;
    UNTIL(route_is(a, "up"));
}

Test(routes, one_follows_the_gateways_pushes_about_the_far_network)
{
    struct scripted_peer *router = start_router(0, ROUTER);
    struct daemon *a = start_leaf(false, 1);

    UNTIL(router->pushes == 1);
    router->ping.interfaces[1].up = false;
    scripted_peer_push(router);
    /* The next regular check is a minute away. */
    for (int64_t pushed_at = clock_ms(); !route_is(a, "down"); scripted_peers_step())
        pause_before(pushed_at + PATIENCE_MS / 2, "the route to go down", __FILE__, __LINE__);
    ASSERT_CONTAINS(daemon_log(a), "its gateway has no interface up on that network");
    router->ping.interfaces[1].up = true;
    scripted_peer_push(router);
    UNTIL(route_is(a, "up"));
}
