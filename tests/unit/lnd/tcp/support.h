/* Nodes in this process on a virtual clock, and a peer on plain sockets that follows a script. */
#pragma once

#include "lib/node.h"
#include "lib/socklnd_peer.h"
#include "lnd/tcp/tcp.h"

struct node_options {
    uint16_t port; /* 0: one above 1023 */
    bool accept_unprivileged;
    uint32_t conns_per_peer;
    unsigned workers;
    const struct lnet_limits *limits;
};

void tcp_world_begin(void);
#define WORLD_SUITE(name) \
    TestSuite(name, .init = tcp_world_begin, .fini = world_end, .timeout = 120)

/* Moves the test into a network namespace of its own, or skips it. */
void enter_namespace(void);
void run_command(const char *command);

/* A loopback address of this process's own. A higher `host` makes a higher NID. */
struct nid nid_of(unsigned host);

int node_open(struct node *node, struct nid nid, struct node_options options, struct error *error);
struct node *node_start(struct nid nid, struct node_options options);

static inline uint8_t *sink_of(const struct node *node)
{
    return node->sink.whole.data;
}

/* A PUT asks for an ACK. */
struct lnet_operation_spec operation_to(struct node *node, const struct nid *target,
                                        enum lnet_type type, uint32_t length);
void node_put(struct node *node, const struct nid *target, uint32_t length);
void node_post(struct node *node, const struct nid *target, uint32_t length); /* with no ACK */

/* Counts the connections in a state, or in any if that is NULL; likewise for the type and role. */
unsigned node_connections(struct node *node, const char *state, const char *type, const char *role);

void assert_logged(const char *part);

/* The scripted peer. Each of these steps the nodes while it waits. */

int peer_listen(struct nid nid);
bool peer_is_called(int listener);
struct wire peer_connect(struct nid from, uint16_t from_port, const struct node *to);
bool peer_is_quiet(struct wire wire); /* open, with nothing to read */

/* Connects and sends a hello. peer_join() also expects to be accepted. */
struct wire peer_call(const struct node *to, struct socklnd_hello hello);
struct wire peer_join(const struct node *to, struct socklnd_hello hello);

struct lnet_header put_header(struct nid from, const struct node *to, uint32_t length);
void peer_write_put(struct wire wire, struct nid from, const struct node *to, uint32_t length,
                    uint64_t cookie);

/* The payload must be the nodes' pattern. */
struct frame peer_read_frame(struct wire wire);
