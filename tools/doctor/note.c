/* Noting a fact, whether the daemon gave it or we found it ourselves. */
#include "base/device_name.h"
#include "doctor/gather.h"
#include "lnet/lnd_list.h"

struct interface_facts *host_add_interface(struct host_facts *host, const char *name, net_id net)
{
    host->interface_count = MIN(host->interface_count + 1, INTERFACES_MAX);
    const struct lnet_lnd *lnd = lnd_for(net_type(net));
    struct interface_facts *interface = &host->interfaces[host->interface_count - 1];

    *interface = (struct interface_facts){
        .net = net,
        .is_rdma = lnd && lnd->rank > LND_RANK_LOW,
        .software = soft_device_address(name) != NULL,
        .numa_node = -1,
        .far_cpu = -1,
        .listen_status = NOT_TRIED,
    };
    snprintf(interface->name, sizeof interface->name, "%s", name);
    return interface;
}

struct known_peer *host_add_peer(struct host_facts *host, size_t count)
{
    struct known_peer *node = &host->peers[host->peer_count++];

    node->nids = calloc(count + 1, sizeof *node->nids);
    node->count = node->nids ? count : 0;
    return node;
}
