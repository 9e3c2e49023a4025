/* An EFA peer, with its two connections. It belongs to the worker of its NI queue. */
#pragma once

#include "lnd/efa/ni.h"

/* Named as in the kernel. A responder is only ever inactive or active. */
enum efa_state {
    EFA_INACTIVE,
    EFA_PROBE_TCP, /* resolving the peer's address, and creating its AH */
    EFA_PROBE_EFA,
    EFA_ESTABLISH,
    EFA_ACTIVE,
};

/* An initiator carries our requests, and a responder the peer's. */
struct efa_connection {
    enum efa_state state : 8;
    uint8_t version;   /* of the frames that we send on it; 0 until it has been active */
    uint32_t qp_count; /* the list outlives the active state, for answers that are still owed */
    uint32_t next_qp;
    uint32_t transfers;
    struct efa_qp *qps;
    nanos created_at;
    nanos used_at;
    struct lnet_connection_counters counters;
};

struct efa_handshake {
    uint32_t attempt;       /* numbers each step, to match CM work with it */
    uint32_t ended_attempt; /* failures up to this attempt are ignored */
    uint8_t version;
    uint8_t stale_rounds;
    bool met_stale_responder;
    bool peer_restarted;
    uint32_t received; /* the peer's CONN_PROBEs and CONN_REQs since `received_since` */
    nanos address_fresh_until;
    nanos begun_at;
    nanos requested_at; /* its first CONN_REQ; 0 before that */
    nanos interval;
    nanos retry_at;
    nanos received_since;
};

struct efa_window {
    int32_t left;              /* bytes that our small PUTs may still take; negative when spent */
    bool is_offered;           /* by the peer's responder; assumed until the handshake tells */
    bool awaits_grant;         /* of the next window */
    struct cds_list_head held; /* small PUTs that wait for it */
    uint64_t request_id;       /* of our last window request, which may have ended */
    uint64_t waiting_id;       /* of the peer's, likewise */
};

struct efa_peer {
    struct lnd_peer lnet;
    bool is_self;
    bool has_address;
    bool awaits_ah;
    bool has_posted;     /* since the last scan for idle AHs */
    bool is_unblocked;   /* known to have an AH, no back-off and nothing queued */
    bool has_requested;  /* the peer has sent us a request */
    struct verbs_ah *ah; /* or NULL */
    struct cds_list_head ah_node;
    struct efa_address address;
    uint64_t epoch; /* 0 until known */
    uint64_t previous_epoch;
    nanos epoch_learned_at;
    struct efa_connection initiator;
    struct efa_connection responder;
    struct efa_handshake handshake;
    nanos heard_at;
    nanos completed_at;

    struct cds_list_head transfers; /* all but those that wait for a match, which LNet ends */
    struct cds_list_head sweep_node;
    struct cds_list_head requests; /* transfers that need an active initiator to go on */
    struct cds_list_head answers;  /* READs and answers, which need none */
    struct cds_list_head ni_queue_node;
    struct efa_window window;
    uint32_t kept_bytes;               /* of the slabs that hold its IMMEDIATEs */
    uint32_t source_bytes;             /* of the slabs that it is to read */
    struct cds_list_head slab_waiters; /* transfers */
    struct cds_list_head slab_node;
    uint32_t posted;
    nanos pause; /* the RNR back-off; 0 unless RNR errors began at `busy_since` */
    nanos busy_since;
    nanos paused_until; /* 0 unless it is on the NI queue's `paused` list */
};

static inline struct efa_queue *efa_queue_of(const struct efa_peer *peer)
{
    return CONTAINER_OF(peer->lnet.queue, struct efa_queue, lnet);
}

static inline struct efa_peer *efa_peer_of(struct lnd_peer *lnd_peer)
{
    return lnd_peer ? CONTAINER_OF(lnd_peer, struct efa_peer, lnet) : NULL;
}

static inline nanos efa_now(const struct efa_peer *peer)
{
    return peer->lnet.queue->owner->loop.now;
}

static inline bool efa_peer_is_at(const struct efa_peer *peer, const struct efa_address *address)
{
    return memcmp(peer->address.gid, address->gid, sizeof address->gid) == 0;
}

/* An NI's connection to itself serves both directions. */
static inline struct efa_connection *efa_responder(struct efa_peer *peer)
{
    return peer->is_self ? &peer->initiator : &peer->responder;
}

/* ah.c */

/* Either AH may be NULL. */
void efa_peer_swap_ah(struct efa_peer *peer, struct verbs_ah **ah);

/* Asks the control thread for an AH, and schedules the peer when that arrives. */
void efa_peer_request_ah(struct efa_peer *peer);

/* handshake.c */

/* Begins a handshake if the initiator is inactive, or repeats a step that is overdue. */
void efa_handshake_drive(struct efa_peer *peer);

/* Repeats the handshake with a silent peer, to learn whether it has died or restarted. */
void efa_handshake_probe(struct efa_peer *peer);

/* Whether no probe has been sent for the longest back-off, which then starts afresh. */
bool efa_handshake_has_expired(const struct efa_peer *peer);

/* The tasks with which the CM returns work to the peer's worker. */
void efa_handshake_take_frame(struct task *task);
void efa_handshake_resolved(struct task *task);
void efa_handshake_send_failed(struct task *task);

/* peer.c */

void efa_peer_open(struct lnd_peer *lnd_peer);
void efa_peer_leave(struct lnd_peer *lnd_peer);
void efa_peer_close(struct lnd_peer *lnd_peer);
bool efa_peer_housekeep(struct lnd_peer *lnd_peer);
unsigned efa_peer_disconnect(struct lnd_peer *lnd_peer);
void efa_peer_reset_counters(struct lnd_peer *lnd_peer);
void efa_peer_describe(struct lnd_peer *lnd_peer, lnet_connection_visitor *visit, void *context);

/* Whether the initiator may carry a request. One that has been idle too long is retired. */
bool efa_peer_can_request(struct efa_peer *peer);

/* The fast path of efa_peer_can_request(): no peer_timeout is shorter than a second. */
static inline bool efa_peer_is_in_use(const struct efa_peer *peer)
{
    return peer->initiator.state == EFA_ACTIVE && efa_now(peer) - peer->initiator.used_at < SECOND;
}

/* When a new initiator's idle time began. The peer's responder dates from our CONN_REQ. */
nanos efa_peer_idle_since(const struct efa_peer *peer);

/* Records the peer's epoch, and aborts the transfers of an earlier one. False if it is stale. */
bool efa_peer_learn_epoch(struct efa_peer *peer, uint64_t epoch);

/* `qps` is as on the wire. */
int efa_connection_activate(struct efa_connection *connection, uint8_t version, const uint8_t *qps,
                            uint32_t count, nanos now);

/* queue.c */

/* A peer may hold a quarter of the free send slots, so that a stalled one cannot take all. */
static inline bool efa_peer_may_post(const struct efa_peer *peer)
{
    return peer->posted * 4 < verbs_qp_room(efa_queue_of(peer)->channel.qp);
}

/* Whether nothing is queued at the peer or its NI queue, and the peer has an AH and no back-off. */
static inline bool efa_queue_is_clear(struct efa_peer *peer)
{
    if (UNLIKELY(!peer->is_unblocked))
        peer->is_unblocked = peer->ah && !peer->paused_until && cds_list_empty(&peer->answers) &&
                             cds_list_empty(&peer->requests);
    return peer->is_unblocked && cds_list_empty(&efa_queue_of(peer)->ready);
}

/* Puts the peer on the ready list if it has something to post. */
void efa_queue_schedule(struct efa_peer *peer);

/* After an RNR error: posts nothing to the peer for a time that doubles. */
void efa_queue_pause(struct efa_peer *peer);
