#include "control/cluster.h"

#include "lnet/peer/peer.h"

#include <errno.h>
#include <stdlib.h>

static int change_routes(struct lnet_node *node, const struct config *from, const struct config *to,
                         struct error *error)
{
    size_t count = to->route_count;

    if (from->route_count == count &&
        (!count || memcmp(from->routes, to->routes, count * sizeof *to->routes) == 0))
        return 0;

    struct lnet_route *routes = calloc(count + 1, sizeof *routes);
    if (!routes)
        return FAIL(error, -ENOMEM, "out of memory for the routes");
    for (size_t i = 0; i < count; i++) {
        const struct config_route *given = &to->routes[i];

        routes[i] = (struct lnet_route){
            .net = given->net,
            .gateway = given->gateway,
            .hops = given->hops,
            .priority = given->priority,
        };
    }
    int status = lnet_routes_set(node, routes, count, error);
    free(routes);
    return status;
}

static bool has_same_rules(const struct config *a, const struct config *b)
{
    if (a->udsp_count != b->udsp_count)
        return false;
    for (size_t i = 0; i < a->udsp_count; i++) {
        if (strcmp(a->udsps[i].source.text, b->udsps[i].source.text) != 0 ||
            strcmp(a->udsps[i].destination.text, b->udsps[i].destination.text) != 0 ||
            a->udsps[i].priority != b->udsps[i].priority)
            return false;
    }
    return true;
}

static int change_rules(struct lnet_node *node, const struct config *from, const struct config *to,
                        struct error *error)
{
    if (has_same_rules(from, to))
        return 0;

    struct lnet_udsp *rules = calloc(to->udsp_count + 1, sizeof *rules);
    if (!rules)
        return FAIL(error, -ENOMEM, "out of memory for the udsp rules");
    for (size_t i = 0; i < to->udsp_count; i++) {
        rules[i].source = to->udsps[i].source;
        rules[i].destination = to->udsps[i].destination;
        rules[i].priority = to->udsps[i].priority;
    }
    int status = lnet_udsps_set(node, rules, to->udsp_count, error);
    free(rules);
    return status;
}

/* One file often lists the whole cluster. */
static bool is_this_node(const struct lnet_node *node, const struct config_peer *given)
{
    for (size_t i = 0; i < given->nid_count; i++)
        if (lnet_node_find_ni(node, &given->nids[i]))
            return true;
    return false;
}

static bool is_as_given(const struct lnet_node *node, const struct config_peer *given)
{
    const struct lnet_peer_ni *peer_ni = lnet_peer_ni_find(node, &given->nids[0]);
    const struct lnet_peer *peer = peer_ni ? peer_ni->peer : NULL;
    size_t count = 0;

    if (!peer || !peer->configured || peer->multi_rail != given->multi_rail)
        return false;
    cds_list_for_each_entry(peer_ni, &peer->nis, peer_node) {
        if (count == given->nid_count ||
            !nid_equal(lnet_peer_ni_nid(peer_ni), &given->nids[count++]))
            return false;
    }
    return count == given->nid_count;
}

static int remove_unlisted_peers(struct lnet_node *node, const struct config *config,
                                 struct error *error)
{
    struct nid *primaries = calloc(config->peer_count + 1, sizeof *primaries);
    size_t count = 0;
    struct lnet_peer *peer;
    struct lnet_peer *next;

    if (!primaries)
        return FAIL(error, -ENOMEM, "out of memory for the peers");
    for (size_t i = 0; i < config->peer_count; i++)
        if (!is_this_node(node, &config->peers[i]))
            primaries[count++] = config->peers[i].nids[0];
    qsort(primaries, count, sizeof *primaries, nid_compare);
    cds_list_for_each_entry_safe(peer, next, &node->peers->all, node) {
        if (peer->configured &&
            !bsearch(&peer->primary, primaries, count, sizeof *primaries, nid_compare))
            lnet_peer_remove(node, peer);
    }
    free(primaries);
    return 0;
}

static int change_peer(struct lnet_node *node, const struct config_peer *given, struct error *error)
{
    if (!is_as_given(node, given)) {
        int status =
            lnet_peer_configure(node, given->nids, given->nid_count, given->multi_rail, error);

        if (status)
            return status;
        if (!is_as_given(node, given))
            return FAIL(error, -ENOSPC, "the node has no room for all the NIDs of the peer %s",
                        nid_text(&given->nids[0]).text);
    }
    lnet_peer_ni_find(node, &given->nids[0])->peer->locked = given->locked;
    return 0;
}

/* Compares with the node's own table, which is right even after a change that stopped halfway. */
static int change_peers(struct lnet_node *node, const struct config *config, struct error *error)
{
    int status = remove_unlisted_peers(node, config, error);

    for (size_t i = 0; i < config->peer_count && status == 0; i++) {
        const struct config_peer *given = &config->peers[i];

        if (!is_this_node(node, given))
            status = change_peer(node, given, error);
    }
    return status;
}

int cluster_change(struct lnet_node *node, const struct config *from, const struct config *to,
                   struct error *error)
{
    int status = change_routes(node, from, to, error);

    if (status == 0)
        status = change_rules(node, from, to, error);
    return status ? status : change_peers(node, to, error);
}
