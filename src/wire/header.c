#include "wire/header.h"

#include "wire/bytes.h"

#include <stddef.h>

/* The two forms differ only in their NIDs. What follows those is the tail. */
#define TAIL offsetof(struct lnet_header, destination_pid)
#define TAIL_SIZE (LNET_HEADER_SIZE - TAIL)
#define SMALL_TAIL (LNET_SMALL_HEADER_SIZE - TAIL_SIZE)
#define END_OF(field) \
    (offsetof(struct lnet_header, field) + sizeof((struct lnet_header *)NULL)->field)

/* Converts either way, and compiles to nothing on a little-endian machine. */
static inline void swap_tail(struct lnet_header *header, uint32_t type)
{
    header->destination_pid = htole32(header->destination_pid);
    header->source_pid = htole32(header->source_pid);
    header->type = htole32(header->type);
    header->payload_length = htole32(header->payload_length);
    header->match_bits = htole64(header->match_bits);
    if (type == LNET_PUT) {
        header->put.header_data = htole64(header->put.header_data);
        header->put.portal = htole32(header->put.portal);
        header->put.offset = htole32(header->put.offset);
    } else if (type == LNET_GET) {
        header->get.portal = htole32(header->get.portal);
        header->get.offset = htole32(header->get.offset);
        header->get.sink_length = htole32(header->get.sink_length);
    } else {
        header->ack.length = htole32(header->ack.length);
    }
}

static inline void clear_from(uint8_t *tail, size_t end)
{
    memset(tail + (end - TAIL), 0, LNET_HEADER_SIZE - end);
}

/* Writes the header from its byte `from` on, so that its tail comes to lie at `tail`. */
static inline void encode_from(const struct lnet_header *header, size_t from, uint8_t *tail)
{
    struct lnet_header swapped;
    const struct lnet_header *as_on_wire = header;

    if (htole32(1) != 1) {
        swapped = *header;
        swap_tail(&swapped, header->type);
        as_on_wire = &swapped;
    }
    memcpy(tail - (TAIL - from), (const uint8_t *)as_on_wire + from, LNET_HEADER_SIZE - from);

    /* A header is often reused for the answer; what its new type leaves unused must not leak. */
    if (header->type == LNET_PUT)
        return;
    if (header->type == LNET_GET)
        clear_from(tail, END_OF(get.sink_length));
    else if (header->type == LNET_ACK)
        clear_from(tail, END_OF(ack.length));
    else
        clear_from(tail, END_OF(handle));
}

static inline const char *finish_decoding(struct lnet_header *header)
{
    swap_tail(header, le32toh(header->type));
    if (header->type >= LNET_TYPES)
        return "an unknown LNet message type";
    if (header->payload_length > LNET_MTU)
        return "a payload of more than 1 MiB";
    if (header->payload_length != 0 && (header->type == LNET_ACK || header->type == LNET_GET))
        return "an ACK or a GET with a payload";
    return NULL;
}

void lnet_header_encode(const struct lnet_header *header, uint8_t *bytes)
{
    encode_from(header, 0, bytes + TAIL);
}

void lnet_header_encode_small(const struct lnet_header *header, uint8_t *bytes)
{
    store_le64(bytes, nid_to_small(&header->destination));
    store_le64(bytes + 8, nid_to_small(&header->source));
    encode_from(header, TAIL, bytes + SMALL_TAIL);
}

const char *lnet_header_decode(const uint8_t *bytes, struct lnet_header *header)
{
    memcpy(header, bytes, LNET_HEADER_SIZE);
    return finish_decoding(header);
}

const char *lnet_header_decode_small(const uint8_t *bytes, struct lnet_header *header)
{
    nid_set_small(&header->destination, load_le64(bytes));
    nid_set_small(&header->source, load_le64(bytes + 8));
    memcpy((uint8_t *)header + TAIL, bytes + SMALL_TAIL, TAIL_SIZE);
    return finish_decoding(header);
}

const char *lnet_type_name(enum lnet_type type)
{
    static const char *const names[LNET_TYPES] = {"ACK", "PUT", "GET", "REPLY"};

    return (unsigned)type < LNET_TYPES ? names[type] : "unknown";
}
