/* A client that writes its own records, on either carrier, so that it can break the rules. */
#pragma once

#include "lib/client.h"
#include "wire/ring.h"

#define BOTH_KINDS (EFALNET_REGION_SOURCE | EFALNET_REGION_SINK)
#define EVENTS_PER_PACKET (EFALNET_PACKET_MAX / sizeof(struct efalnet_wire_event))

#define COMMAND(kind, ...) \
    ((struct efalnet_wire_command){.type = EFALNET_COMMAND_##kind, __VA_ARGS__})
#define REQUEST(kind, ...) \
    ((struct efalnet_wire_request){.type = EFALNET_REQUEST_##kind, __VA_ARGS__})

enum carrier {
    BY_SOCKET,
    BY_RINGS,
};

struct raw {
    int socket;
    struct efalnet_wire_rings *rings; /* NULL on the bare socket */
    struct ring_end commands;
    struct ring_end events;
    union {
        struct efalnet_wire_notice notice;
        struct efalnet_wire_event events[EVENTS_PER_PACKET];
        char bytes[EFALNET_PACKET_MAX + 1];
    } packet;
    size_t packet_length;
    size_t next_event;
};

/* Says nothing yet. */
struct raw *raw_connect(const struct daemon *daemon);

/* After HELLO, and RINGS if it is to use them. */
struct raw *raw_open(const struct daemon *daemon, enum carrier carrier);

/* A memfd with those seals, mapped at *memory unless that is NULL. */
int raw_memfd(size_t size, int seals, void **memory);

/* One packet. The descriptors are closed. */
void raw_send(struct raw *raw, const void *bytes, size_t length, const int *descriptors,
              size_t descriptor_count);

/* These return the RESULT's status. The descriptor, unless it is -1, is passed and closed. */
int raw_request(struct raw *raw, struct efalnet_wire_request request, int descriptor);
int raw_result(struct raw *raw);

/* The text of the last notice. */
const char *raw_text(const struct raw *raw);

uint8_t *raw_add_region(struct raw *raw, uint32_t number, size_t size, uint16_t flags);

/* Returns false if the carrier has no room. */
bool raw_try_command(struct raw *raw, struct efalnet_wire_command command);
void raw_command(struct raw *raw, struct efalnet_wire_command command);
void raw_wake(struct raw *raw);
struct efalnet_wire_event raw_event(struct raw *raw);
void raw_expect_final(struct raw *raw, uint16_t type, uint32_t slot, int status);
void raw_sync(struct raw *raw);

/* Reads up to the GOODBYE, which must have that status and cause, and be the last packet. */
void raw_expect_goodbye(struct raw *raw, int status, const char *cause);
