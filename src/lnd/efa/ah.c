/*
 * Address handles (AHs). A device has about a thousand. At that limit, the AHs of idle peers are
 * evicted, and created again when needed. A peer with a transfer keeps its AH: our requests need
 * it, and so do the peer's READs of our memory.
 */
#include "lnd/efa/cm.h"
#include "lnd/efa/transfer.h"

#include <errno.h>

#define EVICTIONS_PER_CALL 16U
#define RETRY_INTERVAL (5 * MILLISECOND)
#define WAIT_MAX (5 * SECOND)

/* On the peer's worker. */

void efa_peer_swap_ah(struct efa_peer *peer, struct verbs_ah **ah)
{
    struct verbs_ah *old = peer->ah;

    peer->ah = *ah;
    peer->is_unblocked = false;
    *ah = old;
    list_leave(&peer->ah_node);
    if (peer->ah)
        list_join(&peer->ah_node, &efa_queue_of(peer)->ah_peers);
}

struct eviction {
    struct efa_queue *queue;
    unsigned count;
    struct verbs_ah *ahs[EVICTIONS_PER_CALL];
};

/* The clock algorithm: a peer that has posted since the last scan is skipped once. */
static void scan_for_idle(struct eviction *eviction)
{
    struct cds_list_head *ah_peers = &eviction->queue->ah_peers;
    const struct cds_list_head *last = ah_peers->prev;
    bool seen_all = cds_list_empty(ah_peers);

    while (!seen_all && eviction->count < EVICTIONS_PER_CALL) {
        struct efa_peer *peer = CONTAINER_OF(list_pop(ah_peers), struct efa_peer, ah_node);

        seen_all = &peer->ah_node == last;
        if (!peer->initiator.transfers && !peer->responder.transfers && !peer->posted &&
            !peer->has_posted)
            efa_peer_swap_ah(peer, &eviction->ahs[eviction->count++]);
        else
            list_join(&peer->ah_node, ah_peers);
        peer->has_posted = false;
    }
}

static void evict(void *argument)
{
    struct eviction *eviction = argument;

    scan_for_idle(eviction);
    if (eviction->count == 0)
        scan_for_idle(eviction);
}

static void ah_arrived(struct task *task)
{
    struct efa_cm_work *work = efa_cm_of_task(task);
    struct efa_peer *peer = efa_cm_peer(work);

    if (peer)
        peer->awaits_ah = false;
    if (peer && !peer->ah && work->cause) {
        efa_transfers_fail_queued(peer, work->out_of_ahs ? -ENOBUFS : -EHOSTUNREACH);
    } else if (peer) {
        if (!peer->ah && efa_peer_is_at(peer, &work->address))
            efa_peer_swap_ah(peer, &work->ah);
        efa_queue_schedule(peer);
    }
    efa_cm_discard(work);
}

static void return_ah(struct efa_cm_work *work)
{
    efa_cm_to_worker(work, ah_arrived);
}

static void acquire_for_peer(struct task *task)
{
    efa_cm_await_ah(efa_cm_of_task(task), return_ah);
}

void efa_peer_request_ah(struct efa_peer *peer)
{
    struct efa_cm_work *work = peer->awaits_ah ? NULL : efa_cm_create(peer);

    if (work) {
        peer->awaits_ah = true;
        worker_post(efa_control(work->ni), &work->task, acquire_for_peer);
    }
}

/* On the control thread. */

/* Returns whether any NI queue had an idle AH to evict. */
static bool reclaim(struct efa_ni *ni)
{
    bool found = false;

    for (unsigned i = 0; i < ni->lnet.queue_count; i++) {
        struct eviction eviction = {.queue =
                                        CONTAINER_OF(ni->lnet.queues[i], struct efa_queue, lnet)};

        worker_call(eviction.queue->lnet.worker, evict, &eviction);
        for (unsigned j = 0; j < eviction.count; j++)
            verbs_ah_release(ni->device, eviction.ahs[j]);
        found |= eviction.count != 0;
    }
    return found;
}

void efa_cm_release_ah(struct efa_cm_work *work)
{
    assert(worker_is_current(efa_control(work->ni)));
    if (work->ah)
        verbs_ah_release(work->ni->device, work->ah);
    work->ah = NULL;
}

int efa_cm_acquire_ah(struct efa_cm_work *work, struct error *error)
{
    struct verbs_ah *ah = NULL;
    int status = verbs_ah_acquire(work->ni->device, work->address.gid, &ah, error);

    efa_cm_release_ah(work);
    work->ah = ah;
    return status;
}

static int acquire_or_evict(struct efa_cm_work *work, struct error *error)
{
    int status;

    do
        status = efa_cm_acquire_ah(work, error);
    while (status == -ENOMEM && reclaim(work->ni));
    return status;
}

static void finish(struct efa_cm_work *work, int status, const struct error *error)
{
    struct lnet_worker *control = work->ni->lnet.node->control;

    if (status) {
        log_limited(&control->log_limit, control->loop.now, "%s: %s", nid_text(&work->peer).text,
                    error->text);
        work->out_of_ahs = status == -ENOMEM;
        work->cause = "the device made no address handle for it";
    }
    work->ah_done(work);
}

static void retry(struct timer *timer)
{
    struct efa_manager *manager = CONTAINER_OF(timer, struct efa_manager, ah_retry);
    struct worker *control = manager->channel.worker;
    struct error error;
    bool full = false;

    while (!cds_list_empty(&manager->ah_waiters)) {
        struct efa_cm_work *work = efa_cm_of_node(manager->ah_waiters.next);
        int status = full ? -ENOMEM : acquire_or_evict(work, &error);

        full = status == -ENOMEM;
        if (full && control->now < work->deadline) {
            worker_timer_ensure(control, timer, RETRY_INTERVAL);
            return;
        }
        list_leave(&work->node);
        finish(work, status, &error);
    }
}

void efa_cm_await_ah(struct efa_cm_work *work, void (*ah_done)(struct efa_cm_work *))
{
    struct efa_manager *manager = &work->ni->manager;
    struct worker *control = manager->channel.worker;
    struct error error;

    work->ah_done = ah_done;
    if (!manager->channel.qp) {
        work->cause = EFA_STOPPED;
        ah_done(work);
        return;
    }
    /* If other work is waiting, the last scan found no idle AH, so it is not repeated. */
    int status = cds_list_empty(&manager->ah_waiters) ? acquire_or_evict(work, &error)
                                                      : efa_cm_acquire_ah(work, &error);
    if (status != -ENOMEM) {
        finish(work, status, &error);
        return;
    }
    work->deadline = control->now + WAIT_MAX;
    list_join(&work->node, &manager->ah_waiters);
    manager->ah_retry.run = retry;
    worker_timer_ensure(control, &manager->ah_retry, RETRY_INTERVAL);
}
