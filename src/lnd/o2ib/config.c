/* From a configuration to o2ib_ni_open(). */
#include "lnd/o2ib/descriptor.h"

#include <arpa/inet.h>
#include <errno.h>

#define ONLY_IPV4 "o2iblnd has room only for an IPv4 address in a NID"

const char *o2ib_check_name(const char *name)
{
    struct o2ib_options options;

    if (!soft_device_address(name))
        return netif_address_family(name) == AF_INET6 ? ONLY_IPV4 : netif_check_name(name);
    if (!rc_soft_name_parse(name, &options.address, &options.kind))
        return "'soft:' must be followed by an IPv4 address, as in soft:127.0.0.2 or "
               "soft:127.0.0.2/iwarp";
    return NULL;
}

int o2ib_resolve(struct netifs *netifs, const char *name, const uint32_t *settings,
                 struct o2ib_options *options, struct netif_address *link, struct error *error)
{
    char address[INET_ADDRSTRLEN];

    *options = (struct o2ib_options){
        .kind = RC_HARDWARE,
        .service = (uint16_t)settings[O2IB_SERVICE],
        .requires_privileged_port = settings[O2IB_REQUIRE_PRIVILEGED_PORT],
    };
    if (rc_soft_name_parse(name, &options->address, &options->kind))
        name = inet_ntop(AF_INET, &options->address, address, sizeof address);

    int status = netifs_resolve(netifs, name, false, link, error);
    if (status)
        return status;
    if (link->family != AF_INET)
        return FAIL(error, -ENODEV, "%s has only IPv6, but " ONLY_IPV4 "; give it one", name);
    memcpy(&options->address, link->bytes, sizeof options->address);
    return 0;
}

int o2ib_open(struct lnet_node *node, const struct lnet_ni_options *options, struct lnet_ni **ni,
              struct error *error)
{
    struct o2ib_options o2ib;
    struct netif_address link;
    int status = o2ib_resolve(options->plan->netifs, options->interface, options->settings, &o2ib,
                              &link, error);

    if (status == 0 && (status = o2ib_ni_open(node, options, &o2ib, ni, error)) == 0)
        (*ni)->link = link;
    return status;
}
