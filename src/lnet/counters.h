/* Each set of counters is written by one worker, and read by asking that worker. */
#pragma once

#include "wire/header.h"

#include <stddef.h>

/* Of a link. The arrays are by LNet type. */
struct lnet_traffic {
    uint64_t sent[LNET_TYPES];
    uint64_t received[LNET_TYPES];
    uint64_t dropped[LNET_TYPES];
    uint64_t sent_bytes;
    uint64_t received_bytes;
    uint64_t dropped_bytes;
};

/* Of a transport's connection. */
struct lnet_connection_counters {
    uint64_t sent;
    uint64_t received;
    uint64_t sent_bytes;
    uint64_t received_bytes;
    uint64_t retries;
    uint64_t errors;
};

/* Of a worker: things that should not happen often. */
enum lnet_incident {
    LNET_SEND_FAILED, /* and one of the next eight, by its status */
    LNET_SEND_TIMED_OUT,
    LNET_SEND_ABORTED,
    LNET_SEND_INTERRUPTED,
    LNET_SEND_NO_MEMORY,
    LNET_SEND_BROKE_OFF,
    LNET_NO_ROUTE,
    LNET_PEER_UNREACHABLE,
    LNET_PEER_REFUSED,
    LNET_RESPONSE_DROPPED,
    LNET_RESPONSE_TIMED_OUT,
    LNET_RESENT,
    LNET_RESEND_FAILED,
    LNET_RESEND_SUCCEEDED,
    LNET_FELL_BACK,
    LNET_CREDIT_AWAITED,
    LNET_MALFORMED,
    LNET_STALE_FRAME,
    LNET_CLIENT_CONGESTED,
    LNET_LAZY_OVERFLOW,
    LNET_KEY_REVOKED,
    LNET_INCIDENTS,
};

static inline void lnet_traffic_add(struct lnet_traffic *sum, const struct lnet_traffic *part)
{
    for (size_t type = 0; type < LNET_TYPES; type++) {
        sum->sent[type] += part->sent[type];
        sum->received[type] += part->received[type];
        sum->dropped[type] += part->dropped[type];
    }
    sum->sent_bytes += part->sent_bytes;
    sum->received_bytes += part->received_bytes;
    sum->dropped_bytes += part->dropped_bytes;
}
