/* The ping buffer: what a node says of itself, in a ping's REPLY and in a push. */
#pragma once

#include "lnd/efa/frame.h"

#define PING_PORTAL 0U
#define PING_MATCH_BITS (UINT64_C(1) << 63)

/* The most interfaces that we read from one buffer or write to one. */
#define PING_INTERFACES_MAX 128U

/* Room for that many of any kind, with their metadata. It fits one EFA frame. */
#define PING_SIZE_MAX (36U + PING_INTERFACES_MAX * 64U)

enum ping_feature {
    PING_NI_STATUS = 0x02,
    PING_ROUTING_DISABLED = 0x04,
    PING_MULTI_RAIL = 0x08,
    PING_DISCOVERY = 0x10,
    PING_LARGE_ADDRESSES = 0x20,
    PING_PRIMARY_LARGE = 0x40,
    PING_METADATA = 0x80,
};

struct ping_interface {
    struct nid nid;
    bool up;
    bool has_address; /* a small EFA NID with an entry in the metadata */
    struct efa_address address;
};

struct ping {
    uint32_t features;
    uint32_t pid;
    uint32_t sequence;
    uint32_t count;
    struct ping_interface interfaces[PING_INTERFACES_MAX]; /* the primary first; no 0@lo */
};

/*
 * Writes at most PING_SIZE_MAX bytes, and returns how many. Derives the three layout features.
 * Kernels misread a buffer that has both small EFA NIDs and large NIDs, so of those it lists only
 * one kind: the large if the primary is large.
 */
size_t ping_encode(const struct ping *ping, uint8_t *bytes);

/*
 * Returns NULL, or a constant phrase: the buffer is malformed, cut short, or lists too much.
 * No NID comes out twice. The count is 0 for a node that lists only 0@lo.
 */
const char *ping_decode(const uint8_t *bytes, size_t length, struct ping *ping);
