/* The daemon's control commands. */
#pragma once

#include "server/control.h"

struct running;

/* With NULL, it leaves out the commands that need the running configuration. */
struct control_table control_commands(struct running *running);

int command_discover(struct control_call *call);

/* The groups that other files define. */
extern const struct control_command config_commands[];
extern const struct control_command fault_rule_commands[];
extern const struct control_command health_commands[];
extern const struct control_command process_commands[];
extern const struct control_command show_commands[];
extern const struct control_command trace_commands[];
