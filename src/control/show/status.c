/* `status`: totals, and one example of each kind of problem, so its size is fixed. */
#include "control/show/show.h"
#include "lnet/lnd_list.h"
#include "lnet/peer/peer.h"
#include "server/server.h"

/* A handshake that is going well is over long before. */
#define SLOW_HANDSHAKE (2 * SECOND)

/* A drop needs attention for this long, so that an alert on it ends by itself. */
#define RECENT_DROP (300 * SECOND)

enum problem_kind {
    INTERFACE_DOWN,
    FALLBACK,
    UNHEALTHY,
    HANDSHAKE,
    ROUTE_DOWN,
    NETWORK_SILENT,
    ROUTER_DROP,
    PROBLEM_KINDS,
};

struct problem {
    json_int_t count;
    struct nid_text example;
};

static void note(struct problem *problem, const struct nid *example)
{
    if (problem->count++ == 0)
        problem->example = nid_text(example);
}

static json_t *count_interfaces(const struct lnet_node *node, uint8_t type, struct problem *down)
{
    int count[2] = {0};

    for (unsigned i = 1; i < lnet_node_ni_count(node); i++) {
        const struct lnet_ni *ni = node->nis[i];
        bool up = lnet_ni_is_up(ni);

        if (ni->nid.type != type)
            continue;
        count[up]++;
        if (!up)
            note(down, &ni->nid);
    }
    return json_pack("{s:i, s:i}", "up", count[true], "down", count[false]);
}

static json_t *count_peers(const struct lnet_node *node, struct problem *problems)
{
    const struct lnet_peer *peer;
    const struct lnet_peer_ni *peer_ni;
    int peers = 0;
    int nids = 0;

    cds_list_for_each_entry(peer, &node->peers->all, node) {
        bool is_unhealthy = false;

        if (peer->primary.type == NET_TYPE_LO)
            continue;
        peers++;
        cds_list_for_each_entry(peer_ni, &peer->nis, peer_node) {
            nids++;
            is_unhealthy |= peer_ni->reported_down ||
                            peer_ni->unhealthy_paths.next != &peer_ni->unhealthy_paths;
        }
        if (is_unhealthy)
            note(&problems[UNHEALTHY], &peer->primary);
        if (peer->fell_back)
            note(&problems[FALLBACK], &peer->primary);
    }
    return json_pack("{s:i, s:i}", "count", peers, "nids", nids);
}

static json_t *count_connections(const struct view *view, struct problem *slow)
{
    int count[2] = {0};

    for (size_t i = 0; i < view->stats.connection_count; i++) {
        const struct lnet_connection_record *record = &view->stats.connections[i];
        bool active = strcmp(record->info.state, "ACTIVE") == 0;

        count[active]++;
        if (!active && record->info.created_at + SLOW_HANDSHAKE < view->node->control->loop.now)
            note(slow, &record->peer);
    }
    return json_pack("{s:i, s:i}", "active", count[true], "connecting", count[false]);
}

static void check_routes(const struct lnet_node *node, struct problem *down)
{
    const struct lnet_route *route;

    cds_list_for_each_entry(route, &node->peers->routes, node) {
        if (!route->alive)
            note(down, &route->gateway);
    }
}

static void check_router(const struct view *view, struct problem *problems)
{
    const struct lnet_node *node = view->node;
    const struct lnet_forward_counters *counters = &view->stats.forwarding;
    struct problem *drops = &problems[ROUTER_DROP];
    nanos latest = 0;

    for (unsigned i = 1; i < lnet_node_ni_count(node); i++) {
        if (node->nis[i]->silent)
            note(&problems[NETWORK_SILENT], &node->nis[i]->nid);
    }
    for (unsigned i = 0; i < LNET_ROUTE_DROPS; i++) {
        if (!counters->drops[i] || counters->dropped_at[i] + RECENT_DROP < node->control->loop.now)
            continue;
        drops->count += (json_int_t)counters->drops[i];
        if (counters->dropped_at[i] >= latest) {
            latest = counters->dropped_at[i];
            snprintf(drops->example.text, sizeof drops->example.text, "%s", route_drop_name(i));
        }
    }
}

static json_t *show_problems(const struct problem *problems)
{
    static const char *const names[PROBLEM_KINDS] = {
        [INTERFACE_DOWN] = "interface-down", [FALLBACK] = "fallback",
        [UNHEALTHY] = "unhealthy",           [HANDSHAKE] = "handshake",
        [ROUTE_DOWN] = "route-down",         [NETWORK_SILENT] = "network-silent",
        [ROUTER_DROP] = "router-drop",
    };
    json_t *shown = json_array();

    for (size_t i = 0; i < PROBLEM_KINDS; i++) {
        if (problems[i].count)
            json_array_append_new(shown, json_pack("{s:s, s:I, s:s}", "kind", names[i], "count",
                                                   problems[i].count, "example",
                                                   problems[i].example.text));
    }
    return shown;
}

json_t *show_status(const struct view *view)
{
    const struct lnet_node *node = view->node;
    const struct lnet_ni *primary = node->nis[lnet_node_ni_count(node) > 1];
    struct problem problems[PROBLEM_KINDS] = {0};
    json_t *interfaces = json_object();
    json_t *peers = count_peers(node, problems);
    json_t *connections = count_connections(view, &problems[HANDSHAKE]);
    json_int_t other_clients = (json_int_t)server_client_count(view->server) - 1;

    for (size_t i = 0; i < lnd_count; i++)
        json_object_set_new(interfaces, lnd_name(lnds[i]).text,
                            count_interfaces(node, lnds[i]->net_type, &problems[INTERFACE_DOWN]));
    check_routes(node, &problems[ROUTE_DOWN]);
    check_router(view, problems);
    return json_pack("{s:s, s:I, s:I, s:o, s:o, s:o, s:o, s:I, s:o, s:o, s:o}", "version",
                     EFALNETD_VERSION, "uptime", (json_int_t)(view_uptime(view) / SECOND),
                     "workers", (json_int_t)node->settings.workers, "primary nid",
                     json_nid(&primary->nid), "interfaces", interfaces, "peers", peers,
                     "connections", connections, "clients", other_clients, "statistics",
                     show_statistics(view), "router", show_router(view), "attention",
                     show_problems(problems));
}
