/* The parts of `efalnetctl trace`. An int that is returned here is an exit status. */
#pragma once

#include "efalnetctl/ctl.h"
#include "wire/trace_record.h"

/* A record in host order. Its packet is as in a pcap, and filled up with zeros where it was cut. */
struct record {
    uint64_t time;
    uint32_t captured;
    uint32_t length;
    struct {
        struct trace_pseudo_header pseudo;
        uint8_t bytes[TRACE_CAPTURE_MAX];
    } packet;
};

/* decode.c: the record's fields as one flat object. NULL without memory. */
json_t *record_decode(const struct record *record);

/* sink.c: where records go. Zeroed, it prints lines of text. */
struct sink {
    bool as_json;
    const char *path;
    struct pcap *pcap;
    struct pcap_dumper *dumper;
};

int sink_write(struct sink *sink, const struct record *record);
int sink_flush(struct sink *sink);
void sink_close(struct sink *sink);

/* capture.c: makes the sink a pcap. "-" is standard output. Close the sink also after a failure. */
OPTIONAL int capture_open(struct sink *sink, const char *path);
OPTIONAL int capture_write(const struct sink *sink, const struct record *record);
OPTIONAL int capture_flush(const struct sink *sink);
OPTIONAL void capture_close(struct sink *sink);
