/* A TCP interface, and its share of each worker. */
#pragma once

#include "tcp/acceptor.h"
#include "tcp/socket.h"
#include "tcp/tcp.h"

/* How long a dial, a frame or unacknowledged output may make no progress. The kernel's figure. */
#define TCP_SOCKET_TIMEOUT (50 * SECOND)

#define TCP_SCRATCH_SIZE (64U * 1024)

struct tcp_ni {
    struct lnet_ni base;
    struct tcp_options options;
    uint64_t incarnation;
    struct tcp_acceptor acceptor;
};

/*
 * Its sockets are in an epoll set of its own, so that a busy worker polls them all in one call,
 * and learns of a close that is still queued behind data.
 */
struct tcp_port {
    struct lnet_port base;
    int epoll;
    bool stopped;
    ev_io watcher;
    struct poller poller;
    struct timer sweep;
    struct flush reap;
    struct cds_list_head watched; /* the links that have a deadline of any kind */
    struct cds_list_head closed;  /* connections, freed once no event can point at them */
    struct log_limit log_limit;

    /* Shared by its connections; neither holds anything between calls. */
    uint8_t input[TCP_SCRATCH_SIZE];
    uint8_t output[TCP_SCRATCH_SIZE];
};

static inline struct tcp_ni *tcp_ni_of(struct lnet_ni *ni)
{
    return CONTAINER_OF(ni, struct tcp_ni, base);
}

static inline struct tcp_port *tcp_port_of(struct lnet_port *port)
{
    return CONTAINER_OF(port, struct tcp_port, base);
}

/* What a kernel offers. */
static inline uint32_t tcp_ni_default_version(const struct tcp_ni *ni)
{
    return nid_is_large(&ni->base.nid) ? SOCKLND_V4 : SOCKLND_V3;
}

static inline bool tcp_ni_speaks(const struct tcp_ni *ni, uint32_t version)
{
    return version == SOCKLND_V4 || !nid_is_large(&ni->base.nid);
}

/* A source port proves something only where listening takes the same right. */
static inline bool tcp_ni_is_privileged(const struct tcp_ni *ni)
{
    return ni->options.port <= TCP_PRIVILEGED_PORT_MAX;
}

/* Writes our hello, and returns its size. */
size_t tcp_ni_hello(const struct tcp_ni *ni, const struct nid *peer, uint32_t version,
                    uint32_t type, uint8_t *bytes);

int tcp_port_create(struct lnet_ni *ni, struct lnet_worker *owner, struct error *error);
void tcp_port_stop(struct lnet_port *base);
void tcp_port_destroy(struct tcp_port *port);

/* epoll_ctl() on the port's set. */
struct tcp_connection;
int tcp_port_control(struct tcp_port *port, int operation, struct tcp_connection *connection,
                     uint32_t events);
