/* A worker's data QP, and the sharing of its send queue among peers. */
#include "efa/internal.h"

#include "base/cache.h"

#include <errno.h>
#include <stdlib.h>

#define SEND_DEPTH 1024U
#define RECEIVE_DEPTH 1024U

/* A few quick retries by the device, then ours, which hold no send slot while they wait. */
#define RNR_RETRY 3
#define PAUSE_MIN (100 * MICROSECOND)
#define PAUSE_MAX (100 * MILLISECOND)

static bool has_work(struct efa_peer *peer)
{
    if (cds_list_empty(&peer->answers) &&
        (cds_list_empty(&peer->requests) || !efa_peer_can_request(peer)))
        return false;
    if (!peer->handle)
        efa_peer_want_handle(peer);
    return peer->handle != NULL;
}

APART void efa_port_schedule(struct efa_peer *peer)
{
    struct efa_port *port = efa_port_of(peer);

    if (!list_is_member(&peer->port_node) && has_work(peer))
        list_join(&peer->port_node, &port->ready);
    if (!cds_list_empty(&port->ready))
        worker_flush_soon(port->lnet.worker, &port->flush);
}

/* One step of each ready peer in turn, and one doorbell for them all. */
static void post_ready(struct flush *flush)
{
    struct efa_port *port = CONTAINER_OF(flush, struct efa_port, flush);

    while (!cds_list_empty(&port->ready) && verbs_queue_room(port->channel.queue)) {
        struct efa_peer *peer = CONTAINER_OF(list_pop(&port->ready), struct efa_peer, port_node);

        /* One that has its share comes back with its next completion. */
        if (!efa_peer_may_post(peer) || !has_work(peer))
            continue;
        struct cds_list_head *queue =
            cds_list_empty(&peer->answers) ? &peer->requests : &peer->answers;

        efa_post(CONTAINER_OF(list_pop(queue), struct efa_transfer, queue_node));
        list_join(&peer->port_node, &port->ready);
    }
    efa_channel_flush(&port->channel);
}

void efa_port_pause(struct efa_peer *peer)
{
    struct efa_port *port = efa_port_of(peer);

    if (peer->paused_until)
        return;
    if (peer->pause == 0)
        peer->busy_since = efa_now(peer);
    else if (efa_now(peer) - peer->busy_since >= LNET_STALL_TIME)
        lnet_link_suffer(&peer->lnet);
    peer->pause = MIN(MAX(2 * peer->pause, PAUSE_MIN), PAUSE_MAX);
    peer->paused_until = efa_now(peer) + peer->pause;
    list_leave(&peer->port_node);
    list_join(&peer->port_node, &port->paused);
    worker_timer_before(port->lnet.worker, &port->unpause, peer->paused_until);
}

static void unpause(struct timer *timer)
{
    struct efa_port *port = CONTAINER_OF(timer, struct efa_port, unpause);
    struct efa_peer *peer;
    struct efa_peer *next;

    cds_list_for_each_entry_safe(peer, next, &port->paused, port_node) {
        if (peer->paused_until > efa_now(peer)) {
            worker_timer_before(port->lnet.worker, timer, peer->paused_until);
            continue;
        }
        peer->paused_until = 0;
        list_leave(&peer->port_node);
        efa_port_schedule(peer);
    }
}

FLAT static void complete(struct efa_channel *channel, struct verbs_completion *completions,
                          size_t count)
{
    struct efa_port *port = CONTAINER_OF(channel, struct efa_port, channel);

    for (struct verbs_completion *next = completions; next != completions + count; next++) {
        if (!next->is_receive)
            efa_take_completion(port, next);
        else if (efa_channel_has_frame(channel, next))
            efa_take_frame(port, next->frame, next->length);
    }
}

int efa_port_create(struct lnet_ni *ni, struct lnet_worker *owner, struct error *error)
{
    struct efa_port *port = cache_lines_alloc(sizeof *port);

    if (!port)
        return FAIL(error, -ENOMEM, "out of memory for a queue pair");
    CDS_INIT_LIST_HEAD(&port->transfers);
    CDS_INIT_LIST_HEAD(&port->ready);
    CDS_INIT_LIST_HEAD(&port->paused);
    CDS_INIT_LIST_HEAD(&port->holders);
    port->flush.run = post_ready;
    port->sweep.run = efa_transfers_sweep;
    port->unpause.run = unpause;
    port->channel.ni = ni;
    port->channel.worker = &owner->loop;
    port->channel.complete = complete;
    /* Random, so that a successor with this QP's number refuses what is meant for it. The highest
     * bit would take a privilege. */
    port->qp.qkey = (uint32_t)random_next(&ni->node->control->random) >> 1;

    int status = lnet_port_init(&port->lnet, ni, owner, error);
    const struct verbs_queue_options options = {
        .send_depth = SEND_DEPTH,
        .receive_depth = RECEIVE_DEPTH,
        .frame_size = efa_frame_size(efa_ni_of(port)),
        .qkey = port->qp.qkey,
        .rnr_retry = RNR_RETRY,
    };

    if (status == 0 &&
        pool_init(&port->transfer_pool, sizeof(struct efa_transfer), EFA_TRANSFERS_MAX))
        status =
            FAIL(error, -ENOMEM, "cannot reserve address space for transfers; raise 'ulimit -v'");
    if (status == 0)
        status = efa_channel_open(&port->channel, efa_ni_of(port)->device, &options, error);
    if (status == 0)
        port->qp.number = verbs_queue_number(port->channel.queue);
    return status;
}

void efa_port_stop(struct efa_port *port)
{
    efa_channel_close(&port->channel);
    efa_transfers_abort(port);
    worker_flush_cancel(&port->flush);
    worker_timer_cancel(&port->unpause);
    worker_timer_cancel(&port->sweep);
    while (list_pop(&port->ready) || list_pop(&port->paused) || list_pop(&port->holders))
        continue;
}

void efa_port_destroy(struct efa_port *port)
{
    efa_channel_close(&port->channel);
    worker_timer_cancel(&port->sweep);
    pool_destroy(&port->transfer_pool);
    lnet_port_destroy(&port->lnet);
    free(port);
}
