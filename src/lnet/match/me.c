/*
 * An ME with its MD. Any worker reserves room in it for a message by one compare-and-swap on its
 * state. Its home worker counts the matches that have ended, and so knows which event is the last.
 * A PUT that is cut in its stream gives its reservation back, since its sender sends it again.
 */
#include "lnet/match/match.h"
#include "lnet/msg/receive.h"
#include "lnet/peer/path.h"

/* The state: closed to new messages (1 bit), matches (31, wrapping), running offset (32). */
#define STATE_CLOSED (UINT64_C(1) << 63)
#define STATE_TAKEN_SHIFT 32

static uint32_t matches_taken(uint64_t state)
{
    return (uint32_t)(state >> STATE_TAKEN_SHIFT) & LNET_THRESHOLD_MAX;
}

static uint64_t make_state(const struct lnet_me_spec *spec, uint32_t count, uint32_t end)
{
    uint32_t taken = count & LNET_THRESHOLD_MAX;
    bool exhausted = (spec->threshold && taken == spec->threshold) ||
                     (spec->max_size && spec->max_size > spec->buffer.length - end);

    return (exhausted ? STATE_CLOSED : 0) | (uint64_t)taken << STATE_TAKEN_SHIFT | end;
}

NOINLINE static bool is_from(const struct lnet_message *message, const struct nid *nid)
{
    if (nid_equal(nid, &message->initiator) || nid_equal(nid, &message->header.source))
        return true;
    struct nid primary = lnet_primary_nid(message->pool_owner->node, nid);

    return nid_equal(&primary, &message->initiator);
}

static bool allows_sender(const struct lnet_me_spec *spec, const struct lnet_message *message)
{
    return (spec->pid == LNET_PID_ANY || spec->pid == message->header.source_pid) &&
           (LIKELY(nid_is_any(&spec->nid)) || is_from(message, &spec->nid));
}

/* Finds where in the buffer the message goes. Returns false if it does not fit. */
static bool place(const struct lnet_me *me, struct lnet_request request, uint64_t state,
                  uint32_t *offset, uint32_t *length)
{
    const struct lnet_me_spec *spec = &me->spec;

    *offset = spec->manage_remote ? request.offset : (uint32_t)state;
    if (*offset > spec->buffer.length) {
        *length = 0;
        return spec->on_demand; /* whose offsets are not places in its buffer */
    }
    uint32_t room = MIN(spec->buffer.length - *offset, me->longest);

    *length = MIN(request.length, room);
    return *length == request.length || spec->truncate;
}

COLD static enum lnet_match pass_closed(const struct lnet_me *me, struct lnet_message *message)
{
    /* An exhausted ME stays in its chain only while a match of it may yet fail. */
    if (message->header.type == LNET_PUT &&
        !atomic_load_explicit(&me->unlinked, memory_order_relaxed))
        message->awaits_me = true;
    return LNET_MATCH_NONE;
}

/* On a shared portal a one-shot ME matches all the same, since it has one event in any case. */
COLD static bool pass_congested(const struct lnet_me *me, struct lnet_message *message)
{
    if (me->spec.shares_portal && me->spec.threshold == 1)
        return false;
    message->pool_owner->counters[LNET_CLIENT_CONGESTED] += !message->met_congestion;
    message->met_congestion = true;
    message->awaits_me |= !me->spec.shares_portal;
    return true;
}

enum lnet_match lnet_me_take(struct lnet_me *me, struct lnet_message *message,
                             struct lnet_request request)
{
    const struct lnet_me_spec *spec = &me->spec;
    /* Acquire: whoever finds it unlinked also finds the MEs attached behind it before that. */
    uint64_t state = atomic_load_explicit(&me->state, memory_order_acquire);
    uint32_t offset;
    uint32_t length;

    if (!(request.is_put ? spec->allow_put : spec->allow_get) || !allows_sender(spec, message))
        return LNET_MATCH_NONE;
    if (!(state & STATE_CLOSED) &&
        atomic_load_explicit(&me->client->congested, memory_order_relaxed) &&
        pass_congested(me, message))
        return LNET_MATCH_NONE;
    /* A stored PUT can outlive its NI. */
    if (me->dmabuf &&
        !(message->lnd_peer && lnet_ni_carries(message->lnd_peer->queue->ni, me->dmabuf)))
        return LNET_MATCH_NONE;
    do {
        if (state & STATE_CLOSED)
            return pass_closed(me, message);
        if (!place(me, request, state, &offset, &length))
            return LNET_MATCH_REFUSED;
    } while (UNLIKELY(!atomic_compare_exchange_weak_explicit(
        &me->state, &state, make_state(spec, matches_taken(state) + 1, offset + length),
        memory_order_acquire, memory_order_acquire)));
    message->me = me;
    message->me_offset = offset;
    message->unlinked = &me->unlinked;
    message->buffer = lnet_buffer_part(&spec->buffer, offset, length);
    return LNET_MATCH_FOUND;
}

static void grace_ended(struct rcu_callback *callback);

/* One grace period at a time serves all the MEs that ended during the one before. */
static void start_grace(struct lnet_retired_mes *retired_mes)
{
    if (!cds_list_empty(&retired_mes->expiring) || cds_list_empty(&retired_mes->collecting))
        return;
    list_take_all(&retired_mes->collecting, &retired_mes->expiring);
    rcu_after_grace(&retired_mes->grace, grace_ended);
}

static void reclaim(struct task *task)
{
    struct lnet_worker *home = CONTAINER_OF(task, struct lnet_worker, retired_mes.reclaim);
    struct cds_list_head *node;

    while ((node = list_pop(&home->retired_mes.expiring)))
        pool_give(&home->mes, CONTAINER_OF(node, struct lnet_me, retired_node));
    start_grace(&home->retired_mes);
}

static void grace_ended(struct rcu_callback *callback)
{
    struct lnet_worker *home = CONTAINER_OF(callback, struct lnet_worker, retired_mes.grace);

    worker_post(&home->loop, &home->retired_mes.reclaim, reclaim);
}

void lnet_mes_init(struct lnet_worker *worker)
{
    CDS_INIT_LIST_HEAD(&worker->retired_mes.collecting);
    CDS_INIT_LIST_HEAD(&worker->retired_mes.expiring);
}

/* Takes a closed ME out of its chain if it cannot open again. Returns whether it has retired it. */
NOINLINE static bool retire_if_idle(struct lnet_me *me, uint64_t state)
{
    struct lnet_worker *home = me->client->home;
    bool is_unlinked = atomic_load_explicit(&me->unlinked, memory_order_relaxed);
    bool is_idle = matches_taken(state) == me->finished;

    if (me->listed && (is_idle || is_unlinked)) {
        lnet_portal_remove(home->node, me);
        me->listed = false;
    }
    if (!is_idle || !(me->spec.auto_unlink || is_unlinked))
        return false;
    cds_list_add_tail(&me->retired_node, &home->retired_mes.collecting);
    start_grace(&home->retired_mes);
    return true;
}

static bool retire_if_ended(struct lnet_me *me)
{
    uint64_t state = atomic_load_explicit(&me->state, memory_order_relaxed);

    return state & STATE_CLOSED && retire_if_idle(me, state);
}

/* Undoes a failed PUT's match. Its space is used again unless a later match lies behind it. */
COLD static void give_back(struct lnet_me *me, const struct lnet_message *put)
{
    const struct lnet_me_spec *spec = &me->spec;
    uint64_t state = atomic_load_explicit(&me->state, memory_order_relaxed);
    uint32_t end;

    do {
        end = (uint32_t)state;
        if (end == put->me_offset + put->buffer.length)
            end = spec->manage_remote ? 0 : put->me_offset;
    } while (!atomic_compare_exchange_weak_explicit(&me->state, &state,
                                                    make_state(spec, matches_taken(state) - 1, end),
                                                    memory_order_release, memory_order_relaxed));
    lnet_lazy_announce(me->client->home->node, spec->portal);
}

static void match_came_home(struct task *task)
{
    struct lnet_message *message = lnet_task_message(task);
    const struct lnet_header *header = &message->header;
    struct lnet_me *me = message->me;
    struct lnet_client *client = me->client;
    struct lnet_worker *home = client->home;

    if (message->status && header->type == LNET_PUT && message->arrival == LNET_PAYLOAD_FOLLOWS &&
        !atomic_load_explicit(&me->unlinked, memory_order_relaxed))
        give_back(me, message);
    else
        me->finished = (me->finished + 1) & LNET_THRESHOLD_MAX;
    bool final = retire_if_ended(me);
    bool is_put = header->type == LNET_PUT;
    struct lnet_event event = {
        .kind = is_put ? LNET_EVENT_PUT : LNET_EVENT_GET,
        .final = final,
        .status = message->status,
        .tag = me->spec.tag,
        .portal = (uint16_t)me->spec.portal,
        .reserved = 0,
        .match_bits = header->match_bits,
        .header_data = is_put               ? header->put.header_data
                       : me->spec.on_demand ? message->ticket
                                            : 0,
        .offset = message->me_offset,
        .length = message->status ? 0 : message->buffer.length,
        .requested_length = is_put ? header->payload_length : header->get.sink_length,
        .source_pid = header->source_pid,
        .initiator = &message->initiator,
        .source = &header->source,
        .sender = &message->hop,
        .target = &header->destination,
        .unacknowledged = message->queue ? message : NULL,
    };
    client->deliver(client, &event);
    if (message->queue)
        lnet_put_acknowledge(home, message);
    else
        lnet_message_free(home, message);
}

void lnet_me_finalize(struct lnet_worker *holder, struct lnet_message *message, int status)
{
    struct lnet_worker *home = message->me->client->home;

    message->status = status;
    /* A home worker that cannot keep up would leave this one without messages, and it would drop.
     */
    if (home != holder && pool_in_use(&holder->messages) > holder->messages.capacity / 8 * 7)
        lnet_throttle_charge(holder, message->me->spec.portal, holder->node->limits.searched_mes);
    worker_hand_over(&holder->loop, &home->loop, &message->task, match_came_home);
}

struct lnet_me *lnet_me_attach(struct lnet_client *client, const struct lnet_me_spec *spec)
{
    struct lnet_node *node = client->home->node;
    struct lnet_me *me = pool_take(&client->home->mes);

    if (!me)
        return NULL;
    me->spec = *spec;
    me->client = client;
    me->dmabuf = lnet_buffer_dmabuf(&spec->buffer);
    me->longest = spec->max_size ? MIN(spec->max_size, LNET_MTU) : LNET_MTU;
    me->finished = 0;
    me->listed = true;
    atomic_store_explicit(&me->state, 0, memory_order_relaxed);
    atomic_store_explicit(&me->unlinked, false, memory_order_relaxed);
    lnet_portal_insert(node, me);
    if (spec->allow_put && lnet_portal_is_lazy(node, spec->portal))
        lnet_lazy_announce(node, spec->portal);
    return me;
}

void lnet_me_unlink(struct lnet_me *me)
{
    assert(!list_is_member(&me->retired_node));
    atomic_store_explicit(&me->unlinked, true, memory_order_relaxed);
    atomic_fetch_or_explicit(&me->state, STATE_CLOSED, memory_order_release);
    if (!retire_if_ended(me)) {
        lnet_node_note_cancellation(me->client->home->node);
        return;
    }
    struct lnet_event event = {
        .kind = LNET_EVENT_UNLINK,
        .final = true,
        .tag = me->spec.tag,
        .portal = (uint16_t)me->spec.portal,
        .match_bits = me->spec.match_bits,
    };
    me->client->deliver(me->client, &event);
}

void lnet_client_set_congested(struct lnet_client *client, bool congested)
{
    if (atomic_load_explicit(&client->congested, memory_order_relaxed) == congested)
        return;
    atomic_store_explicit(&client->congested, congested, memory_order_relaxed);
    for (uint32_t portal = 0; portal < LNET_PORTALS && !congested; portal++)
        lnet_lazy_announce(client->home->node, portal);
}
