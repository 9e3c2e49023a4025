/* The passive side: accepts or refuses a hello, and resolves connection races. */
#include "lnd/tcp/connection.h"
#include "lnd/tcp/handshake.h"

#include <errno.h>
#include <sys/resource.h>

static int send_hello(struct tcp_ni *ni, const struct tcp_accepted *accepted, uint32_t type)
{
    uint8_t bytes[SOCKLND_HELLO_MAX];
    size_t size = tcp_ni_hello(ni, &accepted->hello.sender, accepted->hello.version, type, bytes);

    return tcp_socket_send_hello(accepted->descriptor, bytes, size);
}

/* When both ends connect at once, the connection from the higher NID wins. */
static bool loses_race(struct tcp_peer *peer, const struct socklnd_hello *hello)
{
    if (peer->connecting && peer->connecting->state == TCP_CONNECTING)
        tcp_connect_advance(peer);
    tcp_connect_cancel(peer);
    if (memcmp(&hello->sender, &peer->lnet.queue->ni->nid, sizeof hello->sender) > 0)
        return false;
    if (peer->connecting)
        return true;

    /*
     * Our connection may have won before this hello was read. Or the peer has lost the set unknown
     * to us: then the probe draws a reset, and the peer's next attempt is accepted.
     */
    struct tcp_connection *control = tcp_peer_pick(peer, SOCKLND_CONTROL);
    if (hello->type != SOCKLND_CONTROL || !control || control->type != SOCKLND_CONTROL ||
        !control->is_initiator)
        return false;
    tcp_peer_probe(&peer->lnet);
    return true;
}

/* A descriptor is the lowest that was free, so its number says how many are open. */
static bool exceeds_file_share(int descriptor)
{
    struct rlimit files;

    return getrlimit(RLIMIT_NOFILE, &files) == 0 && (rlim_t)descriptor >= files.rlim_cur / 4 * 3;
}

static bool admits(struct tcp_peer *peer, const struct tcp_accepted *accepted)
{
    if (exceeds_file_share(accepted->descriptor)) {
        lnd_peer_warn(&peer->lnet,
                      "refused a connection, since peers may have only three quarters of the "
                      "open files; raise that limit");
        return false;
    }
    if (!accepted->is_unprivileged) {
        tcp_peer_drop_stale_set(peer, &accepted->hello);
        if (loses_race(peer, &accepted->hello))
            return false;
    }
    if (peer->connection_count < tcp_limits.connections_per_peer)
        return true;
    lnd_peer_warn(&peer->lnet, "refused a connection, since the peer has %u connections already",
                  peer->connection_count);
    return false;
}

static void establish(struct tcp_peer *peer, const struct tcp_accepted *accepted)
{
    const struct socklnd_hello *hello = &accepted->hello;
    struct tcp_connection *connection;
    int status = tcp_connection_create(peer, accepted->descriptor, socklnd_type_mirror(hello->type),
                                       hello->version, &connection);

    if (status) {
        lnd_peer_warn(&peer->lnet, "cannot accept a connection: %s", strerror(-status));
    } else if (send_hello(tcp_peer_ni(peer), accepted, connection->type) != 0) {
        tcp_connection_close(connection, -ECONNRESET, true);
    } else if (accepted->is_unprivileged) {
        connection->user_pid = hello->pid;
        peer->used_at = tcp_peer_now(peer);
        tcp_connection_establish(connection, TCP_STANDALONE, hello);
    } else {
        tcp_peer_join(peer, connection, hello);
    }
}

void tcp_passive_connect(struct tcp_queue *queue, const struct tcp_accepted *accepted)
{
    assert(worker_is_current(queue->lnet.worker));
    /* A closed socket must not join a set, since the whole set would close with it. */
    if (queue->stopped || tcp_socket_has_hung_up(accepted->descriptor)) {
        tcp_socket_close(accepted->descriptor);
        return;
    }

    struct lnd_peer *peer = lnd_peer_admit(&queue->lnet, &accepted->hello.sender);
    if (peer && admits(tcp_peer_of(peer), accepted)) {
        establish(tcp_peer_of(peer), accepted);
        return;
    }
    send_hello(tcp_ni_of(queue->lnet.ni), accepted, SOCKLND_NONE);
    tcp_socket_close(accepted->descriptor);
}
