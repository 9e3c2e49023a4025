/* Turning routing on and off, and what a router tells its peers. For the control thread. */
#pragma once

#include "lnet/mem/slab.h"

/* The numbers are those that lnetctl shows. A node forwards in every state but the first. */
enum lnet_routing {
    LNET_ROUTING_OFF,
    LNET_ROUTING_ON,
    LNET_ROUTING_STOPPING, /* peers have been told to use other gateways */
    LNET_ROUTING_STARTING, /* peers have not been told yet that they may use this one */
};

struct lnet_router {
    /* Workers read these. */
    _Atomic enum lnet_routing state;
    struct lnet_slab_budget budget;
    size_t least_cost;        /* that a message counts against the budget */
    _Atomic nanos short_at;   /* when a message last waited for a buffer */
    _Atomic nanos starved_at; /* likewise, of a queue that had no buffer at all */

    nanos switched_at;
    nanos quiet_since;
    uint64_t received; /* by all workers, as of `quiet_since` */
    struct timer check;
};

static inline bool lnet_router_forwards(const struct lnet_router *router)
{
    return atomic_load_explicit(&router->state, memory_order_relaxed) != LNET_ROUTING_OFF;
}

/* The least cost leaves half of a worker's messages for its own traffic. */
static inline size_t lnet_router_cost(const struct lnet_router *router, uint32_t length)
{
    return MAX(lnet_slab_size(length), router->least_cost);
}

/* The workers must be paused, or not running yet. */
void lnet_router_set_memory(struct lnet_node *node, size_t bytes);

/* Begins to start or to stop routing. It does nothing if that has been asked for already. */
void lnet_router_switch(struct lnet_node *node, bool on);

/* Puts a router back to starting, until the pings that have been asked for have ended. */
void lnet_router_await_pings(struct lnet_node *node);

/* The peer has been given our current ping data, in answer to its ping. */
void lnet_router_take_ping(struct lnet_node *node, const struct nid *source);
