/*
 * Pings many paths side by side. The window keeps the daemon from being swamped, which would make
 * sound paths time out. A ping that is overdue leaves the window, so dead paths hold up no others.
 */
#include "base/clock.h"
#include "check/cluster.h"

#include <assert.h>

#define SLOTS 2048U
#define EVENT_BATCH 64

/* A ping in flight. Its place among the slots is also that of its sink. */
struct slot {
    struct path *path;
    nanos started;
    bool in_window;
    TAILQ_ENTRY(slot) link;
};

struct pings {
    struct cluster *cluster;
    struct pace pace;
    ping_taker *take;
    unsigned in_flight;
    unsigned in_window;
    TAILQ_HEAD(, slot) window; /* the oldest first */
    TAILQ_HEAD(, slot) free;
    struct slot slots[SLOTS];
};

void ping_later(struct cluster *cluster, struct path *path, enum path_step step)
{
    assert(path->local);
    path->step = step;
    STAILQ_INSERT_TAIL(&cluster->queue, path, queued);
}

static uint32_t sink_size(enum path_step step)
{
    if (step == STEP_READ)
        return READ_SIZE;
    return step == STEP_ROUTE_QUERY ? PING_ROUTE_QUERY_SIZE : PING_SIZE_MAX;
}

static bool may_start(const struct pings *pings)
{
    return !STAILQ_EMPTY(&pings->cluster->queue) && pings->in_window < pings->pace.window &&
           pings->in_flight < SLOTS;
}

static int start(struct pings *pings)
{
    struct cluster *cluster = pings->cluster;
    struct path *path = STAILQ_FIRST(&cluster->queue);
    struct slot *slot = TAILQ_FIRST(&pings->free);
    struct efalnet_transfer get = ping_transfer(&cluster->examination, &path->local->nid,
                                                &path->remote, sink_size(path->step));

    STAILQ_REMOVE_HEAD(&cluster->queue, queued);
    TAILQ_REMOVE(&pings->free, slot, link);
    *slot = (struct slot){.path = path, .started = monotonic_now(), .in_window = true};
    TAILQ_INSERT_TAIL(&pings->window, slot, link);
    pings->in_flight++;
    pings->in_window++;
    if (path->is_first_try)
        get.timeout_ms = howmany(get.timeout_ms, 3);
    get.user_data = slot - pings->slots;
    get.offset = get.user_data * READ_SIZE;
    return checked(efalnet_queue_get(cluster->examination.net, &get));
}

static void leave_window(struct pings *pings, struct slot *slot)
{
    if (!slot->in_window)
        return;
    TAILQ_REMOVE(&pings->window, slot, link);
    slot->in_window = false;
    pings->in_window--;
}

static int finish(struct pings *pings, const struct efalnet_event *event, nanos now)
{
    struct slot *slot = &pings->slots[event->user_data];
    struct path *path = slot->path;
    struct ping ping;

    assert(event->flags & EFALNET_FINAL);
    if (event->status == -ESHUTDOWN)
        return FAILURE("%s", efalnet_status_text(event->status));
    path->status = event->status;
    if (path->status == 0 && ping_decode(event->data, event->length, &ping))
        path->status = -EPROTO;
    leave_window(pings, slot);
    TAILQ_INSERT_HEAD(&pings->free, slot, link);
    pings->in_flight--;
    return pings->take(pings->cluster, path, path->status ? NULL : &ping, now - slot->started);
}

static int take_events(struct pings *pings)
{
    struct efalnet_event events[EVENT_BATCH];
    int timeout_ms = pings->in_window ? (int)howmany(pings->pace.patience, MILLISECOND) : -1;
    int count = efalnet_wait(pings->cluster->examination.net, events, EVENT_BATCH, timeout_ms);
    int status = count == -EINTR ? EXIT_SUCCESS : checked(count);
    nanos now = monotonic_now();
    struct slot *oldest;

    for (int i = 0; i < count && !status; i++)
        status = finish(pings, &events[i], now);
    while ((oldest = TAILQ_FIRST(&pings->window)) && now - oldest->started >= pings->pace.patience)
        leave_window(pings, oldest);
    return status;
}

int pings_run(struct cluster *cluster, struct pace pace, ping_taker *take)
{
    struct examination *examination = &cluster->examination;
    struct pings pings = {.cluster = cluster, .pace = pace, .take = take};
    int status = EXIT_SUCCESS;

    if (!examination->sink)
        status = checked(efalnet_region_create(examination->net, (size_t)SLOTS * READ_SIZE,
                                               EFALNET_REGION_SINK, &examination->sink));
    TAILQ_INIT(&pings.window);
    TAILQ_INIT(&pings.free);
    for (unsigned i = 0; i < SLOTS; i++)
        TAILQ_INSERT_TAIL(&pings.free, &pings.slots[i], link);
    while (!status && (pings.in_flight || !STAILQ_EMPTY(&cluster->queue)))
        status = may_start(&pings) ? start(&pings) : take_events(&pings);
    return status;
}
