/*
 * Joins mock EFA devices in pairs. fabric_move() carries out their WRs, between loop iterations.
 *
 * Each device has the number 0, and finds the other under every other number. The fabric exchanges
 * those two numbers in all that passes, so two whole nodes give each other any number of peers.
 */
#pragma once

#include "base/worker.h"

void fabric_gid(uint32_t number, uint8_t gid[16]);

/* Says which worker runs, so that the fabric learns which worker polls which queue. */
void fabric_set_worker(const struct worker *worker);

/* Carries out all that has been posted. Returns whether there was any. */
bool fabric_move(void);

/* Whether one of the worker's queues has a completion, and whether it has to be woken for it. */
bool fabric_has_work_for(const struct worker *worker);
bool fabric_has_woken(const struct worker *worker);

/*
 * From now on a READ of a whole MiB moves nothing, and makes the daemon's mappings of its source
 * and its sink inaccessible. A daemon that copied even one byte of them would crash.
 */
void fabric_seal_bulk(void);
