/* Runs the client side of tests, for a node or for a console that is its own client. */
#pragma once

#include "efalnetctl/histogram.h"
#include "selftest/buffers.h"
#include "selftest/test.h"

/* Measurements that only a local client can take. Times are in nanoseconds. */
struct record {
    uint64_t first_start, last_end;
    uint64_t total_time;
    struct histogram times; /* of the RPCs that succeeded */
    uint64_t failed_nid;    /* of the first that failed */
    int failed_status;      /* 0 if its reply was the failure */
    char cause[128];
};

struct client {
    struct endpoint *endpoint;
    struct buffers *buffers; /* for reads that are checked */
    struct unit *units;
    uint32_t capacity;
    uint32_t free_count;
    uint32_t detached; /* units whose test was freed while their RPC is in flight */
    struct unit *free;
    uint32_t sequence;
};

/* Returns an exit status. Close the client also after a failure. */
int client_open(struct client *client, struct endpoint *endpoint, struct buffers *buffers,
                uint32_t capacity);
void client_close(struct client *client);

/* The test is idle, and has no more units than are free. */
void client_start(struct client *client, struct test *test);
void client_stop(struct client *client, struct test *test, enum stop_mode mode);
