#include "verbs/soft/frame.h"

#include <assert.h>
#include <endian.h>
#include <string.h>

#define MAGIC UINT32_C(0x31445253) /* "SRD1" */

struct layout {
    uint32_t magic;
    uint8_t kind;
    uint8_t status;
    uint16_t tag;
    uint16_t requester_qp;
    uint16_t responder_qp;
    uint32_t qkey;
    uint32_t length;
    uint32_t remote_key;
    uint64_t remote_address;
};

static_assert(sizeof(struct layout) == SOFT_HEADER_SIZE, "the header has no padding");

void soft_header_encode(const struct soft_header *header, uint8_t bytes[SOFT_HEADER_SIZE])
{
    struct layout wire = {
        .magic = htole32(MAGIC),
        .kind = header->kind,
        .status = header->status,
        .tag = htole16(header->tag),
        .requester_qp = htole16(header->requester_qp),
        .responder_qp = htole16(header->responder_qp),
        .qkey = htole32(header->qkey),
        .length = htole32(header->length),
        .remote_key = htole32(header->remote_key),
        .remote_address = htole64(header->remote_address),
    };

    memcpy(bytes, &wire, sizeof wire);
}

bool soft_header_decode(const uint8_t bytes[SOFT_HEADER_SIZE], struct soft_header *header)
{
    struct layout wire;

    memcpy(&wire, bytes, sizeof wire);
    *header = (struct soft_header){
        .kind = wire.kind,
        .status = wire.status,
        .tag = le16toh(wire.tag),
        .requester_qp = le16toh(wire.requester_qp),
        .responder_qp = le16toh(wire.responder_qp),
        .qkey = le32toh(wire.qkey),
        .length = le32toh(wire.length),
        .remote_key = le32toh(wire.remote_key),
        .remote_address = le64toh(wire.remote_address),
    };
    return le32toh(wire.magic) == MAGIC;
}
