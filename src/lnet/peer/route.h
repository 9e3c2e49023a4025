/* What workers may ask about the routes, which change only while they pause. */
#pragma once

#include "lnet/peer/path.h"

/* Whether there is a route to that network, alive or not. */
bool lnet_routes_lead_to(const struct lnet_node *node, net_id net);

/* Likewise, with the neighbour as the gateway or, with `or_its_net`, any on its network. */
bool lnet_routes_lead_through(const struct lnet_node *node, net_id net, struct lnd_peer *neighbour,
                              bool or_its_net);
