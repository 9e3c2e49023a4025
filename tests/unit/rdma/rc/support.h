/*
 * One RC device that connects to itself, with workers that the test steps. Each RC_TEST runs on the
 * software device with both sets of rules. If $RC_TEST_INTERFACE names a network interface, it runs
 * on that interface's RDMA device too. $RC_TEST_WINDOWS makes it use rxe's memory windows.
 */
#pragma once

#include "../resources.h"
#include "rdma/rc/connection.h"

#include <criterion/criterion.h>

#define FRAME_SIZE 4096U
#define LOG_MAX 256U
#define MIB ((size_t)1024 * 1024)

#define RC_TEST_ON(suite, name, kind) \
    Test(suite, name, .timeout = 120) \
    {                                 \
        bench_open(kind);             \
        name();                       \
        bench_close();                \
    }

#define ROCE_RC_TEST(name)               \
    static void name(void);              \
    RC_TEST_ON(roce, name, RC_SOFT_ROCE) \
    static void name(void)

#define SOFT_RC_TEST(name)                 \
    static void name(void);                \
    RC_TEST_ON(iwarp, name, RC_SOFT_IWARP) \
    ROCE_RC_TEST(name)

#define RC_TEST(name)                       \
    static void name(void);                 \
    RC_TEST_ON(hardware, name, RC_HARDWARE) \
    SOFT_RC_TEST(name)

/* One end of a connection, and all that its handlers have been told. */
struct end {
    struct rc_connection *connection; /* NULL once it is closed */
    bool is_established;
    bool has_failed;
    bool keeps_frames; /* it reposts none */
    struct rc_private_data data;
    struct rc_failure failure;
    unsigned frame_count;
    struct frame {
        const uint8_t *bytes;
        uint32_t length;
        uint8_t copy[FRAME_SIZE];
    } frames[LOG_MAX];
    unsigned completion_count;
    struct completion {
        uint64_t tag;
        bool ok;
    } completions[LOG_MAX];
};

extern struct bench {
    struct worker control, registrar, worker;
    struct rc_device_options options;
    struct rc_device *device;
    struct rc_cq *cq;
    bool is_iwarp;
    struct rc_connection *requester; /* the request that has to be answered */
    const struct rc_request *request;
    void (*take_request)(struct rc_connection *, const struct rc_request *); /* instead, if set */
    unsigned losses;
    struct rc_options defaults; /* of the connections made from now on */
} bench;

void bench_open(enum rc_device_kind kind);
void bench_close(void);

/* Runs one loop iteration of each worker. */
void step(void);

#define STEP_UNTIL(condition)                                               \
    for (nanos limit = monotonic_now() + 30 * SECOND; !(condition); step()) \
        if (monotonic_now() > limit)                                        \
    cr_assert_fail("waited in vain for " #condition)

struct rc_private_data text_data(const char *text);

/* These ends last until bench_close(). */
struct end *start_connect(struct in_addr peer, const char *text);
struct end *accept_next(const char *text);

/* Both ends are established, and the passive one may send. Their logs are empty. */
struct pair {
    struct end *active;
    struct end *passive;
} connect_pair(void);

void send_text(struct end *end, const char *text, uint64_t tag);

/* Registered memory that holds a pattern, or zeroes for seed 0. It lasts until bench_close(). */
struct verbs_region *make_region(size_t size, unsigned seed);
bool is_zero(const uint8_t *bytes, size_t length);

struct grant {
    struct rc_grant grant;
    bool is_granted;
    int status;
    unsigned revocations;
};

/* The first returns at once, and the second when the grant is in force. */
void start_grant(struct end *end, struct grant *grant, struct verbs_region *region, size_t offset,
                 uint32_t length);
void make_grant(struct end *end, struct grant *grant, struct verbs_region *region, size_t offset,
                uint32_t length);

void write_from(struct end *end, const struct verbs_region *source, struct verbs_address remote,
                uint32_t length);
