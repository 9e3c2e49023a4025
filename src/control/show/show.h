/* What the commands that show the node share. */
#pragma once

#include "lnet/diag/stats.h"
#include "server/control.h"
#include "wire/nid_pattern.h"

#define VIEW_RANGES_MAX 64U

/* What a command is to show. */
struct view {
    const struct lnet_node *node;
    const struct server *server;
    struct lnet_stats stats;
    nanos now; /* when the command began */
    int verbose;
    bool has_net;
    net_id net;
    bool has_nid; /* the ranges are one NID */
    struct nid nid;
    size_t range_count;
    struct nid_pattern ranges[VIEW_RANGES_MAX];
    json_int_t hop; /* these three are -1 for any */
    json_int_t priority;
    json_int_t index;
};

struct listing;

/* Returns what a row of a control_list does. */
typedef json_t *listing_row(const struct listing *listing, size_t index);

/* A view for a list that can be long. Its call releases it. */
struct listing {
    struct control_list list;
    struct view view;
    listing_row *row;
    const struct lnet_ni *nis[LNET_NIS_MAX]; /* of the stats snapshot */
    unsigned ni_count;
    struct nid *primary_nids;
    size_t peer_count;
};

struct count {
    const char *key;
    uint64_t value;
};

/* view.c */

/* Fills in all but the stats snapshot. */
int view_read(struct view *view, struct control_call *call);
bool view_includes_net(const struct view *view, net_id net);
bool view_includes_nid(const struct view *view, const struct nid *nid);
bool view_is_own_nid(const struct view *view, const struct nid *nid); /* other than 0@lo */
struct lnet_traffic view_total_traffic(const struct view *view);
nanos view_uptime(const struct view *view);

uint64_t sum_of_types(const uint64_t by_type[LNET_TYPES]);

/* Returns the object. */
json_t *add_counts(json_t *object, const struct count *counts, size_t length);

/* listing.c. These return what a command is to. */

int listing_open(struct control_call *call, struct listing **opened);
int listing_take_stats(struct listing *listing, struct control_call *call);
int listing_take_peers(struct listing *listing, struct control_call *call);
int listing_reply(struct listing *listing, struct control_call *call, json_t *reply,
                  const char *key, size_t count, listing_row *row);

listing_row show_peer_row;
listing_row show_connection_row;
listing_row show_lnd_peer_row;

/* Each returns what stands under its command's key. NULL without memory. */
json_t *show_nets(const struct view *view);
json_t *show_statistics(const struct view *view);
json_t *show_routes(const struct view *view);
json_t *show_rules(const struct view *view);
json_t *show_paths(const struct view *view);
json_t *show_status(const struct view *view);
json_t *show_transfers(const struct view *view);
json_t *show_routing(const struct view *view);
json_t *show_router(const struct view *view);
json_t *show_traffic(const struct view *view); /* with no rows in "links" */

/* A cause's name in `status`, `top` and the metrics. */
const char *route_drop_name(enum lnet_route_drop cause);

/* Closes those that `conn show` lists. Returns what a command is to. */
int close_connections(struct control_call *call, const struct view *view);

/* lnetctl's `statistics`, `*_stats` and `udsp info` of an interface, local or remote. */
json_t *show_interface_statistics(const struct lnet_traffic *traffic);
void add_stats_by_type(json_t *interface, const struct lnet_traffic *traffic);
json_t *show_priorities(const struct lnet_node *node, const struct nid *nid, bool local);
