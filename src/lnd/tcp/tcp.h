/* socklnd: LNet over TCP. See docs/reference/tcp.md. */
#pragma once

#include "base/netif.h"
#include "lnet/msg/lifetime.h"

extern const struct lnet_lnd tcp_lnd;

enum tcp_tunable {
    TCP_CONNS_PER_PEER,
    TCP_TIMEOUT,
    TCP_TOS,
};

enum tcp_setting {
    TCP_ACCEPT_PORT,
    TCP_ACCEPT,
    TCP_FALLBACK,
};

struct tcp_options {
    uint16_t port; /* on which we listen, and to which we connect */
    bool accept_unprivileged;
    struct netif_address address;
};

struct nid tcp_nid_of(net_id net, const struct netif_address *address);

/* Listens on the address and adds the interface to the node. On the control thread. */
int tcp_ni_open(struct lnet_node *node, const struct lnet_ni_options *options,
                const struct tcp_options *tcp_options, struct lnet_ni **ni, struct error *error);
