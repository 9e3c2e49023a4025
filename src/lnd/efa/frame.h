/* The messages of the kernel's EFA driver for LNet. Each is one SRD SEND. */
#pragma once

#include "wire/ping.h"

#define EFA_FRAME_MAX 8900U
/* The longest payload that we send. A peer's 0x81 frame may hold 48 bytes more. */
#define EFA_IMMEDIATE_MAX 8743U
#define EFA_SMALL_IMMEDIATE_HEAD 109U
#define EFA_QPS_MAX 256U
#define EFA_VERSION_SMALL 0x81 /* has room for small NIDs only, also in the LNet header */
#define EFA_VERSION 0x82

enum efa_type {
    EFA_CONN_PROBE = 1,
    EFA_CONN_PROBE_RESP,
    EFA_CONN_REQ,
    EFA_CONN_REQ_ACK,
    EFA_IMMEDIATE,
    EFA_NACK,
    EFA_PUTR_REQ,
    EFA_PUTR_DONE,
    EFA_GETR_REQ,
    EFA_GETR_ACK,
    EFA_GETR_DONE,
};

/* A window request is a PUTR_REQ with an empty PUT to this portal. See window.c. */
#define EFA_WINDOW_PORTAL UINT32_MAX
#define EFA_WINDOW (1 << 20)
#define EFA_PUT_CHARGE 512 /* what a PUT takes of a window, besides its length */

/* A step of a fault rule is an `enum efa_type`, or this. */
#define EFA_FAULT_READ (EFA_GETR_DONE + 1)

/* Of a trace record that holds a frame. */
#define EFA_TRACE_KIND 1

enum efa_status {
    EFA_STATUS_OK = 0,
    EFA_STATUS_UNSUPPORTED = 1,
    EFA_STATUS_NO_MEMORY = 2,
    EFA_STATUS_OTHER = 3,
    EFA_STATUS_TRANSFER_FAILED = 20,
    EFA_STATUS_NO_MATCH = 21,
    EFA_STATUS_BAD_BUFFER = 22,
    EFA_STATUS_MAPPING_FAILED = 23,
    EFA_STATUS_BAD_VERSION = 24,
};

/* Between a status and 0 or a negative errno, as the kernel maps them. */
int efa_status_to_errno(uint16_t status);
uint16_t efa_status_from_errno(int error);

struct efa_qp {
    uint16_t number;
    uint32_t qkey;
};

/* Where an interface takes handshakes. */
struct efa_address {
    uint8_t gid[16];
    struct efa_qp manager;
};

/* Memory that the peer may READ. */
struct efa_descriptor {
    uint64_t address;
    uint32_t key;
    uint32_t length;
};

/* Each type uses the fields that name it. Decoding leaves the others as they were. */
struct efa_frame {
    uint8_t version;
    uint8_t type;
    uint16_t status; /* PROBE_RESP, REQ_ACK, NACK and both DONEs */
    struct nid source;
    struct nid destination;
    uint64_t destination_epoch;

    uint64_t cookie;                  /* all from NACK on; in GETR_ACK, the sink's */
    uint64_t source_cookie;           /* GETR_ACK */
    struct efa_descriptor descriptor; /* PUTR_REQ, GETR_ACK */
    struct lnet_header header;        /* IMMEDIATE, PUTR_REQ, GETR_REQ */
    const uint8_t *payload;           /* IMMEDIATE: header.payload_length bytes */

    uint64_t epoch;             /* the four of the handshake: the sender's */
    struct efa_address address; /* PROBE, REQ: the sender's */
    uint8_t lowest_version;     /* PROBE_RESP */
    uint8_t highest_version;    /* PROBE_RESP */
    bool grants_windows;        /* REQ_ACK: see window.c */
    uint32_t qp_count;          /* REQ, REQ_ACK */
    const uint8_t *qps;         /* REQ, REQ_ACK: as on the wire; see efa_qp_decode() */
};

#define EFA_QP_SIZE 6U
struct efa_qp efa_qp_decode(const uint8_t *bytes);
void efa_qp_encode(struct efa_qp qp, uint8_t *bytes);

/* Writes at most EFA_FRAME_MAX bytes, and returns how many. */
size_t efa_frame_encode(const struct efa_frame *frame, uint8_t *bytes);

/* The offset of an IMMEDIATE's payload. */
static inline size_t efa_immediate_head(uint8_t version)
{
    return version == EFA_VERSION_SMALL ? EFA_SMALL_IMMEDIATE_HEAD
                                        : EFA_FRAME_MAX - EFA_IMMEDIATE_MAX;
}

/* Encodes the commonest frame. The caller copies the payload. */
size_t efa_immediate_encode(uint8_t version, const struct nid *source,
                            const struct nid *destination, uint64_t destination_epoch,
                            const struct lnet_header *header, uint8_t *bytes);

/*
 * Returns NULL, or a constant phrase that says how the frame is malformed. `payload` and `qps`
 * point into `bytes`, and lie within it. What needs an answer is left to the caller: a QP count of
 * 0 or above EFA_QPS_MAX, a descriptor shorter than its payload, a request's wrong LNet type.
 */
const char *efa_frame_decode(const uint8_t *bytes, size_t length, struct efa_frame *frame);

const char *efa_type_name(uint8_t type);

static inline bool efa_type_has_header(uint8_t type)
{
    return type == EFA_IMMEDIATE || type == EFA_PUTR_REQ || type == EFA_GETR_REQ;
}

/* An address as a ping's metadata holds it, in the sender's byte order. Ours is little-endian. */
void efa_metadata_encode(const struct efa_address *address, uint8_t metadata[PING_METADATA_SIZE]);
struct efa_address efa_metadata_decode(const uint8_t metadata[PING_METADATA_SIZE], bool big_endian);

/* A large NID holds its interface's address. The qkey must fit in 16 bits. */
struct nid efa_large_nid(net_id net, const struct efa_address *address);
struct efa_address efa_address_of_large_nid(const struct nid *nid);
