#include "base/memlock.h"

#include <linux/capability.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#define FIRST_USER_NAMESPACE 0xeffffffdU /* its inode */

/* A field of /proc/self/status, or 0. */
static uint64_t status_number(const char *key, int base)
{
    FILE *file = fopen("/proc/self/status", "re");
    uint64_t number = 0;
    char line[256];

    if (!file)
        return 0;
    while (fgets(line, sizeof line, file)) {
        if (strncmp(line, key, strlen(key)) == 0)
            number = strtoull(line + strlen(key), NULL, base);
    }
    fclose(file);
    return number;
}

/* The kernel ignores this capability in a container's own user namespace. */
static bool may_exceed_limit(void)
{
    struct stat space;

    return status_number("CapEff:", 16) >> CAP_IPC_LOCK & 1 &&
           (stat("/proc/self/ns/user", &space) != 0 || space.st_ino == FIRST_USER_NAMESPACE);
}

int64_t memlock_limit(void)
{
    struct rlimit limit = {.rlim_max = RLIM_INFINITY};

    getrlimit(RLIMIT_MEMLOCK, &limit);
    if (limit.rlim_max > INT64_MAX || may_exceed_limit())
        return MEMLOCK_UNLIMITED;
    return (int64_t)limit.rlim_max;
}

int64_t memlock_pinned(void)
{
    return (int64_t)status_number("VmPin:", 10) * 1024;
}
