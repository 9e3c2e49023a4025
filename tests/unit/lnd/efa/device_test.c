/* A device that fails while work waits for it, runs out of AHs, or writes a dma-buf. */
#include "lnd/efa/efa.h"
#include "lnet/diag/fault.h"
#include "lnet/match/match.h"
#include "lnet/mem/dmabuf.h"
#include "support.h"

/* The invariants then require that no timer and no list of the NI has anything left. */
static void fail_device(void)
{
    efa_ni_fail(node.ni, "the test says so");
    check_invariants(node.lnet);
}

SCENARIO(device, fails_while_a_receiver_is_busy)
{
    struct peer *peer = pair_start();

    peer->on_send = BUSY;
    struct outcome *put = put_to(peer, 8);

    UNTIL(node_peer(peer)->paused_until);
    fail_device();
    assert_ends(put, -ENETDOWN);
}

SCENARIO(device, fails_while_handshakes_wait_for_a_receiver_an_ah_and_their_turn)
{
    node_start((struct node_options){0});
    struct efa_manager *manager = &NODE_EFA->manager;
    struct peer *busy = peer_start(2);
    struct peer *prober = peer_start(3);

    efa_limits.untrusted_active = 1;
    prober->on_handshake = HOLD;
    peer_send(prober, peer_frame(prober, EFA_CONN_PROBE));
    peer_send(prober, peer_frame(prober, EFA_CONN_PROBE));
    peer_expect(prober, EFA_CONN_PROBE_RESP);
    busy->on_handshake = BUSY;
    put_to(busy, 8);
    UNTIL(busy->refused);
    faults.out_of_handles = true;
    put_to(peer_start(4), 8);
    UNTIL(!cds_list_empty(&manager->ah_waiters) && !cds_list_empty(&manager->rnr_waiters));
    fail_device();
    UNTIL(node.failed == 2);
    assert_equal(node.status, -ENETDOWN);
}

SCENARIO(device, fails_while_a_source_waits_for_a_slab_and_a_rule_holds_a_receive_buffer)
{
    const struct lnet_fault_spec rule = {.action = LNET_FAULT_NO_BUFFER};
    struct peer *peer = pair_start();
    struct error error;

    assert_equal(lnet_fault_add(node.lnet, &rule, &error), 0);
    node.lnet->workers[0].send_slabs.own_budget.limit = 0;
    node.source.exposure = LNET_EXPOSE_NEVER;
    peer_send(peer, peer_request(peer, EFA_GETR_REQ, LNET_GET, LARGE, 1));
    assert_equal(node_transfers(), 1);
    fail_device();
    UNTIL(node.gets->events);
    assert_equal(node.gets->status, -ENETDOWN);
}

SCENARIO(device, a_failed_receive_is_malformed_unless_its_qp_has_failed)
{
    const struct verbs_completion failed = {.result = VERBS_LOCAL_ERROR, .is_receive = true};

    node_start((struct node_options){0});
    struct efa_channel *channel = &NODE_EFA->manager.channel;

    cr_assert_not(efa_channel_has_frame(channel, &failed));
    assert_equal(node_counter(&node, LNET_MALFORMED), 1);
    efa_channel_fail(channel, "the first cause");
    efa_channel_fail(channel, "the second cause");
    cr_assert_not(efa_channel_has_frame(channel, &failed));
    assert_equal(node_counter(&node, LNET_MALFORMED), 1);
    UNTIL(node.ni->failed);
    cr_assert(strstr(reports.log, "the first cause"));
}

SCENARIO(handles, a_peer_that_moves_during_a_shortage_gives_up_that_of_its_old_device)
{
    node_start((struct node_options){.small_nid = true});
    struct peer *old = peer_start(2);
    struct peer *moved = peer_start(3);

    peer_publish(old);
    peer_connect(old);
    moved->nid = old->nid;
    faults.out_of_handles = true;
    peer_send(moved, peer_frame(moved, EFA_CONN_REQ));
    cr_assert(peer_is_quiet(moved));
    faults.out_of_handles = false;
    assert_equal(peer_expect(moved, EFA_CONN_REQ_ACK).status, 0);
    assert_reachable(moved);
}

/* Else a flood of forged CONN_REQs would take them all. */
SCENARIO(handles, a_new_peer_gets_one_at_once_only_while_few_answers_wait)
{
    node_start((struct node_options){0});
    struct peer *callers[] = {peer_start(2), peer_start(3), peer_start(4)};

    efa_limits.untrusted_active = 1;
    callers[0]->on_handshake = HOLD;
    for (size_t i = 0; i < ARRAY_LENGTH(callers); i++) {
        peer_send(callers[i], peer_frame(callers[i], EFA_CONN_REQ));
        assert_equal(node_peer(callers[i])->ah != NULL, i < 2);
    }
    peer_release(callers[0], DELIVER);
    for (size_t i = 0; i < ARRAY_LENGTH(callers); i++)
        peer_expect(callers[i], EFA_CONN_REQ_ACK);
}

/* The software device takes no dma-buf, so ordinary memory stands in for one. */
static void make_sink_a_dmabuf(void)
{
    static const struct lnet_dmabuf dmabuf = {.descriptor = -1};
    const struct verbs_device_info *info = verbs_device_info(NODE_EFA->device);
    struct error error;

    node.sink.dmabuf = &dmabuf;
    node.puts->entry->spec.buffer = lnet_region_buffer(&node.sink, 0, LNET_MTU);
    node.ni->dmabuf_device = &info->pci_path;
    assert_equal(verbs_ah_acquire(NODE_EFA->device, info->gid, &NODE_EFA->own_ah, &error), 0);
}

SCENARIO(dmabuf, an_immediate_reaches_it_by_a_read_from_ourselves_also_after_a_wait)
{
    struct peer *peer = pair_start();

    make_sink_a_dmabuf();
    node.lnet->limits.lazy_portal.count = node.lnet->limits.lazy_worker.count = 0;
    lnet_portal_set_lazy(node.lnet, PORTAL, true);
    for (unsigned waits = 0; waits < 2; waits++) {
        memset(node.sink.whole.data, 0, 100);
        lnet_client_set_congested(&node.client, waits);
        peer_send(peer, peer_request(peer, EFA_IMMEDIATE, LNET_PUT, 100, 0));
        lnet_client_set_congested(&node.client, false);
        UNTIL(node.puts->events == waits + 1);
        assert_equal(node.puts->status, 0);
        assert_equal(node.lnet->workers->timings.phases[LNET_PHASE_READING][0].count, waits + 1);
        cr_assert_arr_eq(node.sink.whole.data, test_data, 100);
    }
    assert_equal(node_connection(&peer->nid, "responder").counters.received_bytes, 200);
    assert_equal(peer->reads, 0);
}

SCENARIO(dmabuf, an_immediate_for_it_fails_if_it_cannot_be_kept)
{
    struct peer *peer = pair_start();

    make_sink_a_dmabuf();
    for (unsigned i = 1; i <= 2; i++) {
        efa_limits.requests_served = i - 1;
        node.lnet->workers[0].send_slabs.own_budget.limit = i == 1 ? LNET_MTU : 0;
        peer_send(peer, peer_request(peer, EFA_IMMEDIATE, LNET_PUT, 100, 0));
        cr_assert(node.puts->events == i && node.puts->status == -ENOBUFS);
        assert_equal(node_connection(&peer->nid, "responder").counters.errors, i);
    }
    cr_assert(strstr(reports.log, "no room to keep it"));
}

SCENARIO(dmabuf, even_a_small_get_into_it_is_a_read)
{
    struct peer *peer = pair_start();

    make_sink_a_dmabuf();
    struct outcome *get = get_from(peer, 8);

    peer_offer(peer, peer_expect(peer, EFA_GETR_REQ).cookie, 1, 8);
    assert_answer(peer, EFA_GETR_DONE, 1, 0);
    assert_ends(get, 0);
}

/* The clock stands still, so no sweep has given it a transfer. */
static struct outcome *post_without_transfer(struct peer *peer)
{
    assert_reachable(peer);
    peer->on_send = HOLD;
    struct outcome *put = put_to(peer, 8);

    UNTIL_IN_PLACE(peer->held == 1);
    assert_equal(node_transfers(), 0);
    peer_expect(peer, EFA_IMMEDIATE);
    return put;
}

SCENARIO(immediate, that_stays_posted_can_be_cancelled)
{
    struct peer *peer = pair_start();
    struct outcome *put = post_without_transfer(peer);

    assert_equal(node_connection(&peer->nid, "initiator").in_flight, 1);
    lnet_operation_cancel(put->operation);
    pass(2 * SECOND);
    assert_ends(put, -ECANCELED);
    peer_release(peer, SILENT);
    UNTIL(node_peer(peer)->posted == 0);
    assert_equal(put->events, 1);
}

SCENARIO(immediate, that_is_posted_keeps_its_ni_busy)
{
    struct peer *peer = pair_start();
    struct outcome *put = post_without_transfer(peer);

    cr_assert(efa_lnd.is_busy(node.ni->queues[0]));
    peer_release(peer, DELIVER);
    assert_ends(put, 0);
    assert_equal(node_connection(&peer->nid, "initiator").counters.sent, 2);
}

SCENARIO(immediate, that_is_posted_ends_with_its_device)
{
    struct outcome *put = post_without_transfer(pair_start());

    fail_device();
    assert_ends(put, -ENETDOWN);
}

SCENARIO(immediate, that_can_get_no_transfer_stays_posted_and_is_never_called_unsent)
{
    struct peer *peer = pair_start();
    struct outcome *put = post_without_transfer(peer);
    struct pool *pool = &efa_queue_of(node_peer(peer))->transfer_pool;
    const struct pool usable = *pool;

    *pool = (struct pool){.free_top = &(void *){NULL}};
    pool->free_end = pool->free_top;
    pass(4 * LNET_SWEEP_INTERVAL);
    cr_assert_not(put->ended);
    peer_release(peer, SILENT);
    assert_ends(put, -ECOMM);
    assert_equal(node_connection(&peer->nid, "initiator").counters.errors, 1);

    node_peer(peer)->window.left = 0;
    assert_ends(put_to(peer, 8), -ENOMEM);
    assert_equal(node_peer(peer)->window.left, -1);
    *pool = usable;
    assert_equal(put->events, 1);
}
