/* LNet over InfiniBand, RoCE and iWARP, as the kernel's ko2iblnd speaks it. */
#pragma once

#include "lnd/o2ib/frame.h"
#include "lnet/msg/lifetime.h"
#include "rdma/rc/device.h"

#define O2IB_SERVICE_DEFAULT 987

extern const struct lnet_lnd o2ib_lnd;

enum o2ib_tunable {
    O2IB_CONNS_PER_PEER,
    O2IB_TIMEOUT, /* seconds; 0 takes LNet's time-out for a transfer */
    O2IB_TOS,     /* 0 leaves it to the system */
};

/* Tests make these small, before use, to reach them quickly. */
extern struct o2ib_limits {
    uint32_t connections_per_peer; /* in any state */
} o2ib_limits;

struct o2ib_options {
    enum rc_device_kind kind;
    struct in_addr address;
    uint16_t service;
    bool requires_privileged_port;
};

/* Listens at the address, and adds the NI to the node. -ENODEV: no device has it, for now. */
int o2ib_ni_open(struct lnet_node *node, const struct lnet_ni_options *options,
                 const struct o2ib_options *o2ib_options, struct lnet_ni **opened,
                 struct error *error);
