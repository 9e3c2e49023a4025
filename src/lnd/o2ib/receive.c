/* The frames that arrive on a connection. One that breaks the protocol closes it. */
#include "lnd/o2ib/internal.h"
#include "lnet/diag/trace.h"

/* Requests */

/* Answers a GET_REQ with as much as has matched. */
static void serve_get(struct o2ib_transfer *transfer)
{
    uint32_t length = transfer->message->buffer.length;

    if (length > o2ib_descriptor_length(&transfer->descriptor)) {
        o2ib_transfer_refuse(transfer, -EPROTO);
        return;
    }
    transfer->wire_status = (int32_t)length;
    o2ib_transfer_queue(transfer, length ? O2IB_WRITE : O2IB_SEND_END);
}

/* Continues a PUT_REQ or a GET_REQ, once LNet has accepted (0) or refused it. */
static void proceed(struct o2ib_transfer *transfer, int status)
{
    bool is_get = transfer->end_type == O2IB_GET_DONE;

    if (status == -ENODATA && !is_get) {
        o2ib_transfer_answer(transfer, 0, status); /* no match is no failure of the send */
    } else if (status) {
        o2ib_transfer_refuse(transfer, status);
    } else if (transfer->message->waiting) {
        transfer->step = O2IB_AWAIT_MATCH;
        transfer->message->lnd_private = transfer;
    } else if (is_get) {
        serve_get(transfer);
    } else if (transfer->message->buffer.length) {
        o2ib_transfer_queue(transfer, O2IB_GRANT);
    } else {
        o2ib_transfer_answer(transfer, 0, 0);
    }
}

void o2ib_resume(struct lnet_message *message, int status)
{
    struct o2ib_transfer *transfer = message->lnd_private;

    assert(transfer->step == O2IB_AWAIT_MATCH && transfer->message == message);
    if (transfer->end_type != O2IB_IMMEDIATE) {
        transfer->deadline =
            o2ib_now(transfer->connection->peer) + o2ib_timeout(transfer->connection->peer);
        transfer->step = O2IB_SEND_END;
        if (transfer->connection->state >= O2IB_CLOSING)
            o2ib_transfer_abort(transfer);
        else
            proceed(transfer, status);
        return;
    }
    if (status == 0)
        lnet_buffer_write(&message->buffer, transfer->frame ? transfer->frame + O2IB_IMMEDIATE_HEAD
                                                            : transfer->payload_copy);
    o2ib_transfer_finalize(transfer, status);
}

/* The payload stays in its receive buffer, so the sender stays without that credit. */
COLD static void hold_immediate(struct o2ib_connection *connection, struct lnet_message *message,
                                const uint8_t *bytes)
{
    struct o2ib_transfer *transfer = o2ib_transfer_create(connection, true);

    transfer->message = message;
    transfer->step = O2IB_AWAIT_MATCH;
    transfer->end_type = O2IB_IMMEDIATE;
    transfer->frame = bytes;
    message->lnd_private = transfer;
}

/* The credit is owed before the message ends, so that an ACK or a REPLY can carry it. */
static inline void take_immediate(struct o2ib_connection *connection,
                                  const struct o2ib_frame *frame, const uint8_t *bytes)
{
    struct lnet_message *message;
    int status =
        lnet_accept(&connection->peer->lnet, &frame->header, LNET_PAYLOAD_FOLLOWS, &message);

    connection->counters.received_bytes += frame->header.payload_length;
    if (status == 0 && message->waiting) {
        hold_immediate(connection, message, bytes);
        return;
    }
    if (status == 0)
        lnet_buffer_write(&message->buffer, bytes + O2IB_IMMEDIATE_HEAD);
    rc_repost(connection->rc, bytes);
    o2ib_connection_owe_credit(connection);
    if (status == 0)
        lnet_message_received(message, 0);
}

/* A PUT_REQ's buffer is reposted at once, for its PUT_DONE. */
static void take_request(struct o2ib_connection *connection, const struct o2ib_frame *frame,
                         const uint8_t *bytes)
{
    struct o2ib_transfer *transfer = o2ib_transfer_create(connection, true);
    struct lnd_peer *peer = &connection->peer->lnet;
    bool is_get = frame->type == O2IB_GET_REQ;
    int status = -ENETDOWN;

    transfer->peer_cookie = frame->cookie;
    transfer->end_type = is_get ? O2IB_GET_DONE : O2IB_PUT_NAK;
    transfer->frame = bytes;
    if (is_get)
        transfer->descriptor = frame->descriptor;
    else
        o2ib_transfer_release_frame(transfer);
    if (lnet_ni_is_up(peer->queue->ni))
        status = lnet_accept(peer, &frame->header, is_get ? LNET_DIRECT_GET : LNET_PAYLOAD_REMOTE,
                             &transfer->message);
    proceed(transfer, status);
}

/* Answers */

static void take_put_ack(struct o2ib_transfer *transfer, const struct o2ib_frame *frame,
                         const uint8_t *bytes)
{
    uint64_t wanted = o2ib_descriptor_length(&frame->descriptor);

    transfer->peer_cookie = frame->sink_cookie;
    transfer->frame = bytes;
    transfer->descriptor = frame->descriptor;
    if (!transfer->message) {
        o2ib_transfer_refuse(transfer, -ECANCELED); /* it has ended here meanwhile */
    } else if (wanted > transfer->message->buffer.length) {
        o2ib_transfer_refuse(transfer, -EPROTO);
    } else {
        transfer->wire_status = (int32_t)wanted;
        o2ib_transfer_enter(transfer, LNET_PHASE_SENDING);
        o2ib_transfer_queue(transfer, wanted ? O2IB_WRITE : O2IB_SEND_END);
    }
}

static void take_put_nak(struct o2ib_transfer *transfer, int32_t status)
{
    transfer->connection->counters.sent += status >= 0;
    o2ib_transfer_finalize(transfer, status < 0 ? -EREMOTEIO : 0);
}

static void take_put_done(struct o2ib_transfer *transfer, int32_t status)
{
    struct o2ib_peer *peer = transfer->connection->peer;

    if (status < 0) {
        o2ib_transfer_revoke(transfer, -ECOMM);
    } else if ((uint32_t)status != transfer->message->buffer.length) {
        lnet_count_malformed(o2ib_worker(peer), o2ib_peer_ni(peer), &peer->lnet.nid,
                             "a PUT_DONE counts other bytes than were asked for");
        o2ib_transfer_revoke(transfer, -EPROTO);
    } else {
        transfer->connection->counters.received_bytes += (uint32_t)status;
        o2ib_transfer_revoke(transfer, 0);
    }
}

static enum o2ib_step step_awaiting(uint8_t answer)
{
    if (answer == O2IB_GET_DONE)
        return O2IB_AWAIT_GET_DONE;
    return answer == O2IB_PUT_DONE ? O2IB_AWAIT_DONE : O2IB_AWAIT_ACK;
}

/* Returns NULL, or how the frame breaks the protocol. */
static const char *take_answer(struct o2ib_connection *connection, const struct o2ib_frame *frame,
                               const uint8_t *bytes)
{
    if (frame->type < O2IB_NOOP)
        return "a handshake frame on an established connection";
    struct o2ib_transfer *transfer =
        o2ib_transfer_find(connection, frame->cookie, step_awaiting(frame->type));

    if (!transfer)
        return "no transfer waits for this answer";
    if (frame->type == O2IB_PUT_ACK) {
        take_put_ack(transfer, frame, bytes);
        return NULL;
    }
    rc_repost(connection->rc, bytes);
    if (frame->type == O2IB_PUT_NAK)
        take_put_nak(transfer, frame->status);
    else if (frame->type == O2IB_PUT_DONE)
        take_put_done(transfer, frame->status);
    else
        o2ib_transfer_finalize(transfer, 0);
    return NULL;
}

/* Any frame */

static inline const char *take_credits(struct o2ib_connection *connection,
                                       const struct o2ib_frame *frame)
{
    if (frame->credits) {
        if (connection->credits + frame->credits > connection->parameters.depth)
            return "it returns credits that were not spent";
        connection->credits += frame->credits;
        if (!cds_list_empty(&connection->peer->waiting))
            o2ib_peer_flush_soon(connection->peer);
    }
    if (!o2ib_type_has_header(frame->type))
        return NULL;
    if (connection->peer_credits == 0)
        return "it was sent without a credit";
    if (--connection->peer_credits == 0)
        o2ib_peer_flush_soon(connection->peer); /* it may be due a NOOP now */
    connection->counters.received++;
    return NULL;
}

static inline const char *check_endpoints(const struct o2ib_connection *connection,
                                          const struct o2ib_frame *frame)
{
    if (memcmp(&frame->sender, &connection->remote, sizeof frame->sender) != 0 ||
        memcmp(&frame->receiver, &connection->local, sizeof frame->receiver) != 0)
        return "a NID or an incarnation differs from the handshake's";
    return NULL;
}

static bool is_ignored(const struct o2ib_connection *connection, uint8_t type)
{
    return o2ib_worker(connection->peer)->has_faults &&
           o2ib_fault_at(connection->peer, type, LNET_FAULT_IGNORE);
}

NOINLINE static const char *dispatch(struct o2ib_connection *connection,
                                     const struct o2ib_frame *frame, const uint8_t *bytes)
{
    if (is_ignored(connection, frame->type) || frame->type == O2IB_NOOP) {
        rc_repost(connection->rc, bytes);
        if (o2ib_type_has_header(frame->type))
            o2ib_connection_owe_credit(connection);
    } else if (frame->type == O2IB_IMMEDIATE) {
        take_immediate(connection, frame, bytes);
    } else if (o2ib_type_has_header(frame->type)) {
        take_request(connection, frame, bytes);
    } else {
        return take_answer(connection, frame, bytes);
    }
    return NULL;
}

COLD static void take_violation(struct o2ib_connection *connection, const char *cause)
{
    struct o2ib_peer *peer = connection->peer;

    lnet_count_malformed(o2ib_worker(peer), o2ib_peer_ni(peer), &peer->lnet.nid, cause);
    o2ib_connection_close(connection, -ECOMM);
}

FLATTEN void o2ib_take_frame(void *context, const uint8_t *bytes, uint32_t length)
{
    struct o2ib_connection *connection = context;
    struct o2ib_peer *peer = connection->peer;
    struct o2ib_frame frame;
    const char *cause = o2ib_frame_decode(bytes, length, &frame);

    assert(connection->state >= O2IB_ACCEPTED && connection->state < O2IB_CLOSING);
    lnet_trace_frame(o2ib_worker(peer), o2ib_peer_ni(peer), LNET_INCOMING, bytes, length);
    connection->heard_at = o2ib_now(peer);
    peer->last_heard = connection;
    if (connection->state == O2IB_ACCEPTED)
        o2ib_connection_activate(connection);
    if (!cause && !(cause = check_endpoints(connection, &frame)) &&
        !(cause = take_credits(connection, &frame))) {
        if (LIKELY(frame.type == O2IB_IMMEDIATE && !o2ib_worker(peer)->has_faults))
            take_immediate(connection, &frame, bytes);
        else
            cause = dispatch(connection, &frame, bytes);
    }
    if (cause)
        take_violation(connection, cause);
}
