/*
 * Decides how a thread waits. Busy polling is quickest, unless the work has to come from a thread
 * that needs this core; a yield lets that run. On a core shared with a busy program, a yield loses
 * a whole time slice, whereas a sleeping thread is woken at once. libefalnet uses this too.
 */
#pragma once

#include "base/common.h"

#define CONTENTION_SLOW_YIELD (500 * MICROSECOND)
#define CONTENTION_PAUSE_MAX (128 * MILLISECOND)
#define CONTENTION_BUSY_POLL (50 * MICROSECOND) /* longer than a round trip on a fast network */
#define CONTENTION_SKIPS_MAX 2048U

/* Starts zeroed. */
struct contention {
    nanos until;
    nanos pause;
    nanos busy_poll_until; /* 0 before this wait's busy poll, and NEVER after it */
    uint32_t skips;        /* waits that are yet to go without one */
    uint32_t next_skips;
};

/* Whether to poll without a yield. Each busy poll that finds nothing makes the next ones rarer. */
static inline bool contention_allows_busy_poll(struct contention *contention, nanos now)
{
    if (contention->busy_poll_until == NEVER)
        return false;
    if (!contention->busy_poll_until && !contention->skips)
        contention->busy_poll_until = now + CONTENTION_BUSY_POLL;
    if (now < contention->busy_poll_until)
        return true;
    if (contention->skips)
        contention->skips--;
    else
        contention->skips = contention->next_skips =
            MIN(2 * contention->next_skips + 1, CONTENTION_SKIPS_MAX);
    contention->busy_poll_until = NEVER;
    return false;
}

static inline void contention_end_wait(struct contention *contention)
{
    if (contention->busy_poll_until && contention->busy_poll_until != NEVER)
        contention->next_skips -= (contention->next_skips + 15) / 16;
    contention->busy_poll_until = 0;
}

static inline bool contention_forbids_spinning(const struct contention *contention, nanos now)
{
    return now < contention->until;
}

/* A slow yield pauses spinning. Another one right after the pause doubles the pause. */
static inline void contention_note_yield(struct contention *contention, nanos before, nanos after)
{
    if (after - before < CONTENTION_SLOW_YIELD)
        return;
    bool repeated = before < contention->until + (after - before);

    contention->pause =
        repeated ? MIN(2 * contention->pause, CONTENTION_PAUSE_MAX) : CONTENTION_SLOW_YIELD;
    contention->until = after + contention->pause;
}
