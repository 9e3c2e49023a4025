/* A TCP connection to a peer, and a ping over it, made without the daemon. */
#include "base/clock.h"
#include "doctor/gather.h"
#include "lnd/tcp/socket.h"

#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

struct connection {
    int descriptor;
    nanos deadline;
    struct socklnd_hello hello; /* the peer's */
};

static struct connection connection_on(int descriptor, const struct tcp_call *call)
{
    return (struct connection){descriptor,
                               .deadline = monotonic_now() + call->timeout_ms * MILLISECOND};
}

static int await(const struct connection *connection, short event)
{
    struct pollfd query = {.fd = connection->descriptor, .events = event};
    nanos left = connection->deadline - MIN(monotonic_now(), connection->deadline);

    return poll(&query, 1, (int)howmany(left, MILLISECOND)) > 0 ? 0 : -ETIMEDOUT;
}

static int await_connection(const struct connection *connection)
{
    int status = await(connection, POLLOUT);
    int cause = 0;
    socklen_t size = sizeof cause;

    getsockopt(connection->descriptor, SOL_SOCKET, SO_ERROR, &cause, &size);
    return status ? status : -cause;
}

/* From any port, unlike the daemon, so that it takes no privilege. */
static int begin_connection(const struct tcp_call *call)
{
    const union tcp_endpoint local = tcp_endpoint_of(&call->local, 0);
    const union tcp_endpoint peer = tcp_endpoint_of(&call->peer, call->port);
    int descriptor = socket(peer.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (descriptor < 0)
        return -errno;
    if (bind(descriptor, &local.any, sizeof local) == 0 &&
        (connect(descriptor, &peer.any, sizeof peer) == 0 || errno == EINPROGRESS))
        return descriptor;
    int status = -errno;

    close(descriptor);
    return status;
}

void calls_connect(const struct tcp_call *calls, size_t count, int *statuses)
{
    struct connection connections[CALLS_MAX];

    assert(count <= CALLS_MAX);
    for (size_t i = 0; i < count; i++)
        connections[i] = connection_on(begin_connection(&calls[i]), &calls[i]);
    for (size_t i = 0; i < count; i++) {
        statuses[i] = connections[i].descriptor;
        if (connections[i].descriptor >= 0) {
            int status = await_connection(&connections[i]);

            /* LNet resets a connection from an unprivileged port, but only after it was made. */
            statuses[i] = status == -ECONNRESET || status == -EPIPE ? 0 : status;
            close(connections[i].descriptor);
        }
    }
}

/* Discards what it reads if `bytes` is NULL. */
static int receive(const struct connection *connection, uint8_t *bytes, size_t length)
{
    for (size_t have = 0; have < length;) {
        /* A peer that never stops sending must not outlast the deadline. */
        int status =
            monotonic_now() < connection->deadline ? await(connection, POLLIN) : -ETIMEDOUT;

        if (status)
            return status;
        ssize_t got = recv(connection->descriptor, bytes ? bytes + have : NULL, length - have,
                           bytes ? 0 : MSG_TRUNC);

        if (got <= 0)
            return got == 0 ? -ECONNRESET : -errno;
        have += (size_t)got;
    }
    return 0;
}

static int exchange_hellos(struct connection *connection, const struct tcp_call *call)
{
    const struct socklnd_hello hello = {
        .incarnation = wall_clock_now(),
        .sender = call->local,
        .receiver = call->peer,
        .version = nid_is_large(&call->local) ? SOCKLND_V4 : SOCKLND_V3,
        .pid = LNET_PID,
        .type = SOCKLND_CONTROL,
    };
    struct tcp_hello_buffer buffer = {0};
    uint8_t bytes[SOCKLND_REQUEST_MAX + SOCKLND_HELLO_MAX];
    size_t size = socklnd_request_encode(&call->peer, bytes);

    size += socklnd_hello_encode(&hello, bytes + size);
    int status = tcp_socket_send_hello(connection->descriptor, bytes, size);

    if (status)
        return status;
    do
        status = await(connection, POLLIN);
    while (status == 0 && (status = tcp_socket_read_hello(connection->descriptor, &buffer,
                                                          &connection->hello)) == -EAGAIN);
    return status == 0 && connection->hello.type == SOCKLND_NONE ? -EBUSY : status;
}

static int send_get(const struct connection *connection, const struct tcp_call *call)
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

    return tcp_socket_send_hello(connection->descriptor, bytes,
                                 socklnd_head_encode(&get, connection->hello.version, bytes));
}

static int receive_header(const struct connection *connection, struct lnet_header *header)
{
    uint8_t bytes[SOCKLND_HEAD_MAX];
    uint32_t type = SOCKLND_NOOP;
    int status = 0;

    while (type == SOCKLND_NOOP && (status = receive(connection, bytes, SOCKLND_FRAME_SIZE)) == 0)
        type = socklnd_frame_decode(bytes, connection->hello.swapped).type;
    if (status || type != SOCKLND_LNET)
        return status ? status : -EPROTO;
    status = receive(connection, bytes,
                     socklnd_head_size(connection->hello.version) - SOCKLND_FRAME_SIZE);
    if (status)
        return status;
    const char *problem = connection->hello.version == SOCKLND_V4
                              ? lnet_header_decode(bytes, header)
                              : lnet_header_decode_small(bytes, header);
    return problem ? -EPROTO : 0;
}

/* The peer may first ask who we are, and gets no answer. */
static int receive_reply(const struct connection *connection, struct ping *ping)
{
    uint8_t bytes[PING_SIZE_MAX];
    struct lnet_header header;
    int status;

    while ((status = receive_header(connection, &header)) == 0 && header.type != LNET_REPLY) {
        if ((status = receive(connection, NULL, header.payload_length)))
            return status;
    }
    if (status)
        return status;
    size_t length = MIN(header.payload_length, sizeof bytes);

    status = receive(connection, bytes, length);
    return status == 0 && ping_decode(bytes, length, ping) ? -EPROTO : status;
}

int call_ping(const struct tcp_call *call, struct ping *ping)
{
    struct connection connection =
        connection_on(tcp_socket_connect(&call->local, &call->peer, call->port), call);

    if (connection.descriptor < 0)
        return connection.descriptor;
    int status = await_connection(&connection);

    if (status == 0)
        status = exchange_hellos(&connection, call);
    if (status == 0)
        status = send_get(&connection, call);
    if (status == 0)
        status = receive_reply(&connection, ping);
    tcp_socket_close(connection.descriptor);
    return status;
}
