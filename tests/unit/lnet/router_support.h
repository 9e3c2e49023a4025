/* The node as a router from the network of `near` and `far` to a second one, which has the servers.
 */
#pragma once

#include "support.h"

#define MEMORY (16U << 20)
#define SERVER_CREDITS 64

extern struct stub_ni *server_side;
extern struct nid server, other_server;

void router_begin(void);
#define ROUTER_SUITE(name) TestSuite(name, .init = router_begin, .fini = node_end, .timeout = 60)

/* A request from `near`. */
struct lnet_header message_for(const struct nid *destination, enum lnet_type type, uint32_t length);

/* A GET from `server`. Returns as stub_receive(). */
int arrive_from_server(const struct nid *destination);

/* These first run the workers until they are idle. The first gives NULL if nothing was sent. */
struct lnet_message *next_forwarded(void);
void finish_forwarded(void);
uint64_t drops(enum lnet_route_drop cause);
size_t memory_used(void);
