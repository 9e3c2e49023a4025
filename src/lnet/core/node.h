/* The LNet node: its workers, its interfaces, and the tables that they share. */
#pragma once

#include "base/log.h"
#include "base/pool.h"
#include "base/random.h"
#include "lnet/diag/timings.h"
#include "lnet/lnd.h"

#define LNET_PATH_GAUGES 1024U

struct lnet_settings {
    unsigned workers;
    nanos transaction_timeout;
    unsigned retry_count;
    unsigned health_sensitivity;
    nanos recovery_interval;
    bool discovery;
    bool tcp_fallback;

    /* The protocol reads no clock and draws no entropy. */
    nanos now;
    uint64_t wall_clock; /* at `now`, in nanoseconds since 1970 */
    uint64_t seed;
};

struct lnet_lazy_load {
    uint32_t count;
    size_t bytes;
};

/* Unmatched PUTs that a worker holds for lazy portals. */
struct lnet_lazy_queues {
    struct cds_list_head waiting[LNET_PORTALS];
    struct lnet_lazy_load load[LNET_PORTALS];
    struct lnet_lazy_load total;
    nanos served_at[LNET_PORTALS]; /* when a PUT last left the list for an entry, or began it */
    uint64_t occupied;             /* a bit for each portal whose list may have messages */
    struct timer sweep;
    struct task offer;
    _Atomic uint64_t to_offer; /* portals with new entries; not 0 while `offer` is in the mail */
};

/* Entries that have ended, and that other workers may still be looking at. */
struct lnet_limbo {
    struct cds_list_head collecting;
    struct cds_list_head expiring; /* the batch whose grace period is running */
    struct rcu_callback grace;
    struct task reclaim;
};

/* An entry of the peer table, which is still there if none has been removed since. */
struct lnet_recent_target {
    const struct lnet_table_entry *entry;
    uint64_t table_generation;
};

/* A worker with LNet's share of it. The control thread is one too, but has no ports. */
struct lnet_worker {
    struct worker loop;
    struct lnet_node *node;
    unsigned index;
    bool has_faults;
    struct lnet_trace_ring *tap; /* NULL unless somebody traces */
    struct random random;
    struct pool messages;
    struct pool operations;
    struct pool entries;
    struct cds_list_head awaiting; /* operations whose request has left */
    struct timer response_sweep;
    struct lnet_recent_target recent_targets[NID_SLOTS];
    uint32_t path_gauges[LNET_PATH_GAUGES]; /* its unfinished operations, by a hash of the path */
    uint64_t counters[LNET_COUNTERS];
    struct lnet_timings timings;
    struct log_limit log_limit;
    struct cds_list_head delayed; /* by a fault rule */
    struct timer delay_sweep;
    struct lnet_limbo limbo;
    struct lnet_lazy_queues lazy;
};

struct lnet_node {
    struct lnet_settings settings;
    nanos transfer_timeout; /* what a transport gives one attempt, as the kernel derives it */
    uint64_t instance;      /* in our wire handles */
    uint64_t hash_key;
    struct lnet_worker *workers; /* settings.workers of them, then the control thread's */
    struct lnet_worker *control;
    struct lnet_portals *portals;
    struct rcu_table *peer_nis;
    _Atomic uint64_t table_generation;   /* rises when an entry has left, before its grace period */
    _Atomic uint32_t primary_generation; /* rises when a NID's primary NID changes */
    _Atomic uint32_t peers_removed;      /* by the operator; rises before that does */
    _Atomic bool stopping;
    _Atomic unsigned ni_count;
    struct lnet_ni *nis[LNET_NIS_MAX]; /* 0@lo, then the primary NID, then the others */
    struct cds_list_head faults;

    /* The control thread's. */
    struct timer *failure_watcher; /* optional: fires when an interface has failed */
    unsigned fault_count;
    uint64_t last_fault_id;
    struct cds_list_head regions;
    struct lnet_peers *peers;
    struct lnet_pinger *pinger;
    uint64_t last_epoch;
    struct lnet_traffic departed_traffic; /* of interfaces that have been removed */
    bool halted; /* set once the workers' threads have ended, so they may read it too */
};

/* The caller is the control thread from here on, and has called rcu_thread_begin(). */
int lnet_node_create(const struct lnet_settings *settings, struct lnet_node **created,
                     struct error *error);

/* `cpus` has one for each worker, or -1. A test can step the workers itself instead. */
int lnet_node_start_threads(struct lnet_node *node, const int *cpus, struct error *error);

/* Winds every message down. The control thread keeps running until the node has drained. */
void lnet_node_begin_stop(struct lnet_node *node);
bool lnet_node_has_drained(struct lnet_node *node);

/* Ends the threads and whatever is still under way. Every client gets its final events. */
void lnet_node_halt(struct lnet_node *node);

/* Halts the node if need be. Its clients and their regions must be gone. */
void lnet_node_destroy(struct lnet_node *node);

/*
 * Changing a node that runs, on the control thread.
 */

/* Between these the workers stand still, so keep it short. */
void lnet_node_pause(struct lnet_node *node);
void lnet_node_resume(struct lnet_node *node);

/* Takes over all but the number of workers, the clocks and the seed. */
void lnet_node_adjust(struct lnet_node *node, const struct lnet_settings *settings);

/* Replaces its tunables. A new conns_per_peer holds for connections that are yet to be made. */
void lnet_ni_tune(struct lnet_ni *ni, const struct lnet_tunables *tunables);

/*
 * These two remove an interface. They run the control thread's mail, so no task may call them.
 * The first, which is optional, takes it out of use and is repeated while it returns true: peers
 * are still owed answers. No other interface may come or go until the second has returned.
 */
bool lnet_ni_drain(struct lnet_ni *ni);

/* Ends what it carries, and destroys it. Its address is free, and later ones move up in `nis`. */
void lnet_ni_remove(struct lnet_ni *ni);

/* Closes the connections to a NID, or with NULL to all. Returns how many there were. */
unsigned lnet_ni_disconnect(struct lnet_ni *ni, const struct nid *peer);

/* A value that no earlier start of an interface has had: the wall-clock time in nanoseconds. */
uint64_t lnet_node_new_epoch(struct lnet_node *node);

static inline bool lnet_node_is_stopping(const struct lnet_node *node)
{
    return atomic_load_explicit(&node->stopping, memory_order_relaxed);
}

static inline unsigned lnet_node_ni_count(const struct lnet_node *node)
{
    return atomic_load_explicit(&node->ni_count, memory_order_acquire);
}

/* The interface with that NID, or NULL. Any thread may ask. */
struct lnet_ni *lnet_node_find_ni(const struct lnet_node *node, const struct nid *nid);

/* NULL if the worker does not serve the interface. */
struct lnet_ni_queue *lnet_ni_queue_on(const struct lnet_ni *ni, const struct lnet_worker *worker);

static inline bool lnet_ni_is_up(const struct lnet_ni *ni)
{
    return atomic_load_explicit(&ni->up, memory_order_relaxed);
}

/* Of a transfer that the worker begins now, and that no operation of ours sets a time for. */
static inline nanos lnet_transfer_deadline(const struct lnet_worker *worker)
{
    return worker->loop.now + worker->node->transfer_timeout;
}

/* Ends the message's phase, and begins another. */
static inline void lnet_message_enter(struct lnet_worker *holder, struct lnet_message *message,
                                      enum lnet_phase phase)
{
    if (message->phase != LNET_NO_PHASE)
        lnet_timings_note_phase(&holder->timings, message->phase, message->buffer.length,
                                holder->loop.now - message->phase_began);
    message->phase = phase;
    if (phase != LNET_NO_PHASE)
        message->phase_began = holder->loop.now;
}

/* Keyed, so that peers cannot choose NIDs that collide. */
static inline uint64_t lnet_hash_nid(const struct lnet_node *node, const struct nid *nid)
{
    struct {
        uint64_t head, middle;
        uint32_t tail;
    } words;

    memcpy(&words, nid, sizeof *nid);
    return random_mix(random_mix(words.head ^ node->hash_key) + words.middle) + words.tail;
}
