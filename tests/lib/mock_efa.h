/*
 * EFA devices in memory, in the place of src/rdma/hardware.c. The rest of src/rdma runs above them
 * unchanged. They keep MRs, AHs, queues and completions; the program that links them defines
 * `mock_hooks`, takes each posted WR, and decides what becomes of it and when.
 */
#pragma once

#include "base/list.h"
#include "rdma/provider.h"
#include "rdma/status.h"

#define MOCK_QPS_MAX 8U
#define MOCK_SEND_SIZE 8928U

/* One opening of a device. Its owner provides the memory, which may outlive the opening. */
struct mock_device {
    struct ibv_context context;
    struct ibv_pd pd;
    struct mock_qp *qps[MOCK_QPS_MAX];
    struct cds_list_head mrs; /* by key */
    unsigned ah_count;
    uint16_t first_qp_number;
    bool lacks_channels;
    bool has_fatal_event;
};

/* A SEND or a READ. */
struct mock_wr {
    uint64_t id;
    bool is_read;
    struct ibv_sge local;
    uint32_t rkey;
    uint64_t remote_address;
    uint8_t gid[16];
    uint16_t qp_number;
    uint32_t qkey;
};

struct mock_completion {
    uint64_t id;
    void *cookie; /* the owner's */
    uint32_t length;
    enum verbs_code code;
    bool is_receive;
};

/* A ring's positions, which only rise. */
struct mock_ring {
    uint32_t taken;
    uint32_t added;
};

struct mock_qp {
    struct ibv_qp_ex qp;
    struct ibv_cq_ex cq;
    struct ibv_comp_channel channel;
    struct mock_device *device;
    struct verbs_qp_options options;
    unsigned index; /* in the device's `qps` */
    bool armed;
    bool signalled; /* its completion channel has an event */
    bool broken;
    const void *poller; /* the owner's */

    /* mock_efa.c's own. */
    uint32_t composed; /* WRs, with those that wait for the doorbell */
    uint32_t outstanding;
    struct mock_ring posted, receiving, completed;
    struct mock_completion current;
    struct mock_wr *wrs;
    struct mock_receive *receives;
    struct mock_completion *completions;
    uint32_t *filled;      /* by wr_id: the length of the frame in each receive buffer */
    uint8_t *frames_start; /* the range of the receive buffers that have been used */
    uint8_t *frames_end;
};

/* Only `open` is required. */
extern const struct mock_hooks {
    /* Fills in the GID and whatever else differs from an ordinary device. NULL means busy. */
    struct mock_device *(*open)(const char *name, struct verbs_device *verbs);
    void (*close)(struct mock_device *device);

    /* Each of these three may refuse, with a positive errno. */
    int (*create_qp)(struct mock_device *device, unsigned index);
    int (*register_mr)(struct mock_device *device, void *memory, size_t length, int access);
    int (*create_ah)(struct mock_device *device, const uint8_t gid[16]);
    void (*destroy_qp)(struct mock_qp *qp);
    void (*deregister_mr)(struct mock_device *device, uint32_t key, int access);
    void (*destroy_ah)(struct mock_device *device, const uint8_t gid[16]);

    /* WRs have been posted. To fail the post, it takes them all and returns an errno. */
    int (*doorbell)(struct mock_qp *qp);

    /* The program polls a CQ, and is given one completion. */
    void (*poll)(struct mock_qp *qp);
    void (*polled)(struct mock_qp *qp, const struct mock_completion *completion);
} mock_hooks;

/* The oldest posted WR that has not been taken, or NULL. It is valid until the next post. */
const struct mock_wr *mock_peek_wr(const struct mock_qp *qp);
const struct mock_wr *mock_take_wr(struct mock_qp *qp);

/* NULL unless an MR with that key covers the range, and has that access. */
uint8_t *mock_resolve(const struct mock_device *device, uint32_t key, uint64_t address,
                      uint32_t length, int access);

/* The frame of a SEND or the sink of a READ. Its MR must still be there. */
uint8_t *mock_local_memory(const struct mock_device *device, const struct mock_wr *wr);

void mock_complete(struct mock_qp *qp, uint64_t id, enum verbs_code code, void *cookie);

bool mock_can_receive(const struct mock_qp *qp);

/* Completes the next receive, and returns the buffer, whose `length` bytes the caller fills. */
uint8_t *mock_receive(struct mock_qp *qp, uint32_t length, enum verbs_code code, void *cookie);

/* Takes a completion that has not been polled. NULL if there is none. */
const struct mock_completion *mock_take_completion(struct mock_qp *qp);

static inline bool mock_has_completion(const struct mock_qp *qp)
{
    return qp->completed.taken != qp->completed.added;
}

/* Puts the QP into the error state. */
void mock_break_qp(struct mock_qp *qp);

/* Raises IBV_EVENT_DEVICE_FATAL. */
void mock_report_fatal(struct mock_device *device);
