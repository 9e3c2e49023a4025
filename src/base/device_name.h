/* The name of a software device, which both the configuration and src/rdma must know. */
#pragma once

#include <string.h>

#define SOFT_DEVICE_PREFIX "soft:"

/* The IPv4 address in it, not yet checked. NULL for the name of any other device. */
static inline const char *soft_device_address(const char *name)
{
    const size_t length = strlen(SOFT_DEVICE_PREFIX);

    return strncmp(name, SOFT_DEVICE_PREFIX, length) == 0 ? name + length : NULL;
}
