/* A check for the fakes that also run outside Criterion: in the simulation, fuzzers and counts. */
#pragma once

#include <err.h>
#include <stdlib.h>

#define VERIFY(condition, ...) ((condition) ? (void)0 : (warnx(__VA_ARGS__), abort()))
#define REQUIRE(condition) \
    VERIFY(condition, "%s:%d: broken invariant: %s", __FILE__, __LINE__, #condition)

/* Declares fake_NAME(), which the linker's --wrap puts in the place of NAME(), and real_NAME(). */
#define FAKE(name) \
    __typeof__(name) real_##name __asm__("__real_" #name), fake_##name __asm__("__wrap_" #name)
