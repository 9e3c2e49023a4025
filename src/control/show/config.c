/* The commands that show the configuration in force. */
#include "config/export.h"
#include "control/commands.h"
#include "control/placement.h"
#include "control/running.h"

#include <ctype.h>
#include <stdlib.h>

/* A copy of the configured peers, since the configuration may change while they are exported. */
struct exported_peers {
    struct control_list list;
    struct config_peer peers[]; /* their NIDs follow */
};

static json_t *export_peer(struct control_list *list, size_t index)
{
    return config_export_peer(&CONTAINER_OF(list, struct exported_peers, list)->peers[index]);
}

static void release_peers(struct control_list *list)
{
    free(CONTAINER_OF(list, struct exported_peers, list));
}

static struct exported_peers *copy_peers(const struct config *config)
{
    size_t size = sizeof(struct exported_peers);

    for (size_t i = 0; i < config->peer_count; i++)
        size += sizeof(struct config_peer) + config->peers[i].nid_count * sizeof(struct nid);
    struct exported_peers *copy = malloc(size);

    if (!copy)
        return NULL;
    struct nid *nids = (struct nid *)&copy->peers[config->peer_count];

    copy->list = (struct control_list){
        .count = config->peer_count, .row = export_peer, .release = release_peers};
    for (size_t i = 0; i < config->peer_count; i++) {
        const struct config_peer *peer = &config->peers[i];

        copy->peers[i] = *peer;
        copy->peers[i].nids = memcpy(nids, peer->nids, peer->nid_count * sizeof *nids);
        nids += peer->nid_count;
    }
    return copy;
}

static int reply_with_config(struct control_call *call, const struct config *config, net_id first,
                             bool with_nids)
{
    if (config->peer_count == 0)
        return control_reply(call, config_export(config, first, with_nids));
    struct exported_peers *peers = copy_peers(config);

    if (!peers)
        return control_reply(call, NULL);
    /* One peer gives the section its place. */
    struct config rest = *config;

    rest.peer_count = 1;
    json_t *tree = config_export(&rest, first, with_nids);

    json_array_clear(json_object_get(tree, "peer"));
    return control_reply_list(call, tree, "peer", &peers->list);
}

static int export(struct control_call *call)
{
    struct running *running = call->context;
    int backup = false;
    int status = control_unpack(call, "{s?b}", "backup", &backup);

    if (status || (status = running_check(running, &call->error)))
        return status;
    ni_manager_note_nids(running->ni_manager, &running->config);

    /* The first interface of a file gives the primary NID, so a restart from this one keeps it. */
    const struct lnet_ni *primary = call->node->nis[lnet_node_ni_count(call->node) > 1 ? 1 : 0];
    struct config shown = running->config;

    /* One worker goes without saying unless this host would take more. */
    shown.sets_workers &= shown.workers > 1 || placement_default_workers(&shown) > 1;
    return reply_with_config(call, &shown, nid_net(&primary->nid), !backup);
}

/* In lnetctl's order. The settings that we lack have the value that describes what we do. */
static int global_show(struct control_call *call)
{
    const struct config *config = &((const struct running *)call->context)->config;
    const struct {
        const char *key;
        uint64_t value;
    } settings[] = {
        {"numa_range", 0},
        {"max_interfaces", PING_INTERFACES_MAX},
        {"discovery", config->discovery},
        {"drop_asym_route", 0},
        {"retry_count", config->retry_count},
        {"transaction_timeout", config->transaction_timeout},
        {"health_sensitivity", config->health_sensitivity},
        {"recovery_interval", config->recovery_interval},
        {"router_sensitivity", 100},
        {"lnd_timeout", call->node->transfer_timeout / SECOND},
        {"response_tracking", config->response_tracking},
        {"recovery_limit", 0},
        {"max_recovery_ping_interval", 900},
    };
    int status = control_unpack(call, "{}");

    if (status)
        return status;
    json_t *global = json_object();
    for (size_t i = 0; i < ARRAY_LENGTH(settings); i++)
        json_set_count(global, settings[i].key, settings[i].value);
    return control_reply(call, json_pack("{s:o}", "global", global));
}

/* Without the file's path, which would fill the one line that `status` has for it. */
static json_t *show_reload_failure(const struct running *running)
{
    struct error cause = running->reload_failure;
    size_t length = strlen(running->file.path);
    bool has_path =
        strncmp(cause.text, running->file.path, length) == 0 && cause.text[length] == ':';
    const char *text = cause.text + (has_path ? length + 1 : 0);

    for (char *at = cause.text; *at; at++)
        *at = (char)(isprint((unsigned char)*at) ? *at : '?');
    if (!*text)
        return NULL;
    return json_sprintf("%s%s", isdigit((unsigned char)*text) && has_path ? "line " : "",
                        text + (*text == ' '));
}

/* What the file asks for and the node lacks. */
static int net_missing(struct control_call *call)
{
    const struct running *running = call->context;
    int status = control_unpack(call, "{}");

    if (status)
        return status;
    json_t *list = json_array();
    for (size_t i = 0; running->ni_manager && i < running->config.ni_count; i++) {
        const struct lnd_ni_config *ni = &running->config.nis[i];
        const char *cause = ni_manager_cause(running->ni_manager, i);

        if (cause)
            json_array_append_new(list, json_pack("{s:s, s:s, s:s}", "net", net_text(ni->net).text,
                                                  "interface", ni->interface, "cause", cause));
    }
    return control_reply(call, json_pack("{s:o, s:o*}", "missing", list, "reload failure",
                                         show_reload_failure(running)));
}

const struct control_command config_commands[] = {
    {"export", export, .for_anyone = true},
    {"global show", global_show, .for_anyone = true},
    {"net missing", net_missing, .for_anyone = true},
    {0},
};
