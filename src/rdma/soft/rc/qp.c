/*
 * The RC model's QP. Data passes through the socket's buffers, and its key is checked for each
 * piece. So a key that goes in the middle of a frame breaks the connection, and touches no memory.
 */
#include "rdma/soft/rc/internal.h"

#include <errno.h>
#include <stdlib.h>

static struct soft_rc_id *id_of(struct ibv_qp *qp)
{
    return qp->qp_context;
}

static void free_qp(struct soft_rc_qp *qp)
{
    if (qp) {
        free(qp->sends);
        free(qp->receives);
    }
    free(qp);
}

int soft_rc_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *attributes)
{
    struct soft_rc_id *model = CONTAINER_OF(id, struct soft_rc_id, id);
    const struct ibv_qp_cap *sizes = &attributes->cap;

    if (id->qp || id->verbs != pd->context || attributes->qp_type != IBV_QPT_RC ||
        attributes->send_cq->channel != attributes->recv_cq->channel ||
        sizes->max_send_wr - 1 >= SOFT_RC_DEPTH_MAX ||
        sizes->max_recv_wr - 1 >= SOFT_RC_DEPTH_MAX) {
        errno = EINVAL;
        return -1;
    }
    struct soft_rc_qp *qp = calloc(1, sizeof *qp);

    if (!qp || !(qp->sends = calloc(sizes->max_send_wr, sizeof *qp->sends)) ||
        !(qp->receives = calloc(sizes->max_recv_wr, sizeof *qp->receives))) {
        free_qp(qp);
        errno = ENOMEM;
        return -1;
    }
    qp->send_ring.size = sizes->max_send_wr;
    qp->receive_ring.size = sizes->max_recv_wr;
    pthread_mutex_lock(&model->device->lock);
    qp->qp = (struct ibv_qp){.context = pd->context,
                             .qp_context = model,
                             .pd = pd,
                             .send_cq = attributes->send_cq,
                             .recv_cq = attributes->recv_cq,
                             .qp_num = ++model->device->last_qp_number,
                             .state = IBV_QPS_INIT};
    model->qp = qp;
    id->qp = &qp->qp;
    pthread_mutex_unlock(&model->device->lock);
    return 0;
}

/* As on rxe, its completions stay in the CQ. */
void soft_rc_destroy_qp(struct rdma_cm_id *id)
{
    struct soft_rc_id *model = id_of(id->qp);

    pthread_mutex_lock(&model->device->lock);
    soft_rc_socket_close(model);
    model->state = SOFT_RC_ENDED;
    free_qp(model->qp);
    model->qp = NULL;
    id->qp = NULL;
    pthread_mutex_unlock(&model->device->lock);
}

/* The key of an empty message is not checked. */
static uint8_t *resolve(struct soft_rc_qp *qp, const struct soft_range *range, unsigned access)
{
    static uint8_t nowhere;

    return range->length ? soft_rc_resolve(&qp->qp, range, access) : &nowhere;
}

static bool is_message(const struct soft_rc_work *work)
{
    return work->opcode == IBV_WR_SEND || work->opcode == IBV_WR_RDMA_WRITE;
}

static void complete_send(struct soft_rc_qp *qp, enum ibv_wc_status status)
{
    const struct soft_rc_work *work = &qp->sends[verbs_ring_pop(&qp->send_ring)];

    if (work->is_signalled || status != IBV_WC_SUCCESS)
        soft_rc_cq_add(qp->qp.send_cq, &(struct ibv_wc){.wr_id = work->id, .status = status});
}

static void complete_receive(struct soft_rc_qp *qp, enum ibv_wc_status status, uint32_t length)
{
    const struct soft_rc_work *work = &qp->receives[verbs_ring_pop(&qp->receive_ring)];

    soft_rc_cq_add(qp->qp.recv_cq,
                   &(struct ibv_wc){.wr_id = work->id, .status = status, .byte_len = length});
}

void soft_rc_qp_flush(struct soft_rc_qp *qp)
{
    qp->qp.state = IBV_QPS_ERR;
    qp->executed = qp->unanswered = qp->answers_owed = 0;
    while (qp->send_ring.count > 0)
        complete_send(qp, IBV_WC_WR_FLUSH_ERR);
    while (qp->receive_ring.count > 0)
        complete_receive(qp, IBV_WC_WR_FLUSH_ERR, 0);
}

/* Completes, in order, so many SENDs and WRITEs, and the local WRs that no other is ahead of. */
static void complete_executed(struct soft_rc_qp *qp, uint32_t messages)
{
    qp->unanswered -= messages;
    for (; qp->executed > 0; qp->executed--) {
        if (is_message(&qp->sends[qp->send_ring.first]) && messages-- == 0)
            return;
        complete_send(qp, IBV_WC_SUCCESS);
    }
}

/* The oldest WR bears the status, so that it is the first error in the CQ. */
static bool fail_send(struct soft_rc_qp *qp, enum ibv_wc_status status)
{
    complete_send(qp, status);
    soft_rc_qp_flush(qp);
    return false;
}

/* Posting */

static struct soft_range range_of(const struct ibv_sge *range)
{
    return (struct soft_range){range->addr, range->length, range->lkey};
}

static bool translate(const struct ibv_send_wr *request, struct soft_rc_work *work)
{
    const struct ibv_mw_bind_info *bind = &request->bind_mw.bind_info;

    *work = (struct soft_rc_work){.id = request->wr_id,
                                  .opcode = request->opcode,
                                  .is_signalled = request->send_flags & IBV_SEND_SIGNALED};
    if (request->num_sge > is_message(work))
        return false;
    if (request->num_sge)
        work->local = range_of(request->sg_list);
    switch (request->opcode) {
    case IBV_WR_RDMA_WRITE:
        work->remote_address = request->wr.rdma.remote_addr;
        work->rkey = request->wr.rdma.rkey;
        return true;
    case IBV_WR_BIND_MW:
        work->local = (struct soft_range){bind->addr, (uint32_t)bind->length, bind->mr->lkey};
        work->rkey = request->bind_mw.mw->rkey;
        work->new_rkey = request->bind_mw.rkey;
        work->access = bind->mw_access_flags;
        return request->imm_data == 0; /* as on rxe */
    case IBV_WR_LOCAL_INV:
        work->rkey = request->invalidate_rkey;
        return true;
    default:
        return request->opcode == IBV_WR_SEND;
    }
}

static int add_send(struct soft_rc_qp *qp, const struct ibv_send_wr *request)
{
    struct soft_rc_work work;

    if (qp->qp.state == IBV_QPS_INIT || !translate(request, &work))
        return EINVAL;
    if (qp->send_ring.count == qp->send_ring.size)
        return ENOMEM;
    qp->sends[verbs_ring_push(&qp->send_ring)] = work;
    return 0;
}

int soft_rc_post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **refused)
{
    struct soft_rc_id *id = id_of(qp);
    int cause = 0;

    pthread_mutex_lock(&id->device->lock);
    while (request && !(cause = add_send(id->qp, request)))
        request = request->next;
    *refused = request;
    if (qp->state == IBV_QPS_ERR)
        soft_rc_qp_flush(id->qp);
    else if (id->socket)
        soft_rc_socket_send(id);
    pthread_mutex_unlock(&id->device->lock);
    return cause;
}

static int add_receive(struct soft_rc_qp *qp, const struct ibv_recv_wr *request)
{
    if (request->num_sge != 1)
        return EINVAL;
    if (qp->receive_ring.count == qp->receive_ring.size)
        return ENOMEM;
    qp->receives[verbs_ring_push(&qp->receive_ring)] =
        (struct soft_rc_work){.id = request->wr_id, .local = range_of(request->sg_list)};
    return 0;
}

/* As on rxe, a receive that is posted to a QP in error is not flushed. */
int soft_rc_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *request, struct ibv_recv_wr **refused)
{
    struct soft_rc_id *id = id_of(qp);
    int cause = 0;

    pthread_mutex_lock(&id->device->lock);
    while (request && !(cause = add_receive(id->qp, request)))
        request = request->next;
    *refused = request;
    pthread_mutex_unlock(&id->device->lock);
    return cause;
}

/* The requester */

static void put_answer(struct soft_rc_id *id, enum ibv_wc_status status)
{
    struct soft_rc_qp *qp = id->qp;

    if (id->device->is_iwarp || qp->is_mid_frame ||
        soft_buffer_room(&id->socket->stream.output) < SOFT_HEADER_SIZE)
        return;
    soft_rc_socket_put(id,
                       &(struct soft_header){
                           .kind = SOFT_ANSWER, .status = (uint8_t)status, .tag = qp->answers_owed},
                       NULL);
    qp->answers_owed = 0;
}

/* Copies as much of a SEND or WRITE to the output as fits. There is room for a header. */
static enum ibv_wc_status put_message(struct soft_rc_id *id, const struct soft_rc_work *work)
{
    struct soft_rc_qp *qp = id->qp;
    struct soft_buffer *output = &id->socket->stream.output;
    const uint8_t *data = resolve(qp, &work->local, 0);

    if (!data)
        return IBV_WC_LOC_PROT_ERR;
    if (id->device->is_iwarp && id->is_passive && !qp->has_received && !soft_rc_imitates_siw)
        return IBV_WC_LOC_QP_OP_ERR;
    if (!qp->is_mid_frame) {
        const struct soft_header header = {
            .kind = work->opcode == IBV_WR_SEND ? SOFT_SEND : SOFT_WRITE,
            .length = work->local.length,
            .rkey = work->rkey,
            .remote_address = work->remote_address,
        };

        soft_rc_socket_put(id, &header, NULL);
        qp->bytes_sent = 0;
    }
    uint32_t piece = (uint32_t)MIN(work->local.length - qp->bytes_sent, soft_buffer_room(output));

    memcpy(soft_buffer_extend(output, piece), data + qp->bytes_sent, piece);
    qp->bytes_sent += piece;
    qp->is_mid_frame = qp->bytes_sent < work->local.length;
    qp->unanswered += !qp->is_mid_frame;
    return IBV_WC_SUCCESS;
}

static enum ibv_wc_status execute(struct soft_rc_id *id, const struct soft_rc_work *work)
{
    if (work->opcode == IBV_WR_BIND_MW)
        return soft_rc_bind(id->id.qp, work) ? IBV_WC_SUCCESS : IBV_WC_MW_BIND_ERR;
    if (work->opcode == IBV_WR_LOCAL_INV)
        return soft_rc_invalidate(id->id.qp, work->rkey) ? IBV_WC_SUCCESS : IBV_WC_LOC_QP_OP_ERR;
    return put_message(id, work);
}

bool soft_rc_qp_fill_output(struct soft_rc_id *id)
{
    struct soft_rc_qp *qp = id->qp;

    for (;;) {
        if (qp->answers_owed)
            put_answer(id, IBV_WC_SUCCESS);
        if (qp->executed == qp->send_ring.count ||
            soft_buffer_room(&id->socket->stream.output) < SOFT_HEADER_SIZE)
            return true;
        enum ibv_wc_status status =
            execute(id, &qp->sends[verbs_ring_index(&qp->send_ring, qp->executed)]);

        if (status != IBV_WC_SUCCESS)
            return fail_send(qp, status);
        qp->executed += !qp->is_mid_frame;
        /* iWARP has no acknowledgements of its own, so a completion does not mean arrival. */
        complete_executed(qp, id->device->is_iwarp ? qp->unanswered : 0);
    }
}

static bool take_answer(struct soft_rc_id *id, const struct soft_header *answer)
{
    struct soft_rc_qp *qp = id->qp;

    if (id->device->is_iwarp || answer->length != 0 || answer->tag > qp->unanswered)
        return false;
    complete_executed(qp, answer->tag);
    if (answer->status == IBV_WC_SUCCESS)
        return true;
    if (qp->send_ring.count == 0)
        return false;
    if (answer->status == IBV_WC_RNR_RETRY_EXC_ERR || answer->status == IBV_WC_REM_ACCESS_ERR ||
        answer->status == IBV_WC_REM_INV_REQ_ERR)
        return fail_send(qp, answer->status);
    return fail_send(qp, IBV_WC_REM_OP_ERR);
}

/* The responder */

static uint8_t *refuse(struct soft_rc_id *id, enum ibv_wc_status for_the_peer)
{
    put_answer(id, for_the_peer);
    soft_rc_qp_flush(id->qp);
    return NULL;
}

/* Where the arriving frame's data begins. NULL if the QP has refused it, and is in error. */
static uint8_t *find_sink(struct soft_rc_id *id)
{
    struct soft_rc_qp *qp = id->qp;
    const struct soft_header *header = &qp->arriving;
    const struct soft_range *posted = &qp->receives[qp->receive_ring.first].local;
    uint8_t *sink;

    if (header->kind == SOFT_WRITE) {
        const struct soft_range range = {header->remote_address, header->length, header->rkey};

        sink = resolve(qp, &range, IBV_ACCESS_REMOTE_WRITE);
        return sink ? sink : refuse(id, IBV_WC_REM_ACCESS_ERR);
    }
    if (qp->receive_ring.count == 0)
        return refuse(id, IBV_WC_RNR_RETRY_EXC_ERR);
    sink = soft_rc_resolve(&qp->qp, posted, IBV_ACCESS_LOCAL_WRITE);
    if (sink && header->length <= posted->length)
        return sink;
    complete_receive(qp, sink ? IBV_WC_LOC_LEN_ERR : IBV_WC_LOC_PROT_ERR, 0);
    return refuse(id, sink ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_OP_ERR);
}

static void end_arrival(struct soft_rc_id *id)
{
    struct soft_rc_qp *qp = id->qp;

    if (qp->arriving.kind == SOFT_SEND)
        complete_receive(qp, IBV_WC_SUCCESS, qp->arriving.length);
    qp->arriving.kind = 0;
    qp->has_received = true;
    qp->answers_owed += !id->device->is_iwarp;
}

static bool take_header(struct soft_rc_id *id, const uint8_t *bytes)
{
    struct soft_rc_qp *qp = id->qp;
    struct soft_header header;

    if (!soft_header_decode(bytes, &header))
        return false;
    if (header.kind == SOFT_ANSWER)
        return take_answer(id, &header);
    qp->arriving = header;
    qp->bytes_received = 0;
    return (header.kind == SOFT_SEND || header.kind == SOFT_WRITE) &&
           qp->answers_owed < SOFT_RC_DEPTH_MAX;
}

bool soft_rc_qp_take_input(struct soft_rc_id *id)
{
    struct soft_rc_qp *qp = id->qp;
    struct soft_buffer *input = &id->socket->stream.input;
    size_t at = 0;

    for (;;) {
        if (qp->arriving.kind) {
            uint32_t left = qp->arriving.length - qp->bytes_received;
            uint32_t piece = (uint32_t)MIN(left, input->length - at);
            uint8_t *sink = find_sink(id);

            if (!sink)
                return false;
            memcpy(sink + qp->bytes_received, input->bytes + at, piece);
            qp->bytes_received += piece;
            at += piece;
            if (piece < left)
                break;
            end_arrival(id);
        }
        if (input->length - at < SOFT_HEADER_SIZE)
            break;
        if (!take_header(id, input->bytes + at))
            return false;
        at += SOFT_HEADER_SIZE;
    }
    soft_buffer_consume(input, at);
    return true;
}
