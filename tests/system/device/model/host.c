/* The modelled host: its devices, as EFA_MODEL describes them, and their tree under SYSFS_PATH. */
#include "model.h"

#include <arpa/inet.h>
#include <errno.h>
#include <limits.h>
#include <rdma/efa-abi.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PDS_MAX 256
#define CQS_MAX 512

static struct model_host host;

void model_abort(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    fputs("EFA model: ", stderr);
    vfprintf(stderr, format, arguments);
    fputs("\n", stderr);
    va_end(arguments);
    abort();
}

rlim_t model_memlock_limit(void)
{
    const char *kib = getenv("EFA_MODEL_MEMLOCK");

    return kib ? strtoul(kib, NULL, 10) * 1024 : RLIM_INFINITY;
}

static uint32_t capability_named(const char *name)
{
    if (strcmp(name, "read") == 0)
        return EFA_QUERY_DEVICE_CAPS_RDMA_READ;
    if (strcmp(name, "rnr_retry") == 0)
        return EFA_QUERY_DEVICE_CAPS_RNR_RETRY;
    if (strcmp(name, "channels") == 0)
        return EFA_QUERY_DEVICE_CAPS_CQ_NOTIFICATIONS;
    model_abort("no capability is named '%s'", name);
}

static void apply_setting(struct model_device *device, const char *key, const char *value)
{
    int number = (int)strtol(value, NULL, 10);

    if (strcmp(key, "name") == 0)
        device->name = value;
    else if (strcmp(key, "pci") == 0)
        device->pci = value;
    else if (strcmp(key, "node") == 0)
        device->numa_node = number;
    else if (strcmp(key, "cpu") == 0)
        device->cpu = number;
    else if (strcmp(key, "without") == 0)
        device->capabilities &= ~capability_named(value);
    else if (strcmp(key, "depth") == 0)
        device->depth = number;
    else if (strcmp(key, "qps") == 0)
        device->limits[MODEL_QP] = number;
    else if (strcmp(key, "cqs") == 0)
        device->limits[MODEL_CQ] = number;
    else if (strcmp(key, "ahs") == 0)
        device->limits[MODEL_ADDRESS] = number;
    else if (strcmp(key, "keys") == 0)
        device->limits[MODEL_KEY] = number;
    else if (strcmp(key, "dead") == 0)
        device->dead = value;
    else if (strcmp(key, "slow_rkeys") == 0)
        device->slow_rkeys = value;
    else if (strcmp(key, "stuck_rkeys") == 0)
        device->stuck_rkeys = value;
    else if (strcmp(key, "foreign") == 0)
        device->is_foreign = true;
    else if (strcmp(key, "forbidden") == 0)
        device->is_forbidden = true;
    else if (strcmp(key, "address") != 0 || inet_pton(AF_INET, value, &device->address) != 1)
        model_abort("cannot use the setting %s=%s", key, value);
}

static void read_device(struct model_device *device, char *settings)
{
    *device = (struct model_device){
        .name = "efa_0",
        .pci = "0000:00:00.0",
        .numa_node = -1,
        .cpu = -1,
        .capabilities = EFA_QUERY_DEVICE_CAPS_RDMA_READ | EFA_QUERY_DEVICE_CAPS_RNR_RETRY |
                        EFA_QUERY_DEVICE_CAPS_CQ_NOTIFICATIONS,
        .depth = SOFT_SEND_DEPTH_MAX,
        .limits = {[MODEL_PD] = PDS_MAX,
                   [MODEL_KEY] = SOFT_KEYS_MAX,
                   [MODEL_ADDRESS] = SOFT_ADDRESSES_MAX,
                   [MODEL_CQ] = CQS_MAX,
                   [MODEL_QP] = SOFT_QPS_MAX},
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    for (char *value; (value = strsep(&settings, ","));) {
        const char *key = strsep(&value, "=");

        apply_setting(device, key, value ? value : "");
    }
}

/* Makes the folders that lead to it. */
PRINTF_LIKE(2) static void make_path(char path[PATH_MAX], const char *format, ...)
{
    int used = snprintf(path, PATH_MAX, "%s/", host.sysfs);
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(path + used, PATH_MAX - used, format, arguments);
    va_end(arguments);
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0755);
        *slash = '/';
    }
}

PRINTF_LIKE(3) static void put(const char *folder, const char *name, const char *format, ...)
{
    char path[PATH_MAX];
    va_list arguments;
    FILE *file;

    make_path(path, "%s/%s", folder, name);
    file = fopen(path, "we");
    if (!file)
        model_abort("cannot write %s: %s", path, strerror(errno));
    va_start(arguments, format);
    vfprintf(file, format, arguments);
    va_end(arguments);
    fclose(file);
}

static void write_pci_function(const struct model_device *device)
{
    unsigned vendor = device->is_foreign ? 0x8086 : 0x1d0f;
    char folder[NAME_MAX];
    char target[PATH_MAX];
    char link[PATH_MAX];

    snprintf(folder, sizeof folder, "devices/pci0000:00/%s", device->pci);
    put(folder, "vendor", "%#06x\n", vendor);
    put(folder, "modalias", "pci:v%08Xd0000EFA1sv00001D0Fsd0000EFA1bc02sc00i00\n", vendor);
    put(folder, "numa_node", "%d\n", device->numa_node);
    snprintf(target, sizeof target, "../../../%s", folder);
    make_path(link, "class/infiniband/%s/device", device->name);
    if (symlink(target, link) != 0 && errno != EEXIST)
        model_abort("cannot make %s: %s", link, strerror(errno));
}

static void write_device(const struct model_device *device, size_t index)
{
    uint32_t address = ntohl(device->address.s_addr);
    char folder[NAME_MAX];

    snprintf(folder, sizeof folder, "class/infiniband_verbs/uverbs%zu", index);
    put(folder, "ibdev", "%s\n", device->name);
    put(folder, "dev", "%d:%zu\n", MODEL_MAJOR, MODEL_FIRST_MINOR + index);
    put(folder, "abi_version", "%d\n", EFA_UVERBS_ABI_VERSION);
    snprintf(folder, sizeof folder, "class/infiniband/%s", device->name);
    put(folder, "node_type", "7: unspecified\n");
    put(folder, "ports/1/gids/0", "fe80:0000:0000:0000:0000:0000:%04x:%04x\n", address >> 16,
        address & 0xffff);
    write_pci_function(device);
    if (device->cpu < 0)
        return;
    snprintf(folder, sizeof folder, "devices/system/node/node%d/cpu%d", device->numa_node,
             device->cpu);
    put(folder, "online", "1\n");
}

static void set_up(void)
{
    static char text[1024]; /* the devices point into it */
    const char *settings = getenv("EFA_MODEL");
    char *rest = text;

    host.sysfs = getenv("SYSFS_PATH");
    if (!settings || !host.sysfs || strlen(settings) >= sizeof text)
        model_abort("set EFA_MODEL to the devices, and SYSFS_PATH to a folder for their files");
    snprintf(text, sizeof text, "%s", settings);
    put("class/infiniband_verbs", "abi_version", "6\n");
    for (char *one; (one = strsep(&rest, " ")); host.device_count++) {
        if (host.device_count == MODEL_DEVICES_MAX)
            model_abort("there can be %d devices at most", MODEL_DEVICES_MAX);
        read_device(&host.devices[host.device_count], one);
        write_device(&host.devices[host.device_count], host.device_count);
    }
}

struct model_host *model_host(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, set_up);
    return &host;
}
