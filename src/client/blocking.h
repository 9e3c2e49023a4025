#pragma once

#include "client/handle.h"

/* A handler that copies each event to its owner, unless that is NULL, and the test for the last. */
event_handler blocking_store_event;
bool blocking_is_final(const void *owner);

/* Waits for an operation's final event. `id` is what a queueing call returned. */
int blocking_finish(struct efalnet *net, efalnet_id id, struct efalnet_event *final);

/* Sets efalnet_error() for a transfer that ended with `status`, and returns that. */
int blocking_fail(const char *action, const struct efalnet_transfer *transfer, int status);
