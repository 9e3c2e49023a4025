/* Ending a system call that would block for too long, by a signal to the calling thread. */
#pragma once

#include "base/common.h"

#include <time.h>

struct interruption {
    timer_t timer;
    bool has_timer; /* without one, the calls simply block */
};

/* From now on, a call that blocks this thread fails with EINTR within `interval`. */
void interruption_start(struct interruption *interruption, nanos interval);

/* Keeps errno. */
void interruption_stop(struct interruption *interruption);
