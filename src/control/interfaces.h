/* The configured interfaces: opens each when it is there, and follows its link up and down. */
#pragma once

#include "config/config.h"
#include "lnet/core/node.h"

struct interfaces;

/* It starts with none. */
int interfaces_open(struct lnet_node *node, struct interfaces **opened, struct error *error);

/* Stops watching. The node keeps the interfaces. Also safe on NULL. */
void interfaces_close(struct interfaces *interfaces);

/* For a configuration that names none: every real EFA device, and the default route's interface. */
int interfaces_find(struct interfaces *interfaces, struct config *config, struct error *error);

#define INTERFACES_RETRY 2

/*
 * Opens the interfaces that are new in `config`. One that is missing is a failure, unless it
 * `may_wait`. It sets `nids` in `config` if open devices keep a form that `auto` would not give.
 * INTERFACES_RETRY means that it has closed others to make room, and is to be called again when
 * their removal has ended. Whatever the result, one of the next two must follow at once.
 */
int interfaces_prepare(struct interfaces *interfaces, struct config *config, bool may_wait,
                       struct error *error);

/* Removes those that are no longer configured, and tunes the others. */
void interfaces_commit(struct interfaces *interfaces);
void interfaces_roll_back(struct interfaces *interfaces);

/* A change has ended, so opens again what it closed in vain. */
void interfaces_end_change(struct interfaces *interfaces);

/* These take the configuration that was last committed. */

/* Writes into it the NID that each interface has now. */
void interfaces_note_nids(const struct interfaces *interfaces, struct config *config);

/* Why its nth interface is out of use, or NULL. */
const char *interfaces_cause(const struct interfaces *interfaces, size_t index);
