/* A TCP connection to a peer, and a ping over it, made without the daemon. */
#include "base/clock.h"
#include "doctor/gather.h"
#include "lnd/tcp/socket.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

struct line {
    int descriptor;
    nanos deadline;
    struct socklnd_hello hello; /* the peer's */
};

static struct line line_on(int descriptor, const struct call *call)
{
    return (struct line){descriptor, .deadline = monotonic_now() + call->timeout_ms * MILLISECOND};
}

static int await(const struct line *line, short event)
{
    struct pollfd query = {.fd = line->descriptor, .events = event};
    nanos now = monotonic_now();

    if (now >= line->deadline)
        return -ETIMEDOUT;
    return poll(&query, 1, (int)howmany(line->deadline - now, MILLISECOND)) > 0 ? 0 : -ETIMEDOUT;
}

static int await_connection(const struct line *line)
{
    int status = await(line, POLLOUT);
    int cause = 0;
    socklen_t size = sizeof cause;

    getsockopt(line->descriptor, SOL_SOCKET, SO_ERROR, &cause, &size);
    return status ? status : -cause;
}

/* From any port, unlike the daemon, so that it takes no privilege. */
int call_connect(const struct call *call)
{
    const union tcp_endpoint local = tcp_endpoint_of(&call->local, 0);
    const union tcp_endpoint peer = tcp_endpoint_of(&call->peer, call->port);
    struct line line =
        line_on(socket(peer.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), call);

    if (line.descriptor < 0)
        return -errno;
    bool begun = bind(line.descriptor, &local.any, sizeof local) == 0 &&
                 (connect(line.descriptor, &peer.any, sizeof peer) == 0 || errno == EINPROGRESS);
    int status = begun ? await_connection(&line) : -errno;

    close(line.descriptor);
    return status;
}

/* Discards what it reads if `bytes` is NULL. */
static int receive(const struct line *line, uint8_t *bytes, size_t length)
{
    for (size_t have = 0; have < length;) {
        int status = await(line, POLLIN);

        if (status)
            return status;
        ssize_t got = recv(line->descriptor, bytes ? bytes + have : NULL, length - have,
                           bytes ? 0 : MSG_TRUNC);

        if (got <= 0)
            return got == 0 ? -ECONNRESET : -errno;
        have += (size_t)got;
    }
    return 0;
}

static int greet(struct line *line, const struct call *call)
{
    const struct socklnd_hello hello = {
        .incarnation = wall_clock_now(),
        .sender = call->local,
        .receiver = call->peer,
        .version = nid_is_large(&call->local) ? SOCKLND_V4 : SOCKLND_V3,
        .pid = LNET_PID,
        .type = SOCKLND_CONTROL,
    };
    struct tcp_hello_buffer greeting = {0};
    uint8_t bytes[SOCKLND_REQUEST_MAX + SOCKLND_HELLO_MAX];
    size_t size = socklnd_request_encode(&call->peer, bytes);

    size += socklnd_hello_encode(&hello, bytes + size);
    int status = tcp_socket_send_hello(line->descriptor, bytes, size);

    if (status)
        return status;
    do
        status = await(line, POLLIN);
    while (status == 0 &&
           (status = tcp_socket_read_hello(line->descriptor, &greeting, &line->hello)) == -EAGAIN);
    return status == 0 && line->hello.type == SOCKLND_NONE ? -EBUSY : status;
}

static int send_get(const struct line *line, const struct call *call)
{
    const struct lnet_header get = {
        .destination = call->peer,
        .source = call->local,
        .destination_pid = LNET_PID,
        .source_pid = LNET_PID,
        .type = LNET_GET,
        .match_bits = PING_MATCH_BITS,
        .get = {.portal = PING_PORTAL, .sink_length = PING_SIZE_MAX},
    };
    uint8_t bytes[SOCKLND_HEAD_MAX];

    return tcp_socket_send_hello(line->descriptor, bytes,
                                 socklnd_head_encode(&get, line->hello.version, bytes));
}

static int receive_header(const struct line *line, struct lnet_header *header)
{
    uint8_t bytes[SOCKLND_HEAD_MAX];
    uint32_t type = SOCKLND_NOOP;
    int status = 0;

    while (type == SOCKLND_NOOP && (status = receive(line, bytes, SOCKLND_FRAME_SIZE)) == 0)
        type = socklnd_frame_decode(bytes, line->hello.swapped).type;
    if (status || type != SOCKLND_LNET)
        return status ? status : -EPROTO;
    status = receive(line, bytes, socklnd_head_size(line->hello.version) - SOCKLND_FRAME_SIZE);
    if (status)
        return status;
    const char *fault = line->hello.version == SOCKLND_V4 ? lnet_header_decode(bytes, header)
                                                          : lnet_header_decode_small(bytes, header);
    return fault ? -EPROTO : 0;
}

/* The peer may first ask who we are, and gets no answer. */
static int receive_reply(const struct line *line, struct ping *ping)
{
    uint8_t bytes[PING_SIZE_MAX];
    struct lnet_header header;
    int status;

    while ((status = receive_header(line, &header)) == 0 && header.type != LNET_REPLY) {
        if ((status = receive(line, NULL, header.payload_length)))
            return status;
    }
    if (status)
        return status;
    size_t length = MIN(header.payload_length, sizeof bytes);

    status = receive(line, bytes, length);
    return status == 0 && ping_decode(bytes, length, ping) ? -EPROTO : status;
}

int call_ping(const struct call *call, struct ping *ping)
{
    struct line line = line_on(tcp_socket_connect(&call->local, &call->peer, call->port), call);

    if (line.descriptor < 0)
        return line.descriptor;
    int status = await_connection(&line);

    if (status == 0)
        status = greet(&line, call);
    if (status == 0)
        status = send_get(&line, call);
    if (status == 0)
        status = receive_reply(&line, ping);
    tcp_socket_close(line.descriptor);
    return status;
}
