/* Bringing a released file back from its archive, which the MDT's coordinator has a copytool do. */
#include "lustre/client.h"
#include "lustre/layout.h"

/* hsm_request, hsm_user_item and hsm_current_action */
enum {
    REQUEST_ACTION = 0,
    REQUEST_FLAGS = 8,
    REQUEST_COUNT = 16,
    REQUEST_SIZE = 24
};
enum {
    ITEM_LENGTH = 24,
    ITEM_SIZE = 32
};
enum {
    CURRENT_STATE = 0,
    CURRENT_SIZE = 24
};
#define ACTION_RESTORE 11U
#define REQUEST_IS_AWAITED 0x4U
#define STATE_RUNNING 2U

#define RELEASED(caller, format, ...) \
    FAIL(&(caller)->error, -ENODATA, "it is released to an archive, and " format, __VA_ARGS__)

static int request_restore(struct caller *caller, struct import *mdt, const struct inode *inode)
{
    struct rpc rpc;

    RPC_INIT(&rpc, mdt, RPC_HSM_REQUEST, BODY_SIZE, MDT_BODY_SIZE, REQUEST_SIZE, ITEM_SIZE, 0);
    mdt_fill_body(rpc_buffer(&rpc, 1), caller, (struct fid){0}, 0,
                  caller_group(caller, inode, R_OK));
    store_le32(rpc_buffer(&rpc, 2) + REQUEST_ACTION, ACTION_RESTORE);
    store_le64(rpc_buffer(&rpc, 2) + REQUEST_FLAGS, REQUEST_IS_AWAITED);
    store_le32(rpc_buffer(&rpc, 2) + REQUEST_COUNT, 1);
    store_fid(rpc_buffer(&rpc, 3), inode->fid);
    store_le64(rpc_buffer(&rpc, 3) + ITEM_LENGTH, UINT64_MAX);
    rpc.takes_eagain = true;
    int status = rpc_call(&rpc, 0, &caller->error);

    rpc_free(&rpc);
    if (status >= 0 || rpc.import_failed)
        return MIN(status, 0);
    if (status == -ENOENT)
        return FAIL(&caller->error, -ESTALE, "it has been removed");
    if (status == -EAGAIN)
        return RELEASED(caller, "%s runs no HSM coordinator to restore it", mdt->uuid);
    if (status == -ENODATA)
        return RELEASED(caller, "%s lets no reader wait; its restore has begun", mdt->uuid);
    return RELEASED(caller, "%s refuses to restore it: %s", mdt->uuid, strerror(-status));
}

/* Whether a copytool is at work on the file, as opposed to the request still being queued. */
static bool is_being_copied(struct caller *caller, struct import *mdt, struct fid fid)
{
    struct rpc rpc;

    RPC_INIT(&rpc, mdt, RPC_HSM_ACTION, BODY_SIZE, MDT_BODY_SIZE, 0);
    mdt_fill_body(rpc_buffer(&rpc, 1), caller, fid, VALID_ID, NO_GROUP);
    bool is_running = rpc_call(&rpc, 0, &caller->error) == 0 &&
                      rpc.reply.buffers[2].length >= CURRENT_SIZE &&
                      load_le32(rpc.reply.buffers[2].bytes + CURRENT_STATE) == STATE_RUNNING;

    rpc_free(&rpc);
    return is_running;
}

/* The MDT reads the layout before the state, so one reply without either proves no failure. */
static int await_restore(struct caller *caller, struct import *mdt, struct inode *inode)
{
    nanos patience = mdt->ptlrpc->patience;
    nanos deadline = ptlrpc_now(mdt->ptlrpc) + patience;

    for (int idle = 0; idle < 2; idle = inode->is_restoring ? 0 : idle + 1) {
        nanos now = ptlrpc_now(mdt->ptlrpc);
        bool is_overdue = now >= deadline && !is_being_copied(caller, mdt, inode->fid);
        int status = mdt_getattr_after(caller, inode->fid, SECOND, inode);

        if (status || !inode_is_released(inode))
            return status;
        if (is_overdue && inode->is_restoring)
            return RELEASED(caller, "no copytool has begun to restore it in %u s",
                            (unsigned)(patience / SECOND));
        if (now >= deadline)
            deadline = now + patience;
    }
    return RELEASED(caller, "its restore has failed; see the copytool's log and %s's", mdt->uuid);
}

bool inode_is_released(const struct inode *inode)
{
    return S_ISREG(inode->mode) && layout_state(inode->layout) == LAYOUT_RELEASED;
}

int lustre_restore(struct caller *caller, struct inode *inode)
{
    struct import *mdt;

    if (!inode_is_released(inode) || !inode->size)
        return 0;
    int status = lustre_mdt_of(caller, inode->fid, &mdt);

    if (!status)
        status = request_restore(caller, mdt, inode);
    if (!status)
        status = await_restore(caller, mdt, inode);
    return status ? status : lustre_complete(caller, inode);
}
