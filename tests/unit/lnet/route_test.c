/* Routes: how their gateways are checked, and what makes them go down and come up. */
#include "lnet/msg/send.h"

#include "hosts.h"

TestSuite(route, .fini = node_end, .timeout = 60);

static struct lnet_route route_to(uint16_t net, const char *gateway, int hops)
{
    return (struct lnet_route){
        .net = net_make(NET_TYPE_TCP, net), .gateway = *at(gateway), .hops = hops};
}

#define SET_ROUTES(...)                                            \
    lnet_routes_set(node.lnet, (struct lnet_route[]){__VA_ARGS__}, \
                    ARRAY_LENGTH(((struct lnet_route[]){__VA_ARGS__})), &error)

static const struct lnet_route *first_route(void)
{
    return cds_list_first_entry(&node.lnet->peers->routes, struct lnet_route, node);
}

Test(route, the_far_interface_counts_only_on_a_single_hop)
{
    static const struct {
        const char *nids;
        int hops;
        bool single_hop;
        const char *log;
    } rows[] = {
        {"2@tcp 2@tcp9! 3@tcp9", 1, true, ""},
        {"2@tcp 2@tcp9!", 1, true, "* is down: its gateway has no interface up on that network"},
        {"2@tcp 2@tcp9!", 2, true, "the route to tcp9 through 10.0.0.2@tcp is up"},
        {"2@tcp 2@tcp9!", -1, true, "* is down: its gateway has no interface up *"},
        {"2@tcp 2@tcp8", 1, false, ""},
        {"2@tcp 2@tcp8", -1, false, "* is up"},
        {"2@tcp 2@tcp9", 2, true, ""},
        {"2@tcp#", 1, true, "* is down: its gateway does not answer a ping"},
    };

    hosts_begin("1@tcp");
    struct host *gateway = add_host("");

    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        gateway->nids = rows[i].nids;
        cr_assert_eq(SET_ROUTES(route_to(9, "2@tcp", rows[i].hops)), 0);
        if (i == 1)
            wait_for(61 * SECOND); /* only other hops bring a check on */
        EXPECT(new_log(), rows[i].log);
        cr_expect_eq(first_route()->single_hop, rows[i].single_hop, "row %zu", i);
    }
}

Test(route, a_gateways_push_takes_effect_at_once_and_puts_no_ping_off)
{
    hosts_begin("1@tcp");
    struct host *gateway = add_host("2@tcp");
    struct host *other = add_host("3@tcp");

    SET_ROUTES(route_to(9, "2@tcp", 2), route_to(9, "3@tcp", 2));
    configure("7@tcp9", false);
    traffic();
    wait_for(10 * SECOND);
    gateway->features |= PING_ROUTING_DISABLED;
    push_from(gateway, "2@tcp");
    EXPECT(paths_to("7@tcp9"), "1>3@tcp");
    EXPECT(new_log(),
           "the route to tcp9 through 10.0.0.2@tcp is down: routing is off on its gateway");
    lnd_peer_report_failure(connection(1, "2@tcp"));
    push_from(other, "3@tcp");
    gateway->features = DISCOVERS;
    EXPECT(traffic_after(5 * SECOND), "ping 1>2@tcp; ");
    EXPECT(paths_to("7@tcp9"), "1>2@tcp 1>3@tcp");
    EXPECT(traffic_after(45 * SECOND), "ping 1>3@tcp; ");
}

Test(route, one_ping_serves_all_routes_through_a_gateway_and_outlasts_a_reload)
{
    hosts_begin("1@tcp");
    struct host *gateway = add_host("2@tcp~");

    add_host("3@tcp")->features &= ~PING_DISCOVERY;
    SET_ROUTES(route_to(8, "2@tcp", 2), route_to(9, "2@tcp", 2));
    EXPECT(traffic(), "ping 1>2@tcp; ");
    SET_ROUTES(route_to(8, "2@tcp", 2), route_to(9, "2@tcp", 2), route_to(9, "3@tcp", 2));
    lnd_peer_report_failure(connection(1, "2@tcp"));
    EXPECT(traffic(), "ping 1>3@tcp; ");
    gateway->nids = "2@tcp";
    gateway->features &= ~PING_DISCOVERY;
    wait_for(11 * SECOND);
    EXPECT(new_log(), "the route to tcp8 * is down: *the route to tcp9 * is down: *");
    EXPECT(traffic_after(4 * SECOND), "ping 1>2@tcp; ");
    lnd_peer_report_failure(connection(1, "3@tcp"));
    EXPECT(traffic(), "ping 1>3@tcp; ");
    lnet_peers_interfaces_changed(node.lnet, false);
    EXPECT(traffic(), "ping 1>?@tcp; ping 1>?@tcp; ");
}

Test(route, a_bad_list_changes_nothing_and_a_new_route_is_used_before_its_check)
{
    hosts_begin("1@tcp");
    add_host("2@tcp~");
    configure("7@tcp9", false);
    SET_ROUTES(route_to(9, "2@tcp", 1));
    EXPECT(paths_to("7@tcp9"), "1>2@tcp");
    cr_assert_eq(SET_ROUTES(route_to(8, "3@tcp", 1), route_to(9, "1@tcp", 1)), -EINVAL);
    EXPECT(error.text, "the gateway to tcp9, 10.0.0.1@tcp, is this node");
    cr_assert(lnet_routes_lead_to(node.lnet, net_make(NET_TYPE_TCP, 9)) &&
              !lnet_routes_lead_to(node.lnet, net_make(NET_TYPE_TCP, 8)));
    traffic();
    node_destroy(&node);
    EXPECT(reports.log, ""); /* a check that our stop ends says nothing of the gateway */
}

Test(route, a_former_gateway_is_forgotten)
{
    hosts_begin("1@tcp");
    SET_ROUTES(route_to(9, "2@tcp7", 1));
    wait_for(130 * SECOND);
    SET_ROUTES(route_to(9, "3@tcp7", 1));
    wait_for(190 * SECOND);
    cr_assert(!peer_ni_at("2@tcp7") && peer_ni_at("3@tcp7"));
}

Test(route, a_multi_rail_gateway_is_pinged_on_each_network_and_outlives_a_rail)
{
    hosts_begin("1@tcp 1@tcp1");
    struct host *gateway = add_host("2@tcp1 3@tcp 2@tcp 2@tcp9");

    discover("2@tcp");
    configure("7@tcp9", false);
    SET_ROUTES(route_to(9, "2@tcp", 1));
    EXPECT(traffic(), "ping 1>2@tcp; ping 1>2@tcp1; ");
    EXPECT(paths_to("7@tcp9"), "1>3@tcp 1>2@tcp");
    gateway->nids = "2@tcp1 3@tcp 2@tcp~ 2@tcp9";
    EXPECT(traffic_after(60 * SECOND), "ping 1>2@tcp; ping 1>2@tcp1; ");
    lnd_peer_established(connection(1, "3@tcp"), false);
    lnd_peer_report_failure(connection(1, "2@tcp"));
    wait_for(2 * SECOND);
    traffic();
    EXPECT(paths_to("7@tcp9"), "1>3@tcp");
    EXPECT(traffic_after(8 * SECOND), "ping 1>3@tcp; ping 1>2@tcp1; *");
    EXPECT(new_log(), "");
}

Test(route, a_second_rail_is_tried_once_before_a_route_goes_down)
{
    hosts_begin("1@tcp");
    struct host *gateway = add_host("2@tcp 3@tcp");

    discover("2@tcp");
    gateway->nids = "2@tcp~ 3@tcp~";
    ADJUST(recovery_interval, 100 * SECOND);
    SET_ROUTES(route_to(9, "2@tcp", 2));
    EXPECT(traffic(), "ping 1>2@tcp; ");
    lnet_health_set(node.lnet, peer_ni_at("2@tcp"), 500);
    EXPECT(traffic_after(10 * SECOND), "ping 1>3@tcp; ");
    EXPECT(new_log(), "");
    lnet_health_set(node.lnet, peer_ni_at("3@tcp"), 100);
    EXPECT(traffic_after(10 * SECOND), "");
    EXPECT(new_log(), "* is down: its gateway does not answer a ping");
}

Test(route, a_gateway_with_routes_on_two_networks_is_pinged_once_on_each)
{
    hosts_begin("1@tcp 1@tcp1");
    add_host("2@tcp 2@tcp1");
    discover("2@tcp");
    SET_ROUTES(route_to(8, "2@tcp", 2), route_to(9, "2@tcp1", 2));
    EXPECT(traffic(), "ping 1>2@tcp*; ping 1>2@tcp*; ");
    cr_expect_eq(strlen(traffic_after(60 * SECOND)), strlen("ping 1>2@tcp; ping 1>2@tcp1; "));
}

Test(route, a_fallback_is_logged_for_the_gateway_and_not_for_those_behind_it)
{
    hosts_begin("1@tcp5 1@tcp");
    add_host("2@tcp5 2@tcp");
    SET_ROUTES(route_to(9, "2@tcp5", 2));
    configure("7@tcp9", false);
    new_log();
    lnet_health_set(node.lnet, peer_ni_at("2@tcp5"), 500);
    EXPECT(new_log(), "traffic to 10.0.0.2@tcp5 falls back from RDMA to TCP; 'tcp_fallback: false' "
                      "forbids that; cause: its paths fail");
    EXPECT(paths_to("7@tcp9"), "1>2@tcp (fallback)");
}

Test(route, an_answer_from_a_gateways_near_ni_does_not_revive_its_far_one)
{
    hosts_begin("1@tcp");
    add_host("2@tcp 2@tcp9! 3@tcp9");
    SET_ROUTES(route_to(9, "2@tcp", 1));
    EXPECT(traffic(), "ping 1>2@tcp; push 1>2@tcp; ");
    EXPECT(traffic_after(60 * SECOND), "ping 1>2@tcp; ");
    cr_assert(peer_ni_at("2@tcp9")->reported_down);
}

Test(route, a_gateway_on_a_blocked_network_is_found_through_its_host)
{
    hosts_begin("1@tcp5 1@tcp");
    add_host("2@tcp5~ 2@tcp 2@tcp9");
    SET_ROUTES(route_to(9, "2@tcp5", 1));
    EXPECT(traffic(), "ping 1>2@tcp5; ping 1>2@tcp; push *");
    ADJUST(discovery, false);
    traffic();
    SET_ROUTES(route_to(9, "3@tcp5", 1));
    EXPECT(traffic(), "ping 1>3@tcp5; ");
}

Test(route, a_response_must_come_from_the_target_once_its_nids_are_known)
{
    hosts_begin("1@tcp");
    add_host("2@tcp 2@tcp9");
    SET_ROUTES(route_to(9, "2@tcp", 1));
    configure("7@tcp9 8@tcp9", true);
    lnet_peer_ni_get(node.lnet, at("9@tcp9"));
    traffic();
    cr_expect_eq(peer_ni_at("8@tcp9")->entry.to_nid->path->responder_mark,
                 lnet_responder_mark(node.lnet, at("7@tcp9"), true));
    cr_expect_eq(peer_ni_at("9@tcp9")->entry.to_nid->path->responder_mark,
                 LNET_ANY_ROUTED_RESPONDER);
    cr_expect(nid_equal(&peer_ni_at("2@tcp9")->entry.to_nid->path->destination, at("2@tcp")));
}

Test(route, a_routed_ni_that_is_reported_down_is_avoided_but_not_pinged)
{
    const struct ping ping = {
        .features = DISCOVERS & ~PING_DISCOVERY,
        .count = 2,
        .interfaces = {{.nid = *at("7@tcp9")}, {.nid = *at("8@tcp9"), .up = true}}};

    hosts_begin("1@tcp");
    add_host("2@tcp 2@tcp9");
    SET_ROUTES(route_to(9, "2@tcp", 1));
    configure("7@tcp9 8@tcp9", true);
    traffic();
    lnet_discovery_take_push(node.lnet, at("8@tcp9"), &ping);

    const struct lnet_table_entry *down = &peer_ni_at("7@tcp9")->entry;

    cr_expect(down->to_node->count == 1 && down->to_nid->impaired &&
              nid_equal(&down->to_node->path->destination, at("8@tcp9")));
    cr_expect(cds_list_empty(&node.lnet->peers->unhealthy_paths));
}
