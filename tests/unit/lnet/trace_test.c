/* What a trace records, and what it does when its reader falls behind. */
#include "lnet/diag/trace.h"
#include "support.h"

#include <endian.h>

#define HEAD 8U
#define KIND 5

static struct lnd_frame_summary summary; /* of every frame */
static uint8_t output[4 * TRACE_RECORD_MAX];

static void summarize(const uint8_t *bytes, size_t length, enum lnet_direction direction,
                      struct lnd_frame_summary *result)
{
    (void)bytes, (void)length, (void)direction;
    *result = summary;
}

static void begin(void)
{
    node_begin();
    stub->lnd.trace_kind = KIND;
    stub->lnd.summarize_frame = summarize;
    summary = (struct lnd_frame_summary){.peer = near, .head = HEAD};
}

TestSuite(trace, .init = begin, .fini = node_end, .timeout = 60);

static struct lnet_trace *trace_of(struct nid peer, uint32_t snap, size_t buffer)
{
    const struct lnet_trace_options options = {.peer = peer, .snap = snap, .buffer = buffer};
    struct lnet_trace *trace;

    cr_assert_eq(lnet_trace_start(node.lnet, &options, &trace, &(struct error){0}), 0);
    return trace;
}

static void frame(unsigned worker, enum lnet_direction direction, size_t length)
{
    lnet_trace_frame(&node.lnet->workers[worker], node.ni, direction, test_data, length);
}

/* Reads with just the room for the next record, which must have that many bytes of the frame. */
static struct trace_record read_frame(struct lnet_trace *trace, size_t captured, bool expects_more)
{
    struct trace_record record;
    size_t size = sizeof record + captured;
    bool more;

    cr_assert(lnet_trace_read(trace, output, size - 1, &more) == 0 && more);
    cr_assert(lnet_trace_read(trace, output, size, &more) == size && more == expects_more);
    memcpy(&record, output, sizeof record);
    cr_assert_eq(le32toh(record.captured), captured);
    cr_assert_arr_eq(output + sizeof record, test_data, captured);
    return record;
}

static size_t read_all(struct lnet_trace *trace)
{
    return lnet_trace_read(trace, output, sizeof output, &(bool){false});
}

Test(trace, a_record_names_its_frame_and_keeps_the_head_and_the_snap)
{
    struct lnet_trace *small = trace_of(nid_any, 10, 16384);
    struct lnet_trace *large = trace_of(nid_any, UINT32_MAX, 16384);

    frame(1, LNET_OUTGOING, 10000);
    struct trace_record record = read_frame(small, HEAD + 10, false);

    cr_assert(le32toh(record.length) == 10000 && le16toh(record.pseudo.worker) == 1);
    cr_assert(record.pseudo.kind == KIND && record.pseudo.direction == LNET_OUTGOING);
    cr_assert(nid_equal(&record.pseudo.local, &node.nid) && nid_equal(&record.pseudo.peer, &near));
    cr_assert_lt(labs((long)(le64toh(record.time) - wall_clock_now())), 3600 * SECOND);
    read_frame(large, TRACE_CAPTURE_MAX, false);
    lnet_trace_stop(small);

    frame(2, LNET_INCOMING, 3);
    cr_assert_eq(le16toh(read_frame(large, 3, false).pseudo.worker), TRACE_CONTROL_THREAD);
    lnet_trace_stop(large);
}

Test(trace, records_of_all_workers_come_in_order_and_whole_across_the_end_of_a_ring)
{
    static const unsigned workers[] = {1, 0, 2, 1};
    struct lnet_trace *trace = trace_of(nid_any, 1000, 1024);

    for (size_t length = 1; length < 200; length++) {
        for (size_t i = 0; i < ARRAY_LENGTH(workers); i++) {
            frame(workers[i], LNET_INCOMING, length + i);
            for (nanos time = monotonic_now(); monotonic_now() == time;)
                continue;
        }
        for (size_t i = 0; i < ARRAY_LENGTH(workers); i++)
            read_frame(trace, length + i, i + 1 < ARRAY_LENGTH(workers));
    }
    lnet_trace_stop(trace);
}

Test(trace, a_full_ring_loses_records_and_its_next_one_says_how_many)
{
    const size_t quarter = 256 - sizeof(struct trace_record);
    struct lnet_trace *trace = trace_of(nid_any, 1000, 2047);

    for (unsigned lost = 1; lost <= 2; lost++) {
        for (unsigned i = 0; i < 4 + lost; i++)
            frame(1, LNET_INCOMING, quarter);
        cr_assert_eq(read_all(trace), 1024);
        frame(1, LNET_INCOMING, 1);
        cr_assert_eq(le32toh(read_frame(trace, 1, false).pseudo.lost), lost);
    }
    cr_assert_eq(lnet_trace_lost(trace), 3);
    lnet_trace_stop(trace);
}

Test(trace, one_for_a_peer_takes_what_goes_to_it_or_through_it)
{
    const struct nid remote = nid_named("10.1.0.9@tcp1");
    struct lnet_trace *traces[] = {trace_of(near, 0, 1024), trace_of(remote, 0, 1024),
                                   trace_of(far, 0, 1024)};

    summary.header = request_from(&remote, LNET_GET, 1);
    frame(0, LNET_INCOMING, 1);
    summary.has_header = true;
    frame(0, LNET_INCOMING, 2);
    frame(0, LNET_OUTGOING, 3);
    summary.header = response_to(&summary.header, 0);
    frame(0, LNET_OUTGOING, 4);
    frame(0, LNET_INCOMING, 5);
    cr_assert_eq(read_all(traces[0]), 5 * sizeof(struct trace_record) + 15);
    read_frame(traces[1], 2, true);
    read_frame(traces[1], 4, false);
    cr_assert_eq(read_all(traces[2]), 0);
    for (size_t i = 0; i < ARRAY_LENGTH(traces); i++)
        lnet_trace_stop(traces[i]);
}

Test(trace, one_for_a_nid_takes_the_other_nids_of_its_node_too)
{
    discover_near(&far);
    struct lnet_trace *trace = trace_of(far, 0, 1024);

    frame(0, LNET_INCOMING, 1);
    read_frame(trace, 1, false);
    lnet_trace_stop(trace);
}

Test(trace, a_message_over_loopback_is_recorded_as_its_header)
{
    struct lnet_trace *trace = trace_of(nid_any, 0, 1024);
    struct trace_record record;

    start(operation_to(&nid_loopback, LNET_PUT, 1));
    expect_final(LNET_EVENT_SEND, 0);
    cr_assert_eq(read_all(trace), sizeof record + LNET_HEADER_SIZE);
    memcpy(&record, output, sizeof record);
    cr_assert(record.pseudo.kind == TRACE_LNET_HEADER &&
              nid_equal(&record.pseudo.peer, &nid_loopback));
    lnet_trace_stop(trace);
}

Test(trace, four_can_run_and_each_is_found_by_its_owner)
{
    struct lnet_trace *traces[LNET_TRACES_MAX + 1];

    for (size_t i = 0; i <= LNET_TRACES_MAX; i++) {
        const struct lnet_trace_options options = {
            .owner = (void *)&traces[i], .context = &output[i], .buffer = 1024};

        cr_assert_eq(lnet_trace_start(node.lnet, &options, &traces[i], &(struct error){0}),
                     i < LNET_TRACES_MAX ? 0 : -EBUSY);
    }
    for (size_t i = 0; i < LNET_TRACES_MAX; i++) {
        cr_assert_eq(lnet_trace_context(node.lnet, (void *)&traces[i]), &output[i]);
        lnet_trace_stop(traces[i]);
        cr_assert_null(lnet_trace_context(node.lnet, (void *)&traces[i]));
    }
}
