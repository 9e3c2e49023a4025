#include "base/pool.h"

#include <errno.h>
#include <sys/mman.h>

static size_t mapped_size(const struct pool *pool)
{
    return (pool->object_size + sizeof(void *)) * pool->capacity + sizeof(void *);
}

int pool_init(struct pool *pool, size_t object_size, uint32_t capacity)
{
    *pool = (struct pool){.object_size = roundup(object_size, CACHE_LINE), .capacity = capacity};
    assert(mapped_size(pool) <= UINT32_MAX); /* pool_index() divides in 32 bits */

    void *memory = mmap(NULL, mapped_size(pool), PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        return -ENOMEM;
    pool->objects = memory;
    pool->free_top = pool->free_end = (void *)(pool->objects + pool->object_size * capacity);
    return 0;
}

void pool_destroy(struct pool *pool)
{
    assert(pool_in_use(pool) <= pool->touched && pool->touched <= pool->capacity);
    if (pool->objects)
        munmap(pool->objects, mapped_size(pool));
    pool->objects = NULL;
}
