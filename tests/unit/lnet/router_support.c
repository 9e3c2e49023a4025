#include "router_support.h"

struct stub_ni *server_side;
struct nid server, other_server;

void router_begin(void)
{
    node_begin();
    server = nid_named("10.1.0.2@tcp2");
    other_server = nid_named("10.1.0.3@tcp2");
    server_side = stub_ni_open(
        node.lnet, (struct stub_options){
                       .nid = nid_named("10.1.0.1@tcp2"),
                       .tunables = {.peer_credits = SERVER_CREDITS, .credits = 4 * SERVER_CREDITS},
                       .keeps_peers = true,
                   });
    node.lnet->settings.router_memory = MEMORY;
    lnet_router_set_memory(node.lnet, MEMORY);
    lnet_router_switch(node.lnet, true);
}

struct lnet_header message_for(const struct nid *destination, enum lnet_type type, uint32_t length)
{
    struct lnet_header header = request_from(&near, type, length);

    header.destination = *destination;
    return header;
}

struct lnet_message *next_forwarded(void)
{
    run_until_idle();
    return stub_next_sent(server_side);
}

uint64_t drops(enum lnet_route_drop cause)
{
    return totals()->forwarding.drops[cause];
}

size_t memory_used(void)
{
    return totals()->router_used;
}

void finish_forwarded(void)
{
    for (struct lnet_message *message; (message = next_forwarded());)
        lnet_message_sent(message, 0);
}

int arrive_from_server(const struct nid *destination)
{
    struct lnet_header get = message_for(destination, LNET_GET, 1);

    get.source = server;
    return stub_receive(lnd_peer_get(server_side->queues, &server), &get, memory);
}
