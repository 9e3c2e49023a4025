/*
 * Decides how a thread waits. Busy polling is quickest, unless the work has to come from a thread
 * that needs this core; a yield lets that run. On a core shared with a busy program, a yield loses
 * a whole time slice, whereas a sleeping thread is woken at once. libefalnet uses this too.
 */
#pragma once

#include "base/clock.h"

#include <sched.h>

#define CONTENTION_SWITCH (3 * MICROSECOND) /* a quicker yield has run no other thread */
#define CONTENTION_SLOW_YIELD (500 * MICROSECOND)
#define CONTENTION_PAUSE_MAX (128 * MILLISECOND)
#define CONTENTION_BUSY_POLL (12 * MICROSECOND) /* about ten times the cost of a yield */

/* Linux may ignore a yield, if the other thread has had more than its share of the core. */
#define CONTENTION_YIELD_TRIES 4U

/* Starts zeroed. */
struct contention {
    nanos until;
    nanos pause;
    nanos busy_poll; /* for how long this wait last polled without a yield, or 0 */
    nanos busy_poll_until;
    unsigned tries_left; /* the core counts as shared until so many more yields run nobody */
    bool owes_yield;     /* another thread probably needs this core now */
};

/* Work has left for another core, so a thread that shares this one may run in the meantime. */
static inline void contention_yield_if_shared(struct contention *contention)
{
    contention->owes_yield |= contention->tries_left != 0;
}

/* Whether to yield before the next poll. In one wait, each yield is twice as far from the last. */
static inline bool contention_wants_yield(struct contention *contention, nanos now)
{
    if (contention->owes_yield)
        return true;
    if (!contention->busy_poll_until) {
        contention->busy_poll = MAX(2 * contention->busy_poll, CONTENTION_BUSY_POLL);
        contention->busy_poll_until = now + contention->busy_poll;
    }
    return now >= contention->busy_poll_until;
}

static inline void contention_end_wait(struct contention *contention)
{
    contention->busy_poll = contention->busy_poll_until = 0;
}

static inline bool contention_forbids_spinning(const struct contention *contention, nanos now)
{
    return now < contention->until;
}

/* A slow yield pauses spinning. Another one right after the pause doubles the pause. */
static inline void contention_pause(struct contention *contention, nanos before, nanos after)
{
    bool repeated = before < contention->until + (after - before);

    contention->pause =
        repeated ? MIN(2 * contention->pause, CONTENTION_PAUSE_MAX) : CONTENTION_SLOW_YIELD;
    contention->until = after + contention->pause;
}

static inline void contention_note_yield(struct contention *contention, nanos before, nanos after)
{
    bool switched = after - before >= CONTENTION_SWITCH;

    if (contention->owes_yield)
        contention->busy_poll = 0;
    contention->busy_poll_until = 0;
    if (switched)
        contention->tries_left = CONTENTION_YIELD_TRIES;
    else if (contention->tries_left)
        contention->tries_left--;
    contention->owes_yield &= !switched && contention->tries_left;
    if (after - before >= CONTENTION_SLOW_YIELD)
        contention_pause(contention, before, after);
}

/* Returns the time afterwards. */
static inline nanos contention_yield(struct contention *contention)
{
    nanos before = monotonic_now();

    sched_yield();
    nanos after = monotonic_now();

    contention_note_yield(contention, before, after);
    return after;
}
