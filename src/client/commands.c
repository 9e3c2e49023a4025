/*
 * Queueing and submitting. What the ring has no room for waits in a private queue, so that no
 * call here blocks: the daemon may itself be waiting for us to read events.
 */
#include "client/commands.h"

#include "base/clock.h"
#include "client/compound.h"
#include "client/region.h"
#include "client/saved.h"

#include <inttypes.h>

int commands_check_length(uint64_t length)
{
    if (length <= EFALNET_MTU)
        return 0;
    return CLIENT_FAIL(-EMSGSIZE,
                       "%" PRIu64 " bytes are over LNet's limit of 1 MiB (%u bytes) for a message; "
                       "move the data in pieces, as EFALNET_LARGE does",
                       length, EFALNET_MTU);
}

int commands_check_portal(uint32_t portal)
{
    if (portal < EFALNET_PORTALS)
        return 0;
    return CLIENT_FAIL(-EINVAL, "there is no portal %u; use one from 1 to %u", portal,
                       EFALNET_PORTALS - 1);
}

static inline int push(struct efalnet *net, const struct efalnet_wire_command *command)
{
    struct efalnet_wire_command *place;
    if (net->pending_commands.length == 0 && ring_available(&net->commands))
        place = &net->rings->commands[ring_advance(&net->commands)];
    else
        place = fifo_push(&net->pending_commands);
    if (!place)
        return client_fail_errno("queue an operation");
    *place = *command;
    return 0;
}

int commands_push(struct efalnet *net, struct efalnet_wire_command command)
{
    return push(net, &command);
}

NOINLINE static int save_and_push(struct efalnet *net, struct efalnet_wire_command command)
{
    struct saved_command *saved = &net->slots.saved[command.slot];

    *saved = (struct saved_command){.command = command, .sequence = net->slots.sequence++};
    if (net->conn.state == CONNECTION_OPEN)
        return push(net, &command);
    saved_hold(saved, monotonic_now());
    return 0;
}

/* Gives the command a slot and its region, and queues it. */
static inline efalnet_id start(struct efalnet *net, struct efalnet_wire_command *command,
                               struct efalnet_region *region, uint16_t final_type,
                               uint64_t user_data)
{
    int result = connection_check(&net->conn);
    if (result < 0)
        return result;
    int number = slots_acquire(&net->slots);
    if (number < 0)
        return number;

    struct slot *slot = &net->slots.array[number];
    slot->final_type = final_type;
    slot->user_data = user_data;
    slot->match_bits = command->match_bits;
    slot->portal = command->portal;
    slot->target = command->type == EFALNET_COMMAND_ATTACH ? (struct efalnet_nid){0} : command->nid;
    slot->region_references = region ? &region->references : NULL;
    slot->buffer = NULL;
    if (region) {
        region->references++;
        slot->buffer = region_at(region, command->region_offset);
        command->region = region->number;
    }
    command->slot = (uint32_t)number;
    result = net->slots.saves ? save_and_push(net, *command) : push(net, command);
    if (result < 0) {
        slots_release(&net->slots, slot);
        return result;
    }
    return slot->id;
}

efalnet_id commands_transfer(struct efalnet *net, const struct efalnet_transfer *transfer,
                             uint16_t type)
{
    /* With every field named, the compiler does not zero the whole first. */
    struct efalnet_wire_command command = {
        .type = type,
        .flags = (uint16_t)transfer->flags,
        .slot = 0,
        .region = 0,
        .length = (uint32_t)transfer->length,
        .region_offset = transfer->offset,
        .match_bits = transfer->match_bits,
        .portal = transfer->portal,
        .pid = transfer->pid,
        .nid = transfer->target,
        .source = transfer->source,
        .header_data = type == EFALNET_COMMAND_PUT ? transfer->header_data : 0,
        .remote_offset = transfer->remote_offset,
        .timeout_ms = transfer->timeout_ms,
        .ignore_bits = 0,
        .threshold = 0,
        .max_size = 0,
        .reserved = {0},
    };
    return start(net, &command, transfer->region, final_event_type(type, transfer->flags),
                 transfer->user_data);
}

efalnet_id commands_attach(struct efalnet *net, const struct efalnet_entry *entry)
{
    struct efalnet_wire_command command = {
        .type = EFALNET_COMMAND_ATTACH,
        .flags = (uint16_t)entry->flags,
        .length = (uint32_t)entry->length,
        .region_offset = entry->offset,
        .match_bits = entry->match_bits,
        .portal = entry->portal,
        .pid = entry->pid,
        .nid = entry->peer,
        .ignore_bits = entry->ignore_bits,
        .threshold = entry->threshold,
        .max_size = entry->max_size,
    };
    return start(net, &command, entry->region, EFALNET_EVENT_UNLINK, entry->user_data);
}

efalnet_id efalnet_queue_sync(struct efalnet *net, uint64_t user_data)
{
    struct efalnet_wire_command command = {.type = EFALNET_COMMAND_SYNC};
    return start(net, &command, NULL, EFALNET_EVENT_SYNC, user_data);
}

int efalnet_queue_unlink(struct efalnet *net, efalnet_id id)
{
    struct slot *slot = slots_find(&net->slots, id);
    if (!slot)
        return CLIENT_FAIL(-ENOENT, "that operation has ended already");
    if (slot->compound) {
        slot->compound->unlink(slot->compound, -ECANCELED);
        return 0;
    }
    if (slot->unlinking)
        return 0;
    if (net->conn.state != CONNECTION_OPEN) {
        slot->unlinking = net->conn.needs_slot_scan = true;
        poll_fd_mark_ready(&net->conn.poll_fd);
        return 0;
    }
    /* The daemon takes commands in order, so this cannot unlink the slot's next operation. */
    struct efalnet_wire_command command = {
        .type = EFALNET_COMMAND_UNLINK,
        .slot = (uint32_t)(slot - net->slots.array),
    };
    int result = push(net, &command);
    slot->unlinking = result == 0;
    return result;
}

efalnet_id commands_set_handler(struct efalnet *net, efalnet_id id, event_handler *handler,
                                void *owner)
{
    struct slot *slot = slots_find(&net->slots, id);
    if (slot) {
        assert(!slot->handler);
        slot->handler = handler;
        slot->owner = owner;
    }
    return id;
}

void commands_answer(struct efalnet *net, struct efalnet_wire_command answer)
{
    answer.type = EFALNET_COMMAND_ANSWER;
    if (net->conn.state == CONNECTION_OPEN && push(net, &answer) == 0)
        commands_flush(net); /* Without an answer, the GET times out. */
}

void commands_force_unlink(struct efalnet *net, efalnet_id id)
{
    if (id && efalnet_queue_unlink(net, id) == -ENOMEM)
        connection_end(&net->conn, CONNECTION_DRAINING, "no memory to unlink an entry");
}

void commands_flush(struct efalnet *net)
{
    const struct efalnet_wire_command *command;
    while ((command = fifo_first(&net->pending_commands)) && ring_available(&net->commands)) {
        net->rings->commands[ring_advance(&net->commands)] = *command;
        fifo_pop(&net->pending_commands);
    }
    if (net->commands.published != net->commands.count)
        contention_yield_if_shared(&net->contention);
    if (ring_publish(&net->commands))
        connection_wake_daemon(&net->conn);
}

int efalnet_submit(struct efalnet *net)
{
    commands_flush(net);
    if (net->pending_commands.length)
        poll_fd_mark_ready(&net->conn.poll_fd); /* The rest needs an efalnet_wait(). */
    return connection_check(&net->conn);
}
