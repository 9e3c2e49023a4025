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

    struct process *doctor = process_expect(CTL("doctor", "--config", node->config_path), 1);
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
