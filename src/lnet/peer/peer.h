/*
 * What the control thread knows of other nodes: their interfaces, the health of the paths to them,
 * and the routes and rules that choose among those. Workers include only path.h and route.h.
 */
#pragma once

#include "lnet/peer/route.h"
#include "lnet/peer/select.h"
#include "wire/nid_pattern.h"

#define LNET_HEALTH_MAX 1000U

/* After a failure, these rank other paths above the failed one, but below the healthy ones. */
#define LNET_HEALTH_ACROSS_RAILS 1U
#define LNET_HEALTH_UNTRIED_RAIL 2U

#define LNET_NO_PRIORITY (UINT64_C(1) << 32) /* it ranks below every rule's */

struct lnet_peer {
    struct cds_list_head node;
    struct cds_list_head nis; /* in the peer's own order */
    struct nid primary;
    bool configured; /* its list of NIDs is the operator's */
    bool locked;     /* only shown; see struct config_peer */
    bool discovered;
    bool multi_rail;
    bool takes_pushes;
    bool discovery_done; /* messages to it no longer wait for discovery */
    bool fell_back;
    bool fallback_cause_is_open; /* its log line could not say why yet */
    bool has_pinged;
    bool unaware_of_stop; /* it routes through us, and may not know that routing stops */
    bool idle;            /* the last look for unused peers found it so */
    uint32_t pushed;      /* the last lnet_pinger_version() that it has acknowledged */
    nanos next_rail_probe;
    struct lnet_paths *paths;
    struct cds_list_head stale_node;
};

/* Counts the NIDs that a user, or a sender through this router, has named and that are silent. */
struct lnet_peer_quota {
    struct cds_list_head node;
    struct nid sender; /* the any-NID for a user */
    uint32_t user;
    uint32_t unanswered;
};

struct lnet_peer_ni {
    struct lnet_table_entry entry;
    struct lnet_peer *peer;
    struct cds_list_head peer_node;
    uint64_t lnd_peers;   /* a bit for each local NI with an LND peer for it */
    uint64_t established; /* of those, the ones that have not failed since their handshake */
    struct lnet_peer_quota *quota; /* that it counts against, or NULL */
    /* It failed before its node's other paths were known. Its health is lowered once they are:
     * to do so at once would cost recovery pings for every NID that has never answered. */
    bool failed_undiscovered;
    bool reported_down;
    bool is_gateway;
    bool pinging; /* a discovery ping is out to it */
    bool pushing; /* a push is */
    nanos hold_until;
    struct cds_list_head requests; /* that wait for that ping */
    struct cds_list_head holding_node;
    struct cds_list_head unhealthy_paths;
    struct rcu_callback grace;
};

/* A path that is not in full health. Healthy paths have no record. */
struct lnet_path_health {
    struct cds_list_head peer_ni_node;
    struct cds_list_head node;
    struct lnet_ni *ni;
    struct lnet_peer_ni *peer_ni;
    unsigned health;
    unsigned ping_count;            /* unanswered, since the peer was last heard from */
    unsigned answers_with_failures; /* pings in a row, during each of which the path failed */
    bool failed_since_ping;
    bool inferred;       /* it has not failed itself, but another rail to the peer has */
    bool counted_for_ni; /* see lnet_ni_health_take_failure() */
    nanos pinged_at;
    nanos next_ping; /* NEVER while one is out */
};

struct lnet_route {
    struct cds_list_head node;
    net_id net;
    struct nid gateway;
    int hops; /* -1 if not given */
    uint32_t priority;
    bool alive;
    bool tried_other_rail; /* after a ping that failed */
    bool single_hop;       /* its gateway is itself on that network */
    struct nid pinged;     /* the NID of the gateway that the last check went to */
    nanos next_check;      /* NEVER while one is out */
};

/* A user-defined selection policy. It covers the paths that match each pattern that is set. */
struct lnet_udsp {
    struct cds_list_head node;
    struct nid_pattern source;
    struct nid_pattern destination;
    uint32_t priority;
};

struct lnet_expected_net {
    net_id net;
    const struct lnet_lnd *lnd;
};

struct lnet_peers {
    struct lnet_node *node;
    struct cds_list_head all;
    unsigned peer_ni_count;
    struct cds_list_head quotas;
    struct cds_list_head holding;
    struct cds_list_head stale; /* peers that `publish` is to publish */
    struct flush publish;
    struct cds_list_head unhealthy_paths;
    /* Changed while the workers pause, as they read `net` and `gateway`. */
    struct cds_list_head routes;
    struct cds_list_head udsps;
    struct lnet_expected_net expected_nets[LNET_NIS_MAX];
    unsigned expected_net_count;
    struct log_limit log_limit;
    /* Optional. It fires within a second of an LND peer opening or closing. */
    struct timer *connection_watcher;
    struct timer expiry;
    struct timer hold_sweep;
    struct timer recovery;
    struct timer gateway_check;
    struct timer republish;
};

static inline const struct nid *lnet_peer_ni_nid(const struct lnet_peer_ni *peer_ni)
{
    return &peer_ni->entry.nid;
}

static inline bool lnet_peer_has_several_nis(const struct lnet_peer *peer)
{
    return peer->nis.next != peer->nis.prev;
}

/* peer.c */

int lnet_peers_create(struct lnet_node *node, struct error *error);
void lnet_peers_destroy(struct lnet_node *node);

struct lnet_peer_ni *lnet_peer_ni_find(const struct lnet_node *node, const struct nid *nid);

/* Finds it, or makes it as a peer of its own. NULL at the limit, or without memory. */
struct lnet_peer_ni *lnet_peer_ni_get(struct lnet_node *node, const struct nid *nid);

/* The same for a message's target, but makes none on a network that we cannot reach. */
struct lnet_peer_ni *lnet_peer_ni_get_target(struct lnet_node *node, const struct nid *nid);

/* Forgets unused peers until a new one's NIDs would fit. The caller holds no pointer to any. */
void lnet_peers_make_room(struct lnet_node *node);

/* Makes these the peer's NIDs, taking them from other peers. Publish the peer afterwards. */
void lnet_peer_set_nids(struct lnet_node *node, struct lnet_peer *peer, const struct nid *nids,
                        size_t count);

/* A peer that the operator has described. The first NID is the primary. */
int lnet_peer_configure(struct lnet_node *node, const struct nid *nids, size_t count,
                        bool multi_rail, struct error *error);

/* Forgets it, configured or not. A gateway, or a NID that is being pinged, stays on its own. */
void lnet_peer_remove(struct lnet_node *node, struct lnet_peer *peer);

void lnet_peer_ni_set_connected(struct lnet_ni *ni, const struct nid *nid, bool open);
void lnet_peers_interfaces_changed(struct lnet_node *node, bool new_interface);

/* quota.c */

/* Makes a target known, at its sender's or user's expense. Returns 0, -EDQUOT or -ENOMEM. */
int lnet_peer_quota_admit(struct lnet_node *node, const struct nid *target,
                          const struct nid *sender, uint32_t user);

/* The NID has answered, or is being forgotten. */
void lnet_peer_quota_release(struct lnet_peer_ni *peer_ni);

/* publish.c */

/* Lets workers see the peer as it is now. */
void lnet_peer_publish(struct lnet_node *node, struct lnet_peer *peer);
void lnet_peers_publish(struct lnet_node *node);
void lnet_publish_init(struct lnet_peers *peers);

/* Once, at the end of the loop iteration. With many rails, one stall brings many reports. */
void lnet_peer_publish_soon(struct lnet_node *node, struct lnet_peer *peer);

/* For a peer whose NIDs have all left it. */
void lnet_peer_unpublish(struct lnet_peer *peer);

/* The configured networks. A fall-back can stand in for one that has no NI yet. */
void lnet_expect_nets(struct lnet_node *node, const struct lnet_expected_net *nets, size_t count);

/* udsp.c */

/* Replaces the rules. A failure changes nothing. */
int lnet_udsps_set(struct lnet_node *node, const struct lnet_udsp *rules, size_t count,
                   struct error *error);

/* Of the path between those two. The lowest is the best. */
uint64_t lnet_udsps_priority(const struct lnet_node *node, const struct nid *local,
                             const struct nid *remote);

void lnet_udsps_destroy(struct lnet_peers *peers);

/* discovery.c */

void lnet_discovery_init(struct lnet_peers *peers);

/* Starts to discover the target if need be. Returns whether the request was kept until then. */
bool lnet_discovery_hold(struct lnet_node *node, const struct nid *target,
                         struct lnet_message *request);

/* Pings the NID in the background, which also connects to it. */
void lnet_discovery_start(struct lnet_node *node, const struct nid *nid);

/*
 * Pings an undiscovered NID's node on another network, if its LND knows of one. The NID's own
 * network may be blocked, and only discovery can find a path round it.
 */
bool lnet_discovery_ask_host(struct lnet_node *node, const struct lnet_peer_ni *peer_ni);

/* The setting has been turned on or off. */
void lnet_discovery_switched(struct lnet_node *node);

/* The peer has restarted, so ping it and push to it again. */
void lnet_discovery_renew(struct lnet_node *node, struct lnet_peer_ni *peer_ni);

/* Merges the answer to a ping that was sent for another purpose. */
void lnet_discovery_take_answer(struct lnet_node *node, const struct nid *source,
                                const struct ping *ping);

/* `ping` is NULL if the push could not be read. */
void lnet_discovery_take_push(struct lnet_node *node, const struct nid *source,
                              const struct ping *ping);

/* Pushes to the peer, if it takes pushes and has not had our latest. */
void lnet_discovery_update(struct lnet_node *node, struct lnet_peer *peer);

/* health.c */

void lnet_health_init(struct lnet_peers *peers);
unsigned lnet_health_of(const struct lnet_ni *ni, const struct lnet_peer_ni *peer_ni);

/* The path has failed or stalled. The other rails of its network are then tested too. */
void lnet_health_take_failure(struct lnet_ni *ni, struct lnet_peer_ni *peer_ni);
void lnet_health_take_handshake(struct lnet_ni *ni, struct lnet_peer_ni *peer_ni);

/* The peer says that this NI is up or down. One that is down is pinged. Publish it afterwards. */
void lnet_health_take_status(struct lnet_node *node, struct lnet_peer_ni *peer_ni, bool up);

/* The peer has been heard from, so ping its unhealthy paths soon. NULL stands for every peer. */
void lnet_health_schedule_recovery(struct lnet_node *node, const struct lnet_peer_ni *peer_ni);
void lnet_health_forget(struct lnet_peer_ni *peer_ni);

/* Restores the health of an NI's paths, or with NULL of all. */
void lnet_health_clear(struct lnet_node *node, const struct lnet_ni *ni);

/* For an operator. Sets that of every direct path to the peer NI. Returns 0 or -ENOMEM. */
int lnet_health_set(struct lnet_node *node, struct lnet_peer_ni *peer_ni, unsigned health);

/* ni_health.c */

/* For an operator. At 0, peers are told that the NI is down. */
void lnet_ni_health_set(struct lnet_ni *ni, unsigned health);

/* Returns whether the failure counts against the NI, which it does if another reaches the peer. */
bool lnet_ni_health_take_failure(struct lnet_ni *ni, const struct lnet_peer *peer);

/* A peer has answered through the NI. */
void lnet_ni_health_restore(struct lnet_ni *ni);

/* The same without a cause. The caller publishes the peers. */
void lnet_ni_health_clear(struct lnet_ni *ni);

/* route.c */

void lnet_routes_init(struct lnet_peers *peers);
void lnet_routes_destroy(struct lnet_peers *peers);

/* Replaces the routes; those that stay keep their state. A failure changes nothing. */
int lnet_routes_set(struct lnet_node *node, const struct lnet_route *routes, size_t count,
                    struct error *error);

/* The paths to a gateway have changed, and with them those to the peers behind it. */
void lnet_routes_republish_soon(struct lnet_node *node);

/* Checks it now, if it is a gateway that we take to be alive. With NULL, every gateway. */
void lnet_routes_probe_gateway(struct lnet_node *node, const struct lnet_peer_ni *peer_ni);

/* Updates the routes through a peer from the ping data that it has pushed. */
void lnet_routes_take_push(struct lnet_node *node, const struct lnet_peer *peer,
                           const struct ping *ping);
