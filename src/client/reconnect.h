/* Setting a connection up, the first time and after the daemon has restarted. */
#pragma once

#include "client/handle.h"

int reconnect_share_rings(struct efalnet *net);

/* The last event of the old daemon has been taken. */
void reconnect_begin(struct efalnet *net);

/* Takes the next step, if it is due. Every slot must have had saved_check() since the last news. */
void reconnect_continue(struct efalnet *net);
