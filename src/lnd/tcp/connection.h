/* One socket: connection.c has its states, send.c its output and receive.c its input. */
#pragma once

#include "lnd/tcp/peer.h"
#include "lnd/tcp/stream.h"

/* A connection only ever moves down this list. */
enum tcp_state {
    TCP_CONNECTING,  /* we are connecting, and have sent nothing */
    TCP_AWAIT_HELLO, /* we are connecting, and have sent our hello */
    TCP_ACTIVE,      /* in its LND peer's set */
    TCP_STANDALONE,  /* open, but in no set: from an unprivileged port, or of a replaced set */
    TCP_DRAINING,    /* its set has ended; what the peer wrote before that is still read */
    TCP_CLOSED,
};

/* Output that belongs to no message: NOOPs, and the rest of a frame whose message has ended. */
struct tcp_tx_buffer {
    uint8_t *bytes;
    uint32_t length;
    uint32_t capacity;
};

struct tcp_connection {
    struct tcp_peer *peer;
    struct cds_list_head node;
    int descriptor;
    enum tcp_state state;
    uint32_t type;
    uint32_t version;
    uint32_t user_pid; /* the PID of a peer on an unprivileged port, or 0 */
    bool is_initiator;
    uint64_t incarnation;
    nanos created_at;
    nanos used_at;
    nanos open_at; /* when it was last seen not to be closed */
    struct lnet_connection_counters counters;

    struct cds_list_head queue;
    uint32_t queued;
    uint32_t written; /* of the first message's frame */
    uint64_t queued_bytes;
    struct tcp_tx_buffer tx_buffer;
    bool blocked;     /* the socket is full */
    bool outstanding; /* the socket may hold unacknowledged bytes */
    bool held_back;   /* the peer's window has stalled some of those */
    uint64_t acknowledged;
    nanos answered_at; /* when the peer's host was last seen to answer */
    nanos progress_at; /* of the output; in TCP_DRAINING, when that began */

    union {
        struct tcp_hello_buffer hello_buffer;
        struct tcp_stream stream;
    };
    struct lnet_message *incoming; /* NULL while a payload is discarded */
    uint32_t filled;               /* of its buffer */
    uint64_t cookie;               /* the zero-copy ACK that the arriving frame asks for, or 0 */
    bool expects_bulk;
    bool paused;            /* a message has had to wait, so the socket is not being read */
    uint8_t *unparsed;      /* what had been read behind that message's header, or NULL */
    struct tcp_bytes saved; /* the part of `unparsed` that is still to be parsed */
    struct flush resume;
    nanos heard_at;
};

/* The new connection is in TCP_CONNECTING. It owns the descriptor, which a failure closes. */
int tcp_connection_create(struct tcp_peer *peer, int descriptor, uint32_t type, uint32_t version,
                          struct tcp_connection **connection);

/* After the hellos. */
void tcp_connection_establish(struct tcp_connection *connection, enum tcp_state state,
                              const struct socklnd_hello *hello);

void tcp_connection_leave_set(struct tcp_connection *connection);
void tcp_connection_drain(struct tcp_connection *connection);

/* Unsent messages return to the LND peer, and the others end with `status`. */
void tcp_connection_close(struct tcp_connection *connection, int status, bool reset);
void tcp_connection_free(struct tcp_connection *connection);

void tcp_connection_handle(struct tcp_connection *connection, uint32_t events);
void tcp_connection_await_room(struct tcp_connection *connection, bool blocked);

/* Stops or resumes reading, so that TCP's flow control holds the sender back. */
void tcp_connection_pause(struct tcp_connection *connection, bool paused);

/* Checks its deadlines. Returns whether it has any left. */
bool tcp_connection_sweep(struct tcp_connection *connection);

void tcp_connection_describe(const struct tcp_connection *connection,
                             struct lnet_connection_info *info);

static inline bool tcp_connection_is_open(const struct tcp_connection *connection)
{
    return connection->state == TCP_ACTIVE || connection->state == TCP_STANDALONE;
}

static inline bool tcp_connection_has_output(const struct tcp_connection *connection)
{
    return connection->queued != 0 || connection->tx_buffer.length != 0;
}

void tcp_send_enqueue(struct tcp_connection *connection, struct lnet_message *message);

/* Queues a NOOP that acknowledges the cookie, or says nothing if that is 0. */
int tcp_send_noop(struct tcp_connection *connection, uint64_t cookie);

/* Writes until all is written or the socket is full. It closes no connection. */
void tcp_send_write(struct tcp_connection *connection);

/* Fails only for want of memory, and then the connection cannot go on. */
int tcp_send_expire(struct tcp_connection *connection);

/* Returns the unsent messages to the LND peer's `waiting` list. */
void tcp_send_requeue(struct tcp_connection *connection);

/* The same, and also fails a partly written message and discards `tx_buffer`. */
void tcp_send_end(struct tcp_connection *connection, int status);

/* Returns whether anything came. */
bool tcp_receive(struct tcp_connection *connection);

/* The LND's resume(). */
void tcp_receive_resume(struct lnet_message *message, int status);

/* Ends the message that is arriving, if there is one. The rest of its payload is discarded. */
void tcp_receive_end(struct tcp_connection *connection, int status);
