#include "config/host.h"

#include "config/nid_range.h"

#include <errno.h>
#include <net/if.h>
#include <netinet/in.h>
#include <stdio.h>

#define DEFAULT_NET net_make(NET_TYPE_DEFAULT, 0)

void ip_ranges_add(struct ip_ranges *ranges, struct value value, const char *text)
{
    char nids[sizeof ranges->patterns->text + 1];

    if (ranges->count == IP_RANGES_MAX) {
        value_refuse(value, "a rule may have at most %u ranges", IP_RANGES_MAX);
        return;
    }
    snprintf(nids, sizeof nids, "%s@" NET_DEFAULT_NAME, text);

    const char *cause = range_number_error(nids);
    if (cause || (cause = nid_pattern_parse(nids, &ranges->patterns[ranges->count])))
        value_refuse(value, "%s", cause);
    else
        ranges->count++;
}

struct ifaddrs *host_addresses(struct value value)
{
    struct ifaddrs *host;

    if (getifaddrs(&host) == 0)
        return host;
    value_fail(value, "cannot list this host's addresses: %s", strerror(errno));
    return NULL;
}

static int family_of(const struct ifaddrs *entry)
{
    return entry->ifa_addr ? entry->ifa_addr->sa_family : AF_UNSPEC;
}

/* False for an entry that stands for the link itself. */
static bool nid_of(const struct ifaddrs *entry, net_id net, struct nid *nid)
{
    const struct sockaddr_in *ipv4 = (const void *)entry->ifa_addr;
    const struct sockaddr_in6 *ipv6 = (const void *)entry->ifa_addr;

    if (family_of(entry) == AF_INET)
        *nid = nid_make(net, &ipv4->sin_addr, sizeof ipv4->sin_addr);
    else if (family_of(entry) == AF_INET6)
        *nid = nid_make(net, &ipv6->sin6_addr, sizeof ipv6->sin6_addr);
    else
        return false;
    return true;
}

static bool has_nid(const struct ifaddrs *entry, const struct nid *nid)
{
    struct nid own;

    return nid_of(entry, nid_net(nid), &own) && nid_equal(&own, nid);
}

static bool has_name(const struct ifaddrs *entry, const char *name)
{
    size_t length = strcspn(name, "[");
    struct nid address;

    if (strlen(entry->ifa_name) == length && memcmp(entry->ifa_name, name, length) == 0)
        return true;
    if (nid_parse(name, &address))
        return false;
    /* The loopback interface has all of 127.0.0.0/8, but lists one address. */
    return has_nid(entry, &address) || (entry->ifa_flags & IFF_LOOPBACK &&
                                        !nid_is_large(&address) && address.address[0] == 127);
}

static bool is_within(const struct ifaddrs *entry, const struct ip_ranges *ranges)
{
    struct nid nid;

    for (size_t i = 0; i < ranges->count; i++)
        if (nid_of(entry, DEFAULT_NET, &nid) && nid_pattern_matches(&ranges->patterns[i], &nid))
            return true;
    return ranges->count == 0;
}

const struct ifaddrs *host_find(const struct ifaddrs *host, const char *name,
                                const struct ip_ranges *ranges)
{
    while (host && !(host->ifa_flags & IFF_UP && (!name || has_name(host, name)) &&
                     is_within(host, ranges)))
        host = host->ifa_next;
    return host;
}

bool host_has_nid(const struct ifaddrs *host, const char *name, const struct nid *nid)
{
    struct nid address;

    if (!nid_parse(name, &address)) {
        address = nid_make(nid_net(nid), address.address, 4U + address.extra_length);
        return nid_equal(&address, nid);
    }
    while (host && !(has_name(host, name) && has_nid(host, nid)))
        host = host->ifa_next;
    return host;
}

const char *host_first_interface(const struct ifaddrs *host)
{
    for (; host; host = host->ifa_next)
        if ((host->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP && family_of(host) == AF_INET)
            return host->ifa_name;
    return NULL;
}
