/* Facts without a daemon, from doing for a moment what it would do at its start. */
#include "doctor/gather.h"
#include "lnd/tcp/host.h"
#include "lnd/tcp/socket.h"
#include "rdma/device.h"

#include <sys/socket.h>
#include <unistd.h>

static void try_device(const struct config *config, struct interface_facts *device)
{
    struct verbs_device *opened;
    cpu_set_t cpus = {0};

    device->found.status = verbs_device_open(device->name, &opened, &device->found.error);
    if (!device->software)
        system_device_node(device);
    if (device->found.status)
        return;
    device->up = true;
    device->can_read = verbs_device_info(opened)->can_read;
    device->numa_node = verbs_device_info(opened)->numa_node;
    verbs_device_close(opened);
    for (size_t i = 0; i < config->cpu_count; i++)
        CPU_SET(config->cpus[i], &cpus);
    if (config->cpu_count == 0)
        sched_getaffinity(0, sizeof cpus, &cpus);
    interface_place_worker(device, &cpus);
}

static void try_address(const struct config *config, struct tcp_host *links,
                        struct interface_facts *interface)
{
    struct tcp_address address;

    interface->found.status =
        tcp_host_resolve(links, interface->name, config->nids == CONFIG_NIDS_LARGE, &address,
                         &interface->found.error);
    if (interface->found.status)
        return;
    interface->up = tcp_host_is_up(links, &address);
    interface->nid = nid_make(interface->net, address.bytes, address.family == AF_INET ? 4 : 16);

    int listener = tcp_socket_listen(&interface->nid, config->accept_port);
    interface->listen_status = MIN(listener, 0);
    if (listener >= 0) {
        close(listener);
        return;
    }
    /* Without the privilege, bind() does not say whether the port is taken as well. */
    system_port_holder(&interface->nid, config->accept_port, interface->port_holder,
                       sizeof interface->port_holder);
}

/* `links` is NULL if the host's network interfaces cannot be listed. */
static void list_interfaces(struct examination *examination, struct tcp_host *links)
{
    const struct config *config = &examination->config;
    struct host_facts *host = &examination->host;
    char names[CONFIG_EFA_NIS_MAX][VERBS_NAME_MAX];
    struct error error;

    for (size_t i = 0; i < config->ni_count; i++)
        host_add_interface(host, config->nis[i].interface, config->nis[i].net);
    if (!config->finds_nis)
        return;
    if (links && host->config.status == 0 &&
        tcp_host_default_interface(links, names[0], sizeof names[0], &error) == 0)
        host_add_interface(host, names[0], net_make(NET_TYPE_TCP, 0));
    for (size_t i = 0, count = verbs_device_list(names, CONFIG_EFA_NIS_MAX); i < count; i++)
        host_add_interface(host, names[i], net_make(NET_TYPE_EFA, 0));
}

static void try_interfaces(struct examination *examination)
{
    struct host_facts *host = &examination->host;
    struct worker idle = {0};
    struct tcp_host *links = NULL;
    struct outcome listed;
    bool has_efa = false;
    bool has_ipv6 = false;

    rcu_thread_begin();
    if ((listed.status = worker_init(&idle, 0, 0, &listed.error)) == 0)
        listed.status = tcp_host_open(&idle, NULL, NULL, &links, &listed.error);
    list_interfaces(examination, links);
    for (unsigned i = 0; i < host->interface_count; i++) {
        struct interface_facts *interface = &host->interfaces[i];

        if (interface_is_efa(interface))
            try_device(&examination->config, interface);
        else if (links)
            try_address(&examination->config, links, interface);
        else
            interface->found = listed;
        has_efa |= interface_is_efa(interface);
        has_ipv6 |= nid_is_large(&interface->nid);
    }
    host->small_nids = has_efa && !has_ipv6 && examination->config.nids != CONFIG_NIDS_LARGE;
    tcp_host_close(links);
    worker_destroy(&idle);
    rcu_thread_end();
}

static void copy_configured_peers(struct examination *examination)
{
    const struct config *config = &examination->config;

    examination->host.peers = calloc(config->peer_count + 1, sizeof *examination->host.peers);
    for (size_t i = 0; examination->host.peers && i < config->peer_count; i++) {
        struct known_peer *node = host_add_peer(&examination->host, config->peers[i].nid_count);

        for (size_t j = 0; j < node->count; j++)
            node->nids[j] = config->peers[i].nids[j];
    }
}

void rehearse_daemon(struct examination *examination)
{
    examination->host.memlock = memlock_limit();
    try_interfaces(examination);
    copy_configured_peers(examination);
}
