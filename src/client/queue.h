#pragma once

#include "client/handle.h"

/* Checks all but the buffer. */
int queue_check_transfer(const struct efalnet_transfer *transfer, bool is_large);
int queue_check_buffer(const struct efalnet *net, const struct efalnet_region *region,
                       uint64_t offset, uint64_t length);
