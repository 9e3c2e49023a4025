/*
 * Inside the verbs layer: all that differs between real EFA and the software device. Posting,
 * arming and polling are not here, since both fill the same libibverbs structures.
 */
#pragma once

#include "rdma/qp.h"

#include <infiniband/verbs.h>

struct verbs_limits {
    uint32_t send_depth;
    uint32_t receive_depth;
    uint32_t queue_pairs;
    uint32_t completion_queues;
    uint32_t ahs;
};

struct verbs_device {
    const struct verbs_provider *provider;
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct verbs_device_info info;
    struct verbs_limits limits;
    bool can_limit_retries;
    bool has_windows;
    _Atomic bool lost;
    _Atomic unsigned qp_count;
    struct rcu_table *ahs;
    uint64_t next_base; /* the IOVA of the next remote MR; 0 before the first */
};

/* A QP that is ready to send, with a CQ of its own. */
struct verbs_pair {
    struct ibv_comp_channel *channel; /* never blocks; NULL if the device has none */
    struct ibv_cq_ex *cq;
    struct ibv_qp *qp;
};

struct verbs_provider {
    /* Fills in the context, the PD, the information and the limits. */
    int (*open)(struct verbs_device *device, const char *name, struct error *error);
    void (*close)(struct verbs_device *device);
    int (*create_pair)(struct verbs_device *device, const struct verbs_qp_options *options,
                       struct verbs_pair *pair, struct error *error);
    void (*destroy_pair)(struct verbs_pair *pair);
    /* Whether the device still runs commands. NULL for one that cannot fail so. */
    bool (*responds)(struct verbs_device *device);

    /* As the libibverbs calls of these names. */
    struct ibv_mr *(*reg_mr_iova)(struct ibv_pd *pd, void *memory, size_t length, uint64_t iova,
                                  int access);
    struct ibv_mr *(*reg_dmabuf_mr)(struct ibv_pd *pd, uint64_t offset, size_t length,
                                    uint64_t iova, int fd, int access);
    int (*dereg_mr)(struct ibv_mr *mr);
    struct ibv_ah *(*create_ah)(struct ibv_pd *pd, struct ibv_ah_attr *attributes);
    int (*destroy_ah)(struct ibv_ah *ah);
    struct ibv_qp_ex *(*qp_to_qp_ex)(struct ibv_qp *qp);
    int (*get_cq_event)(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context);
    void (*ack_cq_events)(struct ibv_cq *cq, unsigned count);
};

extern const struct verbs_provider verbs_hardware_provider;
extern const struct verbs_provider verbs_soft_provider;

#define VERBS_PORT 1

/* A number from the sysfs folder of the PCI device, such as "numa_node". -1 if it has none. */
int verbs_pci_number(const struct ibv_device *identity, const char *attribute);

struct ibv_ah *verbs_ah_ibv(const struct verbs_ah *ah);
enum verbs_result verbs_result_of(uint32_t vendor_error);
