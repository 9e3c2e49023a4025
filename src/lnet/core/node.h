/* The LNet node: its workers, its NIs, and the tables that they share. */
#pragma once

#include "base/log.h"
#include "base/pool.h"
#include "base/random.h"
#include "base/wheel.h"
#include "lnet/lnd.h"
#include "lnet/match/lazy.h"
#include "lnet/msg/full_portal.h"
#include "lnet/msg/throttle.h"
#include "lnet/router/forward.h"
#include "lnet/router/router.h"

#define LNET_PATH_LOADS 1024U

struct lnet_settings {
    unsigned workers;
    nanos transaction_timeout;
    unsigned retry_count;
    unsigned health_sensitivity;
    nanos recovery_interval;
    bool discovery;
    bool fallback;        /* whether the LND with a `fallback_key` may stand in for a higher rank */
    size_t router_memory; /* for all forwarded payloads */
    const struct lnet_limits *limits; /* NULL for the defaults */

    /* The protocol reads no clock and draws no entropy. */
    nanos now;
    uint64_t wall_clock; /* at `now`, in nanoseconds since 1970 */
    uint64_t seed;
};

/* MEs that have ended. Other workers may be reading them until an RCU grace period has passed. */
struct lnet_retired_mes {
    struct cds_list_head collecting;
    struct cds_list_head expiring; /* the batch whose grace period is running */
    struct rcu_callback grace;
    struct task reclaim;
};

/* A cached entry of the peer table. It is valid if none has been removed since. */
struct lnet_recent_target {
    const struct lnet_table_entry *entry;
    uint64_t table_generation;
};

/* An event loop with LNet's state for it. The control thread is one too, but has no NI queues. */
struct lnet_worker {
    struct worker loop;
    struct lnet_node *node;
    unsigned index;
    bool has_faults;
    struct lnet_trace_ring *trace_rings; /* NULL unless somebody traces */
    struct random random;
    struct pool messages;
    struct pool operations;
    struct pool mes;
    struct pool backlogs; /* see credit.h */
    uint32_t cancellations_seen;
    /* Its part of each NI's reference count, by the NI's index. The numbers only rise. */
    _Atomic uint64_t nis_taken[LNET_NIS_MAX];
    _Atomic uint64_t nis_released[LNET_NIS_MAX];
    struct lnet_recent_target recent_targets[NID_SLOTS];
    uint32_t path_loads[LNET_PATH_LOADS]; /* its unfinished messages, by a hash of the path */
    uint64_t counters[LNET_COUNTERS];
    struct lnet_timings timings;
    struct log_limit log_limit;
    struct cds_list_head delayed; /* by a fault rule */
    struct timer delay_sweep;
    struct lnet_retired_mes retired_mes;
    struct lnet_lazy lazy;
    struct lnet_throttle throttle;
    struct lnet_slab_pool send_slabs; /* for copies of buffers that a peer may not read in place */
    struct lnet_forwarder forwarder;
    struct wheel awaiting;   /* operations whose request has left */
    struct wheel backlogged; /* messages that wait for a credit */
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): there is only one */
struct lnet_node {
    struct lnet_settings settings;
    struct lnet_limits limits;
    nanos transfer_timeout; /* what an LND gives one attempt, as the kernel derives it */
    uint64_t instance;      /* in our wire handles */
    uint64_t hash_key;
    struct lnet_worker *workers; /* settings.workers of them, then the control thread's */
    struct lnet_worker *control;
    struct lnet_portals *portals;
    struct rcu_table *peer_nis;
    _Atomic uint64_t table_generation;   /* rises when an entry has left, before its grace period */
    _Atomic uint32_t primary_generation; /* rises when a NID's primary NID changes */
    _Atomic uint32_t peers_removed;      /* by the operator; rises before `primary_generation` */
    _Atomic uint32_t cancellations;      /* see lnet_node_note_cancellation() */
    _Atomic bool stopping;
    _Atomic unsigned ni_count;
    struct lnet_ni *nis[LNET_NIS_MAX]; /* those in use: 0@lo, the primary NID, then the others */
    struct cds_list_head faults;
    struct lnet_registrar registrar;
    struct lnet_router router;
    struct lnet_full_portals full_portals;

    /* The control thread's. */
    struct lnet_ni *nis_by_index[LNET_NIS_MAX]; /* with those that are being removed */
    unsigned removals;
    struct timer *failure_watcher; /* optional: fires when an NI has failed */
    bool lacks_descriptors;        /* the free ones are the server's reserve, so accept no peer */
    struct timer *removal_watcher; /* optional: fires when the last removal has ended */
    unsigned fault_count;
    uint64_t last_fault_id;
    struct lnet_peers *peers;
    struct lnet_pinger *pinger;
    uint64_t last_epoch;
    struct lnet_traffic departed_traffic; /* of NIs that have been removed */
    bool halted; /* set once the workers' threads have ended, so they may read it too */
};

/* The caller is the control thread from here on, and has called rcu_thread_begin(). */
int lnet_node_create(const struct lnet_settings *settings, const struct lnet_lnd *loopback,
                     struct lnet_node **created, struct error *error);

/* `cpus` has one for each worker, or -1. A test can step the loops itself instead. */
int lnet_node_start_threads(struct lnet_node *node, const int *cpus, struct error *error);

/* The loops are the workers', the control thread's and the registrar's. NULL beyond those. */
struct worker *lnet_node_loop(struct lnet_node *node, unsigned index);

/* Runs one iteration of every loop, in a node without threads. Returns whether any ran a task. */
bool lnet_node_step(struct lnet_node *node, nanos now);

/* Makes every message end soon. The control thread keeps running until the node has drained. */
void lnet_node_begin_stop(struct lnet_node *node);
bool lnet_node_has_drained(struct lnet_node *node);

/* Ends the threads and whatever is still under way. Every client gets its final events. */
void lnet_node_halt(struct lnet_node *node);

/* Halts the node if need be. Its clients must be gone. Regions that are left are deregistered. */
void lnet_node_destroy(struct lnet_node *node);

/*
 * Changing a node that runs, on the control thread.
 */

/* Between these the workers stand still, so keep it short. */
void lnet_node_pause(struct lnet_node *node);
void lnet_node_resume(struct lnet_node *node);

/* Takes over all but the number of workers, the limits, the clocks and the seed. */
void lnet_node_adjust(struct lnet_node *node, const struct lnet_settings *settings);

/* A value that no earlier start of an NI has had: the wall-clock time in nanoseconds. */
uint64_t lnet_node_new_epoch(struct lnet_node *node);

/* Whether an NI that lnet_ni_remove() was given still holds its device and its address. */
static inline bool lnet_node_is_removing(const struct lnet_node *node)
{
    return node->removals != 0;
}

/*
 * For any worker.
 */

static inline bool lnet_node_is_stopping(const struct lnet_node *node)
{
    return atomic_load_explicit(&node->stopping, memory_order_relaxed);
}

/* Call this after setting the `unlinked` flag of messages that may be waiting for a credit. */
static inline void lnet_node_note_cancellation(struct lnet_node *node)
{
    atomic_fetch_add_explicit(&node->cancellations, 1, memory_order_release);
}

static inline unsigned lnet_node_ni_count(const struct lnet_node *node)
{
    return atomic_load_explicit(&node->ni_count, memory_order_acquire);
}

/* The NI in use with that NID, or NULL. */
struct lnet_ni *lnet_node_find_ni(const struct lnet_node *node, const struct nid *nid);

/* Whether an NI other than the loopback one is on that network. */
bool lnet_node_is_on_net(const struct lnet_node *node, net_id net);

/* Only its one writer raises a count, so this needs no locked instruction. */
static inline void lnet_count_reference(_Atomic uint64_t *count)
{
    atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + 1,
                          memory_order_release);
}

/*
 * A reference keeps an NI and its queues from being destroyed. Whatever points to an NI from a task
 * holds one, or holds an LND peer, which does. `worker` is the caller's, and need not be the same
 * in both calls. Only an NI that lnet_ni_add() has taken can have references.
 */
static inline void lnet_ni_get(const struct lnet_ni *ni, struct lnet_worker *worker)
{
    lnet_count_reference(&worker->nis_taken[ni->index]);
}

static inline void lnet_ni_put(const struct lnet_ni *ni, struct lnet_worker *worker)
{
    lnet_count_reference(&worker->nis_released[ni->index]);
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
