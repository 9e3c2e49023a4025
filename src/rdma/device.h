/*
 * An EFA device, real or software, with its MRs and AHs. An RC device has the MRs alone. These
 * calls can block on firmware, so no worker makes them.
 */
#pragma once

#include "base/device_name.h"
#include "base/error.h"
#include "base/pci.h"

#define PCI_VENDOR_AMAZON 0x1d0f
#define VERBS_NAME_MAX 64

struct verbs_device;

struct verbs_device_info {
    char name[VERBS_NAME_MAX];
    uint8_t gid[16];
    bool software;
    bool can_read;
    bool takes_dmabuf;
    uint32_t send_size; /* the longest SEND */
    int numa_node;      /* -1 if unknown */
    struct pci_path pci_path;
    uint8_t pci_bus;
    uint8_t pci_devfn; /* of a software device: 0, since only the node knows its place */
};

/*
 * Writes the names of up to `most` real EFA devices, sorted, and returns how many. One that cannot
 * be opened is among them, so that opening it tells why.
 */
size_t verbs_device_list(char (*names)[VERBS_NAME_MAX], size_t most);

/* `name` is a real device's, or soft:ADDRESS. -ENODEV means that it is not there, for now. */
int verbs_device_open(const char *name, struct verbs_device **device, struct error *error);

/* Its QPs, MRs and AHs must be gone. */
void verbs_device_close(struct verbs_device *device);

const struct verbs_device_info *verbs_device_info(const struct verbs_device *device);

enum verbs_access {
    VERBS_LOCAL_WRITE,  /* the sink of our READs, and on an RC device the source of our WRITEs */
    VERBS_REMOTE_READ,  /* the source of a peer's */
    VERBS_REMOTE_WRITE, /* the sink of a peer's WRITE, on an RC device */
};

struct verbs_mr {
    struct ibv_mr *mr;
    uint32_t key; /* the lkey or the rkey, by its access */
    bool is_remote;
    uint64_t pinned; /* the bytes that count against the memlock limit */
    uint64_t base;   /* the address by which the device knows the first byte */
};

/*
 * Each rkey for READs gets a `base` of its own, so that a stale descriptor misses even if the
 * device reuses the rkey's number. One for WRITEs has the memory's address, since siw ignores any
 * other.
 */
int verbs_mr_register(struct verbs_device *device, void *memory, size_t length,
                      enum verbs_access access, struct verbs_mr *mr, struct error *error);

/* The same for the start of a dma-buf, on a device that takes them. `memory` is not touched. */
int verbs_mr_register_dmabuf(struct verbs_device *device, int dmabuf, void *memory, size_t length,
                             enum verbs_access access, struct verbs_mr *mr, struct error *error);

/*
 * When this returns, the device touches the memory no more, also for a READ that it had begun. If
 * the device refuses to drop an rkey, it counts as lost, and this waits until its QPs are
 * destroyed.
 */
void verbs_mr_deregister(struct verbs_device *device, struct verbs_mr *mr);

/* The reference-counted AH of a GID. A worker may use it while it holds a reference. */
struct verbs_ah;

int verbs_ah_acquire(struct verbs_device *device, const uint8_t gid[16], struct verbs_ah **ah,
                     struct error *error);
void verbs_ah_release(struct verbs_device *device, struct verbs_ah *ah);

/* Readable when the device has an event for verbs_device_is_lost(); -1 if it never has one. */
int verbs_device_fd(const struct verbs_device *device);

/* Sends the device a command, and counts it as lost if it takes none. This can block for 30 s. */
void verbs_device_check(struct verbs_device *device);

/* Takes the device's events, and says whether it has failed for good. Never blocks. */
bool verbs_device_is_lost(struct verbs_device *device);
