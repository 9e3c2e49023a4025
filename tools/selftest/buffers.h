/* Sinks for data that has to be looked at. Their number is fixed, so a claim may have to wait. */
#pragma once

#include "selftest/endpoint.h"

#define BUFFERS_SMALL_SIZE (16U << 10)
#define BUFFERS_SMALL_COUNT 1024U
#define BUFFERS_LARGE_COUNT 64U

struct claim {
    void (*granted)(void *owner);
    void *owner;
    struct span span;    /* once granted */
    struct shelf *shelf; /* NULL unless it waits or holds a buffer */
    bool waiting;
    TAILQ_ENTRY(claim) link;
};

/* Buffers of one size. The one that was returned last, and may still be cached, goes out first. */
struct shelf {
    uint32_t count;
    struct span free[BUFFERS_SMALL_COUNT];
    TAILQ_HEAD(, claim) queue;
};

struct buffers {
    struct shelf small, large;
};

/* Returns an exit status. */
int buffers_open(struct buffers *buffers, struct endpoint *endpoint);

/* Calls `granted`, at once if it can. */
void buffers_claim(struct buffers *buffers, struct claim *claim, uint32_t length);

/* Gives back the buffer, or the place in the queue, if the claim has either. */
void claim_release(struct claim *claim);
