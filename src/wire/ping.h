/* The ping buffer: what a node says of itself, in a ping's REPLY and in a push. */
#pragma once

#include "wire/header.h"

#define PING_PORTAL 0U
#define PING_MATCH_BITS (UINT64_C(1) << 63)

/* The most interfaces that we read from one buffer or write to one. */
#define PING_INTERFACES_MAX 128U

/* Room for that many of any kind, with their metadata. */
#define PING_SIZE_MAX (36U + PING_INTERFACES_MAX * 64U)

/*
 * A ping with a sink of this size is a route query. efalnetd answers it by its own routes, as a
 * kernel answers every ping, and not through the gateway that brought it. No other ping is odd.
 */
#define PING_ROUTE_QUERY_SIZE (PING_SIZE_MAX + 1)

/* Of one NI. Only its LND knows what the bytes mean. */
#define PING_METADATA_SIZE 32U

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
    bool has_metadata; /* only if nid_needs_metadata() */
    uint8_t metadata[PING_METADATA_SIZE];
};

struct ping {
    uint32_t features;
    uint32_t pid;
    uint32_t sequence;
    bool big_endian; /* of a decoded buffer, and so of its metadata */
    uint32_t count;
    struct ping_interface interfaces[PING_INTERFACES_MAX]; /* the primary first; no 0@lo */
};

/*
 * Writes at most PING_SIZE_MAX bytes, and returns how many. Derives the three layout features.
 * Kernels misread a buffer that has both metadata and large NIDs. So if the primary NID is large,
 * the NIDs that need metadata are left out; otherwise, if there are such NIDs, the large ones are.
 */
size_t ping_encode(const struct ping *ping, uint8_t *bytes);

/*
 * Returns NULL, or a constant phrase: the buffer is malformed, cut short, or lists too much.
 * No NID comes out twice. The count is 0 for a node that lists only 0@lo.
 */
const char *ping_decode(const uint8_t *bytes, size_t length, struct ping *ping);
