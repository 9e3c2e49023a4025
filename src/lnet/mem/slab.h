/*
 * Slabs: regions of the daemon's own that hold one payload each. A worker's pool keeps idle slabs
 * for a while, so that their registrations are used again. A slab whose key a peer has been given
 * is used again only for that peer.
 */
#pragma once

#include "lnet/mem/buffer.h"

#define LNET_SLAB_BUCKETS 256U

struct lnet_slab {
    struct lnet_region region;
    struct lnet_slab_pool *pool;
    struct cds_list_head bucket_node; /* these three are for while it is idle */
    struct cds_list_head idle_node;
    nanos idle_since;
    _Alignas(uint64_t) uint8_t data[];
};

/* A limit on slabs, which the pools of several workers may share. */
struct lnet_slab_budget {
    size_t limit;
    _Atomic size_t size; /* of all slabs: in use, idle, or being deregistered */
};

struct lnet_slab_pool {
    struct lnet_node *node;
    struct worker *worker;
    struct lnet_slab_budget *budget; /* `own_budget`, unless the owner points it elsewhere */
    struct lnet_slab_budget own_budget;
    size_t idle_size;
    size_t leaving;            /* the size of its slabs that are being deregistered */
    struct cds_list_head idle; /* the oldest first */
    struct cds_list_head waiters;
    struct timer expiry;
    struct cds_list_head buckets[LNET_SLAB_BUCKETS]; /* idle slabs, by reader and size */
};

/* What a slab for that many bytes counts against its pool's limit. */
size_t lnet_slab_size(uint32_t length);

void lnet_slab_pool_init(struct lnet_slab_pool *pool, struct lnet_node *node, struct worker *worker,
                         size_t limit);

/* How much more the pool can give out, now or once its idle slabs have been freed. */
static inline size_t lnet_slab_pool_room(const struct lnet_slab_pool *pool)
{
    size_t in_use = atomic_load_explicit(&pool->budget->size, memory_order_relaxed) -
                    pool->idle_size - pool->leaving;

    return pool->budget->limit - MIN(in_use, pool->budget->limit);
}

/* Begins to free the idle slabs. */
void lnet_slab_pool_trim(struct lnet_slab_pool *pool);

/*
 * A slab for `length` bytes that can be exposed to `reader`, or with the any-NID one that no peer
 * has a key for. NULL if the pool has no room for now.
 */
struct lnet_slab *lnet_slab_take(struct lnet_slab_pool *pool, uint32_t length,
                                 const struct nid *reader);

/* No peer may still be reading it: its transfer has ended, or its key has been revoked. */
void lnet_slab_give(struct lnet_slab *slab);

/* Runs the flush once, when the pool may have room again. worker_flush_cancel() ends the wait. */
static inline void lnet_slab_pool_wait(struct lnet_slab_pool *pool, struct flush *flush)
{
    list_join(&flush->node, &pool->waiters);
}

static inline struct lnet_buffer lnet_slab_buffer(struct lnet_slab *slab, uint32_t length)
{
    return lnet_region_buffer(&slab->region, 0, length);
}
