/*
 * Back-pressure on small PUTs. The receiver must keep a copy of each IMMEDIATE that waits, and the
 * kernel's protocol has no credits. So a sender spends one window of bytes while it asks for the
 * next. The receiver grants that with a PUTR_DONE, once it keeps few copies from that peer.
 *
 * Only a responder that offers windows in its CONN_REQ_ACK is asked, so a kernel never is.
 */
#include "lnd/efa/transfer.h"

#include <errno.h>

/* A window is granted while the peer's kept copies take less than this. */
#define KEPT_BYTES_LOW (EFA_WINDOW / 4)

/* A request is refused after this long, which is before its sender takes the answer for lost. */
#define HOLD_TIME (500 * MILLISECOND)

/* The sender */

void efa_window_ask(struct efa_peer *peer)
{
    struct efa_transfer *request;

    if (peer->initiator.state != EFA_ACTIVE ||
        efa_transfer_find(efa_queue_of(peer), peer->window.request_id) ||
        !(request = efa_transfer_create(peer, &peer->initiator, NULL)))
        return;
    peer->window.request_id = request->id;
    request->done_type = EFA_PUTR_DONE;
    efa_transfer_submit(request, EFA_SEND_PUT_REQUEST);
}

struct lnet_header efa_window_header(const struct efa_peer *peer)
{
    return (struct lnet_header){
        .destination = peer->lnet.nid,
        .source = peer->lnet.queue->ni->nid,
        .destination_pid = LNET_PID,
        .source_pid = LNET_PID,
        .type = LNET_PUT,
        .handle = LNET_NO_HANDLE,
        .put.portal = EFA_WINDOW_PORTAL,
    };
}

COLD void efa_window_exhausted(struct efa_transfer *put)
{
    struct efa_peer *peer = put->peer;
    struct efa_window *window = &peer->window;

    /* A stopped queue has no sweep, so nothing would end a PUT that it held. */
    if (window->is_offered && window->awaits_grant && efa_queue_of(peer)->channel.qp) {
        window->left = -1;
        put->step = EFA_SEND_IMMEDIATE;
        efa_transfer_enter(put, LNET_PHASE_QUEUED);
        list_join(&put->queue_node, &window->held);
        return;
    }
    window->left = EFA_WINDOW;
    window->awaits_grant = window->is_offered;
    efa_window_spend(peer, put->message);
    efa_transfer_submit(put, EFA_SEND_IMMEDIATE);
    if (window->awaits_grant)
        efa_window_ask(peer);
}

void efa_window_answered(struct efa_peer *peer, int status)
{
    struct cds_list_head held;
    struct cds_list_head *node;

    if (status == -ENOMEM)
        return; /* the sweep asks again for the PUTs that are held */
    peer->window.awaits_grant = false;
    list_take_all(&peer->window.held, &held);
    while ((node = list_pop(&held))) {
        struct efa_transfer *put = CONTAINER_OF(node, struct efa_transfer, queue_node);

        if (efa_window_spend(peer, put->message))
            efa_transfer_submit(put, EFA_SEND_IMMEDIATE);
        else
            efa_window_exhausted(put);
    }
}

void efa_window_set_offered(struct efa_peer *peer, bool is_offered)
{
    peer->window.is_offered = is_offered;
    if (!is_offered)
        efa_window_answered(peer, 0);
}

/* The receiver */

void efa_window_check(struct efa_peer *peer)
{
    struct efa_transfer *request = efa_transfer_find(efa_queue_of(peer), peer->window.waiting_id);

    if (!request || request->step != EFA_AWAIT_ROOM)
        return;
    if (peer->kept_bytes < KEPT_BYTES_LOW)
        efa_transfer_answer(request, 0, 0);
    else if (efa_now(peer) - request->posted_at >= HOLD_TIME)
        efa_transfer_answer(request, -ENOMEM, 0);
}

void efa_window_take_request(struct efa_transfer *request)
{
    struct efa_peer *peer = request->peer;
    struct efa_transfer *earlier = efa_transfer_find(efa_queue_of(peer), peer->window.waiting_id);

    if (earlier && earlier->step == EFA_AWAIT_ROOM)
        efa_transfer_answer(earlier, -ENOMEM, 0);
    request->step = EFA_AWAIT_ROOM;
    request->posted_at = efa_now(peer);
    peer->window.waiting_id = request->id;
    efa_window_check(peer);
}
