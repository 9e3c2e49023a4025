/* Memory that can be passed to the daemon. Each call maps it, and returns its memfd. */
#pragma once

#include <stddef.h>

int shared_memory_create(const char *name, size_t size, void **data);

/* Rounds *size up to whole pages. The daemon requires that all of them are allocated. */
int huge_memory_create(const char *name, size_t *size, void **data);
