/*
 * Decides whether a waiting thread spins or sleeps. On a core shared with a busy program, a yield
 * loses a whole time slice, whereas a sleeping thread is woken at once. libefalnet uses this too.
 */
#pragma once

#include "base/common.h"

#define CONTENTION_SLOW_YIELD (500 * MICROSECOND)
#define CONTENTION_PAUSE_MAX (128 * MILLISECOND)

/* Starts zeroed. */
struct contention {
    nanos until;
    nanos pause;
};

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
