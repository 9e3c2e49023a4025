/* An incoming message, from its header until something has taken it. */
#include "lnet/msg/receive.h"

#include "lnet/diag/delay.h"
#include "lnet/diag/fault.h"
#include "lnet/match/match.h"
#include "lnet/msg/operation.h"
#include "lnet/peer/path.h"

#include <errno.h>

COLD void lnet_count_drop(struct lnd_peer *lnd_peer, const struct lnet_header *header)
{
    lnd_peer->traffic.dropped[header->type]++;
    lnd_peer->traffic.dropped_bytes += header->payload_length;
}

void lnet_receive_end(struct lnet_message *message, int status)
{
    struct lnd_peer *lnd_peer = message->lnd_peer;
    const struct lnet_header *header = &message->header;

    lnd_peer->message_refs[LNET_ROLE_INCOMING]--;
    if (status) {
        lnet_count_drop(lnd_peer, header);
    } else {
        lnd_peer->traffic.received[header->type]++;
        lnd_peer->traffic.received_bytes += header->payload_length ? message->buffer.length : 0;
    }
}

COLD void lnet_message_drop(struct lnet_message *message)
{
    lnet_receive_end(message, -ENODATA);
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

#define FOR_ANOTHER_NODE 1

/* Returns 0 for a message to this NI, FOR_ANOTHER_NODE, or -EPROTO. */
static int check_addresses(struct lnd_peer *lnd_peer, const struct lnet_header *header,
                           enum lnet_arrival arrival)
{
    const struct lnet_ni *ni = lnd_peer->queue->ni;
    const struct nid *destination = &header->destination;
    const char *cause;

    if (nid_is_any(&header->source))
        cause = "its source is the any-NID";
    else if (nid_equal(destination, &ni->nid) || ni->nid.type == NET_TYPE_LO)
        return 0;
    else if (nid_same_net(destination, &ni->nid) || lnet_node_find_ni(ni->node, destination))
        cause = "it is addressed to another interface";
    else if (arrival == LNET_DIRECT_GET)
        cause = "a GET for another network must not ask for RDMA";
    else
        return FOR_ANOTHER_NODE;
    lnet_count_malformed(lnd_peer->queue->owner, ni, &lnd_peer->nid, cause);
    return -EPROTO;
}

/* Responses to this node are never throttled, since its own operations bound their number. */
static bool needs_throttle(const struct lnd_peer *lnd_peer, const struct lnet_header *header,
                           bool forwards)
{
    return lnd_peer->message_refs[LNET_ROLE_INCOMING] +
                   lnd_peer->message_refs[LNET_ROLE_RESPONSE] >=
               lnd_peer->queue->owner->throttle.unchecked_held &&
           (forwards || lnet_header_is_request(header));
}

static inline bool match_put(struct lnet_message *message)
{
    const struct lnet_worker *worker = message->pool_owner;
    const struct lnet_request request = lnet_request_of(&message->header);
    uint32_t portal = request.portal;

    if (portal >= LNET_PORTALS)
        return false;
    bool goes_first = lnet_lazy_goes_first(&worker->lazy, portal);
    enum lnet_match match = goes_first ? LNET_MATCH_NONE : lnet_portal_match(message, request);

    message->finalize = lnet_put_received;
    if (goes_first)
        message->awaits_me = true; /* as far as we know */
    if (match == LNET_MATCH_NONE &&
        (message->awaits_me || lnet_portal_is_lazy(worker->node, portal)) &&
        (portal != PING_PORTAL || message->header.match_bits == PING_MATCH_BITS))
        return lnet_lazy_admit(message);
    return match == LNET_MATCH_FOUND;
}

void lnet_receive_matched(struct lnet_message *request)
{
    if (request->header.type == LNET_PUT) {
        request->finalize = lnet_put_received;
        return;
    }
    request->finalize = lnet_get_received;
    request->ticket = 0;
    if (request->arrival != LNET_DIRECT_GET) {
        /* Nothing is to be received, so the source is set aside until the REPLY is made. */
        request->reply_length = request->buffer.length;
        request->buffer.length = 0;
    } else if (request->me->spec.on_demand) {
        lnet_on_demand_ask(request);
    }
}

static inline bool match_get(struct lnet_message *message)
{
    const struct lnet_request request = lnet_request_of(&message->header);

    if (request.portal == PING_PORTAL)
        lnet_ni_note_heard(message->lnd_peer->queue->ni);
    if (request.portal >= LNET_PORTALS)
        return false;
    enum lnet_match match = lnet_portal_match(message, request);

    if (match == LNET_MATCH_FOUND)
        lnet_receive_matched(message);
    else if (match == LNET_MATCH_NONE && message->awaits_me)
        return lnet_lazy_admit(message);
    return match == LNET_MATCH_FOUND;
}

/* Finds what takes the message, which sets its buffer and its finalizer. */
static inline bool find_taker(struct lnet_message *message)
{
    switch (message->header.type) {
    case LNET_PUT:
        return match_put(message);
    case LNET_GET:
        return match_get(message);
    default:
        return lnet_operation_claim(message) || lnet_full_portals_claim(message);
    }
}

void lnet_message_wait(struct lnet_message *message, enum lnet_wait cause,
                       struct cds_list_head *list, lnet_finalizer *ended)
{
    message->waiting = true;
    message->waits_for = (uint8_t)cause;
    message->finalize = ended;
    cds_list_add_tail(&message->node, list);
}

void lnet_message_drop_waiting(struct lnet_worker *holder, struct lnet_message *message, int status)
{
    (void)holder;
    assert(status != 0);
    list_leave(&message->node);
    lnet_message_drop(message);
}

static void resume(struct lnet_message *message, int status)
{
    assert(message->waiting);
    message->waiting = false;
    message->lnd_peer->queue->ni->lnd->resume(message, status);
}

void lnet_message_resume(struct lnet_message *message, int status)
{
    message->deadline = lnet_transfer_deadline(message->pool_owner);
    resume(message, status);
}

/* A payload that follows its header is received first, so that only this message is delayed. */
COLD static void consider_delay(struct lnet_message *message)
{
    if (message->arrival == LNET_PAYLOAD_FOLLOWS)
        message->may_be_delayed = true;
    else if (!message->waiting)
        message->waiting = lnet_delay(message, resume);
}

COLD void lnet_receive_continue(struct lnet_message *message)
{
    const struct lnet_ni *ni = message->lnd_peer->queue->ni;
    bool forwards =
        ni->nid.type != NET_TYPE_LO && !nid_equal(&message->header.destination, &ni->nid);
    lnet_finalizer *refused = message->finalize;

    message->waiting = false;
    bool taken = forwards ? lnet_forward(message) : find_taker(message);

    if (message->waiting)
        return; /* for a buffer now */
    if (!taken)
        message->finalize = refused;
    message->waiting = true;
    lnet_message_resume(message, taken ? 0 : -ENODATA);
}

struct lnet_message *lnet_receive_begin(struct lnd_peer *lnd_peer, const struct lnet_header *header,
                                        enum lnet_arrival arrival)
{
    struct lnet_worker *worker = lnd_peer->queue->owner;
    struct lnet_message *message = lnet_message_create(worker);

    if (!message)
        return NULL;
    message->header = *header;
    message->waiting = false;
    message->node.next = NULL;
    message->role = LNET_ROLE_INCOMING;
    message->arrival = (uint8_t)arrival;
    message->met_congestion = false;
    message->awaits_me = false;
    message->may_be_delayed = false;
    message->status = 0;
    message->phase = LNET_NO_PHASE;
    message->lnd_peer = lnd_peer;
    lnd_peer->message_refs[LNET_ROLE_INCOMING]++;
    message->hop = lnd_peer->nid;
    message->initiator = nid_equal(&header->source, &lnd_peer->nid)
                             ? *lnd_peer_primary(lnd_peer)
                             : lnet_primary_nid(worker->node, &header->source);
    return message;
}

COLD static int refuse(struct lnd_peer *lnd_peer, const struct lnet_header *header, int status)
{
    lnet_count_drop(lnd_peer, header);
    return status;
}

int lnet_accept(struct lnd_peer *lnd_peer, const struct lnet_header *header,
                enum lnet_arrival arrival, struct lnet_message **accepted)
{
    const struct lnet_worker *worker = lnd_peer->queue->owner;
    int addressed = check_addresses(lnd_peer, header, arrival);
    bool forwards = addressed == FOR_ANOTHER_NODE;

    if (addressed < 0)
        return refuse(lnd_peer, header, addressed);
    if (UNLIKELY(worker->has_faults) && lnet_fault_at_message(lnd_peer, header, LNET_FAULT_DROP))
        return refuse(lnd_peer, header, -ENODATA);
    bool throttles = UNLIKELY(needs_throttle(lnd_peer, header, forwards));

    if (throttles && !lnet_throttle_admits(lnd_peer, forwards))
        return refuse(lnd_peer, header, -ENOMEM);
    struct lnet_message *message = lnet_receive_begin(lnd_peer, header, arrival);

    if (!message)
        return refuse(lnd_peer, header, -ENOMEM);
    *accepted = message;
    if (throttles && lnet_throttle_hold(message))
        return 0;
    if (!(forwards ? lnet_forward(message) : find_taker(message))) {
        *accepted = NULL;
        lnet_message_drop(message);
        return -ENODATA;
    }
    if (worker->has_faults)
        consider_delay(message);
    return 0;
}

COLD bool lnet_message_end_wait(struct lnet_message *message, const uint8_t *payload)
{
    assert(message->waiting && message->arrival == LNET_PAYLOAD_FOLLOWS);
    if (message->waits_for == LNET_WAIT_ME && lnet_lazy_overflow(message, payload))
        return true;
    lnet_message_received(message, -ENOBUFS);
    return false;
}

void lnet_message_received(struct lnet_message *message, int status)
{
    lnet_message_enter(message->pool_owner, message, LNET_NO_PHASE);
    if (UNLIKELY(message->may_be_delayed)) {
        message->may_be_delayed = false;
        if (status == 0 && lnet_delay(message, lnet_message_received))
            return;
    }
    if (LIKELY(message->finalize == lnet_put_received)) /* so that it can be inlined */
        lnet_put_received(message->pool_owner, message, status);
    else
        message->finalize(message->pool_owner, message, status);
}
