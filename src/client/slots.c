#include "client/slots.h"

#include "client/error.h"

#include <stdlib.h>

int slots_grow(struct slots *slots)
{
    if (slots->capacity == EFALNET_SLOTS)
        return CLIENT_FAIL(-EAGAIN, "%u operations and entries are open; wait for some to end",
                           EFALNET_SLOTS);
    uint32_t capacity = slots->capacity ? 2 * slots->capacity : 64;
    if (slots->saves) {
        struct saved_command *saved = reallocarray(slots->saved, capacity, sizeof *saved);
        if (!saved)
            return client_fail_errno("queue an operation");
        slots->saved = saved;
    }
    struct slot *array = reallocarray(slots->array, capacity, sizeof *array);
    if (!array)
        return client_fail_errno("queue an operation");
    for (uint32_t i = slots->capacity; i < capacity; i++)
        array[i] = (struct slot){.id = i, .next_free = i + 1};
    slots->array = array;
    slots->capacity = capacity;
    return 0;
}

struct slot *slots_find(const struct slots *slots, efalnet_id id)
{
    uint64_t number = (uint64_t)id % EFALNET_SLOTS;
    if (number >= slots->capacity)
        return NULL;
    struct slot *slot = &slots->array[number];
    return slot->final_type && slot->id == id ? slot : NULL;
}

void slots_free(struct slots *slots)
{
    for (uint32_t i = 0; i < slots->capacity; i++)
        if (slots->array[i].final_type)
            free(slots->array[i].compound);
    free(slots->array);
    free(slots->saved);
}
