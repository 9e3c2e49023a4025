/*
 * A PUT's payload is stored in a slab, which frees the connection and the sender's credit for other
 * portals. Beyond the limit of slabs, the LND holds the sender back. That blocks other portals too,
 * so after nearly as long as a sender waits, the PUTs move to the overflow. Only a PUT that its
 * program shows no sign of wanting expires. A GET waits like a PUT without a payload, but expires
 * once the messages before it have gone.
 */
#include "lnet/match/lazy_internal.h"
#include "lnet/msg/receive.h"

#include <errno.h>

/* A kernel that sees no progress for a transfer's time-out, or for 50 s, resets the connection. */
static nanos wait_limit(const struct lnet_node *node)
{
    return MIN(node->transfer_timeout, 50 * SECOND) / 5 * 4;
}

/* Whether the message is a PUT that its program is likely to take, once it goes on receiving. */
static bool is_expected(const struct lnet_message *message)
{
    const struct lnet_worker *worker = message->pool_owner;
    const struct lnet_header *header = &message->header;

    return header->type == LNET_PUT &&
           (message->awaits_me || worker->loop.now < lnet_lazy_portal_of(message)->expects_until ||
            lnet_portal_has_exhausted(worker->node, header->put.portal, header->match_bits));
}

/* The LND may end the message at once, so it is parted from its slab first. */
COLD static void end_in_dmabuf(struct lnet_message *message)
{
    struct lnet_slab *slab = lnet_lazy_release_slab(message);

    message->deadline = lnet_transfer_deadline(message->pool_owner);
    message->lnd_peer->queue->ni->lnd->copy_to_dmabuf(message, slab->data);
    lnet_slab_give(slab);
}

void lnet_lazy_end_stored(struct lnet_message *message, enum lnet_match match)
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
    lnet_slab_give(lnet_lazy_release_slab(message));
    if (message->lnd_peer && match == LNET_MATCH_FOUND)
        message->finalize(worker, message, 0);
    else if (message->lnd_peer)
        lnet_message_drop(message);
    else if (match == LNET_MATCH_FOUND)
        lnet_me_finalize(worker, message, 0);
    else
        lnet_message_free(worker, message);
}

void lnet_lazy_end_waiting(struct lnet_message *message, enum lnet_match match)
{
    message->waiting = false;
    if (match == LNET_MATCH_FOUND)
        lnet_receive_matched(message);
    if (message->waiting)
        return; /* for its ME's data now */
    message->waiting = true;
    lnet_message_resume(message, match == LNET_MATCH_FOUND ? 0 : -ENODATA);
}

enum lnet_match lnet_lazy_match_again(struct lnet_message *message)
{
    message->awaits_me = false;
    enum lnet_match match = lnet_portal_match(message, lnet_request_of(&message->header));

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
        lnet_lazy_portal_of(message)->served_at = worker->loop.now;
    worker->lazy.occupied |= UINT64_C(1) << portal;
    worker_timer_ensure(&worker->loop, &worker->lazy.sweep, LNET_SWEEP_INTERVAL);
}

/* Matches once more, now that those who attach an ME know of this worker. */
static enum lnet_match match_or_begin_wait(struct lnet_message *message, nanos time_limit)
{
    struct lnet_worker *worker = message->pool_owner;
    uint32_t portal = lnet_request_portal(&message->header);

    occupy(message);
    bool is_behind = lnet_lazy_goes_first(&worker->lazy, portal) ||
                     lnet_lazy_portal_of(message)->offer_is_unfinished;
    enum lnet_match match = is_behind ? LNET_MATCH_NONE : lnet_lazy_match_again(message);

    if (match == LNET_MATCH_NONE) {
        message->offer = lnet_lazy_portal_of(message)->offer - is_behind;
        lnet_message_enter(worker, message, LNET_PHASE_MATCH);
        message->deadline = worker->loop.now + time_limit;
    }
    return match;
}

static void store(struct lnet_message *message, nanos time_limit)
{
    enum lnet_match match = match_or_begin_wait(message, time_limit);

    if (match == LNET_MATCH_NONE)
        cds_list_add_tail(&message->node, &lnet_lazy_portal_of(message)->stored);
    else
        lnet_lazy_end_stored(message, match);
}

static void slab_filled(struct lnet_worker *holder, struct lnet_message *message, int status)
{
    if (status)
        lnet_lazy_end_stored(message, LNET_MATCH_REFUSED);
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
            worker->loop.now - lnet_lazy_portal_of(message)->served_at >= LNET_SWEEP_INTERVAL);
}

static bool begin_storing(struct lnet_message *message)
{
    const struct lnet_lazy_portal *portal = lnet_lazy_portal_of(message);

    return wants_slab(message) && !lnet_overflow_first(&portal->overflow) &&
           lnet_lazy_has_room(message->pool_owner, portal, message->header.payload_length) &&
           lnet_lazy_take_slab(message, slab_filled);
}

static void count_drop(const struct lnet_message *message)
{
    struct lnet_worker *worker = message->pool_owner;

    worker->counters[LNET_LAZY_DROPPED]++;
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
    message->lnd_peer->message_refs[LNET_ROLE_INCOMING]--;
    lnet_message_free(message->pool_owner, message);
}

static void overflow_slab_filled(struct lnet_worker *holder, struct lnet_message *message,
                                 int status)
{
    (void)holder;
    if (status == 0 &&
        lnet_overflow_add(&lnet_lazy_portal_of(message)->overflow, message, message->slab->data)) {
        lnet_slab_give(lnet_lazy_release_slab(message));
        release(message);
        return;
    }
    if (status == 0)
        count_drop(message);
    lnet_lazy_end_stored(message, LNET_MATCH_REFUSED);
}

/* For a stalled portal. A neighbour that still has its payload is refused, if it can see that. */
static bool begin_overflow(struct lnet_message *message)
{
    if (is_expected(message) &&
        (message->arrival == LNET_PAYLOAD_FOLLOWS ||
         message->lnd_peer->queue->ni->lnd->hides_no_match ||
         !nid_equal(&message->header.source, &message->hop)) &&
        lnet_lazy_take_slab(message, overflow_slab_filled))
        return true;
    count_drop(message);
    return false;
}

static void note_expectation(struct lnet_worker *worker, uint32_t number)
{
    if (!lnet_portal_takes_puts(worker->node, number))
        worker->lazy.portals[number].expects_until = worker->loop.now + wait_limit(worker->node);
}

bool lnet_lazy_overflow(struct lnet_message *message, const uint8_t *payload)
{
    note_expectation(message->pool_owner, lnet_request_portal(&message->header));
    if (!is_expected(message) ||
        !lnet_overflow_add(&lnet_lazy_portal_of(message)->overflow, message, payload))
        return false;
    list_leave(&message->node);
    release(message);
    return true;
}

NOINLINE bool lnet_lazy_admit(struct lnet_message *message)
{
    struct lnet_lazy_portal *portal = lnet_lazy_portal_of(message);

    if (begin_storing(message))
        return true;
    if (portal->stalled)
        return begin_overflow(message);
    enum lnet_match match = match_or_begin_wait(message, wait_limit(message->pool_owner->node));

    if (match == LNET_MATCH_NONE)
        lnet_message_wait(message, LNET_WAIT_ME, &portal->waiting, lnet_message_drop_waiting);
    else if (match == LNET_MATCH_FOUND)
        lnet_receive_matched(message);
    return match != LNET_MATCH_REFUSED;
}

void lnet_lazy_store_overflow(struct lnet_worker *worker, struct lnet_lazy_portal *portal)
{
    struct lnet_overflow_put *put;
    struct lnet_message *message;

    while ((put = lnet_overflow_first(&portal->overflow)) &&
           (portal->load.count == 0 ||
            lnet_lazy_has_room(worker, portal, put->header.payload_length)) &&
           (message = lnet_receive_begin(put->lnd_peer, &put->header, LNET_PAYLOAD_FOLLOWS))) {
        if (!lnet_lazy_take_slab(message, slab_filled)) {
            release(message);
            return;
        }
        lnet_buffer_write(&message->buffer, put->payload);
        lnet_overflow_remove(put);
        store(message, 0);
    }
}

void lnet_lazy_store_waiting(struct lnet_lazy_portal *portal)
{
    while (!cds_list_empty(&portal->waiting) &&
           begin_storing(lnet_list_message(portal->waiting.next)))
        lnet_message_resume(lnet_list_message(list_pop(&portal->waiting)), 0);
}

/* The first of the list if it is due by then. Those behind it wait their turn. */
static struct lnet_message *first_due(struct cds_list_head *list, nanos time)
{
    return cds_list_empty(list) || lnet_list_message(list->next)->deadline > time
               ? NULL
               : lnet_list_message(list->next);
}

void lnet_lazy_expire(struct lnet_worker *worker, uint32_t number)
{
    struct lnet_lazy_portal *portal = &worker->lazy.portals[number];
    nanos now = worker->loop.now;
    struct lnet_message *message;

    note_expectation(worker, number);
    while ((message = first_due(&portal->stored, now)) && !is_expected(message)) {
        list_leave(&message->node);
        lnet_lazy_end_stored(message, LNET_MATCH_REFUSED);
    }
    lnet_lazy_store_waiting(portal);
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

void lnet_lazy_abort_portal(struct lnet_lazy_portal *portal, const struct lnet_ni_queue *queue)
{
    abort_list(queue, &portal->stored, lnet_lazy_end_stored);
    lnet_overflow_drop(&portal->overflow, queue);
    abort_list(queue, &portal->waiting, lnet_lazy_end_waiting);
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
        lnet_lazy_abort_portal(&queue->owner->lazy.portals[number], queue);
    }
}

void lnet_lazy_init(struct lnet_worker *worker)
{
    for (uint32_t number = 0; number < LNET_PORTALS; number++) {
        CDS_INIT_LIST_HEAD(&worker->lazy.portals[number].stored);
        CDS_INIT_LIST_HEAD(&worker->lazy.portals[number].waiting);
        lnet_overflow_init(&worker->lazy.portals[number].overflow);
    }
    worker->lazy.sweep.run = lnet_lazy_sweep;
    lnet_lazy_slabs_init(worker);
}
