/* `net show` and `stats show`. */
#include "config/export.h"
#include "control/show/show.h"
#include "lnet/lnd_list.h"
#include "lnet/peer/peer.h"

#include <stdio.h>

static json_t *show_by_type(const uint64_t by_type[LNET_TYPES])
{
    json_t *counts = json_object();

    json_set_count(counts, "put", by_type[LNET_PUT]);
    json_set_count(counts, "get", by_type[LNET_GET]);
    json_set_count(counts, "reply", by_type[LNET_REPLY]);
    json_set_count(counts, "ack", by_type[LNET_ACK]);
    json_set_count(counts, "hello", 0); /* an obsolete type, which lnetctl still prints */
    return counts;
}

static void show_trip(json_t *statistics, const char *trip, const struct lnet_trip_times *times)
{
    const struct count counts[] = {
        {"samples", times->count},
        {"min_nsec", times->shortest},
        {"max_nsec", times->longest},
        {"avg_nsec", times->total / MAX(times->count, 1)},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(counts); i++) {
        char key[32];

        snprintf(key, sizeof key, "%s_%s", trip, counts[i].key);
        json_set_count(statistics, key, counts[i].value);
    }
}

json_t *show_interface_statistics(const struct lnet_traffic *traffic)
{
    json_t *statistics = json_object();

    json_set_count(statistics, "send_count", sum_of_types(traffic->sent));
    json_set_count(statistics, "recv_count", sum_of_types(traffic->received));
    json_set_count(statistics, "drop_count", sum_of_types(traffic->dropped));
    show_trip(statistics, "put_egress", &traffic->trips[LNET_TRIP_PUT_EGRESS]);
    show_trip(statistics, "get_rtt", &traffic->trips[LNET_TRIP_GET_REPLY]);
    show_trip(statistics, "put_ack", &traffic->trips[LNET_TRIP_PUT_ACK]);
    return statistics;
}

void add_stats_by_type(json_t *interface, const struct lnet_traffic *traffic)
{
    json_object_set_new(interface, "sent_stats", show_by_type(traffic->sent));
    json_object_set_new(interface, "received_stats", show_by_type(traffic->received));
    json_object_set_new(interface, "dropped_stats", show_by_type(traffic->dropped));
}

/* Our workers stand where the kernel's CPU partitions do. */
static json_t *show_workers(const struct lnet_ni *ni)
{
    char text[4 * LNET_WORKERS_MAX];
    int length = 0;

    for (unsigned i = 0; i < ni->queue_count; i++)
        length += sprintf(text + length, "%s%u", i ? "," : "", ni->queues[i]->owner->index);
    return json_sprintf("[%.*s]", length, text);
}

static json_t *show_health(const struct lnet_ni *ni, const struct lnet_traffic *traffic)
{
    const uint64_t *counters = traffic->counters;
    bool up = lnet_ni_is_up(ni);
    const struct count counts[] = {
        {"fatal_error", !up},
        {"health value", up ? ni->health : 0},
        {"interrupts", counters[LNET_SEND_INTERRUPTED]},
        {"dropped", 0},
        {"aborted", counters[LNET_SEND_ABORTED]},
        {"no route", counters[LNET_NO_ROUTE]},
        {"timeouts", counters[LNET_SEND_TIMED_OUT]},
        {"error", counters[LNET_SEND_NO_MEMORY]},
        {"ping_count", 0},
        {"next_ping", 0},
    };

    return add_counts(json_object(), counts, ARRAY_LENGTH(counts));
}

/* lnetctl always prints `timeout` and `tos`. An LND that has them takes 0 for not set. */
static json_t *show_lnd_tunables(const struct lnet_ni *ni)
{
    json_t *shown = config_export_lnd_tunables(ni->lnd, &ni->tunables);

    if (!json_integer_value(json_object_get(shown, "timeout")))
        json_set_count(shown, "timeout", ni->node->transfer_timeout / SECOND);
    if (!json_integer_value(json_object_get(shown, "tos")))
        json_object_set_new(shown, "tos", json_integer(-1));
    return shown;
}

static void show_ni_detail(const struct view *view, const struct lnet_ni *ni, json_t *shown)
{
    const struct lnet_tunables tunables =
        ni->nid.type == NET_TYPE_LO ? (struct lnet_tunables){0} : ni->tunables;
    const struct lnet_traffic *traffic = &view->stats.traffic[ni->index];

    json_object_set_new(shown, "statistics", show_interface_statistics(traffic));
    if (view->verbose >= 4)
        json_object_set_new(shown, "udsp info", show_priorities(view->node, &ni->nid, true));
    if (view->verbose >= 2) {
        add_stats_by_type(shown, traffic);
        json_object_set_new(shown, "health stats", show_health(ni, traffic));
    }
    json_object_set_new(shown, "tunables",
                        json_pack("{s:I, s:I, s:i, s:I}", "peer_timeout",
                                  (json_int_t)tunables.peer_timeout, "peer_credits",
                                  (json_int_t)tunables.peer_credits, "peer_buffer_credits", 0,
                                  "credits", (json_int_t)tunables.credits));
    if (ni->lnd->tunables[0].key)
        json_object_set_new(shown, "lnd tunables", show_lnd_tunables(ni));
    json_object_set_new(shown, "dev cpt", json_integer(ni->numa_node));
    json_object_set_new(shown, "CPT", show_workers(ni));
}

static json_t *show_ni(const struct view *view, const struct lnet_ni *ni)
{
    json_t *shown = json_pack("{s:o, s:s}", "nid", json_nid(&ni->nid), "status",
                              lnet_ni_is_up(ni) && ni->health ? "up" : "down");

    if (ni->nid.type != NET_TYPE_LO)
        json_object_set_new(shown, "interfaces", json_pack("{s:s}", "0", ni->interface));
    if (view->verbose)
        show_ni_detail(view, ni, shown);
    return shown;
}

/* The list of a network's interfaces, which is added if it is new. */
static json_t *ni_list_of(json_t *nets, net_id net)
{
    struct nid_text name = net_text(net);
    json_t *shown;
    size_t i;

    json_array_foreach(nets, i, shown) {
        if (strcmp(json_string_value(json_object_get(shown, "net type")), name.text) == 0)
            return json_object_get(shown, "local NI(s)");
    }
    json_array_append_new(nets, json_pack("{s:s, s:[]}", "net type", name.text, "local NI(s)"));
    return json_object_get(json_array_get(nets, i), "local NI(s)");
}

json_t *show_nets(const struct view *view)
{
    json_t *nets = json_array();

    for (unsigned i = 0; i < lnet_node_ni_count(view->node); i++) {
        const struct lnet_ni *ni = view->node->nis[i];

        if (view_includes_net(view, nid_net(&ni->nid)))
            json_array_append_new(ni_list_of(nets, nid_net(&ni->nid)), show_ni(view, ni));
    }
    return nets;
}

/* Workers are read one after another, so a part can be ahead of its total. */
static uint64_t difference(uint64_t total, uint64_t part)
{
    return total - MIN(part, total);
}

json_t *show_statistics(const struct view *view)
{
    char fallback_count[64];

    snprintf(fallback_count, sizeof fallback_count, "%s_count",
             lnd_fallback() ? lnd_fallback()->fallback_key : "fallback");

    const struct lnet_stats *stats = &view->stats;
    const uint64_t *counters = stats->counters;
    const struct lnet_forward_counters *routed = &stats->forwarding;
    const struct lnet_traffic total = view_total_traffic(view);
    /* As in the kernel, forwarded messages count for each NI and peer, but not in these totals. */
    const struct count counts[] = {
        {"msgs_alloc", stats->messages},
        {"msgs_max", stats->most_messages},
        {"rst_alloc", stats->operations},
        {"errors", counters[LNET_SEND_FAILED] + counters[LNET_MALFORMED]},
        {"send_count", difference(sum_of_types(total.sent), routed->sent)},
        {"resend_count", counters[LNET_RESENT]},
        {"response_timeout_count", counters[LNET_RESPONSE_TIMED_OUT]},
        {"local_interrupt_count", counters[LNET_SEND_INTERRUPTED]},
        {"local_dropped_count", counters[LNET_RESPONSE_DROPPED]},
        {"local_aborted_count", counters[LNET_SEND_ABORTED]},
        {"local_no_route_count", counters[LNET_NO_ROUTE]},
        {"local_timeout_count", counters[LNET_SEND_TIMED_OUT]},
        {"local_error_count", counters[LNET_SEND_NO_MEMORY]},
        {"remote_dropped_count", counters[LNET_PEER_UNREACHABLE]},
        {"remote_error_count", counters[LNET_PEER_REFUSED]},
        {"remote_timeout_count", counters[LNET_RESPONSE_TIMED_OUT]},
        {"network_timeout_count", counters[LNET_SEND_BROKE_OFF]},
        {"failed_resends", counters[LNET_RESEND_FAILED]},
        {"successful_resends", counters[LNET_RESEND_SUCCEEDED]},
        {"recv_count", difference(sum_of_types(total.received), routed->received)},
        {"route_count", routed->sent},
        {"drop_count", sum_of_types(total.dropped) + routed->unsent + counters[LNET_MALFORMED] +
                           counters[LNET_STALE_FRAME]},
        {"send_length", difference(total.sent_bytes, routed->sent_bytes)},
        {"recv_length", difference(total.received_bytes, routed->received_bytes)},
        {"route_length", routed->sent_bytes},
        {"drop_length", total.dropped_bytes + routed->unsent_bytes},
        /* The kernel has none of these. */
        {"malformed_count", counters[LNET_MALFORMED]},
        {"stale_frame_count", counters[LNET_STALE_FRAME]},
        {fallback_count, counters[LNET_FELL_BACK]},
        {"credit_wait_count", counters[LNET_CREDIT_AWAITED]},
        {"client_congested_count", counters[LNET_CLIENT_CONGESTED]},
        {"lazy_overflow_count", counters[LNET_LAZY_DROPPED]},
        {"key_revoke_count", counters[LNET_RKEY_REVOKED]},
        {"route_wait_count", routed->buffer_waits},
        {"route_drop_routing_off_count", routed->drops[LNET_DROP_ROUTING_OFF]},
        {"route_drop_no_route_count", routed->drops[LNET_DROP_NO_ROUTE]},
        {"route_drop_loop_count", routed->drops[LNET_DROP_LOOP]},
        {"route_drop_forged_source_count", routed->drops[LNET_DROP_FORGED_SOURCE]},
        {"route_drop_large_nid_count", routed->drops[LNET_DROP_LARGE_NID]},
        {"route_drop_no_buffer_count", routed->drops[LNET_DROP_NO_BUFFER]},
        {"route_drop_receive_failed_count", routed->drops[LNET_DROP_RECEIVE_FAILED]},
        {"route_drop_send_failed_count", routed->drops[LNET_DROP_SEND_FAILED]},
    };

    return add_counts(json_object(), counts, ARRAY_LENGTH(counts));
}
