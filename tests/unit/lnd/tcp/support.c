#include "support.h"

#include "lnd/tcp/socket.h"

#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

static uint16_t port = 9880;

static void step_until_ready(int descriptor, short events)
{
    UNTIL(is_ready(descriptor, events));
}

void tcp_world_begin(void)
{
    peer_await = step_until_ready;
    world_begin(SECOND, NULL);
}

void run_command(const char *command)
{
    cr_assert_eq(system(command), 0, "failed: %s", command);
}

void enter_namespace(void)
{
    if (unshare(CLONE_NEWNET) != 0)
        cr_skip_test("a network namespace takes root");
    run_command("ip link set lo up");
}

struct nid nid_of(unsigned host)
{
    uint32_t address = host_address(host);

    return nid_make(net_make(NET_TYPE_TCP, 0), &address, sizeof address);
}

int node_open(struct node *node, struct nid nid, struct node_options options, struct error *error)
{
    const struct stack_ni spec = {
        .net = nid_net(&nid),
        .interface = "lo",
        .tunables = {.peer_credits = 64,
                     .credits = 256,
                     .lnd[TCP_CONNS_PER_PEER] = options.conns_per_peer},
        .address = nid.address,
        .is_ipv6 = nid_is_large(&nid),
        .port = port = options.port ? options.port : port,
        .accept_unprivileged = options.accept_unprivileged,
    };

    return stack_try_open(node->lnet, spec, &node->ni, error);
}

struct node *node_start(struct nid nid, struct node_options options)
{
    static struct node nodes[16];
    static size_t count;
    struct error error;

    cr_assert_lt(count, ARRAY_LENGTH(nodes));
    struct node *node = &nodes[count++];

    node_create(node, (struct lnet_settings){.workers = options.workers,
                                             .transaction_timeout = TIMEOUT + SECOND,
                                             .recovery_interval = SECOND,
                                             .limits = options.limits});
    cr_assert_eq(node_open(node, nid, options, &error), 0, "%s", error.text);
    node_serve(node, node->ni);
    return node;
}

struct lnet_operation_spec operation_to(struct node *node, const struct nid *target,
                                        enum lnet_type type, uint32_t length)
{
    struct lnet_operation_spec spec = node_operation(node, target, type, length);

    spec.ack = type == LNET_PUT;
    return spec;
}

void node_put(struct node *node, const struct nid *target, uint32_t length)
{
    struct lnet_operation_spec spec = operation_to(node, target, LNET_PUT, length);

    node_run(node, spec);
}

void node_post(struct node *node, const struct nid *target, uint32_t length)
{
    struct lnet_operation_spec spec = operation_to(node, target, LNET_PUT, length);

    spec.ack = false;
    spec.send_event = true;
    node_run(node, spec);
}

struct stats {
    const char *state, *type, *role;
    unsigned count;
};

static bool fits(const char *wanted, const char *found)
{
    return !wanted || strcmp(wanted, found) == 0;
}

static void count_connection(const struct lnet_connection_info *info, void *context)
{
    struct stats *stats = context;

    stats->count += fits(stats->state, info->state) && fits(stats->type, info->type) &&
                    fits(stats->role, info->role);
}

static void count_peer(struct lnd_peer *lnd_peer, void *stats)
{
    lnd_peer->queue->ni->lnd->describe(lnd_peer, count_connection, stats);
}

unsigned node_connections(struct node *node, const char *state, const char *type, const char *role)
{
    struct stats stats = {state, type, role, 0};

    for (unsigned i = 0; i < node->ni->queue_count; i++)
        lnet_ni_queue_for_each_peer(node->ni->queues[i], count_peer, &stats);
    return stats.count;
}

void assert_logged(const char *part)
{
    cr_assert_not_null(strstr(reports.log, part), "'%s' is not in: %.900s", part, reports.log);
}

int peer_listen(struct nid nid)
{
    int listener = tcp_socket_listen(&nid, port);

    cr_assert_geq(listener, 0);
    return listener;
}

bool peer_is_called(int listener)
{
    run_briefly();
    return is_ready(listener, POLLIN);
}

struct wire peer_connect(struct nid from, uint16_t from_port, const struct node *to)
{
    struct wire wire = {.version = SOCKLND_V3};
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(from_port)};

    if (from_port == 0) {
        wire.descriptor = tcp_socket_connect(&from, &to->nid, port);
    } else {
        wire.descriptor = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
        memcpy(&address.sin_addr, from.address, sizeof address.sin_addr);
        cr_assert_eq(bind(wire.descriptor, (struct sockaddr *)&address, sizeof address), 0);
        memcpy(&address.sin_addr, to->nid.address, sizeof address.sin_addr);
        address.sin_port = htons(port);
        cr_assert(connect(wire.descriptor, (struct sockaddr *)&address, sizeof address) == 0 ||
                  errno == EINPROGRESS);
    }
    cr_assert_geq(wire.descriptor, 0);
    UNTIL(is_ready(wire.descriptor, POLLOUT));
    return wire;
}

bool peer_is_quiet(struct wire wire)
{
    run_briefly();
    return !is_ready(wire.descriptor, POLLIN);
}

struct wire peer_call(const struct node *to, struct socklnd_hello hello)
{
    struct wire wire = peer_connect(hello.sender, 0, to);

    wire.version = hello.version;
    peer_write_request(wire, &to->nid);
    peer_write_hello(wire, hello);
    return wire;
}

struct wire peer_join(const struct node *to, struct socklnd_hello hello)
{
    struct wire wire = peer_call(to, hello);
    struct socklnd_hello answer = peer_read_hello(wire);

    cr_assert_eq(answer.type, socklnd_type_mirror(hello.type));
    cr_assert_eq(answer.version, hello.version);
    return wire;
}

struct lnet_header put_header(struct nid from, const struct node *to, uint32_t length)
{
    return (struct lnet_header){
        .destination = to->nid,
        .source = from,
        .destination_pid = LNET_PID,
        .source_pid = LNET_PID,
        .type = LNET_PUT,
        .payload_length = length,
        .handle = LNET_NO_HANDLE,
        .match_bits = SINK_BITS,
        .put.portal = PORTAL,
    };
}

void peer_write_put(struct wire wire, struct nid from, const struct node *to, uint32_t length,
                    uint64_t cookie)
{
    struct lnet_header header = put_header(from, to, length);

    peer_write_head(wire, &header, cookie);
    peer_write(wire, test_data, length);
}

struct frame peer_read_frame(struct wire wire)
{
    struct frame got;

    cr_assert(peer_try_read_frame(wire, &got), "the node hung up");
    cr_assert_eq(memcmp(got.payload, test_data, got.header.payload_length), 0);
    return got;
}
