/* Finds the word that a misspelt one was meant to be. */
#pragma once

#include "base/common.h"

/* It starts zeroed, apart from `wanted`. */
struct nearest {
    const char *wanted;
    const char *word;
    size_t distance; /* in letters added, dropped or replaced, whatever their case */
};

/* `words` is NULL, or ends in NULL. Of equally near ones, the first stays. */
void nearest_consider(struct nearest *nearest, const char *const *words);

/* Whether a slip of the hand would explain the difference. */
bool nearest_is_close(const struct nearest *nearest);
