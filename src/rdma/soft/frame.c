#include "rdma/soft/frame.h"

#include <assert.h>
#include <endian.h>
#include <string.h>

#define MAGIC UINT32_C(0x31445253) /* "SRD1" */

static_assert(sizeof(struct soft_header) == SOFT_HEADER_SIZE, "the header has no padding");

/* From the host's byte order to the wire's, or back. */
static void convert(struct soft_header *header)
{
    header->magic = htole32(header->magic);
    header->tag = htole16(header->tag);
    header->requester_qp = htole16(header->requester_qp);
    header->responder_qp = htole16(header->responder_qp);
    header->qkey = htole32(header->qkey);
    header->length = htole32(header->length);
    header->rkey = htole32(header->rkey);
    header->remote_address = htole64(header->remote_address);
}

void soft_header_encode(const struct soft_header *header, uint8_t bytes[SOFT_HEADER_SIZE])
{
    struct soft_header wire = *header;

    wire.magic = MAGIC;
    convert(&wire);
    memcpy(bytes, &wire, sizeof wire);
}

bool soft_header_decode(const uint8_t bytes[SOFT_HEADER_SIZE], struct soft_header *header)
{
    memcpy(header, bytes, sizeof *header);
    convert(header);
    return header->magic == MAGIC;
}
