/* The Lua dissector against src/wire: both must read the same from a frame, or find the same fault.
 */
#include "lib/harness.h"
#include "lnd/efa/frame.h"
#include "tshark.h"
#include "wire/bytes.h"
#include "wire/trace_record.h"

#include "unit/wire/support.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <pcap/pcap.h>
#include <stdarg.h>
#include <stdlib.h>

#define FIELDS_MAX 48
#define PACKETS_MAX 4096
#define RECORDED_FRAMES 249

char *tshark_fields(const char *pcap, const char *filter, const char *const *fields)
{
    const char *words[FIELDS_MAX + 16] = {
        "tshark", "-n",       "-X",           text_of("lua_script:%s", DISSECTOR), "-r", pcap, "-Y",
        filter,   "-Tfields", "-Eseparator=|"};

    for (size_t count = 10; *fields; fields++)
        words[count++] = text_of("-e%s", *fields);
    struct process *tshark = process_run((struct command){
        .words = words, .environment = WORDS(text_of("HOME=%s", scratch_path("")), "LD_PRELOAD")});

    cr_assert_null(strstr(process_errors(tshark), "Lua"), "%s", process_errors(tshark));
    return process_output(process_expect(tshark, 0), NULL);
}

static const char *const names[FIELDS_MAX] = {
    "_ws.expert.message",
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
    "efalnet.type",
    "efalnet.src",
    "efalnet.dst",
    "efalnet.src_pid",
    "efalnet.dst_pid",
    "efalnet.payload_length",
    "efalnet.handle",
    "efalnet.match",
    "efalnet.header_data",
    "efalnet.portal",
    "efalnet.offset",
    "efalnet.sink_length",
    "efalnet.ack_length",
    "efalnet.payload",
};

/* What tshark must print for each packet. Of a malformed one, only how its line starts. */
static char *expected[PACKETS_MAX];
static size_t packet_count;
static pcap_dumper_t *dumper;
static char values[FIELDS_MAX][2 * EFA_FRAME_MAX];

/* A field that is set again gets a list. */
__attribute__((format(printf, 2, 3))) static void set(const char *name, const char *format, ...)
{
    size_t index = 0;
    va_list arguments;

    while (strcmp(names[index], name) != 0)
        index++;
    char *end = strchr(values[index], '\0');

    if (end != values[index])
        *end++ = ',';
    va_start(arguments, format);
    vsprintf(end, format, arguments);
    va_end(arguments);
}

static void set_bytes(const char *name, const void *bytes, size_t length)
{
    char text[2 * EFA_FRAME_MAX] = "";

    for (size_t i = 0; i < length; i++)
        sprintf(text + 2 * i, "%02x", ((const uint8_t *)bytes)[i]);
    set(name, "%s", text);
}

static void expect_header(const struct lnet_header *header)
{
    set("efalnet.type", "%u", header->type);
    set("efalnet.src", "%s", nid_text(&header->source).text);
    set("efalnet.dst", "%s", nid_text(&header->destination).text);
    set("efalnet.src_pid", "%u", header->source_pid);
    set("efalnet.dst_pid", "%u", header->destination_pid);
    set("efalnet.payload_length", "%u", header->payload_length);
    set_bytes("efalnet.handle", &header->handle, sizeof header->handle);
    if (header->type != LNET_REPLY)
        set("efalnet.match", "0x%016" PRIx64, header->match_bits);
    if (header->type == LNET_PUT) {
        set("efalnet.header_data", "0x%016" PRIx64, header->put.header_data);
        set("efalnet.portal", "%u", header->put.portal);
        set("efalnet.offset", "%u", header->put.offset);
    } else if (header->type == LNET_GET) {
        set("efalnet.portal", "%u", header->get.portal);
        set("efalnet.offset", "%u", header->get.offset);
        set("efalnet.sink_length", "%u", header->get.sink_length);
    } else if (header->type == LNET_ACK) {
        set("efalnet.ack_length", "%u", header->ack.length);
    }
}

static void expect_handshake(const struct efa_frame *frame)
{
    char gid[INET6_ADDRSTRLEN];

    set("efalnd.epoch", "%" PRIu64, frame->epoch);
    if (frame->type == EFA_CONN_PROBE || frame->type == EFA_CONN_REQ) {
        set("efalnd.gid", "%s", inet_ntop(AF_INET6, frame->address.gid, gid, sizeof gid));
        set("efalnd.manager_qp", "%u", frame->address.manager.number);
        set("efalnd.manager_qkey", "0x%08x", frame->address.manager.qkey);
    } else {
        set("efalnd.status", "%u", frame->status);
    }
    if (frame->type == EFA_CONN_PROBE_RESP) {
        set("efalnd.lowest_version", "0x%02x", frame->lowest_version);
        set("efalnd.highest_version", "0x%02x", frame->highest_version);
    } else if (frame->type != EFA_CONN_PROBE) {
        set("efalnd.qp_count", "%u", frame->qp_count);
    }
    for (uint32_t i = 0; i < frame->qp_count; i++) {
        set("efalnd.qp", "%u", efa_qp_decode(frame->qps + i * EFA_QP_SIZE).number);
        set("efalnd.qkey", "0x%08x", efa_qp_decode(frame->qps + i * EFA_QP_SIZE).qkey);
    }
}

static void expect_transfer(const struct efa_frame *frame)
{
    set("efalnd.cookie", "0x%016" PRIx64, frame->cookie);
    if (frame->type == EFA_GETR_ACK)
        set("efalnd.source_cookie", "0x%016" PRIx64, frame->source_cookie);
    if (frame->type == EFA_GETR_ACK || frame->type == EFA_PUTR_REQ) {
        set("efalnd.read_key", "0x%08x", frame->descriptor.key);
        set("efalnd.read_address", "0x%016" PRIx64, frame->descriptor.address);
        set("efalnd.read_length", "%u", frame->descriptor.length);
    } else if (frame->type != EFA_GETR_REQ) {
        set("efalnd.status", "%u", frame->status);
    }
}

static char *expected_line(const uint8_t *bytes, size_t length)
{
    struct efa_frame frame = {0};
    const char *fault = efa_frame_decode(bytes, length, &frame);
    char line[3 * EFA_FRAME_MAX];
    char *end = line;

    if (fault)
        return text_of("%s|", fault);
    set("efalnd.version", "0x%02x", frame.version);
    set("efalnd.type", "%u", frame.type);
    set("efalnd.src", "%s", nid_text(&frame.source).text);
    set("efalnd.dst", "%s", nid_text(&frame.destination).text);
    set("efalnd.dst_epoch", "%" PRIu64, frame.destination_epoch);
    if (efa_type_has_header(frame.type))
        expect_header(&frame.header);
    if (frame.type == EFA_IMMEDIATE)
        set_bytes("efalnet.payload", frame.payload, frame.header.payload_length);
    else if (frame.type <= EFA_CONN_REQ_ACK)
        expect_handshake(&frame);
    else
        expect_transfer(&frame);
    for (size_t i = 0; names[i]; *values[i++] = '\0')
        end += sprintf(end, "%s%s", i ? "|" : "", values[i]);
    return text_of("%s", line);
}

static const struct trace_pseudo_header plain = {
    .magic = TRACE_MAGIC, .version = TRACE_VERSION, .length = sizeof plain, .kind = EFA_TRACE_KIND};

static void dump(struct trace_pseudo_header pseudo, const uint8_t *bytes, size_t captured,
                 size_t length)
{
    uint8_t packet[sizeof pseudo + 2 * EFA_FRAME_MAX];
    const struct pcap_pkthdr header = {.caplen = (uint32_t)(sizeof pseudo + captured),
                                       .len = (uint32_t)(sizeof pseudo + length)};

    memcpy(packet, &pseudo, sizeof pseudo);
    memcpy(packet + sizeof pseudo, bytes, captured);
    pcap_dump((u_char *)dumper, &header, packet);
}

static void add(const uint8_t *bytes, size_t length)
{
    cr_assert_lt(packet_count, PACKETS_MAX);
    expected[packet_count++] = expected_line(bytes, length);
    dump(plain, bytes, length, length);
}

static void begin_pcap(void)
{
    pcap_t *pcap = pcap_open_dead(DLT_USER0, UINT16_MAX);

    dumper = pcap_dump_open(pcap, scratch_path("frames.pcap"));
    cr_assert_not_null(dumper);
    pcap_close(pcap);
}

static char *dissect(const char *const *fields)
{
    pcap_dump_close(dumper);
    return tshark_fields(scratch_path("frames.pcap"), "frame", fields);
}

static void compare(void)
{
    char *rest = dissect(names);

    for (size_t i = 0; i < packet_count; i++) {
        const char *line = strsep(&rest, "\n");
        size_t length = *expected[i] == '|' ? SIZE_MAX : strlen(expected[i]);

        cr_assert(line && strncmp(line, expected[i], length) == 0,
                  "packet %zu: tshark reads\n%.600s\nand src/wire\n%.600s", i + 1, line,
                  expected[i]);
    }
    cr_assert_str_empty(rest);
}

Test(dissector, reads_what_kernels_sent)
{
    char *rest = file_read(FRAMES_PATH, NULL);

    begin_pcap();
    for (char *line; (line = strsep(&rest, "\n")) && *line;) {
        if (*line == '#')
            continue;
        struct bytes frame = bytes_of(strsep(&line, " "));
        add(frame.data, frame.length);
    }
    cr_assert_eq(packet_count, RECORDED_FRAMES);
    compare();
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

static void add_changed(uint8_t *bytes, size_t length, size_t at, uint8_t value)
{
    uint8_t before = bytes[at];

    bytes[at] = value;
    add(bytes, length);
    bytes[at] = before;
}

Test(dissector, reads_every_type_of_both_versions_and_finds_the_daemons_faults)
{
    /* The magic, the version, the type, the length, a NID's type, QP counts, LNet's type and
     * length. */
    static const size_t places[] = {0,  4,  5,  6,  7,   9,   14,  61,  65, 67,
                                    69, 93, 96, 97, 109, 113, 115, 121, 124};
    static const uint8_t replacements[] = {0, 1, 2, 3, 12, 0x81, 0xff};
    uint8_t bytes[2 * EFA_FRAME_MAX] = {0};

    begin_pcap();
    for (uint8_t version = EFA_VERSION_SMALL; version <= EFA_VERSION; version++) {
        for (uint8_t type = EFA_CONN_PROBE; type <= (uint8_t)EFA_GETR_DONE; type++) {
            size_t length = sample(version, type, bytes);

            add(bytes, length);
            if (efa_frame_decode(bytes, length, &(struct efa_frame){0}))
                continue;
            add(bytes, length - 1);
            add(bytes, length + 1);
            add_changed(bytes, length, 6, (uint8_t)(length - 1));
            add_changed(bytes, length, 6, (uint8_t)(length - 2));
            for (size_t i = 0; i < sizeof places / sizeof *places && places[i] < length; i++)
                for (size_t j = 0; j < sizeof replacements; j++)
                    add_changed(bytes, length, places[i], replacements[j]);
        }
    }
    add(bytes, 0);
    add(bytes, 7);
    store_le16(bytes + 6, EFA_FRAME_MAX + 1);
    add(bytes, EFA_FRAME_MAX + 1);
    compare();
}

Test(dissector, tells_a_gap_a_cut_and_a_foreign_record_from_a_fault)
{
    uint8_t bytes[EFA_FRAME_MAX] = {0};
    size_t length = sample(EFA_VERSION, EFA_IMMEDIATE, bytes);
    struct trace_pseudo_header pseudo = plain;

    begin_pcap();
    dump(pseudo, bytes, length - 2, length);
    dump(pseudo, bytes, 70, length);
    dump(pseudo, bytes, 70, 70);
    pseudo.lost = htole32(5);
    pseudo.length += 4; /* as a later release may */
    dump(pseudo, bytes, 4 + sample(EFA_VERSION, EFA_NACK, bytes + 4), 4 + 71);
    pseudo.version++;
    dump(pseudo, bytes, length, length);
    cr_assert_str_eq(
        dissect(WORDS("efalnd.malformed", "efatrace.gap", "efatrace.unknown", "_ws.col.Info")),
        "|||IMMEDIATE PUT match=0x11 portal=19 length=2\n"
        "|||IMMEDIATE [cut short by the capture]\n"
        "1|||IMMEDIATE [Malformed: shorter than its length field says]\n"
        "|1||NACK cookie=0x8102030405060708 status=21 (nothing matched)\n"
        "||1|\n");
}
