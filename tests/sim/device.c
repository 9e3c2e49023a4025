/* verbs/device.h on the fabric. A device is named after its adapter. */
#include "client.h"
#include "core.h"
#include "fabric.h"
#include "plumbing.h"
#include "rules.h"

#include <errno.h>
#include <string.h>

#define GID_ADAPTER 15 /* the byte of a GID that holds the adapter's index */

static const char *name_of(const struct verbs_device *device)
{
    return device->adapter->name;
}

int verbs_device_open(const char *name, struct verbs_device **device, struct error *error)
{
    unsigned index = (unsigned)(name[0] - 'a') * RAILS_MAX + (unsigned)(name[1] - '0');
    struct adapter *adapter = &fabric.adapters[index];

    if (adapter->device)
        return FAIL(error, -EBUSY, "%s is open already", name);
    CHECK(fabric.device_count < DEVICES_MAX, "too many devices were opened");
    *device = adapter->device = &fabric.devices[fabric.device_count];
    **device = (struct verbs_device){
        .id = fabric.device_count++,
        .adapter = adapter,
        .descriptor = descriptor_open(),
        .info =
            {
                .gid = {0xfe, 0x80, [GID_ADAPTER] = (uint8_t)index},
                .can_read = true,
                .send_size = SEND_SIZE,
                .numa_node = -1,
                .pci_bus = (uint8_t)(index % RAILS_MAX),
            },
    };
    memcpy((*device)->info.name, adapter->name, sizeof adapter->name);
    rules_opened(*device);
    return 0;
}

void verbs_device_close(struct verbs_device *device)
{
    for (unsigned i = 0; i < DEVICE_QUEUES_MAX; i++)
        CHECK(!device->queues[i], "leak: %s is closed with a queue", name_of(device));
    for (unsigned i = 0; i < DEVICE_KEYS_MAX; i++)
        CHECK(!device->keys[i].memory, "leak: %s is closed with a key", name_of(device));
    CHECK(!device->address_count, "leak: %s is closed with an address handle", name_of(device));
    descriptor_close(device->descriptor);
    device->gone = true;
    device->adapter->device = NULL;
}

void device_fail(struct verbs_device *device, bool reported)
{
    struct work *work;

    if (device->gone)
        return;
    device->gone = true;
    device->lost = reported;
    descriptor_set_readable(device->descriptor, reported);
    for (unsigned i = 0; i < DEVICE_QUEUES_MAX; i++) {
        if (!device->queues[i])
            continue;
        cds_list_for_each_entry(work, &device->queues[i]->posted, node)
            work->cancelled_at = sim.now;
    }
}

const struct verbs_device_info *verbs_device_info(const struct verbs_device *device)
{
    return &device->info;
}

int verbs_device_fd(const struct verbs_device *device)
{
    return device->descriptor;
}

bool verbs_device_is_lost(struct verbs_device *device)
{
    descriptor_set_readable(device->descriptor, false);
    return device->lost;
}

/* A key's number is used again at once, and its base never. */
int verbs_mr_register(struct verbs_device *device, void *memory, size_t length,
                      enum verbs_access access, struct verbs_mr *key, struct error *error)
{
    uint32_t number = 0;

    if (access == VERBS_REMOTE_READ)
        clients_check_remote_key(memory, length);
    while (number < DEVICE_KEYS_MAX && device->keys[number].memory)
        number++;
    if (number == DEVICE_KEYS_MAX || sim.now < device->adapter->keyless_until ||
        one_in(fabric.weather.key_failure_rate)) {
        fabric.keys_refused++;
        TRACE("%s refuses a key", name_of(device));
        return FAIL(error, -ENOMEM, "%s is out of keys", name_of(device));
    }
    struct registration *registration = &device->keys[number];

    *registration = (struct registration){memory, length, random_next(&sim.random) >> 8, access};
    *key = (struct verbs_mr){
        .mr = (struct ibv_mr *)registration, .key = number, .base = registration->base};
    return 0;
}

void verbs_mr_deregister(struct verbs_device *device, struct verbs_mr *key)
{
    struct registration *registration = &device->keys[key->key];

    CHECK(key->mr && registration->memory, "%s gives up a key twice", name_of(device));
    if (registration->access == VERBS_REMOTE_READ)
        TRACE("%s revokes key %u", name_of(device), key->key);
    registration->memory = NULL;
    key->mr = NULL;
}

uint8_t *device_resolve(const struct verbs_device *device, uint32_t key, uint64_t address,
                        uint32_t length, enum verbs_access access)
{
    const struct registration *registration = &device->keys[key % DEVICE_KEYS_MAX];
    uint64_t offset = address - registration->base;

    if (key >= DEVICE_KEYS_MAX || !registration->memory || registration->access != access ||
        offset > registration->length || length > registration->length - offset)
        return NULL;
    return registration->memory + offset;
}

int verbs_ah_acquire(struct verbs_device *device, const uint8_t gid[16], struct verbs_ah **address,
                     struct error *error)
{
    CHECK(gid[0] == 0xfe && gid[GID_ADAPTER] < ADAPTERS_MAX, "%s addresses a GID that nobody has",
          name_of(device));
    struct verbs_ah *handle = &device->addresses[gid[GID_ADAPTER]];

    if (handle->references == 0 && (device->address_count >= fabric.weather.address_limit ||
                                    sim.now < device->adapter->handleless_until)) {
        device->setbacks += LONG_SETBACK;
        return FAIL(error, -ENOMEM, "%s is out of address handles", name_of(device));
    }
    device->address_count += handle->references++ == 0;
    handle->adapter = &fabric.adapters[gid[GID_ADAPTER]];
    *address = handle;
    return 0;
}

void verbs_ah_release(struct verbs_device *device, struct verbs_ah *address)
{
    CHECK(address->references, "%s gives up an address handle twice", name_of(device));
    if (--address->references)
        return;
    address->generation++;
    device->address_count--;
}
