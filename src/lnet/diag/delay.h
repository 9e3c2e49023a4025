/* Messages that a fault rule delays. Each stays on the worker of its LND peer. */
#pragma once

#include "lnet/core/node.h"

void lnet_delays_init(struct lnet_worker *worker);

/* Returns whether a fault rule delays the message. If so, `go_on` gets it later. */
bool lnet_delay(struct lnet_message *message, void (*go_on)(struct lnet_message *, int status));

/* Ends the delays of the queue's messages with -ENETDOWN. */
void lnet_delays_abort(struct lnet_ni_queue *queue);
