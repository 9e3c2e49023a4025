/* Counts blocks, mappings and pooled objects, and keeps mappings from one node to the next. */
#include "base/pool.h"
#include "core.h"
#include "plumbing.h"

#include <fcntl.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAPPINGS_MAX 1024U
#define POOLS_MAX 128U

/*
 * Clearing a whole mapping would take longer than a seed. Beyond this much, ping buffers are
 * written before they are read.
 */
#define MAPPING_HEAD (32U << 10)

/* So that reading a block before its first write or after its end does the same in every run. */
#define FRESH_BYTE 0xa5
#define FREED_BYTE 0x5a

static struct mapping {
    void *memory;
    size_t size;
    bool in_use;
} mappings[MAPPINGS_MAX];

static struct watched_pool {
    struct pool *pool;
    uint32_t idle_use;
    bool is_new;
} pools[POOLS_MAX];

static unsigned pool_count;
static unsigned shared_mappings;
static const struct pool *ending_pool;
static _Thread_local long blocks;

void memory_begin(void)
{
    blocks = 0;
}

int memory_share(void *memory, size_t size)
{
    int memfd = memfd_create("sim", MFD_ALLOW_SEALING);

    CHECK(ftruncate(memfd, (off_t)size) == 0 && pwrite(memfd, &memory, sizeof memory, 0) > 0 &&
              fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK) == 0,
          "cannot make a memfd: %m");
    return memfd;
}

void memory_note_idle_pools(void)
{
    for (unsigned i = 0; i < pool_count; i++) {
        if (pools[i].is_new)
            pools[i].idle_use = pool_in_use(pools[i].pool);
        pools[i].is_new = false;
    }
}

unsigned memory_pooled_objects(void)
{
    unsigned count = 0;

    for (unsigned i = 0; i < pool_count; i++)
        count += MAX(pool_in_use(pools[i].pool), pools[i].idle_use) - pools[i].idle_use;
    return count;
}

void memory_end(void)
{
    CHECK(blocks <= 0, "leak: %ld blocks of the heap", blocks);
    CHECK(shared_mappings == 0, "leak: a mapping of a client's memory");
    for (unsigned i = 0; i < MAPPINGS_MAX && mappings[i].memory; i++)
        CHECK(!mappings[i].in_use, "leak: a mapping of %zu bytes", mappings[i].size);
}

static void *counted(void *block)
{
    blocks += block != NULL;
    return block;
}

FAKE(malloc);
FAKE(calloc);
FAKE(aligned_alloc);
FAKE(reallocarray);
FAKE(free);
FAKE(mmap64);
FAKE(munmap);
FAKE(pool_init);
FAKE(pool_destroy);

void *fake_malloc(size_t size)
{
    void *block = counted(real_malloc(size));

    return block ? memset(block, FRESH_BYTE, size) : NULL;
}

void *fake_calloc(size_t count, size_t size)
{
    return counted(real_calloc(count, size));
}

void *fake_aligned_alloc(size_t alignment, size_t size)
{
    return counted(real_aligned_alloc(alignment, size));
}

void *fake_reallocarray(void *block, size_t count, size_t size)
{
    blocks += !block;
    return real_reallocarray(block, count, size);
}

void fake_free(void *block)
{
    if (!block)
        return;
    blocks--;
    memset(block, FREED_BYTE, malloc_usable_size(block));
    real_free(block);
}

void *fake_mmap64(void *address, size_t size, int protection, int flags, int file, off64_t offset)
{
    struct mapping *mapping = mappings;

    if (file >= 0) {
        CHECK(pread(file, &address, sizeof address, 0) > 0, "cannot read a memfd: %m");
        shared_mappings++;
        return address;
    }
    while (mapping->memory && (mapping->in_use || mapping->size != size))
        CHECK(++mapping < mappings + MAPPINGS_MAX - 1, "too many mappings");
    if (!mapping->memory)
        mapping->memory = real_mmap64(address, size, protection, flags, file, offset);
    CHECK(mapping->memory != MAP_FAILED, "cannot map %zu bytes", size);
    mapping->size = size;
    mapping->in_use = true;
    return mapping->memory;
}

int fake_munmap(void *memory, size_t size)
{
    struct mapping *mapping = mappings;

    while (mapping->memory && mapping->memory != memory)
        mapping++;
    if (!mapping->memory) {
        CHECK(shared_mappings--, "what was never mapped is unmapped");
        return 0;
    }
    memset(memory, 0,
           ending_pool ? ending_pool->touched * ending_pool->object_size : MIN(size, MAPPING_HEAD));
    if (!ending_pool && size >= 64U << 20)
        madvise(memory, size, MADV_DONTNEED); /* the portals, which may have been left lazy */
    mapping->in_use = false;
    return 0;
}

int fake_pool_init(struct pool *pool, size_t object_size, uint32_t capacity)
{
    CHECK(pool_count < POOLS_MAX, "too many pools");
    pools[pool_count++] = (struct watched_pool){.pool = pool, .is_new = true};
    return real_pool_init(pool, object_size, capacity);
}

void fake_pool_destroy(struct pool *pool)
{
    CHECK(pool_in_use(pool) == 0, "leak: a pool ends with %u objects of %zu bytes out",
          pool_in_use(pool), pool->object_size);
    for (unsigned i = 0; i < pool_count; i++) {
        if (pools[i].pool == pool)
            pools[i] = pools[--pool_count];
    }
    ending_pool = pool;
    real_pool_destroy(pool);
    ending_pool = NULL;
}
