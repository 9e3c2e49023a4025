/* The caller's side of an RPC. Every request that we send goes through here. */
#pragma once

#include "selftest/endpoint.h"

#define CALL_MEMORY (2 * SELFTEST_MESSAGE_SIZE)

/* What the callee is to read or write. */
struct call_bulk {
    struct span span;
    uint32_t length;
    uint32_t access; /* EFALNET_ALLOW_GET or EFALNET_ALLOW_PUT */
};

struct call {
    struct endpoint *endpoint;
    struct span memory;
    void (*done)(void *owner);
    void *owner;
    struct efalnet_nid source; /* if its owner sets this, it goes from here to exactly the callee */

    bool active;
    uint64_t deadline; /* its owner may bring this forward */
    LIST_ENTRY(call) link;
    struct operation sending, awaiting, bulk_transfer;
    enum selftest_service service;
    uint32_t bulk_length;

    int status;                    /* 0 or a negative errno */
    struct selftest_message reply; /* if the status is 0; it has a status of its own */
};

/* `memory` has CALL_MEMORY bytes, and is both a source and a sink. */
void call_init(struct call *call, struct endpoint *endpoint, struct span memory,
               void (*done)(void *owner), void *owner);

/*
 * Gives the request its version and IDs, and sends it. `bulk` may be NULL. `done` is called from a
 * later poll. A request that would crash a kernel is not sent, and ends with -EINVAL.
 */
void call_start(struct call *call, struct selftest_destination callee,
                struct selftest_message *request, const struct call_bulk *bulk);

/* Aborts an active call. `done` is still called, from a later poll. */
void call_abort(struct call *call, int status);

void calls_expire(struct endpoint *endpoint);
