/* Writes a connection's queue in batches, and keeps the stream whole when a message ends early. */
#include "lnd/tcp/connection.h"

#include "lnet/diag/trace.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

/* Up to this size, a copy costs less than an iovec of its own. */
#define COPY_MAX 1024U
#define PIECES_MAX 64U

/* The rest of one frame, and far more acknowledgements than a peer has credits. */
#define TX_BUFFER_MAX (2 * LNET_MTU)
#define TX_BUFFER_KEPT (16 * SOCKLND_FRAME_SIZE)

/* A connection that was open this recently is not checked again before a write. */
#define OPEN_INTERVAL (100 * MICROSECOND)

/* One write. Heads and small payloads lie together in the queue's scratch buffer. */
struct batch {
    struct iovec pieces[PIECES_MAX];
    size_t count;
    size_t size;
    uint8_t *scratch; /* the free part */
    uint8_t *scratch_end;
};

static uint32_t frame_size(const struct tcp_connection *connection,
                           const struct lnet_message *message)
{
    return socklnd_head_size(connection->version) + message->header.payload_length;
}

static struct lnet_message *first_message(struct tcp_connection *connection)
{
    return cds_list_first_entry(&connection->queue, struct lnet_message, node);
}

void tcp_send_enqueue(struct tcp_connection *connection, struct lnet_message *message)
{
    assert(tcp_connection_is_open(connection));
    lnet_message_enter(connection->peer->lnet.queue->owner, message, LNET_PHASE_SENDING);
    cds_list_add_tail(&message->node, &connection->queue);
    connection->queued++;
    connection->queued_bytes += frame_size(connection, message);
}

static void dequeue(struct tcp_connection *connection, struct lnet_message *message)
{
    assert(connection->queued > 0);
    if (message == first_message(connection))
        connection->written = 0;
    list_leave(&message->node);
    connection->queued--;
    connection->queued_bytes -= frame_size(connection, message);
}

static int tx_buffer_reserve(struct tcp_tx_buffer *tx_buffer, uint32_t more)
{
    uint32_t needed = tx_buffer->length + more;

    if (needed <= tx_buffer->capacity)
        return 0;
    if (needed > TX_BUFFER_MAX)
        return -ENOBUFS;

    uint32_t capacity = MAX(MAX(needed, 2 * tx_buffer->capacity), TX_BUFFER_KEPT);
    uint8_t *bytes = realloc(tx_buffer->bytes, capacity);
    if (!bytes)
        return -ENOMEM;
    tx_buffer->bytes = bytes;
    tx_buffer->capacity = capacity;
    return 0;
}

static void tx_buffer_drop(struct tcp_tx_buffer *tx_buffer, uint32_t length)
{
    assert(length <= tx_buffer->length);
    tx_buffer->length -= length;
    if (tx_buffer->length != 0) {
        memmove(tx_buffer->bytes, tx_buffer->bytes + length, tx_buffer->length);
    } else if (tx_buffer->capacity > TX_BUFFER_KEPT) {
        free(tx_buffer->bytes);
        *tx_buffer = (struct tcp_tx_buffer){0};
    }
}

int tcp_send_noop(struct tcp_connection *connection, uint64_t cookie)
{
    struct tcp_tx_buffer *tx_buffer = &connection->tx_buffer;
    int status = tx_buffer_reserve(tx_buffer, SOCKLND_FRAME_SIZE);

    if (status)
        return status;
    tx_buffer->length +=
        (uint32_t)socklnd_noop_encode(cookie, tx_buffer->bytes + tx_buffer->length);
    tcp_peer_flush_soon(connection->peer);
    return 0;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): an iovec's pointer is not const */
static void batch_add(struct batch *batch, uint8_t *bytes, size_t length)
{
    struct iovec *last = batch->count ? &batch->pieces[batch->count - 1] : NULL;

    if (last && (uint8_t *)last->iov_base + last->iov_len == bytes)
        last->iov_len += length;
    else
        batch->pieces[batch->count++] = (struct iovec){bytes, length};
    batch->size += length;
}

static bool batch_has_room(const struct batch *batch)
{
    return batch->count + 2 <= PIECES_MAX &&
           batch->scratch_end - batch->scratch >= SOCKLND_HEAD_MAX + COPY_MAX;
}

/* Adds the message's frame, but for its first `skip` bytes. Returns whether all of it fitted. */
static bool batch_add_frame(struct batch *batch, const struct lnet_message *message,
                            uint32_t version, size_t skip)
{
    uint8_t *frame = batch->scratch;
    size_t copied = socklnd_head_encode(&message->header, version, frame);
    uint32_t uncopied = message->header.payload_length;

    if (uncopied != 0 && uncopied <= COPY_MAX) {
        lnet_buffer_read(&message->buffer, frame + copied);
        copied += uncopied;
        uncopied = 0;
    }
    batch->scratch += copied;
    if (skip < copied)
        batch_add(batch, frame + skip, copied - skip);
    for (skip -= MIN(skip, copied); skip < uncopied && batch->count < PIECES_MAX;) {
        struct lnet_slice slice = lnet_buffer_slice(&message->buffer, (uint32_t)skip);

        batch_add(batch, slice.data, slice.length);
        skip += slice.length;
    }
    return skip >= uncopied;
}

/* The order is: the rest of a partly written frame, `tx_buffer`, and then new frames. */
static void gather(struct tcp_connection *connection, struct batch *batch)
{
    struct tcp_tx_buffer *tx_buffer = &connection->tx_buffer;
    size_t skip = connection->written;
    struct lnet_message *message;

    batch->count = batch->size = 0;
    batch->scratch = tcp_peer_queue(connection->peer)->output;
    batch->scratch_end = batch->scratch + TCP_SCRATCH_SIZE;
    if (skip == 0 && tx_buffer->length != 0)
        batch_add(batch, tx_buffer->bytes, tx_buffer->length);
    cds_list_for_each_entry(message, &connection->queue, node) {
        if (!batch_add_frame(batch, message, connection->version, skip) || !batch_has_room(batch) ||
            (skip != 0 && tx_buffer->length != 0))
            return;
        skip = 0;
    }
}

static void account(struct tcp_connection *connection, size_t length)
{
    if (connection->written == 0 && connection->tx_buffer.length != 0) {
        uint32_t buffered = (uint32_t)MIN(length, connection->tx_buffer.length);

        tx_buffer_drop(&connection->tx_buffer, buffered);
        length -= buffered;
    }
    while (length != 0) {
        struct lnet_message *message = first_message(connection);
        uint32_t rest = frame_size(connection, message) - connection->written;

        if (length < rest) {
            connection->written += (uint32_t)length;
            return;
        }
        length -= rest;
        connection->counters.sent++;
        connection->counters.sent_bytes += message->header.payload_length;
        lnet_trace_header(message->lnd_peer, LNET_OUTGOING, &message->header);
        dequeue(connection, message);
        lnet_message_sent(message, 0);
    }
}

static int write_batch(struct tcp_connection *connection)
{
    struct batch batch;

    gather(connection, &batch);

    struct msghdr pieces = {.msg_iov = batch.pieces, .msg_iovlen = batch.count};
    ssize_t written = sendmsg(connection->descriptor, &pieces, MSG_NOSIGNAL);
    if (written < 0)
        return -errno;
    account(connection, (size_t)written);
    return (size_t)written == batch.size ? 0 : -EAGAIN;
}

/* A write to a socket that the peer has closed succeeds, and its message is lost. */
static bool has_closed(struct tcp_connection *connection, nanos now)
{
    if (now - connection->open_at < OPEN_INTERVAL)
        return false;
    connection->open_at = now;
    return tcp_socket_has_hung_up(connection->descriptor);
}

/*
 * Fails queued PUTs whose portal the peer has reported full since they were queued. Otherwise they
 * would fill the peer's overflow.
 */
static void fail_refused(struct tcp_connection *connection)
{
    struct lnet_message *message;
    struct lnet_message *next;

    cds_list_for_each_entry_safe(message, next, &connection->queue, node) {
        if ((connection->written == 0 || message != first_message(connection)) &&
            lnet_full_portals_refuse(message)) {
            dequeue(connection, message);
            lnet_message_sent(message, -ENOBUFS);
        }
    }
}

void tcp_send_write(struct tcp_connection *connection)
{
    struct tcp_queue *queue = tcp_peer_queue(connection->peer);
    nanos now = queue->lnet.worker->now;
    int status = has_closed(connection, now) ? -EPIPE : 0;

    if (!connection->outstanding)
        connection->progress_at = now;
    connection->outstanding = true;
    connection->used_at = now;
    if (connection->queued_bytes > 4 * LNET_MTU)
        fail_refused(connection);
    while (status == 0 && tcp_connection_has_output(connection))
        status = write_batch(connection);
    if (status == -EAGAIN)
        tcp_connection_await_room(connection, true);
    else if (status)
        tcp_peer_take_close(connection);
    worker_poll_start(queue->lnet.worker, &queue->poller); /* an answer is likely */
}

/*
 * The stream must stay in frame, so the rest of the first frame goes to the front of `tx_buffer`.
 */
static int copy_first_frame(struct tcp_connection *connection)
{
    struct tcp_tx_buffer *tx_buffer = &connection->tx_buffer;
    const struct lnet_message *message = first_message(connection);
    uint32_t rest = frame_size(connection, message) - connection->written;
    uint32_t payload_rest = MIN(rest, message->header.payload_length);
    struct lnet_buffer payload = lnet_buffer_part(
        &message->buffer, message->header.payload_length - payload_rest, payload_rest);
    uint8_t head[SOCKLND_HEAD_MAX];
    size_t head_size = socklnd_head_encode(&message->header, connection->version, head);
    size_t head_rest = rest - payload_rest;
    int status = tx_buffer_reserve(tx_buffer, rest);

    if (status)
        return status;
    memmove(tx_buffer->bytes + rest, tx_buffer->bytes, tx_buffer->length);
    lnet_buffer_read(&payload, mempcpy(tx_buffer->bytes, head + head_size - head_rest, head_rest));
    tx_buffer->length += rest;
    return 0;
}

int tcp_send_expire(struct tcp_connection *connection)
{
    struct lnet_message *message;
    struct lnet_message *next;

    cds_list_for_each_entry_safe(message, next, &connection->queue, node) {
        bool begun = connection->written != 0 && message == first_message(connection);
        int status = lnet_message_overdue(message, connection->peer->lnet.queue->owner, begun);

        if (status == 0)
            continue;

        int copy_status = begun ? copy_first_frame(connection) : 0;
        if (copy_status)
            return copy_status;
        connection->counters.errors++;
        dequeue(connection, message);
        if (begun)
            lnet_message_sent(message, status);
        else
            lnet_message_undelivered(message, status);
    }
    return 0;
}

void tcp_send_requeue(struct tcp_connection *connection)
{
    struct tcp_peer *peer = connection->peer;

    /* From the last to the first, so that they keep their order. */
    while (connection->queued > (connection->written != 0)) {
        struct lnet_message *message =
            CONTAINER_OF(connection->queue.prev, struct lnet_message, node);

        dequeue(connection, message);
        cds_list_add(&message->node, &peer->waiting);
        tcp_peer_flush_soon(peer);
    }
}

void tcp_send_end(struct tcp_connection *connection, int status)
{
    tcp_send_requeue(connection);
    tx_buffer_drop(&connection->tx_buffer, connection->tx_buffer.length);
    if (connection->queued != 0) {
        struct lnet_message *message = first_message(connection);

        dequeue(connection, message);
        lnet_message_undelivered(message, status);
    }
}
