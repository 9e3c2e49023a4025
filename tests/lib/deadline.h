/* Exact deadlines, for tests with stepped nodes. */
#pragma once

#include "node.h"

static inline void jump_to(nanos time)
{
    jump(time > now ? time - now : 0);
}

/*
 * The condition is false one sweep before that time, and true at it. The stops before it make both
 * the housekeeping and the sweep run at exactly that time. The condition must not need a socket.
 */
#define ASSERT_BEGINS_AT(time, condition)                  \
    do {                                                   \
        const nanos due_ = (time);                         \
        jump_to(due_ - SECOND);                            \
        jump_to(due_ - LNET_SWEEP_INTERVAL);               \
        cr_assert_not(condition, "early: %s", #condition); \
        jump_to(due_);                                     \
        cr_assert(condition, "late: %s", #condition);      \
    } while (0)
