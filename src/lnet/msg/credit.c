/* Credits: how many requests a link and a port may have in their transport at once. */
#include "lnet/msg/internal.h"

/* Responses and pings take none, so that requests stuck at a peer never hold them up. */
static bool needs_credit(const struct lnet_header *header)
{
    return lnet_header_is_request(header) && lnet_request_portal(header) != PING_PORTAL;
}

static bool has_own_credit(const struct lnd_peer *lnd_peer)
{
    return lnd_peer->in_flight < lnd_peer->queue->ni->tunables.peer_credits;
}

/* Every link may have one, however many of the port's credits stalled peers hold. */
static bool has_port_credit(const struct lnd_peer *lnd_peer)
{
    return lnd_peer->queue->in_flight < lnd_peer->queue->credits || lnd_peer->in_flight == 0;
}

static void send_on_credit(struct lnd_peer *lnd_peer, struct lnet_message *message)
{
    message->holds_credit = true;
    lnd_peer->queue->in_flight++;
    lnd_peer->in_flight++;
    if (lnd_peer->in_flight > lnd_peer->most_in_flight)
        lnd_peer->most_in_flight = lnd_peer->in_flight;
    lnd_peer->queue->ni->lnd->send(lnd_peer, message);
}

static void update_lists(struct lnd_peer *lnd_peer)
{
    struct lnet_ni_queue *queue = lnd_peer->queue;

    if (cds_list_empty(&lnd_peer->backlog)) {
        list_leave(&lnd_peer->backlogged_node);
        list_leave(&lnd_peer->ready_node);
    } else if (lnd_peer->in_flight == 0) {
        list_leave(&lnd_peer->ready_node);
        cds_list_add(&lnd_peer->ready_node, &queue->ready);
    } else if (has_own_credit(lnd_peer)) {
        list_join(&lnd_peer->ready_node, &queue->ready);
    }
}

NOINLINE static void await_credit(struct lnd_peer *lnd_peer, struct lnet_message *message)
{
    struct lnet_ni_queue *queue = lnd_peer->queue;

    queue->owner->counters[LNET_CREDIT_AWAITED]++;
    lnd_peer->traffic.counters[LNET_CREDIT_AWAITED]++;
    lnet_message_enter(queue->owner, message, LNET_PHASE_CREDIT);
    cds_list_add_tail(&message->node, &lnd_peer->backlog);
    list_join(&lnd_peer->backlogged_node, &queue->backlogged);
    update_lists(lnd_peer);
    worker_timer_ensure(queue->worker, &queue->sweep, LNET_SWEEP_INTERVAL);
}

void lnet_credit_send(struct lnd_peer *lnd_peer, struct lnet_message *message)
{
    if (!needs_credit(&message->header))
        lnd_peer->queue->ni->lnd->send(lnd_peer, message);
    else if (cds_list_empty(&lnd_peer->backlog) && has_own_credit(lnd_peer) &&
             has_port_credit(lnd_peer))
        send_on_credit(lnd_peer, message);
    else
        await_credit(lnd_peer, message);
}

void lnet_credit_return(struct lnd_peer *lnd_peer, struct lnet_message *message)
{
    struct lnet_ni_queue *queue = lnd_peer->queue;

    if (!message->holds_credit)
        return;
    message->holds_credit = false;
    lnd_peer->in_flight--;
    queue->in_flight--;
    if (!cds_list_empty(&queue->backlogged)) {
        update_lists(lnd_peer);
        worker_flush_soon(queue->worker, &queue->drain);
    }
}

/* One message from each ready link in turn. */
static void drain(struct flush *flush)
{
    struct lnet_ni_queue *queue = CONTAINER_OF(flush, struct lnet_ni_queue, drain);

    while (!cds_list_empty(&queue->ready)) {
        struct lnd_peer *lnd_peer =
            cds_list_first_entry(&queue->ready, struct lnd_peer, ready_node);

        if (!has_port_credit(lnd_peer))
            return;
        list_pop(&queue->ready);
        struct lnet_message *message = lnet_list_message(list_pop(&lnd_peer->backlog));

        lnet_message_enter(queue->owner, message, LNET_NO_PHASE);
        send_on_credit(lnd_peer, message);
        if (!has_own_credit(lnd_peer))
            list_leave(&lnd_peer->ready_node);
        update_lists(lnd_peer);
    }
}

void lnd_peer_reroute_backlog(struct lnd_peer *lnd_peer)
{
    struct cds_list_head *node;

    while ((node = list_pop(&lnd_peer->backlog)))
        lnet_message_undelivered(lnet_list_message(node), 0);
    update_lists(lnd_peer);
}

static void expire_backlog(struct lnd_peer *lnd_peer)
{
    struct lnet_message *message;
    struct lnet_message *next;

    cds_list_for_each_entry_safe(message, next, &lnd_peer->backlog, node) {
        int status = lnet_message_overdue(message, lnd_peer->queue->owner, false);

        if (status) {
            cds_list_del(&message->node);
            lnet_message_sent(message, status);
        }
    }
    update_lists(lnd_peer);
}

static void sweep(struct timer *timer)
{
    struct lnet_ni_queue *queue = CONTAINER_OF(timer, struct lnet_ni_queue, sweep);
    struct lnd_peer *lnd_peer;
    struct lnd_peer *next;

    cds_list_for_each_entry_safe(lnd_peer, next, &queue->backlogged, backlogged_node)
        expire_backlog(lnd_peer);
    if (!cds_list_empty(&queue->backlogged))
        worker_timer_ensure(queue->worker, timer, LNET_SWEEP_INTERVAL);
}

void lnet_credits_init(struct lnet_ni_queue *queue)
{
    CDS_INIT_LIST_HEAD(&queue->backlogged);
    CDS_INIT_LIST_HEAD(&queue->ready);
    queue->drain.run = drain;
    queue->sweep.run = sweep;
}
