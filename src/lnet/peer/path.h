/*
 * The RCU peer table: for each known NID, the paths that a message should take now. The control
 * thread works them out and publishes them whole; workers only read.
 */
#pragma once

#include "lnet/core/node.h"

#define LNET_PATHS_MAX 128U

struct lnet_path {
    struct lnet_ni_queue *queue;
    struct nid destination;
    struct nid source;
    struct nid hop; /* the destination, or a gateway */
    uint64_t responder_mark;
    uint32_t load_index; /* in a worker's `path_loads` */
    uint8_t hop_slot;    /* the hop's nid_slot() */
    bool is_fallback;    /* see `fallback_key` in struct lnet_lnd */
};

static inline bool lnet_path_is_direct(const struct lnet_path *path)
{
    return nid_equal(&path->hop, &path->destination);
}

/* Equally good paths. With none, the control thread is asked. */
struct lnet_paths {
    struct rcu_callback grace;
    struct nid primary;
    bool single_rail; /* the node is known not to be multi-rail */
    bool impaired;    /* the NID is down or unhealthy, and its node has others */
    uint32_t count;   /* of the first paths, which our own messages may take */
    /* Of all paths. A forwarded message keeps its source NID, so it may leave by any of our NIs. */
    uint32_t forward_count;
    struct lnet_path path[];
};

struct lnet_table_entry {
    struct rcu_table_node node;
    struct nid nid;
    _Atomic bool looked_up;             /* since the control thread last looked for unused peers */
    struct lnet_paths *_Atomic to_nid;  /* that end at this very NID */
    struct lnet_paths *_Atomic to_node; /* to any NID of its node; NULL until it is discovered */
};

struct lnet_table_entry *lnet_table_find(const struct lnet_node *node, const struct nid *nid);

/* The same for a message's source or target, which keeps that peer from being forgotten. */
struct lnet_table_entry *lnet_table_use(const struct lnet_node *node, const struct nid *nid);

/* The primary NID of the node that has `nid`, which is `nid` itself unless we know better. */
struct nid lnet_primary_nid(const struct lnet_node *node, const struct nid *nid);

struct lnet_path lnet_path_make(struct lnet_ni *ni, const struct nid *destination,
                                const struct nid *hop);

/* Whether the NI can send to the NID with no router between. */
bool lnet_ni_reaches(const struct lnet_ni *ni, const struct nid *nid);

/* The first NI that can, up or not; or NULL. */
const struct lnet_ni *lnet_first_ni_reaching(const struct lnet_node *node, const struct nid *nid);
