/*
 * A timing wheel: any number of one worker's deadlines, each noticed within a tick. Adding or
 * removing one takes constant time, and a tick touches only those that are due.
 */
#pragma once

#include "base/worker.h"

#define WHEEL_TICK (25 * MILLISECOND)
#define WHEEL_SLOTS 2048U /* a deadline beyond these is visited early, and then added again */

struct wheel {
    struct worker *worker;
    struct timer timer; /* fires at each tick while the wheel is not empty */
    uint64_t tick;      /* of the first slot that has not been visited */
    uint32_t count;
    struct cds_list_head slots[WHEEL_SLOTS];
};

/* Gets a node that has been taken off the wheel. It may add and remove any nodes. */
typedef void wheel_visitor(struct cds_list_head *node, void *context);

/* `on_tick` must call wheel_visit_due() or wheel_visit_all(). */
void wheel_init(struct wheel *wheel, struct worker *worker, void (*on_tick)(struct timer *));

void wheel_add(struct wheel *wheel, struct cds_list_head *node, nanos due);

/* Does nothing to a node that is not on the wheel. */
static inline void wheel_remove(struct wheel *wheel, struct cds_list_head *node)
{
    if (list_is_member(node)) {
        wheel->count--;
        list_leave(node);
    }
}

void wheel_visit_due(struct wheel *wheel, wheel_visitor *visit, void *context);
void wheel_visit_all(struct wheel *wheel, wheel_visitor *visit, void *context);
