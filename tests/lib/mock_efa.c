/*
 * tests/perf/count subtracts each call from other code into a function named mock_*, as the
 * device's share. So within a loop iteration, a helper of another name calls no such function.
 */
#include "mock_efa.h"

#include "base/cache.h"
#include "verify.h"

#include <errno.h>
#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define DEPTH 2048U
#define AHS_MAX 1024U

#define HOOK(name, ...) (mock_hooks.name ? mock_hooks.name(__VA_ARGS__) : 0)
#define NOTIFY(name, ...) (mock_hooks.name ? mock_hooks.name(__VA_ARGS__) : (void)0)

struct mock_mr {
    struct ibv_mr mr;
    struct cds_list_head node;
    uint64_t base;
    int access;
};

struct mock_ah {
    struct ibv_ah ah;
    uint8_t gid[16];
};

struct mock_receive {
    uint64_t id;
    uint8_t *buffer;
};

static struct mock_device *device_of(struct ibv_pd *pd)
{
    return CONTAINER_OF(pd, struct mock_device, pd);
}

static struct mock_qp *qp_of(struct ibv_qp_ex *qp)
{
    return CONTAINER_OF(qp, struct mock_qp, qp);
}

static struct mock_qp *qp_of_cq(struct ibv_cq_ex *cq)
{
    return CONTAINER_OF(cq, struct mock_qp, cq);
}

static uint32_t cq_depth(const struct mock_qp *qp)
{
    return qp->options.send_depth + qp->options.receive_depth;
}

/* Descriptors */

static void set_readable(int descriptor, bool readable)
{
    if (readable)
        eventfd_write(descriptor, 1);
    else
        eventfd_read(descriptor, &(eventfd_t){0});
}

/* Posting */

static struct mock_wr *last_wr(struct ibv_qp_ex *verbs)
{
    struct mock_qp *qp = qp_of(verbs);

    return &qp->wrs[(qp->composed - 1) % qp->options.send_depth];
}

static void mock_start(struct ibv_qp_ex *qp)
{
    qp_of(qp)->composed = qp_of(qp)->posted.added;
}

static void mock_send(struct ibv_qp_ex *qp)
{
    qp_of(qp)->composed++;
    *last_wr(qp) = (struct mock_wr){.id = qp->wr_id};
}

static void mock_read(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address)
{
    qp_of(qp)->composed++;
    *last_wr(qp) =
        (struct mock_wr){.id = qp->wr_id, .is_read = true, .rkey = rkey, .remote_address = address};
}

static void mock_set_sge(struct ibv_qp_ex *qp, uint32_t lkey, uint64_t address, uint32_t length)
{
    last_wr(qp)->local = (struct ibv_sge){.addr = address, .length = length, .lkey = lkey};
}

static void mock_set_address(struct ibv_qp_ex *qp, struct ibv_ah *ah, uint32_t number,
                             uint32_t qkey)
{
    struct mock_wr *wr = last_wr(qp);

    VERIFY(ah->pd == &qp_of(qp)->device->pd, "a WR has no live AH of its device");
    memcpy(wr->gid, CONTAINER_OF(ah, struct mock_ah, ah)->gid, sizeof wr->gid);
    wr->qp_number = (uint16_t)number;
    wr->qkey = qkey;
}

static int mock_doorbell(struct ibv_qp_ex *verbs)
{
    struct mock_qp *qp = qp_of(verbs);
    uint32_t count = qp->composed - qp->posted.added;

    VERIFY(qp->outstanding + count <= qp->options.send_depth, "a post to a full send queue");
    qp->posted.added = qp->composed;
    int cause = HOOK(doorbell, qp);

    qp->outstanding += cause ? 0 : count;
    return cause;
}

const struct mock_wr *mock_peek_wr(const struct mock_qp *qp)
{
    if (qp->posted.taken == qp->posted.added)
        return NULL;
    return &qp->wrs[qp->posted.taken % qp->options.send_depth];
}

const struct mock_wr *mock_take_wr(struct mock_qp *qp)
{
    const struct mock_wr *wr = mock_peek_wr(qp);

    qp->posted.taken += wr != NULL;
    return wr;
}

/* A posted buffer is the device's. Spoiling it exposes code that has kept a pointer into it. */
static int mock_post_receives(struct ibv_qp *verbs, struct ibv_recv_wr *chain,
                              struct ibv_recv_wr **refused)
{
    struct mock_qp *qp = CONTAINER_OF(verbs, struct mock_qp, qp.qp_base);

    *refused = chain;
    for (; chain && !qp->broken; chain = chain->next) {
        uint8_t *buffer = (uint8_t *)chain->sg_list->addr; /* NOLINT(performance-no-int-to-ptr) */
        uint32_t *filled = &qp->filled[chain->wr_id % cq_depth(qp)];

        if (*filled)
            memset(buffer, 0, *filled);
        ASAN_POISON_MEMORY_REGION(buffer, *filled);
        *filled = 0;
        qp->receives[qp->receiving.added++ % qp->options.receive_depth] =
            (struct mock_receive){chain->wr_id, buffer};
    }
    return qp->broken ? EIO : 0;
}

/* Completing */

static void add_completion(struct mock_qp *qp, struct mock_completion completion)
{
    qp->completions[qp->completed.added++ % cq_depth(qp)] = completion;
    if (qp->armed)
        set_readable(qp->channel.fd, qp->signalled = true);
    qp->armed = false;
}

void mock_complete(struct mock_qp *qp, uint64_t id, enum verbs_code code, void *cookie)
{
    add_completion(qp, (struct mock_completion){.id = id, .cookie = cookie, .code = code});
}

bool mock_can_receive(const struct mock_qp *qp)
{
    return qp->receiving.taken != qp->receiving.added && !qp->broken;
}

/* Only the frame is addressable, so that AddressSanitizer sees a read past its end. */
uint8_t *mock_receive(struct mock_qp *qp, uint32_t length, enum verbs_code code, void *cookie)
{
    VERIFY(mock_can_receive(qp) && length <= qp->options.frame_size, "no receive takes the frame");
    struct mock_receive receive = qp->receives[qp->receiving.taken++ % qp->options.receive_depth];

    qp->frames_start = qp->frames_start ? MIN(qp->frames_start, receive.buffer) : receive.buffer;
    qp->frames_end = MAX(qp->frames_end, receive.buffer + qp->options.frame_size);
    ASAN_POISON_MEMORY_REGION(receive.buffer, qp->options.frame_size);
    ASAN_UNPOISON_MEMORY_REGION(receive.buffer, length);
    qp->filled[receive.id % cq_depth(qp)] = length;
    add_completion(qp, (struct mock_completion){receive.id, cookie, length, code, true});
    return receive.buffer;
}

void mock_break_qp(struct mock_qp *qp)
{
    if (mock_can_receive(qp))
        mock_receive(qp, 0, VERBS_CODE_FLUSHED, NULL);
    qp->broken = true;
}

/* Polling */

const struct mock_completion *mock_take_completion(struct mock_qp *qp)
{
    return mock_has_completion(qp) ? &qp->completions[qp->completed.taken++ % cq_depth(qp)] : NULL;
}

static int mock_next_poll(struct ibv_cq_ex *cq)
{
    struct mock_qp *qp = qp_of_cq(cq);
    const struct mock_completion *next = mock_take_completion(qp);

    if (!next)
        return ENOENT;
    qp->current = *next;
    qp->outstanding -= !next->is_receive;
    cq->wr_id = next->id;
    cq->status = next->code == VERBS_CODE_OK ? IBV_WC_SUCCESS : IBV_WC_GENERAL_ERR;
    NOTIFY(polled, qp, &qp->current);
    return 0;
}

static int mock_start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attributes)
{
    (void)attributes;
    NOTIFY(poll, qp_of_cq(cq));
    return mock_next_poll(cq);
}

static void mock_end_poll(struct ibv_cq_ex *cq)
{
    (void)cq;
}

static uint32_t mock_read_length(struct ibv_cq_ex *cq)
{
    return qp_of_cq(cq)->current.length;
}

static uint32_t mock_read_code(struct ibv_cq_ex *cq)
{
    return qp_of_cq(cq)->current.code;
}

static int mock_arm(struct ibv_cq *cq, int solicited_only)
{
    (void)solicited_only;
    qp_of_cq((struct ibv_cq_ex *)cq)->armed = true;
    return 0;
}

static int mock_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **context)
{
    struct mock_qp *qp = CONTAINER_OF(channel, struct mock_qp, channel);

    if (!qp->signalled)
        return -1;
    *cq = ibv_cq_ex_to_cq(&qp->cq);
    *context = NULL;
    set_readable(channel->fd, qp->signalled = false);
    return 0;
}

static void mock_ack_cq_events(struct ibv_cq *cq, unsigned count)
{
    (void)cq, (void)count;
}

/* AHs and MRs are on the heap, so that their misuse shows. */

static struct ibv_ah *mock_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attributes)
{
    struct mock_device *device = device_of(pd);
    const uint8_t *gid = attributes->grh.dgid.raw;
    int cause = device->ah_count == AHS_MAX ? ENOMEM : HOOK(create_ah, device, gid);

    if (cause) {
        errno = cause;
        return NULL;
    }
    struct mock_ah *ah = calloc(1, sizeof *ah);

    VERIFY(ah, "out of memory");
    ah->ah.pd = pd;
    memcpy(ah->gid, gid, sizeof ah->gid);
    device->ah_count++;
    return &ah->ah;
}

static int mock_destroy_ah(struct ibv_ah *verbs)
{
    struct mock_ah *ah = CONTAINER_OF(verbs, struct mock_ah, ah);

    NOTIFY(destroy_ah, device_of(verbs->pd), ah->gid);
    device_of(verbs->pd)->ah_count--;
    free(ah);
    return 0;
}

/* It takes the lowest free key, so a stale descriptor meets a key that is in use again. */
static struct ibv_mr *mock_register(struct ibv_pd *pd, void *memory, size_t length, uint64_t base,
                                    int access)
{
    struct mock_device *device = device_of(pd);
    struct cds_list_head *next = device->mrs.next;
    uint32_t key = 0;
    int cause = HOOK(register_mr, device, memory, length, access);

    if (cause) {
        errno = cause;
        return NULL;
    }
    for (; next != &device->mrs && CONTAINER_OF(next, struct mock_mr, node)->mr.lkey == key; key++)
        next = next->next;
    struct mock_mr *mr = malloc(sizeof *mr);

    VERIFY(mr, "out of memory");
    *mr = (struct mock_mr){
        .mr = {.pd = pd, .addr = memory, .length = length, .lkey = key, .rkey = key},
        .base = base,
        .access = access,
    };
    cds_list_add_tail(&mr->node, next);
    return &mr->mr;
}

static int mock_deregister(struct ibv_mr *verbs)
{
    struct mock_mr *mr = CONTAINER_OF(verbs, struct mock_mr, mr);

    NOTIFY(deregister_mr, device_of(verbs->pd), verbs->lkey, mr->access);
    cds_list_del(&mr->node);
    free(mr);
    return 0;
}

uint8_t *mock_resolve(const struct mock_device *device, uint32_t key, uint64_t address,
                      uint32_t length, int access)
{
    const struct mock_mr *mr;

    cds_list_for_each_entry(mr, &device->mrs, node) {
        uint64_t offset = address - mr->base;

        if (mr->mr.lkey == key && mr->access == access && offset <= mr->mr.length &&
            length <= mr->mr.length - offset)
            return (uint8_t *)mr->mr.addr + offset;
    }
    return NULL;
}

uint8_t *mock_local_memory(const struct mock_device *device, const struct mock_wr *wr)
{
    uint8_t *memory = mock_resolve(device, wr->local.lkey, wr->local.addr, wr->local.length,
                                   IBV_ACCESS_LOCAL_WRITE);

    VERIFY(memory, "a WR's lkey does not cover its buffer");
    return memory;
}

/* QPs and devices */

static struct mock_qp *allocate_qp(const struct verbs_qp_options *options)
{
    size_t both = options->send_depth + options->receive_depth;
    struct mock_qp *qp = cache_lines_alloc(sizeof *qp);

    VERIFY(qp, "out of memory");
    qp->options = *options;
    qp->wrs = cache_lines_alloc(options->send_depth * sizeof *qp->wrs);
    qp->receives = cache_lines_alloc(options->receive_depth * sizeof *qp->receives);
    qp->completions = cache_lines_alloc(both * sizeof *qp->completions);
    qp->filled = cache_lines_alloc(both * sizeof *qp->filled);
    VERIFY(qp->wrs && qp->receives && qp->completions && qp->filled, "out of memory");
    return qp;
}

static int create_pair(struct verbs_device *verbs, const struct verbs_qp_options *options,
                       struct verbs_pair *pair, struct error *error)
{
    struct mock_device *device = device_of(verbs->pd);
    unsigned index = 0;

    while (index < MOCK_QPS_MAX && device->qps[index])
        index++;
    int cause = index == MOCK_QPS_MAX ? ENOMEM : HOOK(create_qp, device, index);

    if (cause)
        return FAIL(error, -cause, "%s is out of QPs", verbs->info.name);
    struct mock_qp *qp = device->qps[index] = allocate_qp(options);

    qp->device = device;
    qp->index = index;
    qp->qp = (struct ibv_qp_ex){
        .qp_base = {.context = &device->context, .qp_num = device->first_qp_number + index},
        .wr_start = mock_start,
        .wr_abort = mock_start,
        .wr_send = mock_send,
        .wr_rdma_read = mock_read,
        .wr_set_sge = mock_set_sge,
        .wr_set_ud_addr = mock_set_address,
        .wr_complete = mock_doorbell,
    };
    qp->cq = (struct ibv_cq_ex){
        .context = &device->context,
        .start_poll = mock_start_poll,
        .next_poll = mock_next_poll,
        .end_poll = mock_end_poll,
        .read_byte_len = mock_read_length,
        .read_vendor_err = mock_read_code,
    };
    qp->channel.fd = eventfd(0, EFD_NONBLOCK);
    *pair =
        (struct verbs_pair){device->lacks_channels ? NULL : &qp->channel, &qp->cq, &qp->qp.qp_base};
    return 0;
}

static void destroy_pair(struct verbs_pair *pair)
{
    struct mock_qp *qp = qp_of_cq(pair->cq);

    NOTIFY(destroy_qp, qp);
    ASAN_UNPOISON_MEMORY_REGION(qp->frames_start, qp->frames_end - qp->frames_start);
    qp->device->qps[qp->index] = NULL;
    close(qp->channel.fd);
    free(qp->wrs);
    free(qp->receives);
    free(qp->completions);
    free(qp->filled);
    free(qp);
}

static struct ibv_qp_ex *extend_qp(struct ibv_qp *qp)
{
    return CONTAINER_OF(qp, struct ibv_qp_ex, qp_base);
}

static int open_device(struct verbs_device *verbs, const char *name, struct error *error)
{
    static uint64_t openings;

    verbs->can_limit_retries = true;
    verbs->limits = (struct verbs_limits){DEPTH, DEPTH, MOCK_QPS_MAX, MOCK_QPS_MAX, AHS_MAX};
    verbs->info =
        (struct verbs_device_info){.can_read = true, .send_size = MOCK_SEND_SIZE, .numa_node = -1};
    snprintf(verbs->info.name, sizeof verbs->info.name, "%s", name);
    verbs->next_base = (1 + openings++ % 127) << 40; /* else it is drawn at random */
    struct mock_device *device = mock_hooks.open(name, verbs);

    if (!device)
        return FAIL(error, -EBUSY, "%s is open already", name);
    device->context = (struct ibv_context){
        .ops = {.post_recv = mock_post_receives, .req_notify_cq = mock_arm},
        .async_fd = eventfd(0, EFD_NONBLOCK),
    };
    CDS_INIT_LIST_HEAD(&device->mrs);
    verbs->context = &device->context;
    verbs->pd = &device->pd;
    return 0;
}

static void close_device(struct verbs_device *verbs)
{
    struct mock_device *device = device_of(verbs->pd);

    for (unsigned i = 0; i < MOCK_QPS_MAX; i++)
        VERIFY(!device->qps[i], "leak: %s is closed with a QP", verbs->info.name);
    VERIFY(cds_list_empty(&device->mrs), "leak: %s is closed with an MR", verbs->info.name);
    VERIFY(!device->ah_count, "leak: %s is closed with an AH", verbs->info.name);
    close(device->context.async_fd);
    NOTIFY(close, device);
}

void mock_report_fatal(struct mock_device *device)
{
    set_readable(device->context.async_fd, device->has_fatal_event = true);
}

/* These two take the place of libibverbs's. */

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    struct mock_device *device = CONTAINER_OF(context, struct mock_device, context);

    errno = EAGAIN;
    if (!device->has_fatal_event)
        return -1;
    event->event_type = IBV_EVENT_DEVICE_FATAL;
    set_readable(context->async_fd, device->has_fatal_event = false);
    return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
    (void)event;
}

/* A mock device is opened by its name, and never detected. */
size_t verbs_device_list(char (*names)[VERBS_NAME_MAX], size_t most)
{
    (void)names, (void)most;
    return 0;
}

const struct verbs_provider verbs_hardware_provider = {
    .open = open_device,
    .close = close_device,
    .create_pair = create_pair,
    .destroy_pair = destroy_pair,
    .reg_mr_iova = mock_register,
    .dereg_mr = mock_deregister,
    .create_ah = mock_create_ah,
    .destroy_ah = mock_destroy_ah,
    .qp_to_qp_ex = extend_qp,
    .get_cq_event = mock_get_cq_event,
    .ack_cq_events = mock_ack_cq_events,
};
