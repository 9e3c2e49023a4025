/* Two whole nodes on the fabric, and perhaps a router, stepped by one thread on a clock of its own.
 */
#pragma once

#include "lnet/core/node.h"

#include <sys/un.h>

#define RIG_WORKERS_MAX 2U

enum end {
    INITIATOR,
    TARGET,
    ENDS,
    ROUTER = ENDS, /* only in a routed rig */
    NODES
};

/* What a worker's clients have done since its last loop iteration. */
struct wakeup {
    bool commands;
    bool socket;
};

struct rig_node {
    struct lnet_node *node;
    struct lnet_ni *ni;
    struct sockaddr_un address;
    unsigned client_count;
    struct wakeup wakeups[RIG_WORKERS_MAX + 2];
};

extern struct rig_node rig_nodes[NODES];

enum rig_kind {
    RIG_EFA,
    RIG_ROUTED, /* on EFA too */
    RIG_O2IB,   /* on the software RC device, in place of the fabric */
};

/* The sockets are made in the working directory. */
void rig_open(unsigned workers, enum rig_kind kind);

/* The NID of either node's peer with that number, from 1. Except in RIG_EFA, it is the target. */
struct nid rig_peer(uint32_t number);

/* Moves the fabric, and runs each worker that has work. Returns whether any had. */
bool rig_step(void);

/* Lets time pass, and runs every worker until none has work. */
void rig_rest(nanos time);

/* The loop iterations of this end, or of none for NODES, run inside the function
 * counted_iteration(). */
void rig_count(enum end end);

/* A worker's iterations lie between two stores to its byte here, which a trace of memory shows. */
extern volatile uint8_t rig_marks[NODES][RIG_WORKERS_MAX + 2];
