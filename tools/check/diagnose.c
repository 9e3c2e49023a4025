/* Finds the likely cause of each fault, by what the other paths of its two ends have done. */
#include "check/cluster.h"

const struct cause cause_unknown_host = {
    "unknown-host",
    {"the name has no address", "correct the list, or add the host to DNS or /etc/hosts"},
};

const struct cause cause_other_node = {
    "other-node",
    {"another node answers at a NID that this node lists, so two nodes have that address",
     "ping that NID to see the other node, and give one of them a new address"},
};

const struct cause cause_no_rail = {
    "no-rail",
    {"the node lists no NID on a network that is checked", "run the doctor on that node"},
};

const struct cause cause_local_down = {
    "local-down",
    {"this node's interface has failed, or has lost its link or its address",
     "run 'efalnetctl doctor'; the daemon takes the interface back by itself once it works"},
};

const struct cause cause_local_missing = {
    "local-missing",
    {"an interface in this node's configuration could not be opened", "run 'efalnetctl doctor'"},
};

const struct cause cause_fewer_rails = {
    "fewer-rails",
    {"the node has fewer interfaces on that network than most, so a device may be missing",
     "run the doctor on that node, unless it is meant to differ"},
};

static const struct cause local_rail = {
    "local-rail",
    {"no node answers this local interface, but they answer others, so the fault is at this end",
     "compare its link, subnet, routes and security group with those of one that works"},
};

static const struct cause isolated = {
    "isolated",
    {"no node answers at all, so the fault is likely at this end",
     "run 'efalnetctl doctor NID', and see this node's link, firewall and security group"},
};

static const struct cause blocked = {
    "blocked",
    {"the node answers on another network, but on no rail of this one",
     "see that network's links, subnets and firewalls at both ends"},
};

static const struct cause slash_16 = {
    "slash-16",
    {"the node's small NID leads to an address that is not its own, as in another /16",
     "put both hosts in one /16, or use large NIDs on both ('nids: large')"},
};

static const struct cause route_down = {
    "route-down",
    {"every route to the node's network is down", "run 'efalnetctl doctor NID'"},
};

static const struct cause routed_silence = {
    "routed-silent",
    {"the route is up, so the node is down or lacks a return route", "run 'efalnetctl doctor NID'"},
};

static const struct cause loss = {
    "loss",
    {"the path answered at first, and then lost a ping",
     "see whether the node has restarted, and the error counters of both interfaces"},
};

static const struct cause no_bulk = {
    "no-bulk",
    {"pings pass but large reads fail, as when the MTUs along the path differ",
     "compare the MTU of both interfaces and the switches, and see the log of both nodes"},
};

static const struct cause slow_local = {
    "slow-local",
    {"most paths from this local interface are slow, so the fault is at this end",
     "see its link speed, its error counters and its NUMA node, and what else uses it"},
};

static const struct cause slow_node = {
    "slow-node",
    {"all paths to the node on that network are slow, so it is busy or further away",
     "see its load, and its placement group or switch"},
};

static const struct cause slow_rail = {
    "slow-rail",
    {"this path is slow, and the node's others are not",
     "see the link speed and the error counters of that interface, and what else uses it"},
};

/* Of the paths from one local interface to the nodes that have answered. */
struct tally {
    unsigned working;
    unsigned slow;
    unsigned silent_nodes;
    const struct target *last_silent;
};

struct evidence {
    const struct host_facts *host;
    const struct summary *summary;
    unsigned answered;
    unsigned host_down;
    struct tally locals[INTERFACES_MAX];
};

static bool is_slow(const struct evidence *evidence, const struct path *path)
{
    return has_high_latency(evidence->summary, path) || has_low_bandwidth(evidence->summary, path);
}

static bool has_answered(const struct path *path)
{
    return path->status == 0 || path->step > STEP_PING;
}

static void count_path(struct evidence *evidence, const struct path *path)
{
    struct tally *tally = &evidence->locals[path->local - evidence->host->interfaces];

    tally->working += has_answered(path);
    tally->slow += is_slow(evidence, path);
    if (!has_answered(path) && tally->last_silent != path->target) {
        tally->silent_nodes++;
        tally->last_silent = path->target;
    }
}

static bool network_works(const struct evidence *evidence, net_id net)
{
    for (unsigned i = 0; i < evidence->host->interface_count; i++) {
        if (evidence->host->interfaces[i].net == net && evidence->locals[i].working)
            return true;
    }
    return false;
}

static const struct tally *tally_of(const struct evidence *evidence, const struct path *path)
{
    return &evidence->locals[path->local - evidence->host->interfaces];
}

static struct finding at_node(const struct cause *cause)
{
    return (struct finding){cause, SCOPE_NODE};
}

static struct finding diagnose_silent_node(const struct evidence *evidence, const struct path *path)
{
    if (path->connect_status == NOT_TRIED)
        return at_node(&cause_silent);
    if (path->connect_status == 0)
        return at_node(cause_of_tcp_ping(path->status));
    const struct cause *cause = cause_of_connection(path->connect_status);

    if (cause == &cause_host_down && evidence->answered == 0 && evidence->host_down > 2)
        return (struct finding){&isolated, SCOPE_THIS_NODE};
    return at_node(cause);
}

static bool another_rail_answers(const struct path *path)
{
    FOR_EACH_PATH_OF(path->target, other) {
        if (has_answered(other) && nid_same_net(&other->remote, &path->remote))
            return true;
    }
    return false;
}

static struct finding diagnose_silent_rail(const struct evidence *evidence, const struct path *path)
{
    const struct tally *tally = tally_of(evidence, path);
    bool fails_with_all = tally->working == 0 && tally->silent_nodes > 1;

    if (path->breaks_slash_16)
        return at_node(&slash_16);
    if (path->connect_status == 0)
        return at_node(cause_of_tcp_ping(path->status));
    if (path->connect_status == -ECONNREFUSED)
        return at_node(cause_of_connection(path->connect_status));
    if (fails_with_all && network_works(evidence, path->local->net))
        return (struct finding){&local_rail, SCOPE_LOCAL_NID};
    if (another_rail_answers(path))
        return at_node(&cause_dead_rail);
    return (struct finding){interface_is_efa(path->local) ? &cause_security_group : &blocked,
                            fails_with_all ? SCOPE_THIS_NODE : SCOPE_NODE};
}

static struct finding diagnose_failure(const struct evidence *evidence, const struct path *path)
{
    static const struct cause *const of_step[] = {
        [STEP_READ] = &cause_no_read,
        [STEP_ROUTE_QUERY] = &cause_no_return_route,
        [STEP_LATENCY] = &loss,
        [STEP_BANDWIDTH] = &no_bulk,
    };

    if (!path->local)
        return (struct finding){&cause_no_network, SCOPE_THIS_NODE};
    if (path->status == -ENETDOWN)
        return (struct finding){&cause_local_down, SCOPE_LOCAL_NID};
    if (path->step > STEP_PING)
        return at_node(of_step[path->step]);
    if (path->is_listed_down)
        return at_node(&cause_peer_down);
    if (path->route_is_down)
        return (struct finding){&route_down, SCOPE_THIS_NODE};
    if (path->status == -EPROTO && path->local->nid.type == NET_TYPE_TCP)
        return at_node(cause_of_tcp_ping(path->status));
    if (!is_silence(path->status))
        return at_node(cause_of_error(path->status));
    if (path->is_routed)
        return at_node(&routed_silence);
    return path->step == STEP_CONTACT ? diagnose_silent_node(evidence, path)
                                      : diagnose_silent_rail(evidence, path);
}

static struct finding diagnose_slowness(const struct evidence *evidence, const struct path *path)
{
    const struct tally *tally = tally_of(evidence, path);

    if (evidence->answered > 1 && tally->slow > 1 && 2 * tally->slow > tally->working)
        return (struct finding){&slow_local, SCOPE_LOCAL_NID};
    FOR_EACH_PATH_OF(path->target, other) {
        if (other->status == 0 && nid_same_net(&other->remote, &path->remote) &&
            !is_slow(evidence, other))
            return at_node(&slow_rail);
    }
    return at_node(&slow_node);
}

void diagnose(struct cluster *cluster, const struct summary *summary)
{
    struct evidence evidence = {.host = &cluster->examination.host, .summary = summary};

    FOR_EACH_TARGET(cluster, target)
        evidence.answered += target->state == TARGET_ANSWERED;
    FOR_EACH_PATH(cluster, path) {
        if (path->local && path->target->state == TARGET_ANSWERED)
            count_path(&evidence, path);
        else if (path->connect_status < 0)
            evidence.host_down += cause_of_connection(path->connect_status) == &cause_host_down;
    }
    FOR_EACH_PATH(cluster, path) {
        if (path->status && !path->finding.cause)
            path->finding = diagnose_failure(&evidence, path);
        else if (is_slow(&evidence, path))
            path->finding = diagnose_slowness(&evidence, path);
    }
}

unsigned rail_count(const struct cluster *cluster, const struct target *target, net_id net)
{
    const struct host_facts *host = &cluster->examination.host;
    unsigned count = 0;

    if (target) {
        FOR_EACH_PATH_OF(target, path)
            count = nid_net(&path->remote) == net ? path->remote_count : count;
        return count;
    }
    for (unsigned i = 0; i < host->interface_count; i++)
        count += host->interfaces[i].net == net;
    return count;
}

unsigned usual_rail_count(const struct cluster *cluster, net_id net)
{
    unsigned nodes[MAX(PING_INTERFACES_MAX, INTERFACES_MAX) + 1] = {0};
    unsigned usual = 0;

    nodes[rail_count(cluster, NULL, net)]++;
    FOR_EACH_TARGET(cluster, target) {
        if (target_is_neighbour(target))
            nodes[rail_count(cluster, target, net)]++;
    }
    for (unsigned count = 0; count < ARRAY_LENGTH(nodes); count++)
        usual = nodes[count] >= nodes[usual] ? count : usual;
    return usual;
}
