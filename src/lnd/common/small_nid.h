/* The /16 rule, by which the daemon finds the host of a small EFA NID and the tools check it. */
#pragma once

#include "wire/nid.h"

static inline bool nid_is_ipv4_on_tcp0(const struct nid *nid)
{
    return nid_net(nid) == net_make(NET_TYPE_TCP, 0) && !nid_is_large(nid);
}

/* Where a node with the TCP NID `own` looks for the host of a small NID. */
static inline struct nid small_nid_host(const struct nid *own, const struct nid *small)
{
    struct nid host = *own;

    memcpy(host.address + 2, small->address, 2);
    return host;
}
