/* What observer.c counts inside a daemon, in a file that the test maps too. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#define OBSERVER_VARIABLE "OBSERVER_FILE"

/* Bytes that sendmsg() or recvmsg() moved, by where they were in the daemon's memory. */
struct observed_bytes {
    _Atomic uint64_t inside;
    _Atomic uint64_t outside;
};

struct observations {
    _Atomic uintptr_t range_start; /* the test's: what "inside" means */
    _Atomic uintptr_t range_end;
    struct observed_bytes sent;
    struct observed_bytes received;
    _Atomic uint64_t allocations;
    _Atomic uint64_t waits; /* a thread calls epoll_wait() each time it wakes, or as it spins */
};
