/* What `check` knows of a cluster. An int that is returned here is an exit status. */
#pragma once

#include "doctor/cause.h"
#include "doctor/gather.h"

#include <sys/queue.h>

/* The daemon lets a user send to this many NIDs that have never answered. */
#define TARGETS_MAX 16384U
#define HOST_NAME_SIZE 254

/* The last thing that was tried on a path. */
enum path_step {
    STEP_CONTACT, /* a ping that asks a node for its NIDs */
    STEP_PING,
    STEP_READ,
    STEP_ROUTE_QUERY,
    STEP_LATENCY,
    STEP_BANDWIDTH,
};

/* Where the cause of a fault lies. Paths that share that place and the cause make one outlier. */
enum scope {
    SCOPE_NODE,
    SCOPE_LOCAL_NID,
    SCOPE_THIS_NODE,
};

struct finding {
    const struct cause *cause; /* NULL if nothing is wrong */
    enum scope scope;
};

/* From one local interface to one NID of a node. */
struct path {
    struct target *target;
    const struct interface_facts *local; /* NULL if none reaches the NID */
    struct nid remote;                   /* zeros if the host is unknown */
    unsigned remote_count;               /* of the node's NIDs on that network */
    bool is_routed;
    bool route_is_down;
    bool is_listed_down;
    bool breaks_slash_16;

    enum path_step step;
    bool is_first_try;  /* with a short time-out, so that the other ways are tried soon */
    int status;         /* of that step */
    int connect_status; /* of a plain TCP connection to the NID or its host, after silence */
    unsigned pings_left;
    nanos time_pinged;
    nanos round_trip; /* the shortest, or 0 */
    bool is_to_measure;
    double mib_per_second; /* or 0 */
    struct finding finding;

    STAILQ_ENTRY(path) link; /* among its target's */
    STAILQ_ENTRY(path) queued;
};

STAILQ_HEAD(path_list, path);

enum target_state {
    TARGET_SILENT,
    TARGET_ANSWERED,
    TARGET_THIS_NODE,
    TARGET_REPEATED, /* it is another target's node, by the same NID or another */
};

/* A node, as it was named. */
struct target {
    char name[HOST_NAME_SIZE];
    struct nid nid;     /* zeros if the host is unknown */
    struct nid host;    /* a TCP NID of it, or zeros */
    struct nid primary; /* once it has answered */
    enum target_state state;
    struct path_list paths;    /* for a silent node, only the one to `nid` */
    struct path_list contacts; /* other ways to ask it for its NIDs */
};

struct cluster {
    struct session *session;
    struct examination examination; /* this node */
    net_id only_net;                /* or 0 */
    json_t *routes;
    json_t *known_peers; /* each NID's place in the host's facts */
    json_t *seen;        /* the NIDs that were named, and the primary NIDs that have answered */
    struct target *targets;
    size_t target_count;
    struct path_list queue; /* waiting to be pinged */
    const char *why_no_bandwidth;
    nanos duration;
};

/* NOLINTBEGIN(bugprone-macro-parentheses): `each` is the name of the variable. */
#define FOR_EACH_TARGET(cluster, each)             \
    for (struct target *each = (cluster)->targets; \
         each < (cluster)->targets + (cluster)->target_count; each++)

#define FOR_EACH_PATH_OF(node, each) \
    for (struct path *each = STAILQ_FIRST(&(node)->paths); each; each = STAILQ_NEXT(each, link))

#define FOR_EACH_PATH(cluster, each) \
    FOR_EACH_TARGET(cluster, owner)  \
        FOR_EACH_PATH_OF(owner, each)
/* NOLINTEND(bugprone-macro-parentheses) */

/* host_list.c */

/* Returns false to end the list. */
typedef bool host_taker(void *context, const char *name);

/* Expands one item of a Slurm host list. Returns NULL, or a phrase as nid_range_visit() does. */
const char *host_list_visit(const char *text, host_taker *take, void *context);

/* targets.c */

int targets_read(struct cluster *cluster, const struct arguments *arguments);
void targets_free(struct cluster *cluster);

/* pings.c */

/* At most `window` pings are in flight, but one that is older than `patience` does not count. */
struct pace {
    unsigned window;
    nanos patience;
};

/* It may queue more paths. `ping` is NULL unless the path's status is 0. */
typedef int ping_taker(struct cluster *cluster, struct path *path, const struct ping *ping,
                       nanos round_trip);

void ping_later(struct cluster *cluster, struct path *path, enum path_step step);

/* Returns when the queue is empty and every ping has ended. */
int pings_run(struct cluster *cluster, struct pace pace, ping_taker *take);

/* rails.c */

/* Finds each node's paths, and tries them. */
int rails_try(struct cluster *cluster);

/* bandwidth.c. `budget` is the time for all paths. */
int bandwidth_measure(struct cluster *cluster, nanos budget);

/* latency.c */
int latency_measure(struct cluster *cluster);

/* summary.c */

/* The paths on one network. Those that work give the figures, which are otherwise 0. */
struct net_summary {
    net_id net;
    size_t paths;
    size_t failed;
    double median_us;
    double most_us;
    double median_mib;
    double least_mib;
};

struct summary {
    struct net_summary *nets; /* free() it */
    size_t count;
};

int summarize(const struct cluster *cluster, struct summary *summary);
bool has_high_latency(const struct summary *summary, const struct path *path);
bool has_low_bandwidth(const struct summary *summary, const struct path *path);

/* diagnose.c, which does no I/O. */

extern const struct cause cause_unknown_host;
extern const struct cause cause_other_node;
extern const struct cause cause_no_rail;
extern const struct cause cause_local_down;
extern const struct cause cause_local_missing;
extern const struct cause cause_fewer_rails;

/* Gives a cause to each path that has failed or is slow. */
void diagnose(struct cluster *cluster, const struct summary *summary);

/* How many NIDs a node has on a network; NULL is this node. */
unsigned rail_count(const struct cluster *cluster, const struct target *target, net_id net);

/* The most common such number among this node and those that are its neighbours. */
unsigned usual_rail_count(const struct cluster *cluster, net_id net);

/* report.c. docs/check.md describes the tree. NULL without memory. */
#define THIS_NODE "(this)"
json_t *report_cluster(const struct cluster *cluster, const struct summary *summary,
                       bool is_strict);

/* print.c */
int print_report(const json_t *report, bool is_verbose);

static inline bool cluster_has_net(const struct cluster *cluster, net_id net)
{
    return !cluster->only_net || cluster->only_net == net;
}

static inline bool target_is_neighbour(const struct target *target)
{
    return target->state == TARGET_ANSWERED && !STAILQ_FIRST(&target->paths)->is_routed;
}
