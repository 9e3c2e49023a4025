#include "lnet/router/forward.h"

#include "lnet/msg/receive.h"
#include "lnet/msg/send.h"
#include "lnet/peer/route.h"

#include <errno.h>

COLD void lnet_forward_count_drop(const struct lnet_message *message, enum lnet_route_drop cause)
{
    static const char *const causes[LNET_ROUTE_DROPS] = {
        [LNET_DROP_ROUTING_OFF] = "routing is off here",
        [LNET_DROP_NO_ROUTE] = "no interface or route here leads to its network",
        [LNET_DROP_LOOP] = "it would go back where it came from; check the routes for a loop",
        [LNET_DROP_FORGED_SOURCE] =
            "its source is not its sender, and no route to the source leads that way",
        [LNET_DROP_LARGE_NID] = "the next link cannot carry a large NID",
        [LNET_DROP_NO_BUFFER] = "its next hop is not taking the messages that are queued for it",
        [LNET_DROP_RECEIVE_FAILED] = "its payload did not arrive",
        [LNET_DROP_SEND_FAILED] = "it could not be sent to its next hop",
    };
    struct lnet_worker *worker = message->pool_owner;

    worker->forwarder.counters.drops[cause]++;
    worker->forwarder.counters.dropped_at[cause] = worker->loop.now;
    log_limited(&worker->log_limit, worker->loop.now, "did not forward a %s from %s to %s: %s",
                lnet_type_name(message->header.type), nid_text(&message->header.source).text,
                nid_text(&message->header.destination).text, causes[cause]);
}

/*
 * A reverse-path check of a source that is not the sender's own NID. LNet has no hop limit, so this
 * is also what ends a message that goes round a ring of routers.
 */
NOINLINE static bool may_come_from(const struct lnet_message *message)
{
    const struct lnet_node *node = message->pool_owner->node;
    struct lnd_peer *sender = message->lnd_peer;
    net_id source_net = nid_net(&message->header.source);

    if (nid_equal(&message->initiator, lnd_peer_primary(sender)))
        return true;
    if (lnet_node_is_on_net(node, source_net))
        return false;
    /* Routes need not be symmetric, and a message that ends on a local network cannot loop. */
    return lnet_routes_lead_through(
        node, source_net, sender, lnet_node_is_on_net(node, nid_net(&message->header.destination)));
}

static bool refuse(const struct lnet_message *message, enum lnet_route_drop cause)
{
    lnet_forward_count_drop(message, cause);
    return false;
}

NOINLINE FLATTEN bool lnet_forward(struct lnet_message *message)
{
    struct lnet_worker *worker = message->pool_owner;
    const struct lnet_header *header = &message->header;
    struct lnd_peer *sender = message->lnd_peer;

    if (!lnet_router_forwards(&worker->node->router))
        return refuse(message, LNET_DROP_ROUTING_OFF);
    if (!nid_equal(&header->source, &sender->nid)) {
        if (!may_come_from(message))
            return refuse(message, LNET_DROP_FORGED_SOURCE);
        message->previous_hop = *lnd_peer_primary(sender); /* else it is the initiator */
    }
    message->router_queue = lnet_router_queue_get(worker, &header->destination);
    if (!message->router_queue)
        return refuse(message, LNET_DROP_NO_ROUTE);
    sender->forwarded_at = worker->loop.now;
    lnet_ni_note_heard(sender->queue->ni);
    message->started_at = worker->loop.now;
    return lnet_router_buffer_take(message) || refuse(message, LNET_DROP_NO_BUFFER);
}

bool lnet_forward_is_loop(const struct lnet_message *message, struct lnd_peer *next_hop)
{
    return nid_equal(lnd_peer_primary(next_hop), &message->previous_hop) ||
           nid_same_net(&message->header.destination, &message->header.source);
}

/*
 * A request that goes to another NID of its destination is answered from that NID. Only a
 * multi-rail initiator expects that. One beyond another router is not known here, and is taken to
 * be multi-rail, as nodes are by default.
 */
COLD bool lnet_forward_may_readdress(struct lnet_worker *worker, const struct lnet_message *message)
{
    const struct lnet_paths *to = lnet_paths_to_nid(worker, &message->target);

    if (!lnet_header_is_request(&message->header) || !message->router_queue->parent || !to ||
        !(to->impaired || message->status))
        return false;
    const struct lnet_paths *from = lnet_paths_to_nid(worker, &message->header.source);

    return !from || !from->single_rail;
}

static enum lnet_route_drop cause_of(int status)
{
    switch (-status) {
    case ELOOP:
        return LNET_DROP_LOOP;
    case ENETUNREACH:
        return LNET_DROP_NO_ROUTE;
    case EAFNOSUPPORT:
        return LNET_DROP_LARGE_NID;
    default:
        return LNET_DROP_SEND_FAILED;
    }
}

static void came_back(struct task *task)
{
    struct lnet_message *message = lnet_task_message(task);
    struct lnet_worker *worker = message->pool_owner;
    struct lnet_forward_counters *counters = &worker->forwarder.counters;
    struct lnet_router_queue *queue = message->router_queue;

    assert(queue->sending != 0);
    queue->sending--;
    if (message->status == 0) {
        counters->sent++;
        counters->sent_bytes += message->header.payload_length;
        queue->progress_at = worker->loop.now;
        queue->stalled = false;
    } else {
        counters->unsent++;
        counters->unsent_bytes += message->header.payload_length;
        lnet_forward_count_drop(message, cause_of(message->status));
    }
    if (message->status == 0 || queue->sending == 0)
        atomic_store_explicit(&queue->aborted, false, memory_order_relaxed);
    lnet_send_release(worker, message);
    lnet_router_buffer_give(message);
    lnet_message_free(worker, message);
}

FLATTEN static void send_ended(struct lnet_worker *holder, struct lnet_message *message, int status)
{
    message->status = status;
    worker_hand_over(&holder->loop, &message->pool_owner->loop, &message->task, came_back);
}

static void send_on(struct lnet_worker *worker, struct lnet_message *message)
{
    struct lnet_router_queue *queue = message->router_queue;

    if (queue->sending++ == 0)
        queue->progress_at = worker->loop.now;
    lnet_message_init_outgoing(message, LNET_ROLE_FORWARDED,
                               lnet_header_is_request(&message->header) ? LNET_CREDIT_REQUEST
                                                                        : LNET_CREDIT_RESPONSE);
    message->finalize = send_ended;
    message->target = message->header.destination;
    message->deadline = lnet_transfer_deadline(worker);
    message->unlinked = &queue->aborted;
    lnet_send_forwarded(worker, message);
}

FLATTEN void lnet_forward_received(struct lnet_worker *worker, struct lnet_message *message,
                                   int status)
{
    struct lnet_forward_counters *counters = &worker->forwarder.counters;

    message->lnd_peer->router_bytes -= message->header.payload_length;
    lnet_receive_end(message, status);
    if (status) {
        lnet_forward_count_drop(message, LNET_DROP_RECEIVE_FAILED);
        lnet_router_buffer_give(message);
        lnet_message_free(worker, message);
        return;
    }
    counters->received++;
    counters->received_bytes += message->header.payload_length;
    send_on(worker, message);
}
