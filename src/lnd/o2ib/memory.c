/*
 * A transfer's memory. A source is only ever read by our own device. A sink is granted to the peer
 * for that one transfer, and goes back to LNet only when the grant has been revoked.
 */
#include "lnd/common/registration.h"
#include "lnd/o2ib/internal.h"

/* Sources and sinks share one MR, which gives no peer any access. */
int o2ib_region_register(struct lnet_ni *ni, struct lnet_region *region, enum lnet_access access,
                         struct lnet_registration **registration, struct error *error)
{
    (void)access;
    return lnd_region_register(ni, rc_device_verbs(o2ib_ni_of(ni)->device), region,
                               VERBS_LOCAL_WRITE, registration, error);
}

static void continue_after_registrar(struct o2ib_transfer *transfer, int status,
                                     enum o2ib_step step)
{
    assert(transfer->awaits_registrar);
    transfer->awaits_registrar = false;
    if (status && transfer->connection->state < O2IB_CLOSING)
        o2ib_transfer_refuse(transfer, -ENOMEM);
    else
        o2ib_transfer_queue(transfer, step);
}

static void registration_ended(struct task *task)
{
    struct o2ib_transfer *transfer = CONTAINER_OF(task, struct o2ib_transfer, registration.task);

    continue_after_registrar(transfer, transfer->registration.status, transfer->step);
}

COLD static void await_registration(struct o2ib_transfer *transfer, struct lnet_region *region)
{
    struct lnet_ni_queue *queue = transfer->connection->peer->lnet.queue;

    transfer->awaits_registrar = true;
    transfer->registration = (struct lnet_registration_request){
        .ni = queue->ni,
        .region = region,
        .access = LNET_ACCESS_LOCAL,
        .worker = queue->worker,
        .done = registration_ended,
    };
    lnet_region_register(&transfer->registration);
}

/* The MRs of the slice's region, or NULL if the transfer must wait for them. */
static const struct verbs_region *find_mrs(struct o2ib_transfer *transfer,
                                           const struct lnet_slice *slice,
                                           struct verbs_address *local)
{
    const struct verbs_region *mrs =
        lnd_region_mrs(o2ib_peer_ni(transfer->connection->peer), slice->region);

    if (mrs && verbs_region_as_sink(mrs, slice->data, local))
        return mrs;
    await_registration(transfer, slice->region);
    return NULL;
}

bool o2ib_transfer_find_source(struct o2ib_transfer *transfer, const struct lnet_slice *slice,
                               struct verbs_address *local)
{
    return find_mrs(transfer, slice, local) != NULL;
}

static void retry_slab(struct flush *flush)
{
    o2ib_transfer_queue(CONTAINER_OF(flush, struct o2ib_transfer, slab_retry), O2IB_GRANT);
}

static size_t slab_bytes_of(const struct o2ib_peer *peer)
{
    const struct o2ib_connection *connection;
    const struct o2ib_transfer *transfer;
    size_t bytes = 0;

    cds_list_for_each_entry(connection, &peer->connections, node) {
        cds_list_for_each_entry(transfer, &connection->transfers, node)
            bytes += transfer->slab ? transfer->slab->region.whole.length : 0;
    }
    return bytes;
}

/* A descriptor has one rkey, so a sink of several slices is filled from a slab. */
NOINLINE static bool take_slab(struct o2ib_transfer *transfer)
{
    struct o2ib_peer *peer = transfer->connection->peer;
    struct lnet_slab_pool *pool = &o2ib_worker(peer)->send_slabs;

    /* A peer may hold a quarter of what is free, so that a stalled one cannot take all. */
    if (4 * slab_bytes_of(peer) <= lnet_slab_pool_room(pool))
        transfer->slab = lnet_slab_take(pool, transfer->message->buffer.length, &nid_any);
    if (!transfer->slab) {
        transfer->slab_retry.run = retry_slab;
        lnet_slab_pool_wait(pool, &transfer->slab_retry);
    }
    return transfer->slab != NULL;
}

static void granted(struct rc_grant *grant, int status)
{
    continue_after_registrar(CONTAINER_OF(grant, struct o2ib_transfer, grant), status,
                             O2IB_SEND_ACK);
}

static void revoked(struct rc_grant *grant)
{
    struct o2ib_transfer *transfer = CONTAINER_OF(grant, struct o2ib_transfer, grant);

    transfer->awaits_registrar = false;
    if (transfer->step != O2IB_AWAIT_REVOKE) {
        o2ib_transfer_abort(transfer);
        return;
    }
    if (transfer->slab && transfer->status == 0)
        lnet_buffer_write(&transfer->message->buffer, transfer->slab->data);
    o2ib_transfer_finalize(transfer, transfer->status);
}

bool o2ib_transfer_grant(struct o2ib_transfer *transfer)
{
    const struct lnet_buffer *sink = &transfer->message->buffer;
    struct lnet_slice slice = lnet_buffer_slice(sink, 0);
    const struct verbs_region *mrs = NULL;

    if (slice.length < sink->length) {
        if (!transfer->slab && !take_slab(transfer))
            return false;
        slice = transfer->slab->region.whole;
    }
    if (o2ib_device_info(transfer->connection->peer)->has_windows &&
        !(mrs = find_mrs(transfer, &slice, &(struct verbs_address){0})))
        return false;
    /* A peer that says DONE without writing must not get an earlier payload passed on. */
    if (slice.region->memory == LNET_MEMORY_DAEMON)
        memset(slice.data, 0, sink->length);
    transfer->grant.granted = granted;
    transfer->grant.revoked = revoked;
    transfer->awaits_registrar =
        !rc_grant(transfer->connection->rc, &transfer->grant, mrs, slice.data, sink->length);
    if (!transfer->awaits_registrar)
        transfer->step = O2IB_SEND_ACK;
    return !transfer->awaits_registrar;
}

void o2ib_transfer_revoke(struct o2ib_transfer *transfer, int status)
{
    transfer->step = O2IB_AWAIT_REVOKE;
    transfer->status = status;
    rc_revoke(transfer->connection->rc, &transfer->grant);
}
