/* A worker's data QP, and the sharing of its send queue among peers. */
#include "lnd/efa/transfer.h"

#include "base/cache.h"

#include <errno.h>
#include <stdlib.h>

struct efa_limits efa_limits = {
    .send_depth = 1024,
    .receive_depth = 1024,
    .requests_served = 8192,
    .requests_answered = 16384,
    .cm_inbound = 32768,
    .cm_rnr_retries = 500,
    .untrusted_active = 64,
    .untrusted_queued = 16384,
};

/* A few quick retries by the device, then ours, which hold no send slot while they wait. */
#define RNR_RETRY 3
#define PAUSE_MIN (100 * MICROSECOND)
#define PAUSE_MAX (100 * MILLISECOND)

static bool has_work(struct efa_peer *peer)
{
    if (cds_list_empty(&peer->answers) &&
        (cds_list_empty(&peer->requests) || !efa_peer_can_request(peer)))
        return false;
    if (!peer->ah)
        efa_peer_request_ah(peer);
    return peer->ah != NULL;
}

NOINLINE void efa_queue_schedule(struct efa_peer *peer)
{
    struct efa_queue *queue = efa_queue_of(peer);

    if (!list_is_member(&peer->ni_queue_node) && has_work(peer))
        list_join(&peer->ni_queue_node, &queue->ready);
    if (!cds_list_empty(&queue->ready))
        worker_flush_soon(queue->lnet.worker, &queue->flush);
}

/* Posts one step of each ready peer, round-robin. */
NOINLINE FLATTEN static void post_ready(struct efa_queue *queue)
{
    while (!cds_list_empty(&queue->ready) && verbs_qp_room(queue->channel.qp)) {
        struct efa_peer *peer =
            CONTAINER_OF(list_pop(&queue->ready), struct efa_peer, ni_queue_node);

        /* A peer that has used its share is scheduled again by its next completion. */
        if (!efa_peer_may_post(peer) || !has_work(peer))
            continue;
        struct cds_list_head *list =
            cds_list_empty(&peer->answers) ? &peer->requests : &peer->answers;

        efa_post(CONTAINER_OF(list_pop(list), struct efa_transfer, queue_node));
        list_join(&peer->ni_queue_node, &queue->ready);
    }
}

/* Rings one doorbell for all that this iteration has posted. */
static void flush_queue(struct flush *flush)
{
    struct efa_queue *queue = CONTAINER_OF(flush, struct efa_queue, flush);

    if (!cds_list_empty(&queue->ready))
        post_ready(queue);
    worker_timer_ensure(queue->lnet.worker, &queue->sweep, LNET_SWEEP_INTERVAL);
    efa_channel_flush(&queue->channel);
}

void efa_queue_pause(struct efa_peer *peer)
{
    struct efa_queue *queue = efa_queue_of(peer);

    if (peer->paused_until)
        return;
    if (peer->pause == 0)
        peer->busy_since = efa_now(peer);
    else if (efa_now(peer) - peer->busy_since >= LNET_STALL_TIME)
        lnd_peer_report_failure(&peer->lnet);
    peer->pause = MIN(MAX(2 * peer->pause, PAUSE_MIN), PAUSE_MAX);
    peer->is_unblocked = false;
    peer->paused_until = efa_now(peer) + peer->pause;
    list_leave(&peer->ni_queue_node);
    list_join(&peer->ni_queue_node, &queue->paused);
    worker_timer_before(queue->lnet.worker, &queue->unpause, peer->paused_until);
}

static void unpause(struct timer *timer)
{
    struct efa_queue *queue = CONTAINER_OF(timer, struct efa_queue, unpause);
    struct efa_peer *peer;
    struct efa_peer *next;

    cds_list_for_each_entry_safe(peer, next, &queue->paused, ni_queue_node) {
        if (peer->paused_until > efa_now(peer)) {
            worker_timer_before(queue->lnet.worker, timer, peer->paused_until);
            continue;
        }
        peer->paused_until = 0;
        list_leave(&peer->ni_queue_node);
        efa_queue_schedule(peer);
    }
}

FLATTEN static bool poll_queue(struct poller *poller)
{
    struct efa_queue *queue = CONTAINER_OF(poller, struct efa_queue, channel.poller);
    struct verbs_completion completions[EFA_COMPLETIONS_PER_POLL];
    size_t count = efa_channel_poll(&queue->channel, completions);

    for (struct verbs_completion *next = completions; next != completions + count; next++) {
        if (!next->is_receive)
            efa_take_completion(queue, next);
        else if (efa_channel_has_frame(&queue->channel, next))
            efa_take_frame(queue, next->frame, next->length);
    }
    return count > 0;
}

int efa_queue_create(struct lnet_ni *ni, struct lnet_worker *owner, struct error *error)
{
    struct efa_queue *queue = cache_lines_alloc(sizeof *queue);

    if (!queue)
        return FAIL(error, -ENOMEM, "out of memory for a queue pair");
    CDS_INIT_LIST_HEAD(&queue->swept);
    CDS_INIT_LIST_HEAD(&queue->ready);
    CDS_INIT_LIST_HEAD(&queue->paused);
    CDS_INIT_LIST_HEAD(&queue->ah_peers);
    CDS_INIT_LIST_HEAD(&queue->slab_waiters);
    queue->slab_retry.run = efa_queue_retry_slabs;
    queue->flush.run = flush_queue;
    queue->sweep.run = efa_transfers_sweep;
    queue->unpause.run = unpause;
    queue->channel.ni = ni;
    queue->channel.worker = &owner->loop;
    queue->channel.poller.poll = poll_queue;
    /* Random, so that a later QP with this number refuses old frames. Bit 31 is privileged. */
    queue->qp.qkey = (uint32_t)random_next(&ni->node->control->random) >> 1;

    int status = lnet_ni_queue_init(&queue->lnet, ni, owner, error);
    const struct verbs_qp_options options = {
        .send_depth = efa_limits.send_depth,
        .receive_depth = efa_limits.receive_depth,
        .frame_size = efa_frame_size(efa_ni_of(queue)),
        .qkey = queue->qp.qkey,
        .rnr_retry = RNR_RETRY,
        .vector = owner->index + 1, /* the manager QP has 0 */
    };

    if (status == 0 &&
        pool_init(&queue->transfer_pool, sizeof(struct efa_transfer), EFA_TRANSFERS_MAX))
        status =
            FAIL(error, -ENOMEM, "cannot reserve address space for transfers; raise 'ulimit -v'");
    if (status == 0)
        status = efa_channel_open(&queue->channel, efa_ni_of(queue)->device, &options, error);
    if (status == 0)
        queue->qp.number = verbs_qp_number(queue->channel.qp);
    return status;
}

void efa_queue_stop(struct efa_queue *queue)
{
    assert(worker_is_current(queue->lnet.worker));
    efa_track_or_fail_posted(queue);
    efa_channel_close(&queue->channel);
    efa_transfers_abort(queue);
    worker_flush_cancel(&queue->flush);
    worker_flush_cancel(&queue->slab_retry);
    worker_timer_cancel(&queue->unpause);
    worker_timer_cancel(&queue->sweep);
    while (list_pop(&queue->ready) || list_pop(&queue->paused) || list_pop(&queue->ah_peers) ||
           list_pop(&queue->slab_waiters) || list_pop(&queue->swept))
        continue;
}

void efa_queue_destroy(struct efa_queue *queue)
{
    efa_channel_close(&queue->channel);
    pool_destroy(&queue->transfer_pool);
    lnet_ni_queue_destroy(&queue->lnet);
    free(queue);
}
