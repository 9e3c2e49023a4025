#include "efalnetfs/interrupt.h"

#include <signal.h>
#include <stdlib.h>

#define BIT_OF(number) (UINT64_C(1) << ((number)-1))

/* Programs do not expect EINTR from a file for any other. One that will kill shows as SIGKILL. */
#define ENDING_SIGNALS                                                                       \
    (BIT_OF(SIGKILL) | BIT_OF(SIGINT) | BIT_OF(SIGTERM) | BIT_OF(SIGQUIT) | BIT_OF(SIGHUP) | \
     BIT_OF(SIGALRM))

static _Thread_local fuse_req_t current;
static _Thread_local bool always;

void interrupt_watch(fuse_req_t request)
{
    current = request;
}

void interrupt_always(bool is_set)
{
    always = is_set;
}

/* All, if the thread cannot be seen from here. */
static uint64_t pending_signals(pid_t thread)
{
    char line[128];
    uint64_t pending = 0, blocked = 0;

    snprintf(line, sizeof line, "/proc/%d/status", thread);
    FILE *status = fopen(line, "re");

    if (!status)
        return UINT64_MAX;
    while (fgets(line, sizeof line, status)) {
        if (strncmp(line, "SigPnd:", 7) == 0 || strncmp(line, "ShdPnd:", 7) == 0)
            pending |= strtoull(line + 7, NULL, 16);
        else if (strncmp(line, "SigBlk:", 7) == 0)
            blocked = strtoull(line + 7, NULL, 16);
    }
    fclose(status);
    return pending & ~blocked;
}

/* The kernel tells us of the first signal only, and not which it is. */
bool is_interrupted(void)
{
    return always || (current && fuse_req_interrupted(current) &&
                      pending_signals(fuse_req_ctx(current)->pid) & ENDING_SIGNALS);
}
