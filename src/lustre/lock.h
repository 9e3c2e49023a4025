/* Requests for locks. Each asks the server to drop the lock at the first conflict, without us. */
#pragma once

#include "lustre/client.h"

/* ldlm_request and ldlm_reply */
enum {
    LOCK_FLAGS = 0,
    LOCK_COUNT = 4,
    LOCK_TYPE = 8,
    LOCK_RESOURCE = 16,
    LOCK_MODE = 48,
    LOCK_BITS = 56,
    LOCK_EXTENT_END = 64,
    LOCK_HANDLE = 88,
    LOCK_REQUEST_SIZE = 104,
    LOCK_DISPOSITION = 96,
    LOCK_RESULT = 104,
    LOCK_REPLY_SIZE = 112,
};

enum lock_kind {
    LOCK_FOR_OPEN,
    LOCK_ON_MDT_DATA, /* a glimpse, which is granted only if no writer holds the data */
    LOCK_ON_OBJECT,   /* all of it; -EAGAIN if a writer holds any */
};

/* Prepares a request. For LOCK_FOR_OPEN, the caller then fills the record in buffer 3. */
void lock_request(struct rpc *rpc, struct import *target, enum lock_kind kind, struct fid resource);

/* For a request that has ended. The handle of the lock that it got, or 0. */
uint64_t lock_granted(const struct rpc *rpc);

/* Prepares a request, whose status is 0 if the lock still stood. */
void lock_cancel_request(struct rpc *rpc, struct import *target, uint64_t handle);
