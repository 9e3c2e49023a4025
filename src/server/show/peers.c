/* `peer show`, `route show` and `udsp show`. */
#include "lnet/peer.h"
#include "server/show/show.h"

static void show_credits(const struct view *view, const struct nid *nid, json_t *shown)
{
    size_t count;
    const struct lnet_link_record *links = lnet_census_links_to(&view->census, nid, &count);
    struct lnet_traffic traffic = {0};
    uint64_t credits = 0;
    uint64_t in_flight = 0;
    uint64_t most_in_flight = 0;
    uint64_t backlog = 0;

    for (size_t i = 0; i < count; i++) {
        lnet_traffic_add(&traffic, &links[i].traffic);
        credits += links[i].ni->tunables.peer_credits;
        in_flight += links[i].in_flight;
        most_in_flight += links[i].most_in_flight;
        backlog += links[i].backlog;
    }
    json_set_count(shown, "max_ni_tx_credits", credits);
    json_set_count(shown, "available_tx_credits", credits - in_flight);
    json_set_count(shown, "min_tx_credits", credits - most_in_flight);
    json_set_count(shown, "tx_q_num_of_buf", backlog);
    show_traffic(shown, &traffic, view->verbose);
}

/* That of its worst path. */
static json_t *show_health(const struct view *view, const struct lnet_peer_ni *peer_ni)
{
    const struct lnet_ailment sound = {.health = LNET_HEALTH_MAX};
    const struct lnet_ailment *worst = &sound;
    const struct lnet_ailment *ailment;
    nanos now = view->node->control->loop.now;

    cds_list_for_each_entry(ailment, &peer_ni->ailments, peer_ni_node) {
        if (ailment->health < worst->health)
            worst = ailment;
    }
    bool ping_is_ahead = worst->next_ping != NEVER && worst->next_ping > now;
    return json_pack("{s:i, s:i, s:i}", "health value",
                     peer_ni->reported_down ? 0 : (int)worst->health, "ping_count",
                     (int)worst->ping_count, "next_ping",
                     ping_is_ahead ? (int)howmany(worst->next_ping - now, SECOND) : 0);
}

static json_t *show_peer(const struct view *view, const struct lnet_peer *peer)
{
    json_t *interfaces = json_array();
    const struct lnet_peer_ni *peer_ni;

    cds_list_for_each_entry(peer_ni, &peer->nis, peer_node) {
        const struct nid *nid = lnet_peer_ni_nid(peer_ni);
        json_t *shown = json_pack("{s:o, s:s}", "nid", json_nid(nid), "state",
                                  peer_ni->reported_down ? "down" : "NA");

        if (view->verbose)
            show_credits(view, nid, shown);
        if (view->verbose >= 2)
            json_object_set_new(shown, "health stats", show_health(view, peer_ni));
        json_array_append_new(interfaces, shown);
    }
    return json_pack("{s:o, s:b, s:o}", "primary nid", json_nid(&peer->primary), "Multi-Rail",
                     peer->multi_rail, "peer ni", interfaces);
}

json_t *show_peers(const struct view *view)
{
    const struct lnet_peer_ni *wanted =
        view->has_nid ? lnet_peer_ni_find(view->node, &view->nid) : NULL;
    const struct lnet_peer *peer;
    json_t *peers = json_array();

    cds_list_for_each_entry(peer, &view->node->peers->all, node) {
        if (peer->primary.type != NET_TYPE_LO && (!wanted || wanted->peer == peer))
            json_array_append_new(peers, show_peer(view, peer));
    }
    return peers;
}

json_t *show_routes(const struct view *view)
{
    const struct lnet_route *route;
    json_t *routes = json_array();

    cds_list_for_each_entry(route, &view->node->peers->routes, node) {
        if (!view_includes_net(view, route->net))
            continue;
        json_t *shown = json_pack("{s:s, s:o}", "net", net_text(route->net).text, "gateway",
                                  json_nid(&route->gateway));

        if (view->verbose) {
            json_object_set_new(shown, "hop", json_integer(route->hops));
            json_set_count(shown, "priority", route->priority);
            json_object_set_new(shown, "state", json_string(route->alive ? "up" : "down"));
        }
        json_array_append_new(routes, shown);
    }
    return routes;
}

static const char *pattern_text(const struct nid_pattern *pattern)
{
    return nid_pattern_is_set(pattern) ? pattern->text : "NA";
}

json_t *show_rules(const struct view *view)
{
    const struct lnet_rule *rule;
    json_t *rules = json_array();

    cds_list_for_each_entry(rule, &view->node->peers->rules, node) {
        json_array_append_new(rules, json_pack("{s:I, s:s, s:s, s:s, s:{s:I}}", "idx",
                                               (json_int_t)json_array_size(rules), "src",
                                               pattern_text(&rule->source), "dst",
                                               pattern_text(&rule->destination), "rte", "NA",
                                               "action", "priority", (json_int_t)rule->priority));
    }
    return rules;
}
