/* Each figure is shown in its own place. So that a mix-up shows, no two of them are equal. */
#include "support.h"

TestSuite(figures, .fini = daemons_stop);

/* JSON that is written with single quotes. */
static char *json(const char *text)
{
    char *copy = text_of("%s", text);

    for (char *quote = copy; (quote = strchr(quote, '\''));)
        *quote = '"';
    return copy;
}

#define STATUS                                                                                    \
    "'status': {'version': 'v', 'uptime': 61, 'workers': 2, 'primary nid': '0@lo', 'clients': 3," \
    "'interfaces': {'efa': {'up': 4, 'down': 5}, 'tcp': {'up': 6, 'down': 7}}, 'attention': [],"  \
    "'peers': {'count': 8, 'nids': 9}, 'connections': {'active': 10, 'connecting': 11},"          \
    "'statistics': {'send_count': 12, 'recv_count': 13, 'errors': 14, 'drop_count': 15,"          \
    "'response_timeout_count': 16, 'tcp_fallback_count': 17, 'msgs_alloc': 18,"                   \
    "'resend_count': 19, 'credit_wait_count': 20, 'malformed_count': 21,"                         \
    "'stale_frame_count': 22, 'client_congested_count': 23, 'lazy_overflow_count': 24,"           \
    "'key_revoke_count': 25, 'send_length': 1023, 'recv_length': 1572864}}"
#define TRAFFIC                                                                                  \
    "'traffic': {'links': [{'primary nid': 'p', 'peer nid': 'r', 'local nid': 'l', 'sent': 31,"  \
    "'received': 32, 'dropped': 33, 'bytes sent': 34, 'bytes received': 35, 'errors': 36,"       \
    "'credit waits': 37, 'in flight': 38, 'waiting': 39, 'health': 1000},"                       \
    "{'primary nid': 'p', 'peer nid': 's', 'in flight': 100}, {'primary nid': 'q', 'in flight':" \
    "1000}], 'latency': [{'op': 'get', 'total nsec': 2000000005,"                                \
    "'buckets': [{'below nsec': 1024, 'count': 40}, {'count': 41}]}]}"
#define TRANSFERS                                                                       \
    "'transfers': [{'state': 'peer', 'max size': 4096, 'count': 50, 'avg nsec': 51100," \
    "'max nsec': 52200, 'total nsec': 53300000}]"
#define LINK "{peer=\"p\",peer_nid=\"r\",nid=\"l\"}"

Test(figures, of_status)
{
    cr_assert_str_eq(output_given(json("{" STATUS "}"), WORDS("status")),
                     "efalnetd     v, up 0:01:01, 2 workers\n"
                     "Primary NID  0@lo\n"
                     "Interfaces   EFA 4 of 9 up, TCP 6 of 13 up, 0 missing\n"
                     "Peers        8, with 9 NIDs\n"
                     "Connections  10 active, 11 connecting\n"
                     "Clients      3\n"
                     "Sent         12 messages, 1023 bytes\n"
                     "Received     13 messages, 1.5 MiB\n"
                     "Failures     14 errors, 15 dropped, 16 timed out, 17 fell back\n"
                     "Needs attention:\n"
                     "  Nodes with no interface (this one): 1; see 'net add --help'\n");
}

Test(figures, of_metrics)
{
    const char *text =
        output_given(json("{" STATUS "," TRAFFIC "," TRANSFERS "}"), WORDS("metrics"));

    for (const char *const *line = WORDS(
             "uptime_seconds 61", "workers 2", "clients 3", "peers 8", "active_connections 10",
             "connecting_connections 11", "errors_total 14", "response_timeouts_total 16",
             "tcp_fallbacks_total 17", "messages 18", "resends_total 19", "credit_waits_total 20",
             "malformed_frames_total 21", "stale_frames_total 22", "client_congestions_total 23",
             "lazy_overflows_total 24", "key_revocations_total 25",
             "peer_sent_messages_total" LINK " 31", "peer_received_messages_total" LINK " 32",
             "peer_dropped_messages_total" LINK " 33", "peer_sent_bytes_total" LINK " 34",
             "peer_received_bytes_total" LINK " 35", "peer_send_errors_total" LINK " 36",
             "peer_credit_waits_total" LINK " 37", "peer_in_flight_messages" LINK " 38",
             "peer_waiting_messages" LINK " 39", "peer_path_health" LINK " 1000",
             "operation_duration_seconds_bucket{op=\"get\",le=\"0.000001024\"} 40",
             "operation_duration_seconds_bucket{op=\"get\",le=\"+Inf\"} 81",
             "operation_duration_seconds_sum{op=\"get\"} 2.000000005",
             "transfer_state_seconds_total{state=\"peer\",max_size=\"4096\"} 0.053300000");
         *line; line++)
        ASSERT_CONTAINS(text, text_of("\nefalnetd_%s\n", *line));
}

Test(figures, of_transfers)
{
    cr_assert_str_eq(output_given(json("{" TRANSFERS "}"), WORDS("stats", "transfers")),
                     "UP-TO STATE COUNT AVG-US MAX-US TOTAL-MS\n"
                     "4K    peer  50    51.1   52.2   53.3\n");
}

Test(figures, of_top_are_summed_by_peer_and_in_all)
{
    json_t *frame = json_parse(output_given(
        json("{" TRAFFIC "}"), WORDS("top", "--json", "--count", "1", "--interval", "0.001")));

    cr_assert_eq(number_at(frame, "top/peers/0/in flight"), 138);
    cr_assert_eq(number_at(frame, "top/total/in flight"), 1138);
}

Test(figures, of_paths_across_rails_are_only_counted_without_v)
{
    const char *answer = json("{'path': {'taken': [{'verdict': 'taken'}, {'verdict': 'taken'}],"
                              "'rejected': [{'verdict': 'rail', 'why': 'w', 'health': 7}]}}");

    ASSERT_CONTAINS(output_given(answer, WORDS("peer", "path", "1.2.3.4@efa")),
                    "over 2 paths.\n\nRESULT\ntaken\ntaken\n\nrail: w\n"
                    "-v also lists the paths across rails: 1\n");
    ASSERT_CONTAINS(output_given(answer, WORDS("peer", "path", "1.2.3.4@efa", "-v")),
                    "\nrail   7\n\nrail: w\n");
}

/* With no discovery, so that every message is the test's. */
static struct efalnet_nid start_quiet_pair(void)
{
    b = daemon_start((struct daemon_options){.more = "global: {discovery: 0}\n"});
    a = daemon_start((struct daemon_options){
        .host = 1,
        .yaml = text_of("net: [{net type: efa, local NI(s): [{interfaces: {0: '%s'}, "
                        "tunables: {peer_credits: 2}}]}]\n"
                        "global: {discovery: 0}\n"
                        "efalnetd: {workers: 1, nids: large}\n",
                        efa_device_name(loopback_address(1))),
    });
    return daemon_nid(b, "efa");
}

/* Whether the object has these keys with these values, among others. */
static bool has(json_t *object, const char *keys)
{
    json_t *merged = json_deep_copy(object);

    json_object_update_recursive(merged, json_parse(json(keys)));
    bool same = json_equal(merged, object);

    json_decref(merged);
    return same;
}

static json_t *link_of(const struct daemon *daemon)
{
    return json_at(daemon_show(daemon, "traffic show"), "traffic/links/0");
}

Test(figures, of_the_daemon_count_each_type_and_direction)
{
    const char *by_type = "{'statistics': {'send_count': 5, 'recv_count': 5, 'drop_count': 1},"
                          "'sent_stats': {'put': 0, 'get': 0, 'reply': 3, 'ack': 2},"
                          "'received_stats': {'put': 2, 'get': 3, 'reply': 0, 'ack': 0},"
                          "'dropped_stats': {'put': 1, 'get': 0, 'reply': 0, 'ack': 0}}";
    const struct efalnet_nid target = start_quiet_pair();
    struct efalnet *net = daemon_open(a);
    struct efalnet *far = daemon_open(b);
    char data[100] = {0};

    MUST(efalnet_inbox_open(far, 40, 1, 0, &(struct efalnet_inbox *){0}));
    MUST(efalnet_offer_open(far, 40, 2, data, 7, &(struct efalnet_offer *){0}));
    for (int i = 0; i < 2; i++)
        MUST(efalnet_put(net, &target, 40, 1, data, sizeof data));
    for (int i = 0; i < 3; i++)
        MUST(efalnet_get(net, &target, 40, 2, 0, data, 7));
    output_of(a, WORDS("put", daemon_nid_text(b, "efa"), "--portal", "41", "--match", "1", "-"));
    AWAIT(has(link_of(b), "{'sent': 5, 'dropped': 1}"));

    cr_expect(has(link_of(b), "{'received': 5, 'bytes sent': 21, 'bytes received': 200}"));
    cr_expect(has(link_of(a), "{'sent': 6, 'received': 5, 'dropped': 0, 'errors': 0}"));
    cr_expect(has(node_interface(b, 0), by_type));
    cr_expect(has(node_peer_ni(b, daemon_nid_text(a, "efa")), by_type));
}

Test(figures, of_the_daemon_show_the_credits_in_use)
{
    struct efalnet_transfer put = {.target = start_quiet_pair(), .portal = 40, .length = 100000};
    struct efalnet *net = daemon_open(a);

    output_of(b, WORDS("fault", "point", "add", "--step", "PUTR_REQ", "--action", "ignore"));
    MUST(efalnet_region_create(net, put.length, EFALNET_REGION_SOURCE, &put.region));
    for (int i = 0; i < 5; i++)
        MUST(efalnet_queue_put(net, &put));
    MUST(efalnet_sync(net));
    AWAIT(number_at(ctl_json(b, WORDS("fault", "show")), "fault/0/struck") == 2);

    cr_expect(has(link_of(a), "{'in flight': 2, 'waiting': 3}"));
    cr_expect(has(node_peer_ni(a, daemon_nid_text(b, "efa")),
                  "{'max_ni_tx_credits': 2, 'available_tx_credits': -3, 'min_tx_credits': -3,"
                  "'tx_q_num_of_buf': 3, 'refcount': 6}"));
}
