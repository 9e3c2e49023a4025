#include "selftest/buffers.h"

static int pool_fill(struct buffer_pool *pool, struct endpoint *endpoint, uint32_t count,
                     size_t size)
{
    struct span memory;
    int status = endpoint_allocate(endpoint, count * size, EFALNET_REGION_SINK, &memory);
    TAILQ_INIT(&pool->queue);
    for (pool->count = 0; !status && pool->count < count; pool->count++)
        pool->free[pool->count] = span_at(memory, pool->count * size);
    return status;
}

int buffers_open(struct buffers *buffers, struct endpoint *endpoint)
{
    int status = pool_fill(&buffers->small, endpoint, BUFFERS_SMALL_COUNT, BUFFERS_SMALL_SIZE);
    return status ? status : pool_fill(&buffers->large, endpoint, BUFFERS_LARGE_COUNT, EFALNET_MTU);
}

static void grant(struct reservation *reservation, struct span span)
{
    reservation->waiting = false;
    reservation->span = span;
    reservation->granted(reservation->owner);
}

void buffers_reserve(struct buffers *buffers, struct reservation *reservation, uint32_t length)
{
    struct buffer_pool *pool = length <= BUFFERS_SMALL_SIZE ? &buffers->small : &buffers->large;
    reservation->pool = pool;
    reservation->waiting = true;
    if (pool->count)
        grant(reservation, pool->free[--pool->count]);
    else
        TAILQ_INSERT_TAIL(&pool->queue, reservation, link);
}

void reservation_release(struct reservation *reservation)
{
    struct buffer_pool *pool = reservation->pool;
    if (!pool)
        return;
    reservation->pool = NULL;
    struct reservation *next = TAILQ_FIRST(&pool->queue);
    if (reservation->waiting) {
        reservation->waiting = false;
        TAILQ_REMOVE(&pool->queue, reservation, link);
    } else if (next) {
        TAILQ_REMOVE(&pool->queue, next, link);
        grant(next, reservation->span);
    } else {
        pool->free[pool->count++] = reservation->span;
    }
}
