/* What /sys says of the host's devices and cores. */
#include "lnd/common/doctor.h"
#include "lnd/common/sysfs.h"
#include "rdma/device.h"

#include <glob.h>

#define PCI_DEVICE_EFA 0xefa0 /* and the next 15, for its generations */

struct kernel_facts system_kernel(void)
{
    struct kernel_facts kernel = {
        .has_efa_module = path_exists(path_of("%s/module/efa", sysfs_root())),
        .has_uverbs = path_exists(path_of("%s/class/infiniband_verbs", sysfs_root())),
        .has_lnet = path_exists(path_of("%s/module/lnet", sysfs_root())),
    };
    glob_t functions = {0};

    glob(path_of("%s/bus/pci/devices/*", sysfs_root()).text, 0, NULL, &functions);
    for (size_t i = 0; i < functions.gl_pathc; i++) {
        const char *folder = functions.gl_pathv[i];

        if (path_read_number(path_of("%s/vendor", folder)) == PCI_VENDOR_AMAZON &&
            (path_read_number(path_of("%s/device", folder)) & ~0xf) == PCI_DEVICE_EFA) {
            kernel.efa_functions++;
            kernel.efa_bound += path_exists(path_of("%s/driver", folder));
        }
    }
    globfree(&functions);
    return kernel;
}

static bool cpu_is_on_node(int cpu, int numa_node)
{
    return path_exists(
        path_of("%s/devices/system/node/node%d/cpu%d", sysfs_root(), numa_node, cpu));
}

void interface_place_worker(struct interface_facts *device, const cpu_set_t *cpus)
{
    int first = -1;

    for (int cpu = 0; cpu < CPU_SETSIZE && device->numa_node >= 0; cpu++) {
        if (!CPU_ISSET(cpu, cpus))
            continue;
        if (cpu_is_on_node(cpu, device->numa_node))
            return;
        first = first < 0 ? cpu : first;
    }
    if (device->far_cpu < 0)
        device->far_cpu = first;
}
