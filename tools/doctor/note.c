/* Noting a fact, whether the daemon gave it or we found it ourselves. */
#include "doctor/gather.h"
#include "rdma/device.h"

struct interface_facts *host_add_interface(struct host_facts *host, const char *name, net_id net)
{
    host->interface_count = MIN(host->interface_count + 1, INTERFACES_MAX);
    struct interface_facts *interface = &host->interfaces[host->interface_count - 1];

    *interface = (struct interface_facts){
        .net = net,
        .software = soft_device_address(name) != NULL,
        .numa_node = -1,
        .far_cpu = -1,
        .listen_status = NOT_TRIED,
    };
    snprintf(interface->name, sizeof interface->name, "%s", name);
    return interface;
}

void interface_place_worker(struct interface_facts *device, const cpu_set_t *cpus)
{
    int first = -1;

    for (int cpu = 0; cpu < CPU_SETSIZE && device->numa_node >= 0; cpu++) {
        if (!CPU_ISSET(cpu, cpus))
            continue;
        if (system_cpu_is_on_node(cpu, device->numa_node))
            return;
        first = first < 0 ? cpu : first;
    }
    if (device->far_cpu < 0)
        device->far_cpu = first;
}

struct known_peer *host_add_peer(struct host_facts *host, size_t count)
{
    struct known_peer *node = &host->peers[host->peer_count++];

    node->nids = calloc(count + 1, sizeof *node->nids);
    node->count = node->nids ? count : 0;
    return node;
}
