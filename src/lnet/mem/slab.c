#include "lnet/mem/slab.h"

#include "lnet/core/node.h"

#include <stdlib.h>

#define CAPACITY_MIN 64U
#define IDLE_TIME (5 * SECOND)

/* Powers of two, so that a slab serves payloads of many lengths. */
static size_t capacity_for(uint32_t length)
{
    return length <= CAPACITY_MIN ? CAPACITY_MIN : (size_t)2 << (31 - __builtin_clz(length - 1));
}

size_t lnet_slab_size(uint32_t length)
{
    return sizeof(struct lnet_slab) + capacity_for(length);
}

static size_t size_of(const struct lnet_slab *slab)
{
    return sizeof *slab + slab->region.whole.length;
}

static struct cds_list_head *bucket_of(struct lnet_slab_pool *pool, size_t capacity,
                                       const struct nid *reader)
{
    uint64_t hash = (nid_is_any(reader) ? 0 : lnet_hash_nid(pool->node, reader)) +
                    (unsigned)__builtin_ctzll(capacity);

    return &pool->buckets[hash % LNET_SLAB_BUCKETS];
}

static void wake_waiters(struct lnet_slab_pool *pool)
{
    struct cds_list_head *node;

    while ((node = list_pop(&pool->waiters)))
        worker_flush_soon(pool->worker, CONTAINER_OF(node, struct flush, node));
}

static void free_slab(struct lnet_region *region)
{
    struct lnet_slab *slab = CONTAINER_OF(region, struct lnet_slab, region);
    struct lnet_slab_pool *pool = slab->pool;

    atomic_fetch_sub_explicit(&pool->budget->size, size_of(slab), memory_order_relaxed);
    pool->leaving -= size_of(slab);
    free(slab);
    wake_waiters(pool);
}

static struct lnet_slab *oldest_idle(struct lnet_slab_pool *pool)
{
    return cds_list_empty(&pool->idle)
               ? NULL
               : cds_list_first_entry(&pool->idle, struct lnet_slab, idle_node);
}

static struct lnet_slab *end_idling(struct lnet_slab *slab)
{
    cds_list_del(&slab->bucket_node);
    list_leave(&slab->idle_node);
    slab->pool->idle_size -= size_of(slab);
    return slab;
}

static void evict_oldest(struct lnet_slab_pool *pool)
{
    struct lnet_slab *slab = CONTAINER_OF(list_pop(&pool->idle), struct lnet_slab, idle_node);

    pool->leaving += size_of(end_idling(slab));
    lnet_region_remove(pool->node, pool->worker, &slab->region, free_slab);
}

static struct lnet_slab *take_idle(struct lnet_slab_pool *pool, size_t capacity,
                                   const struct nid *reader)
{
    struct cds_list_head *bucket = bucket_of(pool, capacity, reader);
    struct lnet_slab *slab;

    cds_list_for_each_entry(slab, bucket, bucket_node) {
        if (slab->region.whole.length == capacity &&
            (nid_is_any(reader) ? nid_is_any(&slab->region.reader)
                                : nid_equal(&slab->region.reader, reader)))
            return end_idling(slab);
    }
    return NULL;
}

static bool reserve(struct lnet_slab_pool *pool, size_t size)
{
    struct lnet_slab_budget *budget = pool->budget;

    while (atomic_load_explicit(&budget->size, memory_order_relaxed) - pool->leaving + size >
               budget->limit &&
           oldest_idle(pool))
        evict_oldest(pool);
    size_t used = atomic_load_explicit(&budget->size, memory_order_relaxed);

    do {
        if (used + size > budget->limit)
            return false;
    } while (!atomic_compare_exchange_weak_explicit(&budget->size, &used, used + size,
                                                    memory_order_relaxed, memory_order_relaxed));
    return true;
}

NOINLINE static struct lnet_slab *create_slab(struct lnet_slab_pool *pool, size_t capacity)
{
    size_t size = sizeof(struct lnet_slab) + capacity;

    if (!reserve(pool, size))
        return NULL;
    struct lnet_slab *slab = malloc(size);

    if (!slab) {
        atomic_fetch_sub_explicit(&pool->budget->size, size, memory_order_relaxed);
        return NULL;
    }
    *slab = (struct lnet_slab){.pool = pool};
    lnet_region_init(&slab->region, LNET_MEMORY_DAEMON, LNET_EXPOSE_TO_ONE, slab->data, capacity);
    return slab;
}

struct lnet_slab *lnet_slab_take(struct lnet_slab_pool *pool, uint32_t length,
                                 const struct nid *reader)
{
    size_t capacity = capacity_for(length);
    struct lnet_slab *slab = take_idle(pool, capacity, reader);

    if (!slab && !nid_is_any(reader))
        slab = take_idle(pool, capacity, &nid_any);
    return slab ? slab : create_slab(pool, capacity);
}

void lnet_slab_give(struct lnet_slab *slab)
{
    struct lnet_slab_pool *pool = slab->pool;

    assert(!list_is_member(&slab->idle_node));
    slab->idle_since = pool->worker->now;
    pool->idle_size += size_of(slab);
    cds_list_add(&slab->bucket_node,
                 bucket_of(pool, slab->region.whole.length, &slab->region.reader));
    cds_list_add_tail(&slab->idle_node, &pool->idle);
    worker_timer_ensure(pool->worker, &pool->expiry, IDLE_TIME);
    wake_waiters(pool);
}

static void expire(struct timer *timer)
{
    struct lnet_slab_pool *pool = CONTAINER_OF(timer, struct lnet_slab_pool, expiry);

    while (oldest_idle(pool) && pool->worker->now - oldest_idle(pool)->idle_since >= IDLE_TIME)
        evict_oldest(pool);
    if (oldest_idle(pool))
        worker_timer_ensure(pool->worker, timer, IDLE_TIME / 10);
}

void lnet_slab_pool_trim(struct lnet_slab_pool *pool)
{
    while (oldest_idle(pool))
        evict_oldest(pool);
}

void lnet_slab_pool_init(struct lnet_slab_pool *pool, struct lnet_node *node, struct worker *worker,
                         size_t limit)
{
    *pool = (struct lnet_slab_pool){.node = node,
                                    .worker = worker,
                                    .budget = &pool->own_budget,
                                    .own_budget.limit = limit,
                                    .expiry.run = expire};
    CDS_INIT_LIST_HEAD(&pool->idle);
    CDS_INIT_LIST_HEAD(&pool->waiters);
    for (unsigned i = 0; i < LNET_SLAB_BUCKETS; i++)
        CDS_INIT_LIST_HEAD(&pool->buckets[i]);
}
