#include "client/fifo.h"

#include <stdlib.h>
#include <string.h>

static bool fifo_grow(struct fifo *fifo)
{
    size_t capacity = fifo->capacity ? 2 * fifo->capacity : 64;
    char *items = reallocarray(fifo->items, capacity, fifo->item_size);
    if (!items)
        return false;
    /* The items that had wrapped round now follow the others. */
    memcpy(items + fifo->capacity * fifo->item_size, items, fifo->first * fifo->item_size);
    fifo->items = items;
    fifo->capacity = capacity;
    return true;
}

void *fifo_push(struct fifo *fifo)
{
    if (fifo->length == fifo->capacity && !fifo_grow(fifo))
        return NULL;
    size_t index = (fifo->first + fifo->length++) & (fifo->capacity - 1);
    return fifo->items + index * fifo->item_size;
}

void fifo_free(struct fifo *fifo)
{
    free(fifo->items);
}
