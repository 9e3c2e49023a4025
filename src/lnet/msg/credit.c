#include "lnet/msg/credit.h"

#include "lnet/msg/lifetime.h"
#include "lnet/msg/operation.h"

#include <errno.h>

/* A turn has several small messages, so that their events share one WAKE of their client. */
#define TURN_MESSAGES 16U
#define TURN_BYTES (64U * 1024)

static bool has_peer_credit(const struct lnet_peer_credits *peer)
{
    return peer->in_flight < peer->queue->peer_limit;
}

/* Every peer may have one message in flight, however many credits stalled peers hold. */
static bool has_queue_credit(const struct lnet_peer_credits *peer)
{
    return LIKELY(peer->queue->in_flight < peer->queue->limit) || peer->in_flight == 0;
}

static void send_on_credit(struct lnd_peer *lnd_peer, struct lnet_peer_credits *peer,
                           struct lnet_message *message)
{
    const struct lnet_worker *worker = peer->queue->owner;

    message->credits = peer;
    peer->queue->in_flight++;
    if (UNLIKELY(++peer->in_flight > peer->most_in_flight))
        peer->most_in_flight = peer->in_flight;
    if (lnet_full_portals_any(&worker->node->full_portals, worker->loop.now) &&
        lnet_full_portals_refuse(message))
        lnet_message_sent(message, -ENOBUFS);
    else
        lnd_peer->queue->ni->lnd->send(lnd_peer, message);
}

static void update_lists(struct lnet_peer_credits *peer)
{
    if (peer->waiting == 0) {
        list_leave(&peer->ready_node);
    } else if (peer->in_flight == 0) {
        list_leave(&peer->ready_node);
        cds_list_add(&peer->ready_node, &peer->queue->ready);
    } else if (has_peer_credit(peer)) {
        list_join(&peer->ready_node, &peer->queue->ready);
    }
}

static struct pool *backlog_pool(const struct lnet_peer_credits *peer)
{
    return &peer->queue->owner->backlogs;
}

static struct lnet_backlog *find_pooled(struct lnet_peer_credits *peer, uintptr_t party)
{
    struct cds_hlist_head *bucket =
        &peer->queue->backlogs[random_mix(party ^ (uintptr_t)peer) % LNET_BACKLOG_BUCKETS];
    struct lnet_backlog *backlog;

    for (struct cds_hlist_node *node = bucket->next; node; node = node->next) {
        backlog = CONTAINER_OF(node, struct lnet_backlog, hash_node);
        if (backlog->peer == peer && backlog->party == party)
            return backlog;
    }
    backlog = pool_take(backlog_pool(peer));
    if (!backlog)
        return &peer->first;
    backlog->peer = peer;
    backlog->party = party;
    CDS_INIT_LIST_HEAD(&backlog->messages);
    cds_hlist_add_head(&backlog->hash_node, bucket);
    return backlog;
}

static void add_to_backlog(struct lnet_peer_credits *peer, struct lnet_message *message)
{
    uintptr_t party = message->role == LNET_ROLE_REQUEST
                          ? (uintptr_t)CONTAINER_OF(message, struct lnet_operation, request)->client
                          : message->role;

    if (peer->waiting++ == 0)
        peer->first.party = party;
    struct lnet_backlog *backlog =
        peer->first.party == party ? &peer->first : find_pooled(peer, party);

    peer->queue->waiting++;
    message->backlog = backlog;
    cds_list_add_tail(&message->node, &backlog->messages);
    wheel_add(&peer->queue->owner->backlogged, &message->deadline_node, lnet_message_due(message));
    list_join(&backlog->turn_node, &peer->backlogs);
}

static void remove_from_backlog(struct lnet_peer_credits *peer, struct lnet_message *message)
{
    struct lnet_backlog *backlog = message->backlog;

    peer->waiting--;
    peer->queue->waiting--;
    list_leave(&message->node);
    wheel_remove(&peer->queue->owner->backlogged, &message->deadline_node);
    if (!cds_list_empty(&backlog->messages))
        return;
    if (peer->backlogs.next == &backlog->turn_node)
        peer->turn_bytes = 0;
    list_leave(&backlog->turn_node);
    if (backlog != &peer->first) {
        cds_hlist_del(&backlog->hash_node);
        pool_give(backlog_pool(peer), backlog);
    }
}

static struct lnet_message *take_next(struct lnet_peer_credits *peer)
{
    struct lnet_backlog *backlog =
        cds_list_first_entry(&peer->backlogs, struct lnet_backlog, turn_node);
    struct lnet_message *message = lnet_list_message(backlog->messages.next);

    peer->turn_bytes += MAX(message->buffer.length, TURN_BYTES / TURN_MESSAGES);
    if (peer->turn_bytes >= TURN_BYTES) {
        peer->turn_bytes = 0;
        cds_list_add_tail(list_pop(&peer->backlogs), &peer->backlogs);
    }
    remove_from_backlog(peer, message);
    return message;
}

NOINLINE static void await_credit(struct lnet_peer_credits *peer, struct lnet_message *message)
{
    struct lnd_peer *lnd_peer = message->lnd_peer;
    struct lnet_worker *worker = lnd_peer->queue->owner;

    worker->counters[LNET_CREDIT_AWAITED]++;
    lnd_peer->traffic.counters[LNET_CREDIT_AWAITED]++;
    lnet_message_enter(worker, message, LNET_PHASE_CREDIT);
    /* Only the two ends know how long they will wait. The router ends this if the peer is dead. */
    if (message->role == LNET_ROLE_FORWARDED)
        message->deadline = NEVER;
    add_to_backlog(peer, message);
    update_lists(peer);
}

static inline void take_credit(struct lnd_peer *lnd_peer, struct lnet_peer_credits *peer,
                               struct lnet_message *message)
{
    if (LIKELY(peer->waiting == 0 && has_peer_credit(peer) && has_queue_credit(peer)))
        send_on_credit(lnd_peer, peer, message);
    else
        await_credit(peer, message);
}

void lnet_credit_send(struct lnd_peer *lnd_peer, struct lnet_message *message)
{
    if (LIKELY(message->credit_class == LNET_CREDIT_REQUEST))
        take_credit(lnd_peer, &lnd_peer->credits[LNET_CREDIT_REQUEST], message);
    else if (message->credit_class == LNET_CREDIT_RESPONSE)
        take_credit(lnd_peer, &lnd_peer->credits[LNET_CREDIT_RESPONSE], message);
    else
        lnd_peer->queue->ni->lnd->send(lnd_peer, message);
}

NOINLINE static void drain_soon(struct lnet_peer_credits *peer)
{
    update_lists(peer);
    worker_flush_soon(&peer->queue->owner->loop, &peer->queue->drain);
}

void lnet_credit_return(struct lnet_message *message)
{
    struct lnet_peer_credits *peer = message->credits;

    if (!peer)
        return;
    message->credits = NULL;
    peer->in_flight--;
    peer->queue->in_flight--;
    if (UNLIKELY(peer->queue->waiting))
        drain_soon(peer);
}

/* Sends one message of each ready peer in rotation. */
static void drain(struct flush *flush)
{
    struct lnet_queue_credits *queue = CONTAINER_OF(flush, struct lnet_queue_credits, drain);

    while (!cds_list_empty(&queue->ready)) {
        struct lnet_peer_credits *peer =
            cds_list_first_entry(&queue->ready, struct lnet_peer_credits, ready_node);

        if (!has_queue_credit(peer))
            return;
        assert(peer->waiting != 0);
        list_pop(&queue->ready);
        struct lnet_message *message = take_next(peer);
        struct lnet_worker *worker = queue->owner;

        lnet_message_enter(worker, message, LNET_NO_PHASE);
        if (message->role == LNET_ROLE_FORWARDED)
            message->deadline = lnet_transfer_deadline(worker);
        send_on_credit(message->lnd_peer, peer, message);
        update_lists(peer);
    }
}

void lnet_credits_fail_backlog(struct lnet_peer_credits *credits, int status)
{
    while (credits->waiting)
        lnet_message_undelivered(take_next(credits), status);
    update_lists(credits);
}

static void expire(struct cds_list_head *node, void *context)
{
    struct lnet_worker *worker = context;
    struct lnet_message *message = CONTAINER_OF(node, struct lnet_message, deadline_node);
    struct lnet_peer_credits *peer = &message->lnd_peer->credits[message->credit_class];
    int status = lnet_message_overdue(message, worker, false);

    if (status == 0) {
        wheel_add(&worker->backlogged, node, message->deadline);
        return;
    }
    remove_from_backlog(peer, message);
    update_lists(peer);
    lnet_message_sent(message, status);
}

/* Another worker may unlink a message, and can tell only that some message has been unlinked. */
static void expire_due(struct timer *timer)
{
    struct lnet_worker *worker = CONTAINER_OF(timer, struct lnet_worker, backlogged.timer);
    uint32_t cancellations =
        atomic_load_explicit(&worker->node->cancellations, memory_order_acquire);

    if (cancellations != worker->cancellations_seen || lnet_node_is_stopping(worker->node))
        wheel_visit_all(&worker->backlogged, expire, worker);
    else
        wheel_visit_due(&worker->backlogged, expire, worker);
    worker->cancellations_seen = cancellations;
}

void lnet_credits_init_worker(struct lnet_worker *worker)
{
    wheel_init(&worker->backlogged, &worker->loop, expire_due);
}

void lnet_credits_init_queue(struct lnet_ni_queue *queue)
{
    for (unsigned i = 0; i < LNET_CREDIT_CLASSES; i++) {
        struct lnet_queue_credits *credits = &queue->credits[i];

        credits->owner = queue->owner;
        CDS_INIT_LIST_HEAD(&credits->ready);
        credits->drain.run = drain;
    }
}

void lnet_credits_destroy_queue(struct lnet_ni_queue *queue)
{
    for (unsigned i = 0; i < LNET_CREDIT_CLASSES; i++) {
        assert(queue->credits[i].in_flight == 0 && queue->credits[i].waiting == 0);
        worker_flush_cancel(&queue->credits[i].drain);
    }
}

void lnet_credits_init_peer(struct lnd_peer *lnd_peer)
{
    for (unsigned i = 0; i < LNET_CREDIT_CLASSES; i++) {
        lnd_peer->credits[i].queue = &lnd_peer->queue->credits[i];
        CDS_INIT_LIST_HEAD(&lnd_peer->credits[i].backlogs);
        CDS_INIT_LIST_HEAD(&lnd_peer->credits[i].first.messages);
    }
}
