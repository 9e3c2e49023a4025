#include "config/export.h"

#include "lnet/lnd_list.h"

/* These take over `value`. If either is NULL, they release all and return NULL. */

static json_t *with(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

static json_t *with_item(json_t *list, json_t *value)
{
    if (json_array_append_new(list, value) == 0)
        return list;
    json_decref(list);
    return NULL;
}

json_t *config_export_lnd_tunables(const struct lnet_lnd *lnd, const struct lnet_tunables *tunables)
{
    json_t *map = json_object();

    for (size_t i = 0; lnd->tunables[i].key; i++)
        map = with(map, lnd->tunables[i].key, json_integer(tunables->lnd[i]));
    return map;
}

static json_t *export_ni(const struct lnd_ni_config *ni, bool with_nid)
{
    const struct lnet_lnd *lnd = lnd_for(net_type(ni->net));
    json_t *peer_credits =
        ni->tunables.peer_credits_unset ? NULL : json_integer(ni->tunables.peer_credits);
    json_t *entry =
        json_pack("{s:s*, s:{s:s}, s:{s:i, s:o*, s:i}}", "nid",
                  with_nid && ni->nid.type ? nid_text(&ni->nid).text : NULL, "interfaces", "0",
                  ni->interface, "tunables", "peer_timeout", (int)ni->tunables.peer_timeout,
                  "peer_credits", peer_credits, "credits", (int)ni->tunables.credits);

    if (!lnd->tunables[0].key)
        return entry;
    return with(entry, "lnd tunables", config_export_lnd_tunables(lnd, &ni->tunables));
}

static json_t *export_net(const struct config *config, net_id net, bool with_nids)
{
    json_t *nis = json_array();

    for (size_t i = 0; i < config->ni_count; i++)
        if (config->nis[i].net == net)
            nis = with_item(nis, export_ni(&config->nis[i], with_nids));
    return json_pack("{s:s, s:o}", "net type", net_text(net).text, "local NI(s)", nis);
}

static json_t *export_nets(const struct config *config, net_id first, bool with_nids)
{
    json_t *nets = json_array();

    if (config_has_net(config, first))
        nets = with_item(nets, export_net(config, first, with_nids));
    for (size_t i = 0; i < config->ni_count; i++) {
        net_id net = config->nis[i].net;

        if (net != first && (i == 0 || net != config->nis[i - 1].net))
            nets = with_item(nets, export_net(config, net, with_nids));
    }
    return nets;
}

json_t *config_export_peer(const struct config_peer *peer)
{
    json_t *nids = json_array();

    for (size_t i = 0; i < peer->nid_count; i++)
        nids = with_item(nids, json_pack("{s:s}", "nid", nid_text(&peer->nids[i]).text));
    return json_pack("{s:s, s:b, s:o}", "primary nid", nid_text(&peer->nids[0]).text, "Multi-Rail",
                     peer->multi_rail, "peer ni", nids);
}

static json_t *export_peer(const struct config *config, size_t index)
{
    return config_export_peer(&config->peers[index]);
}

static json_t *export_route(const struct config *config, size_t index)
{
    const struct config_route *route = &config->routes[index];

    return json_pack("{s:s, s:s, s:i, s:I}", "net", net_text(route->net).text, "gateway",
                     nid_text(&route->gateway).text, "hop", route->hops, "priority",
                     (json_int_t)route->priority);
}

static const char *pattern_text(const struct nid_pattern *pattern)
{
    return nid_pattern_is_set(pattern) ? pattern->text : "NA";
}

static json_t *export_udsp(const struct config *config, size_t index)
{
    const struct config_udsp *udsp = &config->udsps[index];

    return json_pack("{s:i, s:s, s:s, s:s, s:{s:I}}", "idx", (int)index, "src",
                     pattern_text(&udsp->source), "dst", pattern_text(&udsp->destination), "rte",
                     "NA", "action", "priority", (json_int_t)udsp->priority);
}

/* An empty one is left out. */
static json_t *with_section(json_t *root, const char *key, const struct config *config,
                            size_t count, json_t *(*export)(const struct config *, size_t))
{
    if (count == 0)
        return root;

    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        list = with_item(list, export(config, i));
    return with(root, key, list);
}

static json_t *export_global(const struct config *config)
{
    json_t *map =
        json_pack("{s:i, s:i, s:i, s:i, s:i}", "discovery", config->discovery, "retry_count",
                  (int)config->retry_count, "transaction_timeout", (int)config->transaction_timeout,
                  "health_sensitivity", (int)config->health_sensitivity, "recovery_interval",
                  (int)config->recovery_interval);

    if (config->response_tracking == config_default().response_tracking)
        return map;
    return with(map, "response_tracking", json_integer(config->response_tracking));
}

/* Only a flag that can change at run time is written when it has its default. */
static json_t *with_lnd_setting(json_t *map, const struct lnd_parameter *setting, uint32_t value)
{
    if (value == setting->initial && (!setting->is_flag || setting->takes_restart))
        return map;
    if (setting->is_flag)
        return with(map, setting->key, json_boolean(value));
    return with(map, setting->key,
                setting->choices ? json_string(setting->choices[value]) : json_integer(value));
}

/* Their defaults are left out, so that a node that was started with others can import the rest. */
static json_t *export_start_settings(const struct config *config)
{
    json_t *map = json_object();

    if (config->sets_workers)
        map = with(map, "workers", json_integer(config->workers));
    if (config->cpu_count) {
        json_t *cpus = json_array();

        for (size_t i = 0; i < config->cpu_count; i++)
            cpus = with_item(cpus, json_integer(config->cpus[i]));
        map = with(map, "cpus", cpus);
    }
    for (size_t i = 0; i < lnd_count; i++)
        for (size_t j = 0; lnds[i]->settings[j].key; j++)
            map = with_lnd_setting(map, &lnds[i]->settings[j], config->lnd_settings[i][j]);
    if (config->state_directory)
        map = with(map, "state_directory", json_string(config->state_directory));
    return map;
}

static json_t *with_reserved_portals(json_t *map, const struct server_policy *policy)
{
    json_t *list = json_array();

    for (unsigned portal = 0; portal < POLICY_PORTALS; portal++) {
        const struct portal_reservation *reservation = &policy->reserved_portals[portal];
        const char *key = reservation->kind == RESERVED_FOR_USER ? "user" : "group";

        if (reservation->kind != NOT_RESERVED)
            list = with_item(
                list, json_pack("{s:i, s:s}", "portal", (int)portal, key, reservation->name));
    }
    if (!list || json_array_size(list))
        return with(map, "reserved_portals", list);
    json_decref(list);
    return map;
}

static json_t *export_daemon(const struct config *config)
{
    const struct user_limits *limits = &config->policy.limits;
    json_t *map = export_start_settings(config);

    if (config->router_memory_mib != config_default().router_memory_mib)
        map = with(map, "router_memory_mib", json_integer(config->router_memory_mib));
    map = with(map, "admin_group", json_string(config->policy.admin_group.name));
    map = with(map, "lustre_group", json_string(config->policy.lustre_group.name));
    map = with_reserved_portals(map, &config->policy);
    return with(map, "user_limits",
                json_pack("{s:I, s:I, s:I, s:I}", "connections", (json_int_t)limits->connections,
                          "memory_mib", (json_int_t)(limits->memory >> 20), "entries",
                          (json_int_t)limits->entries, "operations",
                          (json_int_t)limits->operations));
}

json_t *config_export(const struct config *config, net_id first, bool with_nids)
{
    json_t *root = json_pack("{s:o}", "net", export_nets(config, first, with_nids));

    root = with_section(root, "route", config, config->route_count, export_route);
    root = with_section(root, "peer", config, config->peer_count, export_peer);
    root = with_section(root, "udsp", config, config->udsp_count, export_udsp);
    if (config->routing)
        root = with(root, "routing", json_pack("{s:i}", "enable", 1));
    root = with(root, "global", export_global(config));
    return with(root, "efalnetd", export_daemon(config));
}
