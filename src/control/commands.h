/* The control commands that change the configuration, or show it. See docs/reference/control.md. */
#pragma once

#include "server/control.h"

/* Their context is the struct running. */
extern const struct control_command change_commands[];

int command_discover(struct control_call *call);
