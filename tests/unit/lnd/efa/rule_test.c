/* What a kernel peer cannot take: a suite for each rule, numbered as in docs/reference/efa.md. */
#include "lnd/efa/efa.h"
#include "support.h"

SCENARIO(rule_1, an_offer_is_never_longer_than_the_sink_and_a_list_never_empty)
{
    struct peer *peer = pair_start();

    peer_send(peer, peer_request(peer, EFA_GETR_REQ, LNET_GET, LARGE, 1));
    struct efa_frame offer = peer_expect(peer, EFA_GETR_ACK);
    assert_equal(offer.descriptor.length, LARGE); /* of an entry of 1 MiB */
    peer_answer(peer, EFA_GETR_DONE, offer.source_cookie, 0);

    peer_send(peer, peer_frame(peer, EFA_CONN_REQ));
    assert_equal(peer_expect(peer, EFA_CONN_REQ_ACK).qp_count, 1);
}

SCENARIO(rule_1, nor_do_we_take_such_an_offer)
{
    struct peer *peer = pair_start();
    struct outcome *get = get_from(peer, LARGE);

    peer_offer(peer, peer_expect(peer, EFA_GETR_REQ).cookie, 1, LARGE + 1);
    assert_answer(peer, EFA_GETR_DONE, 1, 22);
    assert_ends(get, -EMSGSIZE);
    assert_equal(peer->reads, 0);
}

SCENARIO(rule_2, an_answer_that_may_have_arrived_is_never_sent_again)
{
    struct peer *peer = pair_start();
    struct outcome *get = get_from(peer, LARGE);
    uint64_t cookie = peer_expect(peer, EFA_GETR_REQ).cookie;

    peer->on_send = peer->on_read = HOLD;
    peer_offer(peer, cookie, 1, LARGE);
    peer_offer(peer, cookie, 1, LARGE);
    peer_release(peer, DELIVER);
    assert_ends(get, 0);
    peer_send(peer, peer_request(peer, EFA_PUTR_REQ, LNET_PUT, 0, 2));
    peer_send(peer, peer_request(peer, EFA_GETR_REQ, LNET_GET, LARGE, 3));
    peer_send(peer, peer_request(peer, EFA_GETR_REQ, LNET_PUT, 0, 4));
    assert_answer(peer, EFA_GETR_DONE, 1, 0);
    assert_answer(peer, EFA_PUTR_DONE, 2, 0);
    assert_answer(peer, EFA_NACK, 4, 3);
    peer_expect(peer, EFA_GETR_ACK);
    peer->on_send = DELIVER;
    peer_release(peer, SILENT);
    pass(2 * TIMEOUT);
    cr_assert(peer_is_quiet(peer));
}

SCENARIO(rule_3, an_offer_is_answered_after_its_get_has_ended)
{
    struct peer *peer = pair_start();
    struct outcome *gets[] = {get_from(peer, LARGE), get_from(peer, LARGE)};
    uint64_t cookies[] = {peer_expect(peer, EFA_GETR_REQ).cookie,
                          peer_expect(peer, EFA_GETR_REQ).cookie};

    lnet_operation_cancel(gets[0]->operation);
    pass(TIMEOUT + SECOND);
    assert_ends(gets[0], -ECANCELED);
    assert_ends(gets[1], -ETIMEDOUT);
    for (uint64_t i = 0; i < 2; i++) {
        peer_offer(peer, cookies[i], i, LARGE);
        assert_answer(peer, EFA_GETR_DONE, i, 20);
    }
    assert_equal(peer->reads, 0);
}

SCENARIO(rule_3, an_offer_is_answered_after_the_send_of_its_get_seemed_to_fail)
{
    node_start((struct node_options){0});
    struct peer *peer = peer_start(2);
    struct outcome *get = get_from(peer, LARGE);

    peer->on_send = HOLD;
    uint64_t cookie = peer_expect(peer, EFA_GETR_REQ).cookie;
    peer->on_send = DELIVER;
    peer_release(peer, SILENT);
    assert_ends(get, -ECOMM);
    pass(10 * SECOND);
    peer_offer(peer, cookie, 1, LARGE);
    assert_answer(peer, EFA_GETR_DONE, 1, 20);
}

SCENARIO(rule_3, a_put_is_answered_after_its_entry_was_unlinked)
{
    struct peer *peer = pair_start();

    peer->on_read = HOLD;
    peer_send(peer, peer_request(peer, EFA_PUTR_REQ, LNET_PUT, LARGE, 1));
    lnet_me_unlink(node.puts->entry);
    pass(2 * SECOND);
    cr_assert_not(node.puts->ended);
    peer_release(peer, DELIVER);
    assert_answer(peer, EFA_PUTR_DONE, 1, 0);
    assert_ends(node.puts, 0);
    peer_send(peer, peer_request(peer, EFA_PUTR_REQ, LNET_PUT, LARGE, 2));
    assert_answer(peer, EFA_PUTR_DONE, 2, 21);
}

SCENARIO(rule_3, a_get_is_refused_if_its_offer_bounces_after_its_entry_was_unlinked)
{
    struct peer *peer = pair_start();

    peer->on_send = BUSY;
    peer_send(peer, peer_request(peer, EFA_GETR_REQ, LNET_GET, LARGE, 1));
    UNTIL(node_connection(&peer->nid, "responder").counters.retries);
    peer->on_send = HOLD;
    peer_expect(peer, EFA_GETR_ACK); /* which its device will not deliver after all */
    lnet_me_unlink(node.gets->entry);
    pass(1100 * MILLISECOND);
    assert_ends(node.gets, -ECANCELED);

    peer->on_send = BUSY;
    peer_release(peer, BUSY);
    UNTIL(node_transfers() == 0 || node_connection(&peer->nid, "responder").queued);
    peer->on_send = DELIVER;
    assert_answer(peer, EFA_NACK, 1, 3);
}

SCENARIO(rule_3, handshakes_are_answered_while_the_node_stops)
{
    struct peer *peer = pair_start();

    lnet_node_begin_stop(node.lnet);
    peer_connect(peer);
    peer_connect(peer_start(3));
}

/* A GETR_ACK whose cookie is labelled for this peer, but names no transfer. */
static void offer_unasked(struct peer *peer, uint64_t source_cookie)
{
    peer_offer(peer, (uint64_t)(uint16_t)random_mix(peer->epoch) << 48 | 999, source_cookie, LARGE);
}

SCENARIO(rule_3, a_getr_ack_for_our_last_life_is_answered_once_the_handshake_ends)
{
    struct peer *peer = pair_start();

    peer->scripts_handshakes = true;
    struct outcome *put = put_to(peer, 8);
    peer_expect(peer, EFA_CONN_PROBE);
    peer_send(peer, peer_frame(peer, EFA_CONN_PROBE_RESP));
    peer_expect(peer, EFA_CONN_REQ);
    offer_unasked(peer, 7);
    cr_assert(peer_is_quiet(peer));

    peer_send(peer, peer_frame(peer, EFA_CONN_REQ_ACK));
    peer_expect(peer, EFA_IMMEDIATE);
    assert_ends(put, 0);
    assert_answer(peer, EFA_GETR_DONE, 7, 20);
}

SCENARIO(rule_3, a_getr_ack_for_our_last_life_is_worth_a_handshake)
{
    struct peer *peer = pair_start();

    offer_unasked(peer, 7);
    assert_answer(peer, EFA_GETR_DONE, 7, 20);
    assert_equal(peer->probes, 1);
}

SCENARIO(rule_3, a_getr_ack_is_answered_long_after_a_short_peer_timeout)
{
    node_start((struct node_options){.peer_timeout = 1});
    struct peer *peer = peer_start(2);

    assert_reachable(peer);
    pass(30 * SECOND);
    offer_unasked(peer, 7);
    assert_answer(peer, EFA_GETR_DONE, 7, 20);
}

SCENARIO(rule_4, we_shake_hands_again_before_its_responder_can_have_expired)
{
    node_start((struct node_options){.peer_timeout = 1000});
    struct peer *peer = peer_start(2);

    assert_reachable(peer);
    pass(291 * SECOND); /* a kernel keeps it for 300 s beyond a peer_timeout that we do not know */
    assert_reachable(peer);
    assert_equal(peer->probes, 2);
}

/* A kernel renews its responder only for a request, and not for a READ or a GETR_DONE. */
SCENARIO(rule_4, finishing_a_get_does_not_count_as_use)
{
    node_start((struct node_options){.peer_timeout = 1000});
    struct peer *peer = peer_start(2);
    struct outcome *get = get_from(peer, LARGE);
    uint64_t cookie = peer_expect(peer, EFA_GETR_REQ).cookie;

    lnet_operation_cancel(get->operation);
    pass(200 * SECOND);
    peer_offer(peer, cookie, 1, LARGE);
    assert_answer(peer, EFA_GETR_DONE, 1, 20);
    pass(200 * SECOND);
    assert_reachable(peer);
    assert_equal(peer->probes, 2);
}

SCENARIO(rule_4, nothing_goes_to_an_epoch_that_is_known_to_be_old)
{
    struct peer *peer = pair_start();

    assert_reachable(peer);
    peer_restart(peer);
    peer_send(peer, peer_frame(peer, EFA_CONN_PROBE));
    peer_expect(peer, EFA_CONN_PROBE_RESP);
    assert_reachable(peer);
    assert_equal(peer->refused, 0);
    assert_equal(peer->probes, 2);
}

SCENARIO(rule_5, our_qp_lasts_as_long_as_our_epoch_and_a_responder_outlasts_its_initiator)
{
    node_start((struct node_options){.peer_timeout = 10});
    struct peer *peer = peer_start(2);

    peer_connect(peer);
    struct efa_qp first = peer->node_qp;
    for (uint64_t i = 0; i < 2; i++) {
        pass(480 * SECOND);
        peer_send(peer, peer_request(peer, EFA_PUTR_REQ, LNET_PUT, LARGE, i));
        assert_answer(peer, EFA_PUTR_DONE, i, 0);
    }
    pass(600 * SECOND);
    peer_connect(peer);
    assert_equal(peer->node_qp.number, first.number);
    assert_equal(peer->node_qp.qkey, first.qkey);
}

SCENARIO(rule_6, a_restart_keeps_the_manager_and_the_nid_and_changes_the_epoch_and_the_qkey)
{
    struct peer *peer = pair_start();
    struct efa_address address = efa_ni_address(node.ni);
    struct efa_qp data = peer->node_qp;
    struct nid nid = node.ni->nid;
    uint64_t epoch = NODE_EFA->epoch;

    node_stop();
    pass(SECOND);
    node_start((struct node_options){.workers = 2});
    assert_equal(efa_ni_address(node.ni).manager.number, address.manager.number);
    assert_equal(efa_ni_address(node.ni).manager.qkey, address.manager.qkey);
    cr_assert(nid_equal(&node.ni->nid, &nid));
    cr_assert_gt(NODE_EFA->epoch, epoch);
    assert_equal(peer_send_bytes(peer, data, test_data, 8), NO_SUCH_QP);
    assert_reachable(peer);
}

SCENARIO(rule_7, a_descriptor_of_no_bytes_is_not_read)
{
    struct peer *peer = pair_start();
    struct efa_frame request = peer_request(peer, EFA_PUTR_REQ, LNET_PUT, LARGE, 1);
    struct outcome *get = get_from(peer, LARGE);

    node_attach(&node, OTHER_BITS, &node.sink, 0);
    request.header.match_bits = OTHER_BITS;
    peer_send(peer, request);
    assert_answer(peer, EFA_PUTR_DONE, 1, 0);
    peer_offer(peer, peer_expect(peer, EFA_GETR_REQ).cookie, 2, 0);
    assert_answer(peer, EFA_GETR_DONE, 2, 0);
    assert_ends(get, 0);
    assert_equal(peer->reads, 0);
}

SCENARIO(rule_7, a_leftover_descriptor_fails_one_message_and_no_more)
{
    struct peer *peer = pair_start();
    struct outcome *get = get_from(peer, LARGE);
    struct efa_frame offer = peer_frame(peer, EFA_GETR_ACK);

    offer.cookie = peer_expect(peer, EFA_GETR_REQ).cookie;
    offer.descriptor = (struct efa_descriptor){PEER_BASE, PEER_KEY + 1, LARGE};
    peer_send(peer, offer);
    assert_answer(peer, EFA_GETR_DONE, 0, 20);
    assert_ends(get, -ECOMM);
    assert_reachable(peer);
    assert_equal(peer->probes, 1);
    assert_equal(reports.failures, 0);
}

SCENARIO(rule_7, an_empty_reply_can_be_read_and_needs_no_done)
{
    struct peer *peer = pair_start();
    struct efa_frame request = peer_request(peer, EFA_GETR_REQ, LNET_GET, LARGE, 1);
    struct outcome *entry = node_attach(&node, OTHER_BITS, &node.source, 0);

    request.header.match_bits = OTHER_BITS;
    peer_send(peer, request);
    struct efa_frame offer = peer_expect(peer, EFA_GETR_ACK);
    assert_equal(offer.descriptor.length, 0);
    assert_equal(entry->events, 1);
    assert_equal(peer_read(peer, offer.descriptor, NULL), DELIVER);
    peer_answer(peer, EFA_GETR_DONE, offer.source_cookie, 0);
    assert_equal(node_transfers() + node_counter(&node, LNET_STALE_FRAME), 0);

    peer_send(peer, request);
    peer_expect(peer, EFA_GETR_ACK);
    pass(3 * SECOND);
    assert_equal(node_transfers(), 0); /* or it would hold up a node that stops */
    assert_equal(peer->probes + node_counter(&node, LNET_RKEY_REVOKED), 0);
}

SCENARIO(rule_8, a_routed_get_goes_as_an_immediate)
{
    struct peer *router = pair_start();
    struct lnet_route route = {.gateway = router->nid, .hops = 1};
    struct error error;
    struct nid far;

    cr_assert_null(nid_parse("10.0.0.1@tcp7", &far));
    route.net = nid_net(&far);
    assert_equal(lnet_routes_set(node.lnet, &route, 1, &error), 0);
    assert_equal(peer_expect(router, EFA_IMMEDIATE).header.get.portal, PING_PORTAL);

    struct outcome *get = node_run(&node, node_operation(&node, &far, LNET_GET, LARGE));
    struct lnet_header header = peer_expect(router, EFA_IMMEDIATE).header;
    cr_assert(nid_equal(&header.destination, &far));
    cr_assert(nid_equal(&header.source, &node.ni->nid));

    struct efa_frame reply = peer_request(router, EFA_PUTR_REQ, LNET_REPLY, LARGE, 1);
    reply.header.source = far;
    reply.header.handle = header.handle;
    peer_send(router, reply);
    assert_answer(router, EFA_PUTR_DONE, 1, 0);
    assert_ends(get, 0);
    cr_assert_arr_eq(node.sink.whole.data, test_data, LARGE);
    lnet_node_begin_stop(node.lnet); /* which ends the router's ping */
}

SCENARIO(rule_9, a_qp_count_is_checked_against_the_frame_and_a_descriptor_against_the_payload)
{
    struct peer *peer = pair_start();
    struct efa_frame frame = peer_frame(peer, EFA_CONN_REQ);
    uint8_t bytes[EFA_FRAME_MAX];
    size_t length = efa_frame_encode(&frame, bytes);

    bytes[121]++;
    assert_equal(peer_send_bytes(peer, efa_ni_address(node.ni).manager, bytes, length), DELIVER);
    cr_assert(strstr(reports.log, "fewer queue pairs"));

    frame = peer_request(peer, EFA_PUTR_REQ, LNET_PUT, LARGE, 1);
    frame.descriptor.length--;
    peer_send(peer, frame);
    assert_answer(peer, EFA_PUTR_DONE, 1, 22);
    assert_equal(peer->reads + node.puts->events, 0);
    assert_equal(node_counter(&node, LNET_MALFORMED), 2);
}

static void answer_handshake(struct peer *peer, uint64_t to_epoch)
{
    for (enum efa_type type = EFA_CONN_PROBE; type <= EFA_CONN_REQ; type += 2) {
        struct efa_frame answer = peer_frame(peer, type + 1);

        peer_expect(peer, type);
        answer.destination_epoch = to_epoch;
        peer_send(peer, answer);
    }
}

SCENARIO(rule_10, a_half_open_responder_is_made_active_and_then_replaced)
{
    node_start((struct node_options){0});
    struct peer *peer = peer_start(2);
    struct outcome *put = put_to(peer, 8);

    peer->scripts_handshakes = true;
    answer_handshake(peer, NODE_EFA->epoch - 1);
    cr_assert_not(put->ended);
    answer_handshake(peer, NODE_EFA->epoch);
    peer_expect(peer, EFA_IMMEDIATE);
    assert_ends(put, 0);

    pass(200 * SECOND);
    put = put_to(peer, 8);
    for (int i = 0; i < 4; i++)
        answer_handshake(peer, NODE_EFA->epoch - 1);
    assert_ends(put, -EPROTO);
}

SCENARIO(rule_10, probes_fall_silent_for_480_s_however_a_client_keeps_trying)
{
    node_start((struct node_options){0});
    struct peer *peer = peer_start(2);
    struct lnet_operation_spec spec = node_operation(&node, &peer->nid, LNET_PUT, 8);
    nanos probed_at = now;
    nanos silence = 0;

    peer->scripts_handshakes = true;
    spec.timeout = 5 * SECOND;
    for (int minute = 0; minute < 30 && silence <= 480 * SECOND; minute++) {
        node_run(&node, spec);
        pass(60 * SECOND);
        while (peer_waiting(peer)) {
            nanos at = peer_take(peer, EFA_CONN_PROBE)->at;

            silence = at - probed_at;
            probed_at = at;
        }
    }
    cr_assert_gt(silence, 480 * SECOND);
    pass(1300 * SECOND);
    assert_equal(node.ni->queues[0]->lnd_peer_count, 0);
}
