/*
 * Preloaded so that Criterion can start under ThreadSanitizer on x86-64.
 *
 * Criterion maps the memory that it shares with a test at 0x200000000000 + rand_r() * 16 MiB, and
 * ThreadSanitizer refuses nearly all of that range. This steers it to the part that programs may
 * use, just below where they are loaded. Nothing of ours calls rand_r().
 */
#include <stdlib.h>

#define FIRST_ALLOWED ((0x550000000000 - 0x200000000000) >> 24)
#define ALLOWED_COUNT 0x4000U

int rand_r(unsigned *seed)
{
    return (int)(FIRST_ALLOWED + ++*seed % ALLOWED_COUNT);
}
