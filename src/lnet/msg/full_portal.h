/*
 * The portals that peers have reported as full. A PUT to one fails here, where its program sees it.
 *
 * The notice is an ACK whose handle names no operation. It passes any LND and any router, and a
 * node that does not know it drops it without complaint, as it does a late ACK.
 */
#pragma once

#include "lnet/msg/message.h"

#include <pthread.h>

/* The notice's match bits are the portal, and its length is 1 while that is full, else 0. */
#define LNET_NOTICE_HANDLE ((struct lnet_handle){UINT64_C(0x74726f706c6c7566), 0})

/* A notice is repeated this often, and holds for five times as long. */
#define LNET_NOTICE_INTERVAL SECOND

#define LNET_FULL_PORTALS 4096U

/* Any worker reads it without the lock. */
struct lnet_full_portals {
    _Atomic nanos until; /* the latest of all entries */
    pthread_mutex_t lock;
    struct lnet_full_portal {
        _Atomic uint64_t key; /* a hash of the primary NID and the portal */
        _Atomic nanos until;
    } entries[LNET_FULL_PORTALS];
};

static inline bool lnet_full_portals_any(const struct lnet_full_portals *table, nanos now)
{
    return now < atomic_load_explicit(&table->until, memory_order_relaxed);
}

/* Returns whether the incoming response is a notice, and if so sets its finalizer. */
bool lnet_full_portals_claim(struct lnet_message *response);

/* Whether the outgoing message is a PUT of this node's to a full portal. */
bool lnet_full_portals_refuse(const struct lnet_message *message);
