/*
 * PUTs that find no ME on a lazy portal, and requests on any portal whose ME cannot take them yet.
 * Each waits on the worker that received it.
 */
#pragma once

#include "lnet/core/limits.h"
#include "lnet/match/overflow.h"
#include "lnet/mem/slab.h"
#include "lnet/msg/message.h"

struct lnet_lazy_portal {
    struct cds_list_head stored;   /* PUTs whose payload is in a slab */
    struct cds_list_head waiting;  /* PUTs that their LND holds back */
    struct lnet_overflow overflow; /* PUTs younger than `stored`, and older than `waiting` */
    struct lnet_lazy_load load;    /* of slabs, also those that are being filled */
    uint32_t offer;                /* counts the offers of new MEs */
    bool offer_is_unfinished;      /* the throttle has interrupted the last */
    nanos served_at;               /* when a PUT last got an ME, or the first began to wait */
    nanos expects_until;           /* it had no ME lately, so its program may want any PUT */
    bool stalled;                  /* a PUT has waited in vain, and none has got an ME since */
};

struct lnet_lazy {
    struct lnet_lazy_portal portals[LNET_PORTALS];
    struct lnet_lazy_load total;
    size_t overflow_bytes;
    uint64_t occupied; /* a bit for each portal that may have PUTs here */
    struct timer sweep;
    struct task offer;
    _Atomic uint64_t to_offer; /* portals with new MEs; not 0 while `offer` is posted */
    struct lnet_slab_pool slabs;
};

void lnet_lazy_init(struct lnet_worker *worker);

/* Whether older PUTs are about to be offered to this portal's new MEs, and so go first. */
static inline bool lnet_lazy_goes_first(const struct lnet_lazy *lazy, uint32_t portal)
{
    const struct lnet_lazy_portal *queues = &lazy->portals[portal];

    return atomic_load_explicit(&lazy->to_offer, memory_order_relaxed) >> portal & 1 &&
           (queues->stored.next != &queues->stored || queues->waiting.next != &queues->waiting);
}

/* Gives an unmatched request a slab or makes it wait. Returns false if it must be dropped. */
bool lnet_lazy_admit(struct lnet_message *message);

/* Ends a PUT's wait by copying it to the overflow. Returns false if that does not take it. */
bool lnet_lazy_overflow(struct lnet_message *message, const uint8_t *payload);

/* Drops what came by the queue and still needs it. */
void lnet_lazy_abort(struct lnet_ni_queue *queue);

/* The portal has an ME that it did not have. */
void lnet_lazy_announce(struct lnet_node *node, uint32_t portal);

/* Goes on with an offer of new MEs that the throttle has interrupted, if there is one. */
void lnet_lazy_continue_offer(struct lnet_worker *worker, uint32_t number);
