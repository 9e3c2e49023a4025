/* The host's interfaces and addresses, kept current through netlink. For the control thread. */
#pragma once

#include "base/worker.h"

struct netif_address {
    int family;        /* AF_INET or AF_INET6 */
    uint8_t bytes[16]; /* in network order; an IPv4 address takes the first four */
    unsigned interface_index;
};

struct netifs;

/* `changed` runs on `control` after any link or address has changed. */
int netifs_open(struct worker *control, void (*changed)(void *), void *context,
                struct netifs **host, struct error *error);

/* Also safe on NULL. */
void netifs_close(struct netifs *host);

/*
 * Finds an interface's address, or the interface that has an address. All of 127.0.0.0/8 is on the
 * loopback interface. Returns -ENODEV if it is not there for now, and -EINVAL if it can never do.
 */
int netifs_resolve(struct netifs *host, const char *interface_or_address, bool prefer_ipv6,
                   struct netif_address *address, struct error *error);

/* Names the interface of the best default route, IPv4 before IPv6. -ENODEV if there is none. */
int netifs_default_interface(struct netifs *host, char *name, size_t size, struct error *error);

/* Whether the host still has the address, on a link that is up and has a carrier. */
bool netifs_is_up(struct netifs *host, const struct netif_address *address);

/* These only look at the text. */

/* AF_INET or AF_INET6 if it is an address, else AF_UNSPEC. */
int netif_address_family(const char *text);

/* Whether it is meant as an IPv4 address, rightly written or not. */
bool netif_looks_like_ipv4(const char *text);

/* NULL, or why the name is a mistyped address and not an interface that may yet appear. */
const char *netif_check_name(const char *text);
