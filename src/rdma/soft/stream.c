#include "rdma/soft/stream.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

void soft_buffer_consume(struct soft_buffer *buffer, size_t length)
{
    buffer->length -= length;
    if (length > 0)
        memmove(buffer->bytes, buffer->bytes + length, buffer->length);
}

void soft_stream_open(struct soft_stream *stream, int fd)
{
    const int on = 1;

    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    /* Or a host that vanished would hold its connections for ever. */
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
    stream->fd = fd;
    stream->events = 0;
    stream->input.length = 0;
    stream->output.length = 0;
}

void soft_stream_close(struct soft_stream *stream)
{
    soft_stream_unwatch(stream);
    close(stream->fd);
    stream->fd = -1;
}

bool soft_stream_watch(struct soft_stream *stream, int epoll_fd, uint32_t events)
{
    struct epoll_event event = {.events = events, .data.ptr = &stream->watch};

    if (events == stream->events)
        return true;
    if (epoll_ctl(epoll_fd, stream->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, stream->fd, &event) < 0)
        return false;
    stream->epoll_fd = epoll_fd;
    stream->events = events;
    return true;
}

void soft_stream_unwatch(struct soft_stream *stream)
{
    if (stream->events)
        epoll_ctl(stream->epoll_fd, EPOLL_CTL_DEL, stream->fd, NULL);
    stream->events = 0;
}

static ssize_t outcome(ssize_t moved)
{
    if (moved > 0)
        return moved;
    return moved < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : -1;
}

ssize_t soft_stream_read(struct soft_stream *stream, struct iovec *parts, size_t count)
{
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = count};

    return outcome(recvmsg(stream->fd, &message, 0));
}

ssize_t soft_stream_write(struct soft_stream *stream, struct iovec *parts, size_t count)
{
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = count};

    return outcome(sendmsg(stream->fd, &message, MSG_NOSIGNAL));
}
