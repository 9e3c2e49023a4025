/* The descriptor's members that are not on the data path. See struct lnet_lnd. */
#pragma once

#include "lnd/o2ib/o2ib.h"

/* config.c */

enum o2ib_setting {
    O2IB_SERVICE,
    O2IB_REQUIRE_PRIVILEGED_PORT,
};

const char *o2ib_check_name(const char *name);

/* Finds the address of an interface. -ENODEV means that it has none, for now. */
int o2ib_resolve(struct netifs *netifs, const char *name, const uint32_t *settings,
                 struct o2ib_options *options, struct netif_address *link, struct error *error);
int o2ib_open(struct lnet_node *node, const struct lnet_ni_options *options, struct lnet_ni **ni,
              struct error *error);

/* fault.c. The steps are the frames, in the order of their types, and then the RDMA WRITE. */

#define O2IB_STEP_WRITE 11U

const char *o2ib_step_name(unsigned step);
const char *o2ib_check_step(unsigned step, enum lnet_fault_action action);

/* trace.c */

void o2ib_summarize_frame(const uint8_t *bytes, size_t length, enum lnet_direction direction,
                          struct lnd_frame_summary *summary);
void o2ib_describe_frame(const uint8_t *bytes, size_t length, struct json_t *fields);

/* doctor.c */

extern const struct lnd_doctor o2ib_doctor;
