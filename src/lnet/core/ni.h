/*
 * An NI is a local interface. It has a queue on each worker that serves it, and each remote NID
 * belongs to one of those queues. An LND embeds both structs at the start of its own.
 */
#pragma once

#include "base/netif.h"
#include "base/pci.h"
#include "lnet/diag/counters.h"
#include "lnet/lnd_config.h"
#include "lnet/msg/credit.h"
#include "wire/ping.h"

#define LNET_NIS_MAX 64U
#define LNET_WORKERS_MAX 64U

struct lnet_lnd;
struct lnet_node;
struct lnet_worker;

/* What the daemon tells an LND about an interface that it is to open. */
struct lnet_ni_options {
    net_id net;
    const char *interface;
    struct lnet_tunables tunables;
    uint64_t workers;  /* a bit for each worker that serves it */
    uint32_t endpoint; /* that of the interface's last NI, also before a restart; or 0 */

    /* For the descriptor's open(). */
    const struct lnd_plan *plan;
    const uint32_t *settings; /* in the order of the LND's `settings` */
    uint8_t software_index; /* numbers the LND's software devices; stable while one is configured */
};

enum lnet_ni_state {
    LNET_NI_ACTIVE,
    LNET_NI_DRAINING,      /* unlisted; transfers that have begun may still end */
    LNET_NI_STOPPED,       /* waiting for its references to be released */
    LNET_NI_DEREGISTERING, /* the registrar is deregistering its regions */
};

/* The control thread's. After lnet_ni_add(), what workers read changes only while they pause. */
struct lnet_ni {
    const struct lnet_lnd *lnd;
    struct lnet_node *node;
    struct nid nid;
    char interface[LND_INTERFACE_SIZE];
    struct lnet_tunables tunables;
    uint8_t metadata[PING_METADATA_SIZE]; /* for pings, if nid_needs_metadata() */
    struct netif_address link; /* optional: the NI is up while the host has this address */
    uint32_t endpoint; /* a number that peers remember, and the next NI should have too; or 0 */
    bool is_hardware;  /* its workers are pinned to cores near `numa_node` */
    int numa_node;     /* -1 if unknown */
    const struct pci_path *dmabuf_device; /* NULL unless its device moves dma-bufs */
    bool failed;
    unsigned index; /* below LNET_NIS_MAX; no other NI has it until this one is destroyed */
    unsigned queue_count;
    struct lnet_ni_queue *queues[LNET_WORKERS_MAX];
    _Atomic bool up;

    /* For a router's status. */
    _Atomic bool heard; /* a ping, or a message to forward, has come since the last look */
    nanos heard_at;
    bool silent; /* so it is reported as down */

    /* See peer/ni_health.c. */
    unsigned health;
    struct nid failed_peer; /* the first since the NI last worked, or the any-NID */
    struct timer recovery;

    enum lnet_ni_state state;
    nanos drain_deadline;
    struct timer removal_check;
    struct task removal;
};

struct lnet_ni_queue {
    struct lnet_ni *ni;
    struct lnet_worker *owner;
    struct worker *worker; /* the owner's loop */

    /* LNet's own. */
    const _Atomic uint32_t *primary_generation; /* the node's */
    struct rcu_table *lnd_peers;
    uint32_t lnd_peer_count;
    uint64_t losses; /* calls of lnd_peer_report_loss() */
    struct lnet_queue_credits credits[LNET_CREDIT_CLASSES];
    struct timer housekeep;
    struct lnet_traffic closed_traffic; /* of LND peers that are gone */
    struct lnd_peer *recent_peers[NID_SLOTS];
};

/* Setting up, on the control thread. The LND then fills in the NID, and adds the NI. */

void lnet_ni_init(struct lnet_ni *ni, struct lnet_node *node, const struct lnet_lnd *lnd,
                  const struct lnet_ni_options *options);

/* Calls `create` for each of `workers`, and stops at the first failure. */
int lnet_ni_create_queues(struct lnet_ni *ni, uint64_t workers,
                          int (*create)(struct lnet_ni *, struct lnet_worker *, struct error *),
                          struct error *error);

/* Appends the queue to the NI's, also if it fails. */
int lnet_ni_queue_init(struct lnet_ni_queue *queue, struct lnet_ni *ni, struct lnet_worker *owner,
                       struct error *error);
void lnet_ni_queue_destroy(struct lnet_ni_queue *queue);

/* For LNet: cancels the queue's timers, so that another thread may destroy it. */
void lnet_ni_queue_leave_worker(struct lnet_ni_queue *queue);

/* Puts the NI into use, up. After a success it is the node that stops and destroys it. */
int lnet_ni_add(struct lnet_ni *ni, struct error *error);

/* An NI in use, on the control thread. */

void lnet_ni_set_up(struct lnet_ni *ni, bool up);

/* Takes it down for good. It can only be removed and opened again. */
void lnet_ni_fail(struct lnet_ni *ni, const char *cause);

/* Replaces its tunables. Open connections keep those that they were made with. */
void lnet_ni_tune(struct lnet_ni *ni, const struct lnet_tunables *tunables);

/* Closes the connections to a NID, or with NULL to all. Returns how many there were. */
unsigned lnet_ni_disconnect(struct lnet_ni *ni, const struct nid *peer);

/* Runs the function for each queue, on that queue's worker, and waits for it. */
void lnet_ni_call_queues(struct lnet_ni *ni, void (*function)(struct lnet_ni_queue *));

/*
 * Takes the NI out of use and returns at once. Transfers that have begun get `drain_time` to end.
 * The NI is destroyed when its last reference has gone; see lnet_node_is_removing().
 */
void lnet_ni_remove(struct lnet_ni *ni, nanos drain_time);

/* Any thread may call the rest. */

/* The queue that a remote NID belongs to. The answer never changes. */
struct lnet_ni_queue *lnet_ni_queue_for(const struct lnet_ni *ni, const struct nid *peer);

/* NULL if the worker does not serve the interface. */
struct lnet_ni_queue *lnet_ni_queue_on(const struct lnet_ni *ni, const struct lnet_worker *worker);

static inline void lnet_ni_note_heard(struct lnet_ni *ni)
{
    if (!atomic_load_explicit(&ni->heard, memory_order_relaxed))
        atomic_store_explicit(&ni->heard, true, memory_order_relaxed);
}

static inline bool lnet_ni_is_up(const struct lnet_ni *ni)
{
    return atomic_load_explicit(&ni->up, memory_order_relaxed);
}
