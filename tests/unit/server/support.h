/*
 * The server of a node that has only 0@lo, on a virtual clock and sockets in memory. Each call that
 * sends something returns when the server has nothing left to do.
 */
#pragma once

#include "server/internal.h"
#include "server/server.h"

#include "lib/kernel.h"
#include "lib/node.h"

#define ROOT 0
#define ALICE 61001
#define BOB 61002
#define OPEN_PORTAL 40 /* to every user */
#define TRANSACTION_TIMEOUT (50 * SECOND)
#define BOTH_KINDS (EFALNET_REGION_SOURCE | EFALNET_REGION_SINK)
#define LOOPBACK ((struct efalnet_nid){{0, NET_TYPE_LO}})

#define COMMAND(kind, ...) \
    ((struct efalnet_wire_command){.type = EFALNET_COMMAND_##kind, __VA_ARGS__})
#define REQUEST(kind, ...) \
    ((struct efalnet_wire_request){.type = EFALNET_REQUEST_##kind, __VA_ARGS__})

/* To this node's OPEN_PORTAL, and an entry there. */
#define TRANSFER(kind, ...) COMMAND(kind, .portal = OPEN_PORTAL, .nid = LOOPBACK, __VA_ARGS__)
#define ENTRY(...) COMMAND(ATTACH, .portal = OPEN_PORTAL, __VA_ARGS__)

struct client {
    struct socket *socket;
    struct efalnet_wire_rings *rings; /* or NULL */
    size_t rings_size;
    struct ring_end commands;
    struct ring_end events;

    /* What has come on its socket. */
    struct bytes unread_events;
    size_t events_read;
    unsigned wakes;
    unsigned results;
    int status;        /* of the last RESULT */
    struct bytes text; /* of that, or of the GOODBYE, with a zero after it */
    bool text_continues;
    int goodbye; /* its status, or 0 */
};

extern struct node node;
extern struct server *server;
extern struct server_policy policy; /* for server_set_policy() */
extern unsigned pending_closes;     /* what every closer reports */

void server_world_begin(void);

/* Hangs up on the server, and aborts unless it then holds nothing for any client. */
void server_world_end(void);

#define SERVER_SUITE(name) \
    TestSuite(name, .init = server_world_begin, .fini = server_world_end, .timeout = 120)

/* Replaces the node and the server, which must have had no client. */
void server_world_restart(unsigned workers, bool is_activated);

/* Aborts if the server never comes to rest. */
void settle(void);
void wait_for(nanos duration);
void stop_server(void);

/* client_call() only joins the listener's backlog. The others say HELLO too. */
struct client *client_call(uid_t user);
struct client *client_open(uid_t user);
struct client *client_with_rings(uid_t user, uint16_t flags);
void hang_up(struct client *client);

/* Queues a packet, and lets nothing run. The descriptor may be -1. */
void queue_packet(struct client *client, const void *bytes, size_t length, int descriptor);
void notify(struct client *client, uint16_t type);

/* These return the RESULT's status, or NO_RESULT. */
#define NO_RESULT 1
int request_with(struct client *client, struct efalnet_wire_request record, const char *text,
                 int descriptor);
int request(struct client *client, struct efalnet_wire_request record);
int control(struct client *client, const char *json);
int add_region(struct client *client, uint32_t number, size_t size, uint16_t flags);
void assert_text_has(const struct client *client, const char *part);

/* Sealed against shrinking, and closed at the end. */
int memfd_of(size_t size);
unsigned memfd_mappings(void);

void queue_command(struct client *client, struct efalnet_wire_command record);
void command(struct client *client, struct efalnet_wire_command record);

/* Those in its ring or socket. Reading from the ring wakes the server, but lets nothing run. */
size_t events_waiting(struct client *client);
struct efalnet_wire_event next_event(struct client *client);
void skip_events(struct client *client, size_t count);

#define EXPECT_FINAL(client, type, status) \
    expect_final(client, EFALNET_EVENT_##type, status, __LINE__)
struct efalnet_wire_event expect_final(struct client *client, uint16_t type, int status, int line);

/* The status of an ATTACH. If that is 0, the entry stays. */
int try_attach(struct client *client, struct efalnet_wire_command entry);

/* An empty PUT that asks for an ACK, from the node's own client, which outlives the server. */
struct outcome *put_from_node(uint32_t portal, uint64_t header_data);
