/* What the tests of the commands that show a node share. */
#pragma once

#include "network/network.h"

/* Two daemons with an EFA and a TCP interface each. `a` is host 1, and `b` host 2. */
extern struct daemon *a;
extern struct daemon *b;

void pair_start(void);

/* From `a` to `b`: discovery, and then a PUT of 100,000 bytes with its ACK. */
void pair_put(void);

/* Of a command that must succeed. */
char *output_of(const struct daemon *daemon, const char *const *words);

/* It must end with that status, and one line that has the cause. */
void assert_fails(struct process *process, int status, const char *cause);

/* A command's output, if the daemon gives this answer to every request. */
char *output_given(const char *answer, const char *command);

size_t occurrences(const char *text, const char *part);
