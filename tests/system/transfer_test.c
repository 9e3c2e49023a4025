/* Data moves between the clients of real daemons, and arrives as it left. */
#include "lib/raw.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define NODES 3
#define CLIENTS_PER_NODE 4
#define GUARD 64 /* bytes after each sink, which must stay zero */

/* 8743 bytes are the most that a SEND carries beside its headers. */
static const uint32_t sizes[] = {0, 1, 8743, 8744, 65537, 1048576};

TestSuite(transfer, .fini = daemons_stop);

/* A client in a round of messages that are all in flight at once. */
struct party {
    struct client *client;
    uint64_t number;
    uint32_t sink_used;
    unsigned events_due;
};

/* An event's user data is its index in `expected`. */
static struct expected {
    const uint8_t *original; /* what must be in the sink, if this end has one */
    const struct efalnet_nid *initiator;
    uint32_t length;
    uint16_t type;
    bool seen;
} expected[NODES * CLIENTS_PER_NODE * (NODES - 1) * ARRAY_LENGTH(sizes) * 4];
static uint64_t expected_count;

static uint64_t expect(struct party *party, const struct party *other, uint16_t type,
                       uint32_t length, const uint8_t *original)
{
    party->events_due++;
    expected[expected_count] =
        (struct expected){original, &other->client->nid, length, type, false};
    return expected_count++;
}

static uint64_t take_sink(struct party *party, uint32_t length)
{
    party->sink_used += length + GUARD;
    return SINK_OFFSET + party->sink_used - length - GUARD;
}

/* The clients of a node share its portals, so each pair has bits of its own. */
static uint64_t bits_of(const struct party *from, const struct party *to, size_t size_index)
{
    return from->number << 32 | to->number << 16 | size_index;
}

/* Each message starts at another odd place in its source. */
static uint32_t start_of(size_t size_index)
{
    return 2 * (uint32_t)size_index + 1;
}

static void attach_entries(struct party *from, struct party *to)
{
    for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++) {
        struct efalnet_entry entry = {
            .length = sizes[i], .match_bits = bits_of(from, to, i), .threshold = 1};

        entry.user_data =
            expect(to, from, EFALNET_EVENT_PUT, sizes[i], from->client->source + start_of(i));
        entry.offset = take_sink(to, sizes[i]);
        entry.flags = EFALNET_ALLOW_PUT | EFALNET_AUTO_UNLINK;
        client_queue_entry(to->client, entry);

        entry.user_data = expect(to, from, EFALNET_EVENT_GET, sizes[i], NULL);
        entry.offset = start_of(i);
        entry.flags = EFALNET_ALLOW_GET | EFALNET_AUTO_UNLINK;
        client_queue_entry(to->client, entry);
    }
    MUST(efalnet_sync(to->client->net));
}

static void send_requests(struct party *from, struct party *to)
{
    for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++) {
        struct efalnet_transfer transfer = {.length = sizes[i], .match_bits = bits_of(from, to, i)};

        transfer.user_data =
            expect(from, to, EFALNET_EVENT_REPLY, sizes[i], to->client->source + start_of(i));
        transfer.offset = take_sink(from, sizes[i]);
        client_get(from->client, to->client, transfer);

        transfer.user_data = expect(from, to, EFALNET_EVENT_ACK, sizes[i], NULL);
        transfer.offset = start_of(i);
        transfer.flags = EFALNET_ACK;
        client_put(from->client, to->client, transfer);
    }
    MUST(efalnet_submit(from->client->net));
}

static void check_event(const struct efalnet_event *event)
{
    struct expected *wanted = &expected[event->user_data];

    cr_assert(!wanted->seen && event->type == wanted->type && event->status == 0 &&
                  event->length == wanted->length && event->flags == EFALNET_FINAL,
              "event %u of %u bytes came as %u of %u, with status %d", wanted->type, wanted->length,
              event->type, event->length, event->status);
    cr_assert(same_nid(&event->source, wanted->initiator));
    wanted->seen = true;
    if (wanted->original && wanted->length) {
        cr_assert_eq(memcmp(event->data, wanted->original, wanted->length), 0, "%u bytes differ",
                     wanted->length);
        cr_assert(is_zero((uint8_t *)event->data + wanted->length, GUARD));
    }
}

/* Calls `step` both ways for each two parties of a group; groups are `group_size` long. */
static void for_each_pair(struct party *parties, size_t count, size_t group_size,
                          void (*step)(struct party *from, struct party *to))
{
    for (size_t from = 0; from < count; from++)
        for (size_t to = 0; to < count; to++)
            if (from != to && from / group_size == to / group_size)
                step(&parties[from], &parties[to]);
}

static void run_round(struct party *parties, size_t count, size_t group_size)
{
    for (size_t i = 0; i < count; i++)
        parties[i].number = i;
    for_each_pair(parties, count, group_size, attach_entries);
    for_each_pair(parties, count, group_size, send_requests);
    for (struct party *party = parties; party < parties + count; party++) {
        for (; party->events_due; party->events_due--) {
            struct efalnet_event event = client_next(party->client);

            check_event(&event);
        }
        assert_no_event(party->client);
    }
    for (size_t i = 0; i < group_size; i++) {
        await_drained(parties[i].client->daemon);
        cr_assert_eq(statistic(parties[i].client->daemon, "errors"), 0);
        cr_assert_eq(statistic(parties[i].client->daemon, "drop_count"), 0);
    }
}

/* With four workers, clients have several homes, and most peers belong to another worker. */
static void run_between_nodes(unsigned workers)
{
    struct party parties[NODES * CLIENTS_PER_NODE] = {0};

    for (size_t i = 0; i < ARRAY_LENGTH(parties); i++)
        parties[i].client =
            i < NODES ? client_start(workers) : client_open(parties[i % NODES].client->daemon);
    run_round(parties, ARRAY_LENGTH(parties), NODES);
}

Test(transfer, every_size_both_ways_with_one_worker)
{
    run_between_nodes(1);
}

Test(transfer, every_size_both_ways_with_four_workers)
{
    run_between_nodes(4);
}

static struct daemon *run_within_node(const char *net)
{
    struct daemon *daemon = daemon_start((struct daemon_options){.workers = 4});
    struct party parties[NODES] = {0};

    for (size_t i = 0; i < NODES; i++) {
        parties[i].client = client_open(daemon);
        parties[i].client->nid = daemon_nid(daemon, net);
    }
    run_round(parties, NODES, NODES);
    return daemon;
}

Test(transfer, every_size_through_the_loopback_nid)
{
    struct daemon *daemon = run_within_node("lo");

    cr_assert_eq(json_array_size(json_at(daemon_show(daemon, "conn show"), "conn")), 0);
}

Test(transfer, every_size_through_the_self_connection)
{
    json_t *connection = connection_of(run_within_node("efa"), "self");

    cr_assert_str_eq(text_at(connection, "state"), "ACTIVE");
    cr_assert_str_eq(text_at(connection, "peer nid"), text_at(connection, "local nid"));
    cr_assert_gt(number_at(connection, "bytes sent"), EFALNET_MTU);
}

Test(transfer, an_event_describes_its_message)
{
    struct client *a = client_start(1);
    struct client *b = client_start(1);

    client_attach(b, (struct efalnet_entry){.offset = SINK_OFFSET,
                                            .length = 100,
                                            .match_bits = 0x1200,
                                            .ignore_bits = 0xff,
                                            .flags = EFALNET_ALLOW_PUT | EFALNET_MANAGE_REMOTE});
    client_put(a, b,
               (struct efalnet_transfer){.length = 10,
                                         .match_bits = 0x1234,
                                         .header_data = UINT64_MAX - 1,
                                         .remote_offset = 7,
                                         .flags = EFALNET_ACK | EFALNET_SEND_EVENT});
    cr_assert_eq(EXPECT_EVENT(a, SEND, 0).flags, 0);
    cr_assert_eq(EXPECT_EVENT(a, ACK, 0).flags, EFALNET_FINAL);

    struct efalnet_event put = EXPECT_EVENT(b, PUT, 0);
    cr_assert(put.flags == 0 && put.portal == PORTAL && put.match_bits == 0x1234);
    cr_assert(put.header_data == UINT64_MAX - 1 && put.pid == 12345);
    cr_assert(put.offset == 7 && put.data == b->sink + 7 && put.length == 10);
    cr_assert(same_nid(&put.initiator, &a->nid) && same_nid(&put.sender, &a->nid));
    cr_assert(same_nid(&put.target, &b->nid));
}

static void check_truncation(struct client *a, struct client *b, uint32_t length, uint32_t room)
{
    struct efalnet_entry entry = {.length = room, .threshold = 1};

    memset(a->sink, 0, length);
    memset(b->sink, 0, length);
    entry.flags = EFALNET_ALLOW_GET | EFALNET_TRUNCATE | EFALNET_AUTO_UNLINK;
    client_attach(b, entry);
    entry.flags = EFALNET_ALLOW_PUT | EFALNET_TRUNCATE | EFALNET_AUTO_UNLINK;
    entry.offset = SINK_OFFSET;
    client_attach(b, entry);

    client_put(a, b, (struct efalnet_transfer){.length = length, .flags = EFALNET_ACK});
    cr_assert_eq(EXPECT_EVENT(a, ACK, 0).length, room);
    struct efalnet_event put = EXPECT_EVENT(b, PUT, 0);
    cr_assert(put.length == room && put.requested_length == length);
    cr_assert(memcmp(b->sink, a->source, room) == 0 && is_zero(b->sink + room, length - room));

    client_get(a, b, (struct efalnet_transfer){.offset = SINK_OFFSET, .length = length});
    cr_assert_eq(EXPECT_EVENT(a, REPLY, 0).length, room);
    struct efalnet_event get = EXPECT_EVENT(b, GET, 0);
    cr_assert(get.length == room && get.requested_length == length);
    cr_assert(memcmp(a->sink, b->source, room) == 0 && is_zero(a->sink + room, length - room));
}

static bool is_woken(struct client *client, int timeout_ms)
{
    return poll(&(struct pollfd){.fd = efalnet_fd(client->net), .events = POLLIN}, 1, timeout_ms);
}

static void fall_asleep(struct client *client)
{
    cr_assert_geq(efalnet_fd(client->net), 0);
    cr_assert_eq(efalnet_wait(client->net, &(struct efalnet_event){0}, 1, 0), 0);
}

static void put_without_wake(struct client *from, struct client *to, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        client_put(from, to, (struct efalnet_transfer){.flags = EFALNET_NO_WAKE});
        cr_assert_eq(efalnet_submit(from->net), 0);
        EXPECT_EVENT(to, PUT, 0);
    }
}

Test(transfer, a_few_events_that_only_return_buffers_need_not_wake_a_client)
{
    struct client *a = client_start(1), *b = client_start(1);
    const struct efalnet_entry entry = {.flags = EFALNET_ALLOW_PUT | EFALNET_NO_WAKE};
    efalnet_id unlinked = client_attach(a, entry);

    client_attach(b, entry);
    fall_asleep(a);
    cr_assert_eq(efalnet_queue_unlink(a->net, unlinked), 0);
    put_without_wake(a, b, EFALNET_NO_WAKE_MAX - 2);
    cr_assert_not(is_woken(a, BRIEF_MS));
    put_without_wake(a, b, 1);
    cr_assert(is_woken(a, 60000));
    cr_assert_eq(client_next(a).id, unlinked);
    for (unsigned i = 1; i < EFALNET_NO_WAKE_MAX; i++)
        EXPECT_EVENT(a, SEND, 0);

    fall_asleep(a);
    client_put(a, b, (struct efalnet_transfer){.flags = EFALNET_NO_WAKE, .source = b->nid});
    cr_assert_eq(efalnet_submit(a->net), 0);
    cr_assert(is_woken(a, 60000), "a failure must wake it");
    cr_assert_lt(client_next(a).status, 0);
}

Test(transfer, what_is_too_long_is_cut)
{
    struct client *a = client_start(1);
    struct client *b = client_start(1);

    check_truncation(a, b, 100, 10);
    check_truncation(a, b, 100, 0);
    check_truncation(a, b, BULK, 0);
    check_truncation(a, b, BULK, 10);
    check_truncation(a, b, EFALNET_MTU, BULK);
}

/* LNet has no refusal; only EFA's answer to a long message can say that nothing matched. */
static void check_dropped(struct client *a, struct client *b)
{
    struct efalnet_transfer put = {.length = BULK, .flags = EFALNET_ACK};
    struct efalnet_transfer get = {.offset = SINK_OFFSET, .length = BULK};

    client_put(a, b, put);
    EXPECT_EVENT(a, ACK, -ENODATA);
    client_get(a, b, get);
    EXPECT_EVENT(a, REPLY, -ENODATA);

    put.length = get.length = 100;
    put.timeout_ms = get.timeout_ms = BRIEF_MS;
    client_put(a, b, put);
    EXPECT_EVENT(a, ACK, -ETIMEDOUT);
    client_get(a, b, get);
    EXPECT_EVENT(a, REPLY, -ETIMEDOUT);

    AWAIT(statistic(b->daemon, "drop_count") == 4);
    assert_no_event(b);
    cr_assert(is_zero(a->sink, BULK) && is_zero(b->sink, BULK));
    assert_healthy(a, b);
}

Test(transfer, what_matches_nothing_is_dropped)
{
    struct client *a = client_start(1);
    struct client *b = client_start(1);

    client_attach(b, (struct efalnet_entry){.offset = SINK_OFFSET,
                                            .length = EFALNET_MTU,
                                            .match_bits = 1,
                                            .flags = EFALNET_ALLOW_PUT | EFALNET_ALLOW_GET});
    check_dropped(a, b);
}

Test(transfer, what_is_too_long_is_dropped_unless_it_may_be_cut)
{
    struct client *a = client_start(1);
    struct client *b = client_start(1);

    client_attach(b, (struct efalnet_entry){.offset = SINK_OFFSET,
                                            .length = 99,
                                            .flags = EFALNET_ALLOW_PUT | EFALNET_ALLOW_GET});
    check_dropped(a, b);
}

Test(transfer, puts_wait_on_a_lazy_portal)
{
    struct client *a = client_start(4);
    struct client *b = client_start(4);

    MUST(efalnet_set_lazy(b->net, PORTAL, 1));
    for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++)
        client_put(
            a, b,
            (struct efalnet_transfer){.length = sizes[i], .match_bits = i, .flags = EFALNET_ACK});
    MUST(efalnet_submit(a->net));
    AWAIT(statistic(b->daemon, "msgs_alloc") == (int64_t)ARRAY_LENGTH(sizes));
    assert_no_event(a);

    for (size_t i = ARRAY_LENGTH(sizes); i--;) {
        memset(b->sink, 0, EFALNET_MTU);
        client_attach(b, (struct efalnet_entry){.offset = SINK_OFFSET,
                                                .length = EFALNET_MTU,
                                                .match_bits = i,
                                                .flags = EFALNET_ALLOW_PUT});
        cr_assert_eq(EXPECT_EVENT(b, PUT, 0).length, sizes[i]);
        cr_assert_eq(memcmp(b->sink, a->source, sizes[i]), 0);
        cr_assert_eq(EXPECT_EVENT(a, ACK, 0).match_bits, i);
    }
}

Test(transfer, a_portal_is_lazy_only_while_its_client_lives)
{
    struct client *a = client_start(1);
    struct client *b = client_start(1);

    MUST(efalnet_set_lazy(b->net, PORTAL, 1));
    client_put(a, b, (struct efalnet_transfer){.length = BULK, .flags = EFALNET_ACK});
    MUST(efalnet_submit(a->net));
    AWAIT(statistic(b->daemon, "msgs_alloc") == 1);
    cr_assert_eq(statistic(b->daemon, "drop_count"), 0);
    handle_close(b->net);
    /* Its sender is told only if the payload has not been stored yet. */
    AWAIT(statistic(b->daemon, "drop_count") == 1 && statistic(b->daemon, "msgs_alloc") == 0);
}

Test(transfer, the_simple_calls_move_ordinary_memory)
{
    struct client *a = client_start(1);
    struct client *b = client_start(1);
    uint8_t *copy = zeroed(EFALNET_MTU);
    struct efalnet_inbox *inbox;
    struct efalnet_offer *offer;

    MUST(efalnet_inbox_open(b->net, PORTAL, 1, 0, &inbox));
    MUST(efalnet_offer_open(b->net, PORTAL, 2, b->source, SINK_OFFSET, &offer));
    for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++) {
        cr_assert_eq(efalnet_put(a->net, &b->nid, PORTAL, 1, a->source + i, sizes[i]), sizes[i]);
        cr_assert_eq(efalnet_receive(inbox, copy, EFALNET_MTU, NULL, PATIENCE_MS), sizes[i]);
        cr_assert_eq(memcmp(copy, a->source + i, sizes[i]), 0);
        cr_assert_eq(efalnet_get(a->net, &b->nid, PORTAL, 2, 5, copy, sizes[i]), sizes[i]);
        cr_assert_eq(memcmp(copy, b->source + 5, sizes[i]), 0);
        cr_assert_eq(efalnet_offer_wait(offer, PATIENCE_MS), 1);
    }
}

/* The rkey in the next of the trace's frames of that type. */
static unsigned long next_rkey(char **trace, const char *frame)
{
    *trace = strstr(*trace, frame);
    cr_assert_not_null(*trace);
    *trace = strstr(*trace, " key=");
    cr_assert_not_null(*trace);
    return strtoul(*trace + strlen(" key="), NULL, 16);
}

/* The EFA LND's tests show what an rkey reads. This shows which calls give out the same one. */
Test(transfer, two_peers_get_the_same_rkey_only_if_the_program_shares_its_region)
{
    struct client *from = client_start(1);
    struct client *peers[] = {client_start(1), client_start(1)};
    const char *file = pattern_file("payload", BULK);
    struct process *tracer = process_await(ctl_start(from->daemon, WORDS("trace")), "tracing");
    struct efalnet_offer *offer;
    struct efalnet_inbox *inbox;
    unsigned long rkeys[2][3];

    MUST(efalnet_offer_open(from->net, PORTAL, 0, file_read(file, NULL), BULK, &offer));
    for (size_t i = 0; i < ARRAY_LENGTH(peers); i++) {
        MUST(efalnet_inbox_open(peers[i]->net, PORTAL, 0, 0, &inbox));
        MUST(efalnet_put(from->net, &peers[i]->nid, PORTAL, 0, from->source + i, BULK));
        MUST(efalnet_receive(inbox, peers[i]->sink, BULK, NULL, PATIENCE_MS));
        cr_assert_eq(memcmp(peers[i]->sink, from->source + i, BULK), 0);
        MUST(efalnet_get(peers[i]->net, &from->nid, PORTAL, 0, 0, peers[i]->sink, BULK));
        cr_assert_eq(memcmp(peers[i]->sink, file_read(file, NULL), BULK), 0);
        client_put(from, peers[i], (struct efalnet_transfer){.length = BULK, .flags = EFALNET_ACK});
        EXPECT_EVENT(from, ACK, 0);
    }
    char *trace = process_output(process_stop(tracer), NULL);
    for (size_t i = 0; i < ARRAY_LENGTH(peers); i++) {
        rkeys[i][0] = next_rkey(&trace, "PUTR_REQ");
        rkeys[i][1] = next_rkey(&trace, "GETR_ACK");
        rkeys[i][2] = next_rkey(&trace, "PUTR_REQ");
    }
    for (size_t i = 0; i < 2; i++)
        cr_assert(rkeys[0][i] != rkeys[1][0] && rkeys[0][i] != rkeys[1][1]);
    cr_assert_eq(rkeys[0][2], rkeys[1][2]);
}

static int punch_hole(int memfd, off_t length)
{
    return fallocate(memfd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, length) ? errno : 0;
}

/* The daemon relies on this. It can be seen with an empty pool. */
Test(transfer, the_kernel_punches_no_hole_in_huge_pages_that_are_sealed_against_future_writes)
{
    int memfd = memfd_create("huge", MFD_CLOEXEC | MFD_ALLOW_SEALING | MFD_HUGETLB);

    if (memfd < 0)
        cr_skip_test("the kernel has no huge pages");
    cr_assert_eq(ftruncate(memfd, 1 << 30), 0);
    cr_assert_eq(punch_hole(memfd, 1 << 30), 0);
    cr_assert_eq(fcntl(memfd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE), 0);
    cr_assert_eq(punch_hole(memfd, 1 << 30), EPERM);
}

Test(transfer, a_region_of_huge_pages_carries_data_and_keeps_its_pages)
{
    struct client *from = client_start(1);
    struct client *to = client_start(1);
    struct stat file;
    int result = efalnet_region_create(from->net, BULK, BOTH_KINDS | EFALNET_REGION_HUGE_PAGES,
                                       &from->region);

    if (result < 0) {
        ASSERT_CONTAINS(efalnet_error(), "huge pages");
        cr_skip_test("%s", efalnet_error());
    }
    fill_pattern(efalnet_region_data(from->region), BULK, 1);
    client_attach(to, (struct efalnet_entry){
                          .offset = SINK_OFFSET, .length = BULK, .flags = EFALNET_ALLOW_PUT});
    client_put(from, to, (struct efalnet_transfer){.length = BULK, .flags = EFALNET_ACK});
    EXPECT_EVENT(from, ACK, 0);
    cr_assert_eq(memcmp(to->sink, efalnet_region_data(from->region), BULK), 0);
    unsigned mappings = shared_mappings(from->daemon);
    MUST(efalnet_region_destroy(from->region));
    cr_assert_eq(shared_mappings(from->daemon), mappings - 1);

    int memfd = memfd_create("huge", MFD_CLOEXEC | MFD_ALLOW_SEALING | MFD_HUGETLB);
    cr_assert(fstat(memfd, &file) == 0 && fallocate(memfd, 0, 0, file.st_blksize) == 0 &&
              fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
    MUST(raw_request(raw_open(from->daemon, BY_SOCKET),
                     REQUEST(REGION_ADD, .flags = BOTH_KINDS, .size = BULK), dup(memfd)));
    cr_assert_eq(punch_hole(memfd, file.st_blksize), EPERM);
}
