/* Takes the place of lib/device.c at link time, so that the harness's daemons are on o2ib. */
#include "lib/harness.h"

const char device_net[] = "o2ib";

const char *efa_device_name(const char *address)
{
    return text_of("soft:%s%s", address, getenv("EFALNET_IWARP") ? "/iwarp" : "");
}

const char *const *efa_device_environment(const char *address)
{
    (void)address;
    return NULL;
}
