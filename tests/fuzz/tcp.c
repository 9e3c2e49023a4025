/* The socklnd stream: connections in both directions, hellos and frames, through the real LND. */
#include "lib/kernel.h"
#include "node.h"

#include "lnd/tcp/stream.h"
#include "lnd/tcp/tcp.h"

#include <arpa/inet.h>

#define PORT 988
#define CONNECTIONS_MAX 64
#define INPUT_MAX (4U << 20)

/* The far end of a socket. */
static struct connection {
    struct socket *socket;
    struct peer *peer;
    bool has_sent_hello;
    bool has_heard;
    uint32_t version;
    struct socklnd_hello hello; /* the node's, once heard */
    struct tcp_stream stream;
    struct lnet_header header; /* of the frame that the node is sending */
} connections[CONNECTIONS_MAX];

static struct nid nid_of_host(uint8_t number)
{
    const net_id net = net_make(NET_TYPE_TCP, 0);

    if (world.settings & LARGE_NIDS)
        return nid_make(net, (const uint8_t[16])HOST6(number), 16);
    return nid_make(net, (const uint8_t[4])HOST(number), 4);
}

static struct connection *connection_at(size_t index)
{
    struct connection *connection = &connections[index];

    if (!connection->socket)
        *connection = (struct connection){
            .socket = kernel_socket(index), .peer = world.peers, .version = SOCKLND_V3};
    return connection;
}

/* What the node writes */

static bool hear_hello(struct connection *connection, struct tcp_bytes *output)
{
    struct nid called;
    int size = socklnd_request_decode(output->data, output->length, &called);
    size_t skipped = size > 0 ? (size_t)size : 0;

    if (skipped > output->length)
        return false;
    if (skipped && peer_with_nid(&called))
        connection->peer = peer_with_nid(&called);
    size =
        socklnd_hello_decode(output->data + skipped, output->length - skipped, &connection->hello);
    REQUIRE(size > 0);
    if (skipped + size > output->length)
        return false;
    REQUIRE(nid_equal(&connection->hello.sender, &world.tcp->nid));
    output->data += skipped + size;
    output->length -= skipped + size;
    tcp_stream_init(&connection->stream, &connection->hello);
    connection->version = connection->hello.version;
    return connection->has_heard = true;
}

static void hear(struct connection *connection)
{
    struct bytes *written = &connection->socket->output;
    struct tcp_bytes output = {written->data, written->length};
    enum tcp_item_kind kind;
    struct tcp_item item;

    if (output.length == 0 || (!connection->has_heard && !hear_hello(connection, &output)))
        return;
    while ((kind = tcp_stream_next(&connection->stream, &output, &item)) != TCP_ITEM_NONE) {
        REQUIRE(kind != TCP_ITEM_ERROR);
        if (kind == TCP_ITEM_MESSAGE) {
            connection->header = item.header;
            peer_hear(world.tcp, &item.header, connection);
        }
        if (kind != TCP_ITEM_NOOP)
            peer_check_payload(&connection->header, item.payload.data, item.payload.length);
    }
    written->length = 0;
}

void tcp_listen(void)
{
    for (size_t i = 0; kernel_socket(i); i++)
        hear(connection_at(i));
}

static void run_until_idle(void)
{
    node_run_until_idle();
    tcp_listen();
}

/* What the peers write */

static void write_frame(struct connection *connection, uint8_t *head, size_t size,
                        const uint8_t *payload, size_t length)
{
    struct socket *socket = connection->socket;

    if (socket->ended || socket->closed || socket->input.length > INPUT_MAX)
        return;
    bytes_append(&socket->input, head, apply_damage(head, size));
    bytes_append(&socket->input, payload, length);
}

static void write_hello(struct connection *connection, uint32_t type)
{
    uint8_t bytes[SOCKLND_REQUEST_MAX + SOCKLND_HELLO_MAX];
    size_t size = connection->socket->outgoing ? 0 : socklnd_request_encode(&world.tcp->nid, bytes);
    const struct socklnd_hello hello = {
        .incarnation = connection->peer->epoch,
        .sender = connection->peer->tcp,
        .receiver = world.tcp->nid,
        .version = connection->version,
        .pid = LNET_PID,
        .type = type,
    };

    connection->has_sent_hello = true;
    write_frame(connection, bytes, size + socklnd_hello_encode(&hello, bytes + size), NULL, 0);
}

static void write_message(struct connection *connection, const struct message *message,
                          bool wants_acknowledgement)
{
    uint8_t head[SOCKLND_HEAD_MAX];
    size_t size = socklnd_head_encode(&message->header, connection->version, head);

    head[8] = wants_acknowledgement; /* the zero-copy cookie */
    write_frame(connection, head, size, message->payload, message->header.payload_length);
}

/* Steps */

static void call(struct input *input)
{
    uint8_t how = take8(input);
    struct socket *socket = kernel_call(NULL);
    struct peer *peer = &world.peers[how & 1];
    uint16_t port = htons(how & 2 ? 40000 : 1023);
    size_t index;

    if (!socket || !kernel_pick(&(struct input){0}, &index))
        return;
    connection_at(index)->peer = peer;
    if (nid_is_large(&peer->tcp)) {
        socket->remote.ipv6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = port};
        memcpy(&socket->remote.ipv6.sin6_addr, peer->tcp.address, sizeof(struct in6_addr));
    } else {
        socket->remote.ipv4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = port};
        memcpy(&socket->remote.ipv4.sin_addr, peer->tcp.address, sizeof(struct in_addr));
    }
}

static void send_hello(struct input *input)
{
    static const uint32_t versions[] = {SOCKLND_V3, SOCKLND_V4, SOCKLND_V2, SOCKLND_V4 + 1};
    static const uint32_t types[] = {SOCKLND_ANY, SOCKLND_CONTROL, SOCKLND_BULK_IN,
                                     SOCKLND_BULK_OUT, SOCKLND_NONE};
    uint32_t version = PICK(input, versions);
    uint32_t type = PICK(input, types);
    size_t index;

    if (!kernel_pick(input, &index))
        return;
    connection_at(index)->version = version;
    write_hello(connection_at(index), type);
}

static void send_message(struct input *input)
{
    uint8_t how = take8(input);
    uint8_t noop[SOCKLND_FRAME_SIZE];
    size_t index;

    if (!kernel_pick(input, &index))
        return;
    struct connection *connection = connection_at(index);

    if (how & 2) {
        write_frame(connection, noop, socklnd_noop_encode(how, noop), NULL, 0);
        return;
    }
    struct message message = peer_compose(input, connection->peer, world.tcp);

    write_message(connection, &message, how & 1);
}

/* One round of what honest peers would do. */
void tcp_act_honestly(void)
{
    struct connection *connection;
    struct message response;

    for (size_t i = 0; kernel_socket(i); i++) {
        connection = connection_at(i);
        connection->socket->connecting = false;
        if (connection->socket->outgoing && connection->has_heard && !connection->has_sent_hello)
            write_hello(connection, socklnd_type_mirror(connection->hello.type));
    }
    while ((connection = peer_respond(world.tcp, &response)))
        write_message(connection, &response, false);
}

static void act_honestly(struct input *input)
{
    for (int rounds = take8(input) % 8; rounds >= 0; rounds--) {
        run_until_idle();
        tcp_act_honestly();
    }
}

#define TCP_STEPS \
    call, send_hello, send_message, act_honestly, kernel_change, kernel_throttle, kernel_inject

void tcp_step(struct input *input)
{
    static step *const steps[] = {TCP_STEPS};

    PICK(input, steps)(input);
}

void tcp_begin(bool accept_unprivileged)
{
    const struct nid nid = nid_of_host(2);
    const struct stack_ni spec = {.address = nid.address,
                                  .is_ipv6 = nid_is_large(&nid),
                                  .port = PORT,
                                  .accept_unprivileged = accept_unprivileged};

    memset(connections, 0, sizeof connections);
    /* One below us and one above, since that decides whose call stands. They differ in worker. */
    world.peers[0].tcp = nid_of_host(1);
    world.peers[1].tcp = nid_of_host(4);
    world.tcp = node_open(NET_TYPE_TCP, spec);
}

static void feed(struct input *input)
{
    static step *const steps[] = {NODE_STEPS, TCP_STEPS};

    node_begin(input);
    tcp_begin(world.settings & OWN_SETTING);
    run_until_idle();
    play(input, steps, ARRAY_LENGTH(steps), run_until_idle);
    node_finish(tcp_listen);
    node_end();
}

const struct target tcp_target = {"tcp", feed,
                                  BULK_SENT | BULK_FETCHED | BULK_RECEIVED | BULK_SERVED};
