/* The model's device: its listening socket, and its tables of keys and address handles. */
#include "rdma/soft/internal.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const uint8_t gid_prefix[12] = {0xfe, 0x80};

int soft_device_open(struct in_addr address, uint64_t seed, struct soft_device **device,
                     struct error *error)
{
    int listener = soft_listen(address, SOFT_PORT, error);
    struct soft_device *opened;

    if (listener < 0)
        return listener;
    opened = calloc(1, sizeof *opened);
    if (opened)
        opened->regions = calloc(SOFT_KEYS_MAX, sizeof(struct soft_region *));
    if (!opened || !opened->regions) {
        free(opened);
        close(listener);
        return FAIL(error, -ENOMEM, "out of memory for a software device");
    }
    opened->host = address;
    opened->listener = listener;
    opened->random.state = seed;
    pthread_mutex_init(&opened->pause_lock, NULL);
    pthread_mutex_init(&opened->connections_lock, NULL);
    CDS_INIT_LIST_HEAD(&opened->connections);
    *device = opened;
    return 0;
}

void soft_device_close(struct soft_device *device)
{
    close(device->listener);
    pthread_mutex_destroy(&device->connections_lock);
    pthread_mutex_destroy(&device->pause_lock);
    free(device->regions);
    free(device);
}

void soft_device_gid(const struct soft_device *device, uint8_t gid[16])
{
    memcpy(gid, gid_prefix, sizeof gid_prefix);
    memcpy(gid + sizeof gid_prefix, &device->host, sizeof device->host);
}

void soft_device_pause(struct soft_device *device)
{
    pthread_mutex_lock(&device->pause_lock);
    /* Relaxed: each QP's lock publishes the flag to whoever takes that lock next. */
    atomic_store_explicit(&device->paused, true, memory_order_relaxed);
    for (size_t i = 0; i < SOFT_QPS_MAX; i++) {
        if (!device->qps[i])
            continue;
        pthread_mutex_lock(&device->qps[i]->lock);
        pthread_mutex_unlock(&device->qps[i]->lock);
    }
}

void soft_device_resume(struct soft_device *device)
{
    /* Publishes the changes to soft_qp_enter(). */
    atomic_store_explicit(&device->paused, false, memory_order_release);
    pthread_mutex_unlock(&device->pause_lock);
}

void soft_qp_enter(struct soft_qp *qp)
{
    struct soft_device *device = qp->device;

    pthread_mutex_lock(&qp->lock);
    if (!atomic_load_explicit(&device->paused, memory_order_acquire))
        return;
    pthread_mutex_unlock(&qp->lock);
    pthread_mutex_lock(&device->pause_lock);
    pthread_mutex_lock(&qp->lock);
    pthread_mutex_unlock(&device->pause_lock);
}

void soft_qp_leave(struct soft_qp *qp)
{
    pthread_mutex_unlock(&qp->lock);
}

static int place_region(struct soft_device *device, struct soft_region *region)
{
    for (uint32_t tried = 0; tried < SOFT_KEYS_MAX; tried++) {
        device->last_key = device->last_key % SOFT_KEYS_MAX + 1;
        if (!device->regions[device->last_key - 1]) {
            device->regions[device->last_key - 1] = region;
            return (int)device->last_key;
        }
    }
    return -ENOMEM;
}

int soft_key_create(struct soft_device *device, const struct soft_region *region)
{
    struct soft_region *copy;
    int key;

    if (!region->memory || region->length == 0 || region->length > UINT64_MAX - region->base)
        return -EINVAL;
    copy = malloc(sizeof *copy);
    if (!copy)
        return -ENOMEM;
    *copy = *region;
    soft_device_pause(device);
    key = place_region(device, copy);
    soft_device_resume(device);
    if (key < 0)
        free(copy);
    return key;
}

void soft_key_destroy(struct soft_device *device, uint32_t key)
{
    soft_device_pause(device);
    soft_responder_revoke(device, key);
    free(device->regions[key - 1]);
    device->regions[key - 1] = NULL;
    soft_device_resume(device);
}

uint8_t *soft_key_resolve(const struct soft_device *device, const struct soft_range *range,
                          enum soft_access access)
{
    const struct soft_region *region;

    if (range->key == 0 || range->key > SOFT_KEYS_MAX)
        return NULL;
    region = device->regions[range->key - 1];
    return region ? soft_region_resolve(region, range, access) : NULL;
}

static bool address_is(const struct soft_address *address, struct in_addr host)
{
    return address->references > 0 && address->host.s_addr == host.s_addr;
}

int soft_address_find(const struct soft_device *device, struct in_addr host, int guess)
{
    if (guess >= 0 && address_is(&device->addresses[guess], host))
        return guess;
    for (int number = 0; number < SOFT_ADDRESSES_MAX; number++)
        if (address_is(&device->addresses[number], host))
            return number;
    return -1;
}

static int free_address(const struct soft_device *device)
{
    for (int number = 0; number < SOFT_ADDRESSES_MAX; number++)
        if (device->addresses[number].references == 0)
            return number;
    return -ENOMEM;
}

int soft_address_create(struct soft_device *device, const uint8_t gid[16])
{
    struct in_addr host;
    int number;

    memcpy(&host, gid + sizeof gid_prefix, sizeof host);
    if (memcmp(gid, gid_prefix, sizeof gid_prefix) != 0 || !soft_is_unicast(host))
        return -EINVAL;
    soft_device_pause(device);
    number = soft_address_find(device, host, -1);
    if (number < 0)
        number = free_address(device);
    if (number >= 0) {
        device->addresses[number].host = host;
        device->addresses[number].references++;
    }
    soft_device_resume(device);
    return number;
}

void soft_address_destroy(struct soft_device *device, uint16_t number)
{
    soft_device_pause(device);
    if (--device->addresses[number].references == 0)
        for (size_t i = 0; i < SOFT_QPS_MAX; i++)
            if (device->qps[i])
                soft_requester_forget(device->qps[i], number);
    soft_device_resume(device);
}
