/* More peers than the device has address handles, and floods of strangers. */
#include "support.h"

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

/* The prober never connects, so each probe is as from a new NID. Its device takes no answer. */
SCENARIO(strangers, a_flood_of_probes_holds_up_no_handshake_of_an_established_peer)
{
    struct peer *known = pair_start();
    struct peer *flooder = peer_start(3);
    struct efa_manager *manager = &node.efa->manager;

    assert_reachable(known);
    flooder->on_handshake = HOLD;
    for (int i = 0; i < 17000; i++)
        peer_post(flooder, peer_frame(flooder, EFA_CONN_PROBE));
    settle();
    assert_equal(flooder->held, 64);
    assert_equal(manager->provoked_letters, 64 + 16384);
    cr_assert(strstr(reports.log, "from new NIDs wait for an answer"));

    peer_connect(known);
    assert_equal(lnet_ni_disconnect(node.ni, &known->nid), 1);
    assert_reachable(known);
    assert_equal(known->probes, 2);
    assert_equal(node.ni->ports[0]->link_count, 1);

    lnet_ni_remove(node.ni); /* with all of them waiting */
    node_open_efa();
    while (peer_waiting(flooder))
        peer_take(flooder, EFA_CONN_PROBE_RESP);
}
