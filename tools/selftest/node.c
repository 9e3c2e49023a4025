/* selftest --serve: a test node. It carries out what the rules decide. */
#include "selftest/client.h"
#include "selftest/gate.h"
#include "selftest/pattern.h"
#include "selftest/rules.h"
#include "selftest/selftest.h"

#include <errno.h>

#define RPC_TIMEOUT_MS 64000 /* as a kernel's */
#define CONSOLE_EXCHANGES 1024U
#define TEST_EXCHANGES 2048U
#define SEAT_MATCH_BITS UINT64_C(0x73656c6674657374) /* "selftest" */

struct node {
    struct endpoint endpoint;
    struct buffers buffers;
    struct client client;
    struct rules rules;
    struct gate console_gate, test_gate;
    struct operation seat;
};

static uint64_t milliseconds(const struct node *node)
{
    return node->endpoint.now / MILLISECOND;
}

static uint64_t count_of(const json_t *tree, const char *key)
{
    return integer_in(json_object_get(tree, "statistics"), key);
}

static void add_counters(struct node *node, struct selftest_counters *counters)
{
    const struct selftest_counters *rpcs = &node->endpoint.counters;
    counters->ending_sessions = node->client.orphans != 0;
    counters->rpc_errors = rpcs->rpc_errors;
    counters->requests_sent = rpcs->requests_sent;
    counters->requests_received = rpcs->requests_received;
    counters->requests_dropped = rpcs->requests_dropped;
    counters->rpcs_expired = rpcs->rpcs_expired;
    counters->bulk_fetched = rpcs->bulk_fetched;
    counters->bulk_sent = rpcs->bulk_sent;

    json_t *tree = endpoint_show(&node->endpoint, "stats show");
    counters->msgs_alloc = (uint32_t)count_of(tree, "msgs_alloc");
    counters->msgs_max = (uint32_t)count_of(tree, "msgs_max");
    counters->errors = (uint32_t)count_of(tree, "errors");
    counters->send_count = (uint32_t)count_of(tree, "send_count");
    counters->recv_count = (uint32_t)count_of(tree, "recv_count");
    counters->route_count = (uint32_t)count_of(tree, "route_count");
    counters->drop_count = (uint32_t)count_of(tree, "drop_count");
    counters->send_length = count_of(tree, "send_length");
    counters->recv_length = count_of(tree, "recv_length");
    counters->route_length = count_of(tree, "route_length");
    counters->drop_length = count_of(tree, "drop_length");
    json_decref(tree);
}

static void on_data(struct exchange *exchange, const uint8_t *data)
{
    if (data && !pattern_holds(data, &exchange->request.bulk))
        exchange->reply.status = EBADMSG;
    exchange_reply(exchange);
}

/* The session may have changed while the list was on its way, so the rules start afresh. */
static void on_list(struct exchange *exchange, const uint8_t *list)
{
    struct node *node = exchange->gate->owner;
    rules_judge(&node->rules, &exchange->request, list, milliseconds(node), &exchange->reply);
    exchange_reply(exchange);
}

static void serve(struct exchange *exchange)
{
    struct node *node = exchange->gate->owner;
    const struct selftest_message *request = &exchange->request;
    const struct selftest_bulk *bulk = &request->bulk;
    switch (rules_judge(&node->rules, request, NULL, milliseconds(node), &exchange->reply)) {
    case VERDICT_DROP:
        exchange_drop(exchange);
        break;
    case VERDICT_REPLY:
        exchange_reply(exchange);
        break;
    case VERDICT_COUNT:
        add_counters(node, &exchange->reply.counters);
        exchange_reply(exchange);
        break;
    case VERDICT_FETCH_LIST:
        exchange_fetch(exchange, request->destination_count * SELFTEST_DESTINATION_SIZE, true,
                       on_list);
        break;
    case VERDICT_MOVE_BULK:
        if (bulk->direction == SELFTEST_READ)
            exchange_deliver(exchange, bulk->length);
        else
            exchange_fetch(exchange, bulk->length, pattern_is_checked(bulk), on_data);
        break;
    }
}

static uint32_t free_units(void *client)
{
    return ((const struct client *)client)->free_count;
}

static void start_test(void *client, struct test *test)
{
    client_start(client, test);
}

static void stop_test(void *client, struct test *test, enum stop_mode mode)
{
    client_stop(client, test, mode);
}

/*
 * Two nodes on one daemon would each get some of the requests. So each offers a token under the
 * same match bits and reads it back, and the daemon answers from the oldest entry.
 */
static int take_seat(struct node *node)
{
    struct endpoint *endpoint = &node->endpoint;
    uint64_t token = endpoint->next_id++;
    uint64_t oldest = 0;
    const struct efalnet_nid self = public_nid(nid_loopback);
    struct span memory;
    if (endpoint_allocate(endpoint, sizeof token, EFALNET_REGION_SOURCE, &memory))
        return EXIT_FAILURE;
    memcpy(span_data(memory), &token, sizeof token);
    struct efalnet_entry entry = {
        .region = memory.region,
        .length = sizeof token,
        .portal = SELFTEST_REPLY_PORTAL,
        .match_bits = SEAT_MATCH_BITS,
        .flags = EFALNET_ALLOW_GET | EFALNET_MANAGE_REMOTE,
    };
    endpoint_attach(endpoint, &node->seat, &entry);
    if (endpoint->status || checked(efalnet_get(endpoint->session->net, &self, entry.portal,
                                                entry.match_bits, 0, &oldest, sizeof oldest)))
        return EXIT_FAILURE;
    return oldest == token ? EXIT_SUCCESS
                           : FAILURE("another 'efalnetctl selftest --serve' is using this daemon; "
                                     "one is enough, so use that or stop it");
}

static int open_gate(struct node *node, struct gate *gate, enum selftest_portal portal,
                     uint32_t capacity)
{
    *gate = (struct gate){
        .endpoint = &node->endpoint,
        .buffers = &node->buffers,
        .portal = portal,
        .capacity = capacity,
        .serve = serve,
        .owner = node,
    };
    return gate_open(gate);
}

static int run(struct node *node, struct session *session)
{
    struct endpoint *endpoint = &node->endpoint;
    uint64_t timeout_ms = arguments_number(&session->arguments, OPTION_TIMEOUT, RPC_TIMEOUT_MS);
    node->rules.runner = (struct runner){&node->client, free_units, start_test, stop_test};
    if (endpoint_open(endpoint, session, (uint32_t)timeout_ms) || take_seat(node) ||
        buffers_open(&node->buffers, endpoint) ||
        client_open(&node->client, endpoint, &node->buffers, UNITS_MAX) ||
        open_gate(node, &node->test_gate, SELFTEST_TEST_PORTAL, TEST_EXCHANGES) ||
        open_gate(node, &node->console_gate, SELFTEST_SESSION_PORTAL, CONSOLE_EXCHANGES) ||
        checked(efalnet_sync(session->net)))
        return EXIT_FAILURE;
    catch_stop_and_say("serving");
    while (endpoint_serve(endpoint))
        rules_expire(&node->rules, milliseconds(node));
    return endpoint->status;
}

int selftest_serve(struct session *session)
{
    struct node *node = calloc(1, sizeof *node);
    if (!node)
        return FAILURE("out of memory");
    int status = run(node, session);
    rules_end_session(&node->rules);
    gate_close(&node->console_gate);
    gate_close(&node->test_gate);
    client_close(&node->client);
    free(node);
    return status;
}
