/* Sends a QP's requests and takes their answers, over one connection for each AH. */
#include "rdma/soft/internal.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

/* For this long after a drive, a connection that was not reported closed counts as open. */
#define FRESH (50 * MICROSECOND)
/* What a peer is given to answer after we were stopped, as it may have been stopped with us. */
#define GRACE SECOND
/* A connection's share of one drive. */
#define READS_PER_DRIVE 64
#define BYTES_PER_DRIVE (512 * 1024)

enum link_state {
    CONNECTION_CLOSED,
    CONNECTION_DIALLING,
    CONNECTION_OPEN,
};

struct soft_connection {
    struct cds_list_head node;
    struct cds_list_head batch_node;
    struct soft_qp *qp;
    struct in_addr host;
    enum link_state state;
    bool has_answered; /* on this connection */
    nanos deadline;

    struct cds_list_head waiting; /* to be sent */
    struct cds_list_head sent;
    struct cds_list_head rnr_waiters; /* before a retry, the earliest first */
    unsigned reads_sent;
    struct soft_request *filling; /* the READ whose data comes next */
    uint32_t filled;

    struct soft_stream stream;
};

static struct soft_request *first_request(struct cds_list_head *list)
{
    return CONTAINER_OF(list->next, struct soft_request, node);
}

static void move_to_end(struct soft_request *request, struct cds_list_head *list)
{
    cds_list_del(&request->node);
    cds_list_add_tail(&request->node, list);
}

static void stop_awaiting(struct soft_request *request)
{
    if (request->sent_on && request->work.is_read)
        request->sent_on->reads_sent--;
    request->sent_on = NULL;
}

static void finish(struct soft_qp *qp, struct soft_request *request, enum verbs_code status)
{
    struct soft_completion completion = {.id = request->work.id, .status = (uint8_t)status};

    stop_awaiting(request);
    cds_list_move(&request->node, &qp->requester.free);
    soft_qp_complete(qp, &completion);
}

static void finish_all(struct soft_qp *qp, struct cds_list_head *list, enum verbs_code status)
{
    while (!cds_list_empty(list))
        finish(qp, first_request(list), status);
}

static uint8_t *local_memory(const struct soft_qp *qp, const struct soft_work *work)
{
    return soft_key_resolve(qp->device, &work->local,
                            work->is_read ? SOFT_LOCAL_WRITE : SOFT_LOCAL_READ);
}

static void expect_answer(struct soft_connection *connection)
{
    connection->deadline = connection->qp->now + SOFT_SILENCE;
    soft_qp_schedule(connection->qp, connection->deadline);
}

/* What was not sent yet waits for a new connection, unless this one was never of use. */
static void disconnect(struct soft_connection *connection)
{
    soft_stream_close(&connection->stream);
    connection->state = CONNECTION_CLOSED;
    connection->filling = NULL;
    finish_all(connection->qp, &connection->sent, VERBS_CODE_SILENT);
    if (!connection->has_answered)
        finish_all(connection->qp, &connection->waiting, VERBS_CODE_UNREACHABLE);
}

/* The host is there, but its daemon is not. A real device would answer that it has no such QP. */
static void fail_if_refused(struct soft_connection *connection, int cause)
{
    if (cause == ECONNREFUSED)
        finish_all(connection->qp, &connection->waiting, VERBS_CODE_NO_SUCH_QP);
}

static void start_connect(struct soft_connection *connection)
{
    struct soft_qp *qp = connection->qp;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0) {
        finish_all(qp, &connection->waiting, VERBS_CODE_INTERNAL);
        return;
    }
    soft_stream_open(&connection->stream, fd);
    connection->state = CONNECTION_DIALLING;
    connection->has_answered = false;
    expect_answer(connection);
    if (!soft_stream_connect(&connection->stream, qp->device->host, connection->host, SOFT_PORT) ||
        !soft_stream_watch(&connection->stream, qp->epoll_fd, EPOLLOUT)) {
        fail_if_refused(connection, errno);
        disconnect(connection);
    }
}

static void retry_later(struct soft_connection *connection, struct soft_request *request)
{
    stop_awaiting(request);
    request->retries++;
    request->retry_time = connection->qp->now + SOFT_RETRY_INTERVAL;
    move_to_end(request, &connection->rnr_waiters);
    soft_qp_schedule(connection->qp, request->retry_time);
}

static struct soft_request *request_answered(struct soft_connection *connection,
                                             const struct soft_header *answer)
{
    struct soft_qp *qp = connection->qp;
    struct soft_request *request;

    if (answer->kind != SOFT_ANSWER || answer->tag >= qp->options.send_depth)
        return NULL;
    request = &qp->requester.requests[answer->tag];
    if (request->sent_on != connection || answer->requester_qp != qp->number ||
        answer->responder_qp != request->work.qp_number || answer->qkey != request->work.qkey)
        return NULL;
    return request;
}

/* A peer may not tell us that our own device has failed. */
static bool is_responder_status(uint8_t status)
{
    return status == VERBS_CODE_OK || status >= VERBS_CODE_BAD_REMOTE_KEY;
}

/* False if the peer has broken the protocol. */
static bool take_answer(struct soft_connection *connection, const uint8_t *bytes)
{
    uint8_t retry_limit = connection->qp->options.rnr_retry;
    struct soft_request *request;
    struct soft_header answer;
    bool has_data;

    request = soft_header_decode(bytes, &answer) ? request_answered(connection, &answer) : NULL;
    if (!request)
        return false;
    has_data = request->work.is_read && answer.status == VERBS_CODE_OK;
    if (answer.length != (has_data ? request->work.local.length : 0) ||
        !is_responder_status(answer.status)) {
        finish(connection->qp, request, VERBS_CODE_BAD_ANSWER);
        return false;
    }
    connection->has_answered = true;
    if (answer.length > 0) {
        connection->filling = request;
        connection->filled = 0;
    } else if (answer.status == VERBS_CODE_NO_RECEIVE &&
               (retry_limit == VERBS_RETRY_FOR_EVER || request->retries < retry_limit)) {
        retry_later(connection, request);
    } else {
        finish(connection->qp, request, answer.status);
    }
    return true;
}

static bool take_answers(struct soft_connection *connection)
{
    struct soft_buffer *input = &connection->stream.input;
    size_t taken = 0;

    for (; input->length - taken >= SOFT_HEADER_SIZE; taken += SOFT_HEADER_SIZE)
        if (!take_answer(connection, input->bytes + taken))
            return false;
    soft_buffer_consume(input, taken);
    return true;
}

/* While a READ is due, data may follow any header, so nothing past one header is read. */
static ssize_t read_headers(struct soft_connection *connection)
{
    struct soft_buffer *input = &connection->stream.input;
    size_t limit = connection->reads_sent > 0 ? SOFT_HEADER_SIZE : SOFT_BUFFER_SIZE;
    struct iovec part = {input->bytes + input->length, limit - input->length};
    ssize_t moved = soft_stream_read(&connection->stream, &part, 1);

    if (moved > 0)
        input->length += moved;
    return moved;
}

/* Straight into the sink, along with the next header. If the key has gone, the rest is dropped. */
static ssize_t read_data(struct soft_connection *connection)
{
    struct soft_buffer *input = &connection->stream.input;
    struct soft_request *request = connection->filling;
    uint8_t *sink = local_memory(connection->qp, &request->work);
    size_t missing = request->work.local.length - connection->filled;
    struct iovec parts[] = {{input->bytes, MIN(missing, SOFT_BUFFER_SIZE)},
                            {input->bytes, SOFT_HEADER_SIZE}};
    ssize_t moved;

    if (sink)
        parts[0] = (struct iovec){sink + connection->filled, missing};
    moved = soft_stream_read(&connection->stream, parts, sink ? 2 : 1);
    if (moved <= 0)
        return moved;
    if ((size_t)moved < missing) {
        connection->filled += (uint32_t)moved;
        return moved;
    }
    input->length = moved - missing;
    connection->filling = NULL;
    finish(connection->qp, request, sink ? VERBS_CODE_OK : VERBS_CODE_BAD_LOCAL_KEY);
    return moved;
}

/* One read from the socket. Returns as soft_stream_read(). */
static ssize_t receive_once(struct soft_connection *connection)
{
    ssize_t moved = connection->filling ? read_data(connection) : read_headers(connection);

    if (moved <= 0)
        return moved;
    connection->deadline = connection->qp->now + SOFT_SILENCE;
    return take_answers(connection) ? moved : -1;
}

static bool receive(struct soft_connection *connection)
{
    size_t total = 0;

    for (int i = 0; i < READS_PER_DRIVE && total < BYTES_PER_DRIVE; i++) {
        ssize_t moved = receive_once(connection);

        if (moved < 0)
            return false;
        if (moved == 0 || connection->reads_sent == 0)
            break;
        total += moved;
    }
    return true;
}

/* The peer has gone, but the answers that it gave still count. */
static void hang_up(struct soft_connection *connection)
{
    int cause = 0;

    if (connection->state == CONNECTION_DIALLING)
        getsockopt(connection->stream.fd, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){sizeof cause});
    fail_if_refused(connection, cause);
    while (receive_once(connection) > 0)
        continue;
    disconnect(connection);
}

static size_t frame_size(const struct soft_work *work)
{
    return SOFT_HEADER_SIZE + (work->is_read ? 0 : work->local.length);
}

static void stage(struct soft_connection *connection, struct soft_request *request)
{
    struct soft_qp *qp = connection->qp;
    const struct soft_work *work = &request->work;
    const uint8_t *memory = local_memory(qp, work);
    struct soft_header header = {
        .kind = work->is_read ? SOFT_READ : SOFT_SEND,
        .tag = (uint16_t)(request - qp->requester.requests),
        .requester_qp = qp->number,
        .responder_qp = work->qp_number,
        .qkey = work->qkey,
        .length = work->local.length,
        .rkey = work->rkey,
        .remote_address = work->remote_address,
    };
    uint8_t *frame;

    if (!memory) {
        finish(qp, request, VERBS_CODE_BAD_LOCAL_KEY);
        return;
    }
    frame = soft_buffer_extend(&connection->stream.output, frame_size(work));
    soft_header_encode(&header, frame);
    memcpy(frame + SOFT_HEADER_SIZE, memory, frame_size(work) - SOFT_HEADER_SIZE);
    if (cds_list_empty(&connection->sent))
        expect_answer(connection);
    connection->reads_sent += work->is_read;
    request->sent_on = connection;
    move_to_end(request, &connection->sent);
}

/* Writes until nothing waits or the socket is full. False if the connection is over. */
static bool transmit(struct soft_connection *connection)
{
    struct soft_buffer *output = &connection->stream.output;

    do {
        ssize_t moved;

        while (!cds_list_empty(&connection->waiting) &&
               frame_size(&first_request(&connection->waiting)->work) <= soft_buffer_room(output))
            stage(connection, first_request(&connection->waiting));
        if (output->length == 0)
            break;
        moved = soft_stream_write(&connection->stream,
                                  &(struct iovec){output->bytes, output->length}, 1);
        if (moved < 0)
            return false;
        soft_buffer_consume(output, moved);
    } while (output->length == 0);
    return soft_stream_watch(&connection->stream, connection->qp->epoll_fd,
                             EPOLLIN | EPOLLRDHUP | (output->length > 0 ? EPOLLOUT : 0));
}

static void advance(struct soft_connection *connection)
{
    if (connection->state == CONNECTION_OPEN && !transmit(connection))
        hang_up(connection);
    if (connection->state == CONNECTION_CLOSED && !cds_list_empty(&connection->waiting))
        start_connect(connection);
}

static void on_ready(struct soft_watch *watch, uint32_t events)
{
    struct soft_connection *connection = CONTAINER_OF(watch, struct soft_connection, stream.watch);

    if (events & (EPOLLERR | EPOLLHUP | EPOLLRDHUP))
        hang_up(connection);
    else if (connection->state == CONNECTION_DIALLING && (events & EPOLLOUT))
        connection->state = CONNECTION_OPEN;
    else if ((events & EPOLLIN) && !receive(connection))
        disconnect(connection);
    advance(connection);
}

/* Looks at the socket now, without waiting for a drive. poll() and epoll number events alike. */
static void inspect(struct soft_connection *connection)
{
    struct pollfd entry = {.fd = connection->stream.fd, .events = POLLIN | POLLOUT | POLLRDHUP};

    if (connection->state != CONNECTION_CLOSED)
        poll(&entry, 1, 0);
    on_ready(&connection->stream.watch, (uint32_t)entry.revents);
}

static struct soft_connection *connection_to(struct soft_qp *qp, uint16_t address_number)
{
    struct soft_connection *connection = qp->requester.connection_by_ah[address_number];

    if (connection)
        return connection;
    connection = calloc(1, sizeof *connection);
    if (!connection)
        return NULL;
    connection->qp = qp;
    connection->host = qp->device->addresses[address_number].host;
    connection->stream.watch.ready = on_ready;
    CDS_INIT_LIST_HEAD(&connection->batch_node);
    CDS_INIT_LIST_HEAD(&connection->waiting);
    CDS_INIT_LIST_HEAD(&connection->sent);
    CDS_INIT_LIST_HEAD(&connection->rnr_waiters);
    cds_list_add(&connection->node, &qp->requester.connections);
    qp->requester.connection_by_ah[address_number] = connection;
    return connection;
}

static enum verbs_code check(const struct soft_qp *qp, const struct soft_work *work)
{
    if (work->address_number >= SOFT_ADDRESSES_MAX ||
        qp->device->addresses[work->address_number].references == 0)
        return VERBS_CODE_BAD_ADDRESS_HANDLE;
    if (work->local.length > (work->is_read ? SOFT_READ_MAX : SOFT_SEND_MAX))
        return VERBS_CODE_BAD_LENGTH;
    return local_memory(qp, work) ? VERBS_CODE_OK : VERBS_CODE_BAD_LOCAL_KEY;
}

/* Adds the request's connection to `connections`, if it is not there yet. */
static void route(struct soft_qp *qp, struct soft_request *request,
                  struct cds_list_head *connections)
{
    enum verbs_code status = check(qp, &request->work);
    struct soft_connection *connection =
        status ? NULL : connection_to(qp, request->work.address_number);

    if (!connection) {
        finish(qp, request, status ? status : VERBS_CODE_INTERNAL);
        return;
    }
    move_to_end(request, &connection->waiting);
    if (cds_list_empty(&connection->batch_node))
        cds_list_add_tail(&connection->batch_node, connections);
}

void soft_requester_post(struct soft_qp *qp, const struct soft_work *batch, size_t count)
{
    size_t low = 0;
    size_t high = count;
    CDS_LIST_HEAD(connections);

    /* From either end at random, so that even a peer that keeps order sees none. */
    while (low < high) {
        struct soft_request *request = first_request(&qp->requester.free);

        request->work = batch[random_next(&qp->random) & 1 ? low++ : --high];
        request->retries = 0;
        route(qp, request, &connections);
    }
    while (!cds_list_empty(&connections)) {
        struct soft_connection *connection =
            CONTAINER_OF(connections.next, struct soft_connection, batch_node);

        cds_list_del_init(&connection->batch_node);
        /* Written to a connection that is already closed, a request would count as maybe sent. */
        if (qp->now - qp->last_drive > FRESH)
            inspect(connection);
        else
            advance(connection);
    }
}

/* Unsent bytes count too: a peer may answer what it never reads, and so block all that follows. */
static bool is_expecting(struct soft_connection *connection)
{
    return !cds_list_empty(&connection->sent) || !cds_list_empty(&connection->waiting) ||
           (connection->state == CONNECTION_OPEN && connection->stream.output.length > 0);
}

static void check_timeout(struct soft_connection *connection, bool was_stopped)
{
    struct soft_qp *qp = connection->qp;

    if (was_stopped)
        connection->deadline = MAX(connection->deadline, qp->now + GRACE);
    if (is_expecting(connection) && qp->now >= connection->deadline)
        inspect(connection);
    if (is_expecting(connection) && qp->now >= connection->deadline) {
        disconnect(connection);
        finish_all(qp, &connection->waiting, VERBS_CODE_SILENT);
    }
    if (is_expecting(connection))
        soft_qp_schedule(qp, connection->deadline);
}

static void retry_after_rnr(struct soft_connection *connection)
{
    while (!cds_list_empty(&connection->rnr_waiters)) {
        struct soft_request *request = first_request(&connection->rnr_waiters);

        if (request->retry_time > connection->qp->now) {
            soft_qp_schedule(connection->qp, request->retry_time);
            break;
        }
        move_to_end(request, &connection->waiting);
    }
    advance(connection);
}

void soft_requester_expire(struct soft_qp *qp, bool was_stopped)
{
    struct soft_connection *connection;

    cds_list_for_each_entry(connection, &qp->requester.connections, node) {
        check_timeout(connection, was_stopped);
        retry_after_rnr(connection);
    }
}

void soft_requester_forget(struct soft_qp *qp, uint16_t address_number)
{
    struct soft_requester *requester = &qp->requester;
    struct soft_connection *connection = requester->connection_by_ah[address_number];
    struct soft_request *request;

    if (!connection)
        return;
    cds_list_for_each_entry(request, &connection->sent, node)
        stop_awaiting(request);
    cds_list_splice(&connection->waiting, &requester->flushed);
    cds_list_splice(&connection->sent, &requester->flushed);
    cds_list_splice(&connection->rnr_waiters, &requester->flushed);
    if (!cds_list_empty(&requester->flushed))
        soft_qp_wake(qp); /* only its own thread may complete them */
    if (connection->state != CONNECTION_CLOSED)
        soft_stream_close(&connection->stream);
    requester->connection_by_ah[address_number] = NULL;
    cds_list_del(&connection->node);
    free(connection);
}

void soft_requester_woken(struct soft_qp *qp)
{
    finish_all(qp, &qp->requester.flushed, VERBS_CODE_FLUSHED);
}

void soft_requester_init(struct soft_qp *qp)
{
    struct soft_requester *requester = &qp->requester;

    CDS_INIT_LIST_HEAD(&requester->free);
    CDS_INIT_LIST_HEAD(&requester->flushed);
    CDS_INIT_LIST_HEAD(&requester->connections);
    for (uint32_t i = 0; i < qp->options.send_depth; i++)
        cds_list_add_tail(&requester->requests[i].node, &requester->free);
}
