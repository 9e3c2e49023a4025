/*
 * The passive side. It never rejects to negotiate, since a kernel on iWARP cannot read a reject. It
 * never rejects for a race either, since kernels disagree on who wins; both connections then stay.
 */
#include "lnd/o2ib/internal.h"
#include "lnet/diag/fault.h"
#include "lnet/diag/trace.h"

#include <stdlib.h>

/* A request on its way from the registrar to the worker of the caller's NID. */
struct request {
    struct task task;
    struct o2ib_queue *queue;
    struct nid caller; /* by its address */
    struct rc_connection *rc;
    const struct rc_request *details;
};

/* It has no parameters, which only the reasons that negotiate need. */
static struct rc_private_data reject_data(const struct o2ib_ni *ni, uint8_t reason)
{
    struct rc_private_data data = {.length = O2IB_REJECT_SIZE};

    o2ib_reject_encode(&(struct o2ib_reject){.version = O2IB_VERSION,
                                             .reason = reason,
                                             .incarnation = ni->endpoint.incarnation},
                       data.bytes);
    return data;
}

static void reject(const struct request *request, uint8_t reason, const char *cause)
{
    struct lnet_worker *worker = request->queue->lnet.owner;
    const struct lnet_ni *ni = request->queue->lnet.ni;
    const struct rc_private_data data = reject_data(o2ib_ni_of(ni), reason);

    log_limited(&worker->log_limit, worker->loop.now, "%s: rejected a connection from %s: %s",
                nid_text(&ni->nid).text, nid_text(&request->caller).text, cause);
    lnet_trace_frame(worker, ni, LNET_OUTGOING, data.bytes, data.length);
    rc_reject(request->rc, &data);
}

/* A stale incarnation of ours is no cause, since the CONNACK corrects it. */
static const char *check_connreq(const struct request *request, const struct o2ib_frame *frame)
{
    const struct o2ib_ni *ni = o2ib_ni_of(request->queue->lnet.ni);

    if (frame->type != O2IB_CONNREQ)
        return "it sent no CONNREQ";
    if (frame->receiver.nid != ni->endpoint.nid)
        return "it asks for another NID";
    if (frame->sender.nid != nid_to_small(&request->caller))
        return "its NID is not its address on this network";
    if (frame->parameters.depth == 0 || frame->parameters.fragments == 0)
        return "its queue depth or its fragment count is 0";
    if (frame->parameters.frame_size > O2IB_FRAME_MAX)
        return "its message size is above 4096";
    if (ni->requires_privileged_port && ntohs(request->details->peer.sin_port) >= IPPORT_RESERVED)
        return "its port is not below 1024, and 'o2ib_require_privileged_port' is set";
    return NULL;
}

/* Returns NULL, or which resource is lacking. */
static const char *accept_connection(const struct request *request, struct o2ib_peer *peer,
                                     const struct o2ib_frame *frame)
{
    struct o2ib_parameters parameters = o2ib_own_parameters(o2ib_peer_ni(peer));
    uint16_t offered = MAX(frame->parameters.depth, frame->credits);

    o2ib_peer_learn_incarnation(peer, frame->sender.incarnation);
    if (peer->connection_count >= o2ib_limits.connections_per_peer)
        return "it has as many connections as a peer may have";
    parameters.depth = MIN(parameters.depth, offered);
    parameters.fragments = MIN(parameters.fragments, frame->parameters.fragments);

    struct o2ib_connection *connection = o2ib_connection_create(peer, O2IB_ACCEPTING, parameters);
    if (!connection)
        return "out of memory";
    connection->remote = frame->sender;
    connection->rc = request->rc;

    const struct rc_options options = o2ib_connection_options(connection, O2IB_CONNACK);
    const struct rc_private_data refusal =
        reject_data(o2ib_ni_of(o2ib_peer_ni(peer)), O2IB_REJECT_NO_RESOURCES);

    rc_accept(request->rc, request->queue->cq, &options, &refusal);
    return NULL;
}

static void admit(const struct request *request, const struct o2ib_frame *frame)
{
    struct lnet_ni_queue *queue = &request->queue->lnet;
    const struct lnet_fault *fault;
    struct lnd_peer *peer;
    const char *cause;

    if (request->queue->stopped || !lnet_ni_is_up(queue->ni))
        reject(request, O2IB_REJECT_NO_RESOURCES, "our interface is down");
    else if (!(peer = lnd_peer_admit(queue, &request->caller)))
        reject(request, O2IB_REJECT_NO_RESOURCES, "there are too many peers");
    else if (queue->owner->has_faults &&
             (fault = o2ib_fault_at(o2ib_peer_of(peer), O2IB_CONNACK, LNET_FAULT_STATUS)))
        reject(request, (uint8_t)MIN(fault->spec.status, INT8_MAX), "a fault rule says so");
    else if ((cause = accept_connection(request, o2ib_peer_of(peer), frame)))
        reject(request, O2IB_REJECT_NO_RESOURCES, cause);
}

static void take_request(struct task *task)
{
    struct request *request = CONTAINER_OF(task, struct request, task);
    struct lnet_ni_queue *queue = &request->queue->lnet;
    const struct rc_private_data *data = &request->details->data;
    struct o2ib_frame frame;
    const char *cause = o2ib_frame_decode(data->bytes, data->length, &frame);

    lnet_trace_frame(queue->owner, queue->ni, LNET_INCOMING, data->bytes, data->length);
    queue->owner->counters[LNET_MALFORMED] += cause != NULL;
    if (cause || (cause = check_connreq(request, &frame)))
        reject(request, O2IB_REJECT_FATAL, cause);
    else
        admit(request, &frame);
    free(request);
}

void o2ib_accept_request(const struct lnet_ni *ni, struct rc_connection *rc,
                         const struct rc_request *details)
{
    struct request *request = malloc(sizeof *request);

    if (!request) {
        const struct rc_private_data data = reject_data(o2ib_ni_of(ni), O2IB_REJECT_NO_RESOURCES);

        rc_reject(rc, &data);
        return;
    }
    *request = (struct request){
        .caller = nid_make(nid_net(&ni->nid), &details->peer.sin_addr, sizeof(struct in_addr)),
        .rc = rc,
        .details = details,
    };
    request->queue = CONTAINER_OF(lnet_ni_queue_for(ni, &request->caller), struct o2ib_queue, lnet);
    worker_post(request->queue->lnet.worker, &request->task, take_request);
}
