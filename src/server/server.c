#include "server/server.h"

#include "server/session.h"

#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define CLIENTS_MAX 4096U
#define ACCEPT_PAUSE (100 * MILLISECOND)

struct server {
    struct lnet_node *node;
    struct sockaddr_un address;
    ev_io listener; /* its descriptor is -1 once stopped */
    struct timer resume;
    struct cds_list_head sessions;
    unsigned session_count;
    struct cds_list_head calls;
    struct flush run_calls;
    struct control_table extra_commands;
    unsigned load[LNET_WORKERS_MAX];
};

static struct lnet_worker *least_loaded_worker(const struct server *server)
{
    unsigned best = 0;

    for (unsigned i = 1; i < server->node->settings.workers; i++) {
        if (server->load[i] < server->load[best])
            best = i;
    }
    return &server->node->workers[best];
}

static void turn_away(int socket, const char *cause)
{
    struct efalnet_wire_notice notice = {.type = EFALNET_NOTICE_GOODBYE, .status = -EUSERS};
    struct iovec parts[] = {{&notice, sizeof notice}, {(char *)cause, strlen(cause)}};

    sendmsg(socket, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2},
            MSG_DONTWAIT | MSG_NOSIGNAL);
    close(socket);
}

static void admit(struct server *server, int socket)
{
    struct lnet_worker *home = least_loaded_worker(server);
    struct session *session =
        server->session_count < CLIENTS_MAX ? session_create(server, home, socket) : NULL;

    if (!session) {
        turn_away(socket, "the daemon has no room for another client");
        return;
    }
    cds_list_add_tail(&session->node, &server->sessions);
    server->session_count++;
    server->load[home->index]++;
}

void server_forget(struct server *server, struct session *session)
{
    cds_list_del(&session->node);
    server->session_count--;
    server->load[session->client.home->index]--;
}

static void run_calls(struct flush *flush)
{
    struct server *server = CONTAINER_OF(flush, struct server, run_calls);
    struct cds_list_head *node;

    while ((node = list_pop(&server->calls))) {
        struct request *request = CONTAINER_OF(node, struct request, queue_node);

        control_run(&request->call, &server->extra_commands, request->text, request->length);
    }
}

void server_queue_call(struct server *server, struct request *request)
{
    cds_list_add_tail(&request->queue_node, &server->calls);
    worker_flush_soon(&server->node->control->loop, &server->run_calls);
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
    int socket = accept4(watcher->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    (void)events;
    if (socket >= 0) {
        admit(server, socket);
    } else if (errno != EAGAIN && errno != ECONNABORTED) {
        log_limited(&control->log_limit, control->loop.now, "cannot accept a client: %m");
        ev_io_stop(loop, watcher);
        worker_timer_ensure(&control->loop, &server->resume, ACCEPT_PAUSE);
    }
}

/* Removes the socket of a daemon that was killed, and nothing else. */
static int clear_path(const struct sockaddr_un *address, struct error *error)
{
    const char *path = address->sun_path;
    struct stat status;

    if (lstat(path, &status) != 0)
        return 0;
    if (!S_ISSOCK(status.st_mode))
        return FAIL(error, -EEXIST, "%s is not a socket; remove it or give another --socket", path);
    int probe = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    bool abandoned = connect(probe, (const struct sockaddr *)address, sizeof *address) != 0 &&
                     errno == ECONNREFUSED;

    close(probe);
    if (!abandoned)
        return FAIL(error, -EADDRINUSE,
                    "another daemon is using %s; stop it or give another --socket", path);
    unlink(path);
    return 0;
}

static int listen_at(const struct sockaddr_un *address, struct error *error)
{
    struct sockaddr_un folder = *address;
    int status = clear_path(address, error);

    if (status)
        return status;
    mkdir(dirname(folder.sun_path), 0755); /* if it matters that this fails, so does the bind */

    int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    /* Nobody can connect before listen(), so the mode is right from the first client on. */
    if (listener >= 0 && bind(listener, (const struct sockaddr *)address, sizeof *address) == 0 &&
        chmod(address->sun_path, 0660) == 0 && listen(listener, SOMAXCONN) == 0)
        return listener;
    status =
        FAIL(error, -errno, "cannot listen at %s: %m; give another --socket", address->sun_path);
    if (listener >= 0)
        close(listener);
    return status;
}

int server_open(struct lnet_node *node, const char *path, struct server **opened,
                struct error *error)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    if (!*path || strlen(path) >= sizeof address.sun_path)
        return FAIL(error, -EINVAL, "a socket's path has 1 to %zu bytes; give another --socket",
                    sizeof address.sun_path - 1);
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);

    struct server *server = calloc(1, sizeof *server);
    if (!server)
        return FAIL(error, -ENOMEM, "out of memory for the server");
    int listener = listen_at(&address, error);
    if (listener < 0) {
        free(server);
        return listener;
    }
    server->node = node;
    server->address = address;
    server->resume.run = resume_accepting;
    server->run_calls.run = run_calls;
    CDS_INIT_LIST_HEAD(&server->sessions);
    CDS_INIT_LIST_HEAD(&server->calls);
    ev_io_init(&server->listener, accept_client, listener, EV_READ);
    ev_io_start(node->control->loop.loop, &server->listener);
    *opened = server;
    return 0;
}

void server_stop(struct server *server)
{
    struct session *session;

    if (server->listener.fd < 0)
        return;
    ev_io_stop(server->node->control->loop.loop, &server->listener);
    worker_timer_cancel(&server->resume);
    unlink(server->address.sun_path);
    close(server->listener.fd);
    server->listener.fd = -1;
    cds_list_for_each_entry(session, &server->sessions, node)
        session_dismiss(session);
}

bool server_has_clients(const struct server *server)
{
    return server->session_count > 0;
}

void server_close(struct server *server)
{
    if (server)
        worker_flush_cancel(&server->run_calls);
    free(server);
}
