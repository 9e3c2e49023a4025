/* Event loops on the fake kernel's descriptors. */
#include "lib/kernel.h"
#include "plumbing.h"

struct ev_loop {
    uint64_t ready_in; /* the last poll that found a descriptor ready */
};

static uint64_t polls = 1;

static void mark_ready(struct ev_loop *loop)
{
    loop->ready_in = polls;
}

void descriptors_poll(void)
{
    polls++;
    kernel_visit_ready_loops(mark_ready);
}

bool worker_is_wanted(const struct worker *worker)
{
    return atomic_load_explicit(&worker->task_state, memory_order_relaxed) ||
           worker->pollers.next != &worker->pollers || worker->flushes.next != &worker->flushes ||
           worker->late_flushes.next != &worker->late_flushes || worker->loop->ready_in == polls;
}

nanos worker_next_timer(const struct worker *worker)
{
    const struct cds_list_head *first = worker->timers.next;

    return first == &worker->timers ? NEVER : CONTAINER_OF(first, struct timer, node)->due;
}

FAKE(ev_loop_new);
FAKE(ev_loop_destroy);
FAKE(ev_set_userdata);
FAKE(ev_set_loop_release_cb);
FAKE(ev_async_start);

struct ev_loop *fake_ev_loop_new(unsigned flags)
{
    (void)flags;
    return calloc(1, sizeof(struct ev_loop));
}

void fake_ev_loop_destroy(struct ev_loop *loop)
{
    free(loop);
}

/* These three serve a worker's sleep, and a worker that is stepped never sleeps. */

void fake_ev_set_userdata(struct ev_loop *loop, void *data)
{
    (void)loop, (void)data;
}

void fake_ev_set_loop_release_cb(struct ev_loop *loop, void (*release)(struct ev_loop *),
                                 void (*acquire)(struct ev_loop *))
{
    (void)loop, (void)release, (void)acquire;
}

void fake_ev_async_start(struct ev_loop *loop, ev_async *watcher)
{
    (void)loop, (void)watcher;
}
