/* Facts about a routed path: the routes, pings of their gateways, and pings of the far node. */
#include "doctor/gather.h"

static void add_gateway(struct route_facts *routes, struct nid nid, int hops, bool route_is_up)
{
    if (routes->gateway_count < GATEWAYS_MAX)
        routes->gateways[routes->gateway_count++] =
            (struct gateway_facts){nid, hops, route_is_up, .ping_status = NOT_TRIED};
}

static void ask_for_routes(const struct examination *examination, struct route_facts *routes)
{
    json_t *answer = ask_daemon_with(
        examination, json_pack("{s:s, s:s, s:i}", "command", "route show", "net",
                               net_text(nid_net(&routes->asked)).text, "verbose", 1));
    const json_t *route;
    size_t index;

    json_array_foreach(json_object_get(answer, "route"), index, route)
        add_gateway(routes, nid_in(route, "gateway"), (int)integer_in(route, "hop"),
                    strcmp(text_in(route, "state"), "up") == 0);
    json_decref(answer);
}

static void read_routes(const struct config *config, struct route_facts *routes)
{
    for (size_t i = 0; i < config->route_count; i++) {
        if (config->routes[i].net == nid_net(&routes->asked))
            add_gateway(routes, config->routes[i].gateway, config->routes[i].hops, false);
    }
}

static void add_source(struct route_facts *routes, const struct interface_facts *local)
{
    for (unsigned i = 0; i < routes->source_count; i++) {
        if (nid_net(&routes->sources[i].local) == local->net)
            return;
    }
    if (routes->source_count < SOURCES_MAX)
        routes->sources[routes->source_count++] =
            (struct source_facts){local->nid, NOT_TRIED, NOT_TRIED};
}

/* The daemon uses a gateway's other networks only when the route's own has failed. */
static void try_gateway(struct examination *examination, struct gateway_facts *gateway)
{
    const struct host_facts *host = &examination->host;
    const struct interface_facts *local = local_for(host, &gateway->nid, 0);

    if (!local)
        return;
    gateway->ping_status =
        daemon_ping(examination, &local->nid, &gateway->nid, PING_SIZE_MAX, &gateway->ping);
    if (gateway_forwards(gateway) && gateway->route_is_up)
        add_source(&examination->routes, local);
}

static void try_far_node(const struct examination *examination, struct source_facts *source)
{
    const struct nid *far = &examination->routes.asked;
    struct ping ping;

    source->ping_status = daemon_ping(examination, &source->local, far, PING_SIZE_MAX, &ping);
    if (source->ping_status == 0)
        source->route_status =
            daemon_ping(examination, &source->local, far, PING_ROUTE_QUERY_SIZE, &ping);
}

static void try_routes(struct examination *examination)
{
    struct route_facts *routes = &examination->routes;

    for (unsigned i = 0; i < routes->gateway_count; i++)
        try_gateway(examination, &routes->gateways[i]);
    for (unsigned i = 0; i < routes->source_count; i++)
        try_far_node(examination, &routes->sources[i]);
}

bool gather_routes(struct examination *examination, const struct nid *nid)
{
    struct route_facts *routes = &examination->routes;

    routes->asked = *nid;
    if (host_has_net(&examination->host, nid_net(nid)))
        return false;
    if (examination->net)
        ask_for_routes(examination, routes);
    else
        read_routes(&examination->config, routes);
    if (examination->net && routes->gateway_count && create_sink(examination))
        try_routes(examination);
    /* With no route, an EFA NID's host may still be found and checked over TCP. */
    return routes->gateway_count || nid->type != NET_TYPE_EFA;
}

static bool is_peers_nid(const struct peer_facts *peer, struct nid nid)
{
    return ping_find_nid(&peer->ping, &nid) || nid_equal(&peer->asked, &nid);
}

void gather_forwarding(struct examination *examination)
{
    struct peer_facts *peer = &examination->peer;

    if (!examination->net || !examination->host.is_router)
        return;
    json_t *answer = ask_daemon(examination, "traffic show", NULL);
    const json_t *lnd_peer;
    size_t index;

    json_array_foreach(json_object_get(json_object_get(answer, "traffic"), "links"), index,
                       lnd_peer) {
        if (!is_peers_nid(peer, nid_in(lnd_peer, "peer nid")))
            continue;
        peer->forwarded += (uint64_t)integer_in(lnd_peer, "forwarded");
        peer->uses_gateway |= json_is_true(json_object_get(lnd_peer, "uses gateway"));
    }
    json_decref(answer);
}
