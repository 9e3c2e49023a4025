/*
 * What the parts of the model share.
 *
 * A QP's thread works between soft_qp_enter() and soft_qp_leave(), under a lock of that QP alone.
 * Whoever changes the device's tables first pauses the device, which waits for every QP to leave.
 * So the tables are read with no shared lock, and a change is complete when its call returns.
 */
#pragma once

#include "base/random.h"
#include "rdma/ring.h"
#include "rdma/soft/frame.h"
#include "rdma/soft/model.h"
#include "rdma/soft/stream.h"

#include <pthread.h>
#include <stdatomic.h>
#include <urcu/list.h>

struct soft_address {
    struct in_addr host;
    unsigned references;
};

struct soft_device {
    struct in_addr host;
    int listener;

    pthread_mutex_t pause_lock;
    atomic_bool paused;
    struct random random;
    struct soft_qp *qps[SOFT_QPS_MAX];
    struct soft_address addresses[SOFT_ADDRESSES_MAX];
    struct soft_region **regions; /* by key, less 1 */
    uint32_t last_key;

    pthread_mutex_t connections_lock; /* for this list, and each QP's `arrivals` */
    struct cds_list_head connections;
    atomic_size_t copied_bytes;
};

struct soft_request {
    struct cds_list_head node;
    struct soft_work work;
    struct soft_connection *sent_on; /* while an answer is due */
    nanos retry_time;
    uint8_t retries;
};

/* The side of a QP that posts requests. */
struct soft_requester {
    struct soft_request *requests; /* by tag */
    struct cds_list_head free;
    struct cds_list_head flushed; /* by another thread, and not yet completed */
    struct cds_list_head connections;
    struct soft_connection *connection_by_ah[SOFT_ADDRESSES_MAX];
};

/* The side that answers them. */
struct soft_responder {
    struct soft_watch listener_watch;
    struct cds_list_head deferred; /* connections to serve at the next drive */
    nanos answers_due;             /* or at the first from this time on */
    struct cds_list_head arrivals; /* connections that other threads have handed over */
};

struct soft_receive {
    uint64_t id;
    struct soft_range range;
};

struct soft_qp {
    struct soft_device *device;
    struct soft_qp_options options;
    uint16_t number;
    pthread_mutex_t lock;
    struct random random;

    int epoll_fd;
    int wake_fd;
    int signal_fd;
    int timer_fd;
    struct soft_watch wake_watch;
    nanos now;
    nanos last_drive;
    nanos timer_due;

    uint32_t sends_held; /* from the post until the completion is taken */
    uint32_t receives_held;
    struct soft_receive *receives;
    struct verbs_ring receive_ring;
    struct soft_completion *completions;
    struct verbs_ring completion_ring;

    struct soft_requester requester;
    struct soft_responder responder;
};

/* device.c */
void soft_device_pause(struct soft_device *device);
void soft_device_resume(struct soft_device *device);
void soft_qp_enter(struct soft_qp *qp);
void soft_qp_leave(struct soft_qp *qp);

/* NULL unless the key covers the range and allows the access. Valid until the QP leaves. */
uint8_t *soft_key_resolve(const struct soft_device *device, const struct soft_range *range,
                          enum soft_access access);

/* The number of the AH for `host`, or -1. It looks at `guess` first. */
int soft_address_find(const struct soft_device *device, struct in_addr host, int guess);

/* qp.c */
void soft_qp_complete(struct soft_qp *qp, const struct soft_completion *completion);
void soft_qp_schedule(struct soft_qp *qp, nanos due);
void soft_qp_wake(struct soft_qp *qp); /* from any thread */

/* requester.c */
void soft_requester_init(struct soft_qp *qp);
void soft_requester_post(struct soft_qp *qp, const struct soft_work *batch, size_t count);
void soft_requester_woken(struct soft_qp *qp);
void soft_requester_expire(struct soft_qp *qp, bool was_stopped);
void soft_requester_forget(struct soft_qp *qp, uint16_t address_number); /* while paused */

/* responder.c */
void soft_responder_init(struct soft_qp *qp);
void soft_responder_accept(struct soft_qp *qp);
void soft_responder_woken(struct soft_qp *qp);
void soft_responder_serve_deferred(struct soft_qp *qp);
void soft_responder_retire(struct soft_qp *qp);                       /* while paused */
void soft_responder_revoke(struct soft_device *device, uint32_t key); /* while paused */
