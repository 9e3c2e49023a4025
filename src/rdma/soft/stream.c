#include "rdma/soft/stream.h"

#include <arpa/inet.h>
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

bool soft_is_unicast(struct in_addr host)
{
    in_addr_t value = ntohl(host.s_addr);

    return value != INADDR_ANY && value != INADDR_BROADCAST && !IN_MULTICAST(value);
}

/* Returns the socket or a negative errno. */
static int listen_on(struct in_addr host, uint16_t port)
{
    struct sockaddr_in local = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = host};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    const int on = 1;
    int cause;

    if (fd < 0)
        return -errno;
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        bind(fd, (struct sockaddr *)&local, sizeof local) == 0 && listen(fd, SOMAXCONN) == 0)
        return fd;
    cause = errno;
    close(fd);
    return -cause;
}

static int listen_failed(struct in_addr host, uint16_t port, int status, struct error *error)
{
    char text[INET_ADDRSTRLEN];

    inet_ntop(AF_INET, &host, text, sizeof text);
    switch (status) {
    case -EINVAL:
        return FAIL(error, status, "a software device needs one address of this host, not %s",
                    text);
    case -EADDRNOTAVAIL:
        return FAIL(error, -ENODEV,
                    "%s is not an address of this host; give the software device one that is, "
                    "such as 127.0.0.2",
                    text);
    case -EADDRINUSE:
        return FAIL(error, status,
                    "port %d of %s is taken, perhaps by another software device; stop that, or "
                    "use another address",
                    port, text);
    default:
        return FAIL(error, status, "cannot start a software device on %s: %s", text,
                    strerror(-status));
    }
}

int soft_listen(struct in_addr host, uint16_t port, struct error *error)
{
    int fd = soft_is_unicast(host) ? listen_on(host, port) : -EINVAL;

    return fd < 0 ? listen_failed(host, port, fd, error) : fd;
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

bool soft_stream_connect(struct soft_stream *stream, struct in_addr host, struct in_addr peer,
                         uint16_t port)
{
    struct sockaddr_in local = {.sin_family = AF_INET, .sin_addr = host};
    struct sockaddr_in remote = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = peer};
    const int on = 1;

    setsockopt(stream->fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &on, sizeof on);
    return bind(stream->fd, (struct sockaddr *)&local, sizeof local) == 0 &&
           (connect(stream->fd, (struct sockaddr *)&remote, sizeof remote) == 0 ||
            errno == EINPROGRESS);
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
