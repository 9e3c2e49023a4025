/* 0@lo: an LND that copies. It also carries messages to our own NIDs where no device is needed. */
#include "lnd/lo/lo.h"

#include "lnet/diag/trace.h"

#include <errno.h>
#include <stdlib.h>

struct lo_ni {
    struct lnet_ni ni;
    struct lnet_ni_queue queue;
    struct cds_list_head pending;
    struct cds_list_head waiting; /* messages whose receiver has no buffer yet */
    struct flush delivery; /* puts off the receive, so that a response does not nest in its send */
    struct timer sweep;
};

static struct lo_ni *lo_ni_of(const struct lnd_peer *lnd_peer)
{
    return CONTAINER_OF(lnd_peer->queue, struct lo_ni, queue);
}

static void lo_resume(struct lnet_message *incoming, int status)
{
    struct lnet_message *outgoing = incoming->lnd_private;

    list_leave(&outgoing->node);
    if (status == 0)
        lnet_buffer_copy(&incoming->buffer, &outgoing->buffer);
    lnet_message_received(incoming, status);
    lnet_message_sent(outgoing, status);
}

static void deliver(struct flush *flush)
{
    struct lo_ni *lo = CONTAINER_OF(flush, struct lo_ni, delivery);
    struct cds_list_head *node;

    while ((node = list_pop(&lo->pending))) {
        struct lnet_message *outgoing = lnet_list_message(node);
        struct lnet_message *incoming;

        lnet_trace_header(outgoing->lnd_peer, LNET_OUTGOING, &outgoing->header);
        if (lnet_accept(outgoing->lnd_peer, &outgoing->header, LNET_PAYLOAD_FOLLOWS, &incoming)) {
            lnet_message_sent(outgoing, 0); /* as over a network, the sender does not learn of it */
            continue;
        }
        incoming->lnd_private = outgoing;
        outgoing->lnd_private = incoming;
        if (incoming->waiting) {
            list_join(node, &lo->waiting);
            worker_timer_ensure(lo->queue.worker, &lo->sweep, LNET_SWEEP_INTERVAL);
        } else {
            lo_resume(incoming, 0);
        }
    }
}

static void sweep(struct timer *timer)
{
    struct lo_ni *lo = CONTAINER_OF(timer, struct lo_ni, sweep);
    struct lnet_message *outgoing;
    struct lnet_message *next;

    cds_list_for_each_entry_safe(outgoing, next, &lo->waiting, node) {
        int status = lnet_message_overdue(outgoing, lo->queue.owner, false);

        if (status) {
            list_leave(&outgoing->node);
            lnet_message_received(outgoing->lnd_private, status);
            lnet_message_sent(outgoing, status);
        }
    }
    if (!cds_list_empty(&lo->waiting))
        worker_timer_ensure(lo->queue.worker, timer, LNET_SWEEP_INTERVAL);
}

static void lo_send(struct lnd_peer *lnd_peer, struct lnet_message *message)
{
    cds_list_add_tail(&message->node, &lo_ni_of(lnd_peer)->pending);
    worker_flush_soon(lnd_peer->queue->worker, &lo_ni_of(lnd_peer)->delivery);
}

static bool lo_housekeep(struct lnd_peer *lnd_peer)
{
    return lnet_node_find_ni(lnd_peer->queue->ni->node, &lnd_peer->nid) != NULL;
}

static void lo_destroy(struct lnet_ni *ni)
{
    struct lo_ni *lo = CONTAINER_OF(ni, struct lo_ni, ni);

    worker_timer_cancel(&lo->sweep);
    lnet_ni_queue_destroy(&lo->queue);
    free(lo);
}

static int lo_open(struct lnet_node *node, const struct lnet_ni_options *options,
                   struct lnet_ni **ni, struct error *error)
{
    struct lo_ni *lo = calloc(1, sizeof *lo);

    if (!lo)
        return FAIL(error, -ENOMEM, "out of memory for 0@lo");
    lnet_ni_init(&lo->ni, node, &lo_lnd, options);
    lo->ni.nid = nid_loopback;
    CDS_INIT_LIST_HEAD(&lo->pending);
    CDS_INIT_LIST_HEAD(&lo->waiting);
    lo->delivery.run = deliver;
    lo->sweep.run = sweep;

    int status = lnet_ni_queue_init(&lo->queue, &lo->ni, &node->workers[0], error);
    if (status == 0)
        status = lnet_ni_add(&lo->ni, error);
    if (status)
        lo_destroy(&lo->ni);
    else
        *ni = &lo->ni;
    return status;
}

const struct lnet_lnd lo_lnd = {
    .net_type = NET_TYPE_LO,
    .title = "loopback",
    .open = lo_open,
    .peer_size = sizeof(struct lnd_peer),
    .send = lo_send,
    .resume = lo_resume,
    .housekeep = lo_housekeep,
    .destroy = lo_destroy,
};
