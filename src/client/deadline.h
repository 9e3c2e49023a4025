/* Timeouts in milliseconds, as deadlines on the monotonic clock. A negative one never expires. */
#pragma once

#include "base/clock.h"

static inline nanos deadline_after(int timeout_ms)
{
    return timeout_ms < 0 ? NEVER : monotonic_now() + timeout_ms * MILLISECOND;
}

/* Returns a timeout for poll(). */
static inline int deadline_remaining_ms(nanos deadline)
{
    if (deadline == NEVER)
        return -1;
    nanos now = monotonic_now();
    return deadline > now ? (int)howmany(deadline - now, MILLISECOND) : 0;
}
