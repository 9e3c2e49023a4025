/* A request or a response on its link's worker, until it has left or has failed. */
#include "lnet/fault.h"
#include "lnet/internal.h"

#include <errno.h>

static void dispatch(struct lnet_link *link, struct lnet_message *message)
{
    if (!lnet_ni_is_up(link->port->ni))
        lnet_message_undelivered(message, -ENETDOWN);
    else
        lnet_credit_send(link, message);
}

static void delay_ended(struct lnet_message *message, int status)
{
    if (status)
        lnet_message_undelivered(message, status);
    else
        dispatch(message->link, message);
}

/* Returns whether a fault rule has taken the message. */
COLD static bool meets_fault(struct lnet_link *link, struct lnet_message *message)
{
    const struct lnet_fault *fault =
        lnet_fault_at_message(link, &message->header, LNET_FAULT_ERROR);

    if (!fault)
        return lnet_delay(message, delay_ended);
    lnet_link_suffer(link);
    lnet_message_undelivered(message, fault->spec.status);
    return true;
}

void lnet_link_send(struct lnet_link *link, struct lnet_message *message)
{
    struct lnet_worker *worker = link->port->owner;

    message->link = link;
    link->held++;
    link->requests += message->operation != NULL;
    if (!worker->has_faults || !lnet_ni_is_up(link->port->ni) || !meets_fault(link, message))
        dispatch(link, message);
}

/* Parts the message from its link, and returns the worker that now holds it. */
static struct lnet_worker *release(struct lnet_message *message)
{
    struct lnet_link *link = message->link;
    struct lnet_port *port = link->port;

    lnet_message_enter(port->owner, message, LNET_NO_PHASE);
    link->held--;
    link->requests -= message->operation != NULL;
    message->node.next = NULL;
    lnet_credit_return(link, message);
    return port->owner;
}

void lnet_message_sent(struct lnet_message *message, int status)
{
    struct lnet_traffic *traffic = &message->link->traffic;
    struct lnet_worker *holder = release(message);

    if (status == 0) {
        traffic->sent[message->header.type]++;
        traffic->sent_bytes += message->header.payload_length;
    } else {
        lnet_count_failure(traffic->incidents, status);
    }
    if (message->operation) {
        if (status == 0 && message->header.type == LNET_PUT)
            lnet_traffic_note_trip(traffic, LNET_TRIP_PUT_EGRESS, message->operation->started_at,
                                   holder->loop.now);
        lnet_operation_request_ended(holder, message, status);
        return;
    }
    if (status)
        lnet_count_failure(holder->incidents, status);
    if (message->request)
        lnet_entry_conclude(message->request, status);
    lnet_message_free(holder, message);
}

COLD void lnet_message_undelivered(struct lnet_message *message, int status)
{
    if (!message->operation) {
        lnet_message_sent(message, status);
        return;
    }
    if (status)
        lnet_count_failure(message->link->traffic.incidents, status);
    lnet_send_request_again(release(message), message, status);
}

void lnet_message_fetched(struct lnet_message *message, uint32_t length)
{
    struct lnet_link *link = message->link;

    link->traffic.received[LNET_REPLY]++;
    link->traffic.received_bytes += length;
    lnet_traffic_note_trip(&link->traffic, LNET_TRIP_GET_REPLY, message->operation->started_at,
                           link->port->worker->now);
    message->buffer.length = length;
    message->initiator = *lnet_link_primary(link);
    message->operation->fetched = true;
    lnet_message_sent(message, 0);
}
