#include "server/server.h"

#include "base/clock.h"
#include "server/closer.h"
#include "server/internal.h"
#include "server/listener.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define ACCEPT_PAUSE (100 * MILLISECOND)
#define CLIENT_DESCRIPTORS 4 /* its socket, and what it passes while it sets up */
#define REFILL_DELAY SECOND  /* time for that set-up */
#define RESTART_GRACE SECOND
#define REJECTED_MAX 256U /* that are not closed yet */

#define PORTAL_RANGE(first, last) ((UINT64_MAX >> (63 - (last))) & (UINT64_MAX << (first)))

/* The portals of the file system and of selftest, and the one reserved for Cray's DVS. */
#define LUSTRE_PORTALS (PORTAL_RANGE(1, 33) | PORTAL_RANGE(50, 52) | PORTAL_RANGE(63, 63))

_Static_assert(POLICY_PORTALS == LNET_PORTALS, "the configuration cannot include LNet's header");

struct server_limits server_limits = {.clients = 4096, .in_flight = 16384, .event_backlog = 65536};

static struct lnet_worker *least_loaded_worker(const struct server *server)
{
    unsigned best = 0;

    for (unsigned i = 1; i < server->node->settings.workers; i++) {
        if (server->load[i] < server->load[best])
            best = i;
    }
    return &server->node->workers[best];
}

static void reject(struct server *server, int socket, int status, const char *cause)
{
    struct lnet_worker *control = server->node->control;
    struct efalnet_wire_notice notice = {.type = EFALNET_NOTICE_GOODBYE, .status = status};
    struct iovec parts[] = {{&notice, sizeof notice}, {(char *)cause, strlen(cause)}};

    log_limited(&control->log_limit, control->loop.now, "rejected a client: %s", cause);
    sendmsg(socket, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2},
            MSG_DONTWAIT | MSG_NOSIGNAL);
    if (connection_shut(socket))
        close(socket);
    else
        closer_take_connection(server->closer, socket);
}

/* A PUT to portal 0 is a push, which tells a peer what NIDs this node has, so it is never open. */
static void apply_policy(const struct server_policy *policy, struct session *session)
{
    bool is_administrator = identity_is_administrator(&session->identity, policy);
    bool uses_lustre = identity_is_in(&session->identity, &policy->lustre_group);
    uint64_t closed = UINT64_C(1) << PING_PORTAL | (uses_lustre ? 0 : LUSTRE_PORTALS);

    atomic_store_explicit(&session->is_administrator, is_administrator, memory_order_relaxed);
    atomic_store_explicit(&session->closed_portals, is_administrator ? 0 : closed,
                          memory_order_relaxed);
    atomic_store_explicit(&session->others_portals,
                          identity_others_portals(&session->identity, policy),
                          memory_order_relaxed);
}

void server_set_policy(struct server *server, const struct server_policy *policy)
{
    struct session *session;
    struct user *user;

    server->policy = *policy;
    cds_list_for_each_entry(user, &server->users, node)
        user_set_limits(user, &policy->limits);
    cds_list_for_each_entry(session, &server->sessions, node)
        apply_policy(policy, session);
}

static int add_session(struct server *server, int socket, const struct identity *identity,
                       struct error *error)
{
    const struct server_policy *policy = &server->policy;
    struct lnet_worker *home = least_loaded_worker(server);
    struct user *user = user_find(&server->users, identity->uid, &policy->limits);

    if (user && !identity_is_administrator(identity, policy) &&
        user_check_connection(user, &policy->limits, error))
        return -EDQUOT;
    struct session *session = user && server->session_count < server_limits.clients
                                  ? session_create(server, home, socket, identity, user)
                                  : NULL;
    if (!session)
        return FAIL(error, -EUSERS, "the daemon has no room for another client");
    cds_list_add_tail(&session->node, &server->sessions);
    server->session_count++;
    server->load[home->index]++;
    user->connections++;
    apply_policy(policy, session);
    session_start(session);
    return 0;
}

/* Makes room for one client. If the process is short of descriptors, the reserve gives that room.
 */
static void free_descriptors(struct server *server)
{
    struct lnet_node *node = server->node;

    node->lacks_descriptors = !reserve_fill(&server->reserve, server->listener.fd);
    reserve_release(&server->reserve, CLIENT_DESCRIPTORS);
    worker_timer_cancel(&server->refill);
    if (!node->lacks_descriptors)
        return;
    log_limited(&node->control->log_limit, node->control->loop.now,
                "no descriptor is left, so only administrators can connect; raise the limit on "
                "open files (LimitNOFILE)");
    worker_timer_ensure(&node->control->loop, &server->refill, REFILL_DELAY);
}

static void refill_reserve(struct timer *timer)
{
    struct server *server = CONTAINER_OF(timer, struct server, refill);

    if (reserve_fill(&server->reserve, server->listener.fd))
        free_descriptors(server);
    else
        worker_timer_ensure(&server->node->control->loop, timer, REFILL_DELAY);
}

static void admit(struct server *server, int socket)
{
    struct identity identity = {0};
    struct error error;
    int status = identity_read(socket, &identity);

    if (status)
        error_format(&error, "cannot tell who the client is: %s", strerror(-status));
    else if (server->node->lacks_descriptors &&
             !identity_is_administrator(&identity, &server->policy))
        status = FAIL(&error, -EMFILE, "the daemon has no descriptor left; raise its LimitNOFILE");
    else
        status = add_session(server, socket, &identity, &error);
    if (status) {
        identity_free(&identity);
        reject(server, socket, status, error.text);
    }
}

void server_remove_session(struct server *server, struct session *session)
{
    assert(session->region_count == 0 && session->user->connections > 0);
    cds_list_del(&session->node);
    server->session_count--;
    server->load[session->client.home->index]--;
    session->user->connections--;
}

void server_extend(struct server *server, struct control_table commands)
{
    server->extra_commands = commands;
}

static void resume_accepting(struct timer *timer)
{
    struct server *server = CONTAINER_OF(timer, struct server, resume);

    ev_io_start(server->node->control->loop.loop, &server->listener);
}

static void accept_client(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct server *server = CONTAINER_OF(watcher, struct server, listener);
    struct lnet_worker *control = server->node->control;

    free_descriptors(server);
    int socket = accept4(watcher->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    bool failed = socket < 0 && errno != EAGAIN && errno != ECONNABORTED;

    (void)events;
    if (failed)
        log_limited(&control->log_limit, control->loop.now, "cannot accept a client: %m");
    if (socket >= 0)
        admit(server, socket);
    if (failed || closer_pending(server->closer) >= REJECTED_MAX) {
        ev_io_stop(loop, watcher);
        worker_timer_ensure(&control->loop, &server->resume, failed ? ACCEPT_PAUSE : MILLISECOND);
    }
}

static struct server *create(struct lnet_node *node)
{
    struct server *server = aligned_alloc(_Alignof(struct server), sizeof *server);

    if (!server)
        return NULL;
    *server = (struct server){
        .node = node,
        .policy = server_policy_default(),
        .resume.run = resume_accepting,
        .refill.run = refill_reserve,
        .closer = closer_create(),
    };
    if (!server->closer) {
        free(server);
        return NULL;
    }
    CDS_INIT_LIST_HEAD(&server->users);
    CDS_INIT_LIST_HEAD(&server->huge_regions);
    CDS_INIT_LIST_HEAD(&server->sessions);
    CDS_INIT_LIST_HEAD(&server->callers);
    for (size_t i = 0; i < ARRAY_LENGTH(server->trim_lists); i++)
        CDS_INIT_LIST_HEAD(&server->trim_lists[i].sessions);
    return server;
}

int server_open(struct lnet_node *node, const char *path, struct server **opened,
                struct error *error)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    if (!*path || strlen(path) >= sizeof address.sun_path)
        return FAIL(error, -EINVAL, "a socket's path has 1 to %zu bytes; give another --socket",
                    sizeof address.sun_path - 1);
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);

    struct server *server = create(node);
    if (!server)
        return FAIL(error, -ENOMEM, "out of memory for the server");
    int listener = listener_inherit(&address, error);
    server->is_activated = listener >= 0;
    if (listener == -ENOENT)
        listener = listener_open(&address, error);
    if (listener < 0) {
        server_close(server);
        return listener;
    }
    server->address = address;
    ev_io_init(&server->listener, accept_client, listener, EV_READ);
    ev_io_start(node->control->loop.loop, &server->listener);
    free_descriptors(server);
    *opened = server;
    return 0;
}

const char *server_path(const struct server *server)
{
    return server->address.sun_path;
}

static void set_all_lazy(struct server *server, bool lazy)
{
    for (uint32_t portal = PING_PORTAL + 1; portal < LNET_PORTALS; portal++) {
        if (portal != EFALNET_REPLY_PORTAL)
            lnet_portal_set_lazy(server->node, portal, lazy);
    }
}

static void end_grace(struct timer *timer)
{
    set_all_lazy(CONTAINER_OF(timer, struct server, grace), false);
}

/* A PUT must not be lost because it comes before a waiting client has attached its entries. */
void server_await_returning_clients(struct server *server)
{
    if (!server->is_activated ||
        poll(&(struct pollfd){.fd = server->listener.fd, .events = POLLIN}, 1, 0) <= 0)
        return;
    set_all_lazy(server, true);
    server->grace.run = end_grace;
    worker_timer_ensure(&server->node->control->loop, &server->grace, RESTART_GRACE);
}

void server_stop(struct server *server)
{
    struct session *session;

    if (server->listener.fd < 0)
        return;
    ev_io_stop(server->node->control->loop.loop, &server->listener);
    worker_timer_cancel(&server->grace);
    worker_timer_cancel(&server->resume);
    worker_timer_cancel(&server->refill);
    reserve_release(&server->reserve, RESERVE_SIZE);
    if (!server->is_activated)
        unlink(server->address.sun_path);
    closer_take(server->closer, server->listener.fd); /* with the connections that wait in it */
    server->listener.fd = -1;
    server_end_call_delays(server);
    cds_list_for_each_entry(session, &server->sessions, node)
        session_stop(session);
}

size_t server_client_count(const struct server *server)
{
    return server->session_count;
}

void server_close(struct server *server)
{
    struct user *user;
    struct user *next;

    if (!server)
        return;
    worker_flush_cancel(&server->run_step);
    for (size_t i = 0; i < ARRAY_LENGTH(server->trim_lists); i++)
        worker_timer_cancel(&server->trim_lists[i].timer);
    cds_list_for_each_entry_safe(user, next, &server->users, node)
        user_free(user);
    closer_release(server->closer);
    free(server);
}
