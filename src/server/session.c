/* A session's creation, its socket watchers, and its teardown. */
#include "server/session.h"

#include "base/cache.h"
#include "server/closer.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define SLOTS_SIZE (EFALNET_SLOTS * sizeof(struct slot))
#define CLOSING_MAX 64U /* descriptors of one user */
#define PACKET_BATCH 16
#define HANGUP_CHECK_INTERVAL SECOND
#define BULK_WAIT (30 * SECOND)

bool session_close_descriptor(struct session *session, int descriptor)
{
    if (fcntl(descriptor, F_GET_SEALS) >= 0) {
        close(descriptor); /* closing a memfd does not block */
        return true;
    }
    closer_take(session->user->closer, descriptor);
    return closer_pending(session->user->closer) <= CLOSING_MAX;
}

static void free_session(struct rcu_callback *callback)
{
    free(CONTAINER_OF(callback, struct session, grace));
}

static void release(struct task *task)
{
    struct session *session = CONTAINER_OF(task, struct session, release);

    rcu_after_grace(&session->grace, free_session);
}

/* On the control thread. The last task is queued behind any that session_stop() has posted. */
static void release_memory(struct session *session)
{
    for (size_t i = 0; i < EFALNET_REGIONS; i++) {
        struct session_region *region = session->regions[i];

        if (region) {
            session->regions[i] = NULL;
            session_unmap_region(region, release_memory);
            return;
        }
    }
    if (session->rings)
        munmap(session->rings, rings_size(session->has_overflow));
    munmap(session->slots, SLOTS_SIZE);
    backlog_free(&session->backlog);
    session_drop_result(session);
    identity_free(&session->identity);
    server_remove_session(session->server, session);
    worker_post(session_worker(session), &session->release, release);
}

static void tear_down(struct task *task)
{
    struct session *session = CONTAINER_OF(task, struct session, teardown);

    assert(session->unlinked && !session_has_slots(session) && !session->waiting_count);
    session_drop_region_refs(session);
    if (session->socket >= 0)
        closer_take_connection(session->user->closer, session->socket);
    if (session->rejected_descriptor >= 0)
        session_close_descriptor(session, session->rejected_descriptor);
    release_memory(session);
}

/* libev drops a stopped descriptor at its next poll. No other thread may close it before. */
static void schedule_teardown(struct timer *timer)
{
    struct session *session = CONTAINER_OF(timer, struct session, teardown_timer);
    struct worker *worker = session_worker(session);
    struct lnet_node *node = session_node(session);

    if (session->socket >= 0 && !node->halted &&
        worker->descriptors_checked_at <= session->goodbye_at)
        worker_timer_ensure(worker, timer, MILLISECOND);
    else
        worker_post(&node->control->loop, &session->teardown, tear_down);
}

/* GOODBYE tells the client that its buffers are no longer in use, so it comes last. */
static void say_goodbye(struct session *session)
{
    const struct efalnet_wire_notice notice = {.type = EFALNET_NOTICE_GOODBYE,
                                               .status = session->goodbye_status};
    struct worker *worker = session_worker(session);

    session->lingering = false;
    session_trim(session);
    session_send(session, &notice, sizeof notice, session->goodbye, strlen(session->goodbye));
    ev_io_stop(worker->loop, &session->readable);
    ev_io_stop(worker->loop, &session->writable);
    if (connection_shut(session->socket)) {
        close(session->socket);
        session->socket = -1;
    }
    worker_timer_cancel(&session->hangup_check);
    worker_poll_stop(&session->poller);
    worker_poll_stop(&session->waiting_poller);
    worker_flush_cancel(&session->flush);
    worker_flush_cancel(&session->publish);
    session->goodbye_at = worker->now;
    session->teardown_timer.run = schedule_teardown;
    schedule_teardown(&session->teardown_timer);
}

COLD void session_end(struct session *session, int status, const char *format, ...)
{
    struct lnet_worker *home = session->client.home;
    va_list arguments;

    assert(worker_is_current(&home->loop));
    if (session->lingering) {
        session->lingering = false;
        session_flush_soon(session);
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
        log_limited(&home->log_limit, home->loop.now, "ended client %d of user %u: %s",
                    (int)session->identity.pid, session->identity.uid, session->goodbye);
    session_flush_soon(session); /* the rest waits, since LNet may be in the middle of an event */
}

static bool is_fully_closed(const struct session *session)
{
    return poll(&(struct pollfd){.fd = session->socket}, 1, 0) > 0;
}

/*
 * A Lustre server keeps writers waiting until its bulk is acknowledged, for up to 100 s, and not
 * every LND can refuse a PUT. So the session of a reader that has died lasts until its bulk has
 * come.
 */
static bool awaits_bulk(struct session *session)
{
    nanos now = session_worker(session)->now;

    if (session->ending || !session->bulk_entries)
        return false;
    if (!session->bulk_deadline && is_fully_closed(session)) {
        session->bulk_deadline = now + BULK_WAIT;
        session_unlink_all_but_bulk(session);
    }
    return now < session->bulk_deadline;
}

void session_hang_up(struct session *session)
{
    if (!awaits_bulk(session))
        session_end(session, -EPIPE, "the client has closed its end");
}

static bool wants_packets(const struct session *session)
{
    if (session->ending)
        return session->lingering; /* only to hear that there is room for more events */
    return !session->request.pending && !session->bulk_deadline &&
           (session->rings || session_takes_commands(session));
}

static void became_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct session *session = CONTAINER_OF(watcher, struct session, readable);
    int packets = session->rings ? 1 : PACKET_BATCH; /* with rings, a second is rare */

    (void)loop, (void)events;
    while (packets-- && wants_packets(session) && session_read_packet(session))
        continue;
    session_flush_soon(session);
}

static void became_writable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct session *session = CONTAINER_OF(watcher, struct session, writable);

    (void)loop, (void)events;
    session->socket_is_full = false;
    session_flush_soon(session);
}

static void check_hangup(struct timer *timer)
{
    struct session *session = CONTAINER_OF(timer, struct session, hangup_check);

    if (is_fully_closed(session))
        session_hang_up(session);
    session_flush_soon(session);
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
    if (!session->unlinked || session_has_slots(session) || session->request.on_control_thread)
        return false;
    return !session->lingering || session_node(session)->halted ||
           (session->backlog.acknowledged == session->backlog.end && !session->socket_is_full);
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
    session_resume_commands(session);
    session_trim_soon(session);
}

/* A final event may free the session's last slot, or make room for a waiting transfer. */
static void publish_events(struct flush *flush)
{
    struct session *session = CONTAINER_OF(flush, struct session, publish);

    if (session->ending || session->waiting_count)
        session_flush_soon(session);
    session_trim_soon(session);
    session_publish_events(session);
}

static void start(struct task *task)
{
    session_flush_soon(CONTAINER_OF(task, struct session, start));
}

struct session *session_create(struct server *server, struct lnet_worker *home, int socket,
                               const struct identity *identity, struct user *user)
{
    struct session *session = cache_lines_alloc(sizeof *session);
    void *slots = session ? mmap(NULL, SLOTS_SIZE, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)
                          : MAP_FAILED;

    if (slots == MAP_FAILED) {
        free(session);
        return NULL;
    }
    session->client =
        (struct lnet_client){.home = home, .deliver = session_deliver, .user = identity->uid};
    session->server = server;
    session->socket = socket;
    session->rejected_descriptor = -1;
    session->identity = *identity;
    session->user = user;
    session->operations.quota = &user->operations;
    session->entries.quota = &user->entries;
    CDS_INIT_LIST_HEAD(&session->waiting);
    CDS_INIT_LIST_HEAD(&session->refs);
    session->slots = slots;
    session->flush.run = flush_session;
    session->publish.run = publish_events;
    session->hangup_check.run = check_hangup;
    ev_io_init(&session->readable, became_readable, socket, EV_READ);
    ev_io_init(&session->writable, became_writable, socket, EV_WRITE);
    return session;
}

void session_start(struct session *session)
{
    worker_post(session_worker(session), &session->start, start);
}

static void stop_on_worker(struct task *task)
{
    session_end(CONTAINER_OF(task, struct session, stop), -ESHUTDOWN, "the daemon is stopping");
}

void session_stop(struct session *session)
{
    worker_post(session_worker(session), &session->stop, stop_on_worker);
}
