/* What the soak does to its cluster. Disruptions overlap, but a victim has one at a time. */
#pragma once

#include "fault.h"

enum disruption_kind {
    DISRUPTION_DAEMON_KILL,
    DISRUPTION_DAEMON_TERM,
    DISRUPTION_CLIENT_KILL,
    DISRUPTION_CLIENT_STOP,
    DISRUPTION_NET_DEL,
    DISRUPTION_CONN_CLOSE,
    DISRUPTION_KINDS,
};

struct victim {
    unsigned index;                           /* of the node or client */
    const struct disruption_type *disruption; /* NULL if it has none */
    int64_t until;
    enum interface deleted;
};

struct disruptions {
    struct cluster *cluster;
    struct victim nodes[NODES];
    struct victim clients[CLIENTS];
    uint64_t counts[DISRUPTION_KINDS];
    int64_t next_at;
    struct faults faults;
};

void disruptions_init(struct disruptions *disruptions, struct cluster *cluster);
const char *disruption_name(enum disruption_kind kind);

/* Ends the disruptions that are due, waits for the clients' next beat, and may begin one. */
void disruptions_step(struct disruptions *disruptions);

void disruptions_end_all(struct disruptions *disruptions);
