#include "lnet/mem/buffer.h"

NOINLINE void lnet_buffer_gather(const struct lnet_buffer *buffer, uint8_t *to)
{
    for (uint32_t done = 0; done < buffer->length;) {
        struct lnet_slice slice = lnet_buffer_slice(buffer, done);

        memcpy(to + done, slice.data, slice.length);
        done += (uint32_t)slice.length;
    }
}

NOINLINE void lnet_buffer_scatter(const struct lnet_buffer *buffer, const uint8_t *from)
{
    for (uint32_t done = 0; done < buffer->length;) {
        struct lnet_slice slice = lnet_buffer_slice(buffer, done);

        memmove(slice.data, from + done, slice.length);
        done += (uint32_t)slice.length;
    }
}

void lnet_buffer_copy(const struct lnet_buffer *to, const struct lnet_buffer *from)
{
    assert(to->length <= from->length);
    for (uint32_t done = 0; done < to->length;) {
        struct lnet_slice slice = lnet_buffer_slice(from, done);
        struct lnet_buffer part =
            lnet_buffer_part(to, done, (uint32_t)MIN(slice.length, to->length - done));

        lnet_buffer_write(&part, slice.data);
        done += part.length;
    }
}

/* The rest of the region holds what earlier users left there. */
static void clear_around(const struct lnet_slice *slice)
{
    const struct lnet_slice *whole = &slice->region->whole;
    size_t before = (size_t)(slice->data - whole->data);

    memset(whole->data, 0, before);
    memset(slice->data + slice->length, 0, whole->length - before - slice->length);
}

bool lnet_buffer_expose(const struct lnet_buffer *buffer, const struct nid *reader)
{
    struct lnet_slice slice = lnet_buffer_slice(buffer, 0);
    struct lnet_region *region = slice.region;

    /* An RDMA descriptor on the wire names one range. */
    if (slice.length != buffer->length)
        return false;
    if (region->exposure != LNET_EXPOSE_TO_ONE)
        return region->exposure == LNET_EXPOSE_TO_ALL;
    if (nid_is_any(&region->reader)) {
        assert(region->memory == LNET_MEMORY_DAEMON);
        clear_around(&slice);
        region->reader = *reader;
    }
    return nid_equal(&region->reader, reader);
}
