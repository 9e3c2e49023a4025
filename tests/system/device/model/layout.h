/* What libefa and an EFA device exchange through memory. No installed header declares it. */
#pragma once

#include <assert.h>
#include <stdatomic.h>
#include <stdint.h>

struct ring_buffer {
    uint32_t length;
    uint32_t key;
    uint64_t address;
};

enum {
    SEND_OPERATION = 0x0f,
    SEND_OPERATION_SEND = 0,
    SEND_OPERATION_READ = 1,
    SEND_IS_HEADER = 0x80, /* the bits between stand for inline and immediate data */

    SEND_LAP = 0x01, /* 0 on the first lap of the ring */
    SEND_WHOLE_SIGNALLED = 0x1c,
};

struct ring_send {
    uint16_t id;
    uint8_t kind;
    uint8_t marks;
    uint16_t qp_number;
    uint16_t buffer_count;
    uint32_t immediate;
    uint16_t address_number;
    uint16_t unused;
    uint32_t qkey;
    uint8_t padding[12];
    struct ring_buffer buffers[2]; /* of a READ: the remote one, then the local one */
};

#define RING_KEY_BITS UINT32_C(0x00ffffff)
#define RECEIVE_WHOLE UINT32_C(0xc0000000)

struct ring_receive {
    uint64_t address;
    uint16_t id;
    uint16_t length;
    uint32_t key_and_marks;
};

enum {
    COMPLETION_LAP = 0x01, /* 1 on the first lap */
    COMPLETION_OF_SEND = 0x02,
    COMPLETION_OF_RECEIVE = 0x04,
    COMPLETION_NO_ADDRESS = 0xffff,
};

struct ring_completion {
    uint16_t id;
    uint8_t status;
    _Atomic uint8_t marks; /* written last */
    uint16_t qp_number;
    uint16_t length;
    uint16_t address_number;
    uint16_t source_qp;
    uint32_t immediate;
};

static_assert(sizeof(struct ring_send) == 64, "libefa's size");
static_assert(sizeof(struct ring_receive) == 16, "libefa's size");
static_assert(sizeof(struct ring_completion) == 16, "libefa's size");

/* The low half of a doorbell counts entries: those posted to a QP, or those taken from a CQ. */
#define DOORBELL_ARMED UINT32_C(0x80000000)
#define DOORBELL_EVENTS_SHIFT 29 /* two bits that count the events which the library has read */
#define DOORBELL_EVENTS_BITS 3U
