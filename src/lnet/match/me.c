/*
 * A match entry with its memory descriptor. Any worker takes a share of it by one atomic step on
 * its state. Its home worker counts the shares that come back, and so knows which event is the
 * last.
 */
#include "lnet/msg/internal.h"
#include "lnet/peer/path.h"

/* The state: closed to new messages (1 bit), shares taken (31, wrapping), running offset (32). */
#define STATE_CLOSED (UINT64_C(1) << 63)
#define STATE_TAKEN_SHIFT 32

static uint32_t shares_taken(uint64_t state)
{
    return (uint32_t)(state >> STATE_TAKEN_SHIFT) & LNET_THRESHOLD_MAX;
}

static uint64_t state_after(const struct lnet_me_spec *spec, uint64_t state, uint32_t end)
{
    uint32_t taken = (shares_taken(state) + 1) & LNET_THRESHOLD_MAX;
    bool exhausted = (spec->threshold && taken == spec->threshold) ||
                     (spec->max_size && spec->max_size > spec->buffer.length - end);

    return (exhausted ? STATE_CLOSED : 0) | (uint64_t)taken << STATE_TAKEN_SHIFT | end;
}

static bool allows_sender(const struct lnet_me_spec *spec, const struct lnet_message *message)
{
    if (spec->pid != LNET_PID_ANY && spec->pid != message->header.source_pid)
        return false;
    if (nid_is_any(&spec->nid) || nid_equal(&spec->nid, &message->initiator) ||
        nid_equal(&spec->nid, &message->header.source))
        return true;
    struct nid primary = lnet_primary_nid(message->pool_owner->node, &spec->nid);
    return nid_equal(&primary, &message->initiator);
}

static uint32_t requested_length(const struct lnet_header *header)
{
    return header->type == LNET_PUT ? header->payload_length : header->get.sink_length;
}

/* Finds where in the buffer the message goes. Returns false if it does not fit. */
static bool place(const struct lnet_me_spec *spec, const struct lnet_header *header, uint64_t state,
                  uint32_t *offset, uint32_t *length)
{
    *offset = spec->manage_remote ? lnet_request_offset(header) : (uint32_t)state;
    if (*offset > spec->buffer.length)
        return false;
    uint32_t room = MIN(spec->buffer.length - *offset, LNET_MTU);
    if (spec->max_size)
        room = MIN(room, spec->max_size);
    *length = MIN(requested_length(header), room);
    return spec->truncate || *length == requested_length(header);
}

enum lnet_match lnet_me_take(struct lnet_me *entry, struct lnet_message *message)
{
    const struct lnet_me_spec *spec = &entry->spec;
    /* Acquire: whoever finds it unlinked also finds the entries attached behind it before that. */
    uint64_t state = atomic_load_explicit(&entry->state, memory_order_acquire);
    uint32_t offset;
    uint32_t length;

    if (!(message->header.type == LNET_PUT ? spec->allow_put : spec->allow_get) ||
        state & STATE_CLOSED || !allows_sender(spec, message))
        return LNET_MATCH_NONE;
    if (atomic_load_explicit(&entry->client->congested, memory_order_relaxed)) {
        message->pool_owner->counters[LNET_CLIENT_CONGESTED] += !message->met_congestion;
        message->met_congestion = true;
        return LNET_MATCH_NONE;
    }
    do {
        if (state & STATE_CLOSED)
            return LNET_MATCH_NONE;
        if (!place(spec, &message->header, state, &offset, &length))
            return LNET_MATCH_REFUSED;
    } while (!atomic_compare_exchange_weak_explicit(&entry->state, &state,
                                                    state_after(spec, state, offset + length),
                                                    memory_order_acquire, memory_order_acquire));
    message->entry = entry;
    message->entry_offset = offset;
    message->abandoned = &entry->abandoned;
    message->buffer = (struct lnet_buffer){
        .region = spec->buffer.region,
        .data = length ? spec->buffer.data + offset : NULL,
        .length = length,
    };
    return LNET_MATCH_FOUND;
}

static void grace_ended(struct rcu_callback *callback);

/* One grace period at a time serves all the entries that ended during the one before. */
static void start_grace(struct lnet_limbo *limbo)
{
    if (!cds_list_empty(&limbo->expiring) || cds_list_empty(&limbo->collecting))
        return;
    list_take_all(&limbo->collecting, &limbo->expiring);
    rcu_after_grace(&limbo->grace, grace_ended);
}

static void reclaim(struct task *task)
{
    struct lnet_worker *home = CONTAINER_OF(task, struct lnet_worker, limbo.reclaim);
    struct cds_list_head *node;

    while ((node = list_pop(&home->limbo.expiring)))
        pool_give(&home->entries, CONTAINER_OF(node, struct lnet_me, limbo_node));
    start_grace(&home->limbo);
}

static void grace_ended(struct rcu_callback *callback)
{
    struct lnet_worker *home = CONTAINER_OF(callback, struct lnet_worker, limbo.grace);

    worker_post(&home->loop, &home->limbo.reclaim, reclaim);
}

void lnet_mes_init(struct lnet_worker *worker)
{
    CDS_INIT_LIST_HEAD(&worker->limbo.collecting);
    CDS_INIT_LIST_HEAD(&worker->limbo.expiring);
}

/* Takes a closed entry out of its chain. Returns whether the entry has ended. */
static bool settle(struct lnet_me *entry)
{
    struct lnet_worker *home = entry->client->home;
    uint64_t state = atomic_load_explicit(&entry->state, memory_order_relaxed);

    if (!(state & STATE_CLOSED))
        return false;
    if (entry->listed)
        lnet_portal_remove(home->node, entry);
    entry->listed = false;
    if (shares_taken(state) != entry->finished ||
        !(entry->spec.auto_unlink || atomic_load_explicit(&entry->abandoned, memory_order_relaxed)))
        return false;
    cds_list_add_tail(&entry->limbo_node, &home->limbo.collecting);
    start_grace(&home->limbo);
    return true;
}

static void share_came_home(struct task *task)
{
    struct lnet_message *message = lnet_task_message(task);
    const struct lnet_header *header = &message->header;
    struct lnet_me *entry = message->entry;
    struct lnet_client *client = entry->client;
    struct lnet_worker *home = client->home;

    entry->finished = (entry->finished + 1) & LNET_THRESHOLD_MAX;
    struct lnet_event event = {
        .kind = header->type == LNET_PUT ? LNET_EVENT_PUT : LNET_EVENT_GET,
        .final = settle(entry),
        .status = message->status,
        .tag = entry->spec.tag,
        .portal = entry->spec.portal,
        .match_bits = header->match_bits,
        .header_data = header->type == LNET_PUT ? header->put.header_data : 0,
        .offset = message->entry_offset,
        .length = message->status ? 0 : message->buffer.length,
        .requested_length = requested_length(header),
        .source_pid = header->source_pid,
        .initiator = &message->initiator,
        .source = &header->source,
        .sender = &message->hop,
        .target = &header->destination,
    };
    client->deliver(client, &event);
    lnet_message_free(home, message);
}

void lnet_me_finalize(struct lnet_message *message, int status)
{
    message->status = status;
    worker_hand_over(&message->pool_owner->loop, &message->entry->client->home->loop,
                     &message->task, share_came_home);
}

struct lnet_me *lnet_me_attach(struct lnet_client *client, const struct lnet_me_spec *spec)
{
    struct lnet_node *node = client->home->node;
    struct lnet_me *entry = pool_take(&client->home->entries);

    if (!entry)
        return NULL;
    entry->spec = *spec;
    entry->client = client;
    entry->finished = 0;
    entry->listed = true;
    atomic_store_explicit(&entry->state, 0, memory_order_relaxed);
    atomic_store_explicit(&entry->abandoned, false, memory_order_relaxed);
    lnet_portal_insert(node, entry);
    if (spec->allow_put && lnet_portal_is_lazy(node, spec->portal))
        lnet_lazy_announce(node, spec->portal);
    return entry;
}

void lnet_me_unlink(struct lnet_me *entry)
{
    atomic_store_explicit(&entry->abandoned, true, memory_order_relaxed);
    atomic_fetch_or_explicit(&entry->state, STATE_CLOSED, memory_order_release);
    if (!settle(entry))
        return;
    struct lnet_event event = {
        .kind = LNET_EVENT_UNLINK,
        .final = true,
        .tag = entry->spec.tag,
        .portal = entry->spec.portal,
        .match_bits = entry->spec.match_bits,
    };
    entry->client->deliver(entry->client, &event);
}

void lnet_client_set_congested(struct lnet_client *client, bool congested)
{
    if (atomic_load_explicit(&client->congested, memory_order_relaxed) == congested)
        return;
    atomic_store_explicit(&client->congested, congested, memory_order_relaxed);
    for (uint32_t portal = 0; portal < LNET_PORTALS && !congested; portal++)
        lnet_lazy_announce(client->home->node, portal);
}
