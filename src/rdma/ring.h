/* The places in use of an array that is used in a circle. */
#pragma once

#include <assert.h>
#include <stdint.h>

struct verbs_ring {
    uint32_t first;
    uint32_t count;
    uint32_t size;
};

/* `offset` is at most the size. */
static inline uint32_t verbs_ring_index(const struct verbs_ring *ring, uint32_t offset)
{
    uint32_t index = ring->first + offset;

    return index < ring->size ? index : index - ring->size;
}

static inline uint32_t verbs_ring_push(struct verbs_ring *ring)
{
    assert(ring->count < ring->size);
    return verbs_ring_index(ring, ring->count++);
}

static inline uint32_t verbs_ring_pop(struct verbs_ring *ring)
{
    uint32_t index = ring->first;

    ring->first = verbs_ring_index(ring, 1);
    ring->count--;
    return index;
}
