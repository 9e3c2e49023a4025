/* Each efalnetctl command against real daemons. */
#include "lib/client.h"

#define ON_PORTAL(bits) "--portal", "40", "--match", bits

static struct daemon *a;
static struct daemon *b;
static const char *a_nid;
static const char *b_nid;

static void start(void)
{
    a = daemon_start((struct daemon_options){0});
    b = daemon_start((struct daemon_options){0});
    a_nid = daemon_nid_text(a, "efa");
    b_nid = daemon_nid_text(b, "efa");
}

TestSuite(ctl, .init = start, .fini = daemons_stop);

static struct process *start_on_b(const char *word, const char *const *words)
{
    return process_await(ctl_start(b, words), word);
}

Test(ctl, net_show)
{
    json_t *nets = json_at(ctl_json(a, WORDS("net", "show", "--net", "efa", "-v")), "net");

    cr_assert_eq(json_array_size(nets), 1);
    cr_assert_str_eq(text_at(nets, "0/local NI(s)/0/nid"), a_nid);
    cr_assert_str_eq(text_at(nets, "0/local NI(s)/0/status"), "up");
    cr_assert_str_eq(text_at(nets, "0/local NI(s)/0/interfaces/0"), efa_device_name(a->address));
    cr_assert_eq(number_at(nets, "0/local NI(s)/0/tunables/peer_credits"), 128);

    const char *yaml = output_of(a, WORDS("net", "show"));
    ASSERT_CONTAINS(yaml, "net type: lo\n");
    ASSERT_CONTAINS(yaml, text_of("nid: %s\n", a_nid));
    assert_fails(ctl_start(a, WORDS("net", "show", "--net", "warp")), 2, "warp");
}

Test(ctl, ping_and_peer_show)
{
    assert_fails(ctl_start(a, WORDS("peer", "show", "--nid", b_nid)), 1, "no peer has the NID");

    json_t *answers = json_at(ctl_json(a, WORDS("ping", b_nid, a_nid)), "ping");
    cr_assert_str_eq(text_at(answers, "0/primary nid"), b_nid);
    cr_assert_str_eq(text_at(answers, "0/peer_ni/0/nid"), b_nid);
    cr_assert_str_eq(text_at(answers, "1/primary nid"), a_nid);
    ASSERT_CONTAINS(output_of(a, WORDS("ping", "0@lo")), text_of("primary nid: %s\n", a_nid));

    json_t *peer = json_at(ctl_json(a, WORDS("peer", "show", "--nid", b_nid, "-v")), "peer/0");
    cr_assert_str_eq(text_at(peer, "primary nid"), b_nid);
    cr_assert_geq(number_at(peer, "peer ni/0/statistics/recv_count"), 1);
    ASSERT_CONTAINS(output_of(a, WORDS("peer", "show")), text_of("primary nid: %s\n", b_nid));
}

Test(ctl, ping_names_who_does_not_answer)
{
    daemon_stop(b);
    struct process *ping = ctl_start(a, WORDS("--json", "ping", b_nid, "--timeout", "0.3"));

    ASSERT_CONTAINS(process_errors(process_expect(ping, 1)),
                    text_of("failed to ping %s: the peer does not answer", b_nid));
    cr_assert_lt(number_at(json_parse(process_output(ping, NULL)), "manage/0/errno"), 0);

    ping = ctl_start(a, WORDS("ping", tcp_nid(1)));
    ASSERT_CONTAINS(process_errors(process_expect(ping, 1)), "no interface on that network");
    assert_fails(ctl_start(a, WORDS("ping", "300.1.1.1@efa")), 2, "'300.1.1.1@efa' is not a NID");
}

Test(ctl, stats_show)
{
    struct client *from = client_open(a);
    struct client *to = client_open(b);

    cr_assert_eq(number_at(ctl_json(a, WORDS("stats", "show")), "statistics/send_count"), 0);
    assert_healthy(from, to);
    json_t *counters = json_at(ctl_json(a, WORDS("stats", "show")), "statistics");
    cr_assert_geq(number_at(counters, "send_count"), 4);
    cr_assert_geq(number_at(counters, "send_length"), BULK + 100);
    cr_assert_geq(number_at(counters, "recv_length"), BULK + 100);
    ASSERT_CONTAINS(output_of(a, WORDS("stats", "show")), " drop_count: 0\n");

    daemon_stop(a);
    assert_fails(ctl_start(a, WORDS("stats", "show")), 1, a->socket_path);
}

Test(ctl, conn_show)
{
    static const char *const numbers[] = {"local qp", "peer qps/0", "worker",  "in flight",
                                          "queued",   "received",   "retries", "errors"};

    assert_healthy(client_open(a), client_open(b));
    json_t *connections = json_at(ctl_json(a, WORDS("conn", "show", "--nid", b_nid)), "conn");
    json_t *ours = json_at(connections, "0");
    json_t *theirs = connection_of(b, "responder");

    cr_assert_eq(json_array_size(connections), 2);
    cr_assert_str_eq(text_at(ours, "role"), "initiator");
    cr_assert_str_eq(text_at(ours, "state"), "ACTIVE");
    cr_assert_str_eq(text_at(ours, "version"), "0x82");
    cr_assert_str_eq(text_at(ours, "local nid"), a_nid);
    cr_assert_str_eq(text_at(ours, "peer nid"), b_nid);
    cr_assert_str_eq(text_at(ours, "peer epoch"), text_at(theirs, "local epoch"));
    cr_assert_eq(number_at(ours, "peer qps/0"), number_at(theirs, "local qp"));
    cr_assert_geq(number_at(ours, "bytes sent"), BULK + 100);
    cr_assert_geq(json_real_value(json_at(ours, "age")), json_real_value(json_at(ours, "idle")));
    for (size_t i = 0; i < ARRAY_LENGTH(numbers); i++)
        cr_assert_geq(number_at(ours, numbers[i]), 0);

    const char *table = output_of(a, WORDS("conn", "show"));
    cr_assert_eq(strncmp(table, "LOCAL-NID", 9), 0, "%s", table);
    cr_assert(occurrences(table, "\n") == 3 && occurrences(table, " ACTIVE ") == 2, "%s", table);
    assert_fails(ctl_start(a, WORDS("conn", "show", "--nid", "nobody")), 2,
                 "'nobody' is not a NID");
}

Test(ctl, put_and_listen)
{
    const char *large = pattern_file("large", EFALNET_MTU);
    struct process *listener =
        start_on_b("listening", WORDS("listen", ON_PORTAL("7"), "--count", "1"));

    assert_fails(
        ctl_start(a, WORDS("put", b_nid, ON_PORTAL("7"), pattern_file("over", EFALNET_MTU + 1))), 1,
        "1 MiB");
    cr_assert_str_empty(output_of(a, WORDS("put", b_nid, ON_PORTAL("7"), "--ack", large)));
    assert_same_files(process_expect(listener, 0)->output_path, large);

    /* From standard input and without an ACK, to a listener that takes any bits. */
    listener = start_on_b("listening", WORDS("listen", "--portal", "40"));
    process_expect(process_start((struct command){
                       .words = WORDS(efalnetctl_path, "put", b_nid, ON_PORTAL("0x99"), "-"),
                       .environment = WORDS(text_of("EFALNET_SOCKET=%s", a->socket_path)),
                       .input = scratch_write("short", "hello", 5)}),
                   0);
    AWAIT(strcmp(process_output(listener, NULL), "hello") == 0);
    process_stop(listener);
}

Test(ctl, put_and_get_say_that_nothing_matches)
{
    const char *cause = "matches the portal and bits";

    output_of(a, WORDS("ping", b_nid));
    assert_fails(ctl_start(a, WORDS("put", b_nid, ON_PORTAL("7"), pattern_file("large", BULK))), 1,
                 cause);
    assert_fails(ctl_start(a, WORDS("put", b_nid, ON_PORTAL("7"), "--ack", "--timeout", "0.2",
                                    pattern_file("short", 5))),
                 1, cause);
    assert_fails(ctl_start(a, WORDS("get", b_nid, ON_PORTAL("7"), "--length", "65537")), 1, cause);
}

Test(ctl, get_and_serve)
{
    const char *file = pattern_file("served", EFALNET_MTU + 10);
    const char *data = file_read(file, NULL);
    struct process *server = start_on_b("serving", WORDS("serve", ON_PORTAL("7"), file));
    struct process *whole =
        ctl_start(a, WORDS("get", b_nid, ON_PORTAL("7"), "--length", "1048576"));
    struct process *rest =
        ctl_start(a, WORDS("get", b_nid, ON_PORTAL("7"), "--length", "100", "--offset", "1048576"));

    assert_same_files(process_expect(whole, 0)->output_path,
                      scratch_write("whole", data, EFALNET_MTU));
    assert_same_files(process_expect(rest, 0)->output_path,
                      scratch_write("rest", data + EFALNET_MTU, 10));
    process_stop(server);
    assert_fails(ctl_start(b, WORDS("serve", ON_PORTAL("7"), scratch_path("absent"))), 1, "absent");
}

Test(ctl, listen_and_serve_outlast_their_daemon_and_bench_does_not)
{
    const char *file = pattern_file("served", 17 * EFALNET_MTU);
    struct process *listener = start_on_b("listening", WORDS("listen", "--portal", "40"));
    struct process *server = start_on_b("serving", WORDS("serve", ON_PORTAL("7"), file));
    struct process *bench_server = start_on_b("serving", WORDS("bench", "--serve"));

    daemon_restart(b);
    ASSERT_CONTAINS(process_errors(process_expect(bench_server, 1)), "efalnetd has stopped");
    AWAIT(
        ctl_run(a, WORDS("get", b_nid, ON_PORTAL("7"), "--output", scratch_path("copy")))->status ==
        0);
    assert_same_files(scratch_path("copy"), file);
    AWAIT(ctl_run(a, WORDS("put", b_nid, ON_PORTAL("1"), "--ack", pattern_file("sent", BULK)))
              ->status == 0);
    daemon_kill(b);
    assert_same_files(process_stop(listener)->output_path, scratch_path("sent"));
    process_stop(server);
}

/* Returns the run's report, whose count the far daemon must bear out. */
static json_t *bench(const char *operation, const char *size)
{
    int64_t before = statistic(b, "recv_count");
    json_t *report = ctl_json(a, WORDS("bench", b_nid, "--op", operation, "--size", size,
                                       "--seconds", "0.1", "--depth", "1"));
    int64_t arrived = statistic(b, "recv_count") - before;

    cr_assert_str_eq(text_at(report, "op"), operation);
    cr_assert(number_at(report, "messages") > 0 && number_at(report, "messages") <= arrived);
    cr_assert_eq(number_at(report, "lost"), 0);
    cr_assert_gt(json_number_value(json_at(report, "messages_per_second")), 0);
    cr_assert(json_is_number(json_at(report, "mib_per_second")));
    return report;
}

Test(ctl, bench)
{
    struct process *server = start_on_b("serving", WORDS("bench", "--serve"));

    bench("put", "8");
    ctl_json(a, WORDS("bench", b_nid, "--copy", "--size", "65537", "--seconds", "0.1"));
    bench("get", "65537");
    json_t *latency = bench("latency", "8");
    double median = json_number_value(json_at(latency, "p50_us"));
    cr_assert(median > 0 && median <= json_number_value(json_at(latency, "p99_us")));

    process_stop(server);
    daemon_stop(b);
    assert_fails(ctl_start(a, WORDS("bench", b_nid, "--seconds", "0.1")), 1, b_nid);
}
