/*
 * socklnd's connection request, hello and frame header. We write little-endian, and read either
 * order.
 */
#pragma once

#include "wire/header.h"

#define SOCKLND_V2 2U
#define SOCKLND_V3 3U
#define SOCKLND_V4 4U /* the only one that carries large NIDs */

#define SOCKLND_REQUEST_MAX 28U
#define SOCKLND_HELLO_MAX 120U /* V3 with a full list of addresses */
#define SOCKLND_FRAME_SIZE 24U
#define SOCKLND_HEAD_MAX (SOCKLND_FRAME_SIZE + LNET_HEADER_SIZE)

/* Marks the PID of a caller from an unprivileged port. The rest of the PID is that port. */
#define SOCKLND_USER_PID 0x80000000U

/* Each end names a connection from its own point of view. */
enum socklnd_type {
    SOCKLND_ANY,
    SOCKLND_CONTROL,
    SOCKLND_BULK_IN,
    SOCKLND_BULK_OUT,
    SOCKLND_TYPES,
};

/* In place of a type: the listener refuses the connection. */
#define SOCKLND_NONE UINT32_MAX

struct socklnd_hello {
    uint64_t incarnation;
    struct nid sender;
    struct nid receiver;
    uint32_t version;
    uint32_t pid;
    uint32_t type;
    bool swapped; /* the sender is big-endian, in its frames too */
};

enum socklnd_frame_type {
    SOCKLND_NOOP = 0xc0,
    SOCKLND_LNET = 0xc1,
};

struct socklnd_frame {
    uint32_t type;
    uint64_t request;     /* cookie A: in an LNET frame, the one to acknowledge */
    uint64_t acknowledge; /* cookie B */
};

uint32_t socklnd_type_mirror(uint32_t type);
const char *socklnd_type_name(uint32_t type);

/* The encoders return the size. */
size_t socklnd_request_encode(const struct nid *called, uint8_t *bytes);
size_t socklnd_hello_encode(const struct socklnd_hello *hello, uint8_t *bytes);
size_t socklnd_noop_encode(uint64_t acknowledge, uint8_t *bytes);

/* A frame header and the LNet header that follows it. */
size_t socklnd_head_encode(const struct lnet_header *header, uint32_t version, uint8_t *bytes);

/*
 * These two return the size of the whole, as far as `length` bytes reveal it; the result is filled
 * in once that is no more than `length`. -EPROTONOSUPPORT is for another version, to which the
 * protocol has an answer, and -EPROTO for anything else.
 */
int socklnd_request_decode(const uint8_t *bytes, size_t length, struct nid *called);
int socklnd_hello_decode(const uint8_t *bytes, size_t length, struct socklnd_hello *hello);

/* The caller checks the type. */
struct socklnd_frame socklnd_frame_decode(const uint8_t *bytes, bool swapped);

static inline uint32_t socklnd_head_size(uint32_t version)
{
    return SOCKLND_FRAME_SIZE + (version == SOCKLND_V4 ? LNET_HEADER_SIZE : LNET_SMALL_HEADER_SIZE);
}
