/* Daemons as routers between daemons. */
#include "network.h"

#include <signal.h>

TestSuite(router, .fini = daemons_stop, .timeout = 300);

#define ROUTING "routing: [{enable: 1}]\n"

/* Small EFA NIDs are found over tcp0, so a node on EFA is on that too. */
#define EFA_SIDE "efa", "tcp"

/* Each interface has an address of its own, from `host` on. A device shares that of tcp0. */
static struct daemon *start_on(const char *const *nets, unsigned host, const char *sections)
{
    const char *interfaces[4] = {0};

    for (unsigned i = 0; nets[i]; i++) {
        bool is_efa = nets[i][0] == 'e';
        bool is_tcp = nets[i][0] == 't';

        interfaces[i] = text_of("%s %s%s", nets[i], is_tcp ? "" : "soft:", loopback_address(host));
        host += !is_efa || !nets[i + 1] || strcmp(nets[i + 1], "tcp") != 0;
    }
    return node_start((struct node){interfaces, .sections = sections});
}

static const char *route_to(const char *net, const struct daemon *gateway, const char *near_net)
{
    return text_of("  - {net: %s, gateway: '%s'}\n", net, daemon_nid_text(gateway, near_net));
}

static const char *routes_to_efa_side(const struct daemon *gateway, const char *near_net)
{
    return text_of("%s%s", route_to("efa", gateway, near_net), route_to("tcp", gateway, near_net));
}

static size_t routes_up(const struct daemon *node)
{
    json_t *routes = json_at(daemon_show(node, "route show"), "route");
    json_t *route;
    size_t count = 0;
    size_t i;

    json_array_foreach(routes, i, route)
        count += strcmp(text_at(route, "state"), "up") == 0;
    return count;
}

static struct daemon *start_leaf(const char *const *nets, unsigned host, const char *routes)
{
    return start_on(nets, host, text_of("route:\n%s", routes));
}

static void cross_both_ways(struct daemon *a, struct daemon *b, const struct daemon *router)
{
    struct flow *there = flow_run((struct flow_options){a, b, .count = 40});

    flow_run((struct flow_options){b, a, .count = 40});
    cr_assert_eq(json_object_size(there->initiators), 1);
    AWAIT(statistic(router, "route_count") >= 2 * (40 + 40));
    AWAIT(number_at(daemon_show(router, "traffic show"), "traffic/router/used bytes") == 0);
    cr_assert_eq(statistic(router, "drop_count"), 0, "%s", daemon_log(router));
}

static void cross(const char *near_net, const char *far_net)
{
    struct daemon *router = start_on(WORDS(near_net, far_net), 10, ROUTING);

    cross_both_ways(start_leaf(WORDS(near_net), 1, route_to(far_net, router, near_net)),
                    start_leaf(WORDS(far_net), 2, route_to(near_net, router, far_net)), router);
}

Test(router, forwards_between_tcp_networks)
{
    cross("tcp", "tcp1");
}

Test(router, two_networks_may_share_an_interface)
{
    struct daemon *router = node_start((struct node){
        WORDS(tcp_at(10), text_of("tcp1 %s", loopback_address(10))), .sections = ROUTING});
    struct daemon *b = start_leaf(WORDS("tcp1"), 2, route_to("tcp", router, "tcp1"));

    cross_both_ways(start_leaf(WORDS("tcp"), 1, route_to("tcp1", router, "tcp")), b, router);
    output_of(router, WORDS("net", "del", "--net", "tcp"));
    flow_run((struct flow_options){start_on(WORDS("tcp1"), 3, NULL), router, .count = 4});
    cr_assert_gt(number_at(node_interface(router, 0), "statistics/recv_count"), 80);
}

Test(router, forwards_between_efa_networks)
{
    cross("efa", "efa1");
}

Test(router, forwards_between_tcp_and_o2ib)
{
    cross("tcp", "o2ib");
}

Test(router, forwards_between_efa_and_o2ib)
{
    struct daemon *router = start_on(WORDS(EFA_SIDE, "o2ib"), 10, ROUTING);

    cross_both_ways(start_leaf(WORDS(EFA_SIDE), 1, route_to("o2ib", router, "efa")),
                    start_leaf(WORDS("o2ib"), 2, routes_to_efa_side(router, "o2ib")), router);
    cr_assert_geq(number_at(node_interface(router, 0), "statistics/recv_count"), 40);
}

Test(router, forwards_from_efa_to_tcp_over_several_hops)
{
    struct daemon *first = start_on(WORDS(EFA_SIDE, "tcp1"), 10, ROUTING);
    struct daemon *second =
        start_on(WORDS("tcp1", "tcp2"), 20,
                 text_of(ROUTING "route:\n%s", routes_to_efa_side(first, "tcp1")));

    output_of(first,
              WORDS("route", "add", "--net", "tcp2", "--gateway", daemon_nid_text(second, "tcp1")));
    cross_both_ways(start_leaf(WORDS(EFA_SIDE), 1, route_to("tcp2", first, "efa")),
                    start_leaf(WORDS("tcp2"), 2, routes_to_efa_side(second, "tcp2")), second);
    cr_assert_str_eq(node_nid(first, 0), daemon_nid_text(first, "efa"));
    cr_assert_geq(number_at(node_interface(first, 0), "statistics/recv_count"), 40);
}

Test(router, forwards_nothing_until_it_is_told_to)
{
    struct daemon *router = start_on(WORDS("tcp", "tcp1"), 10, NULL);
    struct daemon *a = start_leaf(WORDS("tcp"), 1, route_to("tcp1", router, "tcp"));
    struct daemon *b = start_leaf(WORDS("tcp1"), 2, route_to("tcp", router, "tcp1"));

    AWAIT(routes_up(a) == 0 && routes_up(b) == 0);
    ASSERT_CONTAINS(daemon_log(a), "routing is off on its gateway");
    output_of(router, WORDS("set", "routing", "1"));
    AWAIT(routes_up(a) == 1 && routes_up(b) == 1);
    cross_both_ways(a, b, router);
}

/* Two gateways carry a flow from EFA to TCP. */
static struct flow *begin_flow(struct daemon **routers, unsigned timeout_ms)
{
    const char *there = "";
    const char *back = "";

    for (unsigned i = 0; i < 2; i++) {
        routers[i] = start_on(WORDS(EFA_SIDE, "tcp1"), 10 + 10 * i, ROUTING);
        there = text_of("%s%s", there, route_to("tcp1", routers[i], "efa"));
        back = text_of("%s%s", back, routes_to_efa_side(routers[i], "tcp1"));
    }
    struct daemon *a = start_leaf(WORDS(EFA_SIDE), 1, there);
    struct daemon *b = start_leaf(WORDS("tcp1"), 2, back);
    struct flow *flow = flow_open((struct flow_options){a, b, .timeout_ms = timeout_ms});

    UNTIL(statistic(routers[0], "route_count") > 50 && statistic(routers[1], "route_count") > 50);
    return flow;
}

Test(router, one_that_stops_routing_loses_no_message)
{
    struct daemon *routers[2];
    struct flow *flow = begin_flow(routers, 0);

    output_of(routers[0], WORDS("set", "routing", "0"));
    UNTIL(number_at(daemon_show(routers[0], "traffic show"), "traffic/router/enable") == 0);
    flow_await_streak(flow, 20);
    cr_assert_eq(flow_finish(flow)->failed, 0);
    cr_assert_eq(statistic(routers[0], "drop_count"), 0);
}

Test(router, one_that_is_stopped_loses_no_message)
{
    struct daemon *routers[2];
    struct flow *flow = begin_flow(routers, 0);

    cr_assert_eq(kill(routers[0]->process->pid, SIGTERM), 0);
    UNTIL(strstr(daemon_log(routers[0]), "routing is off"));
    process_expect(routers[0]->process, 0);
    flow_await_streak(flow, 20);
    cr_assert_eq(flow_finish(flow)->failed, 0);
}

Test(router, traffic_leaves_one_that_is_killed)
{
    struct daemon *routers[2];
    struct flow *flow = begin_flow(routers, 3000);

    daemon_kill(routers[0]);
    flow_await_streak(flow, 100);
    flow_finish(flow);
}

Test(router, a_large_nid_is_dropped_before_a_link_that_cannot_carry_it)
{
    struct daemon *router = node_start((struct node){
        WORDS(efa_at(10), tcp_at(11)), .settings = "nids: large", .sections = ROUTING});
    struct daemon *a = node_start(
        (struct node){WORDS(efa_at(1)), .settings = "nids: large",
                      .sections = text_of("route:\n%s", route_to("tcp", router, "efa"))});
    struct daemon *b = start_on(WORDS("tcp"), 2, NULL);

    flow_open((struct flow_options){a, b, .count = 1, .small = true});
    UNTIL(statistic(router, "route_drop_large_nid_count") == 1);
    ASSERT_CONTAINS(daemon_log(router), "the next link cannot carry a large NID");
    cr_assert_eq(statistic(router, "route_count"), 0);
}
