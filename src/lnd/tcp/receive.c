/* Reads a connection, straight into a message's buffer where it can. */
#include "lnd/tcp/connection.h"

#include "lnet/diag/trace.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

/* So that one busy connection does not starve the others. */
#define READ_BATCH 4

/* After a payload of this size the next head is read alone, so that its payload is not copied. */
#define BULK_PAYLOAD_MIN (16U * 1024)

/* What take_message() returns when LNet has no place for the payload yet. */
#define MUST_WAIT 1

void tcp_receive_end(struct tcp_connection *connection, int status)
{
    struct lnet_message *message = connection->incoming;

    if (!message)
        return;
    connection->incoming = NULL;
    connection->counters.errors += status != 0;
    lnet_message_received(message, status);
}

/* A cookie means something only to the set that it came on, so one from an ended set is dropped. */
static int acknowledge(struct tcp_connection *connection, uint64_t cookie)
{
    if (!tcp_connection_is_open(connection))
        return 0;

    struct tcp_peer *peer = connection->peer;
    int status = tcp_send_noop(
        connection->state == TCP_ACTIVE ? tcp_peer_pick(peer, SOCKLND_BULK_IN) : connection,
        cookie);
    if (status)
        lnd_peer_warn(&peer->lnet, "giving up the connection: the peer does not read the zero-copy "
                                   "acknowledgements that it asks for");
    return status;
}

static int end_frame_if_whole(struct tcp_connection *connection)
{
    if (connection->stream.payload_left != 0)
        return 0;
    tcp_receive_end(connection, 0);
    return connection->cookie ? acknowledge(connection, connection->cookie) : 0;
}

static uint32_t bytes_wanted(const struct tcp_connection *connection)
{
    return connection->incoming ? connection->incoming->buffer.length - connection->filled : 0;
}

static int take_payload(struct tcp_connection *connection, struct tcp_bytes payload)
{
    uint32_t length = (uint32_t)MIN(payload.length, bytes_wanted(connection));

    if (connection->incoming && length != 0) {
        struct lnet_buffer part =
            lnet_buffer_part(&connection->incoming->buffer, connection->filled, length);

        lnet_buffer_write(&part, payload.data);
        connection->filled += length;
    }
    return end_frame_if_whole(connection);
}

static int take_message(struct tcp_connection *connection, struct tcp_item *item)
{
    struct lnd_peer *peer = &connection->peer->lnet;
    struct lnet_header *header = &item->header;
    struct lnet_message *message = NULL;

    assert(!connection->incoming);
    if (connection->user_pid) {
        header->source = peer->nid;
        header->source_pid = connection->user_pid;
    }
    lnet_trace_header(peer, LNET_INCOMING, header);
    connection->peer->used_at = connection->heard_at;
    connection->counters.received++;
    connection->counters.received_bytes += header->payload_length;
    connection->expects_bulk = header->payload_length >= BULK_PAYLOAD_MIN;
    connection->cookie = item->frame.request;
    connection->filled = 0;

    int status = lnet_accept(peer, header, LNET_PAYLOAD_FOLLOWS, &message);
    if (status == -EPROTO)
        return status;
    connection->incoming = status == 0 ? message : NULL;
    if (connection->incoming && message->waiting) {
        message->lnd_private = connection;
        return MUST_WAIT;
    }
    if (connection->incoming && connection->stream.payload_left != 0)
        lnet_message_enter(peer->queue->owner, message, LNET_PHASE_READING);
    return take_payload(connection, item->payload);
}

/* Keeps the input from the waiting message's payload on. */
COLD static int pause_input(struct tcp_connection *connection, struct tcp_bytes payload,
                            struct tcp_bytes rest)
{
    struct tcp_bytes saved = {payload.data, payload.length + rest.length};

    connection->stream.payload_left += (uint32_t)payload.length;
    if (!connection->paused && saved.length != 0) {
        connection->unparsed = malloc(saved.length);
        if (!connection->unparsed)
            return -ENOMEM;
        saved.data = memcpy(connection->unparsed, saved.data, saved.length);
    }
    connection->saved = saved;
    tcp_connection_pause(connection, true);
    return 0;
}

static int parse(struct tcp_connection *connection, struct tcp_bytes input)
{
    struct lnd_peer *peer = &connection->peer->lnet;
    struct tcp_item item;
    int status = 0;

    while (status == 0) {
        switch (tcp_stream_next(&connection->stream, &input, &item)) {
        case TCP_ITEM_NONE:
            return 0;
        case TCP_ITEM_NOOP:
            break; /* a keepalive; we never ask for an acknowledgement */
        case TCP_ITEM_MESSAGE:
            status = take_message(connection, &item);
            if (status == MUST_WAIT)
                return pause_input(connection, item.payload, input);
            break;
        case TCP_ITEM_PAYLOAD:
            status = take_payload(connection, item.payload);
            break;
        case TCP_ITEM_ERROR:
            lnet_count_malformed(peer->queue->owner, peer->queue->ni, &peer->nid, item.cause);
            return -EPROTO;
        }
    }
    return status;
}

/* `direct` bytes went straight into the message's buffer, and `input` came after them. */
static int take_bytes(struct tcp_connection *connection, uint32_t direct, struct tcp_bytes input)
{
    int status = 0;

    connection->heard_at = connection->used_at = tcp_peer_now(connection->peer);
    if (direct != 0) {
        connection->filled += direct;
        tcp_stream_skip(&connection->stream, direct);
        status = end_frame_if_whole(connection);
    }
    return status ? status : parse(connection, input);
}

static void take_end(struct tcp_connection *connection, int cause)
{
    /* The kernel closes with a reset, so that is as normal as the end of the stream. */
    if (cause != ECONNRESET && cause != EPIPE) {
        lnd_peer_warn(&connection->peer->lnet, "lost a connection: %s", strerror(cause));
        if (connection->peer->set_size == 0 || connection->state == TCP_ACTIVE) {
            lnd_peer_report_failure(&connection->peer->lnet);
            lnd_peer_report_loss(&connection->peer->lnet); /* Linux has given up on the host */
        }
    }
    tcp_peer_take_close(connection);
    tcp_connection_close(connection, -ECONNRESET, false);
}

static size_t scratch_wanted(const struct tcp_connection *connection)
{
    const struct tcp_stream *stream = &connection->stream;
    size_t unwanted = stream->payload_left - bytes_wanted(connection);

    if (!connection->expects_bulk)
        return TCP_SCRATCH_SIZE;
    return MIN(unwanted + socklnd_head_size(stream->version) - stream->held, TCP_SCRATCH_SIZE);
}

enum read_result {
    READ_NOTHING,
    READ_ALL,
    READ_PART, /* the socket may have more */
};

static enum read_result read_once(struct tcp_connection *connection)
{
    uint8_t *scratch = tcp_peer_queue(connection->peer)->input;
    struct lnet_slice sink =
        bytes_wanted(connection)
            ? lnet_buffer_slice(&connection->incoming->buffer, connection->filled)
            : (struct lnet_slice){0};
    uint32_t wanted = (uint32_t)sink.length;
    struct iovec pieces[] = {{sink.data, wanted}, {scratch, scratch_wanted(connection)}};
    struct msghdr both = {.msg_iov = pieces, .msg_iovlen = ARRAY_LENGTH(pieces)};
    ssize_t got = wanted ? recvmsg(connection->descriptor, &both, 0)
                         : recv(connection->descriptor, scratch, pieces[1].iov_len, 0);

    if (got < 0 && errno == EAGAIN) {
        connection->open_at = tcp_peer_now(connection->peer);
        return READ_NOTHING;
    }
    if (got <= 0) {
        take_end(connection, got == 0 ? EPIPE : errno);
        return READ_ALL;
    }

    uint32_t direct = MIN((uint32_t)got, wanted);
    int status = take_bytes(connection, direct, (struct tcp_bytes){scratch, (size_t)got - direct});
    if (status)
        tcp_peer_fail(connection, status);
    return status == 0 && (size_t)got == wanted + pieces[1].iov_len ? READ_PART : READ_ALL;
}

bool tcp_receive(struct tcp_connection *connection)
{
    enum read_result result = connection->paused ? READ_NOTHING : read_once(connection);

    if (result == READ_NOTHING)
        return false;
    for (int i = 1; i < READ_BATCH && result == READ_PART && !connection->paused; i++)
        result = read_once(connection);
    if (tcp_stream_is_in_frame(&connection->stream))
        tcp_peer_watch(connection->peer);
    return true;
}

static void parse_saved(struct flush *flush)
{
    struct tcp_connection *connection = CONTAINER_OF(flush, struct tcp_connection, resume);
    int status = end_frame_if_whole(connection);

    assert(connection->paused && connection->state != TCP_CLOSED);
    if (status == 0)
        status = take_bytes(connection, 0, connection->saved);
    if (status) {
        tcp_peer_fail(connection, status);
    } else if (!connection->incoming || !connection->incoming->waiting) {
        free(connection->unparsed);
        connection->unparsed = NULL;
        tcp_connection_pause(connection, false);
        tcp_peer_watch(connection->peer);
    }
}

/* LNet is in the middle of a list of waiting messages, so parsing goes on in a flush. */
void tcp_receive_resume(struct lnet_message *message, int status)
{
    struct tcp_connection *connection = message->lnd_private;
    struct lnet_ni_queue *queue = connection->peer->lnet.queue;

    assert(connection->paused && connection->incoming == message);
    if (status)
        tcp_receive_end(connection, status);
    else
        lnet_message_enter(queue->owner, message, LNET_PHASE_READING);
    connection->resume.run = parse_saved;
    worker_flush_soon(queue->worker, &connection->resume);
}
