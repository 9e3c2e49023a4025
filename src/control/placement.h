/* Which workers serve which device, and on which cores they run. */
#pragma once

#include "config/config.h"
#include "lnet/core/node.h"

/* One worker for each real device, on at most half of the allowed cores, or on those of `cpus`. */
unsigned placement_default_workers(const struct config *config);

/* A bit for each worker of the nth device. Devices share a worker only if there are too few. */
uint64_t placement_workers(unsigned device, unsigned devices, unsigned workers);

/* Writes a core for each worker, or -1 for one that is not pinned. */
void placement_cpus(const struct lnet_node *node, const struct config *config, int *cpus);
