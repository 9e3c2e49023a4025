#include "base/random.h"

#include <stdlib.h>
#include <sys/random.h>

uint64_t random_seed(void)
{
    uint64_t seed;

    /* Fails only on kernels older than Linux 3.17. */
    if (getentropy(&seed, sizeof seed) != 0)
        abort();
    return seed;
}
