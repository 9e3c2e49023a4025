/*
 * The file of recent peers. A kernel that does not hear of our restart goes on sending to our old
 * epoch, so on start we shake hands with those that we had links to.
 */
#pragma once

#include "lnet/node.h"

struct recent_peers {
    struct lnet_node *node; /* NULL if no state is kept */
    const char *directory;
    struct timer save;
    struct log_limit log_limit;
};

/* Greets those in the directory's file, and keeps the file current. A damaged one is ignored. */
void recent_peers_open(struct recent_peers *recent, struct lnet_node *node, const char *directory);

/* Saves what has changed, before the node closes its links. Also safe on a zeroed one. */
void recent_peers_close(struct recent_peers *recent);
