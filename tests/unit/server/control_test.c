/* Control requests: their turns, their long replies, and the regions that they hold. */
#include "support.h"

#include "server/control/region_ref.h"

#include <stdio.h>

#define RESULT_TEXT_MAX (EFALNET_PACKET_MAX - sizeof(struct efalnet_wire_notice))

/* A letter for each step of a call, in their order. */
static char history[64];

static struct rows {
    struct control_list list;
    char letter;
    size_t width;
} lists[8];
static size_t lists_made, lists_released;
static size_t stale_at = SIZE_MAX;

static struct region_ref held;
static unsigned refs_ended;

static void note_step(char letter)
{
    size_t length = strlen(history);

    if (length + 1 < sizeof history)
        history[length] = letter;
}

/* Takes that many milliseconds, and pauses the workers if asked to. */
static int run_work(struct control_call *call)
{
    int milliseconds = 0;
    int pauses = 0;

    if (control_unpack(call, "{s?i, s?i}", "ms", &milliseconds, "pauses", &pauses))
        return -EINVAL;
    now += (nanos)milliseconds * MILLISECOND;
    json_object_clear(call->request);
    return pauses ? server_show_operations(call) : 0;
}

static json_t *blanks(size_t count)
{
    return json_sprintf("%*s", (int)count, "");
}

/* A reply of that many bytes. */
static int run_fill(struct control_call *call)
{
    int size;
    int status = control_unpack(call, "{s:i}", "size", &size);

    return status ? status : control_reply(call, json_pack("[o]", blanks((size_t)size - 4)));
}

/* Every third row is left out, beginning with the first. */
static json_t *make_row(struct control_list *list, size_t index)
{
    const struct rows *rows = CONTAINER_OF(list, struct rows, list);

    if (rows->width)
        return json_pack("[o]", blanks(rows->width));
    return index % 3 ? json_pack("[i]", (int)index) : json_null();
}

static int check_rows(const struct control_list *list, struct error *error)
{
    note_step(CONTAINER_OF(list, const struct rows, list)->letter);
    return list->next >= stale_at ? FAIL(error, -ESTALE, "the rows have changed") : 0;
}

static void release_rows(struct control_list *list)
{
    REQUIRE(list->next <= list->count);
    lists_released++;
}

static int run_rows(struct control_call *call)
{
    int count;
    int width;

    if (control_unpack(call, "{s:i, s:i}", "count", &count, "width", &width))
        return -EINVAL;
    struct rows *rows = &lists[lists_made];

    *rows = (struct rows){
        {.count = (size_t)count, .row = make_row, .check = check_rows, .release = release_rows},
        (char)('a' + lists_made++),
        (size_t)width};
    note_step(rows->letter);
    return control_reply_list(call, json_pack("{s:i, s:[], s:i}", "a", 1, "rows", "z", 2), "rows",
                              &rows->list);
}

static void note_ref_ended(struct region_ref *ref)
{
    refs_ended += ref->region == NULL;
}

static int run_hold(struct control_call *call)
{
    json_int_t number;
    int status = control_unpack(call, "{s:I}", "region", &number);

    held.ended = note_ref_ended;
    return status ? status : region_ref_get(&held, call, number);
}

static void begin(void)
{
    static const struct control_command commands[] = {
        {"work", run_work, .for_anyone = true},
        {"fill", run_fill, .for_anyone = true},
        {"rows", run_rows, .for_anyone = true},
        {"hold", run_hold, .for_anyone = true},
        {0},
    };
    static const struct control_command *const groups[] = {client_commands, commands, NULL};

    server_world_begin();
    server_extend(server, (struct control_table){groups, NULL});
}

TestSuite(control, .init = begin, .fini = server_world_end, .timeout = 120);

static int ask(struct client *client, const char *format, ...) PRINTF_LIKE(2);

static int ask(struct client *client, const char *format, ...)
{
    char json[128];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(json, sizeof json, format, arguments);
    va_end(arguments);
    return control(client, json);
}

#define WORK "{\"command\": \"work\", \"ms\": %d, \"pauses\": %d}"
#define FILL "{\"command\": \"fill\", \"size\": %zu}"
#define ROWS "{\"command\": \"rows\", \"count\": %d, \"width\": %d}"
#define HOLD "{\"command\": \"hold\", \"region\": %d}"

Test(control, a_user_waits_after_a_long_step_or_one_that_pauses_the_workers)
{
    static const struct {
        uid_t user;
        int step_ms;
        bool pauses;
        unsigned delay_ms;
    } cases[] = {
        {ALICE, 20, false, 0}, {ALICE, 21, false, 63}, {ALICE, 5000, false, 3000},
        {ALICE, 0, true, 100}, {ALICE, 10, true, 200}, {ALICE, 5000, true, 20000},
        {ALICE, 0, false, 0},  {ROOT, 5000, true, 0},
    };
    struct client *bob = client_open(BOB);

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct client *client = client_open(cases[i].user);

        cr_assert_eq(ask(client, WORK, cases[i].step_ms, cases[i].pauses), 0);
        cr_assert_eq(ask(client, WORK, 0, 0), cases[i].delay_ms ? NO_RESULT : 0, "case %zu", i);
        cr_assert_eq(ask(bob, WORK, 0, 0), 0);
        if (cases[i].delay_ms == 0)
            continue;
        wait_for(cases[i].delay_ms * MILLISECOND - 1);
        cr_assert_eq(client->results, 2, "case %zu", i);
        wait_for(1);
        cr_assert_eq(client->results, 3, "case %zu", i);
        cr_assert_str_eq((char *)client->text.data, "{}");
    }
}

Test(control, a_delay_holds_up_no_stop_and_outlives_no_user)
{
    struct client *alice[] = {client_open(ALICE), client_open(ALICE)};
    struct client *bob = client_open(BOB);

    ask(bob, WORK, 0, 1);
    hang_up(bob);
    client_open(ROOT); /* which makes the server forget that user */
    wait_for(SECOND);

    ask(alice[0], WORK, 0, 1);
    for (size_t i = 0; i < ARRAY_LENGTH(alice); i++)
        cr_assert_eq(ask(alice[i], WORK, 0, 1), NO_RESULT);
    stop_server();
    cr_assert(alice[0]->results == 3 && alice[1]->results == 2);
    cr_assert_eq(server_client_count(server), 0);
}

Test(control, a_client_that_leaves_stays_until_its_call_has_run)
{
    struct client *client = client_open(ALICE);

    ask(client, WORK, 100, 1);
    cr_assert_eq(ask(client, WORK, 0, 0), NO_RESULT);
    command(client, COMMAND(SYNC, .slot = 0));
    cr_assert_eq(events_waiting(client), 0, "nothing overtakes a request");
    hang_up(client);
    wait_for(SECOND);
    cr_assert_eq(server_client_count(server), 1);
    wait_for(SECOND);
    cr_assert_eq(server_client_count(server), 0);
}

Test(control, a_list_is_written_in_place_without_the_rows_that_are_left_out)
{
    struct client *client = client_open(ALICE);

    cr_assert_eq(ask(client, ROWS, 0, 0), 0);
    cr_assert_str_eq((char *)client->text.data, "{\"a\":1,\"rows\":[],\"z\":2}");
    cr_assert_eq(ask(client, ROWS, 5, 0), 0);
    cr_assert_str_eq((char *)client->text.data, "{\"a\":1,\"rows\":[[1],[2],[4]],\"z\":2}");

    /* A step ends after 256 rows or 64 KiB. */
    ask(client, ROWS, 256, 0);
    ask(client, ROWS, 257, 0);
    ask(client, ROWS, 5, 40000);
    cr_assert_str_eq(history, "abcddeee");
    cr_assert_eq(client->text.length, strlen("{\"a\":1,\"rows\":[],\"z\":2}") + (size_t)5 * 40005);

    stale_at = 512;
    cr_assert_eq(ask(client, ROWS, 1000, 0), -ESTALE);
    cr_assert_str_eq((char *)client->text.data, "the rows have changed");
    lnet_node_begin_stop(node.lnet);
    cr_assert_eq(ask(client, ROWS, 300, 0), -ESHUTDOWN);
    cr_assert_eq(lists_released, lists_made);
}

static void check_turns(uid_t first, uid_t second, const char *expected)
{
    static const struct {
        struct efalnet_wire_request record;
        char text[64];
    } packet = {{.type = EFALNET_REQUEST_CONTROL},
                "{\"command\": \"rows\", \"count\": 700, \"width\": 0}"};
    struct client *clients[] = {client_open(first), client_open(second)};

    memset(history, 0, sizeof history);
    lists_made = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(clients); i++)
        queue_packet(clients[i], &packet, sizeof packet.record + strlen(packet.text), -1);
    settle();
    cr_assert_str_eq(history, expected);
}

Test(control, users_take_turns_and_only_an_administrator_has_two_replies_in_the_making)
{
    check_turns(ALICE, BOB, "ababab");
    check_turns(ALICE, ALICE, "aaabbb");
    check_turns(ROOT, ROOT, "ababab");
}

static struct client *leave_unread(uid_t user, size_t size)
{
    struct client *client = client_open(user);

    client->socket->may_write = 0;
    cr_assert_eq(ask(client, FILL, size), NO_RESULT);
    return client;
}

Test(control, unread_replies_of_more_than_a_packet_count_as_memory_to_the_byte)
{
    const size_t page = 65536;
    const size_t size = RESULT_TEXT_MAX + 1;
    struct client *client = client_open(ALICE);

    cr_assert_eq(add_region(client, 0, page, BOTH_KINDS), 0);
    policy.limits.memory = 1;
    server_set_policy(server, &policy);
    leave_unread(ALICE, RESULT_TEXT_MAX);
    cr_assert_eq(ask(client, WORK, 0, 0), 0, "regions alone bar no request");
    leave_unread(ROOT, size);
    cr_assert_eq(ask(client_open(ROOT), WORK, 0, 0), 0);

    struct client *slow = leave_unread(ALICE, size);

    policy.limits.memory = page + size - 1;
    server_set_policy(server, &policy);
    cr_assert_eq(ask(client, WORK, 0, 0), -EDQUOT);
    policy.limits.memory++;
    server_set_policy(server, &policy);
    cr_assert_eq(ask(client, WORK, 0, 0), 0);
    cr_assert_eq(add_region(client, 1, 1, BOTH_KINDS), -EDQUOT);

    slow->socket->may_write = UNLIMITED;
    settle();
    cr_assert(slow->results == 2 && slow->text.length == size + 1);
}

Test(control, a_region_that_a_command_holds_stays_until_it_lets_go_or_the_client_ends)
{
    static const int absent[] = {-1, 1, EFALNET_REGIONS};
    const struct efalnet_wire_request removal = REQUEST(REGION_REMOVE, .number = 0);
    struct client *client = client_open(ALICE);

    cr_assert_eq(add_region(client, 0, 100, BOTH_KINDS), 0);
    for (size_t i = 0; i < ARRAY_LENGTH(absent); i++)
        cr_assert_eq(ask(client, HOLD, absent[i]), -EBADF);
    cr_assert_eq(ask(client, HOLD, 0), 0);
    cr_assert(held.memory && held.size == 100);
    cr_assert_eq(request(client, removal), -EBUSY);
    assert_text_has(client, "by a control command");
    region_ref_put(&held);
    region_ref_put(&held);
    cr_assert_eq(request(client, removal), 0);

    cr_assert_eq(add_region(client, 0, 100, BOTH_KINDS), 0);
    cr_assert_eq(ask(client, HOLD, 0), 0);
    hang_up(client);
    cr_assert_eq(refs_ended, 1);
}

Test(control, op_show_lists_started_and_waiting_transfers_oldest_first)
{
    struct client *clients[] = {client_open(ROOT), client_open(ALICE)};

    server_limits.in_flight = 1;
    cr_assert_eq(add_region(clients[1], 0, 100, BOTH_KINDS), 0);
    command(clients[1], ENTRY(.slot = 0, .flags = EFALNET_ALLOW_PUT, .match_bits = 9));
    command(clients[1],
            TRANSFER(PUT, .slot = 5, .flags = EFALNET_ACK, .length = 7, .match_bits = 1));
    wait_for(SECOND);
    command(clients[0], TRANSFER(GET, .slot = 0, .match_bits = 2));
    wait_for(SECOND);
    command(clients[1], TRANSFER(GET, .slot = 2, .length = 8, .match_bits = 3));
    wait_for(SECOND / 2);
    cr_assert_eq(control(clients[0], "{\"command\": \"op show\"}"), 0);
#define ROW(uid, op, bits, length, state, age)                                              \
    "{\"pid\":0,\"uid\":" #uid ",\"program\":\"\",\"op\":\"" #op "\",\"target\":\"0@lo\","  \
    "\"portal\":40,\"match bits\":\"" #bits "\",\"length\":" #length ",\"state\":\"" #state \
    "\",\"in state\":" #age ",\"age\":" #age ",\"resends\":0}"
    assert_text_has(clients[0], "[" ROW(61001, put, 0x1, 7, response, 2.5) ",");
    assert_text_has(clients[0], "," ROW(0, get, 0x2, 0, response, 1.5) ",");
    assert_text_has(clients[0], "," ROW(61001, get, 0x3, 8, waiting, 0.5) "],\"omitted\":0}");
    cr_assert_eq(control(clients[0], "{\"command\": \"op show\", \"all\": 1}"), -EINVAL);
    cr_assert_eq(control(clients[0], "{\"command\": \"client show\", \"all\": 1}"), -EINVAL);
}

Test(control, client_show_gives_what_a_client_holds_now)
{
    struct client *client = client_open(ROOT);

    cr_assert_eq(add_region(client, 0, 65536, BOTH_KINDS), 0);
    cr_assert_eq(add_region(client, 1, 65536, BOTH_KINDS), 0);
    cr_assert_eq(request(client, REQUEST(REGION_REMOVE, .number = 0)), 0);
    command(client, COMMAND(ATTACH, .slot = 0, .flags = EFALNET_ALLOW_PUT, .portal = 1));
    command(client, COMMAND(ATTACH, .slot = 1, .flags = EFALNET_ALLOW_PUT, .portal = 63));
    command(client, ENTRY(.slot = 2, .flags = EFALNET_ALLOW_PUT));
    command(client, COMMAND(UNLINK, .slot = 2));
    cr_assert_eq(control(client, "{\"command\": \"client show\"}"), 0);
    assert_text_has(client, "\"portals\":[1,63],\"lazy portals\":[],\"entries\":2,\"operations\":0,"
                            "\"regions\":1,\"memory\":65536}");
}
