/* The control commands that show the node. */
#include "lnet/peer.h"
#include "server/show/show.h"

#include <errno.h>

static int show(struct control_call *call, const char *key, json_t *(*build)(const struct view *))
{
    struct view view = {.node = call->node};
    const char *net = NULL;
    const char *nid = NULL;
    json_t *tree = NULL;
    int status =
        control_unpack(call, "{s?i, s?s, s?s}", "verbose", &view.verbose, "net", &net, "nid", &nid);

    view.has_net = net != NULL;
    view.has_nid = nid != NULL;
    if (status || (net && (status = control_parse_net(call, net, &view.net))) ||
        (nid && (status = control_parse_nid(call, nid, &view.nid))))
        return status;
    if (build == show_peers && nid && !lnet_peer_ni_find(call->node, &view.nid))
        return FAIL(&call->error, -ENOENT, "no peer has the NID %s", nid_text(&view.nid).text);
    if (lnet_census_take(call->node, &view.census) == 0)
        tree = json_pack("{s:o}", key, build(&view));
    lnet_census_free(&view.census);
    return control_reply(call, tree);
}

static int net_show(struct control_call *call)
{
    return show(call, "net", show_nets);
}

static int stats_show(struct control_call *call)
{
    return show(call, "statistics", show_statistics);
}

static int peer_show(struct control_call *call)
{
    return show(call, "peer", show_peers);
}

static int route_show(struct control_call *call)
{
    return show(call, "route", show_routes);
}

static int udsp_show(struct control_call *call)
{
    return show(call, "udsp", show_rules);
}

static int conn_show(struct control_call *call)
{
    return show(call, "conn", show_connections);
}

const struct control_command show_commands[] = {
    {"net show", net_show, .for_anyone = true},
    {"stats show", stats_show, .for_anyone = true},
    {"peer show", peer_show, .for_anyone = true},
    {"route show", route_show, .for_anyone = true},
    {"udsp show", udsp_show, .for_anyone = true},
    {"conn show", conn_show, .for_anyone = true},
    {0},
};
