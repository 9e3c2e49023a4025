/* What a sender does with a peer's notice that a portal is full. */
#include "support.h"

NODE_SUITE(full_portal);

static struct lnet_header notice_from(const struct nid *source, bool is_full)
{
    return (struct lnet_header){
        .destination = node.nid,
        .source = *source,
        .source_pid = LNET_PID,
        .type = LNET_ACK,
        .handle = LNET_NOTICE_HANDLE,
        .match_bits = PORTAL,
        .ack.length = is_full,
    };
}

static int notify(const struct nid *neighbour, const struct nid *source, bool is_full)
{
    const struct lnet_header notice = notice_from(source, is_full);

    return stub_receive(lnd_peer_of(neighbour), &notice, memory);
}

static int status_of_put(const struct nid *target, uint32_t portal)
{
    struct lnet_operation_spec put = operation_to(target, LNET_PUT, 1);

    put.portal = portal;
    start(put);
    struct lnet_message *sent = next_sent();

    if (sent)
        lnet_message_sent(sent, 0);
    return node_next_event(&node).lnet.status;
}

Test(full_portal, a_notice_fails_puts_to_that_portal_alone_until_it_is_withdrawn_or_lapses)
{
    cr_assert_eq(notify(&near, &far, true), -ENODATA, "a neighbour cannot speak for another");
    cr_assert_eq(status_of_put(&far, PORTAL), 0);
    notify(&far, &far, true);
    cr_assert_eq(status_of_put(&far, PORTAL), -ENOBUFS);
    cr_assert_eq(status_of_put(&far, PORTAL + 1), 0);
    cr_assert_eq(status_of_put(&near, PORTAL), 0);
    notify(&far, &far, false);
    cr_assert_eq(status_of_put(&far, PORTAL), 0);
    notify(&far, &far, true);
    jump(5 * SECOND - 1);
    notify(&near, &near, true);
    cr_assert_eq(status_of_put(&far, PORTAL), -ENOBUFS);
    jump(1);
    cr_assert_eq(status_of_put(&far, PORTAL), 0);
}

Test(full_portal, only_a_gateway_can_give_notice_for_another_network)
{
    const struct nid remote = nid_named("10.1.0.9@tcp1");

    cr_assert_eq(notify(&near, &remote, true), -ENODATA);
    add_gateways();
    cr_assert_eq(notify(&near, &remote, true), 0);
    cr_assert_eq(status_of_put(&remote, PORTAL), -ENOBUFS);
}

Test(full_portal, a_notice_spares_gets_and_is_an_ack_from_lnet_itself)
{
    struct lnet_header wrong[] = {notice_from(&far, true), notice_from(&far, true)};

    wrong[0].source_pid++;
    wrong[1].type = LNET_REPLY;
    for (size_t i = 0; i < ARRAY_LENGTH(wrong); i++)
        cr_assert_eq(arrive(wrong[i], 0), -ENODATA);
    lnet_message_received(accept_header(notice_from(&far, true), LNET_PAYLOAD_FOLLOWS), -ECOMM);
    cr_assert_eq(status_of_put(&far, PORTAL), 0);
    notify(&far, &far, true);
    start(operation_to(&far, LNET_GET, 1));
    cr_assert_eq(let_go().type, LNET_GET);
}

Test(full_portal, in_a_full_table_a_notice_replaces_one_that_ends_sooner)
{
    struct lnet_header notice = notice_from(&near, true);

    for (notice.match_bits = 0; notice.match_bits < UINT64_C(2) * LNET_FULL_PORTALS;
         notice.match_bits++)
        arrive(notice, 0);
    jump(SECOND);
    notice.source = far;
    for (notice.match_bits = 1; notice.match_bits < LNET_PORTALS; notice.match_bits++)
        arrive(notice, 0);
    notice.ack.length = 0; /* withdrawing what was never given replaces none */
    for (; notice.match_bits < LNET_FULL_PORTALS; notice.match_bits++)
        arrive(notice, 0);
    for (uint32_t portal = 1; portal < LNET_PORTALS; portal++)
        cr_assert_eq(status_of_put(&far, portal), -ENOBUFS);
}

Test(full_portal, a_notice_holds_for_every_nid_of_its_node)
{
    discover_near(&far);
    notify(&far, &far, true);
    for (int i = 0; i < 8; i++)
        cr_assert_eq(status_of_put(&near, PORTAL), -ENOBUFS);
}
