/* 0@lo: a transport that copies. It also carries messages to our own TCP NIDs. */
#include "lnet/internal.h"
#include "lnet/tap.h"

#include <errno.h>
#include <stdlib.h>

struct loopback {
    struct lnet_ni ni;
    struct lnet_port port;
    struct cds_list_head queue;
    struct flush delivery; /* puts off the receive, so that a response does not nest in its send */
};

static void deliver(struct flush *flush)
{
    struct loopback *loopback = CONTAINER_OF(flush, struct loopback, delivery);
    struct cds_list_head *node;

    while ((node = list_pop(&loopback->queue))) {
        struct lnet_message *message = lnet_list_message(node);

        lnet_tap_header(message->link, LNET_OUTGOING, &message->header);
        lnet_receive(message->link, &message->header, message->buffer.data);
        lnet_message_sent(message, 0);
    }
}

static void loopback_send(struct lnet_link *link, struct lnet_message *message)
{
    struct loopback *loopback = CONTAINER_OF(link->port, struct loopback, port);

    cds_list_add_tail(&message->node, &loopback->queue);
    worker_flush_soon(link->port->worker, &loopback->delivery);
}

static void loopback_open_link(struct lnet_link *link)
{
    (void)link;
}

static bool loopback_tend(struct lnet_link *link)
{
    return lnet_node_find_ni(link->port->ni->node, &link->peer) != NULL;
}

static void loopback_stop(struct lnet_ni *ni)
{
    (void)ni; /* no message stays here beyond a turn */
}

static void loopback_destroy(struct lnet_ni *ni)
{
    struct loopback *loopback = CONTAINER_OF(ni, struct loopback, ni);

    lnet_port_destroy(&loopback->port);
    free(loopback);
}

static const struct lnet_transport loopback_transport = {
    .link_size = sizeof(struct lnet_link),
    .open_link = loopback_open_link,
    .send = loopback_send,
    .tend = loopback_tend,
    .stop = loopback_stop,
    .destroy = loopback_destroy,
};

int lnet_loopback_open(struct lnet_node *node, struct error *error)
{
    const struct lnet_ni_options options = {
        .interface = "",
        .tunables = {.peer_credits = UINT32_MAX, .credits = UINT32_MAX},
    };
    struct loopback *loopback = calloc(1, sizeof *loopback);

    if (!loopback)
        return FAIL(error, -ENOMEM, "out of memory for 0@lo");
    lnet_ni_init(&loopback->ni, node, &loopback_transport, &options);
    loopback->ni.nid = nid_loopback;
    CDS_INIT_LIST_HEAD(&loopback->queue);
    loopback->delivery.run = deliver;

    int status = lnet_port_init(&loopback->port, &loopback->ni, &node->workers[0], error);
    if (status == 0)
        status = lnet_ni_add(&loopback->ni, error);
    if (status)
        loopback_destroy(&loopback->ni);
    return status;
}
