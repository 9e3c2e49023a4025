#include "lustre/object.h"

#include <isa-l/crc.h>
#include <isa-l/igzip_lib.h>
#include <stdlib.h>

#define MIRROR_PATIENCE (10 * SECOND)
#define CHECKSUM_ATTEMPTS 3

enum obdo_field {
    OBDO_VALID = 0,
    OBDO_ID = 8,
    OBDO_SIZE = 32,
    OBDO_MTIME = 40,
    OBDO_ATIME = 48,
    OBDO_CTIME = 56,
    OBDO_BLOCKS = 64,
    OBDO_FLAGS = 96,
    OBDO_CHECKSUM = 100,
    OBDO_DATA_VERSION = 176,
    OBDO_BYTES = 208,
};

#define VALID_OBJECT (VALID_ID | VALID_SEQUENCE | VALID_FLAGS)
#define CHECKSUM_FLAG_SHIFT 12 /* from a type to its flag in an obdo */

/* obd_ioobj and niobuf_remote */
enum {
    IO_RANGE_COUNT = 20,
    IO_SIZE = 24
};
enum {
    RANGE_OFFSET = 0,
    RANGE_LENGTH = 8,
    RANGE_FLAGS = 12,
    RANGE_SIZE = 16
};
#define RANGE_SERVER_LOCK 0x200U

struct piece {
    struct cds_list_head node;
    const struct component *component;
    uint32_t stripe;
    struct rpc rpc;
};

/* Adds a piece with a request about one object to the list. The caller completes and starts it. */
static int add_piece(const struct object_access *access, const struct component *component,
                     uint32_t stripe, enum rpc_type type, struct cds_list_head *pieces)
{
    struct caller *caller = access->caller;
    bool is_on_mdt = component->kind == COMPONENT_ON_MDT;
    struct import *target;
    int status = is_on_mdt
                     ? lustre_mdt_of(caller, access->fid, &target)
                     : lustre_import(caller, TARGET_OST, component_ost(component, stripe), &target);

    if (status)
        return status;
    struct piece *piece = malloc(sizeof *piece);

    if (!piece)
        return OUT_OF_MEMORY(&caller->error);
    struct rpc *rpc = &piece->rpc;

    piece->component = component;
    piece->stripe = stripe;
    cds_list_add_tail(&piece->node, pieces);
    if (type == RPC_READ)
        RPC_INIT(rpc, target, type, BODY_SIZE, OBDO_BYTES, IO_SIZE, RANGE_SIZE, 0, 0);
    else
        RPC_INIT(rpc, target, type, BODY_SIZE, OBDO_BYTES, 0);
    if (!access->is_last) {
        rpc->patience = MIN(rpc->patience, MIRROR_PATIENCE);
        rpc->has_alternative = true;
    }
    store_le64(rpc_buffer(rpc, 1) + OBDO_VALID, VALID_OBJECT);
    if (is_on_mdt)
        store_fid(rpc_buffer(rpc, 1) + OBDO_ID, access->fid);
    else
        memcpy(rpc_buffer(rpc, 1) + OBDO_ID, component_object_id(component, stripe),
               OBJECT_ID_SIZE);
    return 0;
}

static struct rpc *last_rpc(struct cds_list_head *pieces)
{
    return &cds_list_entry(pieces->prev, struct piece, node)->rpc;
}

static int wait_for_object(struct rpc *rpc, struct error *error)
{
    int status = rpc_wait(rpc, OBDO_BYTES, error);

    if (status == -ENOENT)
        return FAIL(error, -EIO, "%s has lost an object of the file", rpc->import->uuid);
    return status;
}

/* Waits for every piece, even after a failure, since the server holds its lock until it is done. */
static int finish_pieces(struct cds_list_head *pieces, int status, struct error *error,
                         int (*take)(struct piece *, void *, struct error *), void *result)
{
    struct piece *piece, *next;
    struct error ignored;

    cds_list_for_each_entry_safe(piece, next, pieces, node) {
        if (status)
            rpc_wait(&piece->rpc, 0, &ignored);
        else
            status = take(piece, result, error);
        rpc_free(&piece->rpc);
        free(piece);
    }
    return status;
}

/*
 * Attributes
 */

static int merge(struct inode *sum, const struct component *component, uint32_t stripe,
                 const struct object_attributes *object, struct error *error)
{
    uint64_t size = component_file_size(component, stripe, object->size);

    if (size > INT64_MAX)
        return FAIL(error, -EPROTO, "an object of the file has an impossible size");
    sum->size = MAX(sum->size, size);
    sum->has_unversioned_data |=
        component->kind == COMPONENT_ON_OSTS && object->size && !object->version;
    inode_merge(sum, object);
    return 0;
}

static int take_attributes(struct piece *piece, void *sum, struct error *error)
{
    int status = wait_for_object(&piece->rpc, error);

    if (status < 0)
        return status;
    const uint8_t *obdo = piece->rpc.reply.buffers[1].bytes;
    const struct object_attributes object = {
        .size = load_le64(obdo + OBDO_SIZE),
        .blocks = load_le64(obdo + OBDO_BLOCKS),
        .version = load_le64(obdo + OBDO_DATA_VERSION),
        .atime = (int64_t)load_le64(obdo + OBDO_ATIME),
        .mtime = (int64_t)load_le64(obdo + OBDO_MTIME),
        .ctime = (int64_t)load_le64(obdo + OBDO_CTIME),
    };

    if (!(load_le64(obdo + OBDO_VALID) & VALID_SIZE))
        return RPC_MALFORMED(&piece->rpc, error, "size");
    return merge(sum, piece->component, piece->stripe, &object, error);
}

static int start_stat(const struct object_access *access, const struct component *component,
                      struct inode *sum, struct cds_list_head *pieces)
{
    if (component->kind == COMPONENT_ON_MDT) {
        struct object_attributes object = {0};
        int status = mdt_glimpse(access->caller, access->fid, &object);

        return status ? status : merge(sum, component, 0, &object, &access->caller->error);
    }
    for (uint32_t stripe = 0; stripe < component->stripe_count; stripe++) {
        int status = add_piece(access, component, stripe, RPC_GETATTR, pieces);

        if (status)
            return status;
        store_le32(rpc_buffer(last_rpc(pieces), 1) + OBDO_FLAGS, FLAG_SERVER_LOCK);
        rpc_start(last_rpc(pieces));
    }
    return 0;
}

int objects_stat(const struct object_access *access, struct inode *sum)
{
    CDS_LIST_HEAD(pieces);
    int status = 0;

    for (size_t i = 0; !status && i < access->mirror->count; i++)
        status = start_stat(access, &access->mirror->components[i], sum, &pieces);
    return finish_pieces(&pieces, status, &access->caller->error, take_attributes, sum);
}

/*
 * Data
 */

static void start_read(struct rpc *rpc, uint64_t offset, struct span buffer)
{
    uint8_t *obdo = rpc_buffer(rpc, 1);
    uint8_t *range = rpc_buffer(rpc, 3);
    /* Until a target has said which it prefers, we ask for the one that all must have. */
    uint32_t checksum = rpc->import->has_crc32c ? CHECKSUM_CRC32C : CHECKSUM_ADLER;

    store_le64(obdo + OBDO_VALID, VALID_OBJECT | VALID_CHECKSUM);
    store_le32(obdo + OBDO_FLAGS, checksum << CHECKSUM_FLAG_SHIFT);
    memcpy(rpc_buffer(rpc, 2), obdo + OBDO_ID, OBJECT_ID_SIZE);
    store_le32(rpc_buffer(rpc, 2) + IO_RANGE_COUNT, 1);
    store_le64(range + RANGE_OFFSET, offset);
    store_le32(range + RANGE_LENGTH, (uint32_t)buffer.length);
    store_le32(range + RANGE_FLAGS, RANGE_SERVER_LOCK);
    rpc->bulk = buffer;
    rpc_start(rpc);
}

static bool is_intact(const struct rpc *rpc)
{
    uint32_t type = load_le32(rpc_buffer(rpc, 1) + OBDO_FLAGS) >> CHECKSUM_FLAG_SHIFT;
    uint32_t sum = type == CHECKSUM_CRC32C
                       ? ~crc32_iscsi(rpc->bulk.bytes, (int)rpc->bulk_length, UINT32_MAX)
                       : isal_adler32(1, rpc->bulk.bytes, rpc->bulk_length);

    return (size_t)rpc->status == rpc->bulk_length &&
           sum == load_le32(rpc->reply.buffers[1].bytes + OBDO_CHECKSUM);
}

static int take_data(struct piece *piece, void *ends_in_zero, struct error *error)
{
    struct rpc *rpc = &piece->rpc;

    for (int attempt = 1;; attempt++) {
        int status = wait_for_object(rpc, error);

        if (status < 0)
            return status;
        if (is_intact(rpc))
            break;
        if (attempt == CHECKSUM_ATTEMPTS)
            return FAIL(error, -EIO, "data from %s failed its checksum %d times", rpc->import->uuid,
                        attempt);
        rpc_start(rpc);
    }
    memset(rpc->bulk.bytes + rpc->bulk_length, 0, rpc->bulk.length - rpc->bulk_length);
    *(bool *)ends_in_zero |= rpc->bulk.bytes[rpc->bulk.length - 1] == 0;
    return 0;
}

int objects_read(const struct object_access *access, uint64_t offset, struct span buffer)
{
    const struct mirror *mirror = access->mirror;
    const struct component *component = mirror->components;
    struct error *error = &access->caller->error;
    bool ends_in_zero = false;
    CDS_LIST_HEAD(pieces);
    int status = 0;

    if (offset + buffer.length > component[mirror->count - 1].end)
        return FAIL(error, -EIO, "the file is longer than its layout");
    for (size_t done = 0; !status && done < buffer.length;) {
        while (offset + done >= component->end)
            component++;
        const struct extent extent = component_map(component, offset + done);
        /* Servers agree on how to cut a transfer only within an aligned MiB of the object. */
        size_t most = MIN(buffer.length - done, RPC_BULK_MAX - extent.offset % RPC_BULK_MAX);
        const struct span part = {buffer.bytes + done, MIN(most, extent.length)};

        done += part.length;
        if (component->kind == COMPONENT_EMPTY) {
            memset(part.bytes, 0, part.length);
            ends_in_zero = true;
            continue;
        }
        status = add_piece(access, component, extent.stripe, RPC_READ, &pieces);
        if (!status)
            start_read(last_rpc(&pieces), extent.offset, part);
    }
    status = finish_pieces(&pieces, status, error, take_data, &ends_in_zero);
    return status ? status : ends_in_zero;
}
