/* A client's commands: taking them from its ring, checking them, and handing them to LNet. */
#include "server/session.h"

#include <errno.h>

#define OPERATIONS_MAX 16384U
#define COMMANDS_PER_TURN 128U

#define TRANSFER_FLAGS (EFALNET_SEND_EVENT | EFALNET_EXACT_NID)
#define ATTACH_FLAGS                                                                       \
    (EFALNET_ALLOW_PUT | EFALNET_ALLOW_GET | EFALNET_MANAGE_REMOTE | EFALNET_AUTO_UNLINK | \
     EFALNET_TRUNCATE | EFALNET_ACK_DISABLE | EFALNET_INSERT_FIRST)

_Static_assert(sizeof(struct efalnet_nid) == sizeof(struct nid), "the same bytes");
/* NOLINTNEXTLINE(misc-redundant-expression): the public header cannot include ours */
_Static_assert(EFALNET_MTU == LNET_MTU && EFALNET_PORTALS == LNET_PORTALS, "the same limits");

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

static void occupy_slot(struct session *session, const struct efalnet_wire_command *command,
                        void *object, bool is_entry)
{
    session->slots[command->slot] = (struct slot){
        .object = object,
        .region = (uint16_t)command->region,
        .has_region = command->length > 0,
        .is_entry = is_entry,
    };
    if (command->length)
        session->regions[command->region]->users++;
    session->slots_in_use++;
    session->operations += !is_entry;
    session->slots_touched = MAX(session->slots_touched, command->slot + 1);
}

void session_free_slot(struct session *session, uint32_t index)
{
    struct slot *slot = &session->slots[index];

    if (slot->has_region)
        session->regions[slot->region]->users--;
    session->slots_in_use--;
    session->operations -= !slot->is_entry;
    slot->object = NULL;
}

static nanos timeout_of(const struct session *session, uint32_t milliseconds)
{
    if (milliseconds == EFALNET_NO_TIMEOUT)
        return NEVER;
    return milliseconds ? milliseconds * MILLISECOND
                        : session_node(session)->settings.transaction_timeout;
}

static int start_transfer(struct session *session, const struct efalnet_wire_command *command)
{
    bool is_put = command->type == EFALNET_COMMAND_PUT;
    struct nid target = read_nid(&command->nid);
    struct nid source = read_nid(&command->source);
    struct lnet_operation_spec spec = {
        .type = is_put ? LNET_PUT : LNET_GET,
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

    if (command->flags & ~(TRANSFER_FLAGS | (is_put ? EFALNET_ACK : EFALNET_TRUNCATE)) ||
        command->portal >= LNET_PORTALS || !is_addressable(&target))
        return -EINVAL;
    if (command->length > LNET_MTU)
        return -EMSGSIZE;
    int status = find_buffer(session, command, is_put, !is_put, &spec.buffer);
    if (status)
        return status;
    struct lnet_operation *operation = lnet_operation_create(&session->client, &spec);
    if (!operation)
        return -ENOMEM;
    occupy_slot(session, command, operation, false);
    lnet_operation_start(operation);
    return 0;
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
    if (spec.portal == PING_PORTAL)
        return -EPERM;
    int status = find_buffer(session, command, spec.allow_get, spec.allow_put, &spec.buffer);
    if (status)
        return status;
    struct lnet_entry *entry = lnet_entry_attach(&session->client, &spec);
    if (!entry)
        return -ENOMEM;
    occupy_slot(session, command, entry, true);
    return 0;
}

static void unlink_slot(const struct slot *slot)
{
    if (slot->object && slot->is_entry)
        lnet_entry_unlink(slot->object);
    else if (slot->object)
        lnet_operation_cancel(slot->object);
}

void session_unlink_all(struct session *session)
{
    session->unlinked = true;
    for (uint32_t portal = 0; portal < LNET_PORTALS; portal++) {
        if (session->lazy_portals >> portal & 1)
            lnet_portal_set_lazy(session_node(session), portal, false);
    }
    for (uint32_t i = 0; i < session->slots_touched; i++)
        unlink_slot(&session->slots[i]);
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
        status = start_transfer(session, command);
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
        unlink_slot(&session->slots[command->slot]);
    else if (session->slots[command->slot].object)
        session_end(session, -EPROTO, "slot %u is still in use", command->slot);
    else
        begin(session, command);
}

bool session_takes_commands(const struct session *session)
{
    return !session->ending && session->operations < OPERATIONS_MAX &&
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

void session_use_rings(struct session *session, struct efalnet_wire_rings *rings)
{
    session->rings = rings;
    session->commands = ring_consumer(&rings->command_ring);
    session->events = ring_producer(&rings->event_ring);
    session->poller = (struct poller){.poll = poll_ring, .park = park_ring};
    worker_poll_start(session_worker(session), &session->poller);
}
