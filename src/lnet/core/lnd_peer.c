/* An NI queue's table of LND peers, and their life from the first message until they are idle. */
#include "base/cache.h"
#include "lnet/peer/peer.h"

#include <errno.h>
#include <stdlib.h>

#define HOUSEKEEP_INTERVAL SECOND

static struct worker *control_loop(const struct lnd_peer *lnd_peer)
{
    return &lnd_peer->queue->ni->node->control->loop;
}

static struct lnd_peer *table_peer(const struct rcu_table_node *node)
{
    return CONTAINER_OF(node, struct lnd_peer, table_node);
}

static bool leads_to(const struct rcu_table_node *node, const void *nid)
{
    return nid_equal(&table_peer(node)->nid, nid);
}

NOINLINE struct lnd_peer *lnd_peer_look_up(struct lnet_ni_queue *queue, const struct nid *nid)
{
    struct rcu_table_node *node =
        rcu_table_find(queue->lnd_peers, lnet_hash_nid(queue->ni->node, nid), leads_to, nid);

    return node ? queue->recent_peers[nid_slot(nid)] = table_peer(node) : NULL;
}

static void report_opened(struct task *task)
{
    struct lnd_peer *lnd_peer = CONTAINER_OF(task, struct lnd_peer, opened);

    lnet_peer_ni_set_connected(lnd_peer->queue->ni, &lnd_peer->nid, true);
}

COLD struct lnd_peer *lnd_peer_open(struct lnet_ni_queue *queue, const struct nid *nid)
{
    const struct lnet_lnd *lnd = queue->ni->lnd;
    struct lnd_peer *lnd_peer = queue->lnd_peer_count < queue->ni->node->limits.lnd_peers
                                    ? cache_lines_alloc(lnd->peer_size)
                                    : NULL;

    if (!lnd_peer)
        return NULL;
    lnd_peer->queue = queue;
    lnd_peer->nid = *nid;
    lnd_peer->peers_removed =
        atomic_load_explicit(&queue->ni->node->peers_removed, memory_order_relaxed);
    lnet_ni_get(queue->ni, queue->owner);
    lnet_credits_init_peer(lnd_peer);
    if (lnd->open_peer)
        lnd->open_peer(lnd_peer);
    rcu_table_add(queue->lnd_peers, lnet_hash_nid(queue->ni->node, nid), &lnd_peer->table_node);
    queue->lnd_peer_count++;
    worker_timer_ensure(queue->worker, &queue->housekeep, HOUSEKEEP_INTERVAL);
    worker_post(control_loop(lnd_peer), &lnd_peer->opened, report_opened);
    return lnd_peer;
}

struct lnd_peer *lnd_peer_admit(struct lnet_ni_queue *queue, const struct nid *nid)
{
    return queue->lnd_peer_count < queue->ni->node->limits.admitted_peers
               ? lnd_peer_get(queue, nid)
               : lnd_peer_find(queue, nid);
}

static void free_peer(struct task *task)
{
    struct lnd_peer *lnd_peer = CONTAINER_OF(task, struct lnd_peer, closed);
    struct lnet_ni *ni = lnd_peer->queue->ni;

    lnet_peer_ni_set_connected(ni, &lnd_peer->nid, false);
    if (ni->lnd->close_peer)
        ni->lnd->close_peer(lnd_peer);
    free(lnd_peer);
    lnet_ni_put(ni, ni->node->control);
}

/* Only the queue's worker reads its table, so the LND peer needs no grace period. */
static void close_peer(struct lnd_peer *lnd_peer)
{
    struct lnet_ni_queue *queue = lnd_peer->queue;

    assert(lnd_peer_message_refs(lnd_peer) == 0);
    if (queue->ni->lnd->leave_peer)
        queue->ni->lnd->leave_peer(lnd_peer);
    rcu_table_remove(queue->lnd_peers, &lnd_peer->table_node);
    queue->lnd_peer_count--;
    queue->recent_peers[nid_slot(&lnd_peer->nid)] = NULL;
    lnet_traffic_add(&queue->closed_traffic, &lnd_peer->traffic);
    worker_post(control_loop(lnd_peer), &lnd_peer->closed, free_peer);
}

void lnet_ni_queue_for_each_peer(struct lnet_ni_queue *queue,
                                 void (*visit)(struct lnd_peer *, void *), void *context)
{
    struct rcu_table_cursor cursor;
    struct rcu_table_node *node = rcu_table_first(queue->lnd_peers, &cursor);

    while (node) {
        struct lnd_peer *lnd_peer = table_peer(node);

        node = rcu_table_next(queue->lnd_peers,
                              &cursor); /* first, since a closed peer is soon freed */
        visit(lnd_peer, context);
    }
}

static void housekeep_peer(struct lnd_peer *lnd_peer, void *unused)
{
    const struct lnet_lnd *lnd = lnd_peer->queue->ni->lnd;

    (void)unused;
    if (!(lnd->housekeep && lnd->housekeep(lnd_peer)) && lnd_peer_message_refs(lnd_peer) == 0)
        close_peer(lnd_peer);
}

static void housekeep_peers(struct timer *timer)
{
    struct lnet_ni_queue *queue = CONTAINER_OF(timer, struct lnet_ni_queue, housekeep);

    lnet_ni_queue_for_each_peer(queue, housekeep_peer, NULL);
    if (queue->lnd_peer_count)
        worker_timer_ensure(queue->worker, timer, HOUSEKEEP_INTERVAL);
}

static void close_if_unused(struct lnd_peer *lnd_peer, void *unused)
{
    (void)unused;
    if (lnd_peer_message_refs(lnd_peer) == 0)
        close_peer(lnd_peer);
}

void lnet_ni_queue_close_peers(struct lnet_ni_queue *queue)
{
    lnet_ni_queue_for_each_peer(queue, close_if_unused, NULL);
}

void lnet_ni_queue_leave_worker(struct lnet_ni_queue *queue)
{
    worker_timer_cancel(&queue->housekeep);
    lnet_credits_destroy_queue(queue);
}

static void interrupt_peer(struct lnd_peer *lnd_peer, void *unused)
{
    const struct lnet_lnd *lnd = lnd_peer->queue->ni->lnd;

    (void)unused;
    lnet_credits_fail_backlog(&lnd_peer->credits[LNET_CREDIT_REQUEST], 0);
    lnet_credits_fail_backlog(&lnd_peer->credits[LNET_CREDIT_RESPONSE], -ENETDOWN);
    if (lnd->interrupt)
        lnd->interrupt(lnd_peer);
}

void lnet_ni_queue_interrupt(struct lnet_ni_queue *queue)
{
    lnet_ni_queue_for_each_peer(queue, interrupt_peer, NULL);
}

int lnet_ni_queue_init(struct lnet_ni_queue *queue, struct lnet_ni *ni, struct lnet_worker *owner,
                       struct error *error)
{
    *queue = (struct lnet_ni_queue){
        .ni = ni,
        .owner = owner,
        .worker = &owner->loop,
        .primary_generation = &ni->node->primary_generation,
        .lnd_peers = rcu_table_create(),
        .housekeep.run = housekeep_peers,
    };
    lnet_credits_init_queue(queue);
    ni->queues[ni->queue_count++] = queue;
    return queue->lnd_peers ? 0 : FAIL(error, -ENOMEM, "out of memory for a table of peers");
}

void lnet_ni_queue_destroy(struct lnet_ni_queue *queue)
{
    assert(queue->lnd_peer_count == 0);
    lnet_ni_queue_leave_worker(queue);
    if (queue->lnd_peers)
        rcu_table_destroy(queue->lnd_peers);
}
