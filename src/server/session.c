/* A session's life, and the reading and writing of its socket. */
#include "server/session.h"

#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#define SLOTS_SIZE (EFALNET_SLOTS * sizeof(struct slot))
#define PACKETS_PER_TURN 16
#define HANGUP_CHECK_INTERVAL SECOND

static void free_session(struct rcu_callback *callback)
{
    free(CONTAINER_OF(callback, struct session, grace));
}

static void release(struct task *task)
{
    struct session *session = CONTAINER_OF(task, struct session, release);

    rcu_after_grace(&session->grace, free_session);
}

/* On the control thread. A dismissal may be in the worker's mail, so the session follows it there.
 */
static void take_farewell(struct task *task)
{
    struct session *session = CONTAINER_OF(task, struct session, farewell);

    for (size_t i = 0; i < EFALNET_REGIONS; i++) {
        if (session->regions[i])
            session_unmap_region(session_node(session), session->regions[i]);
    }
    if (session->rings)
        session_unmap_rings(session->rings);
    munmap(session->slots, SLOTS_SIZE);
    free(session->backlog.events);
    free(session->request.text);
    server_forget(session->server, session);
    worker_post(session_worker(session), &session->release, release);
}

/* The client may take the goodbye to mean that its buffers are its own again, so it comes last. */
static void say_goodbye(struct session *session)
{
    const struct efalnet_wire_notice notice = {.type = EFALNET_NOTICE_GOODBYE,
                                               .status = session->goodbye_status};
    struct worker *worker = session_worker(session);

    session->lingering = false;
    session_send(session, &notice, sizeof notice, session->goodbye, strlen(session->goodbye));
    ev_io_stop(worker->loop, &session->readable);
    ev_io_stop(worker->loop, &session->writable);
    close(session->socket);
    worker_timer_cancel(&session->hangup_check);
    worker_poll_stop(&session->poller);
    worker_flush_cancel(&session->flush);
    worker_post(&session_node(session)->control->loop, &session->farewell, take_farewell);
}

void session_end(struct session *session, int status, const char *format, ...)
{
    struct lnet_worker *home = session->client.home;
    va_list arguments;

    if (session->lingering) {
        session->lingering = false;
        session_touch(session);
    }
    if (session->ending)
        return;
    session->ending = true;
    session->lingering = status == -ESHUTDOWN;
    session->goodbye_status = status;
    va_start(arguments, format);
    vsnprintf(session->goodbye, sizeof session->goodbye, format, arguments);
    va_end(arguments);
    if (status != -EPIPE && status != -ESHUTDOWN)
        log_limited(&home->log_limit, home->loop.now, "ended client %d: %s", (int)session->pid,
                    session->goodbye);
    session_touch(session); /* the rest waits, since LNet may be in the middle of an event */
}

static void hang_up(struct session *session)
{
    session_end(session, -EPIPE, "the client has closed its end");
}

int session_send(struct session *session, const void *head, size_t head_length, const void *rest,
                 size_t rest_length)
{
    struct iovec parts[] = {{(void *)head, head_length}, {(void *)rest, rest_length}};
    const struct msghdr packet = {.msg_iov = parts, .msg_iovlen = 2};

    if (sendmsg(session->socket, &packet, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0)
        return 0;
    if (errno == EAGAIN)
        return -EAGAIN;
    hang_up(session);
    return -EPIPE;
}

/* A full socket wakes the client as well as this would. */
void session_wake_client(struct session *session)
{
    const struct efalnet_wire_notice wake = {.type = EFALNET_NOTICE_WAKE};

    session_send(session, &wake, sizeof wake, NULL, 0);
}

static void take_commands(struct session *session, const uint8_t *packet, size_t length)
{
    struct efalnet_wire_command command;

    if (session->rings)
        session_end(session, -EPROTO, "a command came on the socket, where rings are in use");
    else if (length % sizeof command)
        session_end(session, -EPROTO, "a packet of %zu bytes is not whole commands of %zu", length,
                    sizeof command);
    for (size_t at = 0; at < length && !session->ending; at += sizeof command) {
        memcpy(&command, packet + at, sizeof command);
        session_run_command(session, &command);
    }
}

static void take_packet(struct session *session, const uint8_t *packet, size_t length,
                        int descriptor)
{
    uint16_t type = 0;

    memcpy(&type, packet, MIN(length, sizeof type));
    if (!session->greeted && type != EFALNET_REQUEST_HELLO) {
        session_end(session, -EPROTO, "the first packet must be HELLO");
    } else if (type >= EFALNET_REQUEST_HELLO && type <= EFALNET_REQUEST_CONTROL) {
        session_take_request(session, packet, length, descriptor);
        return;
    } else if (type >= EFALNET_COMMAND_PUT && type <= EFALNET_COMMAND_SYNC) {
        take_commands(session, packet, length);
    } else if (type != EFALNET_NOTICE_WAKE) {
        session_end(session, -EPROTO, "unknown record type 0x%x", type);
    } else if (session->rings) {
        ring_cancel_sleep(&session->commands);
        worker_poll_start(session_worker(session), &session->poller);
    }
    if (descriptor >= 0)
        close(descriptor);
}

/* Returns the first descriptor that came with the packet, or -1, and closes any other. */
static int take_descriptor(struct msghdr *packet)
{
    struct cmsghdr *control = CMSG_FIRSTHDR(packet);
    int descriptors[2] = {-1, -1}; /* padding leaves room for a second */

    if (control && control->cmsg_level == SOL_SOCKET && control->cmsg_type == SCM_RIGHTS)
        memcpy(descriptors, CMSG_DATA(control),
               MIN(control->cmsg_len - CMSG_LEN(0), sizeof descriptors));
    if (descriptors[1] >= 0)
        close(descriptors[1]);
    return descriptors[0];
}

static bool read_packet(struct session *session)
{
    uint8_t bytes[EFALNET_PACKET_MAX];
    _Alignas(struct cmsghdr) uint8_t control[CMSG_SPACE(sizeof(int))];
    struct iovec part = {bytes, sizeof bytes};
    struct msghdr packet = {
        .msg_iov = &part,
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen = sizeof control,
    };
    ssize_t length = recvmsg(session->socket, &packet, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

    if (length < 0) {
        if (errno != EAGAIN)
            hang_up(session);
        return false;
    }
    int descriptor = take_descriptor(&packet);

    if (length == 0)
        hang_up(session);
    else if (packet.msg_flags & MSG_TRUNC)
        session_end(session, -EMSGSIZE, "a packet is longer than %u bytes", EFALNET_PACKET_MAX);
    if (!session->ending)
        take_packet(session, bytes, (size_t)length, descriptor);
    else if (descriptor >= 0)
        close(descriptor);
    return true;
}

static bool wants_packets(const struct session *session)
{
    if (session->ending)
        return session->lingering; /* only to hear that there is room for more events */
    return !session->request.pending && (session->rings || session_takes_commands(session));
}

static void became_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct session *session = CONTAINER_OF(watcher, struct session, readable);
    int packets = session->rings ? 1 : PACKETS_PER_TURN; /* beside rings, a second is rare */

    (void)loop, (void)events;
    while (packets-- && wants_packets(session) && read_packet(session))
        continue;
    session_touch(session);
}

static void became_writable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct session *session = CONTAINER_OF(watcher, struct session, writable);

    (void)loop, (void)events;
    session->socket_is_full = false;
    session_touch(session);
}

static void check_hangup(struct timer *timer)
{
    struct session *session = CONTAINER_OF(timer, struct session, hangup_check);

    if (poll(&(struct pollfd){.fd = session->socket}, 1, 0) > 0)
        hang_up(session);
    session_touch(session);
}

static void watch(struct session *session, ev_io *watcher, bool wanted)
{
    if (wanted && !ev_is_active(watcher))
        ev_io_start(session_worker(session)->loop, watcher);
    else if (!wanted && ev_is_active(watcher))
        ev_io_stop(session_worker(session)->loop, watcher);
}

static bool may_say_goodbye(const struct session *session)
{
    if (!session->unlinked || session->slots_in_use || session->request.away)
        return false;
    return !session->lingering || session_node(session)->halted ||
           !(session_has_backlog(session) || session->socket_is_full);
}

static void flush_session(struct flush *flush)
{
    struct session *session = CONTAINER_OF(flush, struct session, flush);

    if (session->ending && !session->unlinked)
        session_unlink_all(session);
    session_flush_events(session);
    if (session->request.pending)
        session_flush_result(session);
    if (may_say_goodbye(session)) {
        say_goodbye(session);
        return;
    }
    watch(session, &session->readable, wants_packets(session));
    watch(session, &session->writable, session->socket_is_full);
    if (session->ending ? session->lingering : !wants_packets(session))
        worker_timer_ensure(session_worker(session), &session->hangup_check, HANGUP_CHECK_INTERVAL);
    if (session->held_back && session_takes_commands(session)) {
        session->held_back = false;
        worker_poll_start(session_worker(session), &session->poller);
    }
}

static void start(struct task *task)
{
    session_touch(CONTAINER_OF(task, struct session, start));
}

struct session *session_create(struct server *server, struct lnet_worker *home, int socket)
{
    struct session *session = calloc(1, sizeof *session);
    void *slots = session ? mmap(NULL, SLOTS_SIZE, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)
                          : MAP_FAILED;
    struct ucred credentials = {0};

    if (slots == MAP_FAILED) {
        free(session);
        return NULL;
    }
    getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &(socklen_t){sizeof credentials});
    session->client = (struct lnet_client){.home = home, .deliver = session_deliver};
    session->server = server;
    session->socket = socket;
    session->pid = credentials.pid;
    session->slots = slots;
    session->flush.run = flush_session;
    session->hangup_check.run = check_hangup;
    ev_io_init(&session->readable, became_readable, socket, EV_READ);
    ev_io_init(&session->writable, became_writable, socket, EV_WRITE);
    worker_post(&home->loop, &session->start, start);
    return session;
}

static void take_dismissal(struct task *task)
{
    session_end(CONTAINER_OF(task, struct session, dismissal), -ESHUTDOWN,
                "the daemon is stopping");
}

void session_dismiss(struct session *session)
{
    worker_post(session_worker(session), &session->dismissal, take_dismissal);
}
