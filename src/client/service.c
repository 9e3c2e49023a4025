/* The server's side of RPC. Requests arrive in an inbox, and each reply is one PUT. */
#include "client/service.h"

#include "client/callers.h"
#include "client/commands.h"
#include "client/deadline.h"
#include "client/inbox.h"
#include "client/rpc.h"
#include "client/staging.h"
#include "client/wait.h"

#include <string.h>

#define FINISH_TIMEOUT_MS 3000

/* The caller chooses its deadline, but not how long its reply may hold our memory. */
#define REPLY_TIMEOUT_MAX_MS 60000U

int efalnet_service_open(struct efalnet *net, uint32_t portal, uint32_t service,
                         struct efalnet_inbox **inbox)
{
    return efalnet_inbox_open(net, portal, (uint64_t)service << RPC_SERVICE_SHIFT, RPC_TIMEOUT_BITS,
                              inbox);
}

static struct efalnet_request request_of(const struct efalnet_event *put, nanos taken_at)
{
    uint32_t timeout_ms = put->match_bits & RPC_TIMEOUT_BITS;

    return (struct efalnet_request){
        .caller = put->initiator,
        .reply_bits = put->header_data,
        .deadline = timeout_ms == EFALNET_NO_TIMEOUT ? NEVER : taken_at + timeout_ms * MILLISECOND,
    };
}

ssize_t efalnet_serve(struct efalnet_inbox *inbox, void *data, size_t size,
                      struct efalnet_request *request, int timeout_ms)
{
    nanos deadline = deadline_after(timeout_ms);

    for (;;) {
        struct efalnet_event put;
        nanos taken_at;
        int result = inbox_peek(inbox, deadline_remaining_ms(deadline), &put, &taken_at);
        if (result < 0)
            return result;
        *request = request_of(&put, taken_at);
        nanos now = monotonic_now();
        bool is_awaited = request->reply_bits && now < request->deadline;
        bool is_taken = is_awaited && put.length <= size;

        if (is_taken && put.length)
            memcpy(data, put.data, put.length);
        inbox_pop(inbox);
        if (is_taken)
            return put.length;
        if (is_awaited)
            efalnet_reply(inbox_handle(inbox), request, -EMSGSIZE, NULL, 0);
        if (now >= deadline && inbox_is_empty(inbox))
            return CLIENT_FAIL(-ETIMEDOUT, "no request arrived within %d ms", timeout_ms);
    }
}

/* A reply that fails is the caller's loss, and its deadline tells it so. */
static bool on_reply_sent(void *owner, struct efalnet_event *event)
{
    struct efalnet *net = owner;

    (void)event;
    assert(net->replies_in_flight > 0);
    net->replies_in_flight--;
    return false;
}

static bool on_copy_sent(void *owner, struct efalnet_event *event)
{
    struct efalnet *net = caller_handle(owner);

    caller_release(owner, (uint32_t)event->user_data);
    return on_reply_sent(net, event);
}

static bool has_sent_replies(const void *owner)
{
    return ((const struct efalnet *)owner)->replies_in_flight == 0;
}

static uint32_t milliseconds_until(nanos deadline, nanos now)
{
    if (deadline == NEVER)
        return 0;
    return (uint32_t)MIN(howmany(deadline - now, MILLISECOND), REPLY_TIMEOUT_MAX_MS);
}

static int queue_empty(struct efalnet *net, const struct efalnet_transfer *put)
{
    efalnet_id id = commands_transfer(net, put, EFALNET_COMMAND_PUT);

    return commands_set_handler(net, id, on_reply_sent, net) < 0 ? (int)id : 0;
}

static int queue_copy(struct efalnet *net, struct efalnet_transfer *put, const void *data)
{
    struct caller *caller = NULL;
    int result = staging_take(net, put->length, &put->region, &put->offset);
    if (result < 0 || (result = caller_hold(&put->target, put->region, &caller)) < 0)
        return result;
    memcpy(put->region->data + put->offset, data, put->length);
    put->user_data = put->region->number;
    efalnet_id id = commands_transfer(net, put, EFALNET_COMMAND_PUT);
    if (commands_set_handler(net, id, on_copy_sent, caller) >= 0)
        return 0;
    caller_release(caller, put->region->number);
    return (int)id;
}

int efalnet_reply(struct efalnet *net, const struct efalnet_request *request, int status,
                  const void *data, size_t length)
{
    nanos now = monotonic_now();

    if (status > 0 || status < -RPC_ERRNO_MAX)
        return CLIENT_FAIL(-EINVAL, "a reply's status is 0 or a negative errno, not %d", status);
    int result = commands_check_length(length);
    if (result < 0 || now >= request->deadline)
        return result;
    /* A server with a backlog of requests does not wait, but must free its replies' buffers. */
    wait_poll(net);
    struct efalnet_transfer put = {
        .length = length,
        .target = request->caller,
        .portal = EFALNET_REPLY_PORTAL,
        .match_bits = request->reply_bits,
        .header_data = (uint64_t)-status,
        .timeout_ms = milliseconds_until(request->deadline, now),
    };
    result = length ? queue_copy(net, &put, data) : queue_empty(net, &put);
    if (result < 0)
        return result;
    net->replies_in_flight++;
    return efalnet_submit(net);
}

void service_finish_replies(struct efalnet *net)
{
    const struct error_text before = client_error;

    if (net->replies_in_flight)
        wait_until_own(net, has_sent_replies, net, FINISH_TIMEOUT_MS);
    client_error = before;
}
