/*
 * Regions of a dma-buf, such as a GPU's memory. The addresses in their slices are reserved but not
 * mapped, so their buffers may reach only the NIs that lnet_ni_carries() allows.
 */
#pragma once

#include "lnet/core/ni.h"
#include "lnet/mem/buffer.h"

struct lnet_dmabuf {
    int descriptor;
    struct pci_path owner; /* the device that has the memory */
    unsigned shared_depth; /* with that, of the nearest NIs when the region was added */
};

/* NULL for ordinary memory, and for an empty buffer. */
static inline const struct lnet_dmabuf *lnet_buffer_dmabuf(const struct lnet_buffer *buffer)
{
    if (LIKELY(buffer->is_plain))
        return NULL;
    return buffer->length ? buffer->slices->region->dmabuf : NULL;
}

/* `dmabuf` is NULL for ordinary memory, which every NI carries. */
static inline bool lnet_ni_carries(const struct lnet_ni *ni, const struct lnet_dmabuf *dmabuf)
{
    return !dmabuf || (ni->dmabuf_device &&
                       pci_shared_depth(ni->dmabuf_device, &dmabuf->owner) >= dmabuf->shared_depth);
}
