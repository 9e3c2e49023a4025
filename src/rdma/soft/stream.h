/* A non-blocking TCP connection in an epoll set, with a buffer each way for all but bulk data. */
#pragma once

#include "base/error.h"

#include <netinet/in.h>
#include <sys/epoll.h>
#include <sys/types.h>
#include <sys/uio.h>

#define SOFT_BUFFER_SIZE 65536

/* What an entry of an epoll set points to. */
struct soft_watch {
    void (*ready)(struct soft_watch *watch, uint32_t events);
};

struct soft_buffer {
    size_t length;
    uint8_t bytes[SOFT_BUFFER_SIZE];
};

static inline size_t soft_buffer_room(const struct soft_buffer *buffer)
{
    return SOFT_BUFFER_SIZE - buffer->length;
}

/* Returns the place of `length` more bytes, for which there must be room. */
static inline uint8_t *soft_buffer_extend(struct soft_buffer *buffer, size_t length)
{
    buffer->length += length;
    return buffer->bytes + buffer->length - length;
}

void soft_buffer_consume(struct soft_buffer *buffer, size_t length);

struct soft_stream {
    struct soft_watch watch;
    int fd;
    int epoll_fd;
    uint32_t events; /* 0 while it is in no epoll set */
    struct soft_buffer input;
    struct soft_buffer output;
};

bool soft_is_unicast(struct in_addr host);

/* Returns the socket or a negative errno, which is -ENODEV if the host lacks the address. */
int soft_listen(struct in_addr host, uint16_t port, struct error *error);

void soft_stream_open(struct soft_stream *stream, int fd);

/* Begins to connect from `host`. False, with errno set, if that has failed already. */
bool soft_stream_connect(struct soft_stream *stream, struct in_addr host, struct in_addr peer,
                         uint16_t port);
void soft_stream_close(struct soft_stream *stream);

/* Makes a system call only if `events`, which is not 0, has changed. False if that fails. */
bool soft_stream_watch(struct soft_stream *stream, int epoll_fd, uint32_t events);
void soft_stream_unwatch(struct soft_stream *stream);

/* These return the bytes moved, 0 if the socket would block, or -1 if the connection is over. */
ssize_t soft_stream_read(struct soft_stream *stream, struct iovec *parts, size_t count);
ssize_t soft_stream_write(struct soft_stream *stream, struct iovec *parts, size_t count);
