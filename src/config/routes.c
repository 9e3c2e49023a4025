/* The `route` section. */
#include "config/host.h"
#include "config/sections.h"
#include "config/statements.h"

#include <stdlib.h>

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

static bool is_listed(const struct reader *reader, size_t place)
{
    return place < ROUTES_MAX && reader->listed[place];
}

/* `net` and `gateway` get the blame for an error. */
static void add_route(struct reader *reader, struct value net, struct value gateway,
                      const struct config_route *route)
{
    struct config *config = reader->edit->config;
    size_t place = find_route(config, route->net, &route->gateway);
    const char *cause;

    if ((cause = config_route_net_error(config, route)))
        value_refuse(net, "%s", cause);
    else if ((cause = config_gateway_error(config, route)))
        value_refuse(gateway, "%s", cause);
    else if (place == ROUTES_MAX)
        value_refuse(gateway, "at most %u routes are allowed", ROUTES_MAX);
    else if (reader->listed[place] || (place < config->route_count && reader->edit->is_command))
        value_refuse(gateway, "the route to %s through %s is %s", net_text(route->net).text,
                     nid_text(&route->gateway).text,
                     reader->listed[place] ? "listed twice" : "already there");
    if (!value_is_present(gateway))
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
            add_route(reader, value_member(entry, "net"), gateway, &route);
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

/* The kernel's text: NETS [HOPS] GATEWAYS[:PRIORITY]..., with semicolons between statements */

#define PAIRS_MAX 65536U /* of a network and a gateway, among them those that are passed over */

struct text_reader {
    struct reader reader;
    struct value source;
    struct ifaddrs *host;
    size_t pairs;
    bool is_gateway;
};

static bool is_own_nid(const struct text_reader *text, const struct nid *nid)
{
    const struct config *config = text->reader.edit->config;

    for (size_t i = 0; i < config->ni_count; i++)
        if (config->nis[i].net == nid_net(nid) &&
            host_has_nid(text->host, config->nis[i].interface, nid))
            return true;
    return false;
}

/* A cluster shares the text, so each node passes over the routes that are for others. */
static void take_route(struct text_reader *text, const struct config_route *route)
{
    struct edit *edit = text->reader.edit;

    if (++text->pairs > PAIRS_MAX)
        value_refuse(text->source, "it stands for more than %u routes", PAIRS_MAX);
    else if (is_own_nid(text, &route->gateway))
        text->is_gateway = true;
    else if (edit->action == CONFIG_DELETE)
        delete_routes(edit, text->source, route->net, &route->gateway);
    else if (!config_route_net_error(edit->config, route) &&
             !config_gateway_error(edit->config, route) &&
             !is_listed(&text->reader, find_route(edit->config, route->net, &route->gateway)))
        add_route(&text->reader, text->source, text->source, route);
}

/* [a,b] is a list of whole networks or NIDs. */
static char *without_brackets(char *text)
{
    size_t length = strlen(text);

    if (*text != '[' || text[length - 1] != ']' || range_item_length(text + 1, "]") != length - 2)
        return text;
    text[length - 1] = '\0';
    return text + 1;
}

/* Takes the routes to the networks of one pattern, through each of `reader.gateways`. */
static void take_routes(struct text_reader *text, const char *nets, struct config_route route)
{
    const struct nid_range *gateways = &text->reader.gateways;
    struct nid_pattern pattern;
    const char *cause = nid_pattern_parse(nets, &pattern);

    if (cause || !nid_pattern_is_net(&pattern)) {
        value_refuse(text->source, "a route begins with a network: %s",
                     cause ? cause : "this is a NID");
        return;
    }
    for (uint32_t i = 0; i < pattern.numbers.count; i++) {
        const struct nid_pattern_range *range = &pattern.numbers.ranges[i];

        for (uint32_t number = range->low; number <= range->high; number += range->step) {
            route.net = net_make(pattern.type, (uint16_t)number);
            for (size_t j = 0; j < gateways->count && value_is_present(text->source); j++) {
                route.gateway = gateways->nids[j];
                take_route(text, &route);
            }
            if (!value_is_present(text->source))
                return;
        }
    }
}

static bool parse_decimal(const char *text, uint32_t low, uint32_t high, uint32_t *number)
{
    char *end;
    unsigned long long value = strtoull(text, &end, 10);

    *number = (uint32_t)value;
    return end != text && !*end && value >= low && value <= high;
}

/* Fills `reader.gateways`. The colon of a priority follows an @ or a dot, unlike those of IPv6. */
static void read_gateways(struct text_reader *text, char *word, uint32_t *priority)
{
    const char *last = strrchr(word, strchr(word, '@') ? '@' : '.');
    char *colon = last ? strchr(last, ':') : NULL;
    const char *cause = NULL;
    char with_net[128];

    *priority = 0;
    text->reader.gateways.count = 0;
    if (colon && !parse_decimal(colon + 1, 0, UINT32_MAX, priority))
        cause = "expected a priority after the colon, from 0 to 4294967295";
    if (colon)
        *colon = '\0';
    word = without_brackets(word);
    /* The kernel expands the brackets first, so a range may lack its network as a NID may. */
    if (!strchr(word, '@') &&
        snprintf(with_net, sizeof with_net, "%s@" NET_DEFAULT_NAME, word) < (int)sizeof with_net)
        word = with_net;
    if (cause || (cause = nid_range_expand(word, &text->reader.gateways)))
        value_refuse(text->source, "%s", cause);
}

static void read_statement(struct text_reader *text, char *statement)
{
    const char *nets = without_brackets(text_take_item(&statement, " "));
    char *word = text_take_item(&statement, " ");
    struct config_route route = {.hops = -1};
    uint32_t hops;

    if (word && parse_decimal(word, 1, 255, &hops)) {
        route.hops = (int)hops;
        word = text_take_item(&statement, " ");
    }
    if (!word || !*nets)
        value_refuse(text->source, "expected a network and its gateways before each semicolon");
    for (; word && value_is_present(text->source); word = text_take_item(&statement, " ")) {
        read_gateways(text, word, &route.priority);
        for (const char *rest = nets; *rest && value_is_present(text->source);) {
            size_t length = range_item_length(rest, ",");
            char item[sizeof((struct nid_pattern){0}.text) + 1];

            snprintf(item, sizeof item, "%.*s", (int)length, rest);
            take_routes(text, item, route);
            rest += length + (rest[length] == ',');
        }
    }
}

bool config_read_route_text(struct value source, struct edit *edit)
{
    struct config *config = edit->config;
    char *copy = value_statements(source);

    if (!copy)
        return false;
    struct text_reader text = {{.edit = edit}, source, .host = host_addresses(source)};

    config->routes = value_grow(source, config->routes, ROUTES_MAX, sizeof *config->routes);
    for (char *rest = copy, *statement; (statement = text_take_statement(&rest));)
        read_statement(&text, statement);
    freeifaddrs(text.host);
    free(copy);
    return text.is_gateway;
}
