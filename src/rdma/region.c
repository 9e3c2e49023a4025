#include "rdma/region.h"

#include "base/cache.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

/* How long a revocation waits for the other grants. Their peers' READs fail after that. */
#define DRAIN_TIME (2 * SECOND)

struct verbs_rkey {
    struct verbs_mr mr;
    struct verbs_region *region;
    _Atomic uint32_t references; /* one for each grant, and one while workers can find it */

    /* The registrar's. */
    bool is_retired;
    struct cds_list_head revoked_grants;
    struct rcu_callback grace;
    struct task unlisted;
    struct timer drain_limit;
    struct task drained;
};

static int register_mr(const struct verbs_region *region, enum verbs_access access,
                       struct verbs_mr *mr, struct error *error)
{
    if (region->dmabuf)
        return verbs_mr_register_dmabuf(region->device, *region->dmabuf, region->memory,
                                        region->size, access, mr, error);
    return verbs_mr_register(region->device, region->memory, region->size, access, mr, error);
}

static int register_remote(struct verbs_region *region, struct error *error)
{
    struct verbs_rkey *rkey = cache_lines_alloc(sizeof *rkey);
    int status = rkey ? register_mr(region, VERBS_REMOTE_READ, &rkey->mr, error)
                      : FAIL(error, -ENOMEM, "out of memory for an rkey");

    if (status) {
        free(rkey);
        return status;
    }
    rkey->region = region;
    atomic_init(&rkey->references, 1);
    CDS_INIT_LIST_HEAD(&rkey->revoked_grants);
    atomic_store_explicit(&region->remote, rkey, memory_order_release);
    return 0;
}

int verbs_region_register(struct verbs_region *region, enum verbs_access access,
                          struct error *error)
{
    assert(worker_is_current(region->registrar) && access != VERBS_REMOTE_WRITE);
    if (access == VERBS_REMOTE_READ)
        return region->remote ? 0 : register_remote(region, error);
    if (region->has_local)
        return 0;
    int status = register_mr(region, access, &region->local, error);

    atomic_store_explicit(&region->has_local, status == 0, memory_order_release);
    return status;
}

void verbs_region_deregister(struct verbs_region *region)
{
    if (region->remote) {
        assert(region->remote->references == 1);
        verbs_mr_deregister(region->device, &region->remote->mr);
        free(region->remote);
    }
    if (region->has_local)
        verbs_mr_deregister(region->device, &region->local);
}

static struct verbs_address address_in(const struct verbs_region *region, const struct verbs_mr *mr,
                                       const uint8_t *data)
{
    return (struct verbs_address){mr->base + (uint64_t)(data - region->memory), mr->key};
}

bool verbs_region_as_sink(const struct verbs_region *region, const uint8_t *data,
                          struct verbs_address *local)
{
    if (!atomic_load_explicit(&region->has_local, memory_order_acquire))
        return false;
    *local = address_in(region, &region->local, data);
    return true;
}

bool verbs_grant(struct verbs_region *region, const uint8_t *data, struct verbs_grant *grant,
                 struct verbs_address *remote)
{
    assert(!grant->rkey);
    grant->rkey = atomic_load_explicit(&region->remote, memory_order_acquire);
    if (!grant->rkey)
        return false;
    /* The count cannot be 0: a retired rkey keeps one reference for a grace period. */
    atomic_fetch_add_explicit(&grant->rkey->references, 1, memory_order_relaxed);
    *remote = address_in(region, &grant->rkey->mr, data);
    return true;
}

/* The region is still there, since the messages of the revoked grants use it. */
static void finish_revocations(struct verbs_rkey *rkey)
{
    struct cds_list_head *node;

    if (rkey->mr.mr) {
        assert(!cds_list_empty(&rkey->revoked_grants));
        rcu_sleep_begin();
        verbs_mr_deregister(rkey->region->device, &rkey->mr);
        rcu_sleep_end();
    }
    while ((node = list_pop(&rkey->revoked_grants))) {
        struct verbs_grant *grant = CONTAINER_OF(node, struct verbs_grant, node);

        worker_post(grant->worker, &grant->task, grant->revoked);
    }
}

static void rkey_drained(struct task *task)
{
    struct verbs_rkey *rkey = CONTAINER_OF(task, struct verbs_rkey, drained);

    assert(rkey->references == 0);
    worker_timer_cancel(&rkey->drain_limit);
    finish_revocations(rkey);
    free(rkey);
}

static void drain_time_ended(struct timer *timer)
{
    finish_revocations(CONTAINER_OF(timer, struct verbs_rkey, drain_limit));
}

static void release(struct verbs_rkey *rkey)
{
    if (atomic_fetch_sub_explicit(&rkey->references, 1, memory_order_acq_rel) == 1)
        worker_post(rkey->region->registrar, &rkey->drained, rkey_drained);
}

void verbs_grant_end(struct verbs_grant *grant)
{
    struct verbs_rkey *rkey = grant->rkey;

    grant->rkey = NULL;
    release(rkey);
}

/* No worker can make another grant under the rkey now. */
static void rkey_unlisted(struct task *task)
{
    struct verbs_rkey *rkey = CONTAINER_OF(task, struct verbs_rkey, unlisted);

    rkey->drain_limit.run = drain_time_ended;
    if (rkey->references > 1)
        worker_timer_ensure(rkey->region->registrar, &rkey->drain_limit, DRAIN_TIME);
    release(rkey);
}

static void grace_ended(struct rcu_callback *callback)
{
    struct verbs_rkey *rkey = CONTAINER_OF(callback, struct verbs_rkey, grace);

    worker_post(rkey->region->registrar, &rkey->unlisted, rkey_unlisted);
}

static void retire_rkey(struct task *task)
{
    struct verbs_grant *grant = CONTAINER_OF(task, struct verbs_grant, task);
    struct verbs_rkey *rkey = grant->rkey;

    grant->retired_rkey = !rkey->is_retired;
    rkey->is_retired = true;
    if (grant->retired_rkey) {
        assert(rkey->region->remote == rkey);
        atomic_store_explicit(&rkey->region->remote, NULL, memory_order_relaxed);
        rcu_after_grace(&rkey->grace, grace_ended);
    }
    cds_list_add_tail(&grant->node, &rkey->revoked_grants);
    verbs_grant_end(grant);
    if (!rkey->mr.mr) /* only this thread frees the rkey */
        finish_revocations(rkey);
}

void verbs_grant_revoke(struct verbs_grant *grant, struct worker *worker,
                        void (*revoked)(struct task *))
{
    grant->worker = worker;
    grant->revoked = revoked;
    worker_post(grant->rkey->region->registrar, &grant->task, retire_rkey);
}
