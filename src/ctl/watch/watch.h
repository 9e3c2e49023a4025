/* What the commands that show the node share. */
#pragma once

#include "ctl/ctl.h"

int command_show(struct session *session);
int command_conn_show(struct session *session);
