/* Peers, clients and daemons that restart, stall or die hurt only what depended on them. */
#include "lib/client.h"

#include <signal.h>

#define LAZY_PORTAL 41

TestSuite(failure, .fini = daemons_stop);

/* On o2ib, the connection of whichever node spoke first carries both directions. */
static json_t *outgoing_connection(const struct daemon *daemon)
{
    return strcmp(device_net, "efa") == 0 ? connection_of(daemon, "initiator")
                                          : json_at(daemon_show(daemon, "conn show"), "conn/0");
}

static void check_restart(unsigned workers, void (*end)(struct daemon *))
{
    struct client *a = client_start(workers);
    struct client *b = client_start(workers);

    assert_healthy(a, b);
    for (int restarted_speaks_first = 0; restarted_speaks_first <= 1; restarted_speaks_first++) {
        const char *epoch = text_at(outgoing_connection(a->daemon), "peer epoch");

        await_drained(b->daemon);
        end(b->daemon);
        daemon_restart(b->daemon);
        b = client_open(b->daemon);
        if (restarted_speaks_first)
            assert_healthy(b, a);
        assert_healthy(a, b);

        const char *new_epoch = text_at(outgoing_connection(a->daemon), "peer epoch");
        cr_assert_str_neq(new_epoch, epoch);
        cr_assert_str_eq(new_epoch, text_at(outgoing_connection(b->daemon), "local epoch"));
    }
}

Test(failure, a_peer_that_was_stopped_is_reached_again)
{
    check_restart(1, daemon_stop);
}

Test(failure, a_peer_that_was_killed_is_reached_again)
{
    check_restart(4, daemon_kill);
}

/* After this, the target holds PUTs to LAZY_PORTAL unread, and no other message. */
static void prepare_to_hold(struct client *from, struct client *to)
{
    assert_healthy(from, to);
    await_drained(to->daemon);
    client_attach(to, (struct efalnet_entry){.offset = SINK_OFFSET,
                                             .length = EFALNET_MTU,
                                             .portal = LAZY_PORTAL,
                                             .ignore_bits = UINT64_MAX,
                                             .threshold = 1,
                                             .flags = EFALNET_ALLOW_PUT});
    RUN(to->daemon, "fault", "delay", "add", "-s*", "-d*", text_of("-p%d", LAZY_PORTAL), "-r1",
        "-l1000");
}

/* Leaves a long PUT at the point where the peer has its key, and has not read yet. */
static void expose_buffer(struct client *from, struct client *to, struct efalnet_transfer put)
{
    prepare_to_hold(from, to);
    put.portal = LAZY_PORTAL;
    put.length = BULK;
    put.flags = EFALNET_ACK;
    client_put(from, to, put);
    MUST(efalnet_submit(from->net));
    AWAIT(statistic(to->daemon, "msgs_alloc") == 1);
}

/* Lets the peer read now. Its key must be refused. */
static void assert_late_read_fails(struct client *client)
{
    RUN(client->daemon, "fault", "delay", "del", "--all");
    EXPECT_EVENT(client, PUT, -ECOMM);
    cr_assert(is_zero(client->sink, EFALNET_MTU));
}

Test(failure, a_transfer_ends_when_its_peer_dies)
{
    struct client *a = client_start(1);
    struct client *b = client_start(1);

    expose_buffer(a, b, (struct efalnet_transfer){0});
    daemon_kill(b->daemon);
    EXPECT_EVENT(a, ACK, -ECOMM);
    client_put(a, b, (struct efalnet_transfer){.flags = EFALNET_ACK});
    EXPECT_EVENT(a, ACK, -EHOSTUNREACH);
    await_drained(a->daemon);
}

Test(failure, a_transfer_ends_when_its_peer_restarts)
{
    struct client *a = client_start(4);
    struct client *b = client_start(4);

    expose_buffer(a, b, (struct efalnet_transfer){0});
    daemon_kill(b->daemon);
    daemon_restart(b->daemon);
    EXPECT_EVENT(a, ACK, -ECOMM);
    assert_healthy(a, client_open(b->daemon));
}

Test(failure, a_late_read_never_sees_the_new_contents)
{
    const struct efalnet_transfer other = {.length = BULK, .flags = EFALNET_ACK};
    struct client *a = client_start(4);
    struct client *late = client_start(1);
    struct client *healthy = client_start(1);
    unsigned in_flight = 0;
    bool timed_out = false;

    client_attach(healthy,
                  (struct efalnet_entry){.offset = SINK_OFFSET,
                                         .length = BULK,
                                         .flags = EFALNET_ALLOW_PUT | EFALNET_MANAGE_REMOTE});
    expose_buffer(a, late,
                  (struct efalnet_transfer){.user_data = 1, .offset = BULK, .timeout_ms = 500});

    /* Other transfers from that region are in flight all the while its key is replaced. */
    do {
        for (; !timed_out && in_flight < 4; in_flight++)
            client_put(a, healthy, other);
        struct efalnet_event event = client_next(a);

        cr_assert_eq(event.status, event.user_data ? -ETIMEDOUT : 0);
        timed_out |= event.user_data;
        if (!event.user_data) {
            in_flight--;
            EXPECT_EVENT(healthy, PUT, 0);
        }
    } while (in_flight || !timed_out);
    cr_assert_eq(memcmp(healthy->sink, a->source, BULK), 0);

    memset(a->source + BULK, 0x5a, BULK);
    assert_late_read_fails(late);
    cr_assert_eq(statistic(a->daemon, "key_revoke_count"), 1);
    assert_healthy(a, healthy);
    assert_healthy(a, late);
}

#define STALLED_PUTS 600 /* more than a peer's credits */

/* Every fourth is long, and each has its own place in the sink. */
static struct efalnet_transfer stalled_put(uint32_t index, uint32_t timeout_ms)
{
    return (struct efalnet_transfer){.offset = index,
                                     .length = index % 4 ? 100 : 10000,
                                     .header_data = index,
                                     .remote_offset = index * 10000,
                                     .flags = EFALNET_ACK,
                                     .timeout_ms = timeout_ms};
}

static void check_stall(unsigned workers)
{
    struct client *a = client_start(workers);
    struct client *stalled = client_start(1);
    struct client *healthy = client_start(1);

    assert_healthy(a, stalled);
    client_attach(stalled,
                  (struct efalnet_entry){.offset = SINK_OFFSET,
                                         .length = SINK_SIZE,
                                         .flags = EFALNET_ALLOW_PUT | EFALNET_MANAGE_REMOTE});
    daemon_pause(stalled->daemon);
    for (uint32_t i = 0; i < STALLED_PUTS; i++)
        client_put(a, stalled, stalled_put(i, 0));
    assert_healthy(a, healthy);
    assert_healthy(healthy, a);
    cr_assert_eq(statistic(a->daemon, "rst_alloc"), STALLED_PUTS);

    daemon_resume(stalled->daemon);
    for (uint32_t i = 0; i < STALLED_PUTS; i++) {
        struct efalnet_event put = EXPECT_EVENT(stalled, PUT, 0);

        cr_assert_eq(memcmp(put.data, a->source + put.header_data, put.length), 0);
        EXPECT_EVENT(a, ACK, 0);
    }
    assert_no_event(stalled);
}

Test(failure, a_stalled_peer_holds_up_no_other_with_one_worker)
{
    check_stall(1);
}

Test(failure, a_stalled_peer_holds_up_no_other_with_four_workers)
{
    check_stall(4);
}

Test(failure, messages_to_a_stalled_peer_time_out)
{
    struct client *a = client_start(1);
    struct client *stalled = client_start(1);

    assert_healthy(a, stalled);
    daemon_pause(stalled->daemon);
    for (uint32_t i = 0; i < STALLED_PUTS; i++)
        client_put(a, stalled, stalled_put(i, BRIEF_MS));
    for (uint32_t i = 0; i < STALLED_PUTS; i++)
        EXPECT_EVENT(a, ACK, -ETIMEDOUT);
    daemon_resume(stalled->daemon);
    assert_healthy(a, stalled);
    await_drained(a->daemon);
    assert_no_event(a);
}

/* Kills a client, and waits until its daemon has let go of its memory. */
static void kill_client(struct process *victim, const struct daemon *daemon, unsigned mappings)
{
    process_kill(victim);
    AWAIT(shared_mappings(daemon) == mappings);
}

static void check_killed_requester(const char *operation)
{
    struct client *a = client_start(4);
    struct client *b = client_start(1);
    const char *target = daemon_nid_text(b->daemon, device_net);
    struct process *server = ctl_start(b->daemon, WORDS("bench", "--serve"));

    process_await(server, "serving");
    struct process *victim = ctl_start(a->daemon, WORDS("bench", target, "--op", operation,
                                                        "--size", "1048576", "--seconds", "60"));
    AWAIT(statistic(b->daemon, "recv_count") > 20);
    kill_client(victim, a->daemon, 2);
    await_drained(a->daemon);
    await_drained(b->daemon);
    assert_healthy(a, b);
    process_stop(server);
}

Test(failure, a_client_is_killed_amid_its_puts)
{
    check_killed_requester("put");
}

Test(failure, a_client_is_killed_amid_its_gets)
{
    check_killed_requester("get");
}

#define DEPTH 8

/* Keeps DEPTH transfers of 1 MiB in flight while the far client is killed. */
static void check_killed_target(bool by_put)
{
    struct client *a = client_start(1);
    struct client *b = client_start(4);
    struct process *victim =
        by_put ? process_await(ctl_start(b->daemon, WORDS("listen", "--portal", "40")), "listening")
               : process_await(ctl_start(b->daemon, WORDS("serve", "--portal", "40", "--match", "0",
                                                          pattern_file("served", EFALNET_MTU))),
                               "serving");
    const struct efalnet_transfer transfer = {.offset = by_put ? 0 : SINK_OFFSET,
                                              .length = EFALNET_MTU};
    unsigned in_flight = 0;
    bool refused = false;

    for (unsigned ended = 0; in_flight || !refused; ended++, in_flight--) {
        for (; !refused && in_flight < DEPTH; in_flight++)
            (by_put ? client_put : client_get)(a, b, transfer);
        MUST(efalnet_submit(a->net));
        if (ended == DEPTH)
            process_kill(victim);
        struct efalnet_event event = client_next(a);

        /* What had begun gets a second to end, and is broken off on a machine too slow for that. */
        refused |= event.status == -ENODATA;
        cr_assert(event.status == 0 ||
                      (victim->ended && (event.status == -ENODATA || event.status == -ECOMM)),
                  "status %d", event.status);
    }
    AWAIT(shared_mappings(b->daemon) == 2);
    await_drained(b->daemon);
    assert_healthy(a, b);
}

Test(failure, a_client_is_killed_while_it_receives)
{
    check_killed_target(true);
}

Test(failure, a_client_is_killed_while_it_is_read)
{
    check_killed_target(false);
}

Test(failure, the_key_of_a_killed_client_is_revoked)
{
    struct client *a = client_start(1);
    struct client *b = client_start(1);

    prepare_to_hold(a, b);
    struct process *victim = ctl_start(
        a->daemon, WORDS("put", daemon_nid_text(b->daemon, device_net), "--portal", "41", "--match",
                         "0", "--timeout", "60", pattern_file("sent", EFALNET_MTU)));
    AWAIT(statistic(b->daemon, "msgs_alloc") == 1);
    kill_client(victim, a->daemon, 2);
    assert_late_read_fails(b);
    assert_healthy(a, b);
}

/* Entries, and short and long transfers that nothing will answer; more than a ring holds. */
#define OPEN_THINGS 2000

static const uint16_t final_types[] = {EFALNET_EVENT_UNLINK, EFALNET_EVENT_ACK, EFALNET_EVENT_ACK,
                                       EFALNET_EVENT_REPLY};

static void open_thing(struct client *a, struct client *b, uint64_t index)
{
    struct efalnet_transfer transfer = {
        .user_data = index, .offset = SINK_OFFSET, .length = 100, .portal = LAZY_PORTAL};

    if (index % 4 == 0) {
        client_queue_entry(a, (struct efalnet_entry){
                                  .user_data = index, .length = 100, .flags = EFALNET_ALLOW_GET});
    } else if (index % 4 == 3) {
        client_get(a, b, transfer);
    } else {
        transfer.length = index % 100 == 1 ? BULK : 100;
        transfer.flags = EFALNET_ACK;
        client_put(a, b, transfer);
    }
}

static void check_end_of_daemon(void (*end)(struct daemon *))
{
    struct client *a = client_start(4);
    struct client *b = client_start(1);
    bool *ended = zeroed(OPEN_THINGS);
    struct efalnet_event event;

    MUST(efalnet_set_lazy(b->net, LAZY_PORTAL, 1));
    for (uint64_t i = 0; i < OPEN_THINGS; i++)
        open_thing(a, b, i);
    MUST(efalnet_sync(a->net));
    AWAIT(statistic(b->daemon, "msgs_alloc") == OPEN_THINGS / 2);
    end(a->daemon);

    for (unsigned i = 0; i < OPEN_THINGS; i++) {
        event = client_next(a);
        cr_assert(event.flags == EFALNET_FINAL && !ended[event.user_data]);
        cr_assert_eq(event.type, final_types[event.user_data % 4]);
        cr_assert(event.status == -ESHUTDOWN ||
                      (event.status == 0 && event.type == EFALNET_EVENT_UNLINK),
                  "event %u has status %d", event.type, event.status);
        ended[event.user_data] = true;
    }
    cr_assert_eq(efalnet_wait(a->net, &event, 1, PATIENCE_MS), -ESHUTDOWN);
    cr_assert_eq(efalnet_queue_sync(a->net, 0), -ESHUTDOWN);
}

Test(failure, all_ends_once_when_the_daemon_is_killed)
{
    check_end_of_daemon(daemon_kill);
}

Test(failure, all_ends_once_when_the_daemon_is_stopped)
{
    check_end_of_daemon(daemon_stop);
}

Test(failure, a_stopping_daemon_hands_over_the_events_that_did_not_fit_the_ring)
{
    const unsigned count = 3 * EFALNET_RING_RECORDS;
    struct client *to = client_start(1);
    struct client *from = client_open(to->daemon);

    client_attach(to, (struct efalnet_entry){.flags = EFALNET_ALLOW_PUT});
    for (unsigned i = 0; i < count; i++)
        client_put(from, to, (struct efalnet_transfer){.flags = EFALNET_ACK});
    for (unsigned i = 0; i < count; i++)
        EXPECT_EVENT(from, ACK, 0);

    kill(to->daemon->process->pid, SIGTERM);
    cr_assert_eq(efalnet_wait(from->net, &(struct efalnet_event){0}, 1, PATIENCE_MS), -ESHUTDOWN);
    for (unsigned i = 0; i < count; i++)
        EXPECT_EVENT(to, PUT, 0);
    EXPECT_EVENT(to, UNLINK, 0);
    process_expect(to->daemon->process, 0);
}

Test(failure, a_client_that_does_not_read_only_delays_the_stop)
{
    struct client *client = client_start(1);

    client_attach(client, (struct efalnet_entry){.flags = EFALNET_ALLOW_PUT});
    struct client *from = client_open(client->daemon);
    for (unsigned i = 0; i < 2 * EFALNET_RING_RECORDS; i++) {
        client_put(from, client, (struct efalnet_transfer){.flags = EFALNET_ACK});
        EXPECT_EVENT(from, ACK, 0);
    }
    daemon_stop(client->daemon);
}
