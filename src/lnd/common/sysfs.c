#include "lnd/common/sysfs.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct path path_of(const char *format, ...)
{
    struct path path;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(path.text, sizeof path.text, format, arguments);
    va_end(arguments);
    return path;
}

const char *sysfs_root(void)
{
    const char *root = getenv("SYSFS_PATH");

    return root ? root : "/sys";
}

bool path_exists(struct path path)
{
    return access(path.text, F_OK) == 0;
}

void path_read_line(struct path path, char *line, int size)
{
    FILE *file = fopen(path.text, "re");

    if (!file || !fgets(line, size, file))
        *line = '\0';
    line[strcspn(line, "\n")] = '\0';
    if (file)
        fclose(file);
}

long path_read_number(struct path path)
{
    char line[32];

    path_read_line(path, line, sizeof line);
    return strtol(line, NULL, 0);
}
