/* What a run has counted: as progress, and as a row for each step. */
#include "selftest/run.h"

#include <inttypes.h>

/* Of all clients together, in one step. */
struct totals {
    uint64_t requests;
    uint64_t errors;
    double seconds;
    double rate;
};

static struct totals add_up(const struct run *run)
{
    struct totals totals = {0};
    if (run_is_local(run)) {
        totals.requests = run->record.times.total;
        totals.errors = run->test.errors;
        totals.seconds = (double)(run->record.last_end - run->record.first_start) / 1e9;
        totals.rate = totals.seconds > 0 ? (double)totals.requests / totals.seconds : 0;
    }
    for (uint32_t i = 0; i < run->console.member_count; i++) {
        const struct member *member = &run->console.members[i];
        if (!(member->roles & ROLE_CLIENT))
            continue;
        uint64_t requests = member->requests - MIN(member->requests, member_errors(member));
        double seconds = (double)member->milliseconds / 1e3;
        totals.requests += requests;
        totals.errors += member_errors(member);
        totals.seconds += seconds / run->plan.clients.count;
        totals.rate += seconds > 0 ? (double)requests / seconds : 0;
    }
    return totals;
}

static double mib_per_second(const struct run *run, const struct totals *totals)
{
    return totals->rate * run->step->bulk.length / (1 << 20);
}

void results_show_progress(const struct run *run)
{
    const struct totals totals = add_up(run);
    char size[16] = "";
    char bandwidth[48] = "";
    if (run->step->service == SELFTEST_BRW) {
        snprintf(size, sizeof size, " %u", run->step->bulk.length);
        snprintf(bandwidth, sizeof bandwidth, ", %.1f MiB/s", mib_per_second(run, &totals));
    }
    fprintf(stderr, "[%" PRIu64 "/%u] %s%s: %.1f s, %.0f requests/s%s, %" PRIu64 " errors\n",
            run->test.spec.batch, run->plan.step_count, run->step->name, size, totals.seconds,
            totals.rate, bandwidth, totals.errors);
}

static void explain_errors(const struct run *run)
{
    if (run->test.errors)
        complain("a %s test with %s failed: %s", run->step->name,
                 small_nid_text(run->record.failed_nid).text, run->record.cause);
    for (uint32_t i = 0; i < run->console.member_count; i++) {
        const struct member *member = &run->console.members[i];
        if (member->roles & ROLE_CLIENT && member_errors(member))
            complain("%s counted %u errors in a %s test; for the cause, see its kernel's log or "
                     "run 'efalnetctl selftest' there",
                     small_nid_text(member->nid).text, member_errors(member), run->step->name);
    }
}

static void add_latency(const struct run *run, const struct totals *totals, json_t *row)
{
    const struct record *record = &run->record;
    if (totals->rate <= 0)
        return;
    if (run_is_local(run)) {
        json_object_set_new(row, "mean_us",
                            json_real((double)record->total_time / (double)totals->requests / 1e3));
        json_object_set_new(row, "p50_us",
                            json_real((double)histogram_percentile(&record->times, 50) / 1e3));
        json_object_set_new(row, "p99_us",
                            json_real((double)histogram_percentile(&record->times, 99) / 1e3));
    } else if (totals->errors == 0) {
        /* Little's law. It needs the number in flight, which falls with each error. */
        double in_flight = test_units(&run->test.spec) * run->plan.clients.count;
        json_object_set_new(row, "mean_us", json_real(in_flight / totals->rate * 1e6));
    }
}

int results_add_row(struct run *run)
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
    if (!totals.requests && !totals.errors && !stop_requested())
        complain("no request of a %s test was made in the time; raise --seconds", run->step->name);
    run->had_errors |= totals.errors || !totals.requests;
    return json_array_append_new(run->rows, row) ? FAILURE("out of memory") : EXIT_SUCCESS;
}

int results_print(const struct session *session, json_t *rows)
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
