/* Daemons with EFA and TCP, and what the tests of faults do with them. */
#pragma once

#include "lib/client.h"

/*
 * A daemon on both networks. `global` has keys of that section. Peers are not discovered, so a NID
 * names one interface.
 */
struct daemon_options dual_options(unsigned workers, const char *global);
struct daemon *dual_start(unsigned workers, const char *global);

/* Others reach it on that network. */
struct client *client_on(struct daemon *daemon, const char *net);

/* Of the daemon's first rule. */
int64_t rule_counter(const struct daemon *daemon, const char *key);
