/*
 * The file of recent peers. A kernel that does not hear of our restart goes on sending to our old
 * epoch, so on start we handshake with the peers that we had connections to.
 */
#pragma once

#include "lnet/core/node.h"

#include <jansson.h>
#include <pthread.h>

struct recent_peers {
    struct lnet_node *node; /* NULL if no state is kept */
    const char *directory;
    struct timer save;

    /* A thread does the writing, since callers and handshakes would wait for the disk too. */
    pthread_t writer;
    bool has_writer;
    _Atomic bool writing;
    json_t *content; /* the writer's, while it runs */
    int write_error; /* likewise; the last errno, so that each cause is logged once */
};

/* Pings the peers in the directory's file, and keeps the file current. A bad file is ignored. */
void recent_peers_open(struct recent_peers *recent, struct lnet_node *node, const char *directory);

/* Saves what has changed, before the node closes its connections. Also safe on a zeroed one. */
void recent_peers_close(struct recent_peers *recent);
