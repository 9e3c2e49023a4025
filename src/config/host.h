/* This host's interfaces, for the parts of a file that a whole cluster shares. */
#pragma once

#include "config/document.h"
#include "wire/nid_pattern.h"

#include <ifaddrs.h>

#define IP_RANGES_MAX 16U

struct ip_ranges {
    struct nid_pattern patterns[IP_RANGES_MAX]; /* on the default network */
    size_t count;
};

/* Adds 10.0.[1-4].*, an address or a prefix. An error is recorded against `value`. */
void ip_ranges_add(struct ip_ranges *ranges, struct value value, const char *text);

/* For freeifaddrs(). An error is recorded against `value`. */
struct ifaddrs *host_addresses(struct value value);

/*
 * The first entry, from `host` on, that is up and within the ranges, if there are any. `name` is an
 * interface or an address, and may go on with CPTs. NULL stands for any interface.
 */
const struct ifaddrs *host_find(const struct ifaddrs *host, const char *name,
                                const struct ip_ranges *ranges);

/* Whether the interface has the NID's address. */
bool host_has_nid(const struct ifaddrs *host, const char *name, const struct nid *nid);

/* The first interface, other than lo, that is up and has an IPv4 address; or NULL. */
const char *host_first_interface(const struct ifaddrs *host);
