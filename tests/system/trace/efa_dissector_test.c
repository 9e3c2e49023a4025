/* The Lua dissector against the EFA LND: both must read the same from a frame, or find the same
 * fault. */
#include "lib/harness.h"
#include "lnd/efa/frame.h"
#include "tshark.h"
#include "wire/bytes.h"

#include "unit/wire/support.h"

#include <arpa/inet.h>
#include <inttypes.h>

#define RECORDED_FRAMES 249

static const char *const fields[] = {
    "efalnd.version",
    "efalnd.type",
    "efalnd.src",
    "efalnd.dst",
    "efalnd.dst_epoch",
    "efalnd.epoch",
    "efalnd.gid",
    "efalnd.manager_qp",
    "efalnd.manager_qkey",
    "efalnd.status",
    "efalnd.lowest_version",
    "efalnd.highest_version",
    "efalnd.qp_count",
    "efalnd.qp",
    "efalnd.qkey",
    "efalnd.cookie",
    "efalnd.source_cookie",
    "efalnd.read_key",
    "efalnd.read_address",
    "efalnd.read_length",
    NULL,
};

static void expect_handshake(const struct efa_frame *frame)
{
    char gid[INET6_ADDRSTRLEN];

    expect_field("efalnd.epoch", "%" PRIu64, frame->epoch);
    if (frame->type == EFA_CONN_PROBE || frame->type == EFA_CONN_REQ) {
        expect_field("efalnd.gid", "%s", inet_ntop(AF_INET6, frame->address.gid, gid, sizeof gid));
        expect_field("efalnd.manager_qp", "%u", frame->address.manager.number);
        expect_field("efalnd.manager_qkey", "0x%08x", frame->address.manager.qkey);
    } else {
        expect_field("efalnd.status", "%u", frame->status);
    }
    if (frame->type == EFA_CONN_PROBE_RESP) {
        expect_field("efalnd.lowest_version", "0x%02x", frame->lowest_version);
        expect_field("efalnd.highest_version", "0x%02x", frame->highest_version);
    } else if (frame->type != EFA_CONN_PROBE) {
        expect_field("efalnd.qp_count", "%u", frame->qp_count);
    }
    for (uint32_t i = 0; i < frame->qp_count; i++) {
        expect_field("efalnd.qp", "%u", efa_qp_decode(frame->qps + i * EFA_QP_SIZE).number);
        expect_field("efalnd.qkey", "0x%08x", efa_qp_decode(frame->qps + i * EFA_QP_SIZE).qkey);
    }
}

static void expect_transfer(const struct efa_frame *frame)
{
    expect_field("efalnd.cookie", "0x%016" PRIx64, frame->cookie);
    if (frame->type == EFA_GETR_ACK)
        expect_field("efalnd.source_cookie", "0x%016" PRIx64, frame->source_cookie);
    if (frame->type == EFA_GETR_ACK || frame->type == EFA_PUTR_REQ) {
        expect_field("efalnd.read_key", "0x%08x", frame->descriptor.key);
        expect_field("efalnd.read_address", "0x%016" PRIx64, frame->descriptor.address);
        expect_field("efalnd.read_length", "%u", frame->descriptor.length);
    } else if (frame->type != EFA_GETR_REQ) {
        expect_field("efalnd.status", "%u", frame->status);
    }
}

static const char *expect_frame(const uint8_t *bytes, size_t length)
{
    struct efa_frame frame = {0};
    const char *fault = efa_frame_decode(bytes, length, &frame);

    if (fault)
        return fault;
    expect_field("efalnd.version", "0x%02x", frame.version);
    expect_field("efalnd.type", "%u", frame.type);
    expect_field("efalnd.src", "%s", nid_text(&frame.source).text);
    expect_field("efalnd.dst", "%s", nid_text(&frame.destination).text);
    expect_field("efalnd.dst_epoch", "%" PRIu64, frame.destination_epoch);
    if (efa_type_has_header(frame.type))
        expect_header(&frame.header);
    if (frame.type == EFA_IMMEDIATE)
        expect_hex("efalnet.payload", frame.payload, frame.header.payload_length);
    else if (frame.type <= EFA_CONN_REQ_ACK)
        expect_handshake(&frame);
    else
        expect_transfer(&frame);
    return NULL;
}

static const struct dissection efa = {EFA_TRACE_KIND, fields, expect_frame};

Test(efa_dissector, reads_what_kernels_sent)
{
    char *rest = file_read(FRAMES_PATH, NULL);

    capture_begin(&efa);
    for (char *line; (line = strsep(&rest, "\n")) && *line;) {
        if (*line == '#')
            continue;
        struct bytes frame = bytes_of(strsep(&line, " "));
        capture_add_frame(frame.data, frame.length);
    }
    cr_assert_eq(capture_compare(), RECORDED_FRAMES);
}

/* Every field has a value of its own. */
static size_t sample(uint8_t version, uint8_t type, uint8_t *bytes)
{
    const struct efa_frame frame = {
        .version = version,
        .type = type,
        .source = nid_of(version == EFA_VERSION ? "10:1111::c612:101@efa3" : "1.2.3.4@efa3"),
        .destination = nid_of("200.6.7.8@efa"),
        .destination_epoch = UINT64_MAX - 1,
        .status = EFA_STATUS_NO_MATCH,
        .cookie = UINT64_C(0x8102030405060708),
        .source_cookie = 9,
        .descriptor = {10, 11, 12},
        .header = {nid_of("77@gni1"),
                   nid_of(version == EFA_VERSION ? "fd00::1@tcp" : "10.0.0.1@tcp"),
                   13,
                   14,
                   LNET_PUT,
                   2,
                   {15, 16},
                   17,
                   .put = {18, 19, 20}},
        .payload = (const uint8_t *)"hi",
        .epoch = 21,
        .address = {{0xfe, 0x80, [15] = 22}, {23, 24}},
        .lowest_version = 0x81,
        .highest_version = 0x82,
        .qp_count = 2,
        .qps = (const uint8_t *)"abcdefghijkl",
    };

    return efa_frame_encode(&frame, bytes);
}

Test(efa_dissector, reads_every_type_of_both_versions_and_finds_the_daemons_faults)
{
    /* The magic, the version, the type, the length, a NID's type, QP counts, LNet's type and
     * length. */
    static const size_t places[] = {0,  4,  5,  6,  7,   9,   14,  61,  65, 67,
                                    69, 93, 96, 97, 109, 113, 115, 121, 124};
    static const uint8_t replacements[] = {0, 1, 2, 3, 12, 0x81, 0xff};
    uint8_t bytes[2 * EFA_FRAME_MAX] = {0};

    capture_begin(&efa);
    for (uint8_t version = EFA_VERSION_SMALL; version <= EFA_VERSION; version++) {
        for (uint8_t type = EFA_CONN_PROBE; type <= (uint8_t)EFA_GETR_DONE; type++) {
            size_t length = sample(version, type, bytes);

            capture_add_frame(bytes, length);
            if (efa_frame_decode(bytes, length, &(struct efa_frame){0}))
                continue;
            capture_add_frame(bytes, length - 1);
            capture_add_frame(bytes, length + 1);
            capture_add_changed(bytes, length, 6, (uint8_t)(length - 1));
            capture_add_changed(bytes, length, 6, (uint8_t)(length - 2));
            for (size_t i = 0; i < sizeof places / sizeof *places && places[i] < length; i++)
                for (size_t j = 0; j < sizeof replacements; j++)
                    capture_add_changed(bytes, length, places[i], replacements[j]);
        }
    }
    capture_add_frame(bytes, 0);
    capture_add_frame(bytes, 7);
    store_le16(bytes + 6, EFA_FRAME_MAX + 1);
    capture_add_frame(bytes, EFA_FRAME_MAX + 1);
    capture_compare();
}

Test(efa_dissector, tells_a_gap_a_cut_and_a_foreign_record_from_a_fault)
{
    uint8_t bytes[EFA_FRAME_MAX] = {0};
    size_t length = sample(EFA_VERSION, EFA_IMMEDIATE, bytes);
    struct trace_pseudo_header pseudo = capture_begin(&efa);

    capture_add_record(pseudo, bytes, length - 2, length);
    capture_add_record(pseudo, bytes, 70, length);
    capture_add_record(pseudo, bytes, 70, 70);
    pseudo.lost = htole32(5);
    pseudo.length += 4; /* as a later release may */
    capture_add_record(pseudo, bytes, 4 + sample(EFA_VERSION, EFA_NACK, bytes + 4), 4 + 71);
    pseudo.version++;
    capture_add_record(pseudo, bytes, length, length);
    cr_assert_str_eq(capture_dissect(WORDS("efalnd.malformed", "efatrace.gap", "efatrace.unknown",
                                           "_ws.col.Info")),
                     "|||IMMEDIATE PUT match=0x11 portal=19 length=2\n"
                     "|||IMMEDIATE [cut short by the capture]\n"
                     "1|||IMMEDIATE [Malformed: shorter than its length field says]\n"
                     "|1||NACK cookie=0x8102030405060708 status=21 (nothing matched)\n"
                     "||1|\n");
}
