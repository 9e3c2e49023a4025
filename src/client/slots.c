/* The table of operations in flight. Freed slots are used first, so that numbers stay low. */
#include "client/client.h"

#include <stdlib.h>

static int slots_grow(struct slots *slots)
{
    if (slots->capacity == EFALNET_SLOTS)
        return CLIENT_FAIL(-EAGAIN, "%u operations and entries are open; wait for some to end",
                           EFALNET_SLOTS);
    uint32_t capacity = slots->capacity ? 2 * slots->capacity : 64;
    struct slot *array = reallocarray(slots->array, capacity, sizeof *array);
    if (!array)
        return client_fail_errno("queue an operation");
    for (uint32_t i = slots->capacity; i < capacity; i++)
        array[i] = (struct slot){.id = i, .next_free = i + 1};
    slots->array = array;
    slots->capacity = capacity;
    return 0;
}

int slots_acquire(struct slots *slots)
{
    if (slots->first_free == slots->capacity) {
        int result = slots_grow(slots);
        if (result < 0)
            return result;
    }
    uint32_t number = slots->first_free;
    struct slot *slot = &slots->array[number];
    slots->first_free = slot->next_free;
    /* After 2^45 uses of one slot, its generation starts again. */
    efalnet_id last = slot->id <= INT64_MAX - EFALNET_SLOTS ? slot->id : number;
    *slot = (struct slot){.id = last + EFALNET_SLOTS};
    return (int)number;
}

void slots_release(struct slots *slots, struct slot *slot)
{
    if (slot->region)
        slot->region->users--;
    slot->final_type = 0;
    slot->next_free = slots->first_free;
    slots->first_free = (uint32_t)(slot - slots->array);
}

struct slot *slots_find(const struct slots *slots, efalnet_id id)
{
    uint64_t number = (uint64_t)id % EFALNET_SLOTS;
    if (number >= slots->capacity)
        return NULL;
    struct slot *slot = &slots->array[number];
    return slot->final_type && slot->id == id ? slot : NULL;
}
