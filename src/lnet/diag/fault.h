/*
 * Faults that the operator asks for, to see how a peer handles them. The control thread changes
 * the rules while the workers pause. With no rule, a message pays one test of a flag.
 */
#pragma once

#include "lnet/core/node.h"
#include "wire/fault_spec.h"

#define LNET_FAULTS_MAX 256U

struct lnet_fault {
    struct cds_list_head node;
    struct lnet_fault_spec spec;
    uint64_t id;
    _Atomic uint64_t matched;
    _Atomic uint64_t fired;
    _Atomic uint64_t fired_by_type[LNET_FAULT_STEP_MAX + 1];
    _Atomic nanos next_fire;
};

/* For the control thread, which may also walk the node's `faults`. */

int lnet_fault_add(struct lnet_node *node, const struct lnet_fault_spec *spec, struct error *error);

/* Messages that the rule delays are released. */
void lnet_fault_remove(struct lnet_node *node, struct lnet_fault *fault);
void lnet_fault_reset(struct lnet_fault *fault);

/* For workers that have faults. */

/* The first rule with that action that fires now, or NULL. It is valid for this loop iteration. */
const struct lnet_fault *lnet_fault_at_step(struct lnet_worker *worker, const struct lnet_ni *ni,
                                            const struct nid *peer, unsigned step,
                                            enum lnet_fault_action action);
const struct lnet_fault *lnet_fault_at_message(const struct lnd_peer *lnd_peer,
                                               const struct lnet_header *header,
                                               enum lnet_fault_action action);

bool lnet_fault_exists(const struct lnet_node *node, uint64_t id);
