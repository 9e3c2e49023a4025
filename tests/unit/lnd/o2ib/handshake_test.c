/* Connecting and accepting, against the scripted peer. */
#include "lnet/diag/fault.h"
#include "support.h"

#include <byteswap.h>

static struct node *start(struct node_options options)
{
    peer_start();
    return node_start(1, options);
}

static void assert_carries_a_put(struct node *node, struct link *link)
{
    unsigned events = node->puts->events;

    link_send(link, link_request(link, O2IB_IMMEDIATE, LNET_PUT, 10));
    UNTIL(node->puts->events == events + 1);
}

/* The active side */

BOTH_TEST(we_call_with_our_depth_and_keep_to_the_smaller_one_of_the_connack)
{
    struct node *node = start((struct node_options){.depth = 300});
    struct lnet_connection_info info;

    for (int i = 0; i < 12; i++)
        node_post(node, peer.nid, 64);
    struct wire call = peer_await_call();

    cr_assert(call.magic == 0x0be91b91 && call.version == 0x12 && call.type == 0xc0);
    cr_assert(call.credits == 0 && call.length == 56 && call.checksum == 0);
    cr_assert(call.source == nid_to_small(&node->nid) && call.target == nid_to_small(&peer.nid));
    cr_assert(call.source_incarnation != 0 && call.target_incarnation == 0);
    cr_assert(call.parameters.depth == 255 && call.parameters.fragments == 257 &&
              call.parameters.size == 4096);
    call.parameters.depth = 10;
    struct link *link = peer_accept(connack_for(call));

    UNTIL(link->received == 10);
    run_briefly();
    cr_assert_eq(node_connections(node, "ACTIVE", &info), 1);
    cr_assert(info.queue_depth == 10 && info.credits == 0 && info.queued == 2);
    cr_assert(info.peer_epoch == PEER_INCARNATION && strcmp(info.role, "initiator") == 0);
    link_return(link, 2);
    node_finish(node);
}

ROCE_TEST(by_default_we_ask_for_a_kernels_depth_and_agree_on_more_with_another_daemon)
{
    struct node *node = start((struct node_options){.depth = 32});
    struct node *other = node_start(2, (struct node_options){.depth = 20});
    struct lnet_connection_info info;

    node->ni->tunables.peer_credits_unset = 1;
    node_post(node, peer.nid, 64);
    struct wire call = peer_await_call();

    cr_assert(call.parameters.depth == 8 && call.credits == 32);
    call.credits = 0;
    link_expect(peer_accept(connack_for(call)), O2IB_IMMEDIATE);
    cr_assert(node_connections(node, "ACTIVE", &info) == 1 && info.queue_depth == 8);
    for (int i = 0; i < 100; i++)
        node_put(node, other->nid, 64);
    node_finish(node);
    cr_assert(node_connections(other, "ACTIVE", &info) == 1 && info.queue_depth == 20);
    other->ni->tunables.peer_credits_unset = 1;
    call = peer_connreq(other);
    call.parameters.depth = 16;
    cr_assert_eq(peer_call(other, call)->depth, 16, "a CONNACK has the real depth");
}

BOTH_TEST(we_retry_after_a_race_a_stale_connection_and_figures_that_are_too_large)
{
    struct node *node = start((struct node_options){.depth = 32});

    node_post(node, peer.nid, 64);
    for (int i = 0; i < 20; i++) {
        peer_await_call();
        peer_reject(1, (struct wire_parameters){0});
    }
    peer_await_call();
    peer_reject(5, (struct wire_parameters){8, 256, 4096});
    cr_assert_eq(peer_await_call().parameters.depth, 32);
    peer_reject(7, (struct wire_parameters){8, 256, 4096});
    cr_assert_eq(peer_await_call().parameters.depth, 8);
    peer_reject(6, (struct wire_parameters){8, 256, 4096});
    struct wire call = peer_await_call();

    cr_assert(call.parameters.depth == 8 && call.parameters.fragments == 256);
    link_expect(peer_accept(connack_for(call)), O2IB_IMMEDIATE);
    node_finish(node);
    cr_assert_eq(reports.failures, 0);
}

/* A kernel logs an error for each such reject. */
ROCE_TEST(the_peers_depth_is_remembered_until_it_restarts)
{
    static const uint16_t depths[] = {8, 8, 8, 32};
    struct node *node = start((struct node_options){.depth = 32});

    for (size_t i = 0; i < ARRAY_LENGTH(depths); i++) {
        node_post(node, peer.nid, 64);
        if (i == 0) {
            peer_await_call();
            peer_reject(7, (struct wire_parameters){8, 257, 4096});
        }
        peer.incarnation += i == 2;
        struct link *link = peer_accept(connack_for(peer_await_call()));

        cr_assert_eq(link->depth, depths[i], "connection %zu", i);
        node_finish(node);
        rc_close(link->rc);
        UNTIL(node_connections(node, "ACTIVE", NULL) == 0);
    }
}

ROCE_TEST(a_reject_that_no_retry_can_mend_fails_the_messages_and_names_the_cause)
{
    static const struct {
        uint8_t reason;
        struct wire_parameters parameters;
        uint16_t version_error;
        uint32_t magic_error;
        const char *cause;
    } cases[] = {
        {2, .cause = "has no resources"},
        {3, .cause = "check that it has this NID"},
        {6, {8, 257, 4096}, .cause = "our fragment count"},
        {7, {8, 257, 4096}, .cause = "our queue depth"},
        {7, .cause = "our queue depth"},
        {9, .cause = "still starting"},
        {1, .cause = "another version", .version_error = 3},
        {1, .cause = "does not listen", .magic_error = 1},
        {O2IB_CONNREQ, .cause = "does not listen"},
    };
    struct node *node = start((struct node_options){0});

    for (unsigned i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct outcome *put = node_post(node, peer.nid, 64);
        struct wire_reject reject = reject_for(cases[i].reason);

        reject.parameters = cases[i].parameters;
        reject.version ^= cases[i].version_error;
        reject.magic ^= cases[i].magic_error;
        *reports.log = '\0';
        peer_await_call();
        peer_send_reject(reject, sizeof reject);
        UNTIL(put->ended);
        cr_assert(put->status == -EHOSTUNREACH && peer.requests == i + 1);
        ASSERT_LOGGED(cases[i].cause);
        jump(20 * SECOND);
    }
}

ROCE_TEST(retries_are_bounded)
{
    struct node *node = start((struct node_options){0});
    struct outcome *put = node_post(node, peer.nid, 64);

    for (int i = 0; i <= 32; i++) {
        peer_await_call();
        peer_reject(5, (struct wire_parameters){0});
    }
    UNTIL(put->ended);
    cr_assert_eq(put->status, -EHOSTUNREACH);
    ASSERT_LOGGED("keeps rejecting");
}

ROCE_TEST(a_connack_that_exceeds_our_request_or_names_another_is_refused)
{
    struct node *node = start((struct node_options){0});

    for (unsigned flaw = 0; flaw < 10; flaw++) {
        struct outcome *put = node_post(node, peer.nid, 64);
        struct wire connack = connack_for(peer_await_call());

        FLAW(0, connack.parameters.depth++);
        FLAW(1, connack.parameters.fragments++);
        FLAW(2, connack.parameters.size++);
        FLAW(3, connack.source++);
        FLAW(4, connack.target_incarnation++);
        FLAW(5, connack.version--);
        FLAW(6, connack.type = O2IB_CONNREQ);
        FLAW(7, connack.target++);
        FLAW(8, connack.parameters.depth = 0);
        FLAW(9, connack.parameters.fragments = 0);
        struct link *link = peer_accept(connack);

        UNTIL(put->ended && !link->rc);
        cr_assert(put->status == -EHOSTUNREACH && link->received == 0, "flaw %u", flaw);
        cr_assert_eq(node_counter(node, LNET_MALFORMED), flaw + 1);
        jump(SECOND);
    }
}

ROCE_TEST(a_call_has_the_configured_type_of_service_and_the_documented_buffers)
{
    struct node *node = start((struct node_options){.depth = 10, .tos = 106});

    node_post(node, peer.nid, 64);
    peer_await_call();
    cr_assert(device.call.has_tos && device.call.tos == 106);
    cr_assert(device.call.receives == 2 * 10 + 4 && device.call.sends == 10);
    node_post(node_start(2, (struct node_options){0}), node->nid, 64);
    UNTIL(node->puts->events);
    cr_assert_not(device.call.has_tos);
}

IWARP_TEST(we_send_first_on_each_connection_that_we_make)
{
    struct node *node = start((struct node_options){.conns_per_peer = 2});

    node_post(node, peer.nid, 64);
    struct link *first = peer_accept(connack_for(peer_await_call()));
    struct link *second = peer_accept(connack_for(peer_await_call()));

    UNTIL(first->received == 1 && second->noops == 1);
    node_finish(node);
    cr_assert_eq(first->noops, 0);
}

SIW_TEST(a_first_frame_that_the_peers_device_has_missed_is_followed_by_a_probe)
{
    struct node *node = start((struct node_options){0});

    node_post(node, peer.nid, 64);
    struct link *link = peer_accept(connack_for(peer_await_call()));

    node_finish(node);
    cr_assert(link_is_quiet(link), "the device has not missed it");
    pass(200 * MILLISECOND);
    cr_assert_eq(link->received, 1);
}

/* The passive side */

BOTH_TEST(we_lower_the_depth_and_correct_a_stale_incarnation_instead_of_rejecting)
{
    struct node *node = start((struct node_options){.depth = 16});
    struct wire call = peer_connreq(node);

    call.parameters = (struct wire_parameters){128, 256, 4096};
    call.target_incarnation = 77;
    struct link *link = peer_call(node, call);

    cr_assert(link->depth == 16 && link->head.parameters.fragments == 256);
    cr_assert_neq(link->head.target_incarnation, 77);
    assert_carries_a_put(node, link);
    cr_assert_eq(peer_call(node, peer_connreq(node))->depth, 8);
}

ROCE_TEST(we_offer_a_depth_of_at_least_eight)
{
    cr_assert_eq(peer_join(node_start(1, (struct node_options){.depth = 1}))->depth, 8);
}

BOTH_TEST(a_wrong_connreq_is_rejected_as_fatal)
{
    struct node *node = start((struct node_options){0});

    for (unsigned flaw = 0; flaw < 9; flaw++) {
        struct wire call = peer_connreq(node);

        FLAW(0, call.magic++);
        FLAW(1, call.version--);
        FLAW(2, call.type++);
        FLAW(3, call.length++);
        FLAW(4, call.source++); /* not its address */
        FLAW(5, call.target++);
        FLAW(6, call.parameters.depth = 0);
        FLAW(7, call.parameters.size++);
        FLAW(8, call.parameters.fragments = 0);
        cr_assert_eq(reject_reason(peer_call(node, call)), 3, "flaw %u", flaw);
    }
    cr_assert_eq(node->ni->queues[0]->lnd_peer_count, 0);
    cr_assert_eq(node_counter(node, LNET_MALFORMED), 3); /* the others can be read */
    assert_carries_a_put(node, peer_join(node));
}

ROCE_TEST(a_caller_is_rejected_while_we_are_down_or_it_has_its_share_of_connections)
{
    struct node *node = start((struct node_options){0});

    lnet_ni_set_up(node->ni, false);
    cr_assert_eq(reject_reason(peer_call(node, peer_connreq(node))), 2);
    lnet_ni_set_up(node->ni, true);
    o2ib_limits.connections_per_peer = 2;
    peer_join(node);
    peer_join(node);
    cr_assert_eq(reject_reason(peer_call(node, peer_connreq(node))), 2);
}

ROCE_TEST(a_port_above_1023_is_rejected_only_if_that_is_configured)
{
    struct node *strict = start((struct node_options){.requires_privileged_port = true});

    peer.port = 1024;
    cr_assert_eq(reject_reason(peer_call(strict, peer_connreq(strict))), 3);
    peer_join(node_start(2, (struct node_options){0}));
    peer.port = 1023;
    peer_join(strict);
}

ROCE_TEST(a_big_endian_caller_is_understood)
{
    struct node *node = start((struct node_options){0});
    struct wire call = peer_connreq(node);
    struct lnet_connection_info info;

    call = (struct wire){bswap_32(call.magic),
                         bswap_16(call.version),
                         call.type,
                         .length = bswap_32(call.length),
                         .source = bswap_64(call.source),
                         .source_incarnation = bswap_64(call.source_incarnation),
                         .target = bswap_64(call.target),
                         .parameters = {bswap_16(DEPTH), bswap_16(257), bswap_32(4096)}};
    cr_assert(peer_call(node, call)->is_established);
    UNTIL(node_connections(node, "ACTIVE", &info));
    cr_assert(info.peer_epoch == PEER_INCARNATION && info.queue_depth == DEPTH);
}

BOTH_TEST(a_new_incarnation_closes_the_old_connections)
{
    struct node *node = start((struct node_options){0});
    struct link *old = peer_join(node);
    struct outcome *put = node_post(node, peer.nid, BULK);

    link_expect(old, O2IB_PUT_REQ);
    peer.incarnation++;
    struct link *link = peer_join(node);

    UNTIL(!old->rc && put->ended);
    cr_assert(put->status == -ECOMM && reports.restarted == 1);
    assert_carries_a_put(node, link);
    peer_join(node);
    cr_assert(link->rc && reports.restarted == 1);
}

BOTH_TEST(we_accept_a_caller_whom_we_are_calling_and_keep_both_connections)
{
    struct node *node = start((struct node_options){0});

    node_post(node, peer.nid, 64);
    struct wire call = peer_await_call();
    struct link *theirs = peer_join(node);

    link_expect(theirs, O2IB_IMMEDIATE);
    struct link *ours = peer_accept(connack_for(call));

    UNTIL(node_connections(node, "ACTIVE", NULL) == 2);
    for (int i = 0; i < 4; i++)
        node_post(node, peer.nid, 64);
    node_finish(node);
    cr_assert(theirs->received == 3 && ours->received == 2, "they are used in rotation");
}

/* The peer may have closed the other, and that news can come after its next request. */
ROCE_TEST(responses_take_the_connection_that_the_peer_has_used_last)
{
    struct node *node = start((struct node_options){0});
    struct link *links[] = {peer_join(node), peer_join(node)};

    for (unsigned i = 0; i < 4; i++) {
        struct link *link = links[i / 2];

        link_send(link, link_request(link, O2IB_IMMEDIATE, LNET_GET, 10));
        UNTIL(links[0]->received + links[1]->received == i + 1);
        cr_assert_eq(link->received, i % 2 + 1);
    }
}

ROCE_TEST(a_response_does_not_take_a_connection_that_drains)
{
    struct node *node = start((struct node_options){0});
    struct link *draining = peer_join(node);

    node_post(node, peer.nid, BULK);
    link_expect(draining, O2IB_PUT_REQ);
    lnet_ni_disconnect(node->ni, NULL);
    link_send(draining, link_request(draining, O2IB_IMMEDIATE, LNET_GET, 10));
    link_expect(peer_accept(connack_for(peer_await_call())), O2IB_IMMEDIATE);
    cr_assert_eq(draining->received, 1);
}

ROCE_TEST(after_losing_a_race_we_use_the_winners_connection)
{
    struct node *node = start((struct node_options){0});

    node_post(node, peer.nid, 64);
    peer_await_call();
    struct link *theirs = peer_join(node);

    peer_reject(1, (struct wire_parameters){0});
    link_expect(theirs, O2IB_IMMEDIATE);
    pass(2 * SECOND);
    cr_assert(peer.requests == 1 && reports.failures == 0);
}

IWARP_TEST(we_send_nothing_on_a_connection_until_its_caller_has)
{
    struct node *node = start((struct node_options){0});
    struct link *link = peer_call(node, peer_connreq(node));

    node_post(node, peer.nid, 64);
    cr_assert(link_is_quiet(link) && link->noops == 0 && peer.requests == 0);
    cr_assert_eq(node_connections(node, "ACCEPTED", NULL), 1);
    link_return(link, 0);
    link_expect(link, O2IB_IMMEDIATE);
    node_finish(node);
}

SIW_TEST(a_first_frame_that_our_device_has_missed_is_read_with_the_answer_to_a_ping)
{
    struct node *node = start((struct node_options){0});
    struct link *link = peer_call(node, peer_connreq(node));

    link_send(link, link_request(link, O2IB_IMMEDIATE, LNET_PUT, 10));
    pass(900 * MILLISECOND);
    cr_assert(link_is_quiet(link) && node->puts->events == 0);
    pass(200 * MILLISECOND);
    const struct wire ping = link_expect(link, O2IB_GET_REQ);
    const struct lnet_header header = wire_header(&ping);

    cr_assert(header.type == LNET_GET && header.get.portal == 0 && header.get.sink_length == 0 &&
              header.match_bits == UINT64_C(1) << 63);
    cr_assert(ping.request.sink.count == 1 && ping.request.sink.fragments[0].length == 0);
    link_end(link, O2IB_GET_DONE, ping.request.cookie, 0);
    UNTIL(node->puts->events == 1);
    pass(2 * TIMEOUT);
    cr_assert(link_is_quiet(link) && reports.failures == 0, "%s", reports.log);
}

/* As after a link was down: the peer has given a connection up, and we have not been told. */
static struct link *join_to_be_lost(struct node *node)
{
    peer.loses_next = true;
    return peer_join(node);
}

static struct link *replace_lost(struct node *node)
{
    peer.has_lost = true;
    struct link *link = peer_call(node, peer_connreq(node));

    UNTIL(node_connections(node, "ACTIVE", NULL) == 2);
    return link;
}

ROCE_TEST(a_response_waits_for_a_credit_rather_than_take_a_connection_that_the_peer_has_lost)
{
    struct node *node = start((struct node_options){0});

    join_to_be_lost(node);
    struct link *link = replace_lost(node);

    for (unsigned i = 0; i < DEPTH; i++) {
        link_send(link, link_request(link, O2IB_IMMEDIATE, LNET_GET, 10));
        link_expect(link, O2IB_IMMEDIATE);
    }
    link_send(link, link_request(link, O2IB_IMMEDIATE, LNET_GET, 10));
    cr_assert(link_is_quiet(link));
    link_return(link, DEPTH);
    link_expect(link, O2IB_IMMEDIATE);
}

ROCE_TEST(a_late_completion_of_an_older_wr_does_not_prove_a_connection)
{
    struct node *node = start((struct node_options){0});
    struct link *lost = join_to_be_lost(node);

    peer.has_lost = true;
    node_post(node, peer.nid, 64);
    run_briefly();
    struct link *link = replace_lost(node);

    peer.has_lost = false;
    UNTIL(lost->received == 1);
    peer.has_lost = true;
    node_finish(node);
    for (int i = 0; i < 2; i++) {
        node_post(node, peer.nid, 64);
        link_expect(link, O2IB_IMMEDIATE);
    }
    node_finish(node);
}

ROCE_TEST(a_late_response_avoids_the_lost_connection_that_the_peer_has_used_last)
{
    const struct lnet_fault_spec delay = {
        .action = LNET_FAULT_DELAY, .rate = 1, .count = 1, .latency = SECOND};
    struct node *node = start((struct node_options){0});
    struct link *lost = join_to_be_lost(node);
    struct error error;

    cr_assert_eq(lnet_fault_add(node->lnet, &delay, &error), 0);
    link_send(lost, link_request(lost, O2IB_IMMEDIATE, LNET_GET, 10));
    cr_assert(link_is_quiet(lost));
    struct link *link = replace_lost(node);

    pass(SECOND);
    link_expect(link, O2IB_IMMEDIATE);
}

ROCE_TEST(an_older_connection_is_probed_before_it_is_used_beside_a_new_one)
{
    struct node *node = start((struct node_options){0});

    struct link *older = peer_join(node);
    struct link *newer = peer_call(node, peer_connreq(node));

    UNTIL(node_connections(node, "ACTIVE", NULL) == 2);
    node_post(node, peer.nid, 1);
    link_expect(newer, O2IB_IMMEDIATE);
    node_finish(node);
    node_post(node, peer.nid, 1);
    link_expect(older, O2IB_IMMEDIATE);
}
