/*
 * Removing an interface from a node that runs. It is unlisted, so that nothing new finds it,
 * drained and stopped. It is destroyed once no message, operation or task points to it.
 */
#include "lnet/mem/region.h"
#include "lnet/msg/internal.h"
#include "lnet/peer/peer.h"
#include "lnet/peer/pinger.h"

/* It waits just past the end of the list, where regions still find their keys for it. */
static void unlist(struct lnet_ni *ni)
{
    struct lnet_node *node = ni->node;
    unsigned from = ni->index;
    unsigned last = lnet_node_ni_count(node) - 1;

    lnet_node_pause(node);
    lnet_regions_renumber(node, from, last);
    for (unsigned i = from; i <= last; i++) {
        node->nis[i] = i < last ? node->nis[i + 1] : ni;
        node->nis[i]->index = i;
    }
    atomic_store_explicit(&node->ni_count, last, memory_order_relaxed);
    atomic_store_explicit(&ni->up, false, memory_order_relaxed);
    lnet_node_resume(node);
    lnet_peers_drop_interface(node, from);
    lnet_peers_interfaces_changed(node, true);
}

static void take_out_of_use(struct lnet_ni *ni)
{
    if (ni->index == lnet_node_ni_count(ni->node))
        return;
    unlist(ni);
    lnet_ni_call_queues(ni, lnet_ni_queue_interrupt);
    ni->failed = true;
}

/* A request goes from its home to its port, and from there to the control thread or home again. */
static void let_mail_arrive(struct lnet_node *node)
{
    for (unsigned hop = 0; hop < 3; hop++) {
        for (unsigned i = 0; i <= node->settings.workers; i++)
            worker_catch_up(&node->workers[i].loop);
    }
}

static void drop_waiting(struct lnet_ni_queue *queue)
{
    lnet_delays_abort(queue);
    lnet_lazy_abort(queue);
}

struct visit {
    struct lnet_worker *worker;
    struct lnet_ni *ni;
    bool busy;
};

static void note_held(struct lnd_peer *lnd_peer, void *argument)
{
    struct visit *visit = argument;

    visit->busy |= lnd_peer->held != 0;
}

static void wind_down_worker(void *argument)
{
    struct visit *visit = argument;
    const struct lnet_lnd *lnd = visit->ni->lnd;
    struct lnet_ni_queue *queue = lnet_ni_queue_on(visit->ni, visit->worker);

    lnet_operations_abort(visit->worker, visit->ni);
    if (!queue)
        return;
    lnet_ni_queue_for_each_peer(queue, note_held, visit);
    visit->busy |= lnd->owes_answers && lnd->owes_answers(queue);
}

/* Returns whether the transport still has work. */
static bool wind_down(struct lnet_ni *ni)
{
    struct visit visit = {.ni = ni};

    for (unsigned i = 0; i <= ni->node->settings.workers; i++) {
        visit.worker = &ni->node->workers[i];
        worker_call(&visit.worker->loop, wind_down_worker, &visit);
    }
    let_mail_arrive(ni->node);
    return visit.busy || (ni->lnd->has_mail && ni->lnd->has_mail(ni));
}

static void note_debts(void *argument)
{
    struct visit *visit = argument;
    struct lnet_ni_queue *queue = lnet_ni_queue_on(visit->ni, visit->worker);

    drop_waiting(queue);
    visit->busy |= visit->ni->lnd->owes_answers(queue);
}

bool lnet_ni_drain(struct lnet_ni *ni)
{
    struct visit visit = {.ni = ni};

    take_out_of_use(ni);
    worker_catch_up(&ni->node->control->loop);
    for (unsigned i = 0; i < ni->queue_count && ni->lnd->owes_answers; i++) {
        visit.worker = ni->queues[i]->owner;
        worker_call(&visit.worker->loop, note_debts, &visit);
    }
    return visit.busy;
}

void lnet_ni_remove(struct lnet_ni *ni)
{
    struct lnet_node *node = ni->node;

    take_out_of_use(ni);
    ni->lnd->stop(ni);
    lnet_ni_call_queues(ni, drop_waiting);
    lnet_pinger_abort(node, ni);
    let_mail_arrive(node);
    while (wind_down(ni))
        rcu_wait_for_callbacks(); /* a key is revoked only after a grace period */

    lnet_ni_call_queues(ni, lnet_ni_queue_close_peers);
    worker_catch_up(&node->control->loop);
    for (unsigned i = 0; i < ni->queue_count; i++)
        lnet_traffic_add(&node->departed_traffic, &ni->queues[i]->closed_traffic);
    lnet_health_clear(node, ni);
    lnet_peers_publish(node);
    lnet_regions_leave(ni);
    node->nis[ni->index] = NULL;
    ni->lnd->destroy(ni);
}
