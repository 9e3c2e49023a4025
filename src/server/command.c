/* A client's commands: taking them from its ring, checking them, and handing them to LNet. */
#include "server/session.h"

#include <errno.h>
#include <stdlib.h>

#define IN_FLIGHT_MAX 16384U
#define COMMANDS_PER_TURN 128U

#define TRANSFER_FLAGS (EFALNET_SEND_EVENT | EFALNET_EXACT_NID)
#define ATTACH_FLAGS                                                                       \
    (EFALNET_ALLOW_PUT | EFALNET_ALLOW_GET | EFALNET_MANAGE_REMOTE | EFALNET_AUTO_UNLINK | \
     EFALNET_TRUNCATE | EFALNET_ACK_DISABLE | EFALNET_INSERT_FIRST)

_Static_assert(sizeof(struct efalnet_nid) == sizeof(struct nid), "the same bytes");
/* NOLINTNEXTLINE(misc-redundant-expression): the public header cannot include ours */
_Static_assert(EFALNET_MTU == LNET_MTU && EFALNET_PORTALS == LNET_PORTALS, "the same limits");

/* Transfers beyond IN_FLIGHT_MAX wait here and not in the ring, where they would hide an UNLINK. */
struct waiting_transfer {
    struct cds_list_head node;
    struct efalnet_wire_command command;
    struct lnet_buffer buffer;
};

static bool is_zero(const void *bytes, size_t length)
{
    static const uint8_t zeros[sizeof(struct nid)];

    return memcmp(bytes, zeros, length) == 0;
}

static struct nid read_nid(const struct efalnet_nid *given)
{
    struct nid nid;

    memcpy(&nid, given, sizeof nid);
    return is_zero(&nid, sizeof nid) ? nid_any : nid;
}

/* Stray bytes after a short address would make a NID that prints as another and reaches nobody. */
static bool is_addressable(const struct nid *nid)
{
    if (nid_is_any(nid) || nid->type == 0)
        return false;
    return nid_is_large(nid) ? nid->extra_length == 12 : is_zero(nid->address + 4, 12);
}

static int find_buffer(const struct session *session, const struct efalnet_wire_command *command,
                       bool as_source, bool as_sink, struct lnet_buffer *buffer)
{
    *buffer = (struct lnet_buffer){0};
    if (command->length == 0)
        return 0;
    if (command->region >= EFALNET_REGIONS || !session->regions[command->region])
        return -EBADF;
    struct lnet_region *region = &session->regions[command->region]->lnet;

    if (command->region_offset > region->size ||
        command->length > region->size - command->region_offset)
        return -EFAULT;
    if ((as_source && !region->is_source) || (as_sink && !region->is_sink))
        return -EACCES;
    *buffer =
        (struct lnet_buffer){region, region->memory + command->region_offset, command->length};
    return 0;
}

static bool has_allowance(struct session *session, struct allowance *allowance)
{
    return allowance->used < allowance->granted || session_extend_allowance(session, allowance);
}

static void occupy_slot(struct session *session, const struct efalnet_wire_command *command,
                        void *object, enum slot_kind kind)
{
    session->slots[command->slot] = (struct slot){
        .object = object,
        .region = (uint16_t)command->region,
        .has_region = command->length > 0,
        .kind = (uint8_t)kind,
        .portal = (uint8_t)command->portal,
    };
    if (command->length)
        session->regions[command->region]->users++;
    if (kind == SLOT_ENTRY) {
        session->entries.used++;
        session->portal_entries[command->portal]++;
    } else {
        session->operations.used++;
        session->in_flight += kind == SLOT_OPERATION;
    }
    session->slots_touched = MAX(session->slots_touched, command->slot + 1);
}

void session_free_slot(struct session *session, uint32_t index)
{
    struct slot *slot = &session->slots[index];

    if (slot->has_region)
        session->regions[slot->region]->users--;
    if (slot->kind == SLOT_ENTRY) {
        session->entries.used--;
        session->portal_entries[slot->portal]--;
    } else {
        session->operations.used--;
        session->in_flight -= slot->kind == SLOT_OPERATION;
    }
    slot->object = NULL;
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

static nanos timeout_of(const struct session *session, uint32_t milliseconds)
{
    if (milliseconds == EFALNET_NO_TIMEOUT)
        return NEVER;
    return milliseconds ? milliseconds * MILLISECOND
                        : session_node(session)->settings.transaction_timeout;
}

static int start_transfer(struct session *session, const struct efalnet_wire_command *command,
                          const struct lnet_buffer *buffer)
{
    struct nid target = read_nid(&command->nid);
    struct nid source = read_nid(&command->source);
    const struct lnet_operation_spec spec = {
        .type = command->type == EFALNET_COMMAND_PUT ? LNET_PUT : LNET_GET,
        .buffer = *buffer,
        .tag = command->slot,
        .target = &target,
        .source = nid_is_any(&source) ? NULL : &source,
        .pid = command->pid ? command->pid : LNET_PID,
        .portal = command->portal,
        .match_bits = command->match_bits,
        .header_data = command->header_data,
        .offset = command->remote_offset,
        .timeout = timeout_of(session, command->timeout_ms),
        .ack = command->flags & EFALNET_ACK,
        .send_event = command->flags & EFALNET_SEND_EVENT,
        .truncate = command->flags & EFALNET_TRUNCATE,
        .exact_nid = command->flags & EFALNET_EXACT_NID,
    };
    struct lnet_operation *operation = lnet_operation_create(&session->client, &spec);

    if (!operation)
        return -ENOMEM;
    occupy_slot(session, command, operation, SLOT_OPERATION);
    lnet_operation_start(operation);
    return 0;
}

static int defer_transfer(struct session *session, const struct efalnet_wire_command *command,
                          const struct lnet_buffer *buffer)
{
    struct waiting_transfer *transfer = malloc(sizeof *transfer);

    if (!transfer)
        return -ENOMEM;
    *transfer = (struct waiting_transfer){.command = *command, .buffer = *buffer};
    cds_list_add_tail(&transfer->node, &session->waiting);
    occupy_slot(session, command, transfer, SLOT_WAITING);
    return 0;
}

/* Starts it, unless `status` says why not. */
static void end_waiting(struct session *session, struct waiting_transfer *transfer, int status)
{
    const struct efalnet_wire_command *command = &transfer->command;

    list_leave(&transfer->node);
    session_free_slot(session, command->slot);
    if (status || (status = start_transfer(session, command, &transfer->buffer)))
        session_conclude(session, command, final_event_type(command), status);
    free(transfer);
}

static bool may_start_waiting(const struct session *session)
{
    return session->waiting.next != &session->waiting && session->in_flight < IN_FLIGHT_MAX &&
           !session->ending;
}

static bool start_waiting(struct poller *poller)
{
    struct session *session = CONTAINER_OF(poller, struct session, starter);
    unsigned started = 0;

    for (; started < COMMANDS_PER_TURN && may_start_waiting(session); started++)
        end_waiting(session,
                    CONTAINER_OF(list_pop(&session->waiting), struct waiting_transfer, node), 0);
    return started > 0;
}

static bool park_starter(struct poller *poller)
{
    return !may_start_waiting(CONTAINER_OF(poller, struct session, starter));
}

static int take_transfer(struct session *session, const struct efalnet_wire_command *command)
{
    bool is_put = command->type == EFALNET_COMMAND_PUT;
    struct nid target = read_nid(&command->nid);
    struct lnet_buffer buffer;

    if (command->flags & ~(TRANSFER_FLAGS | (is_put ? EFALNET_ACK : EFALNET_TRUNCATE)) ||
        command->portal >= LNET_PORTALS || !is_addressable(&target))
        return -EINVAL;
    if (command->length > LNET_MTU)
        return -EMSGSIZE;
    if (!session_may_use_portal(session, command->portal) &&
        (is_put || command->portal != PING_PORTAL))
        return -EPERM;
    int status = find_buffer(session, command, is_put, !is_put, &buffer);
    if (status)
        return status;
    if (!has_allowance(session, &session->operations))
        return -EDQUOT;
    if (session->in_flight >= IN_FLIGHT_MAX || !cds_list_empty(&session->waiting))
        return defer_transfer(session, command, &buffer);
    return start_transfer(session, command, &buffer);
}

static int attach(struct session *session, const struct efalnet_wire_command *command)
{
    struct lnet_entry_spec spec = {
        .match_bits = command->match_bits,
        .ignore_bits = command->ignore_bits,
        .portal = command->portal,
        .pid = command->pid ? command->pid : LNET_PID_ANY,
        .nid = read_nid(&command->nid),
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
    };

    if (command->flags & ~ATTACH_FLAGS || !(spec.allow_put || spec.allow_get) ||
        spec.portal >= LNET_PORTALS || spec.threshold > LNET_THRESHOLD_MAX ||
        spec.max_size > command->length || !(nid_is_any(&spec.nid) || is_addressable(&spec.nid)))
        return -EINVAL;
    int status = session_claim_portal(session, spec.portal);
    if (status ||
        (status = find_buffer(session, command, spec.allow_get, spec.allow_put, &spec.buffer)))
        return status;
    if (!has_allowance(session, &session->entries))
        return -ENOSPC;
    struct lnet_entry *entry = lnet_entry_attach(&session->client, &spec);
    if (!entry)
        return -ENOMEM;
    occupy_slot(session, command, entry, SLOT_ENTRY);
    return 0;
}

static void unlink_slot(struct session *session, uint32_t index)
{
    const struct slot *slot = &session->slots[index];

    if (!slot->object)
        return;
    if (slot->kind == SLOT_ENTRY)
        lnet_entry_unlink(slot->object);
    else if (slot->kind == SLOT_OPERATION)
        lnet_operation_cancel(slot->object);
    else
        end_waiting(session, slot->object, session->unlinked ? -ESHUTDOWN : -ECANCELED);
}

void session_unlink_all(struct session *session)
{
    session->unlinked = true;
    for (uint32_t portal = 0; portal < LNET_PORTALS; portal++) {
        if (session->lazy_portals >> portal & 1)
            lnet_portal_set_lazy(session_node(session), portal, false);
    }
    session->lazy_portals = 0;
    for (uint32_t i = 0; i < session->slots_touched; i++)
        unlink_slot(session, i);
}

static void begin(struct session *session, const struct efalnet_wire_command *command)
{
    int status;

    if (!is_zero(command->reserved, sizeof command->reserved))
        status = -EINVAL;
    else if (command->type == EFALNET_COMMAND_SYNC)
        status = command->flags ? -EINVAL : 0;
    else if (command->type == EFALNET_COMMAND_ATTACH)
        status = attach(session, command);
    else
        status = take_transfer(session, command);
    if (status || command->type == EFALNET_COMMAND_SYNC)
        session_conclude(session, command, final_event_type(command), status);
}

void session_run_command(struct session *session, const struct efalnet_wire_command *command)
{
    if (command->type < EFALNET_COMMAND_PUT || command->type > EFALNET_COMMAND_SYNC)
        session_end(session, -EPROTO, "unknown command type 0x%x", command->type);
    else if (command->slot >= EFALNET_SLOTS)
        session_end(session, -EPROTO, "slot %u is not below %u", command->slot, EFALNET_SLOTS);
    else if (command->type == EFALNET_COMMAND_UNLINK)
        unlink_slot(session, command->slot);
    else if (session->slots[command->slot].object)
        session_end(session, -EPROTO, "slot %u is still in use", command->slot);
    else
        begin(session, command);
}

bool session_takes_commands(const struct session *session)
{
    return !session->ending &&
           !(session->rings ? session_has_backlog(session) : session->socket_is_full);
}

static bool poll_ring(struct poller *poller)
{
    struct session *session = CONTAINER_OF(poller, struct session, poller);
    uint32_t available = ring_available(&session->commands);
    uint32_t taken = 0;

    if (available > EFALNET_RING_RECORDS)
        session_end(session, -EPROTO, "the command ring's count is corrupt");
    for (; taken < MIN(available, COMMANDS_PER_TURN) && session_takes_commands(session); taken++) {
        struct efalnet_wire_command command =
            session->rings->commands[ring_advance(&session->commands)];

        /* The client can still write the record, so the compiler must not read it there again. */
        atomic_signal_fence(memory_order_seq_cst);
        session_run_command(session, &command);
    }
    if (ring_publish(&session->commands))
        session_wake_client(session);
    return taken > 0;
}

static bool park_ring(struct poller *poller)
{
    struct session *session = CONTAINER_OF(poller, struct session, poller);

    session->held_back = !session_takes_commands(session);
    return ring_prepare_sleep(&session->commands) || session->held_back;
}

void session_resume_commands(struct session *session)
{
    if (session->held_back && session_takes_commands(session)) {
        session->held_back = false;
        worker_poll_start(session_worker(session), &session->poller);
    }
    if (may_start_waiting(session)) {
        session->starter.poll = start_waiting;
        session->starter.park = park_starter;
        worker_poll_start(session_worker(session), &session->starter);
    }
}

void session_use_rings(struct session *session, struct efalnet_wire_rings *rings)
{
    session->rings = rings;
    session->commands = ring_consumer(&rings->command_ring);
    session->events = ring_producer(&rings->event_ring);
    session->poller = (struct poller){.poll = poll_ring, .park = park_ring};
    worker_poll_start(session_worker(session), &session->poller);
}
