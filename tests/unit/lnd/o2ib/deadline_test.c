/* The time-outs, pauses and probes of docs/reference/o2ib.md, each at its exact time. */
#include "lib/deadline.h"
#include "support.h"

#define LND_TIMEOUT (10 * SECOND)

static struct node *node;

static void start(void)
{
    peer_start();
    node = node_start(1, (struct node_options){.timeout = LND_TIMEOUT / SECOND});
}

static struct link *join(void)
{
    start();
    return peer_join(node);
}

static bool has(const char *state)
{
    return node_connections(node, state, NULL) != 0;
}

static struct outcome *post_for(uint32_t length, nanos timeout)
{
    struct lnet_operation_spec spec = node_operation(node, &peer.nid, LNET_PUT, length);

    spec.timeout = timeout;
    return node_run(node, spec);
}

/* Connecting */

ROCE_TEST(a_call_that_gets_no_answer_is_reported_after_1_s_and_given_up_after_12)
{
    start();
    struct outcome *put = node_post(node, peer.nid, 64);

    peer_await_call();
    nanos began = node_connection(node, "CONNECTING").created_at;

    cr_assert_eq(lnet_ni_disconnect(node->ni, NULL), 0);
    ASSERT_BEGINS_AT(began + SECOND, reports.failures);
    ASSERT_BEGINS_AT(began + 12 * SECOND, put->ended);
    cr_assert(put->status == -EHOSTUNREACH && !has("CONNECTING"));
    ASSERT_LOGGED("no answer");
}

static void assert_calls_after(nanos pause)
{
    jump(pause - 1);
    cr_assert_not(has("CONNECTING"), "before %ld ns", (long)pause);
    jump(1);
    cr_assert(has("CONNECTING"), "not after %ld ns", (long)pause);
}

static void reject_call(uint8_t reason)
{
    peer_await_call();
    peer_send_reject(reject_for(reason), sizeof(struct wire_reject));
    UNTIL(!has("CONNECTING"));
}

static void accept_and_close(void)
{
    peer_accept(connack_for(peer_await_call()));
    UNTIL(node->ended == node->started);
    lnet_ni_disconnect(node->ni, NULL);
    jump(10 * MILLISECOND);
}

ROCE_TEST(the_pause_after_a_race_doubles_to_100_ms_until_a_call_has_ended)
{
    start();
    for (int round = 0; round < 3; round++) {
        node_post(node, peer.nid, 64);
        for (unsigned i = 0; i < (round ? 2 : 9); i++) {
            reject_call(O2IB_REJECT_RACE);
            assert_calls_after(MIN(MILLISECOND << i, 100 * MILLISECOND));
        }
        if (round)
            reject_call(O2IB_REJECT_FATAL);
        else
            accept_and_close();
        jump(10 * MILLISECOND);
    }
}

ROCE_TEST(the_pause_after_a_failure_doubles_to_200_ms_until_a_call_succeeds)
{
    start();
    for (unsigned round = 0; round < 2; round++) {
        node_post(node, peer.nid, 64);
        for (unsigned i = 0; i < (round ? 1 : 6); i++) {
            reject_call(O2IB_REJECT_NO_RESOURCES);
            cr_assert_eq(reports.failures, 6 * round + i + 1);
            node_post(node, peer.nid, 64);
            assert_calls_after(MIN(10 * MILLISECOND << i, 200 * MILLISECOND));
        }
        accept_and_close();
    }
}

ROCE_TEST(a_peer_that_accepts_and_closes_is_called_once_in_10_ms)
{
    start();
    node_post(node, peer.nid, 64);
    struct link *link = peer_accept(connack_for(peer_await_call()));

    node_finish(node);
    nanos began = node_connection(node, "ACTIVE").created_at;

    rc_close(link->rc);
    UNTIL(!has("ACTIVE"));
    node_post(node, peer.nid, 64);
    peer_await_call();
    cr_assert_geq(node_connection(node, "CONNECTING").created_at, began + 10 * MILLISECOND);
}

ROCE_TEST(a_caller_that_does_not_finish_its_handshake_is_called_after_1_s_and_closed_after_30)
{
    start();
    peer.stalls_in_call = true;
    peer_begin_call(node, peer_connreq(node));
    UNTIL(has("ACCEPTING"));
    nanos began = now;

    node_post(node, peer.nid, 64);
    ASSERT_BEGINS_AT(began + SECOND, has("CONNECTING"));
    ASSERT_BEGINS_AT(began + 30 * SECOND, !has("ACCEPTING"));
}

IWARP_TEST(a_caller_that_stays_silent_is_called_after_1_s_and_closed_after_200)
{
    start();
    struct link *silent = peer_begin_call(node, peer_connreq(node));

    UNTIL(has("ACCEPTED"));
    nanos accepted = now;

    node_post(node, peer.nid, 64);
    ASSERT_BEGINS_AT(node_connection(node, "ACCEPTED").created_at + SECOND, has("CONNECTING"));
    link_expect(peer_accept(connack_for(peer_await_call())), O2IB_IMMEDIATE);
    ASSERT_BEGINS_AT(accepted + 200 * SECOND, !has("ACCEPTED"));
    UNTIL(!silent->rc);
    cr_assert(has("ACTIVE"));
}

SIW_TEST(a_silent_caller_is_pinged_after_1_s)
{
    start();
    struct link *link = peer_begin_call(node, peer_connreq(node));

    UNTIL(has("ACCEPTED"));
    ASSERT_BEGINS_AT(now + SECOND, has("ACTIVE"));
    link_expect(link, O2IB_GET_REQ);
    cr_assert_eq(node_connection(node, "ACTIVE").credits, DEPTH - 1);
    pass(SECOND);
    cr_assert_eq(device.probes, 0);
}

BOTH_TEST(only_on_iwarp_do_seven_probes_follow_a_first_frame)
{
    unsigned probes = device_kind == RC_SOFT_IWARP ? 7 : 0;

    start();
    struct outcome *put = node_post(node, peer.nid, 64);

    peer_answer_call(connack_for(peer_await_call()));
    UNTIL(put->ended);
    for (unsigned i = 0; i < probes; i++)
        ASSERT_BEGINS_AT(now + (50 * MILLISECOND << i), device.probes == i + 1);
    pass(20 * SECOND);
    cr_assert_eq(device.probes, probes);
}

IWARP_TEST(a_frame_of_the_peers_ends_those_probes)
{
    start();
    node_post(node, peer.nid, 64);
    struct link *link = peer_accept(connack_for(peer_await_call()));

    link_expect(link, O2IB_IMMEDIATE);
    link_send(link, link_request(link, O2IB_IMMEDIATE, LNET_PUT, 10));
    UNTIL(node->puts->events);
    unsigned probes = device.probes;

    pass(20 * SECOND);
    cr_assert_eq(device.probes, probes);
}

/* Established connections */

ROCE_TEST(a_send_that_does_not_complete_is_reported_after_1_s_and_then_closes_its_connection)
{
    join();
    jump(5 * SECOND);
    peer.is_stalled = true;
    struct outcome *put = node_post(node, peer.nid, 64);
    nanos posted = now;

    ASSERT_BEGINS_AT(posted + SECOND, reports.failures);
    node_post(node, peer.nid, 64);
    ASSERT_BEGINS_AT(posted + LND_TIMEOUT, !has("ACTIVE"));
    UNTIL(put->ended);
    cr_assert_eq(put->status, -ETIMEDOUT);
    ASSERT_LOGGED("completed nothing");
}

static nanos spend_all_credits(void)
{
    for (unsigned i = 0; i < DEPTH; i++)
        node_post(node, peer.nid, 1);
    nanos spent = now;

    run_until_idle();
    node_finish(node);
    return spent;
}

ROCE_TEST(a_peer_that_returns_no_credit_is_reported_after_1_s_and_then_called_anew)
{
    struct link *link = join();

    jump(5 * SECOND);
    nanos spent = spend_all_credits();
    struct outcome *brief = post_for(1, 3 * SECOND);
    struct outcome *patient = node_post(node, peer.nid, 1);
    nanos queued = now;

    ASSERT_BEGINS_AT(spent + SECOND, reports.failures);
    ASSERT_BEGINS_AT(queued + 3 * SECOND, brief->ended);
    ASSERT_BEGINS_AT(spent + LND_TIMEOUT, !has("ACTIVE"));
    link_expect(peer_accept(connack_for(peer_await_call())), O2IB_IMMEDIATE);
    UNTIL(patient->ended && !link->rc);
    cr_assert(brief->status == -ETIMEDOUT && patient->status == 0);
    ASSERT_LOGGED("returned no credit");
}

ROCE_TEST(a_peer_may_keep_credits_that_nothing_waits_for)
{
    struct link *link = join();

    spend_all_credits();
    jump(2 * LND_TIMEOUT);
    link_send(link, link_request(link, O2IB_PUT_REQ, LNET_PUT, BULK));
    pass(SECOND);
    cr_assert(has("ACTIVE") && reports.failures == 0);
}

/* A kernel that is short of memory does this. */
ROCE_TEST(a_put_req_without_an_answer_is_followed_by_a_probe_and_then_closes_its_connection)
{
    struct link *link = join();
    struct outcome *put = node_post(node, peer.nid, BULK);
    nanos posted = now;

    run_until_idle();
    link_expect(link, O2IB_PUT_REQ);
    pass(SECOND);
    link_return(link, 1);
    UNTIL(node_connection(node, "ACTIVE").credits == DEPTH);
    ASSERT_BEGINS_AT(now + 2 * SECOND, device.probes);
    pass(SECOND);
    cr_assert(device.probes == 1 && reports.failures == 0);
    ASSERT_BEGINS_AT(posted + LND_TIMEOUT, !has("ACTIVE"));
    UNTIL(put->ended && !link->rc);
    cr_assert(put->status == -ETIMEDOUT && reports.failures == 1 && reports.lines == 1);
}

ROCE_TEST(an_immediate_times_out_alone_though_it_is_posted)
{
    struct link *link = join();

    peer.is_stalled = true;
    struct outcome *patient = node_post(node, peer.nid, 1);
    struct outcome *brief = post_for(10, 2 * SECOND);

    ASSERT_BEGINS_AT(now + 2 * SECOND, brief->ended);
    peer.is_stalled = false;
    UNTIL(patient->ended && link->received == 2);
    run_briefly();
    const struct lnet_connection_counters counters = node_connection(node, "ACTIVE").counters;

    cr_assert(brief->status == -ETIMEDOUT && patient->status == 0);
    cr_assert(counters.sent == 1 && counters.sent_bytes == 1 && counters.errors == 1);
}

ROCE_TEST(a_source_that_the_device_may_read_closes_its_connection_1_s_after_its_time_out)
{
    struct link *link = join();
    struct outcome *put = post_for(BULK, 2 * SECOND);
    nanos began = now;
    struct wire ack = link_frame(link, O2IB_PUT_ACK);

    run_until_idle();
    ack.ack.cookie = link_expect(link, O2IB_PUT_REQ).request.cookie;
    link_describe(link, &ack, BULK, 1);
    link_send(link, ack);
    step();
    peer.is_stalled = true;
    struct outcome *other = node_post(node, peer.nid, 1);

    pass(100 * MILLISECOND);
    ASSERT_BEGINS_AT(began + 3 * SECOND, !has("ACTIVE") || put->ended);
    UNTIL(put->ended && other->ended);
    cr_assert(put->status == -ETIMEDOUT && other->status == -ECOMM);
}

ROCE_TEST(the_wait_for_a_match_does_not_count_towards_a_transfers_time_out)
{
    struct lnet_limits limits = lnet_default_limits;

    limits.lazy_portal = limits.lazy_worker = (struct lnet_lazy_load){0};
    node = node_start(1, (struct node_options){.timeout = LND_TIMEOUT / SECOND, .limits = &limits});
    struct link *link = peer_join(node);

    lnet_portal_set_lazy(node->lnet, PORTAL, true);
    lnet_client_set_congested(&node->client, true);
    link_send(link, link_request(link, O2IB_PUT_REQ, LNET_PUT, BULK));
    pass(2 * LND_TIMEOUT);
    lnet_client_set_congested(&node->client, false);
    link_expect(link, O2IB_PUT_ACK);
    pass(LND_TIMEOUT - SECOND);
    cr_assert(has("ACTIVE"));
    pass(2 * SECOND);
    cr_assert(!has("ACTIVE") && node->puts->status == -ETIMEDOUT);
}

ROCE_TEST(a_connection_drains_until_its_transfers_have_ended_or_for_1_s)
{
    start();
    for (int is_answered = 1; is_answered >= 0; is_answered--) {
        struct link *link = peer_join(node);
        struct outcome *put = node_post(node, peer.nid, BULK);
        uint64_t cookie = link_expect(link, O2IB_PUT_REQ).request.cookie;

        cr_assert_eq(lnet_ni_disconnect(node->ni, NULL), 1);
        cr_assert_eq(lnet_ni_disconnect(node->ni, NULL), 0);
        if (is_answered) {
            link_end(link, O2IB_PUT_NAK, cookie, 0);
            UNTIL(put->ended);
            pass(2 * LNET_SWEEP_INTERVAL);
            cr_assert_not(has("DRAINING"));
        } else {
            ASSERT_BEGINS_AT(now + SECOND, !has("DRAINING"));
        }
        UNTIL(put->ended && !link->rc);
        cr_assert_eq(put->status, is_answered ? 0 : -ECOMM);
    }
}

ROCE_TEST(a_silent_peer_is_probed_after_100_s_and_remembered_for_180_s_without_a_connection)
{
    struct link *link = join();

    jump(50 * SECOND);
    link_send(link, link_request(link, O2IB_IMMEDIATE, LNET_PUT, 10));
    UNTIL(node->puts->events);
    ASSERT_BEGINS_AT(node_connection(node, "ACTIVE").used_at + 100 * SECOND, device.probes);
    run_briefly();
    jump(SECOND);
    lnet_ni_disconnect(node->ni, NULL);
    ASSERT_BEGINS_AT(now + 180 * SECOND, node->ni->queues[0]->lnd_peer_count == 0);
}

ROCE_TEST(a_peer_that_owes_a_reply_is_probed)
{
    struct link *link = join();

    node_run(node, node_operation(node, &peer.nid, LNET_GET, 1));
    link_expect(link, O2IB_IMMEDIATE);
    pass(5 * SECOND);
    cr_assert(device.probes > 0 && peer.requests == 0);
}
