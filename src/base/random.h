/* A fast generator whose seed is handed in, so that a run can be replayed. Not for secrets. */
#pragma once

#include <stdint.h>

struct random {
    uint64_t state;
};

/* A seed from the kernel. */
uint64_t random_seed(void);

/* Spreads every bit of `value` over the result: the finaliser of SplitMix64. */
static inline uint64_t random_mix(uint64_t value)
{
    value = (value ^ (value >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ (value >> 27)) * UINT64_C(0x94d049bb133111eb);
    return value ^ (value >> 31);
}

static inline uint64_t random_next(struct random *random)
{
    random->state += UINT64_C(0x9e3779b97f4a7c15);
    return random_mix(random->state);
}
