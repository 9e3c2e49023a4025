/*
 * Which paths to a peer are the best. A shared network beats a route. Among direct paths health
 * comes first, then priority, then the rank of the LND, and then whether the two ends lie on one
 * rail.
 */
#include "lnet/msg/send.h"
#include "lnet/peer/peer.h"
#include "lnet/peer/rail.h"
#include "lnet/peer/search.h"

#include <errno.h>

static int compare(const struct path_cost *a, const struct path_cost *b)
{
    if (a->penalty != b->penalty)
        return a->penalty < b->penalty ? -1 : 1;
    if (a->priority != b->priority)
        return a->priority < b->priority ? -1 : 1;
    if (a->lnd != b->lnd)
        return a->lnd < b->lnd ? -1 : 1;
    if (a->distance != b->distance)
        return a->distance < b->distance ? -1 : 1;
    if (a->gateway_penalty != b->gateway_penalty)
        return a->gateway_penalty < b->gateway_penalty ? -1 : 1;
    return (int)a->gateway_distance - (int)b->gateway_distance;
}

static bool has_failed_on(const struct lnet_message *failed, const struct lnet_path *path)
{
    return failed && path->queue == failed->queue && nid_equal(&path->hop, &failed->hop);
}

static bool may_leave_by(const struct search *search, const struct lnet_ni *ni)
{
    return (!search->constraints.source || search->constraints.source == ni) &&
           lnet_ni_carries(ni, search->constraints.dmabuf);
}

static struct lnet_candidate candidate_for(const struct lnet_ni *ni, const struct nid *destination)
{
    return (struct lnet_candidate){
        .ni = ni, .destination = destination, .health = -1, .priority = -1};
}

static void report_candidate(const struct search *search, struct lnet_candidate candidate,
                             enum lnet_path_result result)
{
    candidate.result = result;
    if (search->observe)
        search->observe(search, candidate, NULL, NULL);
}

static void refuse(struct search *search, struct lnet_candidate candidate,
                   enum lnet_path_result result)
{
    search->selection->why_none = candidate.route ? -EHOSTUNREACH : -ENETDOWN;
    report_candidate(search, candidate, result);
}

static void consider(struct search *search, struct lnet_candidate candidate, struct path_cost cost,
                     struct lnet_path path)
{
    struct lnet_selection *selection = search->selection;
    int order = selection->count ? compare(&cost, &search->best) : -1;

    if (has_failed_on(search->constraints.failed, &path))
        return;
    if (search->observe)
        search->observe(search, candidate, &cost, &path);
    if (order < 0) {
        selection->count = 0;
        search->best = cost;
        selection->health =
            LNET_HEALTH_MAX -
            MIN(candidate.route ? cost.gateway_penalty : cost.penalty, LNET_HEALTH_MAX);
    }
    if (order <= 0 && selection->count < LNET_PATHS_MAX)
        selection->path[selection->count++] = path;
}

/*
 * A path across rails is seldom tried, so it is taken to be only just better than the worst path
 * with which it shares an end. It is then used when the rails are cut at different ends.
 */
static unsigned health_across_rails(const struct lnet_ni *ni, const struct lnet_peer_ni *peer_ni)
{
    const struct lnet_peer_ni *other;
    const struct lnet_path_health *path;
    unsigned health = lnet_health_of(ni, peer_ni);

    cds_list_for_each_entry(other, &peer_ni->peer->nis, peer_node) {
        cds_list_for_each_entry(path, &other->unhealthy_paths, peer_ni_node) {
            if (other == peer_ni || path->ni == ni)
                health =
                    MIN(health, path->health + (path->inferred ? 0 : LNET_HEALTH_ACROSS_RAILS));
        }
    }
    return health;
}

static unsigned penalty_of(const struct lnet_ni *ni, const struct lnet_peer_ni *peer_ni,
                           bool on_one_rail)
{
    if (peer_ni->reported_down)
        return LNET_HEALTH_MAX + 1;
    unsigned health = on_one_rail ? lnet_health_of(ni, peer_ni) : health_across_rails(ni, peer_ni);

    return LNET_HEALTH_MAX - MIN(health, ni->health);
}

static void consider_pair(struct search *search, struct lnet_ni *ni,
                          const struct lnet_peer_ni *peer_ni, bool on_one_rail)
{
    const struct nid *nid = lnet_peer_ni_nid(peer_ni);
    struct path_cost cost = {
        .priority = lnet_udsps_priority(search->node, &ni->nid, nid),
        .lnd = -(int)ni->lnd->rank,
    };
    struct lnet_path path = lnet_path_make(ni, nid, nid);
    struct lnet_candidate candidate = candidate_for(ni, nid);

    path.is_fallback = ni->lnd->fallback_key && search->preferred_priority <= cost.priority;
    candidate.is_fallback = path.is_fallback;
    if (cost.priority != LNET_NO_PRIORITY)
        candidate.priority = (int64_t)cost.priority;
    if (!lnet_ni_is_up(ni)) {
        refuse(search, candidate, LNET_PATH_INTERFACE_DOWN);
        return;
    }
    if (path.is_fallback && !search->node->settings.fallback) {
        refuse(search, candidate, LNET_PATH_FALLBACK_FORBIDDEN);
        return;
    }
    if (!search->ignores_health) {
        cost.penalty = penalty_of(ni, peer_ni, on_one_rail);
        cost.distance = !on_one_rail;
        candidate.health = (int)(LNET_HEALTH_MAX - MIN(cost.penalty, LNET_HEALTH_MAX));
    }
    consider(search, candidate, cost, path);
}

bool lnet_select_has_network(const struct lnet_node *node, const struct nid *nid)
{
    return lnet_first_ni_reaching(node, nid) || nid_equal(nid, &nid_loopback) ||
           lnet_routes_lead_to(node, nid_net(nid));
}

static void search_direct(struct search *search, const struct lnet_peer_ni *peer_ni)
{
    struct rail_index remote = lnet_rail_index_of(peer_ni);
    struct local_nis local;

    lnet_rail_find_local_nis(search->node, lnet_peer_ni_nid(peer_ni), &local);
    if (search->observe && !lnet_select_has_network(search->node, &peer_ni->entry.nid))
        report_candidate(search, candidate_for(NULL, &peer_ni->entry.nid), LNET_PATH_NO_NETWORK);
    for (; local.rail.index < local.rail.count; local.rail.index++) {
        struct lnet_ni *ni = local.nis[local.rail.index];

        if (may_leave_by(search, ni))
            consider_pair(search, ni, peer_ni, lnet_rail_is_shared(local.rail, remote));
    }
}

static void note_preferred(struct search *search, const struct lnet_lnd *lnd,
                           const struct nid *local, const struct nid *remote)
{
    if (lnd->rank == LND_RANK_LOW)
        return;
    uint64_t priority = lnet_udsps_priority(search->node, local, remote);

    if (priority < search->preferred_priority) {
        search->preferred_priority = priority;
        search->selection->preferred = lnd;
    }
}

/* Finds the best path to the NID that a fall-back would stand in for, whether it works or not. */
static void find_preferred(struct search *search, const struct nid *remote)
{
    const struct lnet_node *node = search->node;
    /* A device that is missing has no address yet, but the UDSPs for its network hold. */
    const struct nid missing = nid_make(nid_net(remote), (uint8_t[4]){0}, 4);

    for (unsigned i = 0; i < node->peers->expected_net_count; i++) {
        if (node->peers->expected_nets[i].net == nid_net(remote))
            note_preferred(search, node->peers->expected_nets[i].lnd, &missing, remote);
    }
    for (unsigned i = 1; i < lnet_node_ni_count(node); i++) {
        if (lnet_ni_reaches(node->nis[i], remote))
            note_preferred(search, node->nis[i]->lnd, &node->nis[i]->nid, remote);
    }
}

static void consider_route(struct search *search, const struct lnet_peer_ni *destination,
                           const struct lnet_route *route, struct lnet_ni *ni,
                           const struct lnet_peer_ni *hop, bool on_one_rail)
{
    const struct nid *nid = lnet_peer_ni_nid(destination);
    struct lnet_candidate candidate = candidate_for(ni, nid);
    struct path_cost cost = {
        .penalty = destination->reported_down,
        .priority = route->priority,
        .distance = (uint64_t)MAX(route->hops, 1),
    };

    candidate.route = route;
    candidate.priority = route->priority;
    if (!ni || !route->alive) {
        refuse(search, candidate, ni ? LNET_PATH_ROUTE_DOWN : LNET_PATH_NO_GATEWAY);
        return;
    }
    const struct nid *next = lnet_peer_ni_nid(hop);
    bool leaves_net = !nid_same_net(next, &route->gateway);
    /* A gateway refuses a message that comes to one of its NIDs for another. */
    bool is_for_gateway = hop->peer == destination->peer;
    struct lnet_path path = lnet_path_make(ni, is_for_gateway ? next : nid, next);

    path.is_fallback = leaves_net && ni->lnd->fallback_key && search->selection->preferred;
    candidate.is_fallback = path.is_fallback;
    if (path.is_fallback && !search->node->settings.fallback) {
        refuse(search, candidate, LNET_PATH_FALLBACK_FORBIDDEN);
        return;
    }
    if (hop->peer->takes_pushes) {
        cost.gateway_penalty = penalty_of(ni, hop, on_one_rail);
        cost.gateway_distance = 2 * leaves_net + !on_one_rail;
        candidate.health = (int)(LNET_HEALTH_MAX - MIN(cost.gateway_penalty, LNET_HEALTH_MAX));
    }
    /* The last router may hand a request to another NID, which only discovery tells us of. */
    if (!is_for_gateway)
        path.responder_mark =
            destination->peer->discovered || destination->peer->configured
                ? lnet_responder_mark(search->node, &destination->peer->primary, true)
                : LNET_ANY_ROUTED_RESPONDER;
    consider(search, candidate, cost, path);
}

/* Returns whether any NI reaches that NI of the gateway. */
static bool search_gateway_ni(struct search *search, const struct lnet_peer_ni *destination,
                              const struct lnet_route *route, const struct lnet_peer_ni *hop)
{
    struct rail_index remote = lnet_rail_index_of(hop);
    struct local_nis local;
    bool found = false;

    lnet_rail_find_local_nis(search->node, lnet_peer_ni_nid(hop), &local);
    for (; local.rail.index < local.rail.count && (!found || hop->peer->takes_pushes);
         local.rail.index++) {
        struct lnet_ni *ni = local.nis[local.rail.index];
        if (!lnet_ni_is_up(ni) || !may_leave_by(search, ni))
            continue;
        found = true;
        consider_route(search, destination, route, ni, hop,
                       lnet_rail_is_shared(local.rail, remote));
    }
    return found;
}

/*
 * The gateway's NIs on other networks than the route's serve only if they are healthier, since the
 * far end may have no route back to those networks.
 */
static void search_routes(struct search *search, const struct lnet_peer_ni *destination)
{
    const struct lnet_route *route;

    cds_list_for_each_entry(route, &search->node->peers->routes, node) {
        if (route->net != nid_net(lnet_peer_ni_nid(destination)))
            continue;
        const struct lnet_peer_ni *gateway = lnet_peer_ni_find(search->node, &route->gateway);
        const struct lnet_peer_ni *hop;
        bool found = false;

        find_preferred(search, &route->gateway);
        cds_list_for_each_entry(hop, &gateway->peer->nis, peer_node) {
            if (hop == gateway || hop->peer->takes_pushes)
                found |= search_gateway_ni(search, destination, route, hop);
        }
        if (!found)
            consider_route(search, destination, route, NULL, NULL, false);
    }
}

struct search lnet_search_begin(const struct lnet_node *node,
                                struct lnet_path_constraints constraints,
                                struct lnet_selection *selection)
{
    selection->count = 0;
    selection->why_none = constraints.dmabuf ? -EOPNOTSUPP : -ENETUNREACH;
    selection->other_sources = 0;
    selection->preferred = NULL;
    return (struct search){.node = node,
                           .constraints = constraints,
                           .preferred_priority = UINT64_MAX,
                           .selection = selection};
}

/* A peer that does not know our interfaces for one node must always see the same one. */
static void keep_one_source(struct search *search)
{
    struct lnet_selection *selection = search->selection;
    uint32_t kept = MIN(selection->count, 1);

    search->has_one_source = true;
    for (uint32_t i = 1; i < selection->count; i++) {
        struct lnet_path path = selection->path[i];

        if (path.queue->ni == selection->path[0].queue->ni) {
            selection->path[i] = selection->path[kept];
            selection->path[kept++] = path;
        }
    }
    selection->other_sources = selection->count - kept;
    selection->count = kept;
}

/* Call it after the direct paths. An explanation lists the routes even if none is needed. */
static bool needs_routes(struct search *search)
{
    search->routed = search->selection->count == 0;
    return search->routed || search->observe;
}

static void search_to_nid(struct search *search, const struct lnet_peer_ni *peer_ni)
{
    const struct lnet_peer *peer = peer_ni->peer;
    const struct lnet_message *failed = search->constraints.failed;
    const struct nid *nid = lnet_peer_ni_nid(peer_ni);
    struct lnet_ni *own = lnet_node_find_ni(search->node, nid);

    if (own) {
        struct lnet_ni *ni = own->lnd->loops_back ? own : search->node->nis[0];

        if (lnet_ni_carries(ni, search->constraints.dmabuf))
            consider(search, candidate_for(ni, nid), (struct path_cost){0},
                     lnet_path_make(ni, nid, nid));
        return;
    }
    search->ignores_health = peer->discovery_done && !peer->multi_rail;
    /* Such a peer would take another of our interfaces for another node. */
    if (search->ignores_health && failed && lnet_ni_is_up(failed->queue->ni))
        search->constraints.source = failed->queue->ni;
    search_direct(search, peer_ni);
    if (needs_routes(search))
        search_routes(search, peer_ni);
    keep_one_source(search);
}

void lnet_select_to_nid(const struct lnet_node *node, const struct lnet_peer_ni *peer_ni,
                        struct lnet_path_constraints constraints, struct lnet_selection *selection)
{
    struct search search = lnet_search_begin(node, constraints, selection);

    search_to_nid(&search, peer_ni);
}

static void search_to_first_nid(struct search *search, const struct lnet_peer *peer)
{
    const struct lnet_peer_ni *peer_ni;

    cds_list_for_each_entry(peer_ni, &peer->nis, peer_node) {
        if (&peer_ni->peer_node == peer->nis.next)
            search_to_nid(search, peer_ni);
        else
            report_candidate(search, candidate_for(NULL, &peer_ni->entry.nid),
                             LNET_PATH_NOT_MULTI_RAIL);
    }
}

static void search_to_node(struct search *search, const struct lnet_peer *peer)
{
    const struct lnet_peer_ni *peer_ni;

    if (!peer->multi_rail) {
        search_to_first_nid(search, peer);
        return;
    }
    cds_list_for_each_entry(peer_ni, &peer->nis, peer_node)
        find_preferred(search, &peer_ni->entry.nid);
    cds_list_for_each_entry(peer_ni, &peer->nis, peer_node)
        search_direct(search, peer_ni);
    if (needs_routes(search)) {
        cds_list_for_each_entry(peer_ni, &peer->nis, peer_node)
            search_routes(search, peer_ni);
    }
    if (!peer->takes_pushes && !peer->configured)
        keep_one_source(search);
}

void lnet_select_to_node(const struct lnet_node *node, const struct lnet_peer *peer,
                         struct lnet_path_constraints constraints, struct lnet_selection *selection)
{
    struct search search = lnet_search_begin(node, constraints, selection);

    search_to_node(&search, peer);
}

bool lnet_select_knows_nids(const struct lnet_peer *peer)
{
    return peer->discovery_done || peer->discovered || peer->configured;
}

void lnet_search_for_message(struct search *search, const struct lnet_peer_ni *named)
{
    if (lnet_select_knows_nids(named->peer))
        search_to_node(search, named->peer);
    else
        search_to_nid(search, named);
}
