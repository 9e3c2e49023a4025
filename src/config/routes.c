/* The `route` section. */
#include "config/sections.h"

#define ROUTES_MAX 1024U

static bool has_route(const struct config *config, const struct config_route *route)
{
    for (size_t i = 0; i < config->route_count; i++)
        if (config->routes[i].net == route->net &&
            nid_equal(&config->routes[i].gateway, &route->gateway))
            return true;
    return false;
}

/* With no interface configured, the daemon takes the EFA devices that it finds. */
static bool is_local(const struct config *config, net_id net)
{
    return config->ni_count ? config_has_net(config, net) : net == net_make(NET_TYPE_EFA, 0);
}

static void read_route(struct value entry, struct config *config)
{
    struct config_route route = {0};

    value_check_keys(entry, WORDS("net", "gateway", "hop", "priority"),
                     WORDS("health_sensitivity", "state", "type", "seq_no"));

    struct value net = value_required(entry, "net");
    struct value gateway = value_required(entry, "gateway");
    if (!value_net(net, &route.net) || !value_nid(gateway, &route.gateway))
        return;
    if (net_type(route.net) == NET_TYPE_LO || is_local(config, route.net))
        value_refuse(net, "it is a local network, and a route leads to a remote one");
    if (!is_local(config, nid_net(&route.gateway)))
        value_refuse(gateway, "a gateway must be on a network of the 'net' section");
    if (has_route(config, &route))
        value_refuse(gateway, "the route to %s through it is listed twice",
                     net_text(route.net).text);

    struct value hop = value_member(entry, "hop");
    route.hops = (int)value_number(hop, -1, 255, -1);
    if (route.hops == 0)
        value_refuse(hop, "expected a whole number from 1 to 255, or -1 for unknown");

    int64_t priority = value_number(value_member(entry, "priority"), -1, UINT32_MAX, 0);
    route.priority = (uint32_t)MAX(priority, 0);
    config->routes[config->route_count++] = route;
}

void config_read_routes(struct value list, struct config *config)
{
    size_t count = value_length(list, ROUTES_MAX);

    config->routes = value_allocate(list, count, sizeof *config->routes);
    for (size_t i = 0; i < count; i++)
        read_route(value_item(list, i), config);
}
