#include "rdma/qp.h"

#include "base/cache.h"
#include "rdma/provider.h"
#include "rdma/status.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/*
 * A wr_id is the number of a frame: the sends come first, then the receives. The opcode would not
 * tell them apart, as a failed completion has none.
 */

#define FIRST_PRIVILEGED_QKEY UINT32_C(0x80000000)

#define NUMBER_TRIES 256U /* a device has as many QPs */

struct slot {
    struct verbs_wr_context context;
    uint8_t *frame;
    struct slot *next; /* in the free list, the open batch or the failed list */
    uint32_t number;
    uint32_t failure; /* why it was never posted */
};

struct receive {
    struct ibv_recv_wr request;
    struct ibv_sge range;
};

struct verbs_qp {
    struct verbs_device *device;
    struct verbs_pair pair;
    struct ibv_qp_ex *qp;
    struct verbs_qp_options options;
    bool broken;

    uint8_t *frames;
    size_t frame_stride;
    struct verbs_mr frames_mr;

    struct slot *slots;
    struct slot *free; /* a stack, so that the frames in use stay few and cached */
    struct slot *batch;
    struct slot *failed;
    uint32_t room;

    struct receive *receives;
    struct ibv_recv_wr *unposted;
    struct ibv_recv_wr *withheld;
};

static void push(struct slot **list, struct slot *slot)
{
    slot->next = *list;
    *list = slot;
}

static struct slot *pop(struct slot **list)
{
    struct slot *slot = *list;

    *list = slot->next;
    return slot;
}

static uint8_t *frame_at(const struct verbs_qp *qp, size_t number)
{
    return qp->frames + number * qp->frame_stride;
}

static size_t frames_size(const struct verbs_qp *qp)
{
    return (qp->options.send_depth + qp->options.receive_depth) * qp->frame_stride;
}

static void recycle(struct verbs_qp *qp, struct receive *receive)
{
    receive->request.next = qp->unposted;
    qp->unposted = &receive->request;
}

static int post_receives(struct verbs_qp *qp)
{
    struct ibv_recv_wr *refused = NULL;
    int cause;

    if (!qp->unposted || qp->broken)
        return 0;
    cause = ibv_post_recv(qp->pair.qp, qp->unposted, &refused);
    qp->unposted = NULL;
    qp->broken = cause != 0;
    return -cause;
}

static void init_slots(struct verbs_qp *qp)
{
    for (uint32_t i = qp->options.send_depth; i-- > 0;) {
        qp->slots[i] = (struct slot){.frame = frame_at(qp, i), .number = i};
        push(&qp->free, &qp->slots[i]);
    }
    qp->room = qp->options.send_depth;

    for (uint32_t i = qp->options.receive_depth; i-- > 0;) {
        struct receive *receive = &qp->receives[i];
        uint32_t number = qp->options.send_depth + i;

        receive->range = (struct ibv_sge){.addr = (uintptr_t)frame_at(qp, number),
                                          .length = qp->options.frame_size,
                                          .lkey = qp->frames_mr.key};
        receive->request =
            (struct ibv_recv_wr){.wr_id = number, .sg_list = &receive->range, .num_sge = 1};
        recycle(qp, receive);
    }
}

static int allocate(struct verbs_qp *qp, struct error *error)
{
    void *frames;

    qp->frame_stride = roundup(qp->options.frame_size, CACHE_LINE);
    frames =
        mmap(NULL, frames_size(qp), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    qp->frames = frames == MAP_FAILED ? NULL : frames; /* NOLINT(performance-no-int-to-ptr) */
    qp->slots = cache_lines_alloc(qp->options.send_depth * sizeof *qp->slots);
    qp->receives = cache_lines_alloc(qp->options.receive_depth * sizeof *qp->receives);
    if (!qp->frames || !qp->slots || !qp->receives)
        return FAIL(error, -ENOMEM, "cannot create a QP on %s: out of memory",
                    qp->device->info.name);
    return verbs_mr_register(qp->device, qp->frames, frames_size(qp), VERBS_LOCAL_WRITE,
                             &qp->frames_mr, error);
}

/*
 * The device chooses a QP's number, and no source says how. So lower numbers are held, in case it
 * takes the lowest free one, and higher ones are given back, in case it goes round.
 */
static bool find_wanted_number(struct verbs_qp *qp)
{
    const struct verbs_provider *provider = qp->device->provider;
    struct verbs_pair held[NUMBER_TRIES];
    size_t held_count = 0;
    uint32_t previous = UINT32_MAX;
    struct error ignored;
    bool found = false;

    for (unsigned tries = 0; tries < NUMBER_TRIES && !found; tries++) {
        struct verbs_pair pair = {0};

        if (provider->create_pair(qp->device, &qp->options, &pair, &ignored))
            break;
        uint32_t number = pair.qp->qp_num;

        found = number == qp->options.number;
        if (found)
            qp->pair = pair;
        else if (number < qp->options.number)
            held[held_count++] = pair;
        else
            provider->destroy_pair(&pair);
        if (number == previous)
            break; /* another program has the wanted one */
        previous = number;
    }
    while (held_count > 0)
        provider->destroy_pair(&held[--held_count]);
    return found;
}

static int start(struct verbs_qp *qp, struct error *error)
{
    struct verbs_device *device = qp->device;
    int status = allocate(qp, error);

    if (status == 0 && !(qp->options.wants_number && find_wanted_number(qp)))
        status = device->provider->create_pair(device, &qp->options, &qp->pair, error);
    if (status < 0)
        return status;
    device->qp_count++;
    qp->qp = device->provider->qp_to_qp_ex(qp->pair.qp);
    init_slots(qp);
    status = post_receives(qp);
    if (status < 0)
        return FAIL(error, status, "cannot post receives on %s: %s; check dmesg", device->info.name,
                    strerror(-status));
    return 0;
}

static int check_options(const struct verbs_device *device, const struct verbs_qp_options *options,
                         struct error *error)
{
    if (options->frame_size == 0 || options->frame_size > device->info.send_size)
        return FAIL(error, -EMSGSIZE, "%s takes frames of 1 to %" PRIu32 " bytes, not %" PRIu32,
                    device->info.name, device->info.send_size, options->frame_size);
    if (options->send_depth == 0 || options->receive_depth == 0 ||
        options->qkey >= FIRST_PRIVILEGED_QKEY || options->rnr_retry > VERBS_RETRY_FOR_EVER)
        return FAIL(error, -EINVAL,
                    "a QP on %s needs depths above 0, a qkey below 2^31 and an rnr_retry of "
                    "0 to 7",
                    device->info.name);
    return 0;
}

int verbs_qp_create(struct verbs_device *device, const struct verbs_qp_options *options,
                    struct verbs_qp **qp, struct error *error)
{
    struct verbs_qp *created;
    int status = check_options(device, options, error);

    if (status < 0)
        return status;
    created = cache_lines_alloc(sizeof *created);
    if (!created)
        return FAIL(error, -ENOMEM, "cannot create a QP on %s: out of memory", device->info.name);
    created->device = device;
    created->options = *options;
    created->options.send_depth = MIN(options->send_depth, device->limits.send_depth);
    created->options.receive_depth = MIN(options->receive_depth, device->limits.receive_depth);
    status = start(created, error);
    if (status < 0) {
        verbs_qp_destroy(created);
        return status;
    }
    *qp = created;
    return 0;
}

void verbs_qp_destroy(struct verbs_qp *qp)
{
    if (qp->batch)
        ibv_wr_abort(qp->qp);
    if (qp->qp) {
        qp->device->provider->destroy_pair(&qp->pair);
        qp->device->qp_count--;
    }
    if (qp->frames_mr.mr)
        verbs_mr_deregister(qp->device, &qp->frames_mr);
    if (qp->frames)
        munmap(qp->frames, frames_size(qp));
    free(qp->receives);
    free(qp->slots);
    free(qp);
}

uint16_t verbs_qp_number(const struct verbs_qp *qp)
{
    return (uint16_t)qp->pair.qp->qp_num;
}

uint32_t verbs_qp_room(const struct verbs_qp *qp)
{
    return qp->room;
}

bool verbs_qp_is_broken(const struct verbs_qp *qp)
{
    return qp->broken;
}

uint8_t *verbs_qp_next_frame(struct verbs_qp *qp)
{
    assert(qp->room > 0);
    return qp->free->frame;
}

static struct slot *take_slot(struct verbs_qp *qp, struct slot **list,
                              struct verbs_wr_context context)
{
    struct slot *slot = pop(list);

    slot->context = context;
    qp->room--;
    return slot;
}

COLD static void fail_slot(struct verbs_qp *qp, struct slot *slot, enum verbs_code status)
{
    slot->failure = status;
    push(&qp->failed, slot);
}

static struct ibv_qp_ex *begin_request(struct verbs_qp *qp, struct slot *slot)
{
    struct ibv_qp_ex *builder = qp->qp;

    if (UNLIKELY(!qp->batch))
        ibv_wr_start(builder);
    push(&qp->batch, slot);
    builder->wr_id = slot->number;
    builder->wr_flags = IBV_SEND_SIGNALED;
    return builder;
}

static void address_request(struct ibv_qp_ex *builder, const struct verbs_destination *destination)
{
    ibv_wr_set_ud_addr(builder, verbs_ah_ibv(destination->ah), destination->qp_number,
                       destination->qkey);
}

void verbs_qp_send(struct verbs_qp *qp, const struct verbs_destination *destination,
                   uint32_t length, struct verbs_wr_context context)
{
    struct slot *slot = take_slot(qp, &qp->free, context);

    if (length > qp->options.frame_size) {
        fail_slot(qp, slot, VERBS_CODE_BAD_LENGTH);
        return;
    }
    struct ibv_qp_ex *builder = begin_request(qp, slot);

    ibv_wr_send(builder);
    ibv_wr_set_sge(builder, qp->frames_mr.key, (uintptr_t)slot->frame, length);
    address_request(builder, destination);
}

void verbs_qp_read(struct verbs_qp *qp, const struct verbs_destination *destination,
                   const struct verbs_read *read, struct verbs_wr_context context)
{
    struct slot *slot;

    assert(qp->room > 0);
    /* Spare the first slot, whose frame the caller may be filling. */
    slot = take_slot(qp, qp->room > 1 ? &qp->free->next : &qp->free, context);
    if (!qp->device->info.can_read || read->length == 0) {
        fail_slot(qp, slot, read->length ? VERBS_CODE_BAD_OPERATION : VERBS_CODE_BAD_LENGTH);
        return;
    }
    struct ibv_qp_ex *builder = begin_request(qp, slot);

    ibv_wr_rdma_read(builder, read->rkey, read->remote_address);
    ibv_wr_set_sge(builder, read->lkey, read->local_address, read->length);
    address_request(builder, destination);
}

void verbs_qp_visit_posted(struct verbs_qp *qp, void (*visit)(struct verbs_wr_context *context))
{
    for (uint32_t i = 0; i < qp->options.send_depth && qp->room < qp->options.send_depth; i++) {
        if (qp->slots[i].context.object)
            visit(&qp->slots[i].context);
    }
}

void verbs_qp_flush(struct verbs_qp *qp)
{
    if (!qp->batch)
        return;
    if (ibv_wr_complete(qp->qp) == 0)
        qp->batch = NULL;
    while (qp->batch) /* all or nothing */
        fail_slot(qp, pop(&qp->batch), VERBS_CODE_INTERNAL);
}

static void finish_send(struct verbs_qp *qp, struct slot *slot, struct verbs_completion *completion)
{
    push(&qp->free, slot);
    qp->room++;
    completion->is_receive = false;
    completion->context = slot->context;
    slot->context.object = NULL;
}

static void finish_receive(struct verbs_qp *qp, size_t number, struct verbs_completion *completion)
{
    recycle(qp, &qp->receives[number - qp->options.send_depth]);
    completion->is_receive = true;
    completion->frame = frame_at(qp, number);
}

static void set_failure(struct verbs_completion *completion, uint32_t status)
{
    completion->result = verbs_result_of(status);
    completion->vendor_error = status;
    completion->length = 0;
}

COLD static void read_failure(struct verbs_qp *qp, struct verbs_completion *completion)
{
    uint32_t status = ibv_wc_read_vendor_err(qp->pair.cq);

    set_failure(completion, status == VERBS_CODE_OK ? VERBS_CODE_INTERNAL : status);
    /* A QP in error flushes whatever it is given, so reposting would never end. */
    qp->broken |= completion->is_receive && status == VERBS_CODE_FLUSHED;
}

static void read_completion(struct verbs_qp *qp, struct ibv_cq_ex *cq,
                            struct verbs_completion *completion)
{
    bool is_receive = cq->wr_id >= qp->options.send_depth;

    completion->result = VERBS_OK;
    completion->vendor_error = VERBS_CODE_OK;
    completion->length = 0;
    if (is_receive)
        finish_receive(qp, cq->wr_id, completion);
    else
        finish_send(qp, &qp->slots[cq->wr_id], completion);
    if (cq->status != IBV_WC_SUCCESS)
        read_failure(qp, completion);
    else if (is_receive)
        completion->length = ibv_wc_read_byte_len(cq);
}

size_t verbs_qp_poll(struct verbs_qp *qp, struct verbs_completion *completions, size_t most)
{
    struct ibv_poll_cq_attr attributes = {0};
    struct ibv_cq_ex *cq = qp->pair.cq;
    struct verbs_completion *next = completions;
    const struct verbs_completion *end = completions + most;

    verbs_qp_flush(qp); /* libefa deadlocks on a poll inside a batch */
    post_receives(qp);
    for (; UNLIKELY(qp->failed) && next != end; next++) {
        set_failure(next, qp->failed->failure);
        finish_send(qp, pop(&qp->failed), next);
    }
    if (next != end && ibv_start_poll(cq, &attributes) == 0) {
        do
            read_completion(qp, cq, next++);
        while (next != end && ibv_next_poll(cq) == 0);
        ibv_end_poll(cq);
    }
    return (size_t)(next - completions);
}

static void move_receive(struct ibv_recv_wr **from, struct ibv_recv_wr **to)
{
    struct ibv_recv_wr *request = *from;

    *from = request->next;
    request->next = *to;
    *to = request;
}

void verbs_qp_withhold(struct verbs_qp *qp, const uint8_t *frame)
{
    struct ibv_recv_wr **place = &qp->unposted;

    while (frame_at(qp, (*place)->wr_id) != frame)
        place = &(*place)->next;
    move_receive(place, &qp->withheld);
}

void verbs_qp_restore(struct verbs_qp *qp)
{
    while (qp->withheld)
        move_receive(&qp->withheld, &qp->unposted);
}

int verbs_qp_fd(const struct verbs_qp *qp)
{
    return qp->pair.channel ? qp->pair.channel->fd : -1;
}

void verbs_qp_arm(struct verbs_qp *qp)
{
    post_receives(qp);
    if (qp->pair.channel)
        ibv_req_notify_cq(ibv_cq_ex_to_cq(qp->pair.cq), 0);
}

void verbs_qp_acknowledge(struct verbs_qp *qp)
{
    const struct verbs_provider *provider = qp->device->provider;
    struct ibv_cq *cq;
    void *cq_context;

    while (qp->pair.channel && provider->get_cq_event(qp->pair.channel, &cq, &cq_context) == 0)
        provider->ack_cq_events(cq, 1);
}
