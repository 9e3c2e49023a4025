/* The commands that change the configuration, and the table of all commands. */
#include "control/commands.h"

#include "config/nid_range.h"
#include "control/running.h"
#include "lnet/peer/peer.h"

#include <errno.h>
#include <resolv.h>
#include <stdlib.h>

static int out_of_memory(struct control_call *call)
{
    return control_reply(call, NULL);
}

static int reply_with_note(struct control_call *call)
{
    const struct running *running = call->context;
    const char *note = running->config.note;

    /* The change is made, so a path in it that is not UTF-8 costs only the note. */
    call->reply = *note ? json_pack("{s:s}", "note", note) : NULL;
    return 0;
}

/* JSON is YAML, so a command goes through the reader of files. Takes over `tree`. */
static int edit(struct control_call *call, enum config_action action, json_t *tree)
{
    char *text = json_dumps(tree, 0);

    json_decref(tree);
    if (!text)
        return out_of_memory(call);

    const struct config_change change = {.action = action, .bytes = text, .length = strlen(text)};
    int status = running_edit(call->context, &change, &call->error);
    if (status == 0)
        log_info("%s: %s", call->command->name, text);
    free(text);
    return status ? status : reply_with_note(call);
}

/* The request is an entry of the section that the command's first word names. */
static int edit_entry(struct control_call *call, enum config_action action)
{
    return edit(call, action,
                json_pack("{s%:[O]}", call->command->name, strcspn(call->command->name, " "),
                          call->request));
}

static int add_entry(struct control_call *call)
{
    return edit_entry(call, CONFIG_ADD);
}

static int delete_entry(struct control_call *call)
{
    return edit_entry(call, CONFIG_DELETE);
}

static int tune_entry(struct control_call *call)
{
    return edit_entry(call, CONFIG_TUNE);
}

static int set(struct control_call *call)
{
    return edit(call, CONFIG_ADD, json_incref(call->request));
}

/* A node with no interface has no use for the peers that it had discovered. */
static int unconfigure(struct control_call *call)
{
    struct lnet_peer *peer;
    struct lnet_peer *next;
    int status = control_unpack(call, "{}");

    if (status || (status = edit(call, CONFIG_CLEAR, json_object())))
        return status;
    cds_list_for_each_entry_safe(peer, next, &call->node->peers->all, node) {
        if (peer->discovered)
            lnet_peer_remove(call->node, peer);
    }
    return 0;
}

static bool range_has(const struct nid_range *range, const struct nid *nid)
{
    for (size_t i = 0; i < range->count; i++)
        if (nid_equal(&range->nids[i], nid))
            return true;
    return false;
}

static int read_peer_nids(struct control_call *call, const struct lnet_peer *peer,
                          struct nid_range *range)
{
    const char *primary;
    json_t *list = NULL;
    int status = control_unpack(call, "{s:s, s?o, s?b}", "primary nid", &primary, "peer ni", &list,
                                "force", &(int){0});

    for (size_t i = 0; i < json_array_size(list) && status == 0; i++) {
        const char *text = json_string_value(json_object_get(json_array_get(list, i), "nid"));
        const char *problem = text ? nid_range_expand(text, range) : "no value is given";

        if (problem)
            status = FAIL(&call->error, -EINVAL, "nid: %s", problem);
    }
    for (size_t i = 0; i < range->count && status == 0; i++) {
        const struct lnet_peer_ni *peer_ni = lnet_peer_ni_find(call->node, &range->nids[i]);

        if (!peer_ni || peer_ni->peer != peer)
            status = FAIL(&call->error, -EINVAL, "the peer does not have the NID %s",
                          nid_text(&range->nids[i]).text);
    }
    return status;
}

static int delete_discovered(struct control_call *call, struct lnet_peer *peer)
{
    struct nid_range unwanted = {0};
    struct nid kept[PING_INTERFACES_MAX];
    size_t count = 0;
    const struct lnet_peer_ni *peer_ni;
    int status = read_peer_nids(call, peer, &unwanted);

    if (status)
        return status;
    if (unwanted.count == 0 || range_has(&unwanted, &peer->primary)) {
        lnet_peer_remove(call->node, peer);
        return 0;
    }
    cds_list_for_each_entry(peer_ni, &peer->nis, peer_node) {
        if (count < ARRAY_LENGTH(kept) && !range_has(&unwanted, lnet_peer_ni_nid(peer_ni)))
            kept[count++] = *lnet_peer_ni_nid(peer_ni);
    }
    lnet_peer_set_nids(call->node, peer, kept, count);
    lnet_peer_publish(call->node, peer);
    return 0;
}

/* Text that is no NID or range is left for the reader of entries to refuse. */
static int refuse_own_nids(struct control_call *call, json_t *entry)
{
    const char *text = json_string_value(json_object_get(entry, "nid"));
    struct nid_range range = {0};

    if (!text || nid_range_expand(text, &range))
        return 0;
    for (const struct nid *nid = range.nids; nid < range.nids + range.count; nid++)
        if (nid->type != NET_TYPE_LO && lnet_node_find_ni(call->node, nid))
            return FAIL(&call->error, -EINVAL, "%s is this node; name a peer", nid_text(nid).text);
    return 0;
}

static bool is_own_nid(struct control_call *call, const char *text)
{
    struct nid nid;

    return text && !nid_parse(text, &nid) && lnet_node_find_ni(call->node, &nid);
}

/* A cluster's script, like its file, may list this node. Only another's claim to a NID is wrong. */
static int peer_add(struct control_call *call)
{
    json_t *list = json_object_get(call->request, "peer ni");
    int status = 0;

    if (is_own_nid(call, json_string_value(json_object_get(call->request, "primary nid"))))
        return add_entry(call);
    for (size_t i = 0; i < MIN(json_array_size(list), PING_INTERFACES_MAX) && status == 0; i++)
        status = refuse_own_nids(call, json_array_get(list, i));
    return status ? status : add_entry(call);
}

/* As in the kernel, it succeeds although the primary NID stays. */
static int delete_locked(struct control_call *call)
{
    int status = delete_entry(call);

    if (status == 0 && !json_object_get(call->request, "peer ni") &&
        !json_is_true(json_object_get(call->request, "force")))
        call->reply =
            json_pack("{s:s}", "note", "the primary NID is locked; --force deletes it too");
    return status;
}

static int peer_del(struct control_call *call)
{
    const char *text = json_string_value(json_object_get(call->request, "primary nid"));
    struct nid nid;
    const struct lnet_peer_ni *known =
        text && !nid_parse(text, &nid) ? lnet_peer_ni_find(call->node, &nid) : NULL;

    if (!known || known->peer->configured)
        return known && known->peer->locked ? delete_locked(call) : delete_entry(call);
    if (!nid_equal(&known->peer->primary, &nid))
        return FAIL(&call->error, -EINVAL, "%s belongs to the peer whose primary NID is %s",
                    nid_text(&nid).text, nid_text(&known->peer->primary).text);
    return delete_discovered(call, known->peer);
}

static int import(struct control_call *call)
{
    struct config_change change = {0};
    const char *base64;
    int deletes = false;
    int status = control_unpack(call, "{s:s, s:s, s?b}", "name", &change.name, "base64", &base64,
                                "delete", &deletes);

    if (status)
        return status;
    size_t room = strlen(base64) + 1;
    unsigned char *bytes = malloc(room);
    if (!bytes)
        return out_of_memory(call);

    int length = b64_pton(base64, bytes, room);
    change.action = deletes ? CONFIG_DELETE : CONFIG_ADD;
    change.bytes = bytes;
    change.length = (size_t)length;
    status = length < 0 ? FAIL(&call->error, -EINVAL, "bad control request: it is not base64")
                        : running_edit(call->context, &change, &call->error);
    free(bytes);
    if (status)
        return status;
    log_info("imported %s%s", change.name, deletes ? ", to delete what it lists" : "");
    return reply_with_note(call);
}

static int reload(struct control_call *call)
{
    int status = control_unpack(call, "{}");

    if (status == 0)
        status = running_reload(call->context, &call->error);
    return status ? status : reply_with_note(call);
}

struct queued_change {
    struct running_change change;
    struct control_call *call;
};

static int make_change(struct running_change *change)
{
    struct control_call *call = CONTAINER_OF(change, struct queued_change, change)->call;

    return call->command->change(call);
}

static void finish_change(struct running_change *change, int status)
{
    struct queued_change *queued = CONTAINER_OF(change, struct queued_change, change);

    control_finish(queued->call, status);
    free(queued);
}

static int queue_change(struct control_call *call)
{
    struct queued_change *queued = malloc(sizeof *queued);

    if (!queued)
        return out_of_memory(call);
    *queued = (struct queued_change){{.make = make_change, .finish = finish_change}, call};
    running_submit(call->context, &queued->change);
    return CONTROL_PENDING;
}

static const struct control_command change_commands[] = {
    {"net add", queue_change, .change = add_entry},
    {"net del", queue_change, .change = delete_entry},
    {"net set", queue_change, .change = tune_entry},
    {"peer add", queue_change, .change = peer_add},
    {"peer del", queue_change, .change = peer_del},
    {"route add", queue_change, .change = add_entry},
    {"route del", queue_change, .change = delete_entry},
    {"udsp add", queue_change, .change = add_entry},
    {"udsp del", queue_change, .change = delete_entry},
    {"set", queue_change, .change = set},
    {"discover", .run = command_discover, .for_anyone = true},
    {"import", queue_change, .change = import},
    {"lnet unconfigure", queue_change, .change = unconfigure},
    {"reload", queue_change, .change = reload},
    {0},
};

struct control_table control_commands(struct running *running)
{
#define NODE_COMMANDS \
    client_commands, fault_rule_commands, health_commands, show_commands, trace_commands
    static const struct control_command *const without_configuration[] = {NODE_COMMANDS, NULL};
    static const struct control_command *const all[] = {change_commands, config_commands,
                                                        process_commands, NODE_COMMANDS, NULL};

    return (struct control_table){running ? all : without_configuration, running};
}
