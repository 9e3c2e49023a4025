/* The pauses, probes and lifetimes of docs/reference/efa.md, each at its exact time. */
#include "lib/deadline.h"
#include "support.h"

static struct lnet_connection_info initiator(const struct peer *peer)
{
    return node_connection(&peer->nid, "initiator");
}

static bool is_in(const struct peer *peer, const char *role, const char *state)
{
    return strcmp(node_connection(&peer->nid, role).state, state) == 0;
}

SCENARIO(timing, a_probe_is_repeated_after_500_ms_and_reported_after_1_s)
{
    struct peer *peer = pair_start();

    peer->scripts_handshakes = true;
    struct outcome *put = put_to(peer, 8);

    peer_expect(peer, EFA_CONN_PROBE);
    nanos began = initiator(peer).created_at;

    assert_equal(initiator(peer).version, 0x82);
    ASSERT_BEGINS_AT(began + 500 * MILLISECOND, initiator(peer).counters.retries == 1);
    ASSERT_BEGINS_AT(began + SECOND, reports.failures);
    peer_expect(peer, EFA_CONN_PROBE);

    /* An answer resets the back-off. */
    peer_send(peer, peer_frame(peer, EFA_CONN_PROBE_RESP));
    peer_expect(peer, EFA_CONN_REQ);
    peer->scripts_handshakes = false;
    pass(550 * MILLISECOND);
    assert_equal(initiator(peer).counters.retries, 2);
    peer_expect(peer, EFA_IMMEDIATE);
    assert_ends(put, 0);
    assert_equal(initiator(peer).created_at, began);
}

SCENARIO(timing, a_send_that_does_not_complete_is_reported_after_1_s_without_any_completion)
{
    struct peer *peer = pair_start();

    assert_reachable(peer);
    peer->on_send = HOLD;
    jump(5 * SECOND);
    put_to(peer, 8);
    put_to(peer, 8);
    peer_expect(peer, EFA_IMMEDIATE);
    peer_expect(peer, EFA_IMMEDIATE);
    jump(500 * MILLISECOND);
    peer_release_first(peer, 1, DELIVER);
    UNTIL(node.ended == 2);
    ASSERT_BEGINS_AT(node_peer(peer)->completed_at + SECOND, reports.failures);
    peer_release(peer, DELIVER);
}

SCENARIO(timing, a_peer_that_owes_an_answer_is_probed_2_s_after_it_was_last_heard)
{
    struct peer *peer = pair_start();

    put_to(peer, LARGE);
    uint64_t cookie = peer_expect(peer, EFA_PUTR_REQ).cookie;

    jump(SECOND);
    peer_send(peer, peer_request(peer, EFA_IMMEDIATE, LNET_PUT, 8, 0));
    peer->scripts_handshakes = true;
    ASSERT_BEGINS_AT(node_connection(&peer->nid, "responder").used_at + 2 * SECOND,
                     is_in(peer, "initiator", "PROBE_EFA"));
    peer_expect(peer, EFA_CONN_PROBE);
    peer_answer(peer, EFA_PUTR_DONE, cookie, 0);
}

SCENARIO(timing, a_time_out_shorter_than_that_brings_a_probe_too)
{
    struct peer *peer = pair_start();
    struct lnet_operation_spec spec = node_operation(&node, &peer->nid, LNET_GET, LARGE);

    assert_reachable(peer);
    for (unsigned is_long = 0; is_long < 2; is_long++) {
        spec.timeout = is_long ? SECOND : 500 * MILLISECOND; /* one that is heard needs none */
        struct outcome *get = node_run(&node, spec);

        peer_expect(peer, EFA_GETR_REQ);
        pass(spec.timeout + 2 * LNET_SWEEP_INTERVAL);
        assert_ends(get, -ETIMEDOUT);
        UNTIL(is_in(peer, "initiator", "ACTIVE"));
        assert_equal(peer->probes, 1 + is_long);
    }
}

SCENARIO(timing, the_pause_for_a_busy_receiver_doubles_to_100_ms_until_a_send_succeeds)
{
    struct peer *peer = pair_start();

    assert_reachable(peer);
    for (int round = 0; round < 2; round++) {
        peer->on_send = BUSY;
        struct outcome *put = put_to(peer, 8);

        for (unsigned i = 0; i < (round ? 2 : 12); i++) {
            UNTIL(initiator(peer).queued && node_peer(peer)->paused_until);
            jump(MIN(100 * MICROSECOND << i, 100 * MILLISECOND) - 1);
            assert_equal(initiator(peer).in_flight, 0);
            jump(1);
            cr_assert(!node_peer(peer)->paused_until || node_peer(peer)->paused_until > now,
                      "pause %u", i);
        }
        peer->on_send = DELIVER;
        peer_expect(peer, EFA_IMMEDIATE);
        assert_ends(put, 0);
    }
}

SCENARIO(timing, an_initiator_lives_for_the_peer_timeout_and_a_responder_300_s_longer)
{
    node_start((struct node_options){.peer_timeout = 250});
    struct peer *peer = peer_start(2);

    peer_connect(peer);
    jump(10 * SECOND);
    peer_send(peer, peer_request(peer, EFA_IMMEDIATE, LNET_PUT, 8, 0));
    assert_reachable(peer);
    nanos heard = node_connection(&peer->nid, "responder").used_at;

    cr_assert_geq(heard, node_connection(&peer->nid, "responder").created_at + 10 * SECOND);
    ASSERT_BEGINS_AT(initiator(peer).used_at + 250 * SECOND, is_in(peer, "initiator", "none"));
    ASSERT_BEGINS_AT(heard + 550 * SECOND, is_in(peer, "responder", "none"));
}

SCENARIO(timing, a_handshake_that_nothing_waits_for_is_forgotten_600_s_after_its_last_probe)
{
    node_start((struct node_options){0});
    struct peer *peer = peer_start(2);

    peer->scripts_handshakes = true;
    struct outcome *put = put_to(peer, 8);

    UNTIL(is_in(peer, "initiator", "PROBE_EFA"));
    nanos probed = now;

    peer_expect(peer, EFA_CONN_PROBE);
    lnet_operation_cancel(put->operation);
    assert_ends(put, -ECANCELED);
    ASSERT_BEGINS_AT(probed + 600 * SECOND, is_in(peer, "initiator", "none"));
}

SCENARIO(timing, a_read_takes_the_interface_down_30_s_after_its_post)
{
    struct peer *peer = pair_start();
    struct lnet_operation_spec spec = node_operation(&node, &peer->nid, LNET_GET, LARGE);

    spec.timeout = 5 * SECOND;
    struct outcome *get = node_run(&node, spec);
    struct efa_frame offer = peer_frame(peer, EFA_GETR_ACK);

    offer.cookie = peer_expect(peer, EFA_GETR_REQ).cookie;
    offer.descriptor = (struct efa_descriptor){PEER_BASE, PEER_KEY, LARGE};
    peer->on_read = HOLD;
    peer_send(peer, offer);
    UNTIL(peer->reads);
    const struct efa_transfer *read =
        efa_transfer_find(efa_queue_of(node_peer(peer)), offer.cookie);

    ASSERT_BEGINS_AT(read->posted_at + 30 * SECOND, node.ni->failed);
    assert_ends(get, -ENETDOWN);
    cr_assert(strstr(reports.log, "does not complete a READ"));
}

SCENARIO(timing, a_lower_epoch_is_stale_for_10_s)
{
    struct peer *peer = pair_start();
    nanos learned = node_connection(&peer->nid, "responder").created_at;

    peer->epoch--;
    jump_to(learned + 10 * SECOND - 1);
    peer_post_only(peer, peer_frame(peer, EFA_CONN_REQ));
    UNTIL_IN_PLACE(node_counter(&node, LNET_STALE_FRAME));
    jump(1);
    peer_post_only(peer, peer_frame(peer, EFA_CONN_REQ));
    UNTIL_IN_PLACE(reports.restarted || node_counter(&node, LNET_STALE_FRAME) > 1);
    assert_equal(reports.restarted, 1);
    peer_expect(peer, EFA_CONN_REQ_ACK);
}

SCENARIO(timing, a_handshake_waits_5_s_for_an_ah)
{
    node_start((struct node_options){0});
    faults.out_of_handles = true;
    struct outcome *put = put_to(peer_start(2), 8);

    UNTIL(!cds_list_empty(&NODE_EFA->manager.ah_waiters));
    ASSERT_BEGINS_AT(now + 5 * SECOND, put->ended);
    assert_equal(put->status, -ENOBUFS);
}

SCENARIO(timing, a_known_nid_is_trusted_for_8_handshake_frames_in_each_second)
{
    struct peer *peer = pair_start();
    const struct efa_manager *manager = &NODE_EFA->manager;

    peer_send(peer, peer_request(peer, EFA_IMMEDIATE, LNET_PUT, 8, 0));
    peer->on_handshake = HOLD;
    jump(5 * SECOND);
    for (unsigned second = 0; second < 2; second++) {
        nanos began = now;

        /* The clock stands still, so that all arrive in the second's first instant. */
        for (int i = 0; i < 9; i++)
            peer_post_only(peer, peer_frame(peer, EFA_CONN_PROBE));
        UNTIL_IN_PLACE(peer->held == 9 * (second + 1));
        assert_equal(manager->untrusted_active, second + 1);
        jump_to(began + SECOND);
    }
    while (peer_waiting(peer))
        peer_expect(peer, EFA_CONN_PROBE_RESP);
    peer_release(peer, DELIVER);
}
