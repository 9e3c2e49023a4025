/* Where records go: lines of text or of JSON, or a pcap. */
#include "efalnetctl/trace/trace.h"

#include <errno.h>
#include <fcntl.h>
#include <time.h>
#include <unistd.h>

#define PSEUDO_SIZE ((uint32_t)sizeof(struct trace_pseudo_header))

static void print_start(const struct record *record, json_t *fields)
{
    time_t seconds = (time_t)(record->time / SECOND);
    struct tm parts;
    char clock[16];

    strftime(clock, sizeof clock, "%T", localtime_r(&seconds, &parts));
    printf("%s.%06u %s %c %s", clock, (unsigned)(record->time % SECOND / 1000),
           text_in(fields, "local"), record->packet.pseudo.direction == LNET_INCOMING ? '<' : '>',
           text_in(fields, "peer"));
    json_object_del(fields, "time");
    json_object_del(fields, "local");
    json_object_del(fields, "direction");
    json_object_del(fields, "peer");
}

static void print_line(const struct record *record, json_t *fields)
{
    const char *key;
    json_t *value;

    print_start(record, fields);
    json_object_foreach(fields, key, value) {
        if (strcmp(key, "frame") == 0 || strcmp(key, "message") == 0)
            printf(" %s", json_string_value(value));
        else if (strcmp(key, "malformed") == 0)
            printf(" MALFORMED (%s)", json_string_value(value));
        else if (json_is_string(value))
            printf(" %s=%s", key, json_string_value(value));
        else
            printf(" %s=%" JSON_INTEGER_FORMAT, key, json_integer_value(value));
    }
}

static int fail_to_write(const struct sink *sink)
{
    return FAILURE("cannot write to %s: %s", sink->path, strerror(errno));
}

/* A trace shows memory keys, and may show payloads. */
static FILE *create_private(const char *path)
{
    int descriptor = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    return descriptor < 0 ? NULL : fdopen(descriptor, "w");
}

int sink_open_pcap(struct sink *sink, const char *path)
{
    bool is_output = strcmp(path, "-") == 0;

    sink->path = is_output ? "standard output" : path;
    sink->pcap = pcap_open_dead_with_tstamp_precision(DLT_USER0, PSEUDO_SIZE + TRACE_CAPTURE_MAX,
                                                      PCAP_TSTAMP_PRECISION_NANO);
    if (!sink->pcap)
        return FAILURE("out of memory");
    /* libpcap closes the stream, and main() still needs stdout. */
    FILE *file = is_output ? fdopen(dup(STDOUT_FILENO), "w") : create_private(path);

    sink->dumper = file ? pcap_dump_fopen(sink->pcap, file) : NULL;
    return sink->dumper ? sink_flush(sink) : fail_to_write(sink);
}

static int dump(const struct sink *sink, const struct record *record)
{
    const struct pcap_pkthdr header = {
        .ts = {(time_t)(record->time / SECOND), (suseconds_t)(record->time % SECOND)},
        .caplen = PSEUDO_SIZE + record->captured,
        .len = PSEUDO_SIZE + record->length,
    };

    pcap_dump((u_char *)sink->dumper, &header, (const u_char *)&record->packet);
    return ferror(pcap_dump_file(sink->dumper)) ? fail_to_write(sink) : EXIT_SUCCESS;
}

int sink_write(struct sink *sink, const struct record *record)
{
    if (sink->dumper)
        return dump(sink, record);
    json_t *fields = record_decode(record);

    if (!fields)
        return FAILURE("out of memory");
    if (sink->as_json)
        json_dumpf(fields, stdout, JSON_COMPACT);
    else
        print_line(record, fields);
    json_decref(fields);
    return output_bytes("\n", 1);
}

int sink_flush(struct sink *sink)
{
    if (!sink->dumper)
        return output_flush();
    return pcap_dump_flush(sink->dumper) == 0 ? EXIT_SUCCESS : fail_to_write(sink);
}

void sink_close(struct sink *sink)
{
    if (sink->dumper)
        pcap_dump_close(sink->dumper);
    if (sink->pcap)
        pcap_close(sink->pcap);
}
