#include "ctl/command.h"

const struct command_group change_commands = {"Change the node", NULL, NULL, 0};
