/*
 * Watches every frame as a kernel peer would, and fails the run on what one cannot take. The rules
 * have the numbers that docs/reference/efa.md gives them.
 */
#pragma once

#include "fabric.h"

/* One in `half_open_rate` peers answers a new interface to an old epoch at first (rule 10). */
void rules_begin(unsigned half_open_rate);

void rules_opened(const struct device *device);

/* One of its queues is about to be destroyed. */
void rules_closing(const struct device *device);

void rules_posted(struct work *work);
void rules_lost(const struct work *work);
void rules_received(const struct work *work, const struct device *device);
void rules_completed(const struct work *work, enum verbs_result result);

/* Whether every answer that is owed has been given, and a check that it has. */
bool rules_all_answered(void);
void rules_check_answered(void);

/* Whether a peer that has not said DONE holds a descriptor that still reads there. */
bool rules_may_read(const uint8_t *memory, size_t length);
