/*
 * A model of an RC device and of rdma_cm, over TCP. It has no thread and reads no clock: taking
 * rdma_cm's events does the work of handshakes, and polling a CQ that of its channel's connections.
 * It is reached through rc_soft_provider. See docs/reference/software-device.md.
 */
#pragma once

#include "rdma/rc/provider.h"

#define SOFT_RC_PORT 9870

#define SOFT_RC_DEPTH_MAX 16384U
#define SOFT_RC_CQ_SIZE_MAX 65536U
#define SOFT_RC_KEYS_MAX 262144U
#define SOFT_RC_IDS_MAX 16384U
#define SOFT_RC_SILENT_MAX 256U /* TCP connections on which no request has come yet */

/* The `status` of a SOFT_CONNECT. */
enum soft_rc_rules {
    SOFT_RC_ROCE,
    SOFT_RC_IWARP,
};

/*
 * For tests, before they open a device. iWARP then behaves as siw: the passive side may send first,
 * and leaves the first bytes that arrive unread until more follow.
 */
extern bool soft_rc_imitates_siw;

/* Raises RDMA_CM_EVENT_DEVICE_REMOVAL or RDMA_CM_EVENT_ADDR_CHANGE, from any thread. */
void soft_rc_raise(struct verbs_device *device, enum rdma_cm_event_type type);
