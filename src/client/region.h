/* Memory shared with the daemon. */
#pragma once

#include "client/handle.h"

struct efalnet_region {
    struct efalnet *net;
    char *data; /* NULL for a dma-buf */
    size_t size;
    size_t mapped_size; /* in whole huge pages, if it has those; 0 if the mapping is not ours */
    char gpu[20];
    int fd; /* kept only if the handle reconnects; or -1 */
    uint16_t flags;
    uint32_t number;
    uint32_t references; /* one for each slot with a buffer in it */
    SLIST_ENTRY(efalnet_region) staging_link;
    size_t staged; /* the bytes that staging has handed out */
};

static inline char *region_at(const struct efalnet_region *region, uint64_t offset)
{
    return region && region->data ? region->data + offset : NULL;
}

static inline struct request region_add_request(const struct efalnet_region *region)
{
    return (struct request){
        .record = {EFALNET_REQUEST_REGION_ADD, region->flags, region->number, region->size},
        .text = region->gpu,
        .fd = &region->fd,
    };
}

void region_free(struct efalnet_region *region);
