/* A transfer: its steps, its frames, its memory, and the window that small PUTs spend. */
#pragma once

#include "lnd/efa/peer.h"
#include "lnet/msg/lifetime.h"

#define EFA_TRANSFERS_MAX (1U << 18) /* of an NI queue; a cookie has 18 bits for the index */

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
    struct cds_list_head peer_node;
    struct verbs_grant grant;
    struct lnet_registration_request registration;
};

/* transfer.c */

/* NULL if the NI queue's pool is empty. */
struct efa_transfer *efa_transfer_create(struct efa_peer *peer, struct efa_connection *connection,
                                         struct lnet_message *message);

/* The transfer is not swept from the first of these calls until the second. */
void efa_transfer_await_match(struct efa_transfer *transfer);
void efa_transfer_watch(struct efa_transfer *transfer);

/* Posts that step at once if the peer is ready for it, or else leaves it to post_ready(). */
void efa_transfer_submit(struct efa_transfer *transfer, enum efa_step step);

/* Returns the message to LNet, and sends the frame of `done_type` with `status`. */
void efa_transfer_answer(struct efa_transfer *transfer, int status, int message_status);

/* Answers a GETR_REQ with a NACK. */
void efa_transfer_refuse_get(struct efa_transfer *transfer, int status);

/* Frees the transfer and returns its message to LNet. The peer must have stopped reading. */
void efa_transfer_finalize(struct efa_transfer *transfer, int status);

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

/*
 * Gives a transfer to each IMMEDIATE that was posted without one, so that it can time out or be
 * aborted. One that can get none stays posted.
 */
void efa_track_posted(struct efa_queue *queue);

/* The same for a QP that is about to close, where one that can get none fails. */
void efa_track_or_fail_posted(struct efa_queue *queue);

/* Adds the transfer's step to the QP's open batch. */
void efa_post(struct efa_transfer *transfer);
void efa_take_completion(struct efa_queue *queue, struct verbs_completion *completion);

/* receive.c */

void efa_take_frame(struct efa_queue *queue, const uint8_t *bytes, size_t length);
void efa_resume(struct lnet_message *message, int status);
void efa_copy_to_dmabuf(struct lnet_message *message, const uint8_t *payload);

/* window.c */

/* Charges an IMMEDIATE that is a PUT. A failure repeats until efa_window_exhausted() is called. */
static inline bool efa_window_spend(struct efa_peer *peer, const struct lnet_message *message)
{
    if (message->header.type != LNET_PUT)
        return true;
    peer->window.left -= (int32_t)message->header.payload_length + EFA_PUT_CHARGE;
    if (LIKELY(peer->window.left >= 0))
        return true;
    peer->window.left = -1;
    return false;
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
