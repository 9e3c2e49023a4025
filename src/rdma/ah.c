/* A device's address handles: one for each GID, counted. */
#include "base/random.h"
#include "base/rcu.h"
#include "rdma/provider.h"

#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define GID_SIZE 16

struct verbs_ah {
    struct rcu_table_node node;
    struct ibv_ah *ah;
    uint8_t gid[GID_SIZE];
    unsigned references;
};

static uint64_t gid_hash(const uint8_t gid[GID_SIZE])
{
    uint64_t halves[2];

    memcpy(halves, gid, sizeof halves);
    return random_mix(random_mix(halves[0]) ^ halves[1]);
}

static bool has_gid(const struct rcu_table_node *node, const void *gid)
{
    return memcmp(CONTAINER_OF(node, struct verbs_ah, node)->gid, gid, GID_SIZE) == 0;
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
                          struct verbs_ah **address, struct error *error)
{
    struct ibv_ah_attr attributes = {.is_global = 1, .port_num = VERBS_PORT};
    struct verbs_ah *created = calloc(1, sizeof *created);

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

int verbs_ah_acquire(struct verbs_device *device, const uint8_t gid[16], struct verbs_ah **address,
                     struct error *error)
{
    struct rcu_table_node *node = rcu_table_find(device->addresses, gid_hash(gid), has_gid, gid);

    if (!node)
        return address_create(device, gid, address, error);
    *address = CONTAINER_OF(node, struct verbs_ah, node);
    (*address)->references++;
    return 0;
}

void verbs_ah_release(struct verbs_device *device, struct verbs_ah *address)
{
    if (--address->references > 0)
        return;
    /* No grace period: only the control thread reads the table. */
    rcu_table_remove(device->addresses, &address->node);
    device->provider->destroy_ah(address->ah);
    free(address);
}

struct ibv_ah *verbs_ah_handle(const struct verbs_ah *address)
{
    return address->ah;
}
