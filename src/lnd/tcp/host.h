/* The host's interfaces and addresses, kept current through netlink. For the control thread. */
#pragma once

#include "base/worker.h"

struct tcp_address {
    int family;        /* AF_INET or AF_INET6 */
    uint8_t bytes[16]; /* in network order; an IPv4 address takes the first four */
    unsigned interface_index;
};

struct tcp_host;

/* `changed` runs on `control` after any link or address has changed. */
int tcp_host_open(struct worker *control, void (*changed)(void *), void *context,
                  struct tcp_host **host, struct error *error);

/* Also safe on NULL. */
void tcp_host_close(struct tcp_host *host);

/*
 * Finds an interface's address, or the interface that has an address. All of 127.0.0.0/8 is on the
 * loopback interface. Returns -ENODEV if it is not there for now, and -EINVAL if it can never do.
 */
int tcp_host_resolve(struct tcp_host *host, const char *interface_or_address, bool prefer_ipv6,
                     struct tcp_address *address, struct error *error);

/* Names the interface of the best default route, IPv4 before IPv6. -ENODEV if there is none. */
int tcp_host_default_interface(struct tcp_host *host, char *name, size_t size, struct error *error);

/* Whether the host still has the address, on a link that is up and has a carrier. */
bool tcp_host_is_up(struct tcp_host *host, const struct tcp_address *address);
