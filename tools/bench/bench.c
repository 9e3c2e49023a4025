/* bench: its options, what both ends set up, and the end that measures. */
#include "bench/bench.h"
#include "base/clock.h"
#include "base/random.h"
#include "efalnetctl/histogram.h"
#include "wire/ping.h"

#include <errno.h>
#include <string.h>

#define TIMEOUT_MS 10000
#define HANDSHAKE_TIMEOUT_MS 3000
#define DRAIN_TIMEOUT SECOND /* Messages count as lost after this long with no arrival. */

struct bench {
    struct efalnet *net;
    const char *peer;
    struct efalnet_nid target;
    uint32_t flags;
    struct bench_regions regions;
    uint64_t size;
    uint64_t depth;
    uint64_t cookie;
    uint32_t run;

    uint64_t in_flight;
    uint64_t sent;
    uint64_t arrived;
    bool answered;
    uint64_t answer;

    uint64_t start; /* nanoseconds */
    uint64_t deadline;
    uint64_t last_arrival;
    struct histogram round_trips;
};

struct operation {
    const char *name;
    int (*measure)(struct bench *bench);
};

int bench_connect(struct session *session, struct bench_regions *regions)
{
    /* The source holds nothing secret, so it may be shared whole. */
    uint32_t source = session->arguments.given & WITH(COPY) ? EFALNET_REGION_PRIVATE_SOURCE
                                                            : EFALNET_REGION_SOURCE;
    int status = session_connect(session);
    if (!status)
        status = checked(
            efalnet_region_create(session->net, EFALNET_MTU, EFALNET_REGION_SINK, &regions->sink));
    if (!status)
        status =
            checked(efalnet_region_create(session->net, EFALNET_MTU, source, &regions->source));
    if (!status)
        memset(efalnet_region_data(regions->source), 0xa5, EFALNET_MTU);
    return status;
}

static int take_event(struct bench *bench, const struct efalnet_event *event)
{
    if (event->status < 0)
        return FAILURE("the benchmark with %s failed: %s", bench->peer,
                       efalnet_status_text(event->status));
    if (event->type == EFALNET_EVENT_UNLINK)
        return FAILURE("the benchmark with %s failed: %s", bench->peer, unlink_cause(event));
    if (event->type == EFALNET_EVENT_PUT) {
        bench->answered = true;
        bench->answer = event->header_data;
        return EXIT_SUCCESS;
    }
    bench->in_flight--;
    bench->arrived += event->type == EFALNET_EVENT_REPLY && event->length == bench->size;
    return EXIT_SUCCESS;
}

static int take_events(struct bench *bench, int timeout_ms)
{
    struct efalnet_event events[BENCH_BATCH];
    int count = efalnet_wait(bench->net, events, BENCH_BATCH, timeout_ms);
    if (count == 0)
        return FAILURE(
            "%s does not answer; check the NID, and run 'efalnetctl bench --serve' there",
            bench->peer);
    int status = count == -EINTR ? EXIT_SUCCESS : checked(count);
    for (int i = 0; i < count && !status; i++)
        status = take_event(bench, &events[i]);
    return status;
}

static struct efalnet_transfer request_of(const struct bench *bench, enum bench_kind kind,
                                          uint64_t length)
{
    return (struct efalnet_transfer){
        .region = bench->regions.source,
        .length = length,
        .target = bench->target,
        .portal = BENCH_REQUEST_PORTAL,
        .match_bits = bench_match_bits(kind, bench->run),
        .header_data = bench->cookie,
        .flags = bench->flags,
        .timeout_ms = TIMEOUT_MS,
    };
}

/* Sends a request, and waits for bench->answer. */
static int ask(struct bench *bench, enum bench_kind kind, uint64_t length)
{
    struct efalnet_transfer request = request_of(bench, kind, length);
    int status = checked(efalnet_queue_put(bench->net, &request));
    bench->in_flight++;
    bench->answered = false;
    while (!status && !bench->answered)
        status = take_events(bench, BENCH_ANSWER_TIMEOUT_MS);
    return status;
}

static int drain(struct bench *bench)
{
    int status = EXIT_SUCCESS;
    while (!status && bench->in_flight)
        status = take_events(bench, -1);
    return status;
}

/* Keeps `depth` transfers in flight until the deadline. */
static int stream(struct bench *bench, const struct efalnet_transfer *transfer,
                  efalnet_id (*queue)(struct efalnet *, const struct efalnet_transfer *))
{
    int status = EXIT_SUCCESS;
    do {
        for (; !status && bench->in_flight < bench->depth; bench->in_flight++, bench->sent++)
            status = checked(queue(bench->net, transfer));
        if (!status)
            status = take_events(bench, -1);
    } while (!status && monotonic_now() < bench->deadline);
    if (!status)
        status = drain(bench);
    bench->last_arrival = monotonic_now();
    return status;
}

static int measure_put(struct bench *bench)
{
    struct efalnet_transfer put = request_of(bench, BENCH_DATA, bench->size);
    int status = stream(bench, &put, efalnet_queue_put);
    /* Messages may overtake each other, so the first count need not be the last. */
    while (!status && bench->arrived < bench->sent &&
           monotonic_now() - bench->last_arrival < DRAIN_TIMEOUT) {
        status = ask(bench, BENCH_COUNT, 0);
        if (!status && bench->answer > bench->arrived) {
            bench->arrived = MIN(bench->answer, bench->sent);
            bench->last_arrival = monotonic_now();
        }
    }
    return status;
}

static int measure_get(struct bench *bench)
{
    struct efalnet_transfer get = request_of(bench, BENCH_DATA, bench->size);
    get.region = bench->regions.sink;
    get.portal = BENCH_GET_PORTAL;
    return stream(bench, &get, efalnet_queue_get);
}

static int measure_latency(struct bench *bench)
{
    bench->depth = 1;
    bench->last_arrival = bench->start;
    int status;
    do {
        uint64_t before = bench->last_arrival;
        status = ask(bench, BENCH_ECHO, bench->size);
        bench->last_arrival = monotonic_now();
        histogram_add(&bench->round_trips, bench->last_arrival - before);
    } while (!status && bench->last_arrival < bench->deadline);
    bench->sent = bench->arrived = bench->round_trips.total;
    return status;
}

static const struct operation *find_operation(const char *name)
{
    static const struct operation operations[] = {
        {"put", measure_put},
        {"get", measure_get},
        {"latency", measure_latency},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(operations); i++)
        if (strcmp(operations[i].name, name) == 0)
            return &operations[i];
    return NULL;
}

static int start_run(struct bench *bench)
{
    bench->cookie = random_seed();
    struct efalnet_entry answers = {
        .region = bench->regions.sink,
        .length = EFALNET_MTU,
        .portal = BENCH_ANSWER_PORTAL,
        .match_bits = bench->cookie,
        .flags = EFALNET_ALLOW_PUT | EFALNET_MANAGE_REMOTE,
    };
    int status = checked(efalnet_queue_attach(bench->net, &answers));
    if (!status)
        status = ask(bench, BENCH_START, 0);
    bench->run = (uint32_t)bench->answer;
    return status ? status : drain(bench);
}

/* Sends a message over each path that the run will take, so that no handshake is timed. */
static int connect_paths(struct bench *bench, struct session *session)
{
    json_t *selection = NULL;
    int status = bench_discover(session, &selection);
    const json_t *taken = json_object_get(selection, "taken");

    for (size_t i = 0; i < json_array_size(taken) && !status && !bench->flags; i++) {
        struct efalnet_transfer ping = {
            .region = bench->regions.sink,
            .length = PING_SIZE_MAX,
            .portal = PING_PORTAL,
            .match_bits = PING_MATCH_BITS,
            .flags = EFALNET_EXACT_NID | EFALNET_TRUNCATE,
            .timeout_ms = HANDSHAKE_TIMEOUT_MS,
        };

        efalnet_nid_parse(text_in(json_array_get(taken, i), "local nid"), &ping.source);
        efalnet_nid_parse(text_in(json_array_get(taken, i), "peer nid"), &ping.target);
        status = checked(efalnet_queue_get(bench->net, &ping));
        bench->in_flight++;
    }
    json_decref(selection);
    /* A rail that fails here loses health, and the run then avoids it. */
    for (struct efalnet_event event; bench->in_flight && !status; bench->in_flight--)
        status = session_finish(session, 0, &event);
    if (!status)
        status = ask(bench, BENCH_COUNT, 0);
    return status ? status : drain(bench);
}

static json_t *one_way_us(const struct bench *bench, unsigned percent)
{
    if (bench->round_trips.total == 0)
        return NULL;
    return json_real((double)histogram_percentile(&bench->round_trips, percent) / 2000);
}

static json_t *report(const struct bench *bench, const char *operation)
{
    double seconds = (double)(bench->last_arrival - bench->start) / 1e9;
    double rate = (double)bench->arrived / seconds;
    /* clang-format off */
    return json_pack("{s:s, s:I, s:I, s:f, s:I, s:I, s:f, s:f, s:o*, s:o*}",
                     "op", operation,
                     "size", (json_int_t)bench->size,
                     "depth", (json_int_t)bench->depth,
                     "seconds", seconds,
                     "messages", (json_int_t)bench->arrived,
                     "lost", (json_int_t)(bench->sent - bench->arrived),
                     "messages_per_second", rate,
                     "mib_per_second", rate * (double)bench->size / (1 << 20),
                     "p50_us", one_way_us(bench, 50),
                     "p99_us", one_way_us(bench, 99));
    /* clang-format on */
}

static int run(struct bench *bench, struct session *session, const struct operation *operation)
{
    json_t *lnd_peers;
    int status = bench_take_counters(session, &lnd_peers);
    if (status)
        return status;

    bench->start = monotonic_now();
    bench->deadline =
        bench->start + arguments_number(&session->arguments, OPTION_SECONDS, 3000) * MILLISECOND;
    status = operation->measure(bench);
    json_t *result = status ? NULL : report(bench, operation->name);
    if (!status)
        status = bench_add_paths(session, lnd_peers, result);
    if (!status)
        status = output_tree(session, json_incref(result), INDENT_NARROW);
    json_decref(result);
    json_decref(lnd_peers);
    return status;
}

static int measure(struct session *session, const struct operation *operation)
{
    const struct arguments *arguments = &session->arguments;
    struct bench bench = {
        .peer = arguments->words[0],
        .flags = arguments->given & WITH(MULTI_RAIL) ? 0 : EFALNET_EXACT_NID,
        .size = arguments_number(arguments, OPTION_SIZE, 8),
    };
    bench.depth = arguments_number(arguments, OPTION_DEPTH, bench.size < 65536 ? 256 : 16);
    int status = parse_nid(bench.peer, &bench.target);
    if (!status)
        status = bench_connect(session, &bench.regions);
    bench.net = session->net;
    if (!status)
        status = start_run(&bench);
    if (!status)
        status = connect_paths(&bench, session);
    return status ? status : run(&bench, session, operation);
}

int command_bench(struct session *session)
{
    const struct arguments *arguments = &session->arguments;
    if (arguments->given & WITH(SERVE)) {
        if (arguments->word_count ||
            arguments->given & ~(WITH(SERVE) | WITH(COPY) | GLOBAL_OPTIONS))
            return MISUSE("'bench --serve' takes nothing more; the other end chooses what to run");
        return bench_serve(session);
    }
    if (arguments->word_count == 0)
        return MISUSE("bench needs the far end's NID, or --serve to be that end");
    const char *name = arguments->text[OPTION_OP] ? arguments->text[OPTION_OP] : "put";
    const struct operation *operation = find_operation(name);
    if (!operation)
        return MISUSE("--op takes put, get or latency, not '%s'", name);
    return measure(session, operation);
}
