#include "config/document.h"
#include "config/export.h"
#include "config/nid_range.h"
#include "lnet/lnd_list.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define NET(type, name) "- {net type: " type ", local NI(s): [{interfaces: {0: '" name "'}}]}\n"
#define NI(more) "net:\n- net type: tcp\n  " more "\n  local NI(s): [{interfaces: eth0}]\n"
#define PEER_NI(nid) "peer: [{primary nid: 1.1.1.1, peer ni: [{nid: '" nid "'}]}]"
#define TCP "net:\n" NET("tcp", "eth0")

enum {
    NIDS_AUTO,
    NIDS_SMALL
};

#define setting(key) config_lnd_setting(&config, key)

static struct config config;
static struct error error;

static void release(void)
{
    config_free(&config);
}

TestSuite(config, .fini = release);

static int load(const char *text)
{
    int file = memfd_create("config", 0);
    char path[32];

    cr_assert_eq(write(file, text, strlen(text)), (ssize_t)strlen(text));
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    config_free(&config);
    error.text[0] = '\0';

    int status = config_load(path, &config, &error);
    close(file);
    return status;
}

static void accept_text(const char *text)
{
    cr_assert_eq(load(text), 0, "%s", error.text);
}

static void accept_file(const char *path)
{
    cr_assert_eq(config_load(path, &config, &error), 0, "%s", error.text);
}

static void expect_refusal(const char *text, const char *message)
{
    cr_expect_lt(load(text), 0, "accepted in spite of: %s", message);
    cr_expect(strstr(error.text, message), "'%s' lacks '%s'", error.text, message);
    cr_expect(strstr(error.text, "/proc/self/fd/") == error.text && !strchr(error.text, '\n'));
}

/* `head`, and then `count` times `before`, a rising number and `after`. The caller frees it. */
static char *repeat(const char *head, const char *before, const char *after, int count)
{
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);

    fputs(head, out);
    for (int i = 0; i < count; i++)
        fprintf(out, "%s%d%s", before, i, after);
    fclose(out);
    return text;
}

static void expect_limit(const char *head, const char *before, const char *after, int limit,
                         const char *message)
{
    char *at_limit = repeat(head, before, after, limit);
    char *past_limit = repeat(head, before, after, limit + 1);

    accept_text(at_limit);
    expect_refusal(past_limit, message);
    free(at_limit);
    free(past_limit);
}

Test(config, an_empty_file_gives_the_defaults)
{
    const char *const texts[] = {"", "# nothing\n", "---\n", "net:\npeer: []\nglobal:\n---\n"};

    for (size_t i = 0; i < ARRAY_LENGTH(texts); i++) {
        accept_text(texts[i]);
        cr_assert(config.ni_count == 0 && config.peer_count == 0 && config.cpu_count == 0);
        cr_assert(config.transaction_timeout == 150 && config.retry_count == 2);
        cr_assert(config.health_sensitivity == 100 && config.recovery_interval == 1);
        cr_assert(config.discovery && setting("tcp_fallback") && !setting("accept"));
        cr_assert(config.workers == 1 && setting("accept_port") == 988);
        cr_assert(setting("nids") == NIDS_AUTO && !config.state_directory);
    }
}

Test(config, interfaces_are_read)
{
    accept_file(SOURCE_ROOT "/tests/unit/config/full.yaml");
    cr_assert_eq(config.ni_count, 3);

    const struct lnd_ni_config *tcp = &config.nis[1];
    const struct lnd_ni_config *efa = &config.nis[2];
    cr_assert_str_eq(config.nis[0].interface, "eth0");
    cr_assert_str_eq(tcp->interface, "127.0.0.2");
    cr_assert(tcp->net == net_make(NET_TYPE_TCP, 0) && tcp->tunables.lnd[0] == 4);
    cr_assert(tcp->tunables.peer_timeout == 180 && tcp->tunables.peer_credits == 128 &&
              tcp->tunables.credits == 4096);
    cr_assert_str_eq(efa->interface, "soft:127.0.0.2");
    cr_assert(efa->net == net_make(NET_TYPE_EFA, 1) && efa->tunables.lnd[0] == 0);
    cr_assert(efa->tunables.peer_timeout == 60 && efa->tunables.peer_credits == 32 &&
              efa->tunables.credits == 512);
}

Test(config, an_interface_can_serve_two_lnds)
{
    accept_text("net: [{net type: tcp, interfaces: a}, {net type: efa, interfaces: a}]");
    cr_assert_eq(config.ni_count, 2);
}

Test(config, peers_routes_and_rules_are_read)
{
    accept_file(SOURCE_ROOT "/tests/unit/config/full.yaml");
    cr_assert(config.peer_count == 2 && config.route_count == 2 && config.udsp_count == 2);

    cr_assert(config.peers[0].multi_rail && config.peers[0].nid_count == 2);
    cr_assert_str_eq(nid_text(&config.peers[0].nids[0]).text, "10.0.23.4@tcp");
    cr_assert_str_eq(nid_text(&config.peers[0].nids[1]).text, "23.4.79.0@efa1");
    cr_assert(!config.peers[1].multi_rail && config.peers[1].nid_count == 1);
    cr_assert_str_eq(nid_text(&config.peers[1].nids[0]).text, "10.0.0.9@tcp");

    cr_assert_str_eq(net_text(config.routes[0].net).text, "o2ib2");
    cr_assert_str_eq(nid_text(&config.routes[0].gateway).text, "10.0.0.254@tcp");
    cr_assert(config.routes[0].hops == 2 && config.routes[0].priority == 7);
    cr_assert(config.routes[1].hops == -1 && config.routes[1].priority == 0);

    cr_assert_str_eq(config.udsps[0].destination.text, "10.0.[1-4].*@tcp");
    cr_assert(!nid_pattern_is_set(&config.udsps[0].source) && config.udsps[0].priority == 1);
    cr_assert_str_eq(config.udsps[1].source.text, "efa*");
    cr_assert(!nid_pattern_is_set(&config.udsps[1].destination) && config.udsps[1].priority == 3);
}

static void expect_full_settings(void)
{
    cr_assert(config.transaction_timeout == 20 && config.retry_count == 0);
    cr_assert(config.health_sensitivity == 500 && config.recovery_interval == 5);
    cr_assert(!config.discovery && !setting("tcp_fallback") && setting("accept"));
    cr_assert(config.workers == 4 && setting("accept_port") == 9988);
    cr_assert(config.cpu_count == 2 && config.cpus[0] == 2 && config.cpus[1] == 3);
    cr_assert_eq(setting("nids"), NIDS_SMALL);
    cr_assert_str_eq(config.state_directory, "/srv/lnet");

    const struct server_policy *policy = &config.policy;
    cr_assert(policy->admin_group.is_set && policy->admin_group.id == 0);
    cr_assert(policy->lustre_group.is_set && policy->lustre_group.id == 0);
    cr_assert(policy->limits.connections == 0 && policy->limits.memory == UINT64_C(5) << 30);
    cr_assert(policy->limits.entries == 7 && policy->limits.operations == 9);

    const struct portal_reservation *reserved = policy->reserved_portals;
    cr_assert(reserved[40].kind == RESERVED_FOR_USER && reserved[40].id == 0);
    cr_assert(reserved[63].kind == RESERVED_FOR_GROUP && reserved[63].id == 7);
    cr_assert_eq(reserved[41].kind, NOT_RESERVED);
}

Test(config, settings_are_read)
{
    accept_file(SOURCE_ROOT "/tests/unit/config/full.yaml");
    expect_full_settings();
}

Test(config, a_kernels_export_is_taken_as_it_is)
{
    accept_file(SOURCE_ROOT "/tests/unit/config/lnetctl-export.yaml");
    cr_assert_eq(config.ni_count, 1);
    cr_assert_str_eq(config.nis[0].interface, "eth0");
    cr_assert(config.nis[0].tunables.peer_credits == 8 && config.nis[0].tunables.credits == 256);
    cr_assert_eq(config.peer_count, 2);
    cr_assert_str_eq(nid_text(&config.peers[0].nids[1]).text, "198.18.0.12@tcp");

    const char *noted = strstr(config.note, "CPT");
    cr_assert(noted && !strstr(noted + 1, "CPT") && strstr(config.note, "numa_range"));
    cr_assert(!strstr(config.note, "statistics") && !strstr(config.note, "retry_count"));
}

Test(config, a_kernel_routers_export_and_backup_are_taken_as_they_are)
{
    const char *const paths[] = {SOURCE_ROOT "/tests/unit/config/router-export.yaml",
                                 SOURCE_ROOT "/tests/unit/config/router-backup.yaml"};

    for (size_t i = 0; i < ARRAY_LENGTH(paths); i++) {
        accept_file(paths[i]);
        cr_assert(config.routing && config.ni_count == 2, "%s", paths[i]);
        cr_assert(strstr(config.note, "peer_buffer_credits") && strstr(config.note, "buffers"),
                  "%s", config.note);
    }
}

Test(config, only_a_file_without_networks_leaves_the_choice_to_the_daemon)
{
    accept_text("net:\nroute: [{net: o2ib, gateway: 1.1.1.1@tcp}]");
    cr_assert(config.finds_nis && !*config.note);
    accept_text("net: []");
    cr_assert(!config.finds_nis);
    accept_text("ip2nets: [{net-spec: tcp1, interfaces: [lo], ip-range: 127.*.*.1}]");
    cr_assert(!config.finds_nis && config.ni_count == 1 && net_number(config.nis[0].net) == 1);
    cr_assert_str_eq(config.nis[0].interface, "lo");
}

Test(config, odd_but_real_names_of_interfaces_are_taken)
{
    accept_text("net: [{net type: tcp, interfaces: [eth0.100, 'eth0:1', '::ffff:1.2.3.4', 7]}]");
    cr_assert_eq(config.ni_count, 4);
}

Test(config, a_range_stands_for_its_nids_in_order)
{
    static const char *const expected[] = {"2.1.0.2@tcp",    "2.1.0.6@tcp",     "2.3.0.2@tcp",
                                           "2.3.0.6@tcp",    "2001:db8::1@tcp", "3.3.3.3@efa1",
                                           "3.3.3.3@efa2",   "7@gni",           "9@gni",
                                           "4294967295@gni", "255@kfi1",        "256@kfi1"};

    accept_text(PEER_NI("2.[3,1].0.[2-7/4]@tcp,2001:db8::1@tcp 3.3.3.3@efa[1-2] "
                        "[4294967295,9,7-10/2]@gni,[0xff-0x100]@kfi1"));
    cr_assert_eq(config.peers[0].nid_count, 1 + ARRAY_LENGTH(expected));
    for (size_t i = 0; i < ARRAY_LENGTH(expected); i++)
        cr_expect_str_eq(nid_text(&config.peers[0].nids[1 + i]).text, expected[i]);
    accept_text(TCP "route: [{net: o2ib, gateway: '1.1.[1-4].*@tcp'}]");
    cr_assert_eq(config.route_count, NID_RANGE_MAX);
}

/* The caller frees it. */
static char *exported(void)
{
    json_t *tree = config_export(&config, 0, false);
    char *text = json_dumps(tree, 0);

    json_decref(tree);
    return text;
}

static int edit(enum config_action action, const char *text)
{
    const struct config_change change = {action, "text", text, strlen(text)};
    struct config changed;
    cr_assert_eq(config_copy(&config, &changed, &error), 0);
    int status = config_edit(&changed, &change, &error);

    if (status == 0) {
        config_free(&config);
        config = changed;
    }
    return status;
}

static void expect_export(const char *expected)
{
    char *text = exported();

    cr_expect_str_eq(text, expected);
    free(text);
}

Test(config, an_export_loads_imports_and_deletes_any_number_of_times)
{
    accept_file(SOURCE_ROOT "/tests/unit/config/full.yaml");
    const struct config before = config;
    char *text = exported();

    accept_text(text);
    cr_assert_arr_eq(config.nis, before.nis, sizeof before.nis);
    cr_assert(config.workers == 4 && config.cpu_count == 2 && setting("accept"));
    cr_assert(config.policy.limits.memory == before.policy.limits.memory && !*config.note);
    expect_full_settings();
    expect_export(text);
    for (int i = 0; i < 2; i++) {
        cr_assert_eq(edit(CONFIG_DELETE, text), 0, "%s", error.text);
        cr_assert_eq(config.ni_count + config.peer_count + config.route_count + config.udsp_count,
                     0);
        cr_assert(config.retry_count == 2 && config.discovery && config.policy.admin_group.is_set);
    }
    for (int i = 0; i < 2; i++) {
        cr_assert_eq(edit(CONFIG_ADD, text), 0, "%s", error.text);
        expect_export(text);
    }
    free(text);
}

Test(config, an_edit_is_checked_against_what_is_there)
{
    static const char *const cases[][2] = {
        {"net:\n" NET("efa2", "soft:127.0.0.2"),
         "text:2: interfaces: cannot use 'soft:127.0.0.2': it is already on the network efa1"},
        {"peer: [{primary nid: 23.4.79.0@efa1}]", "whose primary NID is 10.0.23.4@tcp"},
        {PEER_NI("10.0.0.9@tcp"), "belongs to the peer 10.0.0.9@tcp"},
        {"peer: [{primary nid: 10.0.0.9, peer ni: [{nid: 1.1.1.1}]}]", "needs 'Multi-Rail: true'"},
        {"net:\n" NET("tcp7", "eth7"), "a route leads to its network"},
    };

    accept_file(SOURCE_ROOT "/tests/unit/config/full.yaml");
    cr_assert_eq(edit(CONFIG_ADD, "route: [{net: tcp7, gateway: 1.1.1.1}]"), 0);
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        cr_expect_lt(edit(CONFIG_ADD, cases[i][0]), 0);
        cr_expect(strstr(error.text, cases[i][1]), "'%s' lacks '%s'", error.text, cases[i][1]);
    }
    cr_assert_lt(edit(CONFIG_DELETE, "udsp: [{idx: 0}]"), 0);
    cr_assert_eq(edit(CONFIG_ADD, "udsp: [{src: 'efa[0-65535]', priority: 0}]"), 0);
    cr_assert(config.udsp_count == 2 && config.udsps[1].priority == 0);
}

static void accept_edit(enum config_action action, const char *text)
{
    cr_assert_eq(edit(action, text), 0, "%s", error.text);
}

Test(config, an_edit_of_interfaces_changes_only_what_it_lists)
{
    accept_file(SOURCE_ROOT "/tests/unit/config/full.yaml");
    accept_edit(CONFIG_ADD, "net: [{net type: tcp, tunables: {credits: 5, peer_credits: 6}, "
                            "local NI(s): [{interfaces: eth1, tunables: {credits: 7}}]}]");
    cr_assert_str_eq(config.nis[2].interface, "eth1"); /* with its network */
    cr_assert(config.nis[2].tunables.credits == 7 && config.nis[2].tunables.peer_credits == 6);
    cr_assert_eq(config.nis[0].tunables.credits, 4096);

    accept_edit(CONFIG_ADD, "net: [{net type: tcp, interfaces: eth1, tunables: {credits: -1}}]");
    cr_assert(config.nis[2].tunables.credits == 4096 && config.nis[2].tunables.peer_credits == 6);
}

Test(config, an_edit_of_peers_routes_or_rules_changes_only_what_it_lists)
{
    accept_file(SOURCE_ROOT "/tests/unit/config/full.yaml");
    accept_edit(CONFIG_DELETE, "peer: [{primary nid: 10.0.0.9, peer ni: [{nid: 10.0.23.4}]}]");
    cr_assert(config.peer_count == 2 && config.peers[0].nid_count == 2);

    accept_edit(CONFIG_ADD, "route: [{net: o2ib2, gateway: 10.0.0.254, hop: 9}, "
                            "{net: gni, gateway: 10.0.0.254}]");
    cr_assert(config.route_count == 3 && config.routes[0].hops == 9);
    accept_edit(CONFIG_DELETE, "route: [{net: o2ib2}]");
    cr_assert_eq(config.route_count, 1);
    cr_assert_str_eq(net_text(config.routes[0].net).text, "gni");

    accept_edit(CONFIG_ADD, "udsp: [{src: 'efa*', dst: efa}]");
    cr_assert(config.udsp_count == 3 && config.udsps[1].priority == 3);
    cr_assert_eq(config.udsps[2].priority, 0);
}

Test(config, the_keys_that_take_a_restart_are_named)
{
    static const char *const cases[][2] = {
        {"efalnetd: {workers: 3}", "workers"},
        {"efalnetd: {cpus: [2]}", "cpus"},
        {"efalnetd: {cpus: [2, 4]}", "cpus"},
        {"efalnetd: {accept_port: 988}", "accept_port"},
        {"efalnetd: {accept: secure}", "accept"},
        {"efalnetd: {state_directory: /srv}", "state_directory"},
        {"efalnetd: {cpus: [2, 3], state_directory: /srv/lnet, tcp_fallback: true}", "none"},
    };

    accept_file(SOURCE_ROOT "/tests/unit/config/full.yaml");
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        const struct config_change change = {CONFIG_ADD, "text", cases[i][0], strlen(cases[i][0])};
        struct config wanted;

        cr_assert_eq(config_copy(&config, &wanted, &error), 0);
        cr_assert_eq(config_edit(&wanted, &change, &error), 0, "%s", error.text);
        const char *key = config_restart_key(&config, &wanted);
        cr_expect_str_eq(key ? key : "none", cases[i][1]);
        config_free(&wanted);
    }
}

Test(config, what_the_daemon_has_found_is_checked_against_the_rest)
{
    accept_text("efalnetd: {nids: small}\nroute: [{net: gni, gateway: 1.1.1.1@tcp}]");
    config.finds_nis = false;
    config.nis[config.ni_count++].net = net_make(NET_TYPE_EFA, 0);
    cr_assert(config_check(&config, &error) < 0 && strstr(error.text, "'nids: large'"));
    config.lnd_settings[lnd_index(NET_TYPE_EFA)][0] = NIDS_AUTO;
    cr_assert(config_check(&config, &error) < 0 && strstr(error.text, "the route to gni"));
    config.nis[config.ni_count++].net = net_make(NET_TYPE_TCP, 0);
    cr_assert_eq(config_check(&config, &error), 0);
}

Test(config, a_tuning_reaches_only_what_it_names)
{
    accept_file(SOURCE_ROOT "/tests/unit/config/full.yaml");
    cr_assert_eq(edit(CONFIG_TUNE, "net: [{net: efa1, tunables: {credits: 5}}]"), 0);
    cr_assert(config.nis[0].tunables.credits == 4096 && config.nis[2].tunables.credits == 5);
    cr_assert_lt(
        edit(CONFIG_TUNE, "net: [{local NI(s): [{interfaces: eth0}], tunables: {credits: 6}}]"), 0);
    cr_assert(strstr(error.text, "needs the key 'net type'"), "%s", error.text);
}

Test(config, the_shipped_file_is_valid_and_so_are_its_examples)
{
    FILE *in = fopen(SOURCE_ROOT "/conf/efalnetd.yaml", "r");
    char text[8192];
    char line[256];
    FILE *out = fmemopen(text, sizeof text, "w");

    accept_file(SOURCE_ROOT "/conf/efalnetd.yaml");
    cr_assert_eq(config.ni_count, 0);

    /* Prose has one space after its #; a setting has none, or its indentation. */
    while (fgets(line, sizeof line, in))
        fputs(line + (line[0] == '#' && (line[1] != ' ' || line[2] == ' ')), out);
    fclose(in);
    fclose(out);
    accept_text(text);
    cr_assert(config.ni_count == 2 && config.peer_count == 1 && config.route_count == 1);
    cr_assert(config.udsp_count == 1 && config.cpu_count == 1);
}

Test(config, files_are_taken_as_people_save_them)
{
    const char *const texts[] = {
        "\xef\xbb\xbfnet:\r\n- net type: tcp0\r\n  local NI(s):\r\n  - interfaces:\r\n"
        "      0: eth0\r\nglobal:\r\n discovery: False",
        "global: {discovery: 'off'}\nnet:\n" NET("tcp", "eth0[0,1]") "...\n",
        "{\"net\": [{\"net type\": \"tcp\", \"local NI(s)\": [{\"interfaces\": [\"eth0\"]}]}],"
        "\"global\": {\"discovery\": 0}}",
        "routing: [{enable: &no NO}]\nglobal: {discovery: *no}\npeer: [{primary nid: 0@lo}]\nnet:\n"
        "- {net type: tcp, local NI(s): [{interfaces: eth0, tunables: {credits: -1}}]}",
        "global: {discovery: 0}\nnet:\n- {net: lo, nid: 0@lo}\n"
        "- {net: tcp, nid: 9.9.9.9@tcp, status: up, interfaces: {0: eth0}, tunables: {CPT: 0}}",
        NI("CPT: \"[0-3]\"") "global: {discovery: 0}",
        NI("CPT: [0,1]") "global: {discovery: 0}",
        NI("CPT: '[0-6/2, 9]'") "global: {discovery: 0}",
        NI("lnd tunables: {peercredits_hiw: 0, conns_per_peer: 0}") "global: {discovery: 0}",
        TCP "---\nglobal: {discovery: 0}\n---\n",
        "---\n...\n---\nnet:\nglobal: {retry_count: 1}\n" TCP "global: {discovery: 0}\nnet: []",
        "{\"global\": {\"discovery\": 0}}\n---\n" TCP,
        "options lnet networks=tcp(eth0) lnet_peer_discovery_disabled=1",
        "\xef\xbb\xbf# LNet\r\n\r\nalias ko2iblnd-opa ko2iblnd\r\n\toptions lnet \\\r\n"
        "  'networks=\"tcp0(eth0)\"' # one port\r\noptions lnet lnet-peer-discovery-disabled\r\n",
    };

    for (size_t i = 0; i < ARRAY_LENGTH(texts); i++) {
        accept_text(texts[i]);
        cr_assert(config.ni_count == 1 && config.peer_count == 0 && !config.discovery);
        cr_assert(config.nis[0].net == net_make(NET_TYPE_TCP, 0) &&
                  config.nis[0].tunables.credits == 4096);
        cr_assert_str_eq(config.nis[0].interface, "eth0");
    }
}

static void expect_refusals(const char *const (*cases)[2])
{
    for (; (*cases)[0]; cases++)
        expect_refusal((*cases)[0], (*cases)[1]);
}

#define EXPECT_REFUSALS(...) expect_refusals((const char *const[][2]){__VA_ARGS__, {NULL, NULL}})

Test(config, bad_yaml_is_refused_with_its_line)
{
    EXPECT_REFUSALS(
        {"global:\n\tdiscovery: 1\n", ":2: not valid YAML"}, {"global:\n\tdiscovery: 1\n", "tabs"},
        {"global:\n  discovery: 1\n\tretry_count: 1\n", "tabs"},
        {"efalnetd:\n  nids:\xc2\xa0small\n  workers: 1\n", ":2: not valid YAML: replace"},
        {"efalnetd:\n  cpus: [1,\n", "not valid YAML"},
        {"\n# caf\xe9 au lait\n", ":2: invalid trailing UTF-8 octet; save the file as UTF-8"},
        {"net:\n---\n- peer\n", ":3: cannot use a list"},
        {"global: {discovery: 1}\n---\nglobal: {discovery: 0}",
         ":3: global: the key 'discovery' is already on line 1"},
        {"net: []\n---\npeer:\n- primary nid: x", ":4: primary nid: cannot use 'x'"},
        {"net: *nowhere\n", ":1: not valid YAML: found undefined alias"},
        {"net: &self [*self]\n", "net: cannot use a list"},
        {"A# lnetctl export\nnet:\n", ":1: not valid YAML: this line is a shell's command"},
        {"global:\n  discovery: 1\n[root@a ~]# lnetctl peer show\npeer:\n",
         ":3: not valid YAML: this line is a shell's"},
        {"$ sudo lnetctl export\n# saved\nnet:\n", ":1: not valid YAML: this line is a shell's"},
        {"net:\n[root@a ~]# \n", ":2: not valid YAML: this line is a shell's"},
        {"```yaml\nnet:\n```\n", "Markdown fence"}, {"global: {<<: {}}", "merge key"},
        {"net:\n" NET("tcp", "0:eth0"), "a plain space after the colon"},
        {"# from lnetctl export\nnet: a: b\n", ":2: not valid YAML: mapping values"},
        {"networks=tcp\n", "expected 'key: value' lines"});
}

Test(config, a_bad_key_or_value_is_refused_with_what_is_allowed)
{
    EXPECT_REFUSALS(
        {"\nnets:\n", ":2: invalid key 'nets'; did you mean 'net'?"},
        {"global:\n  retry-count: 1",
         ":2: global: invalid key 'retry-count'; did you mean 'retry_count'?"},
        {"global: {numa_rnage: 1}", "did you mean 'numa_range'?"},
        {"peer: [{primary nid: 1.1.1.1, multi-rail: 1}]", "did you mean 'Multi-Rail'?"},
        {"global: {discard_all: 1}",
         "the nearest is 'discovery', and the keys here are transaction_timeout, "},
        {"global:\n  numa_range: far", ":2: numa_range: invalid value 'far'"},
        {"global:\n  retry_count: ''", ":2: retry_count: invalid value ''"},
        {"efalnetd: {admin_group: no such group}", "knows no such group"},
        {"efalnetd: {reserved_portals: [{portal: 40, user: no such}]}", "knows no such user"},
        {"efalnetd: {reserved_portals: [{portal: 64, user: 1}]}", "from 1 to 63"},
        {"efalnetd: {reserved_portals: [{portal: 40}]}", "either a user or a group"},
        {"efalnetd: {reserved_portals: [{portal: 40, user: }]}", "user"},
        {"efalnetd: {reserved_portals: [{portal: 40, user: 1, group: 1}]}", "either a user or"},
        {"efalnetd: {reserved_portals: [{portal: 40, user: 1}, {portal: 40, user: 2}]}", "twice"},
        {"efalnetd: {admin_group: -1}", "from 0 to 4294967294"},
        {"efalnetd: {user_limits: {memory_mib: 4294967296}}", "memory_mib: invalid value"},
        {"efalnetd: {cpus: }", "cpus: no value is given"},
        {"efalnetd:\n  worker: 2\n", ":2: efalnetd: invalid key 'worker'; did you mean 'workers'?"},
        {"net: []\nglobal:\nnet: {}\n", ":3: the key 'net' is already on line 1"},
        {"global: {retry_count: 010}", "a leading zero can mean octal"},
        {"global: {retry_count: 09}", "a leading zero can mean octal"},
        {"efalnetd:\n  workers: 65\n",
         ":2: workers: invalid value '65': expected a whole number from 1 to 64"},
        {"efalnetd: {workers: 2.5}", "whole number"}, {"efalnetd: {workers: }", "whole number"},
        {"efalnetd: {workers: 18446744073709551617}", "whole number"},
        {"efalnetd: {workers: \"2\\0\"}", "'2\\x00'"},
        {"efalnetd: {cpus: [1, 2-3]}", "cpus: invalid value '2-3'"},
        {"efalnetd: {accept_port: 65536}", "from 1 to 65535"},
        {"efalnetd: {accept: \"a\\nb\"}", "'a\\x0ab': expected secure or all"},
        {"efalnetd: {state_directory: here}", "absolute"},
        {"global: {discovery: 2}", "expected true or false"},
        {"net:\n  net type: tcp\n", ":1: net: cannot use a mapping: expected a list"},
        {"ip2nets: [{net-spec: tcp, ip-range: {0: '0.0.0.[1-9]'}}]", "no rule matches"},
        {"ip2nets: [{net-spec: tcp, ip-range: 127.0.0.1}]", "no rule matches"},
        {"ip2nets: [{net-spec: tcp, ip-range: {0: '0.0.0.[9-1]'}}]",
         "ip-range: cannot use '0.0.0.[9-1]': a range is reversed"},
        {"efalnetd: {nids: }", "nids: no value is given: expected auto, small or large"},
        {"routing: [{enable: 4}]", "enable"}, {"routing: {enabel: 1}", "did you mean 'enable'"},
        {"efalnetd: {router_memory_mib: 3}", "from 4 to"});
}

Test(config, bad_interfaces_are_refused)
{
    EXPECT_REFUSALS(
        {"net:\n" NET("kfi", "cxi0"), ":2: net type: cannot use 'kfi': a local network must be"},
        {"net: [{net type: tcp, local NI(s): }]", "list at least one"},
        {"net: [{net type: tcp, ip2net: tcp}]", "give it alone"},
        {"net: [{net type: tcp, local NI(s): [{status: up}]}]", "needs the key 'interfaces'"},
        {"net: [{net type: efa, local NI(s): [{nid: 1.1.1.1@efa}]}]", "follows from its device"},
        {"net: [{net type: tcp, local NI(s): [{nid: 1.1.1.1@tcp1}]}]", "not on the network tcp"},
        {"net: [{net type: tcp, local NI(s): [{interfaces: a}], interfaces: b}]", "indent them"},
        {NI("CPT: '[3-0]'"), ":3: CPT: cannot use '[3-0]': a range is reversed"},
        {NI("CPT: [0, x]"), ":3: CPT: cannot use 'x'"}, {NI("CPT: '[0'"), "CPU partitions"},
        {NI("CPT: 99999999999999999999"), "CPU partitions"},
        {NI("CPT:"), ":3: CPT: no value is given"},
        {NI("tunables: {credits: 0}"),
         ":3: credits: invalid value '0': expected a whole number from 1"},
        {NI("tunables: {peer_credits: -2}"), "peer_credits: invalid value '-2'"},
        {"net: [{net type: tcp, local NI(s): [{interfaces: {0: a, 0: b}}]}]", "already"},
        {"net: [{net type: tcp, local NI(s): [{interfaces: {0: a, tunables: b}}]}]", "'tunables'"},
        {TCP NET("tcp", "eth0"), ":3: interfaces: cannot use 'eth0': it is listed twice"},
        {"net:\n" NET("tcp", "eth0,eth1"), "one interface"},
        {"net:\n" NET("tcp", "soft:127.0.0.1"), "belongs on an efa or o2ib network"},
        {"net:\n" NET("efa", "soft:eth0"), "followed by an IPv4 address"},
        {"net:\n" NET("efa", "127.0.0.2"), "soft:127.0.0.2"},
        {"net:\n" NET("efa", "Soft:127.0.0.2"), "such as soft:127.0.0.2"},
        {"net:\n" NET("efa", "127.0.0.256"), "such as soft:127.0.0.2"},
        {"net:\n" NET("tcp", "10.0.0.256"), "four numbers from 0 to 255"},
        {"net:\n" NET("tcp", "10.0.0.01"), "no leading zeros"},
        {"net:\n" NET("tcp", "10.0.0.1:988"), "no port"},
        {"net:\n" NET("tcp", "fd00:::1"), "expected an IPv6 address"},
        {"net:\n" NET("efa", "0123456789012345678901234567890123456789012345678901234567890123"),
         "1 to 63 characters"},
        {"efalnetd: {nids: small}\nnet:\n" NET("efa", "a") NET("tcp1", "b"),
         ":1: nids: peers find"},
        {"efalnetd: {nids: small}\n" TCP NET("tcp1", "::1"), ":1: nids: an IPv6 address"});
}

Test(config, bad_peers_routes_and_rules_are_refused)
{
    EXPECT_REFUSALS(
        {"peer: [{primary nid: 1.2.3@tcp}]", "primary nid: cannot use '1.2.3@tcp': the address"},
        {PEER_NI("2.2.2.[9-1]@tcp"), "nid: cannot use '2.2.2.[9-1]@tcp': a range is reversed"},
        {PEER_NI("2.2.2.[1-256]@tcp"), "from 0 to 255"},
        {PEER_NI("*.*.*.*@tcp*"), "more than 1024 NIDs"}, {PEER_NI("*@tcp"), "more than 1024 NIDs"},
        {PEER_NI("2.2.2.2,2.2.2.3@tcp1"), "needs its network"},
        {"peer: [{primary nid: '1.1.1.[1-2]@tcp'}]", "expected one NID"},
        {"peer: [{primary nid: '<?>'}]", "expected one NID"},
        {"peer:\n- {primary nid: 1.1.1.1, peer ni: [{nid: 2.2.2.2}]}\n- primary nid: 2.2.2.2@tcp0",
         ":3: primary nid: cannot use '2.2.2.2@tcp0': 2.2.2.2@tcp is listed twice"},
        {"peer: [{primary nid: 1.1.1.1, Multi-Rail: no, peer ni: [{nid: 2.2.2.2}]}]", "several"},
        {TCP "route: [{net: tcp, gateway: 1.1.1.1}]", "it is a local network"},
        {TCP "route: [{net: o2ib, gateway: 1.1.1.1@tcp1}]", "a gateway must be on a network"},
        {TCP "route: [{net: o2ib, gateway: 1.1.1.1, hop: 0}]", "from 1 to 255"},
        {TCP "route: [&same {net: o2ib, gateway: 1.1.1.1}, *same]", "listed twice"},
        {"udsp: [{priority: 1}]", "'src' or 'dst'"}, {"udsp: [{src: tcp}]", "'priority'"},
        {"udsp: [{src: tcp, priority: 1, action: {priority: 2}}]", "give it once"},
        {"udsp: [{src: ib, priority: 1}]", "src: cannot use 'ib'"},
        {"udsp: [{dst: tcp, rte: 1.1.1.1@tcp}]", "rules for routers"});
}

Test(config, appended_sections_are_joined)
{
    accept_text("route: &none []\npeer: *none\n" TCP "route: [{net: gni, gateway: 1.1.1.1@tcp1}]\n"
                "---\nnet:\n" NET("tcp1", "eth1") "global: {retry_count: 0x10}");
    cr_assert(config.ni_count == 2 && config.route_count == 1 && config.peer_count == 0);
    cr_assert_eq(config.retry_count, 16);

    char *list = repeat("statistics: &a\n", "- ", "\n", 10000);
    char *text = repeat(list, "statistics: *a #", "\n", 201);
    free(list);
    expect_refusal(text, "more than 2000000 keys and values");
    free(text);
}

Test(config, the_options_of_modules_are_read)
{
    accept_text("options ksocklnd peer_credits=020 conns_per_peer=4 nagle=0\n"
                "options kefalnd credits=0x100\noptions ptlrpc at_min=40\n"
                "options ko2iblnd service=9987\n"
                "install lnet /sbin/modprobe --ignore-install lnet && echo \"it's up\n"
                "options lnet networks=tcp(a),efa(b) accept=all accept_port=9988 ip2nets=\"\"\n"
                "options lnet lnet_retry_count=4 lnet_transaction_timeout=9 forwarding=enabled\n");
    cr_assert(config.nis[0].tunables.peer_credits == 16 && config.nis[0].tunables.lnd[0] == 4);
    cr_assert(config.nis[0].tunables.credits == 4096 && config.nis[1].tunables.credits == 256);
    cr_assert(setting("accept") && setting("accept_port") == 9988 && config.routing);
    cr_assert_eq(setting("o2ib_service"), 9987);
    cr_assert(config.retry_count == 4 && config.transaction_timeout == 9);
    cr_assert(strstr(config.note, ": nagle, ptlrpc"), "%s", config.note);
    accept_edit(CONFIG_DELETE, "options lnet networks=efa(b) lnet_retry_count=4");
    cr_assert(config.ni_count == 1 && config.retry_count == 2);
}

#define LNET "options lnet networks=tcp(a) "

Test(config, bad_options_of_modules_are_refused)
{
    EXPECT_REFUSALS(
        {"#\noptions lnet network=tcp", ":2: network: unknown option; did you mean 'networks'?"},
        {"options lnet netwroks=tcp", "did you mean 'networks'?"},
        {"options lnett networks=tcp", "belongs on a line 'options lnet', not 'lnett'"},
        {"options ksocklnd ip2nets=tcp", "belongs on a line 'options lnet'"},
        {"options lnet networks=tcp(a), tcp1", "double quotes"},
        {"options lnet ip2nets=tcp(a) 10.9.0.5", "double quotes"},
        {"options lnet networks = tcp", "no space beside the '='"},
        {"options lnet networks=tcp(a), tcp1(b)", "double quotes"},
        {"options lnet networks=\xe2\x80\x9ctcp(a)\xe2\x80\x9d", "networks: cannot use"},
        {"options lnet \\\nnetworks=\"tcp(a),\ntcp1(b)\"", ":2: a quote is not closed"},
        {LNET "\nnet: []", ":2: expected a line of modprobe's"},
        {"options lnet networks=tcp(a", "a ')' is missing"},
        {"options lnet networks=tcp()", "name an interface for tcp"},
        {"options lnet networks=tcp(a)tcp1(b)", "commas between networks"},
        {"options lnet networks=gni(a)", "a local network must be"},
        {"options lnet ip2nets=\"tcp(a) 0.0.0.1\"", "no rule matches"},
        {"options lnet ip2nets=\"tcp(a) 10.0.*\"", "four fields"},
        {LNET "ip2nets=tcp(b)", "either 'networks' or 'ip2nets'"},
        {LNET "lnet_retry_count=256", "lnet_retry_count: invalid value '256'"},
        {LNET "forwarding=1", "expected disabled or enabled"},
        {LNET "routes=gni", "a network and its gateways"},
        {LNET "routes=\"1.1.1.1@tcp gni\"", "routes: cannot use"},
        {LNET "routes=\"gni 1.1.1.1@tcp:x\"", "expected a priority"},
        {LNET "routes=\"gni* 1.1.1.1@tcp\"", "at most 1024 routes"},
        {LNET "routes=\"gni* 1.1.1.*@tcp9\"", "more than 65536 routes"},
        {LNET "\noptions ksocklnd credits=0", ":2: credits: invalid value '0'"},
        {"options ksocklnd credits=9", "name its interfaces"});
    expect_limit("", "options module", "\n", 4096, "more than 4096 modules and options");
}

Test(config, each_limit_is_exact)
{
    expect_limit("net:\n- net type: efa\n  local NI(s):\n", "  - interfaces: efa_", "\n", 32,
                 "at most 32 EFA");
    expect_limit(TCP "- net type: tcp1\n  local NI(s):\n", "  - interfaces: ens", "\n", 47,
                 "at most 48");
    expect_limit("peer:\n- primary nid: 1.1.1.1\n  peer ni:\n", "  - nid: 2.2.2.", "\n", 127,
                 "at most 128 NIDs");
    expect_limit("peer:\n", "- primary nid: ", "@gni\n", 65536, "at most 65536");
    expect_limit(TCP "route:\n", "- {gateway: 1.1.1.1, net: o2ib", "}\n", 1024, "at most 1024");
    expect_limit("udsp:\n", "- {priority: 1, src: tcp", "}\n", 256, "at most 256");
    expect_limit("statistics:\n", "- &a", " x\n", 256, ":258: more than 256 anchors");
    expect_refusal(TCP
                   "route: [{net: gni, gateway: '1.1.[1-4].*@tcp'}, {net: kfi, gateway: 1.1.1.1}]",
                   "at most 1024 routes");
    expect_refusal("numa: [[[[[[[[[[[[[[[[[[[[", "nested more than 16 deep");
}

Test(config, the_nids_of_all_peers_have_a_limit)
{
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);

    fputs("peer:\n", out);
    for (int i = 0; i < 1024; i++)
        fprintf(out, "- {primary nid: %d@gni, peer ni: [{nid: '1.1.1.[1-127]@tcp%d'}]}\n", i, i);
    fputs("- primary nid: 2.2.2.2\n", out);
    fclose(out);
    expect_refusal(text, ":1026: primary nid: cannot use '2.2.2.2': the peers may have at most "
                         "131072 NIDs");
    free(text);
}

Test(config, a_file_of_too_many_values_is_refused)
{
    char *text = repeat("statistics: [", "", ",", DOCUMENT_NODES_MAX);

    expect_refusal(text, ":1: more than 2000000 keys and values");
    free(text);
}

Test(config, a_file_that_cannot_be_read_is_named)
{
    cr_assert_eq(config_load("/nonexistent/a.yaml", &config, &error), -ENOENT);
    cr_assert_str_eq(
        error.text,
        "/nonexistent/a.yaml: cannot read the configuration: No such file or directory");
    cr_assert_eq(config_load("/", &config, &error), -EISDIR);
    cr_assert_eq(config_load("/dev/zero", &config, &error), -EFBIG);
    cr_assert(strstr(error.text, "32 MiB"));
}
