/* An LND peer's set of connections: joining it, choosing from it, and closing it. */
#include "lnd/tcp/connection.h"
#include "lnd/tcp/handshake.h"

#include <errno.h>

/* Prevents a tight loop with a peer that accepts and then closes. */
#define RECONNECT_INTERVAL (10 * MILLISECOND)

/* A peer reads anything on any connection, but BULK_IN is best kept clear for acknowledgements. */
static unsigned type_penalty(const struct tcp_connection *connection, uint32_t type)
{
    if (connection->type == type)
        return 0;
    return connection->type == SOCKLND_BULK_IN ? 2 : 1;
}

struct tcp_connection *tcp_peer_pick(struct tcp_peer *peer, uint32_t type)
{
    struct tcp_connection *best = NULL;
    struct tcp_connection *connection;

    cds_list_for_each_entry(connection, &peer->connections, node) {
        if (connection->state != TCP_ACTIVE)
            continue;
        if (!best || type_penalty(connection, type) < type_penalty(best, type) ||
            (type_penalty(connection, type) == type_penalty(best, type) &&
             connection->queued_bytes < best->queued_bytes))
            best = connection;
    }
    if (best && peer->set_by_type[type] > 1) { /* round-robin among equals */
        cds_list_del(&best->node);
        cds_list_add_tail(&best->node, &peer->connections);
    }
    return best;
}

static void forget_set(struct tcp_peer *peer)
{
    assert(peer->set_size == 0);
    peer->version = tcp_ni_default_version(tcp_peer_ni(peer));
    peer->completes_set = false;
    peer->used_at = tcp_peer_now(peer);
    tcp_connect_cancel(peer);
    tcp_peer_flush_soon(peer);
}

static void reset_set(struct tcp_peer *peer, int status)
{
    struct tcp_connection *connection;
    struct tcp_connection *next;

    cds_list_for_each_entry_safe(connection, next, &peer->connections, node) {
        if (connection->state == TCP_ACTIVE)
            tcp_connection_close(connection, status, true);
    }
    forget_set(peer);
}

void tcp_peer_take_close(struct tcp_connection *connection)
{
    struct tcp_peer *peer = connection->peer;
    struct tcp_connection *member;

    if (connection->state == TCP_STANDALONE)
        tcp_connection_drain(connection);
    if (connection->state != TCP_ACTIVE)
        return;
    if (connection->is_initiator)
        peer->reconnect_at = connection->created_at + RECONNECT_INTERVAL;
    cds_list_for_each_entry(member, &peer->connections, node) {
        if (member->state == TCP_ACTIVE)
            tcp_connection_drain(member);
    }
    forget_set(peer);
}

void tcp_peer_fail(struct tcp_connection *connection, int status)
{
    struct tcp_peer *peer = connection->peer;

    if (connection->state != TCP_ACTIVE) {
        tcp_connection_close(connection, status, true);
        return;
    }
    lnd_peer_report_failure(&peer->lnet);
    reset_set(peer, status);
    lnd_unsent_fail(&peer->waiting, status);
}

void tcp_peer_drop_stale_set(struct tcp_peer *peer, const struct socklnd_hello *hello)
{
    struct tcp_connection *connection;

    cds_list_for_each_entry(connection, &peer->connections, node) {
        if (connection->state == TCP_ACTIVE && tcp_socket_has_hung_up(connection->descriptor))
            tcp_peer_take_close(connection);
    }
    if (peer->set_size != 0 &&
        (hello->incarnation != peer->incarnation || hello->version != peer->version))
        reset_set(peer, -ECONNRESET);
}

void tcp_peer_join(struct tcp_peer *peer, struct tcp_connection *connection,
                   const struct socklnd_hello *hello)
{
    struct tcp_connection *old;
    bool restarted = peer->has_incarnation && hello->incarnation != peer->incarnation;

    /* A second CONTROL begins a new set. The old set stays open, but closes on its own. */
    if (connection->type == SOCKLND_CONTROL && peer->set_by_type[SOCKLND_CONTROL] != 0) {
        cds_list_for_each_entry(old, &peer->connections, node) {
            if (old->state == TCP_ACTIVE)
                tcp_connection_leave_set(old);
        }
    }
    if (connection->type == SOCKLND_CONTROL || peer->set_size == 0)
        peer->completes_set = connection->is_initiator;
    peer->probing = false;
    peer->has_incarnation = true;
    peer->used_at = tcp_peer_now(peer);
    peer->incarnation = hello->incarnation;
    peer->version = hello->version;
    peer->refusals = 0;
    peer->failures = 0;
    peer->reconnect_at = 0;
    tcp_connection_establish(connection, TCP_ACTIVE, hello);
    tcp_peer_flush_soon(peer);
    lnd_peer_established(&peer->lnet, restarted);
}

void tcp_peer_close_all(struct tcp_peer *peer, int status, bool reset)
{
    struct tcp_connection *connection;
    struct tcp_connection *next;

    peer->probing = false;
    if (peer->connecting)
        tcp_connection_close(peer->connecting, status, reset);
    cds_list_for_each_entry_safe(connection, next, &peer->connections, node)
        tcp_connection_close(connection, status, reset);
    forget_set(peer);
    lnd_unsent_fail(&peer->waiting, status);
}
