/* What `efalnetctl doctor` has found out about this host. Gathering and checking are separate. */
#pragma once

#include "base/error.h"
#include "base/memlock.h"
#include "lnd/common/small_nid.h"
#include "wire/ping.h"

#include <errno.h>
#include <sys/types.h>

#define INTERFACES_MAX 128U

/* A status is 0, a negative errno, or this. */
#define NOT_TRIED 1

struct outcome {
    int status;
    struct error error; /* of a failure: "what is wrong; what to do" */
};

/* One that the daemon has or waits for, or would have if it ran. */
struct interface_facts {
    char name[64];
    net_id net;
    struct outcome found; /* whether it opens, or has an address */
    bool up;
    struct nid nid; /* zeros unless it is on TCP or the daemon has it */

    /* EFA and o2ib */
    bool is_rdma;
    bool software;
    bool can_read;
    char node[96]; /* in /dev, if known */
    mode_t node_mode;
    int numa_node; /* -1 if unknown */
    int far_cpu;   /* of a worker that cannot run on that node, or -1 */

    bool is_kernel_lnets; /* kernel LNet listens on its address */

    /* TCP, with the daemon down */
    int listen_status;
    char port_holder[64]; /* empty if no process is known */
};

struct kernel_facts {
    unsigned efa_functions; /* on the PCI bus */
    unsigned efa_bound;     /* of those, the ones that have a driver */
    bool has_efa_module;
    bool has_uverbs;
    bool has_lnet;
};

/* A peer that the daemon or the configuration knows. */
struct known_peer {
    struct nid *nids;
    size_t count;
};

struct host_facts {
    const char *config_path;
    const char *config_note; /* on what the file has that is ignored, or "" */
    struct outcome config;
    bool config_is_absent; /* the default one, which need not exist */
    uint16_t port;
    unsigned workers;
    bool is_router;

    struct outcome daemon;
    int pid;
    int64_t memlock; /* the daemon's, or else ours */
    int64_t pinned;

    struct kernel_facts kernel;
    struct interface_facts interfaces[INTERFACES_MAX];
    unsigned interface_count;
    bool interfaces_are_configured; /* and not left for the daemon to find */

    bool small_nids;
    unsigned prefix_length; /* of tcp0's subnet; 0 if unknown */
    struct known_peer *peers;
    size_t peer_count;
};

/* By its operator's choice. A node that has only found no EFA device is missing one. */
static inline bool host_has_tcp_alone(const struct host_facts *host)
{
    for (unsigned i = 0; i < host->interface_count; i++) {
        if (net_type(host->interfaces[i].net) != NET_TYPE_TCP)
            return false;
    }
    return host->interfaces_are_configured && host->interface_count != 0;
}

static inline bool daemon_is_up(const struct host_facts *host)
{
    return host->daemon.status == 0;
}

static inline bool interface_is_efa(const struct interface_facts *interface)
{
    return net_type(interface->net) == NET_TYPE_EFA;
}

/* The interface from whose address small NIDs are made and found, or NULL. */
static inline const struct interface_facts *host_tcp0(const struct host_facts *host)
{
    for (unsigned i = 0; i < host->interface_count; i++) {
        if (nid_is_ipv4_on_tcp0(&host->interfaces[i].nid))
            return &host->interfaces[i];
    }
    return NULL;
}

static inline bool host_has_net(const struct host_facts *host, net_id net)
{
    for (unsigned i = 0; i < host->interface_count; i++) {
        if (host->interfaces[i].net == net)
            return true;
    }
    return false;
}

/* A daemon that refuses us, or is stuck, is neither up nor down. */
static inline bool daemon_is_down(const struct host_facts *host)
{
    return host->daemon.status == -ENOENT || host->daemon.status == -ECONNREFUSED;
}
