/* An outgoing message on the worker of its LND peer, until it has left or has failed. */
#include "lnet/diag/delay.h"
#include "lnet/diag/fault.h"
#include "lnet/msg/send.h"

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

void lnet_send_to_peer(struct lnd_peer *lnd_peer, struct lnet_message *message)
{
    struct lnet_worker *worker = lnd_peer->queue->owner;

    message->lnd_peer = lnd_peer;
    lnd_peer->message_refs[message->role]++;
    if (!worker->has_faults || !lnet_ni_is_up(lnd_peer->queue->ni) ||
        !meets_fault(lnd_peer, message))
        dispatch(lnd_peer, message);
}

/* Parts the message from its LND peer, and returns the worker that now holds it. */
static struct lnet_worker *release(struct lnet_message *message)
{
    struct lnd_peer *lnd_peer = message->lnd_peer;
    struct lnet_ni_queue *queue = lnd_peer->queue;

    lnet_message_enter(queue->owner, message, LNET_NO_PHASE);
    lnd_peer->message_refs[message->role]--;
    lnet_credit_return(message);
    return queue->owner;
}

void lnet_message_sent(struct lnet_message *message, int status)
{
    struct lnet_traffic *traffic = &message->lnd_peer->traffic;
    message->losses_when_sent = message->lnd_peer->queue->losses;
    struct lnet_worker *holder = release(message);

    if (status == 0) {
        traffic->sent[message->header.type]++;
        traffic->sent_bytes += message->header.payload_length;
    } else {
        lnet_count_failure(traffic->counters, status);
    }
    if (status == 0 && message->role == LNET_ROLE_REQUEST && message->header.type == LNET_PUT)
        lnet_traffic_note_trip(traffic, LNET_TRIP_PUT_EGRESS, message->started_at,
                               holder->loop.now);
    else if (status == 0 && message->role == LNET_ROLE_FORWARDED)
        lnet_traffic_note_trip(traffic, LNET_TRIP_FORWARD, message->started_at, holder->loop.now);
    lnet_send_end(holder, message, status);
}

COLD void lnet_message_undelivered(struct lnet_message *message, int status)
{
    struct lnd_peer *lnd_peer = message->lnd_peer;

    if (status)
        lnet_count_failure(lnd_peer->traffic.counters, status);
    if (!message->queue) { /* its path was not selected, and only its LND peer has kept the NI */
        message->queue = lnd_peer->queue;
        message->hop = lnd_peer->nid;
        lnet_ni_get(message->queue->ni, message->queue->owner);
    }
    lnet_resend(release(message), message, status);
}

void lnet_message_fetched(struct lnet_message *message, uint32_t length)
{
    struct lnd_peer *lnd_peer = message->lnd_peer;

    assert(message->role == LNET_ROLE_REQUEST && length <= message->buffer.length);
    lnd_peer->traffic.received[LNET_REPLY]++;
    lnd_peer->traffic.received_bytes += length;
    lnet_traffic_note_trip(&lnd_peer->traffic, LNET_TRIP_GET_REPLY, message->started_at,
                           lnd_peer->queue->worker->now);
    message->buffer.length = length;
    message->initiator = *lnd_peer_primary(lnd_peer);
    message->fetched = true;
    lnet_message_sent(message, 0);
}
