/* `stats transfers`, and `traffic show`, from which efalnetctl makes rates and metrics. */
#include "control/show/show.h"
#include "lnet/peer/path.h"
#include "lnet/peer/peer.h"

json_t *show_transfers(const struct view *view)
{
    json_t *rows = json_array();

    for (unsigned size = 0; size < LNET_SIZE_CLASSES; size++) {
        for (size_t phase = 0; phase < LNET_PHASES; phase++) {
            const struct lnet_phase_time *time = &view->stats.timings.phases[phase][size];
            const struct count counts[] = {
                {"max size", lnet_size_class_limit(size)},
                {"count", time->count},
                {"total nsec", time->total},
                {"avg nsec", time->total / MAX(time->count, 1)},
                {"max nsec", time->longest},
            };

            json_array_append_new(
                rows,
                add_counts(json_pack("{s:s}", "state", lnet_phase_name((enum lnet_phase)phase)),
                           counts, ARRAY_LENGTH(counts)));
        }
    }
    return rows;
}

static json_t *add_traffic(json_t *shown, const struct lnet_traffic *traffic)
{
    const struct count counts[] = {
        {"sent", sum_of_types(traffic->sent)},
        {"received", sum_of_types(traffic->received)},
        {"dropped", sum_of_types(traffic->dropped)},
        {"bytes sent", traffic->sent_bytes},
        {"bytes received", traffic->received_bytes},
        {"errors", traffic->counters[LNET_SEND_FAILED]},
        {"credit waits", traffic->counters[LNET_CREDIT_AWAITED]},
    };

    return add_counts(shown, counts, ARRAY_LENGTH(counts));
}

static json_t *show_interfaces(const struct view *view)
{
    json_t *interfaces = json_array();

    for (unsigned i = 0; i < lnet_node_ni_count(view->node); i++) {
        const struct lnet_ni *ni = view->node->nis[i];
        json_t *shown = json_pack("{s:o, s:s, s:s, s:b}", "nid", json_nid(&ni->nid), "net",
                                  net_text(nid_net(&ni->nid)).text, "interface",
                                  i ? ni->interface : "lo", "up", lnet_ni_is_up(ni));

        json_set_count(shown, "health", lnet_ni_is_up(ni) ? ni->health : 0);
        json_array_append_new(interfaces, add_traffic(shown, &view->stats.traffic[ni->index]));
    }
    return interfaces;
}

static unsigned path_health(const struct lnd_peer_stats *lnd_peer)
{
    const struct lnet_peer_ni *peer_ni = lnet_peer_ni_find(lnd_peer->ni->node, &lnd_peer->peer);

    if (!peer_ni)
        return LNET_HEALTH_MAX;
    return peer_ni->reported_down ? 0 : lnet_health_of(lnd_peer->ni, peer_ni);
}

json_t *show_lnd_peer_row(const struct listing *listing, size_t index)
{
    const struct view *view = &listing->view;
    const struct lnd_peer_stats *lnd_peer = &view->stats.lnd_peers[index];
    const struct nid primary = lnet_primary_nid(view->node, &lnd_peer->peer);
    json_t *shown =
        json_pack("{s:o, s:o, s:o, s:I, s:I}", "primary nid", json_nid(&primary), "peer nid",
                  json_nid(&lnd_peer->peer), "local nid", json_nid(&lnd_peer->ni->nid), "in flight",
                  (json_int_t)lnd_peer->in_flight, "waiting", (json_int_t)lnd_peer->backlog);
    const struct lnet_trip_times *times = &lnd_peer->traffic.trips[LNET_TRIP_FORWARD];

    json_set_count(shown, "health", path_health(lnd_peer));
    json_set_count(shown, "forwarding", lnd_peer->forwarding);
    json_set_count(shown, "forwarded", times->count);
    json_set_count(shown, "forward nsec", times->total);
    json_object_set_new(shown, "uses gateway", json_boolean(lnd_peer->uses_gateway));
    return add_traffic(shown, &lnd_peer->traffic);
}

static json_t *show_latency(const char *operation, const struct lnet_latency *latency)
{
    json_t *buckets = json_array();

    for (unsigned i = 0; i < LNET_LATENCY_BUCKETS; i++) {
        json_t *limit = i + 1 < LNET_LATENCY_BUCKETS ? json_integer(1024LL << i) : NULL;

        json_array_append_new(buckets, json_pack("{s:o*, s:I}", "below nsec", limit, "count",
                                                 (json_int_t)latency->buckets[i]));
    }
    return json_pack("{s:s, s:I, s:o}", "op", operation, "total nsec", (json_int_t)latency->total,
                     "buckets", buckets);
}

json_t *show_traffic(const struct view *view)
{
    const struct lnet_timings *timings = &view->stats.timings;

    return json_pack("{s:I, s:o, s:o, s:o, s:[o, o]}", "uptime nsec", (json_int_t)view_uptime(view),
                     "router", show_router(view), "interfaces", show_interfaces(view), "links",
                     json_array(), "latency", show_latency("put", &timings->put),
                     show_latency("get", &timings->get));
}
