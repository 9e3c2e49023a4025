#include "server/control.h"

const struct control_command trace_commands[] = {{0}};
