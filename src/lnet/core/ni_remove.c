/*
 * Removing an NI from a node that runs. A timer on the control thread takes it through the states
 * of enum lnet_ni_state, so that thread stays free for other work.
 */
#include "lnet/diag/delay.h"
#include "lnet/msg/operation.h"
#include "lnet/peer/peer.h"
#include "lnet/peer/pinger.h"

#define CHECK_INTERVAL (2 * MILLISECOND)

/* After this no selection finds the NI, and no published path names it. */
static void unlist(struct lnet_ni *ni)
{
    struct lnet_node *node = ni->node;
    unsigned kept = 0;

    lnet_node_pause(node);
    for (unsigned i = 0; i < lnet_node_ni_count(node); i++) {
        if (node->nis[i] != ni)
            node->nis[kept++] = node->nis[i];
    }
    atomic_store_explicit(&node->ni_count, kept, memory_order_relaxed);
    atomic_store_explicit(&ni->up, false, memory_order_relaxed);
    lnet_node_resume(node);
    lnet_health_clear(node, ni);
    lnet_peers_interfaces_changed(node, true);
}

struct visit {
    struct lnet_worker *worker;
    struct lnet_ni *ni;
    bool busy;
};

static void end_waits(void *argument)
{
    struct visit *visit = argument;
    struct lnet_ni *ni = visit->ni;
    struct lnet_ni_queue *queue = lnet_ni_queue_on(ni, visit->worker);

    if (ni->state == LNET_NI_STOPPED)
        lnet_operations_abort(visit->worker, ni);
    if (!queue)
        return;
    lnet_delays_abort(queue);
    lnet_throttle_abort(queue);
    lnet_lazy_abort(queue);
    lnet_router_buffers_abort(queue);
    if (ni->lnd->is_busy && ni->lnd->is_busy(queue))
        visit->busy = true;
    else if (ni->state == LNET_NI_STOPPED)
        lnet_ni_queue_close_peers(queue);
}

/*
 * Ends what waits for the NI on every worker, and returns whether its LND is still busy. A worker
 * that has run this no longer reads a path that was published before unlist().
 */
static bool visit_workers(struct lnet_ni *ni)
{
    struct visit visit = {.ni = ni};

    for (unsigned i = 0; i <= ni->node->settings.workers; i++) {
        visit.worker = &ni->node->workers[i];
        worker_call(&visit.worker->loop, end_waits, &visit);
    }
    return visit.busy;
}

/* Releases are read first. Each one that is seen then has its taking seen too. */
static bool has_references(const struct lnet_ni *ni)
{
    const struct lnet_worker *workers = ni->node->workers;
    uint64_t released = 0;
    uint64_t taken = 0;

    for (unsigned i = 0; i <= ni->node->settings.workers; i++)
        released += atomic_load_explicit(&workers[i].nis_released[ni->index], memory_order_acquire);
    for (unsigned i = 0; i <= ni->node->settings.workers; i++)
        taken += atomic_load_explicit(&workers[i].nis_taken[ni->index], memory_order_acquire);
    assert(taken >= released);
    return taken != released;
}

static void destroy(struct task *task)
{
    struct lnet_ni *ni = CONTAINER_OF(task, struct lnet_ni, removal);
    struct lnet_node *node = ni->node;

    assert(!has_references(ni));
    for (unsigned i = 0; i < ni->queue_count; i++)
        lnet_traffic_add(&node->departed_traffic, &ni->queues[i]->closed_traffic);
    node->nis_by_index[ni->index] = NULL;
    ni->lnd->destroy(ni);
    if (--node->removals == 0 && node->removal_watcher)
        worker_timer_ensure(&node->control->loop, node->removal_watcher, 0);
}

static void deregister_regions(struct task *task)
{
    struct lnet_ni *ni = CONTAINER_OF(task, struct lnet_ni, removal);

    lnet_regions_deregister(ni);
    worker_post(&ni->node->control->loop, task, destroy);
}

static void check_removal(struct timer *timer)
{
    struct lnet_ni *ni = CONTAINER_OF(timer, struct lnet_ni, removal_check);
    struct worker *control = &ni->node->control->loop;

    if (ni->state == LNET_NI_DRAINING &&
        (!visit_workers(ni) || control->now >= ni->drain_deadline)) {
        ni->state = LNET_NI_STOPPED;
        if (ni->lnd->stop)
            ni->lnd->stop(ni);
        lnet_pinger_abort(ni->node, ni);
    }
    if (ni->state == LNET_NI_DRAINING || visit_workers(ni) || has_references(ni)) {
        worker_timer_ensure(control, timer, CHECK_INTERVAL);
        return;
    }
    lnet_ni_call_queues(ni, lnet_ni_queue_leave_worker);
    ni->state = LNET_NI_DEREGISTERING;
    worker_post(&ni->node->registrar.loop, &ni->removal, deregister_regions);
}

void lnet_ni_remove(struct lnet_ni *ni, nanos drain_time)
{
    struct worker *control = &ni->node->control->loop;

    assert(ni->state == LNET_NI_ACTIVE && ni != ni->node->nis[0]);
    ni->node->removals++;
    ni->state = LNET_NI_DRAINING;
    ni->failed = true;
    ni->drain_deadline = control->now + drain_time;
    unlist(ni);
    lnet_ni_call_queues(ni, lnet_ni_queue_interrupt);
    ni->removal_check.run = check_removal;
    worker_timer_ensure(control, &ni->removal_check, 0);
}
