/* LNet over EFA, as the kernel's kefalnd speaks it. */
#pragma once

#include "lnd/efa/frame.h"
#include "lnet/core/node.h"

extern const struct lnet_lnd efa_lnd;

/* Where the NI takes handshakes. */
static inline struct efa_address efa_ni_address(const struct lnet_ni *ni)
{
    return efa_metadata_decode(ni->metadata, false);
}

struct efa_options {
    /* For a small NID, the host's IPv4 address in network order. NULL makes a large NID. */
    const uint8_t *host_address;
    uint8_t software_index; /* stands for the PCI address of a software device */
};

/* Opens the device that `options` names, and adds it to the node. -ENODEV: not there, for now. */
int efa_ni_open(struct lnet_node *node, const struct lnet_ni_options *options,
                const struct efa_options *efa_options, struct lnet_ni **opened,
                struct error *error);
