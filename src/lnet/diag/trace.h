/* Copies of what goes over the wire, for `efalnetctl trace`. */
#pragma once

#include "lnet/core/node.h"
#include "wire/trace_record.h"

#define LNET_TRACES_MAX 4

/*
 * A trace has a ring on every worker. The worker fills it, and drops a record that does not
 * fit. The control thread starts it, reads it and stops it.
 */
struct lnet_trace;

struct lnet_trace_options {
    const void *owner;
    void *context;
    struct nid peer; /* any NID of the one node to trace, or the any-NID */
    uint32_t snap;   /* how much of each payload to keep */
    size_t buffer;   /* for each worker; rounded down to a power of two, it must hold any record */
};

int lnet_trace_start(struct lnet_node *node, const struct lnet_trace_options *options,
                     struct lnet_trace **started, struct error *error);

/* The context of an owner's trace, or NULL if it has none. */
void *lnet_trace_context(const struct lnet_node *node, const void *owner);

/*
 * Moves whole records to `bytes`, the oldest first, and returns their size. `more` says that the
 * room was too small for those made up to the first of these calls in a row.
 */
size_t lnet_trace_read(struct lnet_trace *trace, uint8_t *bytes, size_t room, bool *more);

uint64_t lnet_trace_lost(const struct lnet_trace *trace);
void lnet_trace_stop(struct lnet_trace *trace);

/* For the LNDs, on the worker that sends or receives. */

COLD void lnet_trace_record_frame(struct lnet_worker *worker, const struct lnet_ni *ni,
                                  enum lnet_direction direction, const uint8_t *bytes,
                                  size_t length);
void lnet_trace_record_header(const struct lnd_peer *lnd_peer, enum lnet_direction direction,
                              const struct lnet_header *header);

/* An LND's frame as it is on the wire. An incoming one has not been checked. */
static inline void lnet_trace_frame(struct lnet_worker *worker, const struct lnet_ni *ni,
                                    enum lnet_direction direction, const uint8_t *bytes,
                                    size_t length)
{
    if (worker->trace_rings)
        lnet_trace_record_frame(worker, ni, direction, bytes, length);
}

/* A message of an LND that does not trace its frames. */
static inline void lnet_trace_header(const struct lnd_peer *lnd_peer, enum lnet_direction direction,
                                     const struct lnet_header *header)
{
    if (lnd_peer->queue->owner->trace_rings)
        lnet_trace_record_header(lnd_peer, direction, header);
}
