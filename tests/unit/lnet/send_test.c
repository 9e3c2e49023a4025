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
