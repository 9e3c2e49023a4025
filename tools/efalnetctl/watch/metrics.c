/* metrics: the daemon's figures in Prometheus's text format, version 0.0.4. */
#include "efalnetctl/watch/watch.h"

#include <string.h>

#define PREFIX "efalnetd_"

/* Both kinds of list end with an empty item. `key` is in the daemon's answer. */
struct label {
    const char *name;
    const char *key;
};

struct family {
    const char *name;
    const char *key;
    const char *help;
};

static const struct family node_families[] = {
    {"uptime_seconds", "uptime", "Time since the daemon started."},
    {"workers", "workers", "Worker threads."},
    {"clients", "clients", "Clients, apart from the one that asks."},
    {"fault_rules", "faults", "Fault injection rules."},
    {0},
};

static const struct family statistics_families[] = {
    {"messages", "msgs_alloc", "Messages that the daemon holds."},
    {"errors_total", "errors", "Sends that failed, and malformed frames."},
    {"resends_total", "resend_count", "Messages sent again by another path."},
    {"response_timeouts_total", "response_timeout_count", "ACKs and REPLYs that never came."},
    {"tcp_fallbacks_total", "tcp_fallback_count", "Messages that took TCP in place of RDMA."},
    {"credit_waits_total", "credit_wait_count", "Messages that waited for a credit."},
    {"malformed_frames_total", "malformed_count", "Frames that broke the wire protocol."},
    {"stale_frames_total", "stale_frame_count", "EFA frames that belonged to no connection."},
    {"client_congestions_total", "client_congested_count",
     "Messages that arrived for a congested client."},
    {"lazy_overflows_total", "lazy_overflow_count", "PUTs that found a lazy portal's queue full."},
    {"key_revocations_total", "key_revoke_count", "Revoked rkeys."},
    {0},
};

static const struct family traffic_families[] = {
    {"sent_messages_total", "sent", "Messages sent."},
    {"received_messages_total", "received", "Messages received."},
    {"dropped_messages_total", "dropped", "Messages that came and were dropped."},
    {"sent_bytes_total", "bytes sent", "Payload sent."},
    {"received_bytes_total", "bytes received", "Payload received."},
    {"send_errors_total", "errors", "Attempts to send that failed."},
    {"credit_waits_total", "credit waits", "Messages that waited for a credit."},
    {0},
};

static const struct family interface_families[] = {
    {"up", "up", "Whether the interface is up."},
    {"health", "health", "From 0 to 1000. Below 1000, the interface fails with several peers."},
    {0},
};

static const struct family peer_families[] = {
    {"in_flight_messages", "in flight", "Messages that hold a credit."},
    {"waiting_messages", "waiting", "Messages that wait for a credit."},
    {"path_health", "health", "From 0 to 1000. Below 1000, the path has failed or stalled."},
    {0},
};

static const struct family router_families[] = {
    {"state", "enable", "Routing is off (0), on (1), stopping (2) or starting (3)."},
    {"forwarded_messages_total", "forwarded", "Messages forwarded."},
    {"forwarded_bytes_total", "bytes forwarded", "Payload forwarded."},
    {"buffer_waits_total", "buffer waits", "Messages that waited for a router buffer."},
    {"memory_used_bytes", "used bytes", "Router buffers that hold a message."},
    {"memory_allocated_bytes", "allocated bytes", "Router buffers, in use or idle."},
    {"memory_limit_bytes", "limit bytes", "The limit on router buffers."},
    {0},
};

static const struct family drop_families[] = {
    {"dropped_messages_total", "count", "Messages for other nodes that were not forwarded."},
    {0},
};

static const struct family next_hop_families[] = {
    {"forwarding_messages", "forwarding", "Messages that are queued for this next hop."},
    {"forwarded_messages_total", "forwarded", "Messages forwarded to this next hop."},
    {"forward_seconds_total", "forward nsec", "Time from their arrival to their departure."},
    {0},
};

static const struct family transfer_families[] = {
    {"passes_total", "count", "Messages that have been through the state."},
    {"seconds_total", "total nsec", "Time that they spent in it."},
    {0},
};

static const struct label interface_labels[] = {
    {"interface", "interface"}, {"net", "net"}, {"nid", "nid"}, {0}};

/* One series per LND peer. A sum by peer would fall when one closes, and look like a reset. */
static const struct label peer_labels[] = {
    {"peer", "primary nid"}, {"peer_nid", "peer nid"}, {"nid", "local nid"}, {0}};

static const struct label transfer_labels[] = {{"state", "state"}, {"max_size", "max size"}, {0}};

static bool ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

static void write_head(FILE *stream, const char *group, const char *name, const char *type,
                       const char *help)
{
    fprintf(stream, "# HELP " PREFIX "%s%s %s\n", group, name, help);
    fprintf(stream, "# TYPE " PREFIX "%s%s %s\n", group, name, type);
}

static void write_label_value(FILE *stream, const json_t *value)
{
    if (json_is_integer(value))
        fprintf(stream, "%lld", json_integer_value(value));
    for (const char *c = json_string_value(value); c && *c; c++) {
        if (strchr("\\\"\n", *c))
            fputc('\\', stream);
        fputc(*c == '\n' ? 'n' : *c, stream);
    }
}

static void write_labels(FILE *stream, const struct label *labels, const json_t *row)
{
    for (const struct label *label = labels; label && label->name; label++) {
        fprintf(stream, "%c%s=\"", label == labels ? '{' : ',', label->name);
        write_label_value(stream, json_object_get(row, label->key));
        fputs(label[1].name ? "\"" : "\"}", stream);
    }
}

static void write_seconds(FILE *stream, json_int_t nanoseconds)
{
    fprintf(stream, "%lld.%09lld", nanoseconds / 1000000000, nanoseconds % 1000000000);
}

static void write_sample(FILE *stream, const char *group, const struct family *family,
                         const struct label *labels, const json_t *row)
{
    const json_t *value = json_object_get(row, family->key);
    fprintf(stream, PREFIX "%s%s", group, family->name);
    write_labels(stream, labels, row);
    fputc(' ', stream);
    if (ends_with(family->key, "nsec"))
        write_seconds(stream, json_integer_value(value));
    else
        fprintf(stream, "%lld", json_is_true(value) ? 1 : json_integer_value(value));
    fputc('\n', stream);
}

/* `rows` is a list, or the only row. */
static void write_families(FILE *stream, const char *group, const struct family *families,
                           const struct label *labels, const json_t *rows)
{
    for (const struct family *family = families; family->name; family++) {
        write_head(stream, group, family->name,
                   ends_with(family->name, "_total") ? "counter" : "gauge", family->help);
        if (json_is_object(rows))
            write_sample(stream, group, family, labels, rows);
        for (size_t i = 0; i < json_array_size(rows); i++)
            write_sample(stream, group, family, labels, json_array_get(rows, i));
    }
}

static void write_gauge(FILE *stream, const char *name, const char *key, const char *help,
                        const struct label *labels, const json_t *rows)
{
    write_families(stream, "", (const struct family[]){{name, key, help}, {0}}, labels, rows);
}

static void write_histogram(FILE *stream, const json_t *latency)
{
    const char *operation = text_in(latency, "op");
    json_int_t count = 0;
    json_t *bucket;
    size_t i;
    json_array_foreach(json_object_get(latency, "buckets"), i, bucket) {
        count += integer_in(bucket, "count");
        fprintf(stream, PREFIX "operation_duration_seconds_bucket{op=\"%s\",le=\"", operation);
        if (json_object_get(bucket, "below nsec"))
            write_seconds(stream, integer_in(bucket, "below nsec"));
        else
            fputs("+Inf", stream);
        fprintf(stream, "\"} %lld\n", count);
    }
    fprintf(stream, PREFIX "operation_duration_seconds_sum{op=\"%s\"} ", operation);
    write_seconds(stream, integer_in(latency, "total nsec"));
    fprintf(stream, "\n" PREFIX "operation_duration_seconds_count{op=\"%s\"} %lld\n", operation,
            count);
}

static void write_presence(FILE *stream, bool up)
{
    write_head(stream, "", "up", "gauge", "Whether the daemon answered.");
    fprintf(stream, PREFIX "up %d\n", up);
}

static void write_status(FILE *stream, const json_t *status)
{
    const json_t *connections = json_object_get(status, "connections");
    write_head(stream, "", "build_info", "gauge", "The daemon's release.");
    fputs(PREFIX "build_info", stream);
    write_labels(stream, (const struct label[]){{"version", "version"}, {0}}, status);
    fputs(" 1\n", stream);
    write_families(stream, "", node_families, NULL, status);
    write_gauge(stream, "missing_interfaces", "missing", "Configured interfaces that are not open.",
                NULL, json_object_get(status, "interfaces"));
    write_gauge(stream, "peers", "count", "Known peers.", NULL, json_object_get(status, "peers"));
    write_gauge(stream, "active_connections", "active", "Connections past their handshake.", NULL,
                connections);
    write_gauge(stream, "connecting_connections", "connecting", "Connections in their handshake.",
                NULL, connections);
    write_gauge(stream, "attention", "count", "What needs attention, as 'status' lists it.",
                (const struct label[]){{"kind", "kind"}, {0}},
                json_object_get(status, "attention"));
    write_families(stream, "", statistics_families, NULL, json_object_get(status, "statistics"));
}

static void write_router(FILE *stream, const json_t *router, const json_t *lnd_peers)
{
    write_families(stream, "router_", router_families, NULL, router);
    write_families(stream, "router_", drop_families,
                   (const struct label[]){{"cause", "cause"}, {0}},
                   json_object_get(router, "drops"));
    if (integer_in(router, "enable"))
        write_families(stream, "peer_", next_hop_families, peer_labels, lnd_peers);
}

static void write_traffic(FILE *stream, const json_t *traffic)
{
    const json_t *interfaces = json_object_get(traffic, "interfaces");
    const json_t *lnd_peers = json_object_get(traffic, "links");
    const json_t *latencies = json_object_get(traffic, "latency");
    write_families(stream, "interface_", interface_families, interface_labels, interfaces);
    write_families(stream, "interface_", traffic_families, interface_labels, interfaces);
    write_families(stream, "peer_", traffic_families, peer_labels, lnd_peers);
    write_families(stream, "peer_", peer_families, peer_labels, lnd_peers);
    write_router(stream, json_object_get(traffic, "router"), lnd_peers);
    write_head(stream, "", "operation_duration_seconds", "histogram",
               "From the command to the final event, of operations that succeeded.");
    for (size_t i = 0; i < json_array_size(latencies); i++)
        write_histogram(stream, json_array_get(latencies, i));
}

int metrics_write(struct session *session, FILE *stream)
{
    json_t *status = NULL;
    json_t *traffic = NULL;
    json_t *transfers = NULL;
    int result = status_fetch(session, &status);
    if (!result)
        result = session_ask(session, "traffic show", &traffic);
    if (!result)
        result = session_ask(session, "stats transfers", &transfers);
    if (!result) {
        write_presence(stream, true);
        write_status(stream, json_object_get(status, "status"));
        write_traffic(stream, json_object_get(traffic, "traffic"));
        write_families(stream, "transfer_state_", transfer_families, transfer_labels,
                       json_object_get(transfers, "transfers"));
    }
    json_decref(status);
    json_decref(traffic);
    json_decref(transfers);
    return result;
}

void metrics_write_absence(FILE *stream)
{
    write_presence(stream, false);
}

int command_metrics(struct session *session)
{
    if (session->arguments.given & WITH(JSON))
        return MISUSE("metrics are Prometheus text; for JSON see 'status' and 'stats show'");
    if (!(session->arguments.given & WITH(LISTEN)))
        return metrics_write(session, stdout);
    if (!metrics_serve)
        return FAILURE("--listen needs libmicrohttpd, and this efalnetctl was built without it "
                       "(Meson option 'metrics'); without --listen, metrics prints them");
    return metrics_serve(session);
}
