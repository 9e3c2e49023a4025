/* The `net` section: the local interfaces. */
#include "base/device_name.h"
#include "config/sections.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdlib.h>

#define NETS_MAX 64U
#define CPTS_MAX 4096U

#define NI_KEYS "interfaces", "nid", "tunables", "lnd tunables", "CPT"
#define NI_REPORTS "status", "dev cpt", "tcp bonding", "seq_no", STATISTICS_KEYS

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

const char *config_nids_fault(const struct config *config)
{
    bool has_efa = false;

    if (config->nids != CONFIG_NIDS_SMALL)
        return NULL;
    for (size_t i = 0; i < config->ni_count; i++) {
        has_efa |= net_type(config->nis[i].net) == NET_TYPE_EFA;
        if (is_address(config->nis[i].interface, AF_INET6))
            return "an IPv6 address makes a large NID, which cannot stand beside small ones; use "
                   "IPv4, or 'nids: large'";
    }
    if (has_efa && !config_has_net(config, net_make(NET_TYPE_TCP, 0)))
        return "peers find a small EFA NID by a ping on the network tcp; have that network, or "
               "'nids: large'";
    return NULL;
}

/* Tunables */

/* A list of CPU partitions: 0, [0,1] or [0-7/2]. */
static const char *cpts_fault(const char *text)
{
    const char *at = text + (*text == '[');

    do {
        char *end;

        at += strspn(at, " ");
        if (!isdigit((unsigned char)*at) || strtoul(at, &end, 10) >= CPTS_MAX)
            break;
        at = end + strspn(end, " ");
        if (strcmp(at, *text == '[' ? "]" : "") == 0)
            return range_order_fault(text);
    } while (*at && strchr(",-/", *at++));
    return "expected CPU partitions from 0 to 4095, as in 0, [0,1] or \"[0-3]\"";
}

static void check_cpts(struct value cpts)
{
    size_t count = value_is(cpts, YAML_SEQUENCE_NODE) ? value_length(cpts, CPTS_MAX) : 0;

    for (size_t i = 0; i < MAX(count, 1); i++) {
        struct value item = count ? value_item(cpts, i) : cpts;
        const char *text = value_text(item);
        const char *fault = text && strcmp(text, "*") != 0 ? cpts_fault(text) : NULL;

        if (fault)
            value_refuse(item, "%s", fault);
    }
    value_note(cpts);
}

/* lnetctl writes -1 for a tunable that was never set. */
static uint32_t read_tunable(struct value value, int64_t low, int64_t high, uint32_t current,
                             uint32_t usual)
{
    const char *text = value_text(value);

    if (text && strcmp(text, "-1") == 0)
        return usual;
    return (uint32_t)value_number(value, low, high, current);
}

static void read_tunables(struct value entry, struct config_ni *ni)
{
    const struct config_ni usual = config_ni_default();
    struct value common = value_member(entry, "tunables");
    struct value driver = value_member(entry, "lnd tunables");

    CHECK_KEYS(common, WORDS("peer_timeout", "peer_credits", "credits", "CPT"),
               .kernel = WORDS("peer_buffer_credits"));
    ni->peer_timeout = read_tunable(value_member(common, "peer_timeout"), 0, 86400,
                                    ni->peer_timeout, usual.peer_timeout);
    ni->peer_credits = read_tunable(value_member(common, "peer_credits"), 1, 65535,
                                    ni->peer_credits, usual.peer_credits);
    ni->credits =
        read_tunable(value_member(common, "credits"), 1, 1 << 20, ni->credits, usual.credits);

    /* Some releases of lnetctl print the tunables of o2iblnd for every network. */
    CHECK_KEYS(driver, WORDS("conns_per_peer"),
               .kernel = WORDS("timeout", "tos", "nqps", "peercredits_hiw", "map_on_demand",
                               "concurrent_sends", "fmr_pool_size", "fmr_flush_trigger",
                               "fmr_cache", "ntx"));
    ni->conns_per_peer = read_tunable(value_member(driver, "conns_per_peer"), 0, 127,
                                      ni->conns_per_peer, usual.conns_per_peer);
    check_cpts(value_member(common, "CPT"));
    check_cpts(value_member(entry, "CPT"));
}

/* One interface */

/* Whether it is meant for one, rightly written or not. */
static bool is_like_ipv4(const char *name)
{
    return strchr(name, '.') && name[strspn(name, "0123456789.:")] == '\0';
}

/* A mistyped address would pass for the name of an interface that the daemon is to wait for. */
static const char *tcp_name_fault(const char *name)
{
    if (soft_device_address(name))
        return "a software device belongs on an efa network; leave out 'soft:'";
    if (is_address(name, AF_INET) || is_address(name, AF_INET6))
        return NULL;
    if (is_like_ipv4(name))
        return "an IPv4 address is four numbers from 0 to 255, with no leading zeros and no port";
    if (strchr(name, ':') != strrchr(name, ':'))
        return "expected an IPv6 address, such as 2001:db8::1";
    return NULL;
}

static const char *efa_name_fault(const char *name)
{
    const char *address = soft_device_address(name);

    if (address && !is_address(address, AF_INET))
        return "'soft:' must be followed by an IPv4 address, as in soft:127.0.0.2";
    if (!address && (is_like_ipv4(name) || strchr(name, ':')))
        return "expected an EFA device such as rdmap79s0, or a software one such as soft:127.0.0.2";
    return NULL;
}

static const char *name_fault(const struct config_ni *ni)
{
    const char *name = ni->interface;

    if (name[strspn(name, "0123456789")] == ':' && !is_address(name, AF_INET6))
        return "expected an IPv6 address, or a plain space after the colon, as in '0: eth0'";
    for (const char *at = name; *at; at++)
        if (!isgraph((unsigned char)*at) || strchr(",/@", *at))
            return "expected one interface's name or address, such as eth0 or 10.0.0.1";
    return net_type(ni->net) == NET_TYPE_EFA ? efa_name_fault(name) : tcp_name_fault(name);
}

/* lnetctl lets a list of CPU partitions follow the name: eth0[0,1]. */
static const char *take_name(const char *text, struct config_ni *ni)
{
    size_t length = strcspn(text, "[");

    if (length == 0 || length >= sizeof ni->interface)
        return "expected a name or an address of 1 to 63 characters";
    memcpy(ni->interface, text, length);

    const char *fault = text[length] ? cpts_fault(text + length) : NULL;
    return fault ? fault : name_fault(ni);
}

static const char *room_fault(const struct config *config, const struct config_ni *ni)
{
    size_t efa_count = net_type(ni->net) == NET_TYPE_EFA;

    for (size_t i = 0; i < config->ni_count; i++)
        efa_count += net_type(config->nis[i].net) == NET_TYPE_EFA;
    for (size_t i = 0; i < config->route_count; i++)
        if (config->routes[i].net == ni->net)
            return "a route leads to its network; delete that route first";
    if (efa_count > CONFIG_EFA_NIS_MAX)
        return "at most 32 EFA interfaces are allowed";
    return config->ni_count == CONFIG_NIS_MAX ? "at most 48 interfaces are allowed" : NULL;
}

static struct config_ni *find_ni(struct config *config, const char *interface)
{
    for (size_t i = 0; i < config->ni_count; i++)
        if (strcmp(config->nis[i].interface, interface) == 0)
            return &config->nis[i];
    return NULL;
}

/* After the others of its network, which is where an export lists it. */
static struct config_ni *insert_ni(struct config *config, const struct config_ni *ni)
{
    size_t place = config->ni_count;

    for (size_t i = 0; i < config->ni_count; i++)
        if (config->nis[i].net == ni->net)
            place = i + 1;
    memmove(&config->nis[place + 1], &config->nis[place],
            (config->ni_count++ - place) * sizeof *ni);
    config->nis[place] = *ni;
    return &config->nis[place];
}

/* As in the kernel, the routes through a network go with its last interface. */
static void delete_ni(struct config *config, struct config_ni *ni)
{
    size_t kept = 0;

    memmove(ni, ni + 1, (size_t)(&config->nis[--config->ni_count] - ni) * sizeof *ni);
    for (size_t i = 0; i < config->route_count; i++)
        if (!config_gateway_fault(config, &config->routes[i]))
            config->routes[kept++] = config->routes[i];
    config->route_count = kept;
}

static bool is_listed(const struct edit *edit, const char *interface)
{
    for (size_t i = 0; i < edit->listed_ni_count; i++)
        if (strcmp(edit->listed_nis[i], interface) == 0)
            return true;
    return false;
}

/* NULL after a fault. */
static struct config_ni *add_ni(struct edit *edit, struct value name, const struct config_ni *ni)
{
    struct config_ni *known = find_ni(edit->config, ni->interface);
    const char *fault = known ? NULL : room_fault(edit->config, ni);

    if (is_listed(edit, ni->interface))
        value_refuse(name, "it is listed twice; give each interface once");
    else if (known && (known->net != ni->net || edit->is_command))
        value_refuse(name,
                     "it is already on the network %s; 'net set' tunes it, and 'net del' "
                     "removes it",
                     net_text(known->net).text);
    else if (fault)
        value_refuse(name, "%s", fault);
    if (!value_is_present(name))
        return NULL;
    memcpy(edit->listed_nis[edit->listed_ni_count++], ni->interface, sizeof ni->interface);
    return known ? known : insert_ni(edit->config, ni);
}

void config_edit_ni(struct edit *edit, struct value name, const char *text, net_id net,
                    struct value net_entry, struct value ni_entry)
{
    struct config_ni named = config_ni_default();

    named.net = net;
    const char *fault = take_name(text, &named);
    if (fault) {
        value_refuse(name, "%s", fault);
        return;
    }
    struct config_ni *ni = edit->action == CONFIG_ADD ? add_ni(edit, name, &named)
                                                      : find_ni(edit->config, named.interface);
    bool found = ni && ni->net == net;

    read_tunables(net_entry, found ? ni : &named);
    read_tunables(ni_entry, found ? ni : &named);
    if (found && edit->action == CONFIG_DELETE)
        delete_ni(edit->config, ni);
    else if (!found && edit->is_command)
        value_refuse(name, "the network %s has no such interface", net_text(net).text);
}

/* Entries */

/* The interface that has the NID now, or else the NID's address. */
static void read_by_nid(struct value value, net_id net, struct value net_entry, struct value entry,
                        struct edit *edit)
{
    struct nid nid;

    if (!value_nid(value, &nid))
        return;
    if (nid_net(&nid) != net)
        value_refuse(value, "it is not on the network %s", net_text(net).text);

    struct nid_text address = nid_text(&nid);
    const char *name = NULL;
    address.text[strcspn(address.text, "@")] = '\0';
    for (size_t i = 0; i < edit->config->ni_count; i++)
        if (nid_equal(&edit->config->nis[i].nid, &nid))
            name = edit->config->nis[i].interface;
    if (name || nid.type == NET_TYPE_TCP)
        config_edit_ni(edit, value, name ? name : address.text, net, net_entry, entry);
    else if (edit->action == CONFIG_ADD)
        value_refuse(value, "an EFA NID follows from its device; name that under 'interfaces'");
    else if (edit->is_command)
        value_refuse(value, "no interface has this NID");
}

static void read_local_ni(struct value entry, net_id net, struct value net_entry, struct edit *edit)
{
    struct value nid = value_member(entry, "nid");

    /* Beside a name, the NID is only what the interface had on the host that wrote the file. */
    if (nid.node && !value_member(entry, "interfaces").node) {
        read_by_nid(nid, net, net_entry, entry, edit);
        return;
    }
    struct value names = value_required(entry, "interfaces");
    size_t count = value_series_length(names, CONFIG_NIS_MAX);
    if (count == 0)
        value_fail(names, "name at least one, as in '0: eth0'");
    for (size_t i = 0; i < count; i++) {
        struct value name = value_series_item(names, i);
        const char *text = value_text(name);

        if (text)
            config_edit_ni(edit, name, text, net, net_entry, entry);
    }
}

/* Deletes or tunes the interfaces of one network, or with NULL of all. */
static void read_whole_net(struct value entry, struct value type, const net_id *net,
                           struct edit *edit)
{
    struct config *config = edit->config;

    if (net && !config_has_net(config, *net) && edit->is_command)
        value_refuse(type, "this node has no such network");
    for (size_t i = config->ni_count; i-- > 0;) {
        if (net && config->nis[i].net != *net)
            continue;
        if (edit->action == CONFIG_DELETE)
            delete_ni(config, &config->nis[i]);
        else
            read_tunables(entry, &config->nis[i]);
    }
}

bool value_local_net(struct value value, net_id *net)
{
    if (value_net(value, net) && net_type(*net) != NET_TYPE_TCP && net_type(*net) != NET_TYPE_EFA)
        value_refuse(value, "a local network must be tcp or efa");
    return value_is_present(value);
}

static void read_local_nis(struct value entry, net_id net, struct edit *edit)
{
    struct value list = value_required(entry, "local NI(s)");
    size_t count = value_length(list, CONFIG_NIS_MAX);

    if (count == 0)
        value_fail(list, "list at least one, or remove the network");
    for (size_t i = 0; i < count; i++) {
        CHECK_KEYS(value_item(list, i), WORDS(NI_KEYS), .reports = WORDS(NI_REPORTS));
        read_local_ni(value_item(list, i), net, entry, edit);
    }
}

/* Before Multi-Rail, lnetctl wrote `net` for `net type`, and the one interface's keys beside it. */
static void read_net(struct value entry, struct edit *edit)
{
    bool is_old = value_member(entry, "net").node && !value_member(entry, "net type").node;
    const char *type_key = is_old ? "net" : "net type";
    struct value type = value_member(entry, type_key);
    bool has_list = value_member(entry, "local NI(s)").node;
    bool is_flat = value_member(entry, "interfaces").node || value_member(entry, "nid").node;
    net_id net = 0;

    CHECK_KEYS(entry, WORDS("net type", "local NI(s)", NI_KEYS),
               .reports = WORDS("net", NI_REPORTS));
    if (!type.node && edit->action == CONFIG_TUNE && !is_flat && !has_list) {
        read_whole_net(entry, type, NULL, edit);
        return;
    }
    value_required(entry, type_key);
    if ((value_net(type, &net) && net_type(net) == NET_TYPE_LO && !edit->is_command) ||
        !value_local_net(type, &net))
        return;
    if (is_flat && has_list)
        value_fail(entry, "'interfaces' and 'nid' belong to an item of 'local NI(s)'; indent them");
    else if (is_flat)
        read_local_ni(entry, net, entry, edit);
    else if (has_list || edit->action == CONFIG_ADD)
        read_local_nis(entry, net, edit);
    else
        read_whole_net(entry, type, &net, edit);
}

void config_read_nets(struct value list, struct edit *edit)
{
    size_t count = value_length(list, NETS_MAX);

    if (!value_is_empty(list))
        edit->config->finds_nis = false;
    for (size_t i = 0; i < count; i++)
        read_net(value_item(list, i), edit);
}
