/* 0@lo: a transport that copies. It also carries messages to our own TCP NIDs. */
#include "lnet/diag/trace.h"
#include "lnet/msg/internal.h"

#include <errno.h>
#include <stdlib.h>

struct loopback {
    struct lnet_ni ni;
    struct lnet_ni_queue queue;
    struct cds_list_head pending;
    struct flush delivery; /* puts off the receive, so that a response does not nest in its send */
};

static void deliver(struct flush *flush)
{
    struct loopback *loopback = CONTAINER_OF(flush, struct loopback, delivery);
    struct cds_list_head *node;

    while ((node = list_pop(&loopback->pending))) {
        struct lnet_message *message = lnet_list_message(node);

        lnet_trace_header(message->lnd_peer, LNET_OUTGOING, &message->header);
        lnet_receive(message->lnd_peer, &message->header, message->buffer.data);
        lnet_message_sent(message, 0);
    }
}

static void loopback_send(struct lnd_peer *lnd_peer, struct lnet_message *message)
{
    struct loopback *loopback = CONTAINER_OF(lnd_peer->queue, struct loopback, queue);

    cds_list_add_tail(&message->node, &loopback->pending);
    worker_flush_soon(lnd_peer->queue->worker, &loopback->delivery);
}

static void loopback_open_peer(struct lnd_peer *lnd_peer)
{
    (void)lnd_peer;
}

static bool loopback_tend(struct lnd_peer *lnd_peer)
{
    return lnet_node_find_ni(lnd_peer->queue->ni->node, &lnd_peer->nid) != NULL;
}

static void loopback_stop(struct lnet_ni *ni)
{
    (void)ni; /* no message stays here beyond a turn */
}

static void loopback_destroy(struct lnet_ni *ni)
{
    struct loopback *loopback = CONTAINER_OF(ni, struct loopback, ni);

    lnet_ni_queue_destroy(&loopback->queue);
    free(loopback);
}

static const struct lnet_lnd lo_lnd = {
    .peer_size = sizeof(struct lnd_peer),
    .open_peer = loopback_open_peer,
    .send = loopback_send,
    .housekeep = loopback_tend,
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
    lnet_ni_init(&loopback->ni, node, &lo_lnd, &options);
    loopback->ni.nid = nid_loopback;
    CDS_INIT_LIST_HEAD(&loopback->pending);
    loopback->delivery.run = deliver;

    int status = lnet_ni_queue_init(&loopback->queue, &loopback->ni, &node->workers[0], error);
    if (status == 0)
        status = lnet_ni_add(&loopback->ni, error);
    if (status)
        loopback_destroy(&loopback->ni);
    return status;
}
