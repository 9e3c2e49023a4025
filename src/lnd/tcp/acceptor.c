#include "lnd/tcp/acceptor.h"

#include "lnd/tcp/handshake.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#define GREETING_TIMEOUT (5 * SECOND)
#define CALLERS_MAX 256U
#define CALLERS_PER_TURN 32
#define PAUSE (100 * MILLISECOND)

struct caller {
    struct tcp_ni *ni;
    struct cds_list_head node;
    nanos deadline;
    struct nid source; /* its IP address, on our network */
    uint16_t source_port;
    bool has_request;
    struct tcp_greeting greeting;
    struct tcp_call call;
    struct tcp_queue *queue;
    struct task task;
};

static void caller_leave(struct caller *caller)
{
    struct tcp_acceptor *acceptor = &caller->ni->acceptor;

    epoll_ctl(acceptor->greetings.fd, EPOLL_CTL_DEL, caller->call.descriptor, NULL);
    cds_list_del(&caller->node);
    acceptor->caller_count--;
}

static void caller_close(struct caller *caller)
{
    caller_leave(caller);
    tcp_socket_close(caller->call.descriptor);
    free(caller);
}

static void caller_reject(struct caller *caller, const char *cause)
{
    struct tcp_acceptor *acceptor = &caller->ni->acceptor;

    log_limited(&acceptor->log_limit, acceptor->worker->now,
                "%s: turned away a call from %s, port %u: %s", nid_text(&caller->ni->base.nid).text,
                nid_text(&caller->source).text, caller->source_port, cause);
    caller_close(caller);
}

static void caller_malformed(struct caller *caller, const char *cause)
{
    struct lnet_ni *ni = &caller->ni->base;

    lnet_count_malformed(ni->node->control, ni, &caller->source, cause);
    caller_close(caller);
}

static void caller_arrive(struct task *task)
{
    struct caller *caller = CONTAINER_OF(task, struct caller, task);

    tcp_answer(caller->queue, &caller->call);
    lnet_ni_put(caller->queue->base.ni, caller->queue->base.owner);
    free(caller);
}

/* Tells the caller which version we would speak, in a request or a hello of our own. */
static void caller_correct(struct caller *caller)
{
    struct tcp_ni *ni = caller->ni;
    uint8_t bytes[SOCKLND_HELLO_MAX];
    size_t size = caller->has_request ? tcp_ni_hello(ni, &ni->base.nid, tcp_ni_default_version(ni),
                                                     SOCKLND_NONE, bytes)
                                      : socklnd_request_encode(&(struct nid){0}, bytes);

    tcp_socket_greet(caller->call.descriptor, bytes, size);
    caller_reject(caller, "it speaks another version of socklnd, and was told ours");
}

/* Returns whether the request or the hello is whole. If it never will be, the caller is gone. */
static bool caller_has_read(struct caller *caller, int result)
{
    if (result == -EPROTONOSUPPORT)
        caller_correct(caller);
    else if (result == -EPROTO)
        caller_malformed(caller, "a greeting that is not socklnd's");
    else if (result != 0 && result != -EAGAIN)
        caller_close(caller);
    return result == 0;
}

static bool caller_read_request(struct caller *caller)
{
    struct nid called;
    struct error cause;

    if (!caller_has_read(
            caller, tcp_socket_read_request(caller->call.descriptor, &caller->greeting, &called)))
        return false;
    if (!nid_equal(&called, &caller->ni->base.nid)) {
        error_format(&cause, "it asks for %s; check the NID and its network number at the caller",
                     nid_text(&called).text);
        caller_reject(caller, cause.text);
        return false;
    }
    caller->has_request = true;
    caller->greeting.length = 0;
    return true;
}

static const char *hello_fault(const struct socklnd_hello *hello, const struct nid *local)
{
    if (hello->type >= SOCKLND_TYPES)
        return "a hello with an unknown connection type";
    if (nid_net(&hello->sender) != nid_net(local) ||
        hello->sender.extra_length != local->extra_length)
        return "a hello from a NID that is not on this network";
    return NULL;
}

static void caller_hand_over(struct caller *caller)
{
    struct lnet_ni_queue *queue = lnet_ni_queue_for(&caller->ni->base, &caller->call.hello.sender);

    caller_leave(caller);
    caller->queue = tcp_queue_of(queue);
    lnet_ni_get(queue->ni, queue->ni->node->control);
    worker_post(queue->worker, &caller->task, caller_arrive);
}

static void caller_read(struct caller *caller)
{
    struct socklnd_hello *hello = &caller->call.hello;

    if (!caller->has_request && !caller_read_request(caller))
        return;

    int result = tcp_socket_read_hello(caller->call.descriptor, &caller->greeting, hello);
    if (result == 0 && !tcp_ni_speaks(caller->ni, hello->version))
        result = -EPROTONOSUPPORT;
    if (!caller_has_read(caller, result))
        return;
    if (caller->call.is_guest && !nid_is_any(&hello->sender)) {
        hello->sender = caller->source;
        hello->pid = SOCKLND_USER_PID | caller->source_port;
    }

    const char *fault = hello_fault(hello, &caller->ni->base.nid);
    if (fault)
        caller_malformed(caller, fault);
    else
        caller_hand_over(caller);
}

static void greetings_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct epoll_event ready[CALLERS_PER_TURN];
    int count = epoll_wait(watcher->fd, ready, CALLERS_PER_TURN, 0);

    (void)loop, (void)events;
    for (int i = 0; i < count; i++)
        caller_read(ready[i].data.ptr);
}

static void caller_begin(struct caller *caller)
{
    struct tcp_ni *ni = caller->ni;
    struct tcp_acceptor *acceptor = &ni->acceptor;
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = caller};

    caller->deadline = acceptor->worker->now + GREETING_TIMEOUT;
    caller->call.is_guest =
        tcp_ni_is_privileged(ni) && caller->source_port > TCP_PRIVILEGED_PORT_MAX;
    cds_list_add_tail(&caller->node, &acceptor->callers);
    acceptor->caller_count++;
    if (caller->call.is_guest && !ni->options.accept_unprivileged) {
        caller_reject(caller, "its port is not privileged; let the caller bind low ports, or set "
                              "'accept: all'");
        return;
    }
    if (epoll_ctl(acceptor->greetings.fd, EPOLL_CTL_ADD, caller->call.descriptor, &event) != 0) {
        caller_reject(caller, strerror(errno));
        return;
    }
    worker_timer_before(acceptor->worker, &acceptor->timer, caller->deadline);
    caller_read(caller);
}

static struct caller *oldest_caller(struct tcp_acceptor *acceptor)
{
    return cds_list_first_entry(&acceptor->callers, struct caller, node);
}

static int accept_one(struct tcp_ni *ni)
{
    struct caller *caller = calloc(1, sizeof *caller);

    if (!caller)
        return -ENOMEM;

    int descriptor = tcp_socket_accept(ni->acceptor.listener.fd, nid_net(&ni->base.nid),
                                       &caller->source, &caller->source_port);
    if (descriptor < 0) {
        free(caller);
        return descriptor;
    }
    /* An honest caller greets at once, so silent ones cannot keep it out. */
    if (ni->acceptor.caller_count == CALLERS_MAX)
        caller_reject(oldest_caller(&ni->acceptor), "it is the oldest of too many silent callers");
    caller->ni = ni;
    caller->call.descriptor = descriptor;
    caller_begin(caller);
    return 0;
}

/* The call stays in the backlog, so the listener would be ready for ever. */
static void pause_listener(struct tcp_ni *ni, int code)
{
    struct tcp_acceptor *acceptor = &ni->acceptor;

    log_limited(&acceptor->log_limit, acceptor->worker->now, "%s: cannot take calls for now: %s%s",
                nid_text(&ni->base.nid).text, strerror(-code),
                code == -EMFILE ? "; raise the limit on open files" : "");
    ev_io_stop(acceptor->worker->loop, &acceptor->listener);
    acceptor->resume_at = acceptor->worker->now + PAUSE;
    worker_timer_before(acceptor->worker, &acceptor->timer, acceptor->resume_at);
}

static void listener_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct tcp_ni *ni = CONTAINER_OF(watcher, struct tcp_ni, acceptor.listener);
    int code = 0;

    (void)loop, (void)events;
    for (int i = 0; i < CALLERS_PER_TURN && code == 0; i++)
        code = accept_one(ni);
    if (code != 0 && code != -EAGAIN && code != -ECONNABORTED)
        pause_listener(ni, code);
}

static void check_deadlines(struct timer *timer)
{
    struct tcp_acceptor *acceptor = CONTAINER_OF(timer, struct tcp_acceptor, timer);
    struct worker *worker = acceptor->worker;
    struct caller *caller;
    struct caller *next;

    if (acceptor->resume_at <= worker->now)
        ev_io_start(worker->loop, &acceptor->listener);
    else
        worker_timer_before(worker, timer, acceptor->resume_at);
    cds_list_for_each_entry_safe(caller, next, &acceptor->callers, node) {
        if (caller->deadline > worker->now) {
            worker_timer_before(worker, timer, caller->deadline);
            return;
        }
        caller_reject(caller, "it sent no hello within 5 s");
    }
}

static const char *listen_remedy(int code)
{
    switch (code) {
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

int tcp_acceptor_open(struct tcp_ni *ni, struct error *error)
{
    struct tcp_acceptor *acceptor = &ni->acceptor;
    int descriptor = tcp_socket_listen(&ni->base.nid, ni->options.port);

    if (descriptor < 0)
        return FAIL(error, descriptor, "%s cannot listen on port %u: %s%s",
                    nid_text(&ni->base.nid).text, ni->options.port, strerror(-descriptor),
                    listen_remedy(descriptor));

    int epoll = epoll_create1(EPOLL_CLOEXEC);
    if (epoll < 0) {
        close(descriptor);
        return FAIL(error, -EMFILE, "cannot create an epoll set; raise the limit on open files");
    }
    acceptor->worker = &ni->base.node->control->loop;
    acceptor->timer.run = check_deadlines;
    CDS_INIT_LIST_HEAD(&acceptor->callers);
    ev_io_init(&acceptor->listener, listener_readable, descriptor, EV_READ);
    ev_io_start(acceptor->worker->loop, &acceptor->listener);
    ev_io_init(&acceptor->greetings, greetings_readable, epoll, EV_READ);
    ev_io_start(acceptor->worker->loop, &acceptor->greetings);
    return 0;
}

void tcp_acceptor_close(struct tcp_acceptor *acceptor)
{
    struct caller *caller;
    struct caller *next;

    if (!acceptor->worker)
        return;
    cds_list_for_each_entry_safe(caller, next, &acceptor->callers, node)
        caller_close(caller);
    worker_timer_cancel(&acceptor->timer);
    ev_io_stop(acceptor->worker->loop, &acceptor->listener);
    ev_io_stop(acceptor->worker->loop, &acceptor->greetings);
    close(acceptor->listener.fd);
    close(acceptor->greetings.fd);
    acceptor->worker = NULL;
}
