/* An incoming message, from its header to its event and its response. */
#include "lnet/diag/fault.h"
#include "lnet/msg/internal.h"
#include "lnet/peer/path.h"

#include <errno.h>

/* Bounds what one peer can make us hold, such as ACKs that it does not take. */
#define HELD_PER_LINK_MAX 65536U

static void count_drop(struct lnd_peer *lnd_peer, const struct lnet_header *header)
{
    lnd_peer->traffic.dropped[header->type]++;
    lnd_peer->traffic.dropped_bytes += header->payload_length;
}

void lnet_message_drop(struct lnet_message *message)
{
    count_drop(message->lnd_peer, &message->header);
    message->lnd_peer->held--;
    lnet_message_free(message->pool_owner, message);
}

COLD void lnet_count_malformed(struct lnet_worker *worker, const struct lnet_ni *ni,
                               const struct nid *from, const char *cause)
{
    worker->counters[LNET_MALFORMED]++;
    log_limited(&worker->log_limit, worker->loop.now, "%s: dropped a malformed frame%s%s: %s",
                nid_text(&ni->nid).text, from ? " from " : "", from ? nid_text(from).text : "",
                cause);
}

/* We are no router: a message for another network is dropped, one for a neighbour is an error. */
static int check_addresses(struct lnd_peer *lnd_peer, const struct lnet_header *header)
{
    const struct lnet_ni *ni = lnd_peer->queue->ni;
    const struct nid *destination = &header->destination;
    const char *cause;

    if (nid_is_any(&header->source))
        cause = "its source is the any-NID";
    else if (nid_equal(destination, &ni->nid) || ni->nid.type == NET_TYPE_LO)
        return 0;
    else if (nid_net(destination) == nid_net(&ni->nid) || lnet_node_find_ni(ni->node, destination))
        cause = "it is addressed to another interface";
    else
        return -ENODATA;
    lnet_count_malformed(lnd_peer->queue->owner, ni, &lnd_peer->nid, cause);
    return -EPROTO;
}

/* Our own operations bound our requests and the responses to them. */
static bool has_room(const struct lnd_peer *lnd_peer, const struct lnet_header *header)
{
    return lnd_peer->held - lnd_peer->requests < HELD_PER_LINK_MAX || header->type == LNET_ACK ||
           header->type == LNET_REPLY;
}

static bool find_place_for_put(struct lnet_message *message, enum lnet_arrival arrival)
{
    const struct lnet_worker *worker = message->pool_owner;
    uint32_t portal = message->header.put.portal;

    if (portal >= LNET_PORTALS)
        return false;
    enum lnet_match match =
        lnet_lazy_goes_first(worker, portal) ? LNET_MATCH_NONE : lnet_portal_match(message);

    if (match == LNET_MATCH_NONE && lnet_portal_is_lazy(worker->node, portal) &&
        (portal != PING_PORTAL || message->header.match_bits == PING_MATCH_BITS))
        match = lnet_lazy_admit(message, arrival);
    return match == LNET_MATCH_FOUND;
}

static bool find_place_for_get(struct lnet_message *message, enum lnet_arrival arrival)
{
    if (message->header.get.portal >= LNET_PORTALS ||
        lnet_portal_match(message) != LNET_MATCH_FOUND)
        return false;
    if (arrival != LNET_DIRECT_GET) {
        /* Nothing is to be received, so the source is set aside until the REPLY is made. */
        message->reply_length = message->buffer.length;
        message->buffer.length = 0;
    }
    message->wants_reply = arrival != LNET_DIRECT_GET;
    return true;
}

static bool find_place(struct lnet_message *message, enum lnet_arrival arrival)
{
    switch (message->header.type) {
    case LNET_PUT:
        return find_place_for_put(message, arrival);
    case LNET_GET:
        return find_place_for_get(message, arrival);
    default:
        return lnet_operation_claim(message);
    }
}

static void resume(struct lnet_message *message, int status)
{
    message->waiting = false;
    message->lnd_peer->queue->ni->lnd->resume(message, status);
}

COLD static void consider_delay(struct lnet_message *message, enum lnet_arrival arrival)
{
    if (arrival == LNET_PAYLOAD_FOLLOWS)
        message->may_be_delayed = true;
    else if (!message->waiting)
        message->waiting = lnet_delay(message, resume);
}

int lnet_accept(struct lnd_peer *lnd_peer, const struct lnet_header *header,
                enum lnet_arrival arrival, struct lnet_message **accepted)
{
    struct lnet_worker *worker = lnd_peer->queue->owner;
    struct lnet_message *message = NULL;
    int status = check_addresses(lnd_peer, header);

    if (worker->has_faults && status == 0 &&
        lnet_fault_at_message(lnd_peer, header, LNET_FAULT_DROP))
        status = -ENODATA;
    if (status == 0 && has_room(lnd_peer, header))
        message = lnet_message_create(worker);
    if (!message) {
        count_drop(lnd_peer, header);
        return status ? status : -ENOMEM;
    }
    message->header = *header;
    message->lnd_peer = lnd_peer;
    lnd_peer->held++;
    message->hop = lnd_peer->nid;
    message->initiator = nid_equal(&header->source, &lnd_peer->nid)
                             ? *lnd_peer_primary(lnd_peer)
                             : lnet_primary_nid(worker->node, &header->source);
    if (!find_place(message, arrival)) {
        lnet_message_drop(message);
        return -ENODATA;
    }
    if (worker->has_faults)
        consider_delay(message, arrival);
    *accepted = message;
    return 0;
}

/* A response goes back the way that its request came. */
static struct lnet_message *make_response(const struct lnet_message *request, enum lnet_type type)
{
    struct lnet_message *response = lnet_message_create(request->pool_owner);

    if (!response) {
        request->pool_owner->counters[LNET_RESPONSE_DROPPED]++;
        return NULL;
    }
    struct lnet_header *header = &response->header;
    memset(header, 0, sizeof *header);
    header->destination = request->header.source;
    header->source = request->header.destination;
    header->destination_pid = request->header.source_pid;
    header->source_pid = LNET_PID;
    header->type = type;
    header->handle = request->header.handle;
    return response;
}

static void acknowledge(struct lnd_peer *lnd_peer, const struct lnet_message *put)
{
    struct lnet_message *ack = make_response(put, LNET_ACK);

    if (ack) {
        ack->header.match_bits = put->header.match_bits;
        ack->header.ack.length = put->buffer.length;
        lnd_peer_send(lnd_peer, ack);
    }
}

static void reply(struct lnd_peer *lnd_peer, struct lnet_message *get)
{
    struct lnet_message *response = make_response(get, LNET_REPLY);

    if (!response) {
        lnet_me_finalize(get, -ENOMEM);
        return;
    }
    get->buffer.length = get->reply_length;
    response->header.payload_length = get->buffer.length;
    response->buffer = get->buffer;
    response->abandoned = get->abandoned;
    response->request = get;
    lnd_peer_send(lnd_peer, response);
}

static void conclude_get(struct lnd_peer *lnd_peer, struct lnet_message *get, int status)
{
    if (status == 0 && get->wants_reply) {
        reply(lnd_peer, get);
        return;
    }
    if (status == 0) {
        lnd_peer->traffic.sent[LNET_REPLY]++;
        lnd_peer->traffic.sent_bytes += get->buffer.length;
    }
    lnet_me_finalize(get, status);
}

void lnet_message_received(struct lnet_message *message, int status)
{
    struct lnd_peer *lnd_peer = message->lnd_peer;
    const struct lnet_header *header = &message->header;

    lnet_message_enter(message->pool_owner, message, LNET_NO_PHASE);
    message->node.next = NULL;
    if (message->may_be_delayed) {
        message->may_be_delayed = false;
        if (status == 0 && lnet_delay(message, lnet_message_received))
            return;
    }
    if (message->owns_payload) {
        lnet_lazy_copied(message, status);
        return;
    }
    if (!message->entry && !message->operation) {
        lnet_message_drop(message);
        return;
    }
    lnd_peer->held--;
    if (status) {
        count_drop(lnd_peer, header);
    } else {
        lnd_peer->traffic.received[header->type]++;
        lnd_peer->traffic.received_bytes += header->payload_length ? message->buffer.length : 0;
    }

    if (message->operation) {
        message->status = status ? status : message->status;
        if (message->status == 0)
            lnet_traffic_note_trip(&lnd_peer->traffic,
                                   header->type == LNET_ACK ? LNET_TRIP_PUT_ACK
                                                            : LNET_TRIP_GET_REPLY,
                                   message->operation->started_at, lnd_peer->queue->worker->now);
        lnet_operation_responded(message);
    } else if (header->type == LNET_GET) {
        conclude_get(lnd_peer, message, status);
    } else {
        if (status == 0 && !lnet_handle_is_none(&header->handle) &&
            !message->entry->spec.ack_disable)
            acknowledge(lnd_peer, message);
        lnet_me_finalize(message, status);
    }
}

int lnet_receive(struct lnd_peer *lnd_peer, const struct lnet_header *header,
                 const uint8_t *payload)
{
    struct lnet_message *message;
    int status = lnet_accept(lnd_peer, header, LNET_PAYLOAD_FOLLOWS, &message);

    if (status)
        return status;
    if (message->buffer.length) /* over 0@lo the two may overlap */
        memmove(message->buffer.data, payload, message->buffer.length);
    lnet_message_received(message, 0);
    return 0;
}
