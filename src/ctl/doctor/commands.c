#include "ctl/command.h"

const struct command_group doctor_commands = {"Find a fault", NULL, NULL, 0};
