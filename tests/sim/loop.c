/* Event loops on the fake kernel's descriptors, and a log that goes to the trace. */
#include "base/log.h"
#include "core.h"
#include "lib/kernel.h"
#include "plumbing.h"

#include <stdarg.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct ev_loop {
    uint64_t ready_in; /* the last poll that found a descriptor ready */
};

static uint64_t polls = 1;

int descriptor_open(void)
{
    return eventfd(0, EFD_NONBLOCK);
}

void descriptor_close(int descriptor)
{
    close(descriptor);
}

void descriptor_set_readable(int descriptor, bool readable)
{
    if (readable)
        eventfd_write(descriptor, 1);
    else
        eventfd_read(descriptor, &(eventfd_t){0});
}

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
           worker->loop->ready_in == polls;
}

nanos worker_next_timer(const struct worker *worker)
{
    const struct cds_list_head *first = worker->timers.next;

    return first == &worker->timers ? NEVER : CONTAINER_OF(first, struct timer, node)->due;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names */
WRAP(ev_loop_new);
WRAP(ev_loop_destroy);
WRAP(ev_set_userdata);
WRAP(ev_set_loop_release_cb);
WRAP(ev_async_start);
WRAP(log_allowed);
void __wrap_log_from(struct log_origin origin, enum log_level level, const char *format, ...)
    PRINTF_LIKE(3);

struct ev_loop *__wrap_ev_loop_new(unsigned flags)
{
    (void)flags;
    return calloc(1, sizeof(struct ev_loop));
}

void __wrap_ev_loop_destroy(struct ev_loop *loop)
{
    free(loop);
}

/* These three serve a worker's sleep, and a worker that is stepped never sleeps. */

void __wrap_ev_set_userdata(struct ev_loop *loop, void *data)
{
    (void)loop, (void)data;
}

void __wrap_ev_set_loop_release_cb(struct ev_loop *loop, void (*release)(struct ev_loop *),
                                   void (*acquire)(struct ev_loop *))
{
    (void)loop, (void)release, (void)acquire;
}

void __wrap_ev_async_start(struct ev_loop *loop, ev_async *watcher)
{
    (void)loop, (void)watcher;
}

bool __wrap_log_allowed(struct log_limit *limit, nanos now)
{
    (void)limit, (void)now;
    return sim.trace != NULL;
}

void __wrap_log_from(struct log_origin origin, enum log_level level, const char *format, ...)
{
    char text[1024];
    va_list arguments;

    (void)origin, (void)level;
    if (!sim.trace)
        return;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    sim_trace("log: %s", text);
}
/* NOLINTEND(bugprone-reserved-identifier) */
