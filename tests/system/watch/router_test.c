/* What a router shows. `a` is on tcp, `b` is on tcp1, and the gateway is on both. */
#include "support.h"

#include <signal.h>

static struct daemon *gateway;

static bool route_is_up(const struct daemon *node)
{
    return strstr(output_of(node, WORDS("route", "show", "-v")), "state: up");
}

static void start(void)
{
    gateway = node_start((struct node){WORDS(tcp_at(3), text_of("tcp1 %s", loopback_address(4))),
                                       "router_memory_mib: 4", .sections = "routing: {enable: 1}"});
    a = node_start((struct node){
        WORDS(tcp_at(1)), .sections = text_of("route: [{net: tcp1, gateway: '%s'}]", tcp_nid(3))});
    b = node_start(
        (struct node){WORDS(text_of("tcp1 %s", loopback_address(2))),
                      .sections = text_of("route: [{net: tcp, gateway: '%s'}]", far_nid(4))});
    AWAIT(route_is_up(a) && route_is_up(b));
}

TestSuite(router, .init = start, .fini = daemons_stop);

/* The gateway has no way to tcp9. */
static void cause_a_drop(void)
{
    output_of(a, WORDS("route", "add", "--net", "tcp9", "--gateway", tcp_nid(3)));
    AWAIT((ctl_run(a, WORDS("ping", "127.0.0.9@tcp9", "--timeout", "0.05")),
           number_at(ctl_json(gateway, WORDS("stats", "show")),
                     "statistics/route_drop_no_route_count")));
}

static double metric(const char *series)
{
    return value_of(output_of(gateway, WORDS("metrics")), series);
}

Test(router, metrics_count_by_next_hop_and_by_cause)
{
    const char *hop =
        text_of("{peer=\"%s\",peer_nid=\"%s\",nid=\"%s\"}", far_nid(2), far_nid(2), far_nid(4));
    struct process *listener =
        process_await(ctl_start(b, WORDS("listen", "--portal", "40", "--count", "1")), "listening");

    output_of(a, WORDS("put", far_nid(2), "--portal", "40", "--match", "1", "--ack", "--timeout",
                       "60", scratch_write("payload", zeroed(100000), 100000)));
    process_expect(listener, 0);
    cause_a_drop();
    AWAIT(metric("router_forwarded_bytes_total") >= 100000 &&
          metric("router_forwarded_messages_total") >= 2);
    AWAIT(metric("router_memory_used_bytes") == 0);
    cr_expect_eq(metric("router_state"), 1);
    cr_expect_eq(metric("router_memory_limit_bytes"), 4 << 20);
    cr_expect_geq(metric("router_dropped_messages_total{cause=\"no_route\"}"), 1);
    cr_expect_eq(metric("router_dropped_messages_total{cause=\"loop\"}"), 0);
    cr_expect_geq(metric(text_of("peer_forwarded_messages_total%s", hop)), 1);
    cr_expect_gt(metric(text_of("peer_forward_seconds_total%s", hop)), 0);
    cr_expect_eq(metric(text_of("peer_forwarding_messages%s", hop)), 0);
    cr_expect_eq(value_of(output_of(a, WORDS("metrics")), "router_state"), 0);
}

Test(router, status_names_the_state_and_the_latest_cause)
{
    cr_expect_null(strstr(output_of(a, WORDS("status")), "Routing"));
    ASSERT_CONTAINS(output_of(gateway, WORDS("status")),
                    "\nRouting      on, 0 bytes of 4.0 MiB in use, ");
    cause_a_drop();
    ASSERT_CONTAINS(output_of(gateway, WORDS("status")), "  Messages not forwarded: ");
    ASSERT_CONTAINS(output_of(gateway, WORDS("status")), " (no_route");
    output_of(gateway, WORDS("stats", "reset"));
    cr_expect_null(strstr(output_of(gateway, WORDS("status")), "not forwarded"));
}

Test(router, top_gives_the_rate_of_drops)
{
    struct process *top =
        process_await(ctl_start(gateway, WORDS("top", "--interval", "0.05")), "measuring");

    cause_a_drop();
    AWAIT(strstr(process_output(top, NULL), " forwarded, no_route "));
    ASSERT_CONTAINS(process_output(process_stop(top), NULL), " IN-FLIGHT FWD/S QUEUE FWD-US\n");
    cr_expect_null(strstr(
        process_output(
            process_expect(ctl_run(a, WORDS("top", "--count", "1", "--interval", "0.01")), 0),
            NULL),
        "FWD"));
}

static bool top_shows_a_queue(void)
{
    json_t *top = json_parse(process_output(
        process_expect(
            ctl_run(gateway, WORDS("top", "--json", "--count", "1", "--interval", "0.05")), 0),
        NULL));

    return number_at(top, "top/total/forwarding") > 0 &&
           json_real_value(json_at(top, "top/total/forward_us")) > 0;
}

static int64_t router_credits(void)
{
    return number_at(ctl_json(gateway, WORDS("peer", "show", "--nid", tcp_nid(1), "-v")),
                     "peer/0/peer ni/0/available_rtr_credits");
}

Test(router, a_full_queue_shows_in_top_and_in_the_senders_credits)
{
    struct process *server = process_await(ctl_start(b, WORDS("bench", "--serve")), "serving");
    struct process *sender =
        ctl_start(a, WORDS("bench", far_nid(2), "--size", "1048576", "--seconds", "60"));

    AWAIT(top_shows_a_queue());
    AWAIT(router_credits() < 0);
    kill(sender->pid, SIGKILL);
    AWAIT(process_has_ended(sender) && router_credits() > 0);
    process_stop(server);
}

Test(router, routing_show_has_lnetctls_form_and_loads_again)
{
    const char *text = output_of(gateway, WORDS("routing", "show"));

    ASSERT_CONTAINS(text, "routing:\n-   cpt[0]:\n        tiny:\n            npages: 0\n");
    ASSERT_CONTAINS(text, "\n-   enable: 1\nbuffers:\n    tiny: ");
    cr_expect_str_empty(output_of(a, WORDS("routing", "show")));
    process_expect(ctl_run(a, WORDS("set", "tiny_buffers", "4096")), 0);
    process_expect(ctl_run(a, WORDS("set", "small_buffers", "0")), 0);
    process_expect(ctl_run(a, WORDS("set", "large_buffers", "2048")), 0);
    process_expect(ctl_run(a, WORDS("import", scratch_write("routing.yaml", text, strlen(text)))),
                   0);
    ASSERT_CONTAINS(output_of(a, WORDS("status")), "\nRouting ");
}
