/*
 * Holds incoming messages back when their peer has used its share of the worker's message pool, or
 * their portal its share of the worker's time.
 */
#pragma once

#include "lnet/msg/message.h"

/* What an LND peer may hold however full the pool is. */
#define LNET_HELD_GUARANTEED 16U

/* A search that passes over fewer MEs is not charged to its portal. */
#define LNET_SEARCH_FREE 64U

struct lnet_throttle {
    uint32_t unchecked_held; /* a peer that holds fewer is not checked; 0 while a portal is slow */
    uint64_t slow_portals;   /* a bit for each that has used its share, or has messages waiting */
    uint32_t searched[LNET_PORTALS]; /* MEs passed over since the last tick */
    struct cds_list_head by_portal[LNET_PORTALS];
    struct cds_list_head by_peer;
    struct timer tick;
};

void lnet_throttle_init(struct lnet_worker *worker);

/* Whether the LND peer may give us a message, which may yet have to wait. */
bool lnet_throttle_admits(struct lnd_peer *lnd_peer, bool forwards);

/* Returns whether it has made the message wait. lnet_receive_continue() then follows. */
bool lnet_throttle_hold(struct lnet_message *message);

void lnet_throttle_charge(struct lnet_worker *worker, uint32_t portal, uint32_t mes);

/* Whether the portal must search no more until the next tick. */
bool lnet_throttle_is_spent(const struct lnet_worker *worker, uint32_t portal);

/* Drops the messages that came by the queue. */
void lnet_throttle_abort(struct lnet_ni_queue *queue);
