#include "lnet/msg/throttle.h"

#include "lnet/core/node.h"
#include "lnet/msg/receive.h"

#include <errno.h>

#define TICK MILLISECOND

/* What a peer may hold while a quarter of the pool is free. */
#define HELD_UNDER_PRESSURE 256U

/* Two nodes that have stopped reading each other would wait for ever, so in the end one drops. */
#define PEER_WAIT_MAX (5 * SECOND)

/* A peer may hold as much as is still free of the pool's first half, so each new one gets less. */
static uint32_t peer_share(const struct lnet_worker *worker)
{
    uint32_t capacity = worker->messages.capacity;
    uint32_t used = pool_in_use(&worker->messages);
    uint32_t share = used < capacity / 4 * 3 ? HELD_UNDER_PRESSURE : LNET_HELD_GUARANTEED;

    if (used < capacity / 2)
        share = MAX(share, capacity / 2 - used);
    return MIN(share, worker->node->limits.held_per_peer);
}

/* `waiting` of the messages that it holds do not count. */
static bool is_within_share(const struct lnd_peer *lnd_peer, uint32_t waiting)
{
    return lnd_peer->message_refs[LNET_ROLE_INCOMING] + lnd_peer->message_refs[LNET_ROLE_RESPONSE] -
               waiting <
           peer_share(lnd_peer->queue->owner);
}

NOINLINE bool lnet_throttle_admits(struct lnd_peer *lnd_peer, bool forwards)
{
    struct lnet_worker *worker = lnd_peer->queue->owner;

    /* A gateway must answer pings, however many of the peer's messages wait for a buffer. */
    if (is_within_share(lnd_peer,
                        lnd_peer->throttled + (forwards ? 0 : lnd_peer->router_waiting))) {
        lnd_peer->drops_requests = false;
        return true;
    }
    bool waits = lnd_peer->queue->ni->lnd->holds_senders_back && !lnd_peer->drops_requests;

    if (worker->loop.now >= lnd_peer->next_throttle_log) {
        lnd_peer->next_throttle_log = worker->loop.now + PEER_WAIT_MAX;
        log_limited(&worker->log_limit, worker->loop.now,
                    "%s requests from %s: it has %u responses that it has not taken, and %u "
                    "unfinished messages",
                    waits ? "holding back" : "dropping", nid_text(&lnd_peer->nid).text,
                    lnd_peer->message_refs[LNET_ROLE_RESPONSE],
                    lnd_peer->message_refs[LNET_ROLE_INCOMING]);
    }
    return waits;
}

static void peer_wait_ended(struct lnet_worker *holder, struct lnet_message *message, int status)
{
    message->lnd_peer->throttled--;
    lnet_message_drop_waiting(holder, message, status);
}

static void enqueue(struct lnet_message *message, struct cds_list_head *list,
                    lnet_finalizer *finalize)
{
    struct lnet_worker *worker = message->pool_owner;

    lnet_message_wait(message, LNET_WAIT_THROTTLE, list, finalize);
    worker_timer_ensure(&worker->loop, &worker->throttle.tick, TICK);
}

static bool hold_for_portal(struct lnet_message *message)
{
    struct lnet_throttle *throttle = &message->pool_owner->throttle;
    const struct lnet_header *header = &message->header;

    if (!lnet_header_is_request(header) || lnet_request_portal(header) >= LNET_PORTALS ||
        !(throttle->slow_portals >> lnet_request_portal(header) & 1) ||
        !lnet_node_find_ni(message->pool_owner->node, &header->destination))
        return false;
    enqueue(message, &throttle->by_portal[lnet_request_portal(header)], lnet_message_drop_waiting);
    return true;
}

NOINLINE bool lnet_throttle_hold(struct lnet_message *message)
{
    struct lnd_peer *lnd_peer = message->lnd_peer;
    struct lnet_worker *worker = message->pool_owner;

    if (!lnd_peer->queue->ni->lnd->holds_senders_back ||
        is_within_share(lnd_peer, lnd_peer->throttled + 1))
        return hold_for_portal(message);
    lnd_peer->throttled++;
    message->deadline = worker->loop.now + PEER_WAIT_MAX;
    enqueue(message, &worker->throttle.by_peer, peer_wait_ended);
    return true;
}

bool lnet_throttle_is_spent(const struct lnet_worker *worker, uint32_t portal)
{
    return worker->throttle.searched[portal] >= worker->node->limits.searched_mes;
}

COLD void lnet_throttle_charge(struct lnet_worker *worker, uint32_t portal, uint32_t mes)
{
    struct lnet_throttle *throttle = &worker->throttle;

    throttle->searched[portal] += MIN(mes, UINT32_MAX - throttle->searched[portal]);
    worker_timer_ensure(&worker->loop, &throttle->tick, TICK);
    if (lnet_throttle_is_spent(worker, portal)) {
        throttle->slow_portals |= UINT64_C(1) << portal;
        throttle->unchecked_held = 0;
    }
}

static void serve_peers(struct lnet_worker *worker)
{
    struct cds_list_head unchecked;
    struct cds_list_head *node;

    list_take_all(&worker->throttle.by_peer, &unchecked);
    while ((node = list_pop(&unchecked))) {
        struct lnet_message *message = lnet_list_message(node);
        struct lnd_peer *lnd_peer = message->lnd_peer;

        if (is_within_share(lnd_peer, lnd_peer->throttled)) {
            lnd_peer->throttled--;
            message->finalize = lnet_message_drop_waiting;
            if (!hold_for_portal(message))
                lnet_receive_continue(message);
        } else if (lnet_message_overdue(message, worker, false)) {
            lnd_peer->drops_requests = true;
            lnet_message_resume(message, -ENOBUFS);
        } else {
            cds_list_add_tail(node, &worker->throttle.by_peer);
        }
    }
}

/* PUTs that a lazy portal has stored are older, so they go first. */
static void serve_portal(struct lnet_worker *worker, uint32_t portal)
{
    struct lnet_throttle *throttle = &worker->throttle;
    struct cds_list_head *waiting = &throttle->by_portal[portal];

    lnet_lazy_continue_offer(worker, portal);
    while (!lnet_throttle_is_spent(worker, portal) && !cds_list_empty(waiting)) {
        struct lnet_message *message = lnet_list_message(list_pop(waiting));

        if (lnet_message_overdue(message, worker, false))
            lnet_message_resume(message, -ENODATA);
        else
            lnet_receive_continue(message);
    }
    if (!lnet_throttle_is_spent(worker, portal))
        throttle->slow_portals &= ~(UINT64_C(1) << portal);
}

static void tick(struct timer *timer)
{
    struct lnet_worker *worker = CONTAINER_OF(timer, struct lnet_worker, throttle.tick);
    struct lnet_throttle *throttle = &worker->throttle;

    memset(throttle->searched, 0, sizeof throttle->searched);
    serve_peers(worker);
    for (uint64_t portals = throttle->slow_portals; portals; portals &= portals - 1)
        serve_portal(worker, (uint32_t)__builtin_ctzll(portals));
    throttle->unchecked_held =
        throttle->slow_portals ? 0 : MIN(LNET_HELD_GUARANTEED, worker->node->limits.held_per_peer);
    if (throttle->slow_portals || !cds_list_empty(&throttle->by_peer))
        worker_timer_ensure(&worker->loop, timer, TICK);
}

static void abort_list(const struct lnet_ni_queue *queue, struct cds_list_head *list)
{
    struct lnet_message *message;
    struct lnet_message *next;

    cds_list_for_each_entry_safe(message, next, list, node) {
        if (message->lnd_peer->queue == queue) {
            list_leave(&message->node);
            lnet_message_resume(message, -ENETDOWN);
        }
    }
}

void lnet_throttle_abort(struct lnet_ni_queue *queue)
{
    abort_list(queue, &queue->owner->throttle.by_peer);
    for (uint32_t portal = 0; portal < LNET_PORTALS; portal++)
        abort_list(queue, &queue->owner->throttle.by_portal[portal]);
}

void lnet_throttle_init(struct lnet_worker *worker)
{
    struct lnet_throttle *throttle = &worker->throttle;

    for (uint32_t portal = 0; portal < LNET_PORTALS; portal++)
        CDS_INIT_LIST_HEAD(&throttle->by_portal[portal]);
    CDS_INIT_LIST_HEAD(&throttle->by_peer);
    throttle->unchecked_held = MIN(LNET_HELD_GUARANTEED, worker->node->limits.held_per_peer);
    throttle->tick.run = tick;
}
