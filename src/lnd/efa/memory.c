/*
 * A transfer's memory: the source that its peer is granted, or the sink of its READ. A transfer
 * that lacks an MR or a slab waits here, and is then queued at the same step again.
 */
#include "lnd/common/registration.h"
#include "lnd/efa/transfer.h"

#include <errno.h>

int efa_region_register(struct lnet_ni *ni, struct lnet_region *region, enum lnet_access access,
                        struct lnet_registration **registration, struct error *error)
{
    return lnd_region_register(ni, CONTAINER_OF(ni, struct efa_ni, lnet)->device, region,
                               access == LNET_ACCESS_LOCAL ? VERBS_LOCAL_WRITE : VERBS_REMOTE_READ,
                               registration, error);
}

static struct verbs_region *find_mrs(const struct efa_transfer *transfer,
                                     const struct lnet_region *region)
{
    return lnd_region_mrs(transfer->peer->lnet.queue->ni, region);
}

static void registration_ended(struct task *task)
{
    struct efa_transfer *transfer = CONTAINER_OF(task, struct efa_transfer, registration.task);

    assert(transfer->awaits_registrar && !transfer->posted);
    transfer->awaits_registrar = false;
    if (transfer->registration.status)
        efa_transfer_expire(transfer, -ENOMEM);
    else
        efa_transfer_submit(transfer, transfer->step);
}

COLD static void await_registration(struct efa_transfer *transfer, struct lnet_region *region,
                                    enum lnet_access access)
{
    struct lnet_ni_queue *queue = transfer->peer->lnet.queue;

    efa_transfer_enter(transfer, LNET_PHASE_QUEUED);
    transfer->awaits_registrar = true;
    transfer->registration = (struct lnet_registration_request){
        .ni = queue->ni,
        .region = region,
        .access = access,
        .worker = queue->worker,
        .done = registration_ended,
    };
    lnet_region_register(&transfer->registration);
}

bool efa_transfer_find_sink(struct efa_transfer *transfer, struct verbs_read *read)
{
    struct lnet_slice slice = lnet_buffer_slice(&transfer->message->buffer, transfer->bytes_read);
    const struct verbs_region *mrs = find_mrs(transfer, slice.region);
    struct verbs_address local;

    if (!mrs || !verbs_region_as_sink(mrs, slice.data, &local)) {
        await_registration(transfer, slice.region, LNET_ACCESS_LOCAL);
        return false;
    }
    read->lkey = local.key;
    read->local_address = local.address;
    read->length = transfer->read_length = (uint32_t)slice.length;
    return true;
}

static uint32_t *slab_account(const struct efa_transfer *transfer)
{
    return transfer->is_kept ? &transfer->peer->kept_bytes : &transfer->peer->source_bytes;
}

/* A peer may hold one part in `parts` of what is free, so that it cannot take all. */
static bool take_slab(struct efa_transfer *transfer, uint32_t length, const struct nid *reader,
                      unsigned parts)
{
    struct lnet_slab_pool *pool = &transfer->peer->lnet.queue->owner->send_slabs;
    uint32_t *held = slab_account(transfer);

    if ((size_t)*held * parts > lnet_slab_pool_room(pool) ||
        !(transfer->slab = lnet_slab_take(pool, length, reader)))
        return false;
    *held += (uint32_t)lnet_slab_size(length);
    return true;
}

void efa_transfer_give_slab(struct efa_transfer *transfer)
{
    *slab_account(transfer) -=
        (uint32_t)lnet_slab_size((uint32_t)transfer->slab->region.whole.length);
    lnet_slab_give(transfer->slab);
    transfer->slab = NULL;
}

/*
 * A kept IMMEDIATE may use more of the slab pool than a source, because a source can wait for a
 * slab and an IMMEDIATE would be dropped.
 */
bool efa_transfer_keep(struct efa_transfer *transfer, const uint8_t *payload)
{
    uint32_t length = transfer->message->header.payload_length;
    const struct nid *own = &transfer->peer->lnet.queue->ni->nid;

    if (!take_slab(transfer, length, transfer->message->waiting ? &nid_any : own, 1))
        return false;
    memcpy(transfer->slab->data, payload, length);
    return true;
}

static bool copy_to_slab(struct efa_transfer *transfer)
{
    struct lnd_peer *lnd_peer = &transfer->peer->lnet;
    struct lnet_slab_pool *pool = &lnd_peer->queue->owner->send_slabs;
    const struct lnet_buffer *source = &transfer->message->buffer;
    const struct nid *reader = lnd_peer_primary(lnd_peer);

    assert(!transfer->slab && !transfer->grant.rkey);
    if (!take_slab(transfer, source->length, reader, 4)) {
        lnet_slab_pool_wait(pool, &efa_queue_of(transfer->peer)->slab_retry);
        return false;
    }
    struct lnet_buffer copy = lnet_slab_buffer(transfer->slab, source->length);
    bool exposed = lnet_buffer_expose(&copy, reader);

    assert(exposed);
    lnet_buffer_read(source, transfer->slab->data);
    return exposed;
}

static bool serve_first_waiter(struct efa_peer *peer)
{
    if (cds_list_empty(&peer->slab_waiters) ||
        !copy_to_slab(cds_list_first_entry(&peer->slab_waiters, struct efa_transfer, queue_node)))
        return false;
    struct efa_transfer *transfer =
        CONTAINER_OF(list_pop(&peer->slab_waiters), struct efa_transfer, queue_node);

    efa_transfer_submit(transfer, transfer->step);
    return true;
}

/* Serves the peers round robin, until none can have another slab. */
void efa_queue_retry_slabs(struct flush *flush)
{
    struct efa_queue *queue = CONTAINER_OF(flush, struct efa_queue, slab_retry);
    struct cds_list_head round;
    struct cds_list_head *node;

    list_take_all(&queue->slab_waiters, &round);
    while ((node = list_pop(&round))) {
        struct efa_peer *peer = CONTAINER_OF(node, struct efa_peer, slab_node);
        bool served = serve_first_waiter(peer);

        if (!cds_list_empty(&peer->slab_waiters))
            list_join(node, served ? &round : &queue->slab_waiters);
    }
}

/* For a buffer that the peer may not read in place. Returns false if the transfer must wait. */
NOINLINE static bool stage(struct efa_transfer *transfer)
{
    struct efa_peer *peer = transfer->peer;

    if (copy_to_slab(transfer))
        return true;
    efa_transfer_enter(transfer, LNET_PHASE_QUEUED);
    list_join(&transfer->queue_node, &peer->slab_waiters);
    list_join(&peer->slab_node, &efa_queue_of(peer)->slab_waiters);
    return false;
}

static bool grant_slice(struct efa_transfer *transfer, struct lnet_slice slice,
                        struct verbs_address *remote)
{
    struct verbs_region *mrs = find_mrs(transfer, slice.region);

    if (mrs && verbs_grant(mrs, slice.data, &transfer->grant, remote))
        return true;
    await_registration(transfer, slice.region, LNET_ACCESS_REMOTE_READ);
    return false;
}

bool efa_transfer_read_kept(struct efa_transfer *transfer, struct verbs_read *read)
{
    struct lnet_buffer kept =
        lnet_slab_buffer(transfer->slab, transfer->message->header.payload_length);
    bool exposed = lnet_buffer_expose(&kept, &transfer->peer->lnet.queue->ni->nid);
    struct verbs_address remote;

    assert(exposed && read->length == transfer->message->buffer.length);
    if (!exposed || !grant_slice(transfer, transfer->slab->region.whole, &remote))
        return false;
    read->remote_address = remote.address;
    read->rkey = remote.key;
    return true;
}

bool efa_transfer_grant(struct efa_transfer *transfer, struct efa_descriptor *descriptor)
{
    const struct lnet_buffer *source = &transfer->message->buffer;

    if (!transfer->slab && !lnet_buffer_expose(source, lnd_peer_primary(&transfer->peer->lnet)) &&
        !stage(transfer))
        return false;
    struct lnet_slice slice =
        transfer->slab ? transfer->slab->region.whole : lnet_buffer_slice(source, 0);
    struct verbs_address remote;

    if (!grant_slice(transfer, slice, &remote))
        return false;
    *descriptor = (struct efa_descriptor){remote.address, remote.key, source->length};
    return true;
}

static void revoked(struct task *task)
{
    struct efa_transfer *transfer = CONTAINER_OF(task, struct efa_transfer, grant.task);

    assert(transfer->step == EFA_AWAIT_REVOKE && !transfer->grant.rkey);
    transfer->awaits_registrar = false;
    transfer->peer->lnet.queue->owner->counters[LNET_RKEY_REVOKED] += transfer->grant.retired_rkey;
    efa_transfer_finalize(transfer, transfer->status);
}

void efa_transfer_revoke(struct efa_transfer *transfer)
{
    transfer->awaits_registrar = true;
    verbs_grant_revoke(&transfer->grant, transfer->peer->lnet.queue->worker, revoked);
}
