#pragma once

#include "client/handle.h"

/* Checks all but the buffer. */
int queue_check_transfer(const struct efalnet_transfer *transfer, bool is_large);
