#pragma once

#include <err.h>

/* A count of something that went wrong would mislead, so the harness stops at once. */
#define CHECK(condition, ...)     \
    do {                          \
        if (!(condition))         \
            errx(1, __VA_ARGS__); \
    } while (0)
