/* A worker's epoll set, and the sweep of its LND peers' deadlines. */
#include "lnd/tcp/connection.h"

#include "base/cache.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#define EVENT_BATCH 64
#define DIRECT_READS_MAX 7U /* between two calls of epoll_wait() */

struct tcp_limits tcp_limits = {.connections_per_peer = 256, .pending_accepts = 256};

static bool take_events(struct tcp_queue *queue)
{
    struct epoll_event events[EVENT_BATCH];
    int count = epoll_wait(queue->epoll, events, EVENT_BATCH, 0);

    queue->direct_reads = 0;
    if (count > 0)
        queue->sole_input = count == 1 && events[0].events == EPOLLIN ? events[0].data.ptr : NULL;
    for (int i = 0; i < count; i++)
        tcp_connection_handle(events[i].data.ptr, events[i].events);
    return count > 0;
}

/* While only one connection has input, reading it unasked saves each message a system call. */
static bool poll_sockets(struct poller *poller)
{
    struct tcp_queue *queue = CONTAINER_OF(poller, struct tcp_queue, poller);
    struct tcp_connection *sole = queue->sole_input;

    if (sole && sole->state == TCP_ACTIVE && !sole->blocked &&
        queue->direct_reads++ < DIRECT_READS_MAX)
        return tcp_receive(sole);
    return take_events(queue);
}

/* libev watches the set all the time, and is level-triggered. */
static bool park(struct poller *poller)
{
    (void)poller;
    return true;
}

static void sockets_ready(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct tcp_queue *queue = CONTAINER_OF(watcher, struct tcp_queue, watcher);

    (void)loop, (void)events;
    take_events(queue);
    worker_poll_start(queue->lnet.worker, &queue->poller);
}

int tcp_queue_control(struct tcp_queue *queue, int operation, struct tcp_connection *connection,
                      uint32_t events)
{
    struct epoll_event event = {.events = events, .data.ptr = connection};

    /* Started here, on the worker: tcp_queue_create() runs on the control thread. */
    if (operation == EPOLL_CTL_ADD)
        ev_io_start(queue->lnet.worker->loop, &queue->watcher);
    return epoll_ctl(queue->epoll, operation, connection->descriptor, &event) == 0 ? 0 : -errno;
}

static void sweep(struct timer *timer)
{
    struct tcp_queue *queue = CONTAINER_OF(timer, struct tcp_queue, sweep);
    struct cds_list_head peers;
    struct cds_list_head *node;

    list_take_all(&queue->watched, &peers);
    while ((node = list_pop(&peers)))
        tcp_peer_sweep(CONTAINER_OF(node, struct tcp_peer, watched_node));
}

static void reap(struct flush *flush)
{
    struct tcp_queue *queue = CONTAINER_OF(flush, struct tcp_queue, reap);
    struct cds_list_head *node;

    queue->sole_input = NULL;
    while ((node = list_pop(&queue->closed)))
        tcp_connection_free(CONTAINER_OF(node, struct tcp_connection, node));
}

int tcp_queue_create(struct lnet_ni *ni, struct lnet_worker *owner, struct error *error)
{
    int epoll = epoll_create1(EPOLL_CLOEXEC);

    if (epoll < 0)
        return FAIL(error, -EMFILE, "cannot create an epoll set; raise the limit on open files");

    struct tcp_queue *queue = cache_lines_alloc(sizeof *queue);
    if (!queue) {
        close(epoll);
        return FAIL(error, -ENOMEM, "out of memory");
    }

    int status = lnet_ni_queue_init(&queue->lnet, ni, owner, error);
    queue->epoll = epoll;
    queue->poller = (struct poller){.poll = poll_sockets, .park = park};
    queue->sweep.run = sweep;
    queue->reap.run = reap;
    CDS_INIT_LIST_HEAD(&queue->watched);
    CDS_INIT_LIST_HEAD(&queue->closed);
    ev_io_init(&queue->watcher, sockets_ready, epoll, EV_READ);
    return status;
}

static void stop_peer(struct lnd_peer *lnet, void *context)
{
    (void)context;
    tcp_peer_close_all(tcp_peer_of(lnet), -ESHUTDOWN, false);
    tcp_peer_leave(lnet);
}

void tcp_queue_stop(struct lnet_ni_queue *lnet)
{
    struct tcp_queue *queue = tcp_queue_of(lnet);

    assert(worker_is_current(lnet->worker));
    queue->stopped = true;
    lnet_ni_queue_for_each_peer(lnet, stop_peer, NULL);
    reap(&queue->reap);
    worker_flush_cancel(&queue->reap);
    worker_timer_cancel(&queue->sweep);
    worker_poll_stop(&queue->poller);
    ev_io_stop(lnet->worker->loop, &queue->watcher);
}

void tcp_queue_destroy(struct tcp_queue *queue)
{
    lnet_ni_queue_destroy(&queue->lnet);
    close(queue->epoll);
    free(queue);
}
