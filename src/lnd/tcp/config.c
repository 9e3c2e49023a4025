/* From a configuration to tcp_ni_open(). */
#include "lnd/common/owner.h"
#include "lnd/tcp/descriptor.h"

#include "base/device_name.h"

#include <errno.h>
#include <sys/socket.h>

static size_t find(struct netifs *netifs, char (*names)[LND_INTERFACE_SIZE], size_t most)
{
    struct error ignored;

    return most && netifs_default_interface(netifs, names[0], sizeof names[0], &ignored) == 0;
}

const struct lnd_finder tcp_finder = {
    .find = find,
    .takes = "the default route's interface",
    .needs = "default route",
};

const char *tcp_check_name(const char *name)
{
    if (soft_device_address(name))
        return "a software device belongs on an efa or o2ib network; leave out 'soft:'";
    return netif_check_name(name);
}

int tcp_open(struct lnet_node *node, const struct lnet_ni_options *options, struct lnet_ni **ni,
             struct error *error)
{
    const struct lnd_plan *plan = options->plan;
    struct tcp_options tcp = {.port = (uint16_t)options->settings[TCP_ACCEPT_PORT],
                              .accept_unprivileged = options->settings[TCP_ACCEPT]};
    int status =
        netifs_resolve(plan->netifs, options->interface, plan->prefers_ipv6, &tcp.address, error);

    if (status)
        return status;
    if (tcp.address.family == AF_INET6 && plan->small_nids)
        return FAIL(error, -EINVAL,
                    "%s has only IPv6, which cannot stand beside small EFA NIDs; set 'nids: large'",
                    options->interface);

    struct nid nid = tcp_nid_of(options->net, &tcp.address);
    if (kernel_lnet_has(&nid))
        return FAIL(error, -EBUSY, "kernel LNet is using the address of %s; " KERNEL_LNET_REMEDY,
                    nid_text(&nid).text);
    return tcp_ni_open(node, options, &tcp, ni, error);
}
