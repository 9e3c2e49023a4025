/* One test of a batch: what the console asked for, and how its client side is doing. */
#pragma once

#include "selftest/wire.h"
#include "wire/nid.h"

/* A unit makes one RPC at a time. A test has `concurrency` of them for each destination. */
#define UNITS_MAX 8192U

struct test {
    struct selftest_message spec; /* the request that added it, with its length in bytes */
    struct selftest_destination destinations[SELFTEST_DESTINATIONS_MAX];
    struct nid source; /* zeros for any */

    uint32_t running; /* units */
    bool stopping;
    uint64_t errors;
    struct record *record; /* NULL unless the console is this process */
};

static inline uint32_t test_units(const struct selftest_message *spec)
{
    return spec->is_client ? spec->concurrency * spec->destination_count : 0;
}

enum stop_mode {
    STOP_DRAIN, /* RPCs in flight finish */
    STOP_ABORT, /* they are aborted */
    STOP_DETACH /* and the test is not touched again, so that it can be freed */
};
