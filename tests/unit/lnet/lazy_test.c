/* PUTs that wait on a lazy portal. */
#include "support.h"

static void begin_lazy(void)
{
    node_begin();
    lnet_portal_set_lazy(node, PORTAL, true);
}

TestSuite(lazy, .init = begin_lazy, .fini = node_end, .timeout = 60);

static struct lnet_message *park_remote_put(void)
{
    struct lnet_header put = request_from(&far, LNET_PUT, 50);
    struct lnet_message *message;

    cr_assert_eq(lnet_accept(link_to(&far), &put, LNET_PAYLOAD_REMOTE, &message), 0);
    cr_assert(message->waiting);
    return message;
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
    cr_assert_eq(events_waiting(), 4);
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
    cr_assert_eq(events_waiting(), 0);
    attach(entry_of(100));
    cr_assert_eq(events_waiting(), 1);
}

Test(lazy, a_get_never_waits)
{
    cr_assert_eq(arrive(request_from(&near, LNET_GET, 1), 0), -ENODATA);
}

Test(lazy, an_entry_that_comes_while_the_payload_does_is_found)
{
    struct lnet_header put = request_from(&near, LNET_PUT, 1);
    struct lnet_message *message;

    cr_assert_eq(lnet_accept(link_to(&near), &put, LNET_PAYLOAD_FOLLOWS, &message), 0);
    cr_assert_not(message->waiting);
    attach(entry_of(100));
    settle();
    message->buffer.data[0] = 9;
    lnet_message_received(message, 0);
    cr_assert(events_waiting() == 1 && memory[0] == 9);
}

Test(lazy, a_remote_payload_is_fetched_once_it_has_a_buffer)
{
    park_remote_put();
    attach(entry_of(100));
    cr_assert_eq(next_event().lnet.length, 50);
    cr_assert(calls.resumed == 1 && calls.resume_status == 0);
}

Test(lazy, the_wait_ends_after_the_transaction_timeout)
{
    park_remote_put();
    pass(TRANSACTION_TIMEOUT - SECOND);
    cr_assert_eq(calls.resumed, 0);
    pass(SECOND);
    cr_assert(calls.resumed == 1 && calls.resume_status == -ENODATA);
    cr_assert_eq(link_to(&far)->traffic.dropped[LNET_PUT], 1);
}

Test(lazy, the_last_to_clear_the_flag_drops_them)
{
    park_remote_put();
    lnet_portal_set_lazy(node, PORTAL, true);
    lnet_portal_set_lazy(node, PORTAL, false);
    pass(LNET_SWEEP_INTERVAL);
    cr_assert_eq(calls.resumed, 0);
    lnet_portal_set_lazy(node, PORTAL, false);
    pass(LNET_SWEEP_INTERVAL);
    cr_assert_eq(calls.resume_status, -ENODATA);
}

Test(lazy, their_count_and_their_bytes_are_bounded)
{
    for (int i = 0; i < 4096; i++)
        cr_assert_eq(arrive(request_from(&near, LNET_PUT, 0), 0), 0);
    cr_assert_eq(arrive(request_from(&near, LNET_PUT, 0), 0), -ENODATA);
    for (int i = 0; i < 64; i++)
        cr_assert_eq(arrive(request_from(&far, LNET_PUT, LNET_MTU), 0), 0);
    cr_assert_eq(arrive(request_from(&far, LNET_PUT, 1), 0), -ENODATA);
    cr_assert_eq(counters(LNET_LAZY_OVERFLOW), 2);

    pass(TRANSACTION_TIMEOUT);
    cr_assert_eq(arrive(request_from(&far, LNET_PUT, LNET_MTU), 0), 0);
}

Test(lazy, a_flooded_portal_leaves_the_others_their_share)
{
    struct lnet_header put = request_from(&near, LNET_PUT, 1);

    while (arrive(put, 0) == 0)
        continue;
    put.put.portal = PORTAL + 1;
    lnet_portal_set_lazy(node, PORTAL + 1, true);
    for (int i = 0; i < 256; i++)
        cr_assert_eq(arrive(put, 0), 0);
    cr_assert_eq(arrive(put, 0), -ENODATA);
}

Test(lazy, a_stalled_portal_holds_only_half_of_a_senders_credits)
{
    struct lnet_header put = request_from(&far, LNET_PUT, 50);
    struct lnet_message *message;

    for (int i = 0; i < PEER_CREDITS; i++)
        park_remote_put();
    pass(SECOND - LNET_SWEEP_INTERVAL);
    cr_assert_eq(calls.resumed, 0);
    pass(LNET_SWEEP_INTERVAL);
    cr_assert(calls.resumed == PEER_CREDITS / 2 && calls.resume_status == -ENODATA);
    cr_assert_eq(lnet_accept(link_to(&far), &put, LNET_PAYLOAD_REMOTE, &message), -ENODATA);
    cr_assert_eq(arrive(put, 0), 0, "one that is copied holds none");
    attach(entry_of(1000));
    cr_assert_eq(events_waiting(), PEER_CREDITS / 2 + 1);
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
    lnet_client_set_congested(&client, true);
    arrive(request_from(&far, LNET_PUT, 1), 1);
    pass(SECOND);
    cr_assert_eq(events_waiting(), 0);
    lnet_client_set_congested(&client, false);
    arrive(request_from(&far, LNET_PUT, 1), 2);
    cr_assert_eq(events_waiting(), 2);
    cr_assert_arr_eq(memory, "\1\2", 3);
    cr_assert_eq(counters(LNET_CLIENT_CONGESTED), 1);
}
