/* Daemons with several interfaces, the networks between them, and traffic. */
#pragma once

#include "lib/harness.h"
#include "lib/socklnd_peer.h"

/* AWAIT, while flows and scripted peers run. */
#define UNTIL(condition) AWAIT((flows_step(), scripted_peers_step(), (condition)))

#define UNPRIVILEGED_PORT SCRIPTED_PEER_PORT

/*
 * Network namespaces. They have no names, so they go with the test's processes.
 */

struct space {
    int descriptor;
    unsigned host;
};

/* The test itself moves to a new one, which is the switch. Skips it if that is not permitted. */
struct space *space_create(void);

void space_enter(const struct space *space); /* NULL is the switch */

/* Runs a shell command there, which must succeed. */
__attribute__((format(printf, 2, 3))) void space_run(const struct space *space, const char *format,
                                                     ...);

/* Gives it the link railN, with the addresses 10.0.N.HOST and fd00:N::HOST, on the bridge N. */
void space_plug(const struct space *space, unsigned rail);

/*
 * Nodes
 */

struct node {
    const char *const *interfaces; /* each a network and a name: "tcp1 rail0" */
    const char *settings;          /* keys of the section efalnetd, with commas between */
    const char *sections;          /* other top-level sections */
    const struct space *space;     /* with one the port is 988, and otherwise UNPRIVILEGED_PORT */
};

struct daemon *node_prepare(struct node node);
struct daemon *node_start(struct node node);

/* Interfaces on the test's own loopback addresses, and the NID of the first kind. */
const char *tcp_at(unsigned host);
const char *efa_at(unsigned host);
const char *o2ib_at(unsigned host);

/* What `net show` says of an interface, by its place after 0@lo. NULL if there are fewer. */
json_t *node_interface(const struct daemon *node, size_t index);
const char *node_nid(const struct daemon *node, size_t index);

/* What `peer show` says. node_peer_ni() gives NULL for an unknown NID. */
json_t *node_peers(const struct daemon *node);
json_t *node_peer_ni(const struct daemon *node, const char *nid);
int64_t node_health_of(const struct daemon *node, const char *nid);

/* With a state, only those that are in it. */
size_t node_connections(const struct daemon *node, const char *state);

/*
 * Flows: numbered PUTs with ACKs and GETs, small and large, from one node to another. An operation
 * that ends twice, or a message that arrives twice or damaged, fails the test at once.
 */

struct flow_options {
    struct daemon *from;
    struct daemon *to;  /* NULL for a scripted peer */
    const char *target; /* NULL is the first NID of `to` */
    unsigned count;     /* 0 is until flow_finish() */
    unsigned timeout_ms;
    bool small; /* only small PUTs */
};

struct flow {
    unsigned timeout_ms; /* of those that start next; the test may change it */
    unsigned started;
    unsigned ended;
    unsigned failed;
    int status; /* of the last that failed */

    /* How many have arrived, by NID. */
    json_t *targets;
    json_t *sources;
    json_t *initiators;

    /* flow.c's own. */
    struct flow_options options;
    struct efalnet *sender;
    struct efalnet *receiver;
    struct efalnet_transfer transfer;
    struct efalnet_region *far_region;
    struct fate *fates;
    bool finishing;
};

/* It sends nothing before the next step. */
struct flow *flow_open(struct flow_options options);
void flows_step(void);

/* Waits for every operation's end, and for each message that was acknowledged. */
struct flow *flow_finish(struct flow *flow);

/* Opens a flow and finishes it, with no failure. */
struct flow *flow_run(struct flow_options options);

/* Waits until this many of the operations that start from now on have succeeded in a row. */
void flow_await_streak(struct flow *flow, unsigned length);

/* Waits until every operation that has started so far has ended. */
void flow_await_earlier(struct flow *flow);

void flow_clear_tallies(struct flow *flow);
int64_t tally_of(const json_t *tally, const char *nid);
