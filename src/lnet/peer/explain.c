/* Why each path is taken or not. A second search compares each with the first one's outcome. */
#include "lnet/peer/peer.h"
#include "lnet/peer/search.h"

struct explanation {
    struct search outcome;
    struct search again;
    lnet_candidate_visitor *visit;
    void *context;
};

static bool is_selected(const struct lnet_selection *selection, const struct lnet_path *path)
{
    for (uint32_t i = 0; i < selection->count; i++) {
        const struct lnet_path *other = &selection->path[i];

        if (other->queue == path->queue && nid_equal(&other->hop, &path->hop) &&
            nid_equal(&other->destination, &path->destination))
            return true;
    }
    return false;
}

/* Names the field of the cost by which the path has lost. */
static enum lnet_path_result result_of(const struct search *outcome, struct path_cost cost,
                                       const struct lnet_path *path, bool routed)
{
    const struct path_cost *best = &outcome->best;

    if (routed && !outcome->routed)
        return LNET_PATH_NOT_DIRECT;
    if (cost.penalty != best->penalty)
        return routed || cost.penalty > LNET_HEALTH_MAX ? LNET_PATH_PEER_DOWN
                                                        : LNET_PATH_LESS_HEALTHY;
    if (cost.priority != best->priority)
        return LNET_PATH_LOWER_PRIORITY;
    if (cost.lnd != best->lnd)
        return LNET_PATH_LOWER_RANK;
    if (cost.distance != best->distance)
        return routed ? LNET_PATH_MORE_HOPS : LNET_PATH_ACROSS_RAILS;
    if (cost.gateway_penalty != best->gateway_penalty)
        return LNET_PATH_LESS_HEALTHY;
    if (cost.gateway_distance != best->gateway_distance)
        return cost.gateway_distance / 2 == best->gateway_distance / 2 ? LNET_PATH_ACROSS_RAILS
                                                                       : LNET_PATH_OTHER_NETWORK;
    if (is_selected(outcome->selection, path))
        return LNET_PATH_TAKEN;
    return outcome->has_one_source && path->queue->ni != outcome->selection->path[0].queue->ni
               ? LNET_PATH_OTHER_SOURCE
               : LNET_PATH_SURPLUS;
}

static void observe(const struct search *search, struct lnet_candidate candidate,
                    const struct path_cost *cost, const struct lnet_path *path)
{
    const struct explanation *explanation = CONTAINER_OF(search, const struct explanation, again);
    const struct lnet_selection *taken = explanation->outcome.selection;

    if (path)
        candidate.result = result_of(&explanation->outcome, *cost, path, candidate.route);
    candidate.preferred =
        candidate.result == LNET_PATH_LOWER_RANK ? taken->path[0].queue->ni->lnd : taken->preferred;
    explanation->visit(&candidate, explanation->context);
}

static void explain(const struct lnet_node *node, const struct lnet_peer_ni *named,
                    lnet_candidate_visitor *visit, void *context)
{
    struct lnet_selection selections[2];
    struct explanation explanation = {
        .outcome = lnet_search_begin(node, (struct lnet_path_constraints){0}, &selections[0]),
        .again = lnet_search_begin(node, (struct lnet_path_constraints){0}, &selections[1]),
        .visit = visit,
        .context = context,
    };

    explanation.again.observe = observe;
    lnet_search_for_message(&explanation.outcome, named);
    lnet_search_for_message(&explanation.again, named);
}

void lnet_select_explain(const struct lnet_node *node, const struct nid *nid,
                         lnet_candidate_visitor *visit, void *context)
{
    const struct lnet_peer_ni *known = lnet_peer_ni_find(node, nid);
    /* What a first message would make, but in no table. */
    struct lnet_peer peer = {.primary = *nid, .discovery_done = !node->settings.discovery};
    struct lnet_peer_ni unknown = {.entry.nid = *nid, .peer = &peer};

    CDS_INIT_LIST_HEAD(&peer.nis);
    CDS_INIT_LIST_HEAD(&unknown.unhealthy_paths);
    cds_list_add(&unknown.peer_node, &peer.nis);
    explain(node, known ? known : &unknown, visit, context);
}
