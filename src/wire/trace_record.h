/* A trace record, as the daemon writes it and efalnetctl reads it. See docs/reference/trace.md. */
#pragma once

#include "wire/header.h"

#define TRACE_MAGIC "EFLN"
#define TRACE_VERSION 1
#define TRACE_CONTROL_THREAD UINT16_MAX

/* The kind of a record that holds an LNet header. Every other kind is an LND's `trace_kind`. */
#define TRACE_LNET_HEADER 2

enum lnet_direction {
    LNET_INCOMING,
    LNET_OUTGOING,
};

/* What each packet of a pcap starts with. Integers are little-endian, here and below. */
struct trace_pseudo_header {
    char magic[4];
    uint8_t version;
    uint8_t length; /* of this header */
    uint8_t kind;
    uint8_t direction;
    uint16_t worker;
    uint16_t reserved;
    uint32_t lost; /* records of this worker, since its last one */
    struct nid local;
    struct nid peer; /* the any-NID if the frame does not tell */
};
_Static_assert(sizeof(struct trace_pseudo_header) == 56, "a released layout");

/* The captured bytes follow it. */
struct trace_record {
    uint64_t time; /* nanoseconds since 1970 */
    uint32_t captured;
    uint32_t length; /* before it was cut */
    struct trace_pseudo_header pseudo;
};
_Static_assert(sizeof(struct trace_record) == 72, "a released layout");

#define TRACE_CAPTURE_MAX 8900U
#define TRACE_SNAP_MAX 8743U /* of a payload */
#define TRACE_RECORD_MAX (sizeof(struct trace_record) + TRACE_CAPTURE_MAX)

#define TRACE_BUFFER_KIB_MIN 16
#define TRACE_BUFFER_KIB_DEFAULT 4096
#define TRACE_BUFFER_KIB_MAX 65536
