/* Reading the one-line files of /sys and /proc. */
#pragma once

#include "base/common.h"

#include <limits.h>

struct path {
    char text[PATH_MAX];
};

struct path path_of(const char *format, ...) PRINTF_LIKE(1);

/* As libibverbs finds it. */
const char *sysfs_root(void);

bool path_exists(struct path path);

/* These give "" and 0 for a file that is missing. */
void path_read_line(struct path path, char *line, int size);
long path_read_number(struct path path);
