/* The send path for responses, and the removal of an NI under it. */
#include "lnet/msg/send.h"
#include "support.h"

NODE_SUITE(send);

Test(send, a_reply_whose_gateway_fails_takes_another)
{
    struct nid remote = add_gateways();
    struct lnet_header get = request_from(&remote, LNET_GET, 5);

    attach(entry_of(10));
    cr_assert_eq(stub_receive(lnd_peer_of(&near), &get, NULL), 0);
    struct lnet_message *reply = resent();
    cr_assert(nid_equal(&reply->header.source, &node.nid) &&
              nid_equal(&reply->header.destination, &remote));
    lnet_message_sent(reply, 0);
    cr_assert_eq(node_next_event(&node).lnet.length, 5);
}

Test(send, an_ni_is_destroyed_only_after_its_last_message)
{
    start(operation_to(&far, LNET_PUT, 1));
    struct lnet_message *message = next_sent();

    lnet_ni_remove(message->lnd_peer->queue->ni, 0);
    jump(SECOND);
    cr_assert(lnet_node_is_removing(node.lnet) && !lnet_node_find_ni(node.lnet, &node.nid));
    lnet_message_sent(message, 0);
    expect_final(LNET_EVENT_SEND, 0);
    jump(LNET_SWEEP_INTERVAL);
    jump(LNET_SWEEP_INTERVAL);
    cr_assert_not(lnet_node_is_removing(node.lnet));
}

/* Sends pings and takes no REPLY, until one is not served. Returns the result of that one. */
static int flood(const struct nid *peer)
{
    struct lnet_header ping = request_from(peer, LNET_GET, 100);
    int status;

    ping.get.portal = PING_PORTAL;
    ping.match_bits = PING_MATCH_BITS;
    while ((status = arrive(ping, 0)) == 0)
        continue;
    return status;
}

Test(send, peers_that_take_no_replies_are_held_back_and_leave_room_for_others)
{
    struct lnet_worker *worker = node.lnet->workers;
    struct nid peer = near;

    stub->lnd.holds_senders_back = true;
    node.lnet->limits.held_per_peer = lnet_default_limits.held_per_peer;
    for (int i = 0; i < 100; i++) {
        peer.address[3] += 2;
        cr_assert_eq(flood(&peer), STUB_WAITS);
    }
    cr_assert_lt(pool_in_use(&worker->messages), worker->messages.capacity / 8 * 7);
    attach(entry_of(1));
    cr_assert_eq(put_from_near(1, 0).lnet.status, 0);

    struct lnet_message *last = lnet_list_message(stub->sent.prev);

    cds_list_del(&last->node);
    lnet_message_sent(last, 0);
    jump(MILLISECOND);
    cr_assert(stub->resumes == 1 && stub->resume_status == 0);
    jump(5 * SECOND);
    cr_assert(stub->resumes == 100 && stub->resume_status == -ENOBUFS);
}
