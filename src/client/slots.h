/* The table of operations in flight. Freed slots are reused first, so that numbers stay low. */
#pragma once

#include "base/common.h"

#include <efalnet.h>

#include <assert.h>
#include <stdbool.h>

/*
 * Handles an event of an operation that the library queued for itself. It must not wait for events.
 * Returns true if it has turned the event into one for the caller.
 */
typedef bool event_handler(void *owner, struct efalnet_event *event);

/* An operation or entry, from its queueing to its final event. */
struct slot {
    efalnet_id id;       /* a generation, times EFALNET_SLOTS, plus the slot's number */
    uint16_t final_type; /* 0 while the slot is free */
    bool unlinking;
    uint32_t next_free;
    uint64_t user_data;
    event_handler *handler; /* NULL if the events are the caller's */
    void *owner;
    struct compound *compound;   /* NULL if the slot is one of the daemon's */
    uint32_t *region_references; /* the count in the buffer's region; NULL without a buffer */
    char *buffer;
    /* Used to synthesize the final event if the daemon dies. */
    uint64_t match_bits;
    uint32_t portal;
    struct efalnet_nid target;
};

/* What a handle that reconnects knows of a slot's command; see saved.h. */
struct saved_command {
    struct efalnet_wire_command command;
    uint64_t sequence; /* in the order of queueing */
    nanos held_until;  /* 0 unless it waits for a daemon */
    uint32_t matches;  /* an entry's, so far */
    uint32_t end;      /* of the furthest of those */
    uint32_t base;     /* the bytes of the entry before the part that is attached */
};

struct slots {
    bool saves;
    struct saved_command *saved; /* one for each slot, if it saves */
    uint64_t sequence;
    struct slot *array;
    uint32_t capacity;
    uint32_t first_free; /* `capacity` if none is */
};

int slots_grow(struct slots *slots);

/* Returns the number of a free slot, with a new id and no handler. Its other fields are stale. */
static inline int slots_acquire(struct slots *slots)
{
    int result = slots->first_free == slots->capacity ? slots_grow(slots) : 0;
    if (result < 0)
        return result;
    uint32_t number = slots->first_free;
    struct slot *slot = &slots->array[number];
    assert(!slot->final_type);
    slots->first_free = slot->next_free;
    /* After 2^45 uses of one slot, its generation starts again. */
    slot->id = (slot->id <= INT64_MAX - EFALNET_SLOTS ? slot->id : number) + EFALNET_SLOTS;
    slot->unlinking = false;
    slot->handler = NULL;
    slot->compound = NULL;
    return (int)number;
}

static inline void slots_release(struct slots *slots, struct slot *slot)
{
    assert(slot->final_type);
    if (slot->region_references)
        --*slot->region_references;
    slot->final_type = 0;
    slot->next_free = slots->first_free;
    slots->first_free = (uint32_t)((uint64_t)slot->id % EFALNET_SLOTS);
}

struct slot *slots_find(const struct slots *slots, efalnet_id id);
void slots_free(struct slots *slots);
