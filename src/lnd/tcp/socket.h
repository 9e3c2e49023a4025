/* The system calls on TCP sockets. All are non-blocking, and fail with a negative errno. */
#pragma once

#include "base/common.h"
#include "lnd/tcp/frame.h"

#include <netinet/in.h>

#define TCP_PRIVILEGED_PORT_MAX 1023U

/* A partly read acceptor request or hello. */
struct tcp_hello_buffer {
    uint32_t length;
    uint8_t bytes[SOCKLND_HELLO_MAX];
};

struct tcp_progress {
    uint64_t acknowledged; /* bytes so far */
    bool outstanding;      /* the socket holds unacknowledged bytes */
    bool stalled;          /* and they are unsent or being retransmitted */
    bool answers;          /* the peer's host does, so a stall is only its closed window */
};

union tcp_endpoint {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
};

union tcp_endpoint tcp_endpoint_of(const struct nid *nid, uint16_t port);

/*
 * These three return a descriptor. A NID stands for its IP address. Listening fails with -EAGAIN
 * while connections that someone has closed still hold the port.
 */
int tcp_socket_listen(const struct nid *local, uint16_t port);
int tcp_socket_connect(const struct nid *local, const struct nid *peer, uint16_t port);
int tcp_socket_accept(int listener, net_id net, struct nid *source, uint16_t *source_port);

/* For a new socket, whose buffer has room. -EAGAIN while it is still connecting. */
int tcp_socket_send_hello(int descriptor, const uint8_t *bytes, size_t length);

/*
 * These two read no further than the end of what they decode. They fail as the decoders do, with
 * -EAGAIN while more is to come, and with -ECONNRESET at the end of the stream.
 */
int tcp_socket_read_request(int descriptor, struct tcp_hello_buffer *hello_buffer,
                            struct nid *target);
int tcp_socket_read_hello(int descriptor, struct tcp_hello_buffer *hello_buffer,
                          struct socklnd_hello *hello);

bool tcp_socket_has_hung_up(int descriptor);

/* Caps the retransmission timeout where Linux allows, so that a repaired link is used soon. */
void tcp_socket_cap_back_off(int descriptor, nanos timeout);

/* Linux would also end a connection whose peer is alive but keeps its window closed, unless
 * `timeout` is NEVER. */
void tcp_socket_set_user_timeout(int descriptor, nanos timeout);
void tcp_socket_set_tos(int descriptor, const struct nid *local, uint32_t tos);
struct tcp_progress tcp_socket_progress(int descriptor);

/* Closes so that what was written still arrives. */
void tcp_socket_close(int descriptor);

/* Closes with a reset, and discards what was written. */
void tcp_socket_abort(int descriptor);
