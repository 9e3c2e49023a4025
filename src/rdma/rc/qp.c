/*
 * A connection's QP: its buffers, posting, and completions. Every WR is signalled, and an RC queue
 * completes in order, so the send slots and their frames are rings. Not every provider has the
 * ibv_wr_ calls, so WRs are posted as lists.
 */
#include "base/cache.h"
#include "rdma/rc/internal.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

static uint8_t *frame_at(const struct rc_connection *connection, size_t number)
{
    return connection->frames + number * connection->frame_stride;
}

static size_t frames_size(const struct rc_connection *connection)
{
    return ((size_t)connection->options.sends + connection->options.receives) *
           connection->frame_stride;
}

static uint32_t slot_count(const struct rc_options *options)
{
    return rc_send_queue_depth(options) + 1;
}

static const uint8_t *frame_of(const struct rc_receive *receive)
{
    return (const uint8_t *)(uintptr_t)receive->range.addr; /* NOLINT(performance-no-int-to-ptr) */
}

static void recycle(struct rc_connection *connection, struct rc_receive *receive)
{
    receive->request.next = connection->unposted;
    connection->unposted = &receive->request;
}

/* Returns 0 or an errno. */
static int post(struct rc_connection *connection)
{
    struct ibv_recv_wr *receives = connection->unposted;
    struct ibv_send_wr *sends;
    int cause = 0;

    *connection->batch_end = NULL;
    sends = connection->batch;
    connection->batch_end = &connection->batch;
    connection->unposted = NULL;
    if (receives)
        cause = ibv_post_recv(connection->qp, receives, &receives);
    if (sends && !cause)
        cause = ibv_post_send(connection->qp, sends, &sends);
    return cause;
}

/* Some providers refuse WRs once the QP is in error. The CQ then has the cause. */
COLD static void post_failed(struct rc_connection *connection, int cause)
{
    struct error error;

    rc_cq_drain(connection->cq_part);
    error_format(&error, "the device took no more work requests: %s", strerror(abs(cause)));
    rc_connection_fail(connection, abs(cause) == ENOTCONN ? RC_DISCONNECTED : RC_LOCAL_ERROR,
                       error.text);
}

static void ring_doorbell(struct flush *flush)
{
    struct rc_connection *connection = CONTAINER_OF(flush, struct rc_connection, flush);
    int cause = post(connection);

    if (cause)
        post_failed(connection, cause);
}

static void init_queues(struct rc_connection *connection)
{
    const struct rc_options *options = &connection->options;
    uint32_t lkey = connection->frames_mr.key;

    for (uint32_t i = 0; i < slot_count(options); i++) {
        struct rc_slot *slot = &connection->slots[i];

        slot->wr.connection = connection;
        slot->next = &connection->slots[(i + 1) % slot_count(options)];
        slot->request = (struct ibv_send_wr){.wr_id = (uintptr_t)&slot->wr,
                                             .sg_list = &slot->range,
                                             .send_flags = IBV_SEND_SIGNALED};
    }
    for (uint32_t i = options->receives; i-- > 0;) {
        struct rc_receive *receive = &connection->receives[i];
        uint8_t *frame = frame_at(connection, options->sends + i);

        receive->wr = (struct rc_wr){connection, RC_WR_RECEIVE};
        receive->range = (struct ibv_sge){(uintptr_t)frame, options->frame_size, lkey};
        receive->request = (struct ibv_recv_wr){
            .wr_id = (uintptr_t)&receive->wr, .sg_list = &receive->range, .num_sge = 1};
        recycle(connection, receive);
    }
    connection->flush.run = ring_doorbell;
    connection->oldest_slot = connection->next_slot = connection->slots;
    connection->next_frame = connection->frames;
    connection->send_frames_end = frame_at(connection, options->sends);
    connection->send_room = options->sends;
    connection->write_room = options->writes;
    connection->batch_end = &connection->batch;
}

static int allocate(struct rc_connection *connection, struct error *error)
{
    const struct rc_options *options = &connection->options;
    void *frames;

    connection->frame_stride = roundup(options->frame_size, CACHE_LINE);
    frames = mmap(NULL, frames_size(connection), PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    connection->frames = frames == MAP_FAILED ? NULL : frames;
    connection->slots = cache_lines_alloc(slot_count(options) * sizeof(struct rc_slot));
    connection->receives = cache_lines_alloc(options->receives * sizeof(struct rc_receive));
    if (!connection->frames || !connection->slots || !connection->receives)
        return FAIL(error, -ENOMEM, "out of memory for a connection's buffers");
    return verbs_mr_register(&connection->device->verbs, connection->frames,
                             frames_size(connection), VERBS_LOCAL_WRITE, &connection->frames_mr,
                             error);
}

static int create_qp(struct rc_connection *connection, struct error *error)
{
    struct rc_device *device = connection->device;
    const struct rc_options *options = &connection->options;

    connection->cq_part = rc_cq_reserve(connection->cq, rc_cq_entries(options), error);
    if (!connection->cq_part)
        return -ENOMEM;
    struct ibv_qp_init_attr attributes = {
        .send_cq = connection->cq_part->cq,
        .recv_cq = connection->cq_part->cq,
        .cap = {.max_send_wr = rc_send_queue_depth(options),
                .max_recv_wr = options->receives,
                .max_send_sge = 1,
                .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC,
    };

    if (device->provider->create_qp(connection->id, device->verbs.pd, &attributes) != 0)
        return FAIL(error, -ENOMEM, "cannot create a QP for %u sends and %u receives on %s: %s",
                    rc_send_queue_depth(options), options->receives, device->verbs.info.name,
                    strerror(errno));
    connection->qp = connection->id->qp;
    return 0;
}

int rc_qp_create(struct rc_connection *connection, struct error *error)
{
    int status = create_qp(connection, error);

    if (status == 0)
        status = allocate(connection, error);
    if (status == 0)
        status = rc_windows_create(connection, error);
    if (status < 0)
        return status;
    init_queues(connection);
    status = abs(post(connection));
    return status ? FAIL(error, -status, "cannot post receives: %s", strerror(status)) : 0;
}

/* The windows go first, since a bound one can keep its QP from being destroyed. */
void rc_qp_destroy(struct rc_connection *connection)
{
    rc_windows_destroy(connection);
    if (connection->qp)
        connection->device->provider->destroy_qp(connection->id);
    if (connection->frames_mr.mr)
        verbs_mr_deregister(&connection->device->verbs, &connection->frames_mr);
}

void rc_qp_free(struct rc_connection *connection)
{
    if (connection->frames)
        munmap(connection->frames, frames_size(connection));
    free(connection->windows);
    free(connection->receives);
    free(connection->slots);
}

static void flush_soon(struct rc_connection *connection)
{
    worker_flush_soon(connection->cq->worker, &connection->flush);
}

struct rc_slot *rc_qp_add(struct rc_connection *connection, enum rc_wr_kind kind,
                          enum ibv_wr_opcode opcode, struct verbs_wr_context context)
{
    struct rc_slot *slot = connection->next_slot;

    assert(slot->next != connection->oldest_slot);
    connection->next_slot = slot->next;
    slot->wr.kind = kind;
    slot->context = context;
    slot->request.opcode = opcode;
    slot->request.num_sge = kind == RC_WR_SEND;
    *connection->batch_end = &slot->request;
    connection->batch_end = &slot->request.next;
    flush_soon(connection);
    return slot;
}

uint32_t rc_send_room(const struct rc_connection *connection)
{
    return connection->state == RC_ESTABLISHED ? connection->send_room : 0;
}

uint32_t rc_write_room(const struct rc_connection *connection)
{
    return connection->state == RC_ESTABLISHED ? connection->write_room : 0;
}

uint8_t *rc_next_frame(struct rc_connection *connection)
{
    return connection->next_frame;
}

void rc_send(struct rc_connection *connection, uint32_t length, struct verbs_wr_context wr)
{
    uint8_t *frame = connection->next_frame;

    assert(rc_send_room(connection) > 0 && length > 0 && length <= connection->options.frame_size);
    connection->next_frame += connection->frame_stride;
    if (UNLIKELY(connection->next_frame == connection->send_frames_end))
        connection->next_frame = connection->frames;
    connection->send_room--;
    rc_qp_add(connection, RC_WR_SEND, IBV_WR_SEND, wr)->range =
        (struct ibv_sge){(uintptr_t)frame, length, connection->frames_mr.key};
}

void rc_write(struct rc_connection *connection, struct verbs_address local,
              struct verbs_address remote, uint32_t length, struct verbs_wr_context wr)
{
    assert(rc_write_room(connection) > 0);
    struct rc_slot *slot = rc_qp_add(connection, RC_WR_WRITE, IBV_WR_RDMA_WRITE, wr);

    connection->write_room--;
    slot->range = (struct ibv_sge){local.address, length, local.key};
    slot->request.num_sge = length > 0; /* mlx5 reads a length of 0 as 2 GiB */
    slot->request.wr.rdma.remote_addr = remote.address;
    slot->request.wr.rdma.rkey = remote.key;
}

void rc_repost(struct rc_connection *connection, const uint8_t *frame)
{
    if (connection->state != RC_ESTABLISHED)
        return;
    uint32_t number = (uint32_t)(frame - connection->frames) / connection->frame_stride -
                      connection->options.sends;

    assert(number < connection->options.receives);
    recycle(connection, &connection->receives[number]);
    flush_soon(connection);
}

static void complete_oldest(struct rc_connection *connection, bool ok)
{
    const struct rc_slot *slot = connection->oldest_slot;

    connection->oldest_slot = slot->next;
    if (LIKELY(slot->wr.kind == RC_WR_SEND)) {
        connection->send_room++;
    } else if (slot->wr.kind == RC_WR_WRITE) {
        connection->write_room++;
    } else {
        if (slot->wr.kind == RC_WR_INVALIDATE && ok)
            rc_window_revoked(slot->context.object);
        return;
    }
    connection->cq->handlers.completed(connection->options.context, slot->context, ok);
}

void rc_qp_fail_outstanding(struct rc_connection *connection)
{
    while (connection->oldest_slot != connection->next_slot)
        complete_oldest(connection, false);
}

static void take_frame(struct rc_connection *connection, struct rc_receive *receive,
                       uint32_t length)
{
    if (LIKELY(connection->state == RC_ESTABLISHED)) {
        connection->cq->handlers.received(connection->options.context, frame_of(receive), length);
    } else if (connection->state == RC_CONNECTING) {
        /* The frame has overtaken rdma_cm's event. */
        receive->early_length = length;
        connection->early_receives++;
    }
}

void rc_qp_deliver_early(struct rc_connection *connection)
{
    for (uint32_t i = 0; i < connection->early_receives; i++)
        take_frame(connection, &connection->receives[i], connection->receives[i].early_length);
}

void rc_qp_complete(const struct ibv_wc *completions, int count)
{
    for (const struct ibv_wc *next = completions; next != completions + count; next++) {
        /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        struct rc_wr *wr = (struct rc_wr *)(uintptr_t)next->wr_id;
        struct rc_connection *connection = wr->connection;

        if ((next->status | connection->error) != IBV_WC_SUCCESS) {
            rc_connection_take_error(connection, next->status);
        } else if (wr->kind == RC_WR_RECEIVE) {
            take_frame(connection, CONTAINER_OF(wr, struct rc_receive, wr), next->byte_len);
        } else {
            assert(wr == &connection->oldest_slot->wr);
            complete_oldest(connection, true);
        }
    }
}
