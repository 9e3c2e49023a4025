/*
 * RCU for one thread, in the place of liburcu's, which starts a thread of its own. Between two loop
 * iterations every worker is quiescent, so the test may call rcu_wait_for_callbacks() then.
 */
#pragma once

#include "base/rcu.h"

/* Optional: told when a grace period begins. */
extern void (*grace_observer)(void);

bool grace_is_idle(void);
