/* Copies of what goes over the wire, for `efalnetctl trace`. */
#pragma once

#include "lnet/node.h"

enum lnet_direction {
    LNET_INCOMING,
    LNET_OUTGOING,
};

void lnet_tap_record_frame(struct lnet_worker *worker, const struct lnet_ni *ni,
                           enum lnet_direction direction, const uint8_t *bytes, size_t length);
void lnet_tap_record_header(const struct lnet_link *link, enum lnet_direction direction,
                            const struct lnet_header *header);

/* An EFA frame as it is on the wire. An incoming one has not been checked. */
static inline void lnet_tap_frame(struct lnet_worker *worker, const struct lnet_ni *ni,
                                  enum lnet_direction direction, const uint8_t *bytes,
                                  size_t length)
{
    if (worker->tap)
        lnet_tap_record_frame(worker, ni, direction, bytes, length);
}

/* A message of a transport that has no frames: TCP, or 0@lo. */
static inline void lnet_tap_header(const struct lnet_link *link, enum lnet_direction direction,
                                   const struct lnet_header *header)
{
    if (link->port->owner->tap)
        lnet_tap_record_header(link, direction, header);
}
