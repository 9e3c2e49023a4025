/* The hooks that put the mock EFA devices on the fabric. A device is named after its adapter. */
#include "client.h"
#include "core.h"
#include "fabric.h"
#include "plumbing.h"
#include "rules.h"

#include <errno.h>
#include <string.h>

#define GID_ADAPTER 15 /* the byte of a GID that holds the adapter's index */

/* Work that holds its send slot for this long may have kept an answer from being posted. */
#define SLOW_WORK (50 * MILLISECOND)

static struct device *device_of(struct mock_device *mock)
{
    return CONTAINER_OF(mock, struct device, mock);
}

static struct mock_device *open_device(const char *name, struct verbs_device *verbs)
{
    unsigned index = (unsigned)(name[0] - 'a') * RAILS_MAX + (unsigned)(name[1] - '0');
    struct adapter *adapter = &fabric.adapters[index];

    if (adapter->device)
        return NULL;
    CHECK(fabric.device_count < DEVICES_MAX, "too many devices were opened");
    struct device *device = adapter->device = &fabric.devices[fabric.device_count];

    *device = (struct device){
        .mock.first_qp_number = adapter->first_qp_number,
        .mock.lacks_channels = fabric.conditions.lacks_channels,
        .id = fabric.device_count++,
        .adapter = adapter,
    };
    CDS_INIT_LIST_HEAD(&device->posted);
    memcpy(verbs->info.gid, (uint8_t[16]){0xfe, 0x80, [GID_ADAPTER] = (uint8_t)index}, 16);
    verbs->info.pci_bus = (uint8_t)(index % RAILS_MAX);
    verbs->limits.send_depth = fabric.conditions.send_depth;
    verbs->limits.receive_depth = fabric.conditions.receive_depth;
    verbs->next_base = (uint64_t)fabric.device_count << 39; /* the same in each run of a seed */
    rules_opened(device);
    return &device->mock;
}

static void close_device(struct mock_device *mock)
{
    device_of(mock)->gone = true;
    device_of(mock)->adapter->device = NULL;
}

void device_fail(struct device *device, bool reported)
{
    struct work *work;

    if (device->gone)
        return;
    device->gone = true;
    if (reported)
        mock_report_fatal(&device->mock);
    cds_list_for_each_entry(work, &device->posted, node)
        work->cancelled_at = sim.now;
}

static int register_mr(struct mock_device *mock, void *memory, size_t length, int access)
{
    const struct adapter *adapter = device_of(mock)->adapter;

    if (access == IBV_ACCESS_REMOTE_READ)
        clients_check_remote_key(memory, length);
    if (sim.now >= adapter->no_mrs_until && !one_in(fabric.conditions.mr_failure_rate))
        return 0;
    fabric.mrs_refused++;
    TRACE("%s refuses an MR", adapter->name);
    return ENOMEM;
}

static void deregister_mr(struct mock_device *mock, uint32_t key, int access)
{
    if (access == IBV_ACCESS_REMOTE_READ)
        TRACE("%s revokes rkey %u", device_of(mock)->adapter->name, key);
}

static int create_ah(struct mock_device *mock, const uint8_t gid[16])
{
    struct device *device = device_of(mock);

    CHECK(gid[0] == 0xfe && gid[GID_ADAPTER] < ADAPTERS_MAX, "%s addresses a GID that nobody has",
          device->adapter->name);
    if (mock->ah_count >= fabric.conditions.ah_limit || sim.now < device->adapter->no_ahs_until) {
        device->setbacks += LONG_SETBACK;
        return ENOMEM;
    }
    device->ahs[gid[GID_ADAPTER]].exists = true;
    return 0;
}

static void destroy_ah(struct mock_device *mock, const uint8_t gid[16])
{
    struct ah *ah = &device_of(mock)->ahs[gid[GID_ADAPTER]];

    ah->exists = false;
    ah->generation++;
}

static int create_qp(struct mock_device *mock, unsigned index)
{
    (void)mock;
    return index < fabric.conditions.qp_limit ? 0 : ENOMEM;
}

static void free_slot(struct work *work)
{
    work->queue = NULL;
    list_leave(&work->node);
    work_release(work);
}

static void destroy_qp(struct mock_qp *qp)
{
    struct device *device = device_of(qp->device);
    struct work *work;
    struct work *next;

    rules_closing(device);
    for (const struct mock_completion *completion; (completion = mock_take_completion(qp));) {
        if (completion->is_receive && completion->cookie)
            work_release(completion->cookie);
    }
    cds_list_for_each_entry_safe(work, next, &device->posted, node) {
        if (work->queue != qp)
            continue;
        if (!work->cancelled_at)
            work->cancelled_at = sim.now;
        device->setbacks += LONG_SETBACK;
        free_slot(work);
    }
}

static struct work *begin_work(struct mock_qp *qp, const struct mock_wr *wr)
{
    struct work *work = work_create();

    work->wr = *wr;
    work->from = device_of(qp->device);
    work->from_manager = qp->index == 0;
    work->queue = qp;
    work->to = &fabric.adapters[wr->gid[GID_ADAPTER]];
    work->ah_generation = work->from->ahs[wr->gid[GID_ADAPTER]].generation;
    work->posted_at = sim.now;
    if (!wr->is_read) {
        work->length = wr->local.length;
        memcpy(work->frame, mock_local_memory(qp->device, wr), work->length);
    }
    sim.tallies[wr->is_read ? TALLY_READS : TALLY_FRAMES]++;
    list_join(&work->node, &work->from->posted);
    rules_posted(work);
    return work;
}

static void end_work(struct work *work)
{
    bool bounced = work->status == VERBS_CODE_NO_RECEIVE;

    if (work->status != VERBS_CODE_OK)
        sim.tallies[bounced ? TALLY_BOUNCES : TALLY_DEVICE_ERRORS]++;
    work->from->setbacks += sim.now - work->posted_at > SLOW_WORK ? LONG_SETBACK : bounced;
    rules_completed(work, verbs_result_of(work->status));
    free_slot(work);
}

static int take_wrs(struct mock_qp *qp)
{
    bool fails = qp->broken || one_in(fabric.conditions.post_failure_rate);

    for (const struct mock_wr *wr; (wr = mock_take_wr(qp));) {
        struct work *work = begin_work(qp, wr);

        if (fails) {
            work->status = VERBS_CODE_INTERNAL;
            rules_lost(work);
            end_work(work);
        } else {
            work_launch(work);
        }
    }
    return fails ? EIO : 0;
}

static void note_polled(struct mock_qp *qp, const struct mock_completion *completion)
{
    struct work *work = completion->cookie;

    if (!completion->is_receive) {
        end_work(work);
    } else if (work) {
        rules_received(work, device_of(qp->device));
        work_release(work);
    }
}

const struct mock_hooks mock_hooks = {
    .open = open_device,
    .close = close_device,
    .create_qp = create_qp,
    .register_mr = register_mr,
    .create_ah = create_ah,
    .destroy_qp = destroy_qp,
    .deregister_mr = deregister_mr,
    .destroy_ah = destroy_ah,
    .doorbell = take_wrs,
    .polled = note_polled,
};

bool device_may_write(const struct device *device, const uint8_t *memory, size_t length)
{
    const struct work *work;

    cds_list_for_each_entry(work, &device->posted, node) {
        const struct ibv_sge *range = &work->wr.local;
        const uint8_t *sink =
            mock_resolve(&device->mock, range->lkey, range->addr, 0, IBV_ACCESS_LOCAL_WRITE);

        if (work->wr.is_read && sink && sink < memory + length && memory < sink + range->length)
            return true;
    }
    return false;
}

unsigned device_mr_count(const struct device *device)
{
    const struct cds_list_head *node;
    unsigned count = 0;

    cds_list_for_each(node, &device->mock.mrs) count++;
    return count;
}
