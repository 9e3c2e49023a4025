/*
 * Decides how a thread waits. Busy polling is quickest, unless the work has to come from a thread
 * that needs this core; a yield lets that run. On a core shared with a busy program, a yield loses
 * a whole time slice, whereas a sleeping thread is woken at once. libefalnet uses this too.
 */
#pragma once

#include "base/common.h"

#define CONTENTION_SLOW_YIELD (500 * MICROSECOND)
#define CONTENTION_PAUSE_MAX (128 * MILLISECOND)
#define CONTENTION_BUSY_POLL (12 * MICROSECOND) /* about ten times the cost of a yield */

/* Starts zeroed. */
struct contention {
    nanos until;
    nanos pause;
    nanos busy_poll; /* for how long this wait last polled without a yield, or 0 */
    nanos busy_poll_until;
    bool owes_yield; /* it has made work for a thread that may need this core */
};

/* Whether to yield before the next poll. Within one wait, each yield is twice as far from the last.
 */
static inline bool contention_wants_yield(struct contention *contention, nanos now)
{
    if (!contention->busy_poll_until) {
        contention->busy_poll = MAX(2 * contention->busy_poll, CONTENTION_BUSY_POLL);
        contention->busy_poll_until = now + contention->busy_poll;
    }
    if (contention->owes_yield)
        contention->busy_poll = 0;
    else if (now < contention->busy_poll_until)
        return false;
    contention->owes_yield = false;
    contention->busy_poll_until = 0;
    return true;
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
static inline void contention_note_yield(struct contention *contention, nanos before, nanos after)
{
    if (after - before < CONTENTION_SLOW_YIELD)
        return;
    bool repeated = before < contention->until + (after - before);

    contention->pause =
        repeated ? MIN(2 * contention->pause, CONTENTION_PAUSE_MAX) : CONTENTION_SLOW_YIELD;
    contention->until = after + contention->pause;
}
