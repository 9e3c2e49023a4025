/*
 * Forwarding, on the worker that a message for another node arrives on. Its payload is received
 * into a slab, and the same message is then sent on from there.
 */
#pragma once

#include "lnet/mem/slab.h"
#include "lnet/msg/message.h"

/* Why a message for another node was dropped. */
enum lnet_route_drop {
    LNET_DROP_ROUTING_OFF,
    LNET_DROP_NO_ROUTE,
    LNET_DROP_LOOP,
    LNET_DROP_FORGED_SOURCE,
    LNET_DROP_LARGE_NID,
    LNET_DROP_NO_BUFFER,
    LNET_DROP_RECEIVE_FAILED,
    LNET_DROP_SEND_FAILED,
    LNET_ROUTE_DROPS,
};

struct lnet_forward_counters {
    uint64_t received;
    uint64_t received_bytes;
    uint64_t sent;
    uint64_t sent_bytes;
    uint64_t unsent; /* received whole, and then dropped */
    uint64_t unsent_bytes;
    uint64_t buffer_waits;
    uint64_t most_used;
    uint64_t drops[LNET_ROUTE_DROPS];
    nanos dropped_at[LNET_ROUTE_DROPS];
};

/*
 * A worker's messages for one destination on a local network, or for one remote network. A local
 * network has one too, as the `parent` that adds up its destinations.
 */
struct lnet_router_queue {
    struct nid key;
    struct lnet_router_queue *parent;
    uint32_t children;
    uint32_t sending; /* messages in the send path */
    size_t used;      /* by the messages that have a buffer */
    nanos progress_at;
    bool stalled;                 /* no send has succeeded for a while */
    bool idle;                    /* it has had no message since the last housekeeping */
    _Atomic bool aborted;         /* its next hop is taken to be dead, so its messages are to end */
    struct cds_list_head waiting; /* messages without a buffer, whose senders are held back */
    struct cds_list_head waiting_node;
    struct cds_list_head node;
    struct rcu_table_node table_node;
};

struct lnet_forwarder {
    struct lnet_slab_pool slabs;
    size_t used;
    struct rcu_table *table;
    struct cds_list_head queues;
    struct cds_list_head waiting_queues;
    struct flush admit;
    struct timer sweep;
    struct timer housekeep;
    struct lnet_forward_counters counters;
    struct lnet_router_queue *recent_queues[NID_SLOTS];
};

/* forward.c */

/* Takes a message for another network, like an ME does. Returns false if it is to be dropped. */
bool lnet_forward(struct lnet_message *message);

/* Whether a forwarded message would go back where it came from, if it were sent to that peer. */
bool lnet_forward_is_loop(const struct lnet_message *message, struct lnd_peer *next_hop);

/* Whether a forwarded message should go to another NID of a destination whose own is failing. */
bool lnet_forward_may_readdress(struct lnet_worker *worker, const struct lnet_message *message);

/* The finalizer of a message that has got its buffer. */
void lnet_forward_received(struct lnet_worker *worker, struct lnet_message *message, int status);

/* Counts a drop, and logs its cause within a limit. */
void lnet_forward_count_drop(const struct lnet_message *message, enum lnet_route_drop cause);

/* buffers.c */

int lnet_forwarder_init(struct lnet_worker *worker, struct error *error);

/* No message may be left. Also safe on a zeroed forwarder. */
void lnet_forwarder_destroy(struct lnet_forwarder *forwarder);

/* The queue of a message's destination. NULL without a route, or without memory. */
struct lnet_router_queue *lnet_router_queue_get(struct lnet_worker *worker,
                                                const struct nid *destination);

/* Gives the message a buffer, or makes it wait for one. Returns false if it is to be dropped. */
bool lnet_router_buffer_take(struct lnet_message *message);
void lnet_router_buffer_give(struct lnet_message *message);

/* Drops the messages that came by the NI queue and still wait for a buffer. */
void lnet_router_buffers_abort(struct lnet_ni_queue *removed);
