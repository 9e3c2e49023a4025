/* Writes a client's events, into its ring or else into its backlog. */
#include "server/command.h"

#define HAS_PLACE_OF(member, in_record) \
    (offsetof(struct lnet_event, member) == offsetof(struct efalnet_wire_event, in_record))

_Static_assert(HAS_PLACE_OF(final, flags) && EFALNET_FINAL == 1 && HAS_PLACE_OF(tag, slot) &&
                   HAS_PLACE_OF(status, status) && HAS_PLACE_OF(portal, portal) &&
                   HAS_PLACE_OF(match_bits, match_bits) && HAS_PLACE_OF(header_data, header_data) &&
                   HAS_PLACE_OF(offset, offset) && HAS_PLACE_OF(length, length) &&
                   HAS_PLACE_OF(source_pid, pid) && HAS_PLACE_OF(initiator, initiator),
               "an event begins as its record does");

/* Known room in the ring implies no backlog, since a flush would have filled that room. */
static bool has_known_room(const struct session *session)
{
    return session->events.count != session->events.limit;
}

static struct efalnet_wire_event *next_in_ring(struct session *session)
{
    worker_flush_last(session_worker(session), &session->publish);
    return &session->rings->events[ring_advance(&session->events)];
}

static void write_nids(struct efalnet_wire_event *record, const struct lnet_event *event)
{
    if (event->source) {
        memcpy(&record->initiator, event->initiator, sizeof record->initiator);
        memcpy(&record->source, event->source, sizeof record->source);
        memcpy(&record->sender, event->sender, sizeof record->sender);
    } else {
        memset((uint8_t *)record + offsetof(struct efalnet_wire_event, initiator), 0,
               3 * sizeof(struct efalnet_nid));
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

/* LNet may end an operation for the daemon's stop before the session has heard of that. */
static uint16_t final_flags(const struct session *session)
{
    return session->wants_stopping && lnet_node_is_stopping(session_node(session))
               ? EFALNET_FINAL | EFALNET_STOPPING
               : EFALNET_FINAL;
}

NOINLINE static void write_event(struct session *session, const struct lnet_event *event,
                                 struct efalnet_wire_event *record)
{
    memcpy(record, event, offsetof(struct lnet_event, initiator));
    /* The usual event has these two right already, and is spared their stores. */
    if (UNLIKELY(event->status == -ECANCELED))
        record->status = status_for(session, event->status);
    if (session->wants_stopping && event->final)
        record->flags = final_flags(session);
    write_nids(record, event);
    if (!event->unacknowledged)
        return;
    /* The ACK leaves when this returns, so the event must outlive the daemon from here on. */
    if (session_has_backlog(session) || session->ending)
        session_defer_ack(session, event);
    else
        ring_commit(&session->events);
}

NOINLINE static void deliver_without_known_room(struct session *session,
                                                const struct lnet_event *event)
{
    struct efalnet_wire_event *record = session_find_room(session);

    if (record)
        write_event(session, event, record);
    else
        lnet_event_defer_ack(event, &(struct lnet_ack){0}); /* and never send it */
}

static bool needs_no_wake(const struct session *session, const struct lnet_event *event)
{
    return event->final && session->slots[event->tag].flags & EFALNET_NO_WAKE &&
           (event->kind == LNET_EVENT_UNLINK || (event->kind == LNET_EVENT_SEND && !event->status));
}

void session_deliver(struct lnet_client *client, const struct lnet_event *event)
{
    struct session *session = CONTAINER_OF(client, struct session, client);

    if (event->final)
        free_slot(session, event->tag);
    if (!LIKELY(has_known_room(session))) {
        deliver_without_known_room(session, event);
        return;
    }
    if (needs_no_wake(session, event))
        session->no_wake_events++;
    write_event(session, event, next_in_ring(session));
}

NOINLINE void session_finalize_command(struct session *session,
                                       const struct efalnet_wire_command *command, int status)
{
    struct efalnet_wire_event *record =
        has_known_room(session) ? next_in_ring(session) : session_find_room(session);

    if (record) {
        *record = (struct efalnet_wire_event){
            .type = final_event_type(command->type, command->flags),
            .flags = final_flags(session),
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
