/* Events on their way to a client: their order, the ACKs that wait for them, and wake-ups. */
#include "support.h"

#include "base/random.h"

#define RING ((size_t)EFALNET_RING_RECORDS)

SERVER_SUITE(events);

static struct client *sender;
static size_t puts_sent;
static size_t acks;

static struct client *receiver_with(uint16_t ring_flags)
{
    struct client *receiver = client_with_rings(ALICE, ring_flags);

    command(receiver, ENTRY(.flags = EFALNET_ALLOW_PUT));
    sender = client_with_rings(BOB, 0);
    return receiver;
}

static void count_acks(void)
{
    for (settle(); events_waiting(sender); settle()) {
        while (events_waiting(sender)) {
            struct efalnet_wire_event event = next_event(sender);

            REQUIRE(event.status == 0);
            acks += event.type == EFALNET_EVENT_ACK;
        }
    }
}

/* Each has its number as its header data. */
static void send_puts(size_t count, uint16_t flags)
{
    for (; count; count--, puts_sent++) {
        queue_command(sender, TRANSFER(PUT, .flags = flags, .slot = (uint32_t)puts_sent,
                                       .header_data = puts_sent));
        if (count % (RING / 2) == 0)
            count_acks();
    }
    count_acks();
}

static void read_in_order(struct client *receiver, size_t count)
{
    for (; count; count--) {
        if (events_waiting(receiver) == 0)
            settle();
        uint32_t number = receiver->events.count;

        REQUIRE(next_event(receiver).header_data == number);
    }
    count_acks();
}

static void check_overflow_area(const struct client *receiver)
{
    const struct efalnet_wire_overflow *overflow = rings_overflow(receiver->rings);
    size_t first = receiver->events.count + RING;

    cr_assert_eq(overflow->in_use.value, first < acks);
    cr_assert(!overflow->in_use.value || overflow->produced.value == acks);
    for (size_t number = first; number < acks; number++)
        REQUIRE(overflow->events[number % EFALNET_OVERFLOW_RECORDS].header_data == number);
}

/* The receiver falls behind and catches up by turns, so that its backlog grows and moves. */
static void check_acks_follow_events(uint16_t ring_flags, size_t room)
{
    struct client *receiver = receiver_with(ring_flags);
    struct random random = {1};

    for (unsigned round = 0; round < 200; round++) {
        size_t unread = puts_sent - receiver->events.count;
        size_t count = random_next(&random) % 400;

        if (round % 50 == 49)
            read_in_order(receiver, unread);
        else if (unread < RING + 500)
            send_puts(count, EFALNET_ACK);
        else
            read_in_order(receiver, count);
        cr_assert_eq(acks, MIN(puts_sent, receiver->events.count + room), "round %u", round);
        if (ring_flags)
            check_overflow_area(receiver);
    }
}

Test(events, exactly_the_puts_in_the_ring_are_acknowledged)
{
    check_acks_follow_events(0, RING);
}

Test(events, the_overflow_area_continues_the_ring)
{
    check_acks_follow_events(EFALNET_RINGS_OVERFLOW, EFALNET_OVERFLOW_RECORDS);
}

Test(events, acks_wait_once_the_overflow_area_is_full)
{
    struct client *receiver = receiver_with(EFALNET_RINGS_OVERFLOW);

    send_puts(EFALNET_OVERFLOW_RECORDS + 10, EFALNET_ACK);
    cr_assert_eq(acks, EFALNET_OVERFLOW_RECORDS);
    read_in_order(receiver, 3);
    cr_assert_eq(acks, EFALNET_OVERFLOW_RECORDS + 3);
    check_overflow_area(receiver);
}

Test(events, a_put_is_not_acknowledged_to_a_client_that_is_being_disconnected)
{
    struct client *receiver = receiver_with(0);

    send_puts(RING + 1, EFALNET_ACK);
    queue_packet(receiver, "?", 1, -1);
    next_event(receiver);
    count_acks();
    cr_assert(receiver->goodbye == -EPROTO && acks == RING);
}

/* The receiver is the first client. */
static bool is_congested(void)
{
    return cds_list_first_entry(&server->sessions, struct session, node)->client.congested;
}

Test(events, entries_stop_matching_at_the_limit_until_less_than_half_is_left)
{
    struct client *receiver = receiver_with(0);

    server_limits.event_backlog = 8;
    send_puts(RING + 7, 0);
    cr_assert_not(is_congested());
    send_puts(1, 0);
    cr_assert(is_congested());
    read_in_order(receiver, 4);
    notify(receiver, EFALNET_NOTICE_RESUME);
    cr_assert(is_congested());
    read_in_order(receiver, 1);
    cr_assert_not(is_congested());
}

Test(events, a_pause_lasts_until_resume_whatever_the_backlog_does)
{
    struct client *receiver = receiver_with(0);

    server_limits.event_backlog = 8;
    send_puts(RING + 5, 0);
    notify(receiver, EFALNET_NOTICE_PAUSE);
    send_puts(1, 0);
    read_in_order(receiver, RING + 5);
    cr_assert_eq(events_waiting(receiver), 0);
    notify(receiver, EFALNET_NOTICE_RESUME);
    wait_for(LNET_SWEEP_INTERVAL);
    read_in_order(receiver, 1);
}

Test(events, a_client_that_is_behind_gets_one_command_for_two_events)
{
    static const struct {
        size_t read, queued, taken;
    } steps[] = {{0, 10, 0},
                 {2, 0, 1},
                 {1, 0, 2},
                 {1, 0, 2},
                 {16, 0, 10},
                 /* What it has earned is capped. */
                 {RING, 0, 10},
                 {RING, RING, 10 + RING / 2}};
    struct client *receiver = receiver_with(0);
    const uint32_t before = receiver->commands.count;

    send_puts(4 * RING, 0);
    for (size_t i = 0; i < ARRAY_LENGTH(steps); i++) {
        read_in_order(receiver, steps[i].read);
        for (size_t j = 0; j < steps[i].queued; j++)
            queue_command(receiver, COMMAND(UNLINK, .slot = 9));
        settle();
        cr_assert_eq(receiver->rings->command_ring.consumed.value - before, steps[i].taken,
                     "step %zu", i);
    }
}

Test(events, a_full_socket_holds_back_commands_and_acks_until_it_has_room)
{
    struct client *client = client_open(ALICE);

    command(client, ENTRY(.flags = EFALNET_ALLOW_PUT));
    sender = client_with_rings(BOB, 0);
    client->socket->may_write = 0;
    send_puts(600, EFALNET_ACK);
    command(client, COMMAND(SYNC, .slot = 1));
    cr_assert(acks == 0 && client->socket->input.length != 0);

    client->socket->may_write = 1; /* one packet */
    count_acks();
    cr_assert_eq(acks, EFALNET_PACKET_MAX / sizeof(struct efalnet_wire_event));
    cr_assert_eq(client->socket->input.length, 0, "it has read enough for a command");
    client->socket->may_write = UNLIMITED;
    count_acks();
    for (size_t i = 0; i < 600; i++)
        REQUIRE(next_event(client).header_data == i);
    EXPECT_FINAL(client, SYNC, 0);
    cr_assert_eq(acks, 600);
}

Test(events, a_stopping_server_waits_for_a_client_to_read_and_acknowledges_what_it_reads)
{
    struct client *receiver = receiver_with(0);
    struct client *blocked = client_open(ALICE);
    struct client *leaving = client_open(ALICE);

    send_puts(RING, 0);
    struct outcome *put = put_from_node(OPEN_PORTAL, RING);

    blocked->socket->may_write = leaving->socket->may_write = 0;
    command(blocked, COMMAND(SYNC, .slot = 0));
    command(leaving, COMMAND(SYNC, .slot = 0));
    stop_server();
    wait_for(10 * SECOND);
    cr_assert(sender->goodbye == -ESHUTDOWN && server_client_count(server) == 3 && !put->ended);

    read_in_order(receiver, 1);
    cr_assert(put->ended && put->status == 0 && !receiver->goodbye);
    read_in_order(receiver, RING);
    EXPECT_FINAL(receiver, UNLINK, 0);
    blocked->socket->may_write = UNLIMITED;
    hang_up(leaving);
    EXPECT_FINAL(blocked, SYNC, 0);
    cr_assert(receiver->goodbye == -ESHUTDOWN && blocked->goodbye == -ESHUTDOWN);
    cr_assert_eq(server_client_count(server), 0);
    cr_assert_eq(reports.lines, 0, "%s", reports.log);
}

Test(events, a_stop_ends_transfers_with_eshutdown_and_is_flagged_on_request)
{
    struct client *clients[] = {client_with_rings(ALICE, 0),
                                client_with_rings(ALICE, EFALNET_RINGS_STOPPING)};

    server_limits.in_flight = 1;
    for (size_t i = 0; i < ARRAY_LENGTH(clients); i++) {
        command(clients[i], COMMAND(SYNC, .slot = 0));
        cr_assert_eq(next_event(clients[i]).flags, EFALNET_FINAL);
        command(clients[i], TRANSFER(GET, .slot = 0));
        command(clients[i], TRANSFER(GET, .slot = 1));
    }
    lnet_node_begin_stop(node.lnet);
    stop_server();
    wait_for(2 * SECOND);
    for (size_t i = 0; i < 2 * ARRAY_LENGTH(clients); i++)
        cr_assert_eq(EXPECT_FINAL(clients[i % 2], REPLY, -ESHUTDOWN).flags,
                     EFALNET_FINAL | (i % 2 ? EFALNET_STOPPING : 0));
}

static unsigned wakes_after(struct client *client, struct efalnet_wire_command record)
{
    skip_events(client, events_waiting(client));
    client->wakes = 0;
    ring_prepare_sleep(&client->events);
    command(client, record);
    return client->wakes;
}

Test(events, only_an_event_that_just_returns_a_buffer_lets_a_client_sleep)
{
    const uint16_t quiet = EFALNET_NO_WAKE;
    const struct {
        struct efalnet_wire_command command;
        unsigned wakes;
    } cases[] = {
        {COMMAND(SYNC, .slot = 0), 1},
        {TRANSFER(PUT, .flags = 0), 1},
        {TRANSFER(PUT, .flags = quiet), 0},
        {TRANSFER(PUT, .flags = quiet | EFALNET_ACK), 1},
        {TRANSFER(PUT, .flags = quiet | EFALNET_ACK | EFALNET_SEND_EVENT, .slot = 1,
                  .match_bits = 7),
         1},
        {COMMAND(PUT, .flags = quiet, .portal = OPEN_PORTAL, .nid = {{0, NET_TYPE_TCP}}), 1},
        {ENTRY(.flags = quiet | EFALNET_ALLOW_GET), 0},
        {COMMAND(UNLINK, .slot = 0), 0},
        {ENTRY(.flags = EFALNET_ALLOW_GET), 0},
        {COMMAND(UNLINK, .slot = 0), 1},
    };
    struct client *receiver = client_open(ALICE);
    struct client *client = client_with_rings(ALICE, 0);

    command(receiver, ENTRY(.flags = EFALNET_ALLOW_PUT));
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++)
        cr_assert_eq(wakes_after(client, cases[i].command), cases[i].wakes, "case %zu", i);
    for (unsigned i = 1; i <= 2 * EFALNET_NO_WAKE_MAX; i++) {
        cr_assert_eq(wakes_after(client, TRANSFER(PUT, .flags = quiet)),
                     i % EFALNET_NO_WAKE_MAX == 0);
        cr_assert_eq(events_waiting(client), 1);
    }
}

Test(events, a_client_that_waits_for_room_for_commands_is_woken)
{
    struct client *client = client_with_rings(ALICE, 0);

    command(client, COMMAND(UNLINK, .slot = 0));
    cr_assert_eq(client->wakes, 0);
    ring_prepare_sleep(&client->commands);
    command(client, COMMAND(UNLINK, .slot = 0));
    cr_assert_eq(client->wakes, 1);
}

Test(events, a_client_that_is_woken_can_answer_without_a_wake)
{
    struct client *receiver = receiver_with(0);

    cr_assert(receiver->rings->command_ring.consumer_sleeps.value);
    ring_prepare_sleep(&receiver->events);
    node_run(&node, (struct lnet_operation_spec){.type = LNET_PUT,
                                                 .target = &nid_loopback,
                                                 .pid = LNET_PID,
                                                 .portal = OPEN_PORTAL,
                                                 .timeout = SECOND});
    UNTIL(events_waiting(receiver));
    cr_assert_not(receiver->rings->command_ring.consumer_sleeps.value);
}

Test(events, the_worker_yields_only_to_a_client_that_may_need_its_cpu)
{
    static const struct {
        int cpu;
        bool sleeps, yields;
    } cases[] = {{3, false, true}, {4, false, false}, {4, true, true}};
    struct worker *worker = &node.lnet->workers[0].loop;
    struct client *receiver = receiver_with(0);

    worker->cpu = 3;
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        worker->contention.owes_yield = false;
        ring_set_cpu(&receiver->rings->command_ring, cases[i].cpu);
        if (cases[i].sleeps)
            ring_prepare_sleep(&receiver->events);
        put_from_node(OPEN_PORTAL, 0);
        cr_assert_eq(worker->contention.owes_yield, cases[i].yields, "case %zu", i);
    }
    cr_assert_eq(receiver->rings->event_ring.produced.cpu, 3 + 1);

    for (unsigned is_shared = 0; is_shared < 2; is_shared++) {
        worker->contention = (struct contention){.tries_left = is_shared};
        command(receiver, COMMAND(UNLINK, .slot = 9));
        cr_assert_eq(worker->contention.owes_yield, is_shared);
    }
}

Test(events, nothing_of_an_earlier_event_stays_in_its_record)
{
    static const struct efalnet_nid none;
    const struct efalnet_nid loopback = LOOPBACK;
    struct client *client = client_with_rings(ALICE, 0);

    command(client, ENTRY(.flags = EFALNET_ALLOW_PUT, .slot = 3));
    put_from_node(OPEN_PORTAL, 7);
    command(client, COMMAND(UNLINK, .slot = 3));
    const struct efalnet_wire_event put = next_event(client);
    const struct efalnet_wire_event unlink = next_event(client);
    const struct efalnet_wire_event expected = {
        EFALNET_EVENT_PUT,  .slot = 3,          .portal = OPEN_PORTAL,
        .header_data = 7,   .pid = LNET_PID,    .initiator = loopback,
        .source = loopback, .sender = loopback, .target = loopback};

    cr_assert_arr_eq(&put, &expected, sizeof put);
    for (const struct efalnet_nid *const *nid =
             (const struct efalnet_nid *const[]){&unlink.initiator, &unlink.source, &unlink.sender,
                                                 &unlink.target, NULL};
         *nid; nid++)
        cr_assert_arr_eq(*nid, &none, sizeof none);
}
