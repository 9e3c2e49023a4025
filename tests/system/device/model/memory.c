/*
 * Rings and doorbells. A doorbell is a plain store, which wakes no thread and which ThreadSanitizer
 * cannot see. But libefa rings it under a spinlock that lies in its record of the queue, so the
 * unlock stands in for the bus: it passes the value on, with C11 ordering, and wakes the hardware.
 */
#include "model.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#define QUEUES_MAX 512 /* their doorbells fill the smallest page */

/* Never freed, so that any thread may search them. */
struct model_doorbells {
    _Atomic uintptr_t queue; /* 0 if the place is free */
    _Atomic uintptr_t queue_end;
    _Atomic uint32_t rung[MODEL_SIDES];
    atomic_uint published;
    int wake_fd;
};

static struct model_doorbells all[QUEUES_MAX];
static atomic_size_t places_used;
static _Atomic uint32_t (*registers)[MODEL_SIDES];
static int file = -1;
static uint64_t file_size;

struct model_ring model_ring_create(size_t size)
{
    struct model_ring ring = {.key = file_size, .size = size};

    file_size += roundup(size, (size_t)getpagesize());
    if (ftruncate(file, (off_t)file_size) == 0)
        ring.entries = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, (off_t)ring.key);
    if (!ring.entries || ring.entries == MAP_FAILED) /* NOLINT(performance-no-int-to-ptr) */
        model_abort("cannot make a ring: %s", strerror(errno));
    return ring;
}

void model_ring_destroy(struct model_ring *ring)
{
    munmap(ring->entries, ring->size);
    fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)ring->key,
              (off_t)ring->size);
}

int model_memory_fd(void)
{
    if (file < 0) {
        file = memfd_create("efa-model", MFD_CLOEXEC);
        registers = model_ring_create(QUEUES_MAX * sizeof *registers).entries;
    }
    return file;
}

struct model_doorbells *model_doorbells_create(void *queue, int wake_fd)
{
    size_t place = 0;

    while (atomic_load(&all[place].queue))
        if (++place == QUEUES_MAX)
            model_abort("there can be %d QPs and CQs at most", QUEUES_MAX);
    for (int side = 0; side < MODEL_SIDES; side++) {
        atomic_store(&registers[place][side], 0);
        atomic_store(&all[place].rung[side], 0);
    }
    all[place].wake_fd = wake_fd;
    atomic_store(&all[place].queue, (uintptr_t)queue);
    atomic_store(&all[place].queue_end, (uintptr_t)queue + malloc_usable_size(queue));
    if (place == atomic_load(&places_used))
        atomic_store(&places_used, place + 1);
    return &all[place];
}

void model_doorbells_destroy(struct model_doorbells *doorbells)
{
    atomic_store(&doorbells->queue_end, 0);
    atomic_store(&doorbells->queue, 0);
}

uint32_t model_doorbell_offset(const struct model_doorbells *doorbells, enum model_side side)
{
    return (uint32_t)((doorbells - all) * sizeof *registers + side * sizeof **registers);
}

uint32_t model_doorbell_rung(struct model_doorbells *doorbells, enum model_side side)
{
    return atomic_load_explicit(&doorbells->rung[side], memory_order_acquire);
}

uint32_t model_doorbell_peek(const struct model_doorbells *doorbells, enum model_side side)
{
    return atomic_load_explicit(&registers[doorbells - all][side], memory_order_relaxed);
}

void model_doorbells_publish(struct model_doorbells *doorbells)
{
    atomic_fetch_add_explicit(&doorbells->published, 1, memory_order_release);
}

static void pass_on(struct model_doorbells *doorbells)
{
    (void)atomic_load_explicit(&doorbells->published, memory_order_acquire);
    for (int side = 0; side < MODEL_SIDES; side++) {
        uint32_t value = model_doorbell_peek(doorbells, side);

        if (value == atomic_load_explicit(&doorbells->rung[side], memory_order_relaxed))
            continue;
        atomic_store_explicit(&doorbells->rung[side], value, memory_order_release);
        eventfd_write(doorbells->wake_fd, 1);
    }
}

/* Relaxed: a thread that uses a queue has learnt of its making by other means. */
void model_doorbells_notice(const volatile void *lock)
{
    size_t count = atomic_load_explicit(&places_used, memory_order_relaxed);

    for (size_t i = 0; i < count; i++) {
        uintptr_t start = atomic_load_explicit(&all[i].queue, memory_order_relaxed);

        if (start && (uintptr_t)lock >= start &&
            (uintptr_t)lock < atomic_load_explicit(&all[i].queue_end, memory_order_relaxed))
            pass_on(&all[i]);
    }
}
