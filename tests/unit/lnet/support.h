/*
 * A node of two workers, whose one NI is the stub LND's. The client and the LND peer of `near` are
 * on worker 0, and the LND peer of `far` is on worker 1.
 */
#pragma once

#include "lib/node.h"
#include "lib/stub_lnd.h"
#include "lnet/diag/stats.h"

#define BITS 0x1234
#define PEER_CREDITS 4
#define QUEUE_CREDITS 6
#define LAZY_COUNT 8 /* for a worker */
#define LAZY_SHARE 2 /* for a portal */
#define HELD_PER_PEER 32
#define DISCOVERS (PING_NI_STATUS | PING_MULTI_RAIL | PING_DISCOVERY)
#define STEP (100 * MILLISECOND)
#define TRANSACTION_TIMEOUT (150 * SECOND)

extern struct node node;
extern struct stub_ni *stub;
extern struct nid near, far;
extern uint8_t memory[2 * LNET_MTU];

void node_begin(void);

/* Halts the node, and aborts if it then still counts anything as held or waiting. */
void node_end(void);
#define NODE_SUITE(name) TestSuite(name, .init = node_begin, .fini = node_end, .timeout = 60)

/* Takes or returns messages of the worker's pool, until the test holds that many. */
void hog_messages(unsigned worker, uint32_t count);

/* Both run the workers until they are idle. The result lasts until the next call of either. */
const struct lnet_stats *totals(void);
const struct lnet_traffic *ni_traffic(void);

/* Runs the workers until no NI is being removed. */
void finish_removals(void);

/* Has the registrar register the region with a stub NI, whose LND calls `blocks` if it is set. */
int register_on(struct stub_ni *on, struct lnet_region *registered);
extern struct registrations {
    unsigned count;
    int status; /* of those to come */
    void (*blocks)(void);
} registrations;

void ignore_event(struct lnet_client *client, const struct lnet_event *event);

struct lnet_buffer buffer_at(uint32_t offset, uint32_t length);

/* Both first run the workers until they are idle. next_sent() gives NULL if nothing was sent. */
void expect_final(enum lnet_event_kind kind, int status);
struct lnet_message *next_sent(void);

/* An entry for PUTs and GETs with BITS from anybody, on the first `length` bytes. */
struct lnet_me_spec entry_of(uint32_t length);
struct lnet_me *attach(struct lnet_me_spec spec);

struct lnet_operation_spec operation_to(const struct nid *target, enum lnet_type type,
                                        uint32_t length);
struct lnet_operation *start(struct lnet_operation_spec spec);

struct lnet_header request_from(const struct nid *peer, enum lnet_type type, uint32_t length);
struct lnet_header ping_from(const struct nid *peer);
struct lnet_header response_to(const struct lnet_header *request, uint32_t length);
struct lnd_peer *lnd_peer_of(const struct nid *peer);

/* A message from the header's source, whose payload is `fill` throughout. As stub_receive(). */
int arrive(struct lnet_header header, uint8_t fill);

/* Only the header of such a message, which must be accepted. */
struct lnet_message *accept_header(struct lnet_header header, enum lnet_arrival arrival);

/* Lets the next message leave, and returns its header. */
struct lnet_header let_go(void);

/* The event of a PUT from `near`, which must match. */
struct event put_from_near(uint32_t length, uint32_t offset);

/* Returns a NID on tcp1, behind the gateways `near` and `far`. Their pings stay unanswered. */
struct nid add_gateways(void);

/* Fails the next message, which must then come again for the other gateway. */
struct lnet_message *resent(void);

void turn_discovery_on(void);
void set_health_sensitivity(unsigned sensitivity);

/* The next ping, which must leave after that long, to within two steps. */
struct lnet_message *ping_after(nanos expected);

/* The node that was asked lists that NID, and `other` unless it is NULL. */
void answer(struct lnet_message *request, int send_status, const struct nid *other);

void acknowledge_push(void);

/* Turns discovery on, and makes `near` a multi-rail peer that has `other` too, unless it is NULL.
 */
void discover_near(const struct nid *other);
