/* Each set of counters is written by one worker, and read by asking that worker. */
#pragma once

#include "base/common.h"
#include "wire/header.h"

/* Of an LND's connection. */
struct lnet_connection_counters {
    uint64_t sent;
    uint64_t received;
    uint64_t sent_bytes;
    uint64_t received_bytes;
    uint32_t retries;
    uint32_t errors;
};

/* Of a worker: errors, and other events that should be rare. */
enum lnet_counter {
    LNET_SEND_FAILED, /* and one of the next eight, by its status */
    LNET_SEND_TIMED_OUT,
    LNET_SEND_ABORTED,
    LNET_SEND_INTERRUPTED,
    LNET_SEND_NO_MEMORY,
    LNET_SEND_BROKE_OFF,
    LNET_NO_ROUTE,
    LNET_PEER_UNREACHABLE,
    LNET_PEER_REFUSED,
    LNET_RESPONSE_TIMED_OUT,
    LNET_CREDIT_AWAITED,
    LNET_PEER_COUNTERS, /* those above are also kept for each LND peer and NI */
    LNET_RESPONSE_DROPPED = LNET_PEER_COUNTERS,
    LNET_RESENT,
    LNET_RESEND_FAILED,
    LNET_RESEND_SUCCEEDED,
    LNET_FELL_BACK,
    LNET_MALFORMED,
    LNET_STALE_FRAME,
    LNET_CLIENT_CONGESTED,
    LNET_LAZY_DROPPED,
    LNET_RKEY_REVOKED,
    LNET_COUNTERS,
};

/* What lnetctl times: from an operation's start until its PUT has left, or its response is here. */
enum lnet_trip {
    LNET_TRIP_PUT_EGRESS,
    LNET_TRIP_GET_REPLY,
    LNET_TRIP_PUT_ACK,
    LNET_TRIP_FORWARD, /* not lnetctl's: from the arrival of a header until the message has left */
    LNET_TRIPS,
};

struct lnet_trip_times {
    uint64_t count;
    nanos total;
    nanos shortest;
    nanos longest;
};

/* Of an LND peer. The first three arrays are by LNet type. */
struct lnet_traffic {
    uint64_t sent[LNET_TYPES];
    uint64_t received[LNET_TYPES];
    uint64_t dropped[LNET_TYPES];
    uint64_t sent_bytes;
    uint64_t received_bytes;
    uint64_t dropped_bytes;
    struct lnet_trip_times trips[LNET_TRIPS];
    uint64_t counters[LNET_PEER_COUNTERS];
};

static inline void lnet_trip_times_add(struct lnet_trip_times *sum, struct lnet_trip_times part)
{
    if (part.count && (!sum->count || part.shortest < sum->shortest))
        sum->shortest = part.shortest;
    if (part.longest > sum->longest)
        sum->longest = part.longest;
    sum->total += part.total;
    sum->count += part.count;
}

/* For one trip, this is cheaper than adding it. Another worker's clock may be a little ahead. */
static inline void lnet_traffic_note_trip(struct lnet_traffic *traffic, enum lnet_trip trip,
                                          nanos start, nanos now)
{
    struct lnet_trip_times *times = &traffic->trips[trip];
    nanos time = LIKELY(now >= start) ? now - start : 0;

    if (UNLIKELY(time > times->longest)) {
        times->longest = time;
        times->shortest = times->count ? times->shortest : time;
    } else if (UNLIKELY(time < times->shortest)) {
        times->shortest = time;
    }
    times->count++;
    times->total += time;
}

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
    for (size_t trip = 0; trip < LNET_TRIPS; trip++)
        lnet_trip_times_add(&sum->trips[trip], part->trips[trip]);
    for (size_t counter = 0; counter < LNET_PEER_COUNTERS; counter++)
        sum->counters[counter] += part->counters[counter];
}
