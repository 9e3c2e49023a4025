/* The header of an LNet message. */
#pragma once

#include "wire/nid.h"

#define LNET_MTU (1U << 20)
#define LNET_PID 12345U
#define LNET_PID_ANY UINT32_MAX
#define LNET_PORTALS 64U

#define LNET_HEADER_SIZE 96U       /* with general NIDs */
#define LNET_SMALL_HEADER_SIZE 72U /* with 64-bit NIDs */

enum lnet_type {
    LNET_ACK,
    LNET_PUT,
    LNET_GET,
    LNET_REPLY,
    LNET_TYPES,
};

/* Names the operation that an ACK or a REPLY answers. Only its maker reads it. */
struct lnet_handle {
    uint64_t instance;
    uint64_t object;
};

#define LNET_NO_HANDLE ((struct lnet_handle){UINT64_MAX, UINT64_MAX})

static inline bool lnet_handle_is_none(const struct lnet_handle *handle)
{
    return (handle->instance & handle->object) == UINT64_MAX;
}

/* Laid out as on the wire but in host order, so that coding it is a copy on most machines. */
struct lnet_header {
    struct nid destination;
    struct nid source;
    uint32_t destination_pid;
    uint32_t source_pid;
    uint32_t type;
    uint32_t payload_length;
    struct lnet_handle handle;
    uint64_t match_bits; /* not in a REPLY */
    union {
        struct {
            uint64_t header_data;
            uint32_t portal;
            uint32_t offset;
        } put;
        struct {
            uint32_t portal;
            uint32_t offset;
            uint32_t sink_length;
        } get;
        struct {
            uint32_t length;
        } ack;
    };
};
_Static_assert(sizeof(struct lnet_header) == LNET_HEADER_SIZE, "the wire's layout");

/* Only a request, which is a PUT or a GET, has a portal and an offset. */
static inline bool lnet_header_is_request(const struct lnet_header *header)
{
    return header->type == LNET_PUT || header->type == LNET_GET;
}

static inline uint32_t lnet_request_portal(const struct lnet_header *request)
{
    return request->type == LNET_PUT ? request->put.portal : request->get.portal;
}

static inline uint32_t lnet_request_offset(const struct lnet_header *request)
{
    return request->type == LNET_PUT ? request->put.offset : request->get.offset;
}

void lnet_header_encode(const struct lnet_header *header, uint8_t *bytes);
void lnet_header_encode_small(const struct lnet_header *header, uint8_t *bytes);

/* These return NULL, or a constant phrase: an unknown type, or a payload that the type forbids. */
const char *lnet_header_decode(const uint8_t *bytes, struct lnet_header *header);
const char *lnet_header_decode_small(const uint8_t *bytes, struct lnet_header *header);

const char *lnet_type_name(enum lnet_type type);
