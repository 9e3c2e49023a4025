/* Time limits, as moments on the monotonic clock. */
#include "base/clock.h"
#include "client/client.h"

int64_t clock_now(void)
{
    return (int64_t)monotonic_now();
}

int64_t deadline_after(int timeout_ms)
{
    return timeout_ms < 0 ? DEADLINE_NEVER : clock_now() + timeout_ms * (int64_t)MILLISECOND;
}

int deadline_remaining_ms(int64_t deadline)
{
    if (deadline == DEADLINE_NEVER)
        return -1;
    int64_t left = deadline - clock_now();
    return left > 0 ? (int)howmany((nanos)left, MILLISECOND) : 0;
}
