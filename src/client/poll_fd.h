/*
 * What efalnet_fd() returns: an epoll set of the socket, an eventfd and a timerfd. It is readable
 * while the socket is, and from poll_fd_mark_ready() until poll_fd_mark_idle().
 */
#pragma once

#include "base/common.h"

/* Each descriptor is -1 until poll_fd_get() has made it. */
struct poll_fd {
    int epoll;
    int ready_fd; /* signals events that the library holds, for which no WAKE will come */
    bool ready;
    int timer_fd;
    nanos timer_due;
};

void poll_fd_init(struct poll_fd *set);
void poll_fd_close(struct poll_fd *set);

/* Returns the descriptor, which it makes on first use. `socket` is -1 while there is none. */
int poll_fd_get(struct poll_fd *set, int socket);

/* These follow a change of socket. The first returns -1 and sets errno if it fails. */
int poll_fd_add_socket(struct poll_fd *set, int socket);
void poll_fd_remove_socket(struct poll_fd *set, int socket);

void poll_fd_mark_ready(struct poll_fd *set);

/* The descriptor becomes readable again at `due`, unless that is NEVER. */
void poll_fd_mark_idle(struct poll_fd *set, nanos due);
