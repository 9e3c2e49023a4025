/*
 * Objects of one size, for one thread. The address space is reserved at once and touched on demand,
 * so taking an object never calls the allocator. An object starts zeroed and keeps its address and
 * contents while it is free, so a stale index can be checked against a generation inside it.
 */
#pragma once

#include "base/common.h"

#include <assert.h>

struct pool {
    uint8_t *objects;
    void **free_top; /* of a stack that has a NULL at its bottom */
    void **free_end; /* the top once all are free */
    size_t object_size;
    uint32_t capacity;
    uint32_t touched; /* objects from here on have never been taken */
};

int pool_init(struct pool *pool, size_t object_size, uint32_t capacity);

/* Also safe on a zeroed pool. */
void pool_destroy(struct pool *pool);

/* NULL if the index is out of range. Any thread may call this. */
static inline void *pool_at(const struct pool *pool, uint64_t index)
{
    return index < pool->capacity ? pool->objects + index * pool->object_size : NULL;
}

static inline uint32_t pool_index(const struct pool *pool, const void *object)
{
    return (uint32_t)((const uint8_t *)object - pool->objects) / (uint32_t)pool->object_size;
}

static inline uint32_t pool_in_use(const struct pool *pool)
{
    return (uint32_t)(pool->free_end - pool->free_top);
}

/* The most recently freed object, whose cache lines are warm. NULL if all are in use. */
static inline void *pool_take(struct pool *pool)
{
    void *object = *pool->free_top;

    if (LIKELY(object)) {
        pool->free_top--;
    } else if (pool->touched < pool->capacity) {
        object = pool_at(pool, pool->touched++);
        pool->free_end++;
    }
    return object;
}

static inline void pool_give(struct pool *pool, void *object)
{
    assert(pool->free_top < pool->free_end);
    *++pool->free_top = object;
}
