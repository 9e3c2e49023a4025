/*
 * One end of a ring in memory that a client and the daemon share (struct efalnet_wire_ring). Each
 * end keeps its own count privately, and trusts nothing that the other has written.
 */
#pragma once

#include <efalnet/protocol.h>

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

_Static_assert(sizeof(struct efalnet_wire_command) == 128, "a released layout");
_Static_assert(sizeof(struct efalnet_wire_event) == 128, "a released layout");
_Static_assert(ATOMIC_INT_LOCK_FREE == 2, "the words are shared between processes");

/* The event that ends a command, unless an entry ends with its last message. */
static inline uint16_t final_event_type(uint16_t command_type, uint32_t flags)
{
    switch (command_type) {
    case EFALNET_COMMAND_PUT:
        return flags & EFALNET_ACK ? EFALNET_EVENT_ACK : EFALNET_EVENT_SEND;
    case EFALNET_COMMAND_GET:
        return EFALNET_EVENT_REPLY;
    case EFALNET_COMMAND_ATTACH:
        return EFALNET_EVENT_UNLINK;
    default:
        return EFALNET_EVENT_SYNC;
    }
}

/* Tells the consumer where this producer runs. It polls that cache line, so stores are kept few. */
static inline void ring_set_cpu(struct efalnet_wire_ring *ring, int cpu)
{
    _Atomic uint32_t *mine = (_Atomic uint32_t *)&ring->produced.cpu;

    if (atomic_load_explicit(mine, memory_order_relaxed) != (uint32_t)cpu + 1)
        atomic_store_explicit(mine, (uint32_t)cpu + 1, memory_order_relaxed);
}

/* Whether the producer may need this CPU. */
static inline bool ring_shares_cpu(struct efalnet_wire_ring *ring, int cpu)
{
    uint32_t theirs =
        atomic_load_explicit((_Atomic uint32_t *)&ring->produced.cpu, memory_order_relaxed);

    return !theirs || theirs == (uint32_t)cpu + 1;
}

struct ring_end {
    _Atomic uint32_t *my_count;
    _Atomic uint32_t *their_count;
    _Atomic uint32_t *i_sleep;
    _Atomic uint32_t *they_sleep;
    uint32_t lead; /* how far we may run ahead of their count */
    uint32_t count;
    uint32_t published;
    uint32_t limit; /* what `count` may reach before we must look at theirs again */
};

static inline _Atomic uint32_t *ring_word(struct efalnet_wire_word *word)
{
    return (_Atomic uint32_t *)&word->value;
}

/* The size of the memory that RINGS passes. */
static inline size_t rings_size(bool has_overflow)
{
    return sizeof(struct efalnet_wire_rings) +
           (has_overflow ? sizeof(struct efalnet_wire_overflow) : 0);
}

static inline struct efalnet_wire_overflow *rings_overflow(struct efalnet_wire_rings *rings)
{
    return (struct efalnet_wire_overflow *)(rings + 1);
}

static inline struct ring_end ring_producer(struct efalnet_wire_ring *ring)
{
    return (struct ring_end){
        .my_count = ring_word(&ring->produced),
        .their_count = ring_word(&ring->consumed),
        .i_sleep = ring_word(&ring->producer_sleeps),
        .they_sleep = ring_word(&ring->consumer_sleeps),
        .lead = EFALNET_RING_RECORDS,
    };
}

static inline struct ring_end ring_consumer(struct efalnet_wire_ring *ring)
{
    return (struct ring_end){
        .my_count = ring_word(&ring->consumed),
        .their_count = ring_word(&ring->produced),
        .i_sleep = ring_word(&ring->consumer_sleeps),
        .they_sleep = ring_word(&ring->producer_sleeps),
    };
}

/* Records to read, or room to write. More than EFALNET_RING_RECORDS means a corrupt count. */
static inline uint32_t ring_available(struct ring_end *end)
{
    /* Acquire: their accesses to the records come before ours. */
    if (end->limit == end->count)
        end->limit = atomic_load_explicit(end->their_count, memory_order_acquire) + end->lead;
    return end->limit - end->count;
}

/* For a consumer that polls: whether it has read all that has been produced. */
static inline bool ring_is_drained(const struct ring_end *end)
{
    return atomic_load_explicit(end->their_count, memory_order_relaxed) == end->count;
}

/* The index of the next record, which must be available. */
static inline uint32_t ring_advance(struct ring_end *end)
{
    return end->count++ % EFALNET_RING_RECORDS;
}

/* Hands over the records passed so far. Returns whether the other end must be sent a WAKE. */
static inline bool ring_publish(struct ring_end *end)
{
    if (end->published == end->count)
        return false;
    end->published = end->count;
    /* Against ring_prepare_sleep(): either they see our count, or we see their flag. */
    atomic_store_explicit(end->my_count, end->count, memory_order_seq_cst);
    return atomic_load_explicit(end->they_sleep, memory_order_seq_cst) &&
           atomic_exchange_explicit(end->they_sleep, 0, memory_order_relaxed);
}

/* Makes the records passed so far readable. The WAKE is left to the next ring_publish(). */
static inline void ring_commit(struct ring_end *end)
{
    atomic_store_explicit(end->my_count, end->count, memory_order_release);
}

/* Asks for a WAKE. Returns false if there is no need to wait for one. */
static inline bool ring_prepare_sleep(struct ring_end *end)
{
    atomic_store_explicit(end->i_sleep, 1, memory_order_seq_cst);
    return atomic_load_explicit(end->their_count, memory_order_seq_cst) + end->lead == end->count;
}

/* Spares the other end a WAKE that is no longer needed. */
static inline void ring_cancel_sleep(struct ring_end *end)
{
    atomic_store_explicit(end->i_sleep, 0, memory_order_relaxed);
}
