/* What the parts of the RC layer share. */
#pragma once

#include "base/log.h"
#include "rdma/rc/connection.h"
#include "rdma/rc/provider.h"

struct rc_device {
    struct verbs_device verbs;
    const struct rc_provider *provider;
    struct rc_device_options options;
    struct rc_device_info info;
    uint32_t cq_size_max;
    struct rdma_event_channel *channel;
    struct rdma_cm_id *listener;

    /* The registrar's. */
    struct task start;
    ev_io readable;
    struct cds_list_head connections;
    uint16_t source_port; /* the privileged port to try next */
    struct log_limit log_limit;
    bool refuses_requests;
    const char *lost_cause;

    /* The control thread's. */
    struct task report_lost;
    bool has_reported_lost;
    bool is_stopped;
    bool is_closed;
};

/* One ibv_cq. Each connection reserves an entry for every WR that it can have outstanding. */
struct rc_cq_part {
    struct ibv_cq *cq;
    uint32_t size;
    _Atomic uint32_t reserved;
    struct rc_cq_part *next;
};

/* Not every device can resize a CQ, so a full one is joined by a larger one. */
struct rc_cq {
    struct rc_device *device;
    struct worker *worker;
    struct rc_handlers handlers;
    struct ibv_comp_channel *channel;
    uint32_t vector;
    struct rc_cq_part *_Atomic parts; /* only the registrar adds to them */

    struct poller poller;
    ev_io readable;
    struct cds_list_head connections;
};

enum rc_wr_kind {
    RC_WR_RECEIVE,
    RC_WR_SEND,
    RC_WR_WRITE,
    RC_WR_BIND,
    RC_WR_INVALIDATE,
};

/* What a wr_id points to. A failed completion has no opcode. */
struct rc_wr {
    struct rc_connection *connection;
    enum rc_wr_kind kind;
};

struct rc_receive {
    struct rc_wr wr;
    uint32_t early_length;
    struct ibv_recv_wr request;
    struct ibv_sge range;
};

struct rc_slot {
    struct rc_wr wr;
    struct rc_slot *next;            /* in a circle, of which one is always free */
    struct verbs_wr_context context; /* of a bind or an invalidation: the window */
    struct ibv_send_wr request;
    struct ibv_sge range;
};

/* The means of one grant: a memory window or, on a device without them, an MR. */
struct rc_window {
    struct rc_connection *connection;
    enum {
        RC_WINDOW_FREE,
        RC_WINDOW_REGISTERING,
        RC_WINDOW_OPEN,
        RC_WINDOW_REVOKING,
    } state;
    struct rc_grant *grant;
    struct cds_list_head node;
    struct ibv_mw *mw;
    uint32_t rkey;

    /* Without windows. The task hands these to the registrar and back. */
    struct task task;
    uint8_t *data;
    uint32_t length;
    int status;
    struct verbs_mr mr;
};

enum rc_state {
    RC_CONNECTING,
    RC_ESTABLISHED,
    RC_CLOSING,
};

struct rc_connection {
    /* The worker's. The registrar prepares the queues before the connection is established. */
    enum rc_state state;
    enum ibv_wc_status error; /* of the first completion that failed */
    uint32_t send_room;
    uint32_t write_room;
    uint32_t grant_room;
    uint32_t early_receives; /* those that completed before the connection was established */
    struct rc_cq *cq;
    struct ibv_qp *qp;
    struct rc_slot *slots;
    struct rc_slot *oldest_slot; /* the same as the next if none is in use */
    struct rc_slot *next_slot;
    uint8_t *next_frame;
    uint8_t *send_frames_end;
    struct ibv_send_wr *batch;
    struct ibv_send_wr **batch_end;
    struct ibv_recv_wr *unposted;
    struct flush flush;
    struct rc_receive *receives;
    uint8_t *frames; /* those of the sends, then those of the receives */
    uint32_t frame_stride;
    struct verbs_mr frames_mr;
    struct rc_window *windows;
    struct cds_list_head free_windows; /* the longest unused first */
    struct cds_list_head cq_node;
    struct rc_options options;
    struct rc_private_data refusal;

    /* The registrar's. The worker reads them in the tasks that report them. */
    struct rc_device *device;
    struct cds_list_head device_node;
    struct rdma_cm_id *id;
    struct rc_cq_part *cq_part;
    bool is_active;
    bool has_started;
    bool has_established;
    bool has_ended;
    struct rc_request request; /* an active connection has the peer's answer here */
    struct rc_endpoints endpoints;
    struct rc_failure failure;

    /* To the registrar. */
    struct task start;
    struct task destroy;

    /* To the worker. */
    struct task established;
    struct task ended;
    struct task destroyed;
};

static inline uint32_t rc_send_queue_depth(const struct rc_options *options)
{
    return options->sends + options->writes + 2 * options->grants;
}

static inline uint32_t rc_cq_entries(const struct rc_options *options)
{
    return rc_send_queue_depth(options) + options->receives;
}

/* On the registrar, and offline for RCU unless they are tasks. */

void rc_device_lose(struct rc_device *device, const char *cause);

struct rc_connection *rc_connection_create(struct rc_device *device); /* on any thread */
void rc_cm_take_event(struct rc_connection *connection, enum rdma_cm_event_type type, int status,
                      const struct rc_private_data *data);
void rc_cm_abort(struct rc_connection *connection, const char *cause);
void rc_cm_start(struct task *start);
void rc_cm_reject(struct task *start);
void rc_cm_destroy(struct task *destroy);

struct rc_cq_part *rc_cq_reserve(struct rc_cq *cq, uint32_t entries, struct error *error);

/* Makes the QP with its buffers and windows, and posts the receives. */
int rc_qp_create(struct rc_connection *connection, struct error *error);
void rc_qp_destroy(struct rc_connection *connection);

int rc_windows_create(struct rc_connection *connection, struct error *error);
void rc_windows_destroy(struct rc_connection *connection);

/* On the worker. */

void rc_connection_established(struct task *established);
void rc_connection_ended(struct task *ended);
void rc_connection_destroyed(struct task *destroyed);
void rc_connection_fail(struct rc_connection *connection, enum rc_failure_kind kind,
                        const char *cause);
void rc_connection_take_error(struct rc_connection *connection, enum ibv_wc_status status);

void rc_cq_add(struct rc_cq *cq, struct rc_connection *connection);

/* Takes every completion that the part holds now. */
void rc_cq_drain(struct rc_cq_part *part);

void rc_qp_complete(const struct ibv_wc *completions, int count);
void rc_qp_deliver_early(struct rc_connection *connection);
void rc_qp_fail_outstanding(struct rc_connection *connection);
void rc_qp_free(struct rc_connection *connection);

/* Adds a WR to the batch. The caller fills in the fields of its opcode. */
struct rc_slot *rc_qp_add(struct rc_connection *connection, enum rc_wr_kind kind,
                          enum ibv_wr_opcode opcode, struct verbs_wr_context context);

void rc_window_revoked(struct rc_window *window);

/* Ends every grant, once the QP is gone. */
void rc_windows_end(struct rc_connection *connection);
