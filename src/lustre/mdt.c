/* Requests to an MDT about one inode. */
#include "lustre/layout.h"
#include "lustre/lock.h"

#include <isa-l/crc.h>

#define CAPABILITIES_TO_READ_ALL 0x6U /* CAP_DAC_OVERRIDE and CAP_DAC_READ_SEARCH */
#define INODE_ENCRYPTED 0x800000U
#define LAYOUT_SIZE_GUESS 4096U /* the MDT enlarges its reply if need be */
#define VALID_FOR_GETATTR \
    (VALID_ID | VALID_LAYOUT | VALID_DIRECTORY_LAYOUT | VALID_STRIPES | VALID_ACL)

#define STATE_RESTORING 0x1U

enum {
    DISPOSITION_NOT_FOUND = 0x4,
    DISPOSITION_OPENED = 0x20
};

/* mdt_rec_create and mdt_rec_setattr */
enum {
    RECORD_OPCODE = 0,
    RECORD_CAPABILITIES = 4,
    RECORD_FSUID = 8,
    RECORD_FSGID = 16,
    RECORD_GROUP = 24,
    RECORD_OTHER_GROUP = 32,
    RECORD_FID = 40,
    RECORD_CHILD_FID = 56,
    RECORD_MODE = 112,
    RECORD_FLAGS = 120,
};

enum {
    REINT_SETATTR = 1,
    REINT_OPEN = 6,
    OPEN_READ = 0x1,
    OPEN_EXECUTE = 0x4,
    OPEN_BY_FID = 0x800000
};
#define IOEPOCH_SIZE 24U

/* An ACL as an extended attribute */
enum {
    ACL_HEADER_SIZE = 4,
    ACL_RIGHTS = 2,
    ACL_ID = 4,
    ACL_ENTRY_SIZE = 8
};
enum {
    ACL_OWNING_GROUP = 0x4,
    ACL_NAMED_GROUP = 0x8
};

/* obd_statfs */
enum {
    SPACE_BLOCKS = 8,
    SPACE_FREE = 16,
    SPACE_AVAILABLE = 24,
    SPACE_FILES = 32,
    SPACE_FREE_FILES = 40,
    SPACE_NAME_MAX = 92,
    SPACE_SIZE = 144,
};

/*
 * Identity
 */

static uint32_t capabilities(const struct caller *caller)
{
    return caller->uid == 0 ? CAPABILITIES_TO_READ_ALL : 0;
}

static uint32_t group_if_member(const struct caller *caller, uint32_t group)
{
    for (size_t i = 0; i < caller->group_count; i++)
        if (caller->groups[i] == group)
            return group;
    return NO_GROUP;
}

/* Any of the caller's groups in an ACL may grant a right. If none does, one of them denies it. */
uint32_t caller_group(const struct caller *caller, const struct inode *inode, int right)
{
    uint32_t denying = group_if_member(caller, inode->gid);

    for (size_t at = ACL_HEADER_SIZE; at + ACL_ENTRY_SIZE <= inode->acl.length;
         at += ACL_ENTRY_SIZE) {
        const uint8_t *entry = inode->acl.bytes + at;
        uint16_t tag = load_le16(entry);
        uint32_t group = group_if_member(
            caller, tag == ACL_OWNING_GROUP ? inode->gid : load_le32(entry + ACL_ID));

        if ((tag != ACL_OWNING_GROUP && tag != ACL_NAMED_GROUP) || group == NO_GROUP)
            continue;
        if (load_le16(entry + ACL_RIGHTS) & right)
            return group;
        denying = group;
    }
    return denying;
}

void mdt_fill_body(uint8_t *body, const struct caller *caller, struct fid fid, uint64_t valid,
                   uint32_t group)
{
    store_fid(body + MDT_FID, fid);
    store_le64(body + MDT_VALID, valid);
    store_le32(body + MDT_UID, caller->uid);
    store_le32(body + MDT_FSUID, caller->uid);
    store_le32(body + MDT_GID, caller->gid);
    store_le32(body + MDT_FSGID, caller->gid);
    store_le32(body + MDT_CAPABILITIES, capabilities(caller));
    store_le32(body + MDT_GROUP, group);
}

static void fill_record(uint8_t *record, const struct caller *caller, uint32_t opcode,
                        struct fid fid, uint32_t group)
{
    store_le32(record + RECORD_OPCODE, opcode);
    store_le32(record + RECORD_CAPABILITIES, capabilities(caller));
    store_le32(record + RECORD_FSUID, caller->uid);
    store_le32(record + RECORD_FSGID, caller->gid);
    store_le32(record + RECORD_GROUP, group);
    store_le32(record + RECORD_OTHER_GROUP, NO_GROUP);
    store_fid(record + RECORD_FID, fid);
}

/*
 * Attributes
 */

static int decode_inode(const struct rpc *rpc, struct inode *inode, struct error *error)
{
    const struct span *buffers = rpc->reply.buffers;
    const uint8_t *body = buffers[1].bytes;
    uint64_t valid = load_le64(body + MDT_VALID);
    struct inode seen = {
        .fid = load_fid(body + MDT_FID),
        .mode = load_le32(body + MDT_MODE),
        .uid = load_le32(body + MDT_UID),
        .gid = load_le32(body + MDT_GID),
        .links = load_le32(body + MDT_LINKS),
        .device = load_le32(body + MDT_DEVICE),
        .atime = (int64_t)load_le64(body + MDT_ATIME),
        .mtime = (int64_t)load_le64(body + MDT_MTIME),
        .ctime = (int64_t)load_le64(body + MDT_CTIME),
        .block_size = rpc->import->block_size,
        .has_size = valid & VALID_SIZE,
        .is_restoring = valid & VALID_STATE && load_le64(body + MDT_STATE) & STATE_RESTORING,
        .size = valid & VALID_SIZE ? load_le64(body + MDT_SIZE) : 0,
        .blocks = valid & VALID_SIZE ? load_le64(body + MDT_BLOCKS) : 0,
    };

    if (valid & (S_ISDIR(seen.mode) ? VALID_STRIPES : VALID_LAYOUT))
        seen.layout = (struct span){buffers[2].bytes, load_le32(body + MDT_LAYOUT_SIZE)};
    if (valid & VALID_ACL)
        seen.acl = (struct span){buffers[3].bytes, load_le32(body + MDT_ACL_SIZE)};
    if (seen.layout.length > buffers[2].length || seen.acl.length > buffers[3].length ||
        seen.size > INT64_MAX || !(seen.mode & S_IFMT) || !(seen.has_size || seen.layout.length))
        return RPC_MALFORMED(rpc, error, "inode");
    if (valid & VALID_FLAGS && load_le32(body + MDT_FLAGS) & INODE_ENCRYPTED)
        return FAIL(error, -ENOKEY, "it is encrypted, which efalnetfs does not support");
    enum layout_state state = layout_state(seen.layout);

    if (state == LAYOUT_FOREIGN) {
        seen.has_size = true;
    } else if (seen.layout.length && S_ISDIR(seen.mode)) {
        seen.has_size = false; /* if it is a stripe, its size is a part of the whole */
    } else if (seen.layout.length && state == LAYOUT_WRITABLE) {
        /* The MDT goes on vouching for the size of a file that has lost its mirrors and grown. */
        seen.has_size = false;
        seen.size = seen.blocks = 0;
    }
    seen.size_is_mdts = seen.has_size;
    /* A write to a file whose size the MDT has must first change its layout. */
    seen.version = crc32_iscsi(seen.layout.bytes, (int)seen.layout.length, 0);
    return inode_copy(inode, &seen, error);
}

int mdt_getattr_after(struct caller *caller, struct fid fid, nanos delay, struct inode *inode)
{
    struct import *mdt;
    struct rpc rpc;
    int status = lustre_mdt_of(caller, fid, &mdt);

    if (status)
        return status;
    RPC_INIT(&rpc, mdt, RPC_GETATTR, BODY_SIZE, MDT_BODY_SIZE, 0);
    mdt_fill_body(rpc_buffer(&rpc, 1), caller, fid, VALID_FOR_GETATTR, NO_GROUP);
    store_le32(rpc_buffer(&rpc, 1) + MDT_LAYOUT_SIZE, LAYOUT_SIZE_GUESS);
    rpc.delay = delay;
    status = rpc_call(&rpc, MDT_BODY_SIZE, &caller->error);
    if (status >= 0)
        status = decode_inode(&rpc, inode, &caller->error);
    rpc_free(&rpc);
    return status == -ENOENT ? FAIL(&caller->error, -ESTALE, "it has been removed") : status;
}

int lustre_getattr(struct caller *caller, struct fid fid, struct inode *inode)
{
    return mdt_getattr_after(caller, fid, 0, inode);
}

int mdt_lookup(struct caller *caller, struct fid parent, uint32_t group, const char *name,
               struct inode *inode)
{
    uint32_t size = (uint32_t)strlen(name) + 1;
    struct import *mdt;
    struct rpc rpc;
    int status = lustre_mdt_of(caller, parent, &mdt);

    if (status)
        return status;
    RPC_INIT(&rpc, mdt, RPC_GETATTR_NAME, BODY_SIZE, MDT_BODY_SIZE, 0, size);
    mdt_fill_body(rpc_buffer(&rpc, 1), caller, parent, VALID_FOR_GETATTR, group);
    store_le32(rpc_buffer(&rpc, 1) + MDT_LAYOUT_SIZE, LAYOUT_SIZE_GUESS);
    memcpy(rpc_buffer(&rpc, 3), name, size);
    status = rpc_call(&rpc, MDT_BODY_SIZE, &caller->error);
    if (status >= 0) {
        const uint8_t *body = rpc.reply.buffers[1].bytes;

        status = load_le64(body + MDT_VALID) & VALID_REMOTE
                     ? lustre_getattr(caller, load_fid(body + MDT_FID), inode)
                     : decode_inode(&rpc, inode, &caller->error);
    }
    rpc_free(&rpc);
    return status;
}

int lustre_readlink(struct caller *caller, const struct inode *link, char target[PATH_MAX])
{
    struct import *mdt;
    struct rpc rpc;

    if (!S_ISLNK(link->mode) || link->size == 0 || link->size >= PATH_MAX)
        return FAIL(&caller->error, -EINVAL, "it is not a valid symbolic link");
    int status = lustre_mdt_of(caller, link->fid, &mdt);

    if (status)
        return status;
    RPC_INIT(&rpc, mdt, RPC_GETATTR, BODY_SIZE, MDT_BODY_SIZE, 0);
    mdt_fill_body(rpc_buffer(&rpc, 1), caller, link->fid, VALID_ID | VALID_LINK_TARGET, NO_GROUP);
    store_le32(rpc_buffer(&rpc, 1) + MDT_LAYOUT_SIZE, (uint32_t)link->size + 1);
    status = rpc_call(&rpc, MDT_BODY_SIZE, &caller->error);
    const struct span text = rpc.reply.buffers[2];

    if (status >= 0 &&
        (text.length <= link->size || strnlen((char *)text.bytes, text.length) != link->size))
        status = RPC_MALFORMED(&rpc, &caller->error, "symbolic link");
    if (status >= 0)
        memcpy(target, text.bytes, link->size + 1);
    rpc_free(&rpc);
    return MIN(status, 0);
}

int lustre_default_acl(struct caller *caller, const struct inode *directory, struct span *acl)
{
    struct import *mdt;
    struct rpc rpc;
    int status = lustre_mdt_of(caller, directory->fid, &mdt);

    *acl = (struct span){0};
    if (status)
        return status;
    RPC_INIT(&rpc, mdt, RPC_GETXATTR, BODY_SIZE, MDT_BODY_SIZE, 0, sizeof DEFAULT_ACL_ATTRIBUTE, 0,
             0);
    mdt_fill_body(rpc_buffer(&rpc, 1), caller, directory->fid, VALID_ID | VALID_XATTR, NO_GROUP);
    store_le32(rpc_buffer(&rpc, 1) + MDT_LAYOUT_SIZE, XATTR_SIZE_MAX);
    memcpy(rpc_buffer(&rpc, 3), DEFAULT_ACL_ATTRIBUTE, sizeof DEFAULT_ACL_ATTRIBUTE);
    status = rpc_call(&rpc, MDT_BODY_SIZE, &caller->error);
    if (status >= 0) {
        const struct span value = {rpc.reply.buffers[2].bytes,
                                   load_le32(rpc.reply.buffers[1].bytes + MDT_LAYOUT_SIZE)};

        if (value.length > rpc.reply.buffers[2].length)
            status = RPC_MALFORMED(&rpc, &caller->error, "ACL");
        else if (!span_copy(acl, value))
            status = OUT_OF_MEMORY(&caller->error);
    }
    rpc_free(&rpc);
    return status == -ENODATA || status == -EOPNOTSUPP ? 0 : MIN(status, 0);
}

int lustre_statfs(struct caller *caller, struct statvfs *space)
{
    struct import *mdt;
    struct rpc rpc;
    int status = lustre_import(caller, TARGET_MDT, 0, &mdt);

    if (status)
        return status;
    RPC_INIT(&rpc, mdt, RPC_STATFS, BODY_SIZE, MDT_BODY_SIZE);
    mdt_fill_body(rpc_buffer(&rpc, 1), caller, (struct fid){0}, VALID_SUM, NO_GROUP);
    status = rpc_call(&rpc, SPACE_SIZE, &caller->error);
    if (status >= 0) {
        const uint8_t *bytes = rpc.reply.buffers[1].bytes;

        *space = (struct statvfs){
            .f_bsize = load_le32(bytes + SPACE_BLOCK_SIZE),
            .f_frsize = load_le32(bytes + SPACE_BLOCK_SIZE),
            .f_blocks = load_le64(bytes + SPACE_BLOCKS),
            .f_bfree = load_le64(bytes + SPACE_FREE),
            .f_bavail = load_le64(bytes + SPACE_AVAILABLE),
            .f_files = load_le64(bytes + SPACE_FILES),
            .f_ffree = load_le64(bytes + SPACE_FREE_FILES),
            .f_namemax = load_le32(bytes + SPACE_NAME_MAX),
        };
    }
    rpc_free(&rpc);
    return MIN(status, 0);
}

/*
 * Intents. They travel in requests for a lock, which the MDT may then grant.
 */

static void cancel_lock(struct import *mdt, uint64_t handle)
{
    struct error ignored;
    struct rpc rpc;

    lock_cancel_request(&rpc, mdt, handle);
    rpc_call(&rpc, 0, &ignored);
    rpc_free(&rpc);
}

/* On success, buffer 2 of the reply is an mdt_body, and we hold no lock. */
static int enqueue(struct rpc *rpc, bool is_open, struct error *error)
{
    int status = rpc_call(rpc, LOCK_REPLY_SIZE, error);

    if (status < 0)
        return status;
    const uint8_t *reply = rpc->reply.buffers[1].bytes;
    int32_t result = (int32_t)load_le32(reply + LOCK_RESULT);
    uint64_t disposition = load_le64(reply + LOCK_DISPOSITION);

    if (lock_granted(rpc))
        cancel_lock(rpc->import, lock_granted(rpc));
    if (result == -ENOENT || disposition & DISPOSITION_NOT_FOUND)
        return FAIL(error, -ESTALE, "it has been removed");
    if (result)
        return rpc_refused(rpc, result, error);
    if (rpc->reply.buffers[2].length < MDT_BODY_SIZE ||
        (is_open && !(disposition & DISPOSITION_OPENED)))
        return RPC_MALFORMED(rpc, error, "reply");
    return 0;
}

int lustre_open(struct caller *caller, const struct inode *inode, int right,
                struct open_handle *handle)
{
    struct rpc rpc;

    if (!S_ISREG(inode->mode) && !S_ISDIR(inode->mode))
        return FAIL(&caller->error, -EINVAL, "it is neither a regular file nor a directory");
    int status = inode_refuse_foreign(inode, &caller->error);

    if (!status)
        status = lustre_mdt_of(caller, inode->fid, &handle->mdt);
    if (status)
        return status;
    lock_request(&rpc, handle->mdt, LOCK_FOR_OPEN, inode->fid);
    uint8_t *record = rpc_buffer(&rpc, 3);

    fill_record(record, caller, REINT_OPEN, inode->fid, caller_group(caller, inode, right));
    store_fid(record + RECORD_CHILD_FID, inode->fid);
    store_le32(record + RECORD_MODE, inode->mode & S_IFMT);
    store_le32(record + RECORD_FLAGS, OPEN_BY_FID | OPEN_READ | (right == X_OK ? OPEN_EXECUTE : 0));
    status = enqueue(&rpc, true, &caller->error);
    if (!status) {
        handle->mdt->open_files++;
        handle->fid = inode->fid;
        handle->cookie = load_le64(rpc.reply.buffers[2].bytes + MDT_HANDLE);
    }
    rpc_free(&rpc);
    return status;
}

/* If this fails, the MDT closes the file when we next disconnect. */
void lustre_close(struct caller *caller, const struct open_handle *handle)
{
    struct error ignored;
    struct rpc rpc;

    RPC_INIT(&rpc, handle->mdt, RPC_CLOSE, BODY_SIZE, IOEPOCH_SIZE, RECORD_SIZE, 0);
    store_le64(rpc_buffer(&rpc, 1), handle->cookie);
    fill_record(rpc_buffer(&rpc, 2), caller, REINT_SETATTR, handle->fid, NO_GROUP);
    rpc_call(&rpc, 0, &ignored);
    handle->mdt->open_files--;
    rpc_free(&rpc);
}

/* It gives no version: the MDT's data version has been seen to outlast a write. */
int mdt_glimpse(struct caller *caller, struct fid fid, struct object_attributes *attributes)
{
    struct import *mdt;
    struct rpc rpc;
    int status = lustre_mdt_of(caller, fid, &mdt);

    if (status)
        return status;
    lock_request(&rpc, mdt, LOCK_ON_MDT_DATA, fid);
    status = enqueue(&rpc, false, &caller->error);
    const uint8_t *body = rpc.reply.buffers[2].bytes;

    if (!status && !(load_le64(body + MDT_VALID) & VALID_DOM_SIZE))
        status = FAIL(&caller->error, -EIO, "%s did not give the size of its data", mdt->uuid);
    if (!status) {
        attributes->size = load_le64(body + MDT_DOM_SIZE);
        attributes->blocks = load_le64(body + MDT_DOM_BLOCKS);
        attributes->atime = (int64_t)load_le64(body + MDT_ATIME);
        attributes->mtime = (int64_t)load_le64(body + MDT_MTIME);
        attributes->ctime = (int64_t)load_le64(body + MDT_CTIME);
    }
    rpc_free(&rpc);
    return status;
}
