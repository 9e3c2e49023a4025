/* selftest NID...: runs each step of the plan as a batch. */
#include "selftest/pattern.h"
#include "selftest/run.h"
#include "selftest/selftest.h"

#define PROGRESS_INTERVAL SECOND
#define QUERY_INTERVAL (10 * MILLISECOND)

static int ask_batch(struct run *run, enum selftest_action action, bool force)
{
    struct selftest_message request = {
        .service = SELFTEST_BATCH,
        .batch = run->test.spec.batch,
        .action = action,
        .force = force,
    };
    return console_ask(&run->console, ROLE_CLIENT, request);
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

/* Adds the test to all servers before any client. */
static int add_tests(struct run *run)
{
    const struct plan *plan = &run->plan;
    struct selftest_message *spec = &run->test.spec;
    *spec = (struct selftest_message){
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
    if (console_ask(&run->console, ROLE_SERVER, *spec))
        return EXIT_FAILURE;
    spec->is_client = true;
    spec->loop = SELFTEST_FOREVER;
    spec->destination_count = plan->servers.count;
    return console_ask(&run->console, ROLE_CLIENT, *spec);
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
        console->members[i].earlier_errors += member_errors(&console->members[i]);
    restart_counting(console);
    if (sample(run, false) || ask_batch(run, SELFTEST_RUN, false))
        return EXIT_FAILURE;
    do {
        poll_for(&console->endpoint, QUERY_INTERVAL);
        if (sample(run, true))
            return EXIT_FAILURE;
    } while (!clients_are_under_way(console) && console->endpoint.now < deadline &&
             !stop_requested());
    restart_counting(console);
    return EXIT_SUCCESS;
}

static bool any_client_runs(const struct run *run)
{
    for (uint32_t i = 0; i < run->console.member_count; i++) {
        const struct member *member = &run->console.members[i];
        if (member->roles & ROLE_CLIENT && member->last.running_batches)
            return true;
    }
    return run->test.running != 0;
}

static int watch_clients(struct run *run)
{
    struct endpoint *endpoint = &run->console.endpoint;
    uint64_t end = endpoint->now + run->plan.run_ms * MILLISECOND;
    for (;;) {
        uint64_t next = MIN(end, endpoint->now + PROGRESS_INTERVAL);
        while (endpoint->now < next && !endpoint->status && !stop_requested())
            endpoint_poll(endpoint);
        if (sample(run, true))
            return EXIT_FAILURE;
        results_show_progress(run);
        if (endpoint->now >= end || !any_client_runs(run) || stop_requested())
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

/* Drains unless something has failed, because a kernel logs each aborted RPC. */
static int stop_clients(struct run *run, bool force)
{
    struct endpoint *endpoint = &run->console.endpoint;
    if (!run_is_local(run))
        return stop_remote_clients(run, force);
    client_stop(&run->client, &run->test, force ? STOP_ABORT : STOP_DRAIN);
    while (run->test.running && !endpoint->status)
        endpoint_poll(endpoint);
    return endpoint->status;
}

static int run_step(struct run *run)
{
    if (add_tests(run))
        return EXIT_FAILURE;
    bool failed = (run_is_local(run) ? start_local_client(run) : start_remote_clients(run)) ||
                  watch_clients(run);
    /* The last sample is for the errors of the requests that were still in flight. */
    if (stop_clients(run, failed) || failed || sample(run, false))
        return EXIT_FAILURE;
    return results_add_row(run);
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

static int run_plan(struct run *run, struct session *session)
{
    const struct plan *plan = &run->plan;
    int status = console_open(&run->console, session, plan);
    if (!status && run_is_local(run))
        status = open_local_client(run);
    for (uint32_t i = 0; i < plan->step_count && !status && !stop_requested(); i++) {
        run->step = &plan->steps[i];
        status = run_step(run);
    }
    status |= console_close(&run->console);
    if (json_array_size(run->rows))
        status |= results_print(session, run->rows);
    if (stop_requested())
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
