/* A record's fields, by name. */
#include "efalnetctl/trace/trace.h"

#include "lnd/common/trace_fields.h"
#include "lnet/lnd_list.h"

#include <endian.h>
#include <inttypes.h>

/* The ends are named only where they are not the hop's, as in a routed message. */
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

static void add_payload(json_t *fields, const struct record *record,
                        const struct lnd_frame_summary *frame)
{
    size_t kept = MIN(record->captured - MIN(frame->head, record->captured), frame->payload_length);
    char text[2 * TRACE_CAPTURE_MAX + 1];

    for (size_t i = 0; i < kept; i++)
        sprintf(text + 2 * i, "%02x", record->packet.bytes[frame->head + i]);
    if (kept)
        set_text(fields, "payload", text);
}

static const char *add_frame(json_t *fields, const struct record *record)
{
    const struct trace_pseudo_header *pseudo = &record->packet.pseudo;
    const struct lnet_lnd *lnd = lnd_for(pseudo->local.type);
    struct lnd_frame_summary frame;

    if (!lnd || !lnd->summarize_frame || lnd->trace_kind != pseudo->kind)
        return "it is of an unknown kind";
    lnd->summarize_frame(record->packet.bytes, record->length, pseudo->direction, &frame);
    if (frame.malformed)
        return frame.malformed;
    set_text(fields, "frame", frame.name);
    if (frame.has_header)
        add_header(fields, pseudo, &frame.header);
    add_payload(fields, record, &frame);
    if (lnd->describe_frame)
        lnd->describe_frame(record->packet.bytes, record->length, fields);
    return NULL;
}

static const char *add_message(json_t *fields, const struct record *record)
{
    struct lnet_header header;
    const char *cause = lnet_header_decode(record->packet.bytes, &header);

    if (!cause)
        add_header(fields, &record->packet.pseudo, &header);
    return cause;
}

json_t *record_decode(const struct record *record)
{
    const struct trace_pseudo_header *pseudo = &record->packet.pseudo;
    json_t *fields = json_pack(
        "{s:o, s:s, s:s, s:s}", "time",
        json_sprintf("%" PRIu64 ".%09" PRIu64, record->time / SECOND, record->time % SECOND),
        "local", nid_text(&pseudo->local).text, "direction",
        pseudo->direction == LNET_INCOMING ? "in" : "out", "peer", nid_text(&pseudo->peer).text);
    const char *cause =
        pseudo->kind != TRACE_LNET_HEADER ? add_frame(fields, record) : add_message(fields, record);

    if (cause) {
        set_text(fields, "malformed", cause);
        set_number(fields, "length", record->length);
    }
    if (le16toh(pseudo->worker) != TRACE_CONTROL_THREAD)
        set_number(fields, "worker", le16toh(pseudo->worker));
    if (pseudo->lost)
        set_number(fields, "lost", le32toh(pseudo->lost));
    return fields;
}
