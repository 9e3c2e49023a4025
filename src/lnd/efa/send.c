/* Posting the steps of transfers, and what their completions lead to. */
#include "lnd/common/peer.h"
#include "lnd/efa/transfer.h"
#include "lnet/diag/fault.h"
#include "lnet/diag/trace.h"

#include <errno.h>

/* How often a request is sent again after a new handshake, when its QP turns out to be gone. */
#define RESENDS_MAX 2

/* A WR context holds a peer and a transfer's cookie, or else has one of these tags. */
#define TAG_MESSAGE UINT64_MAX /* it holds an IMMEDIATE's message, which has no transfer */
#define TAG_ENDED 0            /* it holds the peer of such a message that has ended */

static inline struct efa_peer *peer_of_message(const struct lnet_message *message)
{
    return CONTAINER_OF(message->lnd_peer, struct efa_peer, lnet);
}

static inline bool needs_read(const struct lnet_buffer *buffer)
{
    return buffer->length > EFA_IMMEDIATE_MAX || lnet_buffer_dmabuf(buffer);
}

static enum efa_step first_step(const struct lnd_peer *lnd_peer, const struct lnet_message *message)
{
    const struct lnet_header *header = &message->header;

    if (!needs_read(&message->buffer))
        return EFA_SEND_IMMEDIATE;
    if (header->type != LNET_GET)
        return EFA_SEND_PUT_REQUEST;
    /* A routed GET is a bare header on every hop, and a forwarded one has no sink. */
    return nid_equal(&header->destination, &lnd_peer->nid) ? EFA_SEND_GET_REQUEST
                                                           : EFA_SEND_IMMEDIATE;
}

NOINLINE FLATTEN static void start_transfer(struct efa_peer *peer, struct lnet_message *message)
{
    struct efa_transfer *transfer = efa_transfer_create(peer, &peer->initiator, message);
    enum efa_step step = first_step(&peer->lnet, message);

    if (!transfer) {
        lnet_message_sent(message, -ENOMEM);
        return;
    }
    transfer->done_type = step == EFA_SEND_GET_REQUEST ? EFA_GETR_DONE : EFA_PUTR_DONE;
    if (step != EFA_SEND_IMMEDIATE || efa_window_spend(peer, message))
        efa_transfer_submit(transfer, step);
    else
        efa_window_exhausted(transfer);
}

static inline struct verbs_destination next_destination(const struct efa_peer *peer,
                                                        struct efa_connection *connection)
{
    uint32_t next = connection->next_qp < connection->qp_count ? connection->next_qp : 0;
    struct efa_qp qp = connection->qps[next];

    connection->next_qp = next + 1;
    return (struct verbs_destination){peer->ah, qp.number, qp.qkey};
}

/*
 * Fills in the address and rkey that the peer is to READ. A transfer without a message has no
 * source, so it names the NI's blank page. Returns false if the transfer must wait.
 */
static bool expose(struct efa_transfer *transfer, struct efa_descriptor *descriptor)
{
    const struct efa_ni *ni = efa_ni_of(efa_queue_of(transfer->peer));

    if (transfer->message)
        return efa_transfer_grant(transfer, descriptor);
    *descriptor = (struct efa_descriptor){.key = ni->blank_mr.key, .address = ni->blank_mr.base};
    return true;
}

/* The type of the frame that the step sends, or EFA_FAULT_READ. */
static uint8_t step_type(const struct efa_transfer *transfer)
{
    static const uint8_t types[] = {
        [EFA_SEND_IMMEDIATE] = EFA_IMMEDIATE,  [EFA_SEND_PUT_REQUEST] = EFA_PUTR_REQ,
        [EFA_SEND_GET_REQUEST] = EFA_GETR_REQ, [EFA_SEND_GET_ACK] = EFA_GETR_ACK,
        [EFA_READ] = EFA_FAULT_READ,
    };

    return transfer->step == EFA_SEND_ANSWER ? transfer->done_type : types[transfer->step];
}

/* Returns false if the transfer must wait for its memory. */
static bool fill_frame(struct efa_transfer *transfer, struct efa_frame *frame)
{
    const struct efa_peer *peer = transfer->peer;

    switch (transfer->step) {
    case EFA_SEND_PUT_REQUEST:
    case EFA_SEND_GET_REQUEST:
        frame->header = transfer->message ? transfer->message->header : efa_window_header(peer);
        frame->cookie = efa_transfer_cookie(transfer, efa_epoch_label(peer));
        return transfer->step == EFA_SEND_GET_REQUEST || expose(transfer, &frame->descriptor);
    case EFA_SEND_GET_ACK:
        frame->cookie = transfer->peer_cookie;
        frame->source_cookie = efa_transfer_cookie(transfer, efa_epoch_label(peer));
        return expose(transfer, &frame->descriptor);
    default:
        assert(transfer->step == EFA_SEND_ANSWER);
        frame->cookie = transfer->peer_cookie;
        frame->status = efa_status_from_errno(transfer->status);
        return true;
    }
}

static inline void count_post(struct efa_peer *peer)
{
    peer->has_posted = true;
    peer->posted++;
}

/* The WR context holds the step, since an answer can advance a transfer before its completion. */
static inline struct verbs_wr_context begin_wr(struct efa_transfer *transfer)
{
    struct efa_peer *peer = transfer->peer;

    efa_transfer_enter(transfer,
                       transfer->step == EFA_READ ? LNET_PHASE_READING : LNET_PHASE_SENDING);
    transfer->posted = true;
    transfer->epoch = peer->epoch;
    transfer->posted_at = efa_now(peer);
    if (efa_step_is_request(transfer->step)) /* nothing else keeps a kernel's responder alive */
        transfer->connection->used_at = efa_now(peer);
    count_post(peer);
    return (struct verbs_wr_context){peer, efa_transfer_cookie(transfer, (uint16_t)transfer->step)};
}

NOINLINE static void post_read(struct efa_queue *queue, struct efa_transfer *transfer)
{
    struct verbs_read read = {
        .remote_address = transfer->source.address + transfer->bytes_read,
        .rkey = transfer->source.key,
    };

    assert(!transfer->posted && transfer->bytes_read < transfer->message->buffer.length);
    if (!efa_transfer_find_sink(transfer, &read) ||
        (transfer->is_kept && !efa_transfer_read_kept(transfer, &read)))
        return;
    const struct verbs_destination own = {efa_ni_of(queue)->own_ah, queue->qp.number,
                                          queue->qp.qkey};
    struct verbs_destination destination =
        transfer->is_kept ? own : next_destination(transfer->peer, transfer->connection);

    verbs_qp_read(queue->channel.qp, &destination, &read, begin_wr(transfer));
}

static inline void post_immediate(struct efa_peer *peer, const struct lnet_message *message,
                                  uint8_t version, struct verbs_wr_context context)
{
    struct efa_queue *queue = efa_queue_of(peer);
    struct verbs_qp *qp = queue->channel.qp;
    uint8_t *bytes = verbs_qp_next_frame(qp);

    if (message->header.type != LNET_GET)
        lnet_buffer_read(&message->buffer, bytes + efa_immediate_head(version));
    uint32_t length = (uint32_t)efa_immediate_encode(version, &queue->lnet.ni->nid, &peer->lnet.nid,
                                                     peer->epoch, &message->header, bytes);

    lnet_trace_frame(queue->lnet.owner, queue->lnet.ni, LNET_OUTGOING, bytes, length);

    struct verbs_destination destination = next_destination(peer, &peer->initiator);

    verbs_qp_send(qp, &destination, length, context);
}

static inline bool needs_transfer(struct efa_peer *peer, const struct lnet_message *message)
{
    const struct efa_queue *queue = efa_queue_of(peer);

    return needs_read(&message->buffer) || !queue->channel.qp || queue->lnet.owner->has_faults ||
           peer->initiator.version != EFA_VERSION || !efa_peer_is_in_use(peer) ||
           !efa_queue_is_clear(peer) || !efa_peer_may_post(peer);
}

/* An IMMEDIATE that can leave at once gets a transfer only if it needs one; see give_transfer(). */
FLATTEN void efa_send(struct lnd_peer *lnd_peer, struct lnet_message *message)
{
    struct efa_peer *peer = CONTAINER_OF(lnd_peer, struct efa_peer, lnet);
    struct efa_queue *queue = efa_queue_of(peer);

    if (UNLIKELY(needs_transfer(peer, message)) || UNLIKELY(!efa_window_spend(peer, message))) {
        start_transfer(peer, message);
        return;
    }
    lnet_message_begin_phase(queue->lnet.owner, message, LNET_PHASE_SENDING);
    peer->initiator.transfers++;
    peer->initiator.used_at = efa_now(peer);
    message->lnd_private_number = peer->epoch;
    count_post(peer);
    worker_flush_soon(queue->lnet.worker, &queue->flush);
    post_immediate(peer, message, EFA_VERSION, (struct verbs_wr_context){message, TAG_MESSAGE});
}

/* Does nothing to a WR that has one. If none is free, the next sweep tries again. */
COLD static void give_transfer(struct verbs_wr_context *context)
{
    if (context->tag != TAG_MESSAGE)
        return;
    struct lnet_message *message = context->object;
    struct efa_peer *peer = peer_of_message(message);
    struct efa_transfer *transfer = efa_transfer_create(peer, &peer->initiator, message);

    if (!transfer) {
        worker_timer_ensure(peer->lnet.queue->worker, &efa_queue_of(peer)->sweep,
                            LNET_SWEEP_INTERVAL);
        return;
    }
    peer->initiator.transfers--;
    transfer->step = EFA_SEND_IMMEDIATE;
    transfer->done_type = EFA_PUTR_DONE;
    transfer->posted = true;
    transfer->epoch = message->lnd_private_number;
    transfer->posted_at = message->phase_began;
    *context = (struct verbs_wr_context){peer, efa_transfer_cookie(transfer, EFA_SEND_IMMEDIATE)};
}

COLD static void give_transfer_or_fail(struct verbs_wr_context *context)
{
    give_transfer(context);
    if (context->tag != TAG_MESSAGE)
        return;
    struct lnet_message *message = context->object;
    struct efa_peer *peer = peer_of_message(message);

    peer->initiator.transfers--;
    peer->initiator.counters.errors++;
    *context = (struct verbs_wr_context){peer, TAG_ENDED};
    lnet_message_sent(message, -ECOMM); /* it may have arrived */
}

void efa_track_posted(struct efa_queue *queue)
{
    if (queue->channel.qp)
        verbs_qp_visit_posted(queue->channel.qp, give_transfer);
}

void efa_track_or_fail_posted(struct efa_queue *queue)
{
    if (queue->channel.qp)
        verbs_qp_visit_posted(queue->channel.qp, give_transfer_or_fail);
}

NOINLINE static void post_frame(struct efa_queue *queue, struct efa_transfer *transfer)
{
    struct verbs_qp *qp = queue->channel.qp;
    struct efa_frame frame;

    assert(!transfer->posted && transfer->peer->ah);
    frame.version = transfer->connection->version;
    frame.type = step_type(transfer);
    frame.source = queue->lnet.ni->nid;
    frame.destination = transfer->peer->lnet.nid;
    frame.destination_epoch = transfer->peer->epoch;
    if (!fill_frame(transfer, &frame))
        return;
    struct verbs_destination destination = next_destination(transfer->peer, transfer->connection);
    uint8_t *bytes = verbs_qp_next_frame(qp);

    if (queue->lnet.owner->has_faults)
        efa_fault_alter_frame(&queue->channel, &frame);
    size_t length = efa_frame_encode(&frame, bytes);

    lnet_trace_frame(queue->lnet.owner, queue->lnet.ni, LNET_OUTGOING, bytes, length);
    verbs_qp_send(qp, &destination, (uint32_t)length, begin_wr(transfer));
}

static void count_immediate(struct efa_peer *peer, const struct lnet_message *message)
{
    peer->initiator.counters.sent++;
    peer->initiator.counters.sent_bytes += message->header.payload_length;
}

static void step_succeeded(struct efa_transfer *transfer)
{
    struct lnet_connection_counters *counters = &transfer->connection->counters;

    if (transfer->step == EFA_SEND_IMMEDIATE) {
        count_immediate(transfer->peer, transfer->message);
        efa_transfer_finalize(transfer, 0);
    } else if (transfer->step == EFA_SEND_ANSWER) {
        efa_transfer_finalize(transfer, 0);
    } else if (transfer->step == EFA_READ) {
        counters->received_bytes += transfer->is_kept ? 0 : transfer->read_length;
        transfer->bytes_read += transfer->read_length;
        if (transfer->bytes_read < transfer->message->buffer.length)
            efa_transfer_submit(transfer, EFA_READ);
        else
            efa_transfer_answer(transfer, 0, 0);
    } else {
        transfer->step = efa_step_after(transfer->step);
        efa_transfer_enter(transfer, LNET_PHASE_PEER);
        if (transfer->epoch != transfer->peer->epoch)
            efa_transfer_abort(transfer, -ECOMM);
    }
}

/* The frame has not arrived, so the peer does not know the rkey in it. */
static void mark_undelivered(struct efa_transfer *transfer)
{
    efa_transfer_end_grant(transfer);
    if (efa_step_is_request(transfer->step))
        transfer->epoch = 0;
}

static void send_again(struct efa_transfer *transfer)
{
    mark_undelivered(transfer);
    transfer->connection->counters.retries++;
    if (transfer->step == EFA_SEND_GET_ACK && transfer->status)
        efa_transfer_refuse_get(transfer, transfer->status); /* its MD was unlinked */
    else
        efa_transfer_submit(transfer, transfer->step);
}

static void request_failed(struct efa_transfer *transfer, enum verbs_result result)
{
    struct efa_peer *peer = transfer->peer;

    assert(!transfer->incoming && transfer->connection == &peer->initiator);
    if (transfer->epoch == peer->epoch && peer->initiator.state == EFA_ACTIVE)
        peer->initiator.state = EFA_INACTIVE;
    if (result == VERBS_NO_SUCH_QP && transfer->resends++ < RESENDS_MAX) {
        send_again(transfer); /* the peer has probably restarted */
        return;
    }
    lnd_peer_report_failure(&peer->lnet);
    if (result == VERBS_NO_SUCH_QP)
        efa_transfer_fail_unsent(transfer, -EHOSTUNREACH);
    else
        efa_transfer_abort(transfer, -ECOMM);
}

COLD static void step_failed(struct efa_transfer *transfer,
                             const struct verbs_completion *completion)
{
    struct efa_peer *peer = transfer->peer;
    enum verbs_result result = completion->result;

    if (result == VERBS_RNR) {
        efa_queue_pause(peer);
        send_again(transfer);
        return;
    }
    lnd_peer_warn(&peer->lnet, "a %s failed with device error %u: %s",
                  transfer->step == EFA_READ ? "READ" : "SEND", completion->vendor_error,
                  verbs_explain(completion->vendor_error));
    if (efa_step_is_request(transfer->step)) {
        request_failed(transfer, result);
        return;
    }
    if (result == VERBS_SILENT || result == VERBS_UNREACHABLE || result == VERBS_LOCAL_ERROR)
        lnd_peer_report_failure(&peer->lnet);
    if (transfer->step == EFA_READ) {
        efa_transfer_answer(transfer, -ECOMM, -ECOMM);
        return;
    }
    /* An answer is never resent: in a kernel, a duplicate would end another transfer. */
    if (result == VERBS_NO_SUCH_QP)
        mark_undelivered(transfer);
    efa_transfer_abort(transfer, -ECOMM);
}

static void end_step(struct efa_transfer *transfer, const struct verbs_completion *completion)
{
    transfer->posted = false;
    if (completion->result != VERBS_OK)
        step_failed(transfer, completion);
    else
        step_succeeded(transfer);
}

/* Returns whether a fault rule has ended the step. */
COLD static bool inject_fault(struct efa_queue *queue, struct efa_transfer *transfer)
{
    struct efa_peer *peer = transfer->peer;
    struct verbs_completion completion;

    if (!efa_fault_stops_post(&queue->channel, &peer->lnet.nid, step_type(transfer), &completion))
        return false;
    begin_wr(transfer);
    peer->posted--;
    end_step(transfer, &completion);
    return true;
}

/*
 * Posts a request of any size in version 0x81, which has room for small NIDs only. A routed message
 * may name a large NID, and then fails.
 */
NOINLINE static void post_small_nid_request(struct efa_queue *queue, struct efa_transfer *transfer)
{
    const struct lnet_message *message = transfer->message;

    assert(message || transfer->step == EFA_SEND_PUT_REQUEST); /* a window request has none */
    if (message &&
        (nid_is_large(&message->header.source) || nid_is_large(&message->header.destination)))
        efa_transfer_fail_unsent(transfer, -EAFNOSUPPORT);
    else if (transfer->step == EFA_SEND_IMMEDIATE)
        post_immediate(transfer->peer, message, EFA_VERSION_SMALL, begin_wr(transfer));
    else
        post_frame(queue, transfer);
}

void efa_post(struct efa_transfer *transfer)
{
    struct efa_queue *queue = efa_queue_of(transfer->peer);

    if (queue->lnet.owner->has_faults && inject_fault(queue, transfer))
        return;
    if (transfer->connection->version == EFA_VERSION_SMALL && efa_step_is_request(transfer->step))
        post_small_nid_request(queue, transfer);
    else if (transfer->step == EFA_SEND_IMMEDIATE)
        post_immediate(transfer->peer, transfer->message, EFA_VERSION, begin_wr(transfer));
    else if (transfer->step == EFA_READ)
        post_read(queue, transfer);
    else
        post_frame(queue, transfer);
}

static void count_completion(struct efa_peer *peer, enum verbs_result result)
{
    peer->posted--;
    if (result == VERBS_OK) {
        peer->completed_at = efa_now(peer);
        peer->pause = 0;
    }
}

static void use_freed_slot(struct efa_peer *peer)
{
    if (UNLIKELY(!efa_queue_is_clear(peer)))
        efa_queue_schedule(peer);
}

NOINLINE FLATTEN static void complete_step(struct efa_queue *queue,
                                           struct verbs_completion *completion)
{
    if (completion->context.tag == TAG_MESSAGE)
        give_transfer_or_fail(&completion->context);
    struct efa_peer *peer = completion->context.object;
    uint64_t tag = completion->context.tag;
    struct efa_transfer *transfer = pool_at(&queue->transfer_pool, tag % EFA_TRANSFERS_MAX);

    count_completion(peer, completion->result);
    if (tag != TAG_ENDED && transfer->posted &&
        efa_transfer_cookie(transfer, (uint16_t)transfer->step) == tag) {
        if (queue->lnet.owner->has_faults)
            efa_fault_alter_completion(&queue->channel, &peer->lnet.nid, step_type(transfer),
                                       completion);
        end_step(transfer, completion);
    }
    use_freed_slot(peer);
}

void efa_take_completion(struct efa_queue *queue, struct verbs_completion *completion)
{
    if (UNLIKELY(completion->context.tag != TAG_MESSAGE || completion->result != VERBS_OK)) {
        complete_step(queue, completion);
        return;
    }
    struct lnet_message *message = completion->context.object;
    struct efa_peer *peer = peer_of_message(message);

    count_completion(peer, VERBS_OK);
    count_immediate(peer, message);
    peer->initiator.transfers--;
    use_freed_slot(peer);
    lnet_message_sent(message, 0);
}
