/* EFA frames through a whole connection, with completions and timer expiries between them. */
#include "device.h"
#include "node.h"

#include "lnd/efa/efa.h"
#include "lnd/efa/peer.h"

#include <stdlib.h>

#define FRAMES_KEPT 16U

enum {
    WITH_TCP = OWN_SETTING, /* which finds small NIDs, and is a second rail */
    AWAY_FROM_HOME = OWN_SETTING << 1,
    GRANTS_WINDOWS = OWN_SETTING << 2,
    SMALL_ROUTER = WITH_TCP, /* a router has TCP anyway */
};

/* The last frames of the node's that a peer would answer. */
static struct question {
    struct efa_frame frame;
    bool open;
} questions[FRAMES_KEPT];
static unsigned question_count;
static uint64_t node_epoch;

/* Encoding is the inverse of decoding, but for the bytes that decoding ignores. */
static void check_round_trip(const struct efa_frame *frame)
{
    static uint8_t first[EFA_FRAME_MAX];
    static uint8_t second[EFA_FRAME_MAX];
    size_t length = efa_frame_encode(frame, first);
    struct efa_frame again;

    REQUIRE(!efa_frame_decode(first, length, &again) && again.type == frame->type);
    REQUIRE(efa_frame_encode(&again, second) == length && memcmp(first, second, length) == 0);
}

/* What the node sends */

static void hear(enum queue_index index, const uint8_t *bytes, size_t length)
{
    struct efa_frame frame = {0};
    const struct efa_descriptor *descriptor = &frame.descriptor;

    REQUIRE(!efa_frame_decode(bytes, length, &frame));
    REQUIRE(nid_equal(&frame.source, &world.efa->nid));
    REQUIRE((frame.type <= EFA_CONN_REQ_ACK) == (index == MANAGER_QUEUE));
    if (frame.type == EFA_IMMEDIATE)
        peer_check_payload(&frame.header, frame.payload, frame.header.payload_length);
    bool asks_window = frame.type == EFA_PUTR_REQ && frame.header.type == LNET_PUT &&
                       frame.header.put.portal == EFA_WINDOW_PORTAL && !descriptor->length;

    if (asks_window)
        trial.reached |= WINDOW_ASKED;
    else if (frame.type == EFA_PUTR_REQ || frame.type == EFA_GETR_ACK)
        REQUIRE(device_read(descriptor->key, descriptor->address, descriptor->length));
    if (frame.type == EFA_PUTR_REQ && !asks_window)
        peer_check_payload(&frame.header,
                           device_read(descriptor->key, descriptor->address, descriptor->length),
                           descriptor->length);
    if (frame.type == EFA_IMMEDIATE || frame.type == EFA_PUTR_REQ)
        peer_hear(world.efa, &frame.header, peer_with_nid(&frame.destination));
    if (frame.type == EFA_CONN_PROBE || frame.type == EFA_CONN_REQ || frame.type == EFA_PUTR_REQ ||
        frame.type == EFA_GETR_REQ || frame.type == EFA_GETR_ACK)
        questions[question_count++ % FRAMES_KEPT] = (struct question){frame, true};
    if (nid_equal(&frame.destination, &world.efa->nid))
        device_deliver(index, bytes, length);
}

static void run_until_idle(void)
{
    node_run_until_idle();
    if (world.tcp)
        tcp_listen();
}

/* What the peers send */

static struct efa_frame frame_from(const struct peer *peer, enum efa_type type)
{
    static const uint8_t qps[2 * EFA_QP_SIZE] = {1, 0, 1, 0, 0, 0, 2, 0, 2};

    return (struct efa_frame){
        .version = EFA_VERSION,
        .type = (uint8_t)type,
        .source = peer->efa,
        .destination = world.efa->nid,
        .destination_epoch = node_epoch,
        .cookie = question_count,
        .descriptor = {.address = DEVICE_PEER_ADDRESS, .key = 1},
        .epoch = peer->epoch,
        .address = peer->address,
        .lowest_version = EFA_VERSION_SMALL,
        .highest_version = EFA_VERSION,
        .grants_windows = world.settings & GRANTS_WINDOWS,
        .qp_count = 2,
        .qps = qps,
    };
}

static void deliver(const struct efa_frame *frame)
{
    static uint8_t bytes[EFA_FRAME_MAX];

    device_deliver(frame->type <= EFA_CONN_REQ_ACK ? MANAGER_QUEUE : DATA_QUEUE, bytes,
                   apply_damage(bytes, efa_frame_encode(frame, bytes)));
}

static void shake_hands(struct peer *peer, enum efa_type type)
{
    struct efa_frame frame = frame_from(peer, type);

    peer->has_shaken_hands |= type == EFA_CONN_REQ;
    deliver(&frame);
}

static void deliver_message(const struct peer *peer, const struct message *message, bool by_read)
{
    const struct lnet_header *header = &message->header;
    struct efa_frame frame = frame_from(peer, EFA_IMMEDIATE);

    if (by_read || header->payload_length > EFA_IMMEDIATE_MAX)
        frame.type = header->type == LNET_GET ? EFA_GETR_REQ : EFA_PUTR_REQ;
    frame.header = *header;
    frame.payload = message->payload;
    frame.descriptor.length = header->payload_length;
    deliver(&frame);
}

static enum efa_type answer_type(enum efa_type question, uint16_t status)
{
    return question == EFA_GETR_REQ && status ? EFA_NACK : question + 1;
}

static void answer(struct question *question, uint16_t status, uint32_t length)
{
    const struct efa_frame *asked = &question->frame;
    const struct peer *peer = peer_with_nid(&asked->destination);

    question->open = false;
    if (!peer || !asked->type)
        return;
    struct efa_frame frame = frame_from(peer, answer_type(asked->type, status));

    frame.status = status;
    frame.cookie = asked->type == EFA_GETR_ACK ? asked->source_cookie : asked->cookie;
    frame.descriptor.length = length;
    deliver(&frame);
}

/* Steps */

static void send_raw(struct input *input)
{
    static uint8_t bytes[DEVICE_FRAME_MAX];
    enum queue_index index = take8(input) % QUEUES;
    size_t length = take16(input) % (sizeof bytes + 1);
    size_t given = take16(input); /* zeros make up the rest */
    struct efa_frame frame;

    memset(bytes, 0, length);
    take_into(input, bytes, MIN(given, length));
    trial.tainted = true;
    if (efa_frame_decode(bytes, length, &frame)) {
        trial.reached |= INPUT_REFUSED;
    } else {
        trial.reached |= INPUT_ACCEPTED;
        check_round_trip(&frame);
    }
    device_deliver(index, bytes, length);
}

static void send_handshake(struct input *input)
{
    uint8_t how = take8(input);

    shake_hands(&world.peers[how & 1], how & 2 ? EFA_CONN_PROBE : EFA_CONN_REQ);
}

static void send_message(struct input *input)
{
    uint8_t how = take8(input);
    struct message message = peer_compose(input, &world.peers[how & 1], world.efa);

    deliver_message(&world.peers[how & 1], &message, how & 2);
}

/* To any of the last questions, also to one that has been answered. */
static void send_answer(struct input *input)
{
    struct question *question = &questions[(question_count - 1 - take8(input)) % FRAMES_KEPT];
    uint8_t status = take8(input) % 32;

    answer(question, status, take_size(input));
}

/* A peer asks for a window, or the node has spent its own, which would take too many steps. */
static void use_window(struct input *input)
{
    uint8_t how = take8(input);
    const struct peer *peer = &world.peers[how & 1];
    struct lnd_peer *known = lnd_peer_find(lnet_ni_queue_for(world.efa, &peer->efa), &peer->efa);
    const struct message request = {.header = {.destination = world.efa->nid,
                                               .source = peer->efa,
                                               .type = LNET_PUT,
                                               .put.portal = EFA_WINDOW_PORTAL}};

    if (how & 2)
        deliver_message(peer, &request, true);
    else if (known && efa_peer_of(known)->window.left > 0)
        efa_peer_of(known)->window.left = 0;
}

static void respond(void)
{
    struct message response;
    struct peer *peer;

    while ((peer = peer_respond(world.efa, &response))) {
        if (!peer->has_shaken_hands) {
            shake_hands(peer, EFA_CONN_REQ);
            run_until_idle();
        }
        deliver_message(peer, &response, false);
    }
}

/* Some rounds of what an honest device and honest peers would do. */
void efa_act_honestly(struct input *input)
{
    for (int rounds = take8(input) % 8; rounds >= 0; rounds--) {
        run_until_idle();
        device_complete_all(VERBS_OK);
        for (struct question *question = questions; question < questions + FRAMES_KEPT; question++)
            if (question->open)
                answer(question, EFA_STATUS_OK, question->frame.header.get.sink_length);
        respond();
        if (world.tcp)
            tcp_act_honestly();
    }
}

static void step_on_tcp(struct input *input)
{
    if (world.tcp)
        tcp_step(input);
}

void efa_let_go(void)
{
    device_complete_all(VERBS_SILENT);
}

static void name_peer(struct peer *peer, uint8_t host)
{
    const net_id net = net_make(NET_TYPE_EFA, 0);

    peer->address = (struct efa_address){DEVICE_GID(host), {16, 0x1111}};
    peer->efa = world.settings & LARGE_NIDS ? efa_large_nid(net, &peer->address)
                                            : nid_make(net, (const uint8_t[]){0, host, 0, 16}, 4);
}

void efa_begin(void)
{
    static const uint8_t host[] = HOST(2);
    const struct stack_ni spec = {.workers = world.settings & AWAY_FROM_HOME ? 2 : 1,
                                  .address = world.settings & LARGE_NIDS ? NULL : host};

    memset(questions, 0, sizeof questions);
    question_count = 0;
    name_peer(&world.peers[0], 1);
    name_peer(&world.peers[1], 4);
    device_prepare(world.settings & SCARCITY ? 2 : 64, hear);
    world.efa = node_open(NET_TYPE_EFA, spec);
    node_epoch = world.node->last_epoch;
}

#define EFA_STEPS                                                                      \
    NODE_STEPS, send_raw, send_handshake, send_message, send_answer, efa_act_honestly, \
        device_complete, device_fail, step_on_tcp

static void feed(struct input *input)
{
    static step *const steps[] = {EFA_STEPS, use_window};

    node_begin(input);
    efa_begin();
    if (world.settings & WITH_TCP)
        tcp_begin(false);
    run_until_idle();
    play(input, steps, ARRAY_LENGTH(steps), run_until_idle);
    node_finish(efa_let_go);
    node_end();
}

const struct target efa_target = {"efa", feed,
                                  INPUT_ACCEPTED | INPUT_REFUSED | BULK_SENT | BULK_FETCHED |
                                      BULK_RECEIVED | BULK_SERVED | WINDOW_ASKED};

static void feed_router(struct input *input)
{
    static step *const steps[] = {EFA_STEPS, node_switch_routing, use_window};

    node_begin(input);
    efa_begin();
    tcp_begin(false);
    node_begin_routing(world.settings & SMALL_ROUTER ? 96U << 10 : 4U << 20);
    run_until_idle();
    play(input, steps, ARRAY_LENGTH(steps), run_until_idle);
    node_finish(efa_let_go);
    node_end();
}

const struct target router_target = {
    "router", feed_router, BULK_FORWARDED_TO_EFA | BULK_FORWARDED_TO_TCP | ROUTER_BUFFER_AWAITED};
