/*
 * config_edit() on a thread of its own. It can wait for a disk or a name service, and a large file
 * takes long, while handshakes and discovery need the control thread.
 */
#pragma once

#include "config/config.h"

struct reading;

/* Starts to apply the change to a copy of `base`. Neither need outlive the call. */
int reading_start(const struct config *base, const struct config_change *change,
                  struct reading **started, struct error *error);

/* Waits at most that long, and returns whether it has ended. */
bool reading_await(struct reading *reading, nanos timeout);

/* Once it has ended: gives what config_edit() gave. */
int reading_take(struct reading *reading, struct config *changed, struct error *error);

/* One that has not ended is left behind, so only a daemon that stops may do that. Safe on NULL. */
void reading_free(struct reading *reading);
