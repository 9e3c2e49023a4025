/* The parsers against what real kernels sent, however it is cut into reads. */
#include "base/common.h"
#include "base/random.h"
#include "lnd/tcp/stream.h"

#include <criterion/criterion.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define RECORDED_STREAMS 80

struct recording {
    char name[128];
    uint8_t *bytes;
    size_t length;
    char *items;
};

static void add_bytes(FILE *out, const char *line)
{
    size_t digits = strspn(line, "0123456789abcdef");
    unsigned long count = line[digits] == ' ' ? strtoul(line + digits, NULL, 10) : 1;

    while (count--)
        for (size_t i = 0; i < digits; i += 2)
            fputc((int)strtoul((char[]){line[i], line[i + 1], 0}, NULL, 16), out);
}

static bool read_recording(FILE *file, struct recording *recording)
{
    char line[1024];
    size_t items_size;
    FILE *bytes = open_memstream((char **)&recording->bytes, &recording->length);
    FILE *items = open_memstream(&recording->items, &items_size);

    while (fgets(line, sizeof line, file) && strcmp(line, "end\n") != 0) {
        if (strncmp(line, "bytes ", 6) == 0)
            add_bytes(bytes, line + 6);
        else if (strncmp(line, "item ", 5) == 0)
            fputs(line + 5, items);
        else
            sscanf(line, "stream %127[^\n]", recording->name);
    }
    fclose(bytes);
    fclose(items);
    return recording->length != 0;
}

static void for_each_recording(void (*check)(const struct recording *))
{
    FILE *file = fopen(STREAMS_PATH, "r");
    int count = 0;

    cr_assert_not_null(file);
    for (bool more = true; more; count += more) {
        struct recording recording;

        more = read_recording(file, &recording);
        if (more)
            check(&recording);
        free(recording.bytes);
        free(recording.items);
    }
    fclose(file);
    cr_assert_eq(count, RECORDED_STREAMS);
}

/* A byte at a time, and what was decoded must encode to the same bytes. Returns their number. */
static size_t print_hello(FILE *out, const struct recording *recording, struct socklnd_hello *hello)
{
    const uint8_t *bytes = recording->bytes;
    uint8_t again[SOCKLND_HELLO_MAX];
    int size = 0;

    if (!strstr(recording->name, ":988>")) {
        struct nid called;

        while (socklnd_request_decode(bytes, size, &called) > size)
            size++;
        fprintf(out, "CONNREQ v%d %s\n", 1 + nid_is_large(&called), nid_text(&called).text);
        cr_assert(socklnd_request_encode(&called, again) == (size_t)size &&
                  memcmp(again, bytes, size) == 0);
        bytes += size;
    }
    for (size = 0; socklnd_hello_decode(bytes, size, hello) > size;)
        size++;
    fprintf(out, "HELLO v%u src=%u-%s dst=%s src_inc=%" PRIu64 " ctype=%s\n", hello->version,
            hello->pid, nid_text(&hello->sender).text, nid_text(&hello->receiver).text,
            hello->incarnation,
            hello->type == SOCKLND_NONE ? "-1" : socklnd_type_name(hello->type));
    cr_assert(socklnd_hello_encode(hello, again) == (size_t)size &&
              memcmp(again, bytes, size) == 0);
    return bytes + size - recording->bytes;
}

static void print_header(FILE *out, const struct lnet_header *header)
{
    fprintf(out, "%s %s=", lnet_type_name(header->type), header->type == LNET_PUT ? "ack" : "wmd");
    if (lnet_handle_is_none(&header->handle))
        fputs("NONE", out);
    else
        fprintf(out, "%" PRIx64 ".%" PRIx64, header->handle.instance, header->handle.object);
    if (header->type != LNET_REPLY)
        fprintf(out, " match=0x%" PRIx64, header->match_bits);
    if (header->type == LNET_PUT)
        fprintf(out, " hdr_data=0x%" PRIx64 " ptl=%u off=%u", header->put.header_data,
                header->put.portal, header->put.offset);
    else if (header->type == LNET_GET)
        fprintf(out, " ptl=%u off=%u sink=%u", header->get.portal, header->get.offset,
                header->get.sink_length);
    else if (header->type == LNET_ACK)
        fprintf(out, " mlength=%u", header->ack.length);
    fprintf(out, " len=%u %u-%s>%u-%s", header->payload_length, header->source_pid,
            nid_text(&header->source).text, header->destination_pid,
            nid_text(&header->destination).text);
}

/* `position` follows the items, so each piece of payload must be at its own place in the stream. */
static void print_read(FILE *out, struct tcp_stream *stream, struct tcp_bytes input,
                       const uint8_t **position)
{
    enum tcp_item_kind kind;
    struct tcp_item item;

    while ((kind = tcp_stream_next(stream, &input, &item)) != TCP_ITEM_NONE) {
        if (kind == TCP_ITEM_ERROR)
            cr_assert_fail("%s", item.cause);
        if (kind == TCP_ITEM_NOOP) {
            fputs("NOOP", out);
            *position += SOCKLND_FRAME_SIZE;
        } else if (kind == TCP_ITEM_MESSAGE) {
            print_header(out, &item.header);
            *position += socklnd_head_size(stream->version);
        }
        if (kind != TCP_ITEM_PAYLOAD)
            fprintf(out, " zc=[%" PRIu64 ",%" PRIu64 "]\n", item.frame.request,
                    item.frame.acknowledge);
        if (kind == TCP_ITEM_NOOP)
            continue;
        if (item.payload.data != *position)
            cr_assert_fail("a payload is out of place");
        *position += item.payload.length;
    }
}

/* Reads are of `most` bytes, or with `random` of up to that many. */
static void check_cut(const struct recording *recording, size_t most, struct random *random)
{
    const uint8_t *end = recording->bytes + recording->length;
    struct socklnd_hello hello;
    struct tcp_stream stream;
    char *text;
    size_t text_size;
    FILE *out = open_memstream(&text, &text_size);
    const uint8_t *next = recording->bytes + print_hello(out, recording, &hello);
    const uint8_t *position = next;

    tcp_stream_init(&stream, &hello);
    while (next < end) {
        size_t size = random ? 1 + random_next(random) % most : most;
        struct tcp_bytes input = {next, MIN(size, (size_t)(end - next))};

        print_read(out, &stream, input, &position);
        next += input.length;
    }
    fclose(out);
    cr_assert_str_eq(text, recording->items, "%s in reads of %zu", recording->name, most);
    cr_assert(position == end && !tcp_stream_is_in_frame(&stream));
    free(text);
}

static void check_even_cuts(const struct recording *recording)
{
    for (size_t size = 1; size <= 2 * SOCKLND_HEAD_MAX; size++)
        check_cut(recording, size, NULL);
    check_cut(recording, SIZE_MAX, NULL);
}

static void check_random_cuts(const struct recording *recording)
{
    struct random random = {recording->length};

    for (size_t most = 4; most < 100000; most += most / 4)
        check_cut(recording, most, &random);
}

Test(stream, recordings_parse_in_reads_of_any_one_size)
{
    for_each_recording(check_even_cuts);
}

Test(stream, recordings_parse_in_reads_of_random_sizes)
{
    for_each_recording(check_random_cuts);
}
