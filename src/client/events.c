/* Takes events from the ring, synthesizes final events if the daemon dies, and waits. */
#include "client/events.h"

#include "client/commands.h"
#include "client/compound.h"
#include "client/deadline.h"
#include "client/reconnect.h"
#include "client/saved.h"

#include <limits.h>
#include <poll.h>
#include <sched.h>
#include <string.h>

_Static_assert(sizeof(void *) != 8 || sizeof(struct efalnet_event) == 192, "a released layout");

/* A few round trips. If the answer comes within this time, neither side needs a WAKE. */
#define SPIN_TIME (100 * MICROSECOND)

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

static bool has_slots_to_check(const struct efalnet *net)
{
    return net->conn.needs_slot_scan || net->next_to_abort < net->abort_limit;
}

/* After the connection has ended, synthesizes final events. A compound ends with its parts. */
static bool take_aborted(struct efalnet *net, struct efalnet_event *event)
{
    while (net->conn.state == CONNECTION_ENDED && has_slots_to_check(net)) {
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

static nanos next_timer(const struct efalnet *net)
{
    return MIN(net->next_expiry, net->retry_at);
}

static bool has_work(struct efalnet *net)
{
    return ring_available(&net->events) ||
           (net->pending_commands.length && ring_available(&net->commands));
}

static bool spin(struct efalnet *net, nanos now, nanos deadline)
{
    nanos end = MIN(deadline, now + SPIN_TIME);
    bool found = false;
    while (!found && now < end && !contention_forbids_spinning(&net->contention, now)) {
        nanos before = now;
        if (!contention_allows_busy_poll(&net->contention, now))
            sched_yield();
        now = monotonic_now();
        contention_note_yield(&net->contention, before, now);
        found = has_work(net);
    }
    contention_end_wait(&net->contention);
    return found;
}

/* Asks for a WAKE. Returns false if there is work after all. */
static bool prepare_sleep(struct efalnet *net, int timeout_ms)
{
    if (net->conn.state == CONNECTION_ENDED)
        return net->conn.reconnects && !has_slots_to_check(net);
    /* With a timeout of 0 the caller polls for itself, so no stale WAKE may stay in the socket. */
    if (timeout_ms == 0) {
        while (connection_skip_notice(&net->conn))
            continue;
    } else if (net->socket_was_readable) {
        connection_skip_notice(&net->conn);
    }
    net->socket_was_readable = false;
    return net->conn.state == CONNECTION_OPEN && ring_prepare_sleep(&net->events) &&
           (net->pending_commands.length == 0 || ring_prepare_sleep(&net->commands));
}

static int sleep_until_work(struct efalnet *net, nanos deadline)
{
    int timeout_ms = deadline_remaining_ms(MIN(deadline, next_timer(net)));
    int result = 0;
    if (prepare_sleep(net, timeout_ms)) {
        struct pollfd readable = {.fd = net->conn.socket, .events = POLLIN};
        int count = timeout_ms ? poll(&readable, 1, timeout_ms) : 0;
        if (count == 0 && deadline <= next_timer(net))
            return -ETIMEDOUT;
        if (count < 0)
            result = client_fail_errno("wait for efalnetd");
        net->socket_was_readable = count > 0;
    }
    ring_cancel_sleep(&net->events);
    ring_cancel_sleep(&net->commands);
    return result;
}

/*
 * Returns 0 when there may be work, or -EINTR, or -ETIMEDOUT with a WAKE still requested. Spinning
 * competes with the daemon for a core, so it is skipped after a long wait or a burst of events.
 */
static int await_work(struct efalnet *net, nanos deadline)
{
    nanos start = monotonic_now();
    bool may_spin = !net->last_wait_was_long && net->events_since_wait < RING_STREAM_EVENTS;
    net->events_since_wait = 0;
    if (may_spin && spin(net, start, deadline))
        return 0;
    int result = sleep_until_work(net, deadline);
    net->last_wait_was_long = monotonic_now() - start > 2 * SPIN_TIME;
    return result;
}

static void run_timers(struct efalnet *net)
{
    nanos now = net->next_expiry == NEVER ? 0 : monotonic_now();
    if (now >= net->next_expiry)
        compounds_expire(net, now);
    if (net->conn.state == CONNECTION_ENDED && net->conn.reconnects && !has_slots_to_check(net))
        reconnect_continue(net);
}

static int take_batch(struct efalnet *net, struct efalnet_event *events, int count)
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

/*
 * Returns the number of events, or 0 on timeout with a WAKE requested. Returns -EAGAIN if the
 * library's own events used up the timeout before a WAKE was requested.
 */
static int wait_for_batch(struct efalnet *net, struct efalnet_event *events, int count,
                          int timeout_ms)
{
    nanos deadline = 0; /* A busy caller never reads the clock. */
    for (;;) {
        run_timers(net);
        commands_flush(net);
        int taken = take_batch(net, events, count);
        if (taken > 0)
            return taken;
        if (connection_is_over(&net->conn))
            return connection_check(&net->conn);
        commands_flush(net); /* what the handlers have queued */
        if (!deadline)
            deadline = deadline_after(timeout_ms);
        else if (net->conn.state == CONNECTION_OPEN && deadline <= monotonic_now())
            return -EAGAIN;
        int result = await_work(net, deadline);
        if (result < 0)
            return result == -ETIMEDOUT ? 0 : result;
    }
}

int efalnet_wait(struct efalnet *net, struct efalnet_event *events, unsigned count, int timeout_ms)
{
    if (count == 0)
        return CLIENT_FAIL(-EINVAL, "efalnet_wait() needs room for at least one event");
    int result = wait_for_batch(net, events, count > INT_MAX ? INT_MAX : (int)count, timeout_ms);
    /* The descriptor stays readable until a wait finds nothing, and so has requested a WAKE. */
    if (result == 0 || result == -EAGAIN)
        poll_fd_mark_idle(&net->conn.poll_fd, next_timer(net));
    if (result != 0 || net->has_arrivals)
        poll_fd_mark_ready(&net->conn.poll_fd);
    net->has_arrivals &= result != 0;
    return result == -EAGAIN ? 0 : result;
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

/* Empties the ring, and defers the caller's events to efalnet_wait(). */
static void defer_events(struct efalnet *net)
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

static int await_done(struct efalnet *net, bool (*done)(const void *owner), const void *owner,
                      int timeout_ms, bool needs_arrival)
{
    poll_fd_mark_ready(&net->conn.poll_fd);
    nanos deadline = deadline_after(timeout_ms);
    for (;;) {
        run_timers(net);
        commands_flush(net);
        defer_events(net);
        if (done(owner))
            return 0;
        if (connection_is_over(&net->conn))
            return connection_check(&net->conn);
        commands_flush(net); /* what the handlers have queued */
        if (needs_arrival && net->conn.paused)
            return CLIENT_FAIL(-ENOBUFS,
                               "nothing can arrive while %u events are unread; call efalnet_wait()",
                               net->deferred_arrivals);
        /* A steady flow of other operations' events must not extend the timeout. */
        bool late = deadline != NEVER && deadline <= monotonic_now();
        int result = await_work(net, deadline);
        if (result == -ETIMEDOUT || (late && net->conn.state == CONNECTION_OPEN))
            return CLIENT_FAIL(-ETIMEDOUT, "nothing arrived within %d ms", timeout_ms);
        if (result < 0)
            return result;
    }
}

void events_take_ready(struct efalnet *net)
{
    poll_fd_mark_ready(&net->conn.poll_fd);
    defer_events(net);
}

int events_await(struct efalnet *net, bool (*done)(const void *owner), const void *owner,
                 int timeout_ms)
{
    return await_done(net, done, owner, timeout_ms, true);
}

int events_await_own(struct efalnet *net, bool (*done)(const void *owner), const void *owner,
                     int timeout_ms)
{
    return await_done(net, done, owner, timeout_ms, false);
}

int events_await_end(struct efalnet *net, bool (*done)(const void *owner), const void *owner)
{
    int result;
    do
        result = await_done(net, done, owner, -1, false);
    while (result < 0 && !connection_is_over(&net->conn));
    return result;
}

static bool is_open(const void *owner)
{
    return ((const struct connection *)owner)->state == CONNECTION_OPEN;
}

static int await_daemon(struct efalnet *net, nanos deadline)
{
    int result;

    poll_fd_mark_ready(&net->conn.poll_fd);
    while (is_open(&net->conn) && connection_skip_notice(&net->conn))
        continue; /* It may have gone while we were idle. */
    do
        result = is_open(&net->conn)
                     ? 0
                     : events_await_own(net, is_open, &net->conn, deadline_remaining_ms(deadline));
    while (result == -EINTR);
    if (result == -ETIMEDOUT)
        return CLIENT_FAIL(-ENOTCONN, "%s", efalnet_status_text(-ENOTCONN));
    return result;
}

int events_request(struct efalnet *net, const struct request *request, char **reply)
{
    nanos deadline = deadline_after(HOLD_TIME_MS);

    for (;;) {
        int result = net->conn.reconnects ? await_daemon(net, deadline) : 0;
        if (result < 0)
            return result;
        result = connection_request(&net->conn, request, reply);
        if (result == 0 || !connection_is_away(&net->conn))
            return result;
        if (request->record.type == EFALNET_REQUEST_CONTROL)
            return CLIENT_FAIL(-ECONNABORTED, "%s", efalnet_status_text(-ECONNABORTED));
    }
}

int efalnet_fd(struct efalnet *net)
{
    return poll_fd_get(&net->conn.poll_fd, net->conn.socket);
}
