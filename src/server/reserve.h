/* Descriptors held back, so that an administrator can connect when the process has no others. */
#pragma once

#include <stdbool.h>

#define RESERVE_SIZE 16

struct reserve {
    int descriptors[RESERVE_SIZE];
    unsigned count;
};

/* Fills it with duplicates of `original`. Returns false if the process has too few left. */
bool reserve_fill(struct reserve *reserve, int original);

/* Closes up to that many, which makes them available. */
void reserve_release(struct reserve *reserve, unsigned count);
