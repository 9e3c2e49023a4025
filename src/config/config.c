#include "config/config.h"

#include "config/sections.h"

#include <sched.h>
#include <stdlib.h>

struct config config_default(void)
{
    return (struct config){
        .transaction_timeout = 150,
        .retry_count = 2,
        .health_sensitivity = 100,
        .recovery_interval = 1,
        .discovery = true,
        .workers = 1,
        .nids = CONFIG_NIDS_AUTO,
        .accept_port = 988,
        .tcp_fallback = true,
    };
}

static void read_number(struct value map, const char *key, uint32_t low, uint32_t high,
                        uint32_t *setting)
{
    *setting = (uint32_t)value_number(value_member(map, key), low, high, *setting);
}

static void read_global(struct value map, struct config *config)
{
    value_check_keys(map,
                     WORDS("transaction_timeout", "retry_count", "health_sensitivity",
                           "recovery_interval", "discovery"),
                     WORDS("numa_range", "max_interfaces", "max_intf", "drop_asym_route",
                           "router_sensitivity", "lnd_timeout", "response_tracking",
                           "recovery_limit", "max_recovery_ping_interval", "seq_no"));
    read_number(map, "transaction_timeout", 1, 86400, &config->transaction_timeout);
    read_number(map, "retry_count", 0, 255, &config->retry_count);
    read_number(map, "health_sensitivity", 0, 1000, &config->health_sensitivity);
    read_number(map, "recovery_interval", 1, 86400, &config->recovery_interval);
    config->discovery = value_flag(value_member(map, "discovery"), config->discovery);
}

static void read_cpus(struct value list, struct config *config)
{
    config->cpu_count = value_series_length(list, CPU_SETSIZE);
    config->cpus = value_allocate(list, config->cpu_count, sizeof *config->cpus);
    for (size_t i = 0; config->cpus && i < config->cpu_count; i++)
        config->cpus[i] = (uint32_t)value_number(value_series_item(list, i), 0, CPU_SETSIZE - 1, 0);
}

static void read_nids(struct value value, struct config *config)
{
    bool has_efa = false;

    config->nids = value_choice(value, WORDS("auto", "small", "large"), CONFIG_NIDS_AUTO);
    if (config->nids != CONFIG_NIDS_SMALL)
        return;
    for (size_t i = 0; i < config->ni_count; i++) {
        has_efa |= net_type(config->nis[i].net) == NET_TYPE_EFA;
        if (config_ni_is_ipv6(&config->nis[i]))
            value_refuse(value, "the IPv6 address %s makes a large NID; use IPv4, or 'nids: large'",
                         config->nis[i].interface);
    }
    /* With no interface configured, the daemon takes the EFA devices that it finds. */
    if ((has_efa || config->ni_count == 0) && !config_has_net(config, net_make(NET_TYPE_TCP, 0)))
        value_refuse(value, "peers find a small EFA NID by a ping on the network tcp; add that "
                            "network, or use 'nids: large'");
}

static void read_state_directory(struct value value, struct config *config)
{
    const char *text = value_text(value);

    if (!text)
        return;
    if (text[0] != '/')
        value_refuse(value, "expected an absolute path");

    size_t size = strlen(text) + 1;
    config->state_directory = value_allocate(value, size, 1);
    if (config->state_directory)
        memcpy(config->state_directory, text, size);
}

static void read_daemon(struct value map, struct config *config)
{
    value_check_keys(map,
                     WORDS("workers", "cpus", "nids", "accept_port", "accept", "tcp_fallback",
                           "state_directory"),
                     NULL);
    read_number(map, "workers", 1, CONFIG_WORKERS_MAX, &config->workers);
    read_cpus(value_member(map, "cpus"), config);
    read_nids(value_member(map, "nids"), config);
    config->accept_port = (uint16_t)value_number(value_member(map, "accept_port"), 1, UINT16_MAX,
                                                 config->accept_port);
    config->accept_unprivileged =
        value_choice(value_member(map, "accept"), WORDS("secure", "all"), 0) == 1;
    config->tcp_fallback = value_flag(value_member(map, "tcp_fallback"), config->tcp_fallback);
    read_state_directory(value_member(map, "state_directory"), config);
}

static void refuse_forwarding(struct value map)
{
    struct value enable = value_member(map, "enable");

    if (value_flag(enable, false))
        value_refuse(enable, "efalnetd cannot be a router; remove the 'routing' section");
}

/* To ignore these would give a node other than the one that the file describes. */
static void refuse_unsupported(struct value root)
{
    struct value patterns = value_member(root, "ip2nets");
    struct value routing = value_member(root, "routing");
    size_t count = value_is(routing, YAML_SEQUENCE_NODE) ? value_length(routing, 1024) : 0;

    if (value_is_present(patterns))
        value_fail(patterns, "this is not supported; name the interfaces under 'net'");
    refuse_forwarding(routing);
    for (size_t i = 0; i < count; i++)
        refuse_forwarding(value_item(routing, i));
}

int config_load(const char *path, struct config *config, struct error *error)
{
    struct document document;
    struct value root = document_open(&document, path, error);

    *config = config_default();
    value_check_keys(root, WORDS("net", "peer", "route", "udsp", "global", "efalnetd"),
                     WORDS("ip2nets", "routing", "buffers", "numa", "statistics"));
    refuse_unsupported(root);
    config_read_nets(value_member(root, "net"), config);
    config_read_peers(value_member(root, "peer"), config);
    config_read_routes(value_member(root, "route"), config);
    config_read_udsps(value_member(root, "udsp"), config);
    read_global(value_member(root, "global"), config);
    read_daemon(value_member(root, "efalnetd"), config);

    int status = document_close(&document);
    if (status != 0)
        config_free(config);
    return status;
}

void config_free(struct config *config)
{
    for (size_t i = 0; i < config->peer_count; i++)
        free(config->peers[i].nids);
    free(config->nis);
    free(config->peers);
    free(config->routes);
    free(config->udsps);
    free(config->cpus);
    free(config->state_directory);
    *config = config_default();
}
