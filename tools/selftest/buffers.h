/* Receive buffers for data that is checked. Their number is fixed, so a reservation may wait. */
#pragma once

#include "selftest/endpoint.h"

#define BUFFERS_SMALL_SIZE (16U << 10)
#define BUFFERS_SMALL_COUNT 1024U
#define BUFFERS_LARGE_COUNT 64U

struct reservation {
    void (*granted)(void *owner);
    void *owner;
    struct span span;         /* once granted */
    struct buffer_pool *pool; /* NULL unless it waits or holds a buffer */
    bool waiting;
    TAILQ_ENTRY(reservation) link;
};

/* Buffers of one size. The most recently freed one is reused first, since it may be cached. */
struct buffer_pool {
    uint32_t count;
    struct span free[BUFFERS_SMALL_COUNT];
    TAILQ_HEAD(, reservation) queue;
};

struct buffers {
    struct buffer_pool small, large;
};

/* Returns an exit status. */
int buffers_open(struct buffers *buffers, struct endpoint *endpoint);

/* Calls `granted`, at once if it can. */
void buffers_reserve(struct buffers *buffers, struct reservation *reservation, uint32_t length);

/* Frees the reservation's buffer, or takes it out of the queue. It may have neither. */
void reservation_release(struct reservation *reservation);
