/* One run of the selection, for select.c and explain.c. */
#pragma once

#include "lnet/peer/select.h"

/* Lower is better, field by field. */
struct path_cost {
    unsigned penalty;
    uint64_t priority;
    int lnd; /* the negative of the LND's rank */
    uint64_t distance;
    /* Of a route's first hop. */
    unsigned gateway_penalty;
    unsigned gateway_distance; /* 1 across rails, and 2 more on another network than the route's */
};

struct search {
    const struct lnet_node *node;
    struct lnet_path_constraints constraints;
    bool ignores_health;
    uint64_t preferred_priority; /* of the path that find_preferred() found, or UINT64_MAX */
    struct path_cost best;
    bool routed; /* there was no direct path */
    bool has_one_source;
    struct lnet_selection *selection;

    /* Optional. A candidate that was refused has its result, and no cost or path. */
    void (*observe)(const struct search *search, struct lnet_candidate candidate,
                    const struct path_cost *cost, const struct lnet_path *path);
};

struct search lnet_search_begin(const struct lnet_node *node,
                                struct lnet_path_constraints constraints,
                                struct lnet_selection *selection);

/* Searches as for a message that names the peer NI. */
void lnet_search_for_message(struct search *search, const struct lnet_peer_ni *named);
