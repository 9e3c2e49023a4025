/* The header of a frame between software devices. See docs/reference/software-device.md. */
#pragma once

#include "base/common.h"

#define SOFT_HEADER_SIZE 32

enum soft_kind {
    SOFT_SEND = 1,
    SOFT_READ = 2,
    SOFT_ANSWER = 3,

    /* Between RC devices only. */
    SOFT_WRITE = 4,
    SOFT_CONNECT = 5,
    SOFT_ACCEPT = 6,
    SOFT_REJECT = 7,
    SOFT_READY = 8,
};

/* As on the wire, but in the host's byte order. */
struct soft_header {
    uint32_t magic; /* the encoder sets it */
    uint8_t kind;
    uint8_t status;
    uint16_t tag;
    uint16_t requester_qp;
    uint16_t responder_qp;
    uint32_t qkey;
    uint32_t length;
    uint32_t rkey;
    uint64_t remote_address;
};

void soft_header_encode(const struct soft_header *header, uint8_t bytes[SOFT_HEADER_SIZE]);

/* False if the magic is wrong. */
bool soft_header_decode(const uint8_t bytes[SOFT_HEADER_SIZE], struct soft_header *header);
