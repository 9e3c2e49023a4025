/* Starting and stopping to route, and what a router tells its peers. */
#include "router_support.h"

ROUTER_SUITE(router_switch);

#define CHECK_INTERVAL (50 * MILLISECOND)

/* The state must last for that long, and then give way to the next. */
static void expect_change(enum lnet_routing from, nanos after, enum lnet_routing to)
{
    jump(after - CHECK_INTERVAL);
    cr_assert_eq(node.lnet->router.state, from);
    jump(CHECK_INTERVAL);
    cr_assert_eq(node.lnet->router.state, to);
}

/* What the router answers to a ping from `near`. */
static const struct ping *ping_data(void)
{
    static struct ping ping;

    arrive(ping_from(&near), 0);
    struct lnet_message *reply = next_sent();

    cr_assert_null(
        ping_decode(lnet_buffer_slice(&reply->buffer, 0).data, reply->buffer.length, &ping));
    lnet_message_sent(reply, 0);
    run_until_idle();
    return &ping;
}

/* Makes `near` a multi-rail peer that has pinged the router and sent through it. */
static void near_uses_router(void)
{
    discover_near(NULL);
    lnet_router_take_ping(node.lnet, &near);
    arrive(message_for(&server, LNET_PUT, 1), 1);
    finish_forwarded();
}

Test(router_switch, a_drain_waits_for_a_peer_whose_push_has_timed_out)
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

Test(router_switch, a_drain_does_not_wait_for_a_peer_that_has_gone)
{
    near_uses_router();
    lnet_router_switch(node.lnet, false);
    jump(STEP);
    lnet_message_sent(next_sent(), -EHOSTUNREACH);
    pass(3 * SECOND);
    cr_assert_eq(node.lnet->router.state, LNET_ROUTING_OFF);
}

Test(router_switch, a_drain_does_not_wait_for_a_peer_whose_link_is_down)
{
    near_uses_router();
    lnet_ni_set_up(node.ni, false);
    run_until_idle();
    lnet_router_switch(node.lnet, false);
    pass(3 * SECOND);
    cr_assert_eq(node.lnet->router.state, LNET_ROUTING_OFF);
}

Test(router_switch, a_start_connects_to_discovered_peers_too)
{
    near_uses_router();
    lnet_router_switch(node.lnet, false);
    jump(STEP);
    acknowledge_push();
    lnet_peer_ni_set_connected(node.ni, &near, false);
    lnet_router_switch(node.lnet, true);
    answer(ping_after(0), 0, NULL);
}

Test(router_switch, a_network_that_is_silent_for_110_s_is_reported_as_down)
{
    jump(SECOND);
    ping_data();
    jump(109 * SECOND);
    cr_assert(ping_data()->interfaces[1].up);
    jump(SECOND);
    cr_assert(ping_data()->interfaces[0].up && !ping_data()->interfaces[1].up);
    cr_assert(strstr(reports.log, "10.1.0.1@tcp2 is reported as down"));
    unsigned lines = reports.lines;

    jump(SECOND);
    cr_assert_eq(reports.lines, lines);
    arrive_from_server(&near);
    let_go();
    jump(SECOND);
    cr_assert(ping_data()->interfaces[1].up);

    jump(200 * SECOND);
    lnet_router_switch(node.lnet, false);
    jump(CHECK_INTERVAL);
    cr_assert(ping_data()->interfaces[1].up, "only a router reports silence");
}

Test(router_switch, a_drain_ends_2_s_after_the_last_message_has_left)
{
    lnd_peer_of(&near);
    run_until_idle();
    lnet_router_switch(node.lnet, false);
    jump(SECOND);
    arrive(message_for(&server, LNET_GET, 1), 0);
    finish_forwarded();
    jump(1500 * MILLISECOND);
    arrive(message_for(&server, LNET_GET, 1), 0);
    jump(SECOND);
    jump(5 * SECOND);
    finish_forwarded();
    lnet_router_switch(node.lnet, false);
    expect_change(LNET_ROUTING_STOPPING, 2 * SECOND, LNET_ROUTING_OFF);
    cr_assert(totals()->forwarding.sent == 2 && strstr(reports.log, "routing is off"));
}

/* Stops routing `idle` after `near`, which takes no pushes, has last used the router. */
static void stop_after_use(nanos idle)
{
    lnet_router_switch(node.lnet, true);
    arrive(message_for(&server, LNET_GET, 1), 0);
    finish_forwarded();
    ping_data();
    jump(idle);
    lnet_router_switch(node.lnet, false);
    jump(CHECK_INTERVAL);
}

Test(router_switch, a_drain_waits_up_to_110_s_for_a_recent_user_to_ping)
{
    stop_after_use(110 * SECOND);
    expect_change(LNET_ROUTING_STOPPING, 2 * SECOND, LNET_ROUTING_OFF);
    stop_after_use(109 * SECOND);
    expect_change(LNET_ROUTING_STOPPING, 110 * SECOND - CHECK_INTERVAL, LNET_ROUTING_OFF);
    stop_after_use(0);
    jump(30 * SECOND);
    ping_data();
    expect_change(LNET_ROUTING_STOPPING, 2 * SECOND, LNET_ROUTING_OFF);
}

Test(router_switch, a_start_waits_up_to_2_s_for_its_pings)
{
    lnet_router_await_pings(node.lnet);
    cr_assert_eq(node.lnet->router.state, LNET_ROUTING_ON);
    turn_discovery_on();
    lnet_discovery_start(node.lnet, &near);
    struct lnet_message *ping = ping_after(0);

    lnet_router_await_pings(node.lnet);
    jump(SECOND);
    lnet_router_switch(node.lnet, true);
    expect_change(LNET_ROUTING_STARTING, SECOND, LNET_ROUTING_ON);
    lnet_router_await_pings(node.lnet);
    answer(ping, 0, NULL);
    acknowledge_push();
    expect_change(LNET_ROUTING_STARTING, CHECK_INTERVAL, LNET_ROUTING_ON);
}
