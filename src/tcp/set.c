/* A link's set of connections: how one joins it, which carries a frame, and how they all end. */
#include "tcp/connection.h"
#include "tcp/handshake.h"

#include <errno.h>

/* So that a peer which accepts and hangs up is not dialled in a tight loop. */
#define REDIAL_INTERVAL (10 * MILLISECOND)

/* A peer reads anything on any connection, but BULK_IN is best kept clear for acknowledgements. */
static unsigned misfit(const struct tcp_connection *connection, uint32_t type)
{
    if (connection->type == type)
        return 0;
    return connection->type == SOCKLND_BULK_IN ? 2 : 1;
}

struct tcp_connection *tcp_link_pick(struct tcp_link *link, uint32_t type)
{
    struct tcp_connection *best = NULL;
    struct tcp_connection *connection;

    cds_list_for_each_entry(connection, &link->connections, node) {
        if (connection->state != TCP_ACTIVE)
            continue;
        if (!best || misfit(connection, type) < misfit(best, type) ||
            (misfit(connection, type) == misfit(best, type) &&
             connection->queued_bytes < best->queued_bytes))
            best = connection;
    }
    if (best && link->set_by_type[type] > 1) { /* equals take turns */
        cds_list_del(&best->node);
        cds_list_add_tail(&best->node, &link->connections);
    }
    return best;
}

static void forget_set(struct tcp_link *link)
{
    link->version = tcp_ni_default_version(tcp_link_ni(link));
    link->completes_set = false;
    link->used_at = tcp_link_now(link);
    tcp_dial_withdraw(link);
    tcp_link_flush_soon(link);
}

static void reset_set(struct tcp_link *link, int status)
{
    struct tcp_connection *connection;
    struct tcp_connection *next;

    cds_list_for_each_entry_safe(connection, next, &link->connections, node) {
        if (connection->state == TCP_ACTIVE)
            tcp_connection_close(connection, status, true);
    }
    forget_set(link);
}

void tcp_link_lose(struct tcp_connection *connection)
{
    struct tcp_link *link = connection->link;
    struct tcp_connection *member;

    if (connection->state == TCP_APART)
        tcp_connection_drain(connection);
    if (connection->state != TCP_ACTIVE)
        return;
    if (connection->dialled)
        link->next_dial_at = connection->created_at + REDIAL_INTERVAL;
    cds_list_for_each_entry(member, &link->connections, node) {
        if (member->state == TCP_ACTIVE)
            tcp_connection_drain(member);
    }
    forget_set(link);
}

void tcp_link_fail(struct tcp_connection *connection, int status)
{
    struct tcp_link *link = connection->link;

    if (connection->state != TCP_ACTIVE) {
        tcp_connection_close(connection, status, true);
        return;
    }
    lnet_link_suffer(&link->base);
    reset_set(link, status);
    tcp_messages_fail(&link->waiting, status);
}

void tcp_link_reconcile(struct tcp_link *link, const struct socklnd_hello *hello)
{
    struct tcp_connection *connection;

    cds_list_for_each_entry(connection, &link->connections, node) {
        if (connection->state == TCP_ACTIVE && tcp_socket_has_hung_up(connection->descriptor))
            tcp_link_lose(connection);
    }
    if (link->set_size != 0 &&
        (hello->incarnation != link->incarnation || hello->version != link->version))
        reset_set(link, -ECONNRESET);
}

/*
 * A set has one CONTROL, so a second means that the peer has begun anew. We may not close the old
 * connections, but they must not take the new ones with them when they end.
 */
static void replace_set(struct tcp_link *link)
{
    struct tcp_connection *connection;

    cds_list_for_each_entry(connection, &link->connections, node) {
        if (connection->state == TCP_ACTIVE)
            tcp_connection_set_apart(connection);
    }
}

void tcp_link_join(struct tcp_link *link, struct tcp_connection *connection,
                   const struct socklnd_hello *hello)
{
    bool restarted = link->has_met && hello->incarnation != link->incarnation;

    if (connection->type == SOCKLND_CONTROL && link->set_by_type[SOCKLND_CONTROL] != 0)
        replace_set(link);
    if (connection->type == SOCKLND_CONTROL || link->set_size == 0)
        link->completes_set = connection->dialled;
    link->has_met = true;
    link->used_at = tcp_link_now(link);
    link->incarnation = hello->incarnation;
    link->version = hello->version;
    link->refusals = 0;
    link->failures = 0;
    link->next_dial_at = 0;
    tcp_connection_establish(connection, TCP_ACTIVE, hello);
    tcp_link_flush_soon(link);
    lnet_link_established(&link->base, restarted);
}

void tcp_link_shut(struct tcp_link *link, int status, bool reset)
{
    struct tcp_connection *connection;
    struct tcp_connection *next;

    if (link->dial)
        tcp_connection_close(link->dial, status, reset);
    cds_list_for_each_entry_safe(connection, next, &link->connections, node)
        tcp_connection_close(connection, status, reset);
    forget_set(link);
    tcp_messages_fail(&link->waiting, status);
}
