/* The virtual clock and its agenda, the one source of chance, the trace, and how a run fails. */
#pragma once

#include "base/common.h"
#include "base/random.h"

#include <stdio.h>

#define SIM_START (1000 * SECOND) /* on the clock, when a run begins */

/* What the runs have met, so that a scenario that has gone tame is noticed. */
enum tally {
    TALLY_SUCCESSES,
    TALLY_FAILURES,
    TALLY_TIME_OUTS,
    TALLY_FRAMES,
    TALLY_READS,
    TALLY_OVERTAKEN,
    TALLY_BOUNCES,
    TALLY_DEVICE_ERRORS,
    TALLY_STRAGGLERS,
    TALLY_REVOCATIONS,
    TALLY_RESTARTS,
    TALLY_KILLS,
    TALLY_DELETIONS,
    TALLY_FORGOTTEN,
    TALLY_FAULT_RULES,
    TALLY_CONNECTIONS,
    TALLY_SEGMENTS,
    TALLY_FULL_WINDOWS,
    TALLY_RESETS,
    TALLY_WRITES,
    TALLY_FORWARDED,
    TALLY_BUFFER_WAITS,
    TALLY_RING_EVENTS,
    TALLIES,
};

struct simulation {
    uint64_t seed;
    nanos now;
    struct random random;
    FILE *trace; /* NULL for none */
    uint64_t tallies[TALLIES];
};

extern struct simulation sim;
extern const char *const tally_names[TALLIES];

void sim_begin(uint64_t seed);

/* Makes a crash, a sanitizer's report and an endless loop name the seed too. */
void sim_catch_crashes(void);

/* Prints the seed and the cause, and ends the process. */
_Noreturn void sim_fail(const char *format, ...) PRINTF_LIKE(1);
void sim_trace(const char *format, ...) PRINTF_LIKE(1);

#define CHECK(condition, ...) ((condition) ? (void)0 : sim_fail(__VA_ARGS__))

/* Its arguments must draw nothing, or tracing would change the run. */
#define TRACE(...) (sim.trace ? sim_trace(__VA_ARGS__) : (void)0)

/* Things that are due at the same time run in the order of these calls. */
void sim_after(nanos delay, void (*run)(void *), void *argument);

/* NEVER if the agenda is empty. */
nanos sim_next_due(void);
void sim_run_next(void);

/* From 0 to `count` - 1. */
static inline uint32_t draw(uint32_t count)
{
    return (uint32_t)((random_next(&sim.random) >> 32) * count >> 32);
}

/* Never with 0. */
static inline bool one_in(uint32_t count)
{
    return count && draw(count) == 0;
}

/* Each order of magnitude is about as likely as another. `least` is not 0. */
static inline nanos draw_time(nanos least, nanos most)
{
    nanos base = least << draw((uint32_t)(64 - __builtin_clzll(most / least)));
    nanos time = base + random_next(&sim.random) % base;

    return MIN(time, most);
}

#define DRAW_FROM(...) \
    ((const uint32_t[]){__VA_ARGS__}[draw(ARRAY_LENGTH(((const uint32_t[]){__VA_ARGS__})))])
