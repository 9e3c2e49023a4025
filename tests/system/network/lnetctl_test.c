/* Files and commands that people wrote for lnetctl, lctl and modprobe, on a host with three ports.
 */
#include "network.h"

#include <errno.h>
#include <sched.h>
#include <sys/mount.h>

#define RUN(...) output_of(node, WORDS(__VA_ARGS__))
#define ENDS(status, cause, ...) assert_ends(ctl_start(node, WORDS(__VA_ARGS__)), status, cause)
#define SHOW(path, ...) json_at(ctl_json(node, WORDS(__VA_ARGS__)), path)

#define ETH0 "10.40.0.5@tcp"
#define ETH1 "10.41.0.5@tcp"
#define ETH2 "10.42.0.5@tcp"

static struct daemon *node;

/* The port `idle` is down. No route leaves the namespace, so no name server is asked. */
static void start(void)
{
    const struct space *space = space_create();

    space_run(space, "ip -batch - <<END\n"
                     "link add eth0 up type veth peer name far0\n"
                     "link add eth1 up type veth peer name far1\n"
                     "link add eth2 up type veth peer name far2\n"
                     "link add idle type veth peer name far3\n"
                     "link set far0 up\nlink set far1 up\nlink set far2 up\n"
                     "address add 10.40.0.5/24 dev eth0\n"
                     "address add 10.41.0.5/24 dev eth1\n"
                     "address add 10.42.0.5/24 dev eth2\n"
                     "address add 10.43.0.5/24 dev idle\n"
                     "address add 2001:db8:40::5/64 dev eth0 nodad\nEND");
    space_enter(space);
    node = daemon_start((struct daemon_options){.yaml = "net: []"});
}

TestSuite(lnetctl, .fini = daemons_stop, .timeout = 300);

/* Returns the note, or "". */
static const char *load(const char *text)
{
    cr_assert_eq(rename(scratch_write("next", text, strlen(text)), node->config_path), 0);
    daemon_ask(node, "lnet unconfigure", "");

    const char *note = json_string_value(json_object_get(daemon_ask(node, "reload", ""), "note"));
    return note ? note : "";
}

static const char *nids(void)
{
    const char *list = "";

    for (size_t i = 0; node_interface(node, i); i++)
        list = text_of("%s%s%s", list, i ? " " : "", node_nid(node, i));
    return list;
}

static const char *routes(void)
{
    json_t *all = json_at(daemon_show(node, "route show"), "route");
    const char *list = "";

    for (size_t i = 0; i < json_array_size(all); i++) {
        json_t *route = json_array_get(all, i);

        list = text_of("%s%s %d %s:%d;", list, text_at(route, "net"), (int)number_at(route, "hop"),
                       text_at(route, "gateway"), (int)number_at(route, "priority"));
    }
    return list;
}

static bool routes_for_others(void)
{
    return strstr(RUN("export"), "enable: 1");
}

static void expect_nids(const char *const (*cases)[2])
{
    for (; (*cases)[0]; cases++) {
        load((*cases)[0]);
        cr_expect_str_eq(nids(), (*cases)[1], "%s\ngives %s", (*cases)[0], nids());
        cr_expect_eq(json_array_size(json_at(daemon_ask(node, "net missing", ""), "missing")), 0);
    }
}

#define EXPECT_NIDS(...) expect_nids((const char *const[][2]){__VA_ARGS__, {NULL, NULL}})

#define RULES "ip2nets:\n"
#define RULE(net, keys) "- {net-spec: " net ", " keys "}\n"
#define NAMED(net, names) RULE(net, "interfaces: [" names "]")
#define RANGED(net, names, range) RULE(net, "interfaces: [" names "], ip-range: ['" range "']")

Test(lnetctl, the_first_rule_whose_interfaces_all_match_settles_its_network)
{
    start();
    EXPECT_NIDS(
        {RULES RANGED("tcp", "eth2", "10.42.0.[1-9/2]") RANGED("tcp", "eth1", "*.*.*.*"), ETH2},
        {RULES RANGED("tcp", "eth2", "10.42.0.[2-8/2]") RANGED("tcp", "eth1", "*.*.*.*"), ETH1},
        {RULES RANGED("tcp1", "eth1, eth2", "10.41.0.*") NAMED("tcp", "eth0"), ETH0},
        {RULES RANGED("tcp", "eth1, eth2", "10.[41-42].0.*"), ETH1 " " ETH2},
        {RULES RANGED("tcp0", "eth0", "10.40.0.[5,7]") RULE("tcp", "ip-range: 10.40.0.*"), ETH0},
        {RULES NAMED("o2ib", "ib0") NAMED("kfi", "cxi0") NAMED("tcp", "eth0"), ETH0},
        {RULES NAMED("efa", "absent0") NAMED("tcp", "eth0"), ETH0},
        {RULES NAMED("tcp", "eth0, idle") NAMED("tcp", "eth1"), ETH1},
        {RULES NAMED("tcp", "10.40.0.6") NAMED("tcp", "10.41.0.5"), ETH1},
        {RULES NAMED("tcp", "eth0") NAMED("tcp1", "eth0"), ETH0 " " ETH0 "1"},
        {RULES RULE("tcp", "ip-range: '10.[41-43].*.*'"), ETH1 " " ETH2},
        {RULES RANGED("tcp", "eth0", "2001:db8:40::/64"), ETH0},
        {RULES RANGED("tcp", "eth0", "2001:db8:41::/64") NAMED("tcp", "eth2"), ETH2},
        {RULES RULE("tcp", "ip-range: '2001:db8:40::5'"), ETH0},
        {RULES "- net-spec: tcp1", ETH0 "1"});
}

Test(lnetctl, the_kernels_text_names_networks)
{
    start();
    EXPECT_NIDS({"net: [{net type: tcp}]", ETH0},
                {"net: [{net type: tcp, interfaces: eth0}, {net type: tcp1, interfaces: eth0}]",
                 ETH0 " " ETH0 "1"},
                {"options lnet ip2nets=\"tcp(eth0,eth1) [9,10].[40,41].0.[5]\"", ETH0 " " ETH1},
                {"options lnet ip2nets=\"tcp(eth0) [0] [1-10].40.0.*\"", ETH0},
                {"options lnet networks=tcp", ETH0},
                {"options lnet networks=\"lo,tcp0(eth1), tcp1 (eth0[0], eth2) [0,1]\"",
                 ETH1 " " ETH0 "1 " ETH2 "1"},
                {"options lnet networks=tcp(eth0)\noptions lnet networks=tcp(eth2)", ETH2},
                {"options lnet 'ip2nets=\"tcp(eth0) 10.99.*.*; \\\n"
                 "    o2ib(ib0) 10.98.*.* # storage; tcp(eth2),tcp1(eth1) 1.1.1.1 10.40.0.*\"'",
                 ETH2 " " ETH1 "1"},
                {"options lnet ip2nets=\"tcp(eth0) 10.40.*.*; tcp 10.42.*.*\"", ETH0 " " ETH2},
                {"options lnet ip2nets=\"tcp(eth0) 10.40.*.*; tcp(eth0) *.*.*.*\"", ETH0});
    RUN("lnet", "unconfigure");
    RUN("net", "add", "--ip2net", "tcp3(eth1) 10.99.0.*; tcp3(eth2) 10.42.0.*", "--credits", "9");
    cr_expect_str_eq(nids(), ETH2 "3");
    cr_expect_eq(number_at(node_interface(node, 0), "tunables/credits"), 9);
}

Test(lnetctl, a_clusters_routes_give_each_node_its_own)
{
    start();
    ASSERT_CONTAINS(
        load("options lnet networks=\"tcp0(eth1)\" routes=\"o2ib0 10.41.0.[30-31]@tcp0\"\n"
             "options ksocklnd credits=1280 nscheds=4\n"),
        "nscheds");
    cr_expect_str_eq(routes(), "o2ib -1 10.41.0.30@tcp:0;o2ib -1 10.41.0.31@tcp:0;");
    cr_expect_eq(number_at(node_interface(node, 0), "tunables/credits"), 1280);
    cr_expect_str_empty(RUN("routing", "show"));

    load("options lnet networks=tcp(eth1) routes=\"tcp 1.1.1.1@o2ib; kfi 1.1.1.1@tcp7; \\\n"
         "[gni,o2ib[1-2]] 2 10.41.0.9@tcp:7; gni 10.41.0.9@tcp 10.41.0.8@tcp\"");
    cr_expect_str_eq(routes(), "gni 2 10.41.0.9@tcp:7;o2ib1 2 10.41.0.9@tcp:7;"
                               "o2ib2 2 10.41.0.9@tcp:7;gni -1 10.41.0.8@tcp:0;");
    cr_expect_str_eq(RUN("which_nid", "1@kfi", "1.1.1.1@o2ib1", "7@gni"), "7@gni\n");
    cr_expect_str_eq(RUN("which_nid", "7@gni", "10.41.0.6@tcp"), "10.41.0.6@tcp\n");
    cr_expect_str_eq(RUN("which_nid", "10.41.0.6@tcp", ETH1), ETH1 "\n");
    ENDS(1, "no network or route", "which_nid", "1@kfi");

    load("options lnet networks=tcp(eth1) routes=\"gni 10.41.0.[6-7]:3; kfi [10].41.0.[8]\"");
    cr_expect_str_eq(routes(), "gni -1 10.41.0.6@tcp:3;gni -1 10.41.0.7@tcp:3;"
                               "kfi -1 10.41.0.8@tcp:0;");

    /* A node that finds itself among the gateways routes, unless it is told not to. */
    load("options lnet networks=tcp(eth0),tcp1(eth1) routes=\"tcp1 " ETH0 "; tcp " ETH1 "1\"");
    cr_expect_str_empty(routes());
    cr_expect(routes_for_others());
    load("options lnet networks=tcp(eth0),tcp1(eth1) routes=\"tcp1 " ETH0 "\" forwarding=disabled");
    cr_expect_not(routes_for_others());
}

Test(lnetctl, a_boot_script_runs)
{
    start();
    RUN("lnet", "configure", "--all");
    ENDS(0, "ignoring --large", "lnet", "configure", "-l");
    ENDS(0, "ignoring setup-sysctl", "setup-sysctl");
    ENDS(1, "no open interface on tcp", "net", "show", "--net", "tcp");
    RUN("net", "add", "--net", "tcp", "--if", "eth0", "--peer-credits", "0x20", "--credits", "050");
    cr_expect_eq(number_at(node_interface(node, 0), "tunables/peer_credits"), 32);
    cr_expect_eq(number_at(node_interface(node, 0), "tunables/credits"), 40);
    RUN("net", "set", "-i", "tcp", "-m", "3");
    cr_expect_eq(number_at(node_interface(node, 0), "lnd tunables/conns_per_peer"), 3);
    RUN("net", "add", "--nid", "10.40.0.5@tcp1,10.41.0.5@tcp1");

    const char *shown = RUN("net", "show", "--net", "tcp");
    RUN("import", "--del", scratch_write("shown", shown, strlen(shown)));
    cr_expect_str_eq(RUN("list_nids"), ETH0 "1\n" ETH1 "1\n");
    cr_expect_str_eq(RUN("list_nids", "all"), "0@lo\n" ETH0 "1\n" ETH1 "1\n");

    /* A script for the whole cluster names this node too. */
    cr_expect_str_eq(
        text_at(ctl_json(node, WORDS("discover", ETH1 "1")), "discover/0/peer_ni/0/nid"), ETH0 "1");
    RUN("peer", "add", "--prim_nid", ETH0 "1", "--nid", ETH1 "1");
    RUN("peer", "add", "--prim_nid", "40@gni", "--nid", "[41-44]@gni");
    cr_expect_eq(json_array_size(SHOW("peer", "peer", "show")), 2); /* with this node */
    cr_expect_eq(json_array_size(SHOW("peer/0/peer ni", "debug", "peer", "--nid", "42@gni")), 5);
}

Test(lnetctl, unconfigure_removes_everything_and_configure_all_restores_the_file)
{
    start();
    load("net: [{net type: tcp, interfaces: eth0}]\nglobal: {retry_count: 5}\n"
         "route: [{net: gni, gateway: 10.40.0.9}]\npeer: [{primary nid: 10.40.0.8}]\n"
         "udsp: [{src: tcp, priority: 1}]");
    RUN("lnet", "unconfigure");
    cr_expect_str_empty(
        text_of("%s%s%s%s", nids(), routes(), RUN("udsp", "show"), RUN("list_nids")));
    cr_expect_null(node_peer_ni(node, "10.40.0.8@tcp"));
    cr_expect_eq(json_integer_value(SHOW("global/retry_count", "global", "show")), 5);
    ENDS(0, "nothing to do", "lnet", "configure");
    cr_expect_str_empty(nids());
    RUN("lnet", "configure", "-a");
    cr_expect_str_eq(nids(), ETH0);
}

Test(lnetctl, host_names_are_resolved_in_nids)
{
    static const char hosts[] = "2001:db8:40::5 node5\n10.40.0.5 node5\n10.40.0.9 gate.example\n"
                                "2001:db8:40::7 six\n";

    start();
    cr_assert(unshare(CLONE_NEWNS) == 0 && mount("", "/", "", MS_REC | MS_PRIVATE, NULL) == 0);
    cr_assert_eq(
        mount(scratch_write("hosts", hosts, strlen(hosts)), "/etc/hosts", "", MS_BIND, NULL), 0);
    RUN("net", "add", "--nid", "node5@tcp1");
    ASSERT_CONTAINS(RUN("ping", "node5@tcp1", "--source", "node5@tcp1"), ETH0 "1");
    ASSERT_CONTAINS(RUN("discover", "node5@tcp1"), ETH0 "1");
    RUN("route", "add", "--net", "gni", "--gateway", "gate.example@tcp1");
    cr_expect_str_eq(routes(), "gni -1 10.40.0.9@tcp1:0;");
    RUN("peer", "add", "--prim_nid", "1@kfi", "--nid", "1.1.1.[1,2]@tcp,six@tcp");
    ASSERT_CONTAINS(RUN("peer", "show", "--nid", "six@tcp"), "2001:db8:40::7@tcp");
    ENDS(1, "cannot find the address of the host absent", "ping", "absent@tcp1");
    ENDS(2, "is not a NID", "ping", "node5@efa");
}

Test(lnetctl, the_debug_commands_answer_or_say_why_not)
{
    start();
    RUN("net", "add", "--net", "tcp", "--if", "eth0,eth1");
    cr_expect_str_empty(RUN("debug", "recovery", "--local"));
    cr_expect_str_empty(RUN("debug", "recovery", "--peer"));
    ENDS(1, "failed to discover", "discover", "10.40.0.5@tcp9");
    RUN("peer", "add", "--prim_nid", "10.99.0.1@tcp");
    ENDS(1, "failed to ping", "ping", "10.99.0.1@tcp");
    AWAIT(strstr(RUN("debug", "recovery", "-p"), "nid-0: 10.99.0.1@tcp"));
    process_expect(
        process_run((struct command){.words = WORDS("ip", "link", "set", "far1", "down")}), 0);
    AWAIT(strstr(RUN("debug", "recovery", "-l"), ETH1));

    ASSERT_CONTAINS(RUN("debug", "nidlist", "1@gni 10.0.0.[2-8/2]@tcp", "10.0.0.4@tcp"),
                    " matches ");
    ASSERT_CONTAINS(RUN("debug", "nidlist", "10.0.0.[2-8/2]@tcp", "10.0.0.5@tcp"),
                    "does not match");
    ENDS(1, "is not a range", "debug", "nidlist", "10.0.0.[2@tcp");
    ENDS(1, "follows from discovery", "peer", "set", "--all", "--state", "1");
    ENDS(1, "no CPU partitions", "cpt-of-nid", ETH0);
    ENDS(2, "run the show commands", "import", "--show");
}

static const char *file_of(const char *text)
{
    return scratch_write("file", text, strlen(text));
}

static const char *peer_nids(const char *nid)
{
    json_t *all = SHOW("peer/0/peer ni", "peer", "show", "--nid", nid);
    const char *list = "";

    for (size_t i = 0; i < json_array_size(all); i++)
        list = text_of("%s%s%s", list, i ? " " : "", text_at(json_array_get(all, i), "nid"));
    return list;
}

Test(lnetctl, the_node_shows_itself_as_one_peer)
{
    start();
    RUN("net", "add", "--net", "tcp", "--if", "eth0,eth1");
    RUN("net", "add", "--net", "tcp1", "--if", "eth0");
    cr_expect_str_eq(peer_nids(ETH1), ETH0 " " ETH1 " " ETH0 "1");
    cr_expect_str_empty(RUN("peer", "show"));
    cr_expect_str_eq(RUN("which_nid", ETH1, ETH0), ETH1 "\n");
    cr_expect_str_eq(RUN("which_nid", ETH0, ETH1), ETH0 "\n");

    RUN("discover", ETH1);
    cr_expect_eq(json_array_size(SHOW("peer list", "peer", "list")), 1);
    RUN("ping", ETH1, ETH0 "1");
    cr_expect_eq(json_array_size(SHOW("peer list", "peer", "list")), 1);
    cr_expect(json_is_true(SHOW("peer/0/Multi-Rail", "peer", "show")));
    RUN("net", "del", "--net", "tcp");
    cr_expect_str_eq(peer_nids(ETH0 "1"), ETH0 "1");
}

Test(lnetctl, a_locked_primary_nid_goes_only_by_force)
{
    start();
    RUN("peer", "add", "--prim_nid", "1@gni", "--nid", "1@kfi,2@gni", "--lock_prim");
    RUN("peer", "add", "--prim_nid", "1@gni", "--nid", "3@gni");
    cr_expect_str_eq(peer_nids("1@gni"), "1@gni 2@gni 3@gni 1@kfi");
    cr_expect(json_integer_value(SHOW("peer/0/peer state", "peer", "show", "-v", "3")) >> 20 & 1);
    ENDS(0, "--force", "peer", "del", "--prim_nid", "1@gni");
    cr_expect_str_eq(peer_nids("1@gni"), "1@gni");
    RUN("peer", "del", "--prim_nid", "1@gni", "--force");
    cr_expect_str_empty(RUN("peer", "show"));
}

static int64_t own_health(size_t index)
{
    return number_at(json_at(ctl_json(node, WORDS("net", "show", "-v", "2")),
                             text_of("net/1/local NI(s)/%zu", index)),
                     "health stats/health value");
}

Test(lnetctl, health_can_be_set_and_recovers)
{
    struct daemon *far = node_start((struct node){.interfaces = WORDS(tcp_at(3), tcp_at(4))});
    const char *sick = node_nid(far, 0);

    node = node_start((struct node){.interfaces = WORDS(tcp_at(1), tcp_at(2))});
    RUN("discover", sick);
    RUN("set", "health_sensitivity", "0");
    RUN("peer", "set", "--nid", sick, "--health", "500");
    RUN("net", "set", "--nid", node_nid(node, 0), "--health", "0");
    cr_expect_str_eq(text_at(node_interface(node, 0), "status"), "down");
    AWAIT(node_peer_ni(far, node_nid(node, 0)) &&
          strcmp(text_at(node_peer_ni(far, node_nid(node, 0)), "state"), "down") == 0);

    struct flow *flow = flow_run((struct flow_options){node, far, .count = 20, .small = true});
    cr_expect_eq(tally_of(flow->targets, node_nid(far, 1)), 20);
    cr_expect_eq(tally_of(flow->sources, node_nid(node, 1)), 20);
    cr_expect_eq(node_health_of(node, sick), 500);
    cr_expect_eq(own_health(0), 0);
    cr_expect_eq(own_health(1), 1000);

    RUN("peer", "set", "--all", "--health", "1000");
    RUN("net", "set", "--all", "--health", "1000");
    cr_expect_eq(node_health_of(node, sick), 1000);
    cr_expect_str_eq(text_at(node_interface(node, 0), "status"), "up");

    RUN("set", "health_sensitivity", "100");
    RUN("peer", "set", "--all", "--health", "800");
    RUN("net", "set", "--net", "tcp", "--health", "0");
    AWAIT(node_health_of(node, sick) == 1000 && own_health(0) == 1000 && own_health(1) == 1000);
    ENDS(1, "no such interface", "net", "set", "--nid", sick, "--health", "0");
    ENDS(1, "no peer", "peer", "set", "--nid", "1@gni", "--health", "0");
    ENDS(2, "either --nid NID or --all", "peer", "set", "--health", "0");
}

Test(lnetctl, tcp_has_a_type_of_service_and_a_time_out)
{
    start();
    load("options lnet networks=tcp(eth0)\noptions ksocklnd sock_timeout=65 tos=0x68");
    cr_expect_eq(number_at(node_interface(node, 0), "lnd tunables/timeout"), 65);
    RUN("net", "add", "--nid", "2001:db8:40::5@tcp1", "--tos", "32");
    daemon_start((struct daemon_options){
        .yaml = "net: [{net type: tcp, interfaces: eth1}, {net type: tcp1, interfaces: '::1'}]"});
    RUN("ping", ETH1, "::1@tcp1");

    const char *sockets =
        process_output(process_run((struct command){.words = WORDS("ss", "--tcp", "--tos")}), NULL);
    ASSERT_CONTAINS(sockets, "tos:0x68");
    ASSERT_CONTAINS(sockets, "tclass:0x20");

    RUN("net", "set", "--net", "tcp", "--lnd-timeout", "0");
    cr_expect_eq(number_at(node_interface(node, 0), "lnd tunables/timeout"),
                 json_integer_value(SHOW("global/lnd_timeout", "global", "show", "-v")));

    /* Nothing answers at that address, and its neighbour entry hides that. */
    process_expect(
        process_run((struct command){.words = WORDS("ip", "neighbour", "add", "10.40.0.6", "lladdr",
                                                    "2:0:0:0:0:6", "dev", "eth0")}),
        0);
    RUN("net", "set", "--net", "tcp", "--lnd-timeout", "1");

    struct process *ping = ctl_run(node, WORDS("ping", "--timeout", "20", "10.40.0.6@tcp"));
    ASSERT_CONTAINS(process_output(ping, NULL), text_of("errno: %d", -EHOSTUNREACH));
}

Test(lnetctl, a_file_can_ping_and_discover)
{
    start();
    RUN("net", "add", "--net", "tcp", "--if", "eth0,eth1");

    const char *output =
        RUN("import", "--exec",
            file_of("ping: {source: " ETH0 ", timeout: 9000, nids: {0: " ETH0 "}}\n"
                    "discover: {nids: [" ETH1 "]}"));
    ASSERT_CONTAINS(output, "ping:\n- primary nid: " ETH0);
    ASSERT_CONTAINS(output, "discover:\n- primary nid: " ETH0);
    ENDS(1, "failed to ping 1@gni", "import", "-e", file_of("ping: {nids: 1@gni}"));
    ENDS(1, ":1: invalid key 'net'", "import", "-e", file_of("net: []"));
    cr_expect_str_empty(RUN("import", "-e", file_of("")));
    ENDS(0, "is empty", "import", file_of(""));
}

Test(lnetctl, words_and_numbers_are_read_as_there)
{
    start();
    RUN("net", "add", "--ne", "tcp", "--if", "eth0", "--co", "2", "--credits", "0");
    cr_expect_eq(number_at(node_interface(node, 0), "tunables/credits"), 4096);
    RUN("ping", "12345-" ETH0);
    RUN("route", "add", "--ne", "gni", "--gate", "10.40.0.9@tcp", "--pri", "010");
    cr_expect_str_eq(routes(), "gni -1 10.40.0.9@tcp:8;");
    ASSERT_CONTAINS(RUN("net", "show", "--ver"), "conns_per_peer: 2");
    RUN("net", "set", "--net", "tcp", "--lnd-timeout", "070", "--health", "1000");
    cr_expect_eq(number_at(node_interface(node, 0), "lnd tunables/timeout"), 70);
    RUN("fault", "delay", "add", "-s", "1@gni", "-d", "2@gni", "-r", "1", "-l", "010");
    ASSERT_CONTAINS(RUN("fault", "delay", "show"), "latency: 8");
    ENDS(1, "can mean octal", "peer", "add", "--prim_nid", "1@gni", "--nid", "[010-012]@gni");
    RUN("peer", "add", "--prim_nid", "1@gni", "--nid", "[02-03]@gni,2001:0db8::0010@tcp");

    ENDS(0, "ignoring", "set", "response_tracking", "0x1");
    ASSERT_CONTAINS(RUN("export"), "response_tracking: 1");
    cr_expect_eq(json_integer_value(SHOW("global/response_tracking", "global", "show")), 1);
    ENDS(1, "invalid value '4'", "set", "response_tracking", "4");
    RUN("set", "routing", "0x1");
    cr_expect(routes_for_others());
    ASSERT_CONTAINS(RUN("set", "help"), "KEY VALUE");
    cr_expect_str_eq(RUN("version"), RUN("--version"));
    cr_expect_str_eq(RUN("--list-commands"), RUN("help"));
}
