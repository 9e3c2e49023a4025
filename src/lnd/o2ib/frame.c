#include "lnd/o2ib/frame.h"

#include "base/common.h"
#include "wire/bytes.h"

#include <byteswap.h>

/* Offsets from the start of a frame. */
enum {
    AT_VERSION = 4,
    AT_TYPE = 6,
    AT_CREDITS = 7,
    AT_LENGTH = 8,
    AT_CHECKSUM = 12,
    AT_SENDER = 16,
    AT_RECEIVER = 32,
    AT_BODY = 48,
    AT_STATUS = 56,
    AT_SINK_COOKIE = 56,
    AT_PUT_DESCRIPTOR = 64,
    AT_REQUEST_COOKIE = 120,
    AT_GET_DESCRIPTOR = 128,
    AT_REJECT_INCARNATION = 8,
    AT_REJECT_PARAMETERS = 16,
};

#define DESCRIPTOR_HEAD 8U
#define FRAGMENT_SIZE 12U

/* `length` includes one fragment, and no payload. */
static const struct {
    const char *name;
    uint32_t length;
} types[] = {
#define TYPE(name, length) [O2IB_##name - O2IB_CONNREQ] = {#name, length}
    TYPE(CONNREQ, O2IB_CONNECT_SIZE),
    TYPE(CONNACK, O2IB_CONNECT_SIZE),
    TYPE(NOOP, AT_BODY),
    TYPE(IMMEDIATE, O2IB_IMMEDIATE_HEAD),
    TYPE(PUT_REQ, AT_REQUEST_COOKIE + 8),
    TYPE(PUT_NAK, AT_STATUS + 4),
    TYPE(PUT_ACK, AT_PUT_DESCRIPTOR + DESCRIPTOR_HEAD + FRAGMENT_SIZE),
    TYPE(PUT_DONE, AT_STATUS + 4),
    TYPE(GET_REQ, AT_GET_DESCRIPTOR + DESCRIPTOR_HEAD + FRAGMENT_SIZE),
    TYPE(GET_DONE, AT_STATUS + 4),
#undef TYPE
};

const char *o2ib_type_name(uint8_t type)
{
    return type >= O2IB_CONNREQ && type <= O2IB_GET_DONE ? types[type - O2IB_CONNREQ].name : NULL;
}

/* Encoding */

static inline void encode_head(const struct o2ib_endpoint *sender,
                               const struct o2ib_endpoint *receiver, uint8_t type, uint8_t credits,
                               uint32_t length, uint8_t *bytes)
{
    store_le32(bytes, O2IB_MAGIC);
    store_le16(bytes + AT_VERSION, O2IB_VERSION);
    bytes[AT_TYPE] = type;
    bytes[AT_CREDITS] = credits;
    store_le32(bytes + AT_LENGTH, length);
    store_le32(bytes + AT_CHECKSUM, 0);
    store_le64(bytes + AT_SENDER, sender->nid);
    store_le64(bytes + AT_SENDER + 8, sender->incarnation);
    store_le64(bytes + AT_RECEIVER, receiver->nid);
    store_le64(bytes + AT_RECEIVER + 8, receiver->incarnation);
}

static void encode_parameters(const struct o2ib_parameters *parameters, uint8_t *bytes)
{
    store_le16(bytes, parameters->depth);
    store_le16(bytes + 2, parameters->fragments);
    store_le32(bytes + 4, parameters->frame_size);
}

static void encode_descriptor(const struct o2ib_frame *frame, uint8_t *bytes)
{
    store_le32(bytes, frame->descriptor.rkey);
    store_le32(bytes + 4, 1);
    store_le32(bytes + DESCRIPTOR_HEAD, frame->sink.length);
    store_le64(bytes + DESCRIPTOR_HEAD + 4, frame->sink.address);
}

size_t o2ib_frame_encode(const struct o2ib_frame *frame, uint8_t *bytes)
{
    uint32_t length = types[frame->type - O2IB_CONNREQ].length;

    encode_head(&frame->sender, &frame->receiver, frame->type, frame->credits, length, bytes);
    switch (frame->type) {
    case O2IB_CONNREQ:
    case O2IB_CONNACK:
        encode_parameters(&frame->parameters, bytes + AT_BODY);
        break;
    case O2IB_PUT_REQ:
    case O2IB_GET_REQ:
        lnet_header_encode_small(&frame->header, bytes + AT_BODY);
        store_le64(bytes + AT_REQUEST_COOKIE, frame->cookie);
        if (frame->type == O2IB_GET_REQ)
            encode_descriptor(frame, bytes + AT_GET_DESCRIPTOR);
        break;
    case O2IB_PUT_ACK:
        store_le64(bytes + AT_BODY, frame->cookie);
        store_le64(bytes + AT_SINK_COOKIE, frame->sink_cookie);
        encode_descriptor(frame, bytes + AT_PUT_DESCRIPTOR);
        break;
    case O2IB_PUT_NAK:
    case O2IB_PUT_DONE:
    case O2IB_GET_DONE:
        store_le64(bytes + AT_BODY, frame->cookie);
        store_le32(bytes + AT_STATUS, (uint32_t)frame->status);
        break;
    default:
        break;
    }
    return length;
}

size_t o2ib_immediate_encode(const struct o2ib_endpoint *sender,
                             const struct o2ib_endpoint *receiver, uint8_t credits,
                             const struct lnet_header *header, uint8_t *bytes)
{
    uint32_t length = O2IB_IMMEDIATE_HEAD + header->payload_length;

    encode_head(sender, receiver, O2IB_IMMEDIATE, credits, length, bytes);
    lnet_header_encode_small(header, bytes + AT_BODY);
    return length;
}

void o2ib_reject_encode(const struct o2ib_reject *reject, uint8_t bytes[O2IB_REJECT_SIZE])
{
    store_le32(bytes, O2IB_MAGIC);
    store_le16(bytes + AT_VERSION, reject->version);
    bytes[AT_TYPE] = reject->reason;
    bytes[AT_CREDITS] = 0;
    store_le64(bytes + AT_REJECT_INCARNATION, reject->incarnation);
    encode_parameters(&reject->parameters, bytes + AT_REJECT_PARAMETERS);
}

/* Decoding. A cookie is opaque, so it is never swapped. */

static inline uint16_t load16(const uint8_t *bytes, bool big_endian)
{
    return big_endian ? bswap_16(load_le16(bytes)) : load_le16(bytes);
}

static inline uint32_t load32(const uint8_t *bytes, bool big_endian)
{
    return big_endian ? bswap_32(load_le32(bytes)) : load_le32(bytes);
}

static inline uint64_t load64(const uint8_t *bytes, bool big_endian)
{
    return big_endian ? bswap_64(load_le64(bytes)) : load_le64(bytes);
}

static inline struct o2ib_endpoint decode_endpoint(const uint8_t *bytes, bool big_endian)
{
    return (struct o2ib_endpoint){load64(bytes, big_endian), load64(bytes + 8, big_endian)};
}

static struct o2ib_parameters decode_parameters(const uint8_t *bytes, bool big_endian)
{
    return (struct o2ib_parameters){load16(bytes, big_endian), load16(bytes + 2, big_endian),
                                    load32(bytes + 4, big_endian)};
}

static const char *decode_descriptor(const uint8_t *bytes, size_t at, bool big_endian,
                                     struct o2ib_frame *frame)
{
    uint32_t count = load32(bytes + at + 4, big_endian);

    if (count == 0 || count > O2IB_FRAGMENTS_MAX)
        return "a descriptor with no fragment, or with more than 257";
    if (at + DESCRIPTOR_HEAD + (size_t)count * FRAGMENT_SIZE > frame->length)
        return "it ends inside its descriptor";
    frame->descriptor = (struct o2ib_descriptor){load32(bytes + at, big_endian), count,
                                                 bytes + at + DESCRIPTOR_HEAD, big_endian};
    return NULL;
}

static const char *decode_request(const uint8_t *bytes, bool big_endian, struct o2ib_frame *frame)
{
    const char *cause = lnet_header_decode_small(bytes + AT_BODY, &frame->header);
    uint32_t type = frame->header.type;

    frame->cookie = load_le64(bytes + AT_REQUEST_COOKIE);
    if (cause)
        return cause;
    if (frame->type == O2IB_PUT_REQ)
        return type == LNET_PUT || type == LNET_REPLY ? NULL
                                                      : "a PUT_REQ holds neither a PUT nor a REPLY";
    if (type != LNET_GET)
        return "a GET_REQ holds no GET";
    return decode_descriptor(bytes, AT_GET_DESCRIPTOR, big_endian, frame);
}

NOINLINE static const char *decode_body(const uint8_t *bytes, bool big_endian,
                                        struct o2ib_frame *frame)
{
    if (!o2ib_type_name(frame->type))
        return "an unknown type";
    if (frame->length < types[frame->type - O2IB_CONNREQ].length)
        return "it is too short for its type";
    switch (frame->type) {
    case O2IB_NOOP:
        return NULL;
    case O2IB_CONNREQ:
    case O2IB_CONNACK:
        frame->parameters = decode_parameters(bytes + AT_BODY, big_endian);
        return NULL;
    case O2IB_PUT_REQ:
    case O2IB_GET_REQ:
        return decode_request(bytes, big_endian, frame);
    case O2IB_PUT_ACK:
        frame->cookie = load_le64(bytes + AT_BODY);
        frame->sink_cookie = load_le64(bytes + AT_SINK_COOKIE);
        return decode_descriptor(bytes, AT_PUT_DESCRIPTOR, big_endian, frame);
    default:
        frame->cookie = load_le64(bytes + AT_BODY);
        frame->status = (int32_t)load32(bytes + AT_STATUS, big_endian);
        return NULL;
    }
}

static inline const char *decode(const uint8_t *bytes, size_t length, bool big_endian,
                                 struct o2ib_frame *frame)
{
    if (load16(bytes + AT_VERSION, big_endian) != O2IB_VERSION)
        return "its version is not 0x12";
    frame->type = bytes[AT_TYPE];
    frame->credits = bytes[AT_CREDITS];
    frame->length = load32(bytes + AT_LENGTH, big_endian);
    frame->sender = decode_endpoint(bytes + AT_SENDER, big_endian);
    frame->receiver = decode_endpoint(bytes + AT_RECEIVER, big_endian);
    if (frame->length > MIN(length, O2IB_FRAME_MAX))
        return "its length is more than has arrived";
    if (frame->type != O2IB_IMMEDIATE || frame->length < O2IB_IMMEDIATE_HEAD)
        return decode_body(bytes, big_endian, frame);

    const char *cause = lnet_header_decode_small(bytes + AT_BODY, &frame->header);

    if (!cause && frame->header.payload_length > frame->length - O2IB_IMMEDIATE_HEAD)
        return "an IMMEDIATE is shorter than its payload";
    return cause;
}

COLD static const char *decode_big_endian(const uint8_t *bytes, size_t length,
                                          struct o2ib_frame *frame)
{
    if (load32(bytes, true) != O2IB_MAGIC)
        return "its magic is not o2iblnd's";
    return decode(bytes, length, true, frame);
}

const char *o2ib_frame_decode(const uint8_t *bytes, size_t length, struct o2ib_frame *frame)
{
    if (length < AT_BODY)
        return "it is shorter than a frame's header";
    if (load_le32(bytes) != O2IB_MAGIC)
        return decode_big_endian(bytes, length, frame);
    return decode(bytes, length, false, frame);
}

struct o2ib_fragment o2ib_descriptor_fragment(const struct o2ib_descriptor *descriptor,
                                              uint32_t index)
{
    const uint8_t *bytes = descriptor->fragments + (size_t)index * FRAGMENT_SIZE;

    return (struct o2ib_fragment){.length = load32(bytes, descriptor->big_endian),
                                  .address = load64(bytes + 4, descriptor->big_endian)};
}

uint64_t o2ib_descriptor_length(const struct o2ib_descriptor *descriptor)
{
    uint64_t length = 0;

    for (uint32_t i = 0; i < descriptor->count; i++)
        length += o2ib_descriptor_fragment(descriptor, i).length;
    return length;
}

bool o2ib_reject_decode(const uint8_t *bytes, size_t length, struct o2ib_reject *reject)
{
    if (length < O2IB_REJECT_SIZE || bytes[AT_TYPE] >= O2IB_CONNREQ)
        return false;
    bool big_endian = load_le32(bytes) != O2IB_MAGIC;

    *reject = (struct o2ib_reject){
        .version = load16(bytes + AT_VERSION, big_endian),
        .reason = bytes[AT_TYPE],
        .incarnation = load64(bytes + AT_REJECT_INCARNATION, big_endian),
        .parameters = decode_parameters(bytes + AT_REJECT_PARAMETERS, big_endian),
    };
    return load32(bytes, big_endian) == O2IB_MAGIC;
}
