/*
 * Sockets, epoll sets and libev's watching of them, all in memory. The product's system calls come
 * here at link time, and a test plays the far end of each socket.
 */
#pragma once

#include "base/common.h"
#include "verify.h"

#include <netinet/in.h>
#include <sys/un.h>

#define UNLIMITED SIZE_MAX
#define PASSED_MAX 3

struct bytes {
    uint8_t *data;
    size_t length;
    size_t capacity;
};

/* On a socket that keeps boundaries, this comes before each packet in either direction. */
struct packet {
    size_t length;
    unsigned descriptor_count;
    int descriptors[PASSED_MAX]; /* real ones, of which the reader gets copies */
};

union socket_address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
    struct sockaddr_un local;
};

/* It lasts until kernel_end(), also if the product has closed it. */
struct socket {
    union socket_address bound;
    union socket_address remote;
    uid_t user;
    bool outgoing;
    bool connecting;
    bool closed;  /* by the product */
    bool shut;    /* by the product, for writing */
    bool resets;  /* its close() discards the output */
    bool stalled; /* the output is not getting through */
    bool ended;   /* the far end sends no more */
    int error;
    size_t may_read; /* bytes, before the product's calls would block */
    size_t may_write;
    struct bytes input;
    struct bytes output; /* what is left here has not been acknowledged */
    void *far_end;       /* the test's */
};

void bytes_append(struct bytes *bytes, const void *data, size_t length);
void bytes_consume(struct bytes *bytes, size_t length);

/*
 * The product may open so many files, of which none has the number of an earlier one. `observer`,
 * if not NULL, hears of each connect, read, write, shutdown and close of a connection.
 */
void kernel_begin(size_t most_files, void (*observer)(struct socket *socket));

/*
 * A new connection in the backlog of the listener at that address, or with NULL of the first. NULL
 * if there is no such listener, or if there are too many files.
 */
struct socket *kernel_call(const union socket_address *address);

/* The connections made so far in either direction, the oldest first. NULL past the last. */
struct socket *kernel_socket(size_t index);
size_t kernel_socket_count(void);

/* Visits the loop of each watcher whose descriptor is ready. */
struct ev_loop;
void kernel_visit_ready_loops(void (*visit)(struct ev_loop *loop));

/* Whether a watcher has been called, or bytes have moved, since the last time. */
bool kernel_was_busy(void);

/* Requires that the product has closed every descriptor, and stopped every watcher. */
void kernel_end(void);
