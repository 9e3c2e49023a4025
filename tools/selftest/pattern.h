/* The data of a brw test. Lengths are multiples of 8, and not 0. */
#pragma once

#include "selftest/wire.h"

static inline bool pattern_is_checked(const struct selftest_bulk *bulk)
{
    return bulk->check == SELFTEST_CHECK_SIMPLE || bulk->check == SELFTEST_CHECK_FULL;
}

/* The full pattern, which also passes the simple check whatever the receiver's page size. */
void pattern_fill(uint8_t *data, size_t length);

/* Overwrites the bytes that are checked, so that an earlier transfer's data cannot pass. */
void pattern_poison(uint8_t *data, const struct selftest_bulk *bulk);

bool pattern_holds(const uint8_t *data, const struct selftest_bulk *bulk);
