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

static struct lnet_message *create_response(struct lnet_worker *worker)
{
    struct lnet_message *response = lnet_message_create(worker);

    if (!response)
        worker->counters[LNET_RESPONSE_DROPPED]++;
    return response;
}

/* Turns a message that has a request's header into the response to that request. */
static void make_response(struct lnet_message *message, enum lnet_type type, bool is_exempt)
{
    struct lnet_header *header = &message->header;
    struct nid requester = header->source;

    lnet_message_init_outgoing(message, LNET_ROLE_RESPONSE,
                               is_exempt ? LNET_CREDIT_EXEMPT : LNET_CREDIT_RESPONSE);
    message->finalize = type == LNET_ACK ? ack_ended : reply_ended;
    header->source = header->destination;
    header->destination = requester;
    header->destination_pid = header->source_pid;
    header->source_pid = LNET_PID;
    header->type = type;
}

/* The ACK goes back the way that its PUT came, and takes over the PUT's reference to the NI. */
NOINLINE FLATTEN void lnet_put_acknowledge(struct lnet_worker *home, struct lnet_message *put)
{
    struct lnet_ni_queue *queue = put->queue;

    make_response(put, LNET_ACK, put->header.put.portal == PING_PORTAL);
    put->header.payload_length = 0;
    put->header.ack.length = put->buffer.length;
    put->buffer.length = 0;
    put->deadline = lnet_transfer_deadline(home);
    put->unlinked = NULL;
    put->queue = queue;
    lnet_send_on_queue(home, put);
}

bool lnet_event_defer_ack(const struct lnet_event *event, struct lnet_ack *ack)
{
    struct lnet_message *put = event->unacknowledged;

    if (!put)
        return false;
    *ack = (struct lnet_ack){
        .initiator = put->header.source,
        .target = put->header.destination,
        .sender = put->hop,
        .initiator_pid = put->header.source_pid,
        .length = put->buffer.length,
        .handle = put->header.handle,
        .match_bits = put->header.match_bits,
    };
    lnet_ni_put(put->queue->ni, put->me->client->home);
    put->queue = NULL;
    return true;
}

void lnet_send_deferred_ack(struct lnet_worker *home, const struct lnet_ack *ack)
{
    struct lnet_ni *ni = lnet_node_find_ni(home->node, &ack->target);
    struct lnet_message *put = ni ? create_response(home) : NULL;

    if (!put)
        return;
    put->header = (struct lnet_header){
        .destination = ack->target,
        .source = ack->initiator,
        .source_pid = ack->initiator_pid,
        .handle = ack->handle,
        .match_bits = ack->match_bits,
        .put.portal = LNET_PORTALS,
    };
    put->buffer.length = ack->length;
    put->hop = ack->sender;
    if (lnet_node_find_ni(home->node, &ack->sender))
        ni = home->node->nis[0];
    put->queue = lnet_ni_queue_for(ni, &ack->sender);
    lnet_ni_get(ni, home);
    lnet_put_acknowledge(home, put);
}

COLD void lnet_send_portal_notice(struct lnd_peer *lnd_peer, const struct lnet_header *put,
                                  bool is_full)
{
    struct lnet_message *notice = create_response(lnd_peer->queue->owner);

    if (!notice)
        return;
    notice->header = *put;
    make_response(notice, LNET_ACK, true);
    notice->header.payload_length = 0;
    notice->header.handle = LNET_NOTICE_HANDLE;
    notice->header.match_bits = put->put.portal;
    notice->header.ack.length = is_full;
    lnet_send_to_peer(lnd_peer, notice);
}

FLATTEN void lnet_put_received(struct lnet_worker *holder, struct lnet_message *put, int status)
{
    lnet_receive_end(put, status);
    put->queue = NULL;
    if (status == 0 && !lnet_handle_is_none(&put->header.handle) && !put->me->spec.ack_disable) {
        put->queue = put->lnd_peer->queue;
        lnet_ni_get(put->queue->ni, holder);
    }
    lnet_me_finalize(holder, put, status);
}

static struct lnet_message *create_reply(struct lnet_worker *holder, struct lnet_message *get)
{
    struct lnet_message *reply = create_response(holder);

    if (!reply)
        return NULL;
    get->buffer.length = get->reply_length;
    reply->header = get->header;
    make_response(reply, LNET_REPLY, get->header.get.portal == PING_PORTAL);
    reply->header.payload_length = get->buffer.length;
    reply->buffer = get->buffer;
    reply->unlinked = get->unlinked;
    reply->get = get;
    return reply;
}

static bool is_route_query(const struct lnet_message *get)
{
    return get->header.get.portal == PING_PORTAL &&
           get->header.get.sink_length == PING_ROUTE_QUERY_SIZE &&
           !nid_same_net(&get->header.source, &get->header.destination);
}

static void send_reply(struct lnet_worker *holder, struct lnet_message *get)
{
    struct lnet_message *reply = create_reply(holder, get);

    if (!reply) {
        lnet_me_finalize(holder, get, -ENOMEM);
    } else if (is_route_query(get)) {
        reply->deadline = lnet_transfer_deadline(holder);
        lnet_resend(holder, reply, 0);
    } else {
        lnet_send_to_peer(get->lnd_peer, reply);
    }
}

void lnet_get_reply_late(struct lnet_worker *home, struct lnet_message *get, int status)
{
    struct lnet_message *reply = status ? NULL : create_reply(home, get);
    struct lnet_ni_queue *queue = get->queue;

    get->queue = NULL;
    if (!reply) {
        lnet_ni_put(queue->ni, home);
        lnet_me_finalize(home, get, status ? status : -ENOMEM);
        return;
    }
    reply->hop = get->hop;
    reply->queue = queue;
    reply->deadline = lnet_transfer_deadline(home);
    lnet_send_on_queue(home, reply);
}

FLATTEN void lnet_get_received(struct lnet_worker *holder, struct lnet_message *get, int status)
{
    lnet_receive_end(get, status);
    get->queue = NULL;
    if (status == 0 && get->arrival != LNET_DIRECT_GET) {
        if (get->me->spec.on_demand)
            lnet_on_demand_ask(get);
        else
            send_reply(holder, get);
        return;
    }
    if (status == 0) {
        get->lnd_peer->traffic.sent[LNET_REPLY]++;
        get->lnd_peer->traffic.sent_bytes += get->buffer.length;
    }
    lnet_me_finalize(holder, get, status);
}
