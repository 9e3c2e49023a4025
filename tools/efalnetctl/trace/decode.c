/* A record's fields, by name. What has 64 bits is text, which readers of JSON cannot round. */
#include "efalnetctl/trace/trace.h"

#include <arpa/inet.h>
#include <endian.h>
#include <inttypes.h>

static void set_text(json_t *fields, const char *key, const char *text)
{
    json_object_set_new(fields, key, json_string(text));
}

static void set_number(json_t *fields, const char *key, uint32_t number)
{
    json_object_set_new(fields, key, json_integer(number));
}

static void set_hex(json_t *fields, const char *key, uint64_t number)
{
    json_object_set_new(fields, key, json_sprintf("0x%" PRIx64, number));
}

static void set_epoch(json_t *fields, const char *key, uint64_t epoch)
{
    json_object_set_new(fields, key, json_sprintf("%" PRIu64, epoch));
}

/* The ends are named only where they are not the link's, as in a routed message. */
static void add_ends(json_t *fields, const struct trace_pseudo_header *pseudo,
                     const struct lnet_header *header)
{
    bool incoming = pseudo->direction == LNET_INCOMING;

    if (!nid_equal(&header->source, incoming ? &pseudo->peer : &pseudo->local))
        set_text(fields, "source", nid_text(&header->source).text);
    if (!nid_equal(&header->destination, incoming ? &pseudo->local : &pseudo->peer))
        set_text(fields, "destination", nid_text(&header->destination).text);
}

static void add_header(json_t *fields, const struct trace_pseudo_header *pseudo,
                       const struct lnet_header *header)
{
    set_text(fields, "message", lnet_type_name(header->type));
    add_ends(fields, pseudo, header);
    if (lnet_header_is_request(header)) {
        set_number(fields, "portal", lnet_request_portal(header));
        set_number(fields, "offset", lnet_request_offset(header));
    }
    if (header->type != LNET_REPLY)
        set_hex(fields, "match", header->match_bits);
    set_number(fields, "length",
               header->type == LNET_GET   ? header->get.sink_length
               : header->type == LNET_ACK ? header->ack.length
                                          : header->payload_length);
    if (header->type == LNET_PUT)
        set_hex(fields, "header_data", header->put.header_data);
    if (!lnet_handle_is_none(&header->handle))
        set_hex(fields, "handle", le64toh(header->handle.object));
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

static void add_payload(json_t *fields, const struct record *record, const struct efa_frame *frame)
{
    size_t head = (size_t)(frame->payload - record->packet.bytes);
    size_t kept = MIN(record->captured - MIN(head, record->captured), frame->header.payload_length);
    char text[2 * EFA_IMMEDIATE_MAX + 1];

    for (size_t i = 0; i < kept; i++)
        sprintf(text + 2 * i, "%02x", frame->payload[i]);
    if (kept)
        set_text(fields, "payload", text);
}

static const char *add_frame(json_t *fields, const struct record *record)
{
    struct efa_frame frame;
    /* The decoder reads no more than EFA_FRAME_MAX bytes, whatever the length. */
    const char *fault = efa_frame_decode(record->packet.bytes, record->length, &frame);

    if (fault)
        return fault;
    set_text(fields, "frame", efa_type_name(frame.type));
    if (trace_frame_has_header(frame.type))
        add_header(fields, &record->packet.pseudo, &frame.header);
    if (frame.type == EFA_IMMEDIATE)
        add_payload(fields, record, &frame);
    else if (frame.type <= EFA_CONN_REQ_ACK)
        add_handshake(fields, &frame);
    else
        add_transfer(fields, &frame);
    return NULL;
}

static const char *add_message(json_t *fields, const struct record *record)
{
    struct lnet_header header;
    const char *fault = lnet_header_decode(record->packet.bytes, &header);

    if (!fault)
        add_header(fields, &record->packet.pseudo, &header);
    return fault;
}

json_t *record_decode(const struct record *record)
{
    const struct trace_pseudo_header *pseudo = &record->packet.pseudo;
    json_t *fields = json_pack(
        "{s:o, s:s, s:s, s:s}", "time",
        json_sprintf("%" PRIu64 ".%09" PRIu64, record->time / SECOND, record->time % SECOND),
        "local", nid_text(&pseudo->local).text, "direction",
        pseudo->direction == LNET_INCOMING ? "in" : "out", "peer", nid_text(&pseudo->peer).text);
    const char *fault =
        pseudo->kind == TRACE_EFA_FRAME ? add_frame(fields, record) : add_message(fields, record);

    if (fault) {
        set_text(fields, "malformed", fault);
        set_number(fields, "length", record->length);
    }
    if (le16toh(pseudo->worker) != TRACE_CONTROL_THREAD)
        set_number(fields, "worker", le16toh(pseudo->worker));
    if (pseudo->lost)
        set_number(fields, "lost", le32toh(pseudo->lost));
    return fields;
}
