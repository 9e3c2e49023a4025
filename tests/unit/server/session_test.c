/* Admitting clients, their requests, and their end. */
#include "support.h"

#include <sys/resource.h>
#include <unistd.h>

#define BULK (EFALNET_ALLOW_PUT | EFALNET_AUTO_UNLINK)

SERVER_SUITE(sessions);

static bool is_admitted(const struct client *client)
{
    return client->results == 1 && client->status == 0 && !client->goodbye;
}

static unsigned newest_worker(void)
{
    return CONTAINER_OF(server->sessions.prev, struct session, node)->client.home->index;
}

Test(sessions, a_new_client_goes_to_the_worker_that_has_the_fewest)
{
    struct client *clients[6];

    server_world_restart(3, false);
    for (unsigned i = 0; i < ARRAY_LENGTH(clients); i++) {
        clients[i] = client_open(ALICE);
        cr_assert_eq(newest_worker(), i % 3);
    }
    hang_up(clients[2]);
    client_open(ALICE);
    cr_assert_eq(newest_worker(), 2);
}

Test(sessions, the_node_has_room_for_only_so_many)
{
    server_limits.clients = 2;
    struct client *first = client_open(ROOT);

    cr_assert(is_admitted(client_open(ALICE)));
    struct client *refused = client_open(ROOT);

    cr_assert(refused->goodbye == -EUSERS && refused->socket->closed);
    cr_assert_not_null(strstr(reports.log, "rejected a client: the daemon has no room"));
    hang_up(first);
    cr_assert(is_admitted(client_open(BOB)));
}

static unsigned known_users(void)
{
    struct cds_list_head *user;
    unsigned count = 0;

    cds_list_for_each(user, &server->users) count++;
    return count;
}

Test(sessions, descriptors_that_are_still_closing_count_as_their_users_connections)
{
    policy.limits.connections = 3;
    server_set_policy(server, &policy);
    struct client *alice = client_open(ALICE);

    pending_closes = 2;
    cr_assert_eq(client_open(ALICE)->goodbye, -EDQUOT);
    cr_assert(is_admitted(client_open(ROOT)));
    hang_up(alice);
    client_open(BOB);
    cr_assert_eq(known_users(), 3, "so that user is not forgotten");
    pending_closes = 0;
    client_open(BOB);
    cr_assert_eq(known_users(), 2);
}

Test(sessions, a_client_is_ended_if_too_many_of_its_users_descriptors_are_closing)
{
    const struct efalnet_wire_request add = REQUEST(REGION_ADD, .flags = BOTH_KINDS, .size = 1);
    struct client *client = client_open(ALICE);
    int ends[2];

    int placeholder = dup(STDERR_FILENO);
    cr_assert_eq(pipe(ends), 0);
    close(placeholder);
    pending_closes = 64;
    cr_assert_eq(request_with(client, add, "", ends[0]), -EINVAL);
    pending_closes = 65;
    cr_assert_eq(add_region(client, 1, 1, BOTH_KINDS), 0, "a memfd closes at once");
    cr_assert_eq(client->goodbye, 0);
    request_with(client, add, "", ends[0]);
    cr_assert_eq(client->goodbye, -EDQUOT);
    close(ends[0]);
    close(ends[1]);
}

Test(sessions, accepting_slows_down_while_256_rejected_connections_are_closing)
{
    pending_closes = 255;
    client_open(ROOT);
    pending_closes = 256;
    cr_assert(is_admitted(client_open(ROOT)));
    struct client *late = client_open(ROOT);

    cr_assert_not(is_admitted(late));
    wait_for(MILLISECOND);
    cr_assert(is_admitted(late));
    stop_server();
}

static unsigned take_descriptors(int *taken)
{
    unsigned count = 0;

    while ((taken[count] = dup(STDERR_FILENO)) >= 0)
        count++;
    return count;
}

Test(sessions, without_descriptors_only_administrators_connect)
{
    struct rlimit limit;
    int taken[128];

    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = 100;
    cr_assert_eq(setrlimit(RLIMIT_NOFILE, &limit), 0);
    unsigned count = take_descriptors(taken);

    cr_assert_eq(client_open(ALICE)->goodbye, -EMFILE);
    cr_assert_not_null(strstr(reports.log, "only administrators can connect"));
    unsigned released = take_descriptors(taken + count);

    cr_assert_eq(released, 4, "the reserve gives what one client needs");
    count += released;
    cr_assert(is_admitted(client_open(ROOT)));
    wait_for(SECOND);
    cr_assert(node.lnet->lacks_descriptors && dup(STDERR_FILENO) < 0, "it takes them back");

    /* The NIs accept again although no client comes. */
    for (int i = 0; i < 8; i++)
        close(taken[--count]);
    wait_for(SECOND);
    cr_assert_not(node.lnet->lacks_descriptors);
    cr_assert(is_admitted(client_open(ALICE)));

    count += take_descriptors(taken + count);
    cr_assert_eq(client_open(ALICE)->goodbye, -EMFILE);
    stop_server();
    while (count)
        close(taken[--count]);
}

Test(sessions, a_request_has_only_the_fields_of_its_type)
{
    const struct {
        struct efalnet_wire_request record;
        const char *text;
    } cases[] = {
        {REQUEST(HELLO, .number = 1), "x"},       {REQUEST(HELLO, .number = 1, .size = 1), ""},
        {REQUEST(REGION_REMOVE, .flags = 1), ""}, {REQUEST(REGION_ADD, .flags = BOTH_KINDS), "x"},
        {REQUEST(RINGS, .flags = 0), "x"},        {REQUEST(RINGS, .size = 1), ""},
        {REQUEST(RINGS, .number = 1), ""},        {REQUEST(LAZY, .number = OPEN_PORTAL), "x"},
        {REQUEST(CONTROL, .size = 1), "{}"},      {REQUEST(CONTROL, .flags = 2), "{}"},
    };
    struct client *client = client_open(ALICE);

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        cr_assert_eq(request_with(client, cases[i].record, cases[i].text, -1), -EINVAL, "%zu", i);
        assert_text_has(client, "its type does not take");
    }
    request(client, (struct efalnet_wire_request){.type = EFALNET_REQUEST_CONTROL + 1});
    cr_assert_eq(client->goodbye, -EPROTO);
}

Test(sessions, rings_are_set_up_once_and_while_no_slot_is_in_use)
{
    struct client *clients[] = {client_with_rings(ALICE, 0), client_open(ALICE), client_open(BOB)};

    command(clients[1], ENTRY(.flags = EFALNET_ALLOW_PUT));
    command(clients[2], TRANSFER(GET, .slot = 0));
    for (size_t i = 0; i < ARRAY_LENGTH(clients); i++)
        cr_assert_eq(
            request_with(clients[i], REQUEST(RINGS, .flags = 0), "", memfd_of(rings_size(false))),
            -EBUSY);
}

/* Whether a PUT waits there for an entry. */
static bool is_lazy(struct client *client, uint32_t portal)
{
    struct outcome *put = put_from_node(portal, 0);

    command(client, COMMAND(ATTACH, .flags = EFALNET_ALLOW_PUT, .portal = portal));
    wait_for(LNET_SWEEP_INTERVAL);
    command(client, COMMAND(UNLINK, .slot = 0));
    skip_events(client, events_waiting(client));
    return put->ended && put->status == 0;
}

Test(sessions, a_portal_is_lazy_while_any_client_asks)
{
    static const struct {
        size_t client;
        uint16_t flags;
        bool is_lazy;
    } steps[] = {{0, 0, false}, {0, EFALNET_LAZY_ON, true}, {0, EFALNET_LAZY_ON, true},
                 {1, 0, true},  {1, EFALNET_LAZY_ON, true}, {0, 0, true},
                 {1, 0, false}, {1, EFALNET_LAZY_ON, true}};
    const uint32_t last = EFALNET_PORTALS - 1;
    struct client *clients[] = {client_open(ROOT), client_open(ROOT)};

    for (size_t i = 0; i < ARRAY_LENGTH(steps); i++) {
        cr_assert_eq(request(clients[steps[i].client],
                             REQUEST(LAZY, .flags = steps[i].flags, .number = last)),
                     0);
        cr_assert_eq(is_lazy(clients[0], last), steps[i].is_lazy, "step %zu", i);
    }
    hang_up(clients[1]);
    cr_assert_not(is_lazy(clients[0], last));
}

Test(sessions, portals_are_lazy_for_a_second_if_clients_wait_at_systemds_socket)
{
    struct client *client = client_call(ROOT);

    server_await_returning_clients(server);
    request(client, REQUEST(HELLO, .number = 1));
    cr_assert_not(is_lazy(client, 1), "the socket is not systemd's");
    hang_up(client);

    server_world_restart(1, true);
    server_await_returning_clients(server);
    client = client_open(ROOT);
    cr_assert_not(is_lazy(client, 1), "nobody waited");

    client_call(ROOT);
    server_await_returning_clients(server);
    cr_assert(is_lazy(client, 1) && is_lazy(client, EFALNET_PORTALS - 1));
    cr_assert_not(is_lazy(client, EFALNET_REPLY_PORTAL));
    wait_for(800 * MILLISECOND);
    cr_assert(is_lazy(client, 1));
    wait_for(100 * MILLISECOND);
    cr_assert_not(is_lazy(client, 1));

    client_call(ROOT);
    server_await_returning_clients(server);
    stop_server();
}

Test(sessions, only_an_entry_for_lustres_bulk_outlasts_its_client)
{
    const struct {
        struct efalnet_wire_command entry;
        bool outlasts;
    } cases[] = {
        {COMMAND(ATTACH, .portal = 8, .threshold = 1, .flags = BULK), true},
        {COMMAND(ATTACH, .portal = 14, .threshold = 1, .flags = BULK | EFALNET_NO_WAKE), true},
        {COMMAND(ATTACH, .portal = 9, .threshold = 1, .flags = BULK), false},
        {COMMAND(ATTACH, .portal = 8, .threshold = 2, .flags = BULK), false},
        {COMMAND(ATTACH, .portal = 8, .threshold = 1, .flags = BULK | EFALNET_ALLOW_GET), false},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct client *client = client_with_rings(ROOT, 0);

        command(client, cases[i].entry);
        hang_up(client);
        cr_assert_eq(server_client_count(server), cases[i].outlasts, "case %zu", i);
        cr_assert_eq(put_from_node(cases[i].entry.portal, 0)->ended, cases[i].outlasts);
        wait_for(SECOND);
        cr_assert_eq(server_client_count(server), 0, "case %zu", i);
    }
    cr_assert_eq(reports.lines, 0, "%s", reports.log);
}

Test(sessions, bulk_is_awaited_for_30_seconds_and_nothing_else_is_kept)
{
    const struct efalnet_wire_command bulk =
        COMMAND(ATTACH, .portal = 8, .threshold = 1, .flags = BULK);
    struct client *client = client_with_rings(ROOT, 0);
    struct client *other = client_open(ROOT);

    /* The GET gets a slot that has had a bulk entry. */
    command(client, bulk);
    command(client, COMMAND(UNLINK, .slot = 0));
    next_event(client);
    command(client, TRANSFER(GET, .slot = 0));
    command(client, COMMAND(ATTACH, .slot = 1, .portal = 8, .threshold = 1, .flags = BULK));
    request(client, REQUEST(LAZY, .flags = EFALNET_LAZY_ON, .number = OPEN_PORTAL));
    request(other, REQUEST(LAZY, .flags = EFALNET_LAZY_ON, .number = OPEN_PORTAL));
    hang_up(client);
    for (int i = 0; i < 29; i++)
        wait_for(SECOND);
    EXPECT_FINAL(client, REPLY, -ECANCELED);
    cr_assert_eq(server_client_count(server), 2);
    wait_for(SECOND);
    cr_assert_eq(server_client_count(server), 1);
    cr_assert(is_lazy(other, OPEN_PORTAL), "its request is withdrawn only once");
}

Test(sessions, a_client_that_only_shuts_its_sending_side_gets_its_goodbye_at_once)
{
    struct client *client = client_open(ROOT);

    command(client, COMMAND(ATTACH, .portal = 8, .threshold = 1, .flags = BULK));
    queue_packet(client, "", 0, -1);
    settle();
    cr_assert(client->goodbye == -EPIPE && client->socket->closed);
}

Test(sessions, a_portal_is_free_for_another_user_100_ms_after_its_last_entry)
{
    const struct efalnet_wire_command entry = ENTRY(.flags = EFALNET_ALLOW_PUT);
    struct client *alice = client_with_rings(ALICE, 0);
    struct client *bob = client_open(BOB);

    wait_for(SECOND);
    cr_assert_eq(try_attach(alice, entry), 0);
    wait_for(SECOND);
    cr_assert_eq(try_attach(bob, entry), -EADDRINUSE);
    command(alice, COMMAND(UNLINK, .slot = 0));
    next_event(alice);
    wait_for(100 * MILLISECOND);
    cr_assert_eq(try_attach(bob, entry), 0);
    cr_assert_eq(try_attach(alice, entry), -EADDRINUSE);
}
