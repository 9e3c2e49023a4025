/* What the steady daemon holds, as the kernel and its own counters tell. */
#pragma once

#include "cluster.h"

struct usage {
    int64_t descriptors;
    int64_t shared_mappings; /* clients' regions and rings */
    int64_t messages;
    int64_t heap_kib;     /* in use */
    int64_t mapped_kib;   /* the heap and the other private mappings, touched or not */
    int64_t resident_kib; /* what it has touched of those, and so what its pools have given out */
};

struct usage usage_of(struct cluster *cluster);
