#include "tshark.h"

#include "lib/harness.h"

#include <inttypes.h>
#include <pcap/pcap.h>
#include <stdarg.h>

#define FIELDS_MAX 48
#define PACKETS_MAX 4096
#define BYTES_MAX 9000 /* of a frame */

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

static const char *const lnet_fields[] = {
    "efalnet.type",       "efalnet.src",     "efalnet.dst",
    "efalnet.src_pid",    "efalnet.dst_pid", "efalnet.payload_length",
    "efalnet.handle",     "efalnet.match",   "efalnet.header_data",
    "efalnet.portal",     "efalnet.offset",  "efalnet.sink_length",
    "efalnet.ack_length", "efalnet.payload", NULL,
};

/* What tshark must print for each packet. Of a malformed one, only how its line starts. */
static char *expected[PACKETS_MAX];
static size_t packet_count;
static const struct dissection *dissection;
static const char *names[FIELDS_MAX];
static struct trace_pseudo_header plain;
static pcap_dumper_t *dumper;
static char values[FIELDS_MAX][2 * BYTES_MAX];

void expect_field(const char *name, const char *format, ...)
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

void expect_hex(const char *name, const void *bytes, size_t length)
{
    char text[2 * BYTES_MAX] = "";

    for (size_t i = 0; i < length; i++)
        sprintf(text + 2 * i, "%02x", ((const uint8_t *)bytes)[i]);
    expect_field(name, "%s", text);
}

void expect_header(const struct lnet_header *header)
{
    expect_field("efalnet.type", "%u", header->type);
    expect_field("efalnet.src", "%s", nid_text(&header->source).text);
    expect_field("efalnet.dst", "%s", nid_text(&header->destination).text);
    expect_field("efalnet.src_pid", "%u", header->source_pid);
    expect_field("efalnet.dst_pid", "%u", header->destination_pid);
    expect_field("efalnet.payload_length", "%u", header->payload_length);
    expect_hex("efalnet.handle", &header->handle, sizeof header->handle);
    if (header->type != LNET_REPLY)
        expect_field("efalnet.match", "0x%016" PRIx64, header->match_bits);
    if (header->type == LNET_PUT) {
        expect_field("efalnet.header_data", "0x%016" PRIx64, header->put.header_data);
        expect_field("efalnet.portal", "%u", header->put.portal);
        expect_field("efalnet.offset", "%u", header->put.offset);
    } else if (header->type == LNET_GET) {
        expect_field("efalnet.portal", "%u", header->get.portal);
        expect_field("efalnet.offset", "%u", header->get.offset);
        expect_field("efalnet.sink_length", "%u", header->get.sink_length);
    } else if (header->type == LNET_ACK) {
        expect_field("efalnet.ack_length", "%u", header->ack.length);
    }
}

static char *expected_line(const uint8_t *bytes, size_t length)
{
    const char *fault = dissection->expect(bytes, length);
    char line[3 * BYTES_MAX];
    char *end = line;

    if (fault)
        return text_of("%s|", fault);
    for (size_t i = 0; names[i]; *values[i++] = '\0')
        end += sprintf(end, "%s%s", i ? "|" : "", values[i]);
    return text_of("%s", line);
}

void capture_add_record(struct trace_pseudo_header pseudo, const uint8_t *bytes, size_t captured,
                        size_t length)
{
    uint8_t packet[sizeof pseudo + BYTES_MAX];
    const struct pcap_pkthdr header = {.caplen = (uint32_t)(sizeof pseudo + captured),
                                       .len = (uint32_t)(sizeof pseudo + length)};

    memcpy(packet, &pseudo, sizeof pseudo);
    memcpy(packet + sizeof pseudo, bytes, captured);
    pcap_dump((u_char *)dumper, &header, packet);
}

void capture_add_frame(const uint8_t *bytes, size_t length)
{
    cr_assert_lt(packet_count, PACKETS_MAX);
    expected[packet_count++] = expected_line(bytes, length);
    capture_add_record(plain, bytes, length, length);
}

struct trace_pseudo_header capture_begin(const struct dissection *of)
{
    pcap_t *pcap = pcap_open_dead(DLT_USER0, UINT16_MAX);
    size_t count = 0;

    dissection = of;
    names[count++] = "_ws.expert.message";
    for (const char *const *field = of->fields; *field; field++)
        names[count++] = *field;
    memcpy(names + count, lnet_fields, sizeof lnet_fields);
    plain = (struct trace_pseudo_header){
        .magic = TRACE_MAGIC, .version = TRACE_VERSION, .length = sizeof plain, .kind = of->kind};
    dumper = pcap_dump_open(pcap, scratch_path("frames.pcap"));
    cr_assert_not_null(dumper);
    pcap_close(pcap);
    return plain;
}

char *capture_dissect(const char *const *fields)
{
    pcap_dump_close(dumper);
    return tshark_fields(scratch_path("frames.pcap"), "frame", fields);
}

size_t capture_compare(void)
{
    char *rest = capture_dissect(names);

    for (size_t i = 0; i < packet_count; i++) {
        const char *line = strsep(&rest, "\n");
        size_t length = *expected[i] == '|' ? SIZE_MAX : strlen(expected[i]);

        cr_assert(line && strncmp(line, expected[i], length) == 0,
                  "packet %zu: tshark reads\n%.600s\nand the daemon\n%.600s", i + 1, line,
                  expected[i]);
    }
    cr_assert_str_empty(rest);
    return packet_count;
}

void capture_add_changed(uint8_t *bytes, size_t length, size_t at, uint8_t value)
{
    uint8_t before = bytes[at];

    bytes[at] = value;
    capture_add_frame(bytes, length);
    bytes[at] = before;
}
