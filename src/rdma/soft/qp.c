/* The model's QP: its queues, and the epoll set through which it is driven. */
#include "rdma/soft/internal.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define EVENTS_PER_DRIVE 32

static void on_wake(struct soft_watch *watch, uint32_t events)
{
    struct soft_qp *qp = CONTAINER_OF(watch, struct soft_qp, wake_watch);
    eventfd_t count;

    (void)events;
    eventfd_read(qp->wake_fd, &count);
    soft_requester_woken(qp);
    soft_responder_woken(qp);
}

/* With no `watch`, the descriptor only makes the set readable. */
static bool add_to_set(struct soft_qp *qp, int fd, uint32_t events, struct soft_watch *watch)
{
    struct epoll_event event = {.events = events, .data.ptr = watch};

    return fd >= 0 && epoll_ctl(qp->epoll_fd, EPOLL_CTL_ADD, fd, &event) == 0;
}

static bool open_descriptors(struct soft_qp *qp)
{
    qp->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (qp->epoll_fd < 0)
        return false;
    qp->wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (!add_to_set(qp, qp->wake_fd, EPOLLIN, &qp->wake_watch))
        return false;
    qp->signal_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (!add_to_set(qp, qp->signal_fd, EPOLLIN, NULL))
        return false;
    qp->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    /* Edge-triggered, so that a connection that cannot be accepted yet makes nobody spin. */
    return add_to_set(qp, qp->timer_fd, EPOLLIN, NULL) &&
           add_to_set(qp, qp->device->listener, EPOLLIN | EPOLLET, &qp->responder.listener_watch);
}

static int build(struct soft_qp *qp)
{
    qp->epoll_fd = qp->wake_fd = qp->signal_fd = qp->timer_fd = -1;
    qp->wake_watch.ready = on_wake;
    qp->timer_due = NEVER;
    pthread_mutex_init(&qp->lock, NULL);
    qp->receive_ring.size = qp->options.receive_depth;
    qp->completion_ring.size = qp->options.send_depth + qp->options.receive_depth;
    qp->receives = calloc(qp->receive_ring.size, sizeof *qp->receives);
    qp->completions = calloc(qp->completion_ring.size, sizeof *qp->completions);
    qp->requester.requests = calloc(qp->options.send_depth, sizeof *qp->requester.requests);
    if (!qp->receives || !qp->completions || !qp->requester.requests)
        return -ENOMEM;
    soft_requester_init(qp);
    soft_responder_init(qp);
    return open_descriptors(qp) ? 0 : -errno;
}

static void dismantle(struct soft_qp *qp)
{
    const int fds[] = {qp->epoll_fd, qp->wake_fd, qp->signal_fd, qp->timer_fd};

    for (size_t i = 0; i < ARRAY_LENGTH(fds); i++)
        if (fds[i] >= 0)
            close(fds[i]);
    pthread_mutex_destroy(&qp->lock);
    free(qp->requester.requests);
    free(qp->completions);
    free(qp->receives);
    free(qp);
}

static int take_lowest_number(struct soft_qp *qp)
{
    struct soft_device *device = qp->device;

    soft_device_pause(device);
    while (qp->number < SOFT_QPS_MAX && device->qps[qp->number])
        qp->number++;
    if (qp->number < SOFT_QPS_MAX)
        device->qps[qp->number] = qp;
    qp->random.state = random_next(&device->random);
    soft_device_resume(device);
    return qp->number < SOFT_QPS_MAX ? 0 : -ENOMEM;
}

int soft_qp_create(struct soft_device *device, const struct soft_qp_options *options,
                   struct soft_qp **qp)
{
    struct soft_qp *created;
    int status;

    if (options->send_depth == 0 || options->send_depth > SOFT_SEND_DEPTH_MAX ||
        options->receive_depth == 0 || options->receive_depth > SOFT_RECEIVE_DEPTH_MAX)
        return -EINVAL;
    created = calloc(1, sizeof *created);
    if (!created)
        return -ENOMEM;
    created->device = device;
    created->options = *options;
    status = build(created);
    if (status == 0)
        status = take_lowest_number(created);
    if (status < 0) {
        dismantle(created);
        return status;
    }
    *qp = created;
    return 0;
}

void soft_qp_destroy(struct soft_qp *qp)
{
    soft_device_pause(qp->device);
    qp->device->qps[qp->number] = NULL;
    soft_responder_retire(qp);
    for (uint16_t number = 0; number < SOFT_ADDRESSES_MAX; number++)
        soft_requester_forget(qp, number);
    soft_device_resume(qp->device);
    dismantle(qp);
}

uint16_t soft_qp_number(const struct soft_qp *qp)
{
    return qp->number;
}

int soft_qp_post(struct soft_qp *qp, const struct soft_work *batch, size_t count, nanos now)
{
    if (count > qp->options.send_depth - qp->sends_held)
        return -ENOMEM;
    qp->sends_held += (uint32_t)count;
    soft_qp_enter(qp);
    qp->now = now;
    soft_requester_post(qp, batch, count);
    qp->responder.answers_due = 0; /* the reply has gone */
    soft_qp_leave(qp);
    return 0;
}

int soft_qp_post_receive(struct soft_qp *qp, uint64_t id, const struct soft_range *range)
{
    if (qp->receives_held == qp->options.receive_depth)
        return -ENOMEM;
    qp->receives_held++;
    qp->receives[verbs_ring_push(&qp->receive_ring)] = (struct soft_receive){id, *range};
    return 0;
}

/* Shuffles it among those not yet taken. Nothing is held back, so a lone one loses no time. */
void soft_qp_complete(struct soft_qp *qp, const struct soft_completion *completion)
{
    struct verbs_ring *ring = &qp->completion_ring;
    uint32_t last = verbs_ring_push(ring);
    uint32_t chosen = verbs_ring_index(ring, (uint32_t)random_next(&qp->random) % ring->count);

    qp->completions[last] = qp->completions[chosen];
    qp->completions[chosen] = *completion;
}

bool soft_qp_take(struct soft_qp *qp, struct soft_completion *completion)
{
    if (qp->completion_ring.count == 0)
        return false;
    *completion = qp->completions[verbs_ring_pop(&qp->completion_ring)];
    if (completion->is_receive)
        qp->receives_held--;
    else
        qp->sends_held--;
    return true;
}

/* Setting a timerfd also ends its being readable. */
static void set_timer(struct soft_qp *qp, nanos due)
{
    struct itimerspec setting = {0};

    if (due != NEVER)
        setting.it_value = (struct timespec){(time_t)(due / SECOND), (long)(due % SECOND)};
    timerfd_settime(qp->timer_fd, TFD_TIMER_ABSTIME, &setting, NULL);
    qp->timer_due = due;
}

/* The timer is never put back, so steady traffic sets it once for each time that it fires. */
void soft_qp_schedule(struct soft_qp *qp, nanos due)
{
    if (due < qp->timer_due)
        set_timer(qp, due);
}

static void expire(struct soft_qp *qp)
{
    bool was_stopped = qp->now - qp->timer_due > SECOND;

    set_timer(qp, NEVER);
    soft_responder_accept(qp);
    soft_requester_expire(qp, was_stopped);
}

void soft_qp_drive(struct soft_qp *qp, nanos now)
{
    struct epoll_event events[EVENTS_PER_DRIVE];
    int count;

    soft_qp_enter(qp);
    qp->now = qp->last_drive = now;
    if (now >= qp->responder.answers_due)
        soft_responder_serve_deferred(qp);
    count = epoll_wait(qp->epoll_fd, events, EVENTS_PER_DRIVE, 0);
    for (int i = 0; i < count; i++) {
        struct soft_watch *watch = events[i].data.ptr;

        if (watch)
            watch->ready(watch, events[i].events);
    }
    if (now >= qp->timer_due)
        expire(qp);
    soft_qp_leave(qp);
}

int soft_qp_fd(const struct soft_qp *qp)
{
    return qp->epoll_fd;
}

bool soft_qp_is_busy(const struct soft_qp *qp)
{
    return qp->completion_ring.count > 0 || qp->responder.deferred.next != &qp->responder.deferred;
}

void soft_qp_wake(struct soft_qp *qp)
{
    eventfd_write(qp->wake_fd, 1);
}

void soft_qp_signal(struct soft_qp *qp, bool on)
{
    eventfd_t count;

    if (on)
        eventfd_write(qp->signal_fd, 1);
    else
        eventfd_read(qp->signal_fd, &count);
}
