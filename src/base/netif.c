#include "base/netif.h"

#include "base/log.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/if.h>
#include <netlink/route/addr.h>
#include <netlink/route/link.h>
#include <netlink/route/route.h>
#include <stdlib.h>
#include <string.h>

#define RETRY_INTERVAL (100 * MILLISECOND)
#define NOTICES_PER_ITERATION 1024

/*
 * Every netlink notification makes us list all links and addresses again. A notification that is
 * lost to an overflow does no harm, because the overflow has the same effect.
 */
struct netifs {
    struct worker *control;
    void (*changed)(void *);
    void *context;
    struct nl_sock *notices;
    struct nl_sock *queries;
    struct nl_cache *links;
    struct nl_cache *addresses;
    ev_io watcher;
    struct timer retry;
    struct log_limit log_limit;
};

/* Returns a libnl error, and then keeps the old lists. */
static int list_again(struct netifs *host)
{
    struct nl_cache *links = NULL;
    struct nl_cache *addresses = NULL;
    int code = rtnl_link_alloc_cache(host->queries, AF_UNSPEC, &links);

    if (code < 0)
        return code;
    code = rtnl_addr_alloc_cache(host->queries, &addresses);
    if (code < 0) {
        nl_cache_free(links);
        return code;
    }
    nl_cache_free(host->links);
    nl_cache_free(host->addresses);
    host->links = links;
    host->addresses = addresses;
    return 0;
}

static void refresh(struct timer *retry)
{
    struct netifs *host = CONTAINER_OF(retry, struct netifs, retry);
    int code = list_again(host);

    if (code < 0) {
        log_limited(&host->log_limit, host->control->now,
                    "cannot list the network interfaces, and will try again: %s",
                    nl_geterror(code));
        worker_timer_ensure(host->control, retry, RETRY_INTERVAL);
        return;
    }
    host->changed(host->context);
}

static void notices_arrived(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct netifs *host = CONTAINER_OF(watcher, struct netifs, watcher);

    (void)loop, (void)events;
    for (int i = 0; i < NOTICES_PER_ITERATION; i++)
        if (recv(watcher->fd, NULL, 0, MSG_DONTWAIT | MSG_TRUNC) < 0 && errno != ENOBUFS)
            break;
    refresh(&host->retry);
}

/* Subscribes before it lists, so that no change falls between the two. */
static int connect_netlink(struct netifs *host)
{
    host->notices = nl_socket_alloc();
    host->queries = nl_socket_alloc();
    if (!host->notices || !host->queries)
        return -NLE_NOMEM;

    int code = nl_connect(host->notices, NETLINK_ROUTE);
    if (code == 0)
        code = nl_socket_add_memberships(host->notices, RTNLGRP_LINK, RTNLGRP_IPV4_IFADDR,
                                         RTNLGRP_IPV6_IFADDR, 0);
    if (code == 0)
        code = nl_connect(host->queries, NETLINK_ROUTE);
    return code == 0 ? list_again(host) : code;
}

int netifs_open(struct worker *control, void (*changed)(void *), void *context,
                struct netifs **host, struct error *error)
{
    struct netifs *made = malloc(sizeof *made);

    if (!made)
        return FAIL(error, -ENOMEM, "out of memory");
    *made = (struct netifs){
        .control = control, .changed = changed, .context = context, .retry.run = refresh};

    int code = connect_netlink(made);
    if (code < 0) {
        netifs_close(made);
        return FAIL(error, -EIO,
                    "cannot watch the network interfaces: %s; allow AF_NETLINK sockets",
                    nl_geterror(code));
    }
    ev_io_init(&made->watcher, notices_arrived, nl_socket_get_fd(made->notices), EV_READ);
    ev_io_start(control->loop, &made->watcher);
    *host = made;
    return 0;
}

void netifs_close(struct netifs *host)
{
    if (!host)
        return;
    ev_io_stop(host->control->loop, &host->watcher);
    worker_timer_cancel(&host->retry);
    nl_cache_free(host->links);
    nl_cache_free(host->addresses);
    nl_socket_free(host->notices);
    nl_socket_free(host->queries);
    free(host);
}

/* A NID has no room for the interface that such an address needs. */
static bool is_link_local(const struct netif_address *address)
{
    return address->family == AF_INET6 && address->bytes[0] == 0xfe &&
           (address->bytes[1] & 0xc0) == 0x80;
}

static bool is_ipv4_loopback(const struct netif_address *address)
{
    return address->family == AF_INET && address->bytes[0] == IN_LOOPBACKNET;
}

/* Returns false for an entry that no interface of ours could use. */
static bool read_entry(struct rtnl_addr *entry, struct netif_address *address)
{
    struct nl_addr *local = rtnl_addr_get_local(entry);

    *address = (struct netif_address){.family = rtnl_addr_get_family(entry),
                                      .interface_index = (unsigned)rtnl_addr_get_ifindex(entry)};
    if ((address->family != AF_INET && address->family != AF_INET6) || !local ||
        (rtnl_addr_get_flags(entry) & (IFA_F_TENTATIVE | IFA_F_DADFAILED)))
        return false;
    memcpy(address->bytes, nl_addr_get_binary_addr(local),
           MIN(nl_addr_get_len(local), sizeof address->bytes));
    return !is_link_local(address);
}

static bool covers(const struct netif_address *held, const struct netif_address *wanted)
{
    if (is_ipv4_loopback(held) && is_ipv4_loopback(wanted))
        return true;
    return held->family == wanted->family &&
           memcmp(held->bytes, wanted->bytes, held->family == AF_INET ? 4 : 16) == 0;
}

/* The interface that has the address, or 0. One that was made again has a new index. */
static unsigned find_holder(struct netifs *host, const struct netif_address *wanted)
{
    unsigned holder = 0;

    for (struct nl_object *entry = nl_cache_get_first(host->addresses); entry;
         entry = nl_cache_get_next(entry)) {
        struct netif_address held;

        if (read_entry((struct rtnl_addr *)entry, &held) && covers(&held, wanted) &&
            (holder == 0 || held.interface_index == wanted->interface_index))
            holder = held.interface_index;
    }
    return holder;
}

/* The name is an interface's, or the label of one of its addresses, such as eth0:1. */
static bool find_named(struct netifs *host, const char *name, int family,
                       struct netif_address *address)
{
    int index = rtnl_link_name2i(host->links, name);

    for (struct nl_object *object = nl_cache_get_first(host->addresses); object;
         object = nl_cache_get_next(object)) {
        struct rtnl_addr *entry = (struct rtnl_addr *)object;
        const char *label = rtnl_addr_get_label(entry);

        if (read_entry(entry, address) && address->family == family &&
            (rtnl_addr_get_ifindex(entry) == index || (label && strcmp(label, name) == 0)))
            return true;
    }
    return false;
}

static int resolve_name(struct netifs *host, const char *name, bool prefer_ipv6,
                        struct netif_address *address, struct error *error)
{
    if (find_named(host, name, prefer_ipv6 ? AF_INET6 : AF_INET, address) ||
        find_named(host, name, prefer_ipv6 ? AF_INET : AF_INET6, address))
        return 0;
    if (rtnl_link_name2i(host->links, name) == 0)
        return FAIL(error, -ENODEV, "there is no network interface '%s'; 'ip link' lists them",
                    name);
    return FAIL(error, -ENODEV,
                "network interface '%s' has no usable address; give it an IPv4 address, or an "
                "IPv6 address that is not link-local",
                name);
}

static bool parse_address(const char *text, struct netif_address *address)
{
    *address = (struct netif_address){.family = strchr(text, ':') ? AF_INET6 : AF_INET};
    return inet_pton(address->family, text, address->bytes) == 1;
}

int netifs_resolve(struct netifs *host, const char *interface_or_address, bool prefer_ipv6,
                   struct netif_address *address, struct error *error)
{
    static const uint8_t wildcard[sizeof address->bytes];

    if (!parse_address(interface_or_address, address))
        return resolve_name(host, interface_or_address, prefer_ipv6, address, error);
    if (is_link_local(address) || memcmp(address->bytes, wildcard, sizeof wildcard) == 0)
        return FAIL(error, -EINVAL,
                    "%s cannot be a NID's address; give one that is neither link-local nor a "
                    "wildcard",
                    interface_or_address);
    address->interface_index = find_holder(host, address);
    if (address->interface_index == 0)
        return FAIL(error, -ENODEV,
                    "no network interface has the address %s; 'ip address' lists them",
                    interface_or_address);
    return 0;
}

static bool is_default(struct rtnl_route *route)
{
    return rtnl_route_get_table(route) == RT_TABLE_MAIN &&
           rtnl_route_get_type(route) == RTN_UNICAST &&
           nl_addr_get_prefixlen(rtnl_route_get_dst(route)) == 0 &&
           rtnl_route_get_nnexthops(route) > 0;
}

/* The interface's index, or 0. */
static int find_default_route(struct netifs *host, int family)
{
    struct rtnl_route *best = NULL;
    struct nl_cache *routes;

    if (rtnl_route_alloc_cache(host->queries, family, 0, &routes) < 0)
        return 0;
    for (struct nl_object *object = nl_cache_get_first(routes); object;
         object = nl_cache_get_next(object)) {
        struct rtnl_route *route = (struct rtnl_route *)object;

        if (is_default(route) &&
            (!best || rtnl_route_get_priority(route) < rtnl_route_get_priority(best)))
            best = route;
    }
    int index = best ? rtnl_route_nh_get_ifindex(rtnl_route_nexthop_n(best, 0)) : 0;
    nl_cache_free(routes);
    return index;
}

int netifs_default_interface(struct netifs *host, char *name, size_t size, struct error *error)
{
    int index = find_default_route(host, AF_INET);

    if (index == 0)
        index = find_default_route(host, AF_INET6);
    if (!rtnl_link_i2name(host->links, index, name, size))
        return FAIL(error, -ENODEV, "this host has no default route");
    return 0;
}

bool netifs_is_up(struct netifs *host, const struct netif_address *address)
{
    const unsigned needed = IFF_UP | IFF_LOWER_UP;
    struct rtnl_link *link = rtnl_link_get(host->links, (int)find_holder(host, address));

    if (!link)
        return false;

    bool up = (rtnl_link_get_flags(link) & needed) == needed;
    rtnl_link_put(link);
    return up;
}

int netif_address_family(const char *text)
{
    struct netif_address address;

    return parse_address(text, &address) ? address.family : AF_UNSPEC;
}

bool netif_looks_like_ipv4(const char *text)
{
    return strchr(text, '.') && text[strspn(text, "0123456789.:")] == '\0';
}

const char *netif_check_name(const char *text)
{
    if (netif_address_family(text) != AF_UNSPEC)
        return NULL;
    if (netif_looks_like_ipv4(text))
        return "an IPv4 address is four numbers from 0 to 255, with no leading zeros and no port";
    if (strchr(text, ':') != strrchr(text, ':'))
        return "expected an IPv6 address, such as 2001:db8::1";
    return NULL;
}
