/*
 * Regions: memory that LNDs move data to and from. A region is registered with an NI's device when
 * it is first used there. That can block on firmware, so the node has a thread for it.
 */
#pragma once

#include "base/log.h"
#include "base/worker.h"
#include "wire/nid.h"

struct lnet_dmabuf;
struct lnet_ni;
struct lnet_node;
struct lnet_region;

enum lnet_memory {
    LNET_MEMORY_DAEMON, /* the daemon's own, such as a slab */
    LNET_MEMORY_MEMFD,  /* a client's, which the client can write at any time */
    LNET_MEMORY_DMABUF, /* a client's, which only devices can touch; see dmabuf.h */
};

/* Which peers may be given a key for a region. A key lets them read all of it. */
enum lnet_exposure {
    LNET_EXPOSE_NEVER,
    LNET_EXPOSE_TO_ONE, /* to the first peer that asks, and never to another */
    LNET_EXPOSE_TO_ALL,
};

enum lnet_access {
    LNET_ACCESS_LOCAL, /* only our own device reads or writes it */
    LNET_ACCESS_REMOTE_READ,
};

/* Contiguous bytes of a region. */
struct lnet_slice {
    struct lnet_region *region;
    uint8_t *data;
    size_t length;
};

/* A region's MRs on one NI. The LND embeds it in its own record. */
struct lnet_registration {
    struct lnet_ni *ni;
};

struct lnet_region {
    struct lnet_slice whole;
    const struct lnet_dmabuf *dmabuf; /* NULL for any other memory */
    enum lnet_memory memory;
    enum lnet_exposure exposure;
    struct nid reader; /* for LNET_EXPOSE_TO_ONE: that peer's primary NID, or the any-NID */

    /* Only the registrar writes these. The table is by NI index, and NULL before the first use. */
    struct lnet_registration *_Atomic *_Atomic registrations;
    struct cds_list_head node;

    /* For lnet_region_remove(). */
    struct task removal;
    struct worker *owner;
    void (*removed)(struct lnet_region *region);
};

/* The thread that registers and deregisters memory. It is offline for RCU while it blocks. */
struct lnet_registrar {
    struct worker loop;
    struct cds_list_head regions; /* those that have a table of registrations */
    struct log_limit log_limit;
};

void lnet_region_init(struct lnet_region *region, enum lnet_memory memory,
                      enum lnet_exposure exposure, void *data, size_t length);

/*
 * Deregisters a region that no message uses any more. Once no device can touch its memory,
 * `removed` runs on `owner`, which is the caller's loop. That may be before this returns.
 */
void lnet_region_remove(struct lnet_node *node, struct worker *owner, struct lnet_region *region,
                        void (*removed)(struct lnet_region *));

/* NULL if the region has not been used on the NI with that index. */
static inline struct lnet_registration *lnet_region_registration(const struct lnet_region *region,
                                                                 unsigned ni_index)
{
    struct lnet_registration *_Atomic *table =
        atomic_load_explicit(&region->registrations, memory_order_acquire);

    return table ? atomic_load_explicit(&table[ni_index], memory_order_acquire) : NULL;
}

/* An LND's request to the registrar. The message that needs it must not end meanwhile. */
struct lnet_registration_request {
    struct task task;
    struct lnet_ni *ni;
    struct lnet_region *region;
    enum lnet_access access;
    int status;
    struct worker *worker;
    void (*done)(struct task *task); /* runs on `worker`, with `status` set */
};

void lnet_region_register(struct lnet_registration_request *request);

/* Deregisters every region from the NI. Only for the registrar, or once its thread has ended. */
void lnet_regions_deregister(struct lnet_ni *ni);

int lnet_registrar_init(struct lnet_registrar *registrar, nanos now, struct error *error);

/* Every NI must be gone. Also safe on a zeroed registrar. */
void lnet_registrar_destroy(struct lnet_registrar *registrar);
