/*
 * What becomes of each command when the daemon restarts. A command is held while it waits for the
 * next daemon. That is so if no daemon has taken it, or if it is safe to give again: an entry, a
 * SYNC or the reply to a call.
 */
#pragma once

#include "client/slots.h"

/* How long a command without a time-out of its own, or a request, waits for the daemon. */
#define HOLD_TIME_MS 10000

#define SAVED_STAYS 1

void saved_hold(struct saved_command *saved, nanos now);

/*
 * Records how much of an entry is used. A final event that the daemon's stop caused is made
 * non-final if the command will be repeated. Returns false if the event is to be dropped.
 */
bool saved_take_event(struct saved_command *saved, const struct slot *slot,
                      struct efalnet_event *event);

/* While the daemon is away: the status of the slot's final event, or SAVED_STAYS. */
int saved_check(struct saved_command *saved, const struct slot *slot, nanos now);

/* Stops holding it. Returns the command for the new daemon, which has what is left of an entry. */
struct efalnet_wire_command saved_release(struct saved_command *saved);
