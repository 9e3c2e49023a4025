/* The work of the connection manager: handshake frames, addresses and AHs. */
#pragma once

#include "lnd/efa/peer.h"

/* manager.c */

/*
 * One piece of CM work: a handshake frame, an address to resolve or an AH to acquire. It passes
 * between the control thread and the peer's worker. The control thread frees it.
 */
struct efa_cm_work {
    struct task task;
    struct cds_list_head node;
    struct efa_ni *ni;
    struct nid peer;
    struct efa_address address;
    struct verbs_ah *ah; /* a reference, or NULL */
    uint32_t attempt;
    unsigned rnr_retries;
    bool inbound;   /* it began as a peer's frame */
    bool untrusted; /* an answer to a NID that is_trusted() has not accepted */
    bool is_active; /* it counts in `untrusted_active` */
    bool is_ping_repeated;
    bool out_of_ahs;   /* the cause is that our device has no free AH */
    const char *cause; /* why it has failed, or NULL */
    nanos deadline;    /* of its wait for an AH */
    void (*ah_done)(struct efa_cm_work *work);
    struct efa_frame frame;
    uint8_t qps[]; /* room for the frame's QP list, and for one QP at least */
};

#define EFA_STOPPED "our interface has stopped"

int efa_manager_open(struct efa_ni *ni, uint32_t endpoint, struct error *error);
void efa_manager_close(struct efa_ni *ni);

/* These three are for workers. */
struct efa_cm_work *efa_cm_create(struct efa_peer *peer);
void efa_cm_discard(struct efa_cm_work *work);

/* Sends the frame to `address`. A failure comes back to efa_handshake_send_failed(). */
void efa_cm_send(struct efa_cm_work *work);

/* For the control thread: passes the work to the peer's worker. */
void efa_cm_to_worker(struct efa_cm_work *work, void (*run)(struct task *));

#define efa_cm_of_task(pointer) CONTAINER_OF(pointer, struct efa_cm_work, task)
#define efa_cm_of_node(pointer) CONTAINER_OF(pointer, struct efa_cm_work, node)

static inline struct efa_queue *efa_cm_ni_queue(const struct efa_cm_work *work)
{
    return CONTAINER_OF(lnet_ni_queue_for(&work->ni->lnet, &work->peer), struct efa_queue, lnet);
}

/* For the peer's worker. NULL if there is no LND peer. */
static inline struct efa_peer *efa_cm_peer(const struct efa_cm_work *work)
{
    assert(worker_is_current(efa_cm_ni_queue(work)->lnet.worker));
    return efa_peer_of(lnd_peer_find(&efa_cm_ni_queue(work)->lnet, &work->peer));
}

/* ah.c */

/* For the control thread: acquires the AH for `address` if the device has room for it now. */
int efa_cm_acquire_ah(struct efa_cm_work *work, struct error *error);
void efa_cm_release_ah(struct efa_cm_work *work);

/* Evicts idle AHs or waits. Calls `ah_done`, now or later, with `ah` or `cause` set. */
void efa_cm_await_ah(struct efa_cm_work *work, void (*ah_done)(struct efa_cm_work *));

/* resolve.c */

/* For a worker: sets `address` and `ah`, or `cause`, for efa_handshake_resolved(). */
void efa_cm_resolve(struct efa_cm_work *work);

/* The LND's find_host(): the NID on tcp0 of a small NID's host. */
bool efa_find_host(const struct lnet_node *node, const struct nid *nid, struct nid *host);
