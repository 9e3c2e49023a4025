#include "control/service.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

/* How stale the line of status may be. */
#define STATUS_INTERVAL (2 * SECOND)

/* An answer is seen a tick after its probe, so this leaves a slow worker half of the period. */
#define TICKS_PER_WATCHDOG 4

/* sd_notify() blocks while the manager's socket is full. This returns false instead. */
PRINTF_LIKE(1) static bool notify(const char *format, ...)
{
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un manager = {.sun_family = AF_UNIX};
    char text[256];
    va_list arguments;

    if (!path || strlen(path) > sizeof manager.sun_path)
        return false;
    memcpy(manager.sun_path, path, strlen(path));
    if (*path == '@')
        *manager.sun_path = '\0'; /* an abstract name */
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    int descriptor = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (descriptor < 0)
        return false;
    ssize_t sent = sendto(descriptor, text, strlen(text), 0, (struct sockaddr *)&manager,
                          (socklen_t)(offsetof(struct sockaddr_un, sun_path) + strlen(path)));

    close(descriptor);
    return sent >= 0;
}

static void describe(const struct service *service, char *text, size_t size)
{
    const struct lnet_node *node = service->node;
    const char *note = service->reload_refused ? "; the last reload was refused" : "";
    unsigned count = lnet_node_ni_count(node);
    unsigned up = 0;

    for (unsigned i = 1; i < count; i++)
        up += lnet_ni_is_up(node->nis[i]);
    if (count > 1)
        snprintf(text, size, "%s, interfaces up: %u of %u%s", nid_text(&node->nis[1]->nid).text, up,
                 count - 1, note);
    else
        snprintf(text, size, "no interface yet%s", note);
}

/* Sends what the manager has not heard yet, in order. The next tick sends what is left. */
static void report(struct service *service)
{
    char text[sizeof service->status];

    if (service->owes_reloading &&
        !notify("RELOADING=1\nMONOTONIC_USEC=%" PRIu64, service->owes_reloading / MICROSECOND))
        return;
    service->owes_reloading = 0;
    describe(service, text, sizeof text);
    if ((service->owes_ready || strcmp(text, service->status) != 0) &&
        notify("%sSTATUS=%s", service->owes_ready ? "READY=1\n" : "", text)) {
        service->owes_ready = false;
        memcpy(service->status, text, sizeof text);
    }
}

static void answer_probe(struct task *task)
{
    struct service_probe *probe = CONTAINER_OF(task, struct service_probe, task);

    /* Release: the worker is done with the task before the control thread posts it again. */
    atomic_store_explicit(&probe->unanswered, false, memory_order_release);
}

static void probe_workers(struct service *service)
{
    struct lnet_node *node = service->node;

    service->probed_at = node->control->loop.now;
    service->stall_reported = false;
    for (unsigned i = 0; i < node->settings.workers; i++) {
        atomic_store_explicit(&service->probes[i].unanswered, true, memory_order_relaxed);
        worker_post(&node->workers[i].loop, &service->probes[i].task, answer_probe);
    }
}

/* The first worker that has not answered, or -1. */
static int silent_worker(struct service *service)
{
    for (unsigned i = 0; i < service->node->settings.workers; i++) {
        if (atomic_load_explicit(&service->probes[i].unanswered, memory_order_acquire))
            return (int)i;
    }
    return -1;
}

/* That this runs at all is the control thread's answer. */
static void feed_watchdog(struct service *service)
{
    nanos silence = service->node->control->loop.now - service->probed_at;
    int worker = silent_worker(service);

    if (worker < 0) {
        notify("WATCHDOG=1");
        probe_workers(service);
    } else if (silence >= service->watchdog / 2 && !service->stall_reported) {
        log_error("worker %d has not answered for %" PRIu64
                  " s; unless it does, systemd's watchdog ends the daemon",
                  worker, silence / SECOND);
        service->stall_reported = true;
    }
}

static void schedule_tick(struct service *service)
{
    nanos delay = STATUS_INTERVAL;

    if (service->watchdog)
        delay = MIN(delay, service->watchdog / TICKS_PER_WATCHDOG);
    worker_timer_ensure(&service->node->control->loop, &service->tick, delay);
}

static void tick(struct timer *timer)
{
    struct service *service = CONTAINER_OF(timer, struct service, tick);

    report(service);
    if (service->watchdog)
        feed_watchdog(service);
    schedule_tick(service);
}

void service_ready(struct service *service, struct lnet_node *node)
{
    uint64_t microseconds;

    service->node = node;
    service->tick.run = tick;
    if (!getenv("NOTIFY_SOCKET"))
        return;
    service->owes_ready = true;
    report(service);
    if (sd_watchdog_enabled(0, &microseconds) > 0) {
        service->watchdog = microseconds * MICROSECOND;
        probe_workers(service);
    }
    schedule_tick(service);
}

void service_reloading(struct service *service)
{
    service->owes_reloading = monotonic_now();
    service->owes_ready = false;
    report(service);
}

void service_reloaded(struct service *service, bool accepted)
{
    service->reload_refused = !accepted;
    if (lnet_node_is_stopping(service->node))
        return;
    service->owes_ready = true;
    report(service);
}

void service_stopping(struct service *service)
{
    worker_timer_cancel(&service->tick);
    notify("STOPPING=1\nSTATUS=finishing the transfers that have begun");
}
