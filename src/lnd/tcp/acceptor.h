/* Accepts sockets, reads each one's request and hello, and passes it to its LND peer's worker. */
#pragma once

#include "base/log.h"
#include "base/worker.h"

/* The control thread's. */
struct tcp_acceptor {
    struct worker *worker;
    ev_io listener;
    /* An epoll set of the pending sockets. libev releases a descriptor too late to pass it on. */
    ev_io readable;
    struct cds_list_head pending_list; /* oldest first */
    unsigned pending_count;
    nanos resume_at; /* while the listener is paused */
    struct timer timer;
    struct log_limit log_limit;
};

struct tcp_ni;

int tcp_acceptor_open(struct tcp_ni *ni, struct error *error);

/* Also safe if it is not open. */
void tcp_acceptor_close(struct tcp_acceptor *acceptor);
