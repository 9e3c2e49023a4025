#include "socklnd_peer.h"

#include "lnd/tcp/socket.h"
#include "wire/bytes.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/epoll.h>
#include <unistd.h>

static struct scripted_peer peers[SCRIPTED_PEERS_MAX];
static size_t peer_count;
static int peer_sockets; /* an epoll set */

static void block(int descriptor, short events)
{
    poll(&(struct pollfd){.fd = descriptor, .events = events}, 1, -1);
}

void (*peer_await)(int descriptor, short events) = block;

bool is_ready(int descriptor, short events)
{
    return poll(&(struct pollfd){.fd = descriptor, .events = events}, 1, 0) == 1;
}

void peer_write(struct wire wire, const void *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        peer_await(wire.descriptor, POLLOUT);

        ssize_t written =
            send(wire.descriptor, (const char *)bytes + done, length - done, MSG_NOSIGNAL);
        cr_assert_gt(written, 0);
        done += written;
    }
}

static bool try_read(struct wire wire, void *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        peer_await(wire.descriptor, POLLIN);

        ssize_t got = recv(wire.descriptor, (char *)bytes + done, length - done, 0);
        if (got <= 0)
            return false;
        done += got;
    }
    return true;
}

void peer_read(struct wire wire, void *bytes, size_t length)
{
    cr_assert(try_read(wire, bytes, length), "the node hung up");
}

int peer_await_close(struct wire wire)
{
    char byte;

    peer_await(wire.descriptor, POLLIN);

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

void peer_write_request(struct wire wire, const struct nid *called)
{
    uint8_t bytes[SOCKLND_REQUEST_MAX];

    peer_write(wire, bytes, socklnd_request_encode(called, bytes));
}

void peer_write_hello(struct wire wire, struct socklnd_hello hello)
{
    uint8_t bytes[SOCKLND_HELLO_MAX];

    peer_write(wire, bytes, socklnd_hello_encode(&hello, bytes));
}

static int read_hello(struct wire wire, struct socklnd_hello *hello)
{
    struct tcp_hello_buffer buffer = {0};
    int code;

    while ((code = tcp_socket_read_hello(wire.descriptor, &buffer, hello)) == -EAGAIN)
        peer_await(wire.descriptor, POLLIN);
    return code;
}

struct socklnd_hello peer_read_hello(struct wire wire)
{
    struct socklnd_hello hello;
    int code = read_hello(wire, &hello);

    cr_assert_eq(code, 0, "no hello: %s", strerror(-code));
    return hello;
}

/* Returns false if the node hangs up before its hello is whole. */
static bool try_take(int listener, struct wire *wire, struct socklnd_hello *hello)
{
    struct tcp_hello_buffer buffer = {0};
    struct nid source;
    struct nid called;
    uint16_t source_port;
    int code;

    peer_await(listener, POLLIN);
    wire->descriptor =
        tcp_socket_accept(listener, net_make(NET_TYPE_TCP, 0), &source, &source_port);
    while ((code = tcp_socket_read_request(wire->descriptor, &buffer, &called)) == -EAGAIN)
        peer_await(wire->descriptor, POLLIN);
    if (code || (code = read_hello(*wire, hello))) {
        cr_assert_eq(code, -ECONNRESET, "no hello: %s", strerror(-code));
        close(wire->descriptor);
        return false;
    }
    wire->version = hello->version;
    cr_assert(nid_equal(&called, &hello->receiver));
    cr_assert(memcmp(source.address, hello->sender.address, sizeof source.address) == 0,
              "it connects from its NID's address");
    cr_assert_eq(hello->pid, LNET_PID);
    return true;
}

struct wire peer_take(int listener, struct socklnd_hello *hello)
{
    struct wire wire;

    cr_assert(try_take(listener, &wire, hello), "the node hung up");
    return wire;
}

static struct socklnd_hello answer_to(const struct socklnd_hello *hello)
{
    struct socklnd_hello answer = hello_from(hello->receiver, socklnd_type_mirror(hello->type));

    answer.version = hello->version;
    return answer;
}

struct wire peer_admit(int listener, uint32_t type)
{
    struct socklnd_hello hello;
    struct wire wire = peer_take(listener, &hello);

    cr_assert_eq(hello.type, type);
    peer_write_hello(wire, answer_to(&hello));
    return wire;
}

void peer_write_head(struct wire wire, const struct lnet_header *header, uint64_t cookie)
{
    uint8_t bytes[SOCKLND_HEAD_MAX];
    size_t size = socklnd_head_encode(header, wire.version, bytes);

    store_le64(bytes + 8, cookie);
    peer_write(wire, bytes, size);
}

bool peer_try_read_frame(struct wire wire, struct frame *frame)
{
    static uint8_t bytes[LNET_MTU];

    if (!try_read(wire, bytes, SOCKLND_FRAME_SIZE))
        return false;
    *frame = (struct frame){.frame = socklnd_frame_decode(bytes, false), .payload = bytes};
    if (frame->frame.type == SOCKLND_NOOP)
        return true;
    cr_assert_eq(frame->frame.type, SOCKLND_LNET);
    peer_read(wire, bytes, socklnd_head_size(wire.version) - SOCKLND_FRAME_SIZE);
    cr_assert_null(wire.version == SOCKLND_V4 ? lnet_header_decode(bytes, &frame->header)
                                              : lnet_header_decode_small(bytes, &frame->header));
    peer_read(wire, bytes, frame->header.payload_length);
    return true;
}

/* Scripted peers. They ignore a failed send, since a test may have killed the node. */

static void watch(struct scripted_peer *peer, int descriptor)
{
    struct epoll_event event = {.events = EPOLLIN,
                                .data.u64 = (uint64_t)(peer - peers) << 32 | (uint32_t)descriptor};

    cr_assert_eq(epoll_ctl(peer_sockets, EPOLL_CTL_ADD, descriptor, &event), 0);
}

struct scripted_peer *scripted_peer_start(uint32_t features, const char *const *nids)
{
    cr_assert_lt(peer_count, ARRAY_LENGTH(peers));
    if (peer_count == 0)
        peer_sockets = epoll_create1(EPOLL_CLOEXEC);
    struct scripted_peer *peer = &peers[peer_count++];
    struct ping *ping = &peer->ping;

    *ping = (struct ping){.features = PING_NI_STATUS | features, .pid = LNET_PID, .sequence = 1};
    for (; *nids; nids++) {
        struct ping_interface *interface = &ping->interfaces[ping->count];

        cr_assert_lt(ping->count, SCRIPTED_PEER_NIDS_MAX);
        cr_assert_null(nid_parse(*nids, &interface->nid));
        interface->up = true;
        peer->listeners[ping->count] = tcp_socket_listen(&interface->nid, SCRIPTED_PEER_PORT);
        watch(peer, peer->listeners[ping->count++]);
    }
    return peer;
}

void scripted_peer_stop(struct scripted_peer *peer)
{
    while (peer->ping.count)
        close(peer->listeners[--peer->ping.count]);
    while (peer->connection_count)
        close(peer->connections[--peer->connection_count].wire.descriptor);
}

static void accept_connection(struct scripted_peer *peer, int listener)
{
    uint8_t bytes[SOCKLND_HELLO_MAX];
    struct socklnd_hello hello;
    struct wire wire;

    cr_assert_lt(peer->connection_count, SCRIPTED_PEER_CONNECTIONS_MAX);
    if (!try_take(listener, &wire, &hello))
        return;
    const struct socklnd_hello answer = answer_to(&hello);

    setsockopt(wire.descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    send(wire.descriptor, bytes, socklnd_hello_encode(&answer, bytes), MSG_NOSIGNAL);
    watch(peer, wire.descriptor);
    peer->connections[peer->connection_count++] =
        (struct peer_connection){wire, hello.receiver, hello.sender};
}

static void send_message(const struct peer_connection *connection, const struct lnet_header *header,
                         const uint8_t *payload)
{
    uint8_t bytes[SOCKLND_HEAD_MAX + PING_SIZE_MAX];
    size_t size = socklnd_head_encode(header, connection->wire.version, bytes);

    cr_assert_leq(header->payload_length, PING_SIZE_MAX, "too long for a scripted peer");
    memcpy(bytes + size, payload, header->payload_length);
    send(connection->wire.descriptor, bytes, size + header->payload_length, MSG_NOSIGNAL);
}

/* A REPLY and a PUT carry the ping data. */
static void originate(const struct scripted_peer *peer, const struct peer_connection *connection,
                      struct lnet_header header)
{
    uint8_t payload[PING_SIZE_MAX];

    header.destination = connection->peer;
    header.source = connection->own;
    header.destination_pid = header.source_pid = LNET_PID;
    header.payload_length =
        header.type == LNET_ACK ? 0 : (uint32_t)ping_encode(&peer->ping, payload);
    send_message(connection, &header, payload);
}

void scripted_peer_push(struct scripted_peer *peer)
{
    originate(peer, &peer->connections[0],
              (struct lnet_header){
                  .type = LNET_PUT, .handle = LNET_NO_HANDLE, .match_bits = PING_MATCH_BITS});
}

static void respond(struct scripted_peer *peer, const struct peer_connection *connection,
                    const struct lnet_header *request)
{
    struct lnet_header response = {.type = LNET_REPLY, .handle = request->handle};

    if (request->type == LNET_GET) {
        peer->pings++;
    } else {
        ++*(request->put.portal == PING_PORTAL ? &peer->pushes : &peer->puts);
        if (request->put.portal == PING_PORTAL && peer->leaves_pushes_unanswered)
            return;
        response.type = LNET_ACK;
        response.match_bits = request->match_bits;
        response.ack.length = request->payload_length;
    }
    originate(peer, connection, response);
}

static const struct peer_connection *find_connection(const struct scripted_peer *peer,
                                                     const struct nid *nid)
{
    for (size_t i = 0; i < peer->connection_count; i++)
        if (nid_equal(&peer->connections[i].peer, nid))
            return &peer->connections[i];
    return NULL;
}

bool scripted_peer_knows(const struct scripted_peer *peer, const char *nid)
{
    struct nid parsed;

    return !nid_parse(nid, &parsed) && find_connection(peer, &parsed);
}

static void take_message(struct scripted_peer *peer, const struct peer_connection *connection,
                         const struct frame *frame)
{
    const struct peer_connection *onward = find_connection(peer, &frame->header.destination);

    if (onward) {
        peer->forwarded++;
        send_message(onward, &frame->header, frame->payload);
    } else if (peer->take_put && frame->header.type == LNET_PUT &&
               frame->header.put.portal != PING_PORTAL) {
        peer->take_put(connection->wire, frame);
    } else if (nid_equal(&frame->header.destination, &connection->own)) {
        respond(peer, connection, &frame->header);
    }
}

static void read_connection(struct scripted_peer *peer, struct peer_connection *connection)
{
    struct frame frame;

    do {
        if (!peer_try_read_frame(connection->wire, &frame)) {
            close(connection->wire.descriptor);
            *connection = peer->connections[--peer->connection_count];
            return;
        }
        if (frame.frame.type == SOCKLND_LNET)
            take_message(peer, connection, &frame);
    } while (is_ready(connection->wire.descriptor, POLLIN));
}

static void step_socket(struct scripted_peer *peer, int descriptor)
{
    for (size_t i = 0; i < peer->ping.count; i++)
        if (peer->listeners[i] == descriptor)
            accept_connection(peer, descriptor);
    for (size_t i = 0; i < peer->connection_count; i++)
        if (peer->connections[i].wire.descriptor == descriptor)
            read_connection(peer, &peer->connections[i]);
}

void scripted_peers_wait(int timeout_ms)
{
    struct epoll_event events[64];
    int count = peer_count ? epoll_wait(peer_sockets, events, ARRAY_LENGTH(events), timeout_ms) : 0;

    for (int i = 0; i < count; i++)
        step_socket(&peers[events[i].data.u64 >> 32], (int)(uint32_t)events[i].data.u64);
}

void scripted_peers_step(void)
{
    scripted_peers_wait(0);
}
