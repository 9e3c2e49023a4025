/* The model, behind the structures through which libibverbs' inline calls reach a device. */
#include "rdma/provider.h"

#include "base/clock.h"
#include "base/random.h"
#include "rdma/soft/model.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

struct soft_context {
    struct ibv_context context;
    struct ibv_pd pd;
    struct soft_device *model;
};

enum notification {
    NOTIFICATION_OFF,
    NOTIFICATION_ARMED,
    NOTIFICATION_RAISED,
};

struct soft_pair {
    struct ibv_qp_ex qp;
    struct ibv_cq_ex cq;
    struct ibv_comp_channel channel;
    struct soft_qp *model;
    enum notification notification;
    struct soft_completion current;

    int batch_error;
    uint32_t batch_count;
    uint32_t batch_limit;
    struct soft_work batch[];
};

static struct soft_device *model_of(struct ibv_context *context)
{
    return CONTAINER_OF(context, struct soft_context, context)->model;
}

static struct soft_pair *pair_of_qp(void *qp)
{
    return CONTAINER_OF(qp, struct soft_pair, qp);
}

static struct soft_pair *pair_of_cq(void *cq)
{
    return CONTAINER_OF(cq, struct soft_pair, cq);
}

/* Ends each post and poll: a caller that goes to sleep now must not leave work undone. */
static void notify(struct soft_pair *pair)
{
    if (pair->notification != NOTIFICATION_ARMED || !soft_qp_is_busy(pair->model))
        return;
    pair->notification = NOTIFICATION_RAISED;
    soft_qp_signal(pair->model, true);
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
    struct soft_pair *pair = pair_of_cq(cq);

    if (solicited_only)
        return EOPNOTSUPP;
    if (pair->notification == NOTIFICATION_OFF)
        pair->notification = NOTIFICATION_ARMED;
    return 0;
}

/* A socket that wakes an armed caller counts as its event. */
static int get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
    struct soft_pair *pair = CONTAINER_OF(channel, struct soft_pair, channel);

    if (pair->notification == NOTIFICATION_OFF) {
        errno = EAGAIN;
        return -1;
    }
    if (pair->notification == NOTIFICATION_RAISED)
        soft_qp_signal(pair->model, false);
    pair->notification = NOTIFICATION_OFF;
    *cq = ibv_cq_ex_to_cq(&pair->cq);
    *cq_context = pair->cq.cq_context;
    return 0;
}

static void ack_cq_events(struct ibv_cq *cq, unsigned count)
{
    pair_of_cq(cq)->cq.comp_events_completed += count;
}

static void wr_start(struct ibv_qp_ex *qp)
{
    pair_of_qp(qp)->batch_count = 0;
    pair_of_qp(qp)->batch_error = 0;
}

static void add_work(struct ibv_qp_ex *qp, struct soft_work work)
{
    struct soft_pair *pair = pair_of_qp(qp);

    work.id = qp->wr_id;
    work.address_number = SOFT_ADDRESSES_MAX; /* none yet */
    if (pair->batch_count == pair->batch_limit)
        pair->batch_error = ENOMEM;
    else
        pair->batch[pair->batch_count++] = work;
}

static struct soft_work *last_work(struct ibv_qp_ex *qp)
{
    return &pair_of_qp(qp)->batch[pair_of_qp(qp)->batch_count - 1];
}

static void wr_send(struct ibv_qp_ex *qp)
{
    add_work(qp, (struct soft_work){.is_read = false});
}

static void wr_rdma_read(struct ibv_qp_ex *qp, uint32_t key, uint64_t address)
{
    add_work(qp, (struct soft_work){.is_read = true, .rkey = key, .remote_address = address});
}

static void wr_set_sge(struct ibv_qp_ex *qp, uint32_t key, uint64_t address, uint32_t length)
{
    last_work(qp)->local = (struct soft_range){address, length, key};
}

static void wr_set_ud_addr(struct ibv_qp_ex *qp, struct ibv_ah *ah, uint32_t number, uint32_t qkey)
{
    struct soft_work *work = last_work(qp);

    work->address_number = (uint16_t)ah->handle;
    work->qp_number = (uint16_t)number;
    work->qkey = qkey;
}

static int wr_complete(struct ibv_qp_ex *qp)
{
    struct soft_pair *pair = pair_of_qp(qp);
    int status;

    if (pair->batch_error)
        return pair->batch_error;
    status = soft_qp_post(pair->model, pair->batch, pair->batch_count, monotonic_now());
    notify(pair);
    return -status;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *request, struct ibv_recv_wr **refused)
{
    for (; request; request = request->next) {
        const struct ibv_sge *range = request->sg_list;
        int status = -EINVAL;

        if (request->num_sge == 1)
            status =
                soft_qp_post_receive(pair_of_qp(qp)->model, request->wr_id,
                                     &(struct soft_range){range->addr, range->length, range->lkey});
        if (status < 0) {
            *refused = request;
            return -status;
        }
    }
    return 0;
}

static int next_poll(struct ibv_cq_ex *cq)
{
    struct soft_pair *pair = pair_of_cq(cq);

    if (!soft_qp_take(pair->model, &pair->current))
        return ENOENT;
    cq->wr_id = pair->current.id;
    /* No finer than that: libefa's statuses change with its version, so none may be relied on. */
    cq->status = pair->current.status == VERBS_CODE_OK ? IBV_WC_SUCCESS : IBV_WC_GENERAL_ERR;
    return 0;
}

static void end_poll(struct ibv_cq_ex *cq)
{
    notify(pair_of_cq(cq));
}

/* Driving only an empty CQ bounds how long the shuffle can keep a completion waiting. */
static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attributes)
{
    (void)attributes;
    if (next_poll(cq) == 0)
        return 0;
    soft_qp_drive(pair_of_cq(cq)->model, monotonic_now());
    if (next_poll(cq) == 0)
        return 0;
    end_poll(cq);
    return ENOENT;
}

/* As in libefa, a READ completes as a SEND. */
static enum ibv_wc_opcode read_opcode(struct ibv_cq_ex *cq)
{
    return pair_of_cq(cq)->current.is_receive ? IBV_WC_RECV : IBV_WC_SEND;
}

static uint32_t read_vendor_err(struct ibv_cq_ex *cq)
{
    return pair_of_cq(cq)->current.status;
}

static uint32_t read_byte_len(struct ibv_cq_ex *cq)
{
    return pair_of_cq(cq)->current.length;
}

static struct ibv_qp_ex *qp_to_qp_ex(struct ibv_qp *qp)
{
    return &pair_of_qp(qp)->qp;
}

static void init_verbs_pair(struct soft_pair *pair, struct ibv_context *context)
{
    pair->channel = (struct ibv_comp_channel){.context = context, .fd = soft_qp_fd(pair->model)};
    pair->cq = (struct ibv_cq_ex){
        .context = context,
        .channel = &pair->channel,
        .start_poll = start_poll,
        .next_poll = next_poll,
        .end_poll = end_poll,
        .read_opcode = read_opcode,
        .read_vendor_err = read_vendor_err,
        .read_byte_len = read_byte_len,
    };
    pair->qp = (struct ibv_qp_ex){
        .qp_base = {.context = context, .qp_num = soft_qp_number(pair->model)},
        .wr_start = wr_start,
        .wr_send = wr_send,
        .wr_rdma_read = wr_rdma_read,
        .wr_set_sge = wr_set_sge,
        .wr_set_ud_addr = wr_set_ud_addr,
        .wr_complete = wr_complete,
        .wr_abort = wr_start,
    };
}

static int create_pair(struct verbs_device *device, const struct verbs_qp_options *options,
                       struct verbs_pair *pair, struct error *error)
{
    struct soft_qp_options wanted = {options->send_depth, options->receive_depth, options->qkey,
                                     options->rnr_retry};
    struct soft_pair *made = calloc(1, sizeof *made + options->send_depth * sizeof made->batch[0]);
    int status = made ? soft_qp_create(model_of(device->context), &wanted, &made->model) : -ENOMEM;

    if (status < 0) {
        free(made);
        return FAIL(error, status,
                    "cannot create a queue pair on %s: %s; its limit is %d queue pairs, each with "
                    "4 open files, so use fewer workers",
                    device->info.name, strerror(-status), SOFT_QPS_MAX);
    }
    made->batch_limit = options->send_depth;
    init_verbs_pair(made, device->context);
    *pair = (struct verbs_pair){&made->channel, &made->cq, &made->qp.qp_base};
    return 0;
}

static void destroy_pair(struct verbs_pair *pair)
{
    soft_qp_destroy(pair_of_qp(pair->qp)->model);
    free(pair_of_qp(pair->qp));
}

/* Fails as libibverbs does. */
static struct ibv_mr *reg_mr_iova(struct ibv_pd *pd, void *memory, size_t length, uint64_t iova,
                                  int access)
{
    struct soft_region region = {
        .memory = memory,
        .length = length,
        .base = iova,
        .access = (access & IBV_ACCESS_LOCAL_WRITE ? SOFT_LOCAL_WRITE : 0) |
                  (access & IBV_ACCESS_REMOTE_READ ? SOFT_REMOTE_READ : 0),
    };
    struct ibv_mr *mr = malloc(sizeof *mr);
    int key = mr ? soft_key_create(model_of(pd->context), &region) : -ENOMEM;

    if (key < 0)
        return soft_discard(mr, key);
    *mr = (struct ibv_mr){.context = pd->context,
                          .pd = pd,
                          .addr = memory,
                          .length = length,
                          .lkey = key,
                          .rkey = key};
    return mr;
}

static int dereg_mr(struct ibv_mr *mr)
{
    soft_key_destroy(model_of(mr->context), mr->lkey);
    free(mr);
    return 0;
}

static struct ibv_ah *create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attributes)
{
    struct ibv_ah *ah = malloc(sizeof *ah);
    int number =
        ah ? soft_address_create(model_of(pd->context), attributes->grh.dgid.raw) : -ENOMEM;

    if (number < 0)
        return soft_discard(ah, number);
    *ah = (struct ibv_ah){.context = pd->context, .pd = pd, .handle = number};
    return ah;
}

static int destroy_ah(struct ibv_ah *ah)
{
    soft_address_destroy(model_of(ah->context), (uint16_t)ah->handle);
    free(ah);
    return 0;
}

static void init_verbs_device(struct verbs_device *device, struct soft_context *soft,
                              const char *name)
{
    soft->context.async_fd = -1;
    soft->context.ops.post_recv = post_recv;
    soft->context.ops.req_notify_cq = req_notify_cq;
    soft->pd.context = &soft->context;
    device->context = &soft->context;
    device->pd = &soft->pd;
    device->can_limit_retries = true;
    device->limits = (struct verbs_limits){
        .send_depth = SOFT_SEND_DEPTH_MAX,
        .receive_depth = SOFT_RECEIVE_DEPTH_MAX,
        .queue_pairs = SOFT_QPS_MAX,
        .completion_queues = SOFT_QPS_MAX,
        .ahs = SOFT_ADDRESSES_MAX,
    };
    device->info = (struct verbs_device_info){
        .software = true,
        .can_read = true,
        .send_size = SOFT_SEND_MAX,
        .numa_node = -1,
    };
    snprintf(device->info.name, sizeof device->info.name, "%s", name);
    soft_device_gid(soft->model, device->info.gid);
}

static int open_device(struct verbs_device *device, const char *name, struct error *error)
{
    struct soft_context *soft;
    struct in_addr address;
    int status;

    if (inet_pton(AF_INET, soft_device_address(name), &address) != 1)
        return FAIL(error, -EINVAL,
                    "%.64s is no software device: it needs an IPv4 address of this host, "
                    "as in " SOFT_DEVICE_PREFIX "127.0.0.2",
                    name);
    soft = calloc(1, sizeof *soft);
    if (!soft)
        return FAIL(error, -ENOMEM, "cannot open %s: out of memory", name);
    status = soft_device_open(address, random_seed(), &soft->model, error);
    if (status < 0) {
        free(soft);
        return status;
    }
    init_verbs_device(device, soft, name);
    return 0;
}

static void close_device(struct verbs_device *device)
{
    soft_device_close(model_of(device->context));
    free(CONTAINER_OF(device->context, struct soft_context, context));
}

const struct verbs_provider verbs_soft_provider = {
    .open = open_device,
    .close = close_device,
    .create_pair = create_pair,
    .destroy_pair = destroy_pair,
    .reg_mr_iova = reg_mr_iova,
    .dereg_mr = dereg_mr,
    .create_ah = create_ah,
    .destroy_ah = destroy_ah,
    .qp_to_qp_ex = qp_to_qp_ex,
    .get_cq_event = get_cq_event,
    .ack_cq_events = ack_cq_events,
};
