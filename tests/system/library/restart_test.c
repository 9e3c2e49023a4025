/* Handles with EFALNET_RECONNECT, and socket activation. */
#include "lib/users.h"
#include "system/library/scale.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static struct client *a;
static struct client *b;

TestSuite(restart, .fini = daemons_stop);

static void start(void)
{
    a = client_start(1);
    b = client_connect(daemon_start((struct daemon_options){0}), EFALNET_RECONNECT);
}

/* The test holds the socket, as systemd would, and passes it to each run of the daemon. */
static struct daemon *start_activated(int type)
{
    struct daemon *daemon = daemon_prepare((struct daemon_options){0});
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int listener = socket(AF_UNIX, type, 0);
    const char **prefix = zeroed(4 * sizeof *prefix);

    snprintf(address.sun_path, sizeof address.sun_path, "%s", daemon->socket_path);
    cr_assert(bind(listener, (struct sockaddr *)&address, sizeof address) == 0 &&
              listen(listener, SOMAXCONN) == 0);
    prefix[0] = "bash";
    prefix[1] = "-c";
    prefix[2] = text_of("LISTEN_PID=$$ LISTEN_FDS=1 exec \"$0\" \"$@\" 3<&%d", listener);
    daemon->command.prefix = prefix;
    if (type == SOCK_SEQPACKET)
        daemon_restart(daemon);
    return daemon;
}

static void kill_and_start(struct daemon *daemon)
{
    daemon_kill(daemon);
    daemon_restart(daemon);
}

/* The first message after a restart may be lost to the daemon before it. */
static void await_path(void)
{
    AWAIT(ctl_run(a->daemon, WORDS("ping", daemon_nid_text(b->daemon, "efa")))->status == 0);
}

static void put(uint64_t match_bits, uint32_t length)
{
    MUST(efalnet_put(a->net, &b->nid, PORTAL, match_bits, a->source, length));
}

static void check_everything_comes_back(void (*restart)(struct daemon *))
{
    struct efalnet_inbox *inbox;
    struct efalnet_offer *offer;
    struct efalnet_entry entry = {
        .offset = SINK_OFFSET, .length = 100, .threshold = 3, .flags = EFALNET_ALLOW_PUT};
    char text[8] = "";

    start();
    /* The entry that is attached second gets the lower slot. */
    efalnet_id spare = client_attach(b, entry);
    entry.flags |= EFALNET_AUTO_UNLINK;
    efalnet_id first = client_attach(b, entry);
    MUST(efalnet_queue_unlink(b->net, spare));
    EXPECT_EVENT(b, UNLINK, 0);
    entry.offset += 100;
    efalnet_id second = client_attach(b, entry);
    MUST(efalnet_inbox_open(b->net, PORTAL, 1, 0, &inbox));
    MUST(efalnet_offer_open(b->net, PORTAL, 2, "offer", 5, &offer));

    for (uint32_t round = 0; round < 3; round++) {
        put(0, 10);
        put(1, round + 1);
        restart(b->daemon);
        MUST(efalnet_sync(b->net));
        struct efalnet_event event = EXPECT_EVENT(b, PUT, 0);
        cr_assert(event.id == first && event.offset == 10 * round);
        cr_assert(event.data == b->sink + event.offset && !memcmp(event.data, a->source, 10));
        cr_assert_eq(event.flags, round == 2 ? EFALNET_FINAL : 0);
        await_path();
    }
    for (uint32_t length = 1; length <= 3; length++) {
        uint8_t data[3];

        cr_assert_eq(efalnet_receive(inbox, data, sizeof data, NULL, 0), length);
        cr_assert_eq(memcmp(data, a->source, length), 0);
    }
    put(0, 10);
    cr_assert_eq(EXPECT_EVENT(b, PUT, 0).id, second);
    cr_assert_eq(efalnet_get(a->net, &b->nid, PORTAL, 2, 0, text, sizeof text), 5);
    cr_assert_str_eq(text, "offer");
    cr_assert_eq(number_at(control_ask(b->net, "client show", ""), "client/0/lazy portals/0"),
                 PORTAL);
}

Test(restart, everything_comes_back_after_a_stop)
{
    check_everything_comes_back(daemon_restart);
}

Test(restart, everything_comes_back_after_a_kill)
{
    check_everything_comes_back(kill_and_start);
}

static void check_transfers(void (*stop)(struct daemon *))
{
    const struct efalnet_transfer unanswered = {
        .match_bits = 9, .flags = EFALNET_ACK, .timeout_ms = EFALNET_NO_TIMEOUT};
    struct efalnet_event event;

    start();
    struct pollfd ready = {.fd = efalnet_fd(b->net), .events = POLLIN};
    client_attach(a, (struct efalnet_entry){.flags = EFALNET_ALLOW_PUT});
    efalnet_id entry = client_attach(b, (struct efalnet_entry){.flags = EFALNET_ALLOW_PUT});
    efalnet_id in_flight = client_put(b, a, unanswered);
    MUST(efalnet_sync(b->net));
    stop(b->daemon);

    /* The library has not noticed yet, so this goes to the ring of the daemon that has gone. */
    efalnet_id held = client_put(b, a, (struct efalnet_transfer){.flags = EFALNET_ACK});
    cr_assert_eq(EXPECT_EVENT(b, ACK, -ECONNABORTED).id, in_flight);
    client_put(b, a, (struct efalnet_transfer){.timeout_ms = 20});
    EXPECT_EVENT(b, SEND, -ENOTCONN);
    MUST(efalnet_queue_unlink(b->net, client_put(b, a, unanswered)));
    EXPECT_EVENT(b, ACK, -ECANCELED);
    MUST(efalnet_queue_unlink(b->net, entry));
    EXPECT_EVENT(b, UNLINK, 0);
    cr_assert_eq(efalnet_wait(b->net, &event, 1, 10), 0);

    daemon_restart(b->daemon);
    while (efalnet_wait(b->net, &event, 1, 0) == 0)
        cr_assert_eq(poll(&ready, 1, PATIENCE_MS), 1);
    cr_assert(event.id == held && event.status == 0);
    EXPECT_EVENT(a, PUT, 0);
    assert_no_event(a);
}

Test(restart, transfers_end_or_wait_after_a_stop)
{
    check_transfers(daemon_stop);
}

Test(restart, transfers_end_or_wait_after_a_kill)
{
    check_transfers(daemon_kill);
}

Test(restart, what_a_stop_cuts_off_is_aborted_and_never_shut_down)
{
    const struct efalnet_transfer bulk = {.length = BULK};
    struct efalnet_event events[4];

    start();
    assert_healthy(a, b);
    await_drained(b->daemon);
    client_attach(b, (struct efalnet_entry){
                         .offset = SINK_OFFSET, .length = EFALNET_MTU, .flags = EFALNET_ALLOW_PUT});
    RUN(b->daemon, "fault", "delay", "add", "-s*", "-d*", text_of("-p%d", PORTAL), "-r1", "-l1000");
    client_put(a, b, bulk);
    client_put(a, b, bulk);
    MUST(efalnet_submit(a->net));
    AWAIT(statistic(b->daemon, "msgs_alloc") == 2);
    client_put(b, a, bulk);
    MUST(efalnet_sync(b->net));
    daemon_stop(b->daemon);

    /* Only the last of the entry's two events is final in the daemon. */
    for (int i = 0; i < 3; i++) {
        events[i] = client_next(b);
        cr_assert_eq(events[i].status, -ECONNABORTED, "event %d has %d", i, events[i].status);
        cr_assert_eq(events[i].flags, events[i].type == EFALNET_EVENT_PUT ? 0 : EFALNET_FINAL);
    }
    cr_assert_eq(efalnet_wait(b->net, events, 4, 10), 0);
}

Test(restart, a_handle_that_cannot_be_restored_says_why)
{
    struct daemon *daemon = daemon_start((struct daemon_options){0});
    struct efalnet_region *region;

    become(ALICE, ALICE, ALICE);
    struct efalnet *net = daemon_connect(daemon, EFALNET_RECONNECT);
    MUST(efalnet_region_create(net, 2 * EFALNET_MTU, EFALNET_REGION_SINK, &region));
    become_root();
    FILE *config = fopen(daemon->config_path, "ae");
    cr_assert(fputs("  user_limits: {memory_mib: 1}\n", config) > 0 && fclose(config) == 0);
    daemon_restart(daemon);
    become(ALICE, ALICE, ALICE);
    cr_assert_eq(efalnet_sync(net), -ESHUTDOWN);
    become_root();
    ASSERT_CONTAINS(efalnet_error(), "raise 'memory_mib'");
}

Test(restart, an_activated_socket_stays_open_and_early_puts_wait_for_their_client)
{
    struct efalnet_event event;

    a = client_start(1);
    b = client_connect(start_activated(SOCK_SEQPACKET), EFALNET_RECONNECT);
    client_attach(b, (struct efalnet_entry){.flags = EFALNET_ALLOW_PUT});
    daemon_stop(b->daemon);
    cr_assert_eq(access(b->daemon->socket_path, F_OK), 0);
    cr_assert_eq(efalnet_wait(b->net, &event, 1, 20), 0);
    daemon_restart(b->daemon);
    client_put(a, b, (struct efalnet_transfer){0});
    EXPECT_EVENT(a, SEND, 0);
    EXPECT_EVENT(b, PUT, 0);

    assert_fails(process_start(start_activated(SOCK_STREAM)->command), 1, "ListenSequentialPacket");
}

static struct process *start_load(const struct daemon *daemon, const char *const *words)
{
    return process_start((struct command){
        .prefix = WORDS("unshare", "--pid", "--fork", "--kill-child", "--mount-proc", RPC_LOAD),
        .words = words,
        .environment = WORDS(text_of("EFALNET_SOCKET=%s", daemon->socket_path)),
    });
}

/* Returns how long after the daemon was ready the server had answered again. */
static int64_t restart_under_load(struct daemon *daemon, bool kills, struct efalnet *net,
                                  const struct efalnet_nid *server)
{
    (kills ? kill_and_start : daemon_restart)(daemon);
    int64_t ready_at = clock_ms();
    uint64_t value = 0;

    AWAIT(efalnet_call(net, server, PORTAL, 1, &value, 8, &value, 8, 500) == 8);
    cr_assert_eq(value, UINT64_MAX);
    return clock_ms() - ready_at;
}

/* The whole run can take longer than the harness's patience. */
static void await_while_busy(struct process *caller, const struct daemon *daemon)
{
    while (!process_has_ended(caller)) {
        int64_t received = statistic(daemon, "recv_count");

        usleep(100000);
        AWAIT(process_has_ended(caller) || statistic(daemon, "recv_count") > received);
    }
}

Test(restart, at_scale_callers_get_only_their_own_replies)
{
    const unsigned callers = FULL_RUN ? 64 : 4;
    const unsigned restarts = FULL_RUN ? 12 : 4;
    const uint64_t each = scaled(1000, 1000000 / 64);
    struct process *processes[64];
    int64_t slowest = 0;

    become(ALICE, ALICE, ALICE); /* or skip */
    become_root();
    if (process_run((struct command){.words = WORDS("unshare", "-pf", "--mount-proc", "true")})
            ->status)
        cr_skip_test("no PID namespace can be made");
    struct daemon *ends[] = {start_activated(SOCK_SEQPACKET), start_activated(SOCK_SEQPACKET)};
    const char *nid = daemon_nid_text(ends[1], "efa");
    const struct efalnet_nid server = daemon_nid(ends[1], "efa");
    struct efalnet *net = daemon_connect(ends[0], EFALNET_RECONNECT);

    process_await(start_load(ends[1], WORDS("serve")), "listening");
    for (unsigned i = 0; i < callers; i++)
        processes[i] = start_load(
            ends[0], WORDS(nid, text_of("%u", ALICE + i % 4), text_of("%" PRIu64, each)));
    for (unsigned i = 0; i < restarts; i++) {
        /* Each restart resets the count, so this spreads them over the first part of the run. */
        AWAIT(statistic(ends[i % 2], "recv_count") >= (int64_t)(callers * each / restarts / 2));
        int64_t took = restart_under_load(ends[i % 2], i & 2, net, &server);

        slowest = MAX(slowest, took);
    }
    unsigned recoveries = 0;
    for (unsigned i = 0; i < callers; i++) {
        await_while_busy(processes[i], ends[1]);
        recoveries += occurrences(process_output(process_expect(processes[i], 0), NULL), "\n");
    }
    cr_log_info("%" PRIu64 " calls, %u restarts, %u recoveries; service resumed within %" PRId64
                " ms",
                callers * each, restarts, recoveries, slowest);
    cr_assert_gt(recoveries, 0);
}
