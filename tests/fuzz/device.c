#include "device.h"

#include "lib/mock_efa.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>

/* More than a script can fill between two polls. */
#define RECEIVE_DEPTH 256U

/* A WR that has not completed. */
struct pending {
    struct cds_list_head node;
    struct mock_qp *qp;
    struct mock_wr wr;
};

static struct device {
    struct mock_device mock;
    void (*hear)(enum queue_index, const uint8_t *, size_t);
    uint32_t send_depth;
    struct cds_list_head pending;
    unsigned ahs_max;
    bool refuses_mrs;
} device;

static const enum verbs_code codes[] = {
    [VERBS_OK] = VERBS_CODE_OK,
    [VERBS_RNR] = VERBS_CODE_NO_RECEIVE,
    [VERBS_NO_SUCH_QP] = VERBS_CODE_NO_SUCH_QP,
    [VERBS_UNREACHABLE] = VERBS_CODE_UNREACHABLE,
    [VERBS_SILENT] = VERBS_CODE_SILENT,
    [VERBS_REFUSED] = VERBS_CODE_BAD_REMOTE_KEY,
    [VERBS_LOCAL_ERROR] = VERBS_CODE_INTERNAL,
};

void device_prepare(uint32_t send_depth,
                    void (*hear)(enum queue_index index, const uint8_t *bytes, size_t length))
{
    device = (struct device){.hear = hear, .ahs_max = UINT_MAX, .send_depth = send_depth};
    CDS_INIT_LIST_HEAD(&device.pending);
}

static void receive(enum queue_index index, const uint8_t *bytes, size_t length,
                    enum verbs_code code)
{
    struct mock_qp *qp = device.mock.qps[index];

    if (qp && mock_can_receive(qp))
        memcpy(mock_receive(qp, (uint32_t)length, code, NULL), bytes, length);
}

void device_deliver(enum queue_index index, const uint8_t *bytes, size_t length)
{
    receive(index, bytes, length, VERBS_CODE_OK);
}

const uint8_t *device_read(uint32_t key, uint64_t address, uint32_t length)
{
    return mock_resolve(&device.mock, key, address, length, IBV_ACCESS_REMOTE_READ);
}

/* Until its completion a READ may write, also one that fails. So its sink must still be there. */
static enum verbs_result finish_read(const struct mock_wr *read, enum verbs_result result)
{
    uint32_t length = read->local.length;
    uint8_t *sink = mock_local_memory(&device.mock, read);
    const uint8_t *source = read->remote_address == DEVICE_PEER_ADDRESS
                                ? pattern()
                                : device_read(read->rkey, read->remote_address, length);

    if (result == VERBS_OK && source) {
        memmove(sink, source, length);
        return VERBS_OK;
    }
    memset(sink, 0, length);
    return result == VERBS_OK ? VERBS_REFUSED : result;
}

static void complete(struct pending *pending, enum verbs_result result)
{
    if (pending->wr.is_read)
        result = finish_read(&pending->wr, result);
    mock_complete(pending->qp, pending->wr.id, codes[result], NULL);
    cds_list_del(&pending->node);
    free(pending);
}

void device_complete_all(enum verbs_result result)
{
    struct pending *pending;
    struct pending *next;

    cds_list_for_each_entry_safe(pending, next, &device.pending, node)
        complete(pending, result);
}

void device_complete(struct input *input)
{
    enum verbs_result result = take8(input) % ARRAY_LENGTH(codes);
    struct cds_list_head *node = device.pending.next;

    for (int skip = take8(input) % 8; skip > 0 && node->next != &device.pending; skip--)
        node = node->next;
    if (node != &device.pending)
        complete(CONTAINER_OF(node, struct pending, node), result);
}

void device_fail(struct input *input)
{
    uint8_t what = take8(input);
    enum queue_index index = what >> 2 & 1;

    device.refuses_mrs = what & 1;
    device.ahs_max = what & 2 ? device.mock.ah_count : UINT_MAX;
    if (what & 8)
        receive(index, pattern(), 0, VERBS_CODE_INTERNAL);
    if (what >> 4 == 0xe && device.mock.qps[index])
        mock_break_qp(device.mock.qps[index]);
    if (what >> 4 == 0xf)
        mock_report_fatal(&device.mock);
}

/* The hooks */

static struct mock_device *open_device(const char *name, struct verbs_device *verbs)
{
    (void)name;
    memcpy(verbs->info.gid, (uint8_t[16])DEVICE_GID(2), sizeof verbs->info.gid);
    verbs->info.pci_devfn = 16;
    verbs->limits.send_depth = device.send_depth;
    verbs->limits.receive_depth = RECEIVE_DEPTH;
    return &device.mock;
}

static int register_mr(struct mock_device *mock, void *memory, size_t length, int access)
{
    (void)mock, (void)memory, (void)length, (void)access;
    return device.refuses_mrs ? ENOMEM : 0;
}

static int create_ah(struct mock_device *mock, const uint8_t gid[16])
{
    if (gid[0] != 0xfe)
        return EINVAL;
    return mock->ah_count == device.ahs_max ? ENOMEM : 0;
}

static void destroy_qp(struct mock_qp *qp)
{
    struct pending *pending;
    struct pending *next;

    cds_list_for_each_entry_safe(pending, next, &device.pending, node) {
        if (pending->qp == qp) {
            cds_list_del(&pending->node);
            free(pending);
        }
    }
}

static int take_wrs(struct mock_qp *qp)
{
    for (const struct mock_wr *wr; (wr = mock_take_wr(qp));) {
        struct pending *pending = allocate(sizeof *pending);

        REQUIRE(qp->index < QUEUES && wr->local.length <= PATTERN_SIZE);
        *pending = (struct pending){.qp = qp, .wr = *wr};
        cds_list_add_tail(&pending->node, &device.pending);
        if (!wr->is_read)
            device.hear(qp->index, mock_local_memory(qp->device, wr), wr->local.length);
    }
    return 0;
}

const struct mock_hooks mock_hooks = {
    .open = open_device,
    .register_mr = register_mr,
    .create_ah = create_ah,
    .destroy_qp = destroy_qp,
    .doorbell = take_wrs,
};
