/* Single requests to one target: their results, their timing, and the connection that they need. */
#include "fixture.h"

#include "lib/verify.h"

TestSuite(rpc, .fini = target_end, .timeout = 30);

static struct rpc request;
static struct answer fate; /* of its next `times` transmissions */
static int refusal;
static unsigned times;

static void meet_fate(struct answer *answer)
{
    if (answer->rpc != &request || !times)
        return;
    times--;
    answer->is_lost = fate.is_lost;
    answer->delay = fate.delay;
    answer->early_seconds = fate.early_seconds;
    if (refusal)
        answer_fail(answer, refusal);
}

static int ping(void)
{
    RPC_INIT(&request, &target, RPC_PING, BODY_SIZE);
    int status = rpc_call(&request, 0, &caller.error);

    rpc_free(&request);
    return status;
}

Test(rpc, a_reply_becomes_an_errno_that_programs_know)
{
    static const struct {
        unsigned buffer, offset;
        int value, result;
        const char *text;
    } rows[] = {
        {STATUS, 5, 5, ""},
        {STATUS, -ENOENT, -ENOENT, "No such"},
        {STATUS, -EACCES, -EACCES, "Permission denied"},
        {STATUS, -EPERM, -EPERM, "rig-MDT0000_UUID failed request 400 with status -1: Op"},
        {STATUS, -ENOSYS, -EIO, "rig"},
        {STATUS, -EHWPOISON, -EHWPOISON, "rig"},
        {STATUS, -EHWPOISON - 1, -EIO, "rig"},
        {0, BODY_TYPE, BODY_ERROR, -EPROTO, "rig"},
        {0, BODY_TYPE, BODY_REQUEST, -EPROTO, "rig"},
        {MESSAGE_BUFFERS, MESSAGE_MAGIC, 1, -EPROTO, "rig"},
        {MESSAGE_BUFFERS, MESSAGE_COUNT, 1000, -EPROTO, "rig"},
        {LENGTH_OF(0), BODY_SIZE + 1, -EPROTO, "rig"},
        {LENGTH_OF(0), BODY_SIZE_MIN - 1, -EPROTO, "rig"},
        {LENGTH_OF(0), BODY_SIZE_MIN, 0, ""},
    };

    target_begin(TARGET_MDT, 1, 300 * SECOND);
    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        CHANGE({TARGET_MDT, RPC_PING, rows[i].buffer, rows[i].offset, rows[i].value});
        int result = ping();

        cr_expect_eq(strstr(caller.error.text, rows[i].text), caller.error.text, "row %zu", i);
        expect_result(i, result, rows[i].result, NULL);
    }
}

Test(rpc, a_request_waits_for_as_long_as_it_or_an_early_reply_says_and_5_s_more)
{
    static const struct {
        uint32_t patience, early, announced, waited;
        int result;
    } rows[] = {{1, 0, 5, 10, -EIO}, {12, 0, 12, 17, -EIO},  {300, 0, 30, 35, 0},
                {300, 1, 30, 35, 0}, {300, 100, 30, 105, 0}, {900, 700, 30, 605, 0}};

    target_begin(TARGET_MDT, 1, 0);
    server.script = meet_fate;
    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        server_pass(SECOND);
        server.ptlrpc.patience = 300 * SECOND;
        MUST(ping());
        nanos began = server.now;

        server.ptlrpc.patience = rows[i].patience * SECOND;
        fate = (struct answer){.is_lost = true, .early_seconds = rows[i].early};
        times = 1;
        expect_result(i, ping(), rows[i].result, NULL);
        cr_expect_eq(load_le32(rpc_buffer(&request, 0) + BODY_TIMEOUT), rows[i].announced);
        cr_expect_eq(server.now - began, rows[i].waited * SECOND, "row %zu", i);
    }
}

Test(rpc, a_busy_target_is_asked_once_a_second_until_patience_ends)
{
    target_begin(TARGET_MDT, 1, 3 * SECOND);
    server.script = meet_fate;
    refusal = -EINPROGRESS;
    times = 100;
    FAILS(ping(), -EIO, "cannot use rig-MDT0000_UUID: it is busy");
    cr_assert(server.sent[RPC_PING] == 4 && server.sent[RPC_CONNECT] == 1);
    cr_assert_eq(server.now, 4 * SECOND);
    times = 0;
    MUST(rpc_call(&request, 0, &caller.error));
    cr_assert_not(request.import_failed);
    rpc_free(&request);
}

Test(rpc, an_eviction_after_a_success_is_followed_at_once_by_a_reconnect_to_that_node)
{
    for (enum target_kind kind = TARGET_MGS; kind < TARGET_KINDS; kind++) {
        target_begin(kind, 2, 300 * SECOND);
        MUST(ping());
        cr_assert_eq(load_le32(server_last(RPC_CONNECT, 0) + BODY_CONNECT_FLAGS), 0x20);
        cr_assert_str_eq((const char *)server_last(RPC_CONNECT, 2), server.ptlrpc.uuid);
        cr_assert(strstr(server.ptlrpc.uuid, "efalnetfs-") &&
                  load_le64(server_last(RPC_CONNECT, 3)) > 1);
        server.script = meet_fate;
        refusal = -ENOTCONN;
        for (int i = 0; i < 5; i++) {
            times = kind == TARGET_MGS ? 3 : 1; /* there, a connect is a success */
            MUST(ping());
            cr_assert_eq(rpc_nid(&request)->bytes[7], 1);
        }
        cr_assert_eq(server.now, 0);
        cr_assert_eq(load_le32(server_last(RPC_CONNECT, 0) + BODY_CONNECT_FLAGS), 0);
        server_pass(21 * SECOND);
        MUST(ping());
        cr_assert_eq(load_le32(server_last(RPC_CONNECT, 0) + BODY_CONNECT_FLAGS), 0x20);
        target_end();
    }
}

static void serve_elsewhere(struct answer *answer)
{
    static const unsigned seconds[] = {0,  0,  0,  1,  1,  3,  3,  6,  6,  10, 10, 15,
                                       15, 21, 21, 28, 28, 36, 36, 44, 44, 52, 52};
    size_t attempt = (server.sent[RPC_CONNECT] - 1) % ARRAY_LENGTH(seconds);

    cr_expect_eq(server.now, seconds[attempt] * SECOND, "attempt %zu", attempt);
    cr_expect_eq(rpc_nid(answer->rpc)->bytes[7], 1 + attempt % 2);
    answer_fail(answer, -ENODEV);
}

Test(rpc, each_round_of_failed_connects_adds_a_second_of_delay_up_to_8)
{
    target_begin(TARGET_OST, 2, 55 * SECOND);
    server.script = serve_elsewhere;
    FAILS(ping(), -EIO, "198.18.0.1@tcp: it does not serve this target");
    server_pass(100 * SECOND);
    cr_assert_eq(server.sent[RPC_CONNECT], 23);
    cr_assert(cds_list_empty(&server.ptlrpc.active));
}

static void lack_first_network(struct answer *answer)
{
    answer->send_failure = rpc_nid(answer->rpc)->bytes[7] == 1 ? -ENETUNREACH : refusal;
}

Test(rpc, a_missing_network_is_the_cause_only_if_there_is_no_other)
{
    static const struct {
        unsigned nodes;
        int second, result;
        const char *words;
    } rows[] = {{1, 0, -EIO, "198.18.0.1@tcp: "},
                {2, -ECONNREFUSED, -EIO, "198.18.0.2@tcp: "},
                {2, -ENETUNREACH, -EIO, "198.18.0.1@tcp: "},
                {2, -EADDRINUSE, -EADDRINUSE, "198.18.0.2@tcp: "}};

    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        for (nanos patience = SECOND; patience <= 2 * SECOND; patience += SECOND) {
            target_begin(TARGET_OST, rows[i].nodes, patience);
            server.script = lack_first_network;
            refusal = rows[i].second;
            expect_result(i, ping(), rows[i].result, rows[i].words);
            target_end();
        }
    }
}

Test(rpc, what_a_target_says_to_a_connect_decides_whether_it_is_tried_again)
{
    static const struct {
        enum rpc_type type;
        unsigned buffer, offset;
        int value, result;
        unsigned sent; /* in 4 s */
        const char *words;
    } rows[] = {
        {RPC_CONNECT, STATUS, -EAGAIN, -EIO, 4, "takes no client yet"},
        {RPC_CONNECT, STATUS, -EBUSY, -EIO, 4, "takes no client yet"},
        {RPC_CONNECT, STATUS, -EALREADY, -EIO, 4, "takes no client yet"},
        {RPC_CONNECT, STATUS, -EINVAL, -EIO, 4, "failed a connect"},
        {RPC_CONNECT, STATUS, -EPERM, -EACCES, 1, "refuses this node"},
        {RPC_CONNECT, STATUS, -EROFS, -EPROTO, 1, "this version"},
        {RPC_CONNECT, STATUS, -EPROTO, -EPROTO, 1, "this version"},
        {RPC_CONNECT, LENGTH_OF(1), 79, -EPROTO, 1, "malformed"},
        {RPC_CONNECT, LENGTH_OF(1), 80, 0, 1, NULL},
        {RPC_CONNECT, 1, 4, 0, -EPROTONOSUPPORT, 1, "lightweight"},
        {RPC_CONNECT, 1, 20, RPC_BULK_MAX - 1, -EPROTONOSUPPORT, 1, "1 MiB"},
        {RPC_STATFS, STATUS, -EAGAIN, -EIO, 4, "it is recovering"},
        {RPC_STATFS, LENGTH_OF(1), 0, 0, 1, NULL},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        target_begin(TARGET_OST, 1, 3 * SECOND);
        CHANGE({TARGET_OST, rows[i].type, rows[i].buffer, rows[i].offset, rows[i].value});
        expect_result(i, ping(), rows[i].result, rows[i].words);
        cr_expect_eq(server.sent[rows[i].type], rows[i].sent, "row %zu", i);
        target_end();
    }
    CHANGE({TARGET_OST, RPC_CONNECT, 0, BODY_HANDLE, 0},
           {TARGET_OST, RPC_CONNECT, 0, BODY_HANDLE + 4, 0});
    FAILS(ping(), -EPROTO, "malformed");
}

Test(rpc, crc32c_is_used_if_both_ends_want_it)
{
    for (unsigned i = 0; i < 4; i++) {
        target_begin(TARGET_OST, 1, SECOND);
        server.ptlrpc.prefers_adler = i & 1;
        CHANGE({TARGET_OST, RPC_CONNECT, 1, 52, CHECKSUM_ADLER | (i & 2 ? 0 : CHECKSUM_CRC32C)});
        MUST(ping());
        cr_expect_eq(target.has_crc32c, i == 0);
        target_end();
    }
}

Test(rpc, a_target_is_left_20_s_after_its_last_answer_and_pinged_while_it_thinks)
{
    target_begin(TARGET_OST, 1, 300 * SECOND);
    server.script = meet_fate;
    fate.delay = 25 * SECOND;
    times = 1;
    MUST(ping());
    cr_assert_eq(server.sent[RPC_PING], 2);
    server_pass(19 * SECOND);
    cr_assert_eq(server.sent[RPC_DISCONNECT], 0);
    server_pass(SECOND);
    cr_assert_eq(server.sent[RPC_DISCONNECT], 1);
    server_pass(100 * SECOND);
    cr_assert(server.sent[RPC_DISCONNECT] == 1 && cds_list_empty(&server.ptlrpc.active));
}

static void stay_silent(struct answer *answer)
{
    answer->is_lost = true;
}

static nanos time_to_fail(bool has_alternative)
{
    nanos began = server.now;

    RPC_INIT(&request, &target, RPC_PING, BODY_SIZE);
    request.has_alternative = has_alternative;
    cr_assert_eq(rpc_call(&request, 0, &caller.error), -EIO);
    return server.now - began;
}

Test(rpc, a_request_with_an_alternative_skips_a_silent_target_while_that_is_being_sought)
{
    target_begin(TARGET_OST, 1, 3 * SECOND);
    server.script = stay_silent;
    cr_assert_eq(time_to_fail(false), 4 * SECOND);
    cr_assert_eq(time_to_fail(true), 4 * SECOND);
    cr_assert_eq(time_to_fail(true), 0);
    cr_assert_eq(time_to_fail(false), 4 * SECOND);
    server_pass(19 * SECOND);
    cr_assert_eq(time_to_fail(true), 0);
    server_pass(40 * SECOND);
    cr_assert(cds_list_empty(&server.ptlrpc.active));
    cr_assert_eq(time_to_fail(true), 4 * SECOND);
}

static void answer_in_2_s(struct answer *answer)
{
    const struct rpc *rpc = answer->rpc;

    cr_expect(rpc->type != RPC_DISCONNECT || server.in_flight == 1);
    answer->delay = 2 * SECOND;
    if (rpc->bulk.length) {
        answer_replace(answer, rpc->bulk, (struct span){0});
        answer->bulk = (struct span){calloc(1, 1), 1};
        answer->is_bulk_lost = false;
        answer->is_bulk_late = true;
    }
}

Test(rpc, questions_do_not_queue_behind_reads_and_waiting_ones_turn_uses_no_patience)
{
    static struct rpc rpcs[65];
    static uint8_t byte;

    target_begin(TARGET_OST, 1, SECOND);
    MUST(ping());
    server.script = answer_in_2_s;
    for (size_t i = 0; i < ARRAY_LENGTH(rpcs); i++) {
        RPC_INIT(&rpcs[i], &target,
                 i < 32   ? RPC_READ
                 : i < 64 ? RPC_PING
                          : RPC_DISCONNECT,
                 BODY_SIZE);
        rpcs[i].bulk = (struct span){&byte, i < 32};
        rpc_start(&rpcs[i]);
    }
    cr_assert(server.sent[RPC_READ] == 8 && server.in_flight == 16);
    for (size_t i = 0; i < ARRAY_LENGTH(rpcs); i++) {
        MUST(rpc_wait(&rpcs[i], 0, &caller.error));
        cr_assert_eq(rpcs[i].bulk_length, i < 32);
        rpc_free(&rpcs[i]);
    }
}

static bool always(void)
{
    return true;
}

Test(rpc, an_interrupt_spares_the_first_second_and_a_disconnect)
{
    target_begin(TARGET_OST, 1, 5 * SECOND);
    server.ptlrpc.is_interrupted = always;
    MUST(ping());
    server.script = stay_silent;
    FAILS(ping(), -EINTR, "interrupted");
    cr_assert_str_eq(caller.error.text, "interrupted");
    cr_assert_eq(server.now, SECOND);
    RPC_INIT(&request, &target, RPC_DISCONNECT, BODY_SIZE);
    MUST(rpc_call(&request, 0, &caller.error));
    cr_assert(server.now == 11 * SECOND && server.sent[RPC_DISCONNECT] == 1);
}

static struct rpc waiting[10];
static unsigned wakes[ARRAY_LENGTH(waiting)];

FAKE(pthread_cond_signal);

int fake_pthread_cond_signal(pthread_cond_t *condition)
{
    for (size_t i = 0; i < ARRAY_LENGTH(waiting); i++)
        wakes[i] += condition == &waiting[i].done;
    return real_pthread_cond_signal(condition);
}

/* Eight leave and get no answer, and two stay queued. */
static void start_waiting(void)
{
    target_begin(TARGET_OST, 1, 300 * SECOND);
    MUST(ping());
    server.script = stay_silent;
    for (size_t i = 0; i < ARRAY_LENGTH(waiting); i++) {
        RPC_INIT(&waiting[i], &target, RPC_PING, BODY_SIZE);
        rpc_start(&waiting[i]);
    }
}

static void finish_waiting(void)
{
    server.script = NULL;
    for (size_t i = 0; i < ARRAY_LENGTH(waiting); i++) {
        MUST(rpc_wait(&waiting[i], 0, &caller.error));
        rpc_free(&waiting[i]);
    }
}

Test(rpc, those_who_wait_are_woken_at_the_end_and_each_second_if_they_can_be_interrupted)
{
    start_waiting();
    server_pass(3 * SECOND);
    server.ptlrpc.is_interrupted = always;
    for (int i = 0; i < 5; i++) {
        server_pass(SECOND);
        ptlrpc_run(&server.ptlrpc, server.now + SECOND - 1);
    }
    server.ptlrpc.is_interrupted = NULL;
    finish_waiting();
    for (size_t i = 0; i < ARRAY_LENGTH(waiting); i++)
        cr_expect_eq(wakes[i], 5 + 1);
}

Test(rpc, a_new_connection_repeats_requests_in_their_order)
{
    start_waiting();
    ptlrpc_take_reply(&waiting[0], 0, (struct span){waiting[0].room, 8}); /* half overwritten */
    ptlrpc_take_failure(&waiting[3], -ECONNRESET);
    server.script = NULL;
    while (!waiting[0].xid)
        server.ptlrpc.driver->wait(&server.ptlrpc, NULL);
    for (size_t i = 1; i < 8; i++)
        cr_expect_gt(waiting[i].xid, waiting[i - 1].xid);
    finish_waiting();
}

Test(rpc, a_message_may_have_more_buffers_than_we_read)
{
    uint32_t lengths[MESSAGE_BUFFERS + 1] = {BODY_SIZE, [MESSAGE_BUFFERS - 1] = 3, 5};
    uint8_t room[512];
    struct message message;

    target_begin(TARGET_OST, 1, SECOND);
    message_create(&message, (struct span){room, sizeof room}, lengths, ARRAY_LENGTH(lengths));
    cr_assert_eq(message.length, 104 + BODY_SIZE + 16);
    cr_assert(message_parse(&message, (struct span){room, message.length - 3}));
    cr_assert(message.length == 104 + BODY_SIZE + 13 && message.buffers[15].length == 3);
    cr_assert_not(message_parse(&message, (struct span){room, message.length - 1}));
}

Test(rpc, a_list_of_nodes_takes_32)
{
    struct nid_list list = {0};

    target_begin(TARGET_OST, TARGET_NIDS, SECOND);
    for (unsigned i = 0; i < 2 * TARGET_NIDS; i++)
        nid_list_add(&list, &target.nodes.nids[i / 2]);
    nid_list_add(&list, &(struct efalnet_nid){0});
    cr_assert_arr_eq(&list, &target.nodes, sizeof list);
}
