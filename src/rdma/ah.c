/* A device's address handles: one for each GID, counted. */
#include "base/random.h"
#include "base/rcu.h"
#include "rdma/provider.h"

#include <arpa/inet.h>
#include <assert.h>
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

static int create_failed(const struct verbs_device *device, const uint8_t gid[GID_SIZE], int cause,
                         struct error *error)
{
    char text[INET6_ADDRSTRLEN];

    inet_ntop(AF_INET6, gid, text, sizeof text);
    if (cause == ENOMEM)
        return FAIL(error, -ENOMEM,
                    "%s cannot address %s: its limit of %" PRIu32 " address handles is reached; "
                    "use fewer peers on this device",
                    device->info.name, text, device->limits.ahs);
    return FAIL(error, -cause, "%s cannot address %s: %s; the peer must be %s", device->info.name,
                text, strerror(cause),
                device->info.software ? "a software device too"
                                      : "an EFA device in this Availability Zone");
}

static int create_ah(struct verbs_device *device, const uint8_t gid[GID_SIZE], struct verbs_ah **ah,
                     struct error *error)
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
        return create_failed(device, gid, cause, error);
    }
    memcpy(created->gid, gid, GID_SIZE);
    created->references = 1;
    rcu_table_add(device->ahs, gid_hash(gid), &created->node);
    *ah = created;
    return 0;
}

int verbs_ah_acquire(struct verbs_device *device, const uint8_t gid[16], struct verbs_ah **ah,
                     struct error *error)
{
    struct rcu_table_node *node = rcu_table_find(device->ahs, gid_hash(gid), has_gid, gid);

    if (!node)
        return create_ah(device, gid, ah, error);
    *ah = CONTAINER_OF(node, struct verbs_ah, node);
    (*ah)->references++;
    return 0;
}

void verbs_ah_release(struct verbs_device *device, struct verbs_ah *ah)
{
    assert(ah->references > 0);
    if (--ah->references > 0)
        return;
    /* No grace period: only the control thread reads the table. */
    rcu_table_remove(device->ahs, &ah->node);
    device->provider->destroy_ah(ah->ah);
    free(ah);
}

struct ibv_ah *verbs_ah_ibv(const struct verbs_ah *ah)
{
    return ah->ah;
}
