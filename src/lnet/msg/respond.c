/* The end of a PUT or a GET that has matched an ME: its ACK or its REPLY, and its event. */
#include "lnet/match/match.h"
#include "lnet/msg/receive.h"
#include "lnet/msg/send.h"

#include <errno.h>

static void ack_ended(struct lnet_worker *holder, struct lnet_message *ack, int status)
{
    (void)status;
    lnet_send_release(holder, ack);
    lnet_message_free(holder, ack);
}

static void reply_ended(struct lnet_worker *holder, struct lnet_message *reply, int status)
{
    lnet_me_finalize(holder, reply->get, status);
    ack_ended(holder, reply, status);
}

static struct lnet_message *make_response(const struct lnet_message *request, enum lnet_type type)
{
    struct lnet_message *response = lnet_message_create(request->pool_owner);

    if (!response) {
        request->pool_owner->counters[LNET_RESPONSE_DROPPED]++;
        return NULL;
    }
    struct lnet_header *header = &response->header;
    bool is_ping = request->me->spec.portal == PING_PORTAL;

    lnet_message_init_outgoing(response, LNET_ROLE_RESPONSE,
                               is_ping ? LNET_CREDIT_EXEMPT : LNET_CREDIT_RESPONSE,
                               type == LNET_ACK ? ack_ended : reply_ended);
    header->payload_length = 0;
    header->match_bits = 0;
    header->destination = request->header.source;
    header->source = request->header.destination;
    header->destination_pid = request->header.source_pid;
    header->source_pid = LNET_PID;
    header->type = type;
    header->handle = request->header.handle;
    return response;
}

/* A response goes back the way that its request came. */
NOINLINE FLATTEN static void acknowledge(const struct lnet_message *put)
{
    struct lnet_message *ack = make_response(put, LNET_ACK);

    if (ack) {
        ack->header.match_bits = put->header.match_bits;
        ack->header.ack.length = put->buffer.length;
        lnet_send_to_peer(put->lnd_peer, ack);
    }
}

FLATTEN void lnet_put_received(struct lnet_worker *holder, struct lnet_message *put, int status)
{
    lnet_receive_end(put, status);
    if (status == 0 && !lnet_handle_is_none(&put->header.handle) && !put->me->spec.ack_disable)
        acknowledge(put);
    lnet_me_finalize(holder, put, status);
}

static void send_reply(struct lnet_worker *holder, struct lnet_message *get)
{
    struct lnet_message *response = make_response(get, LNET_REPLY);

    if (!response) {
        lnet_me_finalize(holder, get, -ENOMEM);
        return;
    }
    get->buffer.length = get->reply_length;
    response->header.payload_length = get->buffer.length;
    response->buffer = get->buffer;
    response->unlinked = get->unlinked;
    response->get = get;
    lnet_send_to_peer(get->lnd_peer, response);
}

FLATTEN void lnet_get_received(struct lnet_worker *holder, struct lnet_message *get, int status)
{
    lnet_receive_end(get, status);
    if (status == 0 && get->arrival != LNET_DIRECT_GET) {
        send_reply(holder, get);
        return;
    }
    if (status == 0) {
        get->lnd_peer->traffic.sent[LNET_REPLY]++;
        get->lnd_peer->traffic.sent_bytes += get->buffer.length;
    }
    lnet_me_finalize(holder, get, status);
}
