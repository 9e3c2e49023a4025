#include "selftest/gate.h"

#include "selftest/pattern.h"

#define SERVICE_BITS 0xfU

/* The trays together promise a quarter of the exchanges, and leave the rest for slow callers. */
static uint32_t tray_room(const struct gate *gate)
{
    return gate->capacity / (4 * GATE_TRAYS);
}

static void set_out_trays(struct gate *gate)
{
    uint32_t room = tray_room(gate);
    for (struct tray *tray = gate->trays; tray < gate->trays + GATE_TRAYS; tray++) {
        if (tray->entry.id || gate->unpromised < room)
            continue;
        struct efalnet_entry entry = {
            .region = tray->memory.region,
            .offset = tray->memory.offset,
            .length = room * SELFTEST_MESSAGE_SIZE,
            .portal = gate->portal,
            .ignore_bits = SERVICE_BITS,
            .threshold = room,
            .max_size = SELFTEST_MESSAGE_SIZE,
            .flags = EFALNET_ALLOW_PUT | EFALNET_AUTO_UNLINK | EFALNET_TRUNCATE,
        };
        gate->unpromised -= room;
        endpoint_attach(gate->endpoint, &tray->entry, &entry);
    }
}

static void finish(struct exchange *exchange)
{
    struct gate *gate = exchange->gate;
    if (exchange->replying.id || exchange->moving.id)
        return;
    exchange->next_free = gate->free;
    gate->free = exchange;
    gate->unpromised++;
    set_out_trays(gate);
}

void exchange_drop(struct exchange *exchange)
{
    exchange->gate->endpoint->counters.requests_dropped++;
    finish(exchange);
}

/* Back the way that the request came, which is how the caller's entries know us. */
static struct efalnet_transfer to_caller(const struct exchange *exchange, uint64_t id,
                                         struct span span, uint32_t length)
{
    return (struct efalnet_transfer){
        .region = span.region,
        .offset = span.offset,
        .length = length,
        .target = exchange->caller,
        .pid = exchange->pid,
        .source = exchange->self,
        .portal = SELFTEST_REPLY_PORTAL,
        .match_bits = id,
        .flags = EFALNET_EXACT_NID,
    };
}

static void on_replied(void *owner, const struct efalnet_event *event)
{
    struct exchange *exchange = owner;
    exchange->gate->endpoint->counters.rpc_errors += event->status != 0;
    finish(exchange);
}

void exchange_reply(struct exchange *exchange)
{
    struct efalnet_transfer put =
        to_caller(exchange, exchange->request.reply_id, exchange->memory, SELFTEST_MESSAGE_SIZE);
    selftest_encode(&exchange->reply, span_data(exchange->memory));
    endpoint_put(exchange->gate->endpoint, &exchange->replying, &put);
}

static void on_delivered(void *owner, const struct efalnet_event *event)
{
    struct exchange *exchange = owner;
    if (event->status == 0)
        exchange->gate->endpoint->counters.bulk_sent += exchange->bulk_length;
    on_replied(exchange, event);
}

/* The caller waits for both, so the reply need not wait for the data. */
void exchange_deliver(struct exchange *exchange, uint32_t length)
{
    struct endpoint *endpoint = exchange->gate->endpoint;
    struct efalnet_transfer put =
        to_caller(exchange, exchange->request.bulk_id, endpoint->pattern, length);
    exchange->bulk_length = length;
    exchange->moving.handle = on_delivered;
    endpoint_put(endpoint, &exchange->moving, &put);
    exchange_reply(exchange);
}

static void on_fetched(void *owner, const struct efalnet_event *event)
{
    struct exchange *exchange = owner;
    struct selftest_counters *counters = &exchange->gate->endpoint->counters;
    if (event->status || event->length != exchange->bulk_length) {
        counters->rpc_errors++;
        exchange_drop(exchange);
    } else {
        counters->bulk_fetched += event->length;
        exchange->fetched(exchange, exchange->claim.shelf ? event->data : NULL);
    }
    claim_release(&exchange->claim);
}

static void fetch_into(struct exchange *exchange, struct span span)
{
    struct efalnet_transfer get =
        to_caller(exchange, exchange->request.bulk_id, span, exchange->bulk_length);
    exchange->moving.handle = on_fetched;
    endpoint_get(exchange->gate->endpoint, &exchange->moving, &get);
}

static void on_granted(void *owner)
{
    struct exchange *exchange = owner;
    if (exchange->request.service == SELFTEST_BRW)
        pattern_spoil(span_data(exchange->claim.span), &exchange->request.bulk);
    fetch_into(exchange, exchange->claim.span);
}

void exchange_fetch(struct exchange *exchange, uint32_t length, bool keep,
                    void (*fetched)(struct exchange *exchange, const uint8_t *data))
{
    exchange->bulk_length = length;
    exchange->fetched = fetched;
    if (keep)
        buffers_claim(exchange->gate->buffers, &exchange->claim, length);
    else
        fetch_into(exchange, exchange->gate->endpoint->discard);
}

static void take_request(struct gate *gate, const struct efalnet_event *event)
{
    struct exchange *exchange = gate->free;
    const struct selftest_message *request = &exchange->request;
    gate->free = exchange->next_free;
    gate->endpoint->counters.requests_received++;
    exchange->caller = event->source;
    exchange->self = event->target;
    exchange->pid = event->pid;
    if (event->status == 0 &&
        selftest_decode(event->data, event->requested_length, &exchange->request) &&
        !request->is_reply && request->service == event->match_bits &&
        selftest_portal_of(request->service) == gate->portal)
        gate->serve(exchange);
    else
        exchange_drop(exchange);
}

static void on_tray_event(void *owner, const struct efalnet_event *event)
{
    struct tray *tray = owner;
    if (event->type == EFALNET_EVENT_UNLINK) {
        endpoint_fail(tray->gate->endpoint, unlink_cause(event));
        return;
    }
    take_request(tray->gate, event);
    if (event->flags & EFALNET_FINAL)
        set_out_trays(tray->gate);
}

int gate_open(struct gate *gate)
{
    struct endpoint *endpoint = gate->endpoint;
    size_t tray_size = tray_room(gate) * SELFTEST_MESSAGE_SIZE;
    struct span requests;
    struct span replies;
    if (endpoint_allocate(endpoint, GATE_TRAYS * tray_size, EFALNET_REGION_SINK, &requests) ||
        endpoint_allocate(endpoint, gate->capacity * SELFTEST_MESSAGE_SIZE, EFALNET_REGION_SOURCE,
                          &replies) ||
        checked(efalnet_set_lazy(endpoint->session->net, gate->portal, true)))
        return EXIT_FAILURE;
    gate->exchanges = calloc(gate->capacity, sizeof *gate->exchanges);
    if (!gate->exchanges)
        return FAILURE("out of memory");
    for (uint32_t i = 0; i < gate->capacity; i++) {
        struct exchange *exchange = &gate->exchanges[i];
        *exchange = (struct exchange){
            .gate = gate,
            .next_free = gate->free,
            .memory = span_at(replies, i * SELFTEST_MESSAGE_SIZE),
            .replying = {.handle = on_replied, .owner = exchange},
            .moving.owner = exchange,
            .claim = {.granted = on_granted, .owner = exchange},
        };
        gate->free = exchange;
    }
    gate->unpromised = gate->capacity;
    for (uint32_t i = 0; i < GATE_TRAYS; i++)
        gate->trays[i] = (struct tray){gate,
                                       span_at(requests, i * tray_size),
                                       {.handle = on_tray_event, .owner = &gate->trays[i]}};
    set_out_trays(gate);
    return endpoint->status;
}

void gate_close(struct gate *gate)
{
    free(gate->exchanges);
}
