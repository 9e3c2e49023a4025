#include "ctl/command.h"

const struct command_group trace_commands = {"Find a fault", NULL, NULL, 0};
