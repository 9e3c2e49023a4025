/*
 * Whether a thread that waits should spin and yield, or sleep. Beside another busy program a yield
 * gives away a whole time slice, while a sleeper is woken at once. libefalnet uses this too.
 */
#pragma once

#include "base/common.h"

#define CROWDING_SLOW_YIELD (500 * MICROSECOND)
#define CROWDING_PAUSE_MAX (128 * MILLISECOND)

/* Starts zeroed. */
struct crowding {
    nanos until;
    nanos pause;
};

static inline bool crowding_forbids_spinning(const struct crowding *crowding, nanos now)
{
    return now < crowding->until;
}

/* One slow yield is an accident. Each that comes as soon as the pause is over doubles the pause. */
static inline void crowding_note_yield(struct crowding *crowding, nanos before, nanos after)
{
    if (after - before < CROWDING_SLOW_YIELD)
        return;
    bool goes_on = before < crowding->until + (after - before);

    crowding->pause = goes_on ? MIN(2 * crowding->pause, CROWDING_PAUSE_MAX) : CROWDING_SLOW_YIELD;
    crowding->until = after + crowding->pause;
}
