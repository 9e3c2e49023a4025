#include "lnd/tcp/stream.h"

#include "base/common.h"

void tcp_stream_init(struct tcp_stream *stream, const struct socklnd_hello *hello)
{
    *stream = (struct tcp_stream){.version = hello->version, .swapped = hello->swapped};
}

static struct tcp_bytes take(struct tcp_bytes *input, size_t most)
{
    struct tcp_bytes taken = {input->data, MIN(most, input->length)};

    input->data += taken.length;
    input->length -= taken.length;
    return taken;
}

/* The first `size` bytes of the frame, in place if they came together. NULL if some are to come. */
static const uint8_t *peek_head(struct tcp_stream *stream, struct tcp_bytes *input, uint32_t size)
{
    if (stream->held == 0 && input->length >= size)
        return input->data;
    if (stream->held < size) {
        struct tcp_bytes piece = take(input, size - stream->held);

        memcpy(stream->head + stream->held, piece.data, piece.length);
        stream->held += (uint32_t)piece.length;
    }
    return stream->held >= size ? stream->head : NULL;
}

static void drop_head(struct tcp_stream *stream, struct tcp_bytes *input, uint32_t size)
{
    if (stream->held == 0)
        take(input, size);
    stream->held = 0;
}

static void take_payload(struct tcp_stream *stream, struct tcp_bytes *input, struct tcp_item *item)
{
    item->payload = take(input, stream->payload_left);
    tcp_stream_skip(stream, (uint32_t)item->payload.length);
}

static enum tcp_item_kind next_message(struct tcp_stream *stream, struct tcp_bytes *input,
                                       struct tcp_item *item)
{
    uint32_t size = socklnd_head_size(stream->version);
    const uint8_t *head = peek_head(stream, input, size);

    if (!head)
        return TCP_ITEM_NONE;
    item->cause = stream->version == SOCKLND_V4
                      ? lnet_header_decode(head + SOCKLND_FRAME_SIZE, &item->header)
                      : lnet_header_decode_small(head + SOCKLND_FRAME_SIZE, &item->header);
    if (item->cause)
        return TCP_ITEM_ERROR;
    drop_head(stream, input, size);
    stream->payload_left = item->header.payload_length;
    take_payload(stream, input, item);
    return TCP_ITEM_MESSAGE;
}

enum tcp_item_kind tcp_stream_next(struct tcp_stream *stream, struct tcp_bytes *input,
                                   struct tcp_item *item)
{
    if (input->length == 0)
        return TCP_ITEM_NONE;
    if (stream->payload_left) {
        take_payload(stream, input, item);
        return TCP_ITEM_PAYLOAD;
    }

    const uint8_t *head = peek_head(stream, input, SOCKLND_FRAME_SIZE);
    if (!head)
        return TCP_ITEM_NONE;
    item->frame = socklnd_frame_decode(head, stream->swapped);
    switch (item->frame.type) {
    case SOCKLND_LNET:
        return next_message(stream, input, item);
    case SOCKLND_NOOP:
        drop_head(stream, input, SOCKLND_FRAME_SIZE);
        return TCP_ITEM_NOOP;
    default:
        item->cause = "an unknown socklnd frame type";
        return TCP_ITEM_ERROR;
    }
}
