/*
 * Faults that the operator asks for, to see what a peer makes of them. The control thread changes
 * the rules while the workers pause. With no rule, a message pays one test of a flag.
 */
#pragma once

#include "lnet/node.h"
#include "wire/efa_frame.h"
#include "wire/nid_pattern.h"

#define LNET_FAULTS_MAX 256U

enum lnet_fault_action {
    /* On LNet's messages, over any transport. */
    LNET_FAULT_DROP,  /* an incoming one is discarded */
    LNET_FAULT_ERROR, /* an outgoing one fails with `status`, and its path loses health */
    LNET_FAULT_DELAY, /* either waits for `latency` */

    /* On a step of the EFA protocol. */
    LNET_FAULT_FAIL_POST,       /* it does not leave, and fails */
    LNET_FAULT_FAIL_COMPLETION, /* it leaves, and fails all the same */
    LNET_FAULT_WITHHOLD,        /* it does not leave, and succeeds */
    LNET_FAULT_STATUS,          /* it leaves with `status` in place of its own */
    LNET_FAULT_IGNORE,          /* it arrives, and is discarded */
    LNET_FAULT_NO_BUFFER,       /* it arrives, and its receive buffer is not posted again */
};

/* A step is an `enum efa_type`, or this. */
#define LNET_FAULT_READ (EFA_GETR_DONE + 1)

/* A pattern that is not set, and a mask or a number that is 0, asks nothing. */
struct lnet_fault_spec {
    enum lnet_fault_action action;
    struct nid_pattern source;      /* of a message */
    struct nid_pattern destination; /* of a message */
    struct nid_pattern peer;        /* the other end of the link */
    struct nid_pattern local;       /* our end */
    uint64_t portals;               /* a bit for each; only PUTs and GETs have one */
    uint32_t types;                 /* a bit for each LNet type, or for each step */

    uint32_t rate;  /* it strikes one in this many, */
    nanos interval; /* or once in this time, */
    bool at_random; /* or each with a chance of one half, */
    uint64_t count; /* and no more often than this in all */

    bool both_ways;         /* it is a DROP rule and an ERROR rule in one */
    uint32_t health_errors; /* lnetctl's bits, from which `status` was made */
    nanos latency;
    int status; /* a negative errno for ERROR; as on the wire for STATUS */
};

struct lnet_fault {
    struct cds_list_head node;
    struct lnet_fault_spec spec;
    uint64_t id;
    _Atomic uint64_t matched;
    _Atomic uint64_t struck;
    _Atomic uint64_t struck_by_type[LNET_FAULT_READ + 1];
    _Atomic nanos next_strike;
};

/* Whether that can happen at that step. A withheld READ, say, would deliver wrong bytes. */
static inline bool lnet_fault_suits_step(enum lnet_fault_action action, unsigned step)
{
    if (action == LNET_FAULT_FAIL_POST || action == LNET_FAULT_FAIL_COMPLETION)
        return true;
    if (action == LNET_FAULT_STATUS)
        return step == EFA_CONN_PROBE_RESP || step == EFA_CONN_REQ_ACK || step == EFA_NACK ||
               step == EFA_PUTR_DONE || step == EFA_GETR_DONE;
    return action > LNET_FAULT_DELAY && step != LNET_FAULT_READ;
}

/* For the control thread, which may also walk the node's `faults`. */

int lnet_fault_add(struct lnet_node *node, const struct lnet_fault_spec *spec, struct error *error);

/* What it holds up is let go. */
void lnet_fault_remove(struct lnet_node *node, struct lnet_fault *fault);
void lnet_fault_reset(struct lnet_fault *fault);

/* For workers that have faults. */

/* The first rule with that action that strikes now, or NULL. It is valid for this turn. */
const struct lnet_fault *lnet_fault_at_step(struct lnet_worker *worker, const struct lnet_ni *ni,
                                            const struct nid *peer, unsigned step,
                                            enum lnet_fault_action action);
const struct lnet_fault *lnet_fault_at_message(const struct lnet_link *link,
                                               const struct lnet_header *header,
                                               enum lnet_fault_action action);

bool lnet_fault_exists(const struct lnet_node *node, uint64_t id);
