/* A buffer: the bytes that one message carries or receives, in one or more slices of regions. */
#pragma once

#include "lnet/mem/region.h"

#include <assert.h>

/*
 * `length` bytes of a list of slices, beginning `offset` bytes into the list. The buffer does not
 * own the list, which must outlive it. A zeroed buffer is empty.
 */
struct lnet_buffer {
    const struct lnet_slice *slices;
    size_t offset;
    uint32_t length;
    bool is_plain; /* known to lie in its first slice, and not in a dma-buf, as nearly all do */
};

static inline struct lnet_buffer lnet_region_buffer(struct lnet_region *region, size_t offset,
                                                    uint32_t length)
{
    return (struct lnet_buffer){&region->whole, offset, length, !region->dmabuf};
}

static inline struct lnet_buffer lnet_buffer_part(const struct lnet_buffer *buffer, uint32_t offset,
                                                  uint32_t length)
{
    return (struct lnet_buffer){buffer->slices, buffer->offset + offset, length, buffer->is_plain};
}

/* The longest contiguous run that begins at `offset`, which must lie within the buffer. */
static inline struct lnet_slice lnet_buffer_slice(const struct lnet_buffer *buffer, uint32_t offset)
{
    const struct lnet_slice *slice = buffer->slices;
    size_t skip = buffer->offset + offset;

    for (; skip >= slice->length; slice++)
        skip -= slice->length;
    return (struct lnet_slice){slice->region, slice->data + skip,
                               MIN(slice->length - skip, buffer->length - offset)};
}

void lnet_buffer_gather(const struct lnet_buffer *buffer, uint8_t *to);
void lnet_buffer_scatter(const struct lnet_buffer *buffer, const uint8_t *from);

/* Copies all of the buffer out. */
static inline void lnet_buffer_read(const struct lnet_buffer *buffer, uint8_t *to)
{
    if (LIKELY(buffer->length && buffer->is_plain))
        memcpy(to, buffer->slices->data + buffer->offset, buffer->length);
    else if (buffer->length)
        lnet_buffer_gather(buffer, to);
}

/* Fills all of the buffer. Over 0@lo, `from` may overlap it. */
static inline void lnet_buffer_write(const struct lnet_buffer *buffer, const uint8_t *from)
{
    if (LIKELY(buffer->length && buffer->is_plain))
        memmove(buffer->slices->data + buffer->offset, from, buffer->length);
    else if (buffer->length)
        lnet_buffer_scatter(buffer, from);
}

/* Fills `to` from the start of `from`. */
void lnet_buffer_copy(const struct lnet_buffer *to, const struct lnet_buffer *from);

/*
 * Whether the peer with that primary NID may be given a key for this buffer, which is not empty.
 * If not, the LND sends a copy in a slab. If so, a region for one reader is now that peer's.
 */
bool lnet_buffer_expose(const struct lnet_buffer *buffer, const struct nid *reader);
