/* The messages of lnet_selftest, as little-endian nodes send them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SELFTEST_MESSAGE_SIZE 160U
#define SELFTEST_VERSION 1U
#define SELFTEST_NAME_SIZE 32U
#define SELFTEST_PING_MAGIC 0xbabefaceU
#define SELFTEST_PID 12345U
#define SELFTEST_PAGE_SIZE 4096U
#define SELFTEST_LENGTH_MAX (1U << 20)
#define SELFTEST_CONCURRENCY_MAX 1024U
#define SELFTEST_FOREVER UINT32_MAX /* as a loop count */

/* The only feature: a test's length is in bytes, not pages. */
#define SELFTEST_BYTE_LENGTHS 1U

/* A kernel pads each page of a longer list, yet does not transfer the padding. */
#define SELFTEST_DESTINATIONS_MAX 341U
#define SELFTEST_DESTINATION_SIZE 12U

enum selftest_portal {
    SELFTEST_TEST_PORTAL = 50,
    SELFTEST_SESSION_PORTAL = 51,
    SELFTEST_REPLY_PORTAL = 52, /* bulk data too */
};

/* The match bits of a request. */
enum selftest_service {
    SELFTEST_DEBUG = 0,
    SELFTEST_MAKE_SESSION = 1,
    SELFTEST_REMOVE_SESSION = 2,
    SELFTEST_BATCH = 3,
    SELFTEST_ADD_TEST = 4,
    SELFTEST_STAT = 5,
    SELFTEST_BRW = 11,
    SELFTEST_PING = 12,
};

enum selftest_action {
    SELFTEST_RUN = 1,
    SELFTEST_STOP = 2,
    SELFTEST_QUERY = 3,
};

enum selftest_direction {
    SELFTEST_READ = 1,
    SELFTEST_WRITE = 2,
};

enum selftest_check {
    SELFTEST_CHECK_NONE = 1,
    SELFTEST_CHECK_SIMPLE = 2,
    SELFTEST_CHECK_FULL = 3,
    SELFTEST_CHECK_DISCARD = 4,
};

struct selftest_session_id {
    uint64_t nid; /* the console's, in the small form */
    uint64_t stamp;
};

#define SELFTEST_NO_SESSION ((struct selftest_session_id){UINT64_MAX, UINT64_MAX})

static inline bool selftest_same_session(struct selftest_session_id a, struct selftest_session_id b)
{
    return a.nid == b.nid && a.stamp == b.stamp;
}

struct selftest_bulk {
    uint32_t direction;
    uint32_t check;
    uint32_t length;
    uint32_t offset; /* in a test: where the client's buffer starts in its page */
    uint32_t pages;  /* in a test without SELFTEST_BYTE_LENGTHS, in place of the length */
};

struct selftest_counters {
    /* Of the session. */
    uint32_t milliseconds, running_batches, ending_sessions, brw_errors, ping_errors;
    /* Of the node's RPCs. Bytes are those that it moved as the callee. */
    uint32_t rpc_errors, requests_sent, requests_received, requests_dropped, rpcs_expired;
    uint64_t bulk_fetched, bulk_sent;
    /* Of LNet. */
    uint32_t msgs_alloc, msgs_max, errors, send_count, recv_count, route_count, drop_count;
    uint64_t send_length, recv_length, route_length, drop_length;
};

/* Any request or reply. The fields that its kind lacks are not sent, and are decoded as 0. */
struct selftest_message {
    enum selftest_service service;
    bool is_reply;
    uint32_t version;
    uint32_t features;
    uint32_t status; /* 0 or a positive errno */
    uint64_t reply_id;
    uint64_t bulk_id;

    struct selftest_session_id session;
    char name[SELFTEST_NAME_SIZE]; /* terminated, but untrusted */
    uint32_t force;
    uint32_t timeout_seconds;

    uint64_t batch;
    uint32_t action;
    uint32_t test_index;
    uint32_t active;

    uint32_t test_service;
    uint32_t loop;
    uint32_t concurrency;
    uint32_t is_client;
    uint32_t stop_on_error;
    uint32_t destination_count;
    struct selftest_bulk bulk;

    uint32_t ping_magic;
    uint32_t sequence;
    uint64_t seconds;
    uint64_t nanoseconds;

    struct selftest_counters counters;
};

struct selftest_destination {
    uint64_t nid; /* in the small form */
    uint32_t pid;
};

static inline enum selftest_portal selftest_portal_of(enum selftest_service service)
{
    return service >= SELFTEST_BRW ? SELFTEST_TEST_PORTAL : SELFTEST_SESSION_PORTAL;
}

/* Writes SELFTEST_MESSAGE_SIZE bytes. */
void selftest_encode(const struct selftest_message *message, uint8_t *bytes);

/* Fails for a wrong length, magic or type. The caller checks the version. */
bool selftest_decode(const uint8_t *bytes, size_t length, struct selftest_message *message);

void selftest_destination_encode(struct selftest_destination destination, uint8_t *bytes);
struct selftest_destination selftest_destination_decode(const uint8_t *bytes);

/* A kernel asserts that a length is a multiple of 8, and as a client that it is not 0. */
static inline bool selftest_length_is_safe(uint64_t length)
{
    return length != 0 && length % 8 == 0 && length <= SELFTEST_LENGTH_MAX;
}

/* False for a request that a kernel would crash on. */
bool selftest_request_is_safe(const struct selftest_message *request);
