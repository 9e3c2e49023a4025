/* Event loops whose descriptors are bits, and a log that goes to the trace. */
#include "base/log.h"
#include "core.h"
#include "plumbing.h"

#include <stdarg.h>
#include <stdlib.h>

#define DESCRIPTORS_MAX 64

struct ev_loop {
    uint64_t watched;
};

static uint64_t open_descriptors;
static uint64_t readable_descriptors;
static ev_io *watchers[DESCRIPTORS_MAX];

static uint64_t bit_of(int descriptor)
{
    return UINT64_C(1) << descriptor;
}

int descriptor_open(void)
{
    CHECK(~open_descriptors, "out of descriptors");
    int descriptor = __builtin_ctzll(~open_descriptors);

    open_descriptors |= bit_of(descriptor);
    return descriptor;
}

void descriptor_close(int descriptor)
{
    CHECK(!watchers[descriptor], "a descriptor is closed while a loop watches it");
    open_descriptors &= ~bit_of(descriptor);
    descriptor_set_readable(descriptor, false);
}

void descriptor_set_readable(int descriptor, bool readable)
{
    readable_descriptors &= ~bit_of(descriptor);
    readable_descriptors |= readable ? bit_of(descriptor) : 0;
}

bool worker_is_wanted(const struct worker *worker)
{
    return atomic_load_explicit(&worker->task_state, memory_order_relaxed) ||
           worker->pollers.next != &worker->pollers || worker->flushes.next != &worker->flushes ||
           worker->loop->watched & readable_descriptors;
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
WRAP(ev_io_start);
WRAP(ev_io_stop);
WRAP(ev_run);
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

void __wrap_ev_io_start(struct ev_loop *loop, ev_io *watcher)
{
    watcher->active = true;
    watchers[watcher->fd] = watcher;
    loop->watched |= bit_of(watcher->fd);
}

void __wrap_ev_io_stop(struct ev_loop *loop, ev_io *watcher)
{
    if (!watcher->active)
        return;
    watcher->active = false;
    watchers[watcher->fd] = NULL;
    loop->watched &= ~bit_of(watcher->fd);
}

int __wrap_ev_run(struct ev_loop *loop, int flags)
{
    (void)flags;
    for (uint64_t left = loop->watched & readable_descriptors; left; left &= loop->watched) {
        ev_io *watcher = watchers[__builtin_ctzll(left)];

        left &= left - 1;
        ev_cb(watcher)(loop, watcher, EV_READ);
    }
    return 0;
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
