/* What the soak and its clients share, in a mapped file. The counts outlive a killed client. */
#pragma once

#include <efalnet.h>

#include <stdatomic.h>
#include <stdbool.h>

#define NODES 4U
#define STEADY 0U          /* it is never killed, and routes between the last node and the others */
#define ROUTED (NODES - 1) /* all its interfaces are on tcp1 */
#define CLIENTS (2 * NODES) /* client i uses node i % NODES */
#define INTERFACES 4U       /* of a node: two on TCP and two on EFA */

/* All clients send at multiples of this on the monotonic clock, so the daemons sleep between. */
#define BEAT_MS 50

enum tally {
    TALLY_STARTED, /* PUTs, GETs and entries, each of which then counts as one of the next four */
    TALLY_SUCCEEDED,
    TALLY_FAILED,
    TALLY_UNLINKED,  /* an entry that ended unused */
    TALLY_SHUT_DOWN, /* with its daemon; after SIGKILL, libefalnet makes these events up */

    TALLY_TIMED_OUT,
    TALLY_CANCELED,
    TALLY_OVER_EFA, /* PUTs and GETs that were answered */
    TALLY_OVER_TCP,
    TALLY_ROUTED,
    TALLY_BYTES, /* that arrived and were compared */
    TALLY_KINDS,
};

struct board_client {
    _Atomic uint64_t tallies[TALLY_KINDS];
    _Atomic unsigned rested; /* the last `rest` at which it was connected, with nothing open */
};

struct board {
    struct efalnet_nid nids[NODES][INTERFACES];
    struct efalnet_nid gateway;    /* the steady node on tcp1 */
    _Atomic unsigned lives[NODES]; /* odd from before a daemon's kill until the next is ready */
    _Atomic unsigned rest;         /* unless 0, clients end what they have and start nothing */
    _Atomic bool over;
    _Atomic size_t heap_bytes; /* of the steady daemon; 0 asks for a new figure */
    struct board_client clients[CLIENTS];
};

/* A router refuses what comes to one of its interfaces for another network's. */
static inline struct efalnet_nid board_target(const struct board *board, unsigned from, unsigned to,
                                              unsigned interface)
{
    return from == ROUTED && to == STEADY ? board->gateway : board->nids[to][interface];
}
