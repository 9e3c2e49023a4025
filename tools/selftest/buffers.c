#include "selftest/buffers.h"

static int stock(struct shelf *shelf, struct endpoint *endpoint, uint32_t count, size_t size)
{
    struct span memory;
    int status = endpoint_allocate(endpoint, count * size, EFALNET_REGION_SINK, &memory);
    TAILQ_INIT(&shelf->queue);
    for (shelf->count = 0; !status && shelf->count < count; shelf->count++)
        shelf->free[shelf->count] = span_at(memory, shelf->count * size);
    return status;
}

int buffers_open(struct buffers *buffers, struct endpoint *endpoint)
{
    int status = stock(&buffers->small, endpoint, BUFFERS_SMALL_COUNT, BUFFERS_SMALL_SIZE);
    return status ? status : stock(&buffers->large, endpoint, BUFFERS_LARGE_COUNT, EFALNET_MTU);
}

static void grant(struct claim *claim, struct span span)
{
    claim->waiting = false;
    claim->span = span;
    claim->granted(claim->owner);
}

void buffers_claim(struct buffers *buffers, struct claim *claim, uint32_t length)
{
    struct shelf *shelf = length <= BUFFERS_SMALL_SIZE ? &buffers->small : &buffers->large;
    claim->shelf = shelf;
    claim->waiting = true;
    if (shelf->count)
        grant(claim, shelf->free[--shelf->count]);
    else
        TAILQ_INSERT_TAIL(&shelf->queue, claim, link);
}

void claim_release(struct claim *claim)
{
    struct shelf *shelf = claim->shelf;
    if (!shelf)
        return;
    claim->shelf = NULL;
    struct claim *next = TAILQ_FIRST(&shelf->queue);
    if (claim->waiting) {
        claim->waiting = false;
        TAILQ_REMOVE(&shelf->queue, claim, link);
    } else if (next) {
        TAILQ_REMOVE(&shelf->queue, next, link);
        grant(next, claim->span);
    } else {
        shelf->free[shelf->count++] = claim->span;
    }
}
