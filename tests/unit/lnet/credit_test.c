/* How many messages an LND is given at once. */
#include "support.h"

NODE_SUITE(credit);

#define HELD_MAX 32

static struct lnet_message *held[HELD_MAX];
static unsigned held_count;

static void start_puts(const struct nid *target, unsigned count)
{
    for (uint32_t i = 0; i < count; i++)
        start(operation_to(target, LNET_PUT, i));
}

/* Keeps what the LND has been given. Returns how many that was. */
static unsigned hold_sent(void)
{
    unsigned before = held_count;

    while ((held[held_count] = next_sent()))
        cr_assert_lt(++held_count, HELD_MAX);
    return held_count - before;
}

static void release_held(unsigned from)
{
    for (unsigned i = from; i < held_count; i++)
        lnet_message_sent(held[i], 0);
}

Test(credit, a_peer_gets_its_credits_and_the_rest_follow_in_order)
{
    start_puts(&far, PEER_CREDITS + 2);
    cr_assert_eq(hold_sent(), PEER_CREDITS);
    cr_assert_eq(node_counter(&node, LNET_CREDIT_AWAITED), 2);
    for (unsigned i = 0; i < 2; i++) {
        lnet_message_sent(held[i], 0);
        cr_assert_eq(hold_sent(), 1);
        cr_assert_eq(held[held_count - 1]->header.payload_length, PEER_CREDITS + i);
    }
    release_held(2);
}

Test(credit, stalled_peers_that_hold_all_of_an_ni_queue_leave_one_for_another)
{
    struct nid second = nid_named("10.0.0.4@tcp");
    struct nid third = nid_named("10.0.0.6@tcp");

    start_puts(&near, PEER_CREDITS);
    start_puts(&second, PEER_CREDITS);
    cr_assert_eq(hold_sent(), QUEUE_CREDITS);
    start_puts(&third, 3);
    for (int i = 0; i < 3; i++) {
        struct lnet_message *message = next_sent();

        cr_assert(nid_equal(&message->header.destination, &third));
        cr_assert_null(next_sent());
        lnet_message_sent(message, 0);
    }
    release_held(0);
}

Test(credit, responses_have_credits_of_their_own_and_pings_need_none)
{
    start_puts(&near, PEER_CREDITS + 1);
    hold_sent();
    attach(entry_of(10));
    for (int i = 0; i <= PEER_CREDITS; i++)
        arrive(request_from(&near, LNET_GET, 1), 0);
    cr_assert_eq(hold_sent(), PEER_CREDITS);
    cr_assert_eq(held[held_count - 1]->header.type, LNET_REPLY);

    arrive(ping_from(&near), 0);
    cr_assert_eq(hold_sent(), 1);
    lnet_message_sent(held[PEER_CREDITS], 0);
    held[PEER_CREDITS] = next_sent();
    cr_assert_eq(held[PEER_CREDITS]->header.type, LNET_REPLY);
    release_held(0);
}

Test(credit, a_request_that_waits_for_one_can_be_cancelled_or_time_out)
{
    start_puts(&far, PEER_CREDITS + 1);
    struct lnet_operation *last = start(operation_to(&far, LNET_PUT, 0));
    hold_sent();
    lnet_operation_cancel(last);
    jump(LNET_SWEEP_INTERVAL);
    expect_final(LNET_EVENT_SEND, -ECANCELED);
    jump(10 * SECOND);
    expect_final(LNET_EVENT_SEND, -ETIMEDOUT);
    release_held(0);
    cr_assert_null(next_sent());
}

Test(credit, a_waiting_reply_of_an_unlinked_entry_ends_after_its_grace)
{
    struct lnet_me *me = attach(entry_of(10));

    for (int i = 0; i <= PEER_CREDITS; i++)
        cr_assert_eq(arrive(request_from(&near, LNET_GET, 1), 0), 0);
    cr_assert_eq(hold_sent(), PEER_CREDITS);
    jump(LNET_SWEEP_INTERVAL);
    lnet_me_unlink(me);
    jump(LNET_SWEEP_INTERVAL);
    cr_assert_eq(node_events_waiting(&node), 0);
    jump(SECOND + LNET_SWEEP_INTERVAL);
    cr_assert_eq(node_next_event(&node).lnet.status, -ECANCELED);
    release_held(0);
}

Test(credit, our_own_backlog_does_not_shut_the_peer_out)
{
    for (int i = 0; i < 2 * HELD_PER_PEER; i++)
        start(operation_to(&near, LNET_PUT, 0));
    run_until_idle();
    attach(entry_of(10));
    cr_assert_eq(arrive(request_from(&near, LNET_PUT, 1), 0), 0);
}

/* How many of the next messages have that type. The one after them has also left. */
static unsigned count_run_of(enum lnet_type type)
{
    unsigned count = 0;

    while (let_go().type == type)
        count++;
    return count;
}

Test(credit, clients_take_turns_of_16_messages_or_64_kib_at_a_peers_credits)
{
    static struct lnet_client other;
    const struct lnet_operation_spec spec = operation_to(&far, LNET_PUT, 32 * 1024);

    other = (struct lnet_client){.home = node.client.home, .deliver = ignore_event};
    start_puts(&far, PEER_CREDITS);
    hold_sent();
    for (int i = 0; i < 33; i++)
        start(operation_to(&far, LNET_GET, 1));
    for (int i = 0; i < 4; i++)
        lnet_operation_start(lnet_operation_create(&other), &spec);
    run_until_idle();
    release_held(0);
    cr_assert_eq(count_run_of(LNET_GET), 16);
    cr_assert_eq(1 + count_run_of(LNET_PUT), 2);
    cr_assert_eq(1 + count_run_of(LNET_GET), 16);
    cr_assert_eq(1 + count_run_of(LNET_PUT), 2);
}

Test(credit, peers_take_turns_at_the_credits_of_an_ni_queue)
{
    const struct nid peers[] = {nid_named("10.0.0.4@tcp"), nid_named("10.0.0.6@tcp")};

    start_puts(&near, PEER_CREDITS);
    hold_sent();
    for (size_t i = 0; i < 2; i++) {
        start_puts(&peers[i], 1);
        cr_assert_eq(hold_sent(), 1);
    }
    for (size_t i = 0; i < 2; i++) {
        start_puts(&peers[i], 3);
        cr_assert_eq(hold_sent(), 0);
    }
    for (unsigned i = 0; i < PEER_CREDITS; i++) {
        lnet_message_sent(held[i], 0);
        cr_assert_eq(hold_sent(), 1);
        cr_assert(nid_equal(&held[held_count - 1]->lnd_peer->nid, &peers[i % 2]), "message %u", i);
    }
    release_held(PEER_CREDITS);
}

Test(credit, each_of_many_clients_has_a_whole_turn_and_keeps_its_order)
{
    static struct lnet_client clients[300]; /* more than there are buckets */
    const uint32_t count = ARRAY_LENGTH(clients);

    start_puts(&far, PEER_CREDITS);
    hold_sent();
    for (uint32_t i = 0; i < 3 * count; i++) {
        struct lnet_client *client = &clients[i % count];
        const struct lnet_operation_spec spec =
            operation_to(&far, LNET_PUT, 3 * (i % count) + i / count);

        if (i < count)
            *client = (struct lnet_client){.home = node.client.home, .deliver = ignore_event};
        lnet_operation_start(lnet_operation_create(client), &spec);
    }
    run_until_idle();
    release_held(0);
    for (uint32_t i = 0; i < 3 * count; i++)
        cr_assert_eq(let_go().payload_length, i);
}

Test(credit, an_ack_of_a_push_and_our_own_ping_need_none)
{
    struct lnet_operation_spec ping = operation_to(&near, LNET_GET, 1);
    struct lnet_header push = request_from(&near, LNET_PUT, 1);

    ping.portal = push.put.portal = PING_PORTAL;
    push.match_bits = PING_MATCH_BITS;
    push.handle = (struct lnet_handle){1, 1};
    for (int i = 0; i <= PEER_CREDITS; i++) {
        start(ping);
        arrive(push, 0);
        cr_assert_eq(hold_sent(), 2);
    }
    release_held(0);
}
