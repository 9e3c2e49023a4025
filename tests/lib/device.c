/* The one place that says which EFA device the daemons of the tests use. */
#include "harness.h"

const char device_net[] = "efa";

const char *efa_device_name(const char *address)
{
    return text_of("soft:%s", address);
}

const char *const *efa_device_environment(const char *address)
{
    (void)address;
    return NULL;
}
