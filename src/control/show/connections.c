/* `conn show` and `conn close`. */
#include "control/show/show.h"

#include <errno.h>
#include <inttypes.h>

static void show_qps(const struct lnet_connection_info *info, json_t *shown)
{
    json_t *numbers = json_array();

    for (uint32_t i = 0; i < MIN(info->peer_qp_count, LNET_CONNECTION_QPS_SHOWN); i++)
        json_array_append_new(numbers, json_integer(info->peer_qps[i]));
    json_set_count(shown, "local qp", info->local_qp);
    json_object_set_new(shown, "peer qps", numbers);
    json_set_count(shown, "peer qp count", info->peer_qp_count);
}

static json_t *show_connection(const struct view *view, const struct lnet_connection_record *record)
{
    const struct lnet_connection_info *info = &record->info;
    json_t *shown = json_pack("{s:o, s:o, s:s, s:s, s:s*}", "local nid", json_nid(&record->ni->nid),
                              "peer nid", json_nid(&record->peer), "role", info->role, "state",
                              info->state, "type", info->type);

    json_object_set_new(shown, "version",
                        json_sprintf(info->has_qps ? "0x%x" : "%u", info->version));
    /* As text, since many readers of JSON would round them. */
    json_object_set_new(shown, "local epoch", json_sprintf("%" PRIu64, info->local_epoch));
    json_object_set_new(shown, "peer epoch", json_sprintf("%" PRIu64, info->peer_epoch));
    if (info->has_qps)
        show_qps(info, shown);
    if (info->queue_depth) {
        json_set_count(shown, "queue depth", info->queue_depth);
        json_set_count(shown, "credits", info->credits);
    }
    json_set_count(shown, "worker", record->worker);
    json_object_set_new(shown, "age", json_seconds_since(info->created_at, view->now));
    json_object_set_new(shown, "idle", json_seconds_since(info->used_at, view->now));
    json_set_count(shown, "in flight", info->in_flight);
    json_set_count(shown, "queued", info->queued);
    json_set_count(shown, "sent", info->counters.sent);
    json_set_count(shown, "received", info->counters.received);
    json_set_count(shown, "bytes sent", info->counters.sent_bytes);
    json_set_count(shown, "bytes received", info->counters.received_bytes);
    json_set_count(shown, "retries", info->counters.retries);
    json_set_count(shown, "errors", info->counters.errors);
    return shown;
}

static bool includes(const struct view *view, const struct nid *peer)
{
    return view_includes_net(view, nid_net(peer)) && view_includes_nid(view, peer);
}

json_t *show_connection_row(const struct listing *listing, size_t index)
{
    const struct view *view = &listing->view;
    const struct lnet_connection_record *record = &view->stats.connections[index];

    return includes(view, &record->peer) ? show_connection(view, record) : json_null();
}

int close_connections(struct control_call *call, const struct view *view)
{
    json_int_t closed = 0;

    for (size_t i = 0; i < view->stats.lnd_peer_count; i++) {
        const struct lnd_peer_stats *lnd_peer = &view->stats.lnd_peers[i];

        if (includes(view, &lnd_peer->peer))
            closed +=
                lnet_ni_disconnect(call->node->nis_by_index[lnd_peer->ni->index], &lnd_peer->peer);
    }
    if (closed == 0)
        return FAIL(&call->error, -ENOENT, "no connection matches; 'conn show' lists them");
    return control_reply(call, json_pack("{s:I}", "closed", closed));
}
