/* The control commands that show the node, and the two that clear what they show. */
#include "control/commands.h"
#include "control/show/show.h"
#include "lnet/peer/peer.h"

#include <errno.h>

/* How much a command must learn from the workers. */
enum need {
    NEED_NOTHING,
    NEED_TOTALS,
    NEED_RECORDS,
};

typedef json_t *builder(const struct view *view);

static int reply(struct control_call *call, struct view *view, enum need need, const char *key,
                 builder *build)
{
    json_t *tree = NULL;

    if (need == NEED_TOTALS)
        lnet_stats_take_totals(call->node, &view->stats);
    if (need != NEED_RECORDS || lnet_stats_take(call->node, &view->stats) == 0)
        tree = key ? json_pack("{s:o}", key, build(view)) : build(view);
    lnet_stats_free(&view->stats);
    return control_reply(call, tree);
}

static int show(struct control_call *call, enum need need, const char *key, builder *build)
{
    struct view view;
    int status = view_read(&view, call);

    return status ? status : reply(call, &view, need, key, build);
}

static int status_show(struct control_call *call)
{
    return show(call, NEED_RECORDS, "status", show_status);
}

static int net_show(struct control_call *call)
{
    return show(call, NEED_TOTALS, "net", show_nets);
}

static int stats_show(struct control_call *call)
{
    return show(call, NEED_TOTALS, "statistics", show_statistics);
}

static int stats_transfers(struct control_call *call)
{
    return show(call, NEED_TOTALS, "transfers", show_transfers);
}

static int traffic_show(struct control_call *call)
{
    struct listing *listing;
    int status = listing_open(call, &listing);

    if (status || (status = listing_take_stats(listing, call)))
        return status;
    return listing_reply(listing, call, json_pack("{s:o}", "traffic", show_traffic(&listing->view)),
                         "links", listing->view.stats.lnd_peer_count, show_lnd_peer_row);
}

static int route_show(struct control_call *call)
{
    return show(call, NEED_NOTHING, "route", show_routes);
}

static int routing_show(struct control_call *call)
{
    return show(call, NEED_TOTALS, NULL, show_routing);
}

static int udsp_show(struct control_call *call)
{
    return show(call, NEED_NOTHING, "udsp", show_rules);
}

static int conn_show(struct control_call *call)
{
    struct listing *listing;
    int status = listing_open(call, &listing);

    if (status || (status = listing_take_stats(listing, call)))
        return status;
    return listing_reply(listing, call, json_pack("{s:[]}", "conn"), "conn",
                         listing->view.stats.connection_count, show_connection_row);
}

static int peer_show(struct control_call *call)
{
    struct listing *listing;
    int status = listing_open(call, &listing);

    if (status)
        return status;
    const struct view *view = &listing->view;

    if (view->has_nid && !lnet_peer_ni_find(call->node, &view->nid) &&
        !view_is_own_nid(view, &view->nid))
        return FAIL(&call->error, -ENOENT, "no peer has the NID %s", nid_text(&view->nid).text);
    if ((status = listing_take_peers(listing, call)) ||
        (view->verbose && (status = listing_take_stats(listing, call))))
        return status;
    return listing_reply(listing, call, json_pack("{s:[]}", "peer"), "peer", listing->peer_count,
                         show_peer_row);
}

static json_t *primary_nid_row(const struct listing *listing, size_t index)
{
    return json_pack("{s:o}", "nid", json_nid(&listing->primary_nids[index]));
}

static int peer_list(struct control_call *call)
{
    struct listing *listing;
    int status = control_unpack(call, "{}");

    if (status || (status = listing_open(call, &listing)) ||
        (status = listing_take_peers(listing, call)))
        return status;
    return listing_reply(listing, call, json_pack("{s:[]}", "peer list"), "peer list",
                         listing->peer_count, primary_nid_row);
}

static int peer_path(struct control_call *call)
{
    struct view view;
    int status = view_read(&view, call);

    if (status)
        return status;
    if (!view.has_nid)
        return FAIL(&call->error, -EINVAL, "'peer path' needs one NID");
    return reply(call, &view, NEED_NOTHING, "path", show_paths);
}

static int stats_reset(struct control_call *call)
{
    int status = control_unpack(call, "{}");

    if (status == 0)
        lnet_node_reset_counters(call->node);
    return status;
}

static int conn_close(struct control_call *call)
{
    struct view view;
    int status = view_read(&view, call);

    if (status)
        return status;
    if (!view.has_net && !view.has_nid && view.range_count == 0)
        return FAIL(&call->error, -EINVAL, "'conn close' needs a NID or a network");
    status = lnet_stats_take(call->node, &view.stats) ? control_reply(call, NULL)
                                                      : close_connections(call, &view);
    lnet_stats_free(&view.stats);
    return status;
}

const struct control_command show_commands[] = {
    {"status", status_show, .for_anyone = true},
    {"net show", net_show, .for_anyone = true},
    {"stats show", stats_show, .for_anyone = true},
    {"stats transfers", stats_transfers, .for_anyone = true},
    {"stats reset", stats_reset, .for_anyone = false},
    {"traffic show", traffic_show, .for_anyone = true},
    {"peer show", peer_show, .for_anyone = true},
    {"peer list", peer_list, .for_anyone = true},
    {"peer path", peer_path, .for_anyone = true},
    {"route show", route_show, .for_anyone = true},
    {"routing show", routing_show, .for_anyone = true},
    {"udsp show", udsp_show, .for_anyone = true},
    {"conn show", conn_show, .for_anyone = true},
    {"conn close", conn_close, .for_anyone = false},
    {0},
};
