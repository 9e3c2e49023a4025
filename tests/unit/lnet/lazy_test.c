/* PUTs that wait on a lazy portal. */
#include "support.h"

static void begin_lazy(void)
{
    node_begin();
    lnet_portal_set_lazy(node.lnet, PORTAL, true);
}

TestSuite(lazy, .init = begin_lazy, .fini = world_end, .timeout = 60);

static struct lnet_message *park_remote_put(void)
{
    struct lnet_header put = request_from(&far, LNET_PUT, 50);
    struct lnet_message *message;

    cr_assert_eq(lnet_accept(lnd_peer_of(&far), &put, LNET_PAYLOAD_REMOTE, &message), 0);
    cr_assert(message->waiting);
    return message;
}

static void park_remote_put_beyond_the_limit(void)
{
    while (node.lnet->workers[1].lazy.total.count < LAZY_COUNT)
        cr_assert_eq(arrive(request_from(&far, LNET_PUT, 1), 1), 0);
    park_remote_put();
}

Test(lazy, puts_wait_and_are_offered_in_arrival_order)
{
    struct lnet_header put = request_from(&far, LNET_PUT, 2);

    put.handle = (struct lnet_handle){1, 1};
    for (uint8_t fill = 1; fill <= 3; fill++)
        cr_assert_eq(arrive(put, fill), 0);
    cr_assert_null(next_sent(), "no ACK before a match");

    attach(entry_of(100));
    cr_assert_eq(arrive(put, 4), 0); /* before the other worker has heard of the entry */
    cr_assert_eq(node_events_waiting(&node), 4);
    cr_assert_arr_eq(memory, "\1\1\2\2\3\3\4\4", 9);
    for (int i = 0; i < 4; i++)
        lnet_message_sent(next_sent(), 0);
}

Test(lazy, a_put_that_an_entry_does_not_want_goes_on_waiting)
{
    struct lnet_me_spec other = entry_of(100);

    arrive(request_from(&near, LNET_PUT, 1), 1);
    other.match_bits++;
    attach(other);
    cr_assert_eq(node_events_waiting(&node), 0);
    attach(entry_of(100));
    cr_assert_eq(node_events_waiting(&node), 1);
}

Test(lazy, a_get_never_waits)
{
    cr_assert_eq(arrive(request_from(&near, LNET_GET, 1), 0), -ENODATA);
}

Test(lazy, an_entry_that_comes_while_the_payload_does_is_found)
{
    struct lnet_header put = request_from(&near, LNET_PUT, 1);
    struct lnet_message *message;

    cr_assert_eq(lnet_accept(lnd_peer_of(&near), &put, LNET_PAYLOAD_FOLLOWS, &message), 0);
    cr_assert_not(message->waiting);
    attach(entry_of(100));
    run_until_idle();
    lnet_buffer_write(&message->buffer, &(uint8_t){9});
    lnet_message_received(message, 0);
    cr_assert(node_events_waiting(&node) == 1 && memory[0] == 9);
}

Test(lazy, a_remote_payload_is_fetched_once_it_has_a_buffer)
{
    park_remote_put();
    attach(entry_of(100));
    cr_assert_eq(node_next_event(&node).lnet.length, 50);
    cr_assert(stub->resumes == 1 && stub->resume_status == 0);
}

Test(lazy, a_remote_payload_that_keeps_waiting_is_stored_which_frees_its_credit)
{
    memset(memory + LNET_MTU, 7, 50);
    park_remote_put();
    jump(LNET_SWEEP_INTERVAL);
    cr_assert(stub->resumes == 1 && stub->resume_status == 0);
    cr_assert_eq(node_events_waiting(&node), 0);
    attach(entry_of(100));
    cr_assert(node_next_event(&node).lnet.length == 50 && memory[49] == 7);
}

Test(lazy, the_wait_ends_after_the_transaction_timeout)
{
    arrive(request_from(&far, LNET_PUT, 1), 1);
    jump(TRANSACTION_TIMEOUT - SECOND);
    cr_assert_eq(lnd_peer_of(&far)->traffic.dropped[LNET_PUT], 0);
    jump(SECOND);
    cr_assert_eq(lnd_peer_of(&far)->traffic.dropped[LNET_PUT], 1);
}

Test(lazy, the_last_to_clear_the_flag_drops_them)
{
    arrive(request_from(&far, LNET_PUT, 1), 1);
    lnet_portal_set_lazy(node.lnet, PORTAL, true);
    lnet_portal_set_lazy(node.lnet, PORTAL, false);
    jump(LNET_SWEEP_INTERVAL);
    cr_assert_eq(lnd_peer_of(&far)->traffic.dropped[LNET_PUT], 0);
    park_remote_put_beyond_the_limit();
    lnet_portal_set_lazy(node.lnet, PORTAL, false);
    jump(LNET_SWEEP_INTERVAL);
    cr_assert_eq(stub->resume_status, -ENODATA);
    cr_assert_eq(lnd_peer_of(&far)->traffic.dropped[LNET_PUT], LAZY_COUNT + 1);
}

Test(lazy, beyond_the_limit_of_count_or_bytes_the_sender_is_held_back)
{
    for (int i = 0; i < LAZY_COUNT; i++)
        cr_assert_eq(arrive(request_from(&near, LNET_PUT, 0), 0), 0);
    cr_assert_eq(arrive(request_from(&near, LNET_PUT, 0), 0), STUB_WAITS);
    for (int i = 0; i < 2; i++)
        cr_assert_eq(arrive(request_from(&far, LNET_PUT, LNET_MTU), 0), 0);
    cr_assert_eq(arrive(request_from(&far, LNET_PUT, 1), 0), STUB_WAITS);

    struct lnet_me_spec any = entry_of(LNET_MTU);
    any.manage_remote = true;
    jump(30 * SECOND);
    attach(any);
    cr_assert_eq(node_events_waiting(&node), LAZY_COUNT + 4);
    cr_assert_eq(node_counter(&node, LNET_LAZY_OVERFLOW), 0);
}

Test(lazy, a_put_that_is_held_back_is_stored_once_there_is_room)
{
    struct lnet_me_spec one = entry_of(100);

    park_remote_put_beyond_the_limit();
    one.threshold = 1;
    attach(one);
    jump(LNET_SWEEP_INTERVAL);
    cr_assert(node_events_waiting(&node) == 1 && stub->resumes == 1 && stub->resume_status == 0);
}

Test(lazy, a_portal_that_takes_nothing_drops_before_its_senders_time_out_and_then_at_once)
{
    struct lnet_me_spec one = entry_of(100);

    park_remote_put_beyond_the_limit();
    jump(node.lnet->transfer_timeout * 3 / 4);
    cr_assert_eq(stub->resumes, 0);
    jump(node.lnet->transfer_timeout / 8);
    cr_assert_eq(stub->resume_status, -ENODATA);
    cr_assert_eq(arrive(request_from(&far, LNET_PUT, 1), 0), -ENODATA);
    cr_assert_eq(node_counter(&node, LNET_LAZY_OVERFLOW), 2);

    one.threshold = 1;
    attach(one);
    run_until_idle();
    cr_assert_eq(arrive(request_from(&far, LNET_PUT, 1), 0), 0);
    cr_assert_eq(arrive(request_from(&far, LNET_PUT, 1), 0), STUB_WAITS);
}

Test(lazy, a_flooded_portal_leaves_the_others_their_share)
{
    struct lnet_header put = request_from(&near, LNET_PUT, 1);

    while (arrive(put, 0) == 0)
        continue;
    put.put.portal = PORTAL + 1;
    lnet_portal_set_lazy(node.lnet, PORTAL + 1, true);
    for (int i = 0; i < LAZY_SHARE; i++)
        cr_assert_eq(arrive(put, 0), 0);
    cr_assert_eq(arrive(put, 0), STUB_WAITS);
}

Test(lazy, a_sender_on_this_node_is_held_back_too_and_can_give_up)
{
    struct lnet_operation *last;

    for (int i = 0; i < LAZY_COUNT + 2; i++)
        last = start(operation_to(&nid_loopback, LNET_PUT, 1));
    cr_assert_eq(node_events_waiting(&node), LAZY_COUNT);
    lnet_operation_cancel(last);
    jump(LNET_SWEEP_INTERVAL);
    for (int i = 0; i <= LAZY_COUNT; i++)
        expect_final(LNET_EVENT_SEND, i < LAZY_COUNT ? 0 : -ECANCELED);
    attach(entry_of(100));
    cr_assert_eq(node_events_waiting(&node), LAZY_COUNT + 2,
                 "nine PUTs arrive, and the ninth's SEND ends");
}

Test(lazy, only_pushes_wait_on_portal_0)
{
    struct lnet_header put = request_from(&near, LNET_PUT, 1);

    put.put.portal = 0;
    cr_assert_eq(arrive(put, 0), -ENODATA);
}

Test(lazy, puts_wait_for_a_congested_client_and_follow_in_order)
{
    attach(entry_of(100));
    lnet_client_set_congested(&node.client, true);
    arrive(request_from(&far, LNET_PUT, 1), 1);
    jump(SECOND);
    cr_assert_eq(node_events_waiting(&node), 0);
    lnet_client_set_congested(&node.client, false);
    arrive(request_from(&far, LNET_PUT, 1), 2);
    cr_assert_eq(node_events_waiting(&node), 2);
    cr_assert_arr_eq(memory, "\1\2", 3);
    cr_assert_eq(node_counter(&node, LNET_CLIENT_CONGESTED), 1);
}
