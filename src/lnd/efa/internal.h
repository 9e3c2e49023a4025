/* The objects of the EFA LND, and the functions that its files share. */
#pragma once

#include "lnd/efa/channel.h"
#include "lnd/efa/limits.h"
#include "rdma/region.h"

#define EFA_TRANSFERS_MAX (1U << 18) /* of an NI queue; a cookie has 18 bits for the index */

/* The connection manager (CM): the QP that carries handshakes, on the control thread. */
struct efa_manager {
    struct efa_channel channel;
    struct cds_list_head send_queue;
    struct cds_list_head posted;
    struct cds_list_head rnr_waiters; /* to be sent again, since the receiver was not ready */
    struct cds_list_head ah_waiters;  /* waiting for the device to have a free AH */
    struct cds_list_head untrusted;   /* answers to untrusted NIDs that wait to become active */
    struct flush flush;
    struct timer retry;
    struct timer ah_retry;
    unsigned untrusted_queued;
    unsigned untrusted_active;
    unsigned inbound_count;
};

struct efa_ni {
    struct lnet_ni lnet;
    struct verbs_device *device;
    uint64_t epoch;
    struct efa_manager manager;
    ev_io device_events;
    struct timer check_timer;
    struct task check;
    bool is_being_checked; /* the registrar has `check` */

    /* The source of an empty REPLY. The kernel READs even that, so it needs a valid rkey. */
    void *blank_page;
    struct verbs_mr blank_mr;

    struct verbs_ah *own_ah; /* for READs into a dma-buf from our own slabs; or NULL */
};

struct efa_queue {
    struct lnet_ni_queue lnet;
    struct efa_channel channel;
    struct efa_qp qp;
    struct pool transfer_pool;
    struct cds_list_head transfers;
    struct cds_list_head ready;        /* peers with something to post */
    struct cds_list_head paused;       /* peers that back off after an RNR error */
    struct cds_list_head ah_peers;     /* peers that hold an AH */
    struct cds_list_head slab_waiters; /* peers */
    struct flush slab_retry;
    struct flush flush;
    struct timer sweep;
    struct timer unpause;
};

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

enum efa_step {
    EFA_STEP_FREE,
    /* Waiting for a send slot, or, with `posted`, for the completion. */
    EFA_SEND_IMMEDIATE,
    EFA_SEND_PUT_REQUEST,
    EFA_SEND_GET_REQUEST,
    EFA_SEND_GET_ACK,
    EFA_SEND_ANSWER,
    EFA_READ,
    /* Waiting for LNet, the handshake, the peer or the registrar. */
    EFA_AWAIT_MATCH,
    EFA_AWAIT_QPS,
    EFA_AWAIT_ROOM, /* the peer's window request, while many of its IMMEDIATEs are kept */
    EFA_AWAIT_GET_ACK,
    EFA_AWAIT_DONE,
    EFA_AWAIT_REVOKE,
};

/* One exchange with a peer, in either direction. `step` is what it posts or awaits next. */
struct efa_transfer {
    enum efa_step step;
    bool posted;
    bool incoming; /* the peer began it */
    bool is_kept;  /* an incoming IMMEDIATE that waits in `slab` for its match, or for a READ */
    uint8_t resends;
    bool awaits_registrar; /* for an MR or a revocation */
    uint8_t done_type;     /* of the frame that ends it, whichever side sends that */
    int status;            /* for its answer or its message */
    uint64_t id;           /* the low 48 bits of its cookies */
    struct efa_peer *peer;
    struct efa_connection *connection;
    struct lnet_message *message; /* NULL once it has been returned to LNet */
    uint64_t epoch;               /* of the peer that knows the transfer; 0 while none does */
    uint64_t peer_cookie;
    struct efa_descriptor source;
    uint32_t bytes_read;    /* of `source`; a sink of several slices takes a READ for each */
    uint32_t read_length;   /* of the READ that is posted */
    struct lnet_slab *slab; /* a copy of its source, or of an IMMEDIATE that waits; or NULL */
    nanos deadline;         /* when it has no message */
    nanos posted_at;
    struct cds_list_head queue_node;
    struct cds_list_head ni_queue_node;
    struct verbs_grant grant;
    struct lnet_registration_request registration;
};

static inline struct lnet_worker *efa_channel_owner(const struct efa_channel *channel)
{
    return CONTAINER_OF(channel->worker, struct lnet_worker, loop);
}

static inline struct efa_ni *efa_ni_of(const struct efa_queue *queue)
{
    return CONTAINER_OF(queue->lnet.ni, struct efa_ni, lnet);
}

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
    return peer->lnet.queue->worker->now;
}

/* The device's longest SEND, since a receive that overflows may break the QP. */
static inline uint32_t efa_frame_size(const struct efa_ni *ni)
{
    return MAX(verbs_device_info(ni->device)->send_size, EFA_FRAME_MAX);
}

static inline struct worker *efa_control(const struct efa_ni *ni)
{
    return &ni->lnet.node->control->loop;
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

/* ni.c */

/* For the control thread. Closes every QP, since nothing else ends a READ that is posted. */
void efa_ni_fail(struct lnet_ni *ni, const char *cause);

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

/* For the peer's worker. Either AH may be NULL. */
void efa_peer_swap_ah(struct efa_peer *peer, struct verbs_ah **ah);

/* Asks the control thread for an AH, and schedules the peer when that arrives. */
void efa_peer_request_ah(struct efa_peer *peer);

/* fault.c, for a channel whose worker has fault rules */

/* Returns true, and the step's completion, if a rule stops the step from being posted. */
bool efa_fault_stops_post(struct efa_channel *channel, const struct nid *peer, unsigned step,
                          struct verbs_completion *completion);
void efa_fault_alter_frame(struct efa_channel *channel, struct efa_frame *frame);
void efa_fault_alter_completion(struct efa_channel *channel, const struct nid *peer, unsigned step,
                                struct verbs_completion *completion);
bool efa_fault_stops_arrival(struct efa_channel *channel, const struct efa_frame *frame,
                             const uint8_t *bytes);

/* resolve.c */

/* For a worker: sets `address` and `ah`, or `cause`, for efa_handshake_resolved(). */
void efa_cm_resolve(struct efa_cm_work *work);

/* The LND's find_host(): the NID on tcp0 of a small NID's host. */
bool efa_find_host(const struct lnet_node *node, const struct nid *nid, struct nid *host);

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

int efa_queue_create(struct lnet_ni *ni, struct lnet_worker *owner, struct error *error);
void efa_queue_stop(struct efa_queue *queue);
void efa_queue_destroy(struct efa_queue *queue);

/* A peer may hold a quarter of the free send slots, so that a stalled one cannot take all. */
static inline bool efa_peer_may_post(const struct efa_peer *peer)
{
    return peer->posted * 4 < verbs_qp_room(efa_queue_of(peer)->channel.qp);
}

/* Whether a step may be posted at once: the peer has room, and nothing is queued before it. */
static inline bool efa_queue_is_clear(struct efa_peer *peer)
{
    return peer->ah && !peer->paused_until && cds_list_empty(&efa_queue_of(peer)->ready) &&
           cds_list_empty(&peer->answers) && cds_list_empty(&peer->requests) &&
           efa_peer_may_post(peer);
}

/* Puts the peer on the ready list if it has something to post. */
void efa_queue_schedule(struct efa_peer *peer);

/* After an RNR error: posts nothing to the peer for a time that doubles. */
void efa_queue_pause(struct efa_peer *peer);

/* transfer.c */

/* NULL if the NI queue's pool is empty. */
struct efa_transfer *efa_transfer_create(struct efa_peer *peer, struct efa_connection *connection,
                                         struct lnet_message *message);

/* Posts that step at once if the peer is ready for it, or else leaves it to post_ready(). */
void efa_transfer_submit(struct efa_transfer *transfer, enum efa_step step);

/* Returns the message to LNet, and sends the frame of `done_type` with `status`. */
void efa_transfer_answer(struct efa_transfer *transfer, int status, int message_status);

/* Answers a GETR_REQ with a NACK. */
void efa_transfer_refuse_get(struct efa_transfer *transfer, int status);

/* Frees the transfer and returns its message to LNet. The peer must have stopped reading. */
void efa_transfer_finalize(struct efa_transfer *transfer, int status);

/* The same for an IMMEDIATE that has been sent, which holds no grant and no slab. */
void efa_transfer_finalize_immediate(struct efa_transfer *transfer);

/* Ends a transfer without the peer's answer. An rkey that the peer may know is revoked first. */
void efa_transfer_abort(struct efa_transfer *transfer, int status);

/* Ends a transfer at any step, with an answer to the peer if one is owed. */
void efa_transfer_expire(struct efa_transfer *transfer, int status);

/* Ends a request that the peer has certainly not received. */
void efa_transfer_fail_unsent(struct efa_transfer *transfer, int status);

/* The transfer that a cookie names. NULL if it has ended. */
struct efa_transfer *efa_transfer_find(struct efa_queue *queue, uint64_t cookie);

/* A cookie is a label (16 bits) and an ID: the generation (30) and the pool index (18). */
#define EFA_ID_BITS 48

static inline uint64_t efa_transfer_cookie(const struct efa_transfer *transfer, uint16_t label)
{
    return (uint64_t)label << EFA_ID_BITS | transfer->id;
}

static inline uint16_t efa_cookie_label(uint64_t cookie)
{
    return (uint16_t)(cookie >> EFA_ID_BITS);
}

/* The label of the cookies that are sent to the peer in its present epoch. */
static inline uint16_t efa_epoch_label(const struct efa_peer *peer)
{
    return (uint16_t)random_mix(peer->epoch);
}

static inline void efa_transfer_enter(struct efa_transfer *transfer, enum lnet_phase phase)
{
    if (transfer->message)
        lnet_message_enter(transfer->peer->lnet.queue->owner, transfer->message, phase);
}

static inline bool efa_step_is_request(enum efa_step step)
{
    return step >= EFA_SEND_IMMEDIATE && step <= EFA_SEND_GET_REQUEST;
}

/* What a step leads to once its frame has arrived. */
static inline enum efa_step efa_step_after(enum efa_step step)
{
    if (step == EFA_SEND_PUT_REQUEST || step == EFA_SEND_GET_ACK)
        return EFA_AWAIT_DONE;
    return step == EFA_SEND_GET_REQUEST ? EFA_AWAIT_GET_ACK : EFA_STEP_FREE;
}

void efa_transfers_sweep(struct timer *timer);
void efa_transfers_fail_queued(struct efa_peer *peer, int status);

/* The peer has died or restarted: aborts the transfers that wait for its answer. */
void efa_transfers_peer_lost(struct efa_peer *peer);

/* Aborts every transfer, after the QP has been destroyed. */
void efa_transfers_abort(struct efa_queue *queue);

/* send.c */

void efa_send(struct lnd_peer *lnd_peer, struct lnet_message *message);

/* Adds the transfer's step to the QP's open batch. */
void efa_post(struct efa_transfer *transfer);
void efa_take_completion(struct efa_queue *queue, struct verbs_completion *completion);

/* receive.c */

void efa_take_frame(struct efa_queue *queue, const uint8_t *bytes, size_t length);
void efa_resume(struct lnet_message *message, int status);
void efa_copy_to_dmabuf(struct lnet_message *message, const uint8_t *payload);

/* window.c */

/* Charges a small PUT to the window. If that fails, the PUT goes to efa_window_exhausted(). */
static inline bool efa_window_spend(struct efa_peer *peer, const struct lnet_message *put)
{
    peer->window.left -= (int32_t)put->header.payload_length + EFA_PUT_CHARGE;
    return peer->window.left >= 0;
}

/* Sends the PUT in the next window, or holds it until that is granted. */
void efa_window_exhausted(struct efa_transfer *put);

/* Asks for the next window, unless a request is under way. */
void efa_window_ask(struct efa_peer *peer);
struct lnet_header efa_window_header(const struct efa_peer *peer);
void efa_window_answered(struct efa_peer *peer, int status);
void efa_window_set_offered(struct efa_peer *peer, bool is_offered);

void efa_window_take_request(struct efa_transfer *request);

/* Answers the peer's window request, if one waits and its answer is due. */
void efa_window_check(struct efa_peer *peer);

/* memory.c */

int efa_region_register(struct lnet_ni *ni, struct lnet_region *region, enum lnet_access access,
                        struct lnet_registration **registration, struct error *error);

/* These two return false if the transfer must wait. It is queued again, or ended, later. */

/* Fills in the local half of the next READ into the message's buffer. */
bool efa_transfer_find_sink(struct efa_transfer *transfer, struct verbs_read *read);

/* Lets the peer read the message's buffer, or a copy of it. */
bool efa_transfer_grant(struct efa_transfer *transfer, struct efa_descriptor *descriptor);

static inline void efa_transfer_end_grant(struct efa_transfer *transfer)
{
    if (transfer->grant.rkey)
        verbs_grant_end(&transfer->grant);
}

/* Finalizes the transfer once the peer can no longer read its source. */
void efa_transfer_revoke(struct efa_transfer *transfer);

/* Copies the payload of an IMMEDIATE that must wait. False if the peer has had its share. */
bool efa_transfer_keep(struct efa_transfer *transfer, const uint8_t *payload);

/* Makes its kept payload the source of the READ. Returns false if the transfer must wait. */
bool efa_transfer_read_kept(struct efa_transfer *transfer, struct verbs_read *read);
void efa_transfer_give_slab(struct efa_transfer *transfer);

void efa_queue_retry_slabs(struct flush *flush);
