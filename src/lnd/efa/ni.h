/* An EFA NI, and its queue on each of its workers. */
#pragma once

#include "lnd/efa/channel.h"
#include "lnd/efa/limits.h"
#include "rdma/region.h"

/* The connection manager (CM): the QP that carries handshakes, on the control thread. */
struct efa_manager {
    struct efa_channel channel;
    struct cds_list_head send_queue;
    struct cds_list_head posted;
    struct cds_list_head rnr_waiters; /* to be sent again, since the receiver was not ready */
    struct cds_list_head ah_waiters;  /* waiting for the device to have a free AH */
    struct cds_list_head untrusted;   /* answers to untrusted NIDs that wait to become active */
    struct flush flush;
    struct timer retry;
    struct timer ah_retry;
    unsigned untrusted_queued;
    unsigned untrusted_active;
    unsigned inbound_count;
};

struct efa_ni {
    struct lnet_ni lnet;
    struct verbs_device *device;
    uint64_t epoch;
    struct efa_manager manager;
    ev_io device_events;
    struct timer check_timer;
    struct task check;
    bool is_being_checked; /* the registrar has `check` */

    /* The source of an empty REPLY. The kernel READs even that, so it needs a valid rkey. */
    void *blank_page;
    struct verbs_mr blank_mr;

    struct verbs_ah *own_ah; /* for READs into a dma-buf from our own slabs; or NULL */
};

struct efa_queue {
    struct lnet_ni_queue lnet;
    struct efa_channel channel;
    struct efa_qp qp;
    struct pool transfer_pool;
    struct cds_list_head swept;        /* peers that have had transfers since the last sweep */
    struct cds_list_head ready;        /* peers with something to post */
    struct cds_list_head paused;       /* peers that back off after an RNR error */
    struct cds_list_head ah_peers;     /* peers that hold an AH */
    struct cds_list_head slab_waiters; /* peers */
    struct flush slab_retry;
    struct flush flush;
    struct timer sweep;
    struct timer unpause;
};

static inline struct efa_ni *efa_ni_of(const struct efa_queue *queue)
{
    return CONTAINER_OF(queue->lnet.ni, struct efa_ni, lnet);
}

/* The device's longest SEND, since a receive that overflows may break the QP. */
static inline uint32_t efa_frame_size(const struct efa_ni *ni)
{
    return MAX(verbs_device_info(ni->device)->send_size, EFA_FRAME_MAX);
}

static inline struct worker *efa_control(const struct efa_ni *ni)
{
    return &ni->lnet.node->control->loop;
}

/* ni.c */

/* For the control thread. Closes every QP, since nothing else ends a READ that is posted. */
void efa_ni_fail(struct lnet_ni *ni, const char *cause);

/* queue.c */

int efa_queue_create(struct lnet_ni *ni, struct lnet_worker *owner, struct error *error);
void efa_queue_stop(struct efa_queue *queue);
void efa_queue_destroy(struct efa_queue *queue);
