/* The producer's side of the command ring. */
#pragma once

#include "client/handle.h"

/* These queue one message or one ordinary entry, which the caller has checked. */
efalnet_id commands_transfer(struct efalnet *net, const struct efalnet_transfer *transfer,
                             uint16_t type);
efalnet_id commands_attach(struct efalnet *net, const struct efalnet_entry *entry);

/* Queues a command whose slot is set up. */
int commands_push(struct efalnet *net, struct efalnet_wire_command command);

/* Submits an ANSWER at once. */
void commands_answer(struct efalnet *net, struct efalnet_wire_command answer);

/* Sends the events of a successfully queued operation to `handler`. Returns `id`. */
efalnet_id commands_set_handler(struct efalnet *net, efalnet_id id, event_handler *handler,
                                void *owner);

/* Unlinks `id`, unless it is 0. If the UNLINK cannot be queued, this ends the connection. */
void commands_force_unlink(struct efalnet *net, efalnet_id id);
void commands_flush(struct efalnet *net);
int commands_check_length(uint64_t length);
int commands_check_portal(uint32_t portal);
