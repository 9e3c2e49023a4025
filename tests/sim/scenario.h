/* One run: a cluster, its traffic and its disruptions, all drawn from a seed. */
#pragma once

#include <stdint.h>

/* Returns only if every check has passed. */
void scenario_run(uint64_t seed);
