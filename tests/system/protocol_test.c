/* The socket protocol on both carriers. A bad record fails its request or its client, no more. */
#include "lib/raw.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#define REGION_SIZE 4096
#define CONGESTED_AT 65536
#define OPERATIONS_MAX 16384

#define ON_BOTH_CARRIERS(name)              \
    static void name(enum carrier carrier); \
    Test(protocol, name##_on_the_socket)    \
    {                                       \
        name(BY_SOCKET);                    \
    }                                       \
    Test(protocol, name##_in_the_rings)     \
    {                                       \
        name(BY_RINGS);                     \
    }                                       \
    static void name(enum carrier carrier)

/* The daemon under test, with a client that must come to no harm, and that client's partner. */
static struct daemon *node;
static struct client *bystander;
static struct client *remote;

static void start(void)
{
    bystander = client_start(1);
    remote = client_start(1);
    node = bystander->daemon;
    assert_healthy(bystander, remote);
}

TestSuite(protocol, .init = start, .fini = daemons_stop);

static void assert_nothing_is_left(size_t descriptors)
{
    AWAIT(shared_mappings(node) == 2 && open_descriptors(node) <= descriptors);
    assert_healthy(bystander, remote);
}

ON_BOTH_CARRIERS(data_moves)
{
    struct raw *raw = raw_open(node, carrier);
    uint8_t *data = raw_add_region(raw, 9, EFALNET_MTU, BOTH_KINDS);

    client_attach(remote, (struct efalnet_entry){.length = BULK, .flags = EFALNET_ALLOW_GET});
    raw_command(raw, COMMAND(GET, .slot = 3, .region = 9, .region_offset = 5, .length = BULK,
                             .portal = PORTAL, .nid = remote->nid));
    raw_expect_final(raw, EFALNET_EVENT_REPLY, 3, 0);
    EXPECT_EVENT(remote, GET, 0);
    cr_assert_eq(memcmp(data + 5, remote->source, BULK), 0);

    raw_command(raw, COMMAND(ATTACH, .flags = EFALNET_ALLOW_PUT, .slot = 3, .region = 9,
                             .length = EFALNET_MTU, .portal = PORTAL));
    raw_sync(raw);
    client_put(remote, bystander, (struct efalnet_transfer){.length = EFALNET_MTU});
    EXPECT_EVENT(remote, SEND, 0);
    cr_assert_eq(raw_event(raw).length, EFALNET_MTU);
    cr_assert_eq(memcmp(data, remote->source, EFALNET_MTU), 0);

    cr_assert_eq(raw_request(raw, REQUEST(REGION_REMOVE, .number = 9), -1), -EBUSY);
    raw_command(raw, COMMAND(UNLINK, .slot = 3));
    raw_expect_final(raw, EFALNET_EVENT_UNLINK, 3, 0);
    cr_assert_eq(raw_request(raw, REQUEST(REGION_REMOVE, .number = 9), -1), 0);
}

ON_BOTH_CARRIERS(unlink_cancels_a_transfer)
{
    struct raw *raw = raw_open(node, carrier);

    raw_command(raw, COMMAND(UNLINK, .slot = 1));
    raw_command(raw, COMMAND(GET, .slot = 1, .portal = PORTAL, .nid = remote->nid,
                             .timeout_ms = EFALNET_NO_TIMEOUT));
    raw_sync(raw);
    raw_command(raw, COMMAND(UNLINK, .slot = 1));
    raw_expect_final(raw, EFALNET_EVENT_REPLY, 1, -ECANCELED);
    raw_sync(raw);
}

static uint16_t final_type(const struct efalnet_wire_command *command)
{
    static const uint16_t types[] = {EFALNET_EVENT_SEND, EFALNET_EVENT_REPLY, EFALNET_EVENT_UNLINK,
                                     0, EFALNET_EVENT_SYNC};

    return types[command->type - EFALNET_COMMAND_PUT];
}

ON_BOTH_CARRIERS(a_bad_field_fails_only_its_command)
{
    enum {
        SOURCE,
        SINK,
        ABSENT
    };
    const struct efalnet_nid nid = remote->nid;
    const struct efalnet_nid stray_bytes = {{0, 18, 0, 0, 127, 0, 0, 1, 1}};
    const struct efalnet_nid odd_length = {{255, 18, 0, 0, 127, 0, 0, 1}};
    const struct efalnet_nid other_net = {{0, 2, 0, 7, 127, 0, 0, 1}};
    const uint16_t put = EFALNET_ALLOW_PUT;
    const struct {
        struct efalnet_wire_command command;
        int status;
    } cases[] = {
        {COMMAND(PUT, .nid = nid, .flags = 0x8000), -EINVAL},
        {COMMAND(PUT, .nid = nid, .flags = EFALNET_TRUNCATE), -EINVAL},
        {COMMAND(GET, .nid = nid, .flags = EFALNET_ACK), -EINVAL},
        {COMMAND(PUT, .nid = nid, .reserved[15] = 1), -EINVAL},
        {COMMAND(PUT, .nid = nid, .portal = EFALNET_PORTALS), -EINVAL},
        {COMMAND(PUT, .portal = PORTAL), -EINVAL},
        {COMMAND(PUT, .nid = stray_bytes), -EINVAL},
        {COMMAND(GET, .nid = odd_length), -EINVAL},
        {COMMAND(PUT, .nid = other_net), -ENETUNREACH},
        {COMMAND(PUT, .nid = nid, .source = nid), -EADDRNOTAVAIL},
        {COMMAND(PUT, .nid = nid, .source = odd_length), -EADDRNOTAVAIL},
        {COMMAND(PUT, .nid = nid, .length = EFALNET_MTU + 1), -EMSGSIZE},
        {COMMAND(GET, .nid = nid, .length = UINT32_MAX, .region = SINK), -EMSGSIZE},
        {COMMAND(PUT, .nid = nid, .length = 1, .region = ABSENT), -EBADF},
        {COMMAND(PUT, .nid = nid, .length = 1, .region = UINT32_MAX), -EBADF},
        {COMMAND(PUT, .nid = nid, .length = REGION_SIZE + 1), -EFAULT},
        {COMMAND(PUT, .nid = nid, .length = 1, .region_offset = REGION_SIZE), -EFAULT},
        {COMMAND(PUT, .nid = nid, .length = 2, .region_offset = UINT64_MAX), -EFAULT},
        {COMMAND(PUT, .nid = nid, .length = 1, .region = SINK), -EACCES},
        {COMMAND(GET, .nid = nid, .length = 1, .region = SOURCE), -EACCES},
        {COMMAND(ATTACH, .portal = PORTAL), -EINVAL},
        {COMMAND(ATTACH, .portal = PORTAL, .flags = put | 0x80), -EINVAL},
        {COMMAND(ATTACH, .portal = UINT32_MAX, .flags = put), -EINVAL},
        {COMMAND(ATTACH, .portal = PORTAL, .flags = put, .threshold = 1U << 31), -EINVAL},
        {COMMAND(ATTACH, .portal = PORTAL, .flags = put, .max_size = 1), -EINVAL},
        {COMMAND(ATTACH, .portal = PORTAL, .flags = put, .nid = odd_length), -EINVAL},
        {COMMAND(ATTACH, .portal = 0, .flags = put), -EPERM},
        {COMMAND(ATTACH, .portal = PORTAL, .flags = put, .length = 1), -EACCES},
        {COMMAND(SYNC, .flags = 1), -EINVAL},
    };
    struct raw *raw = raw_open(node, carrier);

    raw_add_region(raw, SOURCE, REGION_SIZE, EFALNET_REGION_SOURCE);
    raw_add_region(raw, SINK, REGION_SIZE, EFALNET_REGION_SINK);
    for (uint32_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct efalnet_wire_command command = cases[i].command;

        command.slot = i;
        raw_command(raw, command);
        raw_expect_final(raw, final_type(&command), i, cases[i].status);
    }
    raw_sync(raw);
    cr_assert_eq(raw_request(raw, REQUEST(REGION_REMOVE, .number = SOURCE), -1), 0);
    cr_assert_eq(raw_request(raw, REQUEST(REGION_REMOVE, .number = SINK), -1), 0);
    assert_healthy(bystander, remote);
}

Test(protocol, a_refused_command_is_described_like_any_other)
{
    struct raw *raw = raw_open(node, BY_SOCKET);

    raw_command(raw, COMMAND(PUT, .flags = EFALNET_ACK, .length = 1, .portal = 2, .match_bits = 3,
                             .header_data = 4, .remote_offset = 5, .nid = remote->nid));
    struct efalnet_wire_event event = raw_event(raw);

    cr_assert(event.type == EFALNET_EVENT_ACK && event.status == -EBADF && event.length == 0);
    cr_assert(event.requested_length == 1 && event.portal == 2 && event.match_bits == 3);
    cr_assert(event.header_data == 4 && event.offset == 5 && same_nid(&event.target, &remote->nid));

    raw_command(raw, COMMAND(ATTACH, .portal = PORTAL, .nid = remote->nid));
    event = raw_event(raw);
    cr_assert(event.status == -EINVAL && same_nid(&event.target, &(struct efalnet_nid){0}));
}

Test(protocol, every_documented_status_has_its_own_words)
{
    char *table =
        strstr(file_read(SOURCE_ROOT "/docs/reference/protocol.md", NULL), "### Statuses");
    unsigned found = 0;

    *strstr(table, "Treat any other") = 0;
    for (int code = 1; code <= EHWPOISON; code++) {
        const char *name = strerrorname_np(code);
        bool documented = name && strstr(table, text_of("`-%s`", name));
        const char *general = text_of("%s", strerror(code));

        cr_assert_eq(strcmp(efalnet_status_text(-code), general) != 0, documented, "%s", name);
        found += documented;
    }
    cr_assert_gt(found, 20);
}

/* With a region and an entry in slot 1, which its end must clear away. */
static struct raw *open_busy(enum carrier carrier)
{
    struct raw *raw = raw_open(node, carrier);

    raw_add_region(raw, 0, REGION_SIZE, BOTH_KINDS);
    raw_command(raw, COMMAND(ATTACH, .flags = EFALNET_ALLOW_PUT, .slot = 1, .length = REGION_SIZE,
                             .portal = PORTAL));
    raw_sync(raw);
    return raw;
}

ON_BOTH_CARRIERS(a_bad_slot_or_type_ends_only_its_client)
{
    const struct {
        struct efalnet_wire_command command;
        const char *cause;
    } cases[] = {
        {COMMAND(SYNC, .slot = 1), "slot 1 is still in use"},
        {COMMAND(PUT, .slot = EFALNET_SLOTS), "is not below 262144"},
        {COMMAND(UNLINK, .slot = UINT32_MAX), "is not below 262144"},
        {{.type = EFALNET_COMMAND_ANSWER + 1}, "type 0x106"},
        {{.type = EFALNET_EVENT_PUT}, "type 0x2"},
        {{.type = 0}, "type 0x0"},
    };
    size_t descriptors = open_descriptors(node);

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct raw *raw = open_busy(carrier);

        raw_command(raw, cases[i].command);
        raw_expect_goodbye(raw, -EPROTO, cases[i].cause);
    }
    ASSERT_CONTAINS(daemon_log(node),
                    text_of("ended client %d of user %u: %s", getpid(), getuid(), cases[0].cause));
    assert_nothing_is_left(descriptors);
}

Test(protocol, a_bad_packet_ends_only_its_client)
{
    static const struct {
        enum carrier carrier;
        uint16_t type;
        size_t length;
        int status;
        const char *cause;
        size_t descriptors;
    } cases[] = {
        {BY_SOCKET, EFALNET_COMMAND_SYNC, 1, -EPROTO, "unknown record type", 0},
        {BY_SOCKET, EFALNET_COMMAND_SYNC, 127, -EPROTO, "not whole commands", 0},
        {BY_SOCKET, EFALNET_COMMAND_SYNC, 129, -EPROTO, "not whole commands", 0},
        {BY_SOCKET, EFALNET_COMMAND_SYNC, EFALNET_PACKET_MAX + 128, -EMSGSIZE, "longer than 32768",
         1},
        {BY_SOCKET, EFALNET_REQUEST_REGION_ADD, 15, -EPROTO, "15 bytes, not 16", 1},
        {BY_SOCKET, EFALNET_NOTICE_RESULT, 8, -EPROTO, "unknown record type", 0},
        {BY_RINGS, EFALNET_COMMAND_SYNC, 128, -EPROTO, "rings are in use", 0},
        {BY_SOCKET, EFALNET_COMMAND_SYNC, 128, -EPROTO, "a descriptor came with", 1},
        {BY_RINGS, EFALNET_NOTICE_WAKE, 8, -EPROTO, "a descriptor came with", 1},
        {BY_RINGS, EFALNET_REQUEST_REGION_REMOVE, 16, -EPROTO, "a descriptor came with", 1},
        {BY_RINGS, EFALNET_REQUEST_REGION_ADD, 16, -EPROTO, "more than one descriptor", 2},
    };
    uint16_t *packet = zeroed(2 * EFALNET_PACKET_MAX);
    size_t descriptors = open_descriptors(node);

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct raw *raw = open_busy(cases[i].carrier);

        packet[0] = cases[i].type;
        raw_send(raw, packet, cases[i].length,
                 (int[]){raw_memfd(1, 0, NULL), raw_memfd(1, 0, NULL)}, cases[i].descriptors);
        raw_expect_goodbye(raw, cases[i].status, cases[i].cause);
    }
    assert_nothing_is_left(descriptors);
}

Test(protocol, hello_comes_first_and_names_the_version)
{
    struct raw *raw = raw_connect(node);

    cr_assert_eq(raw_request(raw, REQUEST(HELLO, .number = 2), -1), -EPROTONOSUPPORT);
    ASSERT_CONTAINS(raw_text(raw), "version 1 of the protocol, not 2");
    raw_command(raw, COMMAND(SYNC, .slot = 0));
    raw_expect_goodbye(raw, -EPROTO, "must be HELLO");

    /* A later client can step down to this version, whatever else its HELLO has. */
    raw = raw_connect(node);
    cr_assert_eq(raw_request(raw, REQUEST(HELLO, .number = 2, .flags = 1), -1), -EPROTONOSUPPORT);
    cr_assert_eq(raw_request(raw, REQUEST(HELLO, .number = 1), -1), 0);
    raw_sync(raw);
    assert_healthy(bystander, remote);
}

static void corrupt(struct efalnet_wire_word *count, uint32_t by)
{
    atomic_fetch_add(ring_word(count), by);
}

Test(protocol, a_corrupt_ring_ends_only_its_client)
{
    size_t descriptors = open_descriptors(node);

    for (int backwards = 0; backwards <= 1; backwards++) {
        struct raw *raw = open_busy(BY_RINGS);

        corrupt(&raw->rings->command_ring.produced,
                backwards ? UINT32_MAX : EFALNET_RING_RECORDS + 1);
        raw_wake(raw);
        raw_expect_goodbye(raw, -EPROTO, "the command ring's count is corrupt");
    }

    /* The daemon reads this count only when the room that it knows of has run out. */
    struct raw *raw = open_busy(BY_RINGS);
    corrupt(&raw->rings->event_ring.consumed, 1U << 31);
    for (unsigned i = 0; i < EFALNET_RING_RECORDS; i++)
        raw_command(raw, COMMAND(SYNC, .slot = 0));
    raw_expect_goodbye(raw, -EPROTO, "the event ring's count is corrupt");
    assert_nothing_is_left(descriptors);
}

static int good_memfd(size_t size)
{
    return raw_memfd(size, F_SEAL_SHRINK, NULL);
}

static void check_bad_descriptors(struct raw *raw, struct efalnet_wire_request request, size_t size)
{
    int pipe_ends[2];

    cr_assert_eq(pipe2(pipe_ends, O_CLOEXEC), 0);
    close(pipe_ends[1]);
    cr_assert_eq(raw_request(raw, request, -1), -EBADF);
    cr_assert_eq(raw_request(raw, request, pipe_ends[0]), -EINVAL);
    cr_assert_eq(raw_request(raw, request, open(pattern_file("file", size), O_RDWR | O_CLOEXEC)),
                 -EINVAL);
    cr_assert_eq(raw_request(raw, request, raw_memfd(size, 0, NULL)), -EINVAL);
    ASSERT_CONTAINS(raw_text(raw), "F_SEAL_SHRINK");
    cr_assert_eq(raw_request(raw, request, good_memfd(size - 1)), -EINVAL);
    cr_assert_lt(raw_request(raw, request, raw_memfd(size, F_SEAL_SHRINK | F_SEAL_WRITE, NULL)), 0);
}

Test(protocol, a_bad_descriptor_fails_only_its_request)
{
    const struct efalnet_wire_request add =
        REQUEST(REGION_ADD, .flags = BOTH_KINDS, .size = REGION_SIZE);
    struct raw *raw = raw_open(node, BY_SOCKET);
    size_t descriptors = open_descriptors(node);

    check_bad_descriptors(raw, add, REGION_SIZE);
    check_bad_descriptors(raw, REQUEST(RINGS, .flags = 0), sizeof(struct efalnet_wire_rings));
    check_bad_descriptors(raw, REQUEST(RINGS, .flags = EFALNET_RINGS_OVERFLOW), rings_size(true));
    raw_sync(raw);
    assert_nothing_is_left(descriptors);
}

Test(protocol, a_bad_field_fails_only_its_request)
{
    const struct {
        struct efalnet_wire_request request;
        int status;
    } cases[] = {
        {REQUEST(REGION_ADD, .flags = BOTH_KINDS, .number = 0, .size = 1), -EEXIST},
        {REQUEST(REGION_ADD, .flags = BOTH_KINDS, .number = EFALNET_REGIONS, .size = 1), -EINVAL},
        {REQUEST(REGION_ADD, .flags = BOTH_KINDS, .number = 1, .size = 0), -EINVAL},
        {REQUEST(REGION_ADD, .flags = BOTH_KINDS, .number = 1, .size = UINT64_MAX), -EINVAL},
        {REQUEST(REGION_ADD, .flags = 0, .number = 1, .size = 1), -EINVAL},
        {REQUEST(REGION_ADD, .flags = 5, .number = 1, .size = 1), -EINVAL},
        {REQUEST(REGION_ADD, .flags = 8, .number = 1, .size = 1), -EINVAL},
        {REQUEST(REGION_REMOVE, .number = 1), -EBADF},
        {REQUEST(REGION_REMOVE, .number = UINT32_MAX), -EBADF},
        {REQUEST(RINGS, .flags = 0), -EBUSY},
        {REQUEST(RINGS, .number = 1), -EINVAL},
        {REQUEST(RINGS, .flags = 4), -EINVAL},
        {REQUEST(LAZY, .number = 0), -EINVAL},
        {REQUEST(LAZY, .number = EFALNET_PORTALS), -EINVAL},
        {REQUEST(LAZY, .number = PORTAL, .flags = 2), -EINVAL},
        {REQUEST(LAZY, .number = PORTAL, .size = 1), -EINVAL},
        {REQUEST(CONTROL, .flags = 0), -EINVAL},
    };
    size_t descriptors = open_descriptors(node);
    struct raw *raw = open_busy(BY_SOCKET);

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        uint16_t type = cases[i].request.type;
        bool takes_memfd = type == EFALNET_REQUEST_REGION_ADD || type == EFALNET_REQUEST_RINGS;

        cr_assert_eq(raw_request(raw, cases[i].request, takes_memfd ? good_memfd(EFALNET_MTU) : -1),
                     cases[i].status, "case %zu: %s", i, raw_text(raw));
    }
    cr_assert_eq(raw_request(raw, REQUEST(CONTROL, .number = 1), -1), -EINVAL);
    ASSERT_CONTAINS(raw_text(raw), "its type does not take");
    raw_sync(raw);
    close(raw->socket);
    assert_nothing_is_left(descriptors);
}

Test(protocol, a_bad_control_request_fails_only_itself)
{
    char *nested = zeroed(30000);
    const struct {
        const char *request;
        int status;
        const char *cause;
    } cases[] = {
        {"net show", -EINVAL, "not JSON"},
        {memset(nested, '[', 29999), -EINVAL, "not JSON"},
        {"[]", -EINVAL, "bad control request"},
        {"{\"command\": 1}", -EINVAL, "bad control request"},
        {"{\"command\": \"net show\", \"colour\": 1}", -EINVAL, "colour"},
        {"{\"command\": \"net hide\"}", -EOPNOTSUPP, "no command 'net hide'"},
        {"{\"command\": \"net show\", \"net\": \"warp\"}", -EINVAL, "'warp' is not a network"},
        {"{\"command\": \"peer show\", \"nid\": \"1@\"}", -EINVAL, "'1@' is not a NID"},
    };
    char *reply;

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        cr_assert_eq(efalnet_control(bystander->net, cases[i].request, &reply), cases[i].status);
        ASSERT_CONTAINS(efalnet_error(), cases[i].cause);
    }
    assert_healthy(bystander, remote);
}

/* Empty PUTs, which ask for no ACK. */
static void flood(struct client *from, const struct client *to, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        client_put(from, to, (struct efalnet_transfer){0});
    for (unsigned i = 0; i < count; i++)
        EXPECT_EVENT(from, SEND, 0);
}

/* A client of the node by way of 0@lo, which is the cheapest way to make many messages. */
static struct client *open_local(void)
{
    struct client *client = client_open(node);

    client->nid = daemon_nid(node, "lo");
    return client;
}

ON_BOTH_CARRIERS(a_client_that_never_reads_hurts_only_itself)
{
    struct raw *raw = open_busy(carrier);
    struct client *local = open_local();
    int64_t sent = CONGESTED_AT;

    for (unsigned i = 0; i < CONGESTED_AT; i += EFALNET_RING_RECORDS)
        flood(local, local, EFALNET_RING_RECORDS);
    for (; statistic(node, "client_congested_count") < 2048; sent += 1024) {
        cr_assert_lt(sent, 4 * CONGESTED_AT, "its backlog has no bound");
        flood(remote, bystander, 1024);
    }
    assert_healthy(remote, bystander);
    assert_healthy(bystander, remote);

    /* Reading ends the congestion, and the PUTs that waited follow. */
    for (int64_t i = 0; i < sent; i++)
        cr_assert_eq(raw_event(raw).type, EFALNET_EVENT_PUT);
    raw_sync(raw);
    flood(remote, bystander, 1);
    cr_assert_eq(raw_event(raw).type, EFALNET_EVENT_PUT);
}

ON_BOTH_CARRIERS(a_client_that_reads_is_heard_although_it_stays_behind)
{
    struct raw *raw = open_busy(carrier);
    struct client *local = open_local();

    client_attach(local, (struct efalnet_entry){.portal = PORTAL + 1, .flags = EFALNET_ALLOW_PUT});
    flood(bystander, local, 16 * EFALNET_RING_RECORDS);
    raw_command(raw, COMMAND(PUT, .portal = PORTAL + 1, .nid = local->nid));
    for (unsigned i = 0; i < 4 * EFALNET_RING_RECORDS; i++)
        raw_event(raw);
    EXPECT_EVENT(local, PUT, 0);
}

/* Sends SYNCs and reads nothing, until the daemon takes no more although it serves others. */
static uint32_t fill_carrier(struct raw *raw)
{
    uint32_t sent = 0;

    for (uint32_t before = UINT32_MAX; sent != before;) {
        before = sent;
        while (raw_try_command(raw, COMMAND(SYNC, .slot = sent)))
            cr_assert_lt(++sent, EFALNET_SLOTS, "its commands are never held back");
        assert_healthy(bystander, remote);
    }
    return sent;
}

ON_BOTH_CARRIERS(commands_wait_while_events_are_unread)
{
    size_t descriptors = open_descriptors(node);
    struct raw *raw = raw_open(node, carrier);
    uint32_t sent = fill_carrier(raw);

    for (uint32_t slot = 0; slot < sent; slot++)
        raw_expect_final(raw, EFALNET_EVENT_SYNC, slot, 0);

    /* A client that goes away in that state is noticed too. */
    fill_carrier(raw);
    close(raw->socket);
    assert_nothing_is_left(descriptors);
}

Test(protocol, transfers_wait_while_too_many_are_in_flight_and_unlinks_do_not)
{
    const struct efalnet_transfer endless = {.timeout_ms = EFALNET_NO_TIMEOUT};
    struct client *greedy = open_local();
    efalnet_id first = client_get(greedy, greedy, endless);
    efalnet_id last = first;

    for (unsigned i = 0; i < OPERATIONS_MAX + 2 * EFALNET_RING_RECORDS; i++)
        last = client_get(greedy, greedy, endless);
    assert_no_event(greedy);
    AWAIT(statistic(node, "drop_count") >= OPERATIONS_MAX);
    assert_healthy(bystander, remote);

    MUST(efalnet_queue_unlink(greedy->net, last));
    cr_assert_eq(EXPECT_EVENT(greedy, REPLY, -ECANCELED).id, last);
    cr_assert_eq(statistic(node, "drop_count"), OPERATIONS_MAX);

    MUST(efalnet_queue_unlink(greedy->net, first));
    cr_assert_eq(EXPECT_EVENT(greedy, REPLY, -ECANCELED).id, first);
    AWAIT(statistic(node, "drop_count") == OPERATIONS_MAX + 1);
    handle_close(greedy->net);
    await_drained(node);
    cr_assert_eq(statistic(node, "drop_count"), OPERATIONS_MAX + 1);
}

Test(protocol, the_events_that_a_blocking_call_keeps_have_a_bound)
{
    struct client *local = open_local();
    struct client *busy = open_local();
    struct efalnet_inbox *inbox;
    int64_t sent = 0;

    MUST(efalnet_inbox_open(busy->net, PORTAL + 1, 0, 0, &inbox));
    client_attach(busy, (struct efalnet_entry){.flags = EFALNET_ALLOW_PUT});
    for (; statistic(node, "client_congested_count") == 0; sent += 4096) {
        cr_assert_lt(sent, 2 * CONGESTED_AT, "they have no bound");
        flood(local, local, 4096);
        MUST(efalnet_sync(busy->net));
    }
    cr_assert_eq(efalnet_receive(inbox, NULL, 0, NULL, PATIENCE_MS), -ENOBUFS);
    ASSERT_CONTAINS(efalnet_error(), "call efalnet_wait()");

    cr_assert_geq(sent, CONGESTED_AT);
    while (sent--)
        EXPECT_EVENT(busy, PUT, 0);
    MUST(efalnet_set_lazy(busy->net, PORTAL, 1)); /* it follows the RESUME on the socket */
    assert_no_event(busy);
    flood(local, local, 1);
    EXPECT_EVENT(busy, PUT, 0);
}
