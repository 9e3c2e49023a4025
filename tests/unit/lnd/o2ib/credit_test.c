/* Credits and NOOPs, frames that break the protocol, and a peer that stalls. */
#include "support.h"

static void put_immediates(struct link *link, unsigned count)
{
    while (count--)
        link_send(link, link_request(link, O2IB_IMMEDIATE, LNET_PUT, 10));
    run_briefly();
}

ROCE_TEST(a_noop_returns_credits_at_half_the_depth_and_any_frame_returns_all)
{
    struct node *node = node_start(1, (struct node_options){0});
    struct link *link = peer_join(node);

    put_immediates(link, DEPTH / 2 - 1);
    pass(5 * SECOND);
    cr_assert(link->noops == 0 && node->puts->events == DEPTH / 2 - 1);
    put_immediates(link, 1);
    cr_assert(link->noops == 1 && link->credits == DEPTH);
    put_immediates(link, 2);
    node_post(node, peer.nid, 1);
    cr_assert_eq(link_expect(link, O2IB_IMMEDIATE).credits, 2);
    cr_assert_eq(link->noops, 1);
}

/* Else a few slow transfers would hold up all the peer's other messages. */
ROCE_TEST(a_peer_that_has_no_credit_left_gets_even_one_back)
{
    struct node *node = node_start(1, (struct node_options){0});
    struct link *link = peer_join(node);

    for (unsigned i = 0; i < DEPTH - 1; i++) {
        link_send(link, link_request(link, O2IB_PUT_REQ, LNET_PUT, BULK));
        cr_assert_eq(link_expect(link, O2IB_PUT_ACK).credits, 0);
    }
    for (unsigned i = 1; i <= 3; i++) {
        put_immediates(link, 1);
        cr_assert(link->noops == i && link->credits == 1);
    }
}

BOTH_TEST(answers_overtake_the_messages_that_wait_for_a_credit)
{
    struct node *node = node_start(1, (struct node_options){0});
    struct link *link = peer_join(node);

    for (unsigned i = 0; i < DEPTH + 2; i++)
        node_post(node, peer.nid, 1);
    for (unsigned i = 0; i < DEPTH; i++)
        link_expect(link, O2IB_IMMEDIATE);
    link_send(link, link_request(link, O2IB_PUT_REQ, LNET_PUT, BULK));
    link_expect(link, O2IB_PUT_ACK);
    cr_assert(link_is_quiet(link));
    link_return(link, 1);
    link_expect(link, O2IB_IMMEDIATE);
    cr_assert(link_is_quiet(link));
    link_return(link, 1);
    node_finish(node);
}

/* Each has a receive buffer reserved for its answer, whatever credits have come back. */
ROCE_TEST(no_more_put_reqs_are_open_than_the_depth)
{
    struct node *node = node_start(1, (struct node_options){.depth = 64});
    struct link *link = peer_join(node);
    uint64_t cookies[DEPTH];

    for (unsigned i = 0; i <= DEPTH; i++)
        node_post(node, peer.nid, BULK);
    for (unsigned i = 0; i < DEPTH; i++)
        cookies[i] = link_expect(link, O2IB_PUT_REQ).request.cookie;
    link_return(link, DEPTH);
    cr_assert(link_is_quiet(link));
    link_end(link, O2IB_PUT_NAK, cookies[3], 0);
    cr_assert_neq(link_expect(link, O2IB_PUT_REQ).request.cookie, cookies[3]);
}

ROCE_TEST(an_answer_needs_the_cookie_of_a_transfer_that_awaits_that_answer)
{
    struct node *node = node_start(1, (struct node_options){0});

    for (unsigned flaw = 0; flaw < 4; flaw++) {
        struct link *link = peer_join(node);
        struct outcome *put = node_post(node, peer.nid, BULK);
        uint64_t cookie = link_expect(link, O2IB_PUT_REQ).request.cookie;

        if (flaw >= 2)
            link_end(link, O2IB_PUT_NAK, cookie, 0);
        if (flaw == 3) {
            UNTIL(put->ended);
            put = node_post(node, peer.nid, BULK); /* which takes the same place */
            link_expect(link, O2IB_PUT_REQ);
        }
        link_end(link, (uint8_t[]){O2IB_PUT_DONE, O2IB_GET_DONE, O2IB_PUT_NAK, O2IB_PUT_NAK}[flaw],
                 cookie, 0);
        UNTIL(!link->rc && put->ended);
        cr_assert_eq(put->status, flaw == 2 ? 0 : -ECOMM, "flaw %u", flaw);
        cr_assert_eq(node_counter(node, LNET_MALFORMED), flaw + 1);
    }
}

/* On iWARP, a frame that finds no buffer ends the connection. */
IWARP_TEST(noops_and_immediates_that_have_waited_give_their_buffers_back)
{
    struct lnet_limits limits = lnet_default_limits;

    limits.lazy_portal = limits.lazy_worker = (struct lnet_lazy_load){0};
    struct node *node = node_start(1, (struct node_options){.limits = &limits});
    struct link *link = peer_join(node);

    lnet_portal_set_lazy(node->lnet, PORTAL, true);
    for (unsigned i = 1; i <= 4 * DEPTH; i++) {
        lnet_client_set_congested(&node->client, true);
        link_return(link, 0);
        put_immediates(link, 1);
        UNTIL(node_connection(node, "ACTIVE").in_flight == 1);
        memset(sink_of(node), 0, 10);
        lnet_client_set_congested(&node->client, false);
        UNTIL(node->puts->events == i && link->credits);
        cr_assert_arr_eq(sink_of(node), test_data, 10);
    }
}

static struct wire flawed_frame(struct link *link, unsigned flaw)
{
    struct wire frame = link_request(link, O2IB_IMMEDIATE, LNET_PUT, 10);

    FLAW(0, frame.magic++);
    FLAW(1, frame.version--);
    FLAW(2, frame.source++);
    FLAW(3, frame.source_incarnation++);
    FLAW(4, frame.target++);
    FLAW(5, frame.target_incarnation++);
    FLAW(6, frame.credits++);
    FLAW(7, frame.length--);
    switch (flaw) {
    case 8:
        frame.length = 47;
        return frame;
    case 9:
        return link_frame(link, 0xd8);
    case 10:
        return link_frame(link, O2IB_CONNACK);
    case 11:
        return link_frame(link, O2IB_PUT_NAK); /* with unknown cookies */
    case 12:
        return link_frame(link, O2IB_PUT_DONE);
    case 13:
        return link_frame(link, O2IB_GET_DONE);
    case 14:
        return link_frame(link, O2IB_PUT_REQ); /* too short */
    case 15:
        return link_request(link, O2IB_PUT_REQ, LNET_GET, 10);
    case 16:
    case 17:
    case 18:
        frame = link_request(link, O2IB_GET_REQ, LNET_GET, 10);
        frame.request.sink.count = (uint32_t[]){0, 2, 258}[flaw - 16];
        frame.length = flaw == 18 ? 4096 : 148;
        return frame;
    case 19:
        frame = link_request(link, O2IB_GET_REQ, LNET_PUT, 10);
        frame.request.sink.count = 1;
        frame.length = 148;
        return frame;
    case 20:
        frame = link_frame(link, O2IB_PUT_NAK);
        frame.end.cookie = 2 * (uint64_t)DEPTH; /* just beyond the last transfer */
        return frame;
    default:
        return frame;
    }
}

ROCE_TEST(a_frame_that_breaks_the_protocol_closes_its_connection_alone)
{
    struct node *node = node_start(1, (struct node_options){0});
    struct link *healthy = peer_join(node);

    for (unsigned flaw = 0; flaw <= 20; flaw++) {
        struct link *link = peer_join(node);

        link_send(link, flawed_frame(link, flaw));
        link_send(link, link_request(link, O2IB_IMMEDIATE, LNET_PUT, 10));
        UNTIL(!link->rc);
        cr_assert_eq(node_counter(node, LNET_MALFORMED), flaw + 1, "flaw %u", flaw);
        cr_assert_eq(node->puts->events, 0, "flaw %u", flaw);
    }
    put_immediates(healthy, 1);
    cr_assert_eq(node->puts->events, 1);
}

ROCE_TEST(a_peer_that_sends_without_a_credit_is_disconnected)
{
    struct node *node = node_start(1, (struct node_options){0});
    struct link *link = peer_join(node);

    for (unsigned i = 0; i <= DEPTH; i++)
        link_send(link, link_request(link, O2IB_PUT_REQ, LNET_PUT, BULK));
    UNTIL(!link->rc && node->puts->events == DEPTH);
    cr_assert_eq(node->puts->status, -ECOMM);
    ASSERT_LOGGED("without a credit");
}

ROCE_TEST(a_checksum_is_not_verified)
{
    struct node *node = node_start(1, (struct node_options){0});
    struct link *link = peer_join(node);
    struct wire frame = link_request(link, O2IB_IMMEDIATE, LNET_PUT, 10);

    frame.checksum = 12345;
    link_send(link, frame);
    UNTIL(node->puts->events == 1);
}

ROCE_TEST(an_idle_connection_stays_open_until_its_peer_stops_answering_probes)
{
    struct node *node = node_start(1, (struct node_options){.timeout = 10});
    struct link *link = peer_join(node);

    pass(350 * SECOND);
    cr_assert(link_is_quiet(link) && link->noops == 0 && reports.failures == 0);
    peer.is_stalled = true;
    pass(115 * SECOND);
    cr_assert_eq(node_connections(node, "ACTIVE", NULL), 0);
    pass(190 * SECOND);
    cr_assert_eq(node->ni->queues[0]->lnd_peer_count, 0);
}

BOTH_TEST(a_peer_that_closes_an_idle_connection_has_not_failed)
{
    struct node *node = node_start(1, (struct node_options){0});

    rc_close(peer_join(node)->rc);
    UNTIL(node_connections(node, "ACTIVE", NULL) == 0);
    cr_assert(reports.failures == 0 && reports.lines == 0, "%s", reports.log);
}
