/* Memory for an object that one worker writes. */
#pragma once

#include "base/common.h"

#include <stdlib.h>
#include <string.h>

/* Zeroed, and on cache lines that nothing else shares. NULL without memory; free() it. */
static inline void *cache_lines_alloc(size_t size)
{
    void *memory = aligned_alloc(CACHE_LINE, roundup(size, CACHE_LINE));

    return memory ? memset(memory, 0, size) : NULL;
}
