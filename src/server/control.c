#include "server/control.h"

#include "lnet/peer.h"

#include <errno.h>

static const struct command {
    const char *name;
    const char *key;
    json_t *(*show)(const struct view *view);
} commands[] = {
    {"net show", "net", show_nets},    {"stats show", "statistics", show_statistics},
    {"peer show", "peer", show_peers}, {"route show", "route", show_routes},
    {"udsp show", "udsp", show_rules}, {"conn show", "conn", show_connections},
};

static int read_request(json_t *request, const struct command **command, struct view *view,
                        struct error *error)
{
    const char *name;
    const char *net = NULL;
    const char *nid = NULL;
    const char *fault;
    json_error_t json_error;

    if (json_unpack_ex(request, &json_error, JSON_STRICT, "{s:s, s?i, s?s, s?s}", "command", &name,
                       "verbose", &view->verbose, "net", &net, "nid", &nid))
        return FAIL(error, -EINVAL, "bad control request: %s", json_error.text);
    view->has_net = net != NULL;
    view->has_nid = nid != NULL;
    if (net && (fault = net_parse(net, &view->net)))
        return FAIL(error, -EINVAL, "'%s' is not a network: %s", net, fault);
    if (nid && (fault = nid_parse(nid, &view->nid)))
        return FAIL(error, -EINVAL, "'%s' is not a NID: %s", nid, fault);
    for (*command = commands; *command < commands + ARRAY_LENGTH(commands); ++*command) {
        if (strcmp((*command)->name, name) == 0)
            return 0;
    }
    return FAIL(error, -EOPNOTSUPP, "the daemon has no command '%s'", name);
}

static int show(struct lnet_node *node, const struct command *command, struct view *view,
                char **reply, struct error *error)
{
    json_t *tree = NULL;

    if (command->show == show_peers && view->has_nid && !lnet_peer_ni_find(node, &view->nid))
        return FAIL(error, -ENOENT, "no peer has the NID %s", nid_text(&view->nid).text);
    if (lnet_census_take(node, &view->census) == 0)
        tree = json_pack("{s:o}", command->key, command->show(view));
    lnet_census_free(&view->census);
    *reply = json_dumps(tree, JSON_COMPACT | JSON_REAL_PRECISION(10));
    json_decref(tree);
    return *reply ? 0 : FAIL(error, -ENOMEM, "the daemon is out of memory");
}

int control_run(struct lnet_node *node, const char *text, size_t length, char **reply,
                struct error *error)
{
    const struct command *command;
    struct view view = {.node = node};
    json_error_t json_error;
    json_t *request = json_loadb(text, length, JSON_REJECT_DUPLICATES, &json_error);

    if (!request)
        return FAIL(error, -EINVAL, "the control request is not JSON: %s", json_error.text);
    int status = read_request(request, &command, &view, error);
    json_decref(request);
    return status ? status : show(node, command, &view, reply, error);
}
