#include "base/wheel.h"

#include <assert.h>

void wheel_init(struct wheel *wheel, struct worker *worker, void (*on_tick)(struct timer *))
{
    *wheel = (struct wheel){.worker = worker, .timer.run = on_tick};
    for (unsigned i = 0; i < WHEEL_SLOTS; i++)
        CDS_INIT_LIST_HEAD(&wheel->slots[i]);
}

/* While the timer is stopped, the slots before the present one are empty. */
static void keep_ticking(struct wheel *wheel)
{
    if (list_is_member(&wheel->timer.node))
        return;
    wheel->tick = wheel->worker->now / WHEEL_TICK;
    worker_timer_before(wheel->worker, &wheel->timer, (wheel->tick + 1) * WHEEL_TICK);
}

void wheel_add(struct wheel *wheel, struct cds_list_head *node, nanos due)
{
    keep_ticking(wheel);
    /* A slot is visited when its tick has ended. */
    uint64_t tick = (MAX(due, wheel->tick * WHEEL_TICK + 1) - 1) / WHEEL_TICK;

    tick = MIN(tick, wheel->tick + WHEEL_SLOTS - 1);
    cds_list_add_tail(node, &wheel->slots[tick % WHEEL_SLOTS]);
    wheel->count++;
}

static void visit_slots(struct wheel *wheel, uint64_t slots, wheel_visitor *visit, void *context)
{
    struct cds_list_head *node;
    CDS_LIST_HEAD(taken);

    for (uint64_t i = 0; i < slots && wheel->count; i++) {
        struct cds_list_head *slot = &wheel->slots[(wheel->tick + i) % WHEEL_SLOTS];

        cds_list_splice(slot, taken.prev);
        CDS_INIT_LIST_HEAD(slot);
    }
    while ((node = list_pop(&taken))) {
        assert(wheel->count > 0);
        wheel->count--;
        visit(node, context);
    }
    if (wheel->count)
        keep_ticking(wheel);
}

void wheel_visit_due(struct wheel *wheel, wheel_visitor *visit, void *context)
{
    visit_slots(wheel, MIN(wheel->worker->now / WHEEL_TICK - wheel->tick, WHEEL_SLOTS), visit,
                context);
}

void wheel_visit_all(struct wheel *wheel, wheel_visitor *visit, void *context)
{
    visit_slots(wheel, WHEEL_SLOTS, visit, context);
}
