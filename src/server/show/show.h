/* What the commands that show the node share. */
#pragma once

#include "lnet/census.h"
#include "server/control.h"

/* What a `show` command is to show. */
struct view {
    const struct lnet_node *node;
    struct lnet_census census;
    int verbose;
    bool has_net;
    bool has_nid;
    net_id net;
    struct nid nid;
};

static inline bool view_includes_net(const struct view *view, net_id net)
{
    return !view->has_net || view->net == net;
}

/* Each returns what stands under its command's key, with lnetctl's names. NULL without memory. */
json_t *show_nets(const struct view *view);
json_t *show_statistics(const struct view *view);
json_t *show_peers(const struct view *view);
json_t *show_routes(const struct view *view);
json_t *show_rules(const struct view *view);
json_t *show_connections(const struct view *view);

/* Adds the counters that an interface has at this level of detail, local or remote. */
void show_traffic(json_t *interface, const struct lnet_traffic *traffic, int verbose);
