#include "network.h"

#include "base/common.h"

#define FLOWS_MAX 8U
#define MESSAGES_MAX (1U << 16)
#define IN_FLIGHT_MAX 256U
#define STARTS_PER_STEP 4U
#define PORTAL 30U
#define NUMBER_BITS UINT64_C(0xffffffff) /* of the match bits; the others name the flow */
#define BOTH_WAYS (EFALNET_REGION_SOURCE | EFALNET_REGION_SINK)
#define SMALL_SIZE 8U
#define LARGE_SIZE (12U << 10) /* a READ on EFA, and a bulk connection on TCP */

struct fate {
    bool ended;
    bool succeeded;
    bool arrived;
};

static struct flow *flows[FLOWS_MAX];

static struct flow **find_flow(const struct flow *flow)
{
    size_t i = 0;

    while (flows[i] != flow)
        if (++i == FLOWS_MAX)
            cr_assert_fail("too many flows");
    return &flows[i];
}

static uint32_t size_of(const struct flow *flow, uint64_t number)
{
    return flow->options.small || number % 2 == 0 ? SMALL_SIZE : LARGE_SIZE;
}

static bool is_get(const struct flow *flow, uint64_t number)
{
    return flow->options.to && !flow->options.small && number % 5 == 4;
}

static size_t capacity(const struct flow_options *options)
{
    return options->count ? options->count : MESSAGES_MAX;
}

/* Each message has a place of its own at both ends, and its number is its last eight bytes. */
static uint64_t *stamp_in(const struct flow *flow, const struct efalnet_region *region,
                          uint64_t number)
{
    uint64_t *words = efalnet_region_data(region);

    return words + (number * LARGE_SIZE + size_of(flow, number)) / sizeof *words - 1;
}

static void check_stamp(const struct flow *flow, const struct efalnet_region *region,
                        uint64_t number)
{
    if (*stamp_in(flow, region, number) != ~number)
        cr_assert_fail("a message has arrived without its data");
}

static void attach_entry(struct flow *flow)
{
    struct efalnet_entry entry = {
        .length = capacity(&flow->options) * LARGE_SIZE,
        .ignore_bits = NUMBER_BITS,
        .portal = PORTAL,
        .match_bits = flow->transfer.match_bits,
        .flags = EFALNET_ALLOW_PUT | EFALNET_ALLOW_GET | EFALNET_MANAGE_REMOTE,
    };

    flow->receiver = daemon_open(flow->options.to);
    MUST(efalnet_region_create(flow->receiver, entry.length, BOTH_WAYS, &entry.region));
    flow->far_region = entry.region;
    MUST(efalnet_queue_attach(flow->receiver, &entry));
    MUST(efalnet_sync(flow->receiver));
}

struct flow *flow_open(struct flow_options options)
{
    static uint64_t serial;
    struct flow *flow = zeroed(sizeof *flow);

    *flow = (struct flow){
        .options = options,
        .sender = daemon_open(options.from),
        .transfer = {.portal = PORTAL, .match_bits = ++serial << 32},
        .timeout_ms = options.timeout_ms ? options.timeout_ms : PATIENCE_MS / 2,
        .fates = zeroed(capacity(&options) * sizeof *flow->fates),
    };
    flow_clear_tallies(flow);
    MUST(efalnet_nid_parse(options.target ? options.target : node_nid(options.to, 0),
                           &flow->transfer.target));
    MUST(efalnet_region_create(flow->sender, capacity(&options) * LARGE_SIZE, BOTH_WAYS,
                               &flow->transfer.region));
    if (options.to)
        attach_entry(flow);
    return *find_flow(NULL) = flow;
}

static bool has_more(const struct flow *flow)
{
    return flow->options.count ? flow->started < flow->options.count
                               : !flow->finishing && flow->started < MESSAGES_MAX;
}

static void start_some(struct flow *flow)
{
    for (unsigned i = 0;
         i < STARTS_PER_STEP && has_more(flow) && flow->started - flow->ended < IN_FLIGHT_MAX;
         i++) {
        struct efalnet_transfer transfer = flow->transfer;
        unsigned number = flow->started++;

        transfer.user_data = number;
        transfer.timeout_ms = flow->timeout_ms;
        transfer.match_bits |= number;
        transfer.length = size_of(flow, number);
        transfer.offset = transfer.remote_offset = number * LARGE_SIZE;
        *stamp_in(flow, is_get(flow, number) ? flow->far_region : transfer.region, number) =
            ~(uint64_t)number;
        transfer.flags = is_get(flow, number) ? 0 : EFALNET_ACK;
        MUST((is_get(flow, number) ? efalnet_queue_get : efalnet_queue_put)(flow->sender,
                                                                            &transfer));
    }
    MUST(efalnet_submit(flow->sender));
}

static void take_end(struct flow *flow, const struct efalnet_event *event)
{
    if (event->user_data >= flow->started || flow->fates[event->user_data].ended ||
        !(event->flags & EFALNET_FINAL))
        cr_assert_fail("an operation has ended twice, or without having started");
    flow->fates[event->user_data].ended = true;
    flow->fates[event->user_data].succeeded = event->status == 0;
    flow->ended++;
    if (event->status) {
        flow->failed++;
        flow->status = event->status;
    } else if (is_get(flow, event->user_data)) {
        check_stamp(flow, flow->transfer.region, event->user_data);
    }
}

static void count(json_t *tally, const struct efalnet_nid *nid)
{
    char text[EFALNET_NID_TEXT_SIZE];

    efalnet_nid_format(nid, text);
    json_object_set_new(tally, text, json_integer(tally_of(tally, text) + 1));
}

static void take_arrival(struct flow *flow, const struct efalnet_event *event)
{
    uint64_t number = event->match_bits & NUMBER_BITS;

    if (event->status) /* it broke off on its way in, and may come again */
        return;
    if (number >= flow->started || event->length != size_of(flow, number))
        cr_assert_fail("a message has arrived that was never sent");
    if (flow->fates[number].arrived)
        cr_assert_fail("a message has arrived twice");
    check_stamp(flow, flow->far_region, number);
    flow->fates[number].arrived = true;
    count(flow->targets, &event->target);
    count(flow->sources, &event->source);
    count(flow->initiators, &event->initiator);
}

static void take_events(struct flow *flow, struct efalnet *net,
                        void (*take)(struct flow *, const struct efalnet_event *))
{
    struct efalnet_event event;

    while (net && MUST(efalnet_wait(net, &event, 1, 0)))
        take(flow, &event);
}

void flows_step(void)
{
    for (size_t i = 0; i < FLOWS_MAX; i++)
        if (flows[i])
            start_some(flows[i]);
    for (size_t i = 0; i < FLOWS_MAX; i++) {
        if (flows[i]) {
            take_events(flows[i], flows[i]->sender, take_end);
            take_events(flows[i], flows[i]->receiver, take_arrival);
        }
    }
}

/* An endless flow may have been cut, and then a GET can succeed without its target's knowing. */
static bool acknowledged_have_arrived(const struct flow *flow)
{
    for (unsigned i = 0; i < flow->started && flow->receiver; i++)
        if (flow->fates[i].succeeded && !flow->fates[i].arrived &&
            (flow->options.count || !is_get(flow, i)))
            return false;
    return true;
}

struct flow *flow_finish(struct flow *flow)
{
    flow->finishing = true;
    UNTIL(!has_more(flow) && flow->ended == flow->started && acknowledged_have_arrived(flow));
    *find_flow(flow) = NULL;
    handle_close(flow->sender);
    if (flow->receiver)
        handle_close(flow->receiver);
    return flow;
}

struct flow *flow_run(struct flow_options options)
{
    struct flow *flow = flow_finish(flow_open(options));

    if (flow->failed)
        cr_assert_fail("%u of %u failed: %s\n%s", flow->failed, flow->started,
                       efalnet_status_text(flow->status), daemon_log(options.from));
    return flow;
}

static unsigned longest_streak(const struct flow *flow, unsigned first)
{
    unsigned longest = 0;
    unsigned streak = 0;

    for (unsigned i = first; i < flow->started; i++) {
        streak = flow->fates[i].succeeded ? streak + 1 : 0;
        longest = MAX(longest, streak);
    }
    return longest;
}

void flow_await_streak(struct flow *flow, unsigned length)
{
    unsigned first = flow->started;

    UNTIL(longest_streak(flow, first) >= length);
}

void flow_await_earlier(struct flow *flow)
{
    for (unsigned i = flow->started; i-- > 0;)
        if (!flow->fates[i].ended)
            UNTIL(flow->fates[i].ended);
}

void flow_clear_tallies(struct flow *flow)
{
    flow->targets = json_parse("{}");
    flow->sources = json_parse("{}");
    flow->initiators = json_parse("{}");
}

int64_t tally_of(const json_t *tally, const char *nid)
{
    return json_integer_value(json_object_get(tally, nid));
}
