/* What a test node answers, and the session that it keeps. No I/O, and no clock. */
#pragma once

#include "selftest/test.h"

#define RULES_SESSION_SECONDS 100U
#define RULES_BATCHES_MAX 256U
#define RULES_TESTS_MAX 256U

/* Callbacks that run the client tests and update their `running` and `errors`. */
struct runner {
    void *context;
    uint32_t (*free_units)(void *context);
    void (*start)(void *context, struct test *test);
    void (*stop)(void *context, struct test *test, enum stop_mode mode);
};

/* Starts as zeros, but for the runner. Times are in milliseconds. */
struct rules {
    struct runner runner;

    uint64_t references; /* 0 if there is no session */
    struct selftest_session_id session;
    char name[SELFTEST_NAME_SIZE];
    uint32_t features;
    uint64_t began;
    uint64_t last_request;

    uint32_t batch_count;
    uint32_t test_count;
    uint64_t batches[RULES_BATCHES_MAX];
    struct test *tests[RULES_TESTS_MAX];
};

enum rules_result {
    RULES_DROP,
    RULES_REPLY,
    RULES_COUNT,      /* add the node's counters to the session's, and reply */
    RULES_FETCH_LIST, /* GET the destinations, and ask again with them */
    RULES_MOVE_BULK,  /* and reply */
};

/* Handles a request and prepares its reply. `list` is NULL until RULES_FETCH_LIST asks for it. */
enum rules_result rules_handle(struct rules *rules, const struct selftest_message *request,
                               const uint8_t *list, uint64_t now, struct selftest_message *reply);

/* Ends a session whose console has been silent for too long. */
void rules_expire(struct rules *rules, uint64_t now);

void rules_end_session(struct rules *rules);
