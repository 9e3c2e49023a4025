/* What a fault rule asks for. The daemon and efalnetctl both read it from a request. */
#pragma once

#include "lnd/efa/frame.h"
#include "wire/nid_pattern.h"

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

/* A pattern that is not set, and a mask or a number that is 0, asks nothing. Times are in ns. */
struct lnet_fault_spec {
    enum lnet_fault_action action;
    struct nid_pattern source;      /* of a message */
    struct nid_pattern destination; /* of a message */
    struct nid_pattern peer;        /* the other end of the link */
    struct nid_pattern local;       /* our end */
    uint64_t portals;               /* a bit for each; only PUTs and GETs have one */
    uint32_t types;                 /* a bit for each LNet type, or for each step */

    uint32_t rate;     /* it strikes one in this many, */
    uint64_t interval; /* or once in this time, */
    bool at_random;    /* or each with a chance of one half, */
    uint64_t count;    /* and no more often than this in all */

    bool both_ways;         /* it is a DROP rule and an ERROR rule in one */
    uint32_t health_errors; /* lnetctl's bits, from which `status` was made */
    uint64_t latency;
    int status; /* a negative errno for ERROR; as on the wire for STATUS */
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
