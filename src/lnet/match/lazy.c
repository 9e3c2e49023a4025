/*
 * PUTs that wait on lazy portals. Each stays with the worker that received it. A payload that came
 * with its header is copied, so that no receive buffer and no connection waits with it.
 */
#include "lnet/msg/internal.h"

#include <errno.h>
#include <stdlib.h>

/* A portal may always have its share, and more while the worker is below its limit. */
static const struct lnet_lazy_load portal_share = {.count = 256, .bytes = 4U << 20};
static const struct lnet_lazy_load worker_limit = {.count = 4096, .bytes = 64U << 20};

#define STALLED_AFTER SECOND

static uint32_t portal_of(const struct lnet_message *message)
{
    return message->header.put.portal;
}

static bool is_stalled(const struct lnet_worker *worker, uint32_t portal)
{
    return worker->lazy.load[portal].count &&
           worker->loop.now - worker->lazy.served_at[portal] >= STALLED_AFTER;
}

/*
 * A PUT whose payload is unread holds one of its sender's credits, which all the portals here
 * share. We take the sender to have as many as we do, and a stalled portal may hold half.
 */
static uint32_t unread_limit(const struct lnd_peer *lnd_peer)
{
    return lnd_peer->queue->ni->tunables.peer_credits / 2;
}

static void give_back_room(const struct lnet_message *message)
{
    struct lnet_lazy_queues *lazy = &message->pool_owner->lazy;
    struct lnet_lazy_load *load = &lazy->load[portal_of(message)];
    uint32_t length = message->owns_payload ? message->header.payload_length : 0;

    message->lnd_peer->unread -= !message->owns_payload;
    load->count--;
    load->bytes -= length;
    lazy->total.count--;
    lazy->total.bytes -= length;
}

/* The wait has ended, with a buffer (0) or without. `copy` is the payload, if we hold it. */
static void end_wait(struct lnet_message *message, uint8_t *copy, int status)
{
    give_back_room(message);
    message->waiting = false;
    message->deadline = lnet_transfer_deadline(message->pool_owner);
    if (!message->owns_payload) {
        message->lnd_peer->queue->ni->lnd->resume(message, status);
        return;
    }
    if (status == 0 && message->buffer.length)
        memcpy(message->buffer.data, copy, message->buffer.length);
    free(copy);
    message->owns_payload = false;
    lnet_message_received(message, status);
}

/* Tries for an entry once more, now that those who attach one know of us. Queues it otherwise. */
static enum lnet_match match_or_queue(struct lnet_message *message)
{
    struct lnet_worker *worker = message->pool_owner;
    uint32_t portal = portal_of(message);

    lnet_portal_add_waiter(worker->node, portal, worker->index);
    worker->lazy.occupied |= UINT64_C(1) << portal;
    worker_timer_ensure(&worker->loop, &worker->lazy.sweep, LNET_SWEEP_INTERVAL);

    enum lnet_match match =
        lnet_lazy_goes_first(worker, portal) ? LNET_MATCH_NONE : lnet_portal_match(message);
    if (match == LNET_MATCH_NONE) {
        message->waiting = true;
        lnet_message_enter(worker, message, LNET_PHASE_MATCH);
        message->deadline = worker->loop.now + worker->node->settings.transaction_timeout;
        cds_list_add_tail(&message->node, &worker->lazy.waiting[portal]);
    }
    return match;
}

static bool fits(const struct lnet_lazy_load *load, uint32_t length,
                 const struct lnet_lazy_load *limit)
{
    return load->count < limit->count && load->bytes + length <= limit->bytes;
}

static bool make_room(struct lnet_message *message, bool copied)
{
    struct lnet_lazy_queues *lazy = &message->pool_owner->lazy;
    struct lnet_lazy_load *load = &lazy->load[portal_of(message)];
    uint32_t length = copied ? message->header.payload_length : 0;

    if (!copied && message->lnd_peer->unread >= unread_limit(message->lnd_peer) &&
        is_stalled(message->pool_owner, portal_of(message)))
        return false;
    if (!(fits(load, length, &portal_share) || fits(&lazy->total, length, &worker_limit)) ||
        (length && !(message->buffer.data = malloc(length))))
        return false;
    message->buffer.length = length;
    message->owns_payload = copied;
    message->lnd_peer->unread += !copied;
    if (load->count++ == 0)
        lazy->served_at[portal_of(message)] = message->pool_owner->loop.now;
    load->bytes += length;
    lazy->total.count++;
    lazy->total.bytes += length;
    return true;
}

enum lnet_match lnet_lazy_admit(struct lnet_message *message, enum lnet_arrival arrival)
{
    struct lnet_worker *worker = message->pool_owner;

    if (!make_room(message, arrival == LNET_PAYLOAD_FOLLOWS)) {
        worker->counters[LNET_LAZY_OVERFLOW]++;
        log_limited(
            &worker->log_limit, worker->loop.now,
            "dropped a PUT from %s: too many wait on lazy portals; attach more to portal %u",
            nid_text(&message->header.source).text, portal_of(message));
        return LNET_MATCH_REFUSED;
    }
    if (message->owns_payload)
        return LNET_MATCH_FOUND;
    enum lnet_match match = match_or_queue(message);
    if (match == LNET_MATCH_NONE)
        return LNET_MATCH_FOUND;
    give_back_room(message);
    return match;
}

void lnet_lazy_copied(struct lnet_message *message, int status)
{
    uint8_t *copy = message->buffer.data;
    enum lnet_match match = status ? LNET_MATCH_REFUSED : match_or_queue(message);

    if (match != LNET_MATCH_NONE)
        end_wait(message, copy, match == LNET_MATCH_FOUND ? 0 : -ENODATA);
}

static void offer_portal(struct lnet_worker *worker, uint32_t portal)
{
    struct lnet_message *message;
    struct lnet_message *next;

    cds_list_for_each_entry_safe(message, next, &worker->lazy.waiting[portal], node) {
        uint8_t *copy = message->buffer.data;
        enum lnet_match match = lnet_portal_match(message);

        if (match != LNET_MATCH_NONE) {
            list_leave(&message->node);
            worker->lazy.served_at[portal] = worker->loop.now;
            end_wait(message, copy, match == LNET_MATCH_FOUND ? 0 : -ENODATA);
        }
    }
}

/* Drops the newest of those that hold more credits than a stalled portal may. */
static void trim_portal(struct lnet_worker *worker, uint32_t portal)
{
    struct cds_list_head *waiting = &worker->lazy.waiting[portal];

    if (!is_stalled(worker, portal))
        return;
    for (struct cds_list_head *node = waiting->prev; node != waiting;) {
        struct lnet_message *message = lnet_list_message(node);

        node = node->prev;
        if (!message->owns_payload && message->lnd_peer->unread > unread_limit(message->lnd_peer)) {
            worker->counters[LNET_LAZY_OVERFLOW]++;
            list_leave(&message->node);
            end_wait(message, NULL, -ENODATA);
        }
    }
}

/* Deadlines are in arrival order, so this looks at one PUT more than it drops. */
static void expire_portal(struct lnet_worker *worker, uint32_t portal)
{
    struct cds_list_head *waiting = &worker->lazy.waiting[portal];
    bool drop_all =
        !lnet_portal_is_lazy(worker->node, portal) || lnet_node_is_stopping(worker->node);

    while (!cds_list_empty(waiting)) {
        struct lnet_message *message = lnet_list_message(waiting->next);

        if (!drop_all && worker->loop.now < message->deadline)
            return;
        list_pop(waiting);
        end_wait(message, message->buffer.data, -ENODATA);
    }
    worker->lazy.occupied &= ~(UINT64_C(1) << portal);
    lnet_portal_remove_waiter(worker->node, portal, worker->index);
}

void lnet_lazy_abort(struct lnet_ni_queue *queue)
{
    struct lnet_message *message;
    struct lnet_message *next;

    for (uint32_t portal = 0; portal < LNET_PORTALS; portal++) {
        cds_list_for_each_entry_safe(message, next, &queue->owner->lazy.waiting[portal], node) {
            if (message->lnd_peer->queue == queue) {
                list_leave(&message->node);
                end_wait(message, message->buffer.data, -ENODATA);
            }
        }
    }
}

static void for_each_occupied(struct lnet_worker *worker, uint64_t portals,
                              void (*visit)(struct lnet_worker *, uint32_t))
{
    for (portals &= worker->lazy.occupied; portals; portals &= portals - 1)
        visit(worker, (uint32_t)__builtin_ctzll(portals));
}

static void offer(struct task *task)
{
    struct lnet_worker *worker = CONTAINER_OF(task, struct lnet_worker, lazy.offer);

    for_each_occupied(worker,
                      atomic_exchange_explicit(&worker->lazy.to_offer, 0, memory_order_acq_rel),
                      offer_portal);
}

void lnet_lazy_announce(struct lnet_node *node, uint32_t portal)
{
    for (uint64_t waiters = lnet_portal_waiters(node, portal); waiters; waiters &= waiters - 1) {
        struct lnet_worker *worker = &node->workers[__builtin_ctzll(waiters)];

        if (atomic_fetch_or_explicit(&worker->lazy.to_offer, UINT64_C(1) << portal,
                                     memory_order_acq_rel) == 0)
            worker_post(&worker->loop, &worker->lazy.offer, offer);
    }
}

static void sweep(struct timer *timer)
{
    struct lnet_worker *worker = CONTAINER_OF(timer, struct lnet_worker, lazy.sweep);

    for_each_occupied(worker, UINT64_MAX, expire_portal);
    for_each_occupied(worker, UINT64_MAX, trim_portal);
    if (worker->lazy.occupied)
        worker_timer_ensure(&worker->loop, timer, LNET_SWEEP_INTERVAL);
}

void lnet_lazy_init(struct lnet_worker *worker)
{
    for (uint32_t portal = 0; portal < LNET_PORTALS; portal++)
        CDS_INIT_LIST_HEAD(&worker->lazy.waiting[portal]);
    worker->lazy.sweep.run = sweep;
}
