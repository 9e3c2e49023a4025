#include "client/poll_fd.h"

#include "base/clock.h"
#include "client/error.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

void poll_fd_init(struct poll_fd *set)
{
    *set = (struct poll_fd){.epoll = -1, .ready_fd = -1, .timer_fd = -1, .timer_due = NEVER};
}

void poll_fd_close(struct poll_fd *set)
{
    const int fds[] = {set->epoll, set->ready_fd, set->timer_fd};

    for (size_t i = 0; i < ARRAY_LENGTH(fds); i++)
        if (fds[i] >= 0)
            close(fds[i]);
}

void poll_fd_mark_ready(struct poll_fd *set)
{
    if (set->ready_fd >= 0 && !set->ready)
        set->ready = eventfd_write(set->ready_fd, 1) == 0;
}

static int watch(int epoll, int fd)
{
    return epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN});
}

int poll_fd_add_socket(struct poll_fd *set, int socket)
{
    return set->epoll < 0 ? 0 : watch(set->epoll, socket);
}

/* Closing the socket is not enough, since a forked child may hold it open. */
void poll_fd_remove_socket(struct poll_fd *set, int socket)
{
    if (set->epoll >= 0)
        epoll_ctl(set->epoll, EPOLL_CTL_DEL, socket, NULL);
}

void poll_fd_mark_idle(struct poll_fd *set, nanos due)
{
    eventfd_t count;
    if (set->ready)
        set->ready = eventfd_read(set->ready_fd, &count) != 0;
    if (set->epoll < 0 || due == set->timer_due)
        return;
    const struct itimerspec timer = {.it_value = timespec_of(due == NEVER ? 0 : MAX(due, 1))};
    timerfd_settime(set->timer_fd, TFD_TIMER_ABSTIME, &timer, NULL);
    set->timer_due = due;
}

int poll_fd_get(struct poll_fd *set, int socket)
{
    if (set->epoll >= 0)
        return set->epoll;
    if (set->ready_fd < 0)
        set->ready_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (set->timer_fd < 0)
        set->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    int fd = set->ready_fd < 0 || set->timer_fd < 0 ? -1 : epoll_create1(EPOLL_CLOEXEC);
    if (fd < 0)
        return client_fail_errno("make a descriptor to poll");
    if ((socket >= 0 && watch(fd, socket) < 0) || watch(fd, set->ready_fd) < 0 ||
        watch(fd, set->timer_fd) < 0) {
        int result = client_fail_errno("make a descriptor to poll");
        close(fd);
        return result;
    }
    poll_fd_mark_ready(set);
    return set->epoll = fd;
}
