/* What the parts of the RC model share. One lock guards a device and all that belongs to it. */
#pragma once

#include "rdma/ring.h"
#include "rdma/soft/frame.h"
#include "rdma/soft/memory.h"
#include "rdma/soft/rc/model.h"
#include "rdma/soft/stream.h"

/* An epoll set with an eventfd in it: the descriptor of either kind of channel. */
struct soft_rc_set {
    int epoll_fd;
    int signal_fd;
    bool is_signalled;
};

struct soft_rc_key {
    union {
        struct ibv_mr mr;
        struct ibv_mw mw;
    };
    uint32_t key;
    bool is_window;
    struct soft_region region;  /* its access is in IBV_ACCESS_ flags */
    unsigned bound_windows;     /* of an MR */
    struct soft_rc_key *parent; /* of a window, while it is bound */
    uint32_t qp_number;
};

struct soft_rc_device {
    struct rdma_event_channel channel;
    struct ibv_context context;
    struct ibv_device identity;
    struct ibv_pd pd;
    struct in_addr host;
    bool is_iwarp;

    pthread_mutex_t lock;
    struct soft_rc_set set; /* the listener, and connections that are not yet accepted */
    int listener;
    struct soft_watch listener_watch;
    struct soft_rc_id *listening;
    struct cds_list_head silent; /* the oldest first */
    uint32_t silent_count;
    uint32_t id_count;
    uint32_t last_qp_number;
    struct cds_list_head events;

    struct soft_rc_key **keys; /* by the upper 24 bits, less 1 */
    uint32_t key_capacity;
    uint32_t key_count;
    uint32_t last_key_index;
    uint8_t last_key_tag;
};

struct soft_rc_channel {
    struct ibv_comp_channel channel;
    struct soft_rc_set set; /* the connections of its CQs */
    struct cds_list_head notified;
};

struct soft_rc_cq {
    struct ibv_cq cq;
    bool is_armed;
    struct cds_list_head node; /* in its channel's `notified` */
    struct verbs_ring ring;
    struct ibv_wc completions[];
};

struct soft_rc_work {
    uint64_t id;
    enum ibv_wr_opcode opcode;
    bool is_signalled;
    struct soft_range local; /* of a bind: the window's new range, with its MR's key */
    uint64_t remote_address;
    uint32_t rkey;
    uint32_t new_rkey; /* of a bind */
    unsigned access;   /* of a bind */
};

struct soft_rc_qp {
    struct ibv_qp qp;
    struct soft_rc_work *sends;
    struct verbs_ring send_ring;
    struct soft_rc_work *receives;
    struct verbs_ring receive_ring;

    /* The requester. */
    uint32_t executed;   /* of the WRs in the ring */
    bool is_mid_frame;   /* the next of them has its header in the output */
    uint32_t bytes_sent; /* and so much of its data */
    uint32_t unanswered; /* SENDs and WRITEs among the executed */

    /* The responder. */
    struct soft_header arriving; /* its kind is 0 between frames */
    uint32_t bytes_received;
    uint16_t answers_owed;
    bool has_received;
};

enum soft_rc_state {
    SOFT_RC_IDLE,
    SOFT_RC_BOUND,
    SOFT_RC_LISTENING,
    SOFT_RC_ADDRESS_RESOLVED,
    SOFT_RC_ROUTE_RESOLVED,
    SOFT_RC_CONNECTING,
    SOFT_RC_SILENT,    /* a TCP connection has come, but no request; the user has no ID yet */
    SOFT_RC_REQUESTED, /* the user has to answer */
    SOFT_RC_ACCEPTED,  /* the peer's SOFT_READY is due */
    SOFT_RC_CONNECTED,
    SOFT_RC_ENDED,
};

struct soft_rc_event {
    struct rdma_cm_event event;
    struct cds_list_head node;
};

#define SOFT_RC_EVENTS_PER_ID 4 /* address, route, established and an end */

struct soft_rc_id {
    struct rdma_cm_id id;
    struct soft_rc_device *device;
    enum soft_rc_state state;
    bool is_passive;
    bool misses_input;         /* once; see soft_rc_imitates_siw */
    struct cds_list_head node; /* in the device's `silent` */
    struct soft_rc_qp *qp;
    struct soft_rc_socket *socket;
    struct soft_rc_event events[SOFT_RC_EVENTS_PER_ID];
    unsigned event_count;
    uint8_t private_data[RC_ACCEPT_DATA_MAX]; /* the peer's */
};

/* An ID's TCP connection. */
struct soft_rc_socket {
    struct soft_rc_id *id;
    struct soft_stream stream;
};

static inline struct soft_rc_device *soft_rc_device_of(struct ibv_context *context)
{
    return CONTAINER_OF(context, struct soft_rc_device, context);
}

static inline struct soft_rc_channel *soft_rc_channel_of(struct ibv_comp_channel *channel)
{
    return CONTAINER_OF(channel, struct soft_rc_channel, channel);
}

/* Those that stand for library calls take the lock. The others need it held. */

/* cq.c */
int soft_rc_set_open(struct soft_rc_set *set);
void soft_rc_set_close(struct soft_rc_set *set);
void soft_rc_set_signal(struct soft_rc_set *set, bool on);
void soft_rc_set_drive(struct soft_rc_set *set);
void soft_rc_cq_add(struct ibv_cq *cq, const struct ibv_wc *completion);
struct ibv_comp_channel *soft_rc_create_comp_channel(struct ibv_context *context);
int soft_rc_destroy_comp_channel(struct ibv_comp_channel *channel);
struct ibv_cq *soft_rc_create_cq(struct ibv_context *context, int entries, void *cq_context,
                                 struct ibv_comp_channel *channel, int vector);
int soft_rc_destroy_cq(struct ibv_cq *cq);
int soft_rc_poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *completions);
int soft_rc_req_notify_cq(struct ibv_cq *cq, int solicited_only);
int soft_rc_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context);

/* key.c */
struct ibv_mr *soft_rc_reg_mr(struct ibv_pd *pd, void *memory, size_t length, uint64_t iova,
                              int access);
int soft_rc_dereg_mr(struct ibv_mr *mr);
struct ibv_mw *soft_rc_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type);
int soft_rc_dealloc_mw(struct ibv_mw *mw);
bool soft_rc_bind(struct ibv_qp *qp, const struct soft_rc_work *work);
bool soft_rc_invalidate(struct ibv_qp *qp, uint32_t rkey);

/* NULL unless the key covers the range, allows the access, and works on that QP. */
uint8_t *soft_rc_resolve(struct ibv_qp *qp, const struct soft_range *range, unsigned access);

/* qp.c */
int soft_rc_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd,
                      struct ibv_qp_init_attr *attributes);
void soft_rc_destroy_qp(struct rdma_cm_id *id);
int soft_rc_post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **refused);
int soft_rc_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *request, struct ibv_recv_wr **refused);
void soft_rc_qp_flush(struct soft_rc_qp *qp);

/* These return false if the connection must break. */
bool soft_rc_qp_fill_output(struct soft_rc_id *id);
bool soft_rc_qp_take_input(struct soft_rc_id *id);

static inline bool soft_rc_qp_has_output(const struct soft_rc_qp *qp)
{
    return qp->executed < qp->send_ring.count || qp->answers_owed > 0;
}

/* socket.c */
bool soft_rc_socket_open(struct soft_rc_id *id, int fd);
void soft_rc_socket_close(struct soft_rc_id *id); /* after one more try at its output */
void soft_rc_socket_put(struct soft_rc_id *id, const struct soft_header *header, const void *data);

/* Sends what can be sent, and watches the socket in the set of the ID's state. */
void soft_rc_socket_send(struct soft_rc_id *id);

/* cm.c */
void soft_rc_accept_sockets(struct soft_watch *watch, uint32_t events);
void soft_rc_id_raise(struct soft_rc_id *id, enum rdma_cm_event_type type, int status,
                      size_t data_length);
void soft_rc_id_free(struct soft_rc_id *id);

/* Takes a frame of the handshake, with all its data. False if it is out of place. */
bool soft_rc_id_take_frame(struct soft_rc_id *id, const struct soft_header *header,
                           const uint8_t *data);

/* The TCP connection is over, or has to be. `cause` is an errno. It frees a silent ID. */
void soft_rc_id_break(struct soft_rc_id *id, int cause);

int soft_rc_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event);
int soft_rc_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context,
                      enum rdma_port_space space);
int soft_rc_destroy_id(struct rdma_cm_id *id);
int soft_rc_bind_addr(struct rdma_cm_id *id, struct sockaddr *address);
int soft_rc_listen(struct rdma_cm_id *id, int backlog);
int soft_rc_resolve_addr(struct rdma_cm_id *id, struct sockaddr *source,
                         struct sockaddr *destination, int milliseconds);
int soft_rc_resolve_route(struct rdma_cm_id *id, int milliseconds);
int soft_rc_connect(struct rdma_cm_id *id, struct rdma_conn_param *parameters);
int soft_rc_accept(struct rdma_cm_id *id, struct rdma_conn_param *parameters);
int soft_rc_reject(struct rdma_cm_id *id, const void *data, uint8_t length);
int soft_rc_disconnect(struct rdma_cm_id *id);
