/* Incoming PUTs and GETs against match entries. */
#include "support.h"

NODE_SUITE(match);

static struct lnet_me *attach_tagged(uint32_t tag, uint64_t ignore_bits, bool first)
{
    struct lnet_me_spec spec = entry_of(100);

    spec.tag = tag;
    spec.ignore_bits = ignore_bits;
    spec.insert_first = first;
    spec.threshold = 1;
    spec.auto_unlink = true;
    return attach(spec);
}

Test(match, a_put_lands_and_its_event_says_all)
{
    struct lnet_me_spec spec = entry_of(100);
    struct lnet_header put = request_from(&far, LNET_PUT, 10);

    spec.tag = 7;
    spec.ignore_bits = 0xff;
    attach(spec);
    put.match_bits = BITS ^ 0x0f;
    put.put.header_data = 0x1122334455667788;
    put.source_pid = 99;
    cr_assert_eq(arrive(put, 0xab), 0);

    struct event event = node_next_event(&node);
    cr_assert(event.lnet.kind == LNET_EVENT_PUT && !event.lnet.final && event.lnet.status == 0);
    cr_assert(event.lnet.tag == 7 && event.lnet.portal == PORTAL && event.lnet.source_pid == 99);
    cr_assert(event.lnet.match_bits == put.match_bits &&
              event.lnet.header_data == put.put.header_data);
    cr_assert(event.lnet.length == 10 && event.lnet.requested_length == 10 &&
              event.lnet.offset == 0);
    cr_assert(nid_equal(&event.initiator, &far) && nid_equal(&event.source, &far));
    cr_assert(nid_equal(&event.sender, &far) && nid_equal(&event.target, &node.nid));
    cr_assert(memory[9] == 0xab && memory[10] == 0);
    cr_assert_null(next_sent(), "no ACK was asked for");
}

Test(match, wildcards_go_first_and_each_list_keeps_its_order)
{
    attach_tagged(5, 0, false);
    struct lnet_me *middle = attach_tagged(99, 0, false);
    attach_tagged(6, 0, false);
    struct lnet_me *last = attach_tagged(98, 0, false);
    attach_tagged(4, 0, true);
    attach_tagged(2, 1, false);
    attach_tagged(3, 1, false);
    attach_tagged(1, 1, true);
    lnet_me_unlink(middle);
    lnet_me_unlink(last);
    expect_final(LNET_EVENT_UNLINK, 0);
    expect_final(LNET_EVENT_UNLINK, 0);
    attach_tagged(7, 0, false);

    for (uint32_t tag = 1; tag <= 7; tag++)
        cr_assert_eq(put_from_near(1, 0).lnet.tag, tag);
    cr_assert_eq(arrive(request_from(&near, LNET_PUT, 1), 0), -ENODATA);
}

Test(match, an_entry_is_passed_over_for_any_difference)
{
    struct lnet_me_spec specs[6];

    for (size_t i = 0; i < ARRAY_LENGTH(specs); i++)
        specs[i] = entry_of(100);
    specs[0].portal++;
    specs[1].match_bits++;
    specs[2].nid = far;
    specs[3].pid = 1;
    specs[4].allow_put = false;
    specs[5].nid = near;
    specs[5].pid = LNET_PID;
    specs[5].tag = 5;
    for (size_t i = 0; i < ARRAY_LENGTH(specs); i++)
        attach(specs[i]);
    cr_assert_eq(put_from_near(1, 0).lnet.tag, 5);
}

Test(match, what_is_too_long_is_cut_or_ends_the_search)
{
    struct lnet_me_spec cutting = entry_of(10);
    struct lnet_me *strict = attach(entry_of(10));

    cutting.truncate = true;
    attach(cutting);
    cr_assert_eq(arrive(request_from(&near, LNET_PUT, 11), 0xcd), -ENODATA);
    cr_assert_eq(memory[0], 0);
    lnet_me_unlink(strict);
    expect_final(LNET_EVENT_UNLINK, 0);

    struct lnet_event event = put_from_near(11, 0).lnet;
    cr_assert(event.length == 10 && event.requested_length == 11);
    cr_assert(memory[9] == 0xab && memory[10] == 0);
}

Test(match, the_running_offset_advances_until_max_size_no_longer_fits)
{
    struct lnet_me_spec spec = entry_of(100);

    spec.max_size = 40;
    spec.auto_unlink = true;
    attach(spec);
    cr_assert_eq(arrive(request_from(&near, LNET_PUT, 41), 0), -ENODATA);
    cr_assert_eq(put_from_near(40, 77).lnet.offset, 0);

    struct lnet_event second = put_from_near(20, 0).lnet;
    cr_assert(second.offset == 40 && !second.final);
    struct lnet_event third = put_from_near(1, 0).lnet;
    cr_assert(third.offset == 60 && third.final);
}

Test(match, a_remote_offset_is_checked_against_the_length)
{
    struct lnet_me_spec spec = entry_of(100);
    struct lnet_header put = request_from(&near, LNET_PUT, 1);

    spec.manage_remote = spec.truncate = true;
    attach(spec);
    struct lnet_event event = put_from_near(20, 90).lnet;
    cr_assert(event.offset == 90 && event.length == 10);
    cr_assert(memory[89] == 0 && memory[99] == 0xab && memory[100] == 0);
    cr_assert_eq(put_from_near(1, 100).lnet.length, 0);
    put.put.offset = 101;
    cr_assert_eq(arrive(put, 0), -ENODATA);
    put.put.offset = UINT32_MAX;
    cr_assert_eq(arrive(put, 0), -ENODATA);
}

Test(match, an_exhausted_entry_that_is_retained_ends_by_unlink)
{
    struct lnet_me_spec spec = entry_of(100);

    spec.threshold = 2;
    struct lnet_me *entry = attach(spec);
    cr_assert_not(put_from_near(1, 0).lnet.final);
    cr_assert_not(put_from_near(1, 0).lnet.final);
    cr_assert_eq(arrive(request_from(&near, LNET_PUT, 1), 0), -ENODATA);
    lnet_me_unlink(entry);
    struct lnet_event event = node_next_event(&node).lnet;

    cr_assert(event.kind == LNET_EVENT_UNLINK && event.final && event.status == 0);
    cr_assert(event.portal == PORTAL && event.match_bits == BITS);
}

Test(match, a_busy_entry_ends_with_the_last_of_its_transfers)
{
    struct lnet_header puts[] = {request_from(&near, LNET_PUT, 1), request_from(&far, LNET_PUT, 1)};
    struct lnet_me *entry = attach(entry_of(100));
    struct lnet_message *messages[2];

    for (size_t i = 0; i < 2; i++)
        cr_assert_eq(
            lnet_accept(lnd_peer_of(&puts[i].source), &puts[i], LNET_PAYLOAD_REMOTE, &messages[i]),
            0);
    lnet_me_unlink(entry);
    lnet_me_unlink(entry);
    cr_assert_eq(node_events_waiting(&node), 0);
    cr_assert_eq(arrive(puts[0], 0), -ENODATA);

    cr_assert_eq(lnet_message_overdue(messages[1], &node.lnet->workers[1], true), 0);
    jump(SECOND);
    cr_assert_eq(lnet_message_overdue(messages[1], &node.lnet->workers[1], true), -ECANCELED);
    lnet_message_received(messages[1], -ECANCELED);
    struct lnet_event event = node_next_event(&node).lnet;
    cr_assert(event.status == -ECANCELED && event.length == 0 && !event.final);
    lnet_message_received(messages[0], 0);
    expect_final(LNET_EVENT_PUT, 0);
    cr_assert_eq(node_events_waiting(&node), 0);
}

Test(match, an_ack_gives_the_accepted_length_unless_it_is_disabled)
{
    struct lnet_me_spec spec = entry_of(10);
    struct lnet_header put = request_from(&far, LNET_PUT, 25);

    spec.truncate = true;
    attach(spec);
    put.handle = (struct lnet_handle){0, 0};
    put.source_pid = 99;
    arrive(put, 1);

    struct lnet_message *ack = next_sent();
    cr_assert(ack->header.type == LNET_ACK && ack->header.ack.length == 10);
    cr_assert(ack->header.match_bits == BITS && ack->header.handle.object == 0);
    cr_assert(nid_equal(&ack->header.destination, &far) && ack->header.destination_pid == 99);
    cr_assert(nid_equal(&ack->header.source, &node.nid) && ack->header.source_pid == LNET_PID);
    lnet_message_sent(ack, 0);

    spec.ack_disable = spec.insert_first = true;
    attach(spec);
    cr_assert_eq(arrive(put, 1), 0);
    cr_assert_null(next_sent());
}

Test(match, the_event_of_a_get_waits_for_its_reply_to_leave)
{
    struct lnet_me_spec spec = entry_of(100);
    struct lnet_header get = request_from(&far, LNET_GET, 80);

    spec.manage_remote = spec.truncate = true;
    attach(spec);
    get.get.offset = 30;
    cr_assert_eq(arrive(get, 0), 0);

    struct lnet_message *reply = next_sent();
    cr_assert(reply->header.type == LNET_REPLY && reply->header.handle.object == 2);
    cr_assert(reply->header.payload_length == 70 &&
              lnet_buffer_slice(&reply->buffer, 0).data == memory + 30);
    cr_assert_eq(node_events_waiting(&node), 0);
    lnet_message_sent(reply, 0);
    struct lnet_event event = node_next_event(&node).lnet;
    cr_assert(event.kind == LNET_EVENT_GET && event.offset == 30);
    cr_assert(event.length == 70 && event.requested_length == 80);
}

Test(match, no_reply_is_longer_than_the_mtu)
{
    struct lnet_me_spec spec = entry_of(2 * LNET_MTU);

    spec.truncate = true;
    attach(spec);
    arrive(request_from(&near, LNET_GET, UINT32_MAX), 0);
    struct lnet_message *reply = next_sent();
    cr_assert_eq(reply->header.payload_length, LNET_MTU);
    lnet_message_sent(reply, 0);
}

Test(match, a_message_for_another_interface_is_an_error_and_one_for_afar_a_drop)
{
    struct lnet_header put = request_from(&near, LNET_PUT, 1);

    attach(entry_of(100));
    put.destination = far;
    cr_assert_eq(arrive(put, 0), -EPROTO);
    put.destination = nid_named("10.0.0.1@tcp5");
    cr_assert_eq(arrive(put, 0), -ENODATA);
    put = request_from(&near, LNET_PUT, 1);
    put.put.portal = LNET_PORTALS + PORTAL;
    cr_assert_eq(arrive(put, 0), -ENODATA);
    put = request_from(&near, LNET_GET, 1);
    put.get.portal = LNET_PORTALS;
    cr_assert_eq(arrive(put, 0), -ENODATA);
    cr_assert_eq(node_counter(&node, LNET_MALFORMED), 1);
    cr_assert_eq(lnd_peer_of(&near)->traffic.dropped[LNET_PUT], 3);
    cr_assert_eq(node_events_waiting(&node), 0);
}

Test(match, a_put_waits_for_a_congested_client_although_the_portal_is_not_lazy)
{
    struct lnet_header unwanted = request_from(&near, LNET_PUT, 1);

    attach(entry_of(100));
    attach(entry_of(100));
    lnet_client_set_congested(&node.client, true);
    cr_assert_eq(arrive(request_from(&near, LNET_PUT, 1), 1), 0);
    unwanted.match_bits++;
    cr_assert_eq(arrive(unwanted, 0), -ENODATA);
    jump(SECOND);
    cr_assert_eq(node_events_waiting(&node), 0);
    lnet_client_set_congested(&node.client, false);
    arrive(request_from(&near, LNET_PUT, 1), 2);
    cr_assert_eq(node_events_waiting(&node), 2);
    cr_assert_arr_eq(memory, "\1\2", 3);
    cr_assert_eq(node_counter(&node, LNET_CLIENT_CONGESTED), 1);
}

Test(match, a_put_stops_waiting_when_the_congested_clients_entry_goes)
{
    struct lnet_me *entry = attach(entry_of(100));

    lnet_client_set_congested(&node.client, true);
    cr_assert_eq(arrive(request_from(&near, LNET_PUT, 1), 1), 0);
    lnet_me_unlink(entry);
    jump(SECOND);
    cr_assert_eq(lnd_peer_of(&near)->traffic.dropped[LNET_PUT], 1);
}

Test(match, ended_entries_return_to_their_pool_after_a_grace_period)
{
    for (int i = 0; i < 100; i++) {
        attach_tagged(0, 0, false);
        put_from_near(1, 0);
    }
    for (int i = 0; i < 2; i++) {
        rcu_wait_for_callbacks();
        run_until_idle();
    }
    cr_assert_eq(pool_in_use(&node.client.home->mes), 0);
}

/* Attaches more MEs than a portal may pass over at once. None of them takes a PUT. */
static void attach_many(uint64_t ignore_bits)
{
    struct lnet_me_spec spec = entry_of(1);

    node.lnet->limits.searched_mes = 150;
    spec.allow_put = false;
    spec.ignore_bits = ignore_bits;
    for (int i = 0; i < 200; i++)
        attach(spec);
}

static void check_long_searches(uint64_t ignore_bits)
{
    struct lnet_me_spec elsewhere = entry_of(1);
    struct lnet_header put = request_from(&near, LNET_PUT, 0);

    attach_many(ignore_bits);
    attach(entry_of(1));
    elsewhere.portal++;
    attach(elsewhere);
    for (put.put.header_data = 0; put.put.header_data < 4; put.put.header_data++)
        cr_assert_eq(arrive(put, 0), put.put.header_data ? STUB_WAITS : 0);
    cr_assert_eq(node_next_event(&node).lnet.header_data, 0);
    put.put.portal++;
    cr_assert_eq(arrive(put, 0), 0);
    cr_assert_eq(node_next_event(&node).lnet.portal, elsewhere.portal);
    for (uint64_t i = 1; i < 4; i++) {
        jump(MILLISECOND);
        cr_assert_eq(node_events_waiting(&node), 1);
        cr_assert_eq(node_next_event(&node).lnet.header_data, i);
    }
}

Test(match, long_searches_among_equal_bits_wait_in_order_and_hold_up_no_other_portal)
{
    check_long_searches(0);
}

Test(match, long_searches_with_ignore_bits_do_the_same)
{
    check_long_searches(1);
}

Test(match, an_offer_to_stored_puts_makes_one_long_search_at_a_time)
{
    struct lnet_header put = request_from(&near, LNET_PUT, 0);

    lnet_portal_set_lazy(node.lnet, PORTAL, true);
    for (put.put.header_data = 0; put.put.header_data < 4; put.put.header_data++)
        cr_assert_eq(arrive(put, 0), 0);
    attach_many(0);
    attach(entry_of(1));
    for (uint64_t i = 0; i < 4; i++) {
        cr_assert_eq(node_events_waiting(&node), 1);
        cr_assert_eq(node_next_event(&node).lnet.header_data, i);
        jump(MILLISECOND);
    }
}

Test(match, a_header_that_no_honest_peer_sends_is_logged_with_its_cause)
{
    static const struct {
        const char *destination;
        enum lnet_arrival arrival;
        const char *cause;
    } rows[] = {
        {NULL, LNET_PAYLOAD_FOLLOWS, "from 10.0.0.2@tcp: its source is the any-NID"},
        {"10.1.0.1@tcp1", LNET_PAYLOAD_FOLLOWS, "addressed to another interface"},
        {"10.1.0.2@tcp1", LNET_DIRECT_GET, "must not ask for RDMA"},
    };

    stub_ni_open(node.lnet, (struct stub_options){.nid = nid_named("10.1.0.1@tcp1")});
    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        struct lnet_header get = request_from(rows[i].destination ? &near : &nid_any, LNET_GET, 1);

        if (rows[i].destination)
            get.destination = nid_named(rows[i].destination);
        cr_assert_eq(
            lnet_accept(lnd_peer_of(&near), &get, rows[i].arrival, &(struct lnet_message *){NULL}),
            -EPROTO);
        cr_assert(strstr(reports.log, rows[i].cause), "%s", reports.log);
    }
}

Test(match, an_entry_for_one_nid_takes_any_nid_of_that_node)
{
    const struct nid stranger = nid_named("10.0.0.4@tcp");
    struct lnet_me_spec spec = entry_of(100);

    discover_near(&far);
    for (int i = 0; i < 4; i++) {
        spec.nid = i / 2 ? near : far;
        struct lnet_me *entry = attach(spec);

        cr_assert_eq(arrive(request_from(&stranger, LNET_PUT, 1), 0), -ENODATA);
        cr_assert_eq(arrive(request_from(i % 2 ? &near : &far, LNET_PUT, 1), 0), 0);
        struct event event = node_next_event(&node);

        cr_assert(nid_equal(&event.initiator, &near));
        lnet_me_unlink(entry);
        expect_final(LNET_EVENT_UNLINK, 0);
    }
}

static struct lnet_message *begin_put(uint32_t length)
{
    return accept_header(request_from(&far, LNET_PUT, length), LNET_PAYLOAD_FOLLOWS);
}

static void cut(struct lnet_message *put)
{
    lnet_message_received(put, -ECONNRESET);
    struct lnet_event event = node_next_event(&node).lnet;

    cr_assert(event.status == -ECONNRESET && !event.final);
}

Test(match, the_space_of_a_cut_put_is_used_again_unless_another_lies_behind_it)
{
    attach(entry_of(100));
    put_from_near(5, 0);
    cut(begin_put(10));
    struct lnet_message *put = begin_put(10);

    cr_assert_eq(put_from_near(1, 0).lnet.offset, 15);
    cut(put);
    cr_assert_eq(put_from_near(1, 0).lnet.offset, 16);
}

Test(match, a_put_waits_for_an_exhausted_entry_whose_last_put_may_yet_be_cut)
{
    attach_tagged(1, 0, false);
    struct lnet_message *put = begin_put(1);

    cr_assert_eq(arrive(request_from(&near, LNET_GET, 1), 0), -ENODATA);
    cr_assert_eq(arrive(request_from(&near, LNET_PUT, 1), 9), 0);
    cut(put);
    expect_final(LNET_EVENT_PUT, 0);
    cr_assert_eq(memory[0], 9);

    attach_tagged(2, 0, false);
    lnet_message_received(accept_header(request_from(&far, LNET_PUT, 1), LNET_PAYLOAD_REMOTE),
                          -ECOMM);
    expect_final(LNET_EVENT_PUT, -ECOMM);

    struct lnet_me *entry = attach(entry_of(1));

    put = begin_put(1);
    lnet_me_unlink(entry);
    lnet_message_received(put, -ECONNRESET);
    expect_final(LNET_EVENT_PUT, -ECONNRESET);
}

Test(match, a_get_fails_if_there_is_no_message_for_its_reply)
{
    attach(entry_of(1));
    hog_messages(1, node.lnet->limits.messages - 1);
    cr_assert_eq(arrive(request_from(&far, LNET_GET, 1), 0), 0);
    cr_assert_eq(node_next_event(&node).lnet.status, -ENOMEM);
    cr_assert_eq(node_counter(&node, LNET_RESPONSE_DROPPED), 1);
}

Test(match, a_late_ack_has_a_whole_transfer_time_and_outlives_its_entry)
{
    struct lnet_header header = request_from(&far, LNET_PUT, 1);
    struct lnet_me *entry = attach(entry_of(1));

    header.handle = (struct lnet_handle){1, 1};
    struct lnet_message *put = accept_header(header, LNET_PAYLOAD_REMOTE);

    jump(10 * SECOND);
    lnet_message_received(put, 0);
    struct lnet_message *ack = next_sent();

    cr_assert(ack->deadline == now + node.lnet->transfer_timeout && ack->buffer.length == 0);
    lnet_me_unlink(entry);
    cr_assert_not(lnet_message_is_unlinked(ack));
    lnet_message_sent(ack, 0);
}

static struct lnet_ack deferred;
static unsigned deferrals;

static void defer_ack(struct lnet_client *client, const struct lnet_event *event)
{
    (void)client;
    deferrals += lnet_event_defer_ack(event, &deferred);
}

Test(match, a_deferred_ack_goes_back_the_way_that_its_put_came)
{
    static struct lnet_client client = {.deliver = defer_ack};
    const struct nid remote = nid_named("10.1.0.9@tcp1");
    const struct lnet_me_spec spec = entry_of(100);
    struct lnet_header put = request_from(&remote, LNET_PUT, 5);
    struct lnet_operation_spec own = operation_to(&node.nid, LNET_PUT, 1);

    client.home = node.client.home;
    lnet_me_attach(&client, &spec);
    stub_receive(lnd_peer_of(&far), &put, memory);
    put.handle = (struct lnet_handle){3, 4};
    put.source_pid = 99;
    stub_receive(lnd_peer_of(&far), &put, memory);
    cr_assert(!next_sent() && deferrals == 1);
    lnet_send_deferred_ack(client.home, &deferred);
    struct lnet_message *ack = next_sent();

    cr_assert(nid_equal(&ack->lnd_peer->nid, &far) && nid_equal(&ack->header.destination, &remote));
    cr_assert(ack->header.type == LNET_ACK && ack->header.destination_pid == 99);
    cr_assert(ack->header.handle.object == 4 && ack->header.match_bits == BITS &&
              ack->header.ack.length == 5);
    lnet_message_sent(ack, 0);

    own.ack = true;
    start(own);
    cr_assert(node_events_waiting(&node) == 0 && deferrals == 2);
    lnet_send_deferred_ack(client.home, &deferred);
    expect_final(LNET_EVENT_ACK, 0);
    deferred.target = remote; /* as if its NI had gone */
    lnet_send_deferred_ack(client.home, &deferred);
    cr_assert_eq(totals()->messages, 0);
}
