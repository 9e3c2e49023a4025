/* Choosing among the paths to a peer, on the control thread. */
#pragma once

#include "lnet/path.h"

struct lnet_peer;
struct lnet_peer_ni;

struct lnet_selection {
    uint32_t count;
    int why_none;
    struct lnet_path path[LNET_PATHS_MAX];
};

/* What one message asks of its path. Zeros ask nothing. */
struct lnet_demands {
    const struct lnet_ni *source;
    const struct lnet_message *failed; /* not the path on which this has just failed */
};

void lnet_select_to_nid(const struct lnet_node *node, const struct lnet_peer_ni *peer_ni,
                        struct lnet_demands demands, struct lnet_selection *selection);
void lnet_select_to_node(const struct lnet_node *node, const struct lnet_peer *peer,
                         struct lnet_demands demands, struct lnet_selection *selection);
