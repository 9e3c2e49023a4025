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
    struct timer load; /* while the file is slow to read */
    struct timer save;
};

/* Pings the peers in the directory's file, and keeps the file current. A bad file is ignored. */
void recent_peers_open(struct recent_peers *recent, struct lnet_node *node,
                       struct state_directory directory);

/* Begins the last save, before the node closes its connections. Safe on a zeroed one. */
void recent_peers_stop(struct recent_peers *recent);

/* Waits a short while for that save. Safe on a zeroed one. */
void recent_peers_close(struct recent_peers *recent);
