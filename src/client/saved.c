#include "client/saved.h"

#include <errno.h>

static bool is_entry(const struct saved_command *saved)
{
    return saved->command.type == EFALNET_COMMAND_ATTACH;
}

static bool is_exhausted(const struct saved_command *saved)
{
    const struct efalnet_wire_command *entry = &saved->command;

    return (entry->threshold && saved->matches >= entry->threshold) ||
           entry->max_size > entry->length - saved->end;
}

/* A reply address does not outlive its daemon, and takes only one reply. */
static bool may_repeat(const struct saved_command *saved)
{
    const struct efalnet_wire_command *command = &saved->command;

    if (is_entry(saved))
        return !(command->flags & EFALNET_REPLY_ADDRESS) && !is_exhausted(saved);
    return command->type == EFALNET_COMMAND_SYNC ||
           (command->type == EFALNET_COMMAND_PUT && command->portal == EFALNET_REPLY_PORTAL &&
            command->match_bits >> 63);
}

/* The final status of a command that the old daemon took and that will not be repeated. */
static int end_status(const struct saved_command *saved, const struct slot *slot)
{
    bool is_due = slot->unlinking || (saved->command.flags & EFALNET_AUTO_UNLINK && saved->matches);

    return is_entry(saved) && is_due ? 0 : -ECONNABORTED;
}

void saved_hold(struct saved_command *saved, nanos now)
{
    uint32_t timeout_ms = saved->command.timeout_ms ? saved->command.timeout_ms : HOLD_TIME_MS;

    saved->held_until = is_entry(saved) || timeout_ms == EFALNET_NO_TIMEOUT
                            ? NEVER
                            : now + timeout_ms * MILLISECOND;
}

static void count_match(struct saved_command *saved, struct efalnet_event *event)
{
    event->offset += saved->base;
    if (event->data)
        event->data = (char *)event->data + saved->base;
    if (event->type == EFALNET_EVENT_PUT && event->status && !(event->flags & EFALNET_FINAL))
        return; /* the daemon gives the match back, for a resend */
    saved->matches += saved->matches < UINT32_MAX;
    if (!(saved->command.flags & EFALNET_ON_DEMAND))
        saved->end = MAX(saved->end, event->offset + event->length);
}

bool saved_take_event(struct saved_command *saved, const struct slot *slot,
                      struct efalnet_event *event)
{
    bool is_match = event->type == EFALNET_EVENT_PUT || event->type == EFALNET_EVENT_GET;

    if (is_match)
        count_match(saved, event);
    if (is_match && event->status == -ESHUTDOWN)
        event->status = -ECONNABORTED;
    if (!(event->flags & EFALNET_STOPPING))
        return true;
    event->flags = EFALNET_FINAL;
    if (!is_entry(saved) && event->status != -ESHUTDOWN)
        return true;
    if (!slot->unlinking && may_repeat(saved))
        event->flags = 0;
    if (!is_match)
        event->status = end_status(saved, slot);
    return is_match || event->flags;
}

int saved_check(struct saved_command *saved, const struct slot *slot, nanos now)
{
    if (!saved->held_until && (slot->unlinking || !may_repeat(saved)))
        return end_status(saved, slot);
    if (slot->unlinking)
        return is_entry(saved) ? 0 : -ECANCELED;
    if (!saved->held_until)
        saved_hold(saved, now);
    return now < saved->held_until ? SAVED_STAYS : -ENOTCONN;
}

struct efalnet_wire_command saved_release(struct saved_command *saved)
{
    struct efalnet_wire_command command = saved->command;

    assert(saved->held_until);
    saved->held_until = 0;
    if (!(command.flags & EFALNET_MANAGE_REMOTE))
        saved->base = saved->end;
    command.region_offset += saved->base;
    command.length -= saved->base;
    if (command.threshold)
        command.threshold -= saved->matches;
    return command;
}
