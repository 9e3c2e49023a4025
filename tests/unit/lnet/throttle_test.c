/* Holding back a peer that has its share of messages, and a portal that has had its share of time.
 */
#include "support.h"

NODE_SUITE(throttle);

/* Sends pings and takes no REPLY, until one is not served. Returns the result of that one. */
static int flood(const struct nid *peer)
{
    int status;

    while ((status = arrive(ping_from(peer), 0)) == 0)
        continue;
    return status;
}

Test(throttle, peers_that_take_no_replies_are_held_back_and_leave_room_for_others)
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

/* How many PUTs `near` can begin. They all end before this returns. */
static unsigned share_of_near(void)
{
    const struct lnet_header put = request_from(&near, LNET_PUT, 0);
    struct lnet_message *begun[600];
    unsigned count = 0;

    while (lnet_accept(lnd_peer_of(&near), &put, LNET_PAYLOAD_REMOTE, &begun[count]) == 0)
        cr_assert_lt(++count, ARRAY_LENGTH(begun));
    for (unsigned i = 0; i < count; i++)
        lnet_message_received(begun[i], 0);
    return count;
}

Test(throttle, a_peers_share_shrinks_as_the_pool_fills)
{
    uint32_t quarter = node.lnet->workers[0].messages.capacity / 4;
    const uint32_t rows[][2] = {
        {2 * quarter - 1000, 500},           {2 * quarter, 256},   {3 * quarter - 100, 100},
        {3 * quarter, LNET_HELD_GUARANTEED}, {4 * quarter - 3, 3},
    };

    attach(entry_of(0));
    cr_assert_eq(share_of_near(), HELD_PER_PEER);
    node.lnet->limits.held_per_peer = lnet_default_limits.held_per_peer;
    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        hog_messages(0, rows[i][0]);
        cr_assert_eq(share_of_near(), rows[i][1], "row %zu", i);
    }
    cr_assert_eq(ni_traffic()->dropped[LNET_PUT], 1 + ARRAY_LENGTH(rows));
}

Test(throttle, a_peer_beyond_its_share_is_logged_every_5_s_and_can_still_answer_us)
{
    start(operation_to(&near, LNET_GET, 1));
    struct lnet_header get = let_go();

    cr_assert_eq(flood(&near), -ENOMEM);
    cr_assert(strstr(reports.log, "dropping requests from 10.0.0.2@tcp: it has 32 responses"), "%s",
              reports.log);
    cr_assert_eq(arrive(response_to(&get, 1), 0), 0);
    unsigned lines = reports.lines;

    jump(5 * SECOND - 1);
    cr_assert(flood(&near) == -ENOMEM && reports.lines == lines);
    jump(1);
    cr_assert(flood(&near) == -ENOMEM && reports.lines == lines + 1);
}

Test(throttle, a_peer_is_held_back_for_5_s_and_then_dropped_until_it_is_within_its_share)
{
    stub->lnd.holds_senders_back = true;
    cr_assert_eq(flood(&near), STUB_WAITS);
    cr_assert_eq(ni_traffic()->received[LNET_GET], HELD_PER_PEER);
    cr_assert(strstr(reports.log, "holding back requests from 10.0.0.2@tcp"), "%s", reports.log);
    jump(5 * SECOND - MILLISECOND);
    cr_assert_eq(stub->resumes, 0);
    jump(MILLISECOND);
    cr_assert(stub->resumes == 1 && stub->resume_status == -ENOBUFS);
    cr_assert_eq(flood(&near), -ENOMEM);
    let_go();
    cr_assert_eq(flood(&near), STUB_WAITS);
}

Test(throttle, held_messages_go_on_one_for_each_that_ends_or_are_dropped_if_unwanted)
{
    stub->lnd.holds_senders_back = true;
    flood(&near);
    cr_assert_eq(arrive(ping_from(&near), 0), STUB_WAITS);
    cr_assert_eq(arrive(request_from(&near, LNET_PUT, 1), 0), STUB_WAITS);
    for (unsigned i = 1; i <= 3; i++) {
        let_go();
        jump(MILLISECOND);
        cr_assert(stub->resumes == i && stub->resume_status == (i < 3 ? 0 : -ENODATA));
    }
    cr_assert_eq(ni_traffic()->dropped[LNET_PUT], 1);
}

/* Returns a PUT that must pass over that many MEs, of which its portal may pass 100 in a tick. */
static struct lnet_header put_behind(unsigned mes, uint32_t portal)
{
    struct lnet_me_spec spec = entry_of(1);
    struct lnet_header put = request_from(&near, LNET_PUT, 0);

    node.lnet->limits.searched_mes = 100;
    spec.portal = put.put.portal = portal;
    for (unsigned i = 0; i <= mes; i++) {
        spec.allow_put = i == mes;
        attach(spec);
    }
    return put;
}

Test(throttle, a_portal_is_charged_for_long_searches_only_and_starts_afresh_at_each_tick)
{
    static const unsigned rows[][2] = {
        {LNET_SEARCH_FREE - 1, 5}, {LNET_SEARCH_FREE, 2}, {99, 2}, {100, 1}};

    for (uint32_t row = 0; row < ARRAY_LENGTH(rows); row++) {
        struct lnet_header put = put_behind(rows[row][0], LNET_PORTALS - 1 - row);

        for (int round = 0; round < 2; round++) {
            unsigned passed = 0;

            while (passed < 5 && arrive(put, 0) == 0)
                passed++;
            cr_assert_eq(passed, rows[row][1], "row %u", row);
            jump(MILLISECOND);
            jump(MILLISECOND);
        }
    }
}

Test(throttle, a_slow_portal_holds_only_its_own_requests_and_drops_those_that_are_late)
{
    struct lnet_header put = put_behind(100, PORTAL);
    struct lnet_header other = put;

    arrive(put, 0);
    cr_assert_eq(arrive(put, 0), STUB_WAITS);
    other.put.portal = LNET_PORTALS + PORTAL;
    cr_assert_eq(arrive(other, 0), -ENODATA);
    other = put;
    other.destination = nid_named("10.1.0.9@tcp1");
    cr_assert_eq(arrive(other, 0), -ENODATA);
    jump(node.lnet->transfer_timeout);
    cr_assert(stub->resumes == 1 && stub->resume_status == -ENODATA);
}

static unsigned aborted;

static void count_aborted(struct lnet_message *message, int status)
{
    aborted += status == -ENETDOWN;
    lnet_message_received(message, status);
}

Test(throttle, held_messages_end_with_their_own_ni)
{
    struct stub_ni *other =
        stub_ni_open(node.lnet, (struct stub_options){.nid = nid_named("10.0.0.9@tcp")});
    struct lnet_header put = put_behind(100, PORTAL);
    struct lnet_header by_other = put;

    by_other.destination = other->ni.nid;
    stub->lnd.resume = count_aborted;
    stub->lnd.holds_senders_back = true;
    arrive(put, 0);
    cr_assert_eq(arrive(put, 0), STUB_WAITS);
    cr_assert_eq(stub_receive(lnd_peer_get(other->queues, &near), &by_other, memory), STUB_WAITS);
    cr_assert_eq(flood(&far), STUB_WAITS);
    lnet_ni_remove(node.ni, 0);
    jump(1);
    cr_assert(aborted == 2 && other->resumes == 0);
    jump(MILLISECOND);
    cr_assert(other->resumes == 1 && other->resume_status == 0);
}

Test(throttle, a_home_worker_that_is_behind_holds_senders_back_at_seven_eighths_of_the_pool)
{
    attach(entry_of(0));
    hog_messages(1, node.lnet->limits.messages / 8 * 7 - 2);
    for (int i = 0; i < 4; i++)
        cr_assert_eq(arrive(request_from(&far, LNET_PUT, 0), 0), i < 3 ? 0 : STUB_WAITS);
    jump(MILLISECOND);
    cr_assert(stub->resumes == 1 && stub->resume_status == 0);
}

Test(throttle, an_offer_to_many_stored_puts_takes_several_ticks)
{
    node.lnet->limits.lazy_worker.count = LNET_SEARCH_FREE;
    node.lnet->limits.held_per_peer = 2 * LNET_SEARCH_FREE;
    node.lnet->limits.searched_mes = LNET_SEARCH_FREE / 4;
    for (uint32_t many = 0; many < 2; many++) {
        struct lnet_header put = request_from(many ? &far : &near, LNET_PUT, 0);
        struct lnet_me_spec spec = entry_of(1);

        spec.portal = put.put.portal = PORTAL + many;
        lnet_portal_set_lazy(node.lnet, spec.portal, true);
        for (put.match_bits = 1; put.match_bits < LNET_SEARCH_FREE + many; put.match_bits++)
            cr_assert_eq(arrive(put, 0), 0);
        spec.match_bits = put.match_bits - 1;
        attach(spec);
        for (uint32_t tick = 0; tick < 3 * many; tick++) {
            cr_assert_eq(node_events_waiting(&node), 0);
            jump(MILLISECOND);
        }
        cr_assert_eq(node_next_event(&node).lnet.match_bits, spec.match_bits);
    }
}
