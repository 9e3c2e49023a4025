/*
 * Where a worker's messages spend their time. It uses the worker's clock, which is read once in
 * each loop iteration, so what begins and ends within one has taken no time.
 */
#pragma once

#include "base/common.h"

/* A message is counted in each phase that it has been through, but in a queue only if it waited. */
enum lnet_phase {
    LNET_PHASE_CREDIT,   /* it waits for one */
    LNET_PHASE_QUEUED,   /* for a connection, or for room in the send queue or the socket */
    LNET_PHASE_SENDING,  /* the device or the socket has it */
    LNET_PHASE_PEER,     /* the peer is to READ it, or to say where we may */
    LNET_PHASE_MATCH,    /* it has come to a lazy portal, and waits for a buffer */
    LNET_PHASE_READING,  /* its payload is on the way to us */
    LNET_PHASE_REVOKING, /* it has failed, and its rkey is being revoked */
    LNET_PHASE_RESPONSE, /* it has left, and its ACK or REPLY is due */
    LNET_PHASES,
    LNET_NO_PHASE = LNET_PHASES,
};

static inline const char *lnet_phase_name(enum lnet_phase phase)
{
    static const char *const names[LNET_PHASES] = {
        [LNET_PHASE_CREDIT] = "credit",     [LNET_PHASE_QUEUED] = "queued",
        [LNET_PHASE_SENDING] = "sending",   [LNET_PHASE_PEER] = "peer",
        [LNET_PHASE_MATCH] = "match",       [LNET_PHASE_READING] = "reading",
        [LNET_PHASE_REVOKING] = "revoking", [LNET_PHASE_RESPONSE] = "response",
    };

    return names[phase];
}

/* Up to 256 bytes, 4 KiB, 64 KiB and 1 MiB. */
#define LNET_SIZE_CLASSES 4U

static inline uint32_t lnet_size_class_limit(unsigned size_class)
{
    return 256U << 4 * size_class;
}

/* Bucket i has what took under 2^(10 + i) ns and is in no earlier one. The last has no limit. */
#define LNET_LATENCY_BUCKETS 26U

struct lnet_phase_time {
    uint64_t count;
    nanos total;
    nanos longest;
};

/* From an operation's command to its final event, of those that succeeded. */
struct lnet_latency {
    uint64_t buckets[LNET_LATENCY_BUCKETS];
    nanos total;
};

struct lnet_timings {
    struct lnet_phase_time phases[LNET_PHASES][LNET_SIZE_CLASSES];
    struct lnet_latency put;
    struct lnet_latency get;
};

static inline void lnet_timings_note_phase(struct lnet_timings *timings, enum lnet_phase phase,
                                           uint32_t length, nanos time)
{
    struct lnet_phase_time *sum = timings->phases[phase];

    if (length > lnet_size_class_limit(0))
        sum += 1 + (length > lnet_size_class_limit(1)) + (length > lnet_size_class_limit(2));
    sum->count++;
    sum->total += time;
    if (UNLIKELY(time > sum->longest))
        sum->longest = time;
}

static inline void lnet_latency_note(struct lnet_latency *latency, nanos time)
{
    unsigned bucket = (63U ^ (unsigned)__builtin_clzll(time | 512)) - 9;

    if (LIKELY(bucket < LNET_LATENCY_BUCKETS))
        latency->buckets[bucket]++;
    else
        latency->buckets[LNET_LATENCY_BUCKETS - 1]++;
    latency->total += time;
}
