/* Wires the parts together, and runs them until a signal. */
#pragma once

#include "config/config.h"

int daemon_run(const struct config *config, const char *socket_path, struct error *error);
