/* selftest NID...: runs each step of the plan as a batch, and reports. */
#include "ctl/selftest/client.h"
#include "ctl/selftest/console.h"
#include "ctl/selftest/pattern.h"
#include "ctl/selftest/selftest.h"

#include <inttypes.h>

#define PROGRESS_INTERVAL SECOND
#define QUERY_INTERVAL (10 * MILLISECOND)

/* Of all clients together, in one step. */
struct totals {
    uint64_t requests;
    uint64_t errors;
    double seconds;
    double rate;
    bool running;
};

struct run {
    struct plan plan;
    struct console console;
    const struct step *step;
    json_t *rows;
    bool had_errors;

    /* Only the order is used unless this process is the client. */
    struct test test;
    struct buffers buffers;
    struct client client;
    struct record record;
};

static bool is_local(const struct run *run)
{
    return run->plan.clients.count == 0;
}

static int ask_batch(struct run *run, enum selftest_action action, bool force)
{
    struct selftest_message request = {
        .service = SELFTEST_BATCH,
        .batch = run->test.order.batch,
        .action = action,
        .force = force,
    };
    return console_ask(&run->console, ROLE_CLIENT, request);
}

static uint32_t errors_of(const struct member *member)
{
    return member->last.brw_errors + member->last.ping_errors - member->earlier_errors;
}

/* Reads every node's counters, which also keeps its session alive. They wrap, so we add them up. */
static int sample(struct run *run, bool measured)
{
    struct console *console = &run->console;
    int status =
        console_ask(console, ROLE_ANY, (struct selftest_message){.service = SELFTEST_STAT});
    for (uint32_t i = 0; i < console->member_count && !status; i++) {
        struct member *member = &console->members[i];
        const struct selftest_counters *counters = &member->call.reply.counters;
        if (measured) {
            member->requests += counters->requests_sent - member->last.requests_sent;
            member->milliseconds += counters->milliseconds - member->last.milliseconds;
        }
        member->last = *counters;
    }
    return status;
}

static struct totals add_up(const struct run *run)
{
    struct totals totals = {0};
    if (is_local(run)) {
        totals.requests = run->record.times.total;
        totals.errors = run->test.errors;
        totals.seconds = (double)(run->record.last_end - run->record.first_start) / 1e9;
        totals.rate = totals.seconds > 0 ? (double)totals.requests / totals.seconds : 0;
        totals.running = run->test.running;
    }
    for (uint32_t i = 0; i < run->console.member_count; i++) {
        const struct member *member = &run->console.members[i];
        if (!(member->roles & ROLE_CLIENT))
            continue;
        uint64_t requests = member->requests - MIN(member->requests, errors_of(member));
        double seconds = (double)member->milliseconds / 1e3;
        totals.requests += requests;
        totals.errors += errors_of(member);
        totals.seconds += seconds / run->plan.clients.count;
        totals.rate += seconds > 0 ? (double)requests / seconds : 0;
        totals.running |= member->last.running_batches != 0;
    }
    return totals;
}

static double mib_per_second(const struct run *run, const struct totals *totals)
{
    return totals->rate * run->step->bulk.length / (1 << 20);
}

static void show_progress(const struct run *run, const struct totals *totals)
{
    char size[16] = "";
    char bandwidth[48] = "";
    if (run->step->service == SELFTEST_BRW) {
        snprintf(size, sizeof size, " %u", run->step->bulk.length);
        snprintf(bandwidth, sizeof bandwidth, ", %.1f MiB/s", mib_per_second(run, totals));
    }
    fprintf(stderr, "[%" PRIu64 "/%u] %s%s: %.1f s, %.0f requests/s%s, %" PRIu64 " errors\n",
            run->test.order.batch, run->plan.step_count, run->step->name, size, totals->seconds,
            totals->rate, bandwidth, totals->errors);
}

/* No client hears of a test before every server has it. */
static int add_tests(struct run *run)
{
    const struct plan *plan = &run->plan;
    struct selftest_message *order = &run->test.order;
    *order = (struct selftest_message){
        .service = SELFTEST_ADD_TEST,
        .features = SELFTEST_BYTE_LENGTHS,
        .session = run->console.session,
        .batch = run->step - plan->steps + 1,
        .test_service = run->step->service,
        .loop = plan->concurrency * MAX(plan->clients.count, 1), /* how many may come at once */
        .concurrency = plan->concurrency,
        .stop_on_error = true,
        .bulk = run->step->bulk,
    };
    if (console_ask(&run->console, ROLE_SERVER, *order))
        return EXIT_FAILURE;
    order->is_client = true;
    order->loop = SELFTEST_FOREVER;
    order->destination_count = plan->servers.count;
    return console_ask(&run->console, ROLE_CLIENT, *order);
}

static void poll_for(struct endpoint *endpoint, uint64_t duration)
{
    uint64_t end = endpoint->now + duration;
    while (endpoint->now < end && !endpoint->status)
        endpoint_poll(endpoint);
}

/* These two return once requests flow, so that making connections takes none of the test's time. */
static int start_local_client(struct run *run)
{
    struct endpoint *endpoint = &run->console.endpoint;
    memset(&run->record, 0, sizeof run->record);
    run->test.errors = 0;
    client_start(&run->client, &run->test);
    while (run->test.running && !run->record.times.total && !endpoint->status)
        endpoint_poll(endpoint);
    return endpoint->status;
}

static bool clients_are_under_way(const struct console *console)
{
    for (uint32_t i = 0; i < console->member_count; i++) {
        const struct member *member = &console->members[i];
        if (member->roles & ROLE_CLIENT && member->last.running_batches && !member->requests)
            return false;
    }
    return true;
}

static void restart_counting(struct console *console)
{
    for (uint32_t i = 0; i < console->member_count; i++)
        console->members[i].requests = console->members[i].milliseconds = 0;
}

static int start_remote_clients(struct run *run)
{
    struct console *console = &run->console;
    uint64_t deadline = console->endpoint.now + run->plan.timeout_ms * MILLISECOND;
    for (uint32_t i = 0; i < console->member_count; i++)
        console->members[i].earlier_errors += errors_of(&console->members[i]);
    restart_counting(console);
    if (sample(run, false) || ask_batch(run, SELFTEST_RUN, false))
        return EXIT_FAILURE;
    do {
        poll_for(&console->endpoint, QUERY_INTERVAL);
        if (sample(run, true))
            return EXIT_FAILURE;
    } while (!clients_are_under_way(console) && console->endpoint.now < deadline &&
             !console_interrupted());
    restart_counting(console);
    return EXIT_SUCCESS;
}

static int watch_clients(struct run *run)
{
    struct endpoint *endpoint = &run->console.endpoint;
    uint64_t end = endpoint->now + run->plan.run_ms * MILLISECOND;
    for (;;) {
        uint64_t next = MIN(end, endpoint->now + PROGRESS_INTERVAL);
        while (endpoint->now < next && !endpoint->status && !console_interrupted())
            endpoint_poll(endpoint);
        if (sample(run, true))
            return EXIT_FAILURE;
        struct totals totals = add_up(run);
        show_progress(run, &totals);
        if (endpoint->now >= end || !totals.running || console_interrupted())
            return EXIT_SUCCESS;
    }
}

static const struct member *find_busy_client(const struct console *console)
{
    for (uint32_t i = 0; i < console->member_count; i++) {
        const struct member *member = &console->members[i];
        if (member->roles & ROLE_CLIENT && !member->failed && member->call.reply.active)
            return member;
    }
    return NULL;
}

static int stop_remote_clients(struct run *run, bool force)
{
    struct endpoint *endpoint = &run->console.endpoint;
    int status = ask_batch(run, SELFTEST_STOP, force);
    uint64_t deadline = endpoint->now + run->plan.timeout_ms * MILLISECOND;
    while (!endpoint->status) {
        status |= ask_batch(run, SELFTEST_QUERY, false);
        const struct member *busy = find_busy_client(&run->console);
        if (!busy)
            return status;
        if (endpoint->now >= deadline)
            return FAILURE("%s still waits for a server; check that it can reach them all, or "
                           "raise --timeout",
                           small_nid_text(busy->nid).text);
        poll_for(endpoint, QUERY_INTERVAL);
    }
    return EXIT_FAILURE;
}

/* Gently unless something has failed, since a kernel logs each RPC that is cut off. */
static int stop_clients(struct run *run, bool force)
{
    struct endpoint *endpoint = &run->console.endpoint;
    if (!is_local(run))
        return stop_remote_clients(run, force);
    client_stop(&run->client, &run->test, force ? STOP_AT_ONCE : STOP_GENTLY);
    while (run->test.running && !endpoint->status)
        endpoint_poll(endpoint);
    return endpoint->status;
}

static void explain_errors(const struct run *run)
{
    if (run->test.errors)
        complain("a %s test with %s failed: %s", run->step->name,
                 small_nid_text(run->record.failed_nid).text, run->record.cause);
    for (uint32_t i = 0; i < run->console.member_count; i++) {
        const struct member *member = &run->console.members[i];
        if (member->roles & ROLE_CLIENT && errors_of(member))
            complain("%s counted %u errors in a %s test; for the cause, see its kernel's log or "
                     "run 'efalnetctl selftest' there",
                     small_nid_text(member->nid).text, errors_of(member), run->step->name);
    }
}

static void add_latency(const struct run *run, const struct totals *totals, json_t *row)
{
    const struct record *record = &run->record;
    if (totals->rate <= 0)
        return;
    if (is_local(run)) {
        json_object_set_new(row, "mean_us",
                            json_real((double)record->total_time / (double)totals->requests / 1e3));
        json_object_set_new(row, "p50_us",
                            json_real((double)histogram_percentile(&record->times, 50) / 1e3));
        json_object_set_new(row, "p99_us",
                            json_real((double)histogram_percentile(&record->times, 99) / 1e3));
    } else if (totals->errors == 0) {
        /* Little's law. It needs the number in flight, which falls with each error. */
        double in_flight = test_units(&run->test.order) * run->plan.clients.count;
        json_object_set_new(row, "mean_us", json_real(in_flight / totals->rate * 1e6));
    }
}

static int add_row(struct run *run)
{
    struct totals totals = add_up(run);
    bool bulk = run->step->service == SELFTEST_BRW;
    /* clang-format off */
    json_t *row = json_pack("{s:s, s:o*, s:s*, s:i, s:f, s:I, s:I, s:f, s:o*}",
                            "test", run->step->name,
                            "size", bulk ? json_integer(run->step->bulk.length) : NULL,
                            "check", bulk ? run->plan.check : NULL,
                            "concurrency", (int)run->plan.concurrency,
                            "seconds", totals.seconds,
                            "requests", (json_int_t)totals.requests,
                            "errors", (json_int_t)totals.errors,
                            "requests_per_second", totals.rate,
                            "mib_per_second", bulk ? json_real(mib_per_second(run, &totals)) : NULL);
    /* clang-format on */
    add_latency(run, &totals, row);
    explain_errors(run);
    if (!totals.requests && !totals.errors && !console_interrupted())
        complain("no request of a %s test was made in the time; raise --seconds", run->step->name);
    run->had_errors |= totals.errors || !totals.requests;
    return json_array_append_new(run->rows, row) ? FAILURE("out of memory") : EXIT_SUCCESS;
}

static int run_step(struct run *run)
{
    if (add_tests(run))
        return EXIT_FAILURE;
    bool failed =
        (is_local(run) ? start_local_client(run) : start_remote_clients(run)) || watch_clients(run);
    /* The last sample is for the errors of the requests that were still in flight. */
    if (stop_clients(run, failed) || failed || sample(run, false))
        return EXIT_FAILURE;
    return add_row(run);
}

static int open_local_client(struct run *run)
{
    const struct plan *plan = &run->plan;
    struct endpoint *endpoint = &run->console.endpoint;
    bool checks_reads = false;
    for (const struct step *step = plan->steps; step < plan->steps + plan->step_count; step++)
        checks_reads |= step->bulk.direction == SELFTEST_READ && pattern_is_checked(&step->bulk);
    for (uint32_t i = 0; i < plan->servers.count; i++)
        run->test.destinations[i] =
            (struct selftest_destination){plan->servers.nids[i], SELFTEST_PID};
    run->test.record = &run->record;
    if (checks_reads && buffers_open(&run->buffers, endpoint))
        return EXIT_FAILURE;
    return client_open(&run->client, endpoint, &run->buffers,
                       plan->servers.count * plan->concurrency);
}

static int print_rows(const struct session *session, json_t *rows)
{
    static const struct column columns[] = {
        {"TEST", "test"},
        {"SIZE", "size"},
        {"REQUESTS/S", "requests_per_second"},
        {"MIB/S", "mib_per_second"},
        {"MEAN-US", "mean_us"},
        {"P50-US", "p50_us"},
        {"P99-US", "p99_us"},
        {"ERRORS", "errors"},
    };
    if (session->arguments.given & WITH(JSON))
        return output_tree(session, json_pack("{s:O}", "selftest", rows), INDENT_NARROW);
    return table_print(columns, ARRAY_LENGTH(columns), rows);
}

static int run_plan(struct run *run, struct session *session)
{
    const struct plan *plan = &run->plan;
    int status = console_open(&run->console, session, plan);
    if (!status && is_local(run))
        status = open_local_client(run);
    for (uint32_t i = 0; i < plan->step_count && !status && !console_interrupted(); i++) {
        run->step = &plan->steps[i];
        status = run_step(run);
    }
    status |= console_close(&run->console);
    if (json_array_size(run->rows))
        status |= print_rows(session, run->rows);
    if (console_interrupted())
        return FAILURE("interrupted");
    return run->had_errors ? EXIT_FAILURE : status;
}

int selftest_measure(struct session *session)
{
    struct run *run = calloc(1, sizeof *run);
    if (!run)
        return FAILURE("out of memory");
    run->rows = json_array();
    int status = plan_read(&run->plan, &session->arguments);
    if (!status)
        status = run_plan(run, session);
    client_close(&run->client);
    json_decref(run->rows);
    free(run);
    return status;
}
