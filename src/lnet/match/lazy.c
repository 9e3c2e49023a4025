/*
 * A PUT's payload is stored in a slab, which frees the connection and the sender's credit for other
 * portals. Beyond the limit of slabs, the LND holds the sender back. That blocks other portals too,
 * so after nearly as long as a sender waits, the PUTs move to the overflow. Only a PUT that its
 * program shows no sign of wanting expires. A GET waits like a PUT without a payload, but expires
 * once the messages before it have gone.
 */
#include "lnet/match/lazy.h"

#include "lnet/match/match.h"
#include "lnet/msg/receive.h"

#include <errno.h>

static struct lnet_lazy_portal *portal_of(const struct lnet_message *message)
{
    return &message->pool_owner->lazy.portals[lnet_request_portal(&message->header)];
}

/* A kernel that sees no progress for a transfer's time-out, or for 50 s, resets the connection. */
static nanos wait_limit(const struct lnet_node *node)
{
    return MIN(node->transfer_timeout, 50 * SECOND) / 5 * 4;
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

static struct lnet_slab *release_slab(struct lnet_message *message)
{
    change_load(&portal_of(message)->load, message, -1);
    change_load(&message->pool_owner->lazy.total, message, -1);
    return message->slab;
}

static void give_back_slab(struct lnet_message *message)
{
    lnet_slab_give(release_slab(message));
}

/* Whether the message is a PUT that its program is likely to take, once it goes on receiving. */
static bool is_expected(const struct lnet_message *message)
{
    const struct lnet_worker *worker = message->pool_owner;
    const struct lnet_header *header = &message->header;

    return header->type == LNET_PUT &&
           (message->awaits_me || worker->loop.now < portal_of(message)->expects_until ||
            lnet_portal_has_exhausted(worker->node, header->put.portal, header->match_bits));
}

/* The LND may end the message at once, so it is parted from its slab first. */
COLD static void end_in_dmabuf(struct lnet_message *message)
{
    struct lnet_slab *slab = release_slab(message);

    message->deadline = lnet_transfer_deadline(message->pool_owner);
    message->lnd_peer->queue->ni->lnd->copy_to_dmabuf(message, slab->data);
    lnet_slab_give(slab);
}

/* Ends the wait of a stored request, which has an ME now or is to be dropped. */
static void end_stored(struct lnet_message *message, enum lnet_match match)
{
    struct lnet_worker *worker = message->pool_owner;

    lnet_message_enter(worker, message, LNET_NO_PHASE);
    if (match == LNET_MATCH_FOUND) {
        lnet_receive_matched(message);
        if (lnet_buffer_dmabuf(&message->buffer)) {
            end_in_dmabuf(message);
            return;
        }
        lnet_buffer_write(&message->buffer, message->slab->data);
    }
    give_back_slab(message);
    if (message->lnd_peer && match == LNET_MATCH_FOUND)
        message->finalize(worker, message, 0);
    else if (message->lnd_peer)
        lnet_message_drop(message);
    else if (match == LNET_MATCH_FOUND)
        lnet_me_finalize(worker, message, 0);
    else
        lnet_message_free(worker, message);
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
    message->waiting = false;
    if (match == LNET_MATCH_FOUND)
        lnet_receive_matched(message);
    if (message->waiting)
        return; /* for its ME's data now */
    message->waiting = true;
    lnet_message_resume(message, match == LNET_MATCH_FOUND ? 0 : -ENODATA);
}

/* Unless it is a PUT on a lazy portal, a request waits only for an ME that is already there. */
static enum lnet_match match_again(struct lnet_message *message)
{
    message->awaits_me = false;
    enum lnet_match match = lnet_portal_match(message);

    if (match == LNET_MATCH_NONE && !message->awaits_me &&
        !(message->header.type == LNET_PUT &&
          lnet_portal_is_lazy(message->pool_owner->node, message->header.put.portal)))
        return LNET_MATCH_REFUSED;
    return match;
}

/* Makes the portal's new MEs known to this worker, and includes the portal in its sweeps. */
static void occupy(const struct lnet_message *message)
{
    struct lnet_worker *worker = message->pool_owner;
    uint32_t portal = lnet_request_portal(&message->header);

    lnet_portal_add_waiter(worker->node, portal, worker->index);
    if (!(worker->lazy.occupied >> portal & 1))
        portal_of(message)->served_at = worker->loop.now;
    worker->lazy.occupied |= UINT64_C(1) << portal;
    worker_timer_ensure(&worker->loop, &worker->lazy.sweep, LNET_SWEEP_INTERVAL);
}

/* Matches once more, now that those who attach an ME know of this worker. Else queues the PUT. */
static enum lnet_match match_or_queue(struct lnet_message *message, struct cds_list_head *list,
                                      nanos time_limit)
{
    struct lnet_worker *worker = message->pool_owner;
    uint32_t portal = lnet_request_portal(&message->header);

    occupy(message);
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

static void store(struct lnet_message *message, nanos time_limit)
{
    enum lnet_match match = match_or_queue(message, &portal_of(message)->stored, time_limit);

    if (match != LNET_MATCH_NONE)
        end_stored(message, match);
}

static void slab_filled(struct lnet_worker *holder, struct lnet_message *message, int status)
{
    if (status)
        end_stored(message, LNET_MATCH_REFUSED);
    else
        store(message, holder->node->settings.transaction_timeout);
}

/* A payload that is still at its sender waits there briefly, since that saves a copy. */
static bool wants_slab(const struct lnet_message *message)
{
    const struct lnet_worker *worker = message->pool_owner;

    return message->arrival == LNET_PAYLOAD_FOLLOWS ||
           (message->arrival == LNET_PAYLOAD_REMOTE &&
            worker->lazy.occupied >> message->header.put.portal & 1 &&
            worker->loop.now - portal_of(message)->served_at >= LNET_SWEEP_INTERVAL);
}

static bool has_room(const struct lnet_worker *worker, const struct lnet_lazy_portal *portal,
                     uint32_t length)
{
    return fits(&portal->load, length, &worker->node->limits.lazy_portal) ||
           fits(&worker->lazy.total, length, &worker->node->limits.lazy_worker);
}

static bool take_slab(struct lnet_message *message, lnet_finalizer *filled)
{
    struct lnet_lazy *lazy = &message->pool_owner->lazy;
    uint32_t length = message->header.payload_length;

    if (!(message->slab = lnet_slab_take(&lazy->slabs, length, &nid_any)))
        return false;
    change_load(&portal_of(message)->load, message, 1);
    change_load(&lazy->total, message, 1);
    message->buffer = lnet_slab_buffer(message->slab, length);
    message->finalize = filled;
    return true;
}

static bool begin_storing(struct lnet_message *message)
{
    const struct lnet_lazy_portal *portal = portal_of(message);

    return wants_slab(message) && !lnet_overflow_first(&portal->overflow) &&
           has_room(message->pool_owner, portal, message->header.payload_length) &&
           take_slab(message, slab_filled);
}

static void count_overflow(const struct lnet_message *message)
{
    struct lnet_worker *worker = message->pool_owner;

    worker->counters[LNET_LAZY_OVERFLOW]++;
    log_limited(&worker->log_limit, worker->loop.now,
                "dropped a %s from %s: the queue of portal %u is full, and its program has "
                "stopped receiving",
                lnet_type_name(message->header.type), nid_text(&message->header.source).text,
                lnet_request_portal(&message->header));
}

/* Frees a message without counting it, since its PUT lives on in the overflow. */
static void release(struct lnet_message *message)
{
    occupy(message);
    lnet_message_enter(message->pool_owner, message, LNET_NO_PHASE);
    message->lnd_peer->held[LNET_ROLE_INCOMING]--;
    lnet_message_free(message->pool_owner, message);
}

static void overflow_slab_filled(struct lnet_worker *holder, struct lnet_message *message,
                                 int status)
{
    (void)holder;
    if (status == 0 &&
        lnet_overflow_add(&portal_of(message)->overflow, message, message->slab->data)) {
        give_back_slab(message);
        release(message);
        return;
    }
    if (status == 0)
        count_overflow(message);
    end_stored(message, LNET_MATCH_REFUSED);
}

/* For a stalled portal. A neighbour that still has its payload is refused, if it can see that. */
static bool begin_overflow(struct lnet_message *message)
{
    if (is_expected(message) &&
        (message->arrival == LNET_PAYLOAD_FOLLOWS ||
         message->lnd_peer->queue->ni->lnd->hides_no_match ||
         !nid_equal(&message->header.source, &message->hop)) &&
        take_slab(message, overflow_slab_filled))
        return true;
    count_overflow(message);
    return false;
}

static void note_expectation(struct lnet_worker *worker, uint32_t number)
{
    if (!lnet_portal_takes_puts(worker->node, number))
        worker->lazy.portals[number].expects_until = worker->loop.now + wait_limit(worker->node);
}

bool lnet_lazy_overflow(struct lnet_message *message, const uint8_t *payload)
{
    if (message->finalize != waiting_ended)
        return false;
    note_expectation(message->pool_owner, lnet_request_portal(&message->header));
    if (!is_expected(message) ||
        !lnet_overflow_add(&portal_of(message)->overflow, message, payload))
        return false;
    list_leave(&message->node);
    release(message);
    return true;
}

NOINLINE bool lnet_lazy_admit(struct lnet_message *message)
{
    struct lnet_lazy_portal *portal = portal_of(message);

    if (begin_storing(message))
        return true;
    if (portal->stalled)
        return begin_overflow(message);
    enum lnet_match match =
        match_or_queue(message, &portal->waiting, wait_limit(message->pool_owner->node));

    message->waiting = match == LNET_MATCH_NONE;
    if (message->waiting)
        message->finalize = waiting_ended;
    else if (match == LNET_MATCH_FOUND)
        lnet_receive_matched(message);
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
        if (lnet_throttle_is_spent(message->pool_owner, lnet_request_portal(&message->header))) {
            portal->offer_is_unfinished = true;
            return;
        }
        enum lnet_match match = match_again(message);

        message->offer = portal->offer;
        if (match == LNET_MATCH_NONE && portal->load.count >= LNET_SEARCH_FREE)
            lnet_throttle_charge(message->pool_owner, lnet_request_portal(&message->header), 1);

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

/* Moves PUTs from the overflow into slabs, as far as there is room. They are due at once. */
static void store_overflow(struct lnet_worker *worker, struct lnet_lazy_portal *portal)
{
    struct lnet_overflow_put *put;
    struct lnet_message *message;

    while ((put = lnet_overflow_first(&portal->overflow)) &&
           (portal->load.count == 0 || has_room(worker, portal, put->header.payload_length)) &&
           (message = lnet_receive_begin(put->lnd_peer, &put->header, LNET_PAYLOAD_FOLLOWS))) {
        if (!take_slab(message, slab_filled)) {
            release(message);
            return;
        }
        lnet_buffer_write(&message->buffer, put->payload);
        lnet_overflow_remove(put);
        store(message, 0);
    }
}

/* Moves waiting PUTs into slabs, as far as there is room. */
static void store_waiting(struct lnet_lazy_portal *portal)
{
    while (!cds_list_empty(&portal->waiting) &&
           begin_storing(lnet_list_message(portal->waiting.next)))
        lnet_message_resume(lnet_list_message(list_pop(&portal->waiting)), 0);
}

void lnet_lazy_continue_offer(struct lnet_worker *worker, uint32_t number)
{
    struct lnet_lazy_portal *portal = &worker->lazy.portals[number];

    if (!portal->offer_is_unfinished)
        return;
    portal->offer_is_unfinished = false;

    offer_list(portal, &portal->stored, end_stored, false);
    store_overflow(worker, portal);
    offer_list(portal, &portal->waiting, end_waiting, false);
    store_waiting(portal);
}

static void offer_portal(struct lnet_worker *worker, uint32_t number)
{
    worker->lazy.portals[number].offer++;
    worker->lazy.portals[number].offer_is_unfinished = true;
    lnet_lazy_continue_offer(worker, number);
}

/* The first of the list if it is due by then. Those behind it wait their turn. */
static struct lnet_message *first_due(struct cds_list_head *list, nanos time)
{
    return cds_list_empty(list) || lnet_list_message(list->next)->deadline > time
               ? NULL
               : lnet_list_message(list->next);
}

static void expire(struct lnet_lazy_portal *portal, nanos now)
{
    struct lnet_message *message;

    while ((message = first_due(&portal->stored, now)) && !is_expected(message)) {
        list_leave(&message->node);
        end_stored(message, LNET_MATCH_REFUSED);
    }
    store_waiting(portal);
    while ((message = first_due(&portal->waiting, portal->stalled ? NEVER : now))) {
        list_leave(&message->node);
        portal->stalled = true;
        lnet_message_resume(message, begin_overflow(message) ? 0 : -ENODATA);
    }
}

static void abort_list(const struct lnet_ni_queue *queue, struct cds_list_head *list,
                       void (*end)(struct lnet_message *, enum lnet_match))
{
    struct lnet_message *message;
    struct lnet_message *next;

    cds_list_for_each_entry_safe(message, next, list, node) {
        if (!queue || (message->lnd_peer && message->lnd_peer->queue == queue)) {
            list_leave(&message->node);
            end(message, LNET_MATCH_REFUSED);
        }
    }
}

/* Drops what came by the queue, or with NULL all. */
static void abort_portal(struct lnet_lazy_portal *portal, const struct lnet_ni_queue *queue)
{
    abort_list(queue, &portal->stored, end_stored);
    lnet_overflow_drop(&portal->overflow, queue);
    abort_list(queue, &portal->waiting, end_waiting);
}

/* A stored PUT that wants no ACK needs its NI no more, so it stays, with no LND peer. */
static void detach_stored(struct lnet_lazy_portal *portal, const struct lnet_ni_queue *queue)
{
    struct lnet_message *put;

    cds_list_for_each_entry(put, &portal->stored, node) {
        if (put->lnd_peer && put->lnd_peer->queue == queue && put->header.type == LNET_PUT &&
            lnet_handle_is_none(&put->header.handle)) {
            lnet_receive_end(put, 0);
            put->lnd_peer = NULL;
            put->queue = NULL;
        }
    }
}

void lnet_lazy_abort(struct lnet_ni_queue *queue)
{
    for (uint32_t number = 0; number < LNET_PORTALS; number++) {
        detach_stored(&queue->owner->lazy.portals[number], queue);
        abort_portal(&queue->owner->lazy.portals[number], queue);
    }
}

static void sweep_portal(struct lnet_worker *worker, uint32_t number)
{
    struct lnet_lazy_portal *portal = &worker->lazy.portals[number];

    if (!lnet_portal_is_lazy(worker->node, number)) {
        offer_list(portal, &portal->stored, end_stored, true);
        offer_list(portal, &portal->waiting, end_waiting, true);
    }
    if (lnet_node_is_stopping(worker->node))
        abort_portal(portal, NULL);
    note_expectation(worker, number);
    expire(portal, worker->loop.now);
    store_overflow(worker, portal);
    lnet_overflow_remind(&portal->overflow, worker->loop.now);
    if (portal->load.count == 0 && cds_list_empty(&portal->waiting) &&
        !lnet_overflow_first(&portal->overflow)) {
        portal->stalled = false;
        worker->lazy.occupied &= ~(UINT64_C(1) << number);
        lnet_portal_remove_waiter(worker->node, number, worker->index);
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
        lnet_overflow_init(&worker->lazy.portals[number].overflow);
    }
    worker->lazy.sweep.run = sweep;

    /* The loads bound what is in use. A slab may be twice its payload, and idle ones give way. */
    const struct lnet_limits *limits = &worker->node->limits;
    size_t count = limits->lazy_worker.count + LNET_PORTALS * limits->lazy_portal.count;
    size_t bytes = limits->lazy_worker.bytes + LNET_PORTALS * limits->lazy_portal.bytes;

    lnet_slab_pool_init(&worker->lazy.slabs, worker->node, &worker->loop,
                        2 * bytes + count * lnet_slab_size(0));
}
