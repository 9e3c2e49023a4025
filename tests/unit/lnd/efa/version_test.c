/*
 * Peers that speak only version 0x81. Like Amazon's kefalnd 1.1.1, the scripted peer drops every
 * frame of a later version. tests/unit/wire/frame_test.c holds the frames to that driver's layout.
 */
#include "support.h"

static struct peer *old_peer_start(void)
{
    node_start((struct node_options){.small_nid = true});
    struct peer *peer = peer_start(2);

    peer->version = EFA_VERSION_SMALL;
    peer_publish(peer);
    return peer;
}

SCENARIO(version_0x81, is_tried_when_0x82_meets_silence_and_is_then_remembered)
{
    struct peer *peer = old_peer_start();
    struct outcome *put = put_to(peer, 8);

    UNTIL(peer->too_new);
    pass(600 * MILLISECOND);
    peer_expect(peer, EFA_IMMEDIATE);
    assert_ends(put, 0);
    assert_equal(peer->too_new, 1);
    assert_equal(node_connection(&peer->nid, "initiator").version, 0x81);
    assert_equal(lnet_ni_disconnect(node.ni, &peer->nid), 1);
    assert_reachable(peer);
    assert_equal(peer->too_new, 1);

    peer->version = EFA_VERSION; /* it has been upgraded */
    peer_restart(peer);
    assert_reachable(peer);
    assert_equal(node_connection(&peer->nid, "initiator").version, 0x82);
}

SCENARIO(version_0x81, carries_our_requests)
{
    struct peer *peer = old_peer_start();
    struct outcome *put = put_to(peer, EFA_IMMEDIATE_MAX);

    UNTIL(peer->too_new);
    pass(600 * MILLISECOND);
    struct arrival *arrival = peer_take(peer, EFA_IMMEDIATE);

    assert_equal(arrival->length, 109 + EFA_IMMEDIATE_MAX);
    cr_assert_arr_eq(arrival->bytes + 109, test_data, EFA_IMMEDIATE_MAX);
    assert_ends(put, 0);

    put = put_to(peer, LARGE);
    struct efa_frame request = peer_expect(peer, EFA_PUTR_REQ);
    cr_assert(peer_reads_pattern(peer, request.descriptor, 0));
    peer_answer(peer, EFA_PUTR_DONE, request.cookie, 0);
    assert_ends(put, 0);

    struct outcome *get = get_from(peer, LARGE);
    peer_offer(peer, peer_expect(peer, EFA_GETR_REQ).cookie, 5, LARGE);
    assert_answer(peer, EFA_GETR_DONE, 5, 0);
    assert_ends(get, 0);
    cr_assert_arr_eq(node.sink.whole.data, test_data, LARGE);
}

SCENARIO(version_0x81, carries_the_peers_requests)
{
    struct peer *peer = old_peer_start();

    peer_connect(peer);
    assert_equal(node_connection(&peer->nid, "responder").version, 0x81);
    peer_send(peer, peer_request(peer, EFA_IMMEDIATE, LNET_PUT, 8791, 0));
    assert_equal(node.puts->length, 8791);
    cr_assert_arr_eq(node.sink.whole.data, test_data, 8791);

    peer_send(peer, peer_request(peer, EFA_PUTR_REQ, LNET_PUT, LARGE, 1));
    assert_answer(peer, EFA_PUTR_DONE, 1, 0);

    peer_send(peer, peer_request(peer, EFA_GETR_REQ, LNET_GET, LARGE, 2));
    struct efa_frame offer = peer_expect(peer, EFA_GETR_ACK);
    cr_assert(peer_reads_pattern(peer, offer.descriptor, 0));
    peer_answer(peer, EFA_GETR_DONE, offer.source_cookie, 0);

    struct efa_frame unmatched = peer_request(peer, EFA_GETR_REQ, LNET_GET, LARGE, 3);
    unmatched.header.match_bits = OTHER_BITS;
    peer_send(peer, unmatched);
    assert_answer(peer, EFA_NACK, 3, EFA_STATUS_NO_MATCH);

    peer_send(peer, peer_request(peer, EFA_IMMEDIATE, LNET_GET, 8, 4));
    assert_equal(peer_expect(peer, EFA_IMMEDIATE).header.type, LNET_REPLY);
    assert_equal(peer->too_new, 0);
}

SCENARIO(version_0x81, never_carries_a_header_with_a_large_nid)
{
    struct peer *peer = old_peer_start();
    struct efa_frame get = peer_request(peer, EFA_IMMEDIATE, LNET_GET, 8, 1);

    peer_connect(peer);
    assert_reachable(peer);
    get.version = EFA_VERSION;
    get.header.source = nid_named("fd00::1@tcp7");
    peer_send(peer, get);
    UNTIL(node.gets->events);
    assert_equal(node.gets->status, -EAFNOSUPPORT);
    cr_assert(peer_is_quiet(peer));
}
