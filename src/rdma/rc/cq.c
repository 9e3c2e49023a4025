/* A worker's CQs: reserving their entries, polling them, and sleeping on their channel. */
#include "base/cache.h"
#include "rdma/rc/internal.h"

#include <errno.h>
#include <stdlib.h>

#define COMPLETIONS_PER_POLL 64
#define FIRST_SIZE 1024U
#define GROWTH 4U

static struct rc_cq_part *first_part(const struct rc_cq *cq)
{
    return atomic_load_explicit(&cq->parts, memory_order_acquire);
}

static int poll_part(struct rc_cq_part *part)
{
    struct ibv_wc completions[COMPLETIONS_PER_POLL];
    int count = ibv_poll_cq(part->cq, COMPLETIONS_PER_POLL, completions);

    if (count > 0)
        rc_qp_complete(completions, count);
    return count;
}

void rc_cq_drain(struct rc_cq_part *part)
{
    for (uint32_t taken = 0; taken < part->size; taken += COMPLETIONS_PER_POLL)
        if (poll_part(part) < COMPLETIONS_PER_POLL)
            return;
}

static bool poll_parts(struct poller *poller)
{
    const struct rc_cq *cq = CONTAINER_OF(poller, struct rc_cq, poller);
    bool busy = false;

    for (struct rc_cq_part *part = first_part(cq); part; part = part->next)
        busy |= poll_part(part) > 0;
    return busy;
}

static bool park(struct poller *poller)
{
    const struct rc_cq *cq = CONTAINER_OF(poller, struct rc_cq, poller);

    for (struct rc_cq_part *part = first_part(cq); part; part = part->next)
        ibv_req_notify_cq(part->cq, 0);
    return !poll_parts(poller);
}

static void became_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct rc_cq *cq = CONTAINER_OF(watcher, struct rc_cq, readable);
    const struct verbs_provider *provider = &cq->device->provider->verbs;
    struct ibv_cq *notified;
    void *context;

    (void)events;
    while (provider->get_cq_event(cq->channel, &notified, &context) == 0)
        provider->ack_cq_events(notified, 1);
    if (errno == EIO) /* the device is gone, and the channel would stay readable */
        ev_io_stop(loop, watcher);
    worker_poll_start(cq->worker, &cq->poller);
}

void rc_cq_add(struct rc_cq *cq, struct rc_connection *connection)
{
    list_join(&connection->cq_node, &cq->connections);
    ev_io_start(cq->worker->loop, &cq->readable);
}

static struct rc_cq_part *add_part(struct rc_cq *cq, uint32_t entries, struct error *error)
{
    struct rc_device *device = cq->device;
    struct rc_cq_part *last = first_part(cq);
    uint32_t size = MAX(MIN(last ? GROWTH * last->size : FIRST_SIZE, device->cq_size_max), entries);
    struct rc_cq_part *part = calloc(1, sizeof *part);

    if (part)
        part->cq = device->provider->create_cq(device->verbs.context, (int)size, NULL, cq->channel,
                                               (int)cq->vector);
    if (!part || !part->cq) {
        error_format(error, "cannot create a CQ of %u entries on %s: %s", size,
                     device->verbs.info.name, strerror(errno));
        free(part);
        return NULL;
    }
    part->size = size;
    part->next = last;
    ibv_req_notify_cq(part->cq, 0); /* the worker may be asleep */
    atomic_store_explicit(&cq->parts, part, memory_order_release);
    return part;
}

struct rc_cq_part *rc_cq_reserve(struct rc_cq *cq, uint32_t entries, struct error *error)
{
    struct rc_cq_part *part = first_part(cq);

    while (part && part->size - part->reserved < entries)
        part = part->next;
    if (!part)
        part = add_part(cq, entries, error);
    if (part)
        part->reserved += entries;
    return part;
}

int rc_cq_create(struct rc_device *device, struct worker *worker, uint32_t vector,
                 const struct rc_handlers *handlers, struct rc_cq **cq, struct error *error)
{
    struct ibv_context *context = device->verbs.context;
    struct rc_cq *created = cache_lines_alloc(sizeof *created);

    if (!created || !(created->channel = device->provider->create_comp_channel(context))) {
        int cause = created ? errno : ENOMEM;

        free(created);
        return FAIL(error, -cause, "cannot create a completion channel on %s: %s",
                    device->verbs.info.name, strerror(cause));
    }
    created->device = device;
    created->worker = worker;
    created->handlers = *handlers;
    created->vector = vector % (uint32_t)MAX(context->num_comp_vectors, 1);
    created->poller = (struct poller){.poll = poll_parts, .park = park};
    ev_io_init(&created->readable, became_readable, created->channel->fd, EV_READ);
    CDS_INIT_LIST_HEAD(&created->connections);
    *cq = created;
    return 0;
}

static void fail_connections(void *argument)
{
    struct rc_cq *cq = argument;
    struct rc_connection *connection;

    cds_list_for_each_entry(connection, &cq->connections, cq_node)
        rc_connection_fail(connection, RC_LOCAL_ERROR, "the interface is stopping");
}

static void stop_polling(void *argument)
{
    struct rc_cq *cq = argument;

    assert(cds_list_empty(&cq->connections));
    if (ev_is_active(&cq->readable))
        ev_io_stop(cq->worker->loop, &cq->readable);
    worker_poll_stop(&cq->poller);
}

void rc_cq_destroy(struct rc_cq *cq)
{
    const struct rc_provider *provider = cq->device->provider;

    worker_call(cq->worker, fail_connections, cq);
    worker_catch_up(cq->device->options.registrar);
    worker_catch_up(cq->worker);
    worker_call(cq->worker, stop_polling, cq);
    for (struct rc_cq_part *part = first_part(cq), *next; part; part = next) {
        next = part->next;
        assert(part->reserved == 0);
        provider->destroy_cq(part->cq);
        free(part);
    }
    provider->destroy_comp_channel(cq->channel);
    free(cq);
}
