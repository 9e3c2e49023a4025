/*
 * Telling whether data that has no version has been written. Every write needs a lock, and the
 * server drops ours to grant that. So if ours is still there to be cancelled, nobody has written.
 */
#include "lustre/layout.h"
#include "lustre/lock.h"

#include <stdlib.h>

/* An old object's id in the form of a FID. Its locks are named by its plain number. */
#define SEQUENCE_IDIF_FIRST UINT64_C(0x100000000)
#define SEQUENCE_IDIF_LAST UINT64_C(0x1ffffffff)

struct watch_lock {
    struct import *target;
    uint64_t handle; /* 0 if it was not granted */
};

static struct fid resource_of(const uint8_t *object_id)
{
    const struct fid id = {load_le64(object_id), load_le32(object_id + 8)};

    if (id.object && id.sequence >= SEQUENCE_IDIF_FIRST && id.sequence <= SEQUENCE_IDIF_LAST)
        return (struct fid){(id.sequence & 0xffff) << 32 | id.object, 0};
    return id;
}

static uint32_t locks_needed(const struct inode *inode, const struct component *component)
{
    if (component->kind == COMPONENT_ON_MDT)
        return 1;
    return inode->has_unversioned_data ? component->stripe_count : 0;
}

static int start_lock(struct caller *caller, struct fid fid, const struct component *component,
                      uint32_t stripe, struct rpc *rpc)
{
    bool is_on_mdt = component->kind == COMPONENT_ON_MDT;
    struct import *target;
    int status = is_on_mdt
                     ? lustre_mdt_of(caller, fid, &target)
                     : lustre_import(caller, TARGET_OST, component_ost(component, stripe), &target);

    if (status)
        return status;
    if (is_on_mdt)
        lock_request(rpc, target, LOCK_ON_MDT_DATA, fid);
    else
        lock_request(rpc, target, LOCK_ON_OBJECT,
                     resource_of(component_object_id(component, stripe)));
    rpc_start(rpc);
    return 0;
}

/* A lock that is refused is no failure: the watch then just vouches for nothing. */
static int lock_mirror(struct caller *caller, const struct inode *inode,
                       const struct mirror *mirror, struct watch *watch)
{
    size_t count = 0;
    int status = 0;

    for (size_t i = 0; i < mirror->count; i++)
        count += locks_needed(inode, &mirror->components[i]);
    if (!count)
        return 0;
    struct rpc *rpcs = calloc(count, sizeof *rpcs);

    if (!rpcs || !(watch->locks = calloc(count, sizeof *watch->locks)))
        status = OUT_OF_MEMORY(&caller->error);
    for (const struct component *each = mirror->components; !status && watch->count < count; each++)
        for (uint32_t stripe = 0; !status && stripe < locks_needed(inode, each); stripe++)
            if (!(status = start_lock(caller, inode->fid, each, stripe, &rpcs[watch->count])))
                watch->count++;
    for (size_t i = 0; i < watch->count; i++) {
        struct error ignored;

        rpc_wait(&rpcs[i], 0, &ignored);
        watch->locks[i] = (struct watch_lock){rpcs[i].import, lock_granted(&rpcs[i])};
        rpc_free(&rpcs[i]);
    }
    free(rpcs);
    return status;
}

bool watch_end(struct watch *watch)
{
    struct rpc *rpcs = watch->count ? calloc(watch->count, sizeof *rpcs) : NULL;
    bool has_held = rpcs || !watch->count;
    size_t started = 0;

    for (size_t i = 0; rpcs && i < watch->count; i++) {
        if (watch->locks[i].handle) {
            lock_cancel_request(&rpcs[started], watch->locks[i].target, watch->locks[i].handle);
            rpc_start(&rpcs[started++]);
        }
    }
    for (size_t i = 0; i < started; i++) {
        struct error ignored;

        has_held &= rpc_wait(&rpcs[i], 0, &ignored) == 0;
        rpc_free(&rpcs[i]);
    }
    has_held &= started == watch->count;
    free(rpcs);
    free(watch->locks);
    *watch = (struct watch){0};
    return has_held;
}

/* Only a file with a single mirror in sync can be written without a change to its layout. */
static int watch_begin(struct caller *caller, const struct inode *inode, struct watch *watch)
{
    struct layout layout;

    if (inode->size_is_mdts)
        return inode_refuse_foreign(inode, &caller->error);
    int status = layout_parse(&layout, inode->layout, &caller->error);

    if (status)
        return status;
    status = lock_mirror(caller, inode, layout.mirrors, watch);
    layout_free(&layout);
    return status;
}

/* The new locks come first, so that no write can fall between the two sets. */
int watch_renew(struct caller *caller, const struct inode *inode, struct watch *watch)
{
    struct watch next = {.is_begun = true, .version = inode->version};
    int status = watch_begin(caller, inode, &next);
    bool is_same = watch->is_begun && watch->version == inode->version;

    is_same &= watch_end(watch);
    if (status) {
        watch_end(&next);
        return status;
    }
    *watch = next;
    return is_same;
}
