#include "base/worker.h"

#include <assert.h>
#include <errno.h>
#include <sched.h>
#include <string.h>

/* How often a busy and a spinning worker poll their descriptors and report a quiescent state. */
#define BUSY_DESCRIPTOR_INTERVAL (100 * MICROSECOND)
#define IDLE_DESCRIPTOR_INTERVAL (20 * MICROSECOND)

/* Keeps a flood of tasks from starving the pollers. */
#define TASKS_PER_ITERATION 256

/* Poster and worker both use read-modify-write on this, so no wake-up is lost. */
enum task_state {
    TASKS_NONE,
    TASKS_PENDING,
    TASKS_WORKER_ASLEEP,
};

/* The worker whose loop this thread runs, if any. */
static _Thread_local const struct worker *current;

/* The worker in whose loop iteration this thread is, also if that is a step. */
static _Thread_local struct worker *iterating;

bool worker_is_current(const struct worker *worker)
{
    if (current == worker)
        return true;
    return worker->has_thread ? worker->is_paused : !current || !current->has_thread;
}

static void signal_tasks(struct worker *worker)
{
    if (atomic_exchange_explicit(&worker->task_state, TASKS_PENDING, memory_order_acq_rel) ==
        TASKS_WORKER_ASLEEP)
        ev_async_send(worker->loop, &worker->wakeup);
}

static bool change_task_state(struct worker *worker, int from, int to)
{
    return atomic_compare_exchange_strong_explicit(&worker->task_state, &from, to,
                                                   memory_order_acq_rel, memory_order_acquire);
}

static void post_batches(struct flush *flush)
{
    struct worker *from = CONTAINER_OF(flush, struct worker, batch_flush);

    for (unsigned i = 0; i < from->batch_count; i++) {
        struct task_batch *batch = &from->batches[i];

        rcu_queue_splice(&batch->to->task_queue, &batch->tasks);
        signal_tasks(batch->to);
    }
    from->batch_count = 0;
}

/* Before anything by which another thread could tell that this one has gone on. */
static void post_batches_now(void)
{
    if (iterating)
        post_batches(&iterating->batch_flush);
}

static struct task_batch *batch_for(struct worker *from, struct worker *to)
{
    for (unsigned i = 0; i < from->batch_count; i++) {
        if (from->batches[i].to == to)
            return &from->batches[i];
    }
    if (from->batch_count == WORKER_BATCHES)
        post_batches(&from->batch_flush);
    struct task_batch *batch = &from->batches[from->batch_count++];

    batch->to = to;
    rcu_queue_init(&batch->tasks);
    worker_flush_soon(from, &from->batch_flush);
    return batch;
}

NOINLINE void worker_post(struct worker *worker, struct task *task, void (*run)(struct task *))
{
    post_batches_now();
    task->run = run;
    rcu_queue_push(&worker->task_queue, &task->node);
    signal_tasks(worker);
}

NOINLINE void worker_post_soon(struct worker *worker, struct task *task, void (*run)(struct task *))
{
    if (!iterating) {
        worker_post(worker, task, run);
        return;
    }
    task->run = run;
    rcu_queue_push_private(&batch_for(iterating, worker)->tasks, &task->node);
}

NOINLINE static void run_pending_tasks(struct worker *worker)
{
    change_task_state(worker, TASKS_PENDING, TASKS_NONE);
    for (int i = 0; i < TASKS_PER_ITERATION; i++) {
        struct rcu_queue_node *node = rcu_queue_pop(&worker->task_queue);

        if (!node)
            return; /* a push still in progress signals when it completes */
        struct task *task = CONTAINER_OF(node, struct task, node);
        task->run(task);
    }
    signal_tasks(worker);
}

static bool run_tasks(struct worker *worker)
{
    if (atomic_load_explicit(&worker->task_state, memory_order_relaxed) != TASKS_PENDING)
        return false;
    run_pending_tasks(worker);
    return true;
}

NOINLINE void worker_timer_before(struct worker *worker, struct timer *timer, nanos due)
{
    struct timer *later;

    if (list_is_member(&timer->node) && timer->due <= due)
        return;
    assert(worker_is_current(worker));
    assert(timer->run);
    list_leave(&timer->node);
    timer->due = MAX(due, worker->now + 1); /* a timer that rearms itself must not loop */
    cds_list_for_each_entry(later, &worker->timers, node) {
        if (later->due > timer->due) {
            cds_list_add_tail(&timer->node, &later->node);
            return;
        }
    }
    cds_list_add_tail(&timer->node, &worker->timers);
}

static nanos next_due(struct worker *worker)
{
    if (cds_list_empty(&worker->timers))
        return NEVER;
    return cds_list_first_entry(&worker->timers, struct timer, node)->due;
}

static void run_timers(struct worker *worker)
{
    while (next_due(worker) <= worker->now) {
        struct timer *timer = CONTAINER_OF(list_pop(&worker->timers), struct timer, node);

        timer->run(timer);
    }
}

static bool has_idled_enough(const struct worker *worker, const struct poller *poller)
{
    return worker->now - poller->busy_at >= worker->spin ||
           contention_forbids_spinning(&worker->contention, worker->now);
}

static bool run_pollers(struct worker *worker)
{
    struct poller *poller;
    struct poller *next;
    bool busy = false;

    cds_list_for_each_entry_safe(poller, next, &worker->pollers, node) {
        if (poller->poll(poller)) {
            poller->busy_at = worker->now;
            busy = true;
        } else if (has_idled_enough(worker, poller) && poller->park(poller)) {
            worker_poll_stop(poller);
        }
    }
    return busy;
}

static void run_flushes(struct worker *worker)
{
    struct cds_list_head *node;

    while ((node = list_pop(&worker->flushes)) || (node = list_pop(&worker->late_flushes))) {
        struct flush *flush = CONTAINER_OF(node, struct flush, node);

        flush->run(flush);
    }
}

/* The part of a loop iteration that follows the tasks. */
static bool finish_iteration(struct worker *worker)
{
    bool busy = run_pollers(worker);

    /* Timers run after pollers, so that a response that has already arrived does not time out. */
    run_timers(worker);
    run_flushes(worker);
    return busy;
}

static void check_descriptors(struct worker *worker)
{
    worker->descriptors_checked_at = worker->now;
    ev_run(worker->loop, EVRUN_NOWAIT);
    run_flushes(worker);
    rcu_quiesce();
}

bool worker_step(struct worker *worker, nanos now)
{
    struct worker *outer = iterating;

    assert(!worker->has_thread);
    iterating = worker;
    worker->now = now;
    check_descriptors(worker);
    bool ran_tasks = run_tasks(worker);
    finish_iteration(worker);
    iterating = outer;
    return ran_tasks;
}

static void before_wait(struct ev_loop *loop)
{
    struct worker *worker = ev_userdata(loop);

    if (worker->sleeping)
        rcu_sleep_begin();
}

static void after_wait(struct ev_loop *loop)
{
    struct worker *worker = ev_userdata(loop);

    if (worker->sleeping) {
        rcu_sleep_end();
        worker->now = monotonic_now();
        change_task_state(worker, TASKS_WORKER_ASLEEP, TASKS_NONE);
    }
}

static void sleep_until_work(struct worker *worker)
{
    nanos due = next_due(worker);

    assert(cds_list_empty(&worker->flushes) && cds_list_empty(&worker->late_flushes));
    if (!change_task_state(worker, TASKS_NONE, TASKS_WORKER_ASLEEP)) {
        worker->now = monotonic_now();
        return;
    }
    contention_end_wait(&worker->contention);
    worker->contention.owes_yield = false;
    if (due != NEVER) {
        ev_now_update(worker->loop);
        ev_timer_set(&worker->sleep_timer, (double)(due - worker->now) / (double)SECOND, 0);
        ev_timer_start(worker->loop, &worker->sleep_timer);
    }
    worker->sleeping = true;
    ev_run(worker->loop, EVRUN_ONCE);
    worker->sleeping = false;
    worker->cpu = sched_getcpu();
    worker->descriptors_checked_at = worker->now;
    ev_timer_stop(worker->loop, &worker->sleep_timer);
    worker->now = monotonic_now();
}

/* Follows each iteration after which the worker stays awake. */
static void keep_polling(struct worker *worker, bool busy)
{
    struct contention *contention = &worker->contention;
    nanos interval =
        busy || contention->owes_yield ? BUSY_DESCRIPTOR_INTERVAL : IDLE_DESCRIPTOR_INTERVAL;

    if (worker->now - worker->descriptors_checked_at >= interval)
        check_descriptors(worker);
    if (busy)
        contention_end_wait(contention);
    if ((busy ? contention->owes_yield : contention_wants_yield(contention, worker->now)) &&
        !contention_forbids_spinning(contention, worker->now)) {
        worker->now = contention_yield(contention);
        worker->cpu = sched_getcpu();
    } else {
        worker->now = monotonic_now();
    }
}

void worker_run(struct worker *worker)
{
    current = iterating = worker;
    for (worker->now = monotonic_now();;) {
        bool busy = run_tasks(worker);
        busy |= finish_iteration(worker);

        if (atomic_load_explicit(&worker->stop_requested, memory_order_relaxed))
            break;
        if (busy || !cds_list_empty(&worker->pollers))
            keep_polling(worker, busy);
        else
            sleep_until_work(worker);
    }
    iterating = NULL;
}

void worker_stop(struct worker *worker)
{
    atomic_store_explicit(&worker->stop_requested, true, memory_order_relaxed);
    signal_tasks(worker);
}

static void await(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0)
        continue; /* a signal */
}

struct call {
    struct task task;
    void (*function)(void *);
    void *argument;
    sem_t finished;
};

static void run_call(struct task *task)
{
    struct call *call = CONTAINER_OF(task, struct call, task);

    call->function(call->argument);
    post_batches_now();
    sem_post(&call->finished);
}

static void post_and_wait(struct worker *worker, void (*function)(void *), void *argument)
{
    struct call call = {.function = function, .argument = argument};

    assert(!worker->has_thread || (current != worker && !worker->is_paused)); /* or deadlock */
    sem_init(&call.finished, 0, 0);
    worker_post(worker, &call.task, run_call);
    if (worker->has_thread)
        await(&call.finished);
    while (!worker->has_thread && sem_trywait(&call.finished) != 0)
        run_tasks(worker);
    sem_destroy(&call.finished);
}

void worker_call(struct worker *worker, void (*function)(void *), void *argument)
{
    if (worker->has_thread)
        post_and_wait(worker, function, argument);
    else
        function(argument);
}

static void do_nothing(void *unused)
{
    (void)unused;
}

void worker_catch_up(struct worker *worker)
{
    post_and_wait(worker, do_nothing, NULL);
}

static void wait_for_resume(struct task *task)
{
    struct worker *worker = CONTAINER_OF(task, struct worker, pause);

    post_batches_now();
    sem_post(&worker->paused);
    await(&worker->resumed);
}

void worker_pause(struct worker *worker)
{
    if (!worker->has_thread)
        return;
    assert(current != worker && !worker->is_paused);
    worker->is_paused = true;
    worker_post(worker, &worker->pause, wait_for_resume);
    await(&worker->paused);
}

void worker_resume(struct worker *worker)
{
    assert(worker->is_paused == worker->has_thread);
    worker->is_paused = false;
    if (worker->has_thread)
        sem_post(&worker->resumed);
}

static void *thread_main(void *worker)
{
    rcu_thread_begin();
    worker_run(worker);
    rcu_thread_end();
    return NULL;
}

int worker_start_thread(struct worker *worker, const char *name, int cpu, struct error *error)
{
    pthread_attr_t attributes;
    cpu_set_t cpus;

    assert(!worker->has_thread);
    pthread_attr_init(&attributes);
    if (cpu >= 0) {
        CPU_ZERO(&cpus);
        CPU_SET(cpu, &cpus);
        pthread_attr_setaffinity_np(&attributes, sizeof cpus, &cpus);
    }
    int code = pthread_create(&worker->thread, &attributes, thread_main, worker);
    pthread_attr_destroy(&attributes);
    if (code == EINVAL && cpu >= 0)
        return FAIL(error, -code, "CPU %d is absent or not allowed to this process; correct 'cpus'",
                    cpu);
    if (code)
        return FAIL(error, -code, "cannot start a worker thread: %s", strerror(code));
    worker->has_thread = true;
    pthread_setname_np(worker->thread, name);
    return 0;
}

void worker_join_thread(struct worker *worker)
{
    if (!worker->has_thread)
        return;
    assert(current != worker && !worker->is_paused);
    worker_stop(worker);
    pthread_join(worker->thread, NULL);
    worker->has_thread = false;
}

/* These two watchers only have to end libev's wait. */
static void on_wakeup(struct ev_loop *loop, ev_async *watcher, int events)
{
    (void)loop, (void)watcher, (void)events;
}

static void on_sleep_timer(struct ev_loop *loop, ev_timer *watcher, int events)
{
    (void)loop, (void)watcher, (void)events;
}

int worker_init(struct worker *worker, nanos now, nanos spin, struct error *error)
{
    *worker = (struct worker){.now = now, .spin = spin, .batch_flush.run = post_batches};
    CDS_INIT_LIST_HEAD(&worker->timers);
    CDS_INIT_LIST_HEAD(&worker->flushes);
    CDS_INIT_LIST_HEAD(&worker->late_flushes);
    CDS_INIT_LIST_HEAD(&worker->pollers);
    rcu_queue_init(&worker->task_queue);
    sem_init(&worker->paused, 0, 0);
    sem_init(&worker->resumed, 0, 0);

    worker->loop = ev_loop_new(EVBACKEND_EPOLL | EVFLAG_NOENV | EVFLAG_SIGNALFD);
    if (!worker->loop)
        return FAIL(error, -EMFILE, "cannot create an event loop; raise the limit on open files");
    ev_set_userdata(worker->loop, worker);
    ev_set_loop_release_cb(worker->loop, before_wait, after_wait);
    ev_async_init(&worker->wakeup, on_wakeup);
    ev_async_start(worker->loop, &worker->wakeup);
    ev_init(&worker->sleep_timer, on_sleep_timer);
    return 0;
}

void worker_destroy(struct worker *worker)
{
    assert(!worker->has_thread);
    if (worker->loop)
        ev_loop_destroy(worker->loop);
    worker->loop = NULL;
}
