/* A configuration as a tree in the file's form. */
#pragma once

#include "config/config.h"

#include <jansson.h>

/*
 * It loads, and imports, to the same configuration, with the network `first` ahead of the others if
 * it is there. NULL for want of memory.
 */
json_t *config_export(const struct config *config, net_id first, bool with_nids);

/* One item of the section `peer`. */
json_t *config_export_peer(const struct config_peer *peer);

/* The mapping under `lnd tunables`. */
struct lnet_lnd;
json_t *config_export_lnd_tunables(const struct lnet_lnd *lnd,
                                   const struct lnet_tunables *tunables);
