/*
 * PUTs that can wait neither in a slab nor in their LND, and that their senders may already count
 * as sent. Each is copied compactly, and its sender is told that the portal is full. What arrives
 * from a daemon is therefore only what was already on its way.
 */
#pragma once

#include "lnet/msg/message.h"

/* Of one portal on one worker. */
struct lnet_overflow {
    struct cds_list_head puts;    /* the oldest first */
    struct cds_list_head senders; /* the latest first */
};

struct lnet_overflow_put {
    struct cds_list_head node;
    struct lnd_peer *lnd_peer;
    struct lnet_overflow_sender *sender;
    struct lnet_header header;
    uint8_t payload[];
};

void lnet_overflow_init(struct lnet_overflow *overflow);

/* Copies an incoming PUT. Returns false if its sender has had its share. */
bool lnet_overflow_add(struct lnet_overflow *overflow, const struct lnet_message *message,
                       const uint8_t *payload);

static inline struct lnet_overflow_put *lnet_overflow_first(const struct lnet_overflow *overflow)
{
    return overflow->puts.next == &overflow->puts
               ? NULL
               : CONTAINER_OF(overflow->puts.next, struct lnet_overflow_put, node);
}

/* With a sender's last PUT, it is told that the portal has room again. */
void lnet_overflow_remove(struct lnet_overflow_put *put);

/* Repeats the notices that are due. */
void lnet_overflow_remind(struct lnet_overflow *overflow, nanos now);

/* Drops the PUTs that came by the queue, or with NULL all. */
void lnet_overflow_drop(struct lnet_overflow *overflow, const struct lnet_ni_queue *queue);
