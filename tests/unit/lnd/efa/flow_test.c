/* Back-pressure on small PUTs, and each peer's share of the slabs. */
#include "support.h"

#define FULL_WINDOW (EFA_WINDOW / (EFA_PUT_CHARGE + EFA_IMMEDIATE_MAX))

static struct peer *windowed_start(void)
{
    struct peer *peer = pair_start();

    peer->grants_windows = true;
    assert_reachable(peer);
    return peer;
}

static void send_puts(const struct peer *peer, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        put_to(peer, EFA_IMMEDIATE_MAX);
    pass(10 * MILLISECOND);
}

static void expect_puts(struct peer *peer, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        peer_expect(peer, EFA_IMMEDIATE);
    cr_assert(peer_is_quiet(peer));
}

SCENARIO(window, a_sender_stops_until_it_is_granted_the_next)
{
    struct peer *peer = windowed_start();

    send_puts(peer, 2 * FULL_WINDOW + 5);
    uint64_t cookie = peer_expect(peer, EFA_PUTR_REQ).cookie;
    expect_puts(peer, 2 * FULL_WINDOW);
    assert_equal(node_connection(&peer->nid, "initiator").queued, 5);

    peer_send(peer, peer_request(peer, EFA_IMMEDIATE, LNET_GET, 8, 1));
    assert_equal(peer_expect(peer, EFA_IMMEDIATE).header.type, LNET_REPLY);

    peer_answer(peer, EFA_PUTR_DONE, cookie, EFA_STATUS_NO_MEMORY);
    peer_expect(peer, EFA_PUTR_REQ); /* whose answer is lost */
    pass(1100 * MILLISECOND);
    cookie = peer_expect(peer, EFA_PUTR_REQ).cookie;
    expect_puts(peer, 0);

    peer_answer(peer, EFA_PUTR_DONE, cookie, 0);
    peer_answer(peer, EFA_PUTR_DONE, peer_expect(peer, EFA_PUTR_REQ).cookie, 0);
    expect_puts(peer, 5);
    node_finish(&node);
}

SCENARIO(window, a_kernel_is_never_asked_for_one)
{
    struct peer *peer = pair_start();

    send_puts(peer, 3 * FULL_WINDOW);
    expect_puts(peer, 3 * FULL_WINDOW);
    node_finish(&node);
}

SCENARIO(window, puts_that_wait_for_one_fail_with_their_peer)
{
    struct peer *peer = windowed_start();

    send_puts(peer, 2 * FULL_WINDOW + 5);
    peer_expect(peer, EFA_PUTR_REQ);
    expect_puts(peer, 2 * FULL_WINDOW);
    peer->on_send = peer->on_handshake = UNREACHABLE;
    pass(3 * SECOND);
    assert_equal(node.failed, 5);
    assert_equal(node.status, -EHOSTUNREACH);
}

/* The end of the held PUTs frees credits, with which more reach the stopped queue. */
SCENARIO(window, no_put_waits_for_one_once_its_node_has_halted)
{
    struct peer *peer = windowed_start();
    unsigned waiting = node.ni->tunables.peer_credits + 5;

    send_puts(peer, 2 * FULL_WINDOW + waiting);
    peer_expect(peer, EFA_PUTR_REQ);
    expect_puts(peer, 2 * FULL_WINDOW);
    lnet_node_halt(node.lnet);
    assert_equal(node.failed, waiting);
    node_destroy(&node);
}

static void pause_the_portal(void)
{
    node.lnet->limits.lazy_portal.count = node.lnet->limits.lazy_worker.count = 0;
    lnet_portal_set_lazy(node.lnet, PORTAL, true);
}

SCENARIO(window, a_flood_at_a_paused_portal_loses_nothing)
{
    enum {
        COUNT = 4000
    };

    node_start((struct node_options){0});
    node.lnet->workers[0].send_slabs.own_budget.limit = 8 << 20; /* for half of them */
    pause_the_portal();
    struct lnet_operation_spec put = node_operation(&node, &node.nid, LNET_PUT, 4000);

    put.match_bits = OTHER_BITS;
    for (unsigned i = 0; i < COUNT; i++)
        node_run(&node, put);
    for (unsigned before = UINT32_MAX; node.ended != before;) {
        before = node.ended;
        pass(SECOND);
    }
    cr_assert_lt(node.ended, COUNT);

    struct outcome *entry = node_attach(&node, OTHER_BITS, &node.sink, LARGE);
    UNTIL(entry->events == COUNT);
    node_finish(&node);
}

static void keep_puts(struct peer *peer, unsigned count)
{
    struct efa_frame put = peer_request(peer, EFA_IMMEDIATE, LNET_PUT, 8000, 0);

    put.header.match_bits = OTHER_BITS;
    for (unsigned i = 0; i < count; i++)
        peer_post(peer, put);
    pass(10 * MILLISECOND);
}

SCENARIO(window, a_kernel_that_floods_beyond_its_slabs_loses_nothing)
{
    struct peer *peer = pair_start();

    node.lnet->workers[0].send_slabs.own_budget.limit = 1 << 20;
    pause_the_portal();
    struct outcome *entry = node_attach(&node, OTHER_BITS, &node.sink, LARGE);

    lnet_client_set_congested(&node.client, true);
    keep_puts(peer, 160);
    cr_assert_lt(node_transfers(), 100);
    lnet_client_set_congested(&node.client, false);
    UNTIL(entry->events == 160);
    for (int is_full = 1; is_full >= 0; is_full--) /* a kernel ignores these notices */
        assert_equal(peer_expect(peer, EFA_IMMEDIATE).header.ack.length, is_full);
}

SCENARIO(window, is_granted_as_soon_as_the_kept_puts_have_been_taken)
{
    struct peer *peer = pair_start();
    struct efa_frame request = peer_request(peer, EFA_PUTR_REQ, LNET_PUT, 0, 1);

    pause_the_portal();
    keep_puts(peer, 40);
    request.header.put.portal = EFA_WINDOW_PORTAL;
    peer_send(peer, request);
    cr_assert(peer_is_quiet(peer));
    pass(600 * MILLISECOND);
    assert_answer(peer, EFA_PUTR_DONE, 1, EFA_STATUS_NO_MEMORY);
    for (request.cookie = 2; request.cookie <= 3; request.cookie++)
        peer_send(peer, request);
    assert_answer(peer, EFA_PUTR_DONE, 2, EFA_STATUS_NO_MEMORY); /* only one may wait */
    node_attach(&node, OTHER_BITS, &node.sink, LARGE);
    UNTIL_IN_PLACE(peer_waiting(peer));
    assert_answer(peer, EFA_PUTR_DONE, 3, 0);
    request.cookie = 4;
    peer_post_only(peer, request);
    UNTIL_IN_PLACE(peer_waiting(peer));
    assert_answer(peer, EFA_PUTR_DONE, 4, 0);
    assert_equal(node_connection(&peer->nid, "responder").counters.received, 40);
}

SCENARIO(slabs, a_peer_that_ignores_windows_leaves_room_for_the_puts_of_others)
{
    struct peer *peer = pair_start();
    struct peer *other = peer_start(3);

    node.lnet->workers[0].send_slabs.own_budget.limit = 1 << 20;
    peer_connect(other);
    pause_the_portal();
    keep_puts(peer, 160);
    unsigned kept = node_transfers();

    keep_puts(other, 10);
    assert_equal(node_transfers(), kept + 10);
    node_attach(&node, OTHER_BITS, &node.sink, LARGE);
}

SCENARIO(slabs, a_peer_that_never_reads_leaves_most_to_others)
{
    struct peer *peer = pair_start();
    struct peer *other = peer_start(3);

    node.lnet->workers[0].send_slabs.own_budget.limit = 1 << 20;
    node.source.exposure = LNET_EXPOSE_NEVER;
    peer_connect(other);
    for (unsigned i = 0; i < 40; i++)
        peer_send(peer, peer_request(peer, EFA_GETR_REQ, LNET_GET, LARGE, i));
    peer_send(other, peer_request(other, EFA_GETR_REQ, LNET_GET, LARGE, 1));
    peer_answer(other, EFA_GETR_DONE, peer_expect(other, EFA_GETR_ACK).source_cookie, 0);
    assert_equal(peer_waiting(peer), 7); /* of 31 */

    for (unsigned i = 0; i < 40; i++)
        peer_answer(peer, EFA_GETR_DONE, peer_expect(peer, EFA_GETR_ACK).source_cookie, 0);
}
