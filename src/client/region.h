/* Memory shared with the daemon. */
#pragma once

#include "client/handle.h"

struct efalnet_region {
    struct efalnet *net;
    char *data;
    size_t size;
    size_t mapped_size; /* in whole huge pages, if it has those */
    uint32_t number;
    uint32_t references; /* one for each slot with a buffer in it */
    SLIST_ENTRY(efalnet_region) staging_link;
    size_t staged; /* the bytes that staging has handed out */
};

/* Maps new memory that can be passed to the daemon, and returns its memfd. */
int shared_memory_create(const char *name, size_t size, void **data);
void region_free(struct efalnet_region *region);
