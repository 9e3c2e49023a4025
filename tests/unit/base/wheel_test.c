#include "base/wheel.h"

#include <criterion/criterion.h>

#define ITEMS 1000U

struct item {
    struct cds_list_head node;
    nanos due;
    nanos ended_at;
    unsigned visits;
};

static struct worker worker;
static struct wheel wheel;
static struct item items[ITEMS];

static void end_if_due(struct cds_list_head *node, void *unused)
{
    struct item *item = CONTAINER_OF(node, struct item, node);

    (void)unused;
    item->visits++;
    if (worker.now < item->due)
        wheel_add(&wheel, node, item->due);
    else
        item->ended_at = worker.now;
}

static void on_tick(struct timer *timer)
{
    (void)timer;
    wheel_visit_due(&wheel, end_if_due, NULL);
}

static void begin(void)
{
    rcu_thread_begin();
    cr_assert_eq(worker_init(&worker, 1000 * SECOND + 7, 0, &(struct error){0}), 0);
    wheel_init(&wheel, &worker, on_tick);
}

static void end(void)
{
    worker_destroy(&worker);
    rcu_thread_end();
}

TestSuite(wheel, .init = begin, .fini = end, .timeout = 60);

static void add(struct item *item, nanos due)
{
    item->due = due;
    wheel_add(&wheel, &item->node, due);
}

/* As a sleeping worker does, it wakes only for its timer. */
static void run_until_empty(void)
{
    while (list_is_member(&wheel.timer.node))
        worker_step(&worker, wheel.timer.due);
    cr_assert_eq(wheel.count, 0);
}

Test(wheel, a_deadline_is_visited_within_a_tick_and_once_for_each_turn)
{
    const nanos start = worker.now;

    for (unsigned i = 0; i < ITEMS; i++)
        add(&items[i], start + i * 7919 % ITEMS * 123 * MILLISECOND);
    run_until_empty();
    for (const struct item *item = items; item < items + ITEMS; item++) {
        cr_assert(item->ended_at >= item->due && item->ended_at < item->due + WHEEL_TICK);
        cr_assert_eq(item->visits, 1 + (item->due - start) / (WHEEL_SLOTS * WHEEL_TICK));
    }
}

Test(wheel, a_past_deadline_and_a_leap_of_the_clock_lose_nothing)
{
    add(&items[0], 0);
    add(&items[1], worker.now + 50 * SECOND);
    worker_step(&worker, worker.now + WHEEL_TICK);
    cr_assert(items[0].ended_at && !items[1].visits);
    worker_step(&worker, worker.now + 500 * SECOND);
    cr_assert_eq(items[1].ended_at, worker.now);
}

Test(wheel, all_can_be_visited_early_but_not_one_that_was_removed)
{
    add(&items[0], worker.now + SECOND);
    add(&items[1], NEVER);
    wheel_remove(&wheel, &items[0].node);
    wheel_remove(&wheel, &items[0].node);
    wheel_visit_all(&wheel, end_if_due, NULL);
    cr_assert(items[0].visits == 0 && items[1].visits == 1 && wheel.count == 1);
    wheel_remove(&wheel, &items[1].node);
    run_until_empty();
}
