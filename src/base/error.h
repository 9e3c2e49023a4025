/* The cause of a failed set-up step, in words for the operator. */
#pragma once

#include "base/common.h"

struct error {
    char text[512];
};

/* Says what went wrong and what to do about it. */
void error_format(struct error *error, const char *format, ...) PRINTF_LIKE(2);

/* Formats the error and evaluates to `code`: `return FAIL(error, -EINVAL, "...")`. */
#define FAIL(error, code, ...) (error_format(error, __VA_ARGS__), (code))
