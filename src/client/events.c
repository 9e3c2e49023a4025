/* Takes events from the ring, and synthesizes final events if the daemon dies. */
#include "client/events.h"

#include "base/clock.h"
#include "client/reconnect.h"
#include "client/saved.h"

#include <string.h>

_Static_assert(sizeof(void *) != 8 || sizeof(struct efalnet_event) == 192, "a released layout");

/* The library's own events can cause further ones, so a wait checks its time between batches. */
#define OWN_EVENTS_BATCH 256

/* Peers decide how many events an entry has, so the number of deferred ones is bounded. */
#define DEFERRED_ARRIVALS_MAX 65536U

static inline void translate(const struct slot *slot, const struct efalnet_wire_event *record,
                             struct efalnet_event *event)
{
    bool in_entry = record->type == EFALNET_EVENT_PUT || record->type == EFALNET_EVENT_GET;

    /* Field by field, since a compound literal would zero all of it first. */
    event->user_data = slot->user_data;
    event->id = slot->id;
    event->data = slot->buffer && in_entry ? slot->buffer + record->offset : slot->buffer;
    event->type = record->type;
    event->flags = record->flags;
    event->status = record->status;
    event->match_bits = record->match_bits;
    event->header_data = record->header_data;
    event->portal = record->portal;
    event->offset = record->offset;
    event->length = record->length;
    event->requested_length = record->requested_length;
    event->initiator = record->initiator;
    event->source = record->source;
    event->sender = record->sender;
    event->target = record->target;
    event->pid = record->pid;
    memset(event->reserved, 0, sizeof event->reserved);
    event->large_offset = event->large_length = 0;
}

static void fail_corrupt_ring(struct efalnet *net)
{
    connection_end(&net->conn, CONNECTION_ENDED,
                   "the memory shared with efalnetd is corrupt; look for a stray write or a fork");
}

/* The next of the events that the daemon had no room for in the ring; or NULL. */
static const struct efalnet_wire_event *next_overflow_record(struct efalnet *net)
{
    struct efalnet_wire_overflow *overflow = rings_overflow(net->rings);
    uint32_t next = net->events.count + net->overflow_taken;
    if (!atomic_load_explicit(ring_word(&overflow->in_use), memory_order_acquire))
        return NULL;
    uint32_t left =
        atomic_load_explicit(ring_word(&overflow->produced), memory_order_acquire) - next;
    if (left == 0 || left > EFALNET_OVERFLOW_RECORDS)
        return NULL;
    net->overflow_taken++;
    return &overflow->events[next % EFALNET_OVERFLOW_RECORDS];
}

/* Once the daemon has gone and the ring is empty. */
static const struct efalnet_wire_event *next_last_record(struct efalnet *net)
{
    const struct efalnet_wire_event *record = next_overflow_record(net);
    if (record)
        return record;
    net->conn.state = CONNECTION_ENDED;
    if (net->conn.reconnects)
        reconnect_begin(net);
    return NULL;
}

/* The ring's next record, which stays valid until release_records(); or NULL. */
static const struct efalnet_wire_event *next_record(struct efalnet *net)
{
    if (net->conn.state != CONNECTION_OPEN) {
        if (net->conn.state == CONNECTION_ENDED)
            return NULL;
        if (net->overflow_taken)
            return next_last_record(net);
    }
    uint32_t available = ring_available(&net->events);
    if (available > EFALNET_RING_RECORDS)
        fail_corrupt_ring(net);
    else if (available > 0)
        return &net->rings->events[ring_advance(&net->events)];
    else if (net->conn.state == CONNECTION_DRAINING)
        return next_last_record(net);
    return NULL;
}

static void release_records(struct efalnet *net)
{
    if (ring_publish(&net->events))
        connection_wake_daemon(&net->conn);
}

/* Returns true if `event` is now for the caller. */
static inline bool dispatch(struct efalnet *net, struct slot *slot,
                            const struct efalnet_wire_event *record, struct efalnet_event *event)
{
    event_handler *handler = slot->handler;
    void *owner = slot->owner;
    translate(slot, record, event);
    if (net->slots.saves &&
        !saved_take_event(&net->slots.saved[slot - net->slots.array], slot, event))
        return false;
    if (event->flags & EFALNET_FINAL)
        slots_release(&net->slots, slot);
    return !handler || handler(owner, event);
}

/* Finds the caller's next event in the ring, and handles the library's own on the way. */
static bool take_from_ring(struct efalnet *net, struct efalnet_event *event)
{
    const struct efalnet_wire_event *record;
    for (int own = 0; own < OWN_EVENTS_BATCH && (record = next_record(net)); own++) {
        uint32_t number = record->slot;
        if (number >= net->slots.capacity || !net->slots.array[number].final_type ||
            net->slots.array[number].compound) {
            fail_corrupt_ring(net);
            break;
        }
        if (dispatch(net, &net->slots.array[number], record, event))
            return true;
    }
    return false;
}

static bool take_deferred(struct efalnet *net, struct efalnet_event *event)
{
    const struct efalnet_event *deferred = fifo_first(&net->deferred);
    if (!deferred)
        return false;
    *event = *deferred;
    fifo_pop(&net->deferred);
    assert(net->deferred_arrivals || event->flags & EFALNET_FINAL);
    net->deferred_arrivals -= !(event->flags & EFALNET_FINAL);
    if (net->conn.paused && net->deferred_arrivals < DEFERRED_ARRIVALS_MAX / 2)
        connection_pause(&net->conn, false);
    return true;
}

static bool abort_slot(struct efalnet *net, struct slot *slot, int status,
                       struct efalnet_event *event)
{
    const struct efalnet_wire_event record = {
        .type = slot->final_type,
        .flags = EFALNET_FINAL,
        .status = status,
        .portal = (uint16_t)slot->portal,
        .match_bits = slot->match_bits,
        .target = slot->target,
    };
    return dispatch(net, slot, &record, event);
}

bool events_are_owed(const struct efalnet *net)
{
    return net->conn.needs_slot_scan || net->next_to_abort < net->abort_limit;
}

/* After the connection has ended, synthesizes final events. A compound ends with its parts. */
static bool take_aborted(struct efalnet *net, struct efalnet_event *event)
{
    while (net->conn.state == CONNECTION_ENDED && events_are_owed(net)) {
        if (net->next_to_abort == net->abort_limit) {
            net->conn.needs_slot_scan = false;
            net->next_to_abort = 0;
            net->abort_limit = net->slots.capacity;
            continue;
        }
        uint32_t number = net->next_to_abort++;
        struct slot *slot = &net->slots.array[number];
        if (!slot->final_type || slot->compound)
            continue;
        int status = net->conn.reconnects
                         ? saved_check(&net->slots.saved[number], slot, monotonic_now())
                         : -ESHUTDOWN;
        if (status != SAVED_STAYS && abort_slot(net, slot, status, event))
            return true;
    }
    return false;
}

int events_take(struct efalnet *net, struct efalnet_event *events, int count)
{
    int taken = 0;
    while (taken < count &&
           (take_deferred(net, &events[taken]) || take_from_ring(net, &events[taken]) ||
            take_aborted(net, &events[taken])))
        taken++;
    release_records(net);
    net->events_since_wait += taken;
    return taken;
}

static void defer(struct efalnet *net, const struct efalnet_event *event)
{
    struct efalnet_event *deferred = fifo_push(&net->deferred);
    if (!deferred) {
        connection_end(&net->conn, CONNECTION_ENDED,
                       "no memory to keep events; call efalnet_wait() more");
        return;
    }
    *deferred = *event;
    net->deferred_arrivals += !(event->flags & EFALNET_FINAL);
    if (net->deferred_arrivals >= DEFERRED_ARRIVALS_MAX && !net->conn.paused)
        connection_pause(&net->conn, true);
}

void events_defer(struct efalnet *net)
{
    struct efalnet_event event;
    while (take_from_ring(net, &event))
        defer(net, &event);
    release_records(net);
    while (net->conn.reconnects && take_aborted(net, &event))
        defer(net, &event);
    /* A handler's owner may be on the stack of the call that is about to fail. */
    for (uint32_t i = 0; connection_is_over(&net->conn) && i < net->slots.capacity; i++) {
        struct slot *slot = &net->slots.array[i];
        if (slot->final_type && slot->handler && !slot->compound &&
            abort_slot(net, slot, -ESHUTDOWN, &event))
            defer(net, &event);
    }
}
