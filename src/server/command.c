/* A client's commands: taking them from its ring, checking them, and handing them to LNet. */
#include "server/command.h"

#define ATTACH_FLAGS                                                                       \
    (EFALNET_ALLOW_PUT | EFALNET_ALLOW_GET | EFALNET_MANAGE_REMOTE | EFALNET_AUTO_UNLINK | \
     EFALNET_TRUNCATE | EFALNET_ACK_DISABLE | EFALNET_INSERT_FIRST | EFALNET_ON_DEMAND |   \
     EFALNET_REPLY_ADDRESS | EFALNET_NO_WAKE)

_Static_assert(sizeof(struct efalnet_nid) == sizeof(struct nid), "the same bytes");
/* NOLINTNEXTLINE(misc-redundant-expression): the public header cannot include ours */
_Static_assert(EFALNET_MTU == LNET_MTU && EFALNET_PORTALS == LNET_PORTALS, "the same limits");

/* No user owns the reply portal, since the daemon picks the bits of each entry there. */
static int take_address(struct session *session, uint16_t flags, struct lnet_me_spec *spec)
{
    if (!(flags & EFALNET_REPLY_ADDRESS))
        return session_own_portal(session, spec->portal);
    if (spec->portal != EFALNET_REPLY_PORTAL || spec->match_bits || spec->ignore_bits)
        return -EINVAL;
    spec->shares_portal = true;
    return session_new_reply_bits(session, &spec->match_bits);
}

static int attach(struct session *session, const struct efalnet_wire_command *command)
{
    const struct nid *sender = optional_nid_of(&command->nid);
    struct lnet_me_spec spec = {
        .match_bits = command->match_bits,
        .ignore_bits = command->ignore_bits,
        .portal = command->portal,
        .pid = command->pid ? command->pid : LNET_PID_ANY,
        .nid = sender ? *sender : nid_any,
        .tag = command->slot,
        .threshold = command->threshold,
        .max_size = command->max_size,
        .allow_put = command->flags & EFALNET_ALLOW_PUT,
        .allow_get = command->flags & EFALNET_ALLOW_GET,
        .manage_remote = command->flags & EFALNET_MANAGE_REMOTE,
        .truncate = command->flags & EFALNET_TRUNCATE,
        .ack_disable = command->flags & EFALNET_ACK_DISABLE,
        .auto_unlink = command->flags & EFALNET_AUTO_UNLINK,
        .insert_first = command->flags & EFALNET_INSERT_FIRST,
        .on_demand = command->flags & EFALNET_ON_DEMAND,
    };

    if (command->flags & ~ATTACH_FLAGS || !(spec.allow_put || spec.allow_get) ||
        spec.portal >= LNET_PORTALS || spec.threshold > LNET_THRESHOLD_MAX ||
        spec.max_size > command->length ||
        (spec.on_demand &&
         (spec.allow_put || spec.max_size || !spec.manage_remote || !spec.truncate)) ||
        !(nid_is_any(&spec.nid) || nid_is_well_formed(&spec.nid)))
        return -EINVAL;
    int status = take_address(session, command->flags, &spec);
    if (status ||
        (status = find_buffer(session, command, spec.allow_get, spec.allow_put, &spec.buffer)))
        return status;
    if (!has_quota(session, &session->entries))
        return -ENOSPC;
    struct lnet_me *entry = lnet_me_attach(&session->client, &spec);
    if (!entry)
        return -ENOMEM;
    occupy_slot(session, command, region_of(&spec.buffer), entry, SLOT_ENTRY);
    if (command->flags & EFALNET_REPLY_ADDRESS)
        session->reply_bits = spec.match_bits;
    return 0;
}

NOINLINE static void unlink_slot(struct session *session, uint32_t index)
{
    const struct slot *slot = &session->slots[index];

    if (!slot->object)
        return;
    if (slot->kind == SLOT_ENTRY)
        lnet_me_unlink(slot->object);
    else if (slot->kind == SLOT_OPERATION)
        lnet_operation_cancel(slot->object);
    else
        session_cancel_waiting(session, slot->object);
}

static void unlink_slots(struct session *session, bool keeps_bulk)
{
    for (uint32_t portal = 0; portal < LNET_PORTALS; portal++) {
        if (session->lazy_portals >> portal & 1)
            lnet_client_leave_portal(&session->client, portal);
    }
    session->lazy_portals = 0;
    for (uint32_t i = 0; i < session->slots_touched; i++) {
        if (!keeps_bulk || session->slots[i].kind != SLOT_ENTRY || !session->slots[i].is_bulk)
            unlink_slot(session, i);
    }
}

void session_unlink_all(struct session *session)
{
    session->unlinked = true;
    unlink_slots(session, false);
}

void session_unlink_all_but_bulk(struct session *session)
{
    unlink_slots(session, true);
}

NOINLINE static int attach_or_sync(struct session *session,
                                   const struct efalnet_wire_command *command)
{
    session->reply_bits = 0;
    if (has_reserved_bits(command))
        return -EINVAL;
    if (command->type == EFALNET_COMMAND_ATTACH)
        return attach(session, command);
    return command->flags ? -EINVAL : 0;
}

NOINLINE static void run_slotless(struct session *session,
                                  const struct efalnet_wire_command *command)
{
    int status = command->flags & EFALNET_REFUSE ? -ENODATA : 0;

    if (command->type != EFALNET_COMMAND_ANSWER) {
        session_end(session, -EPROTO, "unknown command type 0x%x", command->type);
        return;
    }
    if (command->flags & ~EFALNET_REFUSE || has_reserved_bits(command))
        status = -EINVAL;
    lnet_on_demand_answer(&session->client, command->header_data, command->region_offset,
                          command->length, status);
}

/* Ends the session unless the command's slot exists and, but for an UNLINK, is free. */
static bool check_slot(struct session *session, const struct efalnet_wire_command *command)
{
    if (command->slot >= EFALNET_SLOTS)
        session_end(session, -EPROTO, "slot %u is not below %u", command->slot, EFALNET_SLOTS);
    else if (command->type != EFALNET_COMMAND_UNLINK && session->slots[command->slot].object)
        session_end(session, -EPROTO, "slot %u is still in use", command->slot);
    else
        return true;
    return false;
}

NOINLINE FLATTEN static void run_other(struct session *session,
                                       const struct efalnet_wire_command *command)
{
    int status;

    if (command->type < EFALNET_COMMAND_GET || command->type > EFALNET_COMMAND_SYNC)
        run_slotless(session, command);
    else if (!check_slot(session, command))
        return;
    else if (command->type == EFALNET_COMMAND_GET)
        session_take_get(session, command);
    else if (command->type == EFALNET_COMMAND_UNLINK)
        unlink_slot(session, command->slot);
    else if ((status = attach_or_sync(session, command)) || command->type == EFALNET_COMMAND_SYNC)
        session_finalize_command(session, command, status);
}

void session_run_command(struct session *session, const struct efalnet_wire_command *command)
{
    if (UNLIKELY(command->type != EFALNET_COMMAND_PUT))
        run_other(session, command);
    else if (check_slot(session, command))
        session_take_put(session, command);
}

NOINLINE FLATTEN static bool take_from_ring(struct session *session)
{
    const uint32_t available = ring_available(&session->commands);
    const uint32_t end = session->commands.count + MIN(available, COMMAND_BATCH);

    if (available > EFALNET_RING_RECORDS)
        session_end(session, -EPROTO, "the command ring's count is corrupt");
    const bool takes_any = available > 0 && session_takes_commands(session);

    while (session->commands.count != end && session_takes_commands(session)) {
        session_count_command(session);
        struct efalnet_wire_command command =
            session->rings->commands[ring_advance(&session->commands)];

        /* If we are killed, the client knows that what is not consumed has had no effect. */
        ring_commit(&session->commands);
        /* The client can still write the record, so the compiler must not read it there again. */
        atomic_signal_fence(memory_order_seq_cst);
        session_run_command(session, &command);
    }
    if (ring_publish(&session->commands))
        session_wake_client(session);
    contention_yield_if_shared(&session_worker(session)->contention);
    return takes_any;
}

/* With many clients most polls find nothing, so they must be cheap. */
static bool poll_ring(struct poller *poller)
{
    struct session *session = CONTAINER_OF(poller, struct session, poller);

    return !ring_is_drained(&session->commands) && take_from_ring(session);
}

static bool park_ring(struct poller *poller)
{
    struct session *session = CONTAINER_OF(poller, struct session, poller);

    session->commands_blocked = !session_takes_commands(session);
    return ring_prepare_sleep(&session->commands) || session->commands_blocked;
}

NOINLINE void session_poll_commands(struct session *session)
{
    ring_cancel_sleep(&session->commands);
    worker_poll_start(session_worker(session), &session->poller);
}

void session_take_wake(struct session *session)
{
    if (!session->rings)
        return;
    session_poll_commands(session);
    poll_ring(&session->poller); /* so that its messages leave with the next flushes */
}

void session_resume_commands(struct session *session)
{
    if (session->commands_blocked && session_takes_commands(session)) {
        session->commands_blocked = false;
        worker_poll_start(session_worker(session), &session->poller);
    }
    if (session->waiting_count)
        session_resume_waiting(session);
}

void session_use_rings(struct session *session, struct efalnet_wire_rings *rings)
{
    session->rings = rings;
    session->commands = ring_consumer(&rings->command_ring);
    session->events = ring_producer(&rings->event_ring);
    session->poller = (struct poller){.poll = poll_ring, .park = park_ring, .goes_first = true};
    worker_poll_start(session_worker(session), &session->poller);
}
