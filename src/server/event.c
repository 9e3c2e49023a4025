/* A client's events: into its ring or its socket, by way of a backlog when those are full. */
#include "server/command.h"

#include <stdlib.h>

#define EVENTS_PER_PACKET (EFALNET_PACKET_MAX / sizeof(struct efalnet_wire_event))
#define BACKLOG_KEPT 1024U

static size_t backlog_length(const struct backlog *backlog)
{
    return backlog->end - backlog->first;
}

static struct efalnet_wire_event *extend(struct backlog *backlog)
{
    if (backlog->end == backlog->capacity && backlog->first > backlog->capacity / 2) {
        memmove(backlog->events, backlog->events + backlog->first,
                backlog_length(backlog) * sizeof *backlog->events);
        backlog->end -= backlog->first;
        backlog->first = 0;
    } else if (backlog->end == backlog->capacity) {
        size_t capacity = MAX(2 * backlog->capacity, 64);
        struct efalnet_wire_event *events = reallocarray(backlog->events, capacity, sizeof *events);

        if (!events)
            return NULL;
        backlog->events = events;
        backlog->capacity = capacity;
    }
    return &backlog->events[backlog->end++];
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

NOINLINE static struct efalnet_wire_event *find_room(struct session *session)
{
    if (session->rings && !session_has_backlog(session) && ring_room(session))
        return &session->rings->events[ring_advance(&session->events)];

    struct efalnet_wire_event *event = extend(&session->backlog);
    if (!event)
        session_end(session, -ENOMEM, "out of memory for the events that it has not read");
    else if (backlog_length(&session->backlog) >= server_limits.event_backlog)
        lnet_client_set_congested(&session->client, true);
    return event;
}

/* Where the next event is to be written. NULL if there is no memory for it. */
static inline struct efalnet_wire_event *next_event(struct session *session)
{
    session_flush_soon(session);
    /* Known room in the ring implies no backlog, since a flush would have filled that room. */
    if (session->events.count != session->events.limit)
        return &session->rings->events[ring_advance(&session->events)];
    return find_room(session);
}

static void write_nids(struct efalnet_wire_event *record, const struct lnet_event *event)
{
    if (event->source) {
        memcpy(&record->initiator, event->initiator, sizeof record->initiator);
        memcpy(&record->source, event->source, sizeof record->source);
        memcpy(&record->sender, event->sender, sizeof record->sender);
    } else {
        record->initiator = record->source = record->sender = (struct efalnet_nid){0};
    }
    if (event->target)
        memcpy(&record->target, event->target, sizeof record->target);
    else
        record->target = (struct efalnet_nid){0};
}

/* -ECANCELED means that the client unlinked it, so the session's end reports -ESHUTDOWN. */
static int status_for(const struct session *session, int status)
{
    return status == -ECANCELED && session->unlinked ? -ESHUTDOWN : status;
}

void session_deliver(struct lnet_client *client, const struct lnet_event *event)
{
    struct session *session = CONTAINER_OF(client, struct session, client);
    struct efalnet_wire_event *record = next_event(session);

    if (event->final)
        free_slot(session, event->tag);
    if (!record)
        return;
    record->type = (uint16_t)event->kind;
    record->flags = event->final ? EFALNET_FINAL : 0;
    record->slot = event->tag;
    record->status = status_for(session, event->status);
    record->portal = (uint16_t)event->portal;
    record->reserved = 0;
    record->match_bits = event->match_bits;
    record->header_data = event->header_data;
    record->offset = event->offset;
    record->length = event->length;
    record->requested_length = event->requested_length;
    record->pid = event->source_pid;
    write_nids(record, event);
}

static uint16_t final_event_type(const struct efalnet_wire_command *command)
{
    switch (command->type) {
    case EFALNET_COMMAND_PUT:
        return command->flags & EFALNET_ACK ? EFALNET_EVENT_ACK : EFALNET_EVENT_SEND;
    case EFALNET_COMMAND_GET:
        return EFALNET_EVENT_REPLY;
    case EFALNET_COMMAND_ATTACH:
        return EFALNET_EVENT_UNLINK;
    default:
        return EFALNET_EVENT_SYNC;
    }
}

NOINLINE void session_finalize_command(struct session *session,
                                       const struct efalnet_wire_command *command, int status)
{
    struct efalnet_wire_event *record = next_event(session);

    if (record) {
        *record = (struct efalnet_wire_event){
            .type = final_event_type(command),
            .flags = EFALNET_FINAL,
            .slot = command->slot,
            .status = status_for(session, status),
            .portal = (uint16_t)command->portal,
            .match_bits = command->match_bits,
            .header_data = command->header_data,
            .offset = command->remote_offset,
            .requested_length = command->length,
        };
        if (command->type != EFALNET_COMMAND_ATTACH)
            record->target = command->nid;
    }
}

static void flush_to_ring(struct session *session)
{
    struct backlog *backlog = &session->backlog;

    while (session_has_backlog(session) && ring_room(session))
        session->rings->events[ring_advance(&session->events)] = backlog->events[backlog->first++];
    if (session->events.count - session->events.published >= RING_STREAM_EVENTS)
        worker_note_stream(session_worker(session));
    if (ring_publish(&session->events))
        session_wake_client(session);
    if (session_has_backlog(session) && (!session->ending || session->lingering) &&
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
    session->events_read = (int32_t)MIN(session->events_read + (int64_t)(backlog->first - first),
                                        EFALNET_RING_RECORDS);
    if (backlog_length(backlog) < server_limits.event_backlog / 2)
        lnet_client_set_congested(&session->client, session->paused);
    if (session_has_backlog(session))
        return;
    backlog->first = backlog->end = 0;
    if (backlog->capacity > BACKLOG_KEPT) {
        free(backlog->events);
        *backlog = (struct backlog){0};
    }
}

void session_pause(struct session *session, bool paused)
{
    session->paused = paused;
    if (paused || backlog_length(&session->backlog) < server_limits.event_backlog / 2)
        lnet_client_set_congested(&session->client, paused);
}
