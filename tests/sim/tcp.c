/* A transport in the place of tcp0, which copies a message from one host to another. */
#include "core.h"
#include "host.h"

#include <errno.h>
#include <stdlib.h>

struct stand_in {
    struct lnet_ni ni;
    struct lnet_ni_queue port;
};

struct parcel {
    struct host *to;
    struct nid from;
    struct lnet_header header;
    uint8_t payload[];
};

static void arrive(void *argument)
{
    struct parcel *parcel = argument;
    struct lnet_ni *ni = parcel->to->tcp;

    if (ni) {
        TRACE("%c receives a %s over tcp", parcel->to->name, lnet_type_name(parcel->header.type));
        world_enter(ni->queues[0]->owner);
        struct lnet_message *message;

        if (lnet_accept(lnd_peer_get(ni->queues[0], &parcel->from), &parcel->header,
                        LNET_PAYLOAD_FOLLOWS, &message) == 0) {
            CHECK(!message->waiting, "a ping or a push has to wait");
            lnet_buffer_write(&message->buffer, parcel->payload);
            lnet_message_received(message, 0);
        }
    }
    free(parcel);
}

static void send_message(struct lnd_peer *link, struct lnet_message *message)
{
    struct host *to = &world.hosts[link->nid.address[3] - 1];
    uint32_t length = message->header.payload_length;

    if (!to->tcp) {
        lnd_peer_report_failure(link);
        lnet_message_undelivered(message, -EHOSTUNREACH);
        return;
    }
    struct parcel *parcel = malloc(sizeof *parcel + length);

    CHECK(parcel, "out of memory");
    *parcel = (struct parcel){to, link->queue->ni->nid, message->header};
    if (length)
        lnet_buffer_read(&message->buffer, parcel->payload);
    sim_after(fabric_draw_latency(), arrive, parcel);
    lnet_message_sent(message, 0);
}

static void open_peer(struct lnd_peer *link)
{
    (void)link;
}

static bool housekeep(struct lnd_peer *link)
{
    (void)link;
    return false;
}

static void stop(struct lnet_ni *ni)
{
    (void)ni; /* it keeps no message */
}

static void destroy(struct lnet_ni *ni)
{
    lnet_ni_queue_destroy(ni->queues[0]);
    free(CONTAINER_OF(ni, struct stand_in, ni));
}

static const struct lnet_lnd lnd = {
    .peer_size = sizeof(struct lnd_peer),
    .open_peer = open_peer,
    .send = send_message,
    .housekeep = housekeep,
    .stop = stop,
    .destroy = destroy,
};

struct lnet_ni *tcp_stand_in_open(struct host *host, const uint8_t address[4])
{
    const struct lnet_ni_options options = {.interface = "tcp", .tunables = host->plan.tunables};
    struct stand_in *tcp = calloc(1, sizeof *tcp);
    struct error error;

    CHECK(tcp, "out of memory");
    lnet_ni_init(&tcp->ni, host->node, &lnd, &options);
    tcp->ni.nid = nid_make(net_make(NET_TYPE_TCP, 0), address, 4);
    CHECK(lnet_ni_queue_init(&tcp->port, &tcp->ni, host->node->workers, &error) == 0 &&
              lnet_ni_add(&tcp->ni, &error) == 0,
          "%s", error.text);
    return &tcp->ni;
}
