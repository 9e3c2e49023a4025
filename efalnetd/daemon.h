/* Wires the parts together, and runs them until a signal. */
#pragma once

#include "control/running.h"

/* `config` has come from `file`. What is left of it is for the caller to free. */
int daemon_run(struct config *config, const struct config_file *file, const char *socket_path,
               struct error *error);
