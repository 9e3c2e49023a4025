/* What goes wrong during a run, beyond the fabric's own failures. */
#pragma once

#include "host.h"

/* Draws the few kinds that this run has, so that each comes often. */
void disruptions_begin(void);

/* Silently, and so that one path is left between any two hosts. */
void disruption_kill_rails(void);

void host_set_lazy(struct host *host, bool lazy);

/* Starts it with its lazy portal, and perhaps with other QP numbers than it had. */
void disruption_start_host(struct host *host);

void disruption_strike(void);

/* Ends every fault, and brings back every host and interface. */
void disruptions_end(void);
