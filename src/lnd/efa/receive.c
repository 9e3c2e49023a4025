/* The frames that arrive on a data QP. */
#include "lnd/common/peer.h"
#include "lnd/efa/transfer.h"

#include <errno.h>

static void count_malformed(const struct efa_peer *peer, const char *cause)
{
    lnet_count_malformed(peer->lnet.queue->owner, peer->lnet.queue->ni, &peer->lnet.nid, cause);
}

COLD static void count_stale(struct efa_queue *queue, const struct efa_frame *frame,
                             const char *cause)
{
    struct lnet_worker *worker = queue->lnet.owner;

    worker->counters[LNET_STALE_FRAME]++;
    log_limited(&worker->log_limit, worker->loop.now, "%s: dropped a %s from %s: %s",
                nid_text(&queue->lnet.ni->nid).text, efa_type_name(frame->type),
                nid_text(&frame->source).text, cause);
}

static void start_read(struct efa_transfer *transfer)
{
    transfer->bytes_read = 0;
    if (transfer->message->buffer.length)
        efa_transfer_submit(transfer, EFA_READ);
    else
        efa_transfer_answer(transfer, 0, 0); /* the descriptor of an empty payload may be stale */
}

static void send_get_ack(struct efa_transfer *transfer)
{
    /* The kernel may send no GETR_DONE for an empty REPLY, so the message ends now. */
    if (transfer->message->buffer.length == 0) {
        lnet_message_received(transfer->message, 0);
        transfer->message = NULL;
    }
    efa_transfer_submit(transfer, EFA_SEND_GET_ACK);
}

/* Continues an incoming request, once LNet has accepted (0) or refused it. */
static void proceed(struct efa_transfer *transfer, int status)
{
    bool is_get = transfer->done_type == EFA_GETR_DONE;

    if (status && is_get) {
        efa_transfer_refuse_get(transfer, status);
    } else if (status) {
        efa_transfer_answer(transfer, status, transfer->message ? status : 0);
    } else if (transfer->message->waiting) {
        efa_transfer_await_match(transfer);
    } else if (is_get) {
        send_get_ack(transfer);
    } else {
        start_read(transfer);
    }
}

/* The CPU cannot write a dma-buf, so the device READs the payload from our own slab. */
static void read_kept(struct efa_transfer *transfer)
{
    transfer->epoch = transfer->peer->epoch;
    start_read(transfer);
}

void efa_resume(struct lnet_message *message, int status)
{
    struct efa_transfer *transfer = message->lnd_private;
    struct efa_peer *peer = transfer->peer;

    assert(transfer->step == EFA_AWAIT_MATCH && transfer->message == message);
    efa_transfer_watch(transfer);
    if (!transfer->is_kept) {
        proceed(transfer, status);
        return;
    }
    if (status == 0 && lnet_buffer_dmabuf(&message->buffer)) {
        read_kept(transfer);
        return;
    }
    if (status == 0)
        lnet_buffer_write(&message->buffer, transfer->slab->data);
    efa_transfer_finalize(transfer, status);
    efa_window_check(peer);
}

/* An IMMEDIATE that waits or is for a dma-buf goes to a slab, as its receive buffer is reposted. */
COLD static void keep_immediate(struct efa_peer *peer, struct lnet_message *message,
                                const uint8_t *payload)
{
    struct efa_connection *responder = efa_responder(peer);
    struct efa_transfer *transfer = responder->transfers < efa_limits.requests_served
                                        ? efa_transfer_create(peer, responder, message)
                                        : NULL;

    if (transfer) {
        transfer->incoming = true;
        transfer->is_kept = true;
        if (efa_transfer_keep(transfer, payload)) {
            if (message->waiting)
                efa_transfer_await_match(transfer);
            else
                read_kept(transfer);
            return;
        }
        transfer->message = NULL;
        efa_transfer_finalize(transfer, 0);
    }
    if (!message->waiting)
        lnet_message_received(message, -ENOBUFS);
    else if (lnet_message_end_wait(message, payload))
        return;
    responder->counters.errors++;
    lnd_peer_warn(&peer->lnet, "dropped a small message, since there is no room to keep it");
}

void efa_copy_to_dmabuf(struct lnet_message *message, const uint8_t *payload)
{
    keep_immediate(efa_peer_of(message->lnd_peer), message, payload);
}

static void take_immediate(struct efa_peer *peer, const struct efa_frame *frame)
{
    struct lnet_message *message;

    if (lnet_accept(&peer->lnet, &frame->header, LNET_PAYLOAD_FOLLOWS, &message))
        return;
    if (message->waiting || lnet_buffer_dmabuf(&message->buffer)) {
        keep_immediate(peer, message, frame->payload);
        return;
    }
    lnet_buffer_write(&message->buffer, frame->payload);
    lnet_message_received(message, 0);
}

/* A transfer that owes the peer one answer to this cookie. */
static struct efa_transfer *create_incoming(struct efa_peer *peer,
                                            struct efa_connection *connection, uint64_t cookie,
                                            enum efa_type done_type)
{
    if (connection->transfers >= efa_limits.requests_answered) {
        count_malformed(peer, "it has too many requests whose answers it has not taken");
        return NULL;
    }
    struct efa_transfer *transfer = efa_transfer_create(peer, connection, NULL);

    if (!transfer) {
        connection->counters.errors++;
        lnd_peer_warn(&peer->lnet, "dropped a request, since this node is out of transfers");
        return NULL;
    }
    transfer->incoming = true;
    transfer->epoch = peer->epoch;
    transfer->peer_cookie = cookie;
    transfer->done_type = (uint8_t)done_type;
    return transfer;
}

static int admit(struct efa_transfer *transfer, const struct efa_frame *frame,
                 enum lnet_arrival arrival)
{
    if (!lnet_ni_is_up(transfer->peer->lnet.queue->ni))
        return -ENETDOWN;
    if (transfer->connection->transfers > efa_limits.requests_served)
        return -ENOMEM;
    return lnet_accept(&transfer->peer->lnet, &frame->header, arrival, &transfer->message);
}

static void take_put_request(struct efa_transfer *transfer, const struct efa_frame *frame)
{
    const struct lnet_header *header = &frame->header;
    int status;

    if (header->payload_length == 0 && header->type == LNET_PUT &&
        header->put.portal == EFA_WINDOW_PORTAL) {
        transfer->connection->counters.received--; /* it is no message */
        efa_window_take_request(transfer);
        return;
    }
    if (header->type != LNET_PUT && header->type != LNET_REPLY) {
        count_malformed(transfer->peer, "a PUTR_REQ holds neither a PUT nor a REPLY");
        status = -EPROTO;
    } else if (frame->descriptor.length < header->payload_length) {
        count_malformed(transfer->peer, "a PUTR_REQ's descriptor is shorter than its payload");
        status = -EFAULT;
    } else {
        status = admit(transfer, frame, LNET_PAYLOAD_REMOTE);
    }
    transfer->source = frame->descriptor;
    proceed(transfer, status);
}

static void take_get_request(struct efa_transfer *transfer, const struct efa_frame *frame)
{
    int status = -EPROTO;

    if (frame->header.type == LNET_GET)
        status = admit(transfer, frame, LNET_DIRECT_GET);
    else
        count_malformed(transfer->peer, "a GETR_REQ holds no GET");
    proceed(transfer, status);
}

NOINLINE FLATTEN static void take_rdma_request(struct efa_peer *peer, const struct efa_frame *frame)
{
    bool is_put = frame->type == EFA_PUTR_REQ;
    struct efa_transfer *transfer = create_incoming(peer, efa_responder(peer), frame->cookie,
                                                    is_put ? EFA_PUTR_DONE : EFA_GETR_DONE);

    if (transfer && is_put)
        take_put_request(transfer, frame);
    else if (transfer)
        take_get_request(transfer, frame);
}

static void take_request(struct efa_peer *peer, const struct efa_frame *frame)
{
    struct efa_connection *responder = efa_responder(peer);

    if (responder->qp_count == 0) {
        count_stale(efa_queue_of(peer), frame, "it has made no handshake");
        return;
    }
    peer->has_requested = true;
    responder->used_at = efa_now(peer);
    responder->counters.received++;
    if (frame->type == EFA_IMMEDIATE) {
        responder->counters.received_bytes += frame->header.payload_length;
        take_immediate(peer, frame);
    } else {
        take_rdma_request(peer, frame);
    }
}

/* The step as the peer sees it. Its answer may overtake our send completion. */
static enum efa_step awaited_step(const struct efa_transfer *transfer)
{
    return transfer->posted ? efa_step_after(transfer->step) : transfer->step;
}

static void take_get_ack(struct efa_transfer *transfer, const struct efa_frame *frame)
{
    struct lnet_buffer *sink = &transfer->message->buffer;

    transfer->connection->counters.sent++;
    transfer->peer_cookie = frame->source_cookie;
    transfer->source = frame->descriptor;
    if (frame->descriptor.length > sink->length) {
        count_malformed(transfer->peer, "a GETR_ACK is longer than the GET asked for");
        efa_transfer_answer(transfer, -EFAULT, -EMSGSIZE);
        return;
    }
    sink->length = frame->descriptor.length;
    start_read(transfer);
}

/* The GET has ended here, but the peer holds its buffer until it hears from us. */
static void take_late_get_ack(struct efa_peer *peer, const struct efa_frame *frame)
{
    struct efa_transfer *transfer =
        create_incoming(peer, &peer->initiator, frame->source_cookie, EFA_GETR_DONE);

    if (!transfer)
        return;
    /* A GET from before our restart can be answered before our handshake ends. See await_qps(). */
    transfer->step = EFA_AWAIT_QPS;
    if (peer->initiator.qp_count)
        efa_transfer_answer(transfer, -ECOMM, 0);
}

static void take_done(struct efa_transfer *transfer, const struct efa_frame *frame)
{
    struct lnet_connection_counters *counters = &transfer->connection->counters;
    int status = efa_status_to_errno(frame->status);

    if (!transfer->message && !transfer->incoming) {
        struct efa_peer *peer = transfer->peer;

        efa_transfer_finalize(transfer, 0);
        efa_window_answered(peer, status);
        return;
    }
    if (frame->type == EFA_NACK && status == 0)
        status = -EREMOTEIO;
    counters->sent += !transfer->incoming;
    if (status == 0 && transfer->message)
        counters->sent_bytes += transfer->message->buffer.length;
    efa_transfer_finalize(transfer, status);
}

static bool ends(const struct efa_frame *frame, const struct efa_transfer *transfer)
{
    if (awaited_step(transfer) == EFA_AWAIT_GET_ACK)
        return frame->type == EFA_NACK;
    return awaited_step(transfer) == EFA_AWAIT_DONE && frame->type == transfer->done_type;
}

NOINLINE static void take_answer(struct efa_peer *peer, const struct efa_frame *frame)
{
    struct efa_queue *queue = efa_queue_of(peer);
    struct efa_transfer *transfer = efa_transfer_find(queue, frame->cookie);

    if (efa_cookie_label(frame->cookie) != efa_epoch_label(peer) ||
        (transfer && transfer->peer != peer))
        count_stale(queue, frame, "it answers what was not asked of that peer");
    else if (!transfer && frame->type == EFA_GETR_ACK)
        take_late_get_ack(peer, frame);
    else if (transfer && frame->type == EFA_GETR_ACK && awaited_step(transfer) == EFA_AWAIT_GET_ACK)
        take_get_ack(transfer, frame);
    else if (transfer && ends(frame, transfer))
        take_done(transfer, frame);
    else
        count_stale(queue, frame, "no transfer waits for it");
}

void efa_take_frame(struct efa_queue *queue, const uint8_t *bytes, size_t length)
{
    struct efa_ni *ni = efa_ni_of(queue);
    struct efa_frame frame;

    if (!efa_read_frame(&queue->channel, bytes, length, &frame))
        return;
    struct efa_peer *peer = efa_peer_of(lnd_peer_find(&queue->lnet, &frame.source));

    if (frame.destination_epoch != ni->epoch) {
        count_stale(queue, &frame, "it is for an earlier epoch of ours");
    } else if (!peer) {
        count_stale(queue, &frame, "it has made no handshake");
    } else {
        peer->heard_at = efa_now(peer);
        if (LIKELY(frame.type == EFA_IMMEDIATE) || efa_type_has_header(frame.type))
            take_request(peer, &frame);
        else
            take_answer(peer, &frame);
    }
}
