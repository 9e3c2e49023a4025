/*
 * The events that a client's ring or socket has not taken yet. A PUT's ACK waits here with its
 * event, until that is in the ring, the socket or the overflow area, which all outlive the daemon.
 */
#include "server/command.h"

#include <stdlib.h>

#define EVENTS_PER_PACKET (EFALNET_PACKET_MAX / sizeof(struct efalnet_wire_event))
#define BACKLOG_KEPT 1024U

/* The events that are still in the ring keep their places in the overflow area. */
#define OVERFLOW_ROOM (EFALNET_OVERFLOW_RECORDS - EFALNET_RING_RECORDS)

struct deferred_ack {
    bool is_due;
    struct lnet_ack ack;
};

static size_t backlog_length(const struct backlog *backlog)
{
    return backlog->end - backlog->first;
}

static void compact(struct backlog *backlog, size_t unused)
{
    backlog->first -= unused;
    backlog->acknowledged -= unused;
    backlog->end -= unused;
    memmove(backlog->events, backlog->events + unused, backlog->end * sizeof *backlog->events);
    memmove(backlog->acks, backlog->acks + unused, backlog->end * sizeof *backlog->acks);
}

static bool grow(struct backlog *backlog)
{
    size_t capacity = MAX(2 * backlog->capacity, 64);
    struct efalnet_wire_event *events = reallocarray(backlog->events, capacity, sizeof *events);

    if (!events)
        return false;
    backlog->events = events;
    struct deferred_ack *acks = reallocarray(backlog->acks, capacity, sizeof *acks);

    if (!acks)
        return false;
    backlog->acks = acks;
    backlog->capacity = capacity;
    return true;
}

static struct efalnet_wire_event *extend(struct backlog *backlog)
{
    size_t unused = MIN(backlog->first, backlog->acknowledged);

    if (backlog->end == backlog->capacity && unused > backlog->capacity / 2)
        compact(backlog, unused);
    else if (backlog->end == backlog->capacity && !grow(backlog))
        return NULL;
    backlog->acks[backlog->end].is_due = false;
    return &backlog->events[backlog->end++];
}

void backlog_free(struct backlog *backlog)
{
    free(backlog->events);
    free(backlog->acks);
    *backlog = (struct backlog){0};
}

static uint32_t ring_room(struct session *session)
{
    uint32_t room = ring_available(&session->events);

    if (room <= EFALNET_RING_RECORDS)
        return room;
    session->events.limit = session->events.count;
    session_end(session, -EPROTO, "the event ring's count is corrupt");
    return 0;
}

NOINLINE struct efalnet_wire_event *session_find_room(struct session *session)
{
    session_flush_soon(session);
    if (session->rings && !session_has_backlog(session) && ring_room(session))
        return &session->rings->events[ring_advance(&session->events)];

    struct efalnet_wire_event *event = extend(&session->backlog);
    if (!event)
        session_end(session, -ENOMEM, "out of memory for the events that it has not read");
    else if (backlog_length(&session->backlog) >= server_limits.event_backlog)
        lnet_client_set_congested(&session->client, true);
    return event;
}

/* A client that is being disconnected for any cause but the daemon's stop is not expected to read.
 */
static bool client_still_reads(const struct session *session)
{
    return !session->ending || session->lingering;
}

NOINLINE void session_defer_ack(struct session *session, const struct lnet_event *event)
{
    struct backlog *backlog = &session->backlog;

    if (session_has_backlog(session)) {
        struct deferred_ack *last = &backlog->acks[backlog->end - 1];

        last->is_due = lnet_event_defer_ack(event, &last->ack);
    } else if (client_still_reads(session)) {
        ring_commit(&session->events);
    } else {
        lnet_event_defer_ack(event, &(struct lnet_ack){0}); /* and never send it */
    }
}

/* Follows the ring's flush. Returns the index of the first event that has no copy. */
static size_t copy_to_overflow(struct session *session)
{
    const struct backlog *backlog = &session->backlog;
    struct efalnet_wire_overflow *overflow = rings_overflow(session->rings);
    size_t end = MIN(backlog->end, backlog->first + OVERFLOW_ROOM);
    uint32_t base = session->events.count - (uint32_t)backlog->first;

    for (size_t i = MAX(backlog->first, backlog->acknowledged); i < end; i++)
        overflow->events[(base + i) % EFALNET_OVERFLOW_RECORDS] = backlog->events[i];
    atomic_store_explicit(ring_word(&overflow->produced), base + (uint32_t)end,
                          memory_order_release);
    atomic_store_explicit(ring_word(&overflow->in_use), end != backlog->first,
                          memory_order_release);
    return end;
}

/* An ACK to this node can become an event of this session at once, which may move the backlog. */
static void send_acks(struct session *session, size_t end)
{
    struct backlog *backlog = &session->backlog;

    assert(backlog->acknowledged <= end && end <= backlog->end);
    for (size_t left = end - backlog->acknowledged; left; left--) {
        const struct deferred_ack deferred = backlog->acks[backlog->acknowledged++];

        if (deferred.is_due && client_still_reads(session) && !session_node(session)->halted)
            lnet_send_deferred_ack(session->client.home, &deferred.ack);
    }
}

void session_publish_events(struct session *session)
{
    uint32_t count = session->events.count - session->events.published;

    if (count == session->no_wake_events && count < EFALNET_NO_WAKE_MAX) {
        ring_commit(&session->events);
        return;
    }
    struct worker *worker = session_worker(session);

    session->no_wake_events = 0;
    ring_set_cpu(&session->rings->event_ring, worker->cpu);
    bool sleeps = ring_publish(&session->events);

    if (sleeps) {
        session_poll_commands(session); /* so that its answer needs no WAKE */
        session_wake_client(session);
    }
    if (sleeps || ring_shares_cpu(&session->rings->command_ring, worker->cpu))
        worker_yield_soon(worker);
}

static void flush_to_ring(struct session *session)
{
    struct backlog *backlog = &session->backlog;

    while (session_has_backlog(session) && ring_room(session))
        session->rings->events[ring_advance(&session->events)] = backlog->events[backlog->first++];
    session_publish_events(session);
    if (session_has_backlog(session) && client_still_reads(session) &&
        !ring_prepare_sleep(&session->events))
        session_flush_soon(session);
}

static void flush_to_socket(struct session *session)
{
    struct backlog *backlog = &session->backlog;

    while (session_has_backlog(session) && !session->socket_is_full) {
        size_t count = MIN(backlog_length(backlog), EVENTS_PER_PACKET);
        const struct efalnet_wire_event *events = backlog->events + backlog->first;

        if (session_send(session, events, count * sizeof *events, NULL, 0) == -EAGAIN)
            session->socket_is_full = true;
        else
            backlog->first += count;
    }
}

void session_flush_events(struct session *session)
{
    struct backlog *backlog = &session->backlog;
    size_t first = backlog->first;

    if (session->rings)
        flush_to_ring(session);
    else
        flush_to_socket(session);
    if (backlog->end == 0)
        return;
    session->command_credits = (int32_t)MIN(
        session->command_credits + (int64_t)(backlog->first - first), EFALNET_RING_RECORDS);
    send_acks(session, session->has_overflow ? copy_to_overflow(session) : backlog->first);
    if (backlog_length(backlog) < server_limits.event_backlog / 2)
        lnet_client_set_congested(&session->client, session->paused);
    if (session_has_backlog(session))
        return;
    backlog->first = backlog->acknowledged = backlog->end = 0;
    if (backlog->capacity > BACKLOG_KEPT)
        backlog_free(backlog);
}

void session_pause(struct session *session, bool paused)
{
    session->paused = paused;
    if (paused || backlog_length(&session->backlog) < server_limits.event_backlog / 2)
        lnet_client_set_congested(&session->client, paused);
}
