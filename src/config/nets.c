/* The `net` section: the local interfaces. */
#include "base/device_name.h"
#include "base/netif.h"
#include "base/text.h"
#include "config/host.h"
#include "config/sections.h"

#include <ctype.h>
#include <stdio.h>
#include <sys/socket.h>

#define NETS_MAX 64U

#define NI_KEYS "interfaces", "nid", "tunables", "lnd tunables", "CPT"
#define NI_REPORTS "status", "dev cpt", "tcp bonding", "seq_no", STATISTICS_KEYS

bool config_has_net(const struct config *config, net_id net)
{
    for (size_t i = 0; i < config->ni_count; i++)
        if (config->nis[i].net == net)
            return true;
    return false;
}

/* One interface */

static const char *name_error(const struct lnd_ni_config *ni)
{
    const struct lnet_lnd *lnd = lnd_for(net_type(ni->net));
    const char *name = ni->interface;

    if (name[strspn(name, "0123456789")] == ':' && netif_address_family(name) != AF_INET6)
        return "expected an IPv6 address, or a plain space after the colon, as in '0: eth0'";
    for (const char *at = name; *at; at++)
        if (!isgraph((unsigned char)*at) || strchr(soft_device_address(name) ? ",@" : ",/@", *at))
            return "expected one interface's name or address, such as eth0 or 10.0.0.1";
    return lnd && lnd->check_name ? lnd->check_name(name) : NULL;
}

/* lnetctl lets a list of CPU partitions follow the name: eth0[0,1]. */
static const char *take_name(const char *text, struct lnd_ni_config *ni)
{
    size_t length = strcspn(text, "[");

    if (length == 0 || length >= sizeof ni->interface)
        return "expected a name or an address of 1 to 63 characters";
    memcpy(ni->interface, text, length);

    const char *cause = text[length] ? config_check_cpts(text + length) : NULL;
    return cause ? cause : name_error(ni);
}

static void check_room(struct value name, const struct config *config, net_id net)
{
    const struct lnet_lnd *lnd = lnd_for(net_type(net));
    const struct lnd_plan plan = config_plan(config);

    for (size_t i = 0; i < config->route_count; i++)
        if (config->routes[i].net == net)
            value_refuse(name, "a route leads to its network; delete that route first");
    if (lnd && lnd->max_nis && lnd_plan_count(&plan, lnd->net_type) == lnd->max_nis)
        value_refuse(name, "at most %u %s interfaces are allowed", lnd->max_nis, lnd->title);
    if (config->ni_count == CONFIG_NIS_MAX)
        value_refuse(name, "at most %u interfaces are allowed", CONFIG_NIS_MAX);
}

/* The NI itself, or one that has its interface and cannot share that. */
static struct lnd_ni_config *find_ni(struct lnd_ni_config *nis, size_t count,
                                     const struct lnd_ni_config *ni)
{
    const struct lnet_lnd *lnd = lnd_for(net_type(ni->net));

    for (size_t i = 0; i < count; i++)
        if ((lnd && lnd->shares_interface ? nis[i].net == ni->net
                                          : net_type(nis[i].net) == net_type(ni->net)) &&
            strcmp(nis[i].interface, ni->interface) == 0)
            return &nis[i];
    return NULL;
}

/* After the others of its network, which is where an export lists it. */
static struct lnd_ni_config *insert_ni(struct config *config, const struct lnd_ni_config *ni)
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
static void delete_ni(struct config *config, struct lnd_ni_config *ni)
{
    size_t kept = 0;

    memmove(ni, ni + 1, (size_t)(&config->nis[--config->ni_count] - ni) * sizeof *ni);
    for (size_t i = 0; i < config->route_count; i++)
        if (!config_gateway_error(config, &config->routes[i]))
            config->routes[kept++] = config->routes[i];
    config->route_count = kept;
}

/* NULL after an error. */
static struct lnd_ni_config *add_ni(struct edit *edit, struct value name,
                                    const struct lnd_ni_config *ni)
{
    struct lnd_ni_config *known = find_ni(edit->config->nis, edit->config->ni_count, ni);

    if (find_ni(edit->listed_nis, edit->listed_ni_count, ni))
        value_refuse(name, "it is listed twice; give each interface once");
    else if (known && (known->net != ni->net || edit->is_command))
        value_refuse(name,
                     "it is already on the network %s; 'net set' tunes it, and 'net del' "
                     "removes it",
                     net_text(known->net).text);
    else if (!known)
        check_room(name, edit->config, ni->net);
    if (!value_is_present(name))
        return NULL;
    edit->listed_nis[edit->listed_ni_count++] = *ni;
    return known ? known : insert_ni(edit->config, ni);
}

void config_edit_ni(struct edit *edit, struct value name, const char *text, net_id net,
                    struct value net_entry, struct value ni_entry)
{
    struct lnd_ni_config named = config_ni_default(net);
    const char *cause = take_name(text, &named);
    if (cause) {
        value_refuse(name, "%s", cause);
        return;
    }
    struct lnd_ni_config *ni = edit->action == CONFIG_ADD
                                   ? add_ni(edit, name, &named)
                                   : find_ni(edit->config->nis, edit->config->ni_count, &named);
    bool found = ni && ni->net == net;

    config_read_tunables(net_entry, found ? ni : &named);
    config_read_tunables(ni_entry, found ? ni : &named);
    if (found && edit->action == CONFIG_DELETE)
        delete_ni(edit->config, ni);
    else if (!found && edit->is_command)
        value_refuse(name, "the network %s has no such interface", net_text(net).text);
}

/* Entries */

/* The interface that has the NID now, or else the NID's address. */
static void read_by_nid(struct value value, struct nid nid, net_id net, struct value net_entry,
                        struct value entry, struct edit *edit)
{
    if (nid_net(&nid) != net)
        value_refuse(value, "it is not on the network %s", net_text(net).text);

    const struct lnet_lnd *lnd = lnd_for(net_type(net));
    struct nid_text address = nid_text(&nid);
    const char *name = NULL;
    address.text[strcspn(address.text, "@")] = '\0';
    for (size_t i = 0; i < edit->config->ni_count; i++)
        if (nid_equal(&edit->config->nis[i].nid, &nid))
            name = edit->config->nis[i].interface;
    if (name || lnd->nid_names_interface)
        config_edit_ni(edit, value, name ? name : address.text, net, net_entry, entry);
    else if (edit->action == CONFIG_ADD)
        value_refuse(value, "a NID of %s follows from its device; name that under 'interfaces'",
                     lnd->title);
    else if (edit->is_command)
        value_refuse(value, "no interface has this NID");
}

static void read_local_ni(struct value entry, net_id net, struct value net_entry, struct edit *edit)
{
    struct value nid = value_member(entry, "nid");

    /* Beside a name, the NID is only what the interface had on the host that wrote the file. */
    if (nid.node && !value_member(entry, "interfaces").node) {
        struct nid_range range;

        value_nid_range(nid, &range);
        for (size_t i = 0; i < range.count; i++)
            read_by_nid(nid, range.nids[i], net, net_entry, entry, edit);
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
            config_read_tunables(entry, &config->nis[i]);
    }
}

bool config_check_local_net(struct value source, net_id net)
{
    char names[LNDS_MAX * 16] = "";

    if (lnd_for(net_type(net)))
        return value_is_present(source);
    for (size_t i = lnd_count; i-- > 0;)
        text_append(names, sizeof names, " or ", lnd_name(lnds[i]).text);
    value_refuse(source, "a local network must be %s", names);
    return false;
}

bool value_local_net(struct value value, net_id *net)
{
    return value_net(value, net) && config_check_local_net(value, *net);
}

/* As lnetctl, it takes the first network interface that is up. Devices are all taken. */
size_t config_edit_default_nis(struct edit *edit, struct value source, net_id net,
                               struct value entry)
{
    const struct lnet_lnd *lnd = lnd_for(net_type(net));
    char names[CONFIG_NIS_MAX][LND_INTERFACE_SIZE];
    size_t count = 0;

    if (lnd && lnd->finder && lnd->nid_names_interface) {
        struct ifaddrs *host = host_addresses(source);

        if (host_first_interface(host))
            snprintf(names[count++], sizeof names[0], "%s", host_first_interface(host));
        freeifaddrs(host);
    } else if (lnd && lnd->finder) {
        count = lnd->finder->find(NULL, names, lnd->max_nis ? lnd->max_nis : CONFIG_NIS_MAX);
    }
    for (size_t i = 0; i < count; i++)
        config_edit_ni(edit, source, names[i], net, entry, entry);
    return count;
}

static void read_local_nis(struct value entry, net_id net, struct edit *edit)
{
    struct value list = value_member(entry, "local NI(s)");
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

    CHECK_KEYS(entry, WORDS("net type", "local NI(s)", "ip2net", NI_KEYS),
               .reports = WORDS("net", NI_REPORTS));
    if (value_member(entry, "ip2net").node) {
        if (type.node || is_flat || has_list)
            value_fail(entry, "'ip2net' names its own networks and interfaces; give it alone");
        config_read_rule_text(value_member(entry, "ip2net"), entry, edit);
        return;
    }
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
    else if (has_list)
        read_local_nis(entry, net, edit);
    else if (edit->action != CONFIG_ADD)
        read_whole_net(entry, type, &net, edit);
    else if (config_edit_default_nis(edit, type, net, entry) == 0)
        value_refuse(type, "this host has no interface for it; name one under 'local NI(s)'");
}

void config_read_nets(struct value list, struct edit *edit)
{
    size_t count = value_length(list, NETS_MAX);

    if (!value_is_empty(list))
        edit->config->finds_nis = false;
    for (size_t i = 0; i < count; i++)
        read_net(value_item(list, i), edit);
}

static void find_nis_of(const struct lnet_lnd *lnd, struct config *config, struct netifs *netifs)
{
    char names[CONFIG_NIS_MAX][LND_INTERFACE_SIZE];
    size_t room = CONFIG_NIS_MAX - config->ni_count;
    size_t count = lnd->finder->find(netifs, names, lnd->max_nis ? MIN(lnd->max_nis, room) : room);

    for (size_t i = 0; i < count; i++) {
        struct lnd_ni_config *ni = &config->nis[config->ni_count++];

        *ni = config_ni_default(net_make(lnd->net_type, 0));
        memcpy(ni->interface, names[i], sizeof ni->interface);
    }
}

/* The lowest rank comes first and so gives the primary NID, since the most peers can reach it. */
void config_find_nis(struct config *config, struct netifs *netifs)
{
    assert(config->finds_nis && config->ni_count == 0);
    for (enum lnd_rank rank = 0; rank < LND_RANKS; rank++)
        for (size_t i = 0; i < lnd_count; i++)
            if (lnds[i]->finder && lnds[i]->rank == rank)
                find_nis_of(lnds[i], config, netifs);
    config->finds_nis = false;
    config->nis_were_found = config->nis_are_untried = true;
}
