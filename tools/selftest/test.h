/* One test of a batch: what the console asked for, and how its client side is doing. */
#pragma once

#include "selftest/wire.h"

/* A unit makes one RPC at a time. A test has `concurrency` of them for each destination. */
#define UNITS_MAX 8192U

struct test {
    struct selftest_message order; /* the request that added it, with its length in bytes */
    struct selftest_destination destinations[SELFTEST_DESTINATIONS_MAX];

    uint32_t running; /* units */
    bool stopping;
    uint64_t errors;
    struct record *record; /* NULL unless the console is this process */
};

static inline uint32_t test_units(const struct selftest_message *order)
{
    return order->is_client ? order->concurrency * order->destination_count : 0;
}

enum stop_mode {
    STOP_GENTLY,  /* RPCs in flight finish */
    STOP_AT_ONCE, /* they are aborted */
    STOP_FOR_GOOD /* and the test is not touched again, so that it can be freed */
};
