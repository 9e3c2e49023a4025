#include "control/placement.h"

#include "base/device_name.h"
#include "lnet/lnd_list.h"

#include <sched.h>
#include <stdio.h>
#include <unistd.h>

static size_t count_devices(const struct config *config, const struct lnet_lnd *lnd)
{
    char names[CONFIG_NIS_MAX][LND_INTERFACE_SIZE];
    size_t count = 0;

    if (config->finds_nis && lnd->finder)
        return lnd->finder->find(NULL, names, CONFIG_NIS_MAX);
    for (size_t i = 0; i < config->ni_count; i++)
        count += net_type(config->nis[i].net) == lnd->net_type &&
                 !soft_device_address(config->nis[i].interface);
    return count;
}

unsigned placement_default_workers(const struct config *config)
{
    size_t devices = 0;
    cpu_set_t allowed;

    for (size_t i = 0; i < lnd_count; i++)
        if (lnds[i]->divides_workers)
            devices += count_devices(config, lnds[i]);
    CPU_ZERO(&allowed);
    sched_getaffinity(0, sizeof allowed, &allowed);
    size_t cores = config->cpu_count ? config->cpu_count : (size_t)CPU_COUNT(&allowed) / 2;

    return (unsigned)MAX(MIN(MIN(devices, cores), CONFIG_WORKERS_MAX), 1);
}

uint64_t placement_workers(unsigned device, unsigned devices, unsigned workers)
{
    uint64_t mask = 0;

    for (unsigned worker = device % workers; worker < workers; worker += devices)
        mask |= UINT64_C(1) << worker;
    return mask;
}

static const struct lnet_ni *real_device_of(const struct lnet_worker *worker)
{
    for (unsigned i = 0; i < lnet_node_ni_count(worker->node); i++) {
        const struct lnet_ni *ni = worker->node->nis[i];

        if (ni->is_hardware && lnet_ni_queue_on(ni, worker))
            return ni;
    }
    return NULL;
}

static bool is_on_node(int cpu, int numa_node)
{
    char path[64];

    snprintf(path, sizeof path, "/sys/devices/system/node/node%d/cpu%d", numa_node, cpu);
    return access(path, F_OK) == 0;
}

/* The allowed core with the fewest workers, near the device if any is. */
static int choose_cpu(const cpu_set_t *allowed, const unsigned *load, int numa_node)
{
    int best = -1;
    bool best_is_near = false;

    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, allowed))
            continue;
        bool near = is_on_node(cpu, numa_node);

        if (best < 0 || near > best_is_near || (near == best_is_near && load[cpu] < load[best])) {
            best = cpu;
            best_is_near = near;
        }
    }
    return best;
}

void placement_cpus(const struct lnet_node *node, const struct config *config, int *cpus)
{
    unsigned load[CPU_SETSIZE] = {0};
    cpu_set_t allowed;

    CPU_ZERO(&allowed);
    sched_getaffinity(0, sizeof allowed, &allowed);
    for (unsigned i = 0; i < node->settings.workers; i++) {
        const struct lnet_ni *device = real_device_of(&node->workers[i]);

        if (config->cpu_count) {
            cpus[i] = (int)config->cpus[i % config->cpu_count];
            continue;
        }
        cpus[i] = device ? choose_cpu(&allowed, load, device->numa_node) : -1;
        if (cpus[i] >= 0)
            load[cpus[i]]++;
    }
}
