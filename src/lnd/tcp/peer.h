/*
 * The TCP LND peer. Its ACTIVE connections are its set: they share a version and an incarnation,
 * and close together, as the kernel's do.
 */
#pragma once

#include "lnd/common/peer.h"
#include "lnd/tcp/ni.h"

struct tcp_peer {
    struct lnd_peer lnet;
    struct cds_list_head connections; /* all but `connecting` */
    struct cds_list_head waiting;     /* messages that have no connection yet */
    uint32_t connection_count;
    uint32_t set_size;
    uint32_t set_by_type[SOCKLND_TYPES];
    uint32_t version; /* of the set, or of the next connect */
    bool has_incarnation;
    uint64_t incarnation; /* the peer's latest */
    nanos used_at;        /* by a message, or a change of its set */

    struct tcp_connection *connecting; /* one at a time */
    bool completes_set;                /* we began the set, so we connect the rest of it */
    bool probing;                      /* it connects although no message waits */
    uint32_t refusals;                 /* in a row */
    uint32_t failures;                 /* in a row */
    nanos reconnect_at;

    struct flush flush;
    struct cds_list_head watched_node;
};

static inline struct tcp_peer *tcp_peer_of(struct lnd_peer *peer)
{
    return CONTAINER_OF(peer, struct tcp_peer, lnet);
}

static inline struct tcp_queue *tcp_peer_queue(const struct tcp_peer *peer)
{
    return tcp_queue_of(peer->lnet.queue);
}

static inline struct tcp_ni *tcp_peer_ni(const struct tcp_peer *peer)
{
    return tcp_ni_of(peer->lnet.queue->ni);
}

static inline nanos tcp_peer_now(const struct tcp_peer *peer)
{
    return peer->lnet.queue->worker->now;
}

/* At the end of the loop iteration: assigns messages to connections, writes, and connects. */
static inline void tcp_peer_flush_soon(struct tcp_peer *peer)
{
    worker_flush_soon(peer->lnet.queue->worker, &peer->flush);
}

/* peer.c */

/* The LND's operations. */
void tcp_peer_open(struct lnd_peer *lnet);
void tcp_peer_send(struct lnd_peer *lnet, struct lnet_message *message);
void tcp_peer_probe(struct lnd_peer *lnet);
bool tcp_peer_housekeep(struct lnd_peer *lnet);
void tcp_peer_leave(struct lnd_peer *lnet);
void tcp_peer_describe(struct lnd_peer *lnet, lnet_connection_visitor *visit, void *context);
void tcp_peer_interrupt(struct lnd_peer *lnet);
unsigned tcp_peer_disconnect(struct lnd_peer *lnet);
void tcp_peer_reset_counters(struct lnd_peer *lnet);

/* Includes the peer in sweeps until it has no deadline left. */
void tcp_peer_watch(struct tcp_peer *peer);
void tcp_peer_sweep(struct tcp_peer *peer);

/* set.c */

/* The connection of the set that is best for what `type` carries. NULL if the set is empty. */
struct tcp_connection *tcp_peer_pick(struct tcp_peer *peer, uint32_t type);

/* Closes the set if the hello, or a closed socket, shows that the peer no longer has it. */
void tcp_peer_drop_stale_set(struct tcp_peer *peer, const struct socklnd_hello *hello);

/* Adds a connection to the set, after its hellos. */
void tcp_peer_join(struct tcp_peer *peer, struct tcp_connection *connection,
                   const struct socklnd_hello *hello);

/* The peer has closed this connection: drains its set. Unsent messages wait for a new one. */
void tcp_peer_take_close(struct tcp_connection *connection);

/* The connection has timed out or broken the protocol: resets it and its set. */
void tcp_peer_fail(struct tcp_connection *connection, int status);

/* Closes everything, with a reset or without, and ends every message. */
void tcp_peer_close_all(struct tcp_peer *peer, int status, bool reset);
