#include "lnd/tcp/peer.h"

#include "lnd/tcp/connection.h"
#include "lnd/tcp/handshake.h"

#include <errno.h>

/* A frame of this size goes on a bulk connection. The kernel's min_bulk. */
#define BULK_FRAME_MIN 1024U

/* How long an LND peer without connections remembers the incarnation. */
#define REMEMBER_TIME (180 * SECOND)

/* How long idle connections stay open. The kernel reconnects when it needs to. */
#define IDLE_MAX (900 * SECOND)

void tcp_peer_watch(struct tcp_peer *peer)
{
    struct tcp_queue *queue = tcp_peer_queue(peer);

    list_join(&peer->watched_node, &queue->watched);
    worker_timer_ensure(queue->lnet.worker, &queue->sweep, LNET_SWEEP_INTERVAL);
}

static bool is_for_user_pid(const struct tcp_peer *peer, const struct lnet_header *header)
{
    return (header->destination_pid & SOCKLND_USER_PID) &&
           header->destination_pid != LNET_PID_ANY && tcp_ni_is_privileged(tcp_peer_ni(peer)) &&
           nid_equal(&header->destination, &peer->lnet.nid);
}

static struct tcp_connection *find_by_pid(struct tcp_peer *peer, uint32_t pid)
{
    struct tcp_connection *connection;

    cds_list_for_each_entry(connection, &peer->connections, node) {
        if (connection->state == TCP_STANDALONE && connection->user_pid == pid)
            return connection;
    }
    return NULL;
}

static void assign(struct tcp_peer *peer, struct lnet_message *message)
{
    const struct lnet_header *header = &message->header;
    bool for_user_pid = is_for_user_pid(peer, header);
    bool is_bulk = socklnd_head_size(peer->version) + header->payload_length >= BULK_FRAME_MIN;
    struct tcp_connection *connection =
        for_user_pid ? find_by_pid(peer, header->destination_pid)
                     : tcp_peer_pick(peer, is_bulk ? SOCKLND_BULK_OUT : SOCKLND_CONTROL);

    if (!connection && for_user_pid) {
        lnet_message_undelivered(message, -EHOSTUNREACH); /* it does not listen */
    } else if (!connection) {
        if (message->phase != LNET_PHASE_QUEUED)
            lnet_message_enter(peer->lnet.queue->owner, message, LNET_PHASE_QUEUED);
        cds_list_add_tail(&message->node, &peer->waiting);
    } else if (connection->version != SOCKLND_V4 &&
               (nid_is_large(&header->destination) || nid_is_large(&header->source))) {
        lnd_peer_warn(&peer->lnet,
                      "a message from %s to %s cannot cross: socklnd V%u has no room for "
                      "a large NID; reach that network over IPv6",
                      nid_text(&header->source).text, nid_text(&header->destination).text,
                      connection->version);
        lnet_message_undelivered(message, -EAFNOSUPPORT);
    } else {
        tcp_send_enqueue(connection, message);
    }
}

static void flush_peer(struct flush *flush)
{
    struct tcp_peer *peer = CONTAINER_OF(flush, struct tcp_peer, flush);
    struct tcp_connection *connection;
    struct cds_list_head messages;
    struct cds_list_head *node;

    list_take_all(&peer->waiting, &messages);
    while ((node = list_pop(&messages)))
        assign(peer, CONTAINER_OF(node, struct lnet_message, node));
    cds_list_for_each_entry(connection, &peer->connections, node) {
        if (tcp_connection_has_output(connection) && !connection->blocked)
            tcp_send_write(connection);
    }
    tcp_connect_if_needed(peer);
    tcp_peer_watch(peer);
}

void tcp_peer_open(struct lnd_peer *lnet)
{
    struct tcp_peer *peer = tcp_peer_of(lnet);

    CDS_INIT_LIST_HEAD(&peer->connections);
    CDS_INIT_LIST_HEAD(&peer->waiting);
    peer->flush.run = flush_peer;
    peer->version = tcp_ni_default_version(tcp_peer_ni(peer));
    peer->used_at = tcp_peer_now(peer);
}

/* It only queues, so LNet may call it from within any of our calls to LNet. */
void tcp_peer_send(struct lnd_peer *lnet, struct lnet_message *message)
{
    struct tcp_peer *peer = tcp_peer_of(lnet);

    if (tcp_peer_queue(peer)->stopped) {
        lnet_message_undelivered(message, -ESHUTDOWN);
        return;
    }
    peer->used_at = tcp_peer_now(peer);
    cds_list_add_tail(&message->node, &peer->waiting);
    tcp_peer_flush_soon(peer);
}

/* A host that has forgotten the connection answers any frame with a reset. */
void tcp_peer_probe(struct lnd_peer *lnet)
{
    struct tcp_peer *peer = tcp_peer_of(lnet);
    struct tcp_connection *connection;

    /* A new connection is refused, or tells the peer's incarnation. */
    if (peer->connection_count == 0 && !tcp_peer_queue(peer)->stopped &&
        lnet_ni_is_up(lnet->queue->ni)) {
        peer->probing = true;
        tcp_peer_flush_soon(peer);
    }
    cds_list_for_each_entry(connection, &peer->connections, node) {
        if (connection->state == TCP_ACTIVE && !tcp_connection_has_output(connection)) {
            tcp_send_noop(connection, 0);
            return;
        }
    }
}

void tcp_peer_interrupt(struct lnd_peer *lnet)
{
    struct tcp_peer *peer = tcp_peer_of(lnet);
    struct tcp_connection *connection;

    if (tcp_peer_queue(peer)->stopped)
        return;
    if (lnet->queue->ni->state != LNET_NI_DRAINING) {
        tcp_peer_close_all(peer, -ENETDOWN, true);
        return;
    }
    /* The NI is being deleted but its link works, so what has begun to leave may finish. */
    cds_list_for_each_entry(connection, &peer->connections, node)
        tcp_send_requeue(connection);
    peer->probing = peer->completes_set = false;
    lnd_unsent_fail(&peer->waiting, -ENETDOWN);
}

/* Drains the connections: received data is still read, and unsent messages use new ones. */
unsigned tcp_peer_disconnect(struct lnd_peer *lnet)
{
    struct tcp_connection *connection;
    unsigned count = 0;

    cds_list_for_each_entry(connection, &tcp_peer_of(lnet)->connections, node)
        count += tcp_connection_is_open(connection);
    cds_list_for_each_entry(connection, &tcp_peer_of(lnet)->connections, node)
        tcp_peer_take_close(connection);
    return count;
}

void tcp_peer_reset_counters(struct lnd_peer *lnet)
{
    struct tcp_connection *connection;

    cds_list_for_each_entry(connection, &tcp_peer_of(lnet)->connections, node)
        connection->counters = (struct lnet_connection_counters){0};
}

void tcp_peer_sweep(struct tcp_peer *peer)
{
    struct tcp_connection *connection;
    struct tcp_connection *next;
    bool has_deadline = false;

    cds_list_for_each_entry_safe(connection, next, &peer->connections, node) {
        uint32_t count = peer->connection_count;

        has_deadline |= tcp_connection_sweep(connection);
        if (peer->connection_count != count) {
            has_deadline = true; /* `next` may have closed too; the rest can wait one sweep */
            break;
        }
    }
    lnd_unsent_expire(&peer->waiting, peer->set_size == 0);
    tcp_connect_sweep(peer);
    if (tcp_connect_if_needed(peer) || has_deadline)
        tcp_peer_watch(peer);
}

bool tcp_peer_housekeep(struct lnd_peer *lnet)
{
    struct tcp_peer *peer = tcp_peer_of(lnet);

    if (tcp_peer_now(peer) - peer->used_at >= IDLE_MAX && lnd_peer_message_refs(lnet) == 0)
        tcp_peer_disconnect(lnet);
    return peer->connection_count != 0 || peer->connecting || !cds_list_empty(&peer->waiting) ||
           tcp_peer_now(peer) - peer->used_at < REMEMBER_TIME;
}

void tcp_peer_leave(struct lnd_peer *lnet)
{
    worker_flush_cancel(&tcp_peer_of(lnet)->flush);
    list_leave(&tcp_peer_of(lnet)->watched_node);
}

void tcp_peer_describe(struct lnd_peer *lnet, lnet_connection_visitor *visit, void *context)
{
    struct tcp_peer *peer = tcp_peer_of(lnet);
    struct tcp_connection *connection;
    struct lnet_connection_info info;
    struct cds_list_head *node;

    cds_list_for_each_entry(connection, &peer->connections, node) {
        if (tcp_connection_is_open(connection)) {
            tcp_connection_describe(connection, &info);
            visit(&info, context);
        }
    }
    if (peer->connecting) {
        tcp_connection_describe(peer->connecting, &info);
        cds_list_for_each(node, &peer->waiting) info.queued++;
        visit(&info, context);
    }
}
