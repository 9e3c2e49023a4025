/* A request's way from its import's queue to its result. */
#include "lustre/import.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define IN_FLIGHT_MAX 8U /* for each target with bulk, and as many without */
#define XID_STEP 128U    /* a server masks the low bits of a bulk's match bits */

/* What a request tells the server that it will wait, and what an early reply may make of that. */
#define TIMEOUT_MIN (5 * SECOND)
#define TIMEOUT_MAX (30 * SECOND)
#define TIMEOUT_EXTENDED_MAX (600 * SECOND)
#define NETWORK_SLACK (5 * SECOND)

#define EARLY_REPLY_SIZE 224U /* the real reply lands behind it */
#define FLAVOR_MGS 0x03000000U
#define FLAGS_ADAPTIVE_TIMEOUTS 3U

static const struct rpc_format formats[TARGET_KINDS][RPC_TYPES] = {
    /* opcode, class, and the portals of the request, the reply and the bulk */
    [TARGET_MGS][RPC_CONNECT] = {250, 1, 26, 25, 0},
    [TARGET_MGS][RPC_DISCONNECT] = {251, 1, 26, 25, 0},
    [TARGET_MGS][RPC_PING] = {400, 1, 26, 25, 0},
    [TARGET_MGS][RPC_LOG_OPEN] = {501, 5, 26, 25, 0},
    [TARGET_MGS][RPC_LOG_BLOCK] = {502, 5, 26, 25, 0},
    [TARGET_MGS][RPC_LOG_HEADER] = {503, 5, 26, 25, 0},

    [TARGET_MDT][RPC_CONNECT] = {38, 1, 12, 10, 0},
    [TARGET_MDT][RPC_DISCONNECT] = {39, 1, 12, 10, 0},
    [TARGET_MDT][RPC_PING] = {400, 1, 12, 10, 0},
    [TARGET_MDT][RPC_STATFS] = {41, 2, 12, 10, 0},
    [TARGET_MDT][RPC_GET_ROOT] = {40, 2, 12, 10, 0},
    [TARGET_MDT][RPC_GETATTR] = {33, 2, 12, 10, 0},
    [TARGET_MDT][RPC_GETATTR_NAME] = {34, 2, 12, 10, 0},
    [TARGET_MDT][RPC_READPAGE] = {37, 2, 23, 10, 14},
    [TARGET_MDT][RPC_FLD_QUERY] = {900, 2, 29, 10, 0},
    [TARGET_MDT][RPC_ENQUEUE] = {101, 4, 12, 10, 0},
    [TARGET_MDT][RPC_CANCEL] = {103, 4, 17, 18, 0},
    [TARGET_MDT][RPC_CLOSE] = {35, 2, 23, 10, 0},
    [TARGET_MDT][RPC_READ] = {3, 3, 13, 10, 8},
    [TARGET_MDT][RPC_HSM_REQUEST] = {58, 2, 12, 10, 0},
    [TARGET_MDT][RPC_GETXATTR] = {49, 2, 12, 10, 0},
    [TARGET_MDT][RPC_HSM_ACTION] = {56, 2, 12, 10, 0},

    [TARGET_OST][RPC_CONNECT] = {8, 1, 28, 4, 0},
    [TARGET_OST][RPC_DISCONNECT] = {9, 1, 28, 4, 0},
    [TARGET_OST][RPC_PING] = {400, 1, 28, 4, 0},
    [TARGET_OST][RPC_STATFS] = {13, 3, 28, 4, 0},
    [TARGET_OST][RPC_GETATTR] = {1, 3, 28, 4, 0},
    [TARGET_OST][RPC_ENQUEUE] = {101, 4, 28, 4, 0},
    [TARGET_OST][RPC_CANCEL] = {103, 4, 17, 18, 0},
    [TARGET_OST][RPC_READ] = {3, 3, 6, 4, 8},
};

void ptlrpc_init(struct ptlrpc *ptlrpc, const struct ptlrpc_driver *driver, uint64_t seed,
                 nanos patience)
{
    *ptlrpc = (struct ptlrpc){.driver = driver,
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .random = {seed},
                              .patience = patience,
                              .stop_at = NEVER};
    CDS_INIT_LIST_HEAD(&ptlrpc->active);
    uint64_t high = random_next(&ptlrpc->random);

    snprintf(ptlrpc->uuid, sizeof ptlrpc->uuid, "efalnetfs-%016" PRIx64, high);
    /* Processes on one node share the reply portals, so their xids must not meet. */
    ptlrpc->xid = (random_next(&ptlrpc->random) >> 2) / XID_STEP * XID_STEP;
    ptlrpc->cookie = random_next(&ptlrpc->random) | 1;
}

nanos ptlrpc_now(struct ptlrpc *ptlrpc)
{
    pthread_mutex_lock(&ptlrpc->lock);
    nanos now = ptlrpc->now;

    pthread_mutex_unlock(&ptlrpc->lock);
    return now;
}

void ptlrpc_stop_after(struct ptlrpc *ptlrpc, nanos delay)
{
    pthread_mutex_lock(&ptlrpc->lock);
    ptlrpc->driver->run(ptlrpc);
    ptlrpc->stop_at = ptlrpc->now + delay;
    pthread_mutex_unlock(&ptlrpc->lock);
}

void rpc_init(struct rpc *rpc, struct import *import, enum rpc_type type, const uint32_t *lengths,
              uint32_t count)
{
    const struct rpc_format *format = &formats[import->kind][type];

    assert(format->opcode && lengths[0] == BODY_SIZE);
    *rpc = (struct rpc){.import = import,
                        .type = type,
                        .format = format,
                        .patience = import->ptlrpc->patience,
                        .done = PTHREAD_COND_INITIALIZER};
    message_create(&rpc->request, (struct span){rpc->room, sizeof rpc->room}, lengths, count);
    store_le32(rpc->room + MESSAGE_FLAVOR, import->kind == TARGET_MGS ? FLAVOR_MGS : 0);
    store_le32(rpc->room + MESSAGE_REPLY_ROOM, RPC_REPLY_MAX - EARLY_REPLY_SIZE);
    store_le32(rpc->room + MESSAGE_FLAGS, type == RPC_CONNECT ? 0 : FLAGS_ADAPTIVE_TIMEOUTS);
    store_le32(rpc_buffer(rpc, 0) + BODY_TYPE, BODY_REQUEST);
    store_le32(rpc_buffer(rpc, 0) + BODY_VERSION, format->class << 16 | 3);
    store_le32(rpc_buffer(rpc, 0) + BODY_OPCODE, format->opcode);
}

void rpc_free(struct rpc *rpc)
{
    assert(!list_is_member(&rpc->node));
    free(rpc->reply.bytes);
    rpc->reply = (struct message){0};
}

/*
 * Ends
 */

static bool is_control(const struct rpc *rpc)
{
    return rpc == &rpc->import->control;
}

/* Takes the request out of its queue, or out of flight. */
static void detach(struct rpc *rpc)
{
    struct import *import = rpc->import;

    list_leave(&rpc->node);
    if (rpc->xid) {
        import->ptlrpc->driver->release(import->ptlrpc, rpc);
        import->in_flight--;
        import->bulk_in_flight -= rpc->bulk.length > 0;
        rpc->xid = 0;
    }
}

static void finish(struct rpc *rpc, int status)
{
    struct import *import = rpc->import;

    detach(rpc);
    rpc->status = status;
    rpc->is_done = true;
    if (rpc->type == RPC_DISCONNECT)
        import_disconnected(import);
    if (is_control(rpc)) {
        import_control_ended(import);
        rpc_free(rpc);
    } else {
        import->last_used = import->ptlrpc->now;
        pthread_cond_signal(&rpc->done);
    }
}

static void requeue(struct rpc *rpc)
{
    detach(rpc);
    rpc_free(rpc);
    if (rpc->type == RPC_DISCONNECT)
        finish(rpc, 0);
    else if (!is_control(rpc))
        cds_list_add(&rpc->node, &rpc->import->queued);
}

static void requeue_sent(struct import *import)
{
    while (!cds_list_empty(&import->sent))
        requeue(cds_list_entry(import->sent.prev, struct rpc, node));
}

/* A new connection voids all requests of the old one. */
static void lose_connection(struct import *import, int status, const char *cause)
{
    requeue_sent(import);
    if (import->state != IMPORT_IDLE)
        import_lost(import, status, cause);
}

void ptlrpc_fail_queued(struct import *import, int status)
{
    while (!cds_list_empty(&import->queued)) {
        struct rpc *rpc = cds_list_first_entry(&import->queued, struct rpc, node);

        rpc->import_failed = true;
        finish(rpc, status);
    }
}

/*
 * What the driver reports
 */

void ptlrpc_take_failure(struct rpc *rpc, int status)
{
    lose_connection(rpc->import, status, efalnet_status_text(status));
}

static void take_status(struct rpc *rpc)
{
    struct import *import = rpc->import;
    int status = rpc->status;

    if (status == -ENOTCONN || status == -ENODEV) {
        lose_connection(import, status,
                        status == -ENODEV ? "it does not serve this target" : "it evicted us");
    } else if ((status == -EINPROGRESS || (status == -EAGAIN && !rpc->takes_eagain)) &&
               !is_control(rpc)) {
        snprintf(import->cause, sizeof import->cause, "it is busy");
        rpc->not_before = import->ptlrpc->now + SECOND;
        requeue(rpc);
    } else if (status < 0 || !rpc->bulk.length || rpc->has_bulk) {
        if (!is_control(rpc))
            import->failures = 0;
        finish(rpc, status);
    }
}

static void take_early_reply(struct rpc *rpc, struct span reply)
{
    struct message early;

    if (!message_parse(&early, reply))
        return; /* the next early reply may be landing on it */
    nanos timeout = load_le32(early.buffers[0].bytes + BODY_TIMEOUT) * SECOND;

    rpc->deadline =
        MAX(rpc->deadline, rpc->sent_at + MIN(timeout, TIMEOUT_EXTENDED_MAX) + NETWORK_SLACK);
}

static int decode_status(struct rpc *rpc, struct span reply)
{
    struct span copy = {malloc(MAX(reply.length, 1)), reply.length};

    rpc->reply.bytes = copy.bytes;
    if (!copy.bytes)
        return -ENOMEM;
    memcpy(copy.bytes, reply.bytes, reply.length);
    if (!message_parse(&rpc->reply, copy))
        return -EPROTO;
    const uint8_t *body = rpc->reply.buffers[0].bytes;
    uint32_t type = load_le32(body + BODY_TYPE);
    int status = (int32_t)load_le32(body + BODY_STATUS);

    return type == BODY_REPLY || (type == BODY_ERROR && status < 0) ? status : -EPROTO;
}

void ptlrpc_take_reply(struct rpc *rpc, size_t offset, struct span reply)
{
    assert(rpc->xid);
    if (offset == 0 && rpc->type != RPC_CONNECT) {
        take_early_reply(rpc, reply);
    } else if (!rpc->reply.bytes) {
        rpc->status = decode_status(rpc, reply);
        take_status(rpc);
    }
}

void ptlrpc_take_bulk(struct rpc *rpc, struct span data)
{
    assert(rpc->xid && rpc->bulk.length && data.length <= rpc->bulk.length);
    memcpy(rpc->bulk.bytes, data.bytes, data.length);
    rpc->bulk_length = data.length;
    rpc->has_bulk = true;
    if (rpc->reply.bytes)
        take_status(rpc);
}

/*
 * Sending and time-outs
 */

/* False if the request has not left. */
static bool send_request(struct rpc *rpc)
{
    struct import *import = rpc->import;
    struct ptlrpc *ptlrpc = import->ptlrpc;
    uint8_t *body = rpc_buffer(rpc, 0);
    nanos timeout = MIN(MAX(rpc->patience, TIMEOUT_MIN), TIMEOUT_MAX);

    rpc->xid = ptlrpc->xid += XID_STEP;
    rpc->has_bulk = false;
    store_le64(body + BODY_HANDLE, import->handle);
    store_le32(body + BODY_CONNECTION, import->connection);
    store_le32(body + BODY_TIMEOUT, (uint32_t)(timeout / SECOND));
    store_le64(body + BODY_BULK_BITS, rpc->bulk.length ? rpc->xid : 0);
    int status = ptlrpc->driver->send(ptlrpc, rpc);

    if (status) {
        rpc->xid = 0;
        if (status != -EAGAIN)
            ptlrpc_take_failure(rpc, status);
        return false;
    }
    list_leave(&rpc->node);
    list_join(&rpc->node, &import->sent);
    import->in_flight++;
    import->bulk_in_flight += rpc->bulk.length > 0;
    import->last_sent = rpc->sent_at = ptlrpc->now;
    rpc->deadline = ptlrpc->now + timeout + NETWORK_SLACK;
    if (rpc->type == RPC_DISCONNECT)
        import->state = IMPORT_DISCONNECTING;
    return true;
}

/* A question about a file does not wait its turn behind the reading ahead. */
static bool has_room(const struct import *import, const struct rpc *rpc)
{
    if (rpc->type == RPC_DISCONNECT)
        return !import->in_flight;
    if (rpc->bulk.length)
        return import->bulk_in_flight < IN_FLIGHT_MAX;
    return import->in_flight - import->bulk_in_flight < IN_FLIGHT_MAX;
}

static void send_queued(struct import *import)
{
    struct rpc *rpc, *next;

    cds_list_for_each_entry_safe(rpc, next, &import->queued, node) {
        if (import->state != IMPORT_FULL)
            return;
        if (has_room(import, rpc) && import->ptlrpc->now >= rpc->not_before && !send_request(rpc))
            return;
    }
}

static void expire_sent(struct import *import)
{
    struct rpc *rpc;

    cds_list_for_each_entry(rpc, &import->sent, node) {
        if (import->ptlrpc->now >= rpc->deadline) {
            lose_connection(import, -ETIMEDOUT, "it does not answer");
            return;
        }
    }
}

/* A request that has only waited its turn at a working target does not expire. */
static void expire_queued(struct import *import)
{
    bool is_full = import->state == IMPORT_FULL;
    struct rpc *rpc, *next;

    cds_list_for_each_entry_safe(rpc, next, &import->queued, node) {
        if (rpc->type == RPC_DISCONNECT && !is_full) {
            requeue_sent(import);
            finish(rpc, 0);
            return;
        }
        if (is_full && !rpc->sent_at)
            return;
        if (import->ptlrpc->now >= rpc->began + rpc->patience ||
            (rpc->has_alternative && import->is_missed)) {
            import->is_missed |= rpc->has_alternative && !is_full;
            rpc->import_failed = true;
            finish(rpc, -EIO);
        }
    }
}

static void run_import(struct import *import)
{
    if (import->ptlrpc->now >= import->ptlrpc->stop_at) {
        requeue_sent(import);
        snprintf(import->cause, sizeof import->cause, "interrupted");
        ptlrpc_fail_queued(import, -EINTR);
        return;
    }
    expire_sent(import);
    expire_queued(import);
    send_queued(import);
    if (import_prepare_control(import))
        send_request(&import->control);
    if (import->state == IMPORT_IDLE && cds_list_empty(&import->queued))
        list_leave(&import->node);
}

static void wake_all(struct cds_list_head *rpcs)
{
    struct rpc *rpc;

    cds_list_for_each_entry(rpc, rpcs, node)
        pthread_cond_signal(&rpc->done);
}

void ptlrpc_run(struct ptlrpc *ptlrpc, nanos now)
{
    struct import *import, *next;

    ptlrpc->now = now;
    cds_list_for_each_entry_safe(import, next, &ptlrpc->active, node)
        run_import(import);
    if (!ptlrpc->is_interrupted || now < ptlrpc->woke_at + SECOND)
        return;
    ptlrpc->woke_at = now;
    cds_list_for_each_entry(import, &ptlrpc->active, node) {
        wake_all(&import->queued);
        wake_all(&import->sent);
    }
}

/*
 * Callers
 */

void rpc_start(struct rpc *rpc)
{
    struct import *import = rpc->import;
    struct ptlrpc *ptlrpc = import->ptlrpc;

    assert(rpc->bulk.length <= RPC_BULK_MAX && !rpc->bulk.length == !rpc->format->bulk_portal);
    rpc_free(rpc);
    rpc->is_done = rpc->import_failed = false;
    rpc->sent_at = 0;
    pthread_mutex_lock(&ptlrpc->lock);
    rpc->began = ptlrpc->now + SECOND; /* `now` may be that old */
    rpc->not_before = ptlrpc->now + rpc->delay;
    list_join(&rpc->node, &import->queued);
    list_join(&import->node, &ptlrpc->active);
    ptlrpc->driver->run(ptlrpc);
    pthread_mutex_unlock(&ptlrpc->lock);
}

int rpc_refused(const struct rpc *rpc, int64_t status, struct error *error)
{
    /* The kernel's private numbers mean nothing to programs, and ENOSYS means too much to FUSE. */
    int number = status < 0 && status >= -EHWPOISON && status != -ENOSYS ? (int)-status : EIO;

    if (number == ENOENT || number == EACCES)
        return FAIL(error, -number, "%s", strerror(number));
    return FAIL(error, -number, "%s failed request %u with status %" PRId64 ": %s",
                rpc->import->uuid, rpc->format->opcode, status, strerror(number));
}

/* A server holds its lock until its bulk is taken, so we stay for that. */
static bool is_interrupted(const struct rpc *rpc)
{
    const struct ptlrpc *ptlrpc = rpc->import->ptlrpc;

    return ptlrpc->is_interrupted && ptlrpc->now >= rpc->began && rpc->type != RPC_DISCONNECT &&
           !(rpc->xid && rpc->bulk.length) && ptlrpc->is_interrupted();
}

int rpc_wait(struct rpc *rpc, size_t size, struct error *error)
{
    struct import *import = rpc->import;
    struct ptlrpc *ptlrpc = import->ptlrpc;

    pthread_mutex_lock(&ptlrpc->lock);
    while (!rpc->is_done && !is_interrupted(rpc))
        ptlrpc->driver->wait(ptlrpc, rpc);
    if (!rpc->is_done) {
        rpc->import_failed = true;
        finish(rpc, -EINTR);
        error_format(error, "interrupted");
    } else if (rpc->import_failed) {
        error_format(error, "cannot use %s: %s", import->uuid, import->cause);
    }
    pthread_mutex_unlock(&ptlrpc->lock);
    if (rpc->import_failed)
        return rpc->status;
    if (rpc->status < 0)
        return rpc_refused(rpc, rpc->status, error);
    if (rpc->reply.buffers[1].length < size)
        return RPC_MALFORMED(rpc, error, "reply");
    return rpc->status;
}

int rpc_call(struct rpc *rpc, size_t size, struct error *error)
{
    rpc_start(rpc);
    return rpc_wait(rpc, size, error);
}
