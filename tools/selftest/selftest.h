/* The two parts that `efalnetctl selftest` can play. Each returns an exit status. */
#pragma once

#include "efalnetctl/ctl.h"

int selftest_serve(struct session *session);
int selftest_measure(struct session *session);
