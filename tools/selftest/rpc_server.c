#include "selftest/rpc_server.h"

#include "selftest/pattern.h"

#define SERVICE_BITS 0xfU

/* The posted buffers reserve a quarter of the RPCs. The rest are for requests in progress. */
static uint32_t requests_per_buffer(const struct rpc_server *server)
{
    return server->capacity / (4 * REQUEST_BUFFERS);
}

static void post_buffers(struct rpc_server *server)
{
    uint32_t room = requests_per_buffer(server);
    for (struct request_buffer *buffer = server->request_buffers;
         buffer < server->request_buffers + REQUEST_BUFFERS; buffer++) {
        if (buffer->entry.id || server->unreserved < room)
            continue;
        struct efalnet_entry entry = {
            .region = buffer->memory.region,
            .offset = buffer->memory.offset,
            .length = room * SELFTEST_MESSAGE_SIZE,
            .portal = server->portal,
            .ignore_bits = SERVICE_BITS,
            .threshold = room,
            .max_size = SELFTEST_MESSAGE_SIZE,
            .flags = EFALNET_ALLOW_PUT | EFALNET_AUTO_UNLINK | EFALNET_TRUNCATE,
        };
        server->unreserved -= room;
        endpoint_attach(server->endpoint, &buffer->entry, &entry);
    }
}

static void finish(struct server_rpc *rpc)
{
    struct rpc_server *server = rpc->server;
    if (rpc->replying.id || rpc->bulk_transfer.id)
        return;
    rpc->next_free = server->free;
    server->free = rpc;
    server->unreserved++;
    post_buffers(server);
}

void server_rpc_drop(struct server_rpc *rpc)
{
    rpc->server->endpoint->counters.requests_dropped++;
    finish(rpc);
}

/* Uses the request's two NIDs, because the caller's entries match on our NID. */
static struct efalnet_transfer to_caller(const struct server_rpc *rpc, uint64_t id,
                                         struct span span, uint32_t length)
{
    return (struct efalnet_transfer){
        .region = span.region,
        .offset = span.offset,
        .length = length,
        .target = rpc->caller,
        .pid = rpc->pid,
        .source = rpc->self,
        .portal = SELFTEST_REPLY_PORTAL,
        .match_bits = id,
        .flags = EFALNET_EXACT_NID,
    };
}

static void on_replied(void *owner, const struct efalnet_event *event)
{
    struct server_rpc *rpc = owner;
    rpc->server->endpoint->counters.rpc_errors += event->status != 0;
    finish(rpc);
}

void server_rpc_reply(struct server_rpc *rpc)
{
    struct efalnet_transfer put =
        to_caller(rpc, rpc->request.reply_id, rpc->memory, SELFTEST_MESSAGE_SIZE);
    put.flags |= EFALNET_NO_WAKE;
    selftest_encode(&rpc->reply, span_data(rpc->memory));
    endpoint_put(rpc->server->endpoint, &rpc->replying, &put);
}

static void on_bulk_sent(void *owner, const struct efalnet_event *event)
{
    struct server_rpc *rpc = owner;
    if (event->status == 0)
        rpc->server->endpoint->counters.bulk_sent += rpc->bulk_length;
    on_replied(rpc, event);
}

/* The caller waits for both, so the reply need not wait for the data. */
void server_rpc_put_bulk(struct server_rpc *rpc, uint32_t length)
{
    struct endpoint *endpoint = rpc->server->endpoint;
    struct efalnet_transfer put = to_caller(rpc, rpc->request.bulk_id, endpoint->pattern, length);
    rpc->bulk_length = length;
    rpc->bulk_transfer.handle = on_bulk_sent;
    endpoint_put(endpoint, &rpc->bulk_transfer, &put);
    server_rpc_reply(rpc);
}

static void on_fetched(void *owner, const struct efalnet_event *event)
{
    struct server_rpc *rpc = owner;
    struct selftest_counters *counters = &rpc->server->endpoint->counters;
    if (event->status || event->length != rpc->bulk_length) {
        counters->rpc_errors++;
        server_rpc_drop(rpc);
    } else {
        counters->bulk_fetched += event->length;
        rpc->fetched(rpc, rpc->reservation.pool ? event->data : NULL);
    }
    reservation_release(&rpc->reservation);
}

static void fetch_into(struct server_rpc *rpc, struct span span)
{
    struct efalnet_transfer get = to_caller(rpc, rpc->request.bulk_id, span, rpc->bulk_length);
    rpc->bulk_transfer.handle = on_fetched;
    endpoint_get(rpc->server->endpoint, &rpc->bulk_transfer, &get);
}

static void on_granted(void *owner)
{
    struct server_rpc *rpc = owner;
    if (rpc->request.service == SELFTEST_BRW)
        pattern_poison(span_data(rpc->reservation.span), &rpc->request.bulk);
    fetch_into(rpc, rpc->reservation.span);
}

void server_rpc_get_bulk(struct server_rpc *rpc, uint32_t length, bool keep,
                         void (*fetched)(struct server_rpc *rpc, const uint8_t *data))
{
    rpc->bulk_length = length;
    rpc->fetched = fetched;
    if (keep)
        buffers_reserve(rpc->server->buffers, &rpc->reservation, length);
    else
        fetch_into(rpc, rpc->server->endpoint->discard);
}

static void take_request(struct rpc_server *server, const struct efalnet_event *event)
{
    struct server_rpc *rpc = server->free;
    const struct selftest_message *request = &rpc->request;
    server->free = rpc->next_free;
    server->endpoint->counters.requests_received++;
    rpc->caller = event->source;
    rpc->self = event->target;
    rpc->pid = event->pid;
    if (event->status == 0 &&
        selftest_decode(event->data, event->requested_length, &rpc->request) &&
        !request->is_reply && request->service == event->match_bits &&
        selftest_portal_of(request->service) == server->portal)
        server->serve(rpc);
    else
        server_rpc_drop(rpc);
}

static void on_buffer_event(void *owner, const struct efalnet_event *event)
{
    struct request_buffer *buffer = owner;
    if (event->type == EFALNET_EVENT_UNLINK) {
        endpoint_fail(buffer->server->endpoint, unlink_cause(event));
        return;
    }
    take_request(buffer->server, event);
    if (event->flags & EFALNET_FINAL)
        post_buffers(buffer->server);
}

int rpc_server_open(struct rpc_server *server)
{
    struct endpoint *endpoint = server->endpoint;
    size_t buffer_size = requests_per_buffer(server) * SELFTEST_MESSAGE_SIZE;
    struct span requests;
    struct span replies;
    if (endpoint_allocate(endpoint, REQUEST_BUFFERS * buffer_size, EFALNET_REGION_SINK,
                          &requests) ||
        endpoint_allocate(endpoint, server->capacity * SELFTEST_MESSAGE_SIZE,
                          EFALNET_REGION_PRIVATE_SOURCE, &replies) ||
        checked(efalnet_set_lazy(endpoint->session->net, server->portal, true)))
        return EXIT_FAILURE;
    server->rpcs = calloc(server->capacity, sizeof *server->rpcs);
    if (!server->rpcs)
        return FAILURE("out of memory");
    for (uint32_t i = 0; i < server->capacity; i++) {
        struct server_rpc *rpc = &server->rpcs[i];
        *rpc = (struct server_rpc){
            .server = server,
            .next_free = server->free,
            .memory = span_at(replies, i * SELFTEST_MESSAGE_SIZE),
            .replying = {.handle = on_replied, .owner = rpc},
            .bulk_transfer.owner = rpc,
            .reservation = {.granted = on_granted, .owner = rpc},
        };
        server->free = rpc;
    }
    server->unreserved = server->capacity;
    for (uint32_t i = 0; i < REQUEST_BUFFERS; i++)
        server->request_buffers[i] = (struct request_buffer){
            server,
            span_at(requests, i * buffer_size),
            {.handle = on_buffer_event, .owner = &server->request_buffers[i]}};
    post_buffers(server);
    return endpoint->status;
}

void rpc_server_close(struct rpc_server *server)
{
    free(server->rpcs);
}
