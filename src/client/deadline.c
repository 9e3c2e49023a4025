#include "client/client.h"

#include <time.h>

#define NANOS_PER_MS INT64_C(1000000)

int64_t clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 * NANOS_PER_MS + now.tv_nsec;
}

int64_t deadline_after(int timeout_ms)
{
    return timeout_ms < 0 ? DEADLINE_NEVER : clock_now() + timeout_ms * NANOS_PER_MS;
}

int deadline_remaining_ms(int64_t deadline)
{
    if (deadline == DEADLINE_NEVER)
        return -1;
    int64_t left = deadline - clock_now();
    return left > 0 ? (int)((left + NANOS_PER_MS - 1) / NANOS_PER_MS) : 0;
}
