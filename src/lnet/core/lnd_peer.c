/* A port's table of links, and their life from the first message until they fall idle. */
#include "base/cache.h"
#include "lnet/msg/internal.h"
#include "lnet/peer/peer.h"

#include <errno.h>
#include <stdlib.h>

#define LINKS_PER_PORT_MAX 65536U
#define ADMITTED_LINKS_MAX 49152U
#define TEND_INTERVAL SECOND

static struct worker *control_loop(const struct lnd_peer *lnd_peer)
{
    return &lnd_peer->queue->ni->node->control->loop;
}

static struct lnd_peer *table_peer(const struct rcu_table_node *node)
{
    return CONTAINER_OF(node, struct lnd_peer, table_node);
}

static bool leads_to(const struct rcu_table_node *node, const void *peer)
{
    return nid_equal(&table_peer(node)->nid, peer);
}

NOINLINE struct lnd_peer *lnd_peer_look_up(struct lnet_ni_queue *queue, const struct nid *peer)
{
    struct rcu_table_node *node =
        rcu_table_find(queue->lnd_peers, lnet_hash_nid(queue->ni->node, peer), leads_to, peer);

    return node ? queue->recent_peers[nid_slot(peer)] = table_peer(node) : NULL;
}

static void report_opened(struct task *task)
{
    struct lnd_peer *lnd_peer = CONTAINER_OF(task, struct lnd_peer, opened);

    lnet_peer_ni_set_connected(lnd_peer->queue->ni, &lnd_peer->nid, true);
}

COLD struct lnd_peer *lnd_peer_open(struct lnet_ni_queue *queue, const struct nid *peer)
{
    const struct lnet_lnd *lnd = queue->ni->lnd;
    struct lnd_peer *lnd_peer =
        queue->lnd_peer_count < LINKS_PER_PORT_MAX ? cache_lines_alloc(lnd->peer_size) : NULL;

    if (!lnd_peer)
        return NULL;
    lnd_peer->queue = queue;
    lnd_peer->nid = *peer;
    lnd_peer->peers_removed =
        atomic_load_explicit(&queue->ni->node->peers_removed, memory_order_relaxed);
    CDS_INIT_LIST_HEAD(&lnd_peer->backlog);
    lnd->open_peer(lnd_peer);
    rcu_table_add(queue->lnd_peers, lnet_hash_nid(queue->ni->node, peer), &lnd_peer->table_node);
    queue->lnd_peer_count++;
    worker_timer_ensure(queue->worker, &queue->housekeep, TEND_INTERVAL);
    worker_post(control_loop(lnd_peer), &lnd_peer->opened, report_opened);
    return lnd_peer;
}

struct lnd_peer *lnd_peer_admit(struct lnet_ni_queue *queue, const struct nid *peer)
{
    return queue->lnd_peer_count < ADMITTED_LINKS_MAX ? lnd_peer_get(queue, peer)
                                                      : lnd_peer_find(queue, peer);
}

static void free_peer(struct task *task)
{
    struct lnd_peer *lnd_peer = CONTAINER_OF(task, struct lnd_peer, closed);
    struct lnet_ni *ni = lnd_peer->queue->ni;

    lnet_peer_ni_set_connected(ni, &lnd_peer->nid, false);
    if (ni->lnd->close_peer)
        ni->lnd->close_peer(lnd_peer);
    free(lnd_peer);
}

/* Only the port's worker reads its table, so the link needs no grace period. */
static void close_peer(struct lnd_peer *lnd_peer)
{
    struct lnet_ni_queue *queue = lnd_peer->queue;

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
                              &cursor); /* first, since a closed link is soon freed */
        visit(lnd_peer, context);
    }
}

static void tend_peer(struct lnd_peer *lnd_peer, void *unused)
{
    (void)unused;
    if (!lnd_peer->queue->ni->lnd->housekeep(lnd_peer) && lnd_peer->held == 0)
        close_peer(lnd_peer);
}

static void tend_peers(struct timer *timer)
{
    struct lnet_ni_queue *queue = CONTAINER_OF(timer, struct lnet_ni_queue, housekeep);

    lnet_ni_queue_for_each_peer(queue, tend_peer, NULL);
    if (queue->lnd_peer_count)
        worker_timer_ensure(queue->worker, timer, TEND_INTERVAL);
}

static void close_any_peer(struct lnd_peer *lnd_peer, void *unused)
{
    (void)unused;
    close_peer(lnd_peer);
}

static void leave_worker(struct lnet_ni_queue *queue)
{
    worker_timer_cancel(&queue->housekeep);
    worker_timer_cancel(&queue->sweep);
    worker_flush_cancel(&queue->drain);
}

void lnet_ni_queue_close_peers(struct lnet_ni_queue *queue)
{
    lnet_ni_queue_for_each_peer(queue, close_any_peer, NULL);
    leave_worker(queue);
}

static void interrupt_peer(struct lnd_peer *lnd_peer, void *unused)
{
    const struct lnet_lnd *lnd = lnd_peer->queue->ni->lnd;

    (void)unused;
    lnd_peer_reroute_backlog(lnd_peer);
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
        .lnd_peers = rcu_table_create(),
        .housekeep.run = tend_peers,
    };
    lnet_credits_init(queue);
    ni->queues[ni->queue_count++] = queue;
    return queue->lnd_peers ? 0 : FAIL(error, -ENOMEM, "out of memory for a table of peers");
}

void lnet_ni_queue_destroy(struct lnet_ni_queue *queue)
{
    leave_worker(queue);
    if (queue->lnd_peers)
        rcu_table_destroy(queue->lnd_peers);
}
