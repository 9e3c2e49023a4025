/*
 * o2iblnd: handshakes, frames and WRITEs, through the real LND and RC layer. The peers speak the
 * software RC device's wire format, so its parser is fuzzed too.
 */
#include "lib/kernel.h"
#include "node.h"

#include "lnd/o2ib/internal.h"
#include "rdma/soft/frame.h"
#include "rdma/soft/rc/model.h"
#include "wire/bytes.h"

#define IWARP OWN_SETTING
#define HEARD_KEPT 16U
#define INPUT_MAX (4U << 20)

/* A peer's sink begins at address 0. Its rkey is its length, with this bit if it is for a ping. */
#define HOLDS_PING (1U << 31)

/* The far end of a socket. */
static struct connection {
    struct socket *socket;
    struct peer *peer;
    struct o2ib_endpoint local;
    struct o2ib_endpoint node;
    struct o2ib_parameters parameters;
    enum {
        SILENT,
        REQUESTED, /* by the node */
        ESTABLISHED,
    } state;
    uint32_t credits;
    uint32_t node_credits;
    uint32_t owed;
    uint16_t unacknowledged; /* SENDs and WRITEs */

    /* The node's last PUT_REQs and PUT_ACKs. A descriptor's fragment is in `sink`. */
    struct o2ib_frame heard[HEARD_KEPT];
    unsigned heard_count;
    unsigned answered_count;
} connections[FILES_MAX];

static bool has_lost_device;

static struct connection *connection_at(size_t index)
{
    struct connection *connection = &connections[index];

    if (!connection->socket)
        *connection = (struct connection){.socket = kernel_socket(index), .peer = world.peers};
    return connection;
}

static struct connection *pick_connection(struct input *input)
{
    size_t index;

    return kernel_pick(input, &index) ? connection_at(index) : NULL;
}

static void set_peer(struct connection *connection, struct peer *peer)
{
    connection->peer = peer;
    connection->local = (struct o2ib_endpoint){nid_to_small(&peer->tcp), peer->epoch};
}

static void establish(struct connection *connection)
{
    connection->state = ESTABLISHED;
    connection->credits = connection->node_credits = connection->parameters.depth;
}

/* What the peers write */

static void put(struct connection *connection, struct soft_header header, const uint8_t *data)
{
    struct socket *socket = connection->socket;
    uint8_t bytes[SOFT_HEADER_SIZE];

    if (socket->ended || socket->closed || socket->input.length > INPUT_MAX)
        return;
    soft_header_encode(&header, bytes);
    bytes_append(&socket->input, bytes, sizeof bytes);
    bytes_append(&socket->input, data, header.length);
}

static void put_damageable(struct connection *connection, struct soft_header header, uint8_t *data)
{
    header.length = (uint32_t)apply_damage(data, header.length);
    put(connection, header, data);
}

static size_t encode(struct connection *connection, struct o2ib_frame *frame, uint8_t *bytes)
{
    frame->sender = connection->local;
    frame->receiver = connection->node;
    frame->credits = (uint8_t)connection->owed;
    connection->node_credits += frame->credits;
    connection->owed = 0;
    connection->credits -= o2ib_type_has_header(frame->type) && connection->credits;
    if (frame->type != O2IB_IMMEDIATE)
        return o2ib_frame_encode(frame, bytes);
    return o2ib_immediate_encode(&frame->sender, &frame->receiver, frame->credits, &frame->header,
                                 bytes);
}

/* Cuts the one fragment that ends a frame into so many. Some may be empty. */
static size_t split_sink(const struct o2ib_frame *frame, uint32_t count, uint8_t *bytes,
                         size_t size)
{
    const size_t fragment_size = 12;
    uint8_t *at = bytes + size - fragment_size;

    store_le32(at - 4, count);
    for (uint64_t i = 0; i < count; i++, at += fragment_size) {
        uint64_t start = frame->sink.length * i / count;

        store_le32(at, (uint32_t)(frame->sink.length * (i + 1) / count - start));
        store_le64(at + 4, start);
    }
    store_le32(bytes + 8, (uint32_t)(at - bytes));
    return (size_t)(at - bytes);
}

static void put_frame(struct connection *connection, struct o2ib_frame frame,
                      const uint8_t *payload)
{
    uint8_t bytes[O2IB_FRAME_MAX];
    size_t size = encode(connection, &frame, bytes);

    if (payload && frame.type == O2IB_IMMEDIATE)
        memcpy(bytes + O2IB_IMMEDIATE_HEAD, payload, frame.header.payload_length);
    if (frame.descriptor.count > 1)
        size = split_sink(&frame, frame.descriptor.count, bytes, size);
    put_damageable(connection, (struct soft_header){.kind = SOFT_SEND, .length = (uint32_t)size},
                   bytes);
}

static void put_handshake(struct connection *connection, struct soft_header header, uint8_t type)
{
    struct o2ib_frame frame = {.type = type, .parameters = connection->parameters};
    uint8_t bytes[O2IB_CONNECT_SIZE];

    header.length = (uint32_t)encode(connection, &frame, bytes);
    put_damageable(connection, header, bytes);
}

static void put_write(struct connection *connection, const struct o2ib_frame *ack, int32_t shift,
                      uint32_t length)
{
    const struct soft_header header = {.kind = SOFT_WRITE,
                                       .length = MIN(length, PATTERN_SIZE),
                                       .rkey = ack->descriptor.rkey,
                                       .remote_address = ack->sink.address + shift};

    put(connection, header, pattern());
}

static void offer_sink(struct o2ib_frame *frame, uint32_t length, bool is_ping, uint32_t fragments)
{
    frame->sink.length = length;
    frame->descriptor =
        (struct o2ib_descriptor){.rkey = length | (is_ping ? HOLDS_PING : 0), .count = fragments};
}

/* With `fragments`, even a small PUT or REPLY is a PUT_REQ, and a GET is a GET_REQ. */
static void put_message(struct connection *connection, const struct message *message,
                        uint32_t fragments)
{
    const struct lnet_header *header = &message->header;
    struct o2ib_frame frame = {.type = O2IB_IMMEDIATE, .header = *header};

    if (header->type == LNET_GET && fragments) {
        frame.type = O2IB_GET_REQ;
        offer_sink(&frame, header->get.sink_length, header->get.portal == PING_PORTAL, fragments);
    } else if (header->payload_length > O2IB_IMMEDIATE_MAX ||
               (fragments && header->type != LNET_ACK && message->payload == pattern())) {
        frame.type = O2IB_PUT_REQ;
    }
    put_frame(connection, frame, message->payload);
}

/* The honest answer, if `length` is what the node has offered or asked for. */
static void put_answer(struct connection *connection, const struct o2ib_frame *heard,
                       uint32_t length, uint32_t fragments)
{
    const struct lnet_header *header = &heard->header;
    struct o2ib_frame frame = {.type = O2IB_PUT_ACK, .cookie = heard->cookie};

    if (heard->type == O2IB_PUT_ACK) {
        put_write(connection, heard, 0, length);
        frame = (struct o2ib_frame){
            .type = O2IB_PUT_DONE, .cookie = heard->sink_cookie, .status = (int32_t)length};
    } else {
        offer_sink(&frame, length,
                   header->type == LNET_PUT ? header->put.portal == PING_PORTAL
                                            : header->handle.object == PING_PORTAL,
                   fragments);
    }
    put_frame(connection, frame, NULL);
}

/* What the node writes */

static void hear_handshake(struct connection *connection, const struct o2ib_frame *frame)
{
    const struct nid called = nid_from_small(frame->receiver.nid);

    connection->node = frame->sender;
    connection->parameters = frame->parameters;
    if (frame->type == O2IB_CONNREQ) {
        connection->state = REQUESTED;
        set_peer(connection, peer_with_nid(&called) ? peer_with_nid(&called) : world.peers);
        return;
    }
    REQUIRE(frame->type == O2IB_CONNACK);
    trial.reached |= INPUT_ACCEPTED;
    establish(connection);
    if (!(world.settings & IWARP))
        put(connection, (struct soft_header){.kind = SOFT_READY}, NULL);
}

static void count_credits(struct connection *connection, const struct o2ib_frame *frame)
{
    bool costs = o2ib_type_has_header(frame->type);

    REQUIRE(trial.tainted ||
            (connection->node_credits >= costs &&
             connection->credits + frame->credits <= connection->parameters.depth));
    connection->node_credits -= costs;
    connection->credits += frame->credits;
    connection->owed += frame->type == O2IB_IMMEDIATE || frame->type == O2IB_PUT_DONE;
}

static void hear_frame(struct connection *connection, struct o2ib_frame *frame,
                       const uint8_t *bytes)
{
    REQUIRE(frame->type >= O2IB_NOOP && frame->type != O2IB_GET_REQ);
    count_credits(connection, frame);
    if (o2ib_type_has_header(frame->type))
        peer_hear(world.tcp, &frame->header, connection);
    if (frame->type == O2IB_IMMEDIATE && frame->header.payload_length)
        peer_check_payload(&frame->header, bytes + O2IB_IMMEDIATE_HEAD,
                           frame->header.payload_length);
    if (frame->type == O2IB_PUT_ACK)
        frame->sink = o2ib_descriptor_fragment(&frame->descriptor, 0);
    if (frame->type == O2IB_PUT_ACK || frame->type == O2IB_PUT_REQ)
        connection->heard[connection->heard_count++ % HEARD_KEPT] = *frame;
}

static void hear(struct connection *connection, const struct soft_header *header,
                 const uint8_t *data)
{
    struct o2ib_frame frame = {0};

    if (header->kind == SOFT_SEND || header->kind == SOFT_WRITE)
        connection->unacknowledged++;
    if (header->kind == SOFT_REJECT)
        trial.reached |= INPUT_REFUSED;
    if (header->kind == SOFT_WRITE && !trial.tainted) {
        REQUIRE(header->remote_address + header->length <= (header->rkey & ~HOLDS_PING));
        REQUIRE(header->rkey & HOLDS_PING || is_from_pattern(data, header->length));
    }
    if (header->kind != SOFT_SEND && header->kind != SOFT_CONNECT && header->kind != SOFT_ACCEPT)
        return;
    REQUIRE(!o2ib_frame_decode(data, header->length, &frame));
    REQUIRE(frame.length == header->length && frame.sender.nid == nid_to_small(&world.tcp->nid));
    if (header->kind == SOFT_SEND)
        hear_frame(connection, &frame, data);
    else
        hear_handshake(connection, &frame);
}

static void listen_to(struct connection *connection)
{
    struct bytes *output = &connection->socket->output;
    struct soft_header header;
    size_t at = 0;

    while (output->length - at >= SOFT_HEADER_SIZE) {
        REQUIRE(soft_header_decode(output->data + at, &header));
        if (output->length - at - SOFT_HEADER_SIZE < header.length)
            break;
        hear(connection, &header, output->data + at + SOFT_HEADER_SIZE);
        at += SOFT_HEADER_SIZE + header.length;
    }
    bytes_consume(output, at);
}

static void listen_to_all(void)
{
    for (size_t i = 0; kernel_socket(i); i++)
        listen_to(connection_at(i));
}

static void run_until_idle(void)
{
    node_run_until_idle();
    listen_to_all();
}

/* Steps */

static struct o2ib_parameters take_parameters(struct input *input)
{
    static const struct o2ib_parameters choices[] = {
        {8, 257, 4096}, {1, 257, 4096},   {2, 256, 4096}, {255, 1, 1024},
        {0, 257, 4096}, {300, 300, 4096}, {8, 0, 4096},   {8, 257, 8192},
    };

    return PICK(input, choices);
}

static uint32_t take_fragments(struct input *input)
{
    static const uint32_t counts[] = {0, 1, 3, O2IB_FRAGMENTS_MAX};

    return PICK(input, counts);
}

static void call(struct input *input)
{
    struct peer *peer = &world.peers[take8(input) & 1];
    struct o2ib_parameters parameters = take_parameters(input);
    struct socket *socket = kernel_call(NULL);

    if (!socket)
        return;
    struct connection *connection = connection_at(kernel_socket_count() - 1);
    const struct soft_header header = {
        .kind = SOFT_CONNECT,
        .status = world.settings & IWARP ? SOFT_RC_IWARP : SOFT_RC_ROCE,
        .responder_qp = O2IB_SERVICE_DEFAULT,
    };

    memcpy(&socket->remote.ipv4.sin_addr, peer->tcp.address, sizeof(struct in_addr));
    set_peer(connection, peer);
    connection->node.nid = nid_to_small(&world.tcp->nid);
    connection->parameters = parameters;
    put_handshake(connection, header, O2IB_CONNREQ);
}

static void accept_request(struct connection *connection)
{
    put_handshake(connection, (struct soft_header){.kind = SOFT_ACCEPT}, O2IB_CONNACK);
    establish(connection);
}

/* Reason 0 accepts. */
static void answer_request(struct input *input)
{
    struct o2ib_reject reject = {.version = O2IB_VERSION, .reason = take8(input) % 16};
    struct connection *connection = pick_connection(input);
    uint8_t bytes[O2IB_REJECT_SIZE];

    reject.parameters = take_parameters(input);
    if (!connection || connection->state != REQUESTED)
        return;
    connection->parameters = reject.parameters;
    if (reject.reason == 0) {
        accept_request(connection);
        return;
    }
    connection->state = SILENT;
    o2ib_reject_encode(&reject, bytes);
    put_damageable(connection,
                   (struct soft_header){.kind = SOFT_REJECT,
                                        .status = RC_REJECT_CONSUMER_DEFINED,
                                        .length = sizeof bytes},
                   bytes);
}

static void send_message(struct input *input)
{
    struct connection *connection = pick_connection(input);
    uint32_t fragments = take_fragments(input);

    if (!connection)
        return;
    const struct message message = peer_compose(input, connection->peer, world.tcp);

    trial.tainted |= connection->credits == 0; /* the counts of credits no longer agree */
    put_message(connection, &message, fragments);
}

/* Any answer to one of the node's last frames, whether or not it has had one. */
static void answer_frame(struct input *input)
{
    static const uint8_t types[] = {0, O2IB_PUT_NAK, O2IB_PUT_DONE, O2IB_GET_DONE, O2IB_NOOP};
    struct connection *connection = pick_connection(input);
    uint8_t type = PICK(input, types);
    uint8_t how = take8(input);
    uint32_t length = take_size(input);

    if (!connection)
        return;
    const struct o2ib_frame *heard =
        &connection->heard[(connection->heard_count - 1 - (how >> 4)) % HEARD_KEPT];
    const struct o2ib_frame frame = {
        .type = type,
        .cookie = heard->type == O2IB_PUT_ACK ? heard->sink_cookie : heard->cookie,
        .status = how & 1 ? -(int32_t)length : (int32_t)length,
    };

    trial.tainted |= type == O2IB_PUT_DONE; /* with no WRITE before it */
    if (type)
        put_frame(connection, frame, NULL);
    else
        put_answer(connection, heard, length, take_fragments(input));
}

/* With a key that may have been revoked, and from any connection. */
static void write_astray(struct input *input)
{
    struct connection *writer = pick_connection(input);
    const struct connection *owner = pick_connection(input);
    uint8_t age = take8(input);
    int8_t shift = (int8_t)take8(input);
    uint32_t length = take_size(input);

    trial.tainted = true;
    if (writer)
        put_write(writer, &owner->heard[(owner->heard_count - 1 - age) % HEARD_KEPT], shift,
                  length);
}

static void acknowledge(struct connection *connection, uint16_t count, uint8_t status)
{
    connection->unacknowledged -= count;
    if (!(world.settings & IWARP) && (count || status))
        put(connection, (struct soft_header){.kind = SOFT_ANSWER, .status = status, .tag = count},
            NULL);
}

static void acknowledge_some(struct input *input)
{
    struct connection *connection = pick_connection(input);
    uint8_t count = take8(input);
    uint8_t status = take8(input) % 16;

    if (connection)
        acknowledge(connection, MIN(count, connection->unacknowledged), status);
}

static void serve(struct connection *connection)
{
    connection->socket->connecting = false;
    if (connection->state == REQUESTED)
        accept_request(connection);
    acknowledge(connection, connection->unacknowledged, IBV_WC_SUCCESS);
    while (connection->answered_count < connection->heard_count) {
        const struct o2ib_frame *heard =
            &connection->heard[connection->answered_count++ % HEARD_KEPT];

        put_answer(connection, heard,
                   heard->type == O2IB_PUT_ACK ? heard->sink.length : heard->header.payload_length,
                   1);
    }
    if (connection->owed)
        put_frame(connection, (struct o2ib_frame){.type = O2IB_NOOP}, NULL);
}

static void act_honestly(struct input *input)
{
    struct connection *connection;
    struct message response;

    for (int rounds = take8(input) % 8; rounds >= 0; rounds--) {
        run_until_idle();
        for (size_t i = 0; kernel_socket(i); i++)
            serve(connection_at(i));
        while ((connection = peer_respond(world.tcp, &response))) {
            if (connection->credits)
                put_message(connection, &response, 0);
        }
    }
}

static void disturb_interface(struct input *input)
{
    if (take8(input) != 1 || has_lost_device) {
        lnet_ni_disconnect(world.tcp, NULL);
        return;
    }
    has_lost_device = true;
    soft_rc_raise(rc_device_verbs(o2ib_ni_of(world.tcp)->device), RDMA_CM_EVENT_DEVICE_REMOVAL);
}

static void feed(struct input *input)
{
    static step *const steps[] = {
        NODE_STEPS,     call,
        answer_request, send_message,
        act_honestly,   answer_frame,
        write_astray,   acknowledge_some,
        kernel_change,  kernel_throttle,
        kernel_inject,  disturb_interface,
    };
    const net_id net = net_make(NET_TYPE_O2IB, 0);

    node_begin(input);
    memset(connections, 0, sizeof connections);
    has_lost_device = false;
    world.peers[0].tcp = nid_make(net, (const uint8_t[4])HOST(1), 4);
    world.peers[1].tcp = nid_make(net, (const uint8_t[4])HOST(4), 4);
    world.tcp =
        node_open(NET_TYPE_O2IB,
                  (struct stack_ni){.interface = world.settings & IWARP ? "soft:198.18.0.2/iwarp"
                                                                        : "soft:198.18.0.2"});
    run_until_idle();
    play(input, steps, ARRAY_LENGTH(steps), run_until_idle);
    node_finish(listen_to_all);
    node_end();
}

const struct target o2ib_target = {"o2ib", feed,
                                   INPUT_ACCEPTED | INPUT_REFUSED | BULK_SENT | BULK_FETCHED |
                                       BULK_RECEIVED | BULK_SERVED};
