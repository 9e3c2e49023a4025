/* PUTs that wait on a lazy portal. */
#include "support.h"

static void begin_lazy(void)
{
    node_begin();
    lnet_portal_set_lazy(node.lnet, PORTAL, true);
}

TestSuite(lazy, .init = begin_lazy, .fini = node_end, .timeout = 60);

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

Test(lazy, a_get_does_not_wait_for_a_new_entry)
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

static void attach_for_other_bits(void)
{
    struct lnet_me_spec other = entry_of(100);

    other.match_bits++;
    attach(other);
}

Test(lazy, a_put_waits_without_limit_on_a_portal_that_has_no_entry)
{
    arrive(request_from(&far, LNET_PUT, 1), 1);
    jump(10 * TRANSACTION_TIMEOUT);
    attach(entry_of(100));
    cr_assert_eq(node_events_waiting(&node), 1);
}

Test(lazy, a_put_waits_without_limit_after_its_like_have_exhausted_an_entry)
{
    struct lnet_me_spec one = entry_of(100);

    attach_for_other_bits();
    one.threshold = 1;
    one.auto_unlink = true;
    attach(one);
    put_from_near(1, 0);
    arrive(request_from(&far, LNET_PUT, 1), 1);
    jump(10 * TRANSACTION_TIMEOUT);
    attach(one);
    cr_assert_eq(node_events_waiting(&node), 1);
}

static struct lnet_me_spec exhaust_one(uint64_t bits)
{
    struct lnet_me_spec one = entry_of(100);
    struct lnet_header put = request_from(&near, LNET_PUT, 1);

    one.match_bits = put.match_bits = bits;
    one.threshold = 1;
    one.auto_unlink = true;
    attach(one);
    arrive(put, 1);
    node_next_event(&node);
    return one;
}

static bool a_put_expires(void)
{
    uint64_t dropped = lnd_peer_of(&far)->traffic.dropped[LNET_PUT];

    arrive(request_from(&far, LNET_PUT, 1), 1);
    jump(2 * TRANSACTION_TIMEOUT);
    return lnd_peer_of(&far)->traffic.dropped[LNET_PUT] != dropped;
}

Test(lazy, puts_are_not_kept_for_a_program_that_has_unlinked_or_left)
{
    attach_for_other_bits();
    lnet_me_unlink(attach(exhaust_one(BITS)));
    node_next_event(&node);
    cr_assert(a_put_expires());

    lnet_portal_set_lazy(node.lnet, PORTAL, true);
    exhaust_one(BITS);
    lnet_client_leave_portal(&node.client, PORTAL);
    cr_assert(a_put_expires());
}

Test(lazy, a_busy_client_does_not_make_the_portal_forget_a_stopped_one)
{
    struct lnet_client busy = {.home = node.client.home, .deliver = ignore_event};
    struct lnet_header put = request_from(&near, LNET_PUT, 1);

    attach_for_other_bits();
    struct lnet_me_spec one = exhaust_one(BITS);

    for (uint64_t bits = 0; bits < 200; bits++) {
        one.match_bits = put.match_bits = bits;
        cr_assert_not_null(lnet_me_attach(&busy, &one));
        arrive(put, 1);
        run_until_idle();
    }
    cr_assert_not(a_put_expires());
}

Test(lazy, a_put_that_no_entry_wants_ends_after_the_transaction_timeout)
{
    attach_for_other_bits();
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
    cr_assert_eq(node_counter(&node, LNET_LAZY_DROPPED), 0);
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

static void expect_notice(bool is_full)
{
    struct lnet_message *notice = next_sent();

    cr_assert(notice && notice->header.type == LNET_ACK && notice->header.match_bits == PORTAL);
    cr_assert(nid_equal(&notice->header.destination, &far));
    cr_assert(notice->header.ack.length == is_full && notice->header.payload_length == 0);
    lnet_message_sent(notice, 0);
}

static void stall(void)
{
    park_remote_put_beyond_the_limit();
    jump(node.lnet->transfer_timeout / 5 * 4 - LNET_SWEEP_INTERVAL);
    cr_assert_eq(stub->resumes, 0);
    jump(LNET_SWEEP_INTERVAL);
    cr_assert_eq(stub->resume_status, -ENODATA, "this sender still has the payload");
}

Test(lazy, a_portal_that_takes_nothing_keeps_what_comes_in_order_and_tells_the_sender)
{
    stall();
    for (uint8_t fill = 2; fill <= 30; fill++)
        cr_assert_eq(arrive(request_from(&far, LNET_PUT, 1), fill), 0);
    expect_notice(true);
    jump(LNET_NOTICE_INTERVAL - LNET_SWEEP_INTERVAL);
    cr_assert_null(next_sent());
    jump(LNET_SWEEP_INTERVAL);
    expect_notice(true);
    jump(10 * TRANSACTION_TIMEOUT);
    expect_notice(true);

    attach(entry_of(100));
    cr_assert_eq(node_events_waiting(&node), LAZY_COUNT + 29);
    for (uint8_t fill = 2; fill <= 30; fill++)
        cr_assert_eq(memory[LAZY_COUNT + fill - 2], fill);
    expect_notice(false);
    cr_assert_eq(node.lnet->workers[1].lazy.overflow_bytes, 0);
}

Test(lazy, a_sender_that_ignores_the_notice_gets_half_of_the_overflow_until_the_portal_closes)
{
    node.lnet->limits.overflow_bytes = 8 * LNET_MTU;
    stall();
    for (int i = 0; i < 6; i++)
        arrive(request_from(&far, LNET_PUT, LNET_MTU), 0);
    cr_assert_eq(node_counter(&node, LNET_LAZY_DROPPED), 1 + 2,
                 "one is stored, and three overflow");
    lnet_portal_set_lazy(node.lnet, PORTAL, false);
    jump(LNET_SWEEP_INTERVAL);
    cr_assert_eq(node.lnet->workers[1].lazy.overflow_bytes, 0);
    cr_assert_eq(lnd_peer_of(&far)->traffic.dropped[LNET_PUT], LAZY_COUNT + 7);
}

Test(lazy, a_remote_payload_overflows_if_its_sender_would_not_see_a_refusal)
{
    stub->lnd.hides_no_match = true;
    park_remote_put_beyond_the_limit();
    jump(node.lnet->transfer_timeout);
    expect_notice(true);
    attach(entry_of(100));
    cr_assert_eq(node_events_waiting(&node), LAZY_COUNT + 1);
    expect_notice(false);
}

Test(lazy, a_neighbour_gets_half_of_the_overflow_however_many_sources_it_names)
{
    struct lnet_header put = request_from(&far, LNET_PUT, 0);

    node.lnet->limits.overflow_bytes = LNET_MTU;
    stall();
    for (uint8_t host = 1; host <= 20; host++) {
        put.source = nid_make(net_make(NET_TYPE_TCP, 1), (uint8_t[4]){10, 1, 0, host}, 4);
        stub_receive(lnd_peer_of(&far), &put, memory);
        struct lnet_message *notice = next_sent();

        cr_assert(notice && nid_equal(&notice->header.destination, &put.source));
        lnet_message_sent(notice, 0);
    }
    cr_assert_leq(node.lnet->workers[1].lazy.overflow_bytes, LNET_MTU * 6 / 10);
}

Test(lazy, a_put_that_comes_just_as_a_stalled_portal_resumes_is_kept)
{
    struct lnet_header put = request_from(&far, LNET_PUT, 1);

    attach_for_other_bits();
    stall();
    attach(entry_of(100));
    cr_assert_eq(stub_receive(lnd_peer_of(&far), &put, memory), 0);
    jump(LNET_SWEEP_INTERVAL);
    cr_assert_eq(node_events_waiting(&node), LAZY_COUNT + 1);
}

Test(lazy, nothing_waits_on_a_shared_portal_for_a_congested_client)
{
    struct lnet_me_spec entry = entry_of(100);

    lnet_portal_set_lazy(node.lnet, PORTAL, false);
    lnet_client_set_congested(&node.client, true);
    entry.shares_portal = true;
    attach(entry);
    cr_assert_eq(arrive(request_from(&far, LNET_PUT, 1), 1), -ENODATA);
    entry.threshold = 1;
    attach(entry);
    cr_assert_eq(put_from_near(1, 0).lnet.length, 1);
}

Test(lazy, puts_that_no_entry_wants_do_not_overflow)
{
    attach_for_other_bits();
    stall();
    cr_assert_eq(arrive(request_from(&far, LNET_PUT, 1), 0), -ENODATA);
    cr_assert_null(next_sent());
    cr_assert(strstr(reports.log, "PUT from 10.0.0.3@tcp: the queue of portal 9 is full"));

    jump(TRANSACTION_TIMEOUT);
    park_remote_put_beyond_the_limit(); /* once it has emptied, senders are held back again */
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

Test(lazy, a_get_waits_for_a_congested_client_on_any_portal)
{
    struct lnet_header get = request_from(&far, LNET_GET, 7);
    struct lnet_message *direct;

    lnet_portal_set_lazy(node.lnet, PORTAL, false);
    attach(entry_of(100));
    lnet_client_set_congested(&node.client, true);
    cr_assert_eq(arrive(get, 0), 0, "it is stored, so it holds up no connection");
    cr_assert_eq(lnet_accept(lnd_peer_of(&far), &get, LNET_DIRECT_GET, &direct), 0);
    jump(10 * SECOND);
    cr_assert(!next_sent() && stub->resumes == 0);
    lnet_client_set_congested(&node.client, false);

    struct lnet_message *reply = next_sent();

    cr_assert(reply && reply->header.type == LNET_REPLY && reply->header.payload_length == 7);
    lnet_message_sent(reply, 0);
    for (int i = 0; i < 2; i++) {
        struct lnet_event event = node_next_event(&node).lnet;

        cr_assert(event.kind == LNET_EVENT_GET && event.length == 7);
    }
}

Test(lazy, a_stored_put_outlives_its_interface_unless_it_wants_an_ack)
{
    struct lnet_header acked = request_from(&far, LNET_PUT, 1);

    acked.handle = (struct lnet_handle){1, 1};
    arrive(acked, 6);
    arrive(request_from(&far, LNET_PUT, 1), 7);
    lnet_ni_remove(node.ni, 0);
    finish_removals();
    cr_assert(node.lnet->departed_traffic.received[LNET_PUT] == 1 &&
              node.lnet->departed_traffic.dropped[LNET_PUT] == 1);
    attach(entry_of(100));
    cr_assert(node_events_waiting(&node) == 1 && memory[0] == 7);
}

Test(lazy, a_sender_is_held_back_for_40_s_at_most)
{
    node.lnet->transfer_timeout = 1000 * SECOND;
    park_remote_put_beyond_the_limit();
    jump(40 * SECOND);
    cr_assert_eq(stub->resume_status, -ENODATA);
}

Test(lazy, a_portal_that_takes_a_put_again_holds_its_senders_back_again)
{
    struct lnet_me_spec one = entry_of(100);

    stall();
    one.threshold = 1;
    attach(one);
    cr_assert_eq(node_events_waiting(&node), 1);
    park_remote_put_beyond_the_limit();
}

Test(lazy, any_put_is_kept_for_a_while_after_its_portal_had_no_entry)
{
    arrive(request_from(&far, LNET_PUT, 1), 1);
    jump(TRANSACTION_TIMEOUT);
    attach_for_other_bits();
    jump(node.lnet->transfer_timeout / 5 * 4 - LNET_SWEEP_INTERVAL);
    cr_assert_eq(ni_traffic()->dropped[LNET_PUT], 0);
    jump(LNET_SWEEP_INTERVAL);
    cr_assert_eq(ni_traffic()->dropped[LNET_PUT], 1);
}

/* For an LND that can keep no more: a PUT beyond the limit is told to wait, and then cannot. */
static bool overflows(uint8_t fill)
{
    struct lnet_message *put = accept_header(request_from(&far, LNET_PUT, 1), LNET_PAYLOAD_FOLLOWS);

    return lnet_message_end_wait(put, &fill);
}

Test(lazy, what_an_lnd_cannot_keep_overflows_up_to_the_senders_exact_share)
{
    const size_t each = sizeof(struct lnet_overflow_put) + 1;

    for (int i = 0; i < LAZY_COUNT; i++)
        arrive(request_from(&far, LNET_PUT, 0), 0);
    node.lnet->limits.overflow_bytes = 65536 + each - 1;
    cr_assert_not(overflows(1));
    expect_notice(true);
    node.lnet->limits.overflow_bytes++;
    cr_assert(overflows(2));
    expect_notice(true);
    node.lnet->limits.overflow_bytes = 2 * (65536 + each) + each - 1;
    cr_assert(!overflows(3) && !next_sent());
    node.lnet->limits.overflow_bytes++;
    cr_assert(overflows(4));
    attach(entry_of(100));
    cr_assert_eq(node_events_waiting(&node), LAZY_COUNT + 2);
    cr_assert_arr_eq(memory, "\2\4", 3);
    cr_assert(ni_traffic()->dropped[LNET_PUT] == 2 &&
              ni_traffic()->received[LNET_PUT] == LAZY_COUNT + 2);
    expect_notice(false);
}

Test(lazy, a_payload_that_does_not_arrive_is_neither_stored_nor_overflows)
{
    const struct lnet_header put = request_from(&far, LNET_PUT, 1);

    lnet_message_received(accept_header(put, LNET_PAYLOAD_FOLLOWS), -ECOMM);
    stall();
    lnet_message_received(accept_header(put, LNET_PAYLOAD_FOLLOWS), -ECOMM);
    cr_assert(!next_sent() && node_counter(&node, LNET_LAZY_DROPPED) == 1);
    attach(entry_of(100));
    cr_assert_eq(node_events_waiting(&node), LAZY_COUNT);
}

Test(lazy, a_routed_remote_payload_overflows_and_ends_with_its_interface)
{
    const struct nid remote = nid_named("10.1.0.9@tcp1");
    const struct lnet_header header = request_from(&remote, LNET_PUT, 1);
    struct lnet_message *put;

    stall();
    cr_assert_eq(lnet_accept(lnd_peer_of(&far), &header, LNET_PAYLOAD_REMOTE, &put), 0);
    lnet_buffer_write(&put->buffer, memory);
    lnet_message_received(put, 0);
    cr_assert_eq(let_go().ack.length, 1);
    lnet_ni_remove(node.ni, 0);
    finish_removals();
    cr_assert_eq(node.lnet->departed_traffic.dropped[LNET_PUT], 2);
}

Test(lazy, a_remote_payload_is_not_copied_while_its_portal_keeps_taking_puts)
{
    struct lnet_me_spec one = entry_of(100);

    one.threshold = 1;
    for (int i = 0; i < 4; i++)
        park_remote_put();
    for (unsigned i = 1; i <= 4; i++) {
        jump(LNET_SWEEP_INTERVAL - 1);
        attach(one);
        cr_assert(node_events_waiting(&node) == i && stub->resumes == i);
    }
}

Test(lazy, a_sender_on_this_node_that_is_held_back_times_out)
{
    for (int i = 0; i <= LAZY_COUNT; i++)
        start(operation_to(&nid_loopback, LNET_PUT, 1));
    jump(10 * SECOND - LNET_SWEEP_INTERVAL);
    for (int i = 0; i < LAZY_COUNT; i++)
        expect_final(LNET_EVENT_SEND, 0);
    cr_assert_eq(node_events_waiting(&node), 0);
    jump(LNET_SWEEP_INTERVAL);
    expect_final(LNET_EVENT_SEND, -ETIMEDOUT);
}
