#include "verbs/device.h"

#include "base/log.h"
#include "base/random.h"
#include "base/rcu.h"
#include "verbs/provider.h"

#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

/* The driver maps huge pages as such only if a key's base keeps the offset within them. */
#define HUGE_PAGE (UINT64_C(1) << 30)
/* Bases stay in the range of ordinary addresses, which is what other programs give the device. */
#define BASE_END (UINT64_C(1) << 47)

#define GID_SIZE 16

struct verbs_address {
    struct rcu_table_node node;
    struct ibv_ah *ah;
    uint8_t gid[GID_SIZE];
    unsigned references;
};

/* What the kernel counts against the memlock limit: every key of every real device, in full. */
static _Atomic uint64_t pinned_bytes;

static int start(struct verbs_device *device, const char *name, struct error *error)
{
    bool software = verbs_software_address(name) != NULL;
    int status;

    device->provider = software ? &verbs_soft_provider : &verbs_hardware_provider;
    device->next_base = random_seed() % BASE_END / HUGE_PAGE * HUGE_PAGE;
    device->addresses = rcu_table_create();
    if (!device->addresses)
        return FAIL(error, -ENOMEM, "cannot open %s: out of memory", name);
    status = device->provider->open(device, name, error);
    if (status < 0)
        rcu_table_destroy(device->addresses);
    return status;
}

int verbs_device_open(const char *name, struct verbs_device **device, struct error *error)
{
    struct verbs_device *opened = calloc(1, sizeof *opened);
    int status;

    if (!opened)
        return FAIL(error, -ENOMEM, "cannot open %s: out of memory", name);
    status = start(opened, name, error);
    if (status < 0) {
        free(opened);
        return status;
    }
    *device = opened;
    return 0;
}

void verbs_device_close(struct verbs_device *device)
{
    device->provider->close(device);
    rcu_table_destroy(device->addresses);
    free(device);
}

const struct verbs_device_info *verbs_device_info(const struct verbs_device *device)
{
    return &device->info;
}

int verbs_device_fd(const struct verbs_device *device)
{
    return device->context->async_fd;
}

bool verbs_device_is_lost(struct verbs_device *device)
{
    struct ibv_async_event event;

    if (verbs_device_fd(device) < 0)
        return false;
    while (ibv_get_async_event(device->context, &event) == 0) {
        device->lost |= event.event_type == IBV_EVENT_DEVICE_FATAL;
        ibv_ack_async_event(&event);
    }
    device->lost |= errno == EIO;
    return device->lost;
}

static uint64_t fresh_base(struct verbs_device *device, const void *memory, size_t length)
{
    uint64_t offset = (uintptr_t)memory % HUGE_PAGE;
    uint64_t span = roundup(offset + length, HUGE_PAGE);

    if (device->next_base == 0 || device->next_base + span > BASE_END)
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

int verbs_key_register(struct verbs_device *device, void *memory, size_t length,
                       enum verbs_access access, struct verbs_key *key, struct error *error)
{
    bool remote = access == VERBS_REMOTE_READ;
    uint64_t base = remote ? fresh_base(device, memory, length) : (uintptr_t)memory;
    struct ibv_mr *mr;

    if (remote && !device->info.can_read)
        return FAIL(error, -EOPNOTSUPP, "%s has no RDMA READ; use an instance type that has",
                    device->info.name);
    mr = device->provider->reg_mr_iova(device->pd, memory, length, base,
                                       remote ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_LOCAL_WRITE);
    if (!mr)
        return registration_failed(device, memory, length, errno, error);
    atomic_fetch_add_explicit(&pinned_bytes, bytes_to_pin(device, memory, length),
                              memory_order_relaxed);
    *key = (struct verbs_key){.mr = mr, .value = remote ? mr->rkey : mr->lkey, .base = base};
    return 0;
}

void verbs_key_deregister(struct verbs_device *device, struct verbs_key *key)
{
    uint64_t pinned = bytes_to_pin(device, key->mr->addr, key->mr->length);
    int cause = device->provider->dereg_mr(key->mr);

    if (cause)
        log_error("%s did not give up key %#" PRIx32 ": %s; check dmesg", device->info.name,
                  key->value, strerror(cause));
    else
        atomic_fetch_sub_explicit(&pinned_bytes, pinned, memory_order_relaxed);
    key->mr = NULL;
}

static uint64_t gid_hash(const uint8_t gid[GID_SIZE])
{
    uint64_t halves[2];

    memcpy(halves, gid, sizeof halves);
    return random_mix(random_mix(halves[0]) ^ halves[1]);
}

static bool has_gid(const struct rcu_table_node *node, const void *gid)
{
    return memcmp(CONTAINER_OF(node, struct verbs_address, node)->gid, gid, GID_SIZE) == 0;
}

static int address_failed(const struct verbs_device *device, const uint8_t gid[GID_SIZE], int cause,
                          struct error *error)
{
    char text[INET6_ADDRSTRLEN];

    inet_ntop(AF_INET6, gid, text, sizeof text);
    if (cause == ENOMEM)
        return FAIL(error, -ENOMEM,
                    "%s cannot address %s: its limit of %" PRIu32 " address handles is reached; "
                    "use fewer peers on this device",
                    device->info.name, text, device->limits.address_handles);
    return FAIL(error, -cause, "%s cannot address %s: %s; the peer must be %s", device->info.name,
                text, strerror(cause),
                device->info.software ? "a software device too"
                                      : "an EFA device in this Availability Zone");
}

static int address_create(struct verbs_device *device, const uint8_t gid[GID_SIZE],
                          struct verbs_address **address, struct error *error)
{
    struct ibv_ah_attr attributes = {.is_global = 1, .port_num = VERBS_PORT};
    struct verbs_address *created = calloc(1, sizeof *created);

    if (!created)
        return FAIL(error, -ENOMEM, "%s cannot address a peer: out of memory", device->info.name);
    memcpy(attributes.grh.dgid.raw, gid, GID_SIZE);
    created->ah = device->provider->create_ah(device->pd, &attributes);
    if (!created->ah) {
        int cause = errno;

        free(created);
        return address_failed(device, gid, cause, error);
    }
    memcpy(created->gid, gid, GID_SIZE);
    created->references = 1;
    rcu_table_add(device->addresses, gid_hash(gid), &created->node);
    *address = created;
    return 0;
}

int verbs_address_acquire(struct verbs_device *device, const uint8_t gid[16],
                          struct verbs_address **address, struct error *error)
{
    struct rcu_table_node *node = rcu_table_find(device->addresses, gid_hash(gid), has_gid, gid);

    if (!node)
        return address_create(device, gid, address, error);
    *address = CONTAINER_OF(node, struct verbs_address, node);
    (*address)->references++;
    return 0;
}

void verbs_address_release(struct verbs_device *device, struct verbs_address *address)
{
    if (--address->references > 0)
        return;
    /* No grace period: only the control thread reads the table. */
    rcu_table_remove(device->addresses, &address->node);
    device->provider->destroy_ah(address->ah);
    free(address);
}

struct ibv_ah *verbs_address_handle(const struct verbs_address *address)
{
    return address->ah;
}

const char *verbs_software_address(const char *name)
{
    const size_t length = strlen(VERBS_SOFT_PREFIX);

    return strncmp(name, VERBS_SOFT_PREFIX, length) == 0 ? name + length : NULL;
}
