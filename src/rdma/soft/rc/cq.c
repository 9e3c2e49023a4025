/* The RC model's CQs and channels. */
#include "rdma/soft/rc/internal.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define EVENTS_PER_DRIVE 32

int soft_rc_set_open(struct soft_rc_set *set)
{
    struct epoll_event event = {.events = EPOLLIN};

    set->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    set->signal_fd = set->epoll_fd < 0 ? -1 : eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (set->signal_fd >= 0 && epoll_ctl(set->epoll_fd, EPOLL_CTL_ADD, set->signal_fd, &event) == 0)
        return 0;
    int cause = errno;

    soft_rc_set_close(set);
    return -cause;
}

void soft_rc_set_close(struct soft_rc_set *set)
{
    if (set->signal_fd >= 0)
        close(set->signal_fd);
    if (set->epoll_fd >= 0)
        close(set->epoll_fd);
}

void soft_rc_set_signal(struct soft_rc_set *set, bool on)
{
    eventfd_t count;

    if (on && !set->is_signalled)
        eventfd_write(set->signal_fd, 1);
    if (!on && set->is_signalled)
        eventfd_read(set->signal_fd, &count);
    set->is_signalled = on;
}

/* The listener comes last, since it may free silent connections that are among the events. */
void soft_rc_set_drive(struct soft_rc_set *set)
{
    struct epoll_event events[EVENTS_PER_DRIVE];
    int count = epoll_wait(set->epoll_fd, events, EVENTS_PER_DRIVE, 0);
    struct soft_watch *listener = NULL;

    for (int i = 0; i < count; i++) {
        struct soft_watch *watch = events[i].data.ptr;

        if (watch && watch->ready == soft_rc_accept_sockets)
            listener = watch;
        else if (watch)
            watch->ready(watch, events[i].events);
    }
    if (listener)
        listener->ready(listener, EPOLLIN);
}

struct ibv_comp_channel *soft_rc_create_comp_channel(struct ibv_context *context)
{
    struct soft_rc_channel *channel = calloc(1, sizeof *channel);
    int status = channel ? soft_rc_set_open(&channel->set) : -ENOMEM;

    if (status < 0)
        return soft_discard(channel, status);
    channel->channel = (struct ibv_comp_channel){.context = context, .fd = channel->set.epoll_fd};
    CDS_INIT_LIST_HEAD(&channel->notified);
    return &channel->channel;
}

int soft_rc_destroy_comp_channel(struct ibv_comp_channel *channel)
{
    soft_rc_set_close(&soft_rc_channel_of(channel)->set);
    free(soft_rc_channel_of(channel));
    return 0;
}

static struct soft_rc_cq *model_of(struct ibv_cq *cq)
{
    return CONTAINER_OF(cq, struct soft_rc_cq, cq);
}

struct ibv_cq *soft_rc_create_cq(struct ibv_context *context, int entries, void *cq_context,
                                 struct ibv_comp_channel *channel, int vector)
{
    struct soft_rc_cq *cq;

    if (entries <= 0 || (uint32_t)entries > SOFT_RC_CQ_SIZE_MAX || !channel || vector != 0)
        return soft_discard(NULL, -EINVAL);
    cq = calloc(1, sizeof *cq + (size_t)entries * sizeof cq->completions[0]);
    if (!cq)
        return soft_discard(NULL, -ENOMEM);
    cq->cq = (struct ibv_cq){
        .context = context, .channel = channel, .cq_context = cq_context, .cqe = entries};
    cq->ring.size = entries;
    return &cq->cq;
}

int soft_rc_destroy_cq(struct ibv_cq *cq)
{
    struct soft_rc_device *device = soft_rc_device_of(cq->context);

    pthread_mutex_lock(&device->lock);
    list_leave(&model_of(cq)->node);
    pthread_mutex_unlock(&device->lock);
    free(model_of(cq));
    return 0;
}

void soft_rc_cq_add(struct ibv_cq *cq, const struct ibv_wc *completion)
{
    struct soft_rc_cq *model = model_of(cq);
    struct soft_rc_channel *channel = soft_rc_channel_of(cq->channel);

    assert(model->ring.count < model->ring.size); /* an overrun is fatal on hardware too */
    model->completions[verbs_ring_push(&model->ring)] = *completion;
    if (!model->is_armed)
        return;
    model->is_armed = false;
    list_join(&model->node, &channel->notified);
    soft_rc_set_signal(&channel->set, true);
}

int soft_rc_poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *completions)
{
    struct soft_rc_device *device = soft_rc_device_of(cq->context);
    struct soft_rc_set *set = &soft_rc_channel_of(cq->channel)->set;
    struct soft_rc_cq *model = model_of(cq);
    struct epoll_event event;
    int count = 0;
    /* Outside the lock, so that a worker that spins does not keep the others out. */
    bool has_work = epoll_wait(set->epoll_fd, &event, 1, 0) > 0;

    pthread_mutex_lock(&device->lock);
    if (has_work)
        soft_rc_set_drive(set);
    while (count < most && model->ring.count > 0)
        completions[count++] = model->completions[verbs_ring_pop(&model->ring)];
    pthread_mutex_unlock(&device->lock);
    return count;
}

/* As on hardware, only a later completion notifies. */
int soft_rc_req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
    struct soft_rc_device *device = soft_rc_device_of(cq->context);

    if (solicited_only)
        return EOPNOTSUPP;
    pthread_mutex_lock(&device->lock);
    model_of(cq)->is_armed = true;
    pthread_mutex_unlock(&device->lock);
    return 0;
}

int soft_rc_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
    struct soft_rc_device *device = soft_rc_device_of(channel->context);
    struct soft_rc_channel *model = soft_rc_channel_of(channel);

    pthread_mutex_lock(&device->lock);
    struct cds_list_head *node = list_pop(&model->notified);

    soft_rc_set_signal(&model->set, !cds_list_empty(&model->notified));
    pthread_mutex_unlock(&device->lock);
    if (!node) {
        errno = EAGAIN;
        return -1;
    }
    *cq = &CONTAINER_OF(node, struct soft_rc_cq, node)->cq;
    *cq_context = (*cq)->cq_context;
    return 0;
}
