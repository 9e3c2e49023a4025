/* Frames and rejects as a trace sees them. */
#include "lnd/common/trace_fields.h"
#include "lnd/o2ib/descriptor.h"

_Static_assert(O2IB_FRAME_MAX <= TRACE_CAPTURE_MAX, "a record can hold a whole frame");

static bool is_reject(const uint8_t *bytes, size_t length, struct o2ib_reject *reject)
{
    return length == O2IB_REJECT_SIZE && o2ib_reject_decode(bytes, length, reject);
}

/* Bytes that trail a well-formed frame are treated as payload. */
void o2ib_summarize_frame(const uint8_t *bytes, size_t length, enum lnet_direction direction,
                          struct lnd_frame_summary *summary)
{
    struct o2ib_frame frame = {.sender.nid = UINT64_MAX, .receiver.nid = UINT64_MAX};

    if (is_reject(bytes, length, &(struct o2ib_reject){0})) {
        *summary = (struct lnd_frame_summary){.name = "REJECT", .peer = nid_any, .head = length};
        return;
    }
    const char *malformed = o2ib_frame_decode(bytes, length, &frame);
    bool valid = !malformed;

    *summary = (struct lnd_frame_summary){
        .malformed = malformed,
        .name = valid ? o2ib_type_name(frame.type) : NULL,
        .peer = nid_from_small(direction == LNET_INCOMING ? frame.sender.nid : frame.receiver.nid),
        .has_header = valid && o2ib_type_has_header(frame.type),
        .header = frame.header,
        .head = valid && frame.type != O2IB_IMMEDIATE ? frame.length : O2IB_IMMEDIATE_HEAD,
        .payload_length = valid && frame.type == O2IB_IMMEDIATE ? frame.header.payload_length : 0,
    };
}

static void add_handshake(json_t *fields, uint64_t incarnation,
                          const struct o2ib_parameters *parameters)
{
    set_epoch(fields, "epoch", incarnation);
    set_number(fields, "queue_depth", parameters->depth);
    set_number(fields, "fragments", parameters->fragments);
    set_number(fields, "message_size", parameters->frame_size);
}

static void add_transfer(json_t *fields, const struct o2ib_frame *frame)
{
    set_hex(fields, "cookie", frame->cookie);
    if (frame->type == O2IB_PUT_ACK)
        set_hex(fields, "sink_cookie", frame->sink_cookie);
    if (frame->type == O2IB_PUT_ACK || frame->type == O2IB_GET_REQ) {
        set_hex(fields, "key", frame->descriptor.rkey);
        set_number(fields, "fragments", frame->descriptor.count);
        set_number(fields, "sink_length", (int64_t)o2ib_descriptor_length(&frame->descriptor));
    } else if (frame->type != O2IB_PUT_REQ) {
        set_number(fields, "status", frame->status);
    }
}

void o2ib_describe_frame(const uint8_t *bytes, size_t length, json_t *fields)
{
    struct o2ib_reject reject;
    struct o2ib_frame frame;

    if (is_reject(bytes, length, &reject)) {
        set_hex(fields, "version", reject.version);
        set_number(fields, "reason", reject.reason);
        add_handshake(fields, reject.incarnation, &reject.parameters);
        return;
    }
    if (o2ib_frame_decode(bytes, length, &frame))
        return;
    if (frame.type < O2IB_NOOP) {
        add_handshake(fields, frame.sender.incarnation, &frame.parameters);
        set_epoch(fields, "destination_epoch", frame.receiver.incarnation);
        return;
    }
    set_number(fields, "credits", frame.credits);
    if (frame.type > O2IB_IMMEDIATE)
        add_transfer(fields, &frame);
}
