/*
 * The match bits of a lazy portal's MEs that PUTs have used up. A program is taken to want more
 * PUTs with such bits, until it unlinks such an ME or leaves the portal. Any worker may use this.
 */
#pragma once

#include "lnet/match/match.h"

#define LNET_EXHAUSTED_MAX 16U

/* The match bits that may be 1, and those that may be 0. If both are zero, nothing fits. */
struct lnet_exhausted_bits {
    _Atomic uint64_t ones;
    _Atomic uint64_t zeros;
    const struct lnet_client *_Atomic owner; /* only ever compared */
};

/* Starts zeroed. */
struct lnet_exhausted {
    struct lnet_exhausted_bits bits[LNET_EXHAUSTED_MAX];
};

/* The ME has been used up or unlinked. `hash` is that of its match bits. */
void lnet_exhausted_update(struct lnet_exhausted *exhausted, const struct lnet_me *me,
                           uint32_t hash);

bool lnet_exhausted_has(const struct lnet_exhausted *exhausted, uint64_t match_bits);

/* Forgets the client's bits or, with NULL, all. */
void lnet_exhausted_forget(struct lnet_exhausted *exhausted, const struct lnet_client *client);
