#pragma once

#include "lib/harness.h"

/*
 * Checks that a list of results has one that starts with `start`, as in "failed port", and has
 * `part` in its finding, its cause or its remedy. Every warning and failure must have all three.
 */
#define EXPECT_VERDICT(checks, start, part) expect_result(checks, start, part, __LINE__)
void expect_result(json_t *checks, const char *start, const char *part, int line);

/* The checks with that result, with commas between them. */
const char *checks_with(json_t *checks, const char *result);

/* Moves the test into a network namespace that has only the loopback interface. */
void enter_own_network(void);
void shell(const char *command);

/* The results of the doctor for a daemon, running or not. Its exit status must agree with them. */
json_t *doctor(const struct daemon *daemon, const char *const *words);
