/* What goes wrong during a run, beyond the fabric's weather. */
#pragma once

#include "host.h"

/* Draws the few kinds that this run has, so that each comes often. */
void mishaps_begin(void);

/* Starts it with its lazy portal, and perhaps with other QP numbers than it had. */
void mishap_start_host(struct host *host);

void mishap_strike(void);

/* Ends every fault, and brings back every host and interface. */
void mishaps_end(void);
