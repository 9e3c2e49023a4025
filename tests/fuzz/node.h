/*
 * A real node on a virtual clock, stepped from one thread. It has one client, which checks every
 * event, and two imaginary peers, whose LNet messages an LND's target carries.
 */
#pragma once

#include "fuzz.h"
#include "lib/stack.h"
#include "lnd/efa/frame.h"

#define PEERS 2

/* As in the recordings. Ours is 2. */
#define HOST(number)       \
    {                      \
        198, 18, 0, number \
    }
#define HOST6(number)                     \
    {                                     \
        0x20, 0x01, 0, 2, [15] = (number) \
    }

/* The first byte of an input. */
enum setting {
    LARGE_NIDS = 1 << 0,
    DISCOVERY = 1 << 1,
    SCARCITY = 1 << 2, /* of credits, send slots, lazy PUTs and transfers in flight */
    SUDDEN_END = 1 << 3,
    OWN_SETTING = 1 << 4, /* this bit and those above are the target's */
};

struct peer {
    struct nid efa; /* zeros where the node has no such interface */
    struct nid tcp; /* or its o2ib NID, which is an IP address too */
    struct efa_address address;
    uint64_t epoch;
    uint8_t listing; /* what its ping data says */
    bool has_shaken_hands;
};

extern struct world {
    uint8_t settings;
    bool sends_any_payload; /* not only the pattern */
    size_t router_memory;   /* 0 unless it is a router */
    struct nid remote;      /* a node behind the second peer, which is the router's gateway */
    nanos now;
    struct lnet_node *node;
    struct lnet_ni *efa;
    struct lnet_ni *tcp; /* or the o2ib NI */
    struct peer peers[PEERS];
} world;

void node_begin(struct input *input);

/* Fills in the network, the tunables and, if it has none, the interface. */
struct lnet_ni *node_open(uint8_t net_type, struct stack_ni spec);

/* After both LNDs have begun. The step turns routing off or on. */
void node_begin_routing(size_t memory);
void node_switch_routing(struct input *input);

/* Steps the workers until they have nothing to do. */
void node_run_until_idle(void);

/* Requires one final event for everything, and every router buffer back. `let_go` ends whatever
 * only the device can end. */
void node_finish(void (*let_go)(void));

/* Requires that every pool is full again. */
void node_end(void);

/* The steps with which the scripts of all LNDs begin. */
void node_send(struct input *input);
void node_attach(struct input *input);
void node_unlink(struct input *input);
void node_wait(struct input *input);
void node_switch(struct input *input);
void peer_change(struct input *input);
#define NODE_STEPS \
    node_send, node_attach, node_unlink, node_wait, node_switch, peer_change, plan_damage

struct message {
    struct lnet_header header;
    const uint8_t *payload; /* valid until the next message is made */
};

void peers_begin(void);

/* NULL if it is nobody's. */
struct peer *peer_with_nid(const struct nid *nid);

/* A message has left `ni` by `way`. A payload may be checked in pieces. */
void peer_hear(const struct lnet_ni *ni, const struct lnet_header *header, void *way);
void peer_check_payload(const struct lnet_header *header, const uint8_t *bytes, size_t length);

/* Any message from the peer to that interface. */
struct message peer_compose(struct input *input, struct peer *peer, const struct lnet_ni *ni);

/* The honest response to a request that the interface has sent. Returns its way, or NULL. */
void *peer_respond(const struct lnet_ni *ni, struct message *response);

/* efa.c, for a node that has clients. */
void efa_begin(void);
void efa_act_honestly(struct input *input);
void efa_let_go(void);

/* tcp.c, for a node that has both LNDs. */
void tcp_begin(bool accept_unprivileged);
void tcp_listen(void);
void tcp_step(struct input *input);
void tcp_act_honestly(void);
