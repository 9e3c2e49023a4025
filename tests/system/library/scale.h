#pragma once

#include "lib/harness.h"

/* `quick` in the quick suite. In the suite `full`, $EFALNET_SCALE percent of `whole`, or 20. */
static inline uint64_t scaled(uint64_t quick, uint64_t whole)
{
    const char *percent = getenv("EFALNET_SCALE");

    return FULL_RUN ? whole * (percent ? strtoull(percent, NULL, 10) : 20) / 100 : quick;
}
