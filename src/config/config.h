/* The configuration file: lnetctl's YAML, and a section of our own. See docs/configuration.md. */
#pragma once

#include "base/error.h"
#include "wire/nid_pattern.h"

#define CONFIG_NIS_MAX 48U
#define CONFIG_EFA_NIS_MAX 32U
#define CONFIG_WORKERS_MAX 64U

/* What an EFA interface's name starts with when it is a software device; an IPv4 address follows.
 */
#define CONFIG_SOFT_PREFIX "soft:"

struct config_ni {
    net_id net;
    char interface[64];    /* as written: a name, an address or a software device */
    uint32_t peer_timeout; /* seconds */
    uint32_t peer_credits;
    uint32_t credits;
    uint32_t conns_per_peer; /* 0 means 1 */
};

struct config_peer {
    struct nid primary;
    bool multi_rail;
    struct nid *nids; /* the primary first */
    size_t nid_count;
};

struct config_route {
    net_id net;
    struct nid gateway;
    int hops; /* -1 if not given */
    uint32_t priority;
};

/* A selection rule. At least one of its patterns is set. */
struct config_udsp {
    struct nid_pattern source;
    struct nid_pattern destination;
    uint32_t priority; /* 0 is the highest */
};

enum config_nids {
    CONFIG_NIDS_AUTO,
    CONFIG_NIDS_SMALL,
    CONFIG_NIDS_LARGE,
};

/* Each list is in the file's order, but for rules that an `idx` puts elsewhere. */
struct config {
    struct config_ni *nis;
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
    bool discovery;

    uint32_t workers;
    uint32_t *cpus;
    size_t cpu_count;
    enum config_nids nids;
    uint16_t accept_port;
    bool accept_unprivileged;
    bool tcp_fallback;
    char *state_directory; /* or NULL */
};

/* What an empty file gives, and what an interface has before its tunables are read. */
struct config config_default(void);
struct config_ni config_ni_default(void);

/* Returns 0 or a negative errno: -ENOENT for a missing file. A failure leaves nothing to free. */
int config_load(const char *path, struct config *config, struct error *error);
void config_free(struct config *config);
