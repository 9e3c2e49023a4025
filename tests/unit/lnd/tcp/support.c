#include "support.h"

#include "lnd/tcp/socket.h"
#include "wire/bytes.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

static uint16_t port = 9880;

void tcp_world_begin(void)
{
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

void node_step(struct node *node)
{
    lnet_node_step(node->lnet, now);
}

struct nid nid_of(unsigned host)
{
    uint32_t address = host_address(host);

    return nid_make(net_make(NET_TYPE_TCP, 0), &address, sizeof address);
}

uint16_t world_port(void)
{
    return port;
}

int node_open(struct node *node, struct nid nid, struct node_options options, struct error *error)
{
    struct lnet_ni_options ni = {
        .net = nid_net(&nid),
        .interface = "lo",
        .tunables = {.peer_credits = 64, .credits = 256, .conns_per_peer = options.conns_per_peer},
        .workers = UINT64_MAX,
    };
    struct tcp_options tcp = {
        .port = port = options.port ? options.port : port,
        .accept_unprivileged = options.accept_unprivileged,
        .address.family = nid_is_large(&nid) ? AF_INET6 : AF_INET,
    };

    memcpy(tcp.address.bytes, nid.address, sizeof nid.address);
    return tcp_ni_open(node->lnet, &ni, &tcp, &node->ni, error);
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

static void count_link(struct lnd_peer *link, void *stats)
{
    link->queue->ni->lnd->describe(link, count_connection, stats);
}

unsigned node_connections(struct node *node, const char *state, const char *type, const char *role)
{
    struct stats stats = {state, type, role, 0};

    for (unsigned i = 0; i < node->ni->queue_count; i++)
        lnet_ni_queue_for_each_peer(node->ni->queues[i], count_link, &stats);
    return stats.count;
}

static bool is_ready(int descriptor, short events)
{
    return poll(&(struct pollfd){.fd = descriptor, .events = events}, 1, 0) == 1;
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

void peer_write(struct wire wire, const void *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        UNTIL(is_ready(wire.descriptor, POLLOUT));

        ssize_t written =
            send(wire.descriptor, (const char *)bytes + done, length - done, MSG_NOSIGNAL);
        cr_assert_gt(written, 0);
        done += written;
    }
}

void peer_read(struct wire wire, void *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        UNTIL(is_ready(wire.descriptor, POLLIN));

        ssize_t got = recv(wire.descriptor, (char *)bytes + done, length - done, 0);
        cr_assert_gt(got, 0, "the node hung up");
        done += got;
    }
}

bool peer_is_quiet(struct wire wire)
{
    run_briefly();
    return !is_ready(wire.descriptor, POLLIN);
}

int peer_await_close(struct wire wire)
{
    char byte;

    UNTIL(is_ready(wire.descriptor, POLLIN));

    ssize_t got = recv(wire.descriptor, &byte, 1, 0);
    int code = got < 0 ? errno : 0;
    cr_assert_leq(got, 0, "the node wrote more");
    close(wire.descriptor);
    return code;
}

struct socklnd_hello hello_from(struct nid sender, uint32_t type)
{
    return (struct socklnd_hello){
        .version = nid_is_large(&sender) ? SOCKLND_V4 : SOCKLND_V3,
        .sender = sender,
        .pid = LNET_PID,
        .incarnation = INCARNATION,
        .type = type,
    };
}

void peer_write_hello(struct wire wire, struct socklnd_hello hello)
{
    uint8_t bytes[SOCKLND_HELLO_MAX];

    peer_write(wire, bytes, socklnd_hello_encode(&hello, bytes));
}

struct socklnd_hello peer_read_hello(struct wire wire)
{
    struct tcp_hello_buffer greeting = {0};
    struct socklnd_hello hello;
    int code;

    UNTIL((code = tcp_socket_read_hello(wire.descriptor, &greeting, &hello)) != -EAGAIN);
    cr_assert_eq(code, 0, "no hello: %s", strerror(-code));
    return hello;
}

void peer_write_request(struct wire wire, const struct nid *called)
{
    uint8_t bytes[SOCKLND_REQUEST_MAX];

    peer_write(wire, bytes, socklnd_request_encode(called, bytes));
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

struct wire peer_take(int listener, struct socklnd_hello *hello)
{
    struct tcp_hello_buffer greeting = {0};
    struct wire wire;
    struct nid source;
    struct nid called;
    uint16_t source_port;

    UNTIL(is_ready(listener, POLLIN));
    wire.descriptor = tcp_socket_accept(listener, net_make(NET_TYPE_TCP, 0), &source, &source_port);
    UNTIL(tcp_socket_read_request(wire.descriptor, &greeting, &called) == 0);
    *hello = peer_read_hello(wire);
    wire.version = hello->version;
    cr_assert(nid_equal(&called, &hello->receiver));
    cr_assert(nid_equal(&source, &hello->sender), "it dials from its NID's address");
    cr_assert_eq(hello->pid, LNET_PID);
    return wire;
}

struct wire peer_admit(int listener, uint32_t type)
{
    struct socklnd_hello hello;
    struct wire wire = peer_take(listener, &hello);

    cr_assert_eq(hello.type, type);
    hello = hello_from(hello.receiver, socklnd_type_mirror(type));
    hello.version = wire.version;
    peer_write_hello(wire, hello);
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

void peer_write_head(struct wire wire, const struct lnet_header *header, uint64_t cookie)
{
    uint8_t bytes[SOCKLND_HEAD_MAX];
    size_t size = socklnd_head_encode(header, wire.version, bytes);

    store_le64(bytes + 8, cookie);
    peer_write(wire, bytes, size);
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
    static uint8_t bytes[LNET_MTU];
    struct frame got = {0};

    peer_read(wire, bytes, SOCKLND_FRAME_SIZE);
    got.frame = socklnd_frame_decode(bytes, false);
    if (got.frame.type == SOCKLND_NOOP)
        return got;
    cr_assert_eq(got.frame.type, SOCKLND_LNET);
    peer_read(wire, bytes, socklnd_head_size(wire.version) - SOCKLND_FRAME_SIZE);
    cr_assert_null(wire.version == SOCKLND_V4 ? lnet_header_decode(bytes, &got.header)
                                              : lnet_header_decode_small(bytes, &got.header));
    peer_read(wire, bytes, got.header.payload_length);
    cr_assert_eq(memcmp(bytes, test_data, got.header.payload_length), 0);
    return got;
}
