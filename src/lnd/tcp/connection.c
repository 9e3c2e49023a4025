#include "lnd/tcp/connection.h"

#include "base/cache.h"
#include "lnd/tcp/handshake.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#define INPUT_EVENTS (EPOLLIN | EPOLLRDHUP)
#define CLOSE_EVENTS (EPOLLRDHUP | EPOLLHUP | EPOLLERR)

#define DRAIN_TIMEOUT (5 * SECOND)

/* Output that progressed this recently is not worth a system call. */
#define PROGRESS_INTERVAL (LNET_STALL_TIME / 10)

int tcp_connection_create(struct tcp_peer *peer, int descriptor, uint32_t type, uint32_t version,
                          struct tcp_connection **connection)
{
    struct tcp_connection *made = cache_lines_alloc(sizeof *made);
    int status = -ENOMEM;

    if (made) {
        made->peer = peer;
        made->descriptor = descriptor;
        made->type = type;
        made->version = version;
        made->created_at = made->used_at = tcp_peer_now(peer);
        CDS_INIT_LIST_HEAD(&made->queue);
        status = tcp_queue_control(tcp_peer_queue(peer), EPOLL_CTL_ADD, made, INPUT_EVENTS);
    }
    if (status) {
        tcp_socket_abort(descriptor);
        free(made);
        return status;
    }
    *connection = made;
    return 0;
}

static void change_state(struct tcp_connection *connection, enum tcp_state state)
{
    struct tcp_peer *peer = connection->peer;
    int change = (state == TCP_ACTIVE) - (connection->state == TCP_ACTIVE);

    assert(state > connection->state && (change >= 0 || peer->set_by_type[connection->type] > 0));
    peer->set_size += change;
    peer->set_by_type[connection->type] += change;
    connection->state = state;
}

void tcp_connection_establish(struct tcp_connection *connection, enum tcp_state state,
                              const struct socklnd_hello *hello)
{
    struct tcp_peer *peer = connection->peer;
    const struct tcp_ni *ni = tcp_peer_ni(peer);

    assert(connection->state <= TCP_AWAIT_HELLO && connection != peer->connecting);
    connection->incarnation = hello->incarnation;
    tcp_socket_cap_back_off(connection->descriptor, tcp_ni_timeout(ni));
    if (ni->lnet.tunables.lnd[TCP_TOS])
        tcp_socket_set_tos(connection->descriptor, &ni->lnet.nid, ni->lnet.tunables.lnd[TCP_TOS]);
    tcp_stream_init(&connection->stream, hello);
    change_state(connection, state);
    list_join(&connection->node, &peer->connections);
    peer->connection_count++;
    tcp_peer_watch(peer);
}

void tcp_connection_leave_set(struct tcp_connection *connection)
{
    change_state(connection, TCP_STANDALONE);
    tcp_send_requeue(connection);
}

void tcp_connection_drain(struct tcp_connection *connection)
{
    change_state(connection, TCP_DRAINING);
    connection->progress_at = tcp_peer_now(connection->peer);
    shutdown(connection->descriptor, SHUT_WR);
    tcp_connection_await_room(connection, false);
    tcp_send_end(connection, -ECONNRESET);
    tcp_peer_watch(connection->peer);
}

void tcp_connection_close(struct tcp_connection *connection, int status, bool reset)
{
    struct tcp_peer *peer = connection->peer;
    struct tcp_queue *queue = tcp_peer_queue(peer);

    change_state(connection, TCP_CLOSED);
    if (peer->connecting == connection)
        peer->connecting = NULL;
    if (list_is_member(&connection->node))
        peer->connection_count--;
    list_leave(&connection->node);
    list_join(&connection->node, &queue->closed);
    worker_flush_soon(queue->lnet.worker, &queue->reap);

    tcp_queue_control(queue, EPOLL_CTL_DEL, connection, 0);
    if (reset)
        tcp_socket_abort(connection->descriptor);
    else
        tcp_socket_close(connection->descriptor);
    tcp_send_end(connection, status);
    tcp_receive_end(connection, status);
    worker_flush_cancel(&connection->resume); /* last, since those two call into LNet */
}

void tcp_connection_free(struct tcp_connection *connection)
{
    assert(connection->state == TCP_CLOSED && !connection->queued && !connection->incoming);
    free(connection->tx_buffer.bytes);
    free(connection->unparsed);
    free(connection);
}

/* A paused connection is edge-triggered, since its close is reported until all has been read. */
static void update_events(struct tcp_connection *connection)
{
    uint32_t input = connection->paused ? EPOLLRDHUP | EPOLLET : INPUT_EVENTS;

    tcp_queue_control(tcp_peer_queue(connection->peer), EPOLL_CTL_MOD, connection,
                      connection->blocked ? input | EPOLLOUT : input);
}

void tcp_connection_await_room(struct tcp_connection *connection, bool blocked)
{
    if (connection->blocked == blocked)
        return;
    connection->blocked = blocked;
    update_events(connection);
}

void tcp_connection_pause(struct tcp_connection *connection, bool paused)
{
    connection->paused = paused;
    update_events(connection);
}

void tcp_connection_handle(struct tcp_connection *connection, uint32_t events)
{
    struct tcp_peer *peer = connection->peer;

    if (connection->state == TCP_CLOSED)
        return;
    if (connection == peer->connecting) {
        tcp_connect_advance(peer);
        return;
    }
    connection->open_at = tcp_peer_now(peer);
    if (events & CLOSE_EVENTS) {
        tcp_peer_take_close(connection);
    } else if (events & EPOLLOUT) {
        tcp_connection_await_room(connection, false);
        tcp_peer_flush_soon(peer);
    }
    if (events & (EPOLLIN | CLOSE_EVENTS))
        tcp_receive(connection);
}

static nanos timeout_of(const struct tcp_connection *connection)
{
    return tcp_ni_timeout(tcp_peer_ni(connection->peer));
}

static void note_held_back(struct tcp_connection *connection, bool held_back)
{
    if (connection->held_back != held_back)
        tcp_socket_set_user_timeout(connection->descriptor,
                                    held_back ? NEVER : timeout_of(connection));
    connection->held_back = held_back;
}

/* For how long the peer has taken none of our output. */
static nanos output_stall(struct tcp_connection *connection, nanos now)
{
    if (!connection->outstanding || now - connection->progress_at < PROGRESS_INTERVAL)
        return 0;

    struct tcp_progress progress = tcp_socket_progress(connection->descriptor);
    connection->outstanding = progress.outstanding;
    if (progress.acknowledged != connection->acknowledged) {
        connection->acknowledged = progress.acknowledged;
        connection->progress_at = now;
    }
    if (progress.answers)
        connection->answered_at = now;
    if (progress.stalled && progress.answers)
        connection->peer->used_at = now;
    note_held_back(connection, progress.outstanding && (connection->held_back ||
                                                        (progress.stalled && progress.answers)));
    return progress.stalled ? now - connection->progress_at : 0;
}

static bool time_out(struct tcp_connection *connection, const char *cause)
{
    lnd_peer_warn(&connection->peer->lnet, "giving up the connection: %s for %u s", cause,
                  (unsigned)(timeout_of(connection) / SECOND));
    if (connection->state == TCP_ACTIVE)
        lnd_peer_report_loss(&connection->peer->lnet);
    tcp_peer_fail(connection, -ETIMEDOUT);
    return false;
}

static bool sweep_open(struct tcp_connection *connection, nanos now)
{
    bool in_frame = tcp_stream_is_in_frame(&connection->stream);
    nanos stall = output_stall(connection, now);
    nanos timeout = timeout_of(connection);

    /* A reset would lose what the socket holds, so a peer that is only slow keeps it. */
    if (stall >= timeout && now - connection->answered_at >= timeout)
        return time_out(connection, "the peer's host has not answered");
    if (in_frame && now - connection->heard_at >= timeout)
        return time_out(connection, "the peer has been silent in mid-frame");
    if (stall >= LNET_STALL_TIME && connection->state == TCP_ACTIVE)
        lnd_peer_report_failure(&connection->peer->lnet);

    int status = tcp_send_expire(connection);
    if (status)
        tcp_peer_fail(connection, status);
    return in_frame || connection->outstanding || tcp_connection_has_output(connection);
}

bool tcp_connection_sweep(struct tcp_connection *connection)
{
    struct lnet_ni_queue *queue = connection->peer->lnet.queue;
    nanos now = queue->worker->now;

    /* A pause does not count against the peer's timeouts. LNet bounds its length. */
    if (connection->paused) {
        connection->heard_at = now;
        if (connection->state == TCP_DRAINING)
            connection->progress_at = now;
    } else if (connection->incoming) {
        int status = lnet_message_overdue(connection->incoming, queue->owner, true);

        if (status)
            tcp_receive_end(connection, status);
    }
    if (tcp_connection_is_open(connection))
        return sweep_open(connection, now);
    if (now - connection->progress_at >= DRAIN_TIMEOUT)
        tcp_connection_close(connection, -ECONNRESET, true);
    return true;
}

void tcp_connection_describe(const struct tcp_connection *connection,
                             struct lnet_connection_info *info)
{
    *info = (struct lnet_connection_info){
        .role = connection->is_initiator ? "initiator" : "responder",
        .state = tcp_connection_is_open(connection) ? "ACTIVE" : "CONNECTING",
        .type = socklnd_type_name(connection->type),
        .version = connection->version,
        .local_epoch = tcp_peer_ni(connection->peer)->incarnation,
        .peer_epoch = connection->incarnation,
        .created_at = connection->created_at,
        .used_at = connection->used_at,
        .in_flight = connection->written != 0,
        .queued = connection->queued - (connection->written != 0),
        .counters = connection->counters,
    };
}
