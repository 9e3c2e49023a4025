/* Choosing among the paths to a peer, on the control thread. */
#pragma once

#include "lnet/peer/path.h"

struct lnet_peer;
struct lnet_peer_ni;
struct lnet_route;

struct lnet_selection {
    uint32_t count;
    uint32_t other_sources; /* equally good paths from other NIs, which follow those `count` */
    int why_none;
    unsigned health;                  /* of the paths' first hop */
    const struct lnet_lnd *preferred; /* what a fall-back stands in for, or NULL */
    struct lnet_path path[LNET_PATHS_MAX];
};

/* What one message asks of its path. Zeros ask nothing. */
struct lnet_path_constraints {
    const struct lnet_ni *source;
    const struct lnet_dmabuf *dmabuf;
    const struct lnet_message *failed; /* not the path on which this has just failed */
};

void lnet_select_to_nid(const struct lnet_node *node, const struct lnet_peer_ni *peer_ni,
                        struct lnet_path_constraints constraints, struct lnet_selection *selection);
void lnet_select_to_node(const struct lnet_node *node, const struct lnet_peer *peer,
                         struct lnet_path_constraints constraints,
                         struct lnet_selection *selection);

/* Whether an interface or a route leads to the NID, up or not. */
bool lnet_select_has_network(const struct lnet_node *node, const struct nid *nid);

/* Whether a message may go to any of the peer's NIDs, and not only to the one that it names. */
bool lnet_select_knows_nids(const struct lnet_peer *peer);

/* Why a path carries traffic, or does not. */
enum lnet_path_result {
    LNET_PATH_TAKEN,
    LNET_PATH_NO_NETWORK, /* no interface and no route leads to the NID */
    LNET_PATH_NOT_MULTI_RAIL,
    LNET_PATH_INTERFACE_DOWN,
    LNET_PATH_FALLBACK_FORBIDDEN,
    LNET_PATH_PEER_DOWN,
    LNET_PATH_LESS_HEALTHY,
    LNET_PATH_LOWER_PRIORITY,
    LNET_PATH_LOWER_RANK,
    LNET_PATH_ACROSS_RAILS,
    LNET_PATH_OTHER_SOURCE,
    LNET_PATH_SURPLUS, /* beyond LNET_PATHS_MAX */
    LNET_PATH_NOT_DIRECT,
    LNET_PATH_NO_GATEWAY, /* no interface that is up reaches it */
    LNET_PATH_ROUTE_DOWN,
    LNET_PATH_MORE_HOPS,
    LNET_PATH_OTHER_NETWORK, /* than the one on which the route names its gateway */
    LNET_PATH_RESULTS,
};

struct lnet_candidate {
    const struct lnet_ni *ni; /* NULL if none would do */
    const struct nid *destination;
    const struct lnet_route *route; /* NULL for a direct path */
    int health;                     /* -1 where it does not count */
    int64_t priority;               /* of a UDSP or the route; -1 without one */
    bool is_fallback;
    const struct lnet_lnd *preferred; /* the LND that outranks it, if the result is about rank */
    enum lnet_path_result result;
};

typedef void lnet_candidate_visitor(const struct lnet_candidate *candidate, void *context);

/* Visits every path that a message to the NID could take now. It need not be a peer's. */
void lnet_select_explain(const struct lnet_node *node, const struct nid *nid,
                         lnet_candidate_visitor *visit, void *context);
