/* Consoles and nodes, through real daemons. Where one must misbehave, the test plays it. */
#include "lib/harness.h"
#include "selftest/pattern.h"
#include "selftest/rules.h"
#include "wire/nid.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>

#define PATIENT "--timeout", "60"
#define SESSION .session = {UINT64_C(0x000200007f000001), 1}
#define REQUEST(kind, ...) ((struct selftest_message){.service = SELFTEST_##kind, __VA_ARGS__})
#define BULK_ID 7

struct host {
    struct daemon *daemon;
    const char *nid;
    struct process *node;

    /* If the test speaks the protocol from here. */
    struct efalnet *net;
    struct efalnet_inbox *replies;
    uint64_t next_id;
};

static struct host a, b, c;

static void start_host(struct host *host, unsigned number, const char *net)
{
    const char *address = loopback_address(number);
    const char *rdma = text_of("  - {net type: %s, local NI(s): [interfaces: {0: '%s'}]}\n", net,
                               efa_device_name(address));
    const char *yaml = text_of("net:\n"
                               "  - {net type: tcp, local NI(s): [interfaces: {0: %s}]}\n%s"
                               "efalnetd: {nids: small, accept_port: 19988}\n",
                               address, strcmp(net, "tcp") != 0 ? rdma : "");
    host->daemon = daemon_start((struct daemon_options){.yaml = yaml, .host = number});
    host->nid = daemon_nid_text(host->daemon, net);
}

static void serve(struct host *host)
{
    host->node = process_await(ctl_start(host->daemon, WORDS("selftest", "--serve")), "serving");
}

static void start_pair(const char *net)
{
    start_host(&a, 1, net);
    start_host(&b, 2, net);
    serve(&b);
}

/* A sanitizer's report changes the status. Criterion overlooks an assertion in a .fini. */
static void stop_node(struct process *node)
{
    if (!node || node->ended)
        return;
    kill(node->pid, SIGCONT); /* First, or it may undo the stop that LeakSanitizer waits for. */
    kill(node->pid, SIGTERM);
    if (process_wait(node) != 0) {
        fprintf(stderr, "A node ended with %d:\n%s", node->status, process_errors(node));
        abort();
    }
}

static void stop_all(void)
{
    stop_node(a.node);
    stop_node(b.node);
    stop_node(c.node);
    daemons_stop();
}

TestSuite(console, .fini = stop_all);
TestSuite(node, .fini = stop_all);

static uint64_t small_nid(const struct host *host)
{
    struct nid nid;
    cr_assert_null(nid_parse(host->nid, &nid));
    return nid_to_small(&nid);
}

/* The test as a console or a client */

static void open_host(struct host *host)
{
    if (host->net)
        return;
    host->net = daemon_open(host->daemon);
    /* Our reply IDs, which are neither BULK_ID nor likely to be those of a real console here. */
    host->next_id = 1U << 20;
    MUST(efalnet_inbox_open(host->net, SELFTEST_REPLY_PORTAL, host->next_id, host->next_id - 1,
                            &host->replies));
}

static void send_bytes(struct host *from, const struct host *to, uint32_t portal, uint64_t bits,
                       const uint8_t *bytes, size_t length)
{
    struct efalnet_nid nid;
    open_host(from);
    MUST(efalnet_nid_parse(to->nid, &nid));
    MUST(efalnet_put(from->net, &nid, portal, bits, bytes, length));
}

static struct selftest_message call(struct host *from, const struct host *to,
                                    struct selftest_message message)
{
    uint8_t bytes[SELFTEST_MESSAGE_SIZE];
    struct efalnet_event event;
    open_host(from);
    message.version = message.features = 1;
    uint64_t id = message.reply_id = from->next_id++;
    message.bulk_id = BULK_ID;
    selftest_encode(&message, bytes);
    send_bytes(from, to, selftest_portal_of(message.service), message.service, bytes, sizeof bytes);
    size_t length = MUST(efalnet_receive(from->replies, bytes, sizeof bytes, &event, PATIENCE_MS));
    cr_assert(event.match_bits == id && selftest_decode(bytes, length, &message));
    return message;
}

static struct selftest_message call_with(struct host *from, const struct host *to,
                                         struct selftest_message message, const void *bulk,
                                         size_t length)
{
    struct efalnet_offer *offer;
    open_host(from);
    MUST(efalnet_offer_open(from->net, SELFTEST_REPLY_PORTAL, BULK_ID, bulk, length, &offer));
    message = call(from, to, message);
    efalnet_offer_close(offer);
    return message;
}

static bool has_session(const struct host *host)
{
    return call(&a, host, REQUEST(DEBUG)).status != ESRCH;
}

static struct selftest_counters counters_of(const struct host *host)
{
    struct selftest_message reply = call(&a, host, REQUEST(STAT, SESSION));
    cr_assert_eq(reply.status, 0);
    return reply.counters;
}

/* Host a tells b to read from `server`, with an offset. */
static void run_reads(const struct host *server, uint32_t loop, uint32_t concurrency)
{
    uint8_t list[SELFTEST_DESTINATION_SIZE];
    selftest_destination_encode((struct selftest_destination){small_nid(server), SELFTEST_PID},
                                list);
    struct selftest_message test =
        REQUEST(ADD_TEST, SESSION, .test_service = SELFTEST_BRW, .loop = loop,
                .concurrency = concurrency, .is_client = true, .destination_count = 1,
                .bulk = {SELFTEST_READ, SELFTEST_CHECK_FULL, .length = 32768, .offset = 8});
    cr_assert_eq(call(&a, &b, REQUEST(MAKE_SESSION, SESSION)).status, 0);
    cr_assert_eq(call_with(&a, &b, test, list, sizeof list).status, 0);
    cr_assert_eq(call(&a, &b, REQUEST(BATCH, SESSION, .action = SELFTEST_RUN)).status, 0);
}

static void start_server(struct host *host)
{
    start_host(host, 3, "tcp");
    serve(host);
    cr_assert_eq(call(&a, host, REQUEST(MAKE_SESSION, SESSION)).status, 0);
    struct selftest_message test =
        REQUEST(ADD_TEST, SESSION, .test_service = SELFTEST_BRW, .loop = 1, .concurrency = 1);
    cr_assert_eq(call(&a, host, test).status, 0);
}

/* The test as a server */

struct fake_server {
    struct rules rules;
    bool refuses_tests;
    size_t corrupt_byte;
    unsigned requests; /* on the test portal */
};

static void impersonate_once(struct fake_server *fake_server, struct efalnet *net,
                             struct efalnet_inbox *inbox)
{
    uint8_t bytes[8192];
    struct efalnet_event event;
    struct selftest_message request;
    struct selftest_message reply;
    ssize_t length = efalnet_receive(inbox, bytes, sizeof bytes, &event, 2);
    if (length < 0)
        return;
    cr_assert(selftest_decode(bytes, length, &request) && selftest_request_is_safe(&request));
    if (event.portal == SELFTEST_TEST_PORTAL) {
        cr_assert_gt(fake_server->rules.test_count, 0, "a request came before the server test");
        fake_server->requests++;
    }
    if (request.service == SELFTEST_ADD_TEST && fake_server->refuses_tests)
        request.loop = 0;
    if (rules_handle(&fake_server->rules, &request, NULL, 0, &reply) == RULES_MOVE_BULK) {
        pattern_fill(bytes, sizeof bytes);
        bytes[fake_server->corrupt_byte] ^= 1;
        MUST(efalnet_put(net, &event.source, SELFTEST_REPLY_PORTAL, request.bulk_id, bytes,
                         sizeof bytes));
    }
    reply.sequence++;
    selftest_encode(&reply, bytes);
    MUST(efalnet_put(net, &event.source, SELFTEST_REPLY_PORTAL, request.reply_id, bytes,
                     SELFTEST_MESSAGE_SIZE));
}

/* Serves 8 KiB reads on host c, and answers pings amiss, for as long as a console on a runs. */
static struct process *impersonate(struct fake_server *fake_server, const char *const *words)
{
    struct efalnet *net = daemon_open(c.daemon);
    struct efalnet_inbox *inboxes[2];
    MUST(efalnet_inbox_open(net, SELFTEST_TEST_PORTAL, 0, UINT64_MAX, &inboxes[0]));
    MUST(efalnet_inbox_open(net, SELFTEST_SESSION_PORTAL, 0, UINT64_MAX, &inboxes[1]));
    struct process *console = ctl_start(a.daemon, words);
    for (unsigned turn = 0; !process_has_ended(console); turn++)
        impersonate_once(fake_server, net, inboxes[turn % 2]);
    handle_close(net);
    cr_assert_eq(fake_server->rules.references, 0, "the session was left behind");
    return console;
}

static json_t *first_row(struct process *console, int status)
{
    return json_at(json_parse(process_output(process_expect(console, status), NULL)), "selftest/0");
}

static double real_at(json_t *row, const char *key)
{
    return json_real_value(json_at(row, key));
}

static void sweep(const char *net)
{
    static const int64_t sizes[] = {8, 262144, 524288, 1048576};
    start_pair(net);
    json_t *rows = json_at(
        ctl_json(a.daemon, WORDS("selftest", b.nid, "--test", "write,ping,read", "--size",
                                 "8,256K..1M", "--check", "full", "--seconds", "0.05", PATIENT)),
        "selftest");
    cr_assert_eq(json_array_size(rows), 9);
    for (size_t i = 0; i < 9; i++) {
        json_t *row = json_array_get(rows, i);
        cr_assert_str_eq(text_at(row, "test"), i == 0 ? "ping" : i < 5 ? "read" : "write");
        cr_assert(i == 0 ? !json_object_get(row, "size")
                         : number_at(row, "size") == sizes[(i - 1) % 4]);
        cr_assert(number_at(row, "requests") > 0 && number_at(row, "errors") == 0);
        cr_assert(real_at(row, "p50_us") > 0 && real_at(row, "p50_us") <= real_at(row, "p99_us"));
    }
    cr_assert_not(has_session(&b));
}

Test(console, sweeps_over_tcp)
{
    sweep("tcp");
}

Test(console, sweeps_over_o2ib)
{
    sweep("o2ib");
}

Test(console, sweeps_over_efa)
{
    sweep("efa");
}

Test(console, measures_other_clients_and_shares_a_daemon_with_a_node)
{
    start_pair("efa");
    serve(&a);
    const char *both = text_of("%s,%s", a.nid, b.nid);
    json_t *row = first_row(ctl_start(a.daemon, WORDS("--json", "selftest", both, "--from", both,
                                                      "--test", "write", "--size", "4K", "--check",
                                                      "simple", "--seconds", "1.2", PATIENT)),
                            0);
    double rate = real_at(row, "requests_per_second");
    cr_assert(rate > 0 && !json_object_get(row, "p50_us"));
    cr_assert_float_eq(real_at(row, "mean_us") * rate / 1e6, 2 * 2 * 8, 1e-6);
    cr_assert_float_eq(real_at(row, "mib_per_second") * 256 / rate, 1, 1e-6);

    struct process *table = process_expect(
        ctl_run(a.daemon, WORDS("selftest", a.nid, "--seconds", "0.05", PATIENT)), 0);
    ASSERT_CONTAINS(process_errors(table), "[1/1] read 1048576: ");
    ASSERT_CONTAINS(process_output(table, NULL), "ERRORS\nread 1048576 ");
    struct process *second = process_expect(ctl_run(a.daemon, WORDS("selftest", "--serve")), 1);
    ASSERT_CONTAINS(process_errors(second), "another 'efalnetctl selftest --serve'");
}

Test(console, more_requests_than_buffers_or_rpcs_are_queued)
{
    start_pair("efa");
    /* Under two names, the node gets twice the greatest concurrency. */
    json_t *tree =
        ctl_json(a.daemon, WORDS("selftest", b.nid, daemon_nid_text(b.daemon, "tcp"), "--test",
                                 "ping,read,write", "--size", "20K", "--check", "full",
                                 "--concurrency", "1024", "--seconds", "0.3", PATIENT));
    cr_assert_geq(number_at(tree, "selftest/0/requests"), 1024);
    cr_assert_geq(number_at(tree, "selftest/1/requests"), 64);
    cr_assert_geq(number_at(tree, "selftest/2/requests"), 1024);
    cr_assert_not(has_session(&b));
}

Test(console, counts_corrupt_data)
{
    struct fake_server fake_server = {.corrupt_byte = 100};
    start_pair("tcp");
    start_host(&c, 3, "tcp");
#define READS "--json", "selftest", c.nid, "--size", "8K", "--concurrency", "3", PATIENT
    struct process *console = impersonate(&fake_server, WORDS(READS, "--check", "full"));
    cr_assert_eq(number_at(first_row(console, 1), "errors"), 3);
    ASSERT_CONTAINS(process_errors(console), text_of("%s failed: its data arrived corrupt", c.nid));

    console = impersonate(&fake_server, WORDS(READS, "--check", "simple", "--seconds", "0.1"));
    cr_assert_eq(number_at(first_row(console, 0), "errors"), 0);

    fake_server.corrupt_byte = 4096;
    console = impersonate(&fake_server, WORDS(READS, "--check", "simple", "--from", b.nid));
    cr_assert_eq(number_at(first_row(console, 1), "errors"), 3);
    ASSERT_CONTAINS(process_errors(console), text_of("%s counted 3 errors", b.nid));
}

Test(console, counts_the_reply_to_another_ping_as_an_error)
{
    start_host(&a, 1, "tcp");
    start_host(&c, 3, "tcp");
    struct process *console = impersonate(
        &(struct fake_server){0}, WORDS("--json", "selftest", c.nid, "--test", "ping", PATIENT));
    cr_assert_eq(number_at(first_row(console, 1), "errors"), 8);
    ASSERT_CONTAINS(process_errors(console), "its reply is not for the ping that was sent");
}

Test(console, sends_no_request_to_a_node_without_a_server_test)
{
    struct fake_server fake_server = {.refuses_tests = true};
    start_pair("tcp");
    start_host(&c, 3, "tcp");
    struct process *console = impersonate(&fake_server, WORDS("selftest", b.nid, c.nid, PATIENT));
    ASSERT_CONTAINS(process_errors(process_expect(console, 1)), "refused to add the test");
    cr_assert_eq(fake_server.requests, 0);
    cr_assert_not(has_session(&b));
}

Test(console, refuses_what_would_crash_a_kernel_before_it_connects)
{
    static const char *const cases[][3] = {
        {"--size", "4100", "multiple of 8"},
        {"--size", "0", "multiple of 8"},
        {"--size", "4..4K", "multiple of 8"},
        {"--size", "2M", "up to 1M"},
        {"--size", "4K,", "up to 1M"},
        {"--size", "8K..4K", "goes upwards"},
        {"--size", "8..1M,8..1M", "at most 32"},
        {"--offset", "8", "unexpected --offset"},
        {"--from", "::1@tcp", "large NID"},
        {"--", "::1@tcp", "large NID"},
        {"--", "0@lo", "a different node"},
        {"--test", "brw", "ping, read or write"},
        {"--check", "discard", "none, simple or full"},
        {"--serve", "--force", "takes only --timeout"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct process *console = process_run((struct command){
            .words = WORDS(efalnetctl_path, "--socket", scratch_path("none"), "selftest",
                           "127.0.0.1@tcp", cases[i][0], cases[i][1])});
        ASSERT_CONTAINS(process_errors(process_expect(console, 2)), cases[i][2]);
    }
}

Test(console, needs_a_small_nid_of_its_own)
{
    struct process *console =
        ctl_run(daemon_start((struct daemon_options){0}), WORDS("selftest", tcp_nid(9)));
    ASSERT_CONTAINS(process_errors(process_expect(console, 1)), "no small NID");
}

Test(console, names_a_silent_node)
{
    start_host(&a, 1, "tcp");
    start_host(&b, 2, "tcp");
    process_expect(ctl_run(a.daemon, WORDS("ping", b.nid, PATIENT)), 0);
    struct process *console = ctl_run(a.daemon, WORDS("selftest", b.nid, "--timeout", "0.2"));
    ASSERT_CONTAINS(process_errors(process_expect(console, 1)),
                    text_of("%s does not answer; check the NID, and on that node run", b.nid));
}

Test(console, names_a_busy_node_and_takes_it_only_by_force)
{
    start_pair("tcp");
    serve(&a);
    cr_assert_eq(call(&a, &b, REQUEST(MAKE_SESSION, SESSION, .name = "an\nother")).status, 0);
    struct process *console = ctl_run(a.daemon, WORDS("selftest", a.nid, b.nid, PATIENT));
    ASSERT_CONTAINS(process_errors(process_expect(console, 1)),
                    text_of("%s is busy with the session 'an?other' of 127.0.0.1@tcp", b.nid));
    cr_assert(has_session(&b) && !has_session(&a));
    process_expect(
        ctl_run(a.daemon, WORDS("selftest", b.nid, "--force", "--seconds", "0.01", PATIENT)), 0);
    cr_assert_not(has_session(&b));
}

Test(console, leaves_no_session_when_interrupted_or_a_node_is_taken)
{
    start_pair("tcp");
    serve(&a);
    const char *const *words =
        WORDS("selftest", b.nid, "--from", a.nid, "--test", "ping", "--seconds", "600", PATIENT);
    struct process *console = process_await(ctl_start(a.daemon, words), "requests/s");
    kill(console->pid, SIGINT);
    ASSERT_CONTAINS(process_errors(process_expect(console, 1)), "interrupted");
    ASSERT_CONTAINS(process_output(console, NULL), "\nping ");
    cr_assert(!has_session(&a) && !has_session(&b));

    console = process_await(ctl_start(a.daemon, words), "requests/s");
    cr_assert_eq(call(&a, &b, REQUEST(MAKE_SESSION, SESSION, .force = true)).status, 0);
    ASSERT_CONTAINS(process_errors(process_expect(console, 1)),
                    text_of("%s has lost the session", b.nid));
    cr_assert(!has_session(&a) && has_session(&b));
}

Test(node, checks_what_is_written_and_counts)
{
    static uint8_t data[8192];
    struct selftest_message write =
        REQUEST(BRW, .bulk = {SELFTEST_WRITE, SELFTEST_CHECK_FULL, .length = sizeof data});
    start_pair("tcp");
    pattern_fill(data, sizeof data);
    cr_assert_eq(call_with(&a, &b, write, data, sizeof data).status, 0);
    data[100] ^= 1;
    cr_assert_eq(call_with(&a, &b, write, data, sizeof data).status, EBADMSG);
    write.bulk.check = SELFTEST_CHECK_SIMPLE;
    cr_assert_eq(call_with(&a, &b, write, data, sizeof data).status, 0);

    cr_assert_eq(call(&a, &b, REQUEST(MAKE_SESSION, SESSION)).status, 0);
    struct selftest_counters counters = counters_of(&b);
    cr_assert(counters.requests_received == 5 && counters.bulk_fetched == 3 * sizeof data);
    cr_assert(counters.recv_length > 3 * sizeof data && counters.send_count >= 7);
}

Test(node, drops_what_is_malformed_and_goes_on)
{
    uint8_t bytes[SELFTEST_MESSAGE_SIZE + 8] = {0};
    start_pair("tcp");
    selftest_encode(&REQUEST(DEBUG, .version = 1), bytes);
    /* Enough to use each of the node's entries more than once. */
    for (int i = 0; i < 200; i++) {
        send_bytes(&a, &b, SELFTEST_SESSION_PORTAL, SELFTEST_DEBUG, bytes, i % 160);
        send_bytes(&a, &b, SELFTEST_SESSION_PORTAL, SELFTEST_DEBUG, bytes, sizeof bytes);
        send_bytes(&a, &b, SELFTEST_SESSION_PORTAL, SELFTEST_STAT, bytes, SELFTEST_MESSAGE_SIZE);
    }
    send_bytes(&a, &b, SELFTEST_TEST_PORTAL, SELFTEST_DEBUG, bytes, SELFTEST_MESSAGE_SIZE);
    cr_assert_eq(call(&a, &b, REQUEST(MAKE_SESSION, SESSION)).status, 0);
    cr_assert_eq(counters_of(&b).requests_dropped, 601);
}

Test(node, makes_exactly_its_loops)
{
    start_pair("tcp");
    start_server(&c);
    run_reads(&c, 3, 100);
    AWAIT(counters_of(&b).running_batches == 0);
    cr_assert(counters_of(&b).requests_sent == 300 && counters_of(&b).brw_errors == 0);
    AWAIT(counters_of(&c).bulk_sent == 300 * UINT64_C(32768));
}

Test(node, sends_no_request_to_a_node_without_a_server_test)
{
    start_pair("tcp");
    serve(&a);
    cr_assert_eq(call(&a, &a, REQUEST(MAKE_SESSION, SESSION)).status, 0);
    run_reads(&a, 1, 4);
    AWAIT(counters_of(&b).running_batches == 0);
    cr_assert(counters_of(&b).requests_sent == 0 && counters_of(&b).brw_errors == 1);
}

Test(node, aborts_requests_to_a_stalled_server)
{
    start_pair("tcp");
    start_server(&c);
    run_reads(&c, SELFTEST_FOREVER, 100);
    AWAIT(counters_of(&b).requests_sent > 100);
    process_pause(c.node);
    call(&a, &b, REQUEST(BATCH, SESSION, .action = SELFTEST_STOP, .force = true));
    AWAIT(counters_of(&b).running_batches == 0);
    cr_assert_eq(counters_of(&b).brw_errors, 0);

    process_resume(c.node);
    uint32_t sent = counters_of(&b).requests_sent;
    call(&a, &b, REQUEST(BATCH, SESSION, .action = SELFTEST_RUN));
    AWAIT(counters_of(&b).requests_sent > sent + 100);
    call(&a, &b, REQUEST(REMOVE_SESSION, SESSION));
    call(&a, &b, REQUEST(MAKE_SESSION, SESSION));
    AWAIT(counters_of(&b).ending_sessions == 0);
}

Test(node, times_out_and_ends_with_its_daemon)
{
    start_host(&a, 1, "tcp");
    start_host(&b, 2, "tcp");
    process_expect(ctl_run(b.daemon, WORDS("ping", a.nid, PATIENT)), 0);
    b.node = process_await(ctl_start(b.daemon, WORDS("selftest", "--serve", "--timeout", "3")),
                           "serving");
    run_reads(&a, 1, 1);
    AWAIT(counters_of(&b).running_batches == 0);
    cr_assert(counters_of(&b).rpcs_expired == 1 && counters_of(&b).brw_errors == 1);
    daemon_stop(b.daemon);
    ASSERT_CONTAINS(process_errors(process_expect(b.node, 1)), "efalnetd has stopped");
}
