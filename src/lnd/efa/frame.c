#include "lnd/efa/frame.h"

#include "base/common.h"
#include "wire/bytes.h"

#include <byteswap.h>
#include <errno.h>

#define MAGIC 0x2be092beU
#define DRIVER_VERSION 0x0102 /* of the kernel driver whose messages these are */
#define NO_CONNECTION_ID UINT32_MAX
/* A connection id is opaque to the other side. With this one, a responder offers windows. */
#define WINDOWS_CONNECTION_ID 0x776e6477U

/* Offsets and sizes of what every frame starts with. */
enum {
    AT_VERSION = 4,
    AT_TYPE = 5,
    AT_LENGTH = 6,
    AT_NIDS = 8,
    AFTER_NIDS_SIZE = 13, /* the destination's epoch, a connection id and credits */
    HEAD_SIZE = AT_NIDS + 2 * sizeof(struct nid) + AFTER_NIDS_SIZE,
    SMALL_HEAD_SIZE = AT_NIDS + 2 * sizeof(uint64_t) + AFTER_NIDS_SIZE,
};
_Static_assert(HEAD_SIZE + LNET_HEADER_SIZE + EFA_IMMEDIATE_MAX == EFA_FRAME_MAX, "a full frame");
_Static_assert(SMALL_HEAD_SIZE + LNET_SMALL_HEADER_SIZE == EFA_SMALL_IMMEDIATE_HEAD, "in 0x81");

static const struct {
    const char *name;
    uint8_t body_size; /* in 0x82, without a payload, a list of QPs or a version range */
} types[EFA_GETR_DONE + 1] = {
    [EFA_CONN_PROBE] = {"CONN_PROBE", 40},
    [EFA_CONN_PROBE_RESP] = {"CONN_PROBE_RESP", 20},
    [EFA_CONN_REQ] = {"CONN_REQ", 64},
    [EFA_CONN_REQ_ACK] = {"CONN_REQ_ACK", 36},
    [EFA_IMMEDIATE] = {"IMMEDIATE", LNET_HEADER_SIZE},
    [EFA_NACK] = {"NACK", 10},
    [EFA_PUTR_REQ] = {"PUTR_REQ", LNET_HEADER_SIZE + 24},
    [EFA_PUTR_DONE] = {"PUTR_DONE", 10},
    [EFA_GETR_REQ] = {"GETR_REQ", LNET_HEADER_SIZE + 8},
    [EFA_GETR_ACK] = {"GETR_ACK", 32},
    [EFA_GETR_DONE] = {"GETR_DONE", 10},
};

static bool type_is_known(uint8_t type)
{
    return type >= EFA_CONN_PROBE && type <= EFA_GETR_DONE;
}

const char *efa_type_name(uint8_t type)
{
    return type_is_known(type) ? types[type].name : "unknown";
}

/* The statuses that mean the same errno in both directions. */
static const struct {
    uint16_t status;
    int error;
} statuses[] = {
    {EFA_STATUS_OK, 0},
    {EFA_STATUS_UNSUPPORTED, -EOPNOTSUPP},
    {EFA_STATUS_NO_MEMORY, -ENOMEM},
    {EFA_STATUS_TRANSFER_FAILED, -ECOMM},
    {EFA_STATUS_NO_MATCH, -ENODATA},
    {EFA_STATUS_BAD_BUFFER, -EFAULT},
    {EFA_STATUS_BAD_VERSION, -EPROTONOSUPPORT},
};

int efa_status_to_errno(uint16_t status)
{
    for (size_t i = 0; i < sizeof statuses / sizeof *statuses; i++)
        if (statuses[i].status == status)
            return statuses[i].error;
    return -EREMOTEIO;
}

uint16_t efa_status_from_errno(int error)
{
    for (size_t i = 0; i < sizeof statuses / sizeof *statuses; i++)
        if (statuses[i].error == error)
            return statuses[i].status;
    return error == -EIO ? EFA_STATUS_MAPPING_FAILED : EFA_STATUS_OTHER;
}

struct efa_qp efa_qp_decode(const uint8_t *bytes)
{
    return (struct efa_qp){load_le16(bytes), load_le32(bytes + 2)};
}

void efa_qp_encode(struct efa_qp qp, uint8_t *bytes)
{
    store_le16(bytes, qp.number);
    store_le32(bytes + 2, qp.qkey);
}

void efa_metadata_encode(const struct efa_address *address, uint8_t metadata[PING_METADATA_SIZE])
{
    memset(metadata, 0, PING_METADATA_SIZE);
    memcpy(metadata, address->gid, sizeof address->gid);
    efa_qp_encode(address->manager, metadata + sizeof address->gid);
}

struct efa_address efa_metadata_decode(const uint8_t metadata[PING_METADATA_SIZE], bool big_endian)
{
    struct efa_address address;
    struct efa_qp qp = efa_qp_decode(metadata + sizeof address.gid);

    memcpy(address.gid, metadata, sizeof address.gid);
    address.manager = big_endian ? (struct efa_qp){bswap_16(qp.number), bswap_32(qp.qkey)} : qp;
    return address;
}

struct nid efa_large_nid(net_id net, const struct efa_address *address)
{
    struct nid nid = nid_make(net, address->gid, sizeof address->gid);

    nid.address[0] = (uint8_t)(address->manager.number >> 8);
    nid.address[1] = (uint8_t)address->manager.number;
    nid.address[2] = (uint8_t)(address->manager.qkey >> 8);
    nid.address[3] = (uint8_t)address->manager.qkey;
    return nid;
}

struct efa_address efa_address_of_large_nid(const struct nid *nid)
{
    const uint8_t *bytes = nid->address;
    struct efa_address address = {
        .gid = {0xfe, 0x80},
        .manager = {(uint16_t)(bytes[0] << 8 | bytes[1]), (uint16_t)(bytes[2] << 8 | bytes[3])},
    };

    memcpy(address.gid + 4, bytes + 4, sizeof address.gid - 4);
    return address;
}

/* Encoding. Each of these writes at `at`, and returns where the next field goes. */

static inline uint8_t *put_bytes(uint8_t *at, const void *bytes, size_t length)
{
    if (length != 0) /* else `bytes` may be NULL */
        memcpy(at, bytes, length);
    return at + length;
}

static inline uint8_t *put8(uint8_t *at, uint8_t value)
{
    *at = value;
    return at + 1;
}

static inline uint8_t *put16(uint8_t *at, uint16_t value)
{
    store_le16(at, value);
    return at + 2;
}

static inline uint8_t *put32(uint8_t *at, uint32_t value)
{
    store_le32(at, value);
    return at + 4;
}

static inline uint8_t *put64(uint8_t *at, uint64_t value)
{
    store_le64(at, value);
    return at + 8;
}

static inline uint8_t *put_zeros(uint8_t *at, size_t length)
{
    memset(at, 0, length);
    return at + length;
}

static inline size_t header_size(uint8_t version)
{
    return version == EFA_VERSION_SMALL ? LNET_SMALL_HEADER_SIZE : LNET_HEADER_SIZE;
}

static inline uint8_t *put_header(uint8_t *at, const struct lnet_header *header, uint8_t version)
{
    if (version == EFA_VERSION_SMALL)
        lnet_header_encode_small(header, at);
    else
        lnet_header_encode(header, at);
    return at + header_size(version);
}

static inline uint8_t *put_descriptor(uint8_t *at, const struct efa_descriptor *descriptor)
{
    at = put32(at, descriptor->key);
    at = put64(at, descriptor->address);
    return put32(at, descriptor->length);
}

static uint8_t *put_qps(uint8_t *at, const struct efa_frame *frame)
{
    at = put32(at, frame->type == EFA_CONN_REQ_ACK && frame->grants_windows ? WINDOWS_CONNECTION_ID
                                                                            : NO_CONNECTION_ID);
    at = put32(at, frame->qp_count);
    return put_bytes(at, frame->qps, frame->qp_count * EFA_QP_SIZE);
}

static uint8_t *put_probe(uint8_t *at, const struct efa_frame *frame)
{
    at = put16(at, DRIVER_VERSION);
    at = put_bytes(at, frame->address.gid, sizeof frame->address.gid);
    at = put64(at, frame->epoch);
    efa_qp_encode(frame->address.manager, at);
    return put_zeros(at + EFA_QP_SIZE, 8); /* capabilities */
}

static uint8_t *put_probe_response(uint8_t *at, const struct efa_frame *frame)
{
    at = put16(at, DRIVER_VERSION);
    at = put16(at, frame->status);
    at = put64(at, frame->epoch);
    at = put_zeros(at, 8); /* capabilities */
    at = put8(at, frame->lowest_version);
    return put8(at, frame->highest_version);
}

static uint8_t *put_request(uint8_t *at, const struct efa_frame *frame)
{
    at = put_probe(at, frame);
    at = put_zeros(at, 16); /* reserved, requests */
    return put_qps(at, frame);
}

static uint8_t *put_request_ack(uint8_t *at, const struct efa_frame *frame)
{
    at = put16(at, DRIVER_VERSION);
    at = put64(at, frame->epoch);
    at = put_zeros(at, 16); /* capabilities, reserved */
    at = put16(at, frame->status);
    return put_qps(at, frame);
}

static inline uint8_t *put_body(uint8_t *at, const struct efa_frame *frame)
{
    switch (frame->type) {
    case EFA_CONN_PROBE:
        return put_probe(at, frame);
    case EFA_CONN_PROBE_RESP:
        return put_probe_response(at, frame);
    case EFA_CONN_REQ:
        return put_request(at, frame);
    case EFA_CONN_REQ_ACK:
        return put_request_ack(at, frame);
    case EFA_IMMEDIATE:
        at = put_header(at, &frame->header, frame->version);
        return put_bytes(at, frame->payload, frame->header.payload_length);
    case EFA_PUTR_REQ:
        at = put_header(at, &frame->header, frame->version);
        return put_descriptor(put64(at, frame->cookie), &frame->descriptor);
    case EFA_GETR_REQ:
        return put64(put_header(at, &frame->header, frame->version), frame->cookie);
    case EFA_GETR_ACK:
        at = put64(at, frame->cookie);
        return put_descriptor(put64(at, frame->source_cookie), &frame->descriptor);
    default: /* NACK and both DONEs */
        return put16(put64(at, frame->cookie), frame->status);
    }
}

static inline uint8_t *put_nid(uint8_t *at, const struct nid *nid, uint8_t version)
{
    return version == EFA_VERSION_SMALL ? put64(at, nid_to_small(nid))
                                        : put_bytes(at, nid, sizeof *nid);
}

static inline uint8_t *put_head(uint8_t *bytes, uint8_t version, uint8_t type,
                                const struct nid *source, const struct nid *destination,
                                uint64_t destination_epoch)
{
    uint8_t *at = put_nid(bytes + AT_NIDS, source, version);

    store_le32(bytes, MAGIC);
    bytes[AT_VERSION] = version;
    bytes[AT_TYPE] = type;
    at = put_nid(at, destination, version);
    at = put64(at, destination_epoch);
    at = put32(at, NO_CONNECTION_ID);
    return put8(at, 0); /* credits */
}

size_t efa_frame_encode(const struct efa_frame *frame, uint8_t *bytes)
{
    uint8_t *at = put_head(bytes, frame->version, frame->type, &frame->source, &frame->destination,
                           frame->destination_epoch);
    size_t length = (size_t)(put_body(at, frame) - bytes);

    store_le16(bytes + AT_LENGTH, (uint16_t)length);
    return length;
}

size_t efa_immediate_encode(uint8_t version, const struct nid *source,
                            const struct nid *destination, uint64_t destination_epoch,
                            const struct lnet_header *header, uint8_t *bytes)
{
    uint8_t *at = put_head(bytes, version, EFA_IMMEDIATE, source, destination, destination_epoch);
    uint32_t length = (uint32_t)efa_immediate_head(version) + header->payload_length;

    put_header(at, header, version);
    store_le16(bytes + AT_LENGTH, (uint16_t)length);
    return length;
}

/* Decoding. The fixed part of the body is known to be there, and `rest` bytes follow it. */

static inline struct efa_descriptor read_descriptor(const uint8_t *at)
{
    return (struct efa_descriptor){
        .key = load_le32(at), .address = load_le64(at + 4), .length = load_le32(at + 12)};
}

static const char *read_qps(const uint8_t *at, size_t rest, struct efa_frame *frame)
{
    frame->qp_count = load_le32(at);
    frame->qps = at + 4;
    return frame->qp_count > rest / EFA_QP_SIZE ? "fewer queue pairs than it announces" : NULL;
}

static void read_probe(const uint8_t *body, struct efa_frame *frame)
{
    memcpy(frame->address.gid, body + 2, sizeof frame->address.gid);
    frame->epoch = load_le64(body + 18);
    frame->address.manager = efa_qp_decode(body + 26);
}

static const char *read_handshake(const uint8_t *body, size_t rest, struct efa_frame *frame)
{
    switch (frame->type) {
    case EFA_CONN_PROBE:
        read_probe(body, frame);
        return NULL;
    case EFA_CONN_PROBE_RESP:
        frame->status = load_le16(body + 2);
        frame->epoch = load_le64(body + 4);
        /* kefalnd 1.0 sends no range. */
        frame->lowest_version = rest >= 2 ? body[20] : EFA_VERSION_SMALL;
        frame->highest_version = rest >= 2 ? body[21] : EFA_VERSION_SMALL;
        return rest >= 2 || frame->version == EFA_VERSION_SMALL ? NULL : "too short for its type";
    case EFA_CONN_REQ:
        read_probe(body, frame);
        return read_qps(body + 60, rest, frame);
    default:
        frame->epoch = load_le64(body + 2);
        frame->status = load_le16(body + 26);
        frame->grants_windows = load_le32(body + 28) == WINDOWS_CONNECTION_ID;
        return read_qps(body + 32, rest, frame);
    }
}

static inline const char *read_header(const uint8_t *at, struct efa_frame *frame, uint8_t version)
{
    return version == EFA_VERSION_SMALL ? lnet_header_decode_small(at, &frame->header)
                                        : lnet_header_decode(at, &frame->header);
}

static inline const char *read_immediate(const uint8_t *body, size_t rest, struct efa_frame *frame,
                                         uint8_t version)
{
    const char *cause = read_header(body, frame, version);

    frame->payload = body + header_size(version);
    if (UNLIKELY(!cause && frame->header.payload_length > rest))
        return "less payload than its LNet header announces";
    return cause;
}

static inline const char *read_body(const uint8_t *body, size_t rest, struct efa_frame *frame,
                                    uint8_t version)
{
    if (LIKELY(frame->type == EFA_IMMEDIATE))
        return read_immediate(body, rest, frame, version);
    switch (frame->type) {
    case EFA_PUTR_REQ:
        frame->cookie = load_le64(body + header_size(version));
        frame->descriptor = read_descriptor(body + header_size(version) + 8);
        return read_header(body, frame, version);
    case EFA_GETR_REQ:
        frame->cookie = load_le64(body + header_size(version));
        return read_header(body, frame, version);
    case EFA_GETR_ACK:
        frame->cookie = load_le64(body);
        frame->source_cookie = load_le64(body + 8);
        frame->descriptor = read_descriptor(body + 16);
        return NULL;
    case EFA_NACK:
    case EFA_PUTR_DONE:
    case EFA_GETR_DONE:
        frame->cookie = load_le64(body);
        frame->status = load_le16(body + 8);
        return NULL;
    default:
        return read_handshake(body, rest, frame);
    }
}

static inline const uint8_t *read_nid(const uint8_t *at, struct nid *nid, uint8_t version)
{
    if (version == EFA_VERSION_SMALL) {
        nid_set_small(nid, load_le64(at));
        return at + sizeof(uint64_t);
    }
    memcpy(nid, at, sizeof *nid);
    return at + sizeof *nid;
}

/* Checks the first eight bytes, which no version changes. */
static inline const char *check_start(const uint8_t *bytes, size_t length)
{
    if (UNLIKELY(length < AT_NIDS))
        return "too short for a header";
    if (UNLIKELY(load_le32(bytes) != MAGIC))
        return "a wrong magic number";
    if (UNLIKELY(bytes[AT_VERSION] != EFA_VERSION && bytes[AT_VERSION] != EFA_VERSION_SMALL))
        return "an unknown protocol version";
    if (UNLIKELY(!type_is_known(bytes[AT_TYPE])))
        return "an unknown message type";
    if (UNLIKELY(load_le16(bytes + AT_LENGTH) > length))
        return "shorter than its length field says";
    if (UNLIKELY(load_le16(bytes + AT_LENGTH) > EFA_FRAME_MAX))
        return "longer than 8900 bytes";
    return NULL;
}

static inline const char *read_frame(const uint8_t *bytes, struct efa_frame *frame, uint8_t version,
                                     uint8_t type)
{
    frame->version = version;
    frame->type = type;

    size_t stated = load_le16(bytes + AT_LENGTH);
    size_t head = version == EFA_VERSION_SMALL ? SMALL_HEAD_SIZE : HEAD_SIZE;
    size_t fixed = head + types[type].body_size;

    if (efa_type_has_header(type))
        fixed -= LNET_HEADER_SIZE - header_size(version);
    if (UNLIKELY(stated < fixed))
        return "too short for its type";

    const uint8_t *at = read_nid(bytes + AT_NIDS, &frame->source, version);
    at = read_nid(at, &frame->destination, version);
    frame->destination_epoch = load_le64(at);
    if (UNLIKELY(nid_is_any(&frame->source)))
        return "a wildcard for its source NID";
    return read_body(bytes + head, stated - fixed, frame, version);
}

NOINLINE static const char *read_any_frame(const uint8_t *bytes, struct efa_frame *frame)
{
    return read_frame(bytes, frame, bytes[AT_VERSION], bytes[AT_TYPE]);
}

const char *efa_frame_decode(const uint8_t *bytes, size_t length, struct efa_frame *frame)
{
    const char *cause = check_start(bytes, length);

    if (cause)
        return cause;
    /* With a constant version and type, the compiler folds the offsets. */
    if (LIKELY(bytes[AT_VERSION] == EFA_VERSION && bytes[AT_TYPE] == EFA_IMMEDIATE))
        return read_frame(bytes, frame, EFA_VERSION, EFA_IMMEDIATE);
    return read_any_frame(bytes, frame);
}
