#pragma once

#include "client/handle.h"

/* Waits for an operation's final event. `id` is what a queueing call returned. */
int blocking_finish(struct efalnet *net, efalnet_id id, struct efalnet_event *final);

/* Sets efalnet_error() for a transfer that ended with `status`, and returns that. */
int blocking_fail(const char *action, const struct efalnet_transfer *transfer, int status);
