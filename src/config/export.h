/* A configuration as a tree in the file's form. */
#pragma once

#include "config/config.h"

#include <jansson.h>

/* It loads, and imports, to the same configuration. NULL for want of memory. */
json_t *config_export(const struct config *config, bool with_nids);
