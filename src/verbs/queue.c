#include "verbs/queue.h"

#include "base/cache.h"
#include "verbs/provider.h"
#include "verbs/status.h"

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

struct slot {
    struct verbs_note context;
    uint8_t *frame;
    struct slot *next; /* in the free list, the open batch or the failed list */
    uint32_t number;
    uint32_t failure; /* why it was never posted */
};

struct receive {
    struct ibv_recv_wr request;
    struct ibv_sge range;
};

struct verbs_queue {
    struct verbs_device *device;
    struct verbs_pair pair;
    struct ibv_qp_ex *qp;
    struct verbs_queue_options options;
    bool broken;

    uint8_t *frames;
    size_t frame_stride;
    struct verbs_key frames_key;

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

static uint8_t *frame_at(const struct verbs_queue *queue, size_t number)
{
    return queue->frames + number * queue->frame_stride;
}

static size_t frames_size(const struct verbs_queue *queue)
{
    return (queue->options.send_depth + queue->options.receive_depth) * queue->frame_stride;
}

static void recycle(struct verbs_queue *queue, struct receive *receive)
{
    receive->request.next = queue->unposted;
    queue->unposted = &receive->request;
}

static int post_receives(struct verbs_queue *queue)
{
    struct ibv_recv_wr *refused = NULL;
    int cause;

    if (!queue->unposted || queue->broken)
        return 0;
    cause = ibv_post_recv(queue->pair.qp, queue->unposted, &refused);
    queue->unposted = NULL;
    queue->broken = cause != 0;
    return -cause;
}

static void lay_out(struct verbs_queue *queue)
{
    for (uint32_t i = queue->options.send_depth; i-- > 0;) {
        queue->slots[i] = (struct slot){.frame = frame_at(queue, i), .number = i};
        push(&queue->free, &queue->slots[i]);
    }
    queue->room = queue->options.send_depth;

    for (uint32_t i = queue->options.receive_depth; i-- > 0;) {
        struct receive *receive = &queue->receives[i];
        uint32_t number = queue->options.send_depth + i;

        receive->range = (struct ibv_sge){.addr = (uintptr_t)frame_at(queue, number),
                                          .length = queue->options.frame_size,
                                          .lkey = queue->frames_key.value};
        receive->request =
            (struct ibv_recv_wr){.wr_id = number, .sg_list = &receive->range, .num_sge = 1};
        recycle(queue, receive);
    }
}

static int allocate(struct verbs_queue *queue, struct error *error)
{
    void *frames;

    queue->frame_stride = roundup(queue->options.frame_size, CACHE_LINE);
    frames =
        mmap(NULL, frames_size(queue), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    queue->frames = frames == MAP_FAILED ? NULL : frames; /* NOLINT(performance-no-int-to-ptr) */
    queue->slots = cache_lines_alloc(queue->options.send_depth * sizeof *queue->slots);
    queue->receives = cache_lines_alloc(queue->options.receive_depth * sizeof *queue->receives);
    if (!queue->frames || !queue->slots || !queue->receives)
        return FAIL(error, -ENOMEM, "cannot make a queue on %s: out of memory",
                    queue->device->info.name);
    return verbs_key_register(queue->device, queue->frames, frames_size(queue), VERBS_LOCAL_WRITE,
                              &queue->frames_key, error);
}

static int start(struct verbs_queue *queue, struct error *error)
{
    struct verbs_device *device = queue->device;
    int status = allocate(queue, error);

    if (status == 0)
        status = device->provider->create_pair(device, &queue->options, &queue->pair, error);
    if (status < 0)
        return status;
    queue->qp = device->provider->qp_to_qp_ex(queue->pair.qp);
    lay_out(queue);
    status = post_receives(queue);
    if (status < 0)
        return FAIL(error, status, "cannot post receives on %s: %s; check dmesg", device->info.name,
                    strerror(-status));
    return 0;
}

static int check_options(const struct verbs_device *device,
                         const struct verbs_queue_options *options, struct error *error)
{
    if (options->frame_size == 0 || options->frame_size > device->info.send_size)
        return FAIL(error, -EMSGSIZE, "%s takes frames of 1 to %" PRIu32 " bytes, not %" PRIu32,
                    device->info.name, device->info.send_size, options->frame_size);
    if (options->send_depth == 0 || options->receive_depth == 0 ||
        options->qkey >= FIRST_PRIVILEGED_QKEY || options->rnr_retry > VERBS_RETRY_FOR_EVER)
        return FAIL(error, -EINVAL,
                    "a queue on %s needs depths above 0, a qkey below 2^31 and an rnr_retry of "
                    "0 to 7",
                    device->info.name);
    return 0;
}

int verbs_queue_create(struct verbs_device *device, const struct verbs_queue_options *options,
                       struct verbs_queue **queue, struct error *error)
{
    struct verbs_queue *created;
    int status = check_options(device, options, error);

    if (status < 0)
        return status;
    created = cache_lines_alloc(sizeof *created);
    if (!created)
        return FAIL(error, -ENOMEM, "cannot make a queue on %s: out of memory", device->info.name);
    created->device = device;
    created->options = *options;
    created->options.send_depth = MIN(options->send_depth, device->limits.send_depth);
    created->options.receive_depth = MIN(options->receive_depth, device->limits.receive_depth);
    status = start(created, error);
    if (status < 0) {
        verbs_queue_destroy(created);
        return status;
    }
    *queue = created;
    return 0;
}

void verbs_queue_destroy(struct verbs_queue *queue)
{
    if (queue->batch)
        ibv_wr_abort(queue->qp);
    if (queue->qp)
        queue->device->provider->destroy_pair(&queue->pair);
    if (queue->frames_key.mr)
        verbs_key_deregister(queue->device, &queue->frames_key);
    if (queue->frames)
        munmap(queue->frames, frames_size(queue));
    free(queue->receives);
    free(queue->slots);
    free(queue);
}

uint16_t verbs_queue_number(const struct verbs_queue *queue)
{
    return (uint16_t)queue->pair.qp->qp_num;
}

uint32_t verbs_queue_room(const struct verbs_queue *queue)
{
    return queue->room;
}

bool verbs_queue_is_broken(const struct verbs_queue *queue)
{
    return queue->broken;
}

uint8_t *verbs_queue_next_frame(struct verbs_queue *queue)
{
    assert(queue->room > 0);
    return queue->free->frame;
}

static struct slot *take_slot(struct verbs_queue *queue, struct slot **list,
                              struct verbs_note context)
{
    struct slot *slot = pop(list);

    slot->context = context;
    queue->room--;
    return slot;
}

static void fail_slot(struct verbs_queue *queue, struct slot *slot, enum verbs_code status)
{
    slot->failure = status;
    push(&queue->failed, slot);
}

static void begin_request(struct verbs_queue *queue, struct slot *slot)
{
    if (!queue->batch)
        ibv_wr_start(queue->qp);
    push(&queue->batch, slot);
    queue->qp->wr_id = slot->number;
    queue->qp->wr_flags = IBV_SEND_SIGNALED;
}

static void address_request(struct verbs_queue *queue, const struct verbs_destination *destination)
{
    ibv_wr_set_ud_addr(queue->qp, verbs_address_handle(destination->address),
                       destination->qp_number, destination->qkey);
}

void verbs_queue_send(struct verbs_queue *queue, const struct verbs_destination *destination,
                      uint32_t length, struct verbs_note context)
{
    struct slot *slot = take_slot(queue, &queue->free, context);

    if (length > queue->options.frame_size) {
        fail_slot(queue, slot, VERBS_CODE_BAD_LENGTH);
        return;
    }
    begin_request(queue, slot);
    ibv_wr_send(queue->qp);
    ibv_wr_set_sge(queue->qp, queue->frames_key.value, (uintptr_t)slot->frame, length);
    address_request(queue, destination);
}

void verbs_queue_read(struct verbs_queue *queue, const struct verbs_destination *destination,
                      const struct verbs_read *read, struct verbs_note context)
{
    struct slot *slot;

    assert(queue->room > 0);
    /* Spare the first slot, whose frame the caller may be filling. */
    slot = take_slot(queue, queue->room > 1 ? &queue->free->next : &queue->free, context);
    if (!queue->device->info.can_read || read->length == 0) {
        fail_slot(queue, slot, read->length ? VERBS_CODE_BAD_OPERATION : VERBS_CODE_BAD_LENGTH);
        return;
    }
    begin_request(queue, slot);
    ibv_wr_rdma_read(queue->qp, read->remote_key, read->remote_address);
    ibv_wr_set_sge(queue->qp, read->local_key, read->local_address, read->length);
    address_request(queue, destination);
}

void verbs_queue_flush(struct verbs_queue *queue)
{
    if (!queue->batch)
        return;
    if (ibv_wr_complete(queue->qp) == 0)
        queue->batch = NULL;
    while (queue->batch) /* all or nothing */
        fail_slot(queue, pop(&queue->batch), VERBS_CODE_INTERNAL);
}

static enum verbs_result result_of(uint32_t status)
{
    return status == VERBS_CODE_OK ? VERBS_OK : verbs_result_of(status);
}

static void finish_send(struct verbs_queue *queue, struct slot *slot, uint32_t status,
                        struct verbs_completion *completion)
{
    push(&queue->free, slot);
    queue->room++;
    completion->is_receive = false;
    completion->result = result_of(status);
    completion->vendor_error = status;
    completion->context = slot->context;
    completion->frame = NULL;
    completion->length = 0;
}

static void finish_receive(struct verbs_queue *queue, size_t number, uint32_t status,
                           struct verbs_completion *completion)
{
    /* A QP in error flushes whatever it is given, so reposting would never end. */
    queue->broken |= status == VERBS_CODE_FLUSHED;
    recycle(queue, &queue->receives[number - queue->options.send_depth]);
    completion->is_receive = true;
    completion->result = result_of(status);
    completion->vendor_error = status;
    completion->context = (struct verbs_note){0};
    completion->frame = frame_at(queue, number);
    completion->length = status == VERBS_CODE_OK ? ibv_wc_read_byte_len(queue->pair.cq) : 0;
}

static void read_completion(struct verbs_queue *queue, struct verbs_completion *completion)
{
    struct ibv_cq_ex *cq = queue->pair.cq;
    uint32_t status = VERBS_CODE_OK;

    if (cq->status != IBV_WC_SUCCESS) {
        status = ibv_wc_read_vendor_err(cq);
        if (status == VERBS_CODE_OK)
            status = VERBS_CODE_INTERNAL;
    }
    if (cq->wr_id < queue->options.send_depth)
        finish_send(queue, &queue->slots[cq->wr_id], status, completion);
    else
        finish_receive(queue, cq->wr_id, status, completion);
}

size_t verbs_queue_poll(struct verbs_queue *queue, struct verbs_completion *completions,
                        size_t most)
{
    struct ibv_poll_cq_attr attributes = {0};
    size_t count = 0;

    verbs_queue_flush(queue); /* libefa deadlocks on a poll inside a batch */
    post_receives(queue);
    while (queue->failed && count < most) {
        struct slot *slot = pop(&queue->failed);

        finish_send(queue, slot, slot->failure, &completions[count++]);
    }
    if (count == most || ibv_start_poll(queue->pair.cq, &attributes) != 0)
        return count;
    do
        read_completion(queue, &completions[count++]);
    while (count < most && ibv_next_poll(queue->pair.cq) == 0);
    ibv_end_poll(queue->pair.cq);
    return count;
}

static void move_receive(struct ibv_recv_wr **from, struct ibv_recv_wr **to)
{
    struct ibv_recv_wr *request = *from;

    *from = request->next;
    request->next = *to;
    *to = request;
}

void verbs_queue_withhold(struct verbs_queue *queue, const uint8_t *frame)
{
    struct ibv_recv_wr **place = &queue->unposted;

    while (frame_at(queue, (*place)->wr_id) != frame)
        place = &(*place)->next;
    move_receive(place, &queue->withheld);
}

void verbs_queue_restore(struct verbs_queue *queue)
{
    while (queue->withheld)
        move_receive(&queue->withheld, &queue->unposted);
}

int verbs_queue_fd(const struct verbs_queue *queue)
{
    return queue->pair.channel ? queue->pair.channel->fd : -1;
}

void verbs_queue_arm(struct verbs_queue *queue)
{
    post_receives(queue);
    if (queue->pair.channel)
        ibv_req_notify_cq(ibv_cq_ex_to_cq(queue->pair.cq), 0);
}

void verbs_queue_acknowledge(struct verbs_queue *queue)
{
    const struct verbs_provider *provider = queue->device->provider;
    struct ibv_cq *cq;
    void *cq_context;

    while (queue->pair.channel &&
           provider->get_cq_event(queue->pair.channel, &cq, &cq_context) == 0)
        provider->ack_cq_events(cq, 1);
}
