/*
 * The callee's side of RPCs on one portal. A gate takes no more requests than it has exchanges
 * for; the rest wait in the daemon, on the lazy portal.
 */
#pragma once

#include "selftest/buffers.h"

#define GATE_TRAYS 4U

/* One request, from its arrival until all that answers it has left. */
struct exchange {
    struct gate *gate;
    struct exchange *next_free;
    struct span memory;
    struct efalnet_nid caller, self;
    uint32_t pid;
    struct operation replying, moving;
    struct claim claim;
    uint32_t bulk_length;
    void (*fetched)(struct exchange *exchange, const uint8_t *data);
    struct selftest_message request, reply;
};

/* An entry that takes a fixed number of requests. */
struct tray {
    struct gate *gate;
    struct span memory;
    struct operation entry;
};

struct gate {
    struct endpoint *endpoint;
    struct buffers *buffers;
    enum selftest_portal portal;
    uint32_t capacity;
    void (*serve)(struct exchange *exchange); /* must lead to a reply or a drop */
    void *owner;

    struct exchange *exchanges;
    struct exchange *free;
    uint32_t unpromised; /* free exchanges, less the room in the trays */
    struct tray trays[GATE_TRAYS];
};

/* The first six members have been set. Returns an exit status; close it also after a failure. */
int gate_open(struct gate *gate);
void gate_close(struct gate *gate);

void exchange_reply(struct exchange *exchange);
void exchange_drop(struct exchange *exchange);

/* PUTs the pattern to the caller's bulk buffer, and replies. */
void exchange_deliver(struct exchange *exchange, uint32_t length);

/*
 * GETs the caller's bulk buffer, and calls `fetched`. If the data is not to be kept, that is given
 * NULL. A transfer that fails drops the exchange.
 */
void exchange_fetch(struct exchange *exchange, uint32_t length, bool keep,
                    void (*fetched)(struct exchange *exchange, const uint8_t *data));
