/*
 * A node of two workers on a virtual clock, whose one interface has the test for its transport. The
 * client lives on worker 0. So does the link to `near`; the link to `far` is on worker 1.
 */
#pragma once

#include "lnet/client.h"
#include "lnet/core/node.h"
#include "lnet/mem/region.h"

#include <criterion/criterion.h>
#include <errno.h>

#define PORTAL 20
#define BITS 0x1234
#define PEER_CREDITS 4
#define PORT_CREDITS 6
#define LAZY_COUNT 8 /* for a worker */
#define LAZY_SHARE 2 /* for a portal */
#define HELD_PER_PEER 32
#define TRANSACTION_TIMEOUT (150 * SECOND)

extern struct lnet_node *node;
extern struct lnet_client client;
extern struct nid self, near, far;
extern uint8_t memory[2 * LNET_MTU];

void node_begin(void);
void node_end(void);
#define NODE_SUITE(name) TestSuite(name, .init = node_begin, .fini = node_end, .timeout = 60)

/* Runs the workers until they have no mail. */
void settle(void);
void pass(nanos duration);

struct nid nid_named(const char *text);
struct lnet_buffer buffer_at(uint32_t offset, uint32_t length);
uint64_t counters(enum lnet_counter counter);

/* An event, with the NIDs that it pointed at. */
struct event {
    struct lnet_event lnet;
    struct nid initiator, source, sender, target;
};

/* These three settle first. The first fails the test if there is no event. */
struct event next_event(void);
unsigned events_waiting(void);
void expect_final(enum lnet_event_kind kind, int status);

/* What LNet has handed to the transport, oldest first. NULL if there is nothing. */
struct lnet_message *next_sent(void);

/* Counts of calls to the transport, and the status of the last resume(). */
extern struct calls {
    unsigned resumed;
    int resume_status;
    unsigned doubted;
} calls;

/* An entry for PUTs and GETs with BITS from anybody, on the first `length` bytes. */
struct lnet_me_spec entry_of(uint32_t length);
struct lnet_me *attach(struct lnet_me_spec spec);

struct lnet_operation_spec operation_to(const struct nid *target, enum lnet_type type,
                                        uint32_t length);
struct lnet_operation *start(struct lnet_operation_spec spec);

struct lnet_header request_from(const struct nid *peer, enum lnet_type type, uint32_t length);
struct lnet_header response_to(const struct lnet_header *request, uint32_t length);
struct lnd_peer *link_to(const struct nid *peer);

/* As an LND does it with a payload that is at hand. Returns WAITS if the message has to wait. */
#define WAITS 1
int receive(struct lnd_peer *from, const struct lnet_header *header, const uint8_t *payload);

/* A message from the header's source, whose payload is `fill` throughout. As receive(). */
int arrive(struct lnet_header header, uint8_t fill);

/* The event of a PUT from `near`, which must match. */
struct event put_from_near(uint32_t length, uint32_t offset);
