/* LNet nodes in the test's process. One thread steps them all on a virtual clock. */
#pragma once

#include "lnet/client.h"
#include "lnet/mem/region.h"
#include "stack.h"

#include <criterion/criterion.h>
#include <errno.h>

#define PORTAL 9
#define SINK_BITS 1   /* match the ME that takes PUTs */
#define SOURCE_BITS 2 /* match the ME that answers GETs */
#define TIMEOUT (100 * SECOND)

/* The world: the clock, and all nodes. */

extern nanos now;
extern uint8_t test_data[LNET_MTU];

/* What the LNDs have reported, in a test that is linked with `lnd_reports`. */
extern struct reports {
    unsigned failures;
    unsigned established;
    unsigned restarted;
    unsigned lines;
    char log[16384];
} reports;

/* UNTIL moves the clock by at most `longest_wait`. `step_peers`, if not NULL, ends each step. */
void world_begin(nanos longest_wait, void (*step_peers)(void));

/* Destroys the nodes that are left. */
void world_end(void);

/* One loop iteration of every worker, 50 us later. */
void step(void);

/* Enough steps for an exchange over loopback sockets. */
void run_briefly(void);

/* Runs the workers, without moving the clock, until they have no task. */
void run_until_idle(void);

/* pass() moves the clock in strides and lets sockets keep up; jump() moves it at once. */
void pass(nanos duration);
void jump(nanos duration);

void step_again(unsigned *steps, const char *condition, int line);
#define UNTIL(condition)                    \
    for (unsigned steps = 0; !(condition);) \
    step_again(&steps, #condition, __LINE__)

/* A loopback address of this process's own, in network order. It rises with `host`. */
uint32_t host_address(unsigned host);
struct nid nid_named(const char *text);

/* A node, with one client on worker 0. */

/* An event, with copies of the NIDs that it pointed at. */
struct event {
    struct lnet_event lnet;
    struct nid initiator, source, sender, target;
};

/* The last event of an operation or an ME. */
struct outcome {
    struct lnet_operation *operation;
    struct lnet_me *entry;
    unsigned events;
    bool ended;
    int status;
    uint32_t length;
};

struct node {
    struct lnet_node *lnet;
    struct lnet_ni *ni; /* the one under test */
    struct nid nid;
    struct lnet_client client;
    struct lnet_region source; /* LNET_MTU bytes of the pattern */
    struct lnet_region sink;
    struct outcome *puts; /* of the MEs of node_serve() */
    struct outcome *gets;
    struct event last_put;

    /* Of the operations of node_run(). */
    unsigned started;
    unsigned ended;
    unsigned failed;
    int status; /* of the last that failed */

    struct node_history *history;
};

/* The node has no NI yet. The clocks and the seed in `settings` are filled in. */
void node_create(struct node *node, struct lnet_settings settings);

/* Unlinks the MEs of node_attach(). Aborts unless each operation of node_run() then ends. */
void node_destroy(struct node *node);

/* Makes the NI the one under test, and attaches MEs for SINK_BITS and SOURCE_BITS. */
void node_serve(struct node *node, struct lnet_ni *ni);

uint64_t node_counter(const struct node *node, enum lnet_counter counter);

/* From the source to the target's sink, or the reverse. A PUT asks for no ACK. */
struct lnet_operation_spec node_operation(struct node *node, const struct nid *target,
                                          enum lnet_type type, uint32_t length);
struct outcome *node_run(struct node *node, struct lnet_operation_spec spec);

/* An ME on the sink takes PUTs, and one on any other region answers GETs. */
struct outcome *node_attach(struct node *node, uint64_t bits, struct lnet_region *region,
                            uint32_t length);

/* Waits for every operation. None may fail. */
void node_finish(struct node *node);

/* The client's events, oldest first. Both run the workers until they are idle. */
unsigned node_events_waiting(struct node *node);
struct event node_next_event(struct node *node);
