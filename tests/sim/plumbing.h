/*
 * What stands in for libev and the allocators, by the linker's --wrap. The real ones would make
 * system calls that cost more than a whole seed.
 */
#pragma once

#include "base/worker.h"
#include "lib/verify.h"

/* loop.c */

/* Whether the worker has anything to do, apart from its timers, as of the last poll. */
void descriptors_poll(void);
bool worker_is_wanted(const struct worker *worker);
nanos worker_next_timer(const struct worker *worker);

/* memory.c */

void memory_begin(void);

/* A sealed memfd whose mapping is the memory itself, so that one address names each byte. */
int memory_share(void *memory, size_t size);

/* Pools made since the last call hold now what they hold in an idle node. */
void memory_note_idle_pools(void);

/* How many objects are out of their pools, beyond those. */
unsigned memory_pooled_objects(void);

/* Checks that every block and mapping since memory_begin() has been given back. */
void memory_end(void);
