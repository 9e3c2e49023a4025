/* A file system's targets: finding them, and finding the MDT of a FID. */
#include "lustre/client.h"

#include "lustre/config_log.h"

#include <stdlib.h>

#define DISCONNECT_TIME (3 * SECOND)
#define MISSING_TIME                                                            \
    (30 * SECOND) /* for which a target that the log lacked is not sought again \
                   */

/* Sequences of files. Those below the first normal one are all on MDT 0. */
#define SEQUENCE_OLD_FIRST 12U
#define SEQUENCE_OLD_LAST UINT32_MAX
#define SEQUENCE_SPECIAL_FIRST UINT64_C(0x200000000)
#define SEQUENCE_NORMAL_FIRST UINT64_C(0x200000400)

/* lu_seq_range */
enum {
    RANGE_START = 0,
    RANGE_END = 8,
    RANGE_INDEX = 16,
    RANGE_SIZE = 24
};
#define FLD_LOOKUP 2U

struct sequence_range {
    uint64_t start, end;
    uint32_t mdt;
};

struct target {
    struct cds_list_head node;
    struct import import;
    struct rpc disconnect;
};

struct lustre {
    struct ptlrpc *ptlrpc;
    char fsname[FSNAME_MAX + 1];
    struct fid root;
    struct import mgs;

    /* Held while the log is read, for the next two and for writes to `imports`. */
    pthread_mutex_t log_lock;
    nanos missing_until[TARGET_KINDS][TARGET_INDEX_MAX + 1];
    struct cds_list_head targets;
    struct import *_Atomic imports[TARGET_KINDS][TARGET_INDEX_MAX + 1];

    pthread_mutex_t range_lock;
    struct sequence_range *ranges;
    size_t range_count, range_room;
};

void *array_grow(void *items, size_t count, size_t *room, size_t item_size)
{
    if (count < *room)
        return items;
    size_t more = MAX(2 * *room, 8);
    void *grown = reallocarray(items, more, item_size);

    if (grown)
        *room = more;
    return grown;
}

static int add_target(struct lustre *fs, const struct log_item *device, struct error *error)
{
    if (device->kind == TARGET_MGS || !device->nodes.count ||
        fs->imports[device->kind][device->index])
        return 0;
    struct target *target = calloc(1, sizeof *target);

    if (!target)
        return OUT_OF_MEMORY(error);
    import_init(&target->import, fs->ptlrpc, device->kind, device->uuid, &device->nodes);
    list_join(&target->node, &fs->targets);
    fs->imports[device->kind][device->index] = &target->import;
    return 0;
}

/* Adds the targets that are new. */
static int read_targets(struct lustre *fs, struct error *error)
{
    struct config_log log = {0};
    struct error ignored;
    struct rpc rpc;

    int status = config_log_read(&log, &fs->mgs, fs->fsname, error);

    for (size_t i = log.devices.count; !status && i-- > 0;)
        status = add_target(fs, &log.devices.items[i], error);
    RPC_INIT(&rpc, &fs->mgs, RPC_DISCONNECT, BODY_SIZE);
    rpc_call(&rpc, 0, &ignored);
    rpc_free(&rpc);
    config_log_free(&log);
    return status;
}

static int seek_target(struct lustre *fs, enum target_kind kind, uint32_t index,
                       struct error *error)
{
    nanos *missing_until = &fs->missing_until[kind][index];
    int status = 0;

    pthread_mutex_lock(&fs->log_lock);
    if (!fs->imports[kind][index] && ptlrpc_now(fs->ptlrpc) >= *missing_until) {
        status = read_targets(fs, error);
        if (status != -EINTR)
            *missing_until = ptlrpc_now(fs->ptlrpc) + MISSING_TIME;
    }
    pthread_mutex_unlock(&fs->log_lock);
    return status;
}

int lustre_import(struct caller *caller, enum target_kind kind, uint32_t index,
                  struct import **import)
{
    struct lustre *fs = caller->fs;
    bool is_index = index <= TARGET_INDEX_MAX;
    int status =
        is_index && !fs->imports[kind][index] ? seek_target(fs, kind, index, &caller->error) : 0;

    if (status)
        return status == -EINTR ? status : -EIO;
    *import = is_index ? fs->imports[kind][index] : NULL;
    if (!*import)
        return FAIL(&caller->error, -EIO, "%s-%s%04x is inactive, or unknown to the MGS",
                    fs->fsname, kind == TARGET_MDT ? "MDT" : "OST", index);
    return 0;
}

static bool find_range(struct lustre *fs, uint64_t sequence, uint32_t *mdt)
{
    bool found = false;

    pthread_mutex_lock(&fs->range_lock);
    for (size_t i = 0; !found && i < fs->range_count; i++) {
        found = sequence >= fs->ranges[i].start && sequence < fs->ranges[i].end;
        *mdt = fs->ranges[i].mdt;
    }
    pthread_mutex_unlock(&fs->range_lock);
    return found;
}

/* Without memory, the range is just asked for again. */
static void keep_range(struct lustre *fs, struct sequence_range range)
{
    pthread_mutex_lock(&fs->range_lock);
    struct sequence_range *ranges =
        array_grow(fs->ranges, fs->range_count, &fs->range_room, sizeof range);

    if (ranges) {
        fs->ranges = ranges;
        ranges[fs->range_count++] = range;
    }
    pthread_mutex_unlock(&fs->range_lock);
}

static int query_range(struct caller *caller, uint64_t sequence, uint32_t *mdt)
{
    struct rpc rpc;

    RPC_INIT(&rpc, caller->fs->imports[TARGET_MDT][0], RPC_FLD_QUERY, BODY_SIZE, 4, RANGE_SIZE);
    store_le32(rpc_buffer(&rpc, 1), FLD_LOOKUP);
    store_le64(rpc_buffer(&rpc, 2) + RANGE_START, sequence);
    int status = rpc_call(&rpc, RANGE_SIZE, &caller->error);

    if (status >= 0) {
        const uint8_t *bytes = rpc.reply.buffers[1].bytes;
        const struct sequence_range range = {load_le64(bytes + RANGE_START),
                                             load_le64(bytes + RANGE_END),
                                             load_le32(bytes + RANGE_INDEX)};

        *mdt = range.mdt;
        if (sequence >= range.start && sequence < range.end)
            keep_range(caller->fs, range);
        else
            status = RPC_MALFORMED(&rpc, &caller->error, "range of sequences");
    }
    rpc_free(&rpc);
    return MIN(status, 0);
}

int lustre_mdt_of(struct caller *caller, struct fid fid, struct import **mdt)
{
    uint64_t sequence = fid.sequence;
    uint32_t index = 0;
    int status = 0;

    if (sequence < SEQUENCE_OLD_FIRST ||
        (sequence > SEQUENCE_OLD_LAST && sequence < SEQUENCE_SPECIAL_FIRST))
        return FAIL(&caller->error, -EPROTO, "an MDT gave a FID that no file can have");
    if (sequence >= SEQUENCE_NORMAL_FIRST && !find_range(caller->fs, sequence, &index))
        status = query_range(caller, sequence, &index);
    return status ? status : lustre_import(caller, TARGET_MDT, index, mdt);
}

struct fid lustre_root(const struct lustre *fs)
{
    return fs->root;
}

static int get_root(struct caller *caller)
{
    struct import *mdt;
    struct rpc rpc;
    int status = lustre_import(caller, TARGET_MDT, 0, &mdt);

    if (status)
        return status;
    RPC_INIT(&rpc, mdt, RPC_GET_ROOT, BODY_SIZE, MDT_BODY_SIZE, 0);
    mdt_fill_body(rpc_buffer(&rpc, 1), caller, (struct fid){0}, 0, NO_GROUP);
    status = rpc_call(&rpc, MDT_BODY_SIZE, &caller->error);
    if (status >= 0)
        caller->fs->root = load_fid(rpc.reply.buffers[1].bytes + MDT_FID);
    rpc_free(&rpc);
    return MIN(status, 0);
}

int lustre_connect(struct caller *caller, struct ptlrpc *ptlrpc,
                   const struct lustre_address *address)
{
    struct lustre *fs = caller->fs = calloc(1, sizeof *fs);

    if (!fs)
        return OUT_OF_MEMORY(&caller->error);
    fs->ptlrpc = ptlrpc;
    memcpy(fs->fsname, address->fsname, sizeof fs->fsname);
    import_init(&fs->mgs, ptlrpc, TARGET_MGS, "MGS", &address->mgs);
    pthread_mutex_init(&fs->log_lock, NULL);
    pthread_mutex_init(&fs->range_lock, NULL);
    CDS_INIT_LIST_HEAD(&fs->targets);
    int status = read_targets(fs, &caller->error);

    if (!status)
        status = get_root(caller);
    if (status) {
        lustre_disconnect(fs);
        caller->fs = NULL;
    }
    return status;
}

void lustre_allow_interrupts(struct lustre *fs, bool (*is_interrupted)(void))
{
    pthread_mutex_lock(&fs->ptlrpc->lock);
    fs->ptlrpc->is_interrupted = is_interrupted;
    pthread_mutex_unlock(&fs->ptlrpc->lock);
}

void lustre_disconnect(struct lustre *fs)
{
    struct target *target, *next;
    struct error ignored;

    ptlrpc_stop_after(fs->ptlrpc, DISCONNECT_TIME);
    cds_list_for_each_entry(target, &fs->targets, node) {
        RPC_INIT(&target->disconnect, &target->import, RPC_DISCONNECT, BODY_SIZE);
        rpc_start(&target->disconnect);
    }
    cds_list_for_each_entry_safe(target, next, &fs->targets, node) {
        rpc_wait(&target->disconnect, 0, &ignored);
        rpc_free(&target->disconnect);
        free(target);
    }
    free(fs->ranges);
    free(fs);
}
