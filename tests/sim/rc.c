/* The software RC devices beneath the o2ib LND: what they may touch, and how they fail. */
#include "client.h"
#include "host.h"
#include "plumbing.h"
#include "rdma/soft/rc/internal.h"

static struct soft_rc_device *devices[DEVICES_MAX];
static unsigned device_count;

FAKE(rc_device_open);
FAKE(rc_device_close);
FAKE(soft_rc_reg_mr);
FAKE(soft_rc_resolve);

static struct soft_rc_device *model_of(struct rc_device *device)
{
    return soft_rc_device_of(rc_device_verbs(device)->context);
}

int fake_rc_device_open(const struct rc_device_options *options, struct rc_device **device,
                        struct error *error)
{
    int status = real_rc_device_open(options, device, error);

    if (status == 0)
        devices[device_count++] = model_of(*device);
    return status;
}

void fake_rc_device_close(struct rc_device *device)
{
    unsigned index = 0;

    while (devices[index] != model_of(device))
        index++;
    devices[index] = devices[--device_count];
    real_rc_device_close(device);
}

struct ibv_mr *fake_soft_rc_reg_mr(struct ibv_pd *pd, void *memory, size_t length, uint64_t iova,
                                   int access)
{
    if (!one_in(fabric.conditions.mr_failure_rate))
        return real_soft_rc_reg_mr(pd, memory, length, iova, access);
    fabric.mrs_refused++;
    TRACE("%s refuses an MR", pd->context->device->name);
    return soft_discard(NULL, -ENOMEM);
}

/* A peer that keeps the protocol never has a WRITE refused, and no WR of ours has a wrong lkey. */
uint8_t *fake_soft_rc_resolve(struct ibv_qp *qp, const struct soft_range *range, unsigned access)
{
    uint8_t *memory = real_soft_rc_resolve(qp, range, access);
    bool is_write = access == IBV_ACCESS_REMOTE_WRITE;

    CHECK(memory, "after the end: %s meets a key that has gone", qp->context->device->name);
    clients_check_access(memory, range->length, access ? "writes" : "reads");
    sim.tallies[TALLY_WRITES] += is_write;
    return memory;
}

static bool key_opens(const struct soft_rc_key *key, const uint8_t *memory, size_t length)
{
    const struct soft_region *region = &key->region;

    if (!(region->access & IBV_ACCESS_REMOTE_WRITE) || (key->is_window && !key->parent))
        return false;
    clients_check_access(region->memory, region->length, "lets a peer write");
    return region->memory < memory + length && memory < region->memory + region->length;
}

bool rc_peer_may_write(const uint8_t *memory, size_t length)
{
    for (unsigned i = 0; i < device_count; i++) {
        for (uint32_t index = 0; index < devices[i]->key_capacity; index++) {
            if (devices[i]->keys[index] && key_opens(devices[i]->keys[index], memory, length))
                return true;
        }
    }
    return false;
}

void rc_lose(const struct lnet_ni *ni)
{
    TRACE("%s is lost", ni->interface);
    for (unsigned i = 0; i < device_count; i++) {
        if (strcmp(devices[i]->identity.name, ni->interface) == 0)
            soft_rc_raise(&(struct verbs_device){.context = &devices[i]->context},
                          one_in(2) ? RDMA_CM_EVENT_DEVICE_REMOVAL : RDMA_CM_EVENT_ADDR_CHANGE);
    }
}
