/* What commands accept, what their fields do, and when they are taken. */
#include "support.h"

#define SIZE 4096U
#define PUTS EFALNET_ALLOW_PUT
#define GETS EFALNET_ALLOW_GET
#define ON_DEMAND (EFALNET_ON_DEMAND | GETS | EFALNET_MANAGE_REMOTE | EFALNET_TRUNCATE)
#define REPLY_ENTRY(...)                                                                   \
    COMMAND(ATTACH, .flags = PUTS | EFALNET_REPLY_ADDRESS, .portal = EFALNET_REPLY_PORTAL, \
            __VA_ARGS__)

SERVER_SUITE(commands);

Test(commands, attach_takes_each_field_up_to_its_limit)
{
    enum {
        BOTH,
        SOURCE,
        SINK,
        LAST = EFALNET_REGIONS - 1
    };
    const struct {
        struct efalnet_wire_command entry;
        int status;
    } cases[] = {
        {ENTRY(.flags = PUTS, .threshold = INT32_MAX), 0},
        {ENTRY(.flags = PUTS, .length = 9, .max_size = 9), 0},
        {ENTRY(.flags = PUTS, .length = 9, .max_size = 10), -EINVAL},
        {ENTRY(.flags = PUTS, .reserved[0] = 1), -EINVAL},
        {ENTRY(.flags = PUTS, .reserved[0] = 1, .reserved[8] = 1), -EINVAL},
        {ENTRY(.flags = PUTS | 0x400), -EINVAL},
        {COMMAND(ATTACH, .flags = PUTS, .portal = EFALNET_PORTALS - 1), 0},
        {COMMAND(ATTACH, .flags = PUTS, .portal = EFALNET_PORTALS), -EINVAL},
        {ENTRY(.flags = PUTS, .nid.bytes[19] = 1), -EINVAL},
        {ENTRY(.flags = PUTS, .nid.bytes[8] = 1), -EINVAL},

        {ENTRY(.flags = PUTS, .length = 1, .region = LAST), 0},
        {ENTRY(.flags = PUTS, .length = 1, .region = LAST + 1), -EBADF},
        {ENTRY(.flags = PUTS, .length = 1, .region_offset = SIZE - 1), 0},
        {ENTRY(.flags = PUTS, .length = 2, .region_offset = SIZE - 1), -EFAULT},
        {ENTRY(.flags = GETS, .length = 1, .region = SOURCE), 0},
        {ENTRY(.flags = GETS, .length = 1, .region = SINK), -EACCES},
        {ENTRY(.flags = PUTS | GETS, .length = 1, .region = SOURCE), -EACCES},

        {ENTRY(.flags = ON_DEMAND), 0},
        {ENTRY(.flags = ON_DEMAND | PUTS), -EINVAL},
        {ENTRY(.flags = ON_DEMAND, .length = 1, .max_size = 1), -EINVAL},
        {ENTRY(.flags = ON_DEMAND & ~EFALNET_MANAGE_REMOTE), -EINVAL},
        {ENTRY(.flags = ON_DEMAND & ~EFALNET_TRUNCATE), -EINVAL},

        {REPLY_ENTRY(.match_bits = 0), 0},
        {REPLY_ENTRY(.match_bits = 1), -EINVAL},
        {REPLY_ENTRY(.ignore_bits = 1), -EINVAL},
        {ENTRY(.flags = PUTS | EFALNET_REPLY_ADDRESS), -EINVAL},
    };
    struct client *client = client_open(ROOT);

    cr_assert_eq(add_region(client, BOTH, SIZE, BOTH_KINDS), 0);
    cr_assert_eq(add_region(client, SOURCE, SIZE, EFALNET_REGION_PRIVATE_SOURCE), 0);
    cr_assert_eq(add_region(client, SINK, SIZE, EFALNET_REGION_SINK), 0);
    cr_assert_eq(add_region(client, LAST, SIZE, EFALNET_REGION_SINK), 0);
    for (uint32_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct efalnet_wire_command entry = cases[i].entry;

        entry.slot = i;
        cr_expect_eq(try_attach(client, entry), cases[i].status, "case %u", i);
    }
}

Test(commands, an_entry_matches_and_acknowledges_as_its_fields_say)
{
    const struct {
        struct efalnet_wire_command entry;
        bool matches, acknowledges;
    } cases[] = {
        {ENTRY(.flags = PUTS, .pid = LNET_PID, .nid = LOOPBACK), true, true},
        {ENTRY(.flags = PUTS, .pid = 1), false, false},
        {ENTRY(.flags = PUTS, .nid = {{0, NET_TYPE_TCP, 0, 0, 10, 0, 0, 1}}), false, false},
        {ENTRY(.flags = GETS), false, false},
        {ENTRY(.flags = PUTS | EFALNET_ACK_DISABLE), true, false},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct client *client = client_open(ALICE);

        command(client, cases[i].entry);
        cr_expect_eq(put_from_node(OPEN_PORTAL, 0)->ended, cases[i].acknowledges, "case %zu", i);
        cr_expect_eq(events_waiting(client), cases[i].matches, "case %zu", i);
        hang_up(client);
    }
    struct client *client = client_open(ALICE);

    for (uint32_t slot = 0; slot < 3; slot++)
        command(client,
                ENTRY(.flags = PUTS | (slot == 1 ? EFALNET_INSERT_FIRST : 0), .slot = slot));
    put_from_node(OPEN_PORTAL, 0);
    cr_assert_eq(next_event(client).slot, 1);
}

Test(commands, an_answer_supplies_or_refuses_a_get)
{
    const struct {
        struct efalnet_wire_command answer;
        int status;
    } cases[] = {
        {COMMAND(ANSWER, .flags = 0), 0},
        {COMMAND(ANSWER, .flags = EFALNET_REFUSE), -ENODATA},
        {COMMAND(ANSWER, .flags = 2), -EINVAL},
        {COMMAND(ANSWER, .reserved[3] = 1), -EINVAL},
    };
    struct client *owner = client_open(ALICE);
    struct client *reader = client_open(BOB);

    command(owner, ENTRY(.flags = ON_DEMAND));
    for (uint32_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct efalnet_wire_command answer = cases[i].answer;

        command(reader, TRANSFER(GET, .slot = i));
        answer.header_data = next_event(owner).header_data;
        command(owner, answer);
        struct efalnet_wire_event event = next_event(owner);

        cr_assert(event.type == EFALNET_EVENT_GET && event.status == cases[i].status, "case %u: %d",
                  i, event.status);
    }
}

Test(commands, a_reply_address_is_new_and_serves_one_put)
{
    const struct efalnet_wire_command call = TRANSFER(PUT, .flags = EFALNET_REPLY_ADDRESS);
    struct client *service = client_open(BOB);
    struct client *caller = client_open(ALICE);
    uint64_t addresses[70]; /* more than one draw gives */

    command(service, ENTRY(.flags = PUTS));
    for (uint32_t i = 0; i < ARRAY_LENGTH(addresses); i++) {
        command(caller, REPLY_ENTRY(.slot = 1 + i));
        command(caller, call);
        EXPECT_FINAL(caller, SEND, 0);
        addresses[i] = next_event(service).header_data;
        cr_assert(addresses[i] >> 63);
        for (uint32_t j = 0; j < i; j++)
            cr_assert_neq(addresses[i], addresses[j]);
    }
    command(caller, call);
    EXPECT_FINAL(caller, SEND, -EINVAL);
    command(caller, COMMAND(ATTACH, .flags = PUTS, .slot = 99, .portal = 41, .match_bits = 1));
    command(caller, call);
    EXPECT_FINAL(caller, SEND, -EINVAL);
    command(service, COMMAND(PUT, .slot = 1, .portal = EFALNET_REPLY_PORTAL, .nid = LOOPBACK,
                             .match_bits = addresses[40]));
    cr_assert_eq(next_event(caller).slot, 1 + 40);
}

Test(commands, a_transfer_ends_at_its_own_timeout_or_the_nodes_or_never)
{
    static const nanos timeouts[] = {300 * MILLISECOND, TRANSACTION_TIMEOUT};
    struct client *client = client_open(ALICE);
    nanos began = now;

    command(client, TRANSFER(GET, .slot = 0, .timeout_ms = 300));
    command(client, TRANSFER(GET, .slot = 1));
    command(client, TRANSFER(GET, .slot = 2, .timeout_ms = EFALNET_NO_TIMEOUT));
    for (uint32_t slot = 0; slot < ARRAY_LENGTH(timeouts); slot++) {
        wait_for(began + timeouts[slot] - 1 - now);
        cr_assert_eq(events_waiting(client), 0);
        wait_for(2 * LNET_SWEEP_INTERVAL);
        cr_assert_eq(EXPECT_FINAL(client, REPLY, -ETIMEDOUT).slot, slot);
    }
    wait_for(2 * (nanos)UINT32_MAX * MILLISECOND);
    cr_assert_eq(events_waiting(client), 0);
}

Test(commands, transfers_beyond_the_limit_start_in_order_as_others_end)
{
    struct client *receiver = client_open(BOB);
    struct client *client = client_with_rings(ALICE, 0);

    server_limits.in_flight = 2;
    command(receiver, ENTRY(.flags = PUTS | EFALNET_ACK_DISABLE | EFALNET_TRUNCATE));
    cr_assert_eq(add_region(client, 0, SIZE, BOTH_KINDS), 0);
    for (uint32_t slot = 0; slot < 4; slot++)
        command(client, TRANSFER(PUT, .flags = EFALNET_ACK, .slot = slot, .header_data = slot,
                                 .length = slot == 3));
    cr_assert_eq(events_waiting(receiver), 2);
    cr_assert_eq(request(client, REQUEST(REGION_REMOVE, .number = 0)), -EBUSY);
    command(client, COMMAND(UNLINK, .slot = 3));
    cr_assert_eq(EXPECT_FINAL(client, ACK, -ECANCELED).slot, 3);
    cr_assert_eq(request(client, REQUEST(REGION_REMOVE, .number = 0)), 0);

    /* These end as soon as they start, and are more than one batch. */
    for (uint32_t slot = 3; slot < 300; slot++)
        queue_command(client, TRANSFER(PUT, .slot = slot, .header_data = slot));
    settle();
    cr_assert_eq(events_waiting(receiver), 2);
    command(client, COMMAND(UNLINK, .slot = 0));
    wait_for(LNET_SWEEP_INTERVAL);
    cr_assert_eq(events_waiting(receiver), 3);
    command(client, COMMAND(UNLINK, .slot = 1));
    wait_for(LNET_SWEEP_INTERVAL);
    for (uint32_t slot = 0; slot < 300; slot++)
        cr_assert_eq(next_event(receiver).header_data, slot);
}

Test(commands, a_new_transfer_does_not_overtake_one_that_waits)
{
    struct client *receiver = client_open(BOB);
    struct client *client = client_open(ALICE);

    server_limits.in_flight = 1;
    command(receiver, ENTRY(.flags = PUTS));
    command(client, TRANSFER(GET, .slot = 0));
    command(client, TRANSFER(PUT, .slot = 1, .header_data = 1));
    server_limits.in_flight = 3;
    command(client, TRANSFER(PUT, .slot = 2, .header_data = 2));
    cr_assert_eq(next_event(receiver).header_data, 1);
    cr_assert_eq(next_event(receiver).header_data, 2);
}

Test(commands, a_busy_client_is_served_a_batch_at_a_time)
{
    const size_t packet_size = sizeof(struct packet) + sizeof(struct efalnet_wire_command);
    struct client *by_socket = client_open(ALICE);
    struct client *by_rings = client_with_rings(ALICE, 0);

    queue_packet(by_socket, &REQUEST(CONTROL, .flags = EFALNET_MORE),
                 sizeof(struct efalnet_wire_request), -1);
    for (int i = 0; i < 20; i++)
        queue_command(by_socket, COMMAND(SYNC, .slot = 0));
    for (uint32_t i = 0; i < EFALNET_RING_RECORDS; i++)
        queue_command(by_rings, COMMAND(SYNC, .slot = i));
    step();
    cr_assert_eq(by_socket->socket->input.length, (1 + 20 - 16) * packet_size);
    cr_assert_eq(events_waiting(by_rings), 2 * 128, "one batch at the WAKE, and one at the poll");
    cr_assert_eq(by_rings->rings->command_ring.consumer_sleeps.value, 0);
    step();
    cr_assert_eq(events_waiting(by_rings), 3 * 128);
    settle();
    cr_assert(events_waiting(by_socket) == 20 && events_waiting(by_rings) == EFALNET_RING_RECORDS);
}

Test(commands, a_packet_may_be_full_of_them_but_none_runs_after_a_fatal_one)
{
    static struct efalnet_wire_command
        records[EFALNET_PACKET_MAX / sizeof(struct efalnet_wire_command)];
    struct client *client = client_open(ALICE);

    for (size_t i = 0; i < ARRAY_LENGTH(records); i++)
        records[i] = COMMAND(SYNC, .slot = 0);
    notify(client, EFALNET_NOTICE_WAKE); /* which means nothing without rings */
    queue_packet(client, records, sizeof records, -1);
    settle();
    skip_events(client, ARRAY_LENGTH(records));
    records[1].type = EFALNET_COMMAND_PUT - 1;
    queue_packet(client, records, sizeof records, -1);
    settle();
    cr_assert(events_waiting(client) == 1 && client->goodbye == -EPROTO);
}

/* Attaches entries or starts GETs, until one is refused. Returns how many were not. */
static unsigned take_all(struct client *client, bool entries)
{
    static uint32_t slot = 1;

    for (unsigned count = 0;; count++, slot++) {
        command(client, entries ? ENTRY(.flags = PUTS, .slot = slot) : TRANSFER(GET, .slot = slot));
        if (events_waiting(client)) {
            cr_assert_eq(next_event(client).status, entries ? -ENOSPC : -EDQUOT);
            return count;
        }
        cr_assert_lt(count, 1000);
    }
}

Test(commands, unused_quota_comes_back_within_100_ms)
{
    policy.limits.entries = policy.limits.operations = 130;
    server_set_policy(server, &policy);
    for (int entries = 0; entries <= 1; entries++) {
        struct client *first = client_with_rings(ALICE, 0);
        struct client *second = client_open(ALICE);

        command(first, COMMAND(SYNC, .slot = 0));
        next_event(first);
        wait_for(SECOND);
        command(first, entries ? ENTRY(.flags = PUTS | EFALNET_AUTO_UNLINK, .threshold = 1)
                               : TRANSFER(GET, .timeout_ms = 500));
        cr_assert_eq(take_all(second, entries), 130 - 3, "the first caches 1/64 of what is left");
        wait_for(100 * MILLISECOND);
        cr_assert_eq(take_all(second, entries), 2);

        /* Its slot is freed by an event, and not by a command. */
        if (entries)
            put_from_node(OPEN_PORTAL, 0);
        wait_for(500 * MILLISECOND);
        wait_for(100 * MILLISECOND);
        cr_assert_eq(take_all(second, entries), 1);
    }
}
