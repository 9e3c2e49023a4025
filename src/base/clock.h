/* The clocks. Protocol code does not read them; it is given the time. */
#pragma once

#include "base/common.h"

#include <time.h>

static inline uint64_t clock_read(clockid_t source)
{
    struct timespec now;

    clock_gettime(source, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

static inline nanos monotonic_now(void)
{
    return clock_read(CLOCK_MONOTONIC);
}

/* Nanoseconds since 1970. */
static inline uint64_t wall_clock_now(void)
{
    return clock_read(CLOCK_REALTIME);
}

static inline struct timespec timespec_of(nanos time)
{
    return (struct timespec){.tv_sec = (time_t)(time / SECOND), .tv_nsec = (long)(time % SECOND)};
}
