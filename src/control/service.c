#include "control/service.h"

#include <inttypes.h>
#include <stdio.h>
#include <systemd/sd-daemon.h>

/* How stale the line of status may be. */
#define STATUS_INTERVAL (2 * SECOND)

/* An answer is seen a tick after its probe, so this leaves a slow worker half of the period. */
#define TICKS_PER_WATCHDOG 4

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

static void refresh_status(struct service *service)
{
    char text[sizeof service->status];

    describe(service, text, sizeof text);
    if (strcmp(text, service->status) != 0 && sd_notifyf(0, "STATUS=%s", text) > 0)
        snprintf(service->status, sizeof service->status, "%s", text);
}

/* Returns whether a service manager was told. */
static bool announce_ready(struct service *service)
{
    describe(service, service->status, sizeof service->status);
    return sd_notifyf(0, "READY=1\nSTATUS=%s", service->status) != 0;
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
        sd_notify(0, "WATCHDOG=1");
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

    refresh_status(service);
    if (service->watchdog)
        feed_watchdog(service);
    schedule_tick(service);
}

void service_ready(struct service *service, struct lnet_node *node)
{
    uint64_t microseconds;

    service->node = node;
    service->tick.run = tick;
    if (!announce_ready(service))
        return;
    if (sd_watchdog_enabled(0, &microseconds) > 0) {
        service->watchdog = microseconds * MICROSECOND;
        probe_workers(service);
    }
    schedule_tick(service);
}

void service_reloading(void)
{
    sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%" PRIu64, monotonic_now() / MICROSECOND);
}

void service_reloaded(struct service *service, bool accepted)
{
    service->reload_refused = !accepted;
    if (!lnet_node_is_stopping(service->node))
        announce_ready(service);
}

void service_stopping(struct service *service)
{
    worker_timer_cancel(&service->tick);
    sd_notify(0, "STOPPING=1\nSTATUS=finishing the transfers that have begun");
}
