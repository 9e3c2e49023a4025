#include "base/worker.h"

#include <criterion/criterion.h>
#include <sched.h>
#include <stdlib.h>

#define SPIN (100 * MICROSECOND)

static struct worker worker;
static struct error error;
static char trace[16];

static void begin(void)
{
    rcu_thread_begin();
    cr_assert_eq(worker_init(&worker, SECOND, SPIN, &error), 0);
}

static void end(void)
{
    worker_join_thread(&worker);
    worker_destroy(&worker);
    rcu_thread_end();
}

TestSuite(worker, .init = begin, .fini = end, .timeout = 60);

static void note(char letter)
{
    trace[strlen(trace)] = letter;
}

struct named_timer {
    struct timer timer;
    char name;
};

static void ring(struct timer *timer)
{
    note(CONTAINER_OF(timer, struct named_timer, timer)->name);
}

Test(worker, timers_fire_in_order_and_not_early)
{
    struct named_timer a = {{.run = ring}, 'a'};
    struct named_timer b = {{.run = ring}, 'b'};
    struct named_timer c = {{.run = ring}, 'c'};

    worker_timer_before(&worker, &a.timer, 9 * SECOND);
    worker_timer_before(&worker, &b.timer, 3 * SECOND);
    worker_timer_before(&worker, &c.timer, 2 * SECOND);
    worker_timer_before(&worker, &a.timer, 4 * SECOND);
    worker_timer_before(&worker, &b.timer, 8 * SECOND); /* later, so no change */
    worker_timer_cancel(&c.timer);
    worker_step(&worker, 3 * SECOND - 1);
    cr_assert_str_empty(trace);
    worker_step(&worker, 4 * SECOND);
    cr_assert_str_eq(trace, "ba");
}

static void flushed(struct flush *flush)
{
    (void)flush;
    note('f');
}

static struct flush flush = {.run = flushed};

static void ask_for_flush(struct task *task)
{
    (void)task;
    note('t');
    worker_flush_soon(&worker, &flush);
}

Test(worker, an_iteration_flushes_once_after_all_its_tasks)
{
    struct task tasks[3];

    for (size_t i = 0; i < ARRAY_LENGTH(tasks); i++)
        worker_post(&worker, &tasks[i], ask_for_flush);
    cr_assert(worker_step(&worker, SECOND));
    cr_assert_str_eq(trace, "tttf");
    cr_assert_not(worker_step(&worker, SECOND));
}

static void flushed_last(struct flush *last)
{
    (void)last;
    note('l');
    worker_flush_soon(&worker, &flush);
}

Test(worker, a_last_flush_follows_the_others_and_may_ask_for_more)
{
    struct flush last = {.run = flushed_last};

    worker_flush_last(&worker, &last);
    worker_flush_soon(&worker, &flush);
    worker_step(&worker, SECOND);
    cr_assert_str_eq(trace, "flf");
}

static bool note_order(struct poller *poller)
{
    note(poller->goes_first ? 'f' : 'o');
    return true;
}

Test(worker, a_poller_that_goes_first_does_so_whenever_it_was_started)
{
    struct poller first = {.poll = note_order, .goes_first = true};
    struct poller others[] = {{.poll = note_order}, {.poll = note_order}};

    worker_poll_start(&worker, &others[0]);
    worker_poll_start(&worker, &first);
    worker_poll_start(&worker, &others[1]);
    worker_poll_start(&worker, &first);
    worker_step(&worker, SECOND);
    cr_assert_str_eq(trace, "foo");
}

static bool find_nothing(struct poller *poller)
{
    (void)poller;
    note('p');
    return false;
}

static bool park_at_second_try(struct poller *poller)
{
    (void)poller;
    note('k');
    return strchr(trace, 'k') != strrchr(trace, 'k');
}

Test(worker, an_idle_poller_is_parked_after_the_spin)
{
    struct poller poller = {.poll = find_nothing, .park = park_at_second_try};

    worker_poll_start(&worker, &poller);
    worker_step(&worker, SECOND + SPIN - 1);
    for (int i = 0; i < 4; i++)
        worker_step(&worker, SECOND + SPIN);
    cr_assert_str_eq(trace, "ppkpk");
}

#define SENDERS 3
#define TASKS 20000

static struct posted_task {
    struct task task;
    int sender;
    int number;
} posted_tasks[SENDERS][TASKS];

static int next_number[SENDERS];
static int out_of_order;

static void run_posted_task(struct task *task)
{
    const struct posted_task *posted_task = CONTAINER_OF(task, struct posted_task, task);

    out_of_order += posted_task->number != next_number[posted_task->sender]++;
}

static void *post_tasks(void *argument)
{
    struct posted_task *own = argument;

    for (int i = 0; i < TASKS; i++) {
        own[i].sender = own->sender;
        own[i].number = i;
        worker_post(&worker, &own[i].task, run_posted_task);
    }
    return NULL;
}

static void count_posted_tasks(void *count)
{
    for (int i = 0; i < SENDERS; i++)
        *(int *)count += next_number[i];
}

Test(worker, tasks_from_several_threads_arrive_whole_and_in_order)
{
    pthread_t senders[SENDERS];
    int count = 0;

    cr_assert_eq(worker_start_thread(&worker, "test", -1, &error), 0);
    for (int i = 0; i < SENDERS; i++) {
        posted_tasks[i][0].sender = i;
        pthread_create(&senders[i], NULL, post_tasks, posted_tasks[i]);
    }
    for (int i = 0; i < SENDERS; i++)
        pthread_join(senders[i], NULL);
    worker_call(&worker, count_posted_tasks, &count);
    cr_assert_eq(count, SENDERS * TASKS);
    cr_assert_eq(out_of_order, 0);
}

static void add_one(void *count)
{
    ++*(int *)count;
}

/* Each call meets the worker on its way to sleep, so a lost wake-up would hang this. */
Test(worker, no_wake_up_is_lost)
{
    int count = 0;

    cr_assert_eq(worker_start_thread(&worker, "test", -1, &error), 0);
    for (int i = 0; i < 2000; i++)
        worker_call(&worker, add_one, &count);
    cr_assert_eq(count, 2000);
}

static void read_affinity(void *cpus)
{
    sched_getaffinity(0, sizeof(cpu_set_t), cpus);
}

/* Polls once a microsecond, and then yields to nobody. */
static nanos time_until_yield(struct contention *contention, nanos *now)
{
    nanos began = *now;

    while (!contention_wants_yield(contention, *now))
        *now += MICROSECOND;
    contention_note_yield(contention, *now, *now);
    return *now - began;
}

Test(worker, a_wait_yields_at_once_if_it_owes_that_and_then_ever_more_rarely)
{
    struct contention contention = {.owes_yield = true};
    nanos now = SECOND;

    cr_assert_eq(time_until_yield(&contention, &now), 0);
    for (nanos times = 1; times <= 4; times *= 2)
        cr_assert_eq(time_until_yield(&contention, &now), times * CONTENTION_BUSY_POLL);
    contention_end_wait(&contention);
    cr_assert_eq(time_until_yield(&contention, &now), CONTENTION_BUSY_POLL);
}

Test(worker, on_a_shared_core_a_yield_that_is_owed_is_repeated_until_another_thread_runs)
{
    struct contention contention = {0};
    nanos now = SECOND;

    contention_yield_if_shared(&contention);
    cr_assert_not(contention.owes_yield, "no other thread has been seen");
    contention_note_yield(&contention, now, now + CONTENTION_SWITCH);
    contention_yield_if_shared(&contention);
    contention_note_yield(&contention, now, now + CONTENTION_SWITCH - 1);
    cr_assert(contention.owes_yield);
    contention_note_yield(&contention, now, now + CONTENTION_SWITCH);
    cr_assert_not(contention.owes_yield);

    contention_yield_if_shared(&contention);
    for (unsigned i = 0; i < CONTENTION_YIELD_TRIES; i++)
        cr_assert_eq(time_until_yield(&contention, &now), 0);
    contention_yield_if_shared(&contention);
    cr_assert_eq(time_until_yield(&contention, &now), CONTENTION_BUSY_POLL, "the other has left");
}

Test(worker, a_thread_is_pinned_or_the_cpu_is_named)
{
    int cpu = sched_getcpu();
    cpu_set_t cpus;

    cr_assert_lt(worker_start_thread(&worker, "test", CPU_SETSIZE - 1, &error), 0);
    cr_assert_not_null(strstr(error.text, "CPU 1023 is absent"), "%s", error.text);
    cr_assert_eq(worker_start_thread(&worker, "test", cpu, &error), 0);
    worker_call(&worker, read_affinity, &cpus);
    cr_assert_eq(CPU_COUNT(&cpus), 1);
    cr_assert(CPU_ISSET(cpu, &cpus));
}

#define RECEIVERS (WORKER_BATCHES + 2)

static struct worker receivers[RECEIVERS];
static struct named_task {
    struct task task;
    char name;
} handed[RECEIVERS + 3];

static void note_task(struct task *task)
{
    note(CONTAINER_OF(task, struct named_task, task)->name);
}

static void hand_over_many(struct task *unused)
{
    struct named_task *next = handed;

    (void)unused;
    worker_hand_over(&worker, receivers, &next++->task, note_task);
    worker_hand_over(&worker, receivers, &next++->task, note_task);
    cr_assert_eq(receivers[0].task_state, 0, "they have left one by one");
    worker_post(receivers, &next++->task, note_task);
    for (unsigned i = 0; i < RECEIVERS; i++)
        worker_hand_over(&worker, &receivers[i], &next++->task, note_task);
}

Test(worker, tasks_that_are_handed_over_leave_together_and_in_order)
{
    struct task task;

    for (unsigned i = 0; i < RECEIVERS; i++)
        cr_assert_eq(worker_init(&receivers[i], SECOND, SPIN, &error), 0);
    for (unsigned i = 0; i < ARRAY_LENGTH(handed); i++)
        handed[i].name = (char)('a' + i);
    worker_post(&worker, &task, hand_over_many);
    worker_step(&worker, SECOND);
    for (unsigned i = 0; i < RECEIVERS; i++) {
        worker_step(&receivers[i], SECOND);
        worker_destroy(&receivers[i]);
    }
    cr_assert_str_eq(trace, "abcdefghijklm");
}
