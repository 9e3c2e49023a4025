#include "lnd/tcp/acceptor.h"

#include "lnd/tcp/handshake.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#define HELLO_TIMEOUT (5 * SECOND)
#define ACCEPT_BATCH 32
#define PAUSE (100 * MILLISECOND)

struct pending_accept {
    struct tcp_ni *ni;
    struct cds_list_head node;
    nanos deadline;
    struct nid source; /* its IP address, on our network */
    uint16_t source_port;
    bool has_request;
    struct tcp_hello_buffer hello_buffer;
    struct tcp_accepted accepted;
    struct tcp_queue *queue;
    struct task task;
};

static void pending_unlink(struct pending_accept *pending)
{
    struct tcp_acceptor *acceptor = &pending->ni->acceptor;

    assert(acceptor->pending_count > 0 && worker_is_current(acceptor->worker));
    epoll_ctl(acceptor->readable.fd, EPOLL_CTL_DEL, pending->accepted.descriptor, NULL);
    cds_list_del(&pending->node);
    acceptor->pending_count--;
}

static void pending_close(struct pending_accept *pending)
{
    pending_unlink(pending);
    tcp_socket_close(pending->accepted.descriptor);
    free(pending);
}

static void pending_reject(struct pending_accept *pending, const char *cause)
{
    struct tcp_acceptor *acceptor = &pending->ni->acceptor;

    log_limited(&acceptor->log_limit, acceptor->worker->now,
                "%s: rejected a connection from %s, port %u: %s",
                nid_text(&pending->ni->lnet.nid).text, nid_text(&pending->source).text,
                pending->source_port, cause);
    pending_close(pending);
}

static void pending_malformed(struct pending_accept *pending, const char *cause)
{
    struct lnet_ni *ni = &pending->ni->lnet;

    lnet_count_malformed(ni->node->control, ni, &pending->source, cause);
    pending_close(pending);
}

static void finish_on_worker(struct task *task)
{
    struct pending_accept *pending = CONTAINER_OF(task, struct pending_accept, task);

    tcp_passive_connect(pending->queue, &pending->accepted);
    lnet_ni_put(pending->queue->lnet.ni, pending->queue->lnet.owner);
    free(pending);
}

/* Tells the peer which version we speak, in a request or a hello of our own. */
static void send_our_version(struct pending_accept *pending)
{
    struct tcp_ni *ni = pending->ni;
    uint8_t bytes[SOCKLND_HELLO_MAX];
    size_t size = pending->has_request ? tcp_ni_hello(ni, &ni->lnet.nid, tcp_ni_default_version(ni),
                                                      SOCKLND_NONE, bytes)
                                       : socklnd_request_encode(&(struct nid){0}, bytes);

    tcp_socket_send_hello(pending->accepted.descriptor, bytes, size);
    pending_reject(pending, "it speaks another version of socklnd, and was told ours");
}

/* Returns whether the request or the hello is complete. On an error, `pending` is freed. */
static bool check_read(struct pending_accept *pending, int result)
{
    if (result == -EPROTONOSUPPORT)
        send_our_version(pending);
    else if (result == -EPROTO)
        pending_malformed(pending, "a hello that is not socklnd's");
    else if (result != 0 && result != -EAGAIN)
        pending_close(pending);
    return result == 0;
}

static struct nid nid_on_net(const struct nid *nid, net_id net)
{
    return nid_make(net, nid->address, 4U + nid->extra_length);
}

/* Another NI that listens on the same address and port, and has that NID unless it is NULL. */
static struct tcp_ni *find_sibling(const struct tcp_ni *ni, const struct nid *nid)
{
    const struct lnet_node *node = ni->lnet.node;

    for (unsigned i = 1; i < lnet_node_ni_count(node); i++) {
        struct lnet_ni *other = node->nis[i];
        struct nid own = nid_on_net(&ni->lnet.nid, nid_net(&other->nid));

        if (other != &ni->lnet && other->lnd == ni->lnet.lnd && nid_equal(&other->nid, &own) &&
            tcp_ni_of(other)->acceptor.worker &&
            tcp_ni_of(other)->options.port == ni->options.port && (!nid || nid_equal(nid, &own)))
            return tcp_ni_of(other);
    }
    return NULL;
}

/* On an error, `pending` is freed. */
static bool pending_link(struct pending_accept *pending, struct tcp_ni *ni)
{
    struct tcp_acceptor *acceptor = &ni->acceptor;
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = pending};

    /* A real peer sends its hello at once, so dropping the oldest socket does not lock it out. */
    if (acceptor->pending_count == tcp_limits.pending_accepts)
        pending_reject(cds_list_first_entry(&acceptor->pending_list, struct pending_accept, node),
                       "it is the oldest of too many that have sent no hello");
    pending->ni = ni;
    pending->source = nid_on_net(&pending->source, nid_net(&ni->lnet.nid));
    pending->deadline = acceptor->worker->now + HELLO_TIMEOUT;
    cds_list_add_tail(&pending->node, &acceptor->pending_list);
    acceptor->pending_count++;
    worker_timer_before(acceptor->worker, &acceptor->timer, pending->deadline);
    if (epoll_ctl(acceptor->readable.fd, EPOLL_CTL_ADD, pending->accepted.descriptor, &event) == 0)
        return true;
    pending_reject(pending, strerror(errno));
    return false;
}

static bool pending_read_request(struct pending_accept *pending)
{
    struct nid target;
    struct error cause;

    if (!check_read(pending, tcp_socket_read_request(pending->accepted.descriptor,
                                                     &pending->hello_buffer, &target)))
        return false;
    struct tcp_ni *sibling = find_sibling(pending->ni, &target);

    if (sibling) {
        pending_unlink(pending);
        if (!pending_link(pending, sibling))
            return false;
    } else if (!nid_equal(&target, &pending->ni->lnet.nid)) {
        error_format(&cause, "it asks for %s; check the NID and its network number at the peer",
                     nid_text(&target).text);
        pending_reject(pending, cause.text);
        return false;
    }
    pending->has_request = true;
    pending->hello_buffer.length = 0;
    return true;
}

static const char *check_hello(const struct socklnd_hello *hello, const struct nid *local)
{
    if (hello->type >= SOCKLND_TYPES)
        return "a hello with an unknown connection type";
    if (nid_net(&hello->sender) != nid_net(local) ||
        hello->sender.extra_length != local->extra_length)
        return "a hello from a NID that is not on this network";
    return NULL;
}

static void pending_hand_over(struct pending_accept *pending)
{
    struct lnet_ni_queue *queue =
        lnet_ni_queue_for(&pending->ni->lnet, &pending->accepted.hello.sender);

    pending_unlink(pending);
    pending->queue = tcp_queue_of(queue);
    lnet_ni_get(queue->ni, queue->ni->node->control);
    worker_post(queue->worker, &pending->task, finish_on_worker);
}

static void pending_read(struct pending_accept *pending)
{
    struct socklnd_hello *hello = &pending->accepted.hello;

    if (!pending->has_request && !pending_read_request(pending))
        return;

    int result = tcp_socket_read_hello(pending->accepted.descriptor, &pending->hello_buffer, hello);
    if (result == 0 && !tcp_ni_speaks(pending->ni, hello->version))
        result = -EPROTONOSUPPORT;
    if (!check_read(pending, result))
        return;
    if (pending->accepted.is_unprivileged && !nid_is_any(&hello->sender)) {
        hello->sender = pending->source;
        hello->pid = SOCKLND_USER_PID | pending->source_port;
    }

    const char *cause = check_hello(hello, &pending->ni->lnet.nid);
    if (cause)
        pending_malformed(pending, cause);
    else
        pending_hand_over(pending);
}

static void pending_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct epoll_event ready[ACCEPT_BATCH];
    int count = epoll_wait(watcher->fd, ready, ACCEPT_BATCH, 0);

    (void)loop, (void)events;
    for (int i = 0; i < count; i++)
        pending_read(ready[i].data.ptr);
}

static void pending_begin(struct pending_accept *pending, struct tcp_ni *ni)
{
    pending->accepted.is_unprivileged =
        tcp_ni_is_privileged(ni) && pending->source_port > TCP_PRIVILEGED_PORT_MAX;
    if (!pending_link(pending, ni))
        return;
    if (pending->accepted.is_unprivileged && !ni->options.accept_unprivileged)
        pending_reject(pending, "its port is not privileged; let the peer bind low ports, or set "
                                "'accept: all'");
    else
        pending_read(pending);
}

static int accept_one(struct tcp_ni *ni)
{
    if (ni->lnet.node->lacks_descriptors)
        return -EMFILE;

    struct pending_accept *pending = calloc(1, sizeof *pending);
    if (!pending)
        return -ENOMEM;

    int descriptor = tcp_socket_accept(ni->acceptor.listener.fd, nid_net(&ni->lnet.nid),
                                       &pending->source, &pending->source_port);
    if (descriptor < 0) {
        free(pending);
        return descriptor;
    }
    pending->accepted.descriptor = descriptor;
    pending_begin(pending, ni);
    return 0;
}

/* The connection stays in the backlog, so the listener would be readable for ever. */
static void pause_listener(struct tcp_ni *ni, int status)
{
    struct tcp_acceptor *acceptor = &ni->acceptor;

    log_limited(&acceptor->log_limit, acceptor->worker->now,
                "%s: cannot accept connections for now: %s%s", nid_text(&ni->lnet.nid).text,
                strerror(-status), status == -EMFILE ? "; raise the limit on open files" : "");
    ev_io_stop(acceptor->worker->loop, &acceptor->listener);
    acceptor->resume_at = acceptor->worker->now + PAUSE;
    worker_timer_before(acceptor->worker, &acceptor->timer, acceptor->resume_at);
}

static void listener_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct tcp_ni *ni = CONTAINER_OF(watcher, struct tcp_ni, acceptor.listener);
    int status = 0;

    (void)loop, (void)events;
    for (int i = 0; i < ACCEPT_BATCH && status == 0; i++)
        status = accept_one(ni);
    if (status != 0 && status != -EAGAIN && status != -ECONNABORTED)
        pause_listener(ni, status);
}

static void check_deadlines(struct timer *timer)
{
    struct tcp_acceptor *acceptor = CONTAINER_OF(timer, struct tcp_acceptor, timer);
    struct worker *worker = acceptor->worker;
    struct pending_accept *pending;
    struct pending_accept *next;

    if (acceptor->resume_at <= worker->now)
        ev_io_start(worker->loop, &acceptor->listener);
    else
        worker_timer_before(worker, timer, acceptor->resume_at);
    cds_list_for_each_entry_safe(pending, next, &acceptor->pending_list, node) {
        if (pending->deadline > worker->now) {
            worker_timer_before(worker, timer, pending->deadline);
            return;
        }
        pending_reject(pending, "it sent no hello within 5 s");
    }
}

static const char *listen_remedy(int status)
{
    switch (status) {
    case -EADDRINUSE:
        return "; kernel LNet or another daemon has the port: stop that, or use another address, "
               "network namespace or 'accept_port'";
    case -EACCES:
        return "; run as root or with CAP_NET_BIND_SERVICE, or set 'accept_port' above 1023 on "
               "every node";
    case -EADDRNOTAVAIL:
        return "; the host does not have that address";
    default:
        return "";
    }
}

/* NIs on one address share a listening socket. Each connection request names the one it is for. */
static int open_listener(const struct tcp_ni *ni)
{
    const struct tcp_ni *sibling = find_sibling(ni, NULL);

    if (!sibling || nid_equal(&sibling->lnet.nid, &ni->lnet.nid))
        return tcp_socket_listen(&ni->lnet.nid, ni->options.port);
    int descriptor = fcntl(sibling->acceptor.listener.fd, F_DUPFD_CLOEXEC, 0);

    return descriptor < 0 ? -errno : descriptor;
}

int tcp_acceptor_open(struct tcp_ni *ni, struct error *error)
{
    struct tcp_acceptor *acceptor = &ni->acceptor;
    int descriptor = open_listener(ni);

    if (descriptor == -EAGAIN) /* awaited like an interface that is not there yet */
        return FAIL(error, -ENODEV,
                    "%s cannot listen on port %u yet: connections that kernel LNet or a program "
                    "has closed still hold it; Linux ends them within a few minutes",
                    nid_text(&ni->lnet.nid).text, ni->options.port);
    if (descriptor < 0)
        return FAIL(error, descriptor, "%s cannot listen on port %u: %s%s",
                    nid_text(&ni->lnet.nid).text, ni->options.port, strerror(-descriptor),
                    listen_remedy(descriptor));

    int epoll = epoll_create1(EPOLL_CLOEXEC);
    if (epoll < 0) {
        close(descriptor);
        return FAIL(error, -EMFILE, "cannot create an epoll set; raise the limit on open files");
    }
    acceptor->worker = &ni->lnet.node->control->loop;
    acceptor->timer.run = check_deadlines;
    CDS_INIT_LIST_HEAD(&acceptor->pending_list);
    ev_io_init(&acceptor->listener, listener_readable, descriptor, EV_READ);
    ev_io_start(acceptor->worker->loop, &acceptor->listener);
    ev_io_init(&acceptor->readable, pending_readable, epoll, EV_READ);
    ev_io_start(acceptor->worker->loop, &acceptor->readable);
    return 0;
}

void tcp_acceptor_close(struct tcp_acceptor *acceptor)
{
    struct pending_accept *pending;
    struct pending_accept *next;

    if (!acceptor->worker)
        return;
    cds_list_for_each_entry_safe(pending, next, &acceptor->pending_list, node)
        pending_close(pending);
    worker_timer_cancel(&acceptor->timer);
    ev_io_stop(acceptor->worker->loop, &acceptor->listener);
    ev_io_stop(acceptor->worker->loop, &acceptor->readable);
    close(acceptor->listener.fd);
    close(acceptor->readable.fd);
    acceptor->worker = NULL;
}
