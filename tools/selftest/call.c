#include "selftest/call.h"

#include <errno.h>

void call_abort(struct call *call, int status)
{
    if (!call->active || call->status)
        return;
    call->status = status;
    endpoint_unlink(call->endpoint, &call->sending);
    endpoint_unlink(call->endpoint, &call->awaiting);
    endpoint_unlink(call->endpoint, &call->bulk_transfer);
}

void calls_expire(struct endpoint *endpoint)
{
    for (struct call *call = LIST_FIRST(&endpoint->calls); call; call = LIST_NEXT(call, link)) {
        if (call->status || endpoint->now < call->deadline)
            continue;
        endpoint->counters.rpcs_expired++;
        call_abort(call, -ETIMEDOUT);
    }
}

/* Records the status of one of the call's three operations, which end in any order. */
static void complete_operation(struct call *call, int status)
{
    if (status && !call->status) {
        call->endpoint->counters.rpc_errors++;
        call_abort(call, status);
    }
    if (call->sending.id || call->awaiting.id || call->bulk_transfer.id)
        return;
    LIST_REMOVE(call, link);
    call->active = false;
    call->done(call->owner);
}

static int status_of(const struct efalnet_event *event)
{
    return event->type == EFALNET_EVENT_UNLINK && !event->status ? -ECANCELED : event->status;
}

static void on_sent(void *owner, const struct efalnet_event *event)
{
    complete_operation(owner, event->status);
}

static void on_reply(void *owner, const struct efalnet_event *event)
{
    struct call *call = owner;
    int status = status_of(event);
    if (!status && !(selftest_decode(event->data, event->requested_length, &call->reply) &&
                     call->reply.is_reply && call->reply.service == call->service))
        status = -EBADMSG;
    /* A callee that refuses need not have touched the bulk. */
    if (!status && call->reply.status)
        endpoint_unlink(call->endpoint, &call->bulk_transfer);
    complete_operation(call, status);
}

static void on_bulk(void *owner, const struct efalnet_event *event)
{
    struct call *call = owner;
    int status = status_of(event);
    if (!status && event->length != call->bulk_length)
        status = -EBADMSG;
    complete_operation(call, call->reply.status ? 0 : status);
}

void call_init(struct call *call, struct endpoint *endpoint, struct span memory,
               void (*done)(void *owner), void *owner)
{
    *call = (struct call){
        .endpoint = endpoint,
        .memory = memory,
        .done = done,
        .owner = owner,
        .sending = {.handle = on_sent, .owner = call},
        .awaiting = {.handle = on_reply, .owner = call},
        .bulk_transfer = {.handle = on_bulk, .owner = call},
    };
}

/* Attaches a buffer for one use by the callee, and returns its ID. */
static uint64_t attach_buffer(struct call *call, struct operation *operation,
                              const struct efalnet_transfer *request,
                              const struct call_bulk *buffer)
{
    struct efalnet_entry entry = {
        .region = buffer->span.region,
        .offset = buffer->span.offset,
        .length = buffer->length,
        .peer = request->target,
        .pid = request->pid,
        .portal = SELFTEST_REPLY_PORTAL,
        .match_bits = call->endpoint->next_id++,
        .threshold = 1,
        .flags = buffer->access | EFALNET_AUTO_UNLINK | EFALNET_TRUNCATE,
    };
    endpoint_attach(call->endpoint, operation, &entry);
    return entry.match_bits;
}

static void send_request(struct call *call, struct selftest_destination callee,
                         struct selftest_message *request, const struct call_bulk *bulk)
{
    struct efalnet_transfer put = {
        .region = call->memory.region,
        .offset = call->memory.offset,
        .length = SELFTEST_MESSAGE_SIZE,
        .target = public_nid(nid_from_small(callee.nid)),
        .pid = callee.pid,
        .portal = selftest_portal_of(request->service),
        .match_bits = request->service,
        .source = call->source,
    };
    struct call_bulk reply = {span_at(call->memory, SELFTEST_MESSAGE_SIZE), SELFTEST_MESSAGE_SIZE,
                              EFALNET_ALLOW_PUT};

    /* The daemon takes commands in order, so the entries are there before the request leaves. */
    request->version = SELFTEST_VERSION;
    request->reply_id = attach_buffer(call, &call->awaiting, &put, &reply);
    request->bulk_id = bulk ? attach_buffer(call, &call->bulk_transfer, &put, bulk) : 0;
    selftest_encode(request, span_data(call->memory));
    endpoint_put(call->endpoint, &call->sending, &put);
}

void call_start(struct call *call, struct selftest_destination callee,
                struct selftest_message *request, const struct call_bulk *bulk)
{
    struct endpoint *endpoint = call->endpoint;
    call->active = true;
    call->deadline = endpoint->now + endpoint->timeout_ms * MILLISECOND;
    call->service = request->service;
    call->bulk_length = bulk ? bulk->length : 0;
    call->reply.status = 0;
    call->status = selftest_request_is_safe(request) ? 0 : -EINVAL;
    LIST_INSERT_HEAD(&endpoint->calls, call, link);
    if (call->status)
        endpoint_sync(endpoint, &call->sending);
    else
        send_request(call, callee, request, bulk);
}
