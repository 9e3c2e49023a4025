/*
 * A PUT's payload is stored in a slab, which frees the connection and the sender's credit for other
 * portals. Beyond the limit of slabs, the LND holds the sender back. A PUT is dropped only when its
 * portal has taken nothing for nearly as long as a sender waits.
 */
#include "lnet/match/lazy.h"

#include "lnet/match/match.h"
#include "lnet/msg/receive.h"

#include <errno.h>

static struct lnet_lazy_portal *portal_of(const struct lnet_message *message)
{
    return &message->pool_owner->lazy.portals[message->header.put.portal];
}

/* A sender that sees no progress for a transfer's time-out resets the connection, and loses more.
 */
static nanos wait_limit(const struct lnet_node *node)
{
    return node->transfer_timeout / 5 * 4;
}

static bool fits(const struct lnet_lazy_load *load, size_t bytes,
                 const struct lnet_lazy_load *limit)
{
    return load->count < limit->count && load->bytes + bytes <= limit->bytes;
}

static void change_load(struct lnet_lazy_load *load, const struct lnet_message *message, int sign)
{
    load->count += sign;
    load->bytes += sign * (ssize_t)message->header.payload_length;
}

static void give_back_slab(struct lnet_message *message)
{
    change_load(&portal_of(message)->load, message, -1);
    change_load(&message->pool_owner->lazy.total, message, -1);
    lnet_slab_give(message->slab);
}

/* Ends the wait of a stored PUT, which has an ME now or is to be dropped. */
static void end_stored(struct lnet_message *message, enum lnet_match match)
{
    struct lnet_worker *worker = message->pool_owner;

    lnet_message_enter(worker, message, LNET_NO_PHASE);
    if (match == LNET_MATCH_FOUND)
        lnet_buffer_write(&message->buffer, message->slab->data);
    give_back_slab(message);
    if (match == LNET_MATCH_FOUND)
        lnet_put_received(worker, message, 0);
    else
        lnet_message_drop(message);
}

/* The finalizer of a PUT that is dropped or that the LND gives up while it waits. */
static void waiting_ended(struct lnet_worker *holder, struct lnet_message *message, int status)
{
    (void)holder;
    assert(status != 0);
    list_leave(&message->node);
    lnet_message_drop(message);
}

static void end_waiting(struct lnet_message *message, enum lnet_match match)
{
    if (match == LNET_MATCH_FOUND)
        message->finalize = lnet_put_received;
    lnet_message_resume(message, match == LNET_MATCH_FOUND ? 0 : -ENODATA);
}

/* On a portal that is not lazy, a PUT waits only while a congested client has an ME for it. */
static enum lnet_match match_again(struct lnet_message *message)
{
    message->awaits_client = false;
    enum lnet_match match = lnet_portal_match(message);

    if (match == LNET_MATCH_NONE && !message->awaits_client &&
        !lnet_portal_is_lazy(message->pool_owner->node, message->header.put.portal))
        return LNET_MATCH_REFUSED;
    return match;
}

/* Matches once more, now that those who attach an ME know of this worker. Else queues the PUT. */
static enum lnet_match match_or_queue(struct lnet_message *message, struct cds_list_head *list,
                                      nanos time_limit)
{
    struct lnet_worker *worker = message->pool_owner;
    uint32_t portal = message->header.put.portal;

    lnet_portal_add_waiter(worker->node, portal, worker->index);
    if (!(worker->lazy.occupied >> portal & 1))
        portal_of(message)->served_at = worker->loop.now;
    worker->lazy.occupied |= UINT64_C(1) << portal;
    worker_timer_ensure(&worker->loop, &worker->lazy.sweep, LNET_SWEEP_INTERVAL);

    bool is_behind =
        lnet_lazy_goes_first(&worker->lazy, portal) || portal_of(message)->offer_is_unfinished;
    enum lnet_match match = is_behind ? LNET_MATCH_NONE : match_again(message);

    if (match == LNET_MATCH_NONE) {
        message->offer = portal_of(message)->offer - is_behind;
        lnet_message_enter(worker, message, LNET_PHASE_MATCH);
        message->deadline = worker->loop.now + time_limit;
        cds_list_add_tail(&message->node, list);
    }
    return match;
}

static void slab_filled(struct lnet_worker *holder, struct lnet_message *message, int status)
{
    enum lnet_match match = status ? LNET_MATCH_REFUSED
                                   : match_or_queue(message, &portal_of(message)->stored,
                                                    holder->node->settings.transaction_timeout);

    if (match != LNET_MATCH_NONE)
        end_stored(message, match);
}

/* A payload that is still at its sender waits there briefly, since that saves a copy. */
static bool wants_slab(const struct lnet_message *message)
{
    const struct lnet_worker *worker = message->pool_owner;

    return message->arrival == LNET_PAYLOAD_FOLLOWS ||
           (worker->lazy.occupied >> message->header.put.portal & 1 &&
            worker->loop.now - portal_of(message)->served_at >= LNET_SWEEP_INTERVAL);
}

static bool take_slab(struct lnet_message *message)
{
    struct lnet_lazy *lazy = &message->pool_owner->lazy;
    const struct lnet_limits *limits = &message->pool_owner->node->limits;
    struct lnet_lazy_load *load = &portal_of(message)->load;
    uint32_t length = message->header.payload_length;

    if (!wants_slab(message) ||
        !(fits(load, length, &limits->lazy_portal) ||
          fits(&lazy->total, length, &limits->lazy_worker)) ||
        !(message->slab = lnet_slab_take(&lazy->slabs, length, &nid_any)))
        return false;
    change_load(load, message, 1);
    change_load(&lazy->total, message, 1);
    message->buffer = lnet_slab_buffer(message->slab, length);
    message->finalize = slab_filled;
    return true;
}

static void count_overflow(const struct lnet_message *message)
{
    struct lnet_worker *worker = message->pool_owner;

    worker->counters[LNET_LAZY_OVERFLOW]++;
    log_limited(&worker->log_limit, worker->loop.now,
                "dropped a PUT from %s: the queue of portal %u is full, and its program has "
                "stopped receiving",
                nid_text(&message->header.source).text, message->header.put.portal);
}

NOINLINE bool lnet_lazy_admit(struct lnet_message *message)
{
    struct lnet_lazy_portal *portal = portal_of(message);

    if (take_slab(message))
        return true;
    if (portal->stalled) {
        count_overflow(message);
        return false;
    }
    enum lnet_match match =
        match_or_queue(message, &portal->waiting, wait_limit(message->pool_owner->node));

    message->waiting = match == LNET_MATCH_NONE;
    message->finalize = message->waiting ? waiting_ended : lnet_put_received;
    return match != LNET_MATCH_REFUSED;
}

static void offer_list(struct lnet_lazy_portal *portal, struct cds_list_head *list,
                       void (*end)(struct lnet_message *, enum lnet_match), bool only_front)
{
    struct lnet_message *message;
    struct lnet_message *next;

    cds_list_for_each_entry_safe(message, next, list, node) {
        if (message->offer == portal->offer && !only_front)
            continue;
        if (lnet_throttle_is_spent(message->pool_owner, message->header.put.portal)) {
            portal->offer_is_unfinished = true;
            return;
        }
        enum lnet_match match = match_again(message);

        message->offer = portal->offer;
        if (match == LNET_MATCH_NONE && portal->load.count >= LNET_SEARCH_FREE)
            lnet_throttle_charge(message->pool_owner, message->header.put.portal, 1);

        if (match == LNET_MATCH_NONE && only_front)
            return;
        if (match != LNET_MATCH_NONE) {
            list_leave(&message->node);
            portal->served_at = message->pool_owner->loop.now;
            portal->stalled = false;
            end(message, match);
        }
    }
}

/* Moves waiting PUTs into slabs, as far as there is room. */
static void store_waiting(struct lnet_lazy_portal *portal)
{
    while (!cds_list_empty(&portal->waiting) && take_slab(lnet_list_message(portal->waiting.next)))
        lnet_message_resume(lnet_list_message(list_pop(&portal->waiting)), 0);
}

void lnet_lazy_continue_offer(struct lnet_worker *worker, uint32_t number)
{
    struct lnet_lazy_portal *portal = &worker->lazy.portals[number];

    if (!portal->offer_is_unfinished)
        return;
    portal->offer_is_unfinished = false;

    offer_list(portal, &portal->stored, end_stored, false);
    offer_list(portal, &portal->waiting, end_waiting, false);
    store_waiting(portal);
}

static void offer_portal(struct lnet_worker *worker, uint32_t number)
{
    worker->lazy.portals[number].offer++;
    worker->lazy.portals[number].offer_is_unfinished = true;
    lnet_lazy_continue_offer(worker, number);
}

/* Takes the first PUT off the list if it is due by then. Deadlines are in the order of the list. */
static struct lnet_message *pop_due(struct cds_list_head *list, nanos time)
{
    if (cds_list_empty(list) || lnet_list_message(list->next)->deadline > time)
        return NULL;
    return lnet_list_message(list_pop(list));
}

static void sweep_portal(struct lnet_worker *worker, uint32_t number)
{
    struct lnet_lazy_portal *portal = &worker->lazy.portals[number];
    bool closed = lnet_node_is_stopping(worker->node);
    struct lnet_message *message;

    if (!lnet_portal_is_lazy(worker->node, number)) {
        offer_list(portal, &portal->stored, end_stored, true);
        offer_list(portal, &portal->waiting, end_waiting, true);
    }
    while ((message = pop_due(&portal->stored, closed ? NEVER : worker->loop.now)))
        end_stored(message, LNET_MATCH_REFUSED);
    if (!closed)
        store_waiting(portal);
    while ((message =
                pop_due(&portal->waiting, closed || portal->stalled ? NEVER : worker->loop.now))) {
        portal->stalled = !closed;
        if (portal->stalled)
            count_overflow(message);
        end_waiting(message, LNET_MATCH_REFUSED);
    }
    if (portal->load.count == 0 && cds_list_empty(&portal->waiting)) {
        portal->stalled = false;
        worker->lazy.occupied &= ~(UINT64_C(1) << number);
        lnet_portal_remove_waiter(worker->node, number, worker->index);
    }
}

static void abort_list(const struct lnet_ni_queue *queue, struct cds_list_head *list,
                       void (*end)(struct lnet_message *, enum lnet_match))
{
    struct lnet_message *message;
    struct lnet_message *next;

    cds_list_for_each_entry_safe(message, next, list, node) {
        if (message->lnd_peer->queue == queue) {
            list_leave(&message->node);
            end(message, LNET_MATCH_REFUSED);
        }
    }
}

void lnet_lazy_abort(struct lnet_ni_queue *queue)
{
    for (uint32_t number = 0; number < LNET_PORTALS; number++) {
        abort_list(queue, &queue->owner->lazy.portals[number].stored, end_stored);
        abort_list(queue, &queue->owner->lazy.portals[number].waiting, end_waiting);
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

    for_each_occupied(worker, UINT64_MAX, sweep_portal);
    if (worker->lazy.occupied)
        worker_timer_ensure(&worker->loop, timer, LNET_SWEEP_INTERVAL);
}

void lnet_lazy_init(struct lnet_worker *worker)
{
    for (uint32_t number = 0; number < LNET_PORTALS; number++) {
        CDS_INIT_LIST_HEAD(&worker->lazy.portals[number].stored);
        CDS_INIT_LIST_HEAD(&worker->lazy.portals[number].waiting);
    }
    worker->lazy.sweep.run = sweep;

    /* The loads bound what is in use. A slab may be twice its payload, and idle ones give way. */
    const struct lnet_limits *limits = &worker->node->limits;
    size_t count = limits->lazy_worker.count + LNET_PORTALS * limits->lazy_portal.count;
    size_t bytes = limits->lazy_worker.bytes + LNET_PORTALS * limits->lazy_portal.bytes;

    lnet_slab_pool_init(&worker->lazy.slabs, worker->node, &worker->loop,
                        2 * bytes + count * lnet_slab_size(0));
}
