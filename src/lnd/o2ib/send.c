/* Posting frames and WRITEs within the credits, and what their completions lead to. */
#include "lnd/o2ib/internal.h"
#include "lnet/diag/fault.h"
#include "lnet/diag/trace.h"
#include "wire/ping.h"

/*
 * A WR context's tag is the frame's type, O2IB_TYPE_WRITE or this. Its object is an IMMEDIATE's
 * place in `sending`, or the transfer that waits for the completion, or NULL.
 */
#define TAG_PROBE 0

static inline struct verbs_wr_context begin_wr(struct o2ib_connection *connection, uint8_t tag,
                                               void *object)
{
    if (connection->posted++ == 0) {
        connection->progress_at = o2ib_now(connection->peer);
        o2ib_peer_watch(connection->peer);
    }
    return (struct verbs_wr_context){object, tag};
}

/* Every frame returns all the credits that are owed. */
static inline uint8_t return_credits(struct o2ib_connection *connection)
{
    uint32_t owed = connection->owed;

    connection->peer_credits += owed;
    connection->owed = 0;
    return (uint8_t)owed;
}

static inline void send_bytes(struct o2ib_connection *connection, const uint8_t *bytes,
                              size_t length, struct verbs_wr_context wr)
{
    const struct o2ib_peer *peer = connection->peer;

    connection->owes_first_frame = false;
    lnet_trace_frame(o2ib_worker(peer), o2ib_peer_ni(peer), LNET_OUTGOING, bytes, length);
    rc_send(connection->rc, (uint32_t)length, wr);
}

/* Returns whether a fault rule keeps the frame from being posted. */
COLD static bool inject_fault(struct o2ib_connection *connection, struct o2ib_frame *frame)
{
    const struct lnet_fault *fault;

    if (o2ib_fault_fails(connection, frame->type, LNET_FAULT_FAIL_POST) ||
        o2ib_fault_at(connection->peer, frame->type, LNET_FAULT_WITHHOLD))
        return true;
    if ((fault = o2ib_fault_at(connection->peer, frame->type, LNET_FAULT_STATUS)))
        frame->status = -fault->spec.status;
    return false;
}

/* `waiter`, if not NULL, is told of the completion. Returns whether the frame was posted. */
static bool post_frame(struct o2ib_connection *connection, struct o2ib_frame *frame,
                       struct o2ib_transfer *waiter)
{
    if (o2ib_worker(connection->peer)->has_faults && inject_fault(connection, frame))
        return false;
    uint8_t *bytes = rc_next_frame(connection->rc);

    frame->credits = return_credits(connection);
    frame->sender = connection->local;
    frame->receiver = connection->remote;
    send_bytes(connection, bytes, o2ib_frame_encode(frame, bytes),
               begin_wr(connection, frame->type, waiter));
    return true;
}

/* Messages, which cost a credit */

static inline void spend_credit(struct o2ib_connection *connection, nanos now)
{
    connection->credits--;
    connection->spent_at = now;
}

/* A GET is always an IMMEDIATE, since a kernel loses the data of a short answer to a GET_REQ. */
static inline bool is_immediate(const struct lnet_message *message)
{
    return message->header.payload_length <= O2IB_IMMEDIATE_MAX;
}

static inline void post_immediate(struct o2ib_connection *connection, struct lnet_message *message)
{
    struct lnet_worker *worker = o2ib_worker(connection->peer);

    if (worker->has_faults &&
        inject_fault(connection, &(struct o2ib_frame){.type = O2IB_IMMEDIATE})) {
        lnet_message_sent(message, connection->status);
        return;
    }
    struct lnet_message **place = &connection->sending[connection->next_sending];

    assert(!*place);
    *place = message;
    if (++connection->next_sending == connection->capacity)
        connection->next_sending = 0;
    spend_credit(connection, worker->loop.now);
    lnet_message_enter(worker, message, LNET_PHASE_SENDING);
    struct verbs_wr_context wr = begin_wr(connection, O2IB_IMMEDIATE, place);
    uint8_t *bytes = rc_next_frame(connection->rc);

    if (message->header.type != LNET_GET)
        lnet_buffer_read(&message->buffer, bytes + O2IB_IMMEDIATE_HEAD);
    send_bytes(connection, bytes,
               o2ib_immediate_encode(&connection->local, &connection->remote,
                                     return_credits(connection), &message->header, bytes),
               wr);
}

NOINLINE static void post_put_request(struct o2ib_connection *connection,
                                      struct lnet_message *message)
{
    struct o2ib_transfer *transfer = o2ib_transfer_create(connection, false);
    struct o2ib_frame frame;

    transfer->message = message;
    transfer->step = O2IB_AWAIT_ACK;
    transfer->end_type = O2IB_PUT_DONE;
    o2ib_transfer_enter(transfer, LNET_PHASE_PEER);
    frame.type = O2IB_PUT_REQ;
    frame.header = message->header;
    frame.cookie = transfer->cookie;
    spend_credit(connection, o2ib_now(connection->peer));
    post_frame(connection, &frame, NULL);
}

/* Frames that cost no credit go first, so that they are never kept from the send queue. */
static inline bool can_take(struct o2ib_connection *connection, const struct lnet_message *message)
{
    return connection->credits && !connection->wrs_to_prove && cds_list_empty(&connection->ready) &&
           rc_send_room(connection->rc) &&
           (is_immediate(message) || connection->outgoing_count < connection->parameters.depth);
}

/*
 * The next connection in rotation that can take the message now, or NULL. A response prefers the
 * one that the peer has used last, since rdma_cm may not have told us yet that it closed another.
 */
static inline struct o2ib_connection *pick(struct o2ib_peer *peer,
                                           const struct lnet_message *message)
{
    struct o2ib_connection *connection = peer->last_heard;

    if (!lnet_header_is_request(&message->header) && connection &&
        connection->state == O2IB_ACTIVE && can_take(connection, message))
        return connection;
    cds_list_for_each_entry(connection, &peer->active, active_node) {
        if (!can_take(connection, message))
            continue;
        if (connection->active_node.next != &peer->active) {
            cds_list_del(&connection->active_node);
            cds_list_add_tail(&connection->active_node, &peer->active);
        }
        return connection;
    }
    return NULL;
}

static inline void post_message(struct o2ib_connection *connection, struct lnet_message *message)
{
    if (is_immediate(message))
        post_immediate(connection, message);
    else
        post_put_request(connection, message);
}

NOINLINE static void enqueue(struct o2ib_peer *peer, struct lnet_message *message)
{
    if (o2ib_queue_of(peer)->stopped) {
        lnet_message_undelivered(message, o2ib_stopped_status(peer));
        return;
    }
    lnet_message_enter(o2ib_worker(peer), message, LNET_PHASE_QUEUED);
    cds_list_add_tail(&message->node, &peer->waiting);
    o2ib_peer_flush_soon(peer);
}

COLD static void refuse_large_nid(struct lnd_peer *peer, struct lnet_message *message)
{
    lnd_peer_warn(peer, "a message from %s to %s cannot cross: o2iblnd has no room for a large NID",
                  nid_text(&message->header.source).text,
                  nid_text(&message->header.destination).text);
    lnet_message_undelivered(message, -EAFNOSUPPORT);
}

FLATTEN void o2ib_send(struct lnd_peer *lnd_peer, struct lnet_message *message)
{
    struct o2ib_peer *peer = o2ib_peer_of(lnd_peer);
    struct o2ib_connection *connection;

    if (nid_is_large(&message->header.source) || nid_is_large(&message->header.destination))
        refuse_large_nid(lnd_peer, message);
    else if (cds_list_empty(&peer->waiting) && (connection = pick(peer, message)))
        post_message(connection, message);
    else
        enqueue(peer, message);
}

/* The steps of transfers */

static void post_put_ack(struct o2ib_transfer *transfer)
{
    struct o2ib_frame frame;

    frame.type = O2IB_PUT_ACK;
    frame.cookie = transfer->peer_cookie;
    frame.sink_cookie = transfer->cookie;
    frame.descriptor.rkey = transfer->grant.remote.key;
    frame.sink =
        (struct o2ib_fragment){transfer->grant.remote.address, transfer->message->buffer.length};
    transfer->step = O2IB_AWAIT_DONE;
    o2ib_transfer_enter(transfer, LNET_PHASE_READING);
    post_frame(transfer->connection, &frame, NULL);
}

/* Posts as much as lies in one slice and in one fragment. False if the transfer must wait. */
static bool post_write(struct o2ib_transfer *transfer)
{
    struct o2ib_connection *connection = transfer->connection;
    struct lnet_slice slice = lnet_buffer_slice(&transfer->message->buffer, transfer->written);
    struct o2ib_fragment fragment;
    struct verbs_address local;

    if (!o2ib_transfer_find_source(transfer, &slice, &local) ||
        (o2ib_worker(connection->peer)->has_faults &&
         o2ib_fault_fails(connection, O2IB_TYPE_WRITE, LNET_FAULT_FAIL_POST)))
        return false;
    for (;; transfer->fragment++, transfer->fragment_offset = 0) {
        assert(transfer->fragment < transfer->descriptor.count);
        fragment = o2ib_descriptor_fragment(&transfer->descriptor, transfer->fragment);
        if (transfer->fragment_offset < fragment.length)
            break;
    }
    const struct verbs_address remote = {fragment.address + transfer->fragment_offset,
                                         transfer->descriptor.rkey};
    uint32_t length = (uint32_t)MIN(slice.length, fragment.length - transfer->fragment_offset);

    transfer->fragment_offset += length;
    transfer->written += length;
    transfer->posted++;
    rc_write(connection->rc, local, remote, length,
             begin_wr(connection, O2IB_TYPE_WRITE, transfer));
    if (transfer->written == (uint32_t)transfer->wire_status)
        transfer->step = O2IB_SEND_END;
    return true;
}

static void end_if_complete(struct o2ib_transfer *transfer)
{
    if (transfer->step != O2IB_AWAIT_COMPLETIONS || transfer->posted)
        return;
    if (transfer->message && transfer->status == 0) {
        transfer->connection->counters.sent += !transfer->incoming;
        transfer->connection->counters.sent_bytes += transfer->written;
    }
    o2ib_transfer_finalize(transfer, transfer->status);
}

/* The QP keeps the order, so a DONE need not wait for the WRITEs to complete. */
static void post_end(struct o2ib_transfer *transfer)
{
    struct o2ib_connection *connection = transfer->connection;
    struct o2ib_frame frame;

    frame.type = transfer->end_type;
    frame.cookie = transfer->peer_cookie;
    frame.status = transfer->wire_status;
    o2ib_transfer_release_frame(transfer);
    transfer->posted += post_frame(connection, &frame, transfer);
    if (o2ib_connection_may_post(connection)) {
        transfer->step = O2IB_AWAIT_COMPLETIONS;
        end_if_complete(transfer);
    }
}

static bool has_room_for(const struct o2ib_transfer *transfer)
{
    const struct rc_connection *rc = transfer->connection->rc;

    if (transfer->step == O2IB_WRITE)
        return rc_write_room(rc) != 0;
    return transfer->step == O2IB_GRANT ? rc_grant_room(rc) != 0 : rc_send_room(rc) != 0;
}

/* Returns whether the transfer has more to post. */
static bool post_step(struct o2ib_transfer *transfer)
{
    switch (transfer->step) {
    case O2IB_GRANT:
        return o2ib_transfer_grant(transfer);
    case O2IB_WRITE:
        return post_write(transfer);
    case O2IB_SEND_ACK:
        post_put_ack(transfer);
        return false;
    default:
        assert(transfer->step == O2IB_SEND_END);
        post_end(transfer);
        return false;
    }
}

static void post_ready(struct o2ib_connection *connection)
{
    while (o2ib_connection_may_post(connection) && !cds_list_empty(&connection->ready)) {
        struct o2ib_transfer *transfer =
            cds_list_first_entry(&connection->ready, struct o2ib_transfer, ready_node);

        if (!has_room_for(transfer))
            return;
        list_leave(&transfer->ready_node);
        if (post_step(transfer))
            cds_list_add(&transfer->ready_node, &connection->ready);
    }
}

static void post_noop_if_due(struct o2ib_connection *connection)
{
    if (o2ib_connection_may_post(connection) &&
        (o2ib_connection_owes_noop(connection) || connection->owes_first_frame) &&
        connection->noops_posted < O2IB_NOOPS_MAX && rc_send_room(connection->rc)) {
        struct o2ib_frame frame;

        frame.type = O2IB_NOOP;
        connection->noops_posted += post_frame(connection, &frame, NULL);
    }
}

void o2ib_send_flush(struct flush *flush)
{
    struct o2ib_peer *peer = CONTAINER_OF(flush, struct o2ib_peer, flush);
    struct o2ib_connection *connection;

    cds_list_for_each_entry(connection, &peer->connections, node)
        post_ready(connection);
    while (!cds_list_empty(&peer->waiting) &&
           (connection = pick(peer, lnet_list_message(peer->waiting.next))))
        post_message(connection, lnet_list_message(list_pop(&peer->waiting)));
    cds_list_for_each_entry(connection, &peer->connections, node)
        post_noop_if_due(connection);
    if (o2ib_connect_if_needed(peer) || !cds_list_empty(&peer->waiting))
        o2ib_peer_watch(peer);
}

/* An empty WRITE needs no credit, no receive buffer and no rkey. Any other WR does as well. */
void o2ib_send_probe(struct o2ib_connection *connection)
{
    const struct verbs_address none = {0};

    if (connection->posted == 0 && rc_write_room(connection->rc))
        rc_write(connection->rc, none, none, 0, begin_wr(connection, TAG_PROBE, NULL));
}

/*
 * A NOOP gets no answer, and a REPLY may take another connection. A GET_REQ for 0 bytes of the ping
 * buffer gets a GET_DONE on this one, and no kernel logs it. Spending all credits gets a NOOP.
 */
void o2ib_send_ping(struct o2ib_connection *connection)
{
    struct o2ib_peer *peer = connection->peer;

    if (!connection->credits || !rc_send_room(connection->rc))
        return;
    struct o2ib_transfer *transfer = o2ib_transfer_create(connection, false);
    struct o2ib_frame frame = {.type = O2IB_GET_REQ,
                               .cookie = transfer->cookie,
                               .header = {.source = o2ib_peer_ni(peer)->nid,
                                          .destination = peer->lnet.nid,
                                          .source_pid = LNET_PID,
                                          .destination_pid = LNET_PID,
                                          .type = LNET_GET,
                                          .handle = LNET_NO_HANDLE,
                                          .match_bits = PING_MATCH_BITS,
                                          .get.portal = PING_PORTAL}};

    transfer->step = O2IB_AWAIT_GET_DONE;
    transfer->end_type = O2IB_GET_DONE;
    spend_credit(connection, o2ib_now(connection->peer));
    post_frame(connection, &frame, NULL);
}

/* Completions */

static inline void end_immediate(struct o2ib_connection *connection, struct lnet_message **place,
                                 int status)
{
    struct lnet_message *message = *place;

    *place = NULL;
    if (status) {
        connection->counters.errors++;
    } else {
        connection->counters.sent++;
        connection->counters.sent_bytes += message->header.payload_length;
    }
    lnet_message_sent(message, status);
}

void o2ib_send_expire(struct o2ib_connection *connection)
{
    for (uint32_t i = 0; connection->posted && i < connection->capacity; i++) {
        struct lnet_message **place = &connection->sending[i];
        int status = *place ? lnet_message_overdue(*place, o2ib_worker(connection->peer), true) : 0;

        if (status)
            end_immediate(connection, place, status);
    }
}

NOINLINE static void complete_step(struct o2ib_transfer *transfer, bool ok)
{
    assert(transfer->posted > 0);
    transfer->posted--;
    if (!ok && transfer->status == 0)
        transfer->status = transfer->overdue ? transfer->overdue : transfer->connection->status;
    end_if_complete(transfer);
}

static inline void count_completion(struct o2ib_connection *connection)
{
    connection->posted--;
    connection->progress_at = o2ib_now(connection->peer);
}

static inline void use_freed_slot(struct o2ib_connection *connection)
{
    if (!cds_list_empty(&connection->ready) || !cds_list_empty(&connection->peer->waiting) ||
        o2ib_connection_owes_noop(connection))
        o2ib_peer_flush_soon(connection->peer);
}

NOINLINE FLATTEN static void take_any_completion(struct o2ib_connection *connection,
                                                 struct verbs_wr_context wr, bool ok)
{
    assert(ok || connection->state == O2IB_CLOSING);
    count_completion(connection);
    if (connection->wrs_to_prove && --connection->wrs_to_prove &&
        o2ib_connection_may_post(connection))
        o2ib_send_probe(connection);
    if (o2ib_worker(connection->peer)->has_faults && ok && wr.tag != TAG_PROBE)
        ok = !o2ib_fault_fails(connection, (uint8_t)wr.tag, LNET_FAULT_FAIL_COMPLETION);
    use_freed_slot(connection);
    if (wr.tag == O2IB_IMMEDIATE) {
        if (*(struct lnet_message **)wr.object)
            end_immediate(connection, wr.object, ok ? 0 : connection->status);
    } else if (wr.object) {
        complete_step(wr.object, ok);
    } else if (wr.tag == O2IB_NOOP) {
        connection->noops_posted--;
    }
}

FLATTEN void o2ib_take_completion(void *context, struct verbs_wr_context wr, bool ok)
{
    struct o2ib_connection *connection = context;

    if (UNLIKELY(!ok || wr.tag != O2IB_IMMEDIATE || connection->wrs_to_prove ||
                 o2ib_worker(connection->peer)->has_faults ||
                 !*(struct lnet_message **)wr.object)) {
        take_any_completion(connection, wr, ok);
        return;
    }
    count_completion(connection);
    use_freed_slot(connection);
    end_immediate(connection, wr.object, 0);
}
