/*
 * The file of recent peers. A kernel that does not hear of our restart goes on sending to our old
 * epoch, so on start we handshake with the peers that we had connections to.
 */
#pragma once

#include "control/state_file.h"
#include "lnet/core/node.h"

struct recent_peers {
    struct lnet_node *node; /* NULL if no state is kept, or once stopped */
    struct state_file *file;
    json_t *content;   /* from when it has been read until its peers are pinged */
    struct timer load; /* while the file is slow to read */
    struct timer save;
};

/* Reads the directory's file, and keeps it current. A bad file is ignored. */
void recent_peers_open(struct recent_peers *recent, struct lnet_node *node,
                       struct state_directory directory);

/* The endpoints that the file gave the interfaces, or NULL. Valid until the peers are pinged. */
json_t *recent_peers_endpoints(const struct recent_peers *recent);

/* Pings the file's peers, once the interfaces are open. Safe on a zeroed one. */
void recent_peers_ping(struct recent_peers *recent);

/* Begins the last save, before the node closes its connections. Safe on a zeroed one. */
void recent_peers_stop(struct recent_peers *recent);

/* Waits a short while for that save. Safe on a zeroed one. */
void recent_peers_close(struct recent_peers *recent);
