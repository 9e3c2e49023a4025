/*
 * All that we have with one interface of a peer. Its ACTIVE connections are its set: they share a
 * version and an incarnation, and end together, as a kernel's do.
 */
#pragma once

#include "tcp/ni.h"

/* A kernel's most is 127 of each bulk type, and one more. */
#define TCP_CONNECTIONS_PER_LINK_MAX 256U

struct tcp_link {
    struct lnet_link base;
    struct cds_list_head connections; /* all but the dial */
    struct cds_list_head waiting;     /* messages that have no connection yet */
    uint32_t connection_count;
    uint32_t set_size;
    uint32_t set_by_type[SOCKLND_TYPES];
    uint32_t version; /* of the set, or of the next dial */
    bool has_met;
    uint64_t incarnation; /* the peer's latest, once we have met */
    nanos used_at;        /* by a message, or a change of its set */

    struct tcp_connection *dial; /* one at a time */
    bool completes_set;          /* we began the set, so the rest of it is ours to dial */
    uint32_t refusals;           /* in a row */
    uint32_t failures;           /* in a row */
    nanos next_dial_at;

    struct flush flush;
    struct cds_list_head watched_node;
};

static inline struct tcp_link *tcp_link_of(struct lnet_link *link)
{
    return CONTAINER_OF(link, struct tcp_link, base);
}

static inline struct tcp_port *tcp_link_port(const struct tcp_link *link)
{
    return tcp_port_of(link->base.port);
}

static inline struct tcp_ni *tcp_link_ni(const struct tcp_link *link)
{
    return tcp_ni_of(link->base.port->ni);
}

static inline nanos tcp_link_now(const struct tcp_link *link)
{
    return link->base.port->worker->now;
}

/* At the end of the turn it gives its messages to connections, writes them, and dials. */
static inline void tcp_link_flush_soon(struct tcp_link *link)
{
    worker_flush_soon(link->base.port->worker, &link->flush);
}

/* link.c */

/* The transport's functions. */
void tcp_link_open(struct lnet_link *base);
void tcp_link_send(struct lnet_link *base, struct lnet_message *message);
void tcp_link_doubt(struct lnet_link *base);
bool tcp_link_tend(struct lnet_link *base);
void tcp_link_leave(struct lnet_link *base);
void tcp_link_describe(struct lnet_link *base, lnet_connection_visitor *visit, void *context);
void tcp_link_interrupt(struct lnet_link *base);
unsigned tcp_link_disconnect(struct lnet_link *base);
void tcp_link_reset_counters(struct lnet_link *base);

/* Has it swept until it has no deadline left. */
void tcp_link_watch(struct tcp_link *link);
void tcp_link_sweep(struct tcp_link *link);

/* Logs within the port's limit. */
void tcp_link_complain(struct tcp_link *link, const char *format, ...) PRINTF_LIKE(2);

/* Ends a list of messages of which nothing was written. */
void tcp_messages_fail(struct cds_list_head *messages, int status);

/* set.c */

/* The connection of the set that is best for what `type` carries. NULL if the set is empty. */
struct tcp_connection *tcp_link_pick(struct tcp_link *link, uint32_t type);

/* Before a hello is acted on: lets go of a set that the peer no longer has. */
void tcp_link_reconcile(struct tcp_link *link, const struct socklnd_hello *hello);

/* Adds a connection to the set, after its hellos. */
void tcp_link_join(struct tcp_link *link, struct tcp_connection *connection,
                   const struct socklnd_hello *hello);

/* The peer has closed this connection. What was not begun is sent on another. */
void tcp_link_lose(struct tcp_connection *connection);

/* The connection has timed out or broken the protocol: resets it and its set. */
void tcp_link_fail(struct tcp_connection *connection, int status);

/* Closes everything, with a reset or without, and ends every message. */
void tcp_link_shut(struct tcp_link *link, int status, bool reset);
