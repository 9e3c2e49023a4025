/* A client's PUTs and GETs: checking them, and starting them when there is room. */
#include "server/command.h"

#include <stdlib.h>

#define PUT_FLAGS (EFALNET_SEND_EVENT | EFALNET_EXACT_NID | EFALNET_ACK | EFALNET_NO_WAKE)
#define GET_FLAGS (EFALNET_SEND_EVENT | EFALNET_EXACT_NID | EFALNET_TRUNCATE)

static int check(const struct session *session, const struct efalnet_wire_command *command,
                 bool is_put, struct lnet_buffer *buffer)
{
    if (command->flags & ~(is_put ? PUT_FLAGS : GET_FLAGS) || command->portal >= LNET_PORTALS ||
        has_reserved_bits(command) || !nid_is_well_formed(nid_of(&command->nid)))
        return -EINVAL;
    if (command->length > LNET_MTU)
        return -EMSGSIZE;
    if (!session_may_use_portal(session, command->portal) &&
        command->portal != (is_put ? EFALNET_REPLY_PORTAL : PING_PORTAL))
        return -EPERM;
    return find_buffer(session, command, is_put, !is_put, buffer);
}

static nanos timeout_of(const struct session *session, uint32_t milliseconds)
{
    if (LIKELY(milliseconds == 0))
        return session_node(session)->settings.transaction_timeout;
    return milliseconds == EFALNET_NO_TIMEOUT ? NEVER : milliseconds * MILLISECOND;
}

static int start(struct session *session, const struct efalnet_wire_command *command, bool is_put,
                 struct lnet_buffer buffer)
{
    struct lnet_operation *operation = lnet_operation_create(&session->client);

    if (!operation)
        return -ENOMEM;
    occupy_slot(session, command, region_of(&buffer), operation, SLOT_OPERATION);

    const struct nid *source = optional_nid_of(&command->source);
    nanos timeout = timeout_of(session, command->timeout_ms);
    const struct lnet_operation_spec spec = {
        .type = is_put ? LNET_PUT : LNET_GET,
        .tag = command->slot,
        .buffer = buffer,
        .target = nid_of(&command->nid),
        .source = source,
        .pid = command->pid ? command->pid : LNET_PID,
        .portal = command->portal,
        .match_bits = command->match_bits,
        .header_data = command->header_data,
        .offset = command->remote_offset,
        .timeout = timeout,
        .ack = command->flags & EFALNET_ACK,
        .send_event = command->flags & EFALNET_SEND_EVENT,
        .truncate = command->flags & EFALNET_TRUNCATE,
        .exact_nid = command->flags & EFALNET_EXACT_NID,
    };

    lnet_operation_start(operation, &spec);
    return 0;
}

COLD static int defer(struct session *session, const struct efalnet_wire_command *command,
                      struct lnet_region *region)
{
    struct waiting_transfer *transfer = malloc(sizeof *transfer);

    if (!transfer)
        return -ENOMEM;
    transfer->command = *command;
    transfer->taken_at = session_worker(session)->now;
    cds_list_add_tail(&transfer->node, &session->waiting);
    session->waiting_count++;
    occupy_slot(session, command, region, transfer, SLOT_WAITING);
    return 0;
}

static void take(struct session *session, const struct efalnet_wire_command *command, bool is_put,
                 bool may_wait)
{
    struct lnet_buffer buffer;
    int status = check(session, command, is_put, &buffer);

    if (status == 0 && !has_quota(session, &session->operations))
        status = -EDQUOT;
    else if (status == 0 && may_wait &&
             (session->operations.used >= server_limits.in_flight || session->waiting_count))
        status = defer(session, command, region_of(&buffer));
    else if (status == 0)
        status = start(session, command, is_put, buffer);
    if (UNLIKELY(status))
        session_finalize_command(session, command, status);
}

/* If its reply address was refused, the PUT keeps the flag, and so fails its check. */
NOINLINE static void take_with_reply_address(struct session *session,
                                             struct efalnet_wire_command put)
{
    if (session->reply_bits) {
        put.flags &= (uint16_t)~EFALNET_REPLY_ADDRESS;
        put.header_data = session->reply_bits;
        session->reply_bits = 0;
    }
    take(session, &put, true, true);
}

void session_take_get(struct session *session, const struct efalnet_wire_command *command)
{
    take(session, command, false, true);
}

void session_take_put(struct session *session, const struct efalnet_wire_command *command)
{
    if (UNLIKELY(command->flags & EFALNET_REPLY_ADDRESS))
        take_with_reply_address(session, *command);
    else
        take(session, command, true, true);
}

static void stop_waiting(struct session *session, struct waiting_transfer *transfer)
{
    assert(session->waiting_count > 0 && session->slots[transfer->command.slot].object == transfer);
    list_leave(&transfer->node);
    session->waiting_count--;
    free_slot(session, transfer->command.slot);
}

void session_cancel_waiting(struct session *session, struct waiting_transfer *transfer)
{
    stop_waiting(session, transfer);
    session_finalize_command(session, &transfer->command, -ECANCELED);
    free(transfer);
}

static bool may_start_waiting(const struct session *session)
{
    return session->waiting_count && !session->ending &&
           session->operations.used - session->waiting_count < server_limits.in_flight;
}

static bool start_waiting(struct poller *poller)
{
    struct session *session = CONTAINER_OF(poller, struct session, waiting_poller);
    unsigned started = 0;

    for (; started < COMMAND_BATCH && may_start_waiting(session); started++) {
        struct waiting_transfer *transfer =
            CONTAINER_OF(list_pop(&session->waiting), struct waiting_transfer, node);

        stop_waiting(session, transfer);
        take(session, &transfer->command, transfer->command.type == EFALNET_COMMAND_PUT, false);
        free(transfer);
    }
    return started > 0;
}

static bool park_waiting(struct poller *poller)
{
    return !may_start_waiting(CONTAINER_OF(poller, struct session, waiting_poller));
}

void session_resume_waiting(struct session *session)
{
    if (may_start_waiting(session)) {
        session->waiting_poller.poll = start_waiting;
        session->waiting_poller.park = park_waiting;
        worker_poll_start(session_worker(session), &session->waiting_poller);
    }
}
