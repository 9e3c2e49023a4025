/* The NI manager opens each configured interface, and follows its link up and down. */
#pragma once

#include "config/config.h"
#include "lnet/core/node.h"

#include <jansson.h>

struct ni_manager;

/* It starts with none. */
int ni_manager_open(struct lnet_node *node, struct ni_manager **opened, struct error *error);

/* Notes the endpoints that the interfaces had before a restart, by name. It may be NULL. */
void ni_manager_recall(struct ni_manager *manager, json_t *endpoints);

/* Stops watching. The node keeps the interfaces. Also safe on NULL. */
void ni_manager_close(struct ni_manager *manager);

/* For a configuration that names none: fills in those that the LNDs find. */
int ni_manager_find(struct ni_manager *manager, struct config *config, struct error *error);

#define NI_MANAGER_RETRY 2

/*
 * Opens the interfaces that are new in `config`. One that is missing is a failure, unless it
 * `may_wait`. A device that was found rather than named is never one. An LND may correct its
 * settings in `config` to suit the NIs that stay open. NI_MANAGER_RETRY means that it has closed
 * others to make room, and is to be called again when their removal has ended. Whatever the result,
 * one of the next two must follow at once.
 */
int ni_manager_prepare(struct ni_manager *manager, struct config *config, bool may_wait,
                       struct error *error);

/* Removes those that are no longer configured, and tunes the others. */
void ni_manager_commit(struct ni_manager *manager);
void ni_manager_roll_back(struct ni_manager *manager);

/* Ends a change. Interfaces that a failed change has closed are opened again. */
void ni_manager_end_change(struct ni_manager *manager);

/* These take the configuration that was last committed. */

/* Writes into it the NID that each interface has now. */
void ni_manager_note_nids(const struct ni_manager *manager, struct config *config);

/* Why its nth interface is out of use, or NULL. */
const char *ni_manager_cause(const struct ni_manager *manager, size_t index);
