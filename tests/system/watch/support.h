/* What the tests of the commands that show a node share. */
#pragma once

#include "system/network/network.h"

/* Two daemons with an EFA and a TCP interface each. `a` is host 1, and `b` host 2. */
extern struct daemon *a;
extern struct daemon *b;

void pair_start(void);

/* From `a` to `b`: discovery, and then a PUT of 100,000 bytes with its ACK. */
void pair_put(void);

/* A command's output, if the daemon gives this answer to every request. */
char *output_given(const char *answer, const char *const *words);

/* The value of a series, named without its prefix, in the output of `metrics`. */
double value_of(const char *text, const char *series);
