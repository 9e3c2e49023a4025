/* What the doctor has found out about a peer. */
#pragma once

#include "lnd/common/facts.h"

#define RAILS_MAX 32U

/* The state of our connection to a NID. */
enum stage {
    STAGE_NONE,
    STAGE_PROBE,
    STAGE_REQUEST,
    STAGE_ACTIVE,
};

/* One of the peer's interfaces other than its host's. Only EFA has READs and stages. */
struct rail_facts {
    struct nid remote;
    const struct interface_facts *local; /* NULL if none works on its network */
    int ping_status;
    int read_status;
    enum stage stage;     /* once both have ended */
    bool another_answers; /* on its network, or on any TCP network for a rail on TCP */
};

struct peer_facts {
    struct nid asked;
    struct outcome sink;                 /* the memory that the daemon's pings need */
    struct nid host;                     /* its TCP NID, or zeros if that is unknown */
    bool host_is_guessed;                /* from a small NID, by the /16 rule */
    const struct interface_facts *local; /* NULL if none works on the host's network */
    int connect_status;
    int ping_status;
    struct ping ping;
    struct rail_facts rails[RAILS_MAX];
    unsigned rail_count;

    /* On a router. */
    uint64_t forwarded; /* to it */
    bool uses_gateway;  /* it has sent us a message to forward */
};

#define GATEWAYS_MAX 16U
#define SOURCES_MAX 8U

struct gateway_facts {
    struct nid nid;
    int hops; /* of its route; -1 if not given */
    bool route_is_up;
    int ping_status;
    struct ping ping;
};

/* One of our networks that has a working gateway, so that routed traffic may come from it. */
struct source_facts {
    struct nid local;
    int ping_status;  /* of the far node, from that NID */
    int route_status; /* of a route query, if the ping was answered */
};

/* The way to a NID that is on none of our networks. */
struct route_facts {
    struct nid asked;
    struct gateway_facts gateways[GATEWAYS_MAX];
    unsigned gateway_count;
    struct source_facts sources[SOURCES_MAX];
    unsigned source_count;
};

static inline bool interface_reaches(const struct interface_facts *interface, const struct nid *nid)
{
    return interface->net == nid_net(nid) &&
           (interface_is_efa(interface) || nid_is_large(&interface->nid) == nid_is_large(nid));
}

/* NULL if the node does not list the NID. */
static inline const struct ping_interface *ping_find_nid(const struct ping *ping,
                                                         const struct nid *nid)
{
    for (uint32_t i = 0; i < ping->count; i++) {
        if (nid_equal(&ping->interfaces[i].nid, nid))
            return &ping->interfaces[i];
    }
    return NULL;
}

/* The node's first NI on the network that is up, or else its first there. NULL if it has none. */
static inline const struct ping_interface *ping_find_net(const struct ping *ping, net_id net)
{
    const struct ping_interface *found = NULL;

    for (uint32_t i = 0; i < ping->count; i++) {
        const struct ping_interface *interface = &ping->interfaces[i];

        if (nid_net(&interface->nid) == net && (!found || (interface->up && !found->up)))
            found = interface;
    }
    return found;
}

static inline bool gateway_forwards(const struct gateway_facts *gateway)
{
    return gateway->ping_status == 0 && !(gateway->ping.features & PING_ROUTING_DISABLED);
}
