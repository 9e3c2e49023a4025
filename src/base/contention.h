/*
 * Whether a thread that waits should spin and yield, or sleep. Beside another busy program a yield
 * gives away a whole time slice, while a sleeper is woken at once. libefalnet uses this too.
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

/* One slow yield is an accident. Each that comes as soon as the pause is over doubles the pause. */
static inline void contention_note_yield(struct contention *contention, nanos before, nanos after)
{
    if (after - before < CONTENTION_SLOW_YIELD)
        return;
    bool goes_on = before < contention->until + (after - before);

    contention->pause =
        goes_on ? MIN(2 * contention->pause, CONTENTION_PAUSE_MAX) : CONTENTION_SLOW_YIELD;
    contention->until = after + contention->pause;
}
