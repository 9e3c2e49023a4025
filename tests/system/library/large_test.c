/* Transfers and entries with EFALNET_LARGE, and the daemon's on-demand entries. */
#include "lib/raw.h"

#define MIB ((uint64_t)EFALNET_MTU)
#define GIB (1024 * MIB)
#define LENGTH (7 * MIB + 123)
#define BOTH_WAYS (EFALNET_LARGE | EFALNET_ALLOW_PUT | EFALNET_ALLOW_GET | EFALNET_TRUNCATE)
#define ON_DEMAND (EFALNET_ON_DEMAND | EFALNET_ALLOW_GET | EFALNET_MANAGE_REMOTE | EFALNET_TRUNCATE)

static struct client *a;
static struct client *b;

static void start(void)
{
    a = client_start(2);
    b = client_start(2);
}

TestSuite(large, .init = start, .fini = daemons_stop);

static struct efalnet_transfer of_sink(uint64_t length, uint64_t position)
{
    return (struct efalnet_transfer){.user_data = 5,
                                     .offset = SINK_OFFSET,
                                     .length = length,
                                     .flags = EFALNET_LARGE,
                                     .large_offset = position};
}

static efalnet_id offer_sink(uint64_t length)
{
    fill_pattern(b->sink, SINK_SIZE, 1);
    return client_attach(
        b, (struct efalnet_entry){.offset = SINK_OFFSET, .length = length, .flags = BOTH_WAYS});
}

Test(large, a_get_reports_progress_and_ends_once)
{
    struct efalnet_transfer get = of_sink(LENGTH, 0);
    struct efalnet_event event;
    uint64_t done = 0;

    offer_sink(LENGTH);
    get.flags |= EFALNET_PROGRESS;
    efalnet_id id = client_get(a, b, get);
    cr_assert_eq(efalnet_region_destroy(a->region), -EBUSY);
    while ((event = client_next(a)).type == EFALNET_EVENT_PROGRESS) {
        cr_assert(event.id == id && !event.flags && event.large_length > done);
        done = event.large_length;
        cr_assert_eq(memcmp(a->sink, b->sink, done), 0);
    }
    cr_assert(done > 0 && event.type == EFALNET_EVENT_REPLY && event.flags == EFALNET_FINAL);
    cr_assert(event.status == 0 && event.user_data == 5 && event.large_length == LENGTH);
    cr_assert(event.data == a->sink && memcmp(a->sink, b->sink, LENGTH) == 0);
    cr_assert(is_zero(a->sink + LENGTH, SINK_SIZE - LENGTH));
    assert_no_event(a);
    MUST(efalnet_region_destroy(a->region));
}

Test(large, a_transfer_ends_with_the_data_of_its_target)
{
    static const uint64_t lengths[] = {0, 5, 2 * MIB, 3 * MIB + 1};

    for (size_t i = 0; i < ARRAY_LENGTH(lengths); i++) {
        efalnet_id entry = offer_sink(lengths[i]);

        client_get(a, b, of_sink(SINK_SIZE, 0));
        cr_assert_eq(EXPECT_EVENT(a, REPLY, 0).large_length, lengths[i]);
        client_put(a, b, of_sink(SINK_SIZE, 0));
        cr_assert_eq(EXPECT_EVENT(a, ACK, 0).large_length, lengths[i]);
        MUST(efalnet_queue_unlink(b->net, entry));
        MUST(efalnet_sync(b->net));
    }
}

Test(large, positions_beyond_4_gib_are_in_further_segments)
{
    struct efalnet_entry entry = {.length = 9 * GIB, .portal = PORTAL, .flags = BOTH_WAYS};
    const uint64_t positions[] = {4 * GIB - 3 * MIB - 1, 6 * GIB - 3 * MIB, 9 * GIB - LENGTH};

    MUST(efalnet_region_create(b->net, entry.length, BOTH_KINDS, &entry.region));
    const uint8_t *data = efalnet_region_data(entry.region);
    efalnet_id id = MUST(efalnet_queue_attach(b->net, &entry));
    MUST(efalnet_sync(b->net));
    for (size_t i = 0; i < ARRAY_LENGTH(positions); i++) {
        fill_pattern(a->sink, LENGTH, i);
        client_put(a, b, of_sink(LENGTH, positions[i]));
        cr_assert_eq(EXPECT_EVENT(a, ACK, 0).large_length, LENGTH);
        cr_assert_eq(memcmp(data + positions[i], a->sink, LENGTH), 0);
        for (uint64_t left = LENGTH; left;) {
            struct efalnet_event piece = EXPECT_EVENT(b, PUT, 0);

            cr_assert(piece.id == id && !piece.flags && piece.data == data + piece.large_offset);
            left -= piece.large_length;
        }
    }

    /* The documented address of the last bytes, in a plain GET. */
    uint8_t last[8];
    cr_assert_eq(efalnet_get(a->net, &b->nid, PORTAL, UINT64_C(3) << 48, 3 * GIB - 8, last, 8), 8);
    cr_assert_eq(memcmp(last, a->sink + LENGTH - 8, 8), 0);
    EXPECT_EVENT(b, GET, 0);
    MUST(efalnet_queue_unlink(b->net, id));
    cr_assert_eq(EXPECT_EVENT(b, UNLINK, 0).flags, EFALNET_FINAL);
    assert_no_event(b);
}

Test(large, a_failure_is_one_final_event)
{
    client_get(a, b, of_sink(LENGTH, 0));
    cr_assert_eq(EXPECT_EVENT(a, REPLY, -ENODATA).large_length, 0);
    client_attach(b, (struct efalnet_entry){.flags = EFALNET_LARGE});
    EXPECT_EVENT(b, UNLINK, -EINVAL);

    daemon_pause(b->daemon);
    MUST(efalnet_queue_unlink(a->net, client_get(a, b, of_sink(LENGTH, 0))));
    EXPECT_EVENT(a, REPLY, -ECANCELED);
    client_put(a, b, of_sink(LENGTH, 0));
    client_attach(a, (struct efalnet_entry){.flags = BOTH_WAYS});
    daemon_kill(a->daemon);
    EXPECT_EVENT(a, ACK, -ESHUTDOWN);
    EXPECT_EVENT(a, UNLINK, -ESHUTDOWN);
    cr_assert_eq(efalnet_wait(a->net, &(struct efalnet_event){0}, 1, 0), -ESHUTDOWN);
}

Test(large, bad_fields_are_refused_at_once)
{
    const struct {
        struct efalnet_transfer transfer;
        int result;
    } cases[] = {
        {{.large_offset = 1}, -EINVAL},
        {{.flags = EFALNET_PROGRESS}, -EINVAL},
        {{.flags = EFALNET_LARGE, .remote_offset = 1}, -EINVAL},
        {{.flags = EFALNET_LARGE | EFALNET_SEND_EVENT}, -EINVAL},
        {{.flags = EFALNET_LARGE, .large_offset = UINT64_MAX}, -EFBIG},
        {{.flags = EFALNET_LARGE, .region = a->region, .length = GIB}, -EFAULT},
    };
    const struct efalnet_entry entries[] = {{.flags = BOTH_WAYS, .threshold = 1},
                                            {.flags = ON_DEMAND}};

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++)
        cr_expect_eq(efalnet_queue_get(a->net, &cases[i].transfer), cases[i].result, "%zu", i);
    for (size_t i = 0; i < ARRAY_LENGTH(entries); i++)
        cr_expect_eq(efalnet_queue_attach(a->net, &entries[i]), -EINVAL, "%zu", i);
}

static uint64_t demand(struct raw *raw, uint32_t length)
{
    client_get(a, b,
               (struct efalnet_transfer){
                   .offset = SINK_OFFSET, .length = length, .remote_offset = UINT32_MAX});
    MUST(efalnet_submit(a->net));
    struct efalnet_wire_event event = raw_event(raw);

    cr_assert(event.type == EFALNET_EVENT_DEMAND && event.offset == UINT32_MAX &&
              event.requested_length == length);
    return event.header_data;
}

static void expect_get(struct raw *raw, uint64_t ticket, int status)
{
    struct efalnet_wire_event event = raw_event(raw);

    cr_assert(event.type == EFALNET_EVENT_GET && event.header_data == ticket);
    cr_assert_eq(event.status, status);
}

Test(large, an_on_demand_entry_sends_only_from_its_buffer)
{
    struct raw *raw = raw_open(b->daemon, BY_SOCKET);
    uint8_t *data = raw_add_region(raw, 0, 2 * MIB, BOTH_KINDS);

    fill_pattern(data, 2 * MIB, 3);
    raw_command(raw, COMMAND(ATTACH, .flags = ON_DEMAND | EFALNET_ALLOW_PUT, .portal = PORTAL));
    raw_expect_final(raw, EFALNET_EVENT_UNLINK, 0, -EINVAL);
    raw_command(raw,
                COMMAND(ATTACH, .flags = ON_DEMAND, .slot = 7, .length = MIB, .portal = PORTAL));
    raw_sync(raw);

    /* A short GET gets a REPLY, and a long one is fetched. */
    for (uint32_t length = 100; length <= BULK; length += BULK - 100) {
        uint64_t refused = demand(raw, length);
        uint64_t ticket = demand(raw, length);

        raw_command(raw,
                    COMMAND(ANSWER, .header_data = ticket, .region_offset = 9, .length = MIB - 9));
        cr_assert_eq(EXPECT_EVENT(a, REPLY, 0).length, length);
        cr_assert_eq(memcmp(a->sink, data + 9, length), 0);
        expect_get(raw, ticket, 0);
        raw_command(raw, COMMAND(ANSWER, .header_data = ticket)); /* ignored */
        raw_command(raw,
                    COMMAND(ANSWER, .header_data = refused, .region_offset = MIB, .length = 1));
        expect_get(raw, refused, -EFAULT);
    }
    EXPECT_EVENT(a, REPLY, -EFAULT);

    uint64_t unanswered = demand(raw, BULK);
    raw_command(raw, COMMAND(UNLINK, .slot = 7));
    expect_get(raw, unanswered, -ENODATA);
    EXPECT_EVENT(a, REPLY, -ENODATA);
    await_drained(b->daemon);
}
