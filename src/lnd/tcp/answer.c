/* Takes or refuses a call whose hello has been read, and settles calls that cross. */
#include "lnd/tcp/connection.h"
#include "lnd/tcp/handshake.h"

#include <errno.h>
#include <sys/resource.h>

static int greet(struct tcp_ni *ni, const struct tcp_call *call, uint32_t type)
{
    uint8_t bytes[SOCKLND_HELLO_MAX];
    size_t size = tcp_ni_hello(ni, &call->hello.sender, call->hello.version, type, bytes);

    return tcp_socket_greet(call->descriptor, bytes, size);
}

/* Of two calls that cross, the higher NID's stands. */
static bool loses_race(struct tcp_peer *peer, const struct socklnd_hello *hello)
{
    if (peer->dial && peer->dial->state == TCP_CONNECTING)
        tcp_dial_advance(peer);
    tcp_dial_withdraw(peer);
    if (memcmp(&hello->sender, &peer->base.queue->ni->nid, sizeof hello->sender) > 0)
        return false;
    if (peer->dial)
        return true;

    /*
     * Ours may have won before this one was read. Or the caller has lost the set without our
     * knowing: then the probe draws a reset, and its next call is taken.
     */
    struct tcp_connection *control = tcp_peer_pick(peer, SOCKLND_CONTROL);
    if (hello->type != SOCKLND_CONTROL || !control || control->type != SOCKLND_CONTROL ||
        !control->dialled)
        return false;
    tcp_peer_probe(&peer->base);
    return true;
}

/* A descriptor is the lowest that was free, so its number says how many are open. */
static bool crowds_out_others(int descriptor)
{
    struct rlimit files;

    return getrlimit(RLIMIT_NOFILE, &files) == 0 && (rlim_t)descriptor >= files.rlim_cur / 4 * 3;
}

static bool admits(struct tcp_peer *peer, const struct tcp_call *call)
{
    if (crowds_out_others(call->descriptor)) {
        tcp_peer_complain(peer, "refused a call, since callers may have only three quarters of the "
                                "open files; raise that limit");
        return false;
    }
    if (!call->is_guest) {
        tcp_peer_reconcile(peer, &call->hello);
        if (loses_race(peer, &call->hello))
            return false;
    }
    if (peer->connection_count < TCP_CONNECTIONS_PER_PEER_MAX)
        return true;
    tcp_peer_complain(peer, "refused a call, since the peer has %u connections already",
                      peer->connection_count);
    return false;
}

static void accept_call(struct tcp_peer *peer, const struct tcp_call *call)
{
    const struct socklnd_hello *hello = &call->hello;
    struct tcp_connection *connection;
    int code = tcp_connection_create(peer, call->descriptor, socklnd_type_mirror(hello->type),
                                     hello->version, &connection);

    if (code) {
        tcp_peer_complain(peer, "cannot take a call: %s", strerror(-code));
    } else if (greet(tcp_peer_ni(peer), call, connection->type) != 0) {
        tcp_connection_close(connection, -ECONNRESET, true);
    } else if (call->is_guest) {
        connection->guest_pid = hello->pid;
        peer->used_at = tcp_peer_now(peer);
        tcp_connection_establish(connection, TCP_APART, hello);
    } else {
        tcp_peer_join(peer, connection, hello);
    }
}

void tcp_answer(struct tcp_queue *queue, const struct tcp_call *call)
{
    /* A caller that has left must not join a set, which it would take down with it. */
    if (queue->stopped || tcp_socket_has_hung_up(call->descriptor)) {
        tcp_socket_close(call->descriptor);
        return;
    }

    struct lnd_peer *peer = lnd_peer_admit(&queue->base, &call->hello.sender);
    if (peer && admits(tcp_peer_of(peer), call)) {
        accept_call(tcp_peer_of(peer), call);
        return;
    }
    greet(tcp_ni_of(queue->base.ni), call, SOCKLND_NONE);
    tcp_socket_close(call->descriptor);
}
