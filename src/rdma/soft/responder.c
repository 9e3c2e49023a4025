/*
 * Answers the requests that arrive on incoming connections. A connection belongs to one QP at a
 * time, and moves to whichever QP its next request names.
 */
#include "base/list.h"
#include "rdma/soft/internal.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define ACCEPTS_PER_DRIVE 64
#define ACCEPT_PAUSE (100 * MILLISECOND)
#define LONE_ANSWER_DELAY (30 * MICROSECOND)
#define DEFERRED_ANSWERS_MAX 16
#define READS_QUEUED_MAX 256 /* beyond it, TCP holds the requester back */
#define READS_PER_WRITE 32
#define BYTES_PER_WRITE (4 * 1024 * 1024) /* so that bulk transfers share their small frames */
#define COPIED_BYTES_MAX (64 * 1024 * 1024)

/* The answer to a READ, whose data stays in the registered memory until the socket takes it. */
struct read_answer {
    uint8_t header[SOFT_HEADER_SIZE];
    uint32_t header_left;
    uint32_t key;
    uint8_t *data;
    size_t data_left;
    uint8_t *copy; /* holds the data instead, if the key went in mid-answer */
    size_t rescue_size;
};

struct connection {
    struct cds_list_head device_node;
    struct cds_list_head qp_node; /* in `deferred` or `arrivals`, or in neither */
    struct soft_qp *qp;
    struct in_addr host;
    int address_number; /* where its AH was last found */
    struct verbs_ring read_ring;
    struct read_answer reads[READS_QUEUED_MAX];
    struct soft_stream stream; /* the output holds the answers that have no data */
};

static struct read_answer *read_at(struct connection *connection, uint32_t offset)
{
    return &connection->reads[verbs_ring_index(&connection->read_ring, offset)];
}

static bool has_begun(const struct read_answer *answer)
{
    return answer->header_left < SOFT_HEADER_SIZE;
}

static void drop_first_read(struct connection *connection)
{
    struct read_answer *answer = &connection->reads[verbs_ring_pop(&connection->read_ring)];

    if (!answer->copy)
        return;
    atomic_fetch_sub_explicit(&connection->qp->device->copied_bytes, answer->rescue_size,
                              memory_order_relaxed);
    free(answer->copy);
}

static void drop_reads(struct connection *connection)
{
    while (connection->read_ring.count > 0)
        drop_first_read(connection);
}

static void close_connection(struct connection *connection)
{
    struct soft_device *device = connection->qp->device;

    pthread_mutex_lock(&device->connections_lock);
    cds_list_del(&connection->device_node);
    pthread_mutex_unlock(&device->connections_lock);
    drop_reads(connection);
    soft_stream_close(&connection->stream);
    free(connection);
}

static void hand_over(struct connection *connection, struct soft_qp *qp)
{
    soft_stream_unwatch(&connection->stream);
    pthread_mutex_lock(&qp->device->connections_lock);
    connection->qp = qp;
    cds_list_add_tail(&connection->qp_node, &qp->responder.arrivals);
    pthread_mutex_unlock(&qp->device->connections_lock);
    soft_qp_wake(qp);
}

static bool has_output(const struct connection *connection)
{
    return connection->stream.output.length > 0 || connection->read_ring.count > 0;
}

static bool can_answer(const struct connection *connection)
{
    return soft_buffer_room(&connection->stream.output) >= SOFT_HEADER_SIZE &&
           connection->read_ring.count < READS_QUEUED_MAX;
}

static size_t describe_read(struct read_answer *answer, struct iovec *parts)
{
    parts[0] = (struct iovec){answer->header + SOFT_HEADER_SIZE - answer->header_left,
                              answer->header_left};
    parts[1] = (struct iovec){answer->data, answer->data_left};
    return answer->data_left > 0 ? 2 : 1;
}

/* Returns what is left of `written` after the first READ's share. */
static size_t credit_first_read(struct connection *connection, size_t written)
{
    struct read_answer *answer = read_at(connection, 0);
    size_t of_header = MIN(written, answer->header_left);
    size_t of_data = MIN(written - of_header, answer->data_left);

    answer->header_left -= (uint32_t)of_header;
    answer->data += of_data;
    answer->data_left -= of_data;
    if (answer->header_left == 0 && answer->data_left == 0)
        drop_first_read(connection);
    return written - of_header - of_data;
}

static void credit(struct connection *connection, bool read_came_first, size_t written)
{
    size_t of_output;

    if (read_came_first)
        written = credit_first_read(connection, written);
    of_output = MIN(written, connection->stream.output.length);
    soft_buffer_consume(&connection->stream.output, of_output);
    for (written -= of_output; written > 0;)
        written = credit_first_read(connection, written);
}

/* One write: the READ that has begun, the short answers, then more READs. False if it fails. */
static bool write_answers(struct connection *connection)
{
    struct iovec parts[2 * READS_PER_WRITE + 1];
    uint32_t reads = MIN(connection->read_ring.count, READS_PER_WRITE);
    bool begun = reads > 0 && has_begun(read_at(connection, 0));
    size_t count = begun ? describe_read(read_at(connection, 0), parts) : 0;
    size_t bytes = 0;
    ssize_t written;

    if (!has_output(connection))
        return true;
    if (connection->stream.output.length > 0)
        parts[count++] =
            (struct iovec){connection->stream.output.bytes, connection->stream.output.length};
    for (uint32_t i = begun; i < reads && bytes < BYTES_PER_WRITE; i++) {
        count += describe_read(read_at(connection, i), parts + count);
        bytes += read_at(connection, i)->data_left;
    }
    written = soft_stream_write(&connection->stream, parts, count);
    if (written > 0)
        credit(connection, begun, written);
    return written >= 0;
}

static void encode_answer(const struct soft_header *request, enum verbs_code status,
                          uint32_t length, uint8_t *bytes)
{
    struct soft_header answer = {
        .kind = SOFT_ANSWER,
        .status = (uint8_t)status,
        .tag = request->tag,
        .requester_qp = request->requester_qp,
        .responder_qp = request->responder_qp,
        .qkey = request->qkey,
        .length = length,
    };

    soft_header_encode(&answer, bytes);
}

static void answer_briefly(struct connection *connection, const struct soft_header *request,
                           enum verbs_code status)
{
    encode_answer(request, status, 0,
                  soft_buffer_extend(&connection->stream.output, SOFT_HEADER_SIZE));
}

static void answer_read(struct connection *connection, const struct soft_header *request)
{
    const struct soft_device *device = connection->qp->device;
    struct soft_range range = {request->remote_address, request->length, request->rkey};
    uint8_t *data = soft_key_resolve(device, &range, SOFT_REMOTE_READ);
    struct read_answer *answer;

    connection->address_number =
        soft_address_find(device, connection->host, connection->address_number);
    if (connection->address_number < 0) {
        answer_briefly(connection, request, VERBS_CODE_UNKNOWN_PEER);
        return;
    }
    if (!data || request->length > SOFT_READ_MAX) {
        answer_briefly(connection, request, VERBS_CODE_BAD_REMOTE_KEY);
        return;
    }
    answer = &connection->reads[verbs_ring_push(&connection->read_ring)];
    *answer = (struct read_answer){
        .header_left = SOFT_HEADER_SIZE, .key = range.key, .data = data, .data_left = range.length};
    encode_answer(request, VERBS_CODE_OK, range.length, answer->header);
}

/* Returns the status for the requester. A message that does not fit still uses up a receive. */
static enum verbs_code deliver(struct soft_qp *qp, const struct soft_header *request,
                               const uint8_t *payload)
{
    struct soft_completion completion = {.is_receive = true, .source_qp = request->requester_qp};
    const struct soft_receive *receive;
    uint8_t *memory;

    if (qp->receive_ring.count == 0)
        return VERBS_CODE_NO_RECEIVE;
    receive = &qp->receives[verbs_ring_pop(&qp->receive_ring)];
    memory = soft_key_resolve(qp->device, &receive->range, SOFT_LOCAL_WRITE);
    completion.id = receive->id;
    if (!memory) {
        completion.status = VERBS_CODE_BAD_LOCAL_KEY;
    } else if (request->length > MIN(receive->range.length, SOFT_SEND_MAX)) {
        completion.status = VERBS_CODE_RECEIVE_TOO_SHORT;
    } else {
        memcpy(memory, payload, request->length);
        completion.length = request->length;
    }
    soft_qp_complete(qp, &completion);
    return completion.status == VERBS_CODE_OK ? VERBS_CODE_OK : VERBS_CODE_RECEIVE_TOO_SHORT;
}

/* The size of the frame that `bytes` start, 0 if it is not all there, or -1 if it is no request. */
static ssize_t parse_request(const uint8_t *bytes, size_t length, struct soft_header *request)
{
    if (length < SOFT_HEADER_SIZE)
        return 0;
    if (!soft_header_decode(bytes, request))
        return -1;
    if (request->kind == SOFT_READ)
        return SOFT_HEADER_SIZE;
    if (request->kind != SOFT_SEND || request->length > SOFT_BUFFER_SIZE - SOFT_HEADER_SIZE)
        return -1;
    return length - SOFT_HEADER_SIZE < request->length ? 0 : SOFT_HEADER_SIZE + request->length;
}

static struct soft_qp *qp_named(const struct soft_device *device, const struct soft_header *request)
{
    struct soft_qp *qp =
        request->responder_qp < SOFT_QPS_MAX ? device->qps[request->responder_qp] : NULL;

    return qp && qp->options.qkey == request->qkey ? qp : NULL;
}

/* Returns the QP that serves the connection next, or NULL after a protocol error. */
static struct soft_qp *take_requests(struct connection *connection)
{
    struct soft_buffer *input = &connection->stream.input;
    struct soft_qp *next = connection->qp;
    size_t taken = 0;

    while (can_answer(connection)) {
        const uint8_t *frame = input->bytes + taken;
        struct soft_header request;
        ssize_t size = parse_request(frame, input->length - taken, &request);
        struct soft_qp *named = size > 0 ? qp_named(connection->qp->device, &request) : NULL;

        if (size < 0)
            return NULL;
        if (size == 0 || (named && named != connection->qp)) {
            next = named ? named : next;
            break;
        }
        if (!named)
            answer_briefly(connection, &request, VERBS_CODE_NO_SUCH_QP);
        else if (request.kind == SOFT_READ)
            answer_read(connection, &request);
        else
            answer_briefly(connection, &request,
                           deliver(named, &request, frame + SOFT_HEADER_SIZE));
        taken += size;
    }
    soft_buffer_consume(input, taken);
    return next;
}

static bool has_request(const struct connection *connection)
{
    struct soft_header request;

    return parse_request(connection->stream.input.bytes, connection->stream.input.length,
                         &request) != 0;
}

/* Only when all that was read has been served, so that the end of the stream loses no request. */
static bool read_requests(struct connection *connection)
{
    struct soft_buffer *input = &connection->stream.input;
    struct iovec part = {input->bytes + input->length, soft_buffer_room(input)};
    ssize_t moved;

    if (!can_answer(connection) || has_request(connection))
        return true;
    moved = soft_stream_read(&connection->stream, &part, 1);
    if (moved > 0)
        input->length += moved;
    return moved >= 0;
}

/*
 * The answers to messages just delivered wait for the next drive. The receiver then sees them
 * sooner, and its reply overtakes the sender's completion, as it can on EFA. A lone answer waits a
 * little longer, for that reply to go first. Many do not wait, since their sender needs its
 * credits.
 */
static bool write_or_defer(struct connection *connection, bool delivered)
{
    struct soft_qp *qp = connection->qp;
    size_t answers = connection->stream.output.length / SOFT_HEADER_SIZE;
    bool postponed =
        delivered && connection->read_ring.count == 0 && answers <= DEFERRED_ANSWERS_MAX;
    uint32_t events = 0;
    bool is_lone = postponed && answers == 1 && cds_list_empty(&qp->responder.deferred);

    qp->responder.answers_due = is_lone ? qp->now + LONE_ANSWER_DELAY : 0;
    if (!postponed && !write_answers(connection))
        return false;
    if (postponed || (can_answer(connection) && has_request(connection)))
        cds_list_add_tail(&connection->qp_node, &qp->responder.deferred);
    if (postponed || can_answer(connection))
        events |= EPOLLIN;
    if (!postponed && has_output(connection))
        events |= EPOLLOUT;
    return soft_stream_watch(&connection->stream, qp->epoll_fd, events);
}

static void serve(struct connection *connection, bool readable)
{
    struct soft_qp *qp = connection->qp;
    uint32_t receives_before = qp->receive_ring.count;
    struct soft_qp *next;

    cds_list_del_init(&connection->qp_node);
    next = !readable || read_requests(connection) ? take_requests(connection) : NULL;
    if (next == qp) {
        if (!write_or_defer(connection, qp->receive_ring.count != receives_before)) {
            cds_list_del(&connection->qp_node);
            close_connection(connection);
        }
    } else if (write_answers(connection) && next) {
        hand_over(connection, next);
    } else {
        close_connection(connection);
    }
}

static void on_ready(struct soft_watch *watch, uint32_t events)
{
    serve(CONTAINER_OF(watch, struct connection, stream.watch), events != EPOLLOUT);
}

/* Those that are added to `list` meanwhile wait for the next time. */
static void serve_all(struct cds_list_head *list)
{
    struct connection *connection;
    struct connection *following;

    cds_list_for_each_entry_safe(connection, following, list, qp_node)
        serve(connection, false);
}

void soft_responder_serve_deferred(struct soft_qp *qp)
{
    struct cds_list_head due;

    list_take_all(&qp->responder.deferred, &due);
    serve_all(&due);
}

void soft_responder_woken(struct soft_qp *qp)
{
    struct cds_list_head arrived;

    pthread_mutex_lock(&qp->device->connections_lock);
    list_take_all(&qp->responder.arrivals, &arrived);
    pthread_mutex_unlock(&qp->device->connections_lock);
    serve_all(&arrived);
}

static bool admit(struct soft_device *device, struct connection *connection)
{
    const struct connection *other;
    unsigned from_host = 0;
    unsigned total = 0;
    bool has_room;

    pthread_mutex_lock(&device->connections_lock);
    cds_list_for_each_entry(other, &device->connections, device_node) {
        from_host += other->host.s_addr == connection->host.s_addr;
        total++;
    }
    has_room = total < SOFT_CONNECTIONS_MAX && from_host < SOFT_PEER_CONNECTIONS_MAX;
    if (has_room)
        cds_list_add(&connection->device_node, &device->connections);
    pthread_mutex_unlock(&device->connections_lock);
    return has_room;
}

static void add_connection(struct soft_qp *qp, int fd, struct in_addr host)
{
    struct connection *connection = calloc(1, sizeof *connection);

    if (connection)
        connection->host = host;
    if (!connection || !admit(qp->device, connection)) {
        free(connection);
        close(fd);
        return;
    }
    connection->qp = qp;
    connection->read_ring.size = READS_QUEUED_MAX;
    connection->stream.watch.ready = on_ready;
    CDS_INIT_LIST_HEAD(&connection->qp_node);
    soft_stream_open(&connection->stream, fd);
    serve(connection, true);
}

void soft_responder_accept(struct soft_qp *qp)
{
    for (int i = 0; i < ACCEPTS_PER_DRIVE; i++) {
        struct sockaddr_in remote = {0};
        socklen_t size = sizeof remote;
        int fd = accept4(qp->device->listener, (struct sockaddr *)&remote, &size,
                         SOCK_NONBLOCK | SOCK_CLOEXEC);

        if (fd >= 0) {
            add_connection(qp, fd, remote.sin_addr);
        } else if (errno != ECONNABORTED) {
            if (errno != EAGAIN) /* out of descriptors, most likely */
                soft_qp_schedule(qp, qp->now + ACCEPT_PAUSE);
            return;
        }
    }
    soft_qp_schedule(qp, qp->now);
}

static void on_connection(struct soft_watch *watch, uint32_t events)
{
    (void)events;
    soft_responder_accept(CONTAINER_OF(watch, struct soft_qp, responder.listener_watch));
}

void soft_responder_init(struct soft_qp *qp)
{
    qp->responder.listener_watch.ready = on_connection;
    CDS_INIT_LIST_HEAD(&qp->responder.deferred);
    CDS_INIT_LIST_HEAD(&qp->responder.arrivals);
}

/* The QP's connections may have requests for other QPs, so one of those inherits them. */
void soft_responder_retire(struct soft_qp *qp)
{
    struct soft_qp *heir = NULL;
    struct connection *connection;
    struct connection *following;

    for (size_t i = 0; i < SOFT_QPS_MAX && !heir; i++)
        heir = qp->device->qps[i];
    cds_list_for_each_entry_safe(connection, following, &qp->device->connections, device_node) {
        if (connection->qp != qp)
            continue;
        cds_list_del_init(&connection->qp_node);
        if (write_answers(connection) && heir)
            hand_over(connection, heir);
        else
            close_connection(connection);
    }
}

/* An answer that has begun must be finished, so its remainder is copied. False if it cannot be. */
static bool copy_remainder(struct soft_device *device, struct read_answer *answer)
{
    size_t held = atomic_load_explicit(&device->copied_bytes, memory_order_relaxed);

    if (answer->data_left == 0)
        return true;
    if (held + answer->data_left > COPIED_BYTES_MAX)
        return false;
    answer->copy = malloc(answer->data_left);
    if (!answer->copy)
        return false;
    answer->data = memcpy(answer->copy, answer->data, answer->data_left);
    answer->rescue_size = answer->data_left;
    atomic_fetch_add_explicit(&device->copied_bytes, answer->rescue_size, memory_order_relaxed);
    return true;
}

static void refuse(struct read_answer *answer)
{
    struct soft_header header;

    soft_header_decode(answer->header, &header);
    encode_answer(&header, VERBS_CODE_BAD_REMOTE_KEY, 0, answer->header);
    answer->data_left = 0;
}

static void revoke_reads(struct connection *connection, uint32_t key)
{
    for (uint32_t i = 0; i < connection->read_ring.count; i++) {
        struct read_answer *answer = read_at(connection, i);

        if (answer->key != key)
            continue;
        answer->key = 0;
        if (!has_begun(answer)) {
            refuse(answer);
        } else if (!copy_remainder(connection->qp->device, answer)) {
            drop_reads(connection);
            shutdown(connection->stream.fd, SHUT_RDWR); /* its QP then closes it */
        }
    }
}

void soft_responder_revoke(struct soft_device *device, uint32_t key)
{
    struct connection *connection;

    cds_list_for_each_entry(connection, &device->connections, device_node)
        revoke_reads(connection, key);
}
