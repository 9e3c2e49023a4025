/* A message in its worker: its place in the pool, its deadline, and its timed phases. */
#pragma once

#include "lnet/core/node.h"

/* Of a transfer that the worker begins now, and that no operation of ours sets a time for. */
static inline nanos lnet_transfer_deadline(const struct lnet_worker *worker)
{
    return worker->loop.now + worker->node->transfer_timeout;
}

/* A message with no buffer, and a transfer's deadline. NULL if the worker has too many. */
static inline struct lnet_message *lnet_message_create(struct lnet_worker *worker)
{
    struct lnet_message *message = pool_take(&worker->messages);

    if (message) {
        message->pool_owner = worker;
        message->buffer = (struct lnet_buffer){0};
        message->deadline = lnet_transfer_deadline(worker);
        message->unlinked = NULL;
    }
    return message;
}

void lnet_message_free(struct lnet_worker *holder, struct lnet_message *message);

/* For a message that is in no phase, as it is when an LND's send() gets it. */
static inline void lnet_message_begin_phase(const struct lnet_worker *holder,
                                            struct lnet_message *message, enum lnet_phase phase)
{
    message->phase = (uint8_t)phase;
    message->phase_began = holder->loop.now;
}

/* Ends the message's phase, and begins another. */
static inline void lnet_message_enter(struct lnet_worker *holder, struct lnet_message *message,
                                      enum lnet_phase phase)
{
    if (message->phase != LNET_NO_PHASE)
        lnet_timings_note_phase(&holder->timings, message->phase, message->buffer.length,
                                holder->loop.now - message->phase_began);
    message->phase = (uint8_t)phase;
    if (phase != LNET_NO_PHASE)
        message->phase_began = holder->loop.now;
}
