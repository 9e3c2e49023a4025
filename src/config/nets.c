/* The `net` section: the local interfaces. */
#include "config/sections.h"

#include <arpa/inet.h>
#include <ctype.h>

#define NETS_MAX 64U

struct config_ni config_ni_default(void)
{
    return (struct config_ni){.peer_timeout = 180, .peer_credits = 128, .credits = 4096};
}

bool config_has_net(const struct config *config, net_id net)
{
    for (size_t i = 0; i < config->ni_count; i++)
        if (config->nis[i].net == net)
            return true;
    return false;
}

static bool is_address(const char *text, int family)
{
    struct in6_addr address;

    return inet_pton(family, text, &address) == 1;
}

bool config_ni_is_ipv6(const struct config_ni *ni)
{
    return is_address(ni->interface, AF_INET6);
}

/* lnetctl writes 0 or -1 for a tunable that was never set. */
static void read_tunable(struct value map, const char *key, uint32_t limit, uint32_t *tunable)
{
    int64_t number = value_number(value_member(map, key), -1, limit, 0);

    if (number > 0)
        *tunable = (uint32_t)number;
}

static void read_tunables(struct value entry, struct config_ni *ni)
{
    struct value common = value_member(entry, "tunables");
    struct value driver = value_member(entry, "lnd tunables");

    value_check_keys(common, WORDS("peer_timeout", "peer_credits", "credits"),
                     WORDS("peer_buffer_credits", "CPT"));
    read_tunable(common, "peer_timeout", 86400, &ni->peer_timeout);
    read_tunable(common, "peer_credits", 65535, &ni->peer_credits);
    read_tunable(common, "credits", 1U << 20, &ni->credits);

    value_check_keys(driver, WORDS("conns_per_peer"), WORDS("timeout", "tos", "nqps"));
    read_tunable(driver, "conns_per_peer", 127, &ni->conns_per_peer);
}

static const char *name_fault(const struct config_ni *ni)
{
    const char *name = ni->interface;
    bool efa = net_type(ni->net) == NET_TYPE_EFA;

    for (const char *at = name; *at; at++)
        if (!isgraph((unsigned char)*at) || strchr(",/@", *at))
            return "expected one interface's name or address, such as eth0 or 10.0.0.1";
    if (strncmp(name, CONFIG_SOFT_PREFIX, strlen(CONFIG_SOFT_PREFIX)) == 0) {
        if (!efa)
            return "a software device belongs on an efa network; leave out 'soft:'";
        if (!is_address(name + strlen(CONFIG_SOFT_PREFIX), AF_INET))
            return "'soft:' must be followed by an IPv4 address, as in soft:127.0.0.2";
    } else if (efa && (is_address(name, AF_INET) || is_address(name, AF_INET6))) {
        return "expected an EFA device such as rdmap79s0, or a software one such as soft:127.0.0.2";
    }
    return NULL;
}

static const char *room_fault(const struct config *config, const struct config_ni *ni)
{
    size_t efa_count = net_type(ni->net) == NET_TYPE_EFA;

    for (size_t i = 0; i < config->ni_count; i++) {
        if (strcmp(config->nis[i].interface, ni->interface) == 0)
            return "it is listed twice; give each interface once";
        efa_count += net_type(config->nis[i].net) == NET_TYPE_EFA;
    }
    if (efa_count > CONFIG_EFA_NIS_MAX)
        return "at most 32 EFA interfaces are allowed";
    return config->ni_count == CONFIG_NIS_MAX ? "at most 48 interfaces are allowed" : NULL;
}

static void add_interface(struct value name, struct config_ni ni, struct config *config)
{
    const char *text = value_text(name);

    if (!text)
        return;

    /* lnetctl lets a list of CPU partitions follow the name: eth0[0,1]. */
    size_t length = strcspn(text, "[");
    if (length == 0 || length >= sizeof ni.interface) {
        value_refuse(name, "expected a name or an address of 1 to 63 characters");
        return;
    }
    memcpy(ni.interface, text, length);

    const char *fault = name_fault(&ni);
    if (!fault)
        fault = room_fault(config, &ni);
    if (fault)
        value_refuse(name, "%s", fault);
    else
        config->nis[config->ni_count++] = ni;
}

static void read_local_ni(struct value entry, net_id net, struct config *config)
{
    struct config_ni ni = config_ni_default();

    value_check_keys(entry, WORDS("interfaces", "tunables", "lnd tunables"),
                     WORDS("nid", "status", "dev cpt", "CPT", "tcp bonding", STATISTICS_KEYS));
    ni.net = net;
    read_tunables(entry, &ni);

    struct value names = value_required(entry, "interfaces");
    size_t count = value_series_length(names, CONFIG_NIS_MAX);
    if (count == 0)
        value_fail(names, "name at least one, as in '0: eth0'");
    for (size_t i = 0; i < count; i++)
        add_interface(value_series_item(names, i), ni, config);
}

static void read_net(struct value entry, struct config *config)
{
    net_id net;

    value_check_keys(entry, WORDS("net type", "local NI(s)"), WORDS("seq_no"));

    struct value type = value_required(entry, "net type");
    if (!value_net(type, &net) || net_type(net) == NET_TYPE_LO)
        return;
    if (net_type(net) != NET_TYPE_TCP && net_type(net) != NET_TYPE_EFA)
        value_refuse(type, "a local network must be tcp or efa");

    struct value list = value_required(entry, "local NI(s)");
    size_t count = value_length(list, CONFIG_NIS_MAX);
    if (count == 0)
        value_fail(list, "list at least one, or remove the network");
    for (size_t i = 0; i < count; i++)
        read_local_ni(value_item(list, i), net, config);
}

void config_read_nets(struct value list, struct config *config)
{
    size_t count = value_length(list, NETS_MAX);

    config->nis = value_allocate(list, count ? CONFIG_NIS_MAX : 0, sizeof *config->nis);
    for (size_t i = 0; i < count; i++)
        read_net(value_item(list, i), config);
}
