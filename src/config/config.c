#include "config/config.h"

#include "config/sections.h"

#include <errno.h>
#include <stdlib.h>

struct config config_default(void)
{
    struct config config = {
        .finds_nis = true,
        .transaction_timeout = 150,
        .retry_count = 2,
        .health_sensitivity = 100,
        .recovery_interval = 1,
        .response_tracking = 3,
        .discovery = true,
        .router_memory_mib = 1024,
        .workers = 1,
        .policy = server_policy_default(),
    };

    for (size_t i = 0; i < lnd_count; i++)
        for (size_t j = 0; lnds[i]->settings[j].key; j++)
            config.lnd_settings[i][j] = lnds[i]->settings[j].initial;
    return config;
}

static void *duplicate(const void *items, size_t size, bool *failed)
{
    void *copy = items && size ? malloc(size) : NULL;

    *failed |= items && size && !copy;
    return copy ? memcpy(copy, items, size) : NULL;
}

int config_copy(const struct config *base, struct config *copy, struct error *error)
{
    const char *directory = base->state_directory;
    bool failed = false;

    *copy = *base;
    copy->nis_are_untried = false;
    copy->routes = duplicate(base->routes, base->route_count * sizeof *base->routes, &failed);
    copy->udsps = duplicate(base->udsps, base->udsp_count * sizeof *base->udsps, &failed);
    copy->cpus = duplicate(base->cpus, base->cpu_count * sizeof *base->cpus, &failed);
    copy->state_directory = duplicate(directory, directory ? strlen(directory) + 1 : 0, &failed);
    copy->peers = duplicate(base->peers, base->peer_count * sizeof *base->peers, &failed);
    if (!copy->peers)
        copy->peer_count = 0;
    for (size_t i = 0; i < copy->peer_count; i++) {
        struct config_peer *peer = &copy->peers[i];

        peer->nids = duplicate(peer->nids, peer->nid_count * sizeof *peer->nids, &failed);
    }
    if (failed)
        config_free(copy);
    return failed ? FAIL(error, -ENOMEM, "out of memory for the configuration") : 0;
}

/* A kernel exports 2 while it stops routing, and 3 while it starts. */
static void read_enable(struct value enable, struct edit *edit)
{
    const char *text = enable.node ? value_text(enable) : NULL;

    if (!text)
        return;
    bool on = strcmp(text, "3") == 0 || (strcmp(text, "2") != 0 && value_flag(enable, false));

    edit->config->routing = on && edit->action != CONFIG_DELETE;
}

/* lnetctl writes a map in a backup, and in an export a list whose last item has `enable`. */
static void read_routing(struct value routing, struct edit *edit)
{
    if (value_is(routing, YAML_SEQUENCE_NODE)) {
        for (size_t i = 0; i < value_length(routing, 1024); i++)
            read_enable(value_member(value_item(routing, i), "enable"), edit);
    } else if (value_is(routing, YAML_SCALAR_NODE) && !value_is_empty(routing)) {
        read_enable(routing, edit);
    } else if (value_is(routing, YAML_MAPPING_NODE)) {
        CHECK_KEYS(routing, WORDS("enable"), .kernel = WORDS("tiny", "small", "large"),
                   .reports = WORDS("seq_no"));
        read_enable(value_member(routing, "enable"), edit);
    }
}

/* NULL, or what an LND says against the configuration. `key` is then the setting to blame. */
static const char *check_lnds(const struct config *config, const char **key)
{
    const struct lnd_plan plan = config_plan(config);
    const char *cause = NULL;

    for (size_t i = 0; i < lnd_count && !cause; i++)
        if (lnds[i]->check_config)
            cause = lnds[i]->check_config(&plan, config->lnd_settings[i], key);
    return cause;
}

static void read_sections(struct value root, struct edit *edit)
{
    CHECK_KEYS(root,
               WORDS("net", "ip2nets", "peer", "route", "udsp", "routing", "global", "efalnetd"),
               .reports = WORDS("buffers", "numa", "statistics"));
    if (!value_is_present(root))
        return;
    config_read_nets(value_member(root, "net"), edit);
    config_read_ip2nets(value_member(root, "ip2nets"), edit);
    config_read_peers(value_member(root, "peer"), edit);
    config_read_routes(value_member(root, "route"), edit);
    config_read_udsps(value_member(root, "udsp"), edit);
    config_read_global(value_member(root, "global"), edit);
    config_read_daemon(value_member(root, "efalnetd"), edit);
    read_routing(value_member(root, "routing"), edit);
    value_note(value_member(root, "buffers"));
    value_note(value_member(root, "numa"));
}

static void check_with_lnds(struct value root, const struct edit *edit)
{
    const char *key = "";
    const char *problem = check_lnds(edit->config, &key);
    struct value setting = value_member(value_member(root, "efalnetd"), key);
    if (problem)
        value_fail(setting.node ? setting : value_member(root, "net"), "%s", problem);
}

static void clear(struct config *config)
{
    for (size_t i = 0; i < config->peer_count; i++)
        free(config->peers[i].nids);
    config->ni_count = config->peer_count = config->route_count = config->udsp_count = 0;
    config->finds_nis = config->nis_were_found = config->routing = false;
}

int config_edit(struct config *changed, const struct config_change *change, struct error *error)
{
    struct document document;
    struct value root =
        document_open(&document, change->name, change->bytes, change->length, error);
    struct edit edit = {.config = changed, .action = change->action, .is_command = !change->name};

    if (change->action == CONFIG_CLEAR)
        clear(changed);
    else if (document.is_modprobe)
        config_read_modules(root, &edit);
    else
        read_sections(root, &edit);
    if (value_is_present(root) && change->action != CONFIG_CLEAR)
        check_with_lnds(root, &edit);
    document_describe_notes(&document, changed->note, sizeof changed->note);

    int status = document_close(&document);
    if (status != 0)
        config_free(changed);
    return status;
}

int config_load(const char *path, struct config *config, struct error *error)
{
    *config = config_default();
    return config_edit(config, &(struct config_change){.action = CONFIG_ADD, .name = path}, error);
}

int config_check(const struct config *config, struct error *error)
{
    const char *key;
    const char *problem = check_lnds(config, &key);

    if (problem)
        return FAIL(error, -EINVAL, "%s", problem);
    for (size_t i = 0; i < config->route_count; i++) {
        const struct config_route *route = &config->routes[i];

        if ((problem = config_route_net_error(config, route)) ||
            (problem = config_gateway_error(config, route)))
            return FAIL(error, -EINVAL, "the route to %s through %s: %s", net_text(route->net).text,
                        nid_text(&route->gateway).text, problem);
    }
    return 0;
}

void config_free(struct config *config)
{
    clear(config);
    free(config->peers);
    free(config->routes);
    free(config->udsps);
    free(config->cpus);
    free(config->state_directory);
    *config = config_default();
}
