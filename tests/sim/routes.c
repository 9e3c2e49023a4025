/* Which host is on which network, and the routes between them. */
#include "host.h"
#include "lnet/peer/peer.h"

#define ROUTES_MAX (2 * HOSTS_MAX * TCP_NETS)

static bool has_net(const struct host *host, net_id net)
{
    if (net == net_make(NET_TYPE_EFA, 0))
        return host->plan.rails != 0;
    return net_number(net) < TCP_NETS && net == world_net(net_number(net)) &&
           host->plan.tcp_nets >> net_number(net) & 1;
}

const struct nid *host_draw_nid(const struct host *host, const struct host *from)
{
    const struct nid *choices[2][ARRAY_LENGTH(host->nids)];
    unsigned counts[2] = {0};

    for (const struct nid *nid = host->nids; nid < host->nids + ARRAY_LENGTH(host->nids); nid++) {
        bool is_near = has_net(from, nid_net(nid));

        if (!nid_is_any(nid))
            choices[is_near][counts[is_near]++] = nid;
    }
    if (counts[true])
        return choices[true][draw(counts[true])];
    /* A router refuses what comes to one of its NIs for another. */
    return counts[false] && !host_is_router(host) && world.is_routed
               ? choices[false][draw(counts[false])]
               : &nid_any;
}

/* The networks are in a row, so a router leads to all those on its other side. */
static size_t add_routes(const struct host *router, unsigned near, struct lnet_route route,
                         struct lnet_route *routes)
{
    bool upwards = router->plan.tcp_nets >> near > 1;
    size_t count = 0;

    for (uint16_t net = 0; net < TCP_NETS; net++) {
        route.net = world_net(net);
        if (upwards ? net > near : net < near)
            routes[count++] = route;
    }
    route.net = net_make(NET_TYPE_EFA, 0);
    if (!upwards)
        routes[count++] = route;
    return count;
}

/* Without discovery, a host knows only those of a gateway's NIDs that its routes name. */
static size_t add_gateway(const struct host *host, const struct host *router,
                          struct lnet_route *routes)
{
    unsigned near = (unsigned)__builtin_ctz(host->plan.tcp_nets & router->plan.tcp_nets);
    const struct lnet_route by_efa = {.gateway = router->nids[nid_is_any(&router->nids[0])],
                                      .hops = -1};
    const struct lnet_route by_ip = {
        .gateway = host_tcp_nid(router, near), .hops = -1, .priority = 1};
    size_t count = 0;

    if (host->plan.rails && !nid_is_any(&by_efa.gateway))
        count = add_routes(router, near, by_efa, routes);
    if (!count || !host->plan.settings.discovery || !router->plan.settings.discovery)
        count += add_routes(router, near, by_ip, routes + count);
    return count;
}

void host_set_routes(struct host *host)
{
    struct lnet_route routes[ROUTES_MAX];
    size_t count = 0;
    struct error error;

    for (const struct host *other = world.hosts; other < world.hosts + world.host_count; other++) {
        if (host_is_router(other) &&
            __builtin_popcount(host->plan.tcp_nets & other->plan.tcp_nets) == 1)
            count += add_gateway(host, other, routes + count);
    }
    world_enter(host->node->control);
    CHECK(!count || lnet_routes_set(host->node, routes, count, &error) == 0, "%s", error.text);
}

void host_set_routing(struct host *host, bool on)
{
    TRACE("%c turns routing %s", host->name, on ? "on" : "off");
    world_enter(host->node->control);
    lnet_router_switch(host->node, on);
}
