/*
 * Rounds of checked traffic and disruptions, for SOAK_SECONDS in all. SOAK_SEED picks the messages
 * and disruptions, but not their timing. After each round, the daemon that is never killed is
 * measured.
 */
#include "disruption.h"
#include "usage.h"

#include "base/common.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define DEFAULT_SECONDS 6
#define LONGEST_ROUND_SECONDS 20

/* Receive buffers are touched for the first time until about then. */
#define WARM_SECONDS 120

/* The daemon frees a slab that has been idle for 5 s. */
#define SLABS_FREED_SECONDS 6

/* The last two keep the mark of the busiest moment so far, and a spare stack has 8 MiB. */
#define HEAP_TOLERANCE_KIB 512
#define MAPPED_TOLERANCE_KIB 12288
#define RESIDENT_TOLERANCE_KIB 8192

/* The least work that makes a soak: a tenth or less of what an idle machine does. */
static const struct {
    const char *name;
    uint64_t per_minute;
} tallies[TALLY_KINDS] = {
    [TALLY_STARTED] = {"operations and entries", 5000},
    [TALLY_SUCCEEDED] = {"  succeeded", 3000},
    [TALLY_FAILED] = {"  failed", 300},
    [TALLY_UNLINKED] = {"  were entries that ended idle", 100},
    [TALLY_SHUT_DOWN] = {"  ended with their daemon", 100},
    [TALLY_TIMED_OUT] = {"timed out", 100},
    [TALLY_CANCELED] = {"cancelled", 20},
    [TALLY_OVER_EFA] = {"answered over EFA", 600},
    [TALLY_OVER_TCP] = {"answered over TCP", 300},
    [TALLY_ROUTED] = {"answered through the router", 100},
    [TALLY_BYTES] = {"bytes delivered and checked", 60 << 20},
};

/* Of each kind. */
#define DISRUPTIONS_PER_MINUTE 3
#define STRIKES_PER_MINUTE 30

struct soak {
    struct cluster cluster;
    struct disruptions disruptions;
    int64_t seconds; /* of traffic, by the end of this round */
    struct usage first;
    int64_t warm_resident_kib;
};

static int64_t parameter(const char *name, int64_t fallback)
{
    const char *text = getenv(name);
    char *end;

    if (!text)
        return fallback;
    int64_t value = strtoll(text, &end, 10);

    cr_assert(value > 0 && !*end, "%s must be a whole number above 0", name);
    return value;
}

static bool is_too_few(const struct soak *soak, uint64_t count, uint64_t per_minute)
{
    return count * 60 < per_minute * soak->seconds;
}

/* What there has been too little of, or NULL. */
static const char *shortfall(const struct soak *soak)
{
    for (enum tally kind = 0; kind < TALLY_KINDS; kind++)
        if (is_too_few(soak, cluster_tally(&soak->cluster, kind), tallies[kind].per_minute))
            return tallies[kind].name;
    for (enum disruption_kind kind = 0; kind < DISRUPTION_KINDS; kind++)
        if (is_too_few(soak, soak->disruptions.counts[kind], DISRUPTIONS_PER_MINUTE))
            return disruption_name(kind);
    for (enum fault_kind kind = 0; kind < FAULT_KINDS; kind++)
        if (is_too_few(soak, soak->disruptions.faults.struck[kind], STRIKES_PER_MINUTE))
            return fault_name(kind);
    return NULL;
}

/* A loaded machine gets more time, and the rules that its few steps have not drawn. */
static void run_traffic(struct soak *soak, int64_t seconds)
{
    int64_t end = clock_ms() + seconds * 1000;

    soak->seconds += seconds;
    cluster_rest(&soak->cluster, 0);
    while (clock_ms() < end)
        disruptions_step(&soak->disruptions);
    for (const char *lack; (lack = shortfall(soak)); disruptions_step(&soak->disruptions)) {
        cr_assert_lt(clock_ms(), end + PATIENCE_MS, "too little work: %s", lack);
        for (enum fault_kind kind = 0; kind < FAULT_KINDS; kind++)
            if (lack == fault_name(kind))
                faults_begin_all(&soak->disruptions.faults, kind);
    }
    disruptions_end_all(&soak->disruptions);
}

/*
 * With no peer, and only the interfaces that it has had from the start, the steady node is in the
 * same state after every round.
 */
static void isolate(struct cluster *cluster)
{
    for (unsigned node = STEADY + 1; node < NODES; node++)
        cluster_kill_daemon(cluster, node, SIGTERM);
    cluster_change_net(cluster, STEADY, "del", SECOND_TCP);
    cluster_change_net(cluster, STEADY, "del", SECOND_EFA);
}

static void rejoin(struct cluster *cluster)
{
    cluster_change_net(cluster, STEADY, "add", SECOND_TCP);
    cluster_change_net(cluster, STEADY, "add", SECOND_EFA);
    for (unsigned node = STEADY + 1; node < NODES; node++)
        cluster_start_daemon(cluster, node);
}

/* What there is too much of, or NULL. */
static const char *excess(const struct soak *soak, struct usage usage)
{
    if (usage.descriptors > soak->first.descriptors)
        return "descriptors";
    if (usage.shared_mappings > soak->first.shared_mappings)
        return "shared mappings";
    if (usage.messages > 0)
        return "messages";
    if (!MEMORY_IS_MEASURABLE)
        return NULL;
    if (usage.heap_kib > soak->first.heap_kib + HEAP_TOLERANCE_KIB)
        return "heap";
    if (usage.mapped_kib > soak->first.mapped_kib + MAPPED_TOLERANCE_KIB)
        return "private mappings";
    if (soak->warm_resident_kib &&
        usage.resident_kib > soak->warm_resident_kib + RESIDENT_TOLERANCE_KIB)
        return "resident memory";
    return NULL;
}

static void print_usage(const struct soak *soak, struct usage usage)
{
    fprintf(stderr,
            "%7" PRId64 " %10" PRIu64 " %11" PRId64 " %8" PRId64 " %8" PRId64 " %8" PRId64
            " %10" PRId64 " %12" PRId64 "\n",
            soak->seconds, cluster_tally(&soak->cluster, TALLY_SUCCEEDED), usage.descriptors,
            usage.shared_mappings, usage.messages, usage.heap_kib, usage.mapped_kib,
            usage.resident_kib);
}

/* The daemon frees some things a moment after their end, but a leak stays. */
static void check_usage(struct soak *soak)
{
    struct cluster *cluster = &soak->cluster;
    int64_t until = clock_ms() + PATIENCE_MS;
    struct usage usage = usage_of(cluster);

    for (; excess(soak, usage) && clock_ms() < until; usage = usage_of(cluster))
        usleep(2 * BEAT_MS * 1000);
    print_usage(soak, usage);
    cr_assert_null(excess(soak, usage), "the daemon leaks %s", excess(soak, usage));
    if (!soak->warm_resident_kib && soak->seconds >= WARM_SECONDS)
        soak->warm_resident_kib = usage.resident_kib;
}

/* The least of several looks, as a recovery ping or a closing connection holds a little more. */
static struct usage usage_at_rest(struct cluster *cluster)
{
    if (MEMORY_IS_MEASURABLE)
        sleep(SLABS_FREED_SECONDS); /* or they would hide a leak of their size */
    struct usage least = usage_of(cluster);

    for (unsigned i = 0; i < 4; i++) {
        usleep(BEAT_MS * 1000);
        struct usage usage = usage_of(cluster);

        least.descriptors = MIN(least.descriptors, usage.descriptors);
        least.shared_mappings = MIN(least.shared_mappings, usage.shared_mappings);
        least.heap_kib = MIN(least.heap_kib, usage.heap_kib);
        least.mapped_kib = MIN(least.mapped_kib, usage.mapped_kib);
    }
    return least;
}

static void run_round(struct soak *soak, unsigned round, int64_t seconds)
{
    if (round > 1)
        rejoin(&soak->cluster);
    run_traffic(soak, seconds);
    cluster_rest(&soak->cluster, round);
    cluster_await_healing(&soak->cluster);
    isolate(&soak->cluster);
    if (round == 1)
        soak->first = usage_at_rest(&soak->cluster);
    check_usage(soak);
}

static void print_work(const struct soak *soak)
{
    uint64_t unended = cluster_tally(&soak->cluster, TALLY_STARTED);

    for (enum tally kind = 0; kind < TALLY_KINDS; kind++) {
        uint64_t count = cluster_tally(&soak->cluster, kind);

        fprintf(stderr, "%14" PRIu64 " %s\n", count, tallies[kind].name);
        if (kind > TALLY_STARTED && kind <= TALLY_SHUT_DOWN)
            unended -= count;
        if (kind == TALLY_SHUT_DOWN)
            fprintf(stderr, "%14" PRIu64 "   were open when their client was killed\n", unended);
    }
    for (enum disruption_kind kind = 0; kind < DISRUPTION_KINDS; kind++)
        fprintf(stderr, "%14" PRIu64 " %s\n", soak->disruptions.counts[kind],
                disruption_name(kind));
    for (enum fault_kind kind = 0; kind < FAULT_KINDS; kind++)
        fprintf(stderr, "%14" PRIu64 " %s\n", soak->disruptions.faults.struck[kind],
                fault_name(kind));
}

Test(soak, keeps_the_promise_and_leaks_nothing, .fini = daemons_stop)
{
    static struct soak soak;
    int64_t seconds = parameter("SOAK_SECONDS", DEFAULT_SECONDS);
    int64_t seed = parameter("SOAK_SEED", 1);
    int64_t round_seconds = MIN((seconds + 1) / 2, LONGEST_ROUND_SECONDS);

    cluster_start(&soak.cluster, seed);
    disruptions_init(&soak.disruptions, &soak.cluster);
    fprintf(stderr, "SOAK_SECONDS=%" PRId64 " SOAK_SEED=%" PRId64 "\n", seconds, seed);
    fprintf(stderr,
            "SECONDS  SUCCEEDED DESCRIPTORS MAPPINGS MESSAGES HEAP-KIB MAPPED-KIB RESIDENT-KIB\n");
    for (unsigned round = 1; round <= 2 || soak.seconds < seconds; round++)
        run_round(&soak, round, round_seconds);
    cluster_stop(&soak.cluster);
    print_work(&soak);
}
