/* The commands that change a running daemon, and reloading. */
#include "lib/harness.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PORTAL 40
#define SETTINGS "efalnetd: {accept_port: 9988, accept: all}\n"

#define RUN(...) output_of(node, WORDS(__VA_ARGS__))
#define REFUSE(status, cause, ...) refuse(status, cause, WORDS(__VA_ARGS__))
#define SHOW(path, ...) json_at(ctl_json(node, WORDS(__VA_ARGS__)), path)

static struct daemon *node;

TestSuite(change, .fini = daemons_stop, .timeout = 120);

/* An entry of `net`. */
static const char *net(const char *type, unsigned host)
{
    return text_of("- {net type: %s, local NI(s): [{interfaces: {0: '%s%s'}}]}\n", type,
                   *type == 'e' ? "soft:" : "", loopback_address(host));
}

static const char *both_nets(unsigned host)
{
    return text_of(SETTINGS "net:\n%s%s", net("tcp", host), net("efa", host));
}

static struct daemon *start(const char *yaml)
{
    return daemon_start((struct daemon_options){.yaml = yaml});
}

static const char *file_of(const char *text)
{
    return scratch_write("lnet.conf", text, strlen(text));
}

static void rewrite_config(const char *text)
{
    cr_assert_eq(rename(file_of(text), node->config_path), 0);
}

static json_t *control(const char *command)
{
    return daemon_ask(node, command, "");
}

/* The configuration, and what the node has made of it. */
static char *state(void)
{
    json_t *all = json_pack("[O, O, O, O, O]", control("export"), control("net show"),
                            control("route show"), control("udsp show"), control("global show"));
    char *text = keep(json_dumps(all, 0), free);

    json_decref(all);
    return text;
}

/* It must say why in one line, and change nothing. */
static void refuse(int status, const char *cause, const char *const *words)
{
    const char *before = state();

    assert_ends(ctl_start(node, words), status, cause);
    cr_assert_str_eq(state(), before);
}

static size_t count_of(const char *command, const char *path)
{
    return json_array_size(json_at(control(command), path));
}

Test(change, interfaces_are_added_tuned_and_deleted)
{
    const char *pair = text_of("%s,%s", loopback_address(2), loopback_address(3));
    const char *soft = text_of("soft:%s", loopback_address(1));

    node = start(text_of(SETTINGS "net:\n%s", net("tcp", 1)));
    RUN("net", "add", "--net", "tcp0", "--if", pair, "--peer-credits", "16", "--peer-timeout", "0");
    RUN("net", "add", "--nid", far_nid(4));
    RUN("net", "add", "--net", "efa", "--if", soft);
    RUN("net", "set", "--nid", tcp_nid(3), "--conns-per-peer", "4");
    RUN("net", "set", "--all", "--credits", "99");

    json_t *nets = SHOW("net", "net", "show", "-v");
    cr_assert_eq(json_array_size(nets), 4);
    cr_assert_eq(number_at(nets, "1/local NI(s)/0/tunables/peer_credits"), 128);
    cr_assert_eq(number_at(nets, "1/local NI(s)/1/tunables/peer_timeout"), 0);
    cr_assert_eq(number_at(nets, "1/local NI(s)/1/lnd tunables/conns_per_peer"), 1);
    cr_assert_eq(number_at(nets, "1/local NI(s)/2/lnd tunables/conns_per_peer"), 4);
    cr_assert_eq(number_at(nets, "1/local NI(s)/2/tunables/peer_credits"), 16);
    cr_assert_eq(number_at(nets, "3/local NI(s)/0/tunables/credits"), 99);

    REFUSE(1, "already on the network efa", "net", "add", "--net", "efa", "--if", soft);
    REFUSE(1, "no_such_link", "net", "add", "--net", "tcp", "--if", "no_such_link");
    REFUSE(1, "must be o2ib or tcp or efa", "net", "add", "--net", "kfi", "--if", "cxi0");
    REFUSE(1, "no rule matches", "net", "add", "--ip2net", "tcp2(lo) 0.0.0.*");
    REFUSE(2, "--net tcp --if eth0", "net", "add", "--net", "tcp");
    REFUSE(1, "credits: invalid value '0'", "net", "set", "--net", "tcp", "--credits", "0");
    REFUSE(2, "name a value", "net", "set", "--all");
    REFUSE(1, "no such network", "net", "del", "--net", "tcp9");
    REFUSE(1, "no such interface", "net", "del", "--net", "tcp", "--if", loopback_address(4));

    RUN("net", "del", "--nid", daemon_nid_text(node, "efa"));
    RUN("net", "del", "--net", "tcp1");
    RUN("net", "del", "--net", "tcp", "--if", pair);
    cr_assert(count_of("net show", "net") == 2 && count_of("net show", "net/1/local NI(s)") == 1);
    RUN("net", "add", "--net", "efa", "--if", soft); /* its port is free again */
}

Test(change, peers_are_added_listed_and_deleted)
{
    node = start(both_nets(1));
    RUN("peer", "add", "--prim_nid", "127.0.0.1@tcp5", "--nid", "127.0.1.[2-6/2]@tcp5");
    RUN("peer", "add", "--prim_nid", "127.0.0.1@tcp5", "--nid", "1.1.1.1@efa5");
    RUN("peer", "add", "--nid", "127.0.0.9@tcp5", "--non_mr");
    cr_assert_str_eq(RUN("peer", "list"),
                     "peer list:\n-     nid: 127.0.0.1@tcp5\n-     nid: 127.0.0.9@tcp5\n");
    cr_assert_eq(count_of("peer show", "peer/0/peer ni"), 5);
    cr_assert(json_is_false(json_at(control("peer show"), "peer/1/Multi-Rail")));

    REFUSE(1, "belongs to the peer 127.0.0.9@tcp5", "peer", "add", "--prim_nid", "127.0.0.1@tcp5",
           "--nid", "127.0.0.[7-9]@tcp5");
    REFUSE(1, "at most 128 NIDs", "peer", "add", "--nid", "127.0.2.*@tcp5");
    REFUSE(1, "reversed", "peer", "add", "--nid", "127.0.2.[9-1]@tcp5");
    REFUSE(1, "no peer has this NID", "peer", "del", "--prim_nid", "127.0.0.2@tcp5");
    REFUSE(1, "does not have the NID 127.0.1.3@tcp5", "peer", "del", "--prim_nid", "127.0.0.1@tcp5",
           "--nid", "127.0.1.[2-4]@tcp5");
    REFUSE(1, "does not have the NID 127.0.0.9@tcp5", "peer", "del", "--prim_nid", "127.0.0.1@tcp5",
           "--nid", "127.0.0.9@tcp5");
    REFUSE(2, "unexpected 'all'", "peer", "list", "all");

    RUN("peer", "del", "--prim_nid", "127.0.0.1@tcp5", "--nid", "127.0.1.[2,6]@tcp5");
    cr_assert_eq(count_of("peer show", "peer/0/peer ni"), 3);
    RUN("peer", "del", "--prim_nid", "127.0.0.1@tcp5");
    cr_assert_str_eq(RUN("peer", "list"), "peer list:\n-     nid: 127.0.0.9@tcp5\n");
}

Test(change, an_import_changes_a_peer_that_is_there)
{
    node = start(text_of("%speer: [{primary nid: 127.0.0.1@tcp5}]", both_nets(1)));
    RUN("import", file_of("peer: [{primary nid: 127.0.0.1@tcp5, Multi-Rail: false}]"));
    cr_assert(json_is_false(json_at(control("peer show"), "peer/0/Multi-Rail")));
}

Test(change, a_listed_peer_is_ignored_only_while_it_is_this_node)
{
    node = start(text_of("%s%speer: [{primary nid: %s}]", both_nets(1), net("tcp", 2), tcp_nid(2)));
    cr_assert_eq(count_of("peer list", "peer list"), 0);
    RUN("net", "del", "--nid", tcp_nid(2));
    cr_assert_str_eq(text_at(control("peer list"), "peer list/0/nid"), tcp_nid(2));
}

Test(change, a_new_software_device_takes_the_lowest_free_place)
{
    node = start(text_of("%s%s", both_nets(1), net("efa", 2)));
    RUN("net", "del", "--nid", daemon_nid_text(node, "efa"));
    RUN("import", file_of(text_of("net:\n%s%s", net("efa", 3), net("efa", 4))));

    json_t *nis = json_at(control("net show"), "net/2/local NI(s)");
    ASSERT_CONTAINS(text_at(nis, "0/nid"), ".1@efa");
    ASSERT_CONTAINS(text_at(nis, "1/nid"), ".0@efa");
    ASSERT_CONTAINS(text_at(nis, "2/nid"), ".2@efa");
}

Test(change, a_peer_is_discovered_and_forgotten)
{
    const char *efa = daemon_nid_text(start(both_nets(2)), "efa");
    const char *address = loopback_address(2);
    const char *range = text_of("%.*s[2-3]@tcp", (int)strlen(address) - 1, address);

    node = start(both_nets(1));
    cr_assert_str_eq(RUN("discover", tcp_nid(2)),
                     text_of("discover:\n- primary nid: %s\n  Multi-Rail: true\n  peer_ni:\n"
                             "  - nid: %s\n  - nid: %s\n",
                             tcp_nid(2), tcp_nid(2), efa));
    REFUSE(1, "whose primary NID is", "peer", "del", "--prim_nid", efa);
    /* Its push, which would list the NID again, may still be on the way. */
    AWAIT(ctl_run(node, WORDS("peer", "del", "--prim_nid", tcp_nid(2), "--nid", efa))->ended &&
          count_of("peer show", "peer/0/peer ni") == 1);
    AWAIT(ctl_run(node, WORDS("peer", "del", "--prim_nid", tcp_nid(2)))->ended &&
          count_of("peer list", "peer list") == 0);

    for (const char *const *command = WORDS("discover", "ping"); *command; command++) {
        struct process *both = process_expect(ctl_start(node, WORDS("--json", *command, range)), 1);
        json_t *tree = json_parse(process_output(both, NULL));

        cr_assert_str_eq(text_at(json_at(tree, *command), "0/peer_ni/1/nid"), efa);
        ASSERT_CONTAINS(text_at(tree, "manage/0/descr"),
                        text_of("failed to %s %s: ", *command, tcp_nid(3)));
    }
    REFUSE(2, "more than 1024 NIDs", "discover", "127.*.*.*@tcp");
}

Test(change, routes_and_rules_are_added_and_deleted)
{
    const char *gateways = text_of("%s,%s", tcp_nid(8), tcp_nid(9));

    node = start(both_nets(1));
    RUN("route", "add", "--net", "o2ib", "--gateway", gateways, "--hop-count", "2", "-p", "0");
    RUN("route", "add", "--net", "gni", "--gateway", tcp_nid(9), "--priority", "7");
    json_t *routes = SHOW("route", "route", "show", "-v");
    cr_assert(number_at(routes, "1/hop") == 2 && number_at(routes, "2/priority") == 7);
    REFUSE(1, "already there", "route", "add", "--net", "gni", "--gateway", tcp_nid(9));
    REFUSE(1, "is this node", "route", "add", "--net", "kfi", "--gateway", tcp_nid(1));
    REFUSE(1, "hop: cannot use '0'", "route", "add", "-n", "kfi", "-g", tcp_nid(9), "--hop", "0");
    REFUSE(1, "there is none to gni", "route", "del", "--net", "gni", "--gateway", tcp_nid(8));
    RUN("route", "del", "--net", "o2ib", "--gateway", gateways);
    cr_assert_eq(count_of("route show", "route"), 1);
    RUN("net", "del", "--net", "tcp");
    cr_assert_eq(count_of("route show", "route"), 0);

    RUN("udsp", "add", "--src", "tcp0", "--priority", "5");
    RUN("udsp", "add", "--dst", "10.0.[1-4].*@tcp", "--priority", "1", "--idx", "0");
    RUN("udsp", "add", "--src", "tcp", "--priority", "0");
    cr_assert_eq(count_of("udsp show", "udsp"), 2);
    cr_assert_eq(number_at(control("udsp show"), "udsp/1/action/priority"), 0);
    REFUSE(1, "'priority'", "udsp", "add", "--src", "efa");
    REFUSE(1, "no such rule", "udsp", "del", "--idx", "2");
    REFUSE(2, "--idx N or --all", "udsp", "del");
    RUN("udsp", "del", "--idx", "0");
    cr_assert_str_eq(text_at(control("udsp show"), "udsp/0/src"), "tcp0");
    RUN("udsp", "del", "--all");
    cr_assert_eq(count_of("udsp show", "udsp"), 0);
}

Test(change, settings_are_set_and_shown)
{
    node = start(both_nets(1));
    RUN("set", "retry_count", "0");
    RUN("set", "transaction_timeout", "21");
    RUN("set", "user_limits.entries", "0");
    RUN("set", "tcp_fallback", "off");

    const char *shown = RUN("global", "show");
    ASSERT_CONTAINS(shown, "global:\n    numa_range: 0\n");
    ASSERT_CONTAINS(shown, "    retry_count: 0\n    transaction_timeout: 21\n");
    ASSERT_CONTAINS(shown, "    lnd_timeout: 20\n"); /* which the node derives */
    cr_assert_eq(number_at(control("export"), "efalnetd/user_limits/entries"), 0);
    cr_assert(json_is_false(json_at(control("export"), "efalnetd/tcp_fallback")));

    REFUSE(0, "only the kernel has a use for: numa_range", "set", "numa_range", "5");
    REFUSE(1, "efalnetctl: retry_count: invalid value '256'", "set", "retry_count", "256");
    REFUSE(1, "did you mean 'discovery'?", "set", "discovry", "0");
    REFUSE(1, "enable", "set", "routing", "4");
    REFUSE(1, "'workers' takes a restart", "set", "workers", "2");
    REFUSE(1, "'nids' takes a restart", "set", "nids", "large");
    REFUSE(2, "unexpected", "global", "show", "more");
}

static const char *everything(void)
{
    return text_of("%speer: [{primary nid: 127.0.0.1@tcp5, peer ni: [{nid: '2001:db8::1@efa5'}]}]\n"
                   "route: [{net: o2ib, gateway: %s, hop: 3}]\n"
                   "udsp: [{dst: '*@tcp', priority: 2}, {src: efa, priority: 0, idx: 0}]\n"
                   "global: {retry_count: 0, discovery: 0}\n",
                   both_nets(1), tcp_nid(9));
}

Test(change, an_export_imports_and_loads_to_the_same_state)
{
    const char *saved = scratch_path("saved.yaml");

    node = start(everything());
    const char *full = state();
    cr_assert_str_empty(RUN("export", saved));
    cr_assert_str_eq(file_read(saved, NULL), RUN("export"));
    cr_assert(strstr(RUN("export"), tcp_nid(1)) && !strstr(RUN("export", "--backup"), tcp_nid(1)));
    REFUSE(1, "cannot write", "export", scratch_path("nowhere/saved.yaml"));

    for (int i = 0; i < 2; i++) {
        RUN("import", "--del", saved);
        cr_assert(count_of("net show", "net") == 1 && count_of("udsp show", "udsp") == 0);
        cr_assert_eq(json_object_size(control("export")), 3); /* net, global and efalnetd */
    }
    for (int i = 0; i < 2; i++) {
        RUN("import", saved);
        cr_assert_str_eq(state(), full);
    }
    rewrite_config(file_read(saved, NULL));
    daemon_restart(node);
    cr_assert_str_eq(state(), full);
}

Test(change, what_the_show_commands_print_imports)
{
    node = start(everything());
    const char *before = state();
    const char *shown =
        text_of("%s%s%s%s%s", RUN("net", "show", "-v", "4"), RUN("route", "show", "-v"),
                RUN("udsp", "show"), RUN("global", "show"), RUN("stats", "show"));

    REFUSE(0, "lnet.conf: ignoring what only the kernel", "import", file_of(shown));
    RUN("import", file_of(RUN("peer", "show", "--nid", "127.0.0.1@tcp5", "-v", "4")));
    cr_assert_str_eq(state(), before);
}

Test(change, the_form_of_nids_outlasts_a_new_network)
{
    node = start(text_of(SETTINGS "net:\n%s", net("efa", 1)));
    RUN("net", "add", "--net", "tcp", "--if", loopback_address(1));

    const char *before = state();
    rewrite_config(RUN("export", "--backup"));
    daemon_restart(node);
    cr_assert_str_eq(state(), before);
}

Test(change, an_export_keeps_the_primary_nid)
{
    node = start(text_of(SETTINGS "net:\n%s%s", net("tcp", 1), net("tcp1", 2)));
    RUN("net", "add", "--net", "tcp", "--if", loopback_address(3));
    RUN("net", "del", "--net", "tcp", "--if", loopback_address(1));
    const char *primary = text_at(control("status"), "status/primary nid");

    cr_assert_str_eq(primary, daemon_nid_text(node, "tcp1"));
    rewrite_config(RUN("export", "--backup"));
    daemon_restart(node);
    cr_assert_str_eq(text_at(control("status"), "status/primary nid"), primary);
    cr_assert_str_eq(daemon_nid_text(node, "tcp"), tcp_nid(3));
}

Test(change, an_import_is_all_or_nothing)
{
    const char *good = text_of("global: {retry_count: 9}\nudsp: [{src: tcp, priority: 1}]\n"
                               "peer: [{primary nid: 127.0.0.1@tcp5}]\nnet:\n%s",
                               net("tcp1", 3));
    static const char wide[] = "\xff\xfeg\0l\0o\0b\0a\0l\0:\0 \0"
                               "7\0";

    start(both_nets(2));
    node = start(both_nets(1));
    REFUSE(1, "is taken", "import", file_of(text_of("%s%s", good, net("efa", 2))));
    REFUSE(1, "is this node", "import",
           file_of(text_of("%sroute: [{net: gni, gateway: %s}]", good, tcp_nid(1))));
    REFUSE(1, "lnet.conf:6: hop: invalid value '256'", "import",
           file_of(text_of("%sroute: [{net: gni, gateway: %s, hop: 256}]", good, tcp_nid(9))));
    REFUSE(1, ":1: global: cannot use '7'", "import", scratch_write("wide", wide, sizeof wide - 1));
    REFUSE(1, "11 MiB", "import", "/dev/zero");
    REFUSE(2, "only one of", "import", "--add", "--del");
    cr_assert_eq(count_of("peer list", "peer list"), 0);
    REFUSE(0, "is empty", "import"); /* of nothing */
    RUN("import", "--add", file_of(good));
    cr_assert(count_of("net show", "net") == 4 && count_of("peer list", "peer list") == 1);
}

Test(change, a_reload_moves_an_interface_or_puts_it_back)
{
    const char *moved = text_of(SETTINGS "net:\n%s%s", net("tcp", 1), net("efa1", 1));

    start(both_nets(2));
    node = start(both_nets(1));
    const char *nid = daemon_nid_text(node, "efa");

    rewrite_config(text_of("%s%s", moved, net("efa", 2)));
    process_expect(ctl_start(node, WORDS("reload")), 1);
    cr_assert_eq(count_of("net show", "net"), 3);
    cr_assert_str_eq(daemon_nid_text(node, "efa"), nid);

    rewrite_config(text_of("%sglobal: {retry_cuont: 1}", moved));
    REFUSE(1, ".yaml:5: global: invalid key 'retry_cuont'", "reload");
    rewrite_config(text_of("net:\n%s", net("tcp", 1)));
    REFUSE(1, "'accept_port' takes a restart", "reload");
    cr_assert_eq(unlink(node->config_path), 0);
    REFUSE(1, "No such file", "reload");
    cr_assert_eq(symlink("/dev/null", node->config_path), 0);
    REFUSE(1, "is not a regular file", "reload");

    rewrite_config(moved);
    kill(node->process->pid, SIGHUP);
    process_await(node->process, "reloaded");
    cr_assert_str_eq(daemon_nid_text(node, "efa1"), text_of("%s1", nid));
}

/* The daemon's next look-up of a group waits until the returned descriptor is closed. */
static int stall_groups(const char *path)
{
    int lease = open(path, O_RDWR | O_CLOEXEC);

    signal(SIGIO, SIG_IGN);
    cr_assert_eq(fcntl(lease, F_SETLEASE, F_WRLCK), 0);
    return lease;
}

Test(change, a_slow_name_service_delays_only_the_changes)
{
    const char *groups = scratch_write("group", "operators:x:77:\n", 16);
    const char *mount = text_of("mount --bind %s /etc/group && exec \"$@\"", groups);

    skip_without_namespaces();
    node = daemon_start((struct daemon_options){
        .yaml = both_nets(1), .prefix = WORDS("unshare", "-rm", "sh", "-c", mount, "sh")});
    rewrite_config(text_of("%sefalnetd: {admin_group: operators}", both_nets(1)));
    int lease = stall_groups(groups);
    struct process *reload = ctl_start(node, WORDS("reload"));

    AWAIT(fcntl(lease, F_GETLEASE) != F_WRLCK);
    struct process *next = ctl_start(node, WORDS("set", "retry_count", "1"));

    cr_assert_str_eq(text_at(control("export"), "efalnetd/admin_group"), "none");
    close(lease);
    process_expect(reload, 0);
    process_expect(next, 0);
    cr_assert_str_eq(text_at(control("export"), "efalnetd/admin_group"), "operators");
    cr_assert_eq(number_at(control("export"), "global/retry_count"), 1);

    lease = stall_groups(groups);
    kill(node->process->pid, SIGHUP);
    AWAIT(fcntl(lease, F_GETLEASE) != F_WRLCK);
    daemon_stop(node);
    cr_assert_eq(occurrences(daemon_log(node), "reloaded"), 1);
}

static const char *epoch_of_efa(void)
{
    return text_at(SHOW("conn/0", "conn", "show", "--net", "efa"), "local epoch");
}

Test(change, traffic_goes_on_through_reloads)
{
    struct daemon *far = start(both_nets(2));
    struct efalnet_nid nid = daemon_nid(far, "efa");
    const size_t size = 100000;
    uint8_t *data = memset(zeroed(size), 7, size);
    uint8_t *got = zeroed(size);
    struct efalnet_offer *offer;

    node = start(both_nets(1));
    struct efalnet *client = daemon_open(node);
    MUST(efalnet_offer_open(daemon_open(far), PORTAL, 1, data, size, &offer));
    MUST(efalnet_get(client, &nid, PORTAL, 1, 0, got, size));
    const char *epoch = epoch_of_efa();

    for (int round = 0; round < 6; round++) {
        rewrite_config(round % 2 ? both_nets(1)
                                 : text_of("%s%s%sglobal: {retry_count: 0}\n", both_nets(1),
                                           net("tcp1", 3), net("efa1", 3)));
        struct process *reload = ctl_start(node, WORDS("reload"));
        do {
            memset(got, 0, size);
            MUST(efalnet_get(client, &nid, PORTAL, 1, 0, got, size));
            cr_assert_arr_eq(got, data, size);
        } while (!process_has_ended(reload));
        process_expect(reload, 0);
        cr_assert_eq(count_of("net show", "net"), round % 2 ? 3 : 5);
    }
    cr_assert_str_eq(epoch_of_efa(), epoch);
    cr_assert_eq(number_at(control("stats show"), "statistics/resend_count"), 0);
}

Test(change, a_missing_interface_is_listed_and_survives_changes)
{
    node = start(text_of("%s- {net type: tcp1, interfaces: no_such_link}\n", both_nets(1)));
    RUN("set", "retry_count", "1");
    RUN("reload");
    cr_assert_eq(number_at(control("global show"), "global/retry_count"), 2);

    json_t *missing = json_at(control("net missing"), "missing");
    cr_assert_eq(json_array_size(missing), 1);
    cr_assert_str_eq(text_at(missing, "0/net"), "tcp1");
    cr_assert_str_eq(text_at(missing, "0/interface"), "no_such_link");
    ASSERT_CONTAINS(text_at(missing, "0/cause"), "no_such_link");
    RUN("net", "del", "--net", "tcp1");
    cr_assert_eq(count_of("net missing", "missing"), 0);
}

Test(change, a_kernels_setting_is_noted_once)
{
    node = start(text_of("%sglobal: {numa_range: 1}\n", both_nets(1)));
    RUN("reload");

    cr_assert_eq(occurrences(daemon_log(node), "numa_range"), 1);
}

Test(change, thousands_of_peers_come_and_go_at_once)
{
    const char *path = scratch_path("peers.yaml");
    FILE *file = fopen(path, "w");

    fputs("peer:\n", file);
    for (int i = 0; i < 5000; i++)
        fprintf(file, "- {primary nid: %d@gni, peer ni: [{nid: %d@gni}, {nid: %d@kfi}]}\n", i, i,
                i);
    fclose(file);
    node = start(both_nets(1));
    RUN("import", path);
    cr_assert_eq(count_of("peer list", "peer list"), 5000);
    RUN("import", "--del", path);
    cr_assert_eq(count_of("peer list", "peer list"), 0);
}

Test(change, each_command_has_the_short_options_of_lnetctl)
{
    node = start(both_nets(1));
    RUN("net", "add", "-n", "tcp1", "-i", loopback_address(2), "-c", "8", "-m", "2", "-r", "64");
    cr_assert_eq(number_at(control("export"), "net/2/local NI(s)/0/tunables/peer_credits"), 8);
    cr_assert_eq(number_at(control("export"), "net/2/local NI(s)/0/lnd tunables/conns_per_peer"),
                 2);
    RUN("peer", "add", "-k", tcp_nid(3), "-n", tcp_nid(4));
    cr_assert_eq(count_of("export", "peer/0/peer ni"), 2);
    RUN("peer", "del", "-k", tcp_nid(3), "-n", tcp_nid(4));
    cr_assert_eq(count_of("export", "peer/0/peer ni"), 1);
    RUN("udsp", "add", "-s", "tcp", "-d", "tcp", "-p", "1", "-i", "0");
    RUN("udsp", "del", "-a");
    cr_assert_eq(count_of("udsp show", "udsp"), 0);
    RUN("ping", "-s", tcp_nid(1), "-t", "30", tcp_nid(1));
}

Test(change, slips_are_named)
{
    node = start(both_nets(1));
    REFUSE(2, "give --if once", "net", "add", "--net", "tcp1", "--if", loopback_address(2), "--if",
           loopback_address(3));
    REFUSE(2, "'net shwo' is not a command", "net", "shwo");
    REFUSE(1, "is this node", "peer", "add", "--prim_nid", tcp_nid(3), "--nid",
           text_of("%s,%s", tcp_nid(4), tcp_nid(1)));
    REFUSE(0, "nothing to do", "lnet", "configure");

    const char *gone = tcp_nid(2);
    process_expect(ctl_start(node, WORDS("ping", "--timeout", "0.1", gone)), 1);
    ASSERT_CONTAINS(process_output(ctl_run(node, WORDS("peer", "path", gone)), NULL),
                    "may find better paths");

    RUN("net", "del", "--net", "efa");
    RUN("net", "del", "--net", "tcp");
    cr_assert_str_eq(json_string_value(SHOW("status/attention/0/kind", "status")), "no-interface");
}

Test(change, an_export_keeps_one_worker_where_the_default_is_more)
{
    node = start("net: [{net type: efa, interfaces: [absent_0, absent_1]}]\n"
                 "efalnetd: {workers: 1, cpus: [0, 0]}");
    cr_assert_eq(number_at(control("export"), "efalnetd/workers"), 1);
    RUN("net", "del", "--net", "efa", "--if", "absent_1");
    cr_assert_null(json_object_get(json_at(control("export"), "efalnetd"), "workers"));
}

Test(change, an_export_replaces_its_file_whole_or_not_at_all)
{
    const char *path = file_of("old\n");
    const char *link = scratch_path("link");
    struct stat status;

    node = start(both_nets(1));
    process_expect(
        process_start((struct command){
            .prefix = WORDS("sh", "-c", "trap '' XFSZ; ulimit -f 0; exec \"$@\"", "sh"),
            .words = WORDS(efalnetctl_path, "--socket", node->socket_path, "export", path)}),
        1);
    cr_assert_str_eq(file_read(path, NULL), "old\n");
    REFUSE(1, "cannot write to /dev/full", "export", "/dev/full");

    cr_assert(chmod(path, 0640) == 0 && symlink(path, link) == 0);
    RUN("export", link);
    cr_assert_str_eq(file_read(path, NULL), RUN("export"));
    cr_assert(stat(path, &status) == 0 && (status.st_mode & ACCESSPERMS) == 0640);
}

Test(change, status_shows_a_failed_reload_until_one_succeeds)
{
    node = start(both_nets(1));
    rewrite_config("net: []\nglobal: {retry_count: many}");
    REFUSE(1, "invalid value 'many'", "reload");
    ASSERT_CONTAINS(RUN("status"), "failed to reload: 1; see 'reload'\n"
                                   "    line 2: retry_count: invalid value 'many'");
    RUN("set", "retry_count", "1");
    cr_assert_str_eq(json_string_value(SHOW("status/attention/0/kind", "status")), "reload-failed");
    rewrite_config(both_nets(1));
    RUN("reload");
    ASSERT_CONTAINS(RUN("status"), "Nothing needs attention");
}
