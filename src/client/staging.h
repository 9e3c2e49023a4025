/* Buffers for copies of the caller's data, of which any number can be in flight. */
#pragma once

#include "client/region.h"

#define STAGING_REGIONS_MAX 128U

/*
 * Finds `length` bytes, at most twice EFALNET_MTU, that are a private source and a sink. They are
 * in use until the final event of what is queued on them before the next call.
 */
int staging_take(struct efalnet *net, size_t length, struct efalnet_region **region,
                 uint64_t *offset);

/* How many regions, made or not, have nothing in flight. */
unsigned staging_regions_left(const struct efalnet *net);
