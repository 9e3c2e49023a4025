/*
 * An LND peer: the state, connections and credits between one NI and one remote NID. It belongs to
 * the worker of its NI queue. An LND embeds the struct at the start of its own.
 */
#pragma once

#include "lnet/core/ni.h"
#include "lnet/msg/message.h"

/* Sends to a peer that make no progress for this long are reported as a failure of the path. */
#define LNET_STALL_TIME SECOND

struct lnd_peer {
    struct lnet_ni_queue *queue;
    struct nid nid;

    /* LNet's own. */
    struct nid primary; /* of the peer's node, as of `primary_generation` */
    uint32_t primary_generation;
    uint32_t peers_removed; /* the node's count, when the peer table last heard of this one */
    uint32_t message_refs[LNET_ROLES]; /* they keep it from being freed */
    nanos next_failure_report;
    nanos forwarded_at;      /* when it last gave us a message to forward; 0 if never */
    size_t router_bytes;     /* of router buffers that its payloads have yet to fill */
    uint32_t router_waiting; /* its messages that wait for a router buffer */
    uint32_t overflow_bytes; /* of its PUTs in its worker's overflow */
    nanos next_probe;
    uint32_t throttled;  /* its messages that wait until it holds fewer */
    bool drops_requests; /* one has timed out in that wait, and it still holds too many */
    nanos next_throttle_log;
    uint64_t last_loss; /* its queue's `losses` after this peer was last reported lost, or 0 */
    struct lnet_peer_credits credits[LNET_CREDIT_CLASSES];
    struct lnet_traffic traffic;
    struct rcu_table_node table_node;
    struct task opened;
    struct task closed;
};

static inline uint32_t lnd_peer_message_refs(const struct lnd_peer *lnd_peer)
{
    uint32_t count = 0;

    for (unsigned role = 0; role < LNET_ROLES; role++)
        count += lnd_peer->message_refs[role];
    return count;
}

struct lnd_peer *lnd_peer_look_up(struct lnet_ni_queue *queue, const struct nid *nid);
struct lnd_peer *lnd_peer_open(struct lnet_ni_queue *queue, const struct nid *nid);

/* For a caller that has the NID's nid_slot() at hand. */
static inline struct lnd_peer *lnd_peer_find_in_slot(struct lnet_ni_queue *queue,
                                                     const struct nid *nid, unsigned slot)
{
    struct lnd_peer *recent = queue->recent_peers[slot];

    return LIKELY(recent && nid_equal(&recent->nid, nid)) ? recent : lnd_peer_look_up(queue, nid);
}

/* NULL if there is none. A pointer stays good until the LND's housekeep() has returned false. */
static inline struct lnd_peer *lnd_peer_find(struct lnet_ni_queue *queue, const struct nid *nid)
{
    return lnd_peer_find_in_slot(queue, nid, nid_slot(nid));
}

/* Finds the LND peer or makes it. NULL at the limit, or without memory. */
static inline struct lnd_peer *lnd_peer_get(struct lnet_ni_queue *queue, const struct nid *nid)
{
    struct lnd_peer *lnd_peer = lnd_peer_find(queue, nid);

    return lnd_peer ? lnd_peer : lnd_peer_open(queue, nid);
}

/* The same for a peer that connects to us. Its limit is lower, to leave room for our own sends. */
struct lnd_peer *lnd_peer_admit(struct lnet_ni_queue *queue, const struct nid *nid);

void lnet_ni_queue_for_each_peer(struct lnet_ni_queue *queue,
                                 void (*visit)(struct lnd_peer *, void *), void *context);

/* The path has failed or stalled. This lowers its health, so that traffic takes another. */
void lnd_peer_report_failure(struct lnd_peer *lnd_peer);

/* The peer is gone, so no request that has been sent to it so far will be answered. */
void lnd_peer_report_loss(struct lnd_peer *lnd_peer);

/* A handshake has succeeded. `restarted` says that the peer is a new incarnation. */
void lnd_peer_established(struct lnd_peer *lnd_peer, bool restarted);

void lnd_peer_refresh(struct lnd_peer *lnd_peer, uint32_t primary_generation);

/* The primary NID of the peer's node. */
static inline const struct nid *lnd_peer_primary(struct lnd_peer *lnd_peer)
{
    uint32_t generation =
        atomic_load_explicit(lnd_peer->queue->primary_generation, memory_order_acquire);

    if (UNLIKELY(lnd_peer->primary_generation != generation))
        lnd_peer_refresh(lnd_peer, generation);
    return &lnd_peer->primary;
}

/* For LNet itself. */

/* The NI has gone down. */
void lnet_ni_queue_interrupt(struct lnet_ni_queue *queue);

/* Closes the LND peers of a stopped NI that no message points to. */
void lnet_ni_queue_close_peers(struct lnet_ni_queue *queue);
