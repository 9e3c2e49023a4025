/*
 * The caller's side of RPC. A call is an entry for the reply, at an address that the daemon picks,
 * and a PUT that carries that address. The PUT's ACK shows early that a server's node has failed.
 */
#include "client/blocking.h"
#include "client/commands.h"
#include "client/compound.h"
#include "client/deadline.h"
#include "client/queue.h"
#include "client/rpc.h"
#include "client/staging.h"
#include "client/wait.h"

#include <stdlib.h>
#include <string.h>

#define DEFAULT_TIMEOUT_MS 10000U

struct call {
    struct compound compound;
    efalnet_id entry; /* each is 0 once it has ended */
    efalnet_id put;
    bool has_reply;
    struct efalnet_event result; /* its status is the first failure, unless a reply has come */
};

static void end_parts(struct compound *compound, int status)
{
    struct call *call = CONTAINER_OF(compound, struct call, compound);

    if (!call->has_reply && !call->result.status)
        call->result.status = status;
    commands_force_unlink(compound->net, call->entry);
    commands_force_unlink(compound->net, call->put);
}

static void take_reply(struct call *call, const struct efalnet_event *reply)
{
    uint64_t service = call->result.match_bits;
    uint32_t portal = call->result.portal;

    call->has_reply = true;
    call->result = *reply;
    call->result.match_bits = service;
    call->result.portal = portal;
    if (reply->header_data)
        call->result.status =
            reply->header_data <= RPC_ERRNO_MAX ? -(int32_t)reply->header_data : -EPROTO;
    else if (reply->requested_length > reply->length)
        call->result.status = -EMSGSIZE;
}

static bool on_part(void *owner, struct efalnet_event *event)
{
    struct call *call = owner;
    bool is_entry = event->id == call->entry;

    assert(is_entry || event->id == call->put);
    if (!(event->flags & EFALNET_FINAL))
        return false; /* a reply was cut short, and the entry stays for its resend */
    *(is_entry ? &call->entry : &call->put) = 0;
    if (event->type == EFALNET_EVENT_PUT && event->status == 0)
        take_reply(call, event);
    /* Only a daemon that stops unlinks the entry unasked. */
    if (is_entry || event->status)
        end_parts(&call->compound, event->status ? event->status : -ESHUTDOWN);
    if (call->entry || call->put)
        return false;
    *event = call->result;
    event->type = EFALNET_EVENT_REPLY;
    event->flags = EFALNET_FINAL;
    return compound_report(&call->compound, event);
}

static int queue_parts(struct call *call, struct efalnet_transfer put, uint64_t reply_offset,
                       uint32_t reply_size)
{
    struct efalnet *net = call->compound.net;
    const struct efalnet_entry entry = {
        .region = put.region,
        .offset = reply_offset,
        .length = reply_size,
        .portal = EFALNET_REPLY_PORTAL,
        .threshold = 1,
        .flags = EFALNET_REPLY_ADDRESS | EFALNET_ALLOW_PUT | EFALNET_TRUNCATE | EFALNET_AUTO_UNLINK,
    };
    efalnet_id id = commands_set_handler(net, commands_attach(net, &entry), on_part, call);
    if (id < 0)
        return (int)id;
    call->entry = id;

    put.match_bits = put.match_bits << RPC_SERVICE_SHIFT | put.timeout_ms;
    put.flags |= EFALNET_REPLY_ADDRESS | EFALNET_ACK;
    id = commands_transfer(net, &put, EFALNET_COMMAND_PUT);
    if (commands_set_handler(net, id, on_part, call) < 0)
        end_parts(&call->compound, (int)id);
    else
        call->put = id;
    return 0;
}

static int check_call(const struct efalnet *net, const struct efalnet_transfer *request,
                      uint64_t reply_offset, uint32_t reply_size)
{
    if (request->match_bits > UINT32_MAX || request->header_data || request->remote_offset ||
        request->flags & ~EFALNET_EXACT_NID)
        return CLIENT_FAIL(-EINVAL, "a call's match_bits are a service below 2^32, and it takes no "
                                    "header_data, remote_offset or flag but EFALNET_EXACT_NID");
    int result = queue_check_transfer(request, false);
    if (result == 0)
        result = queue_check_buffer(net, request->region, request->offset, request->length);
    return result < 0 ? result : queue_check_buffer(net, request->region, reply_offset, reply_size);
}

efalnet_id efalnet_queue_call(struct efalnet *net, const struct efalnet_transfer *request,
                              uint64_t reply_offset, uint32_t reply_size)
{
    int result = check_call(net, request, reply_offset, reply_size);
    if (result < 0)
        return result;
    struct call *call = malloc(sizeof *call);
    if (!call)
        return client_fail_errno("queue a call");
    struct efalnet_transfer put = *request;

    put.timeout_ms = put.timeout_ms ? put.timeout_ms : DEFAULT_TIMEOUT_MS;
    *call = (struct call){
        .compound = {.net = net, .unlink = end_parts},
        .result = {.portal = put.portal, .match_bits = put.match_bits, .target = put.target},
    };
    if (put.timeout_ms != EFALNET_NO_TIMEOUT)
        call->compound.deadline = monotonic_now() + put.timeout_ms * MILLISECOND;
    result = compound_begin(&call->compound, put.user_data);
    if (result == 0)
        result = queue_parts(call, put, reply_offset, reply_size);
    if (result == 0)
        return call->compound.id;
    compound_free(&call->compound);
    return result;
}

/* The deadline holds even if the daemon is stuck. The call then ends later, unseen. */
static void await_result(struct efalnet *net, efalnet_id id, nanos deadline,
                         struct efalnet_event *result)
{
    commands_set_handler(net, id, blocking_store_event, result);
    while (wait_until_own(net, blocking_is_final, result, deadline_remaining_ms(deadline)) ==
           -EINTR)
        continue;
    if (blocking_is_final(result))
        return;
    slots_find(&net->slots, id)->owner = NULL;
    commands_force_unlink(net, id);
    commands_flush(net);
    result->status = -ETIMEDOUT;
}

static int explain(const struct efalnet_transfer *request, const struct efalnet_event *result)
{
    char nid[EFALNET_NID_TEXT_SIZE];
    const char *cause = efalnet_status_text(result->status);

    if (result->header_data)
        cause = strerror(-result->status);
    else if (result->status == -EMSGSIZE)
        cause = "the reply is longer than its buffer; give more room";
    else if (result->status == -ETIMEDOUT)
        cause = "no reply in time; the server is slow or down, or nothing serves that number";
    return CLIENT_FAIL(result->status, "the call to %s (portal %u, service %u) %s: %s",
                       efalnet_nid_format(&request->target, nid), request->portal,
                       (uint32_t)request->match_bits,
                       result->header_data ? "was refused by the server" : "failed", cause);
}

ssize_t efalnet_call(struct efalnet *net, const struct efalnet_nid *server, uint32_t portal,
                     uint32_t service, const void *request, size_t length, void *reply, size_t size,
                     int timeout_ms)
{
    nanos deadline = deadline_after(timeout_ms);
    uint32_t room = (uint32_t)MIN(size, EFALNET_MTU);
    struct efalnet_transfer put = {
        .length = length,
        .target = *server,
        .portal = portal,
        .match_bits = service,
        .timeout_ms = timeout_ms < 0 ? EFALNET_NO_TIMEOUT : (uint32_t)MAX(timeout_ms, 1),
    };
    int status = commands_check_length(length);
    if (status < 0 || (status = staging_take(net, length + room, &put.region, &put.offset)) < 0)
        return status;
    if (length)
        memcpy(put.region->data + put.offset, request, length);
    efalnet_id id = efalnet_queue_call(net, &put, put.offset + length, room);
    if (id < 0)
        return id;

    struct efalnet_event result = {0};
    await_result(net, id, deadline, &result);
    if (result.status)
        return explain(&put, &result);
    size_t received = MIN(result.length, room);
    if (received)
        memcpy(reply, put.region->data + put.offset + length, received);
    return (ssize_t)received;
}
