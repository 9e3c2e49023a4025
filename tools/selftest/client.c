#include "selftest/client.h"

#include "selftest/call.h"
#include "selftest/pattern.h"

#include <errno.h>

struct unit {
    struct client *client;
    struct test *test; /* NULL if it is free or an orphan */
    struct unit *next; /* that is free, or that waits for the same inquiry */
    struct selftest_destination server;
    uint32_t remaining;
    uint32_t sequence;
    uint64_t started;
    struct claim claim;
    struct call call;
};

static void retire(struct unit *unit)
{
    struct client *client = unit->client;
    if (unit->test)
        unit->test->running--;
    else
        client->orphans--;
    unit->test = NULL;
    unit->next = client->free;
    client->free = unit;
    client->free_count++;
}

static bool is_wanted(const struct unit *unit)
{
    return unit->test && !unit->test->stopping;
}

static bool needs_buffer(const struct selftest_message *order)
{
    return order->test_service == SELFTEST_BRW && order->bulk.direction == SELFTEST_READ &&
           pattern_is_checked(&order->bulk);
}

static void send_request(void *owner)
{
    struct unit *unit = owner;
    struct endpoint *endpoint = unit->client->endpoint;
    const struct selftest_message *order = &unit->test->order;
    struct selftest_message request = {
        .service = order->test_service,
        .features = order->features,
        .bulk = order->bulk,
        .ping_magic = SELFTEST_PING_MAGIC,
        .sequence = unit->client->sequence++,
    };
    struct call_bulk bulk = {endpoint->pattern, order->bulk.length, EFALNET_ALLOW_GET};
    if (order->bulk.direction == SELFTEST_READ) {
        bulk.access = EFALNET_ALLOW_PUT;
        bulk.span = needs_buffer(order) ? unit->claim.span : endpoint->discard;
    }
    if (needs_buffer(order))
        pattern_spoil(span_data(bulk.span), &order->bulk);
    unit->sequence = request.sequence;
    endpoint->counters.requests_sent++;
    call_start(&unit->call, unit->server, &request, request.service == SELFTEST_BRW ? &bulk : NULL);
}

static void advance(struct unit *unit)
{
    if (!is_wanted(unit) || unit->remaining == 0) {
        retire(unit);
        return;
    }
    const struct selftest_message *order = &unit->test->order;
    if (unit->remaining != SELFTEST_FOREVER)
        unit->remaining--;
    unit->started = unit->client->endpoint->now;
    if (needs_buffer(order))
        buffers_claim(unit->client->buffers, &unit->claim, order->bulk.length);
    else
        send_request(unit);
}

/* Why the unit's RPC failed, or NULL. */
static const char *find_fault(const struct unit *unit)
{
    const struct selftest_message *order = &unit->test->order;
    const struct selftest_message *reply = &unit->call.reply;
    if (unit->call.status)
        return efalnet_status_text(unit->call.status);
    if (reply->service == SELFTEST_BATCH)
        return reply->status ? "it has not been given the test" : NULL;
    if (reply->status)
        return reply->status == EBADMSG ? "it received corrupt data" : "it refused the request";
    if (reply->service == SELFTEST_PING &&
        (reply->ping_magic != SELFTEST_PING_MAGIC || reply->sequence != unit->sequence))
        return "its reply is not for the ping that was sent";
    if (needs_buffer(order) && !pattern_holds(span_data(unit->claim.span), &order->bulk))
        return "its data arrived corrupt";
    return NULL;
}

static void count_error(const struct unit *unit, const char *cause)
{
    struct test *test = unit->test;
    if (test->errors++ == 0 && test->record) {
        test->record->failed_nid = unit->server.nid;
        snprintf(test->record->cause, sizeof test->record->cause, "%s", cause);
    }
}

static void record_success(struct record *record, uint64_t start, uint64_t end)
{
    if (record->times.total == 0 || start < record->first_start)
        record->first_start = start;
    record->last_end = end;
    record->total_time += end - start;
    histogram_add(&record->times, end - start);
}

/* Returns whether the RPC succeeded. One that we aborted is no error. */
static bool judge(const struct unit *unit)
{
    if (!unit->test || unit->call.status == -EINTR)
        return false;
    const char *fault = find_fault(unit);
    if (fault)
        count_error(unit, fault);
    return !fault;
}

static void on_inquiry_done(struct unit *first)
{
    bool ready = judge(first);
    for (struct unit *unit = first, *next; unit; unit = next) {
        next = unit->next;
        if (!ready)
            unit->remaining = 0;
        advance(unit);
    }
}

static void on_call_done(void *owner)
{
    struct unit *unit = owner;
    if (unit->call.service == SELFTEST_BATCH) {
        on_inquiry_done(unit);
        return;
    }
    bool succeeded = judge(unit);
    if (succeeded && unit->test->record)
        record_success(unit->test->record, unit->started, unit->client->endpoint->now);
    if (!succeeded && unit->test && unit->test->order.stop_on_error)
        unit->remaining = 0;
    claim_release(&unit->claim);
    advance(unit);
}

/*
 * A kernel that has no server test leaves a request waiting, and its connection stuck behind it.
 * So the units of a server wait until it has said that it has a test in their batch.
 */
static void start_server(struct client *client, struct test *test,
                         struct selftest_destination server)
{
    struct unit *first = NULL;
    uint32_t count = 0;
    do {
        struct unit *unit = client->free;
        client->free = unit->next;
        client->free_count--;
        unit->next = first;
        unit->test = test;
        unit->server = server;
        unit->remaining = test->order.loop;
        first = unit;
    } while (++count < test->order.concurrency);
    test->running += count;
    struct selftest_message inquiry = {
        .service = SELFTEST_BATCH,
        .features = test->order.features,
        .session = test->order.session,
        .batch = test->order.batch,
        .action = SELFTEST_QUERY,
        .test_index = 1,
    };
    call_start(&first->call, server, &inquiry, NULL);
}

void client_start(struct client *client, struct test *test)
{
    test->stopping = false;
    for (uint32_t i = 0; i < test->order.destination_count; i++)
        start_server(client, test, test->destinations[i]);
}

void client_stop(struct client *client, struct test *test, enum stop_mode mode)
{
    test->stopping = true;
    for (struct unit *unit = client->units; unit < client->units + client->capacity; unit++) {
        if (unit->test != test)
            continue;
        if (unit->claim.waiting) {
            claim_release(&unit->claim);
            retire(unit);
            continue;
        }
        if (mode != STOP_GENTLY)
            call_abort(&unit->call, -EINTR);
        if (mode == STOP_FOR_GOOD) {
            unit->test = NULL;
            client->orphans++;
        }
    }
}

int client_open(struct client *client, struct endpoint *endpoint, struct buffers *buffers,
                uint32_t capacity)
{
    *client = (struct client){.endpoint = endpoint, .buffers = buffers};
    struct span memory;
    if (endpoint_allocate(endpoint, capacity * CALL_MEMORY,
                          EFALNET_REGION_SOURCE | EFALNET_REGION_SINK, &memory))
        return EXIT_FAILURE;
    client->units = calloc(capacity, sizeof *client->units);
    if (!client->units)
        return FAILURE("out of memory");
    client->capacity = client->free_count = capacity;
    for (uint32_t i = 0; i < capacity; i++) {
        struct unit *unit = &client->units[i];
        unit->client = client;
        unit->claim = (struct claim){.granted = send_request, .owner = unit};
        call_init(&unit->call, endpoint, span_at(memory, i * CALL_MEMORY), on_call_done, unit);
        unit->next = client->free;
        client->free = unit;
    }
    return EXIT_SUCCESS;
}

void client_close(struct client *client)
{
    free(client->units);
}
