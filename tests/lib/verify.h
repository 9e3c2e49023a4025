/* A check for the fakes that also run outside Criterion: in the simulation, fuzzers and counts. */
#pragma once

#include <err.h>
#include <stdlib.h>

#define VERIFY(condition, ...) ((condition) ? (void)0 : (warnx(__VA_ARGS__), abort()))
