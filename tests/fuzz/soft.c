/* The software device's wire: answers to its requester, and requests to its responder. */
#include "fuzz.h"
#include "lib/kernel.h"

#include "rdma/soft/frame.h"
#include "rdma/soft/model.h"

#include <arpa/inet.h>
#include <stdlib.h>

#define QPS 2U
#define DEPTH 4U
#define WORKS (2 * QPS * DEPTH)
#define HOSTS 2U
#define QKEY 7U
#define BASE 0x10000U
#define EXPOSED_SIZE 140000U
#define REQUESTS_KEPT 8U
#define CONNECTIONS_MAX 64
#define INPUT_MAX (1U << 20)

/* Memory under a key of its own. It is freed with the key, so that a late access shows. */
struct buffer {
    uint8_t *memory;
    uint32_t length;
    uint32_t key;
};

struct work {
    enum {
        WORK_FREE,
        WORK_SEND,
        WORK_READ,
        WORK_RECEIVE
    } kind;
    struct soft_qp *qp;
    struct buffer buffer;
};

static struct {
    nanos now;
    struct soft_device *device;
    struct soft_qp *qps[QPS];
    int addresses[HOSTS];
    struct buffer exposed;
    struct buffer secret; /* blank, and not for peers to read */
    struct work works[WORKS];
    size_t payload_left[CONNECTIONS_MAX]; /* of the frame that the device is writing */
    struct request {
        struct soft_header header;
        struct socket *socket;
    } requests[REQUESTS_KEPT];
    unsigned request_count;
} state;

static struct buffer buffer_create(uint32_t length, unsigned access, bool blank)
{
    struct buffer buffer = {copy_of(pattern(), length), length, 0};
    const struct soft_region region = {buffer.memory, MAX(length, 1), BASE, access};
    int key = soft_key_create(state.device, &region);

    REQUIRE(key > 0);
    if (blank)
        memset(buffer.memory, BLANK, length);
    buffer.key = key;
    return buffer;
}

static void buffer_destroy(struct buffer *buffer)
{
    if (!buffer->memory)
        return;
    soft_key_destroy(state.device, buffer->key);
    free(buffer->memory);
    buffer->memory = NULL;
}

static void end_work(struct work *work)
{
    buffer_destroy(&work->buffer);
    work->kind = WORK_FREE;
}

/* What the device does */

static void take_completion(struct soft_qp *qp, const struct soft_completion *completion)
{
    REQUIRE(completion->id < WORKS);
    struct work *work = &state.works[completion->id];
    const struct buffer *buffer = &work->buffer;
    uint32_t length = completion->is_receive ? completion->length : buffer->length;

    REQUIRE(work->kind != WORK_FREE && work->qp == qp);
    REQUIRE(completion->is_receive == (work->kind == WORK_RECEIVE) && length <= buffer->length);
    if (completion->status == VERBS_CODE_OK && buffer->memory) {
        REQUIRE(trial.tainted || memcmp(buffer->memory, pattern(), length) == 0);
        REQUIRE(is_blank(buffer->memory + length, buffer->length - length));
        if (length >= BULK_MIN && !trial.tainted)
            trial.reached |= work->kind == WORK_SEND   ? BULK_SENT
                             : work->kind == WORK_READ ? BULK_FETCHED
                                                       : BULK_RECEIVED;
    }
    end_work(work);
}

/* Returns the length of the payload that follows. */
static size_t hear_header(struct socket *socket, const uint8_t *bytes)
{
    struct soft_header header;
    uint8_t again[SOFT_HEADER_SIZE];

    REQUIRE(soft_header_decode(bytes, &header));
    soft_header_encode(&header, again);
    REQUIRE(memcmp(bytes, again, sizeof again) == 0);
    REQUIRE(socket->outgoing == (header.kind != SOFT_ANSWER));
    if (socket->outgoing)
        state.requests[state.request_count++ % REQUESTS_KEPT] = (struct request){header, socket};
    else if (header.length >= BULK_MIN)
        trial.reached |= BULK_SERVED;
    REQUIRE(header.length == 0 || header.status == VERBS_CODE_OK);
    return header.kind == SOFT_READ ? 0 : header.length;
}

/* Whatever it is asked, the device gives away nothing but the pattern. */
static void hear(struct socket *socket, size_t *payload_left)
{
    struct bytes *output = &socket->output;
    size_t at = 0;

    while (output->length - at >= (*payload_left ? 1 : SOFT_HEADER_SIZE)) {
        size_t piece = MIN(*payload_left, output->length - at);

        REQUIRE(is_from_pattern(output->data + at, piece));
        *payload_left = piece ? *payload_left - piece : hear_header(socket, output->data + at);
        at += piece ? piece : SOFT_HEADER_SIZE;
    }
    bytes_consume(output, at);
}

static void run_until_idle(void)
{
    struct soft_completion completion;

    for (int iteration = 0, quiet = 0; iteration < 8 && quiet < 2; iteration++) {
        state.now += MICROSECOND;
        for (unsigned i = 0; i < QPS; i++) {
            soft_qp_drive(state.qps[i], state.now);
            while (soft_qp_take(state.qps[i], &completion))
                take_completion(state.qps[i], &completion);
        }
        for (size_t i = 0; kernel_socket(i); i++)
            hear(kernel_socket(i), &state.payload_left[i]);
        quiet = kernel_was_busy() ? 0 : quiet + 1;
    }
}

/* Steps of the device's user */

static void post(struct input *input)
{
    uint8_t how = take8(input);
    uint32_t length = take_size(input);
    struct work *work = state.works;

    while (work->kind != WORK_FREE) {
        if (++work == state.works + WORKS)
            return;
    }
    work->kind = how & 2 ? WORK_RECEIVE : how & 1 ? WORK_READ : WORK_SEND;
    work->qp = state.qps[how >> 2 & 1];
    work->buffer = buffer_create(length, SOFT_LOCAL_WRITE, work->kind != WORK_SEND);
    const struct soft_work request = {
        .id = work - state.works,
        .local = {BASE, length, work->buffer.key},
        .is_read = work->kind == WORK_READ,
        .address_number = (uint16_t)state.addresses[how >> 3 & 1],
        .qkey = QKEY,
    };

    if (work->kind == WORK_RECEIVE ? soft_qp_post_receive(work->qp, request.id, &request.local)
                                   : soft_qp_post(work->qp, &request, 1, state.now))
        end_work(work);
}

static struct in_addr host_of(unsigned number)
{
    return (struct in_addr){htonl(0x7f000002 + number)};
}

static void toggle_address(unsigned host)
{
    struct in_addr address = host_of(host);
    uint8_t gid[16] = {0xfe, 0x80};

    memcpy(gid + 12, &address, sizeof address);
    if (state.addresses[host] >= 0)
        soft_address_destroy(state.device, (uint16_t)state.addresses[host]);
    state.addresses[host] = state.addresses[host] < 0 ? soft_address_create(state.device, gid) : -1;
}

static bool create_qp(unsigned index, struct soft_qp **qp)
{
    const struct soft_qp_options options = {DEPTH, DEPTH, QKEY, index ? VERBS_RETRY_FOR_EVER : 1};

    return soft_qp_create(state.device, &options, qp) == 0;
}

static void destroy_qp(struct soft_qp *qp)
{
    soft_qp_destroy(qp);
    for (struct work *work = state.works; work < state.works + WORKS; work++) {
        if (work->qp == qp)
            end_work(work);
    }
}

/* Takes a key, an address handle or a QP away from under whatever is using it. */
static void withdraw(struct input *input)
{
    uint8_t what = take8(input);
    unsigned which = what >> 2;
    struct soft_qp *successor;

    if ((what & 3) == 0) {
        buffer_destroy(&state.exposed);
        state.exposed = buffer_create(EXPOSED_SIZE, SOFT_REMOTE_READ, false);
    } else if ((what & 3) == 1) {
        buffer_destroy(&state.works[which % WORKS].buffer);
    } else if ((what & 3) == 2) {
        toggle_address(which % HOSTS);
    } else if (create_qp(which % QPS, &successor)) {
        destroy_qp(state.qps[which % QPS]);
        state.qps[which % QPS] = successor;
    }
}

static void wait_a_while(struct input *input)
{
    static const nanos delays[] = {100 * MICROSECOND, 2 * MILLISECOND, SECOND, 5 * SECOND,
                                   SOFT_SILENCE};

    state.now += PICK(input, delays);
}

/* Steps of the peers */

static void write_frame(struct socket *socket, const struct soft_header *header, size_t length)
{
    uint8_t bytes[SOFT_HEADER_SIZE];

    if (socket->ended || socket->closed || socket->input.length > INPUT_MAX)
        return;
    soft_header_encode(header, bytes);
    bytes_append(&socket->input, bytes, apply_damage(bytes, sizeof bytes));
    bytes_append(&socket->input, pattern(), length);
}

static void call(struct input *input)
{
    struct in_addr host = host_of(take8(input) % (HOSTS + 1));
    struct socket *socket = kernel_call(NULL);

    if (socket)
        socket->remote.ipv4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = host};
}

static void send_requests(struct input *input)
{
    const uint32_t keys[] = {state.exposed.key, state.secret.key, state.exposed.key - 1, 0};
    uint8_t how = take8(input);
    struct soft_header header = {
        .kind = how & 1 ? SOFT_READ : SOFT_SEND,
        .responder_qp = how >> 1 & 3,
        .qkey = QKEY,
        .length = take_size(input),
        .rkey = keys[how >> 3 & 3],
        .remote_address = BASE + (how & 32 ? take_size(input) : 0),
    };
    /* A burst is more than the responder queues for one caller. */
    int count = how >> 6 == 3 && header.length < 0x80 ? 300 : 1;
    size_t index;

    for (bool found = kernel_pick(input, &index); found && header.tag < count; header.tag++)
        write_frame(kernel_socket(index), &header, how & 1 ? 0 : header.length);
}

/* To any of the last requests, also to one that has been answered. */
static void send_answer(struct input *input)
{
    struct request *request =
        &state.requests[(state.request_count - 1 - take8(input)) % REQUESTS_KEPT];
    struct soft_header header = request->header;

    header.status = take8(input) % 32;
    if (header.kind != SOFT_READ || header.status != VERBS_CODE_OK)
        header.length = 0;
    header.kind = SOFT_ANSWER;
    if (request->socket)
        write_frame(request->socket, &header, header.length);
}

static bool has_requests_out(void)
{
    for (struct work *work = state.works; work < state.works + WORKS; work++) {
        if (work->kind == WORK_SEND || work->kind == WORK_READ)
            return true;
    }
    return false;
}

static void begin(uint8_t seed)
{
    struct error error;

    memset(&state, 0, sizeof state);
    state.now = SECOND;
    REQUIRE(soft_device_open(host_of(9), seed, &state.device, &error) == 0);
    for (unsigned i = 0; i < QPS; i++)
        REQUIRE(create_qp(i, &state.qps[i]));
    for (unsigned i = 0; i < HOSTS; i++) {
        state.addresses[i] = -1;
        toggle_address(i);
    }
    state.secret = buffer_create(EXPOSED_SIZE / 8, SOFT_LOCAL_WRITE, true);
    state.exposed = buffer_create(EXPOSED_SIZE, SOFT_REMOTE_READ, false);
}

static void end(void)
{
    for (int round = 0; has_requests_out(); round++) {
        REQUIRE(round < 32); /* each request completes, however silent its peer */
        /* After a leap the device thinks that it was stopped, and gives its peers a second. */
        state.now += round % 2 ? SECOND : SOFT_SILENCE;
        run_until_idle();
    }
    for (unsigned i = 0; i < QPS; i++)
        destroy_qp(state.qps[i]);
    REQUIRE(is_blank(state.secret.memory, state.secret.length));
    REQUIRE(memcmp(state.exposed.memory, pattern(), EXPOSED_SIZE) == 0);
    buffer_destroy(&state.secret);
    buffer_destroy(&state.exposed);
    soft_device_close(state.device);
    kernel_end();
}

static void feed(struct input *input)
{
    static step *const steps[] = {
        post,        withdraw,      wait_a_while,    call,          send_requests,
        send_answer, kernel_change, kernel_throttle, kernel_inject, plan_damage,
    };

    begin(take8(input));
    play(input, steps, ARRAY_LENGTH(steps), run_until_idle);
    end();
}

const struct target soft_target = {"soft", feed,
                                   BULK_SENT | BULK_FETCHED | BULK_RECEIVED | BULK_SERVED};
