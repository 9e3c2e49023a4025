/* Released files. In the recording, the restore of one stays queued. */
#include "fixture.h"

#include "lustre/client.h"

TestSuite(restore, .init = connect_plainly, .fini = disconnect, .timeout = 30);

static struct {
    int refusal;
    nanos done_at, failed_at;
    bool is_running;
    uint8_t body[MDT_BODY_SIZE];
    struct inode plain;
} copytool;

static void run_copytool(struct answer *answer)
{
    if (answer->rpc->type == RPC_HSM_REQUEST && copytool.refusal)
        answer_fail(answer, copytool.refusal);
    if (answer->rpc->type == RPC_HSM_ACTION && copytool.is_running)
        store_le32(reply_buffer(answer, 2), 2);
    if (!is(answer, TARGET_MDT, RPC_GETATTR))
        return;
    if (copytool.failed_at && server.now >= copytool.failed_at)
        store_le64(reply_buffer(answer, 1) + MDT_STATE, 0);
    if (copytool.done_at && server.now >= copytool.done_at) {
        memcpy(copytool.body, reply_buffer(answer, 1), MDT_BODY_SIZE);
        store_le64(copytool.body + MDT_VALID, VALID_ID | VALID_LAYOUT);
        store_le32(copytool.body + MDT_LAYOUT_SIZE, (uint32_t)copytool.plain.layout.length);
        answer_replace(answer, (struct span){copytool.body, MDT_BODY_SIZE}, copytool.plain.layout);
    }
}

static ssize_t read_released(void)
{
    server.script = run_copytool;
    return read_checked(find("released"));
}

Test(restore, a_read_waits_for_as_long_as_a_copytool_works)
{
    MUST(inode_copy(&copytool.plain, find("tour/plain"), &caller.error));
    copytool.is_running = true;
    copytool.done_at = 1000 * SECOND;
    cr_assert_eq(read_released(), FILE_SIZE, "%s", caller.error.text);
    cr_assert(server.sent[RPC_HSM_REQUEST] == 1 && server.now <= 1001 * SECOND);
    cr_assert_lt(server.sent[RPC_GETATTR], 1010);
    inode_free(&copytool.plain);
}

Test(restore, examining_a_file_leaves_it_released)
{
    struct inode *inode = find("released");

    MUST(lustre_stat(&caller, inode));
    cr_assert_eq(lustre_read(&caller, inode, FILE_SIZE, (struct span){copytool.body, 1}), 0);
    cr_assert(inode->size == FILE_SIZE && server.sent[RPC_HSM_REQUEST] == 0);
}

Test(restore, a_copytool_is_asked_after_once_in_each_patience)
{
    copytool.is_running = true;
    copytool.failed_at = 1000 * SECOND;
    FAILS(read_released(), -ENODATA, "its restore has failed");
    cr_assert_eq(server.sent[RPC_HSM_ACTION], 3);
    cr_assert_eq(server.now, 1001 * SECOND, "it takes two replies without a restore");
}

Test(restore, only_a_whole_reply_shows_a_copytool_at_work)
{
    const struct change spoilers[] = {{TARGET_MDT, RPC_HSM_ACTION, STATUS, -EPERM},
                                      {TARGET_MDT, RPC_HSM_ACTION, LENGTH_OF(2), 23}};

    for (size_t i = 0; i < ARRAY_LENGTH(spoilers); i++) {
        nanos began = server.now;

        CHANGE({TARGET_MDT, RPC_HSM_ACTION, 2, 0, 2}, spoilers[i]);
        FAILS(read_checked(find("released")), -ENODATA, "no copytool has begun");
        cr_assert_eq(server.now - began, 301 * SECOND);
    }
}

Test(restore, it_ends_when_the_file_or_the_wait_does)
{
    struct inode *inode = find("released");

    CHANGE({TARGET_MDT, RPC_HSM_REQUEST, STATUS, -ENOENT});
    FAILS(lustre_restore(&caller, inode), -ESTALE, "removed");
    CHANGE({TARGET_MDT, RPC_GETATTR, STATUS, -ENOENT});
    FAILS(lustre_restore(&caller, inode), -ESTALE, "removed");
    cr_assert_eq(server.now, SECOND);
    ptlrpc_stop_after(&server.ptlrpc, 0);
    FAILS(lustre_restore(&caller, inode), -EINTR, "interrupted");
    inode->size = 0;
    cr_assert_eq(lustre_restore(&caller, inode), 0);
}

Test(restore, each_failure_is_named)
{
    FAILS(read_released(), -ENODATA, "no copytool has begun to restore it in 300 s");
    copytool.failed_at = server.now + 5 * SECOND;
    FAILS(read_released(), -ENODATA, "its restore has failed");
    copytool.refusal = -EAGAIN;
    FAILS(read_released(), -ENODATA, "no HSM coordinator");
    copytool.refusal = -ENODATA;
    FAILS(read_released(), -ENODATA, "lets no reader wait");
    copytool.refusal = -EPERM;
    FAILS(read_released(), -ENODATA, "refuses to restore it: Operation not permitted");
    cr_assert_lt(server.now, 310 * SECOND);
}
