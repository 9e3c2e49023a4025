/* efalnetctl's usage errors and output, against a fake daemon. */
#include "efalnetctl/histogram.h"
#include "lib/fake_daemon.h"
#include "lib/harness.h"
#include "wire/ping.h"

#include <errno.h>
#include <string.h>

#define NID "10.0.0.1@tcp"

static struct fake fake;
static const char *out;
static size_t out_length;
static const char *err;
static const char *input_path;

/* Runs efalnetctl with the words of `line`, and waits for its end. */
static struct process *run_alone(const char *line)
{
    const char *words[32] = {efalnetctl_path};
    char *rest = text_of("%s", line);

    for (const char **word = words + 1; rest && *rest; word++)
        *word = strsep(&rest, " ");
    struct process *process = process_run((struct command){
        .words = words,
        .environment =
            WORDS(text_of("EFALNET_SOCKET=%s", *fake.path ? fake.path : "/nonexistent/socket")),
        .input = input_path,
    });

    out = process_output(process, &out_length);
    err = process_errors(process);
    return process;
}

static struct process *run(const char *line)
{
    fake_start(&fake);
    struct process *process = run_alone(line);
    fake_stop(&fake);
    fake.rings = NULL;
    return process;
}

TestSuite(ctl, .timeout = 60);

Test(ctl, wrong_usage_is_told_without_a_daemon)
{
    static const char *const cases[][2] = {
        {"", "name a command"},
        {"frob", "'frob' is not a command"},
        {"net", "'net show'"},
        {"net show extra", "unexpected 'extra'"},
        {"net show --frob", "--frob is not an option"},
        {"net show -x", "-x is not an option"},
        {"net show --ack", "unexpected --ack"},
        {"net show --net frob", "'frob' is not a network"},
        {"peer show --nid", "--nid needs a value"},
        {"ping", "too few"},
        {"ping 1.2.3@tcp", "'1.2.3@tcp' is not a NID"},
        {"ping " NID " --source *", "any NID"},
        {"ping " NID " --timeout nan", "--timeout takes seconds"},
        {"put " NID " --portal 40 -", "missing --match"},
        {"put " NID " --portal 64 --match 1 -", "from 0 to 63"},
        {"put " NID " --portal 40 --match -1 -", "not '-1'"},
        {"put " NID " --portal 40 --match 0x10000000000000000 -", "--match takes"},
        {"get " NID " --portal 40 --match 1 --length 1T", "as in 4096, 64K or 6G"},
        {"get " NID " --portal 40 --match 1 --length 17179869184G", "--length takes"},
        {"put " NID " --portal 40 --match 1 --offset 4G -", "below 4G"},
        {"bench", "--serve"},
        {"bench --serve --size 1", "takes nothing more"},
        {"bench " NID " --op frob", "put, get or latency"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_ends(run_alone(cases[i][0]), 2, cases[i][1]);
        cr_expect_eq(out_length, 0);
    }
}

Test(ctl, help_needs_no_daemon)
{
    process_expect(run_alone("--help"), 0);
    cr_expect_not_null(strstr(out, "conn show"));
    process_expect(run_alone("put --help"), 0);
    cr_expect_not_null(strstr(out, "wait until the target has the message"));
}

Test(ctl, a_missing_daemon_is_named)
{
    assert_ends(run_alone("net show"), 1, "cannot reach efalnetd at /nonexistent/socket");
    assert_ends(run_alone("net show --socket /nonexistent/b"), 1, "/nonexistent/b");
}

Test(ctl, show_prints_lnetctls_yaml)
{
    fake.control_reply = "{\"net\": [{\"net type\": \"tcp\", \"local NI(s)\": [{\"nid\": \"" NID
                         "\", \"interfaces\": {\"0\": \"eth0\"}, \"CPT\": \"[0]\", \"n\": -1}]}]}";
    process_expect(run("net show -v 4 --net tcp"), 0);
    cr_expect_str_eq(fake.control_request,
                     "{\"command\":\"net show\",\"verbose\":4,\"net\":\"tcp\"}");
    cr_expect_str_eq(out, "net:\n"
                          "-     net type: tcp\n"
                          "      local NI(s):\n"
                          "      -     nid: " NID "\n"
                          "            interfaces:\n"
                          "                  0: eth0\n"
                          "            CPT: \"[0]\"\n"
                          "            n: -1\n");
}

Test(ctl, text_stays_text_in_yaml)
{
    fake.control_reply =
        "{\"conn\": [\"0x82\", \"No\", \"\", \"a: b\", \"a\\n\\u001b\", true, 1.5]}";
    process_expect(run("-v conn show"), 0);
    cr_expect_str_eq(out, "conn:\n- \"0x82\"\n- \"No\"\n- \"\"\n- 'a: b'\n- \"a\\n\\e\"\n- true\n"
                          "- 1.500\n");
}

Test(ctl, json_may_be_asked_for_anywhere)
{
    fake.control_reply = "{\"conn\": []}";
    static const char *const lines[] = {"--json conn show", "conn --json show", "conn show --json"};
    for (size_t i = 0; i < 3; i++) {
        process_expect(run(lines[i]), 0);
        cr_expect_str_eq(out, "{\n  \"conn\": []\n}\n");
    }
}

Test(ctl, conn_show_is_a_table)
{
    fake.control_reply =
        "{\"conn\": [{\"peer nid\": \"" NID "\", \"age\": 1.5, \"peer qps\": [1, 2]},"
        "{\"peer nid\": \"a b\\n\", \"type\": \"bulk\"}]}";
    process_expect(run("conn show"), 0);
    cr_expect_str_eq(out, "PEER-NID     TYPE AGE PEER-QPS\n"
                          "10.0.0.1@tcp -    1.5 [1,2]\n"
                          "a_b_         bulk -   -\n");
}

Test(ctl, the_daemons_refusal_is_passed_on)
{
    fake.control_status = -ENOENT;
    fake.control_reply = "no such peer";
    assert_ends(run("peer show --nid " NID), 1, "efalnetctl: no such peer");
}

Test(ctl, ping_prints_as_lnetctl_does)
{
    static struct ping ping = {.features = PING_NI_STATUS | PING_MULTI_RAIL, .count = 2};
    nid_parse(NID, &ping.interfaces[0].nid);
    nid_parse("10.0.0.2@tcp1", &ping.interfaces[1].nid);
    static uint8_t bytes[PING_SIZE_MAX];
    fake.reply = bytes;
    fake.reply_length = ping_encode(&ping, bytes);
    process_expect(run("ping " NID " --timeout 1.5"), 0);
    cr_expect_str_eq(out, "ping:\n- primary nid: " NID "\n  Multi-Rail: true\n  peer_ni:\n"
                          "  - nid: " NID "\n  - nid: 10.0.0.2@tcp1\n");
    const struct efalnet_wire_command *get = &fake.last_transfer;
    cr_expect(get->flags & EFALNET_EXACT_NID && get->match_bits == PING_MATCH_BITS);
    cr_expect_eq(get->timeout_ms, 1500);

    fake.reply_length = 10;
    assert_ends(run("ping " NID), 1, "failed to ping " NID);
    cr_expect_not_null(strstr(out, "manage:\n- ping:\n  errno: -71\n"), "%s", out);
}

Test(ctl, put_and_get_move_their_bytes)
{
    input_path = scratch_write("input", "hello", 5);
    process_expect(run("put " NID " --portal 40 --match 0xffffffffffffffff --ack -"), 0);
    cr_expect_str_eq(fake.last_put, "hello");
    cr_expect(fake.last_transfer.flags == EFALNET_ACK && fake.last_transfer.length == 5);
    cr_expect_eq(fake.last_transfer.match_bits, UINT64_MAX);

    fake.reply = "world";
    fake.reply_length = 5;
    process_expect(run("get " NID " --portal 40 --match 010 --length 100 --offset 7"), 0);
    cr_expect_str_eq(out, "world");
    cr_expect(fake.last_transfer.match_bits == 10 && fake.last_transfer.remote_offset == 7);

    fake.transfer_status = -ENODATA;
    assert_ends(run("get " NID " --portal 40 --match 1 --length 9"), 1, "nothing on the peer");
}

Test(ctl, put_refuses_endless_or_missing_input)
{
    input_path = "/dev/zero";
    assert_ends(run_alone("put " NID " --portal 40 --match 1 -"), 1, "1 MiB");
    assert_ends(run_alone("put " NID " --portal 40 --match 1 /nonexistent"), 1, "cannot open");
}

Test(ctl, listen_takes_exactly_its_count)
{
    fake.incoming = 100;
    fake.incoming_stride = 1000;
    process_expect(run("listen --portal 40 --count 50"), 0);
    cr_expect_str_eq(err, "listening\n");
    cr_expect_eq(fake.delivered, 50);
    cr_expect_eq(fake.lazy_portals, UINT64_C(1) << 40);
    static char expected[2 * EFALNET_MTU];
    size_t length = 0;
    for (uint32_t n = 0; n < 50; length += fake_message_length(&fake, n++))
        memset(expected + length, (int)n, fake_message_length(&fake, n));
    cr_expect(out_length == length && memcmp(out, expected, length) == 0);
}

Test(ctl, servers_announce_nothing_if_refused)
{
    fake.attach_status = -EPERM;
    assert_ends(run("listen --portal 0"), 1, "cannot listen on portal 0");
    assert_ends(run("serve --portal 0 --match 1 -"), 1, "cannot answer GETs on portal 0");
    assert_ends(run("bench --serve"), 1, "cannot serve benchmarks");
}

Test(ctl, servers_say_that_the_daemon_has_stopped)
{
    fake.unlink_entries = true;
    assert_ends(run("serve --portal 40 --match 1 -"), 1, "efalnetd has stopped");
    assert_ends(run("bench --serve"), 1, "efalnetd has stopped");
    assert_ends(run("bench " NID), 1, "efalnetd has stopped");
    assert_ends(run("listen --portal 40"), 1, "efalnetd has stopped");
}

Test(ctl, a_benchmark_that_fails_prints_no_figures)
{
    fake.transfer_status = -EHOSTUNREACH;
    assert_ends(run("bench " NID), 1, "the peer does not answer");
    cr_expect_eq(out_length, 0);
}

Test(ctl, percentiles_are_close)
{
    static struct histogram histogram;
    cr_expect_eq(histogram_percentile(&histogram, 50), 0);
    for (uint64_t i = 1; i < 100; i++)
        histogram_add(&histogram, i * 1000);
    histogram_add(&histogram, UINT64_MAX);
    cr_expect_float_eq((double)histogram_percentile(&histogram, 50), 50000, 200);
    cr_expect_float_eq((double)histogram_percentile(&histogram, 99), 99000, 396);
    cr_expect_gt(histogram_percentile(&histogram, 100), UINT64_MAX / 100 * 99);
}
