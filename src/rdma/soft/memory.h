/* Registered memory, as both software devices keep and check it. */
#pragma once

#include "base/common.h"

#include <errno.h>
#include <stdlib.h>

struct soft_region {
    uint8_t *memory;
    size_t length;
    uint64_t base;
    unsigned access;
};

struct soft_range {
    uint64_t address;
    uint32_t length;
    uint32_t key;
};

/* NULL unless the region covers the range and allows the access. */
static inline uint8_t *soft_region_resolve(const struct soft_region *region,
                                           const struct soft_range *range, unsigned access)
{
    if ((region->access & access) != access || range->address < region->base ||
        range->length > region->length ||
        range->address - region->base > region->length - range->length)
        return NULL;
    return region->memory + (range->address - region->base);
}

/* Fails as a libibverbs call that creates an object does. `status` is a negative errno. */
static inline void *soft_discard(void *object, int status)
{
    free(object);
    errno = -status;
    return NULL;
}
