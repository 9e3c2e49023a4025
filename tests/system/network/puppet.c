#include "network.h"

#include "base/common.h"
#include "lnd/tcp/frame.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#define PUPPETS_MAX 4U

struct message {
    struct lnet_header header;
    uint8_t payload[PING_SIZE_MAX];
};

static struct puppet *puppets[PUPPETS_MAX];
static size_t puppet_count;

static int listen_at(const struct nid *nid)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(UNPRIVILEGED_PORT)};
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const int on = 1;

    memcpy(&address.sin_addr, nid->address, sizeof address.sin_addr);
    cr_assert_eq(setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on), 0);
    cr_assert_eq(setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), 0);
    cr_assert_eq(bind(listener, (struct sockaddr *)&address, sizeof address), 0);
    cr_assert_eq(listen(listener, PUPPET_CALLS_MAX), 0);
    return listener;
}

struct puppet *puppet_start(uint32_t features, const char *const *nids)
{
    struct puppet *puppet = zeroed(sizeof *puppet);
    struct ping *ping = &puppet->ping;

    *ping = (struct ping){.features = PING_NI_STATUS | features, .pid = LNET_PID, .sequence = 1};
    for (; *nids; nids++) {
        struct ping_interface *interface = &ping->interfaces[ping->count];

        cr_assert_lt(ping->count, PUPPET_NIDS_MAX);
        cr_assert_null(nid_parse(*nids, &interface->nid));
        interface->up = true;
        puppet->listeners[ping->count++] = listen_at(&interface->nid);
    }
    cr_assert_lt(puppet_count, PUPPETS_MAX);
    return puppets[puppet_count++] = puppet;
}

void puppet_stop(struct puppet *puppet)
{
    while (puppet->ping.count)
        close(puppet->listeners[--puppet->ping.count]);
    while (puppet->call_count)
        close(puppet->calls[--puppet->call_count].descriptor);
}

static bool is_readable(int descriptor)
{
    return poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, 0) > 0;
}

static bool read_whole(int descriptor, uint8_t *bytes, size_t length)
{
    return length == 0 || recv(descriptor, bytes, length, MSG_WAITALL) == (ssize_t)length;
}

static bool greet(struct call *call)
{
    uint8_t bytes[SOCKLND_HELLO_MAX] = {0};
    struct socklnd_hello hello;
    int size;

    for (int got = 0; (size = socklnd_request_decode(bytes, got, &call->own)) > got; got = size)
        if (!read_whole(call->descriptor, bytes + got, size - got))
            return false;
    for (int got = 0; (size = socklnd_hello_decode(bytes, got, &hello)) > got; got = size)
        if (!read_whole(call->descriptor, bytes + got, size - got))
            return false;
    cr_assert_gt(size, 0);
    call->peer = hello.receiver = hello.sender;
    hello.sender = call->own;
    hello.incarnation = 1;
    hello.type = socklnd_type_mirror(hello.type);
    return send(call->descriptor, bytes, socklnd_hello_encode(&hello, bytes), MSG_NOSIGNAL) > 0;
}

static void take_call(struct puppet *puppet, int listener)
{
    struct call call = {.descriptor = accept4(listener, NULL, NULL, SOCK_CLOEXEC)};

    cr_assert_lt(puppet->call_count, PUPPET_CALLS_MAX);
    if (greet(&call))
        puppet->calls[puppet->call_count++] = call;
    else
        close(call.descriptor);
}

static void send_message(const struct call *call, const struct message *message)
{
    uint8_t bytes[SOCKLND_HEAD_MAX + sizeof message->payload];
    size_t size = socklnd_head_encode(&message->header, SOCKLND_V3, bytes);

    memcpy(bytes + size, message->payload, message->header.payload_length);
    send(call->descriptor, bytes, size + message->header.payload_length, MSG_NOSIGNAL);
}

static struct lnet_header header_for(const struct call *call, enum lnet_type type)
{
    return (struct lnet_header){
        .destination = call->peer,
        .source = call->own,
        .destination_pid = LNET_PID,
        .source_pid = LNET_PID,
        .type = type,
        .handle = LNET_NO_HANDLE,
    };
}

void puppet_push(struct puppet *puppet)
{
    struct message push = {.header = header_for(&puppet->calls[0], LNET_PUT)};

    push.header.match_bits = PING_MATCH_BITS;
    push.header.payload_length = (uint32_t)ping_encode(&puppet->ping, push.payload);
    send_message(&puppet->calls[0], &push);
}

static void answer(struct puppet *puppet, const struct call *call,
                   const struct lnet_header *request)
{
    struct message response = {
        .header = header_for(call, request->type == LNET_GET ? LNET_REPLY : LNET_ACK)};

    response.header.handle = request->handle;
    if (request->type == LNET_GET) {
        puppet->pings++;
        response.header.payload_length = (uint32_t)ping_encode(&puppet->ping, response.payload);
    } else {
        ++*(request->put.portal == PING_PORTAL ? &puppet->pushes : &puppet->puts);
        if (request->put.portal == PING_PORTAL && puppet->leaves_pushes_unanswered)
            return;
        response.header.match_bits = request->match_bits;
        response.header.ack.length = request->payload_length;
    }
    send_message(call, &response);
}

static const struct call *find_call(const struct puppet *puppet, const struct nid *peer)
{
    for (size_t i = 0; i < puppet->call_count; i++)
        if (nid_equal(&puppet->calls[i].peer, peer))
            return &puppet->calls[i];
    return NULL;
}

bool puppet_knows(const struct puppet *puppet, const char *nid)
{
    struct nid peer;

    return !nid_parse(nid, &peer) && find_call(puppet, &peer);
}

/* Returns false once the caller has hung up. */
static bool take_frame(struct puppet *puppet, const struct call *call)
{
    uint8_t head[SOCKLND_HEAD_MAX];
    struct message message;
    struct lnet_header *header = &message.header;

    if (!read_whole(call->descriptor, head, SOCKLND_FRAME_SIZE))
        return false;
    if (socklnd_frame_decode(head, false).type == SOCKLND_NOOP)
        return true;
    if (!read_whole(call->descriptor, head, LNET_SMALL_HEADER_SIZE) ||
        lnet_header_decode_small(head, header) || header->payload_length > sizeof message.payload ||
        !read_whole(call->descriptor, message.payload, header->payload_length))
        cr_assert_fail("a frame is malformed, or too long for a puppet");

    const struct call *onward = find_call(puppet, &header->destination);
    if (onward) {
        puppet->forwarded++;
        send_message(onward, &message);
    } else if (nid_equal(&header->destination, &call->own)) {
        answer(puppet, call, header);
    }
    return true;
}

static void step(struct puppet *puppet)
{
    for (size_t i = 0; i < puppet->ping.count; i++)
        while (is_readable(puppet->listeners[i]))
            take_call(puppet, puppet->listeners[i]);
    for (size_t i = 0; i < puppet->call_count;) {
        struct call *call = &puppet->calls[i];

        if (!is_readable(call->descriptor)) {
            i++;
        } else if (!take_frame(puppet, call)) {
            close(call->descriptor);
            *call = puppet->calls[--puppet->call_count];
        }
    }
}

void puppets_step(void)
{
    for (size_t i = 0; i < puppet_count; i++)
        step(puppets[i]);
}
