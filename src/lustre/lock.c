#include "lustre/lock.h"

/* A lock that we cannot cancel is in nobody's way. */
#define CANCEL_PATIENCE (5 * SECOND)

enum {
    FLAG_SPECULATIVE = 0x10,
    FLAG_HAS_INTENT = 0x1000,
    FLAG_CANCEL_ON_BLOCK = 0x800000,
};
enum {
    TYPE_EXTENT = 11,
    TYPE_INODE_BITS = 13
};
enum {
    MODE_PROTECTED_READ = 4,
    MODE_CONCURRENT_READ = 16,
    BIT_LOOKUP = 0x1,
    BIT_DATA = 0x40
};
enum {
    INTENT_OPEN = 0x1,
    INTENT_GLIMPSE = 0x4000
};

void lock_request(struct rpc *rpc, struct import *target, enum lock_kind kind, struct fid resource)
{
    bool is_open = kind == LOCK_FOR_OPEN, is_extent = kind == LOCK_ON_OBJECT;

    if (is_open)
        RPC_INIT(rpc, target, RPC_ENQUEUE, BODY_SIZE, LOCK_REQUEST_SIZE, 8, RECORD_SIZE, 0, 0, 1, 0,
                 0, 0, 0, 0);
    else if (is_extent)
        RPC_INIT(rpc, target, RPC_ENQUEUE, BODY_SIZE, LOCK_REQUEST_SIZE);
    else
        RPC_INIT(rpc, target, RPC_ENQUEUE, BODY_SIZE, LOCK_REQUEST_SIZE, 8, RECORD_SIZE);
    uint8_t *lock = rpc_buffer(rpc, 1);

    store_le32(lock + LOCK_FLAGS,
               FLAG_CANCEL_ON_BLOCK | (is_extent ? FLAG_SPECULATIVE : FLAG_HAS_INTENT));
    store_le32(lock + LOCK_TYPE, is_extent ? TYPE_EXTENT : TYPE_INODE_BITS);
    store_fid(lock + LOCK_RESOURCE, resource);
    store_le32(lock + LOCK_MODE, is_open ? MODE_CONCURRENT_READ : MODE_PROTECTED_READ);
    store_le64(lock + LOCK_HANDLE, ++target->lock_cookie);
    if (is_extent) {
        store_le64(lock + LOCK_EXTENT_END, UINT64_MAX);
        rpc->takes_eagain = true;
    } else {
        store_le64(lock + LOCK_BITS, is_open ? BIT_LOOKUP : BIT_DATA);
        store_le64(rpc_buffer(rpc, 2), is_open ? INTENT_OPEN : INTENT_GLIMPSE);
    }
}

uint64_t lock_granted(const struct rpc *rpc)
{
    const struct span reply = rpc->reply.buffers[1];

    return !rpc->status && reply.length >= LOCK_REPLY_SIZE ? load_le64(reply.bytes + LOCK_HANDLE)
                                                           : 0;
}

void lock_cancel_request(struct rpc *rpc, struct import *target, uint64_t handle)
{
    RPC_INIT(rpc, target, RPC_CANCEL, BODY_SIZE, LOCK_REQUEST_SIZE);
    store_le32(rpc_buffer(rpc, 1) + LOCK_COUNT, 1);
    store_le64(rpc_buffer(rpc, 1) + LOCK_HANDLE, handle);
    rpc->patience = MIN(rpc->patience, CANCEL_PATIENCE);
}
