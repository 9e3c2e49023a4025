/* The counters and timings that the tools show. */
#include "support.h"

NODE_SUITE(stats);

Test(stats, a_failed_send_is_counted_under_its_cause)
{
    static const struct {
        int status;
        enum lnet_counter cause;
    } rows[] = {
        {-ETIMEDOUT, LNET_SEND_TIMED_OUT},      {-ECANCELED, LNET_SEND_ABORTED},
        {-ESHUTDOWN, LNET_SEND_ABORTED},        {-ENETDOWN, LNET_SEND_INTERRUPTED},
        {-ENOMEM, LNET_SEND_NO_MEMORY},         {-ENOBUFS, LNET_SEND_NO_MEMORY},
        {-EDQUOT, LNET_SEND_NO_MEMORY},         {-ECOMM, LNET_SEND_BROKE_OFF},
        {-ENETUNREACH, LNET_NO_ROUTE},          {-EADDRNOTAVAIL, LNET_NO_ROUTE},
        {-EHOSTUNREACH, LNET_PEER_UNREACHABLE}, {-ENODATA, LNET_PEER_REFUSED},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        uint64_t expected[LNET_COUNTERS] = {[LNET_SEND_FAILED] = 2};

        expected[rows[i].cause] = 2;
        lnet_node_reset_counters(node.lnet);
        start(operation_to(&near, LNET_PUT, 1));
        lnet_message_sent(next_sent(), rows[i].status);
        start(operation_to(&far, LNET_PUT, 1));
        lnet_message_undelivered(next_sent(), rows[i].status);
        cr_assert_arr_eq(totals()->counters, expected, sizeof expected, "row %zu", i);
        cr_assert_arr_eq(ni_traffic()->counters, expected, LNET_PEER_COUNTERS * sizeof *expected);
        cr_assert(!ni_traffic()->sent[LNET_PUT] &&
                  !ni_traffic()->trips[LNET_TRIP_PUT_EGRESS].count);
        cr_assert_eq(totals()->timings.put.buckets[0], 0, "only a success has a latency");
    }
}

/* Each message has a length of its own, so the sums of bytes tell which were counted. */
static void exchange_with(const struct nid *peer)
{
    struct lnet_header put = request_from(peer, LNET_PUT, 150);

    start(operation_to(peer, LNET_PUT, 1));
    let_go();
    start(operation_to(peer, LNET_GET, 3));
    struct lnet_header get = let_go();

    arrive(response_to(&get, 2), 0);
    start(operation_to(peer, LNET_GET, 5));
    lnet_message_fetched(next_sent(), 4);
    arrive(request_from(peer, LNET_GET, 8), 0);
    let_go();
    lnet_message_received(accept_header(request_from(peer, LNET_GET, 16), LNET_DIRECT_GET), 0);
    lnet_message_received(accept_header(request_from(peer, LNET_GET, 32), LNET_DIRECT_GET), -ECOMM);
    put.handle = (struct lnet_handle){1, 1};
    arrive(put, 0);
    let_go();
    lnet_message_received(accept_header(put, LNET_PAYLOAD_REMOTE), -ECOMM);
    put.match_bits++;
    arrive(put, 0);
    cr_assert_null(next_sent());
}

static void expect_two_exchanges(const struct lnet_traffic *traffic)
{
    static const struct lnet_traffic expected = {
        .sent = {[LNET_PUT] = 2, [LNET_GET] = 4, [LNET_REPLY] = 4, [LNET_ACK] = 2},
        .received = {[LNET_PUT] = 2, [LNET_GET] = 4, [LNET_REPLY] = 4},
        .dropped = {[LNET_PUT] = 4, [LNET_GET] = 2},
        .sent_bytes = UINT64_C(2) * (1 + 8 + 16),
        .received_bytes = UINT64_C(2) * (2 + 4 + 100),
        .dropped_bytes = UINT64_C(4) * 150,
        .trips = {[LNET_TRIP_PUT_EGRESS].count = 2, [LNET_TRIP_GET_REPLY].count = 4},
    };

    cr_assert_arr_eq(traffic, &expected, sizeof expected);
}

static void exchange_on_both_workers(void)
{
    struct lnet_me_spec spec = entry_of(100);

    spec.manage_remote = spec.truncate = true;
    attach(spec);
    exchange_with(&near);
    exchange_with(&far);
}

Test(stats, traffic_is_counted_by_type_and_outlives_its_lnd_peers_and_its_ni)
{
    unsigned index = node.ni->index;

    exchange_on_both_workers();
    expect_two_exchanges(ni_traffic());
    stub->options.keeps_peers = false;
    jump(SECOND);
    cr_assert_null(lnd_peer_find(&stub->queues[0], &near));
    expect_two_exchanges(ni_traffic());
    lnet_ni_remove(node.ni, SECOND);
    expect_two_exchanges(&totals()->traffic[index]);
    finish_removals();
    expect_two_exchanges(&node.lnet->departed_traffic);
    lnet_node_reset_counters(node.lnet);
    cr_assert_eq(node.lnet->departed_traffic.sent_bytes, 0);
}

static unsigned resets;

static void count_reset(struct lnd_peer *lnd_peer)
{
    (void)lnd_peer;
    resets++;
}

Test(stats, a_reset_zeroes_all_even_while_the_ni_drains)
{
    static const struct lnet_stats zero;

    exchange_on_both_workers();
    stub->options.keeps_peers = false;
    jump(SECOND);
    exchange_with(&far);
    stub->lnd.reset_counters = count_reset;
    lnet_ni_remove(node.ni, SECOND);
    lnet_node_reset_counters(node.lnet);
    cr_assert_arr_eq(totals()->traffic, zero.traffic, sizeof zero.traffic);
    cr_assert_arr_eq(&totals()->timings, &zero.timings, sizeof zero.timings);
    cr_assert_eq(resets, 1);
}

/* The request takes `time` to leave, and its response as long again. */
static void round_trip(const struct nid *peer, enum lnet_type type, nanos time)
{
    struct lnet_operation_spec spec = operation_to(peer, type, 1);

    spec.ack = true;
    start(spec);
    jump(time);
    struct lnet_header request = let_go();

    jump(time);
    arrive(response_to(&request, 1), 0);
    run_until_idle();
}

static void expect_trips(enum lnet_trip trip, struct lnet_trip_times expected)
{
    cr_assert_arr_eq(&ni_traffic()->trips[trip], &expected, sizeof expected, "trip %d", trip);
}

Test(stats, round_trips_are_timed_from_the_start_of_their_operation)
{
    round_trip(&near, LNET_PUT, 3000);
    round_trip(&near, LNET_PUT, 5000);
    round_trip(&far, LNET_PUT, 2000);
    round_trip(&far, LNET_PUT, 4000);
    round_trip(&near, LNET_GET, 7000);
    expect_trips(LNET_TRIP_PUT_EGRESS, (struct lnet_trip_times){4, 14000, 2000, 5000});
    expect_trips(LNET_TRIP_PUT_ACK, (struct lnet_trip_times){4, 28000, 4000, 10000});
    expect_trips(LNET_TRIP_GET_REPLY, (struct lnet_trip_times){1, 14000, 14000, 14000});
    expect_trips(LNET_TRIP_FORWARD, (struct lnet_trip_times){0});

    const struct lnet_timings *timings = &totals()->timings;
    const struct lnet_phase_time *response = &timings->phases[LNET_PHASE_RESPONSE][0];

    cr_assert(timings->put.total == 28000 && timings->get.total == 14000);
    cr_assert(timings->put.buckets[2] == 1 && timings->put.buckets[3] == 2);
    cr_assert(timings->put.buckets[4] == 1 && timings->get.buckets[4] == 1);
    cr_assert(response->count == 5 && response->total == 21000 && response->longest == 7000);
}

static void expect_phase(enum lnet_phase phase, uint64_t count, nanos total)
{
    const struct lnet_phase_time *time = &totals()->timings.phases[phase][0];

    cr_assert(time->count == count && time->total == total, "%s: %ju in %ju ns",
              lnet_phase_name(phase), time->count, time->total);
}

Test(stats, a_wait_is_timed_once_and_ends_when_the_message_goes_on)
{
    struct lnet_operation_spec get = operation_to(&near, LNET_GET, 1);

    lnet_portal_set_lazy(node.lnet, PORTAL, true);
    for (int i = 0; i <= PEER_CREDITS; i++)
        start(operation_to(&far, LNET_PUT, 1));
    arrive(request_from(&far, LNET_PUT, 1), 0);
    accept_header(request_from(&near, LNET_PUT, 1), LNET_PAYLOAD_REMOTE);
    jump(1000);
    let_go();
    jump(2000);
    attach(entry_of(10));
    for (int i = 0; i < PEER_CREDITS; i++)
        let_go();
    expect_phase(LNET_PHASE_CREDIT, 1, 1000);
    expect_phase(LNET_PHASE_MATCH, 2, 6000);
    cr_assert_eq(ni_traffic()->counters[LNET_CREDIT_AWAITED], 1);

    get.send_event = true;
    struct lnet_operation *operation = start(get);
    unsigned events = node_events_waiting(&node);

    let_go();
    jump(5 * SECOND);
    lnet_operation_cancel(operation);
    expect_phase(LNET_PHASE_RESPONSE, 1, 5 * SECOND);
    cr_assert_eq(node_events_waiting(&node), events + 2, "a probe repeats no SEND event");
}

Test(stats, sizes_and_latencies_fall_into_their_documented_classes)
{
    static const uint32_t limits[] = {256, 4096, 65536};
    struct lnet_timings timings = {0};

    for (size_t i = 0; i < ARRAY_LENGTH(limits); i++) {
        lnet_timings_note_phase(&timings, LNET_PHASE_PEER, limits[i], 1);
        cr_assert_eq(timings.phases[LNET_PHASE_PEER][i].count, i ? 2 : 1);
        lnet_timings_note_phase(&timings, LNET_PHASE_PEER, limits[i] + 1, 1);
        cr_assert_eq(timings.phases[LNET_PHASE_PEER][i + 1].count, 1);
    }
    for (unsigned i = 0; i + 1 < LNET_LATENCY_BUCKETS; i++) {
        lnet_latency_note(&timings.put, (UINT64_C(1024) << i) - 1);
        lnet_latency_note(&timings.get, UINT64_C(1024) << i);
        cr_assert(timings.put.buckets[i] == 1 && timings.get.buckets[i + 1] == 1, "bucket %u", i);
    }
    lnet_latency_note(&timings.put, 1000 * SECOND);
    cr_assert_eq(timings.put.buckets[LNET_LATENCY_BUCKETS - 1], 1);
}

static void describe(struct lnd_peer *lnd_peer, lnet_connection_visitor *visit, void *context)
{
    visit(&(struct lnet_connection_info){.version = lnd_peer->nid.address[3]}, context);
}

Test(stats, a_snapshot_has_each_lnd_peer_and_connection_in_the_order_of_their_nids)
{
    const struct nid last = nid_named("10.0.0.4@tcp");
    struct stub_ni *second =
        stub_ni_open(node.lnet, (struct stub_options){.nid = nid_named("10.0.0.9@tcp")});
    static struct lnet_stats stats;
    size_t count;

    stub->lnd.describe = describe;
    lnd_peer_of(&last);
    lnd_peer_of(&near);
    lnd_peer_of(&far);
    lnd_peer_get(second->queues, &near);
    lnd_peer_get(second->queues, &last);
    cr_assert_eq(lnet_stats_take(node.lnet, &stats), 0);
    cr_assert(stats.lnd_peer_count == 5 && stats.connection_count == 3);
    for (unsigned i = 0; i < 3; i++) {
        const struct lnet_connection_record *record = &stats.connections[i];

        cr_assert(record->peer.address[3] == 2 + i && record->info.version == 2 + i);
        cr_assert(record->ni == node.ni && record->worker == i % 2);
    }
    cr_assert(lnet_stats_for_nid(&stats, &near, &count) == &stats.lnd_peers[0] && count == 2);
    cr_assert(lnet_stats_for_nid(&stats, &far, &count) == &stats.lnd_peers[2] && count == 1);
    cr_assert(lnet_stats_for_nid(&stats, &last, &count) == &stats.lnd_peers[3] && count == 2);
    cr_assert(!lnet_stats_for_nid(&stats, &node.nid, &count) && count == 0);
    lnet_stats_free(&stats);

    lnet_ni_remove(&second->ni, SECOND);
    cr_assert_eq(lnet_stats_take(node.lnet, &stats), 0);
    cr_assert_eq(stats.lnd_peer_count, 3, "an NI that drains lists none");
    lnet_stats_free(&stats);
}

static struct lnd_peer_stats only_lnd_peer(void)
{
    static struct lnet_stats stats;

    run_until_idle();
    cr_assert(lnet_stats_take(node.lnet, &stats) == 0 && stats.lnd_peer_count == 1);
    struct lnd_peer_stats record = stats.lnd_peers[0];

    lnet_stats_free(&stats);
    return record;
}

Test(stats, a_snapshot_shows_what_is_under_way_and_the_most_since_a_reset)
{
    uint64_t before = totals()->most_messages;

    attach(entry_of(10));
    struct lnet_message *put = accept_header(request_from(&far, LNET_PUT, 1), LNET_PAYLOAD_REMOTE);

    for (int i = 0; i < PEER_CREDITS + 2; i++)
        start(operation_to(&far, LNET_PUT, 1));
    struct lnd_peer_stats peer = only_lnd_peer();

    cr_assert(peer.in_flight == PEER_CREDITS && peer.backlog == 2 && peer.held == PEER_CREDITS + 3);
    cr_assert(!peer.forwarding && !peer.uses_gateway);
    cr_assert(totals()->operations == PEER_CREDITS + 2 && totals()->messages == PEER_CREDITS + 3);
    lnet_message_received(put, 0);
    for (int i = 0; i <= PEER_CREDITS; i++)
        let_go();
    cr_assert_eq(totals()->most_messages, before + PEER_CREDITS + 3);
    cr_assert_eq(only_lnd_peer().most_in_flight, PEER_CREDITS);
    lnet_node_reset_counters(node.lnet);
    cr_assert_eq(only_lnd_peer().most_in_flight, 1);
}
