#include "lnet/msg/operation.h"

#include "lnet/msg/receive.h"
#include "lnet/msg/send.h"

#include <errno.h>

/* A cookie: generation (32 bits, never 0), whether a REPLY is due (1), worker (7), index (24). */
#define COOKIE_INDEX_MASK 0xffffffU
#define COOKIE_WORKER_SHIFT 24
#define COOKIE_WORKER_MASK 0x7fU
#define COOKIE_REPLY (UINT64_C(1) << 31)
#define COOKIE_GENERATION_SHIFT 32

/* How long a response may take before the LND probes the target, and how often it then does. */
#define PROBE_INTERVAL (2 * SECOND)
#define CHECK_INTERVAL (PROBE_INTERVAL / 2)

static struct lnet_handle make_handle(struct lnet_worker *home, struct lnet_operation *operation)
{
    if (++operation->generation == 0)
        operation->generation = 1;
    return (struct lnet_handle){
        .instance = home->node->instance,
        .object = (uint64_t)operation->generation << COOKIE_GENERATION_SHIFT |
                  (operation->request.header.type == LNET_GET ? COOKIE_REPLY : 0) |
                  home->index << COOKIE_WORKER_SHIFT | pool_index(&home->operations, operation),
    };
}

/* The NIDs are set when a path is selected. */
static void fill_header(struct lnet_header *header, const struct lnet_operation_spec *spec)
{
    header->destination_pid = spec->pid;
    header->source_pid = LNET_PID;
    header->type = spec->type;
    header->handle = LNET_NO_HANDLE;
    header->match_bits = spec->match_bits;
    if (spec->type == LNET_PUT) {
        header->payload_length = spec->buffer.length;
        header->put.header_data = spec->header_data;
        header->put.portal = spec->portal;
        header->put.offset = spec->offset;
    } else {
        header->payload_length = 0;
        header->get.portal = spec->portal;
        header->get.offset = spec->offset;
        header->get.sink_length = spec->buffer.length;
    }
}

static void prepare_for_response(struct lnet_operation *operation,
                                 const struct lnet_operation_spec *spec)
{
    struct lnet_handle handle = make_handle(operation->client->home, operation);

    operation->request.header.handle = handle;
    operation->buffer = spec->buffer;
    operation->deadline = spec->timeout == NEVER ? NEVER : operation->request.deadline;
    operation->send_event = spec->send_event;
    operation->truncate = spec->truncate;
    operation->request_is_back = false;
    operation->response_is_due = true;
    operation->has_left = false;
    operation->response = NULL;
    atomic_store_explicit(&operation->request.responder, 0, memory_order_relaxed); /* nobody yet */
    /* Release: the worker that claims the operation reads its constant part. */
    atomic_store_explicit(&operation->awaited, handle.object, memory_order_release);
}

struct lnet_operation *lnet_operation_create(struct lnet_client *client)
{
    struct lnet_worker *home = client->home;
    struct lnet_operation *operation = pool_take(&home->operations);

    if (!operation)
        return NULL;
    if (UNLIKELY(!operation->client)) { /* it is new, and the pool will keep these */
        operation->request.pool_owner = home;
        operation->request.unlinked = &operation->unlinked;
        operation->sent.kind = LNET_EVENT_SEND;
        operation->sent.final = true;
        operation->sent.target = &operation->request.target;
    }
    operation->client = client;
    return operation;
}

static void fill_event(struct lnet_event *sent, const struct lnet_operation_spec *spec)
{
    sent->tag = spec->tag;
    sent->portal = (uint16_t)spec->portal;
    sent->match_bits = spec->match_bits;
    sent->header_data = spec->type == LNET_PUT ? spec->header_data : 0;
    sent->offset = spec->offset;
    sent->length = spec->type == LNET_PUT ? spec->buffer.length : 0;
    sent->requested_length = spec->buffer.length;
}

static void fill_request(const struct lnet_worker *home, struct lnet_message *request,
                         const struct lnet_operation_spec *spec)
{
    lnet_message_init_outgoing(request, LNET_ROLE_REQUEST, LNET_CREDIT_REQUEST);
    fill_header(&request->header, spec);
    request->buffer = spec->buffer;
    request->started_at = home->loop.now;
    request->deadline = home->loop.now + spec->timeout;
    request->target = *spec->target;
    request->exact_nid = spec->exact_nid;
    if (UNLIKELY(spec->timeout == NEVER))
        request->deadline = home->loop.now + home->node->settings.transaction_timeout;
    if (UNLIKELY(spec->portal == PING_PORTAL)) {
        request->credit_class = LNET_CREDIT_EXEMPT;
        request->exact_nid |= spec->type == LNET_GET; /* discovery uses pings, so none can wait */
    }
}

void lnet_operation_start(struct lnet_operation *operation, const struct lnet_operation_spec *spec)
{
    struct lnet_message *request = &operation->request;
    struct lnet_worker *home = operation->client->home;

    fill_event(&operation->sent, spec);
    operation->wants_response = spec->type == LNET_GET || spec->ack;
    fill_request(home, request, spec);
    if (operation->wants_response)
        prepare_for_response(operation, spec);
    if (UNLIKELY(spec->source))
        lnet_send_from_source(home, request, spec->source);
    else if (lnet_buffer_dmabuf(&request->buffer))
        lnet_send_dmabuf(home, request);
    else
        lnet_send(home, request);
}

static void describe_outcome(struct lnet_event *event, const struct lnet_message *request)
{
    event->status = request->status;
    if (UNLIKELY(request->status))
        event->length = 0;
}

static void describe_response(struct lnet_event *event, const struct lnet_message *response)
{
    const struct lnet_header *header = &response->header;

    event->status = response->status;
    if (response->status)
        event->length = 0;
    else if (header->type == LNET_ACK)
        event->length = MIN(header->ack.length, event->requested_length);
    else
        event->length = response->buffer.length;
    event->source_pid = header->source_pid;
    event->initiator = &response->initiator;
    event->source = &header->source;
    event->sender = &response->hop;
    event->target = &header->destination;
}

static void describe_fetch(struct lnet_event *event, const struct lnet_message *request)
{
    event->length = request->buffer.length;
    event->source_pid = request->header.destination_pid;
    event->initiator = &request->initiator;
    event->source = event->sender = &request->hop;
    event->target = &request->header.source;
}

static void finish(struct lnet_operation *operation, const struct lnet_event *event, bool is_put)
{
    struct lnet_client *client = operation->client;
    struct lnet_worker *home = client->home;

    if (LIKELY(event->status == 0))
        lnet_latency_note(is_put ? &home->timings.put : &home->timings.get,
                          home->loop.now - operation->request.started_at);
    lnet_send_release(home, &operation->request);
    client->deliver(client, event);
    atomic_store_explicit(&operation->unlinked, false, memory_order_relaxed);
    pool_give(&home->operations, operation);
}

/* For an operation that wants a response. */
static void finish_if_complete(struct lnet_operation *operation)
{
    if (!operation->request_is_back || operation->response_is_due)
        return;
    struct lnet_worker *home = operation->client->home;
    struct lnet_message *response = operation->response;
    bool is_put = operation->request.header.type == LNET_PUT;
    struct lnet_event event = operation->sent;

    describe_outcome(&event, &operation->request);
    event.kind = is_put ? LNET_EVENT_ACK : LNET_EVENT_REPLY;
    if (operation->request.fetched)
        describe_fetch(&event, &operation->request);
    else if (response) /* which proves delivery, whatever became of the send */
        describe_response(&event, response);
    wheel_remove(&home->awaiting, &operation->awaiting_node);
    lnet_message_enter(home, &operation->request, LNET_NO_PHASE);
    finish(operation, &event, is_put);
    if (response)
        lnet_message_free(home, response);
}

/* If a response has claimed the operation first, it is on its way here and stays due. */
static void stop_awaiting(struct lnet_operation *operation)
{
    wheel_remove(&operation->client->home->awaiting, &operation->awaiting_node);
    if (atomic_exchange_explicit(&operation->awaited, 0, memory_order_relaxed))
        operation->response_is_due = false;
}

static void schedule_review(struct lnet_operation *operation)
{
    wheel_add(&operation->client->home->awaiting, &operation->awaiting_node,
              MIN(lnet_message_due(&operation->request), operation->next_check));
}

NOINLINE static void await_response(struct lnet_operation *operation)
{
    struct lnet_message *request = &operation->request;
    struct lnet_worker *home = operation->client->home;

    if (request->status == 0)
        lnet_message_keep_path(request);
    if (operation->send_event && request->status == 0 && !operation->has_left) {
        struct lnet_event event = operation->sent;

        event.final = false;
        event.status = 0;
        operation->client->deliver(operation->client, &event);
    }
    operation->request_is_back = true;
    if (operation->response_is_due && (request->status || request->fetched)) {
        stop_awaiting(operation);
    } else if (operation->response_is_due) {
        request->deadline = operation->deadline;
        operation->next_check =
            home->loop.now + (operation->has_left ? CHECK_INTERVAL : PROBE_INTERVAL);
        if (!operation->has_left)
            lnet_message_enter(home, request, LNET_PHASE_RESPONSE);
        operation->has_left = true;
        schedule_review(operation);
    }
    finish_if_complete(operation);
}

static void request_came_back(struct task *task)
{
    struct lnet_operation *operation = CONTAINER_OF(task, struct lnet_operation, request.task);

    if (operation->wants_response) {
        await_response(operation);
        return;
    }
    describe_outcome(&operation->sent, &operation->request);
    finish(operation, &operation->sent, true);
}

FLATTEN void lnet_request_ended(struct lnet_worker *holder, struct lnet_message *request,
                                int status)
{
    struct lnet_operation *operation = CONTAINER_OF(request, struct lnet_operation, request);

    request->status = status;
    worker_hand_over(&holder->loop, &operation->client->home->loop, &request->task,
                     request_came_back);
}

/* On the worker of the request's LND peer. The request then goes home again. */
static void check_target(struct task *task)
{
    struct lnet_message *request = lnet_task_message(task);
    struct lnet_ni_queue *queue = request->queue;
    struct lnd_peer *lnd_peer = lnd_peer_find(queue, &request->hop);
    bool timed_out = request->status == -ETIMEDOUT;

    if (lnd_peer && timed_out)
        lnd_peer->traffic.counters[LNET_RESPONSE_TIMED_OUT]++;
    if (lnd_peer && !timed_out && lnd_peer->last_loss > request->losses_when_sent) {
        request->status = -ECOMM;
    } else if (lnd_peer && queue->ni->lnd->probe &&
               (timed_out || queue->worker->now >= lnd_peer->next_probe)) {
        lnd_peer->next_probe = queue->worker->now + PROBE_INTERVAL;
        queue->ni->lnd->probe(lnd_peer);
    }
    lnet_request_ended(queue->owner, request, request->status);
}

static void begin_check(struct lnet_operation *operation)
{
    operation->request_is_back = false;
    worker_post(operation->request.queue->worker, &operation->request.task, check_target);
}

static void give_up(struct lnet_operation *operation, int status)
{
    struct lnet_message *request = &operation->request;

    request->status = status;
    stop_awaiting(operation);
    if (status != -ETIMEDOUT) {
        finish_if_complete(operation);
        return;
    }
    /* A peer that has restarted may ignore requests, so the LND is asked to probe it. */
    operation->client->home->counters[LNET_RESPONSE_TIMED_OUT]++;
    begin_check(operation);
}

void lnet_operation_cancel(struct lnet_operation *operation)
{
    atomic_store_explicit(&operation->unlinked, true, memory_order_relaxed);
    if (list_is_member(&operation->awaiting_node))
        give_up(operation, -ECANCELED);
    else
        lnet_node_note_cancellation(operation->client->home->node);
}

/* Ends the operation if it is overdue, or if its response was to come by the NI `removed`. */
static void review(struct cds_list_head *node, void *removed)
{
    struct lnet_operation *operation = CONTAINER_OF(node, struct lnet_operation, awaiting_node);
    struct lnet_message *request = &operation->request;
    const struct lnet_worker *home = operation->client->home;
    int status =
        request->queue->ni == removed ? -ENETDOWN : lnet_message_overdue(request, home, false);

    /* A gateway's restart says nothing of a request that it had already forwarded. */
    if (!nid_equal(&request->hop, &request->header.destination))
        operation->next_check = NEVER;
    if (status)
        give_up(operation, status);
    else if (home->loop.now >= operation->next_check)
        begin_check(operation);
    else
        schedule_review(operation);
}

void lnet_operations_abort(struct lnet_worker *home, struct lnet_ni *ni)
{
    wheel_visit_all(&home->awaiting, review, ni);
}

static void review_due(struct timer *timer)
{
    struct lnet_worker *home = CONTAINER_OF(timer, struct lnet_worker, awaiting.timer);

    if (lnet_node_is_stopping(home->node))
        wheel_visit_all(&home->awaiting, review, NULL);
    else
        wheel_visit_due(&home->awaiting, review, NULL);
}

void lnet_operations_init(struct lnet_worker *worker)
{
    wheel_init(&worker->awaiting, &worker->loop, review_due);
}

static struct lnet_operation *operation_named_by(const struct lnet_node *node,
                                                 const struct lnet_header *header)
{
    uint64_t cookie = header->handle.object;
    unsigned worker = cookie >> COOKIE_WORKER_SHIFT & COOKIE_WORKER_MASK;

    if (header->handle.instance != node->instance || worker > node->settings.workers ||
        cookie >> COOKIE_GENERATION_SHIFT == 0 ||
        (header->type == LNET_REPLY) != ((cookie & COOKIE_REPLY) != 0))
        return NULL;
    return pool_at(&node->workers[worker].operations, cookie & COOKIE_INDEX_MASK);
}

static bool was_asked(const struct lnet_node *node, const struct lnet_message *response,
                      uint64_t asked)
{
    const struct nid *source = &response->header.source;
    bool routed = !nid_equal(source, &response->hop);

    /* The last router may hand a request to another interface of the same node. */
    return asked == lnet_responder_mark(node, routed ? &response->initiator : source, routed) ||
           asked == lnet_responder_mark(node, source, routed) ||
           (routed && asked == LNET_ANY_ROUTED_RESPONDER);
}

static void response_came_home(struct task *task)
{
    struct lnet_message *response = lnet_task_message(task);
    struct lnet_operation *operation = response->operation;

    assert(operation->response_is_due && !operation->response);
    operation->response = response;
    operation->response_is_due = false;
    finish_if_complete(operation);
}

FLATTEN static void response_received(struct lnet_worker *holder, struct lnet_message *response,
                                      int status)
{
    const struct lnet_operation *operation = response->operation;

    response->status = status ? status : response->status;
    if (response->status == 0)
        lnet_traffic_note_trip(&response->lnd_peer->traffic,
                               response->header.type == LNET_ACK ? LNET_TRIP_PUT_ACK
                                                                 : LNET_TRIP_GET_REPLY,
                               operation->request.started_at, holder->loop.now);
    lnet_receive_end(response, status);
    worker_hand_over(&holder->loop, &operation->client->home->loop, &response->task,
                     response_came_home);
}

bool lnet_operation_claim(struct lnet_message *response)
{
    const struct lnet_node *node = response->pool_owner->node;
    const struct lnet_header *header = &response->header;
    struct lnet_operation *operation = operation_named_by(node, header);
    uint64_t cookie = header->handle.object;

    /* The mark is read between two reads of the same cookie, so it is this operation's. */
    if (!operation || atomic_load_explicit(&operation->awaited, memory_order_acquire) != cookie ||
        !was_asked(node, response,
                   atomic_load_explicit(&operation->request.responder, memory_order_relaxed)) ||
        !atomic_compare_exchange_strong_explicit(&operation->awaited, &cookie, 0,
                                                 memory_order_acq_rel, memory_order_relaxed))
        return false;

    response->operation = operation;
    response->finalize = response_received;
    response->unlinked = &operation->unlinked;
    response->deadline = MIN(response->deadline, operation->deadline);
    if (header->type == LNET_ACK)
        return true;
    if (header->payload_length > operation->buffer.length && !operation->truncate) {
        response->status = -EMSGSIZE;
        return true;
    }
    if (!lnet_ni_carries(response->lnd_peer->queue->ni, lnet_buffer_dmabuf(&operation->buffer))) {
        response->status = -EOPNOTSUPP; /* a router has chosen the NI */
        return true;
    }
    response->buffer = operation->buffer;
    response->buffer.length = MIN(header->payload_length, operation->buffer.length);
    return true;
}
