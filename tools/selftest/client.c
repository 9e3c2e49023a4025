#include "selftest/client.h"

#include "selftest/call.h"
#include "selftest/pattern.h"

#include <errno.h>

struct unit {
    struct client *client;
    struct test *test; /* NULL if the unit is free or detached */
    struct unit *next; /* in the free list, or among those that wait for one query */
    struct selftest_destination server;
    uint32_t remaining;
    uint32_t sequence;
    uint64_t started;
    struct reservation reservation;
    struct call call;
};

static void retire(struct unit *unit)
{
    struct client *client = unit->client;
    if (unit->test)
        unit->test->running--;
    else
        client->detached--;
    unit->test = NULL;
    unit->next = client->free;
    client->free = unit;
    client->free_count++;
}

static bool is_wanted(const struct unit *unit)
{
    return unit->test && !unit->test->stopping;
}

static bool needs_buffer(const struct selftest_message *spec)
{
    return spec->test_service == SELFTEST_BRW && spec->bulk.direction == SELFTEST_READ &&
           pattern_is_checked(&spec->bulk);
}

static void send_request(void *owner)
{
    struct unit *unit = owner;
    struct endpoint *endpoint = unit->client->endpoint;
    const struct selftest_message *spec = &unit->test->spec;
    struct selftest_message request = {
        .service = spec->test_service,
        .features = spec->features,
        .bulk = spec->bulk,
        .ping_magic = SELFTEST_PING_MAGIC,
        .sequence = unit->client->sequence++,
    };
    struct call_bulk bulk = {endpoint->pattern, spec->bulk.length, EFALNET_ALLOW_GET};
    if (spec->bulk.direction == SELFTEST_READ) {
        bulk.access = EFALNET_ALLOW_PUT;
        bulk.span = needs_buffer(spec) ? unit->reservation.span : endpoint->discard;
    }
    if (needs_buffer(spec))
        pattern_poison(span_data(bulk.span), &spec->bulk);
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
    const struct selftest_message *spec = &unit->test->spec;
    if (unit->remaining != SELFTEST_FOREVER)
        unit->remaining--;
    unit->started = unit->client->endpoint->now;
    if (needs_buffer(spec))
        buffers_reserve(unit->client->buffers, &unit->reservation, spec->bulk.length);
    else
        send_request(unit);
}

/* Why the unit's RPC failed, or NULL. */
static const char *failure_cause(const struct unit *unit)
{
    const struct selftest_message *spec = &unit->test->spec;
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
    if (needs_buffer(spec) && !pattern_holds(span_data(unit->reservation.span), &spec->bulk))
        return "its data arrived corrupt";
    return NULL;
}

static void count_error(const struct unit *unit, const char *cause)
{
    struct test *test = unit->test;
    if (test->errors++ == 0 && test->record) {
        test->record->failed_nid = unit->server.nid;
        test->record->failed_status = unit->call.status;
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
static bool check_reply(const struct unit *unit)
{
    if (!unit->test || unit->call.status == -EINTR)
        return false;
    const char *cause = failure_cause(unit);
    if (cause)
        count_error(unit, cause);
    return !cause;
}

static void on_query_done(struct unit *first)
{
    bool ready = check_reply(first);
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
        on_query_done(unit);
        return;
    }
    bool succeeded = check_reply(unit);
    if (succeeded && unit->test->record)
        record_success(unit->test->record, unit->started, unit->client->endpoint->now);
    if (!succeeded && unit->test && unit->test->spec.stop_on_error)
        unit->remaining = 0;
    reservation_release(&unit->reservation);
    advance(unit);
}

/*
 * A kernel without the server side of a test leaves a request waiting, which blocks its connection.
 * A server's units therefore start only after a batch query shows that it has the test.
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
        unit->call.source = public_nid(test->source);
        unit->remaining = test->spec.loop;
        first = unit;
    } while (++count < test->spec.concurrency);
    test->running += count;
    struct selftest_message query = {
        .service = SELFTEST_BATCH,
        .features = test->spec.features,
        .session = test->spec.session,
        .batch = test->spec.batch,
        .action = SELFTEST_QUERY,
        .test_index = 1,
    };
    call_start(&first->call, server, &query, NULL);
}

void client_start(struct client *client, struct test *test)
{
    test->stopping = false;
    for (uint32_t i = 0; i < test->spec.destination_count; i++)
        start_server(client, test, test->destinations[i]);
}

void client_stop(struct client *client, struct test *test, enum stop_mode mode)
{
    test->stopping = true;
    for (struct unit *unit = client->units; unit < client->units + client->capacity; unit++) {
        if (unit->test != test)
            continue;
        if (unit->reservation.waiting) {
            reservation_release(&unit->reservation);
            retire(unit);
            continue;
        }
        if (mode != STOP_DRAIN)
            call_abort(&unit->call, -EINTR);
        if (mode == STOP_DETACH) {
            unit->test = NULL;
            client->detached++;
        }
    }
}

int client_open(struct client *client, struct endpoint *endpoint, struct buffers *buffers,
                uint32_t capacity)
{
    *client = (struct client){.endpoint = endpoint, .buffers = buffers};
    struct span memory;
    if (endpoint_allocate(endpoint, capacity * CALL_MEMORY,
                          EFALNET_REGION_PRIVATE_SOURCE | EFALNET_REGION_SINK, &memory))
        return EXIT_FAILURE;
    client->units = calloc(capacity, sizeof *client->units);
    if (!client->units)
        return FAILURE("out of memory");
    client->capacity = client->free_count = capacity;
    for (uint32_t i = 0; i < capacity; i++) {
        struct unit *unit = &client->units[i];
        unit->client = client;
        unit->reservation = (struct reservation){.granted = send_request, .owner = unit};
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
