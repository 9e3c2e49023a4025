/* The RC model's MRs and type 2 windows. A key is an index of 24 bits and a tag of 8. */
#include "rdma/soft/rc/internal.h"

#include <errno.h>
#include <stdlib.h>

#define TAG_BITS 8
#define FIRST_CAPACITY 64U

static struct soft_rc_key *find(const struct soft_rc_device *device, uint32_t key)
{
    uint32_t index = (key >> TAG_BITS) - 1;
    struct soft_rc_key *found = index < device->key_capacity ? device->keys[index] : NULL;

    return found && found->key == key ? found : NULL;
}

/* The table stays half empty, so that a free index is near and is not soon used again. */
static bool make_room(struct soft_rc_device *device)
{
    uint32_t capacity = MAX(2 * device->key_capacity, FIRST_CAPACITY);
    struct soft_rc_key **keys;

    if (device->key_count == SOFT_RC_KEYS_MAX)
        return false;
    if (2 * device->key_count < device->key_capacity)
        return true;
    keys = reallocarray(device->keys, capacity, sizeof(struct soft_rc_key *));
    if (!keys)
        return false;
    while (device->key_capacity < capacity)
        keys[device->key_capacity++] = NULL;
    device->keys = keys;
    return true;
}

static struct soft_rc_key *create_key(struct ibv_pd *pd, const struct soft_rc_key *initial)
{
    struct soft_rc_device *device = soft_rc_device_of(pd->context);
    struct soft_rc_key *key = malloc(sizeof *key);

    pthread_mutex_lock(&device->lock);
    bool has_room = key && make_room(device);

    if (has_room) {
        do
            device->last_key_index = (device->last_key_index + 1) % device->key_capacity;
        while (device->keys[device->last_key_index]);
        *key = *initial;
        key->key = (device->last_key_index + 1) << TAG_BITS | device->last_key_tag;
        device->keys[device->last_key_index] = key;
        device->key_count++;
        if (device->last_key_index == 0)
            device->last_key_tag++;
    }
    pthread_mutex_unlock(&device->lock);
    return has_room ? key : soft_discard(key, -ENOMEM);
}

static void unbind(struct soft_rc_key *window)
{
    if (window->parent)
        window->parent->bound_windows--;
    window->parent = NULL;
}

static int destroy_key(struct ibv_context *context, struct soft_rc_key *key)
{
    struct soft_rc_device *device = soft_rc_device_of(context);

    pthread_mutex_lock(&device->lock);
    bool is_busy = key->bound_windows > 0;

    if (!is_busy) {
        unbind(key);
        device->keys[(key->key >> TAG_BITS) - 1] = NULL;
        device->key_count--;
        free(key);
    }
    pthread_mutex_unlock(&device->lock);
    return is_busy ? EBUSY : 0;
}

struct ibv_mr *soft_rc_reg_mr(struct ibv_pd *pd, void *memory, size_t length, uint64_t iova,
                              int access)
{
    struct soft_rc_key *key;

    if (length == 0 || (access & IBV_ACCESS_REMOTE_WRITE && !(access & IBV_ACCESS_LOCAL_WRITE)))
        return soft_discard(NULL, -EINVAL);
    if (soft_rc_device_of(pd->context)->is_iwarp)
        iova = (uintptr_t)memory; /* as siw does */
    key = create_key(pd, &(struct soft_rc_key){.region = {memory, length, iova, access}});
    if (!key)
        return NULL;
    key->mr = (struct ibv_mr){pd->context, pd, memory, length, 0, key->key, key->key};
    return &key->mr;
}

int soft_rc_dereg_mr(struct ibv_mr *mr)
{
    return destroy_key(mr->context, CONTAINER_OF(mr, struct soft_rc_key, mr));
}

struct ibv_mw *soft_rc_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
    struct soft_rc_key *key;

    if (type != IBV_MW_TYPE_2)
        return soft_discard(NULL, -EOPNOTSUPP);
    key = create_key(pd, &(struct soft_rc_key){.is_window = true});
    if (!key)
        return NULL;
    key->mw = (struct ibv_mw){.context = pd->context, .pd = pd, .rkey = key->key, .type = type};
    return &key->mw;
}

int soft_rc_dealloc_mw(struct ibv_mw *mw)
{
    return destroy_key(mw->context, CONTAINER_OF(mw, struct soft_rc_key, mw));
}

bool soft_rc_bind(struct ibv_qp *qp, const struct soft_rc_work *work)
{
    struct soft_rc_device *device = soft_rc_device_of(qp->context);
    struct soft_rc_key *window = find(device, work->rkey);
    uint8_t *memory =
        soft_rc_resolve(qp, &work->local, IBV_ACCESS_MW_BIND | IBV_ACCESS_LOCAL_WRITE);

    if (!window || !window->is_window || window->parent || !memory ||
        work->new_rkey >> TAG_BITS != work->rkey >> TAG_BITS)
        return false;
    window->key = work->new_rkey;
    window->region =
        (struct soft_region){memory, work->local.length, work->local.address, work->access};
    window->qp_number = qp->qp_num;
    window->parent = find(device, work->local.key);
    window->parent->bound_windows++;
    return true;
}

bool soft_rc_invalidate(struct ibv_qp *qp, uint32_t rkey)
{
    struct soft_rc_key *window = find(soft_rc_device_of(qp->context), rkey);

    if (!window || !window->parent || window->qp_number != qp->qp_num)
        return false;
    unbind(window);
    return true;
}

uint8_t *soft_rc_resolve(struct ibv_qp *qp, const struct soft_range *range, unsigned access)
{
    const struct soft_rc_key *key = find(soft_rc_device_of(qp->context), range->key);

    if (!key || (key->is_window && (access != IBV_ACCESS_REMOTE_WRITE || !key->parent ||
                                    key->qp_number != qp->qp_num)))
        return NULL;
    return soft_region_resolve(&key->region, range, access);
}
