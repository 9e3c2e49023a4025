/* More peers than the device has address handles or the node has records, and floods of probes. */
#include "support.h"

#include "lnet/peer/pinger.h"

static struct peer *connected_peer(unsigned host)
{
    struct peer *peer = peer_start(host);

    assert_reachable(peer);
    return peer;
}

SCENARIO(handles, an_idle_peer_gives_up_its_own_and_keeps_its_connection)
{
    node_start((struct node_options){0});
    faults.handle_limit = 1;
    struct peer *first = connected_peer(2);
    struct peer *second = connected_peer(3);

    for (int round = 0; round < 3; round++) {
        assert_reachable(first);
        assert_reachable(second);
    }
    assert_equal(first->probes, 1);
    assert_equal(second->probes, 1);
}

SCENARIO(handles, one_is_made_again_before_a_key_is_exposed)
{
    struct peer *reader = pair_start();

    faults.handle_limit = 1;
    connected_peer(3);
    peer_send(reader, peer_request(reader, EFA_GETR_REQ, LNET_GET, LARGE, 7));
    struct efa_frame offer = peer_expect(reader, EFA_GETR_ACK);
    cr_assert(peer_reads_pattern(reader, offer.descriptor, 0));
    peer_answer(reader, EFA_GETR_DONE, offer.source_cookie, 0);
    UNTIL(node.gets->events == 1);
    assert_equal(node.gets->status, 0);
}

SCENARIO(handles, a_peer_that_may_still_read_keeps_its_own_and_others_wait)
{
    node_start((struct node_options){0});
    faults.handle_limit = 1;
    struct peer *waiter = connected_peer(2);
    struct peer *reader = connected_peer(3);
    struct outcome *bulk = put_to(reader, LARGE);
    struct efa_frame request = peer_expect(reader, EFA_PUTR_REQ);
    struct outcome *small = put_to(waiter, 8);

    pass(SECOND);
    cr_assert(peer_is_quiet(waiter));
    cr_assert(peer_reads_pattern(reader, request.descriptor, 0));
    peer_answer(reader, EFA_PUTR_DONE, request.cookie, 0);
    assert_ends(bulk, 0);
    peer_expect(waiter, EFA_IMMEDIATE);
    assert_ends(small, 0);
}

SCENARIO(handles, a_peer_that_has_an_offer_of_ours_keeps_its_own)
{
    struct peer *reader = pair_start();
    struct peer *waiter = peer_start(3);

    faults.handle_limit = 1;
    peer_send(reader, peer_request(reader, EFA_GETR_REQ, LNET_GET, LARGE, 7));
    struct efa_frame offer = peer_expect(reader, EFA_GETR_ACK);
    struct outcome *put = put_to(waiter, 8);

    pass(SECOND);
    assert_equal(waiter->probes, 0);
    cr_assert(peer_reads_pattern(reader, offer.descriptor, 0));
    peer_answer(reader, EFA_GETR_DONE, offer.source_cookie, 0);
    peer_expect(waiter, EFA_IMMEDIATE);
    assert_ends(put, 0);
}

SCENARIO(handles, a_peer_that_has_posted_nothing_loses_its_own_first)
{
    struct peer *quiet = pair_start();
    struct peer *recent = connected_peer(3);

    faults.handle_limit = 2;
    connected_peer(4);
    cr_assert(node_peer(recent)->ah && !node_peer(quiet)->ah);
}

SCENARIO(handles, a_request_waits_five_seconds_for_one_that_was_taken_away)
{
    node_start((struct node_options){0});
    faults.handle_limit = 1;
    struct peer *evicted = connected_peer(2);

    connected_peer(3);
    faults.out_of_handles = true;
    struct outcome *put = put_to(evicted, 8);
    pass(4 * SECOND);
    cr_assert_not(put->ended);
    pass(SECOND);
    assert_ends(put, -ENOBUFS);
}

SCENARIO(handles, an_answer_that_is_owed_outwaits_a_long_shortage)
{
    struct peer *asker = pair_start();

    faults.handle_limit = 1;
    connected_peer(3);
    faults.out_of_handles = true;
    peer_send(asker, peer_request(asker, EFA_PUTR_REQ, LNET_PUT, LARGE, 7));
    pass(3 * TRANSFER_TIMEOUT);
    faults.out_of_handles = false;
    assert_answer(asker, EFA_PUTR_DONE, 7, 20);
}

/* Removes the interface, with all that wait in it. */
static void forget_answers(struct peer *flooder)
{
    node_remove_efa();
    node_open_efa();
    while (peer_waiting(flooder))
        peer_take(flooder, EFA_CONN_PROBE_RESP);
}

/* The prober never connects, so each probe is as from a new NID. Its device takes no answer. */
SCENARIO(unknown_peers, a_flood_of_probes_holds_up_no_handshake_of_an_established_peer)
{
    struct peer *known = pair_start();
    struct peer *flooder = peer_start(3);
    struct efa_manager *manager = &NODE_EFA->manager;

    assert_reachable(known);
    flooder->on_handshake = HOLD;
    efa_limits.untrusted_queued = 100;
    for (int i = 0; i < 200; i++)
        peer_post(flooder, peer_frame(flooder, EFA_CONN_PROBE));
    run_briefly();
    assert_equal(flooder->held, 64);
    assert_equal(manager->inbound_count, 64 + 100);
    cr_assert(strstr(reports.log, "from new NIDs wait for an answer"));

    peer_connect(known);
    assert_equal(lnet_ni_disconnect(node.ni, &known->nid), 1);
    assert_reachable(known);
    assert_equal(known->probes, 2);
    assert_equal(node.ni->queues[0]->lnd_peer_count, 1);
    forget_answers(flooder);
}

SCENARIO(unknown_peers, those_that_wait_are_answered_as_earlier_ones_end)
{
    node_start((struct node_options){0});
    struct peer *prober = peer_start(2);

    prober->on_handshake = HOLD;
    for (int i = 0; i < 100; i++)
        peer_post(prober, peer_frame(prober, EFA_CONN_PROBE));
    UNTIL(prober->held == 64 && NODE_EFA->manager.untrusted_queued == 100 - 64);
    prober->on_handshake = DELIVER;
    peer_release(prober, DELIVER);
    for (int i = 0; i < 100; i++)
        peer_expect(prober, EFA_CONN_PROBE_RESP);
}

SCENARIO(unknown_peers, a_known_nid_that_names_another_device_is_one)
{
    node_start((struct node_options){.small_nid = true});
    struct peer *callers[] = {peer_start(2), peer_start(3)};

    peer_publish(callers[0]);
    peer_connect(callers[0]);
    assert_reachable(callers[0]);
    callers[1]->nid = callers[0]->nid;
    callers[1]->epoch = callers[0]->epoch;
    for (unsigned is_other = 0; is_other < 2; is_other++) {
        struct peer *caller = callers[is_other];

        caller->on_handshake = HOLD;
        peer_send(caller, peer_frame(caller, EFA_CONN_PROBE));
        peer_expect(caller, EFA_CONN_PROBE_RESP);
        assert_equal(NODE_EFA->manager.untrusted_active, is_other);
        peer_release(caller, DELIVER);
    }
}

SCENARIO(unknown_peers, a_known_nid_that_floods_is_one)
{
    struct peer *flooder = pair_start();

    assert_reachable(flooder);
    flooder->on_handshake = HOLD;
    for (int i = 0; i < 300; i++)
        peer_post(flooder, peer_frame(flooder, EFA_CONN_PROBE));
    run_briefly();
    cr_assert(flooder->held > 64 && flooder->held <= 64 + 8, "%u", flooder->held);
    assert_reachable(peer_start(3));
    forget_answers(flooder);
}

SCENARIO(unknown_peers, a_handshake_beyond_the_limit_is_dropped_and_not_called_malformed)
{
    struct peer *peer = pair_start();

    efa_limits.cm_inbound = 0;
    peer_send(peer, peer_frame(peer, EFA_CONN_PROBE));
    cr_assert(peer_is_quiet(peer));
    assert_equal(node_counter(&node, LNET_MALFORMED), 0);
    cr_assert(strstr(reports.log, "since 0 are being handled"));
    efa_limits.cm_inbound = 1;
    peer_connect(peer);
}

SCENARIO(shortage, of_transfers_is_not_blamed_on_the_peer)
{
    struct peer *peer = pair_start();
    struct pool *pool = &CONTAINER_OF(node.ni->queues[0], struct efa_queue, lnet)->transfer_pool;

    assert_equal(pool->touched, 0);
    pool->capacity = 0;
    peer_send(peer, peer_request(peer, EFA_GETR_REQ, LNET_GET, LARGE, 7));
    assert_ends(put_to(peer, 8), -ENOMEM);
    pool->capacity = EFA_TRANSFERS_MAX;
    assert_equal(node_counter(&node, LNET_MALFORMED), 0);
    assert_equal(node_connection(&peer->nid, "responder").counters.errors, 1);
    cr_assert(strstr(reports.log, "out of transfers"));
}

SCENARIO(shortage, of_memory_in_a_handshake_is_not_blamed_on_the_peer)
{
    node_start((struct node_options){0});
    struct peer *peer = peer_start(2);

    faults.out_of_memory = true;
    assert_ends(put_to(peer, 8), -ENOMEM);
    cr_assert(strstr(reports.log, "out of memory"));
    cr_assert(strstr(reports.log, nid_text(&node.ni->nid).text));
    faults.out_of_memory = false;
    assert_reachable(peer);
}

static unsigned queries_ended;

static void count_query(struct lnet_node *lnet, const struct lnet_query *query, int status,
                        const struct ping *ping)
{
    (void)lnet, (void)query, (void)status, (void)ping;
    queries_ended++;
}

SCENARIO(records, pings_to_a_silent_peer_are_bounded_and_do_not_queue_for_long)
{
    struct peer *silent = pair_start();
    const struct lnet_query query = {.target = silent->nid, .done = count_query};
    unsigned asked = 0;

    node.lnet->limits.queued_pings = 256;
    while (asked < 1000 && lnet_pinger_ask(node.lnet, &query) == 0)
        asked++;
    assert_equal(asked, 256);
    pass(22 * SECOND);
    assert_equal(queries_ended, asked);
    while (peer_waiting(silent))
        peer_take(silent, EFA_IMMEDIATE);
}

SCENARIO(records, a_full_table_gives_up_an_unused_one_for_a_new_peer)
{
    node_start((struct node_options){0});
    struct peer *peer = peer_start(2);
    struct lnet_operation_spec put = node_operation(&node, &peer->nid, LNET_PUT, 8);
    struct nid unused;
    uint32_t count = 0;

    node.lnet->limits.peer_nis = 64;
    do
        unused = nid_make(net_make(NET_TYPE_TCP, 7), &count, sizeof count);
    while (lnet_peer_ni_get(node.lnet, &unused) && ++count);
    assert_equal(count, 64);
    put.source = NULL;
    struct outcome *outcome = node_run(&node, put);
    peer_expect(peer, EFA_IMMEDIATE);
    assert_ends(outcome, 0);
}
