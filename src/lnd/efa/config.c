/* From a configuration to efa_ni_open(): device names, and the choice of small or large NIDs. */
#include "lnd/efa/descriptor.h"

#include "rdma/device.h"

#include <errno.h>
#include <sys/socket.h>

#define TCP0 net_make(NET_TYPE_TCP, 0)

enum nids {
    NIDS_AUTO,
    NIDS_SMALL,
    NIDS_LARGE,
};

const char *const efa_nids_choices[] = {"auto", "small", "large", NULL};

static size_t find(struct netifs *netifs, char (*names)[LND_INTERFACE_SIZE], size_t most)
{
    (void)netifs;
    return verbs_device_list(names, most);
}

const struct lnd_finder efa_finder = {
    .find = find,
    .takes = "every EFA device",
    .needs = "EFA device",
    .advice =
        "to try efalnetd without hardware, give an efa net the software device soft:127.0.0.2",
};

const char *efa_check_name(const char *name)
{
    const char *address = soft_device_address(name);

    if (address && netif_address_family(address) != AF_INET)
        return "'soft:' must be followed by an IPv4 address, as in soft:127.0.0.2";
    if (!address && (netif_looks_like_ipv4(name) || strchr(name, ':')))
        return "expected an EFA device such as rdmap79s0, or a software one such as soft:127.0.0.2";
    return NULL;
}

const char *efa_check_config(const struct lnd_plan *plan, const uint32_t *settings,
                             const char **key)
{
    *key = "nids";
    if (settings[EFA_NIDS] != NIDS_SMALL)
        return NULL;
    for (size_t i = 0; i < plan->ni_count; i++) {
        if (netif_address_family(plan->nis[i].interface) == AF_INET6)
            return "an IPv6 address makes a large NID, which cannot stand beside small ones; use "
                   "IPv4, or 'nids: large'";
    }
    if (lnd_plan_count(plan, NET_TYPE_EFA) && !lnd_plan_find(plan, TCP0))
        return "peers find a small EFA NID by a ping on the network tcp; have that network, or "
               "'nids: large'";
    return NULL;
}

/* An interface that is not there yet is taken to be IPv4, unless it is named by an IPv6 address. */
static bool is_ipv6(const struct lnd_plan *plan, const char *name)
{
    struct netif_address address;
    struct error ignored;

    if (netifs_resolve(plan->netifs, name, false, &address, &ignored))
        return netif_address_family(name) == AF_INET6;
    return address.family == AF_INET6;
}

static bool wants_small_nids(const struct lnd_plan *plan, enum nids nids)
{
    if (nids == NIDS_LARGE || !lnd_plan_count(plan, NET_TYPE_EFA) || !lnd_plan_find(plan, TCP0))
        return false;
    for (size_t i = 0; i < plan->ni_count && nids == NIDS_AUTO; i++) {
        if (net_type(plan->nis[i].net) != NET_TYPE_EFA && is_ipv6(plan, plan->nis[i].interface))
            return false;
    }
    return true;
}

/* Peers cannot read a node's NIDs if it mixes the forms, so a device that stays open decides. */
int efa_plan(struct lnd_plan *plan, const struct lnd_plan *current, uint32_t *settings,
             struct error *error)
{
    plan->small_nids = wants_small_nids(plan, settings[EFA_NIDS]);
    if (current && plan->small_nids != current->small_nids) {
        if (settings[EFA_NIDS] != NIDS_AUTO)
            return FAIL(error, -EBUSY, "a change of 'nids' takes a restart of efalnetd");
        plan->small_nids = current->small_nids;
        if (!plan->small_nids)
            settings[EFA_NIDS] = NIDS_LARGE;
    }
    plan->prefers_ipv6 = settings[EFA_NIDS] == NIDS_LARGE;
    if (plan->small_nids && !lnd_plan_find(plan, TCP0))
        plan->warning = "new peers cannot find the small EFA NIDs without the network tcp; add it";
    return 0;
}

int efa_open(struct lnet_node *node, const struct lnet_ni_options *options, struct lnet_ni **ni,
             struct error *error)
{
    const struct lnd_plan *plan = options->plan;
    const struct lnd_ni_config *tcp = lnd_plan_find(plan, TCP0);
    const char *software = soft_device_address(options->interface);
    struct efa_options efa = {.software_index = options->software_index};
    struct netif_address host;
    struct netif_address link;
    struct error ignored;

    if (plan->small_nids) {
        if (!tcp || netifs_resolve(plan->netifs, tcp->interface, false, &host, &ignored) ||
            host.family != AF_INET)
            return FAIL(error, -ENODEV, "the small NID of %s is made from the IPv4 address of %s",
                        options->interface, tcp ? tcp->interface : "the network tcp");
        efa.host_address = host.bytes;
    }
    int status = efa_ni_open(node, options, &efa, ni, error);

    if (status == 0 && software &&
        netifs_resolve(plan->netifs, software, false, &link, &ignored) == 0)
        (*ni)->link = link;
    return status;
}
