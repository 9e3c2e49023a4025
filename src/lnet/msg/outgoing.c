/* A request or a response on its link's worker, until it has left or has failed. */
#include "lnet/diag/fault.h"
#include "lnet/msg/internal.h"

#include <errno.h>

static void dispatch(struct lnd_peer *lnd_peer, struct lnet_message *message)
{
    if (!lnet_ni_is_up(lnd_peer->queue->ni))
        lnet_message_undelivered(message, -ENETDOWN);
    else
        lnet_credit_send(lnd_peer, message);
}

static void delay_ended(struct lnet_message *message, int status)
{
    if (status)
        lnet_message_undelivered(message, status);
    else
        dispatch(message->lnd_peer, message);
}

/* Returns whether a fault rule has taken the message. */
COLD static bool meets_fault(struct lnd_peer *lnd_peer, struct lnet_message *message)
{
    const struct lnet_fault *fault =
        lnet_fault_at_message(lnd_peer, &message->header, LNET_FAULT_ERROR);

    if (!fault)
        return lnet_delay(message, delay_ended);
    lnd_peer_report_failure(lnd_peer);
    lnet_message_undelivered(message, fault->spec.status);
    return true;
}

void lnd_peer_send(struct lnd_peer *lnd_peer, struct lnet_message *message)
{
    struct lnet_worker *worker = lnd_peer->queue->owner;

    message->lnd_peer = lnd_peer;
    lnd_peer->held++;
    lnd_peer->requests += message->operation != NULL;
    if (!worker->has_faults || !lnet_ni_is_up(lnd_peer->queue->ni) ||
        !meets_fault(lnd_peer, message))
        dispatch(lnd_peer, message);
}

/* Parts the message from its link, and returns the worker that now holds it. */
static struct lnet_worker *release(struct lnet_message *message)
{
    struct lnd_peer *lnd_peer = message->lnd_peer;
    struct lnet_ni_queue *queue = lnd_peer->queue;

    lnet_message_enter(queue->owner, message, LNET_NO_PHASE);
    lnd_peer->held--;
    lnd_peer->requests -= message->operation != NULL;
    message->node.next = NULL;
    lnet_credit_return(lnd_peer, message);
    return queue->owner;
}

void lnet_message_sent(struct lnet_message *message, int status)
{
    struct lnet_traffic *traffic = &message->lnd_peer->traffic;
    struct lnet_worker *holder = release(message);

    if (status == 0) {
        traffic->sent[message->header.type]++;
        traffic->sent_bytes += message->header.payload_length;
    } else {
        lnet_count_failure(traffic->counters, status);
    }
    if (message->operation) {
        if (status == 0 && message->header.type == LNET_PUT)
            lnet_traffic_note_trip(traffic, LNET_TRIP_PUT_EGRESS, message->operation->started_at,
                                   holder->loop.now);
        lnet_operation_request_ended(holder, message, status);
        return;
    }
    if (status)
        lnet_count_failure(holder->counters, status);
    if (message->request)
        lnet_me_finalize(message->request, status);
    lnet_message_free(holder, message);
}

COLD void lnet_message_undelivered(struct lnet_message *message, int status)
{
    if (!message->operation) {
        lnet_message_sent(message, status);
        return;
    }
    if (status)
        lnet_count_failure(message->lnd_peer->traffic.counters, status);
    lnet_send_request_again(release(message), message, status);
}

void lnet_message_fetched(struct lnet_message *message, uint32_t length)
{
    struct lnd_peer *lnd_peer = message->lnd_peer;

    lnd_peer->traffic.received[LNET_REPLY]++;
    lnd_peer->traffic.received_bytes += length;
    lnet_traffic_note_trip(&lnd_peer->traffic, LNET_TRIP_GET_REPLY, message->operation->started_at,
                           lnd_peer->queue->worker->now);
    message->buffer.length = length;
    message->initiator = *lnd_peer_primary(lnd_peer);
    message->operation->fetched = true;
    lnet_message_sent(message, 0);
}
