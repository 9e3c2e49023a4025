/*
 * The LND descriptor: all that LNet asks of a transport. What LNet offers an LND is in core/ni.h,
 * core/lnd_peer.h, msg/message.h and mem/.
 */
#pragma once

#include "lnet/core/lnd_peer.h"
#include "lnet/core/ni.h"
#include "lnet/msg/message.h"

#define LNET_CONNECTION_QPS_SHOWN 8U

/* A connection as `conn show` gives it. The strings are constants. */
struct lnet_connection_info {
    const char *role;
    const char *state;
    const char *type; /* NULL where connections have no types */
    unsigned version;
    uint64_t local_epoch;
    uint64_t peer_epoch;
    bool has_qps;
    uint16_t local_qp;
    uint32_t peer_qp_count;
    uint16_t peer_qps[LNET_CONNECTION_QPS_SHOWN];
    nanos created_at;
    nanos used_at;
    uint32_t in_flight;
    uint32_t queued;
    struct lnet_connection_counters counters;
};

typedef void lnet_connection_visitor(const struct lnet_connection_info *info, void *context);

/* Functions marked optional may be NULL. */
struct lnet_lnd {
    size_t peer_size;         /* of the LND's struct that begins with a struct lnd_peer */
    bool joins_address_sizes; /* whether a small NID can reach a large one */

    /* On the NI queue's worker. */

    /* Optional: prepares an LND peer that is zeroed beyond LNet's part. */
    void (*open_peer)(struct lnd_peer *lnd_peer);

    /*
     * Sends the header and, for a PUT or a REPLY, the buffer. The LND ends it, now or later, with
     * one call of lnet_message_sent(), _undelivered() or _fetched(), and then leaves it alone.
     */
    void (*send)(struct lnd_peer *lnd_peer, struct lnet_message *message);

    /*
     * A message that lnet_accept() told to wait may be received now (0), or is refused. Either way
     * the LND goes on to lnet_message_received().
     */
    void (*resume)(struct lnet_message *message, int status);

    /* Optional: a response has not come, so check that the peer is there and has not restarted. */
    void (*probe)(struct lnd_peer *lnd_peer);

    /* Optional: runs once a second. Returns whether the LND still needs this peer's state. */
    bool (*housekeep)(struct lnd_peer *lnd_peer);

    /* Optional: the LND peer is about to be freed, so take it off the worker's lists. */
    void (*leave_peer)(struct lnd_peer *lnd_peer);

    /* Optional: visits each connection, for `conn show`. */
    void (*describe)(struct lnd_peer *lnd_peer, lnet_connection_visitor *visit, void *context);

    /* Optional: the NI has gone down, so fail what has not been sent to this peer. */
    void (*interrupt)(struct lnd_peer *lnd_peer);

    /* Optional: closes the peer's connections, for `conn close`. Returns how many there were. */
    unsigned (*disconnect)(struct lnd_peer *lnd_peer);

    /* Optional: zeroes the counters of the peer's connections. */
    void (*reset_counters)(struct lnd_peer *lnd_peer);

    /* Optional: whether transfers are under way that should end before the NI stops. */
    bool (*is_busy)(struct lnet_ni_queue *queue);

    /* On the registrar's thread. Only an LND that calls lnet_region_register() has these. */

    /* Registers the region for that access. `*registration` is NULL at first; the LND makes it. */
    int (*register_region)(struct lnet_ni *ni, struct lnet_region *region, enum lnet_access access,
                           struct lnet_registration **registration, struct error *error);
    void (*deregister_region)(struct lnet_registration *registration);

    /* On the control thread. */

    /* Optional: releases what the LND's part of an LND peer holds. LNet frees the struct. */
    void (*close_peer)(struct lnd_peer *lnd_peer);

    /*
     * Optional: ends every message that the LND holds, and refuses later ones. It may be called
     * twice, and while the workers run.
     */
    void (*stop)(struct lnet_ni *ni);

    /* Frees the NI and its queues, after lnet_ni_queue_destroy() of each. No reference is left. */
    void (*destroy)(struct lnet_ni *ni);
};
