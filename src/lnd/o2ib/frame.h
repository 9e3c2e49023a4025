/*
 * The messages of o2iblnd version 0x12, called frames here to tell them from LNet's messages. A
 * frame is in its sender's byte order, which the magic shows. Ours are little-endian.
 */
#pragma once

#include "wire/header.h"

#define O2IB_MAGIC 0x0be91b91U
#define O2IB_VERSION 0x12U
#define O2IB_TRACE_KIND 3

#define O2IB_FRAME_MAX 4096U
#define O2IB_IMMEDIATE_HEAD 120U /* the offset of an IMMEDIATE's payload */
#define O2IB_IMMEDIATE_MAX (O2IB_FRAME_MAX - O2IB_IMMEDIATE_HEAD)
#define O2IB_CONNECT_SIZE 56U /* of a CONNREQ and a CONNACK */
#define O2IB_REJECT_SIZE 24U
#define O2IB_FRAGMENTS_MAX 257U

/* Credits are returned in one byte. Below the minimum, a kernel sends too many NOOPs. */
#define O2IB_DEPTH_MIN 8U
#define O2IB_DEPTH_MAX 255U
#define O2IB_DEPTH_OF_KERNEL 8U /* by default */

enum o2ib_type {
    O2IB_CONNREQ = 0xc0,
    O2IB_CONNACK,
    O2IB_NOOP = 0xd0,
    O2IB_IMMEDIATE,
    O2IB_PUT_REQ,
    O2IB_PUT_NAK,
    O2IB_PUT_ACK,
    O2IB_PUT_DONE,
    O2IB_GET_REQ,
    O2IB_GET_DONE,
};

/* One end of a connection. */
struct o2ib_endpoint {
    uint64_t nid; /* in the 64-bit form */
    uint64_t incarnation;
};

struct o2ib_parameters {
    uint16_t depth;
    uint16_t fragments;
    uint32_t frame_size;
};

struct o2ib_fragment {
    uint64_t address;
    uint32_t length;
};

/* Memory that the receiver of the frame may WRITE. */
struct o2ib_descriptor {
    uint32_t rkey;
    uint32_t count;
    const uint8_t *fragments; /* as on the wire; see o2ib_descriptor_fragment() */
    bool big_endian;
};

/* Each type uses the fields that name it. Decoding leaves the others as they were. */
struct o2ib_frame {
    uint8_t type;
    uint8_t credits; /* in a CONNREQ: a greater depth that the sender can take, or 0 */
    uint32_t length;
    struct o2ib_endpoint sender;
    struct o2ib_endpoint receiver;

    struct o2ib_parameters parameters; /* CONNREQ, CONNACK */
    struct lnet_header header;         /* IMMEDIATE, PUT_REQ, GET_REQ */
    uint64_t cookie;                   /* all from PUT_REQ on; in PUT_ACK, the source's */
    uint64_t sink_cookie;              /* PUT_ACK */
    int32_t status;                    /* PUT_NAK and both DONEs: bytes, or a negative errno */
    struct o2ib_descriptor descriptor; /* PUT_ACK, GET_REQ; encoding takes only its rkey */
    struct o2ib_fragment sink;         /* the one fragment that is encoded */
};

/* Encodes any type but IMMEDIATE, and returns its length. */
size_t o2ib_frame_encode(const struct o2ib_frame *frame, uint8_t *bytes);

/* Encodes the commonest frame, and returns its length. The caller copies the payload. */
size_t o2ib_immediate_encode(const struct o2ib_endpoint *sender,
                             const struct o2ib_endpoint *receiver, uint8_t credits,
                             const struct lnet_header *header, uint8_t *bytes);

/*
 * Returns NULL, or a constant phrase that says how the frame is malformed. Padding may follow the
 * frame. The checksum is not verified, since its value depends on the kernel's compiler.
 */
const char *o2ib_frame_decode(const uint8_t *bytes, size_t length, struct o2ib_frame *frame);

struct o2ib_fragment o2ib_descriptor_fragment(const struct o2ib_descriptor *descriptor,
                                              uint32_t index);
uint64_t o2ib_descriptor_length(const struct o2ib_descriptor *descriptor);

/* NULL for an unknown type. */
const char *o2ib_type_name(uint8_t type);

/* These are also the types that cost their sender a credit. */
static inline bool o2ib_type_has_header(uint8_t type)
{
    return type == O2IB_IMMEDIATE || type == O2IB_PUT_REQ || type == O2IB_GET_REQ;
}

enum o2ib_reason {
    O2IB_REJECT_RACE = 1,
    O2IB_REJECT_NO_RESOURCES,
    O2IB_REJECT_FATAL,
    O2IB_REJECT_INCOMPATIBLE,
    O2IB_REJECT_STALE,
    O2IB_REJECT_FRAGMENTS,
    O2IB_REJECT_DEPTH,
    O2IB_REJECT_BAD_SERVICE,
    O2IB_REJECT_EARLY,
};

/* The private data with which a connection is rejected. */
struct o2ib_reject {
    uint16_t version;
    uint8_t reason;
    uint64_t incarnation;
    struct o2ib_parameters parameters;
};

void o2ib_reject_encode(const struct o2ib_reject *reject, uint8_t bytes[O2IB_REJECT_SIZE]);

/* False if the bytes are not o2iblnd's reject, as when nothing listens. */
bool o2ib_reject_decode(const uint8_t *bytes, size_t length, struct o2ib_reject *reject);
