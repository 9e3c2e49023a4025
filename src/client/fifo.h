/* A queue of items of one size. It grows as needed and never shrinks. */
#pragma once

#include <assert.h>
#include <stdbool.h>
#include <stddef.h>

struct fifo {
    size_t item_size;
    char *items;
    size_t capacity; /* 0 or a power of two */
    size_t first;
    size_t length;
};

/* Room for a new last item, or NULL if there is no memory. */
void *fifo_push(struct fifo *fifo);
void fifo_free(struct fifo *fifo);

/* The oldest item, or NULL. */
static inline void *fifo_first(const struct fifo *fifo)
{
    return fifo->length ? fifo->items + fifo->first * fifo->item_size : NULL;
}

static inline void *fifo_at(const struct fifo *fifo, size_t index)
{
    assert(index < fifo->length);
    return fifo->items + ((fifo->first + index) & (fifo->capacity - 1)) * fifo->item_size;
}

static inline void fifo_pop(struct fifo *fifo)
{
    assert(fifo->length > 0);
    fifo->first = (fifo->first + 1) & (fifo->capacity - 1);
    fifo->length--;
}
