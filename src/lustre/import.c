/* Connecting to a target, staying connected, and finding it again on another node. */
#include "lustre/import.h"

#include <assert.h>
#include <errno.h>
#include <stdio.h>

#define PING_INTERVAL (20 * SECOND) /* a target evicts a client after about 75 s of silence */
#define IDLE_TIME (20 * SECOND)
#define RETRY_DELAY_MAX (8 * SECOND)
#define CONNECT_PATIENCE (5 * SECOND)

#define CONNECT_RDONLY UINT64_C(0x1)
#define CONNECT_SRVLOCK UINT64_C(0x10)
#define CONNECT_VERSION UINT64_C(0x20)
#define CONNECT_ACL UINT64_C(0x80)
#define CONNECT_XATTR UINT64_C(0x100)
#define CONNECT_LARGE_ACL UINT64_C(0x200)
#define CONNECT_IBITS UINT64_C(0x1000)
#define CONNECT_ATTRFID UINT64_C(0x4000)
#define CONNECT_NODEVOH UINT64_C(0x8000)
#define CONNECT_BRW_SIZE UINT64_C(0x40000)
#define CONNECT_AT UINT64_C(0x1000000)
#define CONNECT_CKSUM UINT64_C(0x20000000)
#define CONNECT_FID UINT64_C(0x40000000)
#define CONNECT_LOV_V3 UINT64_C(0x100000000)
#define CONNECT_FULL20 UINT64_C(0x1000000000)
#define CONNECT_64BITHASH UINT64_C(0x4000000000)
#define CONNECT_MAXBYTES UINT64_C(0x8000000000)
#define CONNECT_IMP_RECOV UINT64_C(0x10000000000)
#define CONNECT_EINPROGRESS UINT64_C(0x80000000000)
#define CONNECT_GRANT_PARAM UINT64_C(0x100000000000)
#define CONNECT_LVB_TYPE UINT64_C(0x400000000000)
#define CONNECT_LIGHTWEIGHT UINT64_C(0x1000000000000)
#define CONNECT_DIR_STRIPE UINT64_C(0x400000000000000)
#define CONNECT_SUBTREE UINT64_C(0x800000000000000)
#define CONNECT_BULK_MBITS UINT64_C(0x2000000000000000)
#define CONNECT_FLAGS2 UINT64_C(0x8000000000000000)

#define CONNECT2_SUM_STATFS 0x8U
#define CONNECT2_OVERSTRIPING 0x10U
#define CONNECT2_FLR 0x20U
#define CONNECT2_CRUSH 0x2000U

/* The target locks for each of our reads, and keeps nothing about us that recovery waits for. */
#define REQUIRED (CONNECT_SRVLOCK | CONNECT_LIGHTWEIGHT | CONNECT_CKSUM | CONNECT_BRW_SIZE)
#define FOR_ALL (CONNECT_VERSION | CONNECT_AT | CONNECT_FULL20 | CONNECT_BULK_MBITS)
#define FOR_DATA (FOR_ALL | REQUIRED | CONNECT_FID | CONNECT_EINPROGRESS)

static const uint64_t wanted_flags[TARGET_KINDS] = {
    /* Without IMP_RECOV, the MGS would turn off quick recovery for all its clients. */
    [TARGET_MGS] = FOR_ALL | CONNECT_IMP_RECOV,
    [TARGET_MDT] = FOR_DATA | CONNECT_RDONLY | CONNECT_ACL | CONNECT_LARGE_ACL | CONNECT_XATTR |
                   CONNECT_IBITS | CONNECT_ATTRFID | CONNECT_NODEVOH | CONNECT_LOV_V3 |
                   CONNECT_64BITHASH | CONNECT_GRANT_PARAM | CONNECT_LVB_TYPE | CONNECT_DIR_STRIPE |
                   CONNECT_SUBTREE | CONNECT_FLAGS2,
    [TARGET_OST] = FOR_DATA | CONNECT_MAXBYTES,
};

/* obd_connect_data */
enum {
    DATA_FLAGS = 0,
    DATA_VERSION = 8,
    DATA_BULK_MAX = 20,
    DATA_LOCK_BITS = 24,
    DATA_PAGE_SHIFT = 32,
    DATA_CHECKSUMS = 52,
    DATA_FLAGS2 = 80,
    DATA_SIZE = 192,
};

#define VERSION_2_15 0x020f0000U
#define KNOWN_LOCK_BITS 0x7fU
#define BODY_CONNECT_INITIAL 0x20U

void nid_list_add(struct nid_list *list, const struct efalnet_nid *nid)
{
    for (unsigned i = 0; i < list->count; i++)
        if (memcmp(&list->nids[i], nid, sizeof *nid) == 0)
            return;
    if (list->count < TARGET_NIDS)
        list->nids[list->count++] = *nid;
}

void import_init(struct import *import, struct ptlrpc *ptlrpc, enum target_kind kind,
                 const char *uuid, const struct nid_list *nodes)
{
    assert(nodes->count > 0);
    *import = (struct import){.ptlrpc = ptlrpc, .kind = kind, .nodes = *nodes};
    snprintf(import->uuid, sizeof import->uuid, "%s", uuid);
    CDS_INIT_LIST_HEAD(&import->queued);
    CDS_INIT_LIST_HEAD(&import->sent);
}

static void prepare_connect(struct import *import)
{
    struct rpc *rpc = &import->control;

    RPC_INIT(rpc, import, RPC_CONNECT, BODY_SIZE, UUID_SIZE - 1, UUID_SIZE - 1, 8, DATA_SIZE, 0);
    uint8_t *data = rpc_buffer(rpc, 4);

    rpc->patience = CONNECT_PATIENCE;
    if (!import->handle)
        store_le32(rpc_buffer(rpc, 0) + BODY_CONNECT_FLAGS, BODY_CONNECT_INITIAL);
    import->connection++;
    memcpy(rpc_buffer(rpc, 1), import->uuid, UUID_SIZE - 1);
    memcpy(rpc_buffer(rpc, 2), import->ptlrpc->uuid, UUID_SIZE - 1);
    store_le64(rpc_buffer(rpc, 3), import->ptlrpc->cookie);
    store_le64(data + DATA_FLAGS, wanted_flags[import->kind]);
    store_le32(data + DATA_VERSION, VERSION_2_15);
    store_le32(data + DATA_BULK_MAX, RPC_BULK_MAX);
    store_le32(data + DATA_CHECKSUMS, CHECKSUM_ADLER | CHECKSUM_CRC32C);
    data[DATA_PAGE_SHIFT] = 12;
    if (import->kind == TARGET_MDT) {
        store_le64(data + DATA_LOCK_BITS, KNOWN_LOCK_BITS);
        store_le64(data + DATA_FLAGS2,
                   CONNECT2_OVERSTRIPING | CONNECT2_SUM_STATFS | CONNECT2_FLR | CONNECT2_CRUSH);
    }
}

/*
 * An MDT's export holds our open files. Once none is left, disconnecting frees those whose reply or
 * close was lost. A failing target is tried a while longer, for requests that went to a mirror.
 */
static bool is_needed(struct import *import)
{
    return !cds_list_empty(&import->queued) || (import->open_files && import->handle) ||
           (import->is_missed && import->ptlrpc->now < import->last_used + IDLE_TIME);
}

static bool prepare_upkeep(struct import *import)
{
    nanos now = import->ptlrpc->now;

    if (!is_needed(import) && !import->in_flight && now >= import->last_used + IDLE_TIME)
        RPC_INIT(&import->control, import, RPC_DISCONNECT, BODY_SIZE);
    else if (now >= import->last_sent + PING_INTERVAL)
        RPC_INIT(&import->control, import, RPC_PING, BODY_SIZE);
    else
        return false;
    return true;
}

bool import_prepare_control(struct import *import)
{
    if (import->control.xid || import->state == IMPORT_DISCONNECTING)
        return false;
    if (import->state == IMPORT_FULL)
        return prepare_upkeep(import);
    if (!is_needed(import)) {
        import->state = IMPORT_IDLE;
        import->is_missed = false;
        return false;
    }
    if (import->state == IMPORT_IDLE)
        import->state = IMPORT_CONNECTING;
    if (import->ptlrpc->now < import->retry_at)
        return false;
    if (import->state == IMPORT_CONNECTING)
        prepare_connect(import);
    else
        RPC_INIT(&import->control, import, RPC_STATFS, BODY_SIZE);
    return true;
}

static void note_cause(struct import *import, const char *cause)
{
    char nid[EFALNET_NID_TEXT_SIZE];

    snprintf(import->cause, sizeof import->cause, "%s: %s",
             efalnet_nid_format(&import->nodes.nids[import->current], nid), cause);
}

/* A new attempt would fail in the same way, so those who wait are told at once. */
static void refuse(struct import *import, int status, const char *cause)
{
    note_cause(import, cause);
    import_disconnected(import);
    ptlrpc_fail_queued(import, status);
}

void import_lost(struct import *import, int status, const char *cause)
{
    assert(!import->in_flight);
    if (status == -EPERM || status == -EADDRINUSE) {
        refuse(import, status, cause);
        return;
    }
    /* A NID on a network that this node lacks says less than the failure of another. */
    if (status != -ENETUNREACH || !import->failures)
        note_cause(import, cause);
    if (import->state == IMPORT_CONNECTING)
        import->current = (import->current + 1) % import->nodes.count;
    import->state = IMPORT_CONNECTING;
    unsigned rounds = import->failures / import->nodes.count;

    if (import->failures++ % import->nodes.count == 0 && rounds)
        import->retry_at = import->ptlrpc->now + MIN(rounds * SECOND, RETRY_DELAY_MAX);
}

void import_disconnected(struct import *import)
{
    import->state = IMPORT_IDLE;
    import->is_missed = false;
    import->handle = 0;
    if (cds_list_empty(&import->queued))
        list_leave(&import->node);
}

static void retry_later(struct import *import, const char *cause)
{
    note_cause(import, cause);
    import->retry_at = import->ptlrpc->now + SECOND;
}

static void connected(struct import *import, const struct message *reply)
{
    const struct span data = reply->buffers[1];

    import->handle = load_le64(reply->buffers[0].bytes + BODY_HANDLE);
    if (data.length < DATA_FLAGS2 || !import->handle) {
        refuse(import, -EPROTO, "its reply to a connect is malformed");
    } else if (import->kind == TARGET_MGS) {
        import->state = IMPORT_FULL;
        import->failures = 0;
    } else if ((load_le64(data.bytes + DATA_FLAGS) & REQUIRED) != REQUIRED ||
               load_le32(data.bytes + DATA_BULK_MAX) < RPC_BULK_MAX) {
        refuse(import, -EPROTONOSUPPORT,
               "it lacks server-side locks, lightweight clients, checksums or transfers of 1 MiB");
    } else {
        import->has_crc32c = !import->ptlrpc->prefers_adler &&
                             load_le32(data.bytes + DATA_CHECKSUMS) & CHECKSUM_CRC32C;
        import->state = IMPORT_RECOVERING;
    }
}

static void connect_ended(struct import *import, const struct rpc *rpc)
{
    switch (rpc->status) {
    case 0:
        connected(import, &rpc->reply);
        break;
    case -EAGAIN:
    case -EBUSY:
    case -EALREADY:
        retry_later(import, "it takes no client yet");
        break;
    case -EACCES:
    case -EPERM:
        refuse(import, -EACCES,
               "it refuses this node; it may demand Kerberos, a shared key or an SELinux policy");
        break;
    case -EROFS:
    case -EPROTO:
        refuse(import, -EPROTO, "it refuses this version of the protocol");
        break;
    default:
        import_lost(import, -EIO, "it failed a connect");
    }
}

void import_control_ended(struct import *import)
{
    const struct rpc *rpc = &import->control;

    if (rpc->type == RPC_CONNECT) {
        connect_ended(import, rpc);
    } else if (rpc->type == RPC_STATFS && rpc->status) {
        retry_later(import, "it is recovering");
    } else if (rpc->type == RPC_STATFS) {
        const struct span space = rpc->reply.buffers[1];

        if (space.length >= SPACE_BLOCK_SIZE + 4)
            import->block_size = load_le32(space.bytes + SPACE_BLOCK_SIZE);
        import->is_missed = false;
        import->state = IMPORT_FULL;
    }
}
