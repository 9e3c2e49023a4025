/* Tells the node what the configuration says of other nodes: peers, routes and rules. */
#pragma once

#include "config/config.h"
#include "lnet/core/node.h"

/* Leaves alone what is the same in both. After a failure, the opposite change undoes the rest. */
int cluster_change(struct lnet_node *node, const struct config *from, const struct config *to,
                   struct error *error);
