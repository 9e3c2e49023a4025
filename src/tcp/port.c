/* A worker's epoll set, and the sweep of its links' deadlines. */
#include "tcp/connection.h"

#include "base/cache.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#define EVENTS_PER_TURN 64

static bool poll_sockets(struct poller *poller)
{
    struct tcp_port *port = CONTAINER_OF(poller, struct tcp_port, poller);
    struct epoll_event events[EVENTS_PER_TURN];
    int count = epoll_wait(port->epoll, events, EVENTS_PER_TURN, 0);

    for (int i = 0; i < count; i++)
        tcp_connection_handle(events[i].data.ptr, events[i].events);
    return count > 0;
}

/* libev watches the set all the time, and is level-triggered. */
static bool park(struct poller *poller)
{
    (void)poller;
    return true;
}

static void sockets_ready(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct tcp_port *port = CONTAINER_OF(watcher, struct tcp_port, watcher);

    (void)loop, (void)events;
    poll_sockets(&port->poller);
    worker_poll_start(port->base.worker, &port->poller);
}

int tcp_port_control(struct tcp_port *port, int operation, struct tcp_connection *connection,
                     uint32_t events)
{
    struct epoll_event event = {.events = events, .data.ptr = connection};

    /* Not when the port is made: that is on the control thread, and the loop is the worker's. */
    if (operation == EPOLL_CTL_ADD)
        ev_io_start(port->base.worker->loop, &port->watcher);
    return epoll_ctl(port->epoll, operation, connection->descriptor, &event) == 0 ? 0 : -errno;
}

static void sweep(struct timer *timer)
{
    struct tcp_port *port = CONTAINER_OF(timer, struct tcp_port, sweep);
    struct cds_list_head links;
    struct cds_list_head *node;

    list_take_all(&port->watched, &links);
    while ((node = list_pop(&links)))
        tcp_link_sweep(CONTAINER_OF(node, struct tcp_link, watched_node));
}

static void reap(struct flush *flush)
{
    struct tcp_port *port = CONTAINER_OF(flush, struct tcp_port, reap);
    struct cds_list_head *node;

    while ((node = list_pop(&port->closed)))
        tcp_connection_free(CONTAINER_OF(node, struct tcp_connection, node));
}

int tcp_port_create(struct lnet_ni *ni, struct lnet_worker *owner, struct error *error)
{
    int epoll = epoll_create1(EPOLL_CLOEXEC);

    if (epoll < 0)
        return FAIL(error, -EMFILE, "cannot create an epoll set; raise the limit on open files");

    struct tcp_port *port = cache_lines_alloc(sizeof *port);
    if (!port) {
        close(epoll);
        return FAIL(error, -ENOMEM, "out of memory");
    }

    int code = lnet_port_init(&port->base, ni, owner, error);
    port->epoll = epoll;
    port->poller = (struct poller){.poll = poll_sockets, .park = park};
    port->sweep.run = sweep;
    port->reap.run = reap;
    CDS_INIT_LIST_HEAD(&port->watched);
    CDS_INIT_LIST_HEAD(&port->closed);
    ev_io_init(&port->watcher, sockets_ready, epoll, EV_READ);
    return code;
}

static void stop_link(struct lnet_link *base, void *context)
{
    (void)context;
    tcp_link_shut(tcp_link_of(base), -ESHUTDOWN, false);
    tcp_link_leave(base);
}

void tcp_port_stop(struct lnet_port *base)
{
    struct tcp_port *port = tcp_port_of(base);

    port->stopped = true;
    lnet_port_for_each_link(base, stop_link, NULL);
    reap(&port->reap);
    worker_flush_cancel(&port->reap);
    worker_timer_cancel(&port->sweep);
    worker_poll_stop(&port->poller);
    ev_io_stop(base->worker->loop, &port->watcher);
}

void tcp_port_destroy(struct tcp_port *port)
{
    lnet_port_destroy(&port->base);
    close(port->epoll);
    free(port);
}
