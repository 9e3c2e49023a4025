/* What the soak does to its cluster. Mishaps overlap, but a victim has one at a time. */
#pragma once

#include "fault.h"

enum mishap_kind {
    MISHAP_DAEMON_KILL,
    MISHAP_DAEMON_TERM,
    MISHAP_CLIENT_KILL,
    MISHAP_CLIENT_STOP,
    MISHAP_NET_DEL,
    MISHAP_CONN_CLOSE,
    MISHAP_KINDS,
};

struct victim {
    unsigned index;                   /* of the node or client */
    const struct mishap_type *mishap; /* NULL if it has none */
    int64_t until;
    enum interface deleted;
};

struct mishaps {
    struct cluster *cluster;
    struct victim nodes[NODES];
    struct victim clients[CLIENTS];
    uint64_t counts[MISHAP_KINDS];
    int64_t next_at;
    struct faults faults;
};

void mishaps_init(struct mishaps *mishaps, struct cluster *cluster);
const char *mishap_name(enum mishap_kind kind);

/* Ends the mishaps that are due, waits for the clients' next beat, and may begin one. */
void mishaps_step(struct mishaps *mishaps);

void mishaps_end_all(struct mishaps *mishaps);
