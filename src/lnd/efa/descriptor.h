/* The descriptor's members that are not on the data path. See struct lnet_lnd. */
#pragma once

#include "lnd/efa/efa.h"

/* config.c */

enum efa_setting {
    EFA_NIDS,
};

extern const char *const efa_nids_choices[];
extern const struct lnd_finder efa_finder;

const char *efa_check_name(const char *name);
const char *efa_check_config(const struct lnd_plan *plan, const uint32_t *settings,
                             const char **key);
int efa_plan(struct lnd_plan *plan, const struct lnd_plan *current, uint32_t *settings,
             struct error *error);
int efa_open(struct lnet_node *node, const struct lnet_ni_options *options, struct lnet_ni **ni,
             struct error *error);

/* fault.c */

const char *efa_step_name(unsigned step);
const char *efa_check_step(unsigned step, enum lnet_fault_action action);

/* trace.c */

void efa_summarize_frame(const uint8_t *bytes, size_t length, enum lnet_direction direction,
                         struct lnd_frame_summary *summary);
void efa_describe_frame(const uint8_t *bytes, size_t length, struct json_t *fields);

/* doctor.c */

extern const struct lnd_doctor efa_doctor;
