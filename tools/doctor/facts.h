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

/* One of the peer's EFA interfaces. */
struct rail_facts {
    struct nid remote;
    const struct interface_facts *local; /* NULL if none works on its network */
    int ping_status;
    int read_status;
    enum stage stage; /* once both have ended */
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
};
