/* A line on standard error, if that is a terminal, which counts what has been copied. */
#pragma once

#include <stdint.h>

void progress_begin(void);
void progress_add(uint64_t files, uint64_t bytes);
void progress_end(void);
