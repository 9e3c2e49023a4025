/*
 * Memory keys. The kernel makes a key for each transfer; userspace cannot, so a source region has
 * one that all its transfers share. When one of them ends without the peer's word that it has
 * finished reading, the key is replaced, drained of its healthy transfers and deregistered. Only
 * then is that transfer's buffer handed back.
 */
#include "lnd/efa/internal.h"

#include "base/cache.h"
#include "lnet/mem/region.h"

#include <errno.h>
#include <stdlib.h>

#define RENEWAL_INTERVAL SECOND

/* A region's keys on one device. */
struct registration {
    struct efa_ni *ni;
    struct lnet_region *region;
    struct verbs_mr local; /* apart, so that revoking the remote one fails no READ of ours */
    struct efa_key *_Atomic remote;
    struct cds_list_head keyless_node;
};

struct efa_key {
    struct verbs_mr verbs;
    struct registration *registration;
    _Atomic uint32_t references; /* one for each transfer, and one while workers can find it */

    /* The control thread's. */
    struct cds_list_head revokers;
    struct rcu_callback grace;
    struct task drained;
};

static struct registration *registration_of(const struct lnet_ni *ni,
                                            const struct lnet_region *region)
{
    return region->registrations[ni->index];
}

/* Publishes a new remote key, or NULL if none can be had. */
static int renew(struct registration *registration, struct error *error)
{
    const struct lnet_region *region = registration->region;
    struct efa_key *key = cache_lines_alloc(sizeof *key);
    int status = key ? verbs_mr_register(registration->ni->device, region->memory, region->size,
                                         VERBS_REMOTE_READ, &key->verbs, error)
                     : FAIL(error, -ENOMEM, "out of memory for a memory key");

    if (status == 0) {
        list_leave(&registration->keyless_node);
        key->registration = registration;
        atomic_init(&key->references, 1);
        CDS_INIT_LIST_HEAD(&key->revokers);
    } else {
        free(key);
        key = NULL;
    }
    atomic_store_explicit(&registration->remote, key, memory_order_release);
    return status;
}

static void destroy_key(struct efa_key *key)
{
    verbs_mr_deregister(key->registration->ni->device, &key->verbs);
    free(key);
}

static void destroy_registration(struct registration *registration)
{
    struct efa_key *key = atomic_load_explicit(&registration->remote, memory_order_relaxed);

    list_leave(&registration->keyless_node);
    if (key)
        destroy_key(key);
    if (registration->local.mr)
        verbs_mr_deregister(registration->ni->device, &registration->local);
    free(registration);
}

int efa_region_add(struct lnet_ni *ni, struct lnet_region *region, struct error *error)
{
    struct registration *registration = calloc(1, sizeof *registration);
    int status = 0;

    if (!registration)
        return FAIL(error, -ENOMEM, "out of memory for a region");
    registration->ni = CONTAINER_OF(ni, struct efa_ni, lnet);
    registration->region = region;
    if (region->is_sink)
        status = verbs_mr_register(registration->ni->device, region->memory, region->size,
                                   VERBS_LOCAL_WRITE, &registration->local, error);
    if (status == 0 && region->is_source)
        status = renew(registration, error);
    if (status)
        destroy_registration(registration);
    else
        region->registrations[ni->index] = registration;
    return status;
}

void efa_region_remove(struct lnet_ni *ni, struct lnet_region *region)
{
    destroy_registration(registration_of(ni, region));
}

void efa_buffer_as_sink(const struct efa_ni *ni, const struct lnet_buffer *buffer,
                        struct verbs_read *read)
{
    const struct verbs_mr *key = &registration_of(&ni->lnet, buffer->region)->local;

    read->local_key = key->value;
    read->local_address = key->base + (uint64_t)(buffer->data - buffer->region->memory);
    read->length = buffer->length;
}

struct efa_key *efa_key_acquire(const struct efa_ni *ni, const struct lnet_buffer *buffer,
                                struct efa_descriptor *descriptor)
{
    struct efa_key *key = atomic_load_explicit(&registration_of(&ni->lnet, buffer->region)->remote,
                                               memory_order_acquire);

    if (!key)
        return NULL;
    /* The count cannot be 0: a key keeps one reference for a grace period after it is replaced. */
    atomic_fetch_add_explicit(&key->references, 1, memory_order_relaxed);
    *descriptor = (struct efa_descriptor){
        .key = key->verbs.value,
        .address = key->verbs.base + (uint64_t)(buffer->data - buffer->region->memory),
        .length = buffer->length,
    };
    return key;
}

static struct efa_transfer *task_transfer(struct task *task)
{
    return CONTAINER_OF(task, struct efa_transfer, task);
}

static void revoked(struct task *task)
{
    struct efa_transfer *transfer = task_transfer(task);

    transfer->key = NULL;
    efa_transfer_finish(transfer, transfer->status);
}

static void renew_keyless(struct timer *timer)
{
    struct efa_ni *ni = CONTAINER_OF(timer, struct efa_ni, renewal);
    struct error error;

    while (!cds_list_empty(&ni->keyless)) {
        if (renew(cds_list_first_entry(&ni->keyless, struct registration, keyless_node), &error)) {
            cds_list_add_tail(list_pop(&ni->keyless), &ni->keyless);
            worker_timer_ensure(efa_control(ni), timer, RENEWAL_INTERVAL);
            return;
        }
    }
}

static void renew_later(struct registration *registration, const struct error *error)
{
    struct efa_ni *ni = registration->ni;

    log_error("a region cannot send large messages for now: %s", error->text);
    list_join(&registration->keyless_node, &ni->keyless);
    ni->renewal.run = renew_keyless;
    worker_timer_ensure(efa_control(ni), &ni->renewal, RENEWAL_INTERVAL);
}

/* The region is still there, since the revokers' messages use it. */
static void key_drained(struct task *task)
{
    struct efa_key *key = CONTAINER_OF(task, struct efa_key, drained);
    struct registration *registration = key->registration;
    struct cds_list_head revokers;
    struct cds_list_head *node;
    struct error error;

    list_take_all(&key->revokers, &revokers);
    destroy_key(key);
    registration->ni->lnet.node->control->counters[LNET_RKEY_REVOKED]++;
    /* If two keys did not fit under a limit, one does now. */
    if (!atomic_load_explicit(&registration->remote, memory_order_relaxed) &&
        renew(registration, &error))
        renew_later(registration, &error);
    while ((node = list_pop(&revokers))) {
        struct efa_transfer *transfer = CONTAINER_OF(node, struct efa_transfer, revoker_node);

        worker_post(transfer->peer->lnet.queue->worker, &transfer->task, revoked);
    }
}

void efa_key_release(struct efa_key *key)
{
    if (atomic_fetch_sub_explicit(&key->references, 1, memory_order_acq_rel) == 1)
        worker_post(efa_control(key->registration->ni), &key->drained, key_drained);
}

static void grace_ended(struct rcu_callback *callback)
{
    efa_key_release(CONTAINER_OF(callback, struct efa_key, grace));
}

static void revoke_on_control(struct task *task)
{
    struct efa_transfer *transfer = task_transfer(task);
    struct efa_key *key = transfer->key;
    struct error error;

    if (cds_list_empty(&key->revokers)) {
        (void)renew(key->registration,
                    &error); /* tried again, and reported, when this key has gone */
        rcu_after_grace(&key->grace, grace_ended);
    }
    cds_list_add_tail(&transfer->revoker_node, &key->revokers);
    efa_key_release(key);
}

void efa_key_revoke(struct efa_transfer *transfer)
{
    worker_post(efa_control(transfer->key->registration->ni), &transfer->task, revoke_on_control);
}
