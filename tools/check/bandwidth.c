/*
 * Reads from each node's lnet_selftest. One path is measured at a time, since paths that ran
 * together would share this node's links and cores. A node has our session only for its own turn.
 */
#include "check/cluster.h"
#include "selftest/call.h"
#include "selftest/client.h"

#define CONCURRENCY_MAX 8U
#define BRIEF_TIME MILLISECOND /* a path that has less gets one short read */
#define BRIEF_LENGTH (256U << 10)
#define PATH_TIME_MAX (250 * MILLISECOND)

/* A node without selftest says nothing, so this is how long it takes to find that out. */
#define PROBE_TIMEOUT_MS 1000U
#define PROBES_MAX 1024U

/* Each failure costs a time-out, so an interface is given up after this many in a row. */
#define FAILURES_MAX 3U

struct meter {
    struct cluster *cluster;
    struct endpoint endpoint;
    struct client client;
    struct test test;
    struct record record;
    unsigned failures[INTERFACES_MAX];
    unsigned awaited;
    struct call calls[PROBES_MAX];
};

static void on_answer(void *owner)
{
    struct meter *meter = owner;

    meter->awaited--;
}

static struct selftest_destination destination_of(const struct path *path)
{
    return (struct selftest_destination){nid_to_small(&path->remote), SELFTEST_PID};
}

static void send_request(struct meter *meter, struct call *call, const struct path *path,
                         struct selftest_message request)
{
    request.features = SELFTEST_BYTE_LENGTHS;
    request.session = meter->test.spec.session;
    call->source = public_nid(path->local->nid);
    call_start(call, destination_of(path), &request, NULL);
    meter->awaited++;
}

static void await_answers(struct meter *meter)
{
    while (meter->awaited && !meter->endpoint.status)
        endpoint_poll(&meter->endpoint);
}

static bool is_granted(struct meter *meter, const struct path *path,
                       struct selftest_message request)
{
    struct call *call = meter->calls;

    send_request(meter, call, path, request);
    await_answers(meter);
    return !meter->endpoint.status && !call->status && !call->reply.status &&
           call->reply.features == SELFTEST_BYTE_LENGTHS;
}

/* The protocol has room only for small NIDs. */
static bool is_measurable(const struct path *path)
{
    return path->status == 0 && !nid_is_large(&path->remote) && !nid_is_large(&path->local->nid);
}

/* NULL if the node has none. */
static struct path *first_measurable(const struct target *target)
{
    FOR_EACH_PATH_OF(target, path) {
        if (is_measurable(path))
            return path;
    }
    return NULL;
}

/* A debug request changes nothing on a node, so one that goes unanswered leaves nothing behind. */
static void probe(struct meter *meter, struct target *targets, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const struct path *path = first_measurable(&targets[i]);

        meter->calls[i].status = -ENXIO;
        if (path)
            send_request(meter, &meter->calls[i], path,
                         (struct selftest_message){.service = SELFTEST_DEBUG});
    }
    await_answers(meter);
    for (size_t i = 0; i < count; i++) {
        FOR_EACH_PATH_OF(&targets[i], path)
            path->is_to_measure = meter->calls[i].status == 0 && is_measurable(path);
    }
}

static void find_test_nodes(struct meter *meter)
{
    struct cluster *cluster = meter->cluster;
    uint32_t timeout_ms = meter->endpoint.timeout_ms;

    meter->endpoint.timeout_ms = MIN(timeout_ms, PROBE_TIMEOUT_MS);
    for (size_t done = 0; done < cluster->target_count && !meter->endpoint.status;
         done += PROBES_MAX)
        probe(meter, cluster->targets + done, MIN(cluster->target_count - done, PROBES_MAX));
    meter->endpoint.timeout_ms = timeout_ms;
}

static void run_test(struct meter *meter, const struct path *path, nanos duration)
{
    struct endpoint *endpoint = &meter->endpoint;
    const struct record *record = &meter->record;
    struct test *test = &meter->test;

    memset(&meter->record, 0, sizeof meter->record);
    test->errors = 0;
    test->source = path->local->nid;
    test->destinations[0] = destination_of(path);
    client_start(&meter->client, test);
    while (test->running && !endpoint_poll(endpoint) && !stop_requested() &&
           (!record->times.total || endpoint->now < record->first_start + duration))
        continue;
    client_stop(&meter->client, test, STOP_DRAIN);
    while (test->running && !endpoint->status)
        endpoint_poll(endpoint);
}

static void measure_path(struct meter *meter, struct path *path, nanos duration)
{
    unsigned *failures =
        &meter->failures[path->local - meter->cluster->examination.host.interfaces];
    const struct record *record = &meter->record;

    if (*failures == FAILURES_MAX) {
        meter->cluster->why_no_bandwidth = "an interface was given up after 3 failures in a row";
        return;
    }
    run_test(meter, path, duration);
    /* A refusal says that the node has lost our session, and nothing about the path. */
    if (meter->test.errors && record->failed_status) {
        path->step = STEP_BANDWIDTH;
        path->status = record->failed_status;
        ++*failures;
    } else if (record->last_end > record->first_start) {
        double seconds = (double)(record->last_end - record->first_start) / SECOND;
        double mib = (double)record->times.total * meter->test.spec.bulk.length / (1 << 20);

        path->mib_per_second = MAX(path->mib_per_second, mib / seconds);
        *failures = 0;
    }
}

static void prepare_test(struct meter *meter, const struct path *path, nanos duration)
{
    /* The reads that are in flight when the time is up must still finish. */
    uint32_t concurrency = (uint32_t)MIN(1 + duration / BRIEF_TIME, CONCURRENCY_MAX);
    uint32_t length = duration < BRIEF_TIME ? BRIEF_LENGTH : SELFTEST_LENGTH_MAX;

    meter->test.record = &meter->record;
    meter->test.spec = (struct selftest_message){
        .service = SELFTEST_ADD_TEST,
        .features = SELFTEST_BYTE_LENGTHS,
        .session = {nid_to_small(&path->local->nid), meter->endpoint.next_id++ >> 1},
        .batch = 1,
        .test_service = SELFTEST_BRW,
        .loop = concurrency, /* for a server, how many requests may come at once */
        .concurrency = concurrency,
        .stop_on_error = true,
        .bulk = {SELFTEST_READ, SELFTEST_CHECK_NONE, .length = length},
    };
}

/*
 * A kernel logs an error if the session ends before the send of its last reply has completed.
 * Another round trip on that reply's rail gives it the time.
 */
static void end_session(struct meter *meter, const struct path *last_used)
{
    const struct path *other = first_measurable(last_used->target);
    const struct path *path = last_used->status && other ? other : last_used;

    is_granted(meter, path, (struct selftest_message){.service = SELFTEST_DEBUG});
    is_granted(meter, path, (struct selftest_message){.service = SELFTEST_REMOVE_SESSION});
}

static void measure_node(struct meter *meter, const struct target *target, nanos duration)
{
    const struct path *control = first_measurable(target);
    struct selftest_message *spec = &meter->test.spec;

    prepare_test(meter, control, duration);
    if (!is_granted(meter, control,
                    (struct selftest_message){.service = SELFTEST_MAKE_SESSION,
                                              .name = "efalnetctl-check"})) {
        meter->cluster->why_no_bandwidth = "selftest is busy with another session, or gave us none";
        return;
    }
    bool is_ready = is_granted(meter, control, *spec);

    spec->is_client = true;
    spec->loop = duration < BRIEF_TIME ? 1 : SELFTEST_FOREVER;
    spec->destination_count = 1;
    FOR_EACH_PATH_OF(target, path) {
        if (!is_ready || !path->is_to_measure || meter->endpoint.status || stop_requested())
            continue;
        measure_path(meter, path, duration);
        control = path->status == 0 ? path : control;
    }
    end_session(meter, control);
}

static size_t count_to_measure(const struct target *target)
{
    size_t count = 0;

    FOR_EACH_PATH_OF(target, path)
        count += path->is_to_measure;
    return count;
}

static void measure_all(struct meter *meter, nanos budget)
{
    size_t count = 0;

    FOR_EACH_TARGET(meter->cluster, target)
        count += count_to_measure(target);
    FOR_EACH_TARGET(meter->cluster, target) {
        if (count_to_measure(target) && !meter->endpoint.status && !stop_requested())
            measure_node(meter, target, MIN(budget / MAX(count, 1), PATH_TIME_MAX));
    }
}

/* A short run is easily disturbed, so a path that stands out gets a longer one. */
static int confirm_outliers(struct meter *meter, nanos budget)
{
    struct summary summary;

    if (summarize(meter->cluster, &summary))
        return EXIT_FAILURE;
    FOR_EACH_PATH(meter->cluster, path)
        path->is_to_measure = has_low_bandwidth(&summary, path);
    free(summary.nets);
    measure_all(meter, budget);
    return meter->endpoint.status;
}

/* NULL, or why this user cannot take selftest's replies. */
static const char *why_not_permitted(struct efalnet *net)
{
    const struct efalnet_entry entry = {.portal = SELFTEST_REPLY_PORTAL,
                                        .flags = EFALNET_ALLOW_PUT};
    efalnet_id id = efalnet_queue_attach(net, &entry);
    struct efalnet_event event;

    efalnet_queue_unlink(net, id);
    await_final_event(net, id, &event);
    if (event.status == -EPERM)
        return "selftest needs an administrator, or a member of 'lustre_group'";
    return event.status == -EADDRINUSE ? "another user is running selftest on this node" : NULL;
}

static int open_meter(struct meter *meter)
{
    struct cluster *cluster = meter->cluster;
    struct span memory;

    if (endpoint_open(&meter->endpoint, cluster->session, cluster->examination.timeout_ms) ||
        endpoint_allocate(&meter->endpoint, (size_t)PROBES_MAX * CALL_MEMORY,
                          EFALNET_REGION_PRIVATE_SOURCE | EFALNET_REGION_SINK, &memory))
        return EXIT_FAILURE;
    for (size_t i = 0; i < PROBES_MAX; i++)
        call_init(&meter->calls[i], &meter->endpoint, span_at(memory, i * CALL_MEMORY), on_answer,
                  meter);
    return client_open(&meter->client, &meter->endpoint, NULL, CONCURRENCY_MAX);
}

int bandwidth_measure(struct cluster *cluster, nanos budget)
{
    cluster->why_no_bandwidth = why_not_permitted(cluster->session->net);
    if (cluster->why_no_bandwidth)
        return EXIT_SUCCESS;
    struct meter *meter = calloc(1, sizeof *meter);

    if (!meter)
        return FAILURE("out of memory");
    meter->cluster = cluster;
    int status = open_meter(meter);

    if (!status) {
        find_test_nodes(meter);
        catch_stop_to_clean_up();
        measure_all(meter, budget);
        status = confirm_outliers(meter, budget / 2);
    }
    client_close(&meter->client);
    free(meter);
    if (!cluster->why_no_bandwidth)
        cluster->why_no_bandwidth = "it needs small NIDs, and 'efalnetctl selftest --serve' or "
                                    "lnet_selftest on the node";
    return stop_requested() ? FAILURE("interrupted") : status;
}
