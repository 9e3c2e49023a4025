/* Registering memory, and telling why a device would not. */
#include "base/log.h"
#include "base/random.h"
#include "rdma/provider.h"

#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

/* The driver maps huge pages as such only if an MR's IOVA keeps the offset within them. */
#define HUGE_PAGE (UINT64_C(1) << 30)
/* Bases stay in the range of ordinary addresses, which is what other programs give the device. */
#define BASE_END (UINT64_C(1) << 47)

#define RETRIES 3
#define RETRY_MICROSECONDS 10000

/* What the kernel counts against the memlock limit: every MR of every real device, in full. */
static _Atomic uint64_t pinned_bytes;

static uint64_t fresh_base(struct verbs_device *device, const void *memory, size_t length)
{
    uint64_t offset = (uintptr_t)memory % HUGE_PAGE;
    uint64_t span = roundup(offset + length, HUGE_PAGE);

    if (device->next_base == 0)
        device->next_base = roundup(1 + random_seed() % BASE_END, HUGE_PAGE);
    if (device->next_base + span > BASE_END)
        device->next_base = HUGE_PAGE;
    device->next_base += span;
    return device->next_base - span + offset;
}

static uint64_t bytes_to_pin(const struct verbs_device *device, const void *memory, size_t length)
{
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);

    return device->info.software ? 0 : roundup((uintptr_t)memory % page + length, page);
}

/* ENOMEM may be the memlock limit's or the device's, and only our own count tells which. */
static int registration_failed(const struct verbs_device *device, const void *memory, size_t length,
                               int cause, struct error *error)
{
    uint64_t pinned = atomic_load_explicit(&pinned_bytes, memory_order_relaxed);
    const char *name = device->info.name;
    struct rlimit limit = {.rlim_cur = RLIM_INFINITY};

    if (cause != ENOMEM && cause != EPERM)
        return FAIL(error, -cause, "cannot register %zu bytes with %s: %s", length, name,
                    strerror(cause));
    getrlimit(RLIMIT_MEMLOCK, &limit);
    /* A process that is past the limit already has CAP_IPC_LOCK. EPERM means a limit of 0. */
    if (cause == EPERM || (pinned <= limit.rlim_cur &&
                           bytes_to_pin(device, memory, length) > limit.rlim_cur - pinned))
        return FAIL(error, -ENOMEM,
                    "cannot register %zu bytes with %s: the memlock limit is %ju KiB, and %" PRIu64
                    " KiB are in use; raise it with ulimit -l or LimitMEMLOCK=infinity",
                    length, name, (uintmax_t)limit.rlim_cur / 1024, pinned / 1024);
    return FAIL(error, -ENOMEM,
                "cannot register %zu bytes with %s: the device is out of keys or pages; register "
                "less memory, or use huge pages",
                length, name);
}

static int flags_of(const struct verbs_device *device, enum verbs_access access)
{
    if (access == VERBS_REMOTE_READ)
        return IBV_ACCESS_REMOTE_READ;
    if (access == VERBS_REMOTE_WRITE)
        return IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
    return IBV_ACCESS_LOCAL_WRITE | (device->has_windows ? IBV_ACCESS_MW_BIND : 0);
}

static uint64_t base_for(struct verbs_device *device, const void *memory, size_t length,
                         enum verbs_access access)
{
    return access == VERBS_REMOTE_READ ? fresh_base(device, memory, length) : (uintptr_t)memory;
}

static struct verbs_mr describe(struct ibv_mr *made, enum verbs_access access, uint64_t base)
{
    bool remote = access != VERBS_LOCAL_WRITE;

    return (struct verbs_mr){
        .mr = made, .key = remote ? made->rkey : made->lkey, .is_remote = remote, .base = base};
}

int verbs_mr_register(struct verbs_device *device, void *memory, size_t length,
                      enum verbs_access access, struct verbs_mr *mr, struct error *error)
{
    uint64_t base = base_for(device, memory, length, access);
    struct ibv_mr *made;

    if (access == VERBS_REMOTE_READ && !device->info.can_read)
        return FAIL(error, -EOPNOTSUPP, "%s has no RDMA READ; use an instance type that has",
                    device->info.name);
    made =
        device->provider->reg_mr_iova(device->pd, memory, length, base, flags_of(device, access));
    if (!made)
        return registration_failed(device, memory, length, errno, error);
    *mr = describe(made, access, base);
    mr->pinned = bytes_to_pin(device, memory, length);
    atomic_fetch_add_explicit(&pinned_bytes, mr->pinned, memory_order_relaxed);
    return 0;
}

int verbs_mr_register_dmabuf(struct verbs_device *device, int dmabuf, void *memory, size_t length,
                             enum verbs_access access, struct verbs_mr *mr, struct error *error)
{
    uint64_t base = base_for(device, memory, length, access);
    struct ibv_mr *made = device->provider->reg_dmabuf_mr(device->pd, 0, length, base, dmabuf,
                                                          flags_of(device, access));

    if (!made)
        return FAIL(error, -errno,
                    "cannot register a dma-buf of %zu bytes with %s: %m; the efa driver and the "
                    "GPU's must both support that",
                    length, device->info.name);
    *mr = describe(made, access, base);
    return 0;
}

/* Returns 0 or an errno. */
static int deregister_with_retries(struct verbs_device *device, struct ibv_mr *mr)
{
    int cause = device->provider->dereg_mr(mr);

    for (unsigned retries = 0; cause && retries < RETRIES; retries++) {
        usleep(RETRY_MICROSECONDS);
        cause = device->provider->dereg_mr(mr);
    }
    return cause;
}

void verbs_mr_deregister(struct verbs_device *device, struct verbs_mr *mr)
{
    int cause = deregister_with_retries(device, mr->mr);

    if (cause)
        log_error("%s did not deregister the MR with key %#" PRIx32 ": %s; check dmesg",
                  device->info.name, mr->key, strerror(cause));
    /* Only our own WRs use an lkey. A peer can use an rkey for as long as we have a QP. */
    if (cause && mr->is_remote) {
        device->lost = true;
        while (device->qp_count)
            usleep(RETRY_MICROSECONDS);
        cause = device->provider->dereg_mr(mr->mr);
    }
    if (!cause)
        atomic_fetch_sub_explicit(&pinned_bytes, mr->pinned, memory_order_relaxed);
    mr->mr = NULL;
}
