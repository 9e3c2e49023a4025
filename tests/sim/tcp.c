/* The stub LND as tcp0: it copies each message from one host to another. */
#include "lnd/tcp/tcp.h"
#include "core.h"
#include "host.h"
#include "lib/stub_lnd.h"

#include <errno.h>
#include <stdlib.h>

struct packet {
    struct host *to;
    struct nid from;
    struct lnet_header header;
    uint8_t payload[];
};

static void arrive(void *argument)
{
    struct packet *packet = argument;
    struct lnet_ni *ni = packet->to->tcp;

    if (ni) {
        TRACE("%c receives a %s over tcp", packet->to->name, lnet_type_name(packet->header.type));
        world_enter(ni->queues[0]->owner);
        CHECK(stub_receive(lnd_peer_get(ni->queues[0], &packet->from), &packet->header,
                           packet->payload) != STUB_WAITS,
              "a ping or a push has to wait");
    }
    free(packet);
}

static void send_message(struct lnd_peer *lnd_peer, struct lnet_message *message)
{
    struct host *to = &world.hosts[lnd_peer->nid.address[3] - 1];
    uint32_t length = message->header.payload_length;

    if (!to->tcp) {
        lnd_peer_report_failure(lnd_peer);
        lnet_message_undelivered(message, -EHOSTUNREACH);
        return;
    }
    struct packet *packet = malloc(sizeof *packet + length);

    CHECK(packet, "out of memory");
    *packet = (struct packet){to, lnd_peer->queue->ni->nid, message->header};
    if (length)
        lnet_buffer_read(&message->buffer, packet->payload);
    sim_after(fabric_draw_latency(), arrive, packet);
    lnet_message_sent(message, 0);
}

struct lnet_ni *tcp_stand_in_open(struct host *host, const uint8_t address[4])
{
    const struct stub_options options = {
        .nid = nid_make(net_make(NET_TYPE_TCP, 0), address, 4),
        .tunables = host->plan.tunables,
        .send = send_message,
        .ranks_as = &tcp_lnd,
    };

    return &stub_ni_open(host->node, options)->ni;
}
