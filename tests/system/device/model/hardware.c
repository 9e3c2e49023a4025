/* A thread for each device, which moves work between libefa's rings and the software device. */
#include "layout.h"
#include "model.h"

#include "base/clock.h"
#include "rdma/soft/internal.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define SENDS_PER_POST 64
#define NO_QKEY UINT32_MAX

/* A doorbell arms the CQ only if the library has read every event before. */
static void look_for_arming(struct model_cq *cq)
{
    uint32_t doorbell = model_doorbell_peek(cq->doorbells, 0);

    if (doorbell & DOORBELL_ARMED &&
        ((doorbell >> DOORBELL_EVENTS_SHIFT ^ cq->events) & DOORBELL_EVENTS_BITS) == 0) {
        cq->armed = true;
        cq->armed_at = (uint16_t)doorbell;
    }
}

static void raise_event(struct model_cq *cq)
{
    if (cq->channel_fd < 0)
        return;
    look_for_arming(cq);
    if (!cq->armed ||
        cq->armed_at == (uint16_t)(cq->written[MODEL_SEND] + cq->written[MODEL_RECEIVE]))
        return;
    cq->armed = false;
    cq->events++;
    if (write(cq->channel_fd, &cq->user_handle, sizeof cq->user_handle) < 0)
        model_abort("cannot raise an event: %s", strerror(errno));
}

static void complete(struct model_qp *qp, const struct soft_completion *completion)
{
    enum model_side side = completion->is_receive ? MODEL_RECEIVE : MODEL_SEND;
    struct model_cq *cq = qp->queues[side].cq;
    uint32_t count = cq->written[side]++;
    struct ring_completion *entries = cq->ring.entries;
    struct ring_completion *entry = &entries[side * cq->depth + count % cq->depth];
    uint8_t marks = completion->is_receive ? COMPLETION_OF_RECEIVE : COMPLETION_OF_SEND;

    if (count / cq->depth % 2 == 0)
        marks |= COMPLETION_LAP;
    entry->id = (uint16_t)completion->id;
    entry->status = completion->status;
    entry->qp_number = soft_qp_number(qp->soft);
    entry->length = (uint16_t)completion->length;
    entry->address_number = COMPLETION_NO_ADDRESS;
    entry->source_qp = completion->source_qp;
    look_for_arming(cq); /* the poll that takes the entry overwrites the doorbell */
    model_doorbells_publish(cq->doorbells);
    atomic_store_explicit(&entry->marks, marks, memory_order_seq_cst);
}

static bool has_posted(struct model_qp *qp, enum model_side side)
{
    return (uint16_t)qp->queues[side].fetched != (uint16_t)model_doorbell_rung(qp->doorbells, side);
}

static struct soft_range local_range(uint64_t address, uint32_t length, uint32_t key)
{
    return (struct soft_range){address, length, (key & RING_KEY_BITS) ^ MODEL_LOCAL_KEY};
}

static void fetch_receives(struct model_qp *qp)
{
    struct model_work_queue *queue = &qp->queues[MODEL_RECEIVE];
    const struct ring_receive *entries = queue->ring.entries;

    while (has_posted(qp, MODEL_RECEIVE)) {
        struct ring_receive entry = entries[queue->fetched++ % queue->depth];
        struct soft_range range = local_range(entry.address, entry.length, entry.key_and_marks);

        if ((entry.key_and_marks & ~RING_KEY_BITS) != RECEIVE_WHOLE)
            model_abort("only a receive with one buffer is modelled");
        if (soft_qp_post_receive(qp->soft, entry.id, &range) < 0)
            model_abort("the receive queue has overflowed");
    }
}

static struct soft_work fetch_send(struct model_work_queue *queue)
{
    const struct ring_send *entries = queue->ring.entries;
    unsigned lap = queue->fetched / queue->depth % 2 ? SEND_LAP : 0;
    struct ring_send entry = entries[queue->fetched++ % queue->depth];
    bool is_read = (entry.kind & SEND_OPERATION) == SEND_OPERATION_READ;
    const struct ring_buffer *local = &entry.buffers[is_read];

    if (entry.marks != (SEND_WHOLE_SIGNALLED | lap))
        model_abort("a doorbell has announced a send that is not there");
    if ((!is_read && entry.kind != (SEND_IS_HEADER | SEND_OPERATION_SEND)) ||
        entry.buffer_count != 1)
        model_abort("only a plain SEND or READ with one buffer is modelled");
    return (struct soft_work){
        .id = entry.id,
        .local = local_range(local->address, local->length, local->key),
        .is_read = is_read,
        .address_number = entry.address_number,
        .qp_number = entry.qp_number,
        .qkey = entry.qkey,
        .rkey = is_read ? entry.buffers[0].key : 0,
        .remote_address = is_read ? entry.buffers[0].address : 0,
    };
}

static void fetch_sends(struct model_qp *qp)
{
    struct soft_work batch[SENDS_PER_POST];
    size_t count = 0;

    while (count < SENDS_PER_POST && has_posted(qp, MODEL_SEND))
        batch[count++] = fetch_send(&qp->queues[MODEL_SEND]);
    if (count > 0 && soft_qp_post(qp->soft, batch, count, monotonic_now()) < 0)
        model_abort("the send queue has overflowed");
}

/* Returns whether work is left of which no descriptor tells. */
static bool serve(struct model_qp *qp)
{
    struct soft_completion completion;

    fetch_receives(qp);
    fetch_sends(qp);
    soft_qp_drive(qp->soft, monotonic_now());
    while (soft_qp_take(qp->soft, &completion))
        complete(qp, &completion);
    for (int side = 0; side < MODEL_SIDES; side++)
        raise_event(qp->queues[side].cq);
    return soft_qp_is_busy(qp->soft) || has_posted(qp, MODEL_SEND);
}

static void *run(void *argument)
{
    struct model_device *device = argument;

    for (bool stopping = false; !stopping;) {
        struct epoll_event event;
        struct model_qp *qp;
        eventfd_t count;
        bool busy = false;

        eventfd_read(device->wake_fd, &count);
        pthread_mutex_lock(&device->lock);
        cds_list_for_each_entry(qp, &device->qps, node)
            busy |= serve(qp);
        stopping = device->stopping;
        pthread_mutex_unlock(&device->lock);
        epoll_wait(device->epoll_fd, &event, 1, busy || stopping ? 0 : -1);
    }
    return NULL;
}

static void watch(struct model_device *device, int operation, int fd)
{
    if (epoll_ctl(device->epoll_fd, operation, fd, &(struct epoll_event){.events = EPOLLIN}) != 0)
        model_abort("cannot watch a descriptor: %s", strerror(errno));
}

int model_hardware_start(struct model_device *device)
{
    struct error error;
    sigset_t every, before;
    int status = soft_device_open(device->address, random_seed(), &device->soft, &error);

    if (status < 0)
        return status;
    device->stopping = false;
    CDS_INIT_LIST_HEAD(&device->qps);
    device->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    device->wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    watch(device, EPOLL_CTL_ADD, device->wake_fd);
    sigfillset(&every);
    pthread_sigmask(SIG_BLOCK, &every, &before);
    if (pthread_create(&device->thread, NULL, run, device) != 0)
        model_abort("cannot start a thread");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_setname_np(device->thread, "efa-model");
    return 0;
}

void model_hardware_stop(struct model_device *device)
{
    pthread_mutex_lock(&device->lock);
    device->stopping = true;
    pthread_mutex_unlock(&device->lock);
    eventfd_write(device->wake_fd, 1);
    pthread_join(device->thread, NULL);
    close(device->wake_fd);
    close(device->epoll_fd);
    soft_device_close(device->soft);
}

int model_hardware_add(struct model_device *device, struct model_qp *qp)
{
    const struct soft_qp_options options = {qp->queues[MODEL_SEND].depth,
                                            qp->queues[MODEL_RECEIVE].depth, NO_QKEY,
                                            VERBS_RETRY_FOR_EVER};
    int status = soft_qp_create(device->soft, &options, &qp->soft);

    if (status < 0)
        return status;
    pthread_mutex_lock(&device->lock);
    cds_list_add_tail(&qp->node, &device->qps);
    watch(device, EPOLL_CTL_ADD, soft_qp_fd(qp->soft));
    pthread_mutex_unlock(&device->lock);
    return 0;
}

void model_hardware_remove(struct model_device *device, struct model_qp *qp)
{
    pthread_mutex_lock(&device->lock);
    watch(device, EPOLL_CTL_DEL, soft_qp_fd(qp->soft));
    cds_list_del(&qp->node);
    soft_qp_destroy(qp->soft);
    pthread_mutex_unlock(&device->lock);
}

/* Verbs gives these two after the QP has its number; the software device takes them before. */
void model_hardware_set_qkey(struct model_device *device, struct model_qp *qp, uint32_t qkey)
{
    soft_device_pause(device->soft);
    qp->soft->options.qkey = qkey;
    soft_device_resume(device->soft);
}

void model_hardware_set_retries(struct model_device *device, struct model_qp *qp, uint8_t retries)
{
    soft_device_pause(device->soft);
    qp->soft->options.rnr_retry = retries;
    soft_device_resume(device->soft);
}
