/* A TCP NI, and its queue on each worker. */
#pragma once

#include "lnd/tcp/acceptor.h"
#include "lnd/tcp/limits.h"
#include "lnd/tcp/socket.h"
#include "lnd/tcp/tcp.h"

/* The default of the tunable `timeout`, as of the kernel's sock_timeout. */
#define TCP_SOCKET_TIMEOUT (50 * SECOND)

#define TCP_SCRATCH_SIZE (64U * 1024)

struct tcp_ni {
    struct lnet_ni lnet;
    struct tcp_options options;
    uint64_t incarnation;
    struct tcp_acceptor acceptor;
};

/*
 * Its sockets are in an epoll set of its own, so that a busy worker polls them all in one call,
 * and learns of a close that is still queued behind data.
 */
struct tcp_queue {
    struct lnet_ni_queue lnet;
    int epoll;
    bool stopped;
    ev_io watcher;
    struct poller poller;
    struct tcp_connection *sole_input; /* the only one that epoll last reported, or NULL */
    unsigned direct_reads;             /* of that connection, since epoll was asked */
    struct timer sweep;
    struct flush reap;
    struct cds_list_head watched; /* the LND peers that have a deadline */
    struct cds_list_head closed;  /* connections, freed once no event can point at them */

    /* Shared by its connections; neither holds anything between calls. */
    uint8_t input[TCP_SCRATCH_SIZE];
    uint8_t output[TCP_SCRATCH_SIZE];
};

static inline struct tcp_ni *tcp_ni_of(struct lnet_ni *ni)
{
    return CONTAINER_OF(ni, struct tcp_ni, lnet);
}

static inline struct tcp_queue *tcp_queue_of(struct lnet_ni_queue *queue)
{
    return CONTAINER_OF(queue, struct tcp_queue, lnet);
}

/* How long a connect, a frame or unacknowledged output may stall. */
static inline nanos tcp_ni_timeout(const struct tcp_ni *ni)
{
    uint32_t seconds = ni->lnet.tunables.lnd[TCP_TIMEOUT];

    return seconds ? seconds * SECOND : ni->lnet.node->transfer_timeout;
}

/* The version that the kernel offers. */
static inline uint32_t tcp_ni_default_version(const struct tcp_ni *ni)
{
    return nid_is_large(&ni->lnet.nid) ? SOCKLND_V4 : SOCKLND_V3;
}

static inline bool tcp_ni_speaks(const struct tcp_ni *ni, uint32_t version)
{
    return version == SOCKLND_V4 || !nid_is_large(&ni->lnet.nid);
}

/* Source ports are checked only if our own port is privileged too. */
static inline bool tcp_ni_is_privileged(const struct tcp_ni *ni)
{
    return ni->options.port <= TCP_PRIVILEGED_PORT_MAX;
}

/* Writes our hello, and returns its size. */
size_t tcp_ni_hello(const struct tcp_ni *ni, const struct nid *peer, uint32_t version,
                    uint32_t type, uint8_t *bytes);

int tcp_queue_create(struct lnet_ni *ni, struct lnet_worker *owner, struct error *error);
void tcp_queue_stop(struct lnet_ni_queue *lnet);
void tcp_queue_destroy(struct tcp_queue *queue);

/* epoll_ctl() on the queue's set. */
struct tcp_connection;
int tcp_queue_control(struct tcp_queue *queue, int operation, struct tcp_connection *connection,
                      uint32_t events);
