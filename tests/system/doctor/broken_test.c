/* Set-ups that are broken on purpose, each with the cause that `check` and `doctor` must name. */
#include "base/common.h"
#include "cluster.h"

#include <criterion/parameterized.h>
#include <string.h>

#define BOTH "127.1.0.[2-3]@tcp"
#define SECOND_NODE "127.1.0.2@tcp"
#define FAR_NODE "127.1.2.3@tcp1"
#define RULE "ip rule add pref 1 "
#define LINK "ip link add name rail up type veth peer name switch; ip link set switch up;"

/* Node 1 runs the tools. Nodes 2 and 3 are sound unless the row says otherwise. */
struct breakage {
    const char *name;
    const char *shell;   /* before the nodes start */
    const char *more[4]; /* for start_node() */
    const char *only[4]; /* for start_with(), in its place; "" leaves the node out */
    const char *run[4];  /* a command for each node */
    void (*then)(void);
    bool is_silent; /* so the tools wait for their time-out */

    const char *check; /* its operands */
    const char *failures;
    const char *warning; /* among others, which a busy host can cause */

    const char *doctor;       /* its NID; NULL if it cannot see this fault */
    const char *doctor_fails; /* exactly these checks */
    const char *doctor_says;
};

static void pause_second(void)
{
    daemon_pause(nodes[2]);
}

static void cut_link(struct daemon *owner)
{
    shell("ip link set switch down");
    AWAIT(strstr(output_of(owner, WORDS("net", "show")), "status: down"));
}

static void cut_first(void)
{
    cut_link(nodes[1]);
}

static void cut_second(void)
{
    shell(RULE "to 10.1.0.2 unreachable");
    cut_link(nodes[2]);
}

static void await_route(void)
{
    AWAIT(strstr(output_of(nodes[1], WORDS("route", "show", "-v")), "state: up"));
}

static void stop_gateway(void)
{
    await_route();
    daemon_kill(nodes[2]);
    AWAIT((run_line(nodes[1], "ping " SECOND_NODE),
           strstr(output_of(nodes[1], WORDS("route", "show", "-v")), "state: down")));
}

static void serve_both(void)
{
    serve_selftest(2);
    serve_selftest(3);
}

#define GATEWAY NET("tcp1", "127.1.2.2") "routing: {enable: 1}"
#define ROUTE "route add --net tcp1 --gateway " SECOND_NODE

static const struct breakage breakages[] = {
    {"LNet is stopped", .only[2] = "", .check = BOTH,
     .failures = "not-listening " SECOND_NODE " 127.1.0.1@tcp " SECOND_NODE, .doctor = SECOND_NODE,
     .doctor_fails = "tcp connection", .doctor_says = "LNet does not listen"},
    {"LNet is stopped, and the node is named on EFA", .only[2] = "", .check = "0.2.0.0@efa",
     .failures = "not-listening 0.2.0.0@efa 0.1.0.0@efa 0.2.0.0@efa", .doctor = "0.2.0.0@efa",
     .doctor_fails = "tcp connection", .doctor_says = "LNet does not listen"},
    {"another port", .more[2] = "efalnetd: {accept_port: 989}", .check = BOTH,
     .failures = "not-listening " SECOND_NODE " 127.1.0.1@tcp " SECOND_NODE, .doctor = SECOND_NODE,
     .doctor_fails = "tcp connection", .doctor_says = "the same 'accept_port'"},
    {"another network number", .only[2] = NET("tcp1", "127.1.0.2"), .check = BOTH,
     .failures = "no-answer " SECOND_NODE " 127.1.0.1@tcp " SECOND_NODE, .doctor = SECOND_NODE,
     .doctor_fails = "tcp ping", .doctor_says = "network number"},
    {"the daemon hangs", .then = pause_second, .is_silent = true, .check = SECOND_NODE,
     .failures = "no-answer " SECOND_NODE " 127.1.0.1@tcp " SECOND_NODE, .doctor = SECOND_NODE,
     .doctor_fails = "tcp ping", .doctor_says = "is stuck"},
    {"the host is down", .shell = RULE "from 127.1.0.2 blackhole", .is_silent = true,
     .check = SECOND_NODE, .failures = "host-down " SECOND_NODE " 127.1.0.1@tcp " SECOND_NODE,
     .doctor = SECOND_NODE, .doctor_fails = "tcp connection", .doctor_says = "the host is down"},
    {"nothing reaches this node", .shell = RULE "to 127.1.0.1 blackhole", .is_silent = true,
     .check = "127.1.0.[2-4]", .failures = "isolated * 127.1.0.1@tcp *"},
    {"no IP route", .check = "10.9.9.9@tcp",
     .failures = "no-ip-route 10.9.9.9@tcp 127.1.0.1@tcp 10.9.9.9@tcp", .doctor = "10.9.9.9@tcp",
     .doctor_fails = "tcp connection", .doctor_says = "no route to that address"},
    {"no such network", .check = "10.9.9.[1-2]@o2ib", .failures = "no-network * - *",
     .doctor = "10.9.9.1@o2ib", .doctor_fails = "route", .doctor_says = "is not configured here"},
    {"a mistyped NID", .check = "0.2.9.9@efa",
     .failures = "not-listed 0.2.9.9@efa 0.1.0.0@efa 0.2.9.9@efa", .doctor = "0.2.9.9@efa",
     .doctor_fails = "peer nid", .doctor_says = "mistyped"},
    {"one node's security group",
     .shell = RULE "to 127.1.0.2 dport 9880 unreachable;" RULE "to 127.1.1.2 unreachable",
     .check = BOTH, .failures = "security-group " SECOND_NODE " * *", .doctor = SECOND_NODE,
     .doctor_fails = "probe,probe", .doctor_says = "points at the security group"},
    {"this node's security group", .shell = RULE "dport 9880 unreachable", .check = BOTH,
     .failures = "security-group * * *"},
    {"a dead EFA rail", .shell = RULE "to 127.1.1.2 unreachable", .check = BOTH,
     .failures = "dead-rail " SECOND_NODE " 0.1.0.1@efa 0.2.0.1@efa", .doctor = SECOND_NODE,
     .doctor_fails = "probe", .doctor_says = "answers on another rail"},
    {"a dead EFA rail, by its own NID", .shell = RULE "to 127.1.1.2 unreachable",
     .check = "0.2.0.1@efa", .failures = "dead-rail 0.2.0.1@efa 0.1.0.1@efa 0.2.0.1@efa",
     .doctor = "0.2.0.1@efa", .doctor_fails = "probe", .doctor_says = "answers on another rail"},
    {"a dead TCP rail", .shell = RULE "to 127.1.2.2 unreachable",
     .more[2] = NET("tcp", "127.1.2.2"), .check = SECOND_NODE,
     .failures = "dead-rail " SECOND_NODE " 127.1.0.1@tcp 127.1.2.2@tcp", .doctor = SECOND_NODE,
     .doctor_fails = "ping", .doctor_says = "answers on another rail"},
    {"a blocked second network", .shell = RULE "to 127.1.2.2 unreachable",
     .more = {[1] = NET("tcp1", "127.1.2.1"), NET("tcp1", "127.1.2.2")}, .check = SECOND_NODE,
     .failures = "blocked " SECOND_NODE " 127.1.2.1@tcp1 127.1.2.2@tcp1"},
    {"a dead rail at this end", .shell = RULE "from 127.1.1.1 unreachable", .check = BOTH,
     .failures = "local-rail * 0.1.0.1@efa *"},
    {"a link is down here", .shell = LINK "ip address add 10.1.0.1/24 dev rail",
     .more = {[1] = NET("tcp1", "rail"), NET("tcp1", "127.1.2.2")}, .then = cut_first,
     .check = SECOND_NODE, .failures = "local-down (this) 10.1.0.1@tcp1 127.1.2.2@tcp1",
     .doctor = SECOND_NODE, .doctor_fails = "interface", .doctor_says = "lost its link"},
    {"a link is down there", .shell = LINK "ip address add 10.1.0.2/24 dev rail",
     .more = {[1] = NET("tcp1", "127.1.2.1"), NET("tcp1", "rail")}, .then = cut_second,
     .check = SECOND_NODE, .failures = "peer-down " SECOND_NODE " 127.1.2.1@tcp1 10.1.0.2@tcp1",
     .doctor = SECOND_NODE, .doctor_fails = "ping", .doctor_says = "has lost its link"},
    {"an interface is missing here", .more[1] = NET("tcp1", "nosuch0"), .check = BOTH,
     .failures = "local-missing (this) - -", .doctor = SECOND_NODE, .doctor_fails = "interface",
     .doctor_says = "nosuch0 is missing"},
    {"a device is missing there", .only[2] = NET("tcp", "127.1.0.2") NET("efa", "soft:127.1.0.2"),
     .check = BOTH, .failures = "", .warning = "fewer-rails " SECOND_NODE},
    {"a device is missing here", .only[1] = NET("tcp", "127.1.0.1") NET("efa", "soft:127.1.0.1"),
     .check = BOTH, .failures = "", .warning = "fewer-rails (this)"},
    {"no EFA there", .only[2] = NET("tcp", "127.1.0.2"), .check = BOTH " --net efa",
     .failures = "no-rail " SECOND_NODE " - " SECOND_NODE, .doctor = SECOND_NODE,
     .doctor_fails = "peer nid", .doctor_says = "lists no EFA NID"},
    {"another /16", .only[2] = NET("tcp", "127.2.0.2") NET("efa", "soft:127.1.0.2"),
     .check = "127.2.0.2", .failures = "slash-16 127.2.0.2@tcp * 0.2.0.0@efa",
     .doctor = "127.2.0.2@tcp", .doctor_fails = "/16 rule", .doctor_says = "different /16s"},
    {"READs fail", .run[1] = "fault point add --step READ --action fail_post --peer 0.2.0.1@efa",
     .check = BOTH, .failures = "no-read " SECOND_NODE " 0.1.0.1@efa 0.2.0.1@efa",
     .doctor = SECOND_NODE, .doctor_fails = "bulk read", .doctor_says = "READs do not"},
    {"the handshake is refused",
     .run[2] = "fault point add --step CONN_REQ_ACK --action status --status 2", .check = BOTH,
     .failures = "refused " SECOND_NODE " * *", .doctor = "0.2.0.0@efa",
     .doctor_fails = "conn request", .doctor_says = "short of memory"},
    {"pings pass and bulk does not", .run[2] = "fault drop add -s * -d 0.2.0.1@efa -p 50 -r 1",
     .then = serve_both, .is_silent = true, .check = SECOND_NODE " --seconds 0.01",
     .failures = "no-bulk " SECOND_NODE " 0.1.0.1@efa 0.2.0.1@efa"},
    {"a rail has high latency", .run[2] = "fault delay add -s * -d 0.2.0.1@efa -r 1 -l 0.2",
     .check = BOTH, .failures = "", .warning = "slow-rail " SECOND_NODE " 0.1.0.1@efa"},
    {"a node has high latency", .run[2] = "fault delay add -s *@efa -d * -m REPLY -r 1 -l 0.2",
     .check = BOTH, .failures = "", .warning = "slow-node " SECOND_NODE " * *"},
    {"this end has high latency", .run[1] = "fault delay add -s * -d 0.1.0.1@efa -r 1 -l 0.2",
     .check = BOTH, .failures = "", .warning = "slow-local * 0.1.0.1@efa *"},
    {"a rail has low bandwidth", .run[2] = "fault delay add -s * -d 0.2.0.1@efa -p 50 -r 1 -l 1",
     .then = serve_both, .check = BOTH " --net efa --seconds 0.01", .failures = "",
     .warning = " " SECOND_NODE " 0.1.0.1@efa 0.2.0.1@efa"},
    {"a daemon has no return route", .more[2] = GATEWAY, .only[3] = NET("tcp1", "127.1.2.3"),
     .run[1] = ROUTE, .then = await_route, .is_silent = true, .check = FAR_NODE,
     .failures = "no-return-route " FAR_NODE " 127.1.0.1@tcp " FAR_NODE, .doctor = FAR_NODE,
     .doctor_fails = "return route",
     .doctor_says = "lnetctl route add --net tcp --gateway 127.1.2.2@tcp1"},
    {"a routed node is down", .more[2] = GATEWAY, .only[3] = "", .run[1] = ROUTE,
     .then = await_route, .is_silent = true, .check = FAR_NODE,
     .failures = "routed-silent " FAR_NODE " 127.1.0.1@tcp " FAR_NODE, .doctor = FAR_NODE,
     .doctor_fails = "routed ping", .doctor_says = "or is down"},
    {"the gateway is down", .more[2] = GATEWAY, .only[3] = "", .run[1] = ROUTE,
     .then = stop_gateway, .check = FAR_NODE,
     .failures = "route-down " FAR_NODE " 127.1.0.1@tcp " FAR_NODE, .doctor = FAR_NODE,
     .doctor_fails = "route,gateway", .doctor_says = "the route to tcp1"},
};

static void set_up(const struct breakage *breakage)
{
    if (breakage->shell)
        shell(breakage->shell);
    for (unsigned i = 1; i < ARRAY_LENGTH(nodes); i++) {
        if (!breakage->only[i])
            start_node(i, breakage->more[i] ? breakage->more[i] : "");
        else if (*breakage->only[i])
            nodes[i] = start_with(breakage->only[i]);
    }
    for (unsigned i = 1; i < ARRAY_LENGTH(nodes); i++) {
        if (breakage->run[i])
            must_run(nodes[i], breakage->run[i]);
    }
    if (breakage->then)
        breakage->then();
}

static void expect_check(const struct breakage *breakage, const char *timeout)
{
    const char *bandwidth = breakage->then == serve_both ? "" : " --no-bandwidth";
    json_t *report = report_of(run_line(
        nodes[1], text_of("check --json --timeout %s %s%s", timeout, breakage->check, bandwidth)));
    const char *failures = outliers_of(report, "failed");
    const char *warnings = outliers_of(report, "warning");

    cr_expect_str_eq(failures, breakage->failures, "%s: %s", breakage->name, failures);
    cr_expect_eq(json_is_true(json_at(report, "ok")), !*breakage->failures, "%s", breakage->name);
    cr_expect(!breakage->warning || strstr(warnings, breakage->warning), "%s: %s", breakage->name,
              warnings);
}

static void expect_doctor(const struct breakage *breakage, const char *timeout)
{
    json_t *checks = doctor(nodes[1], WORDS("--timeout", timeout, breakage->doctor));
    const char *failures = checks_with(checks, "failed");

    cr_expect_str_eq(failures, breakage->doctor_fails, "%s: %s", breakage->name, failures);
    EXPECT_VERDICT(checks, "failed", breakage->doctor_says);
}

ParameterizedTestParameters(broken, the_cause_is_named)
{
    static size_t rows[ARRAY_LENGTH(breakages)];

    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++)
        rows[i] = i;
    return cr_make_param_array(size_t, rows, ARRAY_LENGTH(rows));
}

ParameterizedTest(const size_t *row, broken, the_cause_is_named, .init = enter_cluster,
                  .fini = daemons_stop)
{
    const struct breakage *breakage = &breakages[*row];
    const char *timeout = breakage->is_silent ? "1" : "60";

    set_up(breakage);
    expect_check(breakage, timeout);
    if (breakage->doctor)
        expect_doctor(breakage, timeout);
    if (breakage->then == pause_second)
        daemon_resume(nodes[2]);
}
