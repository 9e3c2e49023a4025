/* NIs and their queues, from their set-up until they are removed. */
#include "lnet/peer/peer.h"
#include <errno.h>
#include <stdio.h>

void lnet_ni_init(struct lnet_ni *ni, struct lnet_node *node, const struct lnet_lnd *lnd,
                  const struct lnet_ni_options *options)
{
    *ni = (struct lnet_ni){
        .lnd = lnd,
        .node = node,
        .tunables = options->tunables,
        .numa_node = -1,
        .health = LNET_HEALTH_MAX,
        .failed_peer = nid_any,
    };
    snprintf(ni->interface, sizeof ni->interface, "%s", options->interface);
}

int lnet_ni_create_queues(struct lnet_ni *ni, uint64_t workers,
                          int (*create)(struct lnet_ni *, struct lnet_worker *, struct error *),
                          struct error *error)
{
    int status = 0;

    for (unsigned i = 0; i < ni->node->settings.workers && status == 0; i++) {
        if (workers >> i & 1)
            status = create(ni, &ni->node->workers[i], error);
    }
    return status;
}

static void share_credits(struct lnet_ni *ni)
{
    for (unsigned i = 0; i < ni->queue_count; i++) {
        for (unsigned j = 0; j < LNET_CREDIT_CLASSES; j++) {
            ni->queues[i]->credits[j].limit = MAX(ni->tunables.credits / ni->queue_count, 1);
            ni->queues[i]->credits[j].peer_limit = ni->tunables.peer_credits;
        }
    }
}

void lnet_ni_tune(struct lnet_ni *ni, const struct lnet_tunables *tunables)
{
    lnet_node_pause(ni->node);
    ni->tunables = *tunables;
    share_credits(ni);
    lnet_node_resume(ni->node);
}

int lnet_ni_add(struct lnet_ni *ni, struct error *error)
{
    struct lnet_node *node = ni->node;
    unsigned count = lnet_node_ni_count(node);

    assert(ni->queue_count != 0);
    ni->index = LNET_NIS_MAX;
    for (unsigned i = LNET_NIS_MAX; i-- > 0;) {
        const struct lnet_ni *other = node->nis_by_index[i];

        if (!other)
            ni->index = i;
        else if (nid_equal(&other->nid, &ni->nid))
            return FAIL(error, -EEXIST, "%s and %s would both be %s; configure only one of them",
                        other->interface, ni->interface, nid_text(&ni->nid).text);
    }
    if (ni->index == LNET_NIS_MAX)
        return FAIL(error, -ENOSPC, "a node has at most %u interfaces", LNET_NIS_MAX - 1);

    share_credits(ni);
    atomic_store_explicit(&ni->up, true, memory_order_relaxed);
    node->nis_by_index[ni->index] = node->nis[count] = ni;
    atomic_store_explicit(&node->ni_count, count + 1, memory_order_release);
    lnet_peers_interfaces_changed(node, true);
    return 0;
}

struct ni_queue_call {
    struct lnet_ni_queue *queue;
    void (*function)(struct lnet_ni_queue *);
};

static void run_queue_call(void *argument)
{
    const struct ni_queue_call *call = argument;

    call->function(call->queue);
}

void lnet_ni_call_queues(struct lnet_ni *ni, void (*function)(struct lnet_ni_queue *))
{
    for (unsigned i = 0; i < ni->queue_count; i++)
        worker_call(ni->queues[i]->worker, run_queue_call,
                    &(struct ni_queue_call){ni->queues[i], function});
}

void lnet_ni_set_up(struct lnet_ni *ni, bool up)
{
    if (lnet_ni_is_up(ni) == up || ni->failed)
        return;
    atomic_store_explicit(&ni->up, up, memory_order_relaxed);
    lnet_peers_interfaces_changed(ni->node, false);
    if (!up)
        lnet_ni_call_queues(ni, lnet_ni_queue_interrupt);
}

void lnet_ni_fail(struct lnet_ni *ni, const char *cause)
{
    if (!ni->failed)
        log_error("%s (%s) is out of use: %s", nid_text(&ni->nid).text, ni->interface, cause);
    lnet_ni_set_up(ni, false);
    ni->failed = true;
    if (ni->node->failure_watcher)
        worker_timer_ensure(&ni->node->control->loop, ni->node->failure_watcher, 0);
}

struct disconnection {
    struct lnet_ni_queue *queue;
    const struct nid *peer;
    unsigned count;
};

static void disconnect_peer(struct lnd_peer *lnd_peer, void *argument)
{
    struct disconnection *disconnection = argument;

    disconnection->count += lnd_peer->queue->ni->lnd->disconnect(lnd_peer);
}

static void disconnect_queue(void *argument)
{
    struct disconnection *disconnection = argument;
    struct lnd_peer *lnd_peer;

    if (!disconnection->peer)
        lnet_ni_queue_for_each_peer(disconnection->queue, disconnect_peer, disconnection);
    else if ((lnd_peer = lnd_peer_find(disconnection->queue, disconnection->peer)))
        disconnect_peer(lnd_peer, disconnection);
}

unsigned lnet_ni_disconnect(struct lnet_ni *ni, const struct nid *peer)
{
    struct disconnection disconnection = {.peer = peer};

    for (unsigned i = 0; i < ni->queue_count && ni->lnd->disconnect; i++) {
        disconnection.queue = ni->queues[i];
        worker_call(ni->queues[i]->worker, disconnect_queue, &disconnection);
    }
    return disconnection.count;
}

struct lnet_ni_queue *lnet_ni_queue_for(const struct lnet_ni *ni, const struct nid *peer)
{
    unsigned sum = 0;

    /* A plain sum spreads consecutive addresses evenly, which a hash would not. */
    for (size_t i = 0; i < sizeof peer->address; i++)
        sum += peer->address[i];
    return ni->queues[sum % ni->queue_count];
}

struct lnet_ni_queue *lnet_ni_queue_on(const struct lnet_ni *ni, const struct lnet_worker *worker)
{
    for (unsigned i = 0; i < ni->queue_count; i++) {
        if (ni->queues[i]->owner == worker)
            return ni->queues[i];
    }
    return NULL;
}

bool lnet_node_is_on_net(const struct lnet_node *node, net_id net)
{
    for (unsigned i = 1; i < lnet_node_ni_count(node); i++) {
        if (nid_net(&node->nis[i]->nid) == net)
            return true;
    }
    return false;
}

struct lnet_ni *lnet_node_find_ni(const struct lnet_node *node, const struct nid *nid)
{
    for (unsigned i = 0; i < lnet_node_ni_count(node); i++) {
        if (nid_equal(&node->nis[i]->nid, nid))
            return node->nis[i];
    }
    return NULL;
}
