/* The configured interfaces, as interfaces.c keeps them and change.c replaces them. */
#pragma once

#include "control/interfaces.h"

#include "lnd/tcp/tcp.h"

struct interface {
    struct config_ni config;
    uint64_t workers;
    uint8_t software_index;
    struct lnet_ni *ni; /* NULL until it is open */
    bool has_address;   /* of a TCP interface or a software device */
    struct tcp_address address;
    struct error reported; /* why it is not open, so that each cause is logged once */
    nanos reopen_at;       /* 0 unless it has failed */
    bool stays;            /* during a change: it is in both rosters */
};

/* In the configuration's order. */
struct roster {
    enum config_nids nids;
    bool small_nids;
    struct tcp_options tcp; /* but for the address */
    size_t count;
    struct interface all[CONFIG_NIS_MAX];
};

struct interfaces {
    struct lnet_node *node;
    struct tcp_host *host;
    struct timer retry;
    struct roster current;
    struct roster next; /* during a change */
    bool making_room;   /* a change has closed interfaces, and will be tried again */
};

static inline bool interface_is_efa(const struct interface *interface)
{
    return net_type(interface->config.net) == NET_TYPE_EFA;
}

int roster_resolve(const struct interfaces *interfaces, const struct roster *roster,
                   const char *name, struct tcp_address *address, struct error *error);
const struct interface *roster_first_on_tcp0(const struct roster *roster);
unsigned roster_count_efa(const struct roster *roster);
struct lnet_tunables interface_tunables(const struct config_ni *config);
int interface_open(struct interfaces *interfaces, const struct roster *roster,
                   struct interface *interface, struct error *error);
void interface_close(struct interface *interface);

/* Opens what is missing, and follows links and failures. It takes the `struct interfaces`. */
void interfaces_refresh(void *context);
