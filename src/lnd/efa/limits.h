/* The bounds of the EFA LND. Tests make them small, before use, to reach them quickly. */
#pragma once

#include <stdint.h>

extern struct efa_limits {
    uint32_t send_depth; /* of a data QP */
    uint32_t receive_depth;
    uint32_t requests_served;   /* of one peer; further ones are refused */
    uint32_t requests_answered; /* further ones are dropped */
    uint32_t cm_inbound;        /* handshake frames that are being handled */
    uint32_t cm_rnr_retries;
    /* Answers to untrusted NIDs. If the NID is dead, an active one pins a send slot and an AH. */
    uint32_t untrusted_active;
    uint32_t untrusted_queued;
} efa_limits;
