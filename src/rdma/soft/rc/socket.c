/* The TCP connection of an ID of the RC model. It carries the handshake, and then the QP's frames.
 */
#include "rdma/soft/rc/internal.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define BUFFERS_PER_DRIVE 8

static bool is_ready_to_send(const struct soft_rc_id *id)
{
    return id->qp && id->qp->qp.state == IBV_QPS_RTS;
}

/* Returns 0 or an errno. */
static int write_output(struct soft_stream *stream)
{
    struct iovec part = {stream->output.bytes, stream->output.length};
    ssize_t moved = part.iov_len ? soft_stream_write(stream, &part, 1) : 0;

    if (moved < 0)
        return errno;
    soft_buffer_consume(&stream->output, (size_t)moved);
    return 0;
}

static bool take_handshake(struct soft_rc_id *id)
{
    struct soft_buffer *input = &id->socket->stream.input;
    struct soft_header header;

    while (id->state != SOFT_RC_CONNECTED && input->length >= SOFT_HEADER_SIZE) {
        if (!soft_header_decode(input->bytes, &header) || header.length > RC_ACCEPT_DATA_MAX)
            return false;
        if (input->length < SOFT_HEADER_SIZE + header.length)
            break;
        if (!soft_rc_id_take_frame(id, &header, input->bytes + SOFT_HEADER_SIZE))
            return false;
        soft_buffer_consume(input, SOFT_HEADER_SIZE + header.length);
    }
    return true;
}

/* Returns 0 or an errno. */
static int receive(struct soft_rc_id *id)
{
    struct soft_stream *stream = &id->socket->stream;

    for (int i = 0; i < BUFFERS_PER_DRIVE; i++) {
        struct iovec part = {stream->input.bytes + stream->input.length,
                             soft_buffer_room(&stream->input)};

        errno = ECONNRESET; /* stands for the end of the stream */
        ssize_t moved = soft_stream_read(stream, &part, 1);

        if (moved < 0)
            return errno;
        stream->input.length += (size_t)moved;
        if (id->misses_input) {
            id->misses_input = moved == 0;
            break;
        }
        if (!take_handshake(id) || (id->state == SOFT_RC_CONNECTED && !soft_rc_qp_take_input(id)))
            return EPROTO;
        if ((size_t)moved < part.iov_len)
            break;
    }
    return 0;
}

/* The registrar drives a socket until its QP is ready to send, and the QP's worker from then on. */
static bool watch(struct soft_rc_id *id)
{
    struct soft_stream *stream = &id->socket->stream;
    bool is_ready = is_ready_to_send(id);
    const struct soft_rc_set *set =
        is_ready ? &soft_rc_channel_of(id->qp->qp.recv_cq->channel)->set : &id->device->set;
    bool has_output = stream->output.length > 0 || (is_ready && soft_rc_qp_has_output(id->qp));

    if (stream->events && stream->epoll_fd != set->epoll_fd)
        soft_stream_unwatch(stream);
    return soft_stream_watch(stream, set->epoll_fd, has_output ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

/* Returns 0 or an errno. */
static int transmit(struct soft_rc_id *id)
{
    struct soft_stream *stream = &id->socket->stream;

    for (int i = 0; i < BUFFERS_PER_DRIVE; i++) {
        if (is_ready_to_send(id) && !soft_rc_qp_fill_output(id))
            return EPROTO;
        int cause = write_output(stream);

        if (cause) {
            receive(id); /* the peer may have said why */
            return cause;
        }
        if (stream->output.length > 0 || !is_ready_to_send(id) || !soft_rc_qp_has_output(id->qp))
            break;
    }
    return watch(id) ? 0 : errno;
}

void soft_rc_socket_send(struct soft_rc_id *id)
{
    int cause = transmit(id);

    if (cause)
        soft_rc_id_break(id, cause);
}

static void became_ready(struct soft_watch *watch, uint32_t events)
{
    struct soft_rc_id *id = CONTAINER_OF(watch, struct soft_rc_socket, stream.watch)->id;
    int cause = events & ~EPOLLOUT ? receive(id) : 0;

    if (cause)
        soft_rc_id_break(id, cause);
    else
        soft_rc_socket_send(id);
}

bool soft_rc_socket_open(struct soft_rc_id *id, int fd)
{
    id->socket = malloc(sizeof *id->socket);
    if (!id->socket) {
        close(fd);
        return false;
    }
    id->socket->id = id;
    id->socket->stream.watch.ready = became_ready;
    soft_stream_open(&id->socket->stream, fd);
    return true;
}

void soft_rc_socket_close(struct soft_rc_id *id)
{
    if (!id->socket)
        return;
    write_output(&id->socket->stream);
    soft_stream_close(&id->socket->stream);
    free(id->socket);
    id->socket = NULL;
}

void soft_rc_socket_put(struct soft_rc_id *id, const struct soft_header *header, const void *data)
{
    struct soft_buffer *output = &id->socket->stream.output;

    soft_header_encode(header, soft_buffer_extend(output, SOFT_HEADER_SIZE));
    if (data)
        memcpy(soft_buffer_extend(output, header->length), data, header->length);
}
