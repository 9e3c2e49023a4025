/*
 * Which paths to a peer are the best. A shared network beats a route. Among direct paths health
 * comes first, then priority, in which EFA beats TCP unless a rule says otherwise, and then whether
 * the two ends lie on one rail.
 */
#include "lnet/peer.h"

#include <errno.h>

/* Below every rule's. */
#define NO_PRIORITY (UINT64_C(1) << 32)

/* Lower is better, field by field. */
struct rank {
    unsigned damage;
    uint64_t priority;
    uint64_t distance;
};

struct search {
    const struct lnet_node *node;
    struct lnet_demands demands;
    bool ignores_health;
    uint64_t efa_priority; /* of the best EFA path, working or not; UINT64_MAX if there is none */
    struct rank best;
    struct lnet_selection *selection;
};

static int compare(const struct rank *a, const struct rank *b)
{
    if (a->damage != b->damage)
        return a->damage < b->damage ? -1 : 1;
    if (a->priority != b->priority)
        return a->priority < b->priority ? -1 : 1;
    return (a->distance > b->distance) - (a->distance < b->distance);
}

static bool has_failed_on(const struct lnet_message *failed, const struct lnet_path *path)
{
    return failed && path->port == failed->port && nid_equal(&path->hop, &failed->hop);
}

static bool may_leave_by(const struct search *search, const struct lnet_ni *ni)
{
    return !search->demands.source || search->demands.source == ni;
}

static void consider(struct search *search, struct rank rank, struct lnet_path path)
{
    struct lnet_selection *selection = search->selection;
    int order = selection->count ? compare(&rank, &search->best) : -1;

    if (has_failed_on(search->demands.failed, &path))
        return;
    if (order < 0) {
        selection->count = 0;
        search->best = rank;
    }
    if (order <= 0 && selection->count < LNET_PATHS_MAX)
        selection->path[selection->count++] = path;
}

static bool allows(const struct nid_pattern *pattern, const struct nid *nid)
{
    return !nid_pattern_is_set(pattern) || nid_pattern_matches(pattern, nid);
}

/* As in the kernel, the first rule that matches an end counts. The better end then decides. */
static uint64_t priority_of(const struct lnet_node *node, const struct nid *local,
                            const struct nid *remote)
{
    const struct lnet_rule *rule;
    uint64_t priority = NO_PRIORITY;
    bool matched[2][2] = {0};

    cds_list_for_each_entry(rule, &node->peers->rules, node) {
        bool *kind_matched =
            &matched[nid_pattern_is_set(&rule->source)][nid_pattern_is_set(&rule->destination)];

        if (!*kind_matched && allows(&rule->source, local) && allows(&rule->destination, remote)) {
            *kind_matched = true;
            priority = MIN(priority, rule->priority);
        }
    }
    return 2 * priority + (remote->type != NET_TYPE_EFA);
}

/* One of several interfaces on a network. */
struct place {
    unsigned index;
    unsigned count;
};

static struct place place_in_peer(const struct lnet_peer_ni *peer_ni)
{
    const struct lnet_peer_ni *other;
    struct place place = {0};

    cds_list_for_each_entry(other, &peer_ni->peer->nis, peer_node) {
        if (other == peer_ni)
            place.index = place.count;
        place.count += nid_net(&other->entry.nid) == nid_net(&peer_ni->entry.nid);
    }
    return place;
}

/* The nth interface pairs with the nth, so 32 at each end make 32 connections and not 1,024. */
static bool share_a_rail(struct place local, struct place remote)
{
    unsigned fewer = MAX(MIN(local.count, remote.count), 1);

    return local.index % fewer == remote.index % fewer;
}

/*
 * A path across rails is seldom tried, so it is taken to be only just better than the worst path
 * with which it shares an end. It is then used when the rails are cut at different ends.
 */
static unsigned health_across_rails(const struct lnet_ni *ni, const struct lnet_peer_ni *peer_ni)
{
    const struct lnet_peer_ni *other;
    const struct lnet_ailment *ailment;
    unsigned health = lnet_health_of(ni, peer_ni);

    cds_list_for_each_entry(other, &peer_ni->peer->nis, peer_node) {
        cds_list_for_each_entry(ailment, &other->ailments, peer_ni_node) {
            if (other == peer_ni || ailment->ni == ni)
                health = MIN(health, ailment->health + 1);
        }
    }
    return health;
}

static void consider_pair(struct search *search, struct lnet_ni *ni,
                          const struct lnet_peer_ni *peer_ni, bool on_one_rail)
{
    const struct nid *nid = lnet_peer_ni_nid(peer_ni);
    struct rank rank = {.priority = priority_of(search->node, &ni->nid, nid)};
    struct lnet_path path = lnet_path_make(ni, nid, nid);

    path.is_fallback = nid->type == NET_TYPE_TCP && search->efa_priority < rank.priority;
    if (!lnet_ni_is_up(ni) || (path.is_fallback && !search->node->settings.tcp_fallback)) {
        search->selection->why_none = -ENETDOWN;
        return;
    }
    if (!search->ignores_health) {
        unsigned health =
            on_one_rail ? lnet_health_of(ni, peer_ni) : health_across_rails(ni, peer_ni);

        rank.damage = peer_ni->reported_down ? LNET_HEALTH_MAX + 1 : LNET_HEALTH_MAX - health;
        rank.distance = !on_one_rail;
    }
    consider(search, rank, path);
}

static void search_direct(struct search *search, const struct lnet_peer_ni *peer_ni)
{
    const struct lnet_node *node = search->node;
    struct lnet_ni *neighbours[LNET_NIS_MAX];
    struct place remote = place_in_peer(peer_ni);
    struct place local = {0};

    for (unsigned i = 1; i < lnet_node_ni_count(node); i++) {
        if (lnet_ni_reaches(node->nis[i], lnet_peer_ni_nid(peer_ni)))
            neighbours[local.count++] = node->nis[i];
    }
    for (; local.index < local.count; local.index++) {
        struct lnet_ni *ni = neighbours[local.index];

        if (may_leave_by(search, ni))
            consider_pair(search, ni, peer_ni, share_a_rail(local, remote));
    }
}

static struct lnet_ni *ni_towards(const struct search *search, const struct nid *gateway)
{
    for (unsigned i = 1; i < lnet_node_ni_count(search->node); i++) {
        struct lnet_ni *ni = search->node->nis[i];

        if (lnet_ni_reaches(ni, gateway) && lnet_ni_is_up(ni) && may_leave_by(search, ni))
            return ni;
    }
    return NULL;
}

static void search_routes(struct search *search, const struct lnet_peer_ni *peer_ni)
{
    const struct nid *nid = lnet_peer_ni_nid(peer_ni);
    const struct lnet_route *route;

    cds_list_for_each_entry(route, &search->node->peers->routes, node) {
        if (route->net != nid_net(nid))
            continue;
        struct lnet_ni *ni = ni_towards(search, &route->gateway);
        struct rank rank = {
            .damage = peer_ni->reported_down,
            .priority = route->priority,
            .distance = (uint64_t)MAX(route->hops, 1),
        };

        if (ni && route->alive)
            consider(search, rank, lnet_path_make(ni, nid, &route->gateway));
        else
            search->selection->why_none = -EHOSTUNREACH;
    }
}

static struct search begin_search(const struct lnet_node *node, struct lnet_demands demands,
                                  struct lnet_selection *selection)
{
    selection->count = 0;
    selection->why_none = -ENETUNREACH;
    return (struct search){
        .node = node, .demands = demands, .efa_priority = UINT64_MAX, .selection = selection};
}

/* A peer that does not know our interfaces for one node must always see the same one. */
static void keep_one_source(struct lnet_selection *selection)
{
    uint32_t kept = MIN(selection->count, 1);

    for (uint32_t i = 1; i < selection->count; i++) {
        if (selection->path[i].port->ni == selection->path[0].port->ni)
            selection->path[kept++] = selection->path[i];
    }
    selection->count = kept;
}

void lnet_select_to_nid(const struct lnet_node *node, const struct lnet_peer_ni *peer_ni,
                        struct lnet_demands demands, struct lnet_selection *selection)
{
    const struct lnet_peer *peer = peer_ni->peer;
    const struct nid *nid = lnet_peer_ni_nid(peer_ni);
    struct search search = begin_search(node, demands, selection);
    struct lnet_ni *own = lnet_node_find_ni(node, nid);

    if (own) {
        /* EFA reaches itself through the device; the others have no need to. */
        consider(&search, (struct rank){0},
                 lnet_path_make(nid->type == NET_TYPE_EFA ? own : node->nis[0], nid, nid));
        return;
    }
    search.ignores_health = peer->settled && !peer->multi_rail;
    /* Such a peer would take another of our interfaces for another node. */
    if (search.ignores_health && demands.failed && lnet_ni_is_up(demands.failed->port->ni))
        search.demands.source = demands.failed->port->ni;
    search_direct(&search, peer_ni);
    if (selection->count == 0)
        search_routes(&search, peer_ni);
    keep_one_source(selection);
}

static uint64_t best_efa_priority(const struct lnet_node *node, const struct nid *remote)
{
    uint64_t best = UINT64_MAX;

    if (remote->type != NET_TYPE_EFA)
        return best;
    /* A device that is missing has no address yet, but the rules for its network hold. */
    const struct nid missing = nid_make(nid_net(remote), (uint8_t[4]){0}, 4);

    for (unsigned i = 0; i < node->peers->expected_net_count; i++) {
        if (node->peers->expected_nets[i] == nid_net(remote))
            best = priority_of(node, &missing, remote);
    }
    for (unsigned i = 1; i < lnet_node_ni_count(node); i++) {
        if (lnet_ni_reaches(node->nis[i], remote))
            best = MIN(best, priority_of(node, &node->nis[i]->nid, remote));
    }
    return best;
}

void lnet_select_to_node(const struct lnet_node *node, const struct lnet_peer *peer,
                         struct lnet_demands demands, struct lnet_selection *selection)
{
    const struct lnet_peer_ni *peer_ni;

    if (!peer->multi_rail) {
        lnet_select_to_nid(node, cds_list_first_entry(&peer->nis, struct lnet_peer_ni, peer_node),
                           demands, selection);
        return;
    }
    struct search search = begin_search(node, demands, selection);

    cds_list_for_each_entry(peer_ni, &peer->nis, peer_node)
        search.efa_priority =
            MIN(search.efa_priority, best_efa_priority(node, &peer_ni->entry.nid));
    cds_list_for_each_entry(peer_ni, &peer->nis, peer_node)
        search_direct(&search, peer_ni);
    if (selection->count == 0) {
        cds_list_for_each_entry(peer_ni, &peer->nis, peer_node)
            search_routes(&search, peer_ni);
    }
    if (!peer->takes_pushes && !peer->configured)
        keep_one_source(selection);
}
