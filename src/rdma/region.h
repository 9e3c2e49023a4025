/*
 * The MRs of one range of memory on one device, and the grants that let peers read it.
 *
 * The kernel makes an rkey for each transfer. In userspace that would block on firmware, so all the
 * grants of a region share one. To revoke a grant, that rkey is retired, and is deregistered once
 * the other grants under it have ended, or after 2 s. Later grants get a new one.
 */
#pragma once

#include "base/worker.h"
#include "rdma/device.h"

struct verbs_rkey;

/* The owner sets the first five fields, and zeroes the rest. */
struct verbs_region {
    struct verbs_device *device;
    struct worker *registrar; /* the thread that may block in the device's calls */
    uint8_t *memory;
    size_t size;
    const int *dmabuf; /* NULL, or the descriptor for whose bytes `memory` stands */

    struct verbs_mr local; /* an MR of its own, so that a revocation fails no READ of ours */
    _Atomic bool has_local;
    struct verbs_rkey *_Atomic remote;
};

/* These two run on the registrar. The first does nothing if the region has that access already. */
int verbs_region_register(struct verbs_region *region, enum verbs_access access,
                          struct error *error);

/* No grant may be left. */
void verbs_region_deregister(struct verbs_region *region);

/* How a work request or a peer names bytes of a region. */
struct verbs_address {
    uint64_t address;
    uint32_t key;
};

/* The lkey and address of `data`. False if the region is not registered for VERBS_LOCAL_WRITE. */
bool verbs_region_as_sink(const struct verbs_region *region, const uint8_t *data,
                          struct verbs_address *local);

/* A peer's right to read a region, for one transfer. */
struct verbs_grant {
    struct verbs_rkey *rkey; /* NULL unless the grant is in force */
    bool retired_rkey;       /* after a revocation: this one was the first under its rkey */
    struct worker *worker;
    void (*revoked)(struct task *task);
    struct task task;
    struct cds_list_head node;
};

/* Gives the rkey and address of `data`. False if the region must first be registered again. */
bool verbs_grant(struct verbs_region *region, const uint8_t *data, struct verbs_grant *grant,
                 struct verbs_address *remote);

/* The peer has said that it has finished reading, or has never been told the rkey. */
void verbs_grant_end(struct verbs_grant *grant);

/* Ends a grant without the peer's answer. Once the peer cannot read, `revoked` runs on `worker`. */
void verbs_grant_revoke(struct verbs_grant *grant, struct worker *worker,
                        void (*revoked)(struct task *));
