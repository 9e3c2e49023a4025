/* The configuration file: lnetctl's YAML, and a section of our own. See docs/configuration.md. */
#pragma once

#include "base/error.h"
#include "config/policy.h"
#include "lnet/lnd_config.h"
#include "wire/nid_pattern.h"

#define CONFIG_NO_STATE "none"
#define CONFIG_DEFAULT_PATH "/etc/efalnetd/efalnetd.yaml"

#define CONFIG_NIS_MAX 48U
#define CONFIG_WORKERS_MAX 64U

struct config_peer {
    bool multi_rail;
    bool locked;      /* `peer del` keeps its primary NID, unless it is forced */
    struct nid *nids; /* the primary first */
    size_t nid_count;
};

struct config_route {
    net_id net;
    struct nid gateway;
    int hops; /* -1 if not given */
    uint32_t priority;
};

/* A UDSP. At least one of its patterns is set. */
struct config_udsp {
    struct nid_pattern source;
    struct nid_pattern destination;
    uint32_t priority; /* 0 is the highest */
};

/* Each list is in the file's order, but that interfaces stand by network and rules by `idx`. */
struct config {
    bool finds_nis;       /* there is no `net` section, so the daemon is to choose the interfaces */
    bool nis_were_found;  /* it has chosen them, though commands may have changed them since */
    bool nis_are_untried; /* it has only just chosen them; a copy does not inherit this */
    struct lnd_ni_config nis[CONFIG_NIS_MAX];
    size_t ni_count;
    struct config_peer *peers;
    size_t peer_count;
    struct config_route *routes;
    size_t route_count;
    struct config_udsp *udsps;
    size_t udsp_count;

    uint32_t transaction_timeout; /* seconds */
    uint32_t retry_count;
    uint32_t health_sensitivity;
    uint32_t recovery_interval; /* seconds */
    uint32_t response_tracking; /* only shown, since every operation asks to be tracked */
    bool discovery;
    bool routing;
    uint32_t router_memory_mib;

    uint32_t workers;
    bool sets_workers; /* else the daemon chooses `workers` when it starts */
    uint32_t *cpus;
    size_t cpu_count;
    uint32_t lnd_settings[LNDS_MAX][LND_PARAMETERS_MAX]; /* in the order of `lnds` */
    char *state_directory;                               /* or NULL, or CONFIG_NO_STATE */
    struct server_policy policy;

    char note[1024]; /* a line on what the last reading has ignored, or "" */
};

enum config_action {
    CONFIG_ADD,
    CONFIG_DELETE,
    CONFIG_TUNE,  /* only changes the tunables of interfaces that are there */
    CONFIG_CLEAR, /* removes all interfaces, peers, routes and rules, whatever the text lists */
};

/* Text in the file's form, and what to do with the things that it lists. */
struct config_change {
    enum config_action action;
    const char *name;  /* of its file. NULL for a command, which fails if it is already done. */
    const void *bytes; /* NULL to read the file */
    size_t length;
};

/* What an empty file gives, and what an interface has before its tunables are read. */
struct config config_default(void);
struct lnd_ni_config config_ni_default(net_id net);

/* Returns 0 or a negative errno: -ENOENT for a missing file. A failure leaves nothing to free. */
int config_load(const char *path, struct config *config, struct error *error);

/* Likewise, but changes a configuration. Both can block, on the file or on a name service. */
int config_edit(struct config *changed, const struct config_change *change, struct error *error);

/* Returns 0 or -ENOMEM. */
int config_copy(const struct config *base, struct config *copy, struct error *error);

/* Whether the sections agree, once the daemon has chosen the interfaces. */
int config_check(const struct config *config, struct error *error);

/* The first key whose change takes a restart, or NULL. */
const char *config_restart_key(const struct config *running, const struct config *wanted);

/* "global" or "efalnetd". */
const char *config_section_of(const char *key);

/* The value of a setting that an LND declares. */
uint32_t config_lnd_setting(const struct config *config, const char *key);

/* Its interfaces, as LNDs are shown them. The result points into `config`. */
static inline struct lnd_plan config_plan(const struct config *config)
{
    return (struct lnd_plan){.nis = config->nis, .ni_count = config->ni_count};
}

/* Fills in the interfaces that the LNDs find on this host. */
void config_find_nis(struct config *config, struct netifs *netifs);

bool config_has_net(const struct config *config, net_id net);

void config_free(struct config *config);
