/* Memory that can be passed to the daemon. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* These two map new memory, and return its memfd. */
int shared_memory_create(const char *name, size_t size, void **data);

/* Rounds *size up to whole pages. The daemon requires that all of them are allocated. */
int huge_memory_create(const char *name, size_t *size, void **data);

bool shared_memory_is_huge(int fd);

/* Prepares the program's memfd likewise, and maps it unless `data` is NULL. */
int shared_memory_adopt(int fd, size_t *size, void **data);
