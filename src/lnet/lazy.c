/*
 * PUTs that wait on lazy portals. Each stays with the worker that received it. A payload that came
 * with its header is copied, so that no receive buffer and no connection waits with it.
 */
#include "lnet/internal.h"

#include <errno.h>
#include <stdlib.h>

#define WAITING_MAX 4096U
#define WAITING_BYTES_MAX (64U << 20)

static uint32_t portal_of(const struct lnet_message *message)
{
    return message->header.put.portal;
}

static void give_back_room(const struct lnet_message *message)
{
    struct lnet_lazy_queues *lazy = &message->pool_owner->lazy;

    lazy->count--;
    if (message->owns_payload)
        lazy->bytes -= message->header.payload_length;
}

/* The wait has ended, with a buffer (0) or without. `copy` is the payload, if we hold it. */
static void end_wait(struct lnet_message *message, uint8_t *copy, int status)
{
    give_back_room(message);
    message->waiting = false;
    message->deadline = message->pool_owner->loop.now + message->pool_owner->node->transfer_timeout;
    if (!message->owns_payload) {
        message->link->port->ni->transport->resume(message, status);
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
        message->deadline = worker->loop.now + worker->node->settings.transaction_timeout;
        cds_list_add_tail(&message->node, &worker->lazy.waiting[portal]);
    }
    return match;
}

static bool make_room(struct lnet_message *message, bool copied)
{
    struct lnet_lazy_queues *lazy = &message->pool_owner->lazy;
    uint32_t length = copied ? message->header.payload_length : 0;

    if (lazy->count == WAITING_MAX || lazy->bytes + length > WAITING_BYTES_MAX ||
        (length && !(message->buffer.data = malloc(length))))
        return false;
    message->buffer.length = length;
    message->owns_payload = copied;
    lazy->count++;
    lazy->bytes += length;
    return true;
}

enum lnet_match lnet_lazy_admit(struct lnet_message *message, enum lnet_arrival arrival)
{
    struct lnet_worker *worker = message->pool_owner;

    if (!make_room(message, arrival == LNET_PAYLOAD_FOLLOWS)) {
        worker->incidents[LNET_LAZY_OVERFLOW]++;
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

/* Calls `judge` on each PUT in arrival order, and ends the wait unless it says -EAGAIN. */
static void review(struct lnet_worker *worker, uint32_t portal, int (*judge)(struct lnet_message *))
{
    struct cds_list_head *waiting = &worker->lazy.waiting[portal];
    struct lnet_message *message;
    struct lnet_message *next;

    cds_list_for_each_entry_safe(message, next, waiting, node) {
        uint8_t *copy = message->buffer.data;
        int status = judge(message);

        if (status != -EAGAIN) {
            list_leave(&message->node);
            end_wait(message, copy, status);
        }
    }
    if (cds_list_empty(waiting)) {
        worker->lazy.occupied &= ~(UINT64_C(1) << portal);
        lnet_portal_remove_waiter(worker->node, portal, worker->index);
    }
}

static int judge_by_match(struct lnet_message *message)
{
    static const int statuses[] = {
        [LNET_MATCH_NONE] = -EAGAIN,
        [LNET_MATCH_FOUND] = 0,
        [LNET_MATCH_REFUSED] = -ENODATA,
    };

    return statuses[lnet_portal_match(message)];
}

/* It matches too, for a client that was congested and no longer is. */
static int judge_by_time(struct lnet_message *message)
{
    const struct lnet_worker *worker = message->pool_owner;

    if (!lnet_portal_is_lazy(worker->node, portal_of(message)) ||
        lnet_node_is_stopping(worker->node) || worker->loop.now >= message->deadline)
        return -ENODATA;
    return judge_by_match(message);
}

static void review_each(struct lnet_worker *worker, uint64_t portals,
                        int (*judge)(struct lnet_message *))
{
    for (portals &= worker->lazy.occupied; portals; portals &= portals - 1)
        review(worker, (uint32_t)__builtin_ctzll(portals), judge);
}

static void offer(struct task *task)
{
    struct lnet_worker *worker = CONTAINER_OF(task, struct lnet_worker, lazy.offer);

    review_each(worker, atomic_exchange_explicit(&worker->lazy.to_offer, 0, memory_order_acq_rel),
                judge_by_match);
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

    review_each(worker, UINT64_MAX, judge_by_time);
    if (worker->lazy.occupied)
        worker_timer_ensure(&worker->loop, timer, LNET_SWEEP_INTERVAL);
}

void lnet_lazy_init(struct lnet_worker *worker)
{
    for (uint32_t portal = 0; portal < LNET_PORTALS; portal++)
        CDS_INIT_LIST_HEAD(&worker->lazy.waiting[portal]);
    worker->lazy.sweep.run = sweep;
}
