/* The codecs against what real kernels sent. */
#include "lnd/efa/frame.h"
#include "support.h"
#include "wire/bytes.h"
#include "wire/ping.h"

#include <criterion/criterion.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define RECORDED_FRAMES 249
#define RECORDED_PING_REPLIES 20

static void for_each_frame(void (*check)(const struct bytes *bytes, const char *reading))
{
    FILE *file = fopen(FRAMES_PATH, "r");
    static char line[20000];
    int count = 0;

    cr_assert_not_null(file);
    while (fgets(line, sizeof line, file)) {
        char *rest = line;

        if (line[0] == '#')
            continue;
        struct bytes bytes = bytes_of(strsep(&rest, " "));
        check(&bytes, strsep(&rest, "\n"));
        count++;
    }
    fclose(file);
    cr_assert_eq(count, RECORDED_FRAMES);
}

static void print_hex(FILE *out, const char *name, const void *bytes, size_t length)
{
    fprintf(out, " %s=", name);
    for (size_t i = 0; i < length; i++)
        fprintf(out, "%02x", ((const uint8_t *)bytes)[i]);
}

static void print_header(FILE *out, const struct lnet_header *header)
{
    fprintf(out, " %s %u-%s %u-%s length=%u", lnet_type_name(header->type), header->source_pid,
            nid_text(&header->source).text, header->destination_pid,
            nid_text(&header->destination).text, header->payload_length);
    print_hex(out, "handle", &header->handle, sizeof header->handle);
    if (header->type != LNET_REPLY)
        fprintf(out, " match=%" PRIx64, header->match_bits);
    if (header->type == LNET_PUT)
        fprintf(out, " data=%" PRIu64 " portal=%u offset=%u", header->put.header_data,
                header->put.portal, header->put.offset);
    if (header->type == LNET_GET)
        fprintf(out, " portal=%u offset=%u sink=%u", header->get.portal, header->get.offset,
                header->get.sink_length);
    if (header->type == LNET_ACK)
        fprintf(out, " accepted=%u", header->ack.length);
}

static void print_handshake(FILE *out, const struct efa_frame *frame)
{
    fprintf(out, " epoch=%" PRIu64, frame->epoch);
    if (frame->type == EFA_CONN_PROBE || frame->type == EFA_CONN_REQ) {
        print_hex(out, "gid", frame->address.gid, sizeof frame->address.gid);
        fprintf(out, " manager=%u:%x", frame->address.manager.number, frame->address.manager.qkey);
    } else {
        fprintf(out, " status=%u", frame->status);
    }
    if (frame->type == EFA_CONN_PROBE_RESP)
        fprintf(out, " versions=%x-%x", frame->lowest_version, frame->highest_version);
    for (uint32_t i = 0; i < frame->qp_count; i++) {
        struct efa_qp qp = efa_qp_decode(frame->qps + i * EFA_QP_SIZE);

        fprintf(out, " qp=%u:%x", qp.number, qp.qkey);
    }
}

static void print_transfer(FILE *out, const struct efa_frame *frame)
{
    uint8_t type = frame->type;

    if (type == EFA_NACK || type == EFA_PUTR_DONE || type == EFA_GETR_DONE)
        fprintf(out, " status=%u", frame->status);
    if (type != EFA_IMMEDIATE)
        fprintf(out, " cookie=%" PRIu64, frame->cookie);
    if (type == EFA_GETR_ACK)
        fprintf(out, " source_cookie=%" PRIu64, frame->source_cookie);
    if (type == EFA_GETR_ACK || type == EFA_PUTR_REQ)
        fprintf(out, " descriptor=%x:%" PRIx64 ":%u", frame->descriptor.key,
                frame->descriptor.address, frame->descriptor.length);
    if (type == EFA_IMMEDIATE || type == EFA_PUTR_REQ || type == EFA_GETR_REQ)
        print_header(out, &frame->header);
}

static void check_reading(const struct bytes *bytes, const char *reading)
{
    struct efa_frame frame = {0};
    char text[1024];

    cr_assert_null(efa_frame_decode(bytes->data, bytes->length, &frame), "%s", reading);

    FILE *out = fmemopen(text, sizeof text, "w");
    fprintf(out, "%s %x %s %s to=%" PRIu64, efa_type_name(frame.type), frame.version,
            nid_text(&frame.source).text, nid_text(&frame.destination).text,
            frame.destination_epoch);
    if (frame.type <= EFA_CONN_REQ_ACK)
        print_handshake(out, &frame);
    else
        print_transfer(out, &frame);
    fclose(out);
    cr_assert_str_eq(text, reading, "read\n%s\nbut the recorder read\n%s", text, reading);
}

Test(capture, every_frame_reads_as_recorded)
{
    for_each_frame(check_reading);
}

static void check_encoding(const struct bytes *bytes, const char *reading)
{
    struct efa_frame frame;
    uint8_t encoded[EFA_FRAME_MAX];

    /* Neither the fields that a type lacks nor the buffer's old contents may show. */
    memset(&frame, 0xa5, sizeof frame);
    memset(encoded, 0x5a, sizeof encoded);
    cr_assert_null(efa_frame_decode(bytes->data, bytes->length, &frame), "%s", reading);
    expect_bytes(encoded, efa_frame_encode(&frame, encoded), bytes);
}

Test(capture, every_frame_encodes_to_the_same_bytes)
{
    for_each_frame(check_encoding);
}

static void check_cuts(const struct bytes *bytes, const char *reading)
{
    struct efa_frame frame;
    size_t accepted = 0;

    for (size_t length = 0; length < bytes->length; length++) {
        uint8_t *cut = bytes_cut(bytes, length);

        accepted += !efa_frame_decode(cut, length, &frame);
        if (length >= 8) { /* and with a length field that agrees */
            store_le16(cut + 6, (uint16_t)length);
            accepted += !efa_frame_decode(cut, length, &frame);
        }
        free(cut);
    }
    cr_assert_eq(accepted, 0, "%s", reading);
}

Test(capture, every_frame_is_refused_if_cut_anywhere)
{
    for_each_frame(check_cuts);
}

static int ping_replies;

static void check_ping(const struct bytes *bytes, const char *reading)
{
    struct efa_frame frame = {0};
    struct ping ping;

    cr_assert_null(efa_frame_decode(bytes->data, bytes->length, &frame));
    if (frame.type != EFA_IMMEDIATE || frame.header.type != LNET_REPLY ||
        frame.header.payload_length < 4 || memcmp(frame.payload, "gnip", 4) != 0)
        return;
    cr_assert_null(ping_decode(frame.payload, frame.header.payload_length, &ping), "%s", reading);
    cr_assert(nid_equal(&ping.interfaces[ping.count - 1].nid, &frame.source), "%s", reading);
    cr_assert_eq(ping.interfaces[ping.count - 1].has_metadata, !nid_is_large(&frame.source));
    ping_replies++;
}

Test(capture, every_ping_reply_lists_its_sender)
{
    for_each_frame(check_ping);
    cr_assert_eq(ping_replies, RECORDED_PING_REPLIES);
}
