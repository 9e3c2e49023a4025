/* `route show` and `udsp show`. */
#include "control/show/show.h"
#include "lnet/peer/peer.h"

static bool is_wanted(json_int_t wanted, json_int_t value)
{
    return wanted == -1 || wanted == value;
}

static json_t *show_route(const struct view *view, const struct lnet_route *route)
{
    json_t *shown = json_pack("{s:s, s:o}", "net", net_text(route->net).text, "gateway",
                              json_nid(&route->gateway));

    if (view->verbose)
        json_object_update_new(shown, json_pack("{s:i, s:I, s:s, s:s}", "hop", route->hops,
                                                "priority", (json_int_t)route->priority, "state",
                                                route->alive ? "up" : "down", "type",
                                                route->single_hop ? "single-hop" : "multi-hop"));
    return shown;
}

json_t *show_routes(const struct view *view)
{
    const struct lnet_route *route;
    json_t *routes = json_array();

    cds_list_for_each_entry(route, &view->node->peers->routes, node) {
        if (view_includes_net(view, route->net) && view_includes_nid(view, &route->gateway) &&
            is_wanted(view->hop, route->hops) && is_wanted(view->priority, route->priority))
            json_array_append_new(routes, show_route(view, route));
    }
    return routes;
}

static const char *text_if_set(const struct nid_pattern *pattern)
{
    return nid_pattern_is_set(pattern) ? pattern->text : NULL;
}

json_t *show_rules(const struct view *view)
{
    const struct lnet_udsp *rule;
    json_t *rules = json_array();
    json_int_t index = 0;

    cds_list_for_each_entry(rule, &view->node->peers->udsps, node) {
        if (is_wanted(view->index, index))
            json_array_append_new(rules, json_pack("{s:I, s:s*, s:s*, s:{s:I}}", "idx", index,
                                                   "src", text_if_set(&rule->source), "dst",
                                                   text_if_set(&rule->destination), "action",
                                                   "priority", (json_int_t)rule->priority));
        index++;
    }
    return rules;
}

/* Of the first rule for that end alone. One for both ends belongs to neither. */
json_t *show_priorities(const struct lnet_node *node, const struct nid *nid, bool local)
{
    const struct lnet_udsp *rule;
    json_int_t of_net = -1;
    json_int_t of_nid = -1;

    cds_list_for_each_entry(rule, &node->peers->udsps, node) {
        const struct nid_pattern *end = local ? &rule->source : &rule->destination;
        const struct nid_pattern *other_end = local ? &rule->destination : &rule->source;

        if (!nid_pattern_is_set(other_end) && nid_pattern_matches(end, nid)) {
            *(nid_pattern_is_net(end) ? &of_net : &of_nid) = rule->priority;
            break;
        }
    }
    return json_pack("{s:I, s:I}", "net priority", of_net, "nid priority", of_nid);
}
