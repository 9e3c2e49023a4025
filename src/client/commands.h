/* The producer's side of the command ring. */
#pragma once

#include "client/handle.h"

/* Sends the events of a successfully queued operation to `handler`. Returns `id`. */
efalnet_id commands_set_handler(struct efalnet *net, efalnet_id id, event_handler *handler,
                                void *owner);

/* Unlinks `id`, unless it is 0. If the UNLINK cannot be queued, this ends the connection. */
void commands_force_unlink(struct efalnet *net, efalnet_id id);
void commands_flush(struct efalnet *net);
int commands_check_length(uint64_t length);
int commands_check_portal(uint32_t portal);
