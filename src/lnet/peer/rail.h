/*
 * A rail pairs our nth interface on a network with a peer's nth, so 32 at each end make 32
 * connections and not 1,024.
 */
#pragma once

#include "lnet/peer/select.h"

/* One of several interfaces on a network. */
struct rail_index {
    unsigned index;
    unsigned count;
};

/* The NIs that reach a NID with no router between. */
struct local_nis {
    struct rail_index rail;
    struct lnet_ni *nis[LNET_NIS_MAX];
};

struct rail_index lnet_rail_index_of(const struct lnet_peer_ni *peer_ni);
void lnet_rail_find_local_nis(const struct lnet_node *node, const struct nid *nid,
                              struct local_nis *found);
bool lnet_rail_is_shared(struct rail_index local, struct rail_index remote);

typedef void lnet_rail_visitor(struct lnet_ni *ni, struct lnet_peer_ni *peer_ni, void *context);

/* Visits the paths to the peer on that network whose two ends lie on one rail. */
void lnet_rail_for_each(const struct lnet_node *node, struct lnet_peer *peer, net_id net,
                        lnet_rail_visitor *visit, void *context);
