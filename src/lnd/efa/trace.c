/* Frames as a trace sees them. */
#include "lnd/efa/descriptor.h"

#include "lnd/common/trace_fields.h"
#include "wire/bytes.h"

#include <arpa/inet.h>

_Static_assert(EFA_FRAME_MAX <= TRACE_CAPTURE_MAX, "a record can hold a whole frame");

/* Bytes that trail a well-formed frame are treated as payload. */
void efa_summarize_frame(const uint8_t *bytes, size_t length, enum lnet_direction direction,
                         struct lnd_frame_summary *summary)
{
    struct efa_frame frame = {.source = nid_any, .destination = nid_any};
    const char *malformed = efa_frame_decode(bytes, length, &frame);
    bool valid = !malformed;

    *summary = (struct lnd_frame_summary){
        .malformed = malformed,
        .name = valid ? efa_type_name(frame.type) : NULL,
        .peer = direction == LNET_INCOMING ? frame.source : frame.destination,
        .has_header = valid && efa_type_has_header(frame.type),
        .header = frame.header,
        .head = valid && frame.type != EFA_IMMEDIATE ? load_le16(bytes + 6)
                                                     : efa_immediate_head(frame.version),
        .payload_length = valid && frame.type == EFA_IMMEDIATE ? frame.header.payload_length : 0,
    };
}

static void add_handshake(json_t *fields, const struct efa_frame *frame)
{
    char gid[INET6_ADDRSTRLEN];

    set_hex(fields, "version", frame->version);
    set_epoch(fields, "epoch", frame->epoch);
    set_epoch(fields, "destination_epoch", frame->destination_epoch);
    if (frame->type == EFA_CONN_PROBE || frame->type == EFA_CONN_REQ) {
        set_text(fields, "gid", inet_ntop(AF_INET6, frame->address.gid, gid, sizeof gid));
        set_number(fields, "manager_qp", frame->address.manager.number);
    } else {
        set_number(fields, "status", frame->status);
    }
    if (frame->type == EFA_CONN_PROBE_RESP) {
        set_hex(fields, "lowest_version", frame->lowest_version);
        set_hex(fields, "highest_version", frame->highest_version);
    } else if (frame->type != EFA_CONN_PROBE) {
        set_number(fields, "qp_count", frame->qp_count);
    }
}

static void add_transfer(json_t *fields, const struct efa_frame *frame)
{
    set_hex(fields, "cookie", frame->cookie);
    if (frame->type == EFA_GETR_ACK) {
        set_hex(fields, "source_cookie", frame->source_cookie);
        set_number(fields, "length", frame->descriptor.length);
    }
    if (frame->type == EFA_GETR_ACK || frame->type == EFA_PUTR_REQ)
        set_hex(fields, "key", frame->descriptor.key);
    else if (frame->type != EFA_GETR_REQ)
        set_number(fields, "status", frame->status);
}

void efa_describe_frame(const uint8_t *bytes, size_t length, json_t *fields)
{
    struct efa_frame frame;

    if (efa_frame_decode(bytes, length, &frame) || frame.type == EFA_IMMEDIATE)
        return;
    if (frame.type <= EFA_CONN_REQ_ACK)
        add_handshake(fields, &frame);
    else
        add_transfer(fields, &frame);
}
