/* Runs tshark with our dissector, and compares what it reads with what an LND's decoder reads. */
#pragma once

#include "wire/header.h"
#include "wire/trace_record.h"

/* What tshark prints of each packet: the fields, with a '|' between them. */
char *tshark_fields(const char *pcap, const char *filter, const char *const *fields);

struct dissection {
    uint8_t kind;              /* in the pseudo-header */
    const char *const *fields; /* ends in NULL; those of the LNet header are added */
    /* Returns the decoder's fault, or NULL after calling the functions below for each field. */
    const char *(*expect)(const uint8_t *bytes, size_t length);
};

/* A field that is expected again gets a list. */
__attribute__((format(printf, 2, 3))) void expect_field(const char *name, const char *format, ...);
void expect_hex(const char *name, const void *bytes, size_t length);
void expect_header(const struct lnet_header *header);

/* Starts the test's one capture. Returns the pseudo-header that its frames get. */
struct trace_pseudo_header capture_begin(const struct dissection *of);

void capture_add_frame(const uint8_t *bytes, size_t length);

/* Adds the frame with another value in one byte. */
void capture_add_changed(uint8_t *bytes, size_t length, size_t at, uint8_t value);

/* Ends a capture of those frames, checks each, and returns their number. */
size_t capture_compare(void);

/* For captures that the test checks by itself. */
void capture_add_record(struct trace_pseudo_header pseudo, const uint8_t *bytes, size_t captured,
                        size_t length);
char *capture_dissect(const char *const *fields);
