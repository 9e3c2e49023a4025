/* Finds the frames in the bytes that follow a hello, however those are cut. It does no I/O. */
#pragma once

#include "lnd/tcp/frame.h"

struct tcp_stream {
    uint32_t version;
    bool swapped;
    uint32_t payload_left;
    uint32_t held; /* bytes of a head that arrived in pieces */
    uint8_t head[SOCKLND_HEAD_MAX];
};

struct tcp_bytes {
    const uint8_t *data;
    size_t length;
};

enum tcp_item_kind {
    TCP_ITEM_NONE,    /* the input is used up */
    TCP_ITEM_NOOP,    /* sets `frame` */
    TCP_ITEM_MESSAGE, /* sets `frame`, `header`, and `payload` to as much of it as is at hand */
    TCP_ITEM_PAYLOAD, /* sets `payload` to more of it */
    TCP_ITEM_ERROR,   /* sets `cause`; the stream cannot go on */
};

struct tcp_item {
    struct socklnd_frame frame;
    struct lnet_header header;
    struct tcp_bytes payload; /* within the input */
    const char *cause;
};

void tcp_stream_init(struct tcp_stream *stream, const struct socklnd_hello *hello);

/* Takes one item off the front of `input`. A message is whole when payload_left is 0. */
enum tcp_item_kind tcp_stream_next(struct tcp_stream *stream, struct tcp_bytes *input,
                                   struct tcp_item *item);

/* The caller has read this much of the payload by itself. */
static inline void tcp_stream_skip(struct tcp_stream *stream, uint32_t length)
{
    stream->payload_left -= length;
}

static inline bool tcp_stream_is_in_frame(const struct tcp_stream *stream)
{
    return stream->payload_left != 0 || stream->held != 0;
}
