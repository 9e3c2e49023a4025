/* socklnd: LNet over TCP. See docs/reference/tcp.md. */
#pragma once

#include "lnd/tcp/host.h"
#include "lnet/core/node.h"

struct tcp_options {
    uint16_t port; /* on which we listen, and which we dial */
    bool accept_unprivileged;
    struct tcp_address address;
};

/* Listens on the address and adds the interface to the node. On the control thread. */
int tcp_ni_open(struct lnet_node *node, const struct lnet_ni_options *options,
                const struct tcp_options *tcp_options, struct lnet_ni **ni, struct error *error);
