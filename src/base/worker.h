/*
 * An event loop. Each iteration runs its tasks, pollers, timers and flushes, in that order. It
 * polls while there is work and otherwise sleeps in libev. The control thread is a worker too.
 * Other threads may only post to it, wait for it, pause it or stop it.
 */
#pragma once

#include "base/clock.h"
#include "base/contention.h"
#include "base/error.h"
#include "base/list.h"
#include "base/rcu.h"

#include <ev.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

/* A message to a worker, embedded in the object that it hands over. */
struct task {
    struct rcu_queue_node node;
    void (*run)(struct task *task);
};

/* Timers, flushes and pollers start zeroed, apart from their functions. */
struct timer {
    struct cds_list_head node;
    nanos due;
    void (*run)(struct timer *timer);
};

/* Work deferred to the end of the loop iteration, so that many messages share one doorbell. */
struct flush {
    struct cds_list_head node;
    void (*run)(struct flush *flush);
};

/* A source of work. It is polled in every iteration while it is busy, and parked when idle. */
struct poller {
    struct cds_list_head node;
    nanos busy_at;
    bool goes_first; /* polled before the devices, because it produces messages to send */
    /* Returns whether there was work. It may stop its own poller, but no other, and not free it. */
    bool (*poll)(struct poller *poller);
    /* Arranges a worker_poll_start() for when there is work. Returns false if there is some now. */
    bool (*park)(struct poller *poller);
};

#define WORKER_BATCHES 8U

/* The tasks for one worker that another has gathered in this iteration. */
struct task_batch {
    struct worker *to;
    struct rcu_queue tasks;
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the task queue has its own line */
struct worker {
    nanos now; /* read once per iteration; the clock for all that the worker runs */
    nanos spin;
    struct contention contention;
    int cpu; /* where it ran after its last wait */
    nanos descriptors_checked_at;
    struct ev_loop *loop;
    struct cds_list_head timers; /* soonest first */
    struct cds_list_head flushes;
    struct cds_list_head late_flushes;
    struct cds_list_head pollers;
    unsigned batch_count;
    struct task_batch batches[WORKER_BATCHES];
    struct flush batch_flush;
    ev_async wakeup;
    ev_timer sleep_timer;
    bool sleeping;
    bool has_thread;
    bool is_paused; /* only the control thread writes this */
    pthread_t thread;

    /* Written by other threads. */
    _Alignas(CACHE_LINE) _Atomic int task_state;
    _Atomic bool stop_requested;
    struct rcu_queue task_queue;
    struct task pause;
    sem_t paused;
    sem_t resumed;
};

/* A poller is parked once it has had no work for `spin`. */
int worker_init(struct worker *worker, nanos now, nanos spin, struct error *error);

/* Also safe on a zeroed worker. */
void worker_destroy(struct worker *worker);

/* Runs on the calling thread until worker_stop(). */
void worker_run(struct worker *worker);
void worker_stop(struct worker *worker);

/* Runs on a thread of its own, pinned to `cpu` unless that is -1. */
int worker_start_thread(struct worker *worker, const char *name, int cpu, struct error *error);
void worker_join_thread(struct worker *worker);

/* Runs one iteration at `now`, for a worker with no thread. Returns whether it ran a task. */
bool worker_step(struct worker *worker, nanos now);

/* Whether the calling thread may use the worker's data. For assertions. */
bool worker_is_current(const struct worker *worker);

/* Tasks from one thread run in the order of posting. */
void worker_post(struct worker *worker, struct task *task, void (*run)(struct task *));

/*
 * The same, but within a loop iteration the task leaves with the flushes, or with an earlier
 * worker_post(). All such tasks for one worker then cost one write to its queue.
 */
void worker_post_soon(struct worker *worker, struct task *task, void (*run)(struct task *));

/* Like worker_post_soon(), but runs the task at once if the caller, `from`, is that worker. */
static inline void worker_hand_over(struct worker *from, struct worker *to, struct task *task,
                                    void (*run)(struct task *))
{
    if (LIKELY(from == to))
        run(task);
    else
        worker_post_soon(to, task, run);
}

/* Runs a function on the worker and waits for it. Only the control thread may wait like this. */
void worker_call(struct worker *worker, void (*function)(void *), void *argument);

/* Waits until all tasks posted so far have run. If the worker has no thread, runs them here. */
void worker_catch_up(struct worker *worker);

/* While the worker is paused, the control thread may change data that the worker reads. */
void worker_pause(struct worker *worker);
void worker_resume(struct worker *worker);

/* Makes the timer fire at `due` at the latest. The list is sorted, so keep timers few. */
void worker_timer_before(struct worker *worker, struct timer *timer, nanos due);

static inline void worker_timer_cancel(struct timer *timer)
{
    list_leave(&timer->node);
}

/* Starts a periodic sweep if it is not running; cheap enough to call for every message. */
static inline void worker_timer_ensure(struct worker *worker, struct timer *timer, nanos delay)
{
    if (!list_is_member(&timer->node))
        worker_timer_before(worker, timer, worker->now + delay);
}

static inline void worker_flush_soon(struct worker *worker, struct flush *flush)
{
    list_join(&flush->node, &worker->flushes);
}

/* Runs after the other flushes. Use it to wake a client, which may then preempt the worker. */
static inline void worker_flush_last(struct worker *worker, struct flush *flush)
{
    list_join(&flush->node, &worker->late_flushes);
}

static inline void worker_flush_cancel(struct flush *flush)
{
    list_leave(&flush->node);
}

/* Lets another thread have this core after this loop iteration. */
static inline void worker_yield_soon(struct worker *worker)
{
    worker->contention.owes_yield = true;
}

static inline void worker_poll_start(struct worker *worker, struct poller *poller)
{
    poller->busy_at = worker->now;
    list_join(&poller->node, poller->goes_first ? worker->pollers.next : &worker->pollers);
}

static inline void worker_poll_stop(struct poller *poller)
{
    list_leave(&poller->node);
}
