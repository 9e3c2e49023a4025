#include "lnd/tcp/socket.h"

#include "lnd/common/owner.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <linux/tcp.h> /* glibc's tcp_info lacks the byte counts */

#define PRIVILEGED_PORT_MIN 512U
#define DISCARD_MAX (1U << 24)

#ifndef TCP_RTO_MAX_MS
#define TCP_RTO_MAX_MS 44 /* from Linux 6.15 */
#endif

union tcp_endpoint tcp_endpoint_of(const struct nid *nid, uint16_t port)
{
    union tcp_endpoint endpoint = {.ipv6 = {0}};

    if (nid_is_large(nid)) {
        endpoint.ipv6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(port)};
        memcpy(&endpoint.ipv6.sin6_addr, nid->address, sizeof endpoint.ipv6.sin6_addr);
    } else {
        endpoint.ipv4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
        memcpy(&endpoint.ipv4.sin_addr, nid->address, sizeof endpoint.ipv4.sin_addr);
    }
    return endpoint;
}

static int close_for_errno(int descriptor)
{
    int status = -errno;

    close(descriptor);
    return status;
}

/* An accepted socket inherits these from its listener. The keepalive is the kernel socklnd's. */
static int set_options(int descriptor)
{
    static const struct {
        int level, name, value;
    } options[] = {
        {SOL_SOCKET, SO_REUSEADDR, 1},
        {IPPROTO_TCP, TCP_NODELAY, 1},
        /* A close still sends all data and a FIN, but leaves no TIME_WAIT to hold the port. */
        {IPPROTO_TCP, TCP_LINGER2, -1},
        {SOL_SOCKET, SO_KEEPALIVE, 1},
        {IPPROTO_TCP, TCP_KEEPIDLE, 30},
        {IPPROTO_TCP, TCP_KEEPINTVL, 5},
        {IPPROTO_TCP, TCP_KEEPCNT, 5},
    };

    /* So that many peers share a source port. qemu-user refuses it, which only costs ports. */
    setsockopt(descriptor, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &(int){1}, sizeof(int));
    for (size_t i = 0; i < ARRAY_LENGTH(options); i++)
        if (setsockopt(descriptor, options[i].level, options[i].name, &options[i].value,
                       sizeof options[i].value) != 0)
            return -1;
    return 0;
}

static int set_reuse_port(int descriptor, int on)
{
    return setsockopt(descriptor, SOL_SOCKET, SO_REUSEPORT, &on, sizeof on);
}

static int open_bound(const struct nid *local, uint16_t port, bool reuse_port)
{
    union tcp_endpoint endpoint = tcp_endpoint_of(local, port);
    int descriptor = socket(endpoint.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (descriptor < 0)
        return -errno;
    if (set_options(descriptor) != 0 || (reuse_port && set_reuse_port(descriptor, true) != 0) ||
        bind(descriptor, &endpoint.any, sizeof endpoint) != 0)
        return close_for_errno(descriptor);
    return descriptor;
}

static int open_listening(const struct nid *local, uint16_t port, bool reuse_port)
{
    int descriptor = open_bound(local, port, reuse_port);

    if (descriptor >= 0 && listen(descriptor, SOMAXCONN) != 0)
        return close_for_errno(descriptor);
    return descriptor;
}

/*
 * Keeps a kernel LNet that starts later from listening beside us. Linux remembers that a port was
 * last bound with SO_REUSEPORT, and then lets the same user do so unchecked. Any bind without it
 * ends that, and no one else binds to the broadcast address.
 */
static void stop_sharing_port(int listener, uint16_t port)
{
    const struct nid broadcast =
        nid_make(net_make(NET_TYPE_TCP, 0), &(in_addr_t){INADDR_BROADCAST}, 4);

    set_reuse_port(listener, false);
    int descriptor = open_bound(&broadcast, port, false);

    if (descriptor >= 0)
        close(descriptor);
}

/*
 * Kernel LNet's sockets have SO_REUSEPORT but not SO_REUSEADDR, so only that option gets past the
 * connections that it has closed. It would also get past a listener of the same user. It always
 * works with those in TIME_WAIT, but with those that still send it works only for root.
 */
static int take_over_port(const struct nid *local, uint16_t port)
{
    const enum port_use use = port_use(local, port);

    if (use == PORT_OPEN)
        return -EADDRINUSE;
    int descriptor = open_listening(local, port, true);

    if (descriptor >= 0)
        stop_sharing_port(descriptor, port);
    return descriptor == -EADDRINUSE && use == PORT_CLOSING ? -EAGAIN : descriptor;
}

int tcp_socket_listen(const struct nid *local, uint16_t port)
{
    int descriptor = open_listening(local, port, false);

    return descriptor == -EADDRINUSE ? take_over_port(local, port) : descriptor;
}

static int connect_from(const struct nid *local, uint16_t source_port,
                        const union tcp_endpoint *peer)
{
    int descriptor = open_bound(local, source_port, false);

    if (descriptor < 0 || connect(descriptor, &peer->any, sizeof *peer) == 0 ||
        errno == EINPROGRESS)
        return descriptor;
    if (errno == EADDRNOTAVAIL)
        errno = EADDRINUSE; /* this pair of ports is taken; bind() has vouched for the address */
    return close_for_errno(descriptor);
}

int tcp_socket_connect(const struct nid *local, const struct nid *peer, uint16_t port)
{
    union tcp_endpoint endpoint = tcp_endpoint_of(peer, port);
    int result = -EADDRINUSE;

    if (port > TCP_PRIVILEGED_PORT_MAX)
        return connect_from(local, 0, &endpoint);
    for (uint16_t source = TCP_PRIVILEGED_PORT_MAX;
         source >= PRIVILEGED_PORT_MIN && result == -EADDRINUSE; source--)
        result = connect_from(local, source, &endpoint);
    return result;
}

int tcp_socket_accept(int listener, net_id net, struct nid *source, uint16_t *source_port)
{
    union tcp_endpoint endpoint = {.ipv6 = {0}};
    socklen_t size = sizeof endpoint;
    int descriptor = accept4(listener, &endpoint.any, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (descriptor < 0)
        return -errno;
    /*
     * Kernel LNet binds with SO_REUSEPORT alone. This lets it do so while a closed connection still
     * sends, or is in TIME_WAIT after both ends closed at once. The listener must not have it.
     */
    set_reuse_port(descriptor, true);
    if (endpoint.any.sa_family == AF_INET6) {
        *source = nid_make(net, &endpoint.ipv6.sin6_addr, sizeof endpoint.ipv6.sin6_addr);
        *source_port = ntohs(endpoint.ipv6.sin6_port);
    } else {
        *source = nid_make(net, &endpoint.ipv4.sin_addr, sizeof endpoint.ipv4.sin_addr);
        *source_port = ntohs(endpoint.ipv4.sin_port);
    }
    return descriptor;
}

int tcp_socket_send_hello(int descriptor, const uint8_t *bytes, size_t length)
{
    ssize_t written = send(descriptor, bytes, length, MSG_NOSIGNAL);

    if (written < 0)
        return -errno;
    return (size_t)written == length ? 0 : -ENOBUFS;
}

/* `size` is a decoder's result. Returns 1 if there is now more to decode, else 0 or an error. */
static int read_more(int descriptor, struct tcp_hello_buffer *hello_buffer, int size)
{
    if (size <= (int)hello_buffer->length)
        return MIN(size, 0);

    ssize_t got = recv(descriptor, hello_buffer->bytes + hello_buffer->length,
                       size - hello_buffer->length, 0);
    if (got <= 0)
        return got == 0 ? -ECONNRESET : -errno;
    hello_buffer->length += (uint32_t)got;
    return 1;
}

int tcp_socket_read_request(int descriptor, struct tcp_hello_buffer *hello_buffer,
                            struct nid *target)
{
    int result;

    do
        result =
            read_more(descriptor, hello_buffer,
                      socklnd_request_decode(hello_buffer->bytes, hello_buffer->length, target));
    while (result > 0);
    return result;
}

int tcp_socket_read_hello(int descriptor, struct tcp_hello_buffer *hello_buffer,
                          struct socklnd_hello *hello)
{
    int result;

    do
        result = read_more(descriptor, hello_buffer,
                           socklnd_hello_decode(hello_buffer->bytes, hello_buffer->length, hello));
    while (result > 0);
    return result;
}

bool tcp_socket_has_hung_up(int descriptor)
{
    struct pollfd query = {.fd = descriptor, .events = POLLRDHUP};

    return poll(&query, 1, 0) > 0;
}

struct tcp_progress tcp_socket_progress(int descriptor)
{
    struct tcp_info info = {0};
    socklen_t size = sizeof info;

    getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, &info, &size);
    return (struct tcp_progress){
        .acknowledged = info.tcpi_bytes_acked,
        .outstanding = info.tcpi_unacked != 0 || info.tcpi_notsent_bytes != 0,
        .stalled = info.tcpi_retransmits != 0 || info.tcpi_notsent_bytes != 0,
        .answers = info.tcpi_retransmits == 0 && info.tcpi_probes <= 1,
    };
}

void tcp_socket_set_user_timeout(int descriptor, nanos timeout)
{
    /* Our own time-out comes first, and names the cause. */
    const int timeout_ms = timeout == NEVER ? INT32_MAX : (int)(timeout / MILLISECOND) + 5000;

    setsockopt(descriptor, IPPROTO_TCP, TCP_USER_TIMEOUT, &timeout_ms, sizeof timeout_ms);
}

void tcp_socket_set_tos(int descriptor, const struct nid *local, uint32_t tos)
{
    if (nid_is_large(local))
        setsockopt(descriptor, IPPROTO_IPV6, IPV6_TCLASS, &tos, sizeof tos);
    else
        setsockopt(descriptor, IPPROTO_IP, IP_TOS, &tos, sizeof tos);
}

void tcp_socket_cap_back_off(int descriptor, nanos timeout)
{
    const int rto_max_ms = 1000;

    /* Faster retries would reach their count sooner, so a time limit replaces the count. */
    setsockopt(descriptor, IPPROTO_TCP, TCP_RTO_MAX_MS, &rto_max_ms, sizeof rto_max_ms);
    tcp_socket_set_user_timeout(descriptor, timeout);
}

void tcp_socket_close(int descriptor)
{
    /* Unread input would turn the close into a reset. */
    recv(descriptor, NULL, DISCARD_MAX, MSG_TRUNC);
    close(descriptor);
}

void tcp_socket_abort(int descriptor)
{
    struct linger at_once = {.l_onoff = 1};

    setsockopt(descriptor, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
    close(descriptor);
}
