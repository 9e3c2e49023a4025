/* Facts without a daemon, from doing for a moment what it would do at its start. */
#include "doctor/gather.h"
#include "lnet/lnd_list.h"

static void try_interface(const struct config *config, struct dry_run *run,
                          struct interface_facts *interface)
{
    size_t index = lnd_index(net_type(interface->net));
    const struct lnd_doctor *doctor = lnds[index]->doctor;

    run->settings = config->lnd_settings[index];
    if (doctor && doctor->dry_run)
        doctor->dry_run(run, interface);
    else
        interface->found.status =
            FAIL(&interface->found.error, -ENODEV, "only the daemon can open it; start efalnetd");
}

static void try_interfaces(struct examination *examination, struct netifs *netifs)
{
    struct config *config = &examination->config;
    struct host_facts *host = &examination->host;

    if (config->finds_nis)
        config_find_nis(config, netifs);

    struct dry_run run = {.plan = config_plan(config)};
    run.plan.netifs = netifs;
    for (size_t i = 0; i < lnd_count; i++) {
        if (lnds[i]->plan)
            lnds[i]->plan(&run.plan, NULL, config->lnd_settings[i], &(struct error){0});
    }
    host->small_nids = run.plan.small_nids;
    for (size_t i = 0; i < config->cpu_count; i++)
        CPU_SET(config->cpus[i], &run.cpus);
    if (config->cpu_count == 0)
        sched_getaffinity(0, sizeof run.cpus, &run.cpus);
    for (size_t i = 0; i < config->ni_count; i++) {
        const struct lnd_ni_config *ni = &config->nis[i];

        /* A file that does not load may have meant another address, so none is bound. */
        if (host->config.status == 0 || !lnd_for(net_type(ni->net))->nid_names_interface)
            try_interface(config, &run, host_add_interface(host, ni->interface, ni->net));
    }
}

/* Without netlink, the daemon would open no interface. */
static void try_host(struct examination *examination)
{
    const struct config *config = &examination->config;
    struct worker idle = {0};
    struct netifs *netifs = NULL;
    struct outcome listed;

    rcu_thread_begin();
    if ((listed.status = worker_init(&idle, 0, 0, &listed.error)) == 0)
        listed.status = netifs_open(&idle, NULL, NULL, &netifs, &listed.error);
    if (listed.status == 0)
        try_interfaces(examination, netifs);
    for (size_t i = 0; listed.status && i < config->ni_count; i++)
        host_add_interface(&examination->host, config->nis[i].interface, config->nis[i].net)
            ->found = listed;
    netifs_close(netifs);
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

void dry_run_daemon(struct examination *examination)
{
    examination->host.memlock = memlock_limit();
    examination->host.interfaces_are_configured = !examination->config.finds_nis;
    try_host(examination);
    copy_configured_peers(examination);
}
