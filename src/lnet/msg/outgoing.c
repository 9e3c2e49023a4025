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

COLD static void dispatch_with_faults(struct lnd_peer *lnd_peer, struct lnet_message *message)
{
    bool is_up = lnet_ni_is_up(lnd_peer->queue->ni);
    const struct lnet_fault *fault =
        is_up ? lnet_fault_at_message(lnd_peer, &message->header, LNET_FAULT_ERROR) : NULL;

    if (fault) {
        lnd_peer_report_failure(lnd_peer);
        lnet_message_undelivered(message, fault->spec.status);
    } else if (!is_up || !lnet_delay(message, delay_ended)) {
        dispatch(lnd_peer, message);
    }
}

void lnet_send_to_peer(struct lnd_peer *lnd_peer, struct lnet_message *message)
{
    message->lnd_peer = lnd_peer;
    lnd_peer->message_refs[message->role]++;
    if (lnd_peer->queue->owner->has_faults)
        dispatch_with_faults(lnd_peer, message);
    else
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

void lnet_message_keep_path(struct lnet_message *message)
{
    if (message->queue)
        return;
    message->queue = message->lnd_peer->queue;
    message->hop = message->lnd_peer->nid;
    lnet_ni_get(message->queue->ni, message->queue->owner);
}

COLD void lnet_message_undelivered(struct lnet_message *message, int status)
{
    struct lnd_peer *lnd_peer = message->lnd_peer;

    if (status)
        lnet_count_failure(lnd_peer->traffic.counters, status);
    lnet_message_keep_path(message);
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
