/* The scripted peer: a software device on plain sockets, and as much of a kernel as tests need. */
#include "lnd/efa/efa.h"
#include "support.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define SOFT_PORT 9880
#define PEERS_MAX 4
#define CALLERS_MAX 16
#define ARRIVALS_MAX 32768U
#define HELD_MAX 1024U
#define STREAM_SIZE (4U << 20)

struct stream {
    int descriptor; /* -1 once the other side has closed it */
    size_t input_length;
    size_t output_length;
    uint8_t input[STREAM_SIZE];
    uint8_t output[STREAM_SIZE];
};

struct request {
    struct stream *stream;
    struct soft_header header;
};

struct wires {
    unsigned host;
    int listener;
    struct stream *callers[CALLERS_MAX];
    unsigned caller_count;
    struct stream *out;
    uint16_t tag;     /* of its last request */
    uint16_t awaited; /* the tag of the one whose answer a test waits for */
    int code;         /* of that answer, or HOLD */
    uint8_t *sink;    /* of that request, if it is a READ */
    struct request held[HELD_MAX];
    struct arrival *arrivals[ARRIVALS_MAX];
    bool taken[ARRIVALS_MAX];
    unsigned arrival_count;
    unsigned taken_count;
    unsigned first_untaken;
    uint8_t qps[(EFA_QPS_MAX + 1) * EFA_QP_SIZE];
};

static struct peer peers[PEERS_MAX];
static unsigned peer_count;

static struct sockaddr_in socket_address(unsigned host, uint16_t port)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {host_address(host)}};
}

static int bound_socket(unsigned host, uint16_t port)
{
    struct sockaddr_in address = socket_address(host, port);
    int descriptor = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);

    setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    cr_assert_eq(bind(descriptor, (struct sockaddr *)&address, sizeof address), 0);
    return descriptor;
}

static struct stream *stream_open(int descriptor)
{
    struct stream *stream = malloc(sizeof *stream);

    stream->descriptor = descriptor;
    stream->input_length = stream->output_length = 0;
    setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return stream;
}

static void stream_hang_up(struct stream *stream)
{
    if (stream->descriptor >= 0)
        close(stream->descriptor);
    stream->descriptor = -1;
}

static void consume(uint8_t *bytes, size_t *length, size_t count)
{
    *length -= count;
    if (count)
        memmove(bytes, bytes + count, *length);
}

static void stream_flush(struct stream *stream)
{
    if (stream->output_length == 0 || stream->descriptor < 0)
        return;
    ssize_t written = send(stream->descriptor, stream->output, stream->output_length, MSG_NOSIGNAL);

    if (written > 0)
        consume(stream->output, &stream->output_length, written);
}

static void stream_fill(struct stream *stream)
{
    if (stream->descriptor < 0)
        return;
    ssize_t got = recv(stream->descriptor, stream->input + stream->input_length,
                       STREAM_SIZE - stream->input_length, 0);

    if (got > 0)
        stream->input_length += got;
    else if (got == 0 || errno != EAGAIN)
        stream_hang_up(stream);
}

static void stream_write(struct stream *stream, const struct soft_header *header,
                         const uint8_t *data)
{
    uint8_t *end = stream->output + stream->output_length;

    stream->output_length += SOFT_HEADER_SIZE + (data ? header->length : 0);
    if (stream->output_length > STREAM_SIZE)
        cr_assert_fail("the node does not read");
    soft_header_encode(header, end);
    if (data)
        memcpy(end + SOFT_HEADER_SIZE, data, header->length);
}

static struct efa_qp data_qp(const struct peer *peer, uint32_t index)
{
    return (struct efa_qp){(uint16_t)(FIRST_DATA_QP + index), (uint32_t)peer->epoch + index};
}

static void answer(struct request request, enum device_answer code)
{
    struct soft_header header = request.header;
    uint64_t offset = header.remote_address - PEER_BASE;
    bool has_data = header.kind == SOFT_READ && code == DELIVER;

    if (has_data && (header.rkey != PEER_KEY || offset > LNET_MTU - header.length)) {
        code = BAD_KEY;
        has_data = false;
    }
    header.kind = SOFT_ANSWER;
    header.status = (uint8_t)code;
    header.length = has_data ? header.length : 0;
    stream_write(request.stream, &header, has_data ? test_data + offset : NULL);
}

void peer_release_first(struct peer *peer, unsigned count, enum device_answer code)
{
    struct request *held = peer->wires->held;

    for (unsigned i = 0; i < count; i++)
        answer(held[i], code);
    peer->held -= count;
    memmove(held, held + count, peer->held * sizeof *held);
    run_briefly();
}

void peer_release(struct peer *peer, enum device_answer code)
{
    peer_release_first(peer, peer->held, code);
}

static void post(struct peer *peer, struct efa_qp qp, struct soft_header header,
                 const uint8_t *data)
{
    struct wires *wires = peer->wires;

    if (wires->out && wires->out->descriptor < 0) {
        free(wires->out);
        wires->out = NULL;
    }
    if (!wires->out) {
        struct sockaddr_in address = socket_address(1, SOFT_PORT);

        wires->out = stream_open(bound_socket(wires->host, 0));
        cr_assert(connect(wires->out->descriptor, (struct sockaddr *)&address, sizeof address) ==
                      0 ||
                  errno == EINPROGRESS);
    }
    header.tag = ++wires->tag;
    header.responder_qp = qp.number;
    header.qkey = qp.qkey;
    stream_write(wires->out, &header, data);
}

static void post_frame(struct peer *peer, const struct efa_frame *frame)
{
    uint8_t bytes[EFA_FRAME_MAX];
    uint32_t length = (uint32_t)efa_frame_encode(frame, bytes);

    post(peer, frame->type <= EFA_CONN_REQ_ACK ? efa_ni_address(node.ni).manager : peer->node_qp,
         (struct soft_header){.kind = SOFT_SEND, .length = length}, bytes);
}

/* Whatever the test is about, a kernel could take every frame that it is sent. */
static void check_frame(const struct peer *peer, const struct arrival *arrival, const char *fault)
{
    const struct efa_frame *frame = &arrival->frame;

    if (fault)
        cr_assert_fail("the node sent a frame with %s", fault);
    assert_equal(nid_equal(&frame->source, &node.ni->nid), true);
    assert_equal(nid_equal(&frame->destination, &peer->nid), true);
    assert_equal(arrival->qp == peer->address.manager.number, frame->type <= EFA_CONN_REQ_ACK);
    if (frame->type > EFA_CONN_REQ_ACK)
        assert_equal(frame->destination_epoch, peer->epoch);
    else
        assert_equal(frame->epoch, NODE_EFA->epoch);
    if (frame->type == EFA_CONN_REQ || (frame->type == EFA_CONN_REQ_ACK && frame->status == 0))
        assert_equal(frame->qp_count, 1);
}

static void take_frame(struct peer *peer, const struct soft_header *header, const uint8_t *bytes)
{
    struct wires *wires = peer->wires;
    struct arrival *arrival = calloc(1, sizeof *arrival + header->length);
    const struct efa_frame *frame = &arrival->frame;

    arrival->qp = header->responder_qp;
    arrival->at = now;
    arrival->length = header->length;
    memcpy(arrival->bytes, bytes, header->length);
    check_frame(peer, arrival, efa_frame_decode(arrival->bytes, arrival->length, &arrival->frame));
    if (frame->version > peer->version) {
        peer->too_new++;
        free(arrival);
        return;
    }
    peer->probes += frame->type == EFA_CONN_PROBE;
    if (frame->qp_count)
        peer->node_qp = efa_qp_decode(frame->qps);
    if (!peer->scripts_handshakes &&
        (frame->type == EFA_CONN_PROBE || frame->type == EFA_CONN_REQ)) {
        struct efa_frame response = peer_frame(peer, frame->type + 1);

        post_frame(peer, &response);
        free(arrival);
        return;
    }
    assert_equal(wires->arrival_count < ARRIVALS_MAX, true);
    wires->arrivals[wires->arrival_count++] = arrival;
}

static enum device_answer code_for(const struct peer *peer, const struct soft_header *header)
{
    uint32_t index = header->responder_qp - FIRST_DATA_QP;

    if (header->responder_qp == peer->address.manager.number &&
        header->qkey == peer->address.manager.qkey)
        return peer->on_handshake;
    if (index >= EFA_QPS_MAX || header->qkey != data_qp(peer, index).qkey)
        return NO_SUCH_QP;
    return header->kind == SOFT_READ ? peer->on_read : peer->on_send;
}

static void take_request(struct peer *peer, struct request request, const uint8_t *data)
{
    enum device_answer code = code_for(peer, &request.header);

    if (code > DELIVER) {
        peer->refused++;
    } else if (request.header.kind == SOFT_SEND) {
        take_frame(peer, &request.header, data);
    } else {
        peer->reads++;
        peer->read_length = request.header.length;
    }
    if (code != HOLD) {
        answer(request, code);
        return;
    }
    assert_equal(peer->held < HELD_MAX, true);
    peer->wires->held[peer->held++] = request;
}

static void take_answer(struct wires *wires, const struct soft_header *header, const uint8_t *data)
{
    if (header->tag != wires->awaited && header->status != DELIVER)
        cr_assert_fail("the node's device refused a frame with code %u", header->status);
    if (header->length)
        memcpy(wires->sink, data, header->length);
    if (header->tag == wires->awaited)
        wires->code = header->status;
}

static void serve(struct peer *peer, struct stream *stream)
{
    struct soft_header header;
    size_t at = 0;

    stream_fill(stream);
    while (stream->input_length - at >= SOFT_HEADER_SIZE) {
        const uint8_t *data = stream->input + at + SOFT_HEADER_SIZE;

        assert_equal(soft_header_decode(stream->input + at, &header), true);
        size_t size = SOFT_HEADER_SIZE + (header.kind == SOFT_READ ? 0 : header.length);
        if (stream->input_length - at < size)
            break;
        if (header.kind == SOFT_ANSWER)
            take_answer(peer->wires, &header, data);
        else
            take_request(peer, (struct request){stream, header}, data);
        at += size;
    }
    consume(stream->input, &stream->input_length, at);
    stream_flush(stream);
}

static void add_caller(struct wires *wires, int descriptor)
{
    unsigned slot = 0;

    while (slot < wires->caller_count && wires->callers[slot]->descriptor >= 0)
        slot++;
    cr_assert_lt(slot, CALLERS_MAX);
    free(wires->callers[slot]);
    wires->callers[slot] = stream_open(descriptor);
    wires->caller_count += slot == wires->caller_count;
}

void peers_step(void)
{
    for (struct peer *peer = peers; peer < peers + peer_count; peer++) {
        struct wires *wires = peer->wires;
        int descriptor = accept4(wires->listener, NULL, NULL, SOCK_NONBLOCK);

        if (descriptor >= 0)
            add_caller(wires, descriptor);
        for (unsigned i = 0; i < wires->caller_count; i++)
            serve(peer, wires->callers[i]);
        if (wires->out)
            serve(peer, wires->out);
    }
}

void peers_end(void)
{
    for (struct peer *peer = peers; peer < peers + peer_count; peer++) {
        struct wires *wires = peer->wires;

        for (unsigned i = 0; i < wires->arrival_count; i++) {
            if (!wires->taken[i])
                cr_assert_fail("a %s came unexpected",
                               efa_type_name(wires->arrivals[i]->frame.type));
            free(wires->arrivals[i]);
        }
        for (unsigned i = 0; i < wires->caller_count; i++) {
            stream_hang_up(wires->callers[i]);
            free(wires->callers[i]);
        }
        if (wires->out)
            stream_hang_up(wires->out);
        free(wires->out);
        close(wires->listener);
        free(wires);
    }
}

struct peer *peer_start(unsigned host)
{
    struct peer *peer = &peers[peer_count++];
    uint32_t address = host_address(host);

    *peer = (struct peer){
        .address = {.gid = {0xfe, 0x80}, .manager = {16, 0x1111}},
        .epoch = 1000000 * host,
        .qp_count = 8,
        .version = EFA_VERSION,
        .wires = calloc(1, sizeof *peer->wires),
    };
    memcpy(peer->address.gid + 12, &address, sizeof address);
    peer->nid = efa_large_nid(net_make(NET_TYPE_EFA, 0), &peer->address);
    peer->wires->host = host;
    peer->wires->listener = bound_socket(host, SOFT_PORT);
    cr_assert_eq(listen(peer->wires->listener, CALLERS_MAX), 0);
    return peer;
}

struct peer *pair_start(void)
{
    node_start((struct node_options){0});
    struct peer *peer = peer_start(2);

    peer_connect(peer);
    return peer;
}

void peer_publish(struct peer *peer)
{
    host_publish(peer->wires->host, &peer->address, &peer->nid);
}

void peer_restart(struct peer *peer)
{
    peer->epoch += 1000;
}

static struct arrival *find(struct wires *wires, uint8_t type)
{
    while (wires->taken[wires->first_untaken])
        wires->first_untaken++;
    for (unsigned i = wires->first_untaken; i < wires->arrival_count; i++) {
        if (!wires->taken[i] && wires->arrivals[i]->frame.type == type) {
            wires->taken[i] = true;
            wires->taken_count++;
            return wires->arrivals[i];
        }
    }
    return NULL;
}

struct arrival *peer_take(struct peer *peer, enum efa_type type)
{
    struct arrival *arrival;

    for (unsigned steps = 0; !(arrival = find(peer->wires, (uint8_t)type));)
        step_again(&steps, efa_type_name((uint8_t)type), __LINE__);
    return arrival;
}

struct efa_frame peer_expect(struct peer *peer, enum efa_type type)
{
    return peer_take(peer, type)->frame;
}

unsigned peer_waiting(const struct peer *peer)
{
    return peer->wires->arrival_count - peer->wires->taken_count;
}

bool peer_is_quiet(struct peer *peer)
{
    run_briefly();
    return peer_waiting(peer) == 0;
}

struct efa_frame peer_frame(struct peer *peer, enum efa_type type)
{
    bool lists_qps = type == EFA_CONN_REQ || type == EFA_CONN_REQ_ACK;

    for (uint32_t i = 0; lists_qps && i < peer->qp_count; i++)
        efa_qp_encode(data_qp(peer, i), peer->wires->qps + i * EFA_QP_SIZE);
    return (struct efa_frame){
        .version = peer->version,
        .type = (uint8_t)type,
        .source = peer->nid,
        .destination = node.ni->nid,
        .destination_epoch = type == EFA_CONN_PROBE ? 0 : NODE_EFA->epoch,
        .epoch = peer->epoch,
        .address = peer->address,
        .lowest_version = EFA_VERSION_SMALL,
        .highest_version = peer->version,
        .qp_count = peer->qp_count,
        .qps = peer->wires->qps,
        .grants_windows = peer->grants_windows,
        .payload = test_data,
    };
}

struct efa_frame peer_request(struct peer *peer, enum efa_type type, enum lnet_type lnet_type,
                              uint32_t length, uint64_t cookie)
{
    struct efa_frame frame = peer_frame(peer, type);

    frame.cookie = cookie;
    frame.descriptor = (struct efa_descriptor){PEER_BASE, PEER_KEY, length};
    frame.header = (struct lnet_header){
        .destination = node.ni->nid,
        .source = peer->nid,
        .destination_pid = LNET_PID,
        .source_pid = LNET_PID,
        .type = lnet_type,
        .payload_length = lnet_type == LNET_GET ? 0 : length,
        .handle = lnet_type == LNET_GET ? (struct lnet_handle){1, cookie} : LNET_NO_HANDLE,
        .match_bits = lnet_type == LNET_GET ? SOURCE_BITS : SINK_BITS,
    };
    if (lnet_type == LNET_GET) {
        frame.header.get.portal = PORTAL;
        frame.header.get.sink_length = length;
    } else if (lnet_type == LNET_PUT) {
        frame.header.put.portal = PORTAL;
    }
    return frame;
}

/* Of the request that has just been posted. */
static int await_code(struct peer *peer)
{
    peer->wires->awaited = peer->wires->tag;
    peer->wires->code = HOLD;
    UNTIL(peer->wires->code != HOLD);
    return peer->wires->code;
}

int peer_send_bytes(struct peer *peer, struct efa_qp qp, const uint8_t *bytes, size_t length)
{
    post(peer, qp, (struct soft_header){.kind = SOFT_SEND, .length = (uint32_t)length}, bytes);
    int code = await_code(peer);

    run_briefly();
    return code;
}

int peer_read(struct peer *peer, struct efa_descriptor descriptor, uint8_t *sink)
{
    const struct soft_header header = {
        .kind = SOFT_READ,
        .length = descriptor.length,
        .rkey = descriptor.key,
        .remote_address = descriptor.address,
    };

    peer->wires->sink = sink;
    post(peer, peer->node_qp, header, NULL);
    return await_code(peer);
}

bool peer_reads_pattern(struct peer *peer, struct efa_descriptor descriptor, uint32_t offset)
{
    static uint8_t sink[LNET_MTU];

    return peer_read(peer, descriptor, sink) == DELIVER &&
           memcmp(sink, test_data + offset, descriptor.length) == 0;
}

void peer_post_only(struct peer *peer, struct efa_frame frame)
{
    post_frame(peer, &frame);
}

void peer_post(struct peer *peer, struct efa_frame frame)
{
    post_frame(peer, &frame);
    if (peer->wires->tag % 32 == 0)
        assert_equal(await_code(peer), DELIVER);
}

void peer_send(struct peer *peer, struct efa_frame frame)
{
    post_frame(peer, &frame);
    assert_equal(await_code(peer), DELIVER);
    run_briefly();
}

void peer_answer(struct peer *peer, enum efa_type type, uint64_t cookie, uint16_t status)
{
    struct efa_frame frame = peer_frame(peer, type);

    frame.cookie = cookie;
    frame.status = status;
    peer_send(peer, frame);
}

void peer_offer(struct peer *peer, uint64_t cookie, uint64_t source_cookie, uint32_t length)
{
    struct efa_frame frame = peer_frame(peer, EFA_GETR_ACK);

    frame.cookie = cookie;
    frame.source_cookie = source_cookie;
    frame.descriptor = (struct efa_descriptor){PEER_BASE, PEER_KEY, length};
    peer_send(peer, frame);
}

void peer_send_lazy_put(struct peer *peer, uint64_t cookie)
{
    struct efa_frame request = peer_request(peer, EFA_PUTR_REQ, LNET_PUT, LARGE, cookie);

    node.lnet->limits.lazy_portal.count = node.lnet->limits.lazy_worker.count = 0; /* no slab */
    lnet_portal_set_lazy(node.lnet, PORTAL, true);
    request.header.match_bits = OTHER_BITS;
    peer_send(peer, request);
}

void peer_connect(struct peer *peer)
{
    peer_send(peer, peer_frame(peer, EFA_CONN_PROBE));
    struct efa_frame response = peer_expect(peer, EFA_CONN_PROBE_RESP);
    assert_equal(response.status, 0);
    assert_equal(response.destination_epoch, peer->epoch);

    peer_send(peer, peer_frame(peer, EFA_CONN_REQ));
    response = peer_expect(peer, EFA_CONN_REQ_ACK);
    assert_equal(response.status, 0);
    assert_equal(response.destination_epoch, peer->epoch);
}

void assert_reachable(struct peer *peer)
{
    struct outcome *put = put_to(peer, 8);

    assert_equal(peer_expect(peer, EFA_IMMEDIATE).header.payload_length, 8);
    assert_ends(put, 0);
}
