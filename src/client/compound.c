#include "client/compound.h"

#include "client/handle.h"

#include <stdlib.h>

#define EXPIRY_INTERVAL (5 * MILLISECOND) /* at least, between two searches of the slots */

int compound_begin(struct compound *compound, uint64_t user_data)
{
    struct efalnet *net = compound->net;
    struct slots *slots = &net->slots;
    int number = slots_acquire(slots);
    if (number < 0)
        return number;
    struct slot *slot = &slots->array[number];
    slot->final_type = EFALNET_EVENT_UNLINK; /* any marks the slot as used */
    slot->user_data = user_data;
    slot->region_references = NULL;
    slot->compound = compound;
    compound->id = slot->id;
    if (compound->deadline)
        net->next_expiry = MIN(net->next_expiry, compound->deadline);
    return 0;
}

void compound_free(struct compound *compound)
{
    struct slots *slots = &compound->net->slots;
    if (compound->id)
        slots_release(slots, slots_find(slots, compound->id));
    free(compound);
}

bool compound_report(struct compound *compound, struct efalnet_event *event)
{
    const struct slot slot = *slots_find(&compound->net->slots, compound->id);
    event->id = slot.id;
    event->user_data = slot.user_data;
    if (event->flags & EFALNET_FINAL)
        compound_free(compound);
    return !slot.handler || slot.handler(slot.owner, event);
}

void compounds_expire(struct efalnet *net, nanos now)
{
    nanos next = NEVER;

    for (uint32_t i = 0; i < net->slots.capacity; i++) {
        const struct slot *slot = &net->slots.array[i];
        struct compound *compound = slot->final_type ? slot->compound : NULL;

        if (!compound || !compound->deadline)
            continue;
        if (compound->deadline > now) {
            next = MIN(next, compound->deadline);
        } else {
            compound->deadline = 0;
            compound->unlink(compound, -ETIMEDOUT);
        }
    }
    net->next_expiry = MAX(next, now + EXPIRY_INTERVAL);
}
