/* The `route` section. */
#include "config/sections.h"

#define ROUTES_MAX 1024U

struct reader {
    struct edit *edit;
    bool listed[ROUTES_MAX]; /* by the text that is being read, which adds */
    struct nid_range gateways;
};

static bool is_local(const struct config *config, net_id net)
{
    const struct lnet_lnd *lnd = lnd_for(net_type(net));

    if (config->finds_nis)
        return lnd && lnd->finder && net_number(net) == 0;
    return config_has_net(config, net);
}

/* Which networks the daemon will find is not known yet, so config_check() looks again. */
const char *config_route_net_error(const struct config *config, const struct config_route *route)
{
    return net_type(route->net) == NET_TYPE_LO || config_has_net(config, route->net)
               ? "it is a local network, and a route leads to a remote one"
               : NULL;
}

const char *config_gateway_error(const struct config *config, const struct config_route *route)
{
    return is_local(config, nid_net(&route->gateway))
               ? NULL
               : "a gateway must be on a network of this node's";
}

/* Its index, or the number of routes. With no gateway, any to the network. */
static size_t find_route(const struct config *config, net_id net, const struct nid *gateway)
{
    size_t i = 0;

    while (i < config->route_count &&
           (config->routes[i].net != net ||
            (gateway && !nid_equal(&config->routes[i].gateway, gateway))))
        i++;
    return i;
}

static void add_route(struct reader *reader, struct value entry, const struct config_route *route)
{
    struct config *config = reader->edit->config;
    struct value gateway = value_member(entry, "gateway");
    size_t place = find_route(config, route->net, &route->gateway);
    const char *cause;

    if ((cause = config_route_net_error(config, route)))
        value_refuse(value_member(entry, "net"), "%s", cause);
    else if ((cause = config_gateway_error(config, route)))
        value_refuse(gateway, "%s", cause);
    else if (place == ROUTES_MAX)
        value_refuse(gateway, "at most %u routes are allowed", ROUTES_MAX);
    else if (reader->listed[place] || (place < config->route_count && reader->edit->is_command))
        value_refuse(gateway, "the route to %s through %s is %s", net_text(route->net).text,
                     nid_text(&route->gateway).text,
                     reader->listed[place] ? "listed twice" : "already there");
    if (!value_is_present(entry))
        return;
    config->routes[place] = *route;
    config->route_count = MAX(config->route_count, place + 1);
    reader->listed[place] = true;
}

static void delete_routes(struct edit *edit, struct value entry, net_id net,
                          const struct nid *gateway)
{
    struct config *config = edit->config;
    size_t before = config->route_count;

    for (size_t i; (i = find_route(config, net, gateway)) < config->route_count;)
        memmove(&config->routes[i], &config->routes[i + 1],
                (--config->route_count - i) * sizeof *config->routes);
    if (config->route_count == before && edit->is_command)
        value_fail(entry, "there is none to %s%s%s", net_text(net).text, gateway ? " through " : "",
                   gateway ? nid_text(gateway).text : "");
}

static void read_route(struct reader *reader, struct value entry)
{
    struct config_route route = {0};
    bool deletes = reader->edit->action == CONFIG_DELETE;

    CHECK_KEYS(entry, WORDS("net", "gateway", "hop", "priority"),
               .kernel = WORDS("health_sensitivity"), .reports = WORDS("state", "type", "seq_no"));
    if (!value_net(value_required(entry, "net"), &route.net))
        return;
    struct value gateway =
        deletes ? value_member(entry, "gateway") : value_required(entry, "gateway");
    value_nid_range(gateway, &reader->gateways);

    struct value hop = value_member(entry, "hop");
    route.hops = (int)value_number(hop, -1, 255, -1);
    if (route.hops == 0)
        value_refuse(hop, "expected a whole number from 1 to 255, or -1 for unknown");
    int64_t priority = value_number(value_member(entry, "priority"), -1, UINT32_MAX, 0);
    route.priority = (uint32_t)MAX(priority, 0);

    if (deletes && !gateway.node)
        delete_routes(reader->edit, entry, route.net, NULL);
    for (size_t i = 0; i < reader->gateways.count && value_is_present(entry); i++) {
        route.gateway = reader->gateways.nids[i];
        if (deletes)
            delete_routes(reader->edit, entry, route.net, &route.gateway);
        else
            add_route(reader, entry, &route);
    }
}

void config_read_routes(struct value list, struct edit *edit)
{
    struct config *config = edit->config;
    struct reader reader = {.edit = edit};
    size_t count = value_length(list, ROUTES_MAX);

    if (count)
        config->routes = value_grow(list, config->routes, ROUTES_MAX, sizeof *config->routes);
    for (size_t i = 0; i < count; i++)
        read_route(&reader, value_item(list, i));
}
