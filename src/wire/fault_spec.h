/* What a fault rule asks for. The daemon and efalnetctl both read it from a request. */
#pragma once

#include "wire/header.h"
#include "wire/nid_pattern.h"

enum lnet_fault_action {
    /* On LNet's messages, over any LND. */
    LNET_FAULT_DROP,  /* an incoming one is discarded */
    LNET_FAULT_ERROR, /* an outgoing one fails with `status`, and its path loses health */
    LNET_FAULT_DELAY, /* either waits for `latency` */

    /* On a step of an LND's protocol. */
    LNET_FAULT_FAIL_POST,       /* it does not leave, and fails */
    LNET_FAULT_FAIL_COMPLETION, /* it leaves, and fails all the same */
    LNET_FAULT_WITHHOLD,        /* it does not leave, and succeeds */
    LNET_FAULT_STATUS,          /* it leaves with `status` in place of its own */
    LNET_FAULT_IGNORE,          /* it arrives, and is discarded */
    LNET_FAULT_NO_BUFFER,       /* it arrives, and its receive buffer is not posted again */
};

/* An LND numbers the steps of its protocol from 1. */
#define LNET_FAULT_STEP_MAX 31U

/* A pattern that is not set, and a mask or a number that is 0, asks nothing. Times are in ns. */
struct lnet_fault_spec {
    enum lnet_fault_action action;
    struct nid_pattern source;      /* of a message */
    struct nid_pattern destination; /* of a message */
    struct nid_pattern peer;        /* the next hop */
    struct nid_pattern local;       /* our end */
    uint64_t portals;               /* a bit for each; only PUTs and GETs have one */
    uint32_t types;                 /* a bit for each LNet type, or for each step */

    uint8_t net_type; /* of the LND whose steps those are */

    uint32_t rate;     /* it strikes one in this many, */
    uint64_t interval; /* or once in this time, */
    bool at_random;    /* or each with a chance of one half, */
    uint64_t count;    /* and no more often than this in all */

    bool both_ways;         /* it is a DROP rule and an ERROR rule in one */
    uint32_t health_errors; /* lnetctl's bits, from which `status` was made */
    uint64_t latency;
    int status; /* a negative errno for ERROR; as on the wire for STATUS */
};
