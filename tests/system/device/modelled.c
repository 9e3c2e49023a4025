/* Takes the place of lib/device.c at link time, so that the harness's daemons open efa_0. */
#include "modelled.h"

#include "lib/harness.h"

const char device_net[] = "efa";

const char *const *model_environment(const char *name, const char *devices)
{
    const char **variables = zeroed(4 * sizeof *variables);

    variables[0] = "LD_PRELOAD=" EFA_MODEL_LIBRARY;
    variables[1] = text_of("SYSFS_PATH=%s", scratch_path(text_of("sys-%s", name)));
    variables[2] = text_of("EFA_MODEL=%s", devices);
    return variables;
}

const char *efa_device_name(const char *address)
{
    (void)address;
    return "efa_0";
}

const char *const *efa_device_environment(const char *address)
{
    return model_environment(address, text_of("address=%s", address));
}
