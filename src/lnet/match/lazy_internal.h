/* What the files behind lazy.h share. */
#pragma once

#include "lnet/match/match.h"

static inline struct lnet_lazy_portal *lnet_lazy_portal_of(const struct lnet_message *message)
{
    return &message->pool_owner->lazy.portals[lnet_request_portal(&message->header)];
}

/* lazy.c */

/* Ends the wait of a stored request, which has an ME now or is to be dropped. */
void lnet_lazy_end_stored(struct lnet_message *message, enum lnet_match match);

/* The same for one that its LND holds back. */
void lnet_lazy_end_waiting(struct lnet_message *message, enum lnet_match match);

/* Unless it is a PUT on a lazy portal, a request waits only for an ME that is already there. */
enum lnet_match lnet_lazy_match_again(struct lnet_message *message);

/* Moves PUTs from the overflow into slabs, as far as there is room. They are due at once. */
void lnet_lazy_store_overflow(struct lnet_worker *worker, struct lnet_lazy_portal *portal);

/* Moves waiting PUTs into slabs, as far as there is room. */
void lnet_lazy_store_waiting(struct lnet_lazy_portal *portal);

/* Drops the stored requests that are due, and moves the waiting ones that are to the overflow. */
void lnet_lazy_expire(struct lnet_worker *worker, uint32_t number);

/* Drops what came by the queue, or with NULL all. */
void lnet_lazy_abort_portal(struct lnet_lazy_portal *portal, const struct lnet_ni_queue *queue);

/* lazy_offer.c */

void lnet_lazy_sweep(struct timer *timer);

/* lazy_slab.c */

void lnet_lazy_slabs_init(struct lnet_worker *worker);
bool lnet_lazy_has_room(const struct lnet_worker *worker, const struct lnet_lazy_portal *portal,
                        uint32_t length);

bool lnet_lazy_take_slab(struct lnet_message *message, lnet_finalizer *filled);

/* Takes the slab off the loads. The caller gives it back to its pool. */
struct lnet_slab *lnet_lazy_release_slab(struct lnet_message *message);
