/* selftest --serve: a test node. It carries out what the rules decide. */
#include "selftest/client.h"
#include "selftest/pattern.h"
#include "selftest/rpc_server.h"
#include "selftest/rules.h"
#include "selftest/selftest.h"

#include <errno.h>

#define RPC_TIMEOUT_MS 64000 /* as a kernel's */
#define CONSOLE_EXCHANGES 1024U
#define TEST_EXCHANGES 2048U
#define TOKEN_MATCH_BITS UINT64_C(0x73656c6674657374) /* "selftest" */

struct node {
    struct endpoint endpoint;
    struct buffers buffers;
    struct client client;
    struct rules rules;
    struct rpc_server console_server, test_server;
    struct operation token_entry;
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
    counters->ending_sessions = node->client.detached != 0;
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

static void on_data(struct server_rpc *rpc, const uint8_t *data)
{
    if (data && !pattern_holds(data, &rpc->request.bulk))
        rpc->reply.status = EBADMSG;
    server_rpc_reply(rpc);
}

/* The session may have changed while the list was on its way, so the rules start afresh. */
static void on_list(struct server_rpc *rpc, const uint8_t *list)
{
    struct node *node = rpc->server->owner;
    rules_handle(&node->rules, &rpc->request, list, milliseconds(node), &rpc->reply);
    server_rpc_reply(rpc);
}

static void serve(struct server_rpc *rpc)
{
    struct node *node = rpc->server->owner;
    const struct selftest_message *request = &rpc->request;
    const struct selftest_bulk *bulk = &request->bulk;
    switch (rules_handle(&node->rules, request, NULL, milliseconds(node), &rpc->reply)) {
    case RULES_DROP:
        server_rpc_drop(rpc);
        break;
    case RULES_REPLY:
        server_rpc_reply(rpc);
        break;
    case RULES_COUNT:
        add_counters(node, &rpc->reply.counters);
        server_rpc_reply(rpc);
        break;
    case RULES_FETCH_LIST:
        server_rpc_get_bulk(rpc, request->destination_count * SELFTEST_DESTINATION_SIZE, true,
                            on_list);
        break;
    case RULES_MOVE_BULK:
        if (bulk->direction == SELFTEST_READ)
            server_rpc_put_bulk(rpc, bulk->length);
        else
            server_rpc_get_bulk(rpc, bulk->length, pattern_is_checked(bulk), on_data);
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
static int check_only_node(struct node *node)
{
    struct endpoint *endpoint = &node->endpoint;
    uint64_t token = endpoint->next_id++;
    uint64_t oldest = 0;
    const struct efalnet_nid self = public_nid(nid_loopback);
    struct span memory;
    if (endpoint_allocate(endpoint, sizeof token, EFALNET_REGION_PRIVATE_SOURCE, &memory))
        return EXIT_FAILURE;
    memcpy(span_data(memory), &token, sizeof token);
    struct efalnet_entry entry = {
        .region = memory.region,
        .length = sizeof token,
        .portal = SELFTEST_REPLY_PORTAL,
        .match_bits = TOKEN_MATCH_BITS,
        .flags = EFALNET_ALLOW_GET | EFALNET_MANAGE_REMOTE,
    };
    endpoint_attach(endpoint, &node->token_entry, &entry);
    if (endpoint->status)
        return EXIT_FAILURE;
    int64_t result = efalnet_get(endpoint->session->net, &self, entry.portal, entry.match_bits, 0,
                                 &oldest, sizeof oldest);
    if (result < 0)
        return FAILURE("%s", result == -EPERM ? ENDPOINT_NOT_PERMITTED : efalnet_error());
    return oldest == token ? EXIT_SUCCESS
                           : FAILURE("another 'efalnetctl selftest --serve' is using this daemon; "
                                     "one is enough, so use that or stop it");
}

static int open_server(struct node *node, struct rpc_server *server, enum selftest_portal portal,
                       uint32_t capacity)
{
    *server = (struct rpc_server){
        .endpoint = &node->endpoint,
        .buffers = &node->buffers,
        .portal = portal,
        .capacity = capacity,
        .serve = serve,
        .owner = node,
    };
    return rpc_server_open(server);
}

static int run(struct node *node, struct session *session)
{
    struct endpoint *endpoint = &node->endpoint;
    uint64_t timeout_ms = arguments_number(&session->arguments, OPTION_TIMEOUT, RPC_TIMEOUT_MS);
    node->rules.runner = (struct runner){&node->client, free_units, start_test, stop_test};
    if (endpoint_open(endpoint, session, (uint32_t)timeout_ms) || check_only_node(node) ||
        buffers_open(&node->buffers, endpoint) ||
        client_open(&node->client, endpoint, &node->buffers, UNITS_MAX) ||
        open_server(node, &node->test_server, SELFTEST_TEST_PORTAL, TEST_EXCHANGES) ||
        open_server(node, &node->console_server, SELFTEST_SESSION_PORTAL, CONSOLE_EXCHANGES) ||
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
    rpc_server_close(&node->console_server);
    rpc_server_close(&node->test_server);
    client_close(&node->client);
    free(node);
    return status;
}
