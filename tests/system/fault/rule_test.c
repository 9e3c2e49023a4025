/* `fault drop` and `fault delay`, and what all the commands share. */
#include "lib/users.h"
#include "system/fault/support.h"

#include <stdlib.h>

#define EVERYTHING "-s", "*", "-d", "*"
#define NETS WORDS("efa", "tcp")

static struct client *from;
static struct client *to;

TestSuite(rule, .fini = daemons_stop, .timeout = 240);

static void start_pair(const char *net, const char *global)
{
    from = client_on(dual_start(2, global), net);
    to = client_on(dual_start(2, global), net);
    assert_healthy(from, to);
    client_attach(to, (struct efalnet_entry){.offset = SINK_OFFSET,
                                             .length = BULK,
                                             .flags = EFALNET_ALLOW_PUT | EFALNET_MANAGE_REMOTE});
}

static void put(uint32_t length, uint32_t flags)
{
    client_put(from, to, (struct efalnet_transfer){.length = length, .flags = flags});
    MUST(efalnet_submit(from->net));
}

/* Every worker answers this between two of its loop iterations. */
static void await_iteration(const struct daemon *daemon)
{
    daemon_show(daemon, "conn show");
}

/* Returns how many of them the target's first rule has dropped. The others must arrive. */
static int64_t put_many(int64_t count)
{
    int64_t matched = rule_counter(to->daemon, "fs_count");
    int64_t dropped = -rule_counter(to->daemon, "ds_dropped");

    for (int64_t i = 0; i < count; i++)
        put(8, 0);
    for (int64_t i = 0; i < count; i++)
        EXPECT_EVENT(from, SEND, 0);
    AWAIT(rule_counter(to->daemon, "fs_count") == matched + count);
    await_iteration(to->daemon);
    dropped += rule_counter(to->daemon, "ds_dropped");
    for (int64_t i = dropped; i < count; i++)
        cr_assert_arr_eq(EXPECT_EVENT(to, PUT, 0).data, from->source, 8);
    assert_no_event(to);
    return dropped;
}

static void replace_drop_rule(const char *keys)
{
    daemon_ask(to->daemon, "fault drop del", ", \"all\": true");
    daemon_ask(to->daemon, "fault drop add",
               text_of(", \"source\": \"*\", \"dest\": \"*\", \"portal\": [%d], %s", PORTAL, keys));
}

Test(rule, drop_strikes_by_rate_interval_count_and_chance)
{
    for (const char *const *net = NETS; *net; net++) {
        start_pair(*net, "");
        replace_drop_rule("\"rate\": 4");
        cr_assert_eq(put_many(100), 25);
        cr_assert_eq(rule_counter(to->daemon, "fs_put"), 25);
        replace_drop_rule("\"count\": 3");
        cr_assert_eq(put_many(10), 3);
        RUN(to->daemon, "fault", "drop", "reset");
        cr_assert_eq(rule_counter(to->daemon, "fs_put"), 0);
        cr_assert_eq(put_many(10), 3);
        replace_drop_rule("\"interval\": 100, \"random\": true");
        cr_assert_lt(labs(put_many(400) - 200), 80);

        int64_t began = clock_ms();
        int64_t dropped = 0;
        replace_drop_rule("\"interval\": 0.1");
        AWAIT((dropped += put_many(20)) >= 3);
        cr_assert_leq(dropped, (clock_ms() - began) / 100 + 1);
    }
}

Test(rule, drop_takes_only_what_it_names)
{
    start_pair("tcp", "");
    const char *source = daemon_nid_text(from->daemon, "tcp");
    const char *target = daemon_nid_text(to->daemon, "tcp");

    RUN(to->daemon, "fault", "drop", "add", "-r1", "-s", "*@efa", "-d", "*");
    RUN(to->daemon, "fault", "drop", "add", "-r1", "-s", "*", "-d", source);
    RUN(to->daemon, "fault", "drop", "add", "-r1", EVERYTHING, "-o", "*@tcp1");
    RUN(to->daemon, "fault", "drop", "add", "-r1", EVERYTHING, "-p", "1", "-p", "63");
    RUN(to->daemon, "fault", "drop", "add", "-r1", EVERYTHING, "-m", "ack", "-m", "REPLY");
    assert_healthy(from, to);

    RUN(from->daemon, "fault", "drop", "add", "-r1", "-s", target, "-d", "*@tcp", "-m", "ACK");
    client_put(from, to, (struct efalnet_transfer){.flags = EFALNET_ACK, .timeout_ms = 1000});
    EXPECT_EVENT(from, ACK, -ETIMEDOUT);
    EXPECT_EVENT(to, PUT, 0);
    AWAIT(rule_counter(from->daemon, "fs_ack") == 1);
    RUN(from->daemon, "fault", "drop", "del", "-s", target, "-d", "*@tcp0");
    assert_healthy(from, to);
}

Test(rule, a_dropped_request_for_a_read_is_answered)
{
    start_pair("efa", "");
    RUN(to->daemon, "fault", "drop", "add", EVERYTHING, "--count", "2");
    put(BULK, 0);
    EXPECT_EVENT(from, SEND, -ENODATA);
    client_get(from, to, (struct efalnet_transfer){.offset = SINK_OFFSET, .length = BULK});
    EXPECT_EVENT(from, REPLY, -ENODATA);
    cr_assert(is_zero(to->sink, BULK) && rule_counter(to->daemon, "fs_get") == 1);
    assert_healthy(from, to);
}

Test(rule, a_health_error_fails_what_we_send)
{
    static const struct {
        const char *option;
        int status;
    } cases[] = {{"-elocal_timeout", -ETIMEDOUT},
                 {"-elocal_no_route", -EHOSTUNREACH},
                 {"-eremote_dropped", -ECOMM},
                 {"-x", -ECOMM}};

    for (const char *const *net = NETS; *net; net++) {
        start_pair(*net, "");
        for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
            RUN(from->daemon, "fault", "drop", "add", EVERYTHING, "-r1", "-p40", cases[i].option);
            put(8, 0);
            EXPECT_EVENT(from, SEND, cases[i].status);
            RUN(from->daemon, "fault", "drop", "del", "-a");
        }
        assert_no_event(to);
        replace_drop_rule("\"drop_all\": true, \"rate\": 7");
        cr_assert_eq(put_many(10), 10);
        replace_drop_rule("\"health_error\": [\"random\"], \"rate\": 1");
        put(8, 0);
        EXPECT_EVENT(to, PUT, 0);
    }
}

Test(rule, a_health_error_moves_traffic_to_another_path)
{
    start_pair("efa", "");
    RUN(from->daemon, "peer", "add", "--prim_nid", daemon_nid_text(to->daemon, "efa"), "--nid",
        daemon_nid_text(to->daemon, "tcp"));
    RUN(from->daemon, "fault", "drop", "add", "-s", "*@efa", "-d", "*", "-r1", "-eremote_timeout");
    put(8, 0);
    EXPECT_EVENT(from, SEND, 0);
    struct efalnet_event event = EXPECT_EVENT(to, PUT, 0);
    struct efalnet_nid tcp = daemon_nid(to->daemon, "tcp");

    cr_assert(same_nid(&event.target, &tcp));
    cr_assert_lt(number_at(daemon_show(from->daemon, "peer show"),
                           "peer/0/peer ni/0/health stats/health value"),
                 1000);
}

static void assert_delays(const struct daemon *ruled, uint32_t length)
{
    int64_t began = clock_ms();

    RUN(ruled, "fault", "delay", "add", EVERYTHING, "-m", "PUT", "-r", "1", "-l", "0.15");
    put(length, EFALNET_ACK);
    cr_assert_arr_eq(EXPECT_EVENT(to, PUT, 0).data, from->source, length);
    cr_assert_geq(clock_ms() - began, 150);
    EXPECT_EVENT(from, ACK, 0);
    RUN(ruled, "fault", "delay", "del", "--all");

    RUN(ruled, "fault", "delay", "add", EVERYTHING, "--count", "1", "-l", "1000");
    put(length, EFALNET_ACK);
    AWAIT(rule_counter(ruled, "ls_delayed") == 1);
    assert_healthy(from, to); /* others pass it */
    assert_no_event(to);
    RUN(ruled, "fault", "delay", "del", EVERYTHING);
    EXPECT_EVENT(to, PUT, 0);
    EXPECT_EVENT(from, ACK, 0);
}

Test(rule, delay_holds_a_message_until_its_time_or_the_end_of_the_rule)
{
    for (const char *const *net = NETS; *net; net++) {
        start_pair(*net, "");
        assert_delays(from->daemon, BULK);
        assert_delays(to->daemon, 8);
        assert_delays(to->daemon, BULK);

        RUN(from->daemon, "fault", "delay", "add", EVERYTHING, "-r1", "-l", "1000");
        client_put(from, to, (struct efalnet_transfer){.timeout_ms = 50});
        EXPECT_EVENT(from, SEND, -ETIMEDOUT);
        RUN(to->daemon, "fault", "delay", "add", EVERYTHING, "-r1", "-l", "1000");
        RUN(from->daemon, "fault", "delay", "del", "-a");
        put(8, 0);
        AWAIT(rule_counter(to->daemon, "ls_delayed") > 0); /* it stops with one held */
    }
}

Test(rule, rules_are_shown_counted_and_logged)
{
    struct daemon *node = dual_start(1, "");

    RUN(node, "fault", "drop", "add", "--source", "10.0.[1-4].*@tcp", "--dest", "*", "--interval",
        "30", "--portal", "0x1", "--portal", "4", "-e", "LOCAL_ERROR", "-e", "remote_error");
    RUN(node, "fault", "delay", "add", EVERYTHING, "--rate", "9", "--latency", "2.5");
    RUN(node, "fault", "point", "add", "--step", "NACK", "--action", "status", "--status", "21");
    ASSERT_CONTAINS(process_output(RUN(node, "fault", "drop", "show"), NULL),
                    "fault:\n-     rule_type: drop\n      fa_src: 10.0.[1-4].*@tcp\n"
                    "      fa_dst: \"*\"\n      fa_ptl_mask: 18\n      fa_msg_mask: 6\n"
                    "      da_rate: 0\n      da_interval: 30\n      ds_dropped: 0\n"
                    "      fs_count: 0\n      fs_put: 0\n      fs_ack: 0\n      fs_get: 0\n"
                    "      fs_reply: 0\n      health_error:\n      - local_error\n"
                    "      - remote_error\n");
    ASSERT_CONTAINS(process_output(RUN(node, "fault", "delay", "show"), NULL),
                    "fa_msg_mask: 15\n      la_rate: 9\n      la_interval: 0\n"
                    "      la_latency: 2.500\n      ls_delayed: 0\n");
    cr_assert_eq(number_at(ctl_json(node, WORDS("fault", "point", "show")), "fault/0/status"), 21);
    cr_assert_eq(json_array_size(json_at(ctl_json(node, WORDS("fault", "show")), "fault")), 3);
    ASSERT_CONTAINS(process_output(ctl_run(node, WORDS("status")), NULL),
                    "Fault injection rules: 3");

    assert_fails(ctl_start(node, WORDS("fault", "drop", "del", "--id", "2")), 1, "no such drop");
    assert_fails(ctl_start(node, WORDS("fault", "drop", "del", "-s", "*@tcp", "-d", "*")), 1,
                 "no such drop");
    RUN(node, "fault", "delay", "reset");
    for (const char *const *kind = WORDS("drop", "delay", "point"); *kind; kind++)
        RUN(node, "fault", *kind, "del", "-a");
    cr_assert_eq(number_at(ctl_json(node, WORDS("status")), "status/faults"), 0);
    ASSERT_CONTAINS(daemon_log(node), "fault rule 3 is added: {\"rule_type\":\"point\",\"step\"");
    ASSERT_CONTAINS(daemon_log(node), "fault rule 2 is reset");
    cr_assert_eq(occurrences(daemon_log(node), " is deleted: "), 3);
}

Test(rule, what_makes_no_sense_is_refused_with_the_reason)
{
    static const char *const cases[][2] = {
        {"drop add -s * -r1", "missing --dest"},
        {"drop add -s * -d *", "a rate, an interval or a count"},
        {"drop add -s * -d * -r1 -i1", "give only one"},
        {"drop add -s * -d * -r1 -n", "random goes with an interval"},
        {"drop add -s * -d * -r1 -l1", "unexpected --latency"},
        {"drop add -s * -d * -r1 -p64", "portal: expected a number from 0 to 63"},
        {"drop add -s * -d * -r1 -p4 -mack", "has no portal"},
        {"drop add -s * -d * -r1 -mhello", "'hello' is none of ACK, PUT, GET, REPLY"},
        {"drop add -s * -d * -r1 -ebad", "local_interrupt"},
        {"drop add -s 1.2.3.4 -d * -r1", "source: '1.2.3.4' is no NID"},
        {"drop del -s *", "source and dest"},
        {"delay del -a -s * -d *", "in one way"},
        {"delay add -s * -d * -r1", "missing --latency"},
        {"point del", "all, or an id"},
        {"point add --step FETCH --action ignore", "GETR_DONE, READ"},
        {"point add --step READ --action withhold", "would deliver wrong bytes"},
        {"point add --step READ --action no_buffer", "never arrive here"},
        {"point add --step NACK --step GETR_ACK --action status", "GETR_ACK carries no status"},
        {"point add --step NACK --action status", "needs the status"},
        {"point add --step NACK --action status --status 0", "as a success"},
        {"point add --step NACK --action ignore --status 1", "only the action 'status'"},
        {"point add --step NACK --action ignore --peer *@tcp", "only EFA"},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        const char *words[16] = {efalnetctl_path, "--socket", scratch_path("none"), "fault"};
        char *rest = text_of("%s", cases[i][0]);

        for (size_t count = 4; rest; count++)
            words[count] = strsep(&rest, " ");
        assert_fails(process_start((struct command){.words = words}), 2, cases[i][1]);
    }
}

#define A_POINT ", \"step\": [\"READ\"], \"action\": \"fail_post\""

Test(rule, the_daemon_checks_requests_itself)
{
    struct efalnet *net = daemon_open(dual_start(1, ""));

    for (const char *const *keys =
             WORDS("", ", \"step\": 5, \"action\": \"ignore\"", A_POINT ", \"latency\": 1",
                   ", \"step\": [5], \"action\": \"ignore\"", A_POINT ", \"rate\": -1",
                   A_POINT ", \"count\": 1.5", A_POINT ", \"interval\": 1e30");
         *keys; keys++)
        cr_expect_eq(control_status(net, "fault point add", *keys), -EINVAL, "%s", *keys);
    for (unsigned i = 0; i < 256; i++)
        MUST(control_status(net, "fault point add", A_POINT));
    cr_assert_eq(control_status(net, "fault point add", A_POINT), -ENOSPC);
    ASSERT_CONTAINS(efalnet_error(), "at most 256 fault rules");
    MUST(control_status(net, "fault show", ""));
}

Test(rule, only_an_administrator_changes_them)
{
    struct efalnet *net = open_as(ALICE, dual_start(1, ""));

    for (const char *const *kind = WORDS("drop", "delay", "point"); *kind; kind++) {
        for (const char *const *verb = WORDS("add", "del", "reset"); *verb; verb++)
            cr_expect_eq(control_status(net, text_of("fault %s %s", *kind, *verb), ""), -EPERM);
    }
    ASSERT_CONTAINS(efalnet_error(), "is for administrators");
    MUST(control_status(net, "fault show", ""));
}
