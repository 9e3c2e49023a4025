/* Records in a pcap. */
#include "efalnetctl/trace/trace.h"

#include <errno.h>
#include <fcntl.h>
#include <pcap/pcap.h>
#include <unistd.h>

#define PSEUDO_SIZE ((uint32_t)sizeof(struct trace_pseudo_header))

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

int capture_open(struct sink *sink, const char *path)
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
    return sink->dumper ? capture_flush(sink) : fail_to_write(sink);
}

int capture_write(const struct sink *sink, const struct record *record)
{
    const struct pcap_pkthdr header = {
        .ts = {(time_t)(record->time / SECOND), (suseconds_t)(record->time % SECOND)},
        .caplen = PSEUDO_SIZE + record->captured,
        .len = PSEUDO_SIZE + record->length,
    };

    pcap_dump((u_char *)sink->dumper, &header, (const u_char *)&record->packet);
    return ferror(pcap_dump_file(sink->dumper)) ? fail_to_write(sink) : EXIT_SUCCESS;
}

int capture_flush(const struct sink *sink)
{
    return pcap_dump_flush(sink->dumper) == 0 ? EXIT_SUCCESS : fail_to_write(sink);
}

void capture_close(struct sink *sink)
{
    if (sink->dumper)
        pcap_dump_close(sink->dumper);
    pcap_close(sink->pcap);
}
