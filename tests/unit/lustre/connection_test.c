/* Time-outs, evictions and failover, on a scripted server. */
#include "fixture.h"

#include "lustre/client.h"

TestSuite(connection, .init = connect_plainly, .fini = disconnect, .timeout = 30);

static unsigned times; /* for which a script is still to act */
static int status;

static uint32_t sent_field(const struct answer *answer, enum body_field field)
{
    return load_le32(rpc_buffer(answer->rpc, 0) + field);
}

static void lose_a_read(struct answer *answer)
{
    static uint32_t connection;
    static uint64_t xid;

    if (answer->rpc->type != RPC_READ)
        return;
    answer->is_lost = !xid;
    cr_assert(answer->rpc->xid > xid && answer->rpc->xid % 128 == 0);
    cr_assert_gt(sent_field(answer, BODY_CONNECTION), connection);
    xid = answer->rpc->xid;
    connection = sent_field(answer, BODY_CONNECTION);
}

Test(connection, a_lost_request_is_repeated_on_a_new_connection)
{
    server.script = lose_a_read;
    cr_assert_eq(read_checked(find("tour/plain")), FILE_SIZE);
    cr_assert_eq(server.sent[RPC_READ], 2);
    cr_assert(server.now >= 30 * SECOND && server.now <= 40 * SECOND);
}

static void lose_bulk(struct answer *answer)
{
    if (answer->rpc->type == RPC_READ) {
        answer->is_bulk_lost = server.sent[RPC_READ] == 1;
        answer->is_bulk_late = true;
    }
}

Test(connection, a_reply_waits_for_its_bulk)
{
    server.script = lose_bulk;
    cr_assert_eq(read_checked(find("tour/plain")), FILE_SIZE);
    cr_assert_eq(server.sent[RPC_READ], 2);
}

static void be_slow(struct answer *answer)
{
    if (answer->rpc->type == RPC_READ) {
        answer->early_seconds = UINT32_MAX;
        answer->delay = times * SECOND;
    }
}

Test(connection, an_early_reply_buys_time_but_not_for_ever)
{
    server.script = be_slow;
    times = 200;
    cr_assert_eq(read_checked(find("tour/plain")), FILE_SIZE);
    cr_assert_eq(server.sent[RPC_READ], 1);
    times = 100000;
    FAILS(read_checked(find("tour/plain")), -EIO, "does not answer");
    cr_assert_lt(server.now, 900 * SECOND);
}

static void fail_reads(struct answer *answer)
{
    if (answer->rpc->type == RPC_READ && times && times--)
        answer_fail(answer, status);
}

Test(connection, reads_go_on_after_an_eviction_or_a_busy_reply)
{
    server.script = fail_reads;
    for (const int *each = (const int[]){-ENOTCONN, -ENODEV, -EINPROGRESS, -EAGAIN, 0}; *each;
         each++) {
        status = *each;
        times = 3;
        cr_assert_eq(read_checked(find("tour/striped")), FILE_SIZE, "%d", status);
        cr_assert_eq(times, 0);
    }
}

Test(connection, endless_evictions_end_in_an_error_and_not_in_a_storm)
{
    server.script = fail_reads;
    status = -ENOTCONN;
    times = 1000;
    FAILS(read_checked(find("tour/plain")), -EIO, "evicted");
    cr_assert_lt(server.sent[RPC_READ], 100);
}

static void recover(struct answer *answer)
{
    if (answer->rpc->import->kind != TARGET_OST || server.now >= 100 * SECOND)
        return;
    cr_assert(answer->rpc->type == RPC_CONNECT || answer->rpc->type == RPC_STATFS);
    if (answer->rpc->type == RPC_STATFS)
        answer_fail(answer, -EAGAIN);
}

Test(connection, a_recovering_target_gets_only_statfs)
{
    server.script = recover;
    cr_assert_eq(read_checked(find("tour/plain")), FILE_SIZE);
    cr_assert_geq(server.now, 100 * SECOND);
}

static void silence_osts(struct answer *answer)
{
    answer->is_lost = answer->rpc->import->kind == TARGET_OST;
}

Test(connection, an_unreachable_ost_is_named)
{
    server.script = silence_osts;
    FAILS(read_checked(find("tour/striped")), -EIO, "it does not answer");
    cr_assert_not_null(strstr(caller.error.text, "rig-OST000"));
    cr_assert(server.now >= 300 * SECOND && server.now <= 320 * SECOND);
}

static void silence_first_ost(struct answer *answer)
{
    answer->is_lost = strcmp(answer->rpc->import->uuid, "rig-OST0000_UUID") == 0;
}

static void silence_second_ost(struct answer *answer)
{
    answer->is_lost = strcmp(answer->rpc->import->uuid, "rig-OST0001_UUID") == 0;
}

Test(connection, another_mirror_stands_in)
{
    struct inode *inode = find("tour/mirrored");

    server.script = silence_first_ost;
    cr_assert_eq(read_checked(inode), FILE_SIZE);
    nanos first = server.now;

    cr_assert(first > 0 && first < 20 * SECOND);
    cr_assert_eq(read_checked(find("tour/mirrored")), FILE_SIZE);
    cr_assert_eq(server.now, first);
    server.script = NULL;
    server_pass(15 * SECOND);
    server.script = silence_second_ost;
    cr_assert_eq(read_checked(find("tour/mirrored")), FILE_SIZE);
}

/* The last byte of a node's address says what is wrong with it. */
static void fail_nodes(struct answer *answer)
{
    uint8_t host = rpc_nid(answer->rpc)->bytes[7];

    answer->is_lost = host == 7;
    answer->send_failure = host == 8 ? -ENETUNREACH : 0;
    if (host == 9)
        answer_fail(answer, -ENODEV);
}

Test(connection, each_node_is_tried_in_turn)
{
    disconnect();
    MUST(server_connect(&caller, "198.18.0.7@tcp,198.18.0.8@tcp:198.18.0.9@tcp:" RECORDED_ADDRESS,
                        fail_nodes));
    cr_assert_eq(server.sent[RPC_CONNECT], 5);
    disconnect();
    FAILS(server_connect(&caller, "198.18.0.7@tcp:/rig", fail_nodes), -EIO, "MGS: 198.18.0.7@tcp");
    cr_assert_lt(server.now, 15 * SECOND);
}

static void refuse_connects(struct answer *answer)
{
    if (status == -EPERM)
        answer->send_failure = status;
    else if (is(answer, TARGET_MDT, RPC_CONNECT) && status)
        answer_fail(answer, status);
    else if (is(answer, TARGET_MDT, RPC_CONNECT))
        reply_buffer(answer, 1)[0] &= (uint8_t)~0x10; /* server-side locks */
}

Test(connection, a_refusal_fails_at_once)
{
    static const struct {
        int status, result;
        const char *words;
    } cases[] = {{-EACCES, -EACCES, "Kerberos"},
                 {-EPERM, -EPERM, "lustre_group"},
                 {0, -EPROTONOSUPPORT, "server-side locks"}};

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        disconnect();
        status = cases[i].status;
        FAILS(server_connect(&caller, RECORDED_ADDRESS, refuse_connects), cases[i].result,
              cases[i].words);
        cr_assert_leq(server.now, SECOND);
    }
}

Test(connection, an_idle_target_is_left_unless_it_holds_an_open_file)
{
    struct open_handle handle;

    MUST(lustre_open(&caller, find("tour/plain"), R_OK, &handle));
    cr_assert_eq(read_checked(find("tour/plain")), FILE_SIZE);
    unsigned disconnects = server.sent[RPC_DISCONNECT];

    server_pass(110 * SECOND);
    cr_assert_eq(server.sent[RPC_DISCONNECT], disconnects + 1);
    cr_assert_eq(server.sent[RPC_PING], 5);
    lustre_close(&caller, &handle);
    server_pass(30 * SECOND);
    cr_assert_eq(server.sent[RPC_DISCONNECT], disconnects + 2);
    cr_assert_eq(read_checked(find("tour/plain")), FILE_SIZE);
}

Test(connection, a_stop_ends_requests_soon)
{
    struct inode *inode = find("tour/plain");

    server.script = silence_osts;
    ptlrpc_stop_after(&server.ptlrpc, 2 * SECOND);
    FAILS(read_checked(inode), -EINTR, "interrupted");
    cr_assert_eq(server.now, 2 * SECOND);
}

static bool is_late(void)
{
    return server.now >= 3 * SECOND;
}

static void delay_reads(struct answer *answer)
{
    answer->delay = answer->rpc->type == RPC_READ ? 20 * SECOND : 0;
}

Test(connection, an_interrupt_ends_a_wait_but_leaves_no_bulk_behind)
{
    struct inode *inode = find("tour/plain");

    lustre_allow_interrupts(caller.fs, is_late);
    server.script = silence_osts;
    FAILS(read_checked(inode), -EINTR, "interrupted");
    cr_assert_eq(server.now, 3 * SECOND);
    lustre_allow_interrupts(caller.fs, NULL);
    server.script = delay_reads;
    MUST(lustre_stat(&caller, inode));
    lustre_allow_interrupts(caller.fs, is_late);
    cr_assert_eq(read_checked(inode), FILE_SIZE);
}

static void lose_a_connect(struct answer *answer)
{
    static uint64_t cookie;

    if (!is(answer, TARGET_MGS, RPC_CONNECT))
        return;
    answer->is_lost = !cookie;
    cr_assert(!cookie || load_le64(rpc_buffer(answer->rpc, 3)) == cookie);
    cookie = load_le64(rpc_buffer(answer->rpc, 3));
}

Test(connection, the_mgs_gets_the_same_cookie_after_a_lost_reply)
{
    disconnect();
    MUST(server_connect(&caller, "198.18.0.7@tcp:" RECORDED_ADDRESS, lose_a_connect));
}

static void count_in_flight(struct answer *answer)
{
    times = MAX(times, answer->rpc->import->in_flight + 1);
}

Test(connection, a_target_has_eight_requests_in_flight)
{
    struct import *mdt;
    struct rpc pings[20];

    MUST(lustre_import(&caller, TARGET_MDT, 0, &mdt));
    server.script = count_in_flight;
    server.is_full = true;
    for (size_t i = 0; i < ARRAY_LENGTH(pings); i++) {
        RPC_INIT(&pings[i], mdt, RPC_PING, BODY_SIZE);
        rpc_start(&pings[i]);
    }
    server.is_full = false;
    for (size_t i = 0; i < ARRAY_LENGTH(pings); i++) {
        MUST(rpc_wait(&pings[i], 0, &caller.error));
        rpc_free(&pings[i]);
    }
    cr_assert_eq(times, 8);
}
