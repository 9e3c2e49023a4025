/* Whether a program that waits for a mount should be let go. */
#pragma once

#include "efalnetfs/operations.h"

/* Says which request this thread serves. It must be NULL again before the thread serves another. */
void interrupt_watch(fuse_req_t request);

/* While this is set, this thread waits for no server for more than about 2 s. */
void interrupt_always(bool is_set);

/* Valid only until the request has its reply. */
bool is_interrupted(void);
