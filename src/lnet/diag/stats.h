/* The control thread's access to the workers' counters: a copy to show, and a reset. */
#pragma once

#include "lnet/core/node.h"

struct lnd_peer_stats {
    struct nid peer;
    const struct lnet_ni *ni;
    struct lnet_traffic traffic;
    uint32_t in_flight;
    uint32_t most_in_flight;
    uint32_t backlog;
    uint32_t held;
    uint32_t forwarding; /* messages that have it as their next hop */
    uint32_t router_waiting;
    bool uses_gateway; /* it has sent us a message to forward */
};

struct lnet_connection_record {
    struct nid peer;
    const struct lnet_ni *ni;
    unsigned worker;
    struct lnet_connection_info info;
};

struct lnet_stats {
    uint64_t counters[LNET_COUNTERS];
    uint64_t messages;
    uint64_t most_messages;
    uint64_t operations;
    struct lnet_timings timings;
    struct lnet_forward_counters forwarding;
    size_t router_used;
    struct lnet_traffic traffic[LNET_NIS_MAX]; /* by NI, with that of LND peers that are gone */
    struct lnd_peer_stats *lnd_peers;          /* sorted by peer */
    size_t lnd_peer_count;
    struct lnet_connection_record *connections; /* likewise */
    size_t connection_count;
};

/* Returns 0 or -ENOMEM. Free it either way. */
int lnet_stats_take(struct lnet_node *node, struct lnet_stats *stats);
void lnet_stats_free(struct lnet_stats *stats);

/* The same without the records of LND peers and connections, so with nothing to fail or to free. */
void lnet_stats_take_totals(struct lnet_node *node, struct lnet_stats *stats);

/* The first of the LND peers for a NID, which follow each other. NULL if there is none. */
const struct lnd_peer_stats *lnet_stats_for_nid(const struct lnet_stats *stats,
                                                const struct nid *peer, size_t *count);

/* Zeroes the counters and timings of every worker, LND peer and connection. */
void lnet_node_reset_counters(struct lnet_node *node);
