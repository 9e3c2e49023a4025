/* `peer path`. */
#include "control/show/show.h"
#include "lnet/lnd_list.h"
#include "lnet/peer/peer.h"

static const struct {
    const char *name;
    const char *meaning;
} results[LNET_PATH_RESULTS] = {
    [LNET_PATH_TAKEN] = {"taken", "no other path is better"},
    [LNET_PATH_NO_NETWORK] = {"no-network", "no local interface reaches that NID, and no route"},
    [LNET_PATH_NOT_MULTI_RAIL] = {"not-multi-rail",
                                  "the peer is not multi-rail, so only its first NID is used"},
    [LNET_PATH_INTERFACE_DOWN] = {"interface-down", "the local interface is down"},
    [LNET_PATH_FALLBACK_FORBIDDEN] = {"no-fallback", NULL},
    [LNET_PATH_PEER_DOWN] = {"peer-down", "the peer says that its interface is down"},
    [LNET_PATH_LESS_HEALTHY] = {"health", "it has failed or stalled, and another is healthier"},
    [LNET_PATH_LOWER_PRIORITY] = {"priority", "a udsp rule or a route's priority prefers another"},
    [LNET_PATH_ACROSS_RAILS] = {"rail", "the nth local interface pairs with the peer's nth"},
    [LNET_PATH_OTHER_SOURCE] = {"one-source",
                                "the peer does not know that our interfaces are one node"},
    [LNET_PATH_SURPLUS] = {"surplus", "there are too many equal paths to use them all"},
    [LNET_PATH_NOT_DIRECT] = {"direct-first", "a shared network comes before a route"},
    [LNET_PATH_NO_GATEWAY] = {"no-gateway", "no local interface that is up reaches the gateway"},
    [LNET_PATH_ROUTE_DOWN] = {"route-down", "the route is down; the daemon's log has the cause"},
    [LNET_PATH_MORE_HOPS] = {"hops", "another route has fewer hops"},
    [LNET_PATH_OTHER_NETWORK] = {"network", "the route names its gateway on another network"},
};

struct paths {
    json_t *taken;
    json_t *rejected;
};

static json_t *integer_if_known(int64_t value)
{
    return value < 0 ? NULL : json_integer(value);
}

static json_t *result_name(const struct lnet_candidate *candidate)
{
    if (candidate->result == LNET_PATH_LOWER_RANK)
        return json_sprintf("%s-first", lnd_name(candidate->preferred).text);
    return json_string(results[candidate->result].name);
}

static json_t *result_meaning(const struct lnet_candidate *candidate)
{
    if (!candidate->ni)
        return json_string(results[candidate->result].meaning);
    if (candidate->result == LNET_PATH_LOWER_RANK)
        return json_sprintf("%s comes before %s", candidate->preferred->title,
                            candidate->ni->lnd->title);
    if (candidate->result == LNET_PATH_FALLBACK_FORBIDDEN)
        return json_sprintf("'%s: false' forbids %s in place of %s",
                            candidate->ni->lnd->fallback_key, candidate->ni->lnd->title,
                            candidate->preferred->title);
    return json_string(results[candidate->result].meaning);
}

static void add_candidate(const struct lnet_candidate *candidate, void *context)
{
    const struct paths *paths = context;
    const struct lnet_route *route = candidate->route;

    json_array_append_new(
        candidate->result == LNET_PATH_TAKEN ? paths->taken : paths->rejected,
        json_pack("{s:o*, s:o, s:o*, s:o*, s:o*, s:o*, s:b, s:o, s:o}", "local nid",
                  candidate->ni ? json_nid(&candidate->ni->nid) : NULL, "peer nid",
                  json_nid(candidate->destination), "gateway",
                  route ? json_nid(&route->gateway) : NULL, "hop",
                  integer_if_known(route ? route->hops : -1), "health",
                  integer_if_known(candidate->health), "priority",
                  integer_if_known(candidate->priority), "fallback", candidate->is_fallback,
                  "verdict", result_name(candidate), "why", result_meaning(candidate)));
}

static const char *peer_state(const struct view *view, const struct lnet_peer *peer)
{
    if (lnet_node_find_ni(view->node, &view->nid))
        return "self";
    if (!peer)
        return "unknown";
    if (peer->configured)
        return "configured";
    return peer->discovered ? "discovered" : "undiscovered";
}

json_t *show_paths(const struct view *view)
{
    const struct lnet_peer_ni *peer_ni = lnet_peer_ni_find(view->node, &view->nid);
    const struct lnet_peer *peer = peer_ni ? peer_ni->peer : NULL;
    struct paths paths = {json_array(), json_array()};

    lnet_select_explain(view->node, &view->nid, add_candidate, &paths);
    return json_pack("{s:o, s:o, s:s, s:b, s:o, s:o}", "nid", json_nid(&view->nid), "primary nid",
                     json_nid(peer ? &peer->primary : &view->nid), "peer", peer_state(view, peer),
                     "Multi-Rail", peer && peer->multi_rail, "taken", paths.taken, "rejected",
                     paths.rejected);
}
