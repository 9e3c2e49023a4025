/* The doctor on routed paths: a client on tcp and efa, a gateway, and a server on tcp1. */
#include "support.h"

#include <string.h>

#define PATIENT "--timeout", "60"
#define HASTY "--timeout", "1"
#define SERVER "127.1.1.3@tcp1"
#define NET(type, name) "  - {net type: " type ", local NI(s): [{interfaces: {0: '" name "'}}]}\n"
#define ROUTES_BACK                                                     \
    "run there: lnetctl route add --net efa --gateway 127.1.1.2@tcp1; " \
    "lnetctl route add --net tcp --gateway 127.1.1.2@tcp1"

TestSuite(route, .init = enter_own_network, .fini = daemons_stop);

static struct daemon *start(const char *nets, const char *more)
{
    return daemon_start((struct daemon_options){
        .yaml = text_of("net:\n%s%s", nets, more),
        .environment = WORDS(text_of("SYSFS_PATH=%s", scratch_path("sys"))),
    });
}

static struct daemon *start_gateway(const char *more)
{
    return start(NET("tcp", "127.1.0.2") NET("efa", "soft:127.1.0.2") NET("tcp1", "127.1.1.2"),
                 more);
}

static struct daemon *start_client(const char *more)
{
    return start(NET("tcp", "127.1.0.1") NET("efa", "soft:127.1.0.1"), more);
}

static void add_route(const struct daemon *node, const char *net, const char *gateway)
{
    process_expect(ctl_run(node, WORDS("route", "add", "--net", net, "--gateway", gateway)), 0);
    AWAIT(strstr(process_output(ctl_run(node, WORDS("route", "show", "--net", net, "-v")), NULL),
                 "state: up"));
}

Test(route, a_missing_return_route_is_found_from_the_client_and_from_the_router)
{
    struct daemon *gateway = start_gateway("routing: {enable: 1}\n");
    struct daemon *client = start_client("");
    struct daemon *server = start(NET("tcp1", "127.1.1.3"), "");

    EXPECT_VERDICT(doctor(client, WORDS(SERVER)), "failed route", "leads to tcp1");
    EXPECT_VERDICT(doctor(gateway, WORDS(PATIENT, SERVER)), "skipped return route", "");
    /* A daemon answers through the gateway even with no route. A kernel stays silent. */
    process_expect(ctl_run(server, WORDS("fault", "drop", "add", "-s", "0.1.0.0@efa", "-d", SERVER,
                                         "-r", "1")),
                   0);
    add_route(client, "tcp1", "0.2.0.0@efa");
    json_t *checks = doctor(client, WORDS(HASTY, SERVER));
    cr_expect_str_eq(checks_with(checks, "failed"), "routed ping");
    EXPECT_VERDICT(checks, "ok far network", "127.1.1.2@tcp1");
    EXPECT_VERDICT(checks, "failed routed ping", ROUTES_BACK);
    checks = doctor(gateway, WORDS(PATIENT, SERVER));
    cr_expect_str_eq(checks_with(checks, "warning"), "efa servers,small nids,return route");
    EXPECT_VERDICT(checks, "warning return route", "route add --net efa --gateway 127.1.1.2@tcp1");

    process_expect(ctl_run(server, WORDS("fault", "drop", "del", "-a")), 0);
    checks = doctor(client, WORDS(HASTY, SERVER));
    cr_expect_str_eq(checks_with(checks, "failed"), "return route");
    EXPECT_VERDICT(checks, "failed return route", ROUTES_BACK);

    add_route(server, "efa", "127.1.1.2@tcp1");
    add_route(server, "tcp", "127.1.1.2@tcp1");
    checks = doctor(client, WORDS(PATIENT, SERVER));
    cr_expect_str_empty(checks_with(checks, "failed"));
    EXPECT_VERDICT(checks, "ok routed ping", "answers 0.1.0.0@efa");
    EXPECT_VERDICT(checks, "ok return route", "reaches efa");
    EXPECT_VERDICT(checks, "warning small nids", ROUTES_BACK);
    EXPECT_VERDICT(doctor(gateway, WORDS(PATIENT, SERVER)), "ok return route", "");
    checks = doctor(server, WORDS(PATIENT, "0.1.0.0@efa"));
    EXPECT_VERDICT(checks, "warning efa servers", "a kernel panics");
    EXPECT_VERDICT(checks, "ok routed ping", "0.1.0.0@efa answers");
}

Test(route, each_fault_of_a_gateway_is_named)
{
    struct daemon *gateway = start_gateway("");
    struct daemon *client = start_client("route: [{net: o2ib, gateway: 127.1.0.2@tcp, hop: 1}]\n");
    const char *const *words = WORDS(PATIENT, "10.0.0.1@o2ib");

    EXPECT_VERDICT(doctor(client, words), "failed gateway", "has routing off");
    process_expect(ctl_run(gateway, WORDS("set", "routing", "1")), 0);
    AWAIT(number_at(ctl_json(gateway, WORDS("status")), "status/router/enable") == 1);
    json_t *checks = doctor(client, words);
    cr_expect_str_eq(checks_with(checks, "failed"), "route,far network");
    EXPECT_VERDICT(checks, "skipped routed ping", "");

    daemon_kill(gateway);
    EXPECT_VERDICT(doctor(client, WORDS(HASTY, "10.0.0.1@o2ib")), "failed gateway",
                   "does not answer");
    daemon_stop(client);
    EXPECT_VERDICT(doctor(client, words), "skipped route", "needs the daemon");
}

Test(route, large_nids_do_not_cross_ipv4)
{
    struct daemon *gateway = start_gateway("routing: {enable: 1}\nefalnetd: {nids: large}\n");
    struct daemon *client = start(NET("efa", "soft:127.1.0.1"), "");

    EXPECT_VERDICT(doctor(gateway, NULL), "warning large nids", "can cross tcp1");
    add_route(client, "tcp1", daemon_nid_text(gateway, "efa"));
    EXPECT_VERDICT(doctor(client, WORDS(HASTY, SERVER)), "failed large nids", "IPv6");
}
