/*
 * Sockets, epoll sets and libev's watching of them, all in memory. The product's system calls come
 * here at link time, and a target plays the far end of each socket.
 */
#pragma once

#include "fuzz.h"

#include <netinet/in.h>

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

/* It lasts until kernel_end(), also if the product has closed it. */
struct socket {
    union {
        struct sockaddr any;
        struct sockaddr_in ipv4;
        struct sockaddr_in6 ipv6;
    } remote;
    uid_t user;
    bool outgoing;
    bool connecting;
    bool closed; /* by the product */
    bool ended;  /* the far end sends no more */
    int error;
    size_t may_read; /* bytes, before the product's calls would block */
    size_t may_write;
    struct bytes input;
    struct bytes output;
};

void bytes_append(struct bytes *bytes, const void *data, size_t length);
void bytes_consume(struct bytes *bytes, size_t length);

/* A new connection in the listener's backlog. NULL if there are too many. */
struct socket *kernel_call(void);

/* The connections made so far in either direction, the oldest first. NULL past the last. */
struct socket *kernel_socket(size_t index);

/* Takes a byte that counts back from the newest, and returns that index. False if there is none. */
bool kernel_pick(struct input *input, size_t *index);

/* Steps. A connection is made, ends or fails; it takes or gives only so many bytes; raw bytes. */
void kernel_change(struct input *input);
void kernel_throttle(struct input *input);
void kernel_inject(struct input *input);

/* Whether a watcher has been called, or bytes have moved, since the last time. */
bool kernel_was_busy(void);

/* Requires that the product has closed every descriptor, and stopped every watcher. */
void kernel_end(void);
