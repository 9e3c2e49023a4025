/*
 * An LNet node without threads, its NIs of every LND, and what must hold of it. The unit tests, the
 * simulation, the fuzzers and the counts all make their nodes here. It needs no Criterion.
 */
#pragma once

#include "lnet/core/node.h"
#include "lnet/peer/peer.h"

struct stack_ni {
    net_id net;            /* its type chooses the LND */
    const char *interface; /* on efa and o2ib, the device */
    struct lnet_tunables tunables;
    uint64_t workers; /* a bit for each; 0 is all */

    /* The host's IP address, in network order. On efa it makes a small NID, and NULL a large one.
     */
    const void *address;
    bool is_ipv6;
    uint16_t port;                 /* 0 is the LND's default */
    bool accept_unprivileged;      /* on tcp */
    bool requires_privileged_port; /* on o2ib */
};

/* Its clocks start at `now`. It has only 0@lo, and at least one worker. */
struct lnet_node *stack_create(struct lnet_settings settings, nanos now);

/* A new LND joins every kind of test by a case in stack_try_open(). stack_open() must succeed. */
int stack_try_open(struct lnet_node *node, struct stack_ni spec, struct lnet_ni **ni,
                   struct error *error);
struct lnet_ni *stack_open(struct lnet_node *node, struct stack_ni spec);

/* Makes this the node's only route. */
void stack_set_route(struct lnet_node *node, struct lnet_route route);

/* The bytes of router buffers that are in use. */
size_t stack_router_bytes(const struct lnet_node *node);

/* Whether only LND peers hold references to its NIs. */
bool stack_references_are_back(const struct lnet_node *node);

/*
 * Aborts unless every credit and slab is back, nothing is counted as waiting, and no peer is kept
 * for an LND peer that is gone.
 */
void stack_check_idle(const struct lnet_node *node);
