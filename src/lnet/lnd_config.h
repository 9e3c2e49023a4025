/* What the configuration and an LND tell each other. See docs/dev/adding-an-lnd.md. */
#pragma once

#include "wire/nid.h"

#define LNDS_MAX 8U
#define LND_PARAMETERS_MAX 8U /* of one LND's tunables, and of its settings */
#define LND_INTERFACE_SIZE 64U

struct netifs;

/* A key that an LND declares: a tunable of each NI, or a setting in the section `efalnetd`. */
struct lnd_parameter {
    const char *key; /* NULL ends a list */
    uint32_t initial;
    uint32_t low;
    uint32_t high;

    /* Of a tunable. */
    bool zero_is_initial;
    bool is_also_common; /* it may stand under `tunables` as well as under `lnd tunables` */

    /* Of a setting. */
    const char *const *choices; /* optional: the value is an index into these words */
    bool is_flag;
    bool takes_restart;
    const char *module; /* optional: the kernel module that has it too */

    const char *option; /* its name there. A tunable needs one only if that is not its key. */
};

struct lnet_tunables {
    uint32_t peer_timeout; /* seconds */
    uint32_t peer_credits;
    uint32_t peer_credits_unset; /* 1 while the LND's own default applies */
    uint32_t credits;
    uint32_t lnd[LND_PARAMETERS_MAX]; /* in the order of the LND's `tunables` */
};

struct lnd_ni_config {
    net_id net;
    char interface[LND_INTERFACE_SIZE]; /* as written: a name, an address or a software device */
    struct lnet_tunables tunables;
    struct nid nid; /* zeros, unless the daemon has put in the one that it has now */
};

/* The configured interfaces of all LNDs, and what the LNDs have decided for all of them. */
struct lnd_plan {
    const struct lnd_ni_config *nis;
    size_t ni_count;
    struct netifs *netifs; /* NULL while a file is only checked */

    /* An LND's plan() may set these. */
    bool prefers_ipv6;   /* for an interface that has addresses of both families */
    bool small_nids;     /* some NIDs need metadata, so no NID may be large */
    const char *warning; /* logged when the plan takes effect */
};

/* The first interface on that network, or NULL. */
static inline const struct lnd_ni_config *lnd_plan_find(const struct lnd_plan *plan, net_id net)
{
    for (size_t i = 0; i < plan->ni_count; i++)
        if (plan->nis[i].net == net)
            return &plan->nis[i];
    return NULL;
}

static inline unsigned lnd_plan_count(const struct lnd_plan *plan, uint8_t type)
{
    unsigned count = 0;

    for (size_t i = 0; i < plan->ni_count; i++)
        count += net_type(plan->nis[i].net) == type;
    return count;
}
