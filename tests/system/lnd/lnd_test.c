/* One folder and one line in the list give the daemon and efalnetctl a third LND. */
#include "lib/harness.h"

#include <string.h>

static const char daemon_with_gni[] = PROGRAMS "/efalnetd";
static const char ctl_with_gni[] = PROGRAMS "/efalnetctl";
static struct daemon *node;

#define CTL(...)                    \
    process_start((struct command){ \
        .words = WORDS(ctl_with_gni, "--socket", node->socket_path, __VA_ARGS__)})
#define OUTPUT(...) process_output(process_expect(CTL(__VA_ARGS__), 0), NULL)
#define JSON(...) process_json(CTL("--json", __VA_ARGS__))

static const char *file_with(const char *text)
{
    return scratch_write("file", text, strlen(text));
}

static void start(void)
{
    node = daemon_prepare((struct daemon_options){
        .yaml = text_of("net:\n"
                        "  - {net type: tcp, interfaces: {0: %s}}\n"
                        "  - {net type: gni, interfaces: {0: 7}, lnd tunables: {max_payload: 5}}\n"
                        "peer: [{primary nid: %s, peer ni: [{nid: 8@gni}]}]\n"
                        "global: {discovery: 0}\n"
                        "efalnetd: {workers: 2, accept_port: 9988}\n",
                        loopback_address(1), tcp_nid(2))});
    node->command.words =
        WORDS(daemon_with_gni, "--config", node->config_path, "--socket", node->socket_path);
    daemon_restart(node);
}

TestSuite(lnd, .init = start, .fini = daemons_stop);

static struct process *put(const char *payload)
{
    return CTL("put", tcp_nid(2), "--portal", "40", "--match", "1", file_with(payload));
}

static struct process *import(const char *entry)
{
    return CTL("import", file_with(text_of("net: [{%s}]", entry)));
}

Test(lnd, is_configured_with_its_own_tunable)
{
    process_expect(put("123456"), 1);
    process_expect(import("net type: gni, interfaces: 7, lnd tunables: {max_payload: 6}"), 0);
    process_expect(put("123456"), 0);
    cr_assert_eq(number_at(JSON("export"), "net/1/local NI(s)/0/lnd tunables/max_payload"), 6);
    assert_ends(import("net type: gni, interfaces: 7, lnd tunables: {max_payload: 0}"), 1,
                "from 1 to 1048576");
    assert_ends(import("net type: gni, interfaces: eth0"), 1, "expected a number");
    assert_ends(import("net type: kfi, interfaces: 7"), 1, "must be gni or o2ib or tcp or efa");
}

Test(lnd, is_shown)
{
    json_t *ni = json_at(JSON("net", "show", "-v"), "net/2/local NI(s)/0");

    cr_assert_str_eq(text_at(ni, "nid"), "7@gni");
    cr_assert_eq(number_at(ni, "lnd tunables/max_payload"), 5);
    ASSERT_CONTAINS(OUTPUT("status"), "EFA 0 of 0 up, TCP 1 of 1 up, GNI 1 of 1 up, 0 missing");

    struct process *doctor = process_expect(CTL("doctor", "--config", node->config_path), 0);
    ASSERT_CONTAINS(process_output(doctor, NULL), "interface 7 discards its messages");
}

Test(lnd, is_selected_and_traced)
{
    json_t *path = json_at(JSON("peer", "path", tcp_nid(2)), "path");

    cr_assert_str_eq(text_at(path, "taken/0/peer nid"), "8@gni");
    cr_assert_str_eq(text_at(path, "rejected/0/verdict"), "gni-first");
    cr_assert(json_is_true(json_at(path, "rejected/0/fallback")));

    struct process *tracer = process_await(CTL("--json", "trace", "--count", "1"), "tracing\n");
    process_expect(put("12345"), 0);
    json_t *record = process_json(tracer);
    cr_assert_str_eq(text_at(record, "local"), "7@gni");
    cr_assert_str_eq(text_at(record, "message"), "PUT");
    cr_assert_eq(number_at(record, "length"), 5);
}

/* It lacks that LND, so it reaches gni and kfi through a router, as the real daemon does. */
static struct daemon *start_leaf(void)
{
    process_expect(CTL("set", "discovery", "1"), 0); /* or the router is slow to stop */
    process_expect(CTL("set", "routing", "1"), 0);
    struct daemon *leaf = daemon_start(
        (struct daemon_options){.yaml = text_of("net: [{net type: tcp, interfaces: {0: %s}}]\n"
                                                "route: [{net: gni, gateway: %s}]\n"
                                                "efalnetd: {accept_port: 9988}\n",
                                                loopback_address(3), tcp_nid(1))});

    ASSERT_CONTAINS(output_of(leaf, WORDS("ping", tcp_nid(1))), "nid: 7@gni");
    AWAIT(strstr(output_of(leaf, WORDS("route", "show", "-v")), "state: up"));
    return leaf;
}

#define LEAF(...) output_of(leaf, WORDS(__VA_ARGS__))

Test(lnd, a_numeric_nid_is_reached_through_a_router)
{
    struct daemon *leaf = start_leaf();
    struct process *tracer =
        process_await(CTL("trace", "--nid", "0x9@gni", "--count", "1"), "tracing");

    ASSERT_CONTAINS(LEAF("peer", "path", "9@gni"), tcp_nid(1));
    process_expect(ctl_run(leaf, WORDS("ping", "9@gni", "--timeout", "0.1")), 1);
    ASSERT_CONTAINS(process_output(process_expect(tracer, 0), NULL), "7@gni > 9@gni GET");

    LEAF("fault", "drop", "add", "-s", "*", "-d", "[8-10]@gni", "-x", "-r", "1");
    struct process *ping =
        process_expect(ctl_run(leaf, WORDS("ping", "[9-10]@gni", "--timeout", "0.1")), 1);
    ASSERT_CONTAINS(process_output(ping, NULL), "failed to ping 10@gni");
    cr_assert_gt(number_at(ctl_json(leaf, WORDS("fault", "drop", "show")), "fault/0/ds_dropped"),
                 0);
    LEAF("fault", "drop", "del", "-s", "*", "-d", "[0x8-0xa]@gni0");
    cr_assert_null(strstr(LEAF("fault", "show"), "gni"));
}

Test(lnd, numeric_ranges_are_configured_and_survive_an_export)
{
    struct daemon *leaf = start_leaf();

    LEAF("route", "add", "--net", "kfi2", "--gateway", tcp_nid(1));
    LEAF("peer", "add", "--prim_nid", "0x1234@kfi2", "--nid", "[4661-4664]@kfi2,9@gni");
    LEAF("peer", "del", "--prim_nid", "4660@kfi2", "--nid", "[4661-4663/2]@kfi2");
    LEAF("udsp", "add", "--dst", "[4664-5000]@kfi*", "--priority", "3");

    const char *exported = file_with(LEAF("export"));
    daemon_restart(leaf);
    process_expect(ctl_run(leaf, WORDS("import", exported)), 0);

    json_t *shown = ctl_json(leaf, WORDS("peer", "show", "--nid", "[4662-5000]@kfi*", "-v", "4"));
    cr_assert_eq(json_array_size(json_at(shown, "peer")), 1);
    cr_assert_str_eq(text_at(shown, "peer/0/primary nid"), "4660@kfi2");
    cr_assert_eq(json_array_size(json_at(shown, "peer/0/peer ni")), 4);
    cr_assert_str_eq(text_at(shown, "peer/0/peer ni/1/nid"), "4662@kfi2");

    json_t *path = ctl_json(leaf, WORDS("peer", "path", "4660@kfi2"));
    ASSERT_CONTAINS(text_at(path, "path/taken/0/peer nid"), "@kfi2");
    ASSERT_CONTAINS(LEAF("udsp", "show"), "[4664-5000]@kfi*");
    ASSERT_CONTAINS(LEAF("route", "show", "--net", "kfi2"), tcp_nid(1));
    LEAF("route", "del", "--net", "kfi2");
    cr_assert_str_empty(LEAF("route", "show", "--net", "kfi2"));
}
