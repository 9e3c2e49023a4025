/* Opening a device through its provider, and watching it for failure. */
#include "rdma/device.h"

#include "base/rcu.h"
#include "rdma/provider.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int verbs_device_open(const char *name, struct verbs_device **device, struct error *error)
{
    struct verbs_device *opened = calloc(1, sizeof *opened);

    if (!opened || !(opened->ahs = rcu_table_create())) {
        free(opened);
        return FAIL(error, -ENOMEM, "cannot open %s: out of memory", name);
    }
    opened->provider = soft_device_address(name) ? &verbs_soft_provider : &verbs_hardware_provider;

    int status = opened->provider->open(opened, name, error);
    if (status < 0) {
        rcu_table_destroy(opened->ahs);
        free(opened);
        return status;
    }
    *device = opened;
    return 0;
}

void verbs_device_close(struct verbs_device *device)
{
    device->provider->close(device);
    rcu_table_destroy(device->ahs);
    free(device);
}

const struct verbs_device_info *verbs_device_info(const struct verbs_device *device)
{
    return &device->info;
}

int verbs_pci_number(const struct ibv_device *identity, const char *attribute)
{
    char path[PATH_MAX];
    char text[16];
    FILE *file;
    int number = -1;

    snprintf(path, sizeof path, "%s/device/%s", identity->ibdev_path, attribute);
    file = fopen(path, "re");
    if (!file)
        return -1;
    if (fgets(text, sizeof text, file))
        number = (int)strtol(text, NULL, 0);
    fclose(file);
    return number;
}

int verbs_device_fd(const struct verbs_device *device)
{
    return device->context->async_fd;
}

void verbs_device_check(struct verbs_device *device)
{
    if (device->provider->responds && !device->provider->responds(device))
        device->lost = true;
}

bool verbs_device_is_lost(struct verbs_device *device)
{
    struct ibv_async_event event;

    if (verbs_device_fd(device) < 0)
        return device->lost;
    while (ibv_get_async_event(device->context, &event) == 0) {
        if (event.event_type == IBV_EVENT_DEVICE_FATAL)
            device->lost = true;
        ibv_ack_async_event(&event);
    }
    if (errno == EIO)
        device->lost = true;
    return device->lost;
}
