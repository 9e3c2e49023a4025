/* The commands that libibverbs writes to /dev/infiniband/uverbsN, checked as the kernel does. */
#include "layout.h"
#include "lnd/efa/frame.h"
#include "model.h"

#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <rdma/efa-abi.h>
#include <rdma/ib_user_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define CONTEXTS_MAX 16
#define PORT 1
#define FIRST_PRIVILEGED_QKEY UINT32_C(0x80000000)
#define SENDS_PER_DOORBELL 16
#define COMPLETION_VECTORS 4

struct context {
    atomic_int fd_after; /* the descriptor plus 1, or 0 if the place is free */
    struct model_device *device;
    struct cds_list_head objects;
};

struct object {
    struct cds_list_head node;
    enum model_kind kind;
    uint32_t handle;
    struct object *uses[3];
    unsigned users;
    uint32_t number; /* of a key or an address handle */
    size_t pinned;
    bool is_rkey;
    struct model_cq cq;
    struct model_qp qp;
};

struct call {
    struct context *context;
    struct model_device *device;
    const void *request;
    uint8_t *response;
    size_t response_room;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct context contexts[CONTEXTS_MAX];
static uint32_t last_handle;
static size_t pinned_bytes;
static int commands_before_refusal = -1;

static void *user_pointer(uint64_t value)
{
    return (void *)(uintptr_t)value; /* NOLINT(performance-no-int-to-ptr): the ABI has no other */
}

static bool exists(const char *path)
{
    return path && access(path, F_OK) == 0;
}

/* Appends to the response: first the core's part, then EFA's. */
static int respond(struct call *call, const void *part, size_t size)
{
    size = MIN(size, call->response_room);
    memcpy(call->response, part, size);
    call->response += size;
    call->response_room -= size;
    return 0;
}

#define RESPOND(call, type, ...) respond(call, &(struct type){__VA_ARGS__}, sizeof(struct type))

static struct object *find(const struct call *call, enum model_kind kind, uint32_t handle)
{
    struct object *object;

    cds_list_for_each_entry(object, &call->context->objects, node)
        if (object->kind == kind && object->handle == handle)
            return object;
    model_abort("a command names an object that does not exist");
}

static bool is_full(const struct call *call, enum model_kind kind)
{
    return call->device->counts[kind] >= call->device->limits[kind];
}

static struct object *add(struct call *call, const struct object *pattern)
{
    struct object *object = malloc(sizeof *object);

    if (!object)
        model_abort("out of memory");
    *object = *pattern;
    object->handle = ++last_handle;
    for (size_t i = 0; i < ARRAY_LENGTH(object->uses) && object->uses[i]; i++)
        object->uses[i]->users++;
    cds_list_add(&object->node, &call->context->objects);
    call->device->counts[object->kind]++;
    return object;
}

static struct object *find_unused(const struct call *call, enum model_kind kind, uint32_t handle)
{
    struct object *object = find(call, kind, handle);

    if (object->users > 0)
        model_abort("a PD or a CQ is destroyed while it is in use");
    return object;
}

static int drop(struct call *call, struct object *object)
{
    for (size_t i = 0; i < ARRAY_LENGTH(object->uses) && object->uses[i]; i++)
        object->uses[i]->users--;
    cds_list_del(&object->node);
    call->device->counts[object->kind]--;
    free(object);
    return 0;
}

/* Both ends of a pipe in one descriptor, so that whoever holds it can add an event. */
static int open_event_file(void)
{
    char path[32];
    int ends[2];
    int fd;

    if (pipe2(ends, O_CLOEXEC) != 0)
        return -errno;
    snprintf(path, sizeof path, "/proc/self/fd/%d", ends[0]);
    fd = open(path, O_RDWR | O_CLOEXEC);
    fd = fd < 0 ? -errno : fd;
    close(ends[0]);
    close(ends[1]);
    return fd;
}

static int get_context(struct call *call)
{
    int fd = open_event_file();

    if (fd < 0)
        return fd;
    RESPOND(call, ib_uverbs_get_context_resp, .async_fd = fd,
            .num_comp_vectors = COMPLETION_VECTORS);
    return RESPOND(call, efa_ibv_alloc_ucontext_resp,
                   .cmds_supp_udata_mask =
                       EFA_USER_CMDS_SUPP_UDATA_QUERY_DEVICE | EFA_USER_CMDS_SUPP_UDATA_CREATE_AH,
                   .sub_cqs_per_cq = MODEL_SIDES, .inline_buf_size = 32,
                   .max_llq_size = call->device->depth * (uint32_t)sizeof(struct ring_send),
                   .max_tx_batch = SENDS_PER_DOORBELL, .min_sq_wr = 2 * SENDS_PER_DOORBELL);
}

static uint32_t largest_cq(const struct model_device *device)
{
    return device->depth * (SOFT_RECEIVE_DEPTH_MAX / SOFT_SEND_DEPTH_MAX);
}

static struct ib_uverbs_query_device_resp describe(const struct model_device *device)
{
    return (struct ib_uverbs_query_device_resp){
        .vendor_id = 0x1d0f,
        .vendor_part_id = 0xefa1,
        .max_mr_size = UINT64_C(96) << 30,
        .max_qp = device->limits[MODEL_QP],
        .max_qp_wr = device->depth,
        .max_sge = 2,
        .max_sge_rd = 1,
        .max_cq = device->limits[MODEL_CQ],
        .max_cqe = largest_cq(device),
        .max_mr = device->limits[MODEL_KEY],
        .max_pd = device->limits[MODEL_PD],
        .max_ah = device->limits[MODEL_ADDRESS],
        .max_pkeys = 1,
        .phys_port_cnt = 1,
    };
}

static int query_device(struct call *call)
{
    const struct ib_uverbs_query_device_resp description = describe(call->device);

    return respond(call, &description, sizeof description);
}

static int query_device_extended(struct call *call)
{
    RESPOND(call, ib_uverbs_ex_query_device_resp, .base = describe(call->device),
            .response_length = sizeof(struct ib_uverbs_ex_query_device_resp));
    return RESPOND(call, efa_ibv_ex_query_device_resp, .max_sq_wr = call->device->depth,
                   .max_rq_wr = SOFT_RECEIVE_DEPTH_MAX, .max_sq_sge = 2, .max_rq_sge = 3,
                   .max_rdma_size = SOFT_READ_MAX, .device_caps = call->device->capabilities);
}

static int query_port(struct call *call)
{
    const struct ib_uverbs_query_port *request = call->request;

    if (request->port_num != PORT)
        return -EINVAL;
    return RESPOND(call, ib_uverbs_query_port_resp, .max_msg_sz = SOFT_SEND_MAX, .gid_tbl_len = 1,
                   .pkey_tbl_len = 1, .state = IBV_PORT_ACTIVE, .max_mtu = IBV_MTU_4096,
                   .active_mtu = IBV_MTU_4096);
}

static int create_pd(struct call *call)
{
    int status = is_full(call, MODEL_PD) ? -ENOMEM : 0;

    if (exists(call->device->dead))
        return -ENODEV; /* the driver has closed its admin queue */
    if (call->device->counts[MODEL_PD] == 0)
        status = model_hardware_start(call->device);
    if (status < 0)
        return status;
    return RESPOND(call, ib_uverbs_alloc_pd_resp,
                   .pd_handle = add(call, &(struct object){.kind = MODEL_PD})->handle);
}

static int destroy_pd(struct call *call)
{
    const struct ib_uverbs_dealloc_pd *request = call->request;

    drop(call, find_unused(call, MODEL_PD, request->pd_handle));
    if (call->device->counts[MODEL_PD] == 0)
        model_hardware_stop(call->device);
    return 0;
}

static int check_key(const struct call *call, size_t pinned)
{
    const struct ib_uverbs_reg_mr *request = call->request;
    uint32_t allowed = IBV_ACCESS_LOCAL_WRITE;

    if (call->device->capabilities & EFA_QUERY_DEVICE_CAPS_RDMA_READ)
        allowed |= IBV_ACCESS_REMOTE_READ;
    if ((request->start ^ request->hca_va) % getpagesize())
        return -EINVAL;
    if (request->access_flags & ~allowed)
        return -EOPNOTSUPP;
    if (model_memlock_limit() == 0)
        return -EPERM;
    return pinned_bytes + pinned > model_memlock_limit() || is_full(call, MODEL_KEY) ? -ENOMEM : 0;
}

static int create_key(struct call *call)
{
    const struct ib_uverbs_reg_mr *request = call->request;
    const struct soft_region region = {
        .memory = user_pointer(request->start),
        .length = request->length,
        .base = request->hca_va,
        .access = (request->access_flags & IBV_ACCESS_LOCAL_WRITE ? SOFT_LOCAL_WRITE : 0) |
                  (request->access_flags & IBV_ACCESS_REMOTE_READ ? SOFT_REMOTE_READ : 0),
    };
    size_t page = getpagesize();
    struct object key = {.kind = MODEL_KEY,
                         .uses = {find(call, MODEL_PD, request->pd_handle)},
                         .is_rkey = request->access_flags & IBV_ACCESS_REMOTE_READ,
                         .pinned = roundup(request->start % page + request->length, page)};
    int status = check_key(call, key.pinned);

    if (status < 0 || (status = soft_key_create(call->device->soft, &region)) < 0)
        return status;
    key.number = status;
    pinned_bytes += key.pinned;
    return RESPOND(call, ib_uverbs_reg_mr_resp, .mr_handle = add(call, &key)->handle,
                   .lkey = key.number | MODEL_LOCAL_KEY, .rkey = key.number);
}

static int destroy_key(struct call *call)
{
    const struct ib_uverbs_dereg_mr *request = call->request;
    struct object *key = find(call, MODEL_KEY, request->mr_handle);

    if (key->is_rkey && call->device->counts[MODEL_QP] && exists(call->device->stuck_rkeys))
        return -EINVAL;
    soft_key_destroy(call->device->soft, key->number);
    pinned_bytes -= key->pinned;
    return drop(call, key);
}

static int create_address(struct call *call)
{
    const struct ib_uverbs_create_ah *request = call->request;
    struct object address = {.kind = MODEL_ADDRESS,
                             .uses = {find(call, MODEL_PD, request->pd_handle)}};
    int status;

    if (!request->attr.is_global || request->attr.port_num != PORT || request->attr.grh.sgid_index)
        return -EINVAL;
    if (is_full(call, MODEL_ADDRESS))
        return -ENOMEM;
    status = soft_address_create(call->device->soft, request->attr.grh.dgid);
    if (status < 0)
        return status;
    address.number = status;
    RESPOND(call, ib_uverbs_create_ah_resp, .ah_handle = add(call, &address)->handle);
    return RESPOND(call, efa_ibv_create_ah_resp, .efa_address_handle = (uint16_t)status);
}

static int destroy_address(struct call *call)
{
    const struct ib_uverbs_destroy_ah *request = call->request;
    struct object *address = find(call, MODEL_ADDRESS, request->ah_handle);

    soft_address_destroy(call->device->soft, (uint16_t)address->number);
    return drop(call, address);
}

static int create_channel(struct call *call)
{
    int fd = open_event_file();

    return fd < 0 ? fd : RESPOND(call, ib_uverbs_create_comp_channel_resp, .fd = fd);
}

static int create_cq(struct call *call)
{
    const struct ib_uverbs_create_cq *request = call->request;
    const struct efa_ibv_create_cq *efa = (const void *)request->driver_data;
    bool has_channel = efa->flags & EFA_CREATE_CQ_WITH_COMPLETION_CHANNEL;
    struct object *object;
    struct model_cq *cq;

    if (request->comp_vector >= COMPLETION_VECTORS || request->cqe == 0 ||
        request->cqe > largest_cq(call->device) ||
        efa->cq_entry_size != sizeof(struct ring_completion) || efa->num_sub_cqs != MODEL_SIDES)
        return -EINVAL;
    if (is_full(call, MODEL_CQ) || call->device->counts[MODEL_PD] == 0)
        return -ENOMEM;
    object = add(call, &(struct object){.kind = MODEL_CQ});
    call->device->vectors_used |= 1U << request->comp_vector;
    cq = &object->cq;
    cq->depth = request->cqe;
    cq->ring = model_ring_create(MODEL_SIDES * sizeof(struct ring_completion) * cq->depth);
    cq->user_handle = request->user_handle;
    cq->doorbells = model_doorbells_create(user_pointer(cq->user_handle), call->device->wake_fd);
    cq->channel_fd = has_channel ? fcntl(request->comp_channel, F_DUPFD_CLOEXEC, 0) : -1;
    RESPOND(call, ib_uverbs_create_cq_resp, .cq_handle = object->handle, .cqe = cq->depth);
    return RESPOND(
        call, efa_ibv_create_cq_resp, .q_mmap_key = cq->ring.key, .q_mmap_size = cq->ring.size,
        .comp_mask = has_channel ? EFA_CREATE_CQ_RESP_DB_OFF : 0,
        .db_mmap_key = MODEL_DOORBELLS_KEY, .db_off = model_doorbell_offset(cq->doorbells, 0));
}

/* The library then waits until each event that was read has been acknowledged. */
static int destroy_cq(struct call *call)
{
    const struct ib_uverbs_destroy_cq *request = call->request;
    struct object *object = find_unused(call, MODEL_CQ, request->cq_handle);
    struct model_cq *cq = &object->cq;
    int unread = 0;

    if (cq->channel_fd >= 0) {
        ioctl(cq->channel_fd, FIONREAD, &unread);
        close(cq->channel_fd);
    }
    RESPOND(call, ib_uverbs_destroy_cq_resp,
            .comp_events_reported = cq->events - unread / (int)sizeof cq->user_handle);
    model_doorbells_destroy(cq->doorbells);
    model_ring_destroy(&cq->ring);
    return drop(call, object);
}

static int discard_qp(struct call *call, struct object *object)
{
    for (int side = 0; side < MODEL_SIDES; side++)
        model_ring_destroy(&object->qp.queues[side].ring);
    model_doorbells_destroy(object->qp.doorbells);
    return drop(call, object);
}

static int respond_with_qp(struct call *call, const struct object *object)
{
    const struct ib_uverbs_create_qp *request = call->request;
    const struct model_qp *qp = &object->qp;

    RESPOND(call, ib_uverbs_create_qp_resp, .qp_handle = object->handle,
            .qpn = soft_qp_number(qp->soft), .max_send_wr = request->max_send_wr,
            .max_recv_wr = request->max_recv_wr, .max_send_sge = request->max_send_sge,
            .max_recv_sge = request->max_recv_sge);
    return RESPOND(
        call, efa_ibv_create_qp_resp, .send_sub_cq_idx = MODEL_SEND,
        .llq_desc_mmap_key = qp->queues[MODEL_SEND].ring.key, .sq_db_mmap_key = MODEL_DOORBELLS_KEY,
        .sq_db_offset = model_doorbell_offset(qp->doorbells, MODEL_SEND),
        .recv_sub_cq_idx = MODEL_RECEIVE, .rq_mmap_key = qp->queues[MODEL_RECEIVE].ring.key,
        .rq_mmap_size = qp->queues[MODEL_RECEIVE].ring.size, .rq_db_mmap_key = MODEL_DOORBELLS_KEY,
        .rq_db_offset = model_doorbell_offset(qp->doorbells, MODEL_RECEIVE));
}

static struct model_work_queue work_queue(uint32_t size, uint32_t entry_size, struct object *cq)
{
    return (struct model_work_queue){model_ring_create(size), &cq->cq, size / entry_size, 0};
}

static int create_qp(struct call *call)
{
    const struct ib_uverbs_create_qp *request = call->request;
    const struct efa_ibv_create_qp *efa = (const void *)request->driver_data;
    struct object *send_cq = find(call, MODEL_CQ, request->send_cq_handle);
    struct object *receive_cq = find(call, MODEL_CQ, request->recv_cq_handle);
    struct object *pd = find(call, MODEL_PD, request->pd_handle);
    struct object *object;
    struct model_qp *qp;
    int status;

    if (request->qp_type != IBV_QPT_DRIVER || efa->driver_qp_type != EFA_QP_DRIVER_TYPE_SRD)
        return -EOPNOTSUPP;
    if (is_full(call, MODEL_QP))
        return -ENOMEM;
    object = add(call, &(struct object){.kind = MODEL_QP, .uses = {pd, send_cq, receive_cq}});
    qp = &object->qp;
    qp->queues[MODEL_SEND] = work_queue(efa->sq_ring_size, sizeof(struct ring_send), send_cq);
    qp->queues[MODEL_RECEIVE] =
        work_queue(efa->rq_ring_size, sizeof(struct ring_receive), receive_cq);
    qp->doorbells =
        model_doorbells_create(user_pointer(request->user_handle), call->device->wake_fd);
    status = model_hardware_add(call->device, qp);
    if (status == 0)
        return respond_with_qp(call, object);
    discard_qp(call, object);
    return status;
}

/* Only the way from RESET to RTS is modelled. */
static bool is_next_step(const struct call *call, const struct model_qp *qp)
{
    static const uint32_t required[] = {
        [IBV_QPS_INIT] = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
        [IBV_QPS_RTR] = IBV_QP_STATE,
        [IBV_QPS_RTS] = IBV_QP_STATE | IBV_QP_SQ_PSN,
    };
    const struct ib_uverbs_modify_qp *request = call->request;
    uint32_t mask = request->attr_mask;

    if (request->qp_state != qp->state + 1 || request->qp_state > IBV_QPS_RTS)
        return false;
    if (request->qp_state == IBV_QPS_RTS &&
        call->device->capabilities & EFA_QUERY_DEVICE_CAPS_RNR_RETRY)
        mask &= ~IBV_QP_RNR_RETRY;
    return mask == required[request->qp_state] &&
           (request->qp_state != IBV_QPS_INIT ||
            (request->port_num == PORT && !request->pkey_index));
}

static int modify_qp(struct call *call)
{
    const struct ib_uverbs_modify_qp *request = call->request;
    struct model_qp *qp = &find(call, MODEL_QP, request->qp_handle)->qp;

    if (!is_next_step(call, qp))
        return -EINVAL;
    if (request->attr_mask & IBV_QP_QKEY) {
        if (request->qkey >= FIRST_PRIVILEGED_QKEY)
            return -EPERM;
        model_hardware_set_qkey(call->device, qp, request->qkey);
    }
    if (request->attr_mask & IBV_QP_RNR_RETRY)
        model_hardware_set_retries(call->device, qp, request->rnr_retry);
    qp->state = request->qp_state;
    return 0;
}

static int destroy_qp(struct call *call)
{
    const struct ib_uverbs_destroy_qp *request = call->request;
    struct object *object = find(call, MODEL_QP, request->qp_handle);

    model_hardware_remove(call->device, &object->qp);
    RESPOND(call, ib_uverbs_destroy_qp_resp, .events_reported = 0);
    return discard_qp(call, object);
}

static const struct command {
    int (*run)(struct call *call);
    uint32_t number;
    bool destroys;
} commands[] = {
    {get_context, IB_USER_VERBS_CMD_GET_CONTEXT, false},
    {query_device, IB_USER_VERBS_CMD_QUERY_DEVICE, false},
    {query_device_extended, IB_USER_VERBS_EX_CMD_QUERY_DEVICE | IB_USER_VERBS_CMD_FLAG_EXTENDED,
     false},
    {query_port, IB_USER_VERBS_CMD_QUERY_PORT, false},
    {create_pd, IB_USER_VERBS_CMD_ALLOC_PD, false},
    {destroy_pd, IB_USER_VERBS_CMD_DEALLOC_PD, true},
    {create_key, IB_USER_VERBS_CMD_REG_MR, false},
    {destroy_key, IB_USER_VERBS_CMD_DEREG_MR, true},
    {create_address, IB_USER_VERBS_CMD_CREATE_AH, false},
    {destroy_address, IB_USER_VERBS_CMD_DESTROY_AH, true},
    {create_channel, IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL, false},
    {create_cq, IB_USER_VERBS_CMD_CREATE_CQ, false},
    {destroy_cq, IB_USER_VERBS_CMD_DESTROY_CQ, true},
    {create_qp, IB_USER_VERBS_CMD_CREATE_QP, false},
    {modify_qp, IB_USER_VERBS_CMD_MODIFY_QP, false},
    {destroy_qp, IB_USER_VERBS_CMD_DESTROY_QP, true},
};

/* Every write() and close() of the process comes through here, so it must order nothing. */
static struct context *context_of(int fd)
{
    for (size_t i = 0; i < CONTEXTS_MAX; i++)
        if (atomic_load_explicit(&contexts[i].fd_after, memory_order_relaxed) == fd + 1)
            return &contexts[i];
    return NULL;
}

static struct call unpack(struct context *context, const struct ib_uverbs_cmd_hdr *header)
{
    const struct ib_uverbs_ex_cmd_hdr *extension = (const void *)(header + 1);
    struct call call = {context, context->device, header + 1, NULL, header->out_words * 4U};
    uint64_t response = 0;

    if (header->command & IB_USER_VERBS_CMD_FLAG_EXTENDED) {
        call.request = extension + 1;
        call.response_room = (header->out_words + extension->provider_out_words) * 8U;
    }
    if (call.response_room > 0)
        memcpy(&response, header + 1, sizeof response);
    call.response = user_pointer(response);
    return call;
}

static int run(const struct command *command, struct call *call)
{
    if (!command->destroys && commands_before_refusal >= 0 && commands_before_refusal-- == 0)
        return -ENOMEM;
    return command->run(call);
}

/* Firmware serves other commands meanwhile, so the lock is not held. */
static void delay_registration(const struct call *call)
{
    const struct ib_uverbs_reg_mr *request = call->request;

    if (!(request->access_flags & IBV_ACCESS_REMOTE_READ) || !exists(call->device->slow_rkeys))
        return;
    fputs("EFA model: a registration blocks\n", stderr);
    while (exists(call->device->slow_rkeys))
        usleep(1000);
}

int model_driver_command(int fd, const void *command)
{
    const struct ib_uverbs_cmd_hdr *header = command;
    struct call call = unpack(context_of(fd), header);
    int status = -EOPNOTSUPP;

    if (header->command == IB_USER_VERBS_CMD_REG_MR)
        delay_registration(&call);
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < ARRAY_LENGTH(commands); i++)
        if (commands[i].number == header->command)
            status = run(&commands[i], &call);
    pthread_mutex_unlock(&lock);
    return status;
}

void model_driver_refuse_after(int count)
{
    commands_before_refusal = count;
}

int model_driver_open(struct model_device *device)
{
    struct context *context;
    int fd;

    pthread_mutex_lock(&lock);
    context = context_of(-1);
    if (!context)
        model_abort("there can be %d open devices at most", CONTEXTS_MAX);
    fd = fcntl(model_memory_fd(), F_DUPFD_CLOEXEC, 0);
    context->device = device;
    CDS_INIT_LIST_HEAD(&context->objects);
    atomic_store_explicit(&context->fd_after, fd + 1, memory_order_relaxed);
    pthread_mutex_unlock(&lock);
    return fd;
}

struct model_device *model_driver_device(int fd)
{
    const struct context *context = fd < 0 ? NULL : context_of(fd);

    return context ? context->device : NULL;
}

/* The kernel would clean up. Here, a leak fails the test that made it. */
void model_driver_close(int fd)
{
    struct context *context = context_of(fd);

    pthread_mutex_lock(&lock);
    if (!cds_list_empty(&context->objects))
        model_abort("%s is closed with objects left", context->device->name);
    atomic_store_explicit(&context->fd_after, 0, memory_order_relaxed);
    pthread_mutex_unlock(&lock);
}
