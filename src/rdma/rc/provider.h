/*
 * Inside the RC layer: all that differs between librdmacm with libibverbs and the software device.
 * Posting, polling, arming and windows are not here, since both fill the same libibverbs
 * structures.
 */
#pragma once

#include "rdma/provider.h"
#include "rdma/rc/device.h"

#include <rdma/rdma_cma.h>

/* The statuses of RDMA_CM_EVENT_REJECTED on InfiniBand and RoCE. */
#define RC_REJECT_INVALID_SERVICE_ID 8
#define RC_REJECT_CONSUMER_DEFINED 28

/* The vendor IDs of Linux's software devices. */
#define RC_VENDOR_RXE 0xffffff
#define RC_VENDOR_SIW 0x626d74

struct rc_provider {
    struct verbs_provider verbs; /* only its calls for MRs and CQ events */

    /* Neither kind of channel ever blocks. */
    int (*open_event_channel)(const struct rc_device_options *options,
                              struct rdma_event_channel **channel, struct error *error);
    struct ibv_comp_channel *(*create_comp_channel)(struct ibv_context *context);

    /* As the librdmacm calls of these names. */
    void (*destroy_event_channel)(struct rdma_event_channel *channel);
    int (*get_cm_event)(struct rdma_event_channel *channel, struct rdma_cm_event **event);
    int (*ack_cm_event)(struct rdma_cm_event *event);
    int (*create_id)(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context,
                     enum rdma_port_space space);
    int (*destroy_id)(struct rdma_cm_id *id);
    int (*set_option)(struct rdma_cm_id *id, int level, int name, void *value, size_t size);
    int (*bind_addr)(struct rdma_cm_id *id, struct sockaddr *address);
    int (*listen)(struct rdma_cm_id *id, int backlog);
    int (*resolve_addr)(struct rdma_cm_id *id, struct sockaddr *source,
                        struct sockaddr *destination, int milliseconds);
    int (*resolve_route)(struct rdma_cm_id *id, int milliseconds);
    int (*create_qp)(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *attributes);
    void (*destroy_qp)(struct rdma_cm_id *id);
    int (*connect)(struct rdma_cm_id *id, struct rdma_conn_param *parameters);
    int (*accept)(struct rdma_cm_id *id, struct rdma_conn_param *parameters);
    int (*reject)(struct rdma_cm_id *id, const void *data, uint8_t length);
    int (*disconnect)(struct rdma_cm_id *id);

    /* As the libibverbs calls of these names. */
    int (*query_device)(struct ibv_context *context, struct ibv_device_attr *attributes);
    struct ibv_pd *(*alloc_pd)(struct ibv_context *context);
    int (*dealloc_pd)(struct ibv_pd *pd);
    int (*destroy_comp_channel)(struct ibv_comp_channel *channel);
    struct ibv_cq *(*create_cq)(struct ibv_context *context, int entries, void *cq_context,
                                struct ibv_comp_channel *channel, int vector);
    int (*destroy_cq)(struct ibv_cq *cq);
};

extern const struct rc_provider rc_hardware_provider;
extern const struct rc_provider rc_soft_provider;
