/* How a router shares its memory among next hops and senders. */
#include "router_support.h"

ROUTER_SUITE(router_buffer);

/* Sends large PUTs until one has to wait. Returns how many did not. */
static unsigned fill_queue(const struct nid *sender, const struct nid *destination)
{
    struct lnet_header put = message_for(destination, LNET_PUT, LNET_MTU);
    unsigned count = 0;
    int status;

    put.source = *sender;
    while ((status = arrive(put, 1)) == 0)
        count++;
    cr_assert_eq(status, STUB_WAITS);
    return count;
}

Test(router_buffer, a_full_queue_holds_its_sender_back_and_leaves_room_for_others)
{
    cr_assert_eq(fill_queue(&near, &server), MEMORY / 3 / LNET_MTU);
    cr_assert_eq(arrive(message_for(&server, LNET_PUT, 100), 1), 0, "a small message passes");
    cr_assert_geq(fill_queue(&near, &other_server), MEMORY / 5 / LNET_MTU);
    cr_assert_eq(stub->resumes, 0);

    finish_forwarded();
    cr_assert(stub->resumes == 2 && stub->resume_status == 0);
    cr_assert(drops(LNET_DROP_NO_BUFFER) == 0 && memory_used() == 0);
}

Test(router_buffer, a_stalled_next_hop_holds_no_sender_back)
{
    fill_queue(&near, &server);
    jump(2 * LNET_STALL_TIME - LNET_SWEEP_INTERVAL);
    cr_assert_eq(stub->resumes, 0, "it may yet be reached on another path");
    jump(LNET_SWEEP_INTERVAL);
    cr_assert(stub->resumes == 1 && stub->resume_status != 0);
    cr_assert_lt(arrive(message_for(&server, LNET_PUT, LNET_MTU), 1), 0);
    cr_assert_eq(drops(LNET_DROP_NO_BUFFER), 2);

    lnet_message_sent(next_forwarded(), 0);
    run_until_idle();
    cr_assert_eq(fill_queue(&near, &server), 1, "it is waited for again once it takes a message");
}

Test(router_buffer, a_next_hop_gets_no_more_memory_for_being_used_by_several_workers)
{
    cr_assert_leq(fill_queue(&near, &server) + fill_queue(&far, &server),
                  MEMORY / 2 / LNET_MTU + 1);
}

static struct lnet_message *begun[MEMORY / LNET_MTU];

static bool begin_put(const struct nid *destination, struct lnet_message **message)
{
    const struct lnet_header put = message_for(destination, LNET_PUT, LNET_MTU);

    cr_assert_eq(lnet_accept(lnd_peer_of(&near), &put, LNET_PAYLOAD_FOLLOWS, message), 0);
    return !(*message)->waiting;
}

/* Begins PUTs from `near` until one has to wait, and finishes none. Returns how many it began. */
static unsigned begin_puts(void)
{
    unsigned count = 0;

    while (begin_put(&server, &begun[count++])) {
    }
    return count;
}

static void cut_puts(unsigned count)
{
    while (count--)
        lnet_message_received(begun[count], -ECONNRESET);
}

Test(router_buffer, a_sender_that_finishes_no_payload_leaves_most_of_the_memory)
{
    unsigned count = begin_puts();

    cr_assert_leq(memory_used(), MEMORY / 5 + lnet_slab_size(LNET_MTU));
    cut_puts(count);
    cr_assert_eq(memory_used(), 0);
}

Test(router_buffer, a_sender_that_finishes_no_payload_has_no_other_message_dropped)
{
    const struct nid third_server = nid_named("10.1.0.4@tcp2");
    struct lnet_header put = message_for(&third_server, LNET_PUT, 1);

    put.source = far;
    arrive(put, 1);
    struct lnet_message *slow = next_forwarded();
    unsigned count = begin_puts();

    cr_assert_not(begin_put(&other_server, &begun[count++]));
    pass(5 * SECOND);
    cr_assert_eq(lnet_message_overdue(slow, slow->lnd_peer->queue->owner, false), 0);
    lnet_message_sent(slow, 0);
    cut_puts(count);
}

Test(router_buffer, a_message_waits_long_for_a_buffer_unless_it_blocks_a_connection)
{
    unsigned count = begin_puts();

    pass(15 * SECOND);
    cr_assert_eq(stub->resumes, 0);
    stub->lnd.holds_senders_back = true;
    cr_assert_not(begin_put(&server, &(struct lnet_message *){NULL}));
    jump(9750 * MILLISECOND);
    cr_assert_eq(stub->resumes, 0);
    jump(250 * MILLISECOND);
    cr_assert(stub->resumes == 1 && drops(LNET_DROP_NO_BUFFER) == 1);
    node.lnet->transfer_timeout = 3 * SECOND;
    cr_assert_not(begin_put(&server, &(struct lnet_message *){NULL}));
    pass(4 * SECOND);
    cr_assert_eq(drops(LNET_DROP_NO_BUFFER), 2);
    cut_puts(count);
}

Test(router_buffer, the_unsent_messages_of_a_dead_next_hop_end_at_once)
{
    arrive(message_for(&server, LNET_PUT, 1), 1);
    struct lnet_message *message = next_forwarded();

    message->deadline = NEVER; /* as for one that arrived later */
    pass(node.lnet->transfer_timeout + SECOND);
    cr_assert_eq(lnet_message_overdue(message, message->lnd_peer->queue->owner, false), -ECANCELED);
    lnet_message_sent(message, -ECANCELED);
}

Test(router_buffer, a_ping_is_answered_while_its_sender_s_messages_wait_for_buffers)
{
    struct lnet_header ping = request_from(&near, LNET_GET, PING_SIZE_MAX);

    fill_queue(&near, &server);
    while (arrive(message_for(&server, LNET_PUT, LNET_MTU), 1) == STUB_WAITS) {
    }
    ping.get.portal = PING_PORTAL;
    ping.match_bits = PING_MATCH_BITS;
    cr_assert_eq(arrive(ping, 0), 0);
    struct lnet_message *reply = next_sent();

    cr_assert(reply && reply->header.type == LNET_REPLY);
    lnet_message_sent(reply, 0);
}

/* How many PUTs get a buffer at once. With `spread`, each is for another server. */
static unsigned room_for(size_t bytes, uint32_t length, bool spread)
{
    struct lnet_header put = message_for(&server, LNET_PUT, length);
    unsigned count = 0;

    lnet_router_set_memory(node.lnet, bytes);
    for (; arrive(put, 1) == 0; count++)
        put.destination.address[3] += spread;
    finish_forwarded();
    return count;
}

Test(router_buffer, a_queue_grows_to_its_exact_threshold)
{
    /* With two workers, k slabs of m leave room for another if 2k <= factor * (m - k - 1). */
    static const struct {
        uint32_t length, slabs;
        bool spread;
        unsigned count;
    } rows[] = {{4096, 16, false, 11}, {4097, 31, false, 11}, {4097, 10, true, 8}};

    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        size_t bytes = rows[i].slabs * lnet_slab_size(rows[i].length);

        cr_assert_eq(room_for(bytes, rows[i].length, rows[i].spread), rows[i].count, "row %zu", i);
        cr_assert_eq(room_for(bytes - 1, rows[i].length, rows[i].spread), rows[i].count - 1);
    }
    cr_assert_eq(totals()->forwarding.buffer_waits, 2 * ARRAY_LENGTH(rows));
    pass(SECOND);
    cr_assert(cds_list_empty(&node.lnet->workers[0].forwarder.queues), "idle queues are freed");
}

Test(router_buffer, a_sender_may_leave_a_quarter_of_what_is_free_unfinished)
{
    for (unsigned less = 0; less < 2; less++) {
        lnet_router_set_memory(node.lnet,
                               2 * lnet_slab_size(LNET_MTU) + (size_t)8 * LNET_MTU - less);
        unsigned count = begin_puts();

        cr_assert_eq(count - 1, 3 - less);
        cut_puts(count);
    }
}

Test(router_buffer, a_sender_that_must_wait_holds_up_no_other_in_its_queue)
{
    const struct nid neighbour = nid_named("10.0.0.4@tcp");
    struct lnet_header put = message_for(&server, LNET_PUT, LNET_MTU);
    unsigned count = begin_puts();

    put.source = neighbour;
    cr_assert_eq(arrive(put, 1), STUB_WAITS);
    jump(LNET_SWEEP_INTERVAL);
    cr_assert(stub->resumes == 1 && stub->resume_status == 0);
    cut_puts(count);
}

Test(router_buffer, small_messages_leave_half_of_a_workers_messages_free)
{
    lnet_router_set_memory(node.lnet, (size_t)1 << 30);
    arrive(message_for(&server, LNET_GET, 1), 0);
    cr_assert_eq(memory_used() * (node.lnet->limits.messages / 2), 1U << 30);
}

/* Leaves the router with memory for one large PUT, and returns the one that has it. */
static struct lnet_message *take_all_memory(const struct nid *sender, uint32_t length)
{
    struct lnet_header put = message_for(&server, LNET_PUT, length);

    lnet_router_set_memory(node.lnet, lnet_slab_size(LNET_MTU));
    put.source = *sender;
    cr_assert_eq(arrive(put, 1), 0);
    return next_forwarded();
}

Test(router_buffer, a_message_gets_its_buffer_as_soon_as_an_idle_one_is_deregistered)
{
    struct lnet_message *first = take_all_memory(&near, LNET_MTU / 2);

    register_on(server_side, &first->slab->region);
    lnet_message_sent(first, 0);
    cr_assert_eq(arrive(message_for(&server, LNET_PUT, LNET_MTU), 1), STUB_WAITS);
    cr_assert(next_sent() == NULL && stub->resumes == 1 && stub->resume_status == 0);
}

Test(router_buffer, a_worker_frees_its_idle_buffers_when_another_is_short)
{
    lnet_message_sent(take_all_memory(&far, LNET_MTU), 0);
    pass(2 * SECOND);
    cr_assert_eq(arrive(message_for(&server, LNET_PUT, LNET_MTU), 1), STUB_WAITS);
    pass(SECOND / 2);
    cr_assert(stub->resumes == 1 && stub->resume_status == 0);
}

Test(router_buffer, a_stalled_queue_is_emptied_after_3_s_only_while_it_starves_another)
{
    for (int starves = 0; starves < 2; starves++) {
        struct lnet_message *stalled = take_all_memory(&near, LNET_MTU);
        struct lnet_message *starved;

        cr_assert_not(begin_put(&other_server, &starved));
        jump(2750 * MILLISECOND);
        cr_assert_eq(lnet_message_overdue(stalled, stalled->lnd_peer->queue->owner, false), 0);
        if (!starves)
            lnet_message_received(starved, -ECONNRESET);
        jump(250 * MILLISECOND);
        cr_assert_eq(lnet_message_overdue(stalled, stalled->lnd_peer->queue->owner, false),
                     starves ? -ECANCELED : 0);
        if (starves)
            cr_assert_eq(arrive(message_for(&server, LNET_GET, 1), 0), -ENODATA);
        lnet_message_sent(stalled, -ECANCELED);
        finish_forwarded();
    }
    cr_assert_eq(totals()->forwarding.sent, 1);
    cr_assert_eq(arrive(message_for(&server, LNET_GET, 1), 0), 0,
                 "once it is empty, it is tried again");
}

Test(router_buffer, a_waiting_message_ends_with_the_ni_that_it_came_by)
{
    struct lnet_message *first = take_all_memory(&near, LNET_MTU);

    cr_assert_eq(arrive(message_for(&server, LNET_PUT, LNET_MTU), 1), STUB_WAITS);
    cr_assert_eq(arrive_from_server(&near), STUB_WAITS);
    lnet_ni_remove(node.ni, 0);
    finish_removals();
    cr_assert(drops(LNET_DROP_NO_BUFFER) == 1 && server_side->resumes == 0);
    lnet_message_sent(first, 0);
}

Test(router_buffer, a_large_payload_takes_a_slab_that_its_next_hop_has_a_key_for)
{
    for (uint32_t length = 2048; length <= 2049; length++) {
        struct lnet_slab *slabs[2];

        for (int i = 0; i < 2; i++) {
            arrive(message_for(&server, LNET_PUT, length), 1);
            struct lnet_message *message = next_forwarded();

            cr_assert(lnet_buffer_expose(&message->buffer, &server));
            slabs[i] = message->slab;
            lnet_message_sent(message, 0);
        }
        cr_assert_eq(slabs[0] == slabs[1], length > 2048);
    }
}

Test(router_buffer, only_a_small_message_passes_those_that_wait)
{
    fill_queue(&near, &server);
    cr_assert_eq(arrive(message_for(&server, LNET_PUT, 4096), 1), 0);
    cr_assert_eq(arrive(message_for(&server, LNET_PUT, 4097), 1), STUB_WAITS);
    lnet_node_begin_stop(node.lnet);
    jump(LNET_SWEEP_INTERVAL);
    cr_assert_eq(drops(LNET_DROP_NO_BUFFER), 2, "a stop ends the wait");
    cr_assert(arrive(message_for(&server, LNET_GET, 1), 0) < 0 &&
              drops(LNET_DROP_ROUTING_OFF) == 1);
}
