/* An LND peer: the connections to one NID, and the messages that wait for them. */
#include "lnd/o2ib/internal.h"

/* How long an LND peer without connections remembers the incarnation. */
#define REMEMBER_TIME (180 * SECOND)

/* An idle connection stays open, since closing could lose a message. Probes find the dead ones. */
#define KEEPALIVE_INTERVAL (100 * SECOND)

void o2ib_peer_open(struct lnd_peer *lnd_peer)
{
    struct o2ib_peer *peer = o2ib_peer_of(lnd_peer);

    CDS_INIT_LIST_HEAD(&peer->connections);
    CDS_INIT_LIST_HEAD(&peer->active);
    CDS_INIT_LIST_HEAD(&peer->waiting);
    peer->flush.run = o2ib_send_flush;
    peer->needed_at = o2ib_now(peer);
}

void o2ib_peer_leave(struct lnd_peer *lnd_peer)
{
    worker_flush_cancel(&o2ib_peer_of(lnd_peer)->flush);
    list_leave(&o2ib_peer_of(lnd_peer)->watched_node);
}

void o2ib_peer_learn_incarnation(struct o2ib_peer *peer, uint64_t incarnation)
{
    struct o2ib_connection *connection;

    peer->has_restarted |= peer->incarnation != 0 && peer->incarnation != incarnation;
    peer->incarnation = incarnation;
    if (incarnation != peer->ceiling_incarnation)
        peer->ceiling = (struct o2ib_parameters){0}; /* it may have other tunables now */
    cds_list_for_each_entry(connection, &peer->connections, node) {
        if (connection->state != O2IB_CONNECTING && connection->remote.incarnation != incarnation)
            o2ib_connection_close(connection, -ECOMM);
    }
}

/* A new connection is rejected, or tells the peer's incarnation. */
void o2ib_peer_probe(struct lnd_peer *lnd_peer)
{
    struct o2ib_peer *peer = o2ib_peer_of(lnd_peer);
    struct o2ib_connection *connection;

    if (cds_list_empty(&peer->active) && lnet_ni_is_up(o2ib_peer_ni(peer))) {
        peer->probing = true;
        o2ib_peer_flush_soon(peer);
    }
    cds_list_for_each_entry(connection, &peer->active, active_node)
        o2ib_send_probe(connection);
}

/* Connections stay open, so that the transfers under way can end. */
void o2ib_peer_interrupt(struct lnd_peer *lnd_peer)
{
    struct o2ib_peer *peer = o2ib_peer_of(lnd_peer);

    peer->probing = false;
    peer->wants_more = false;
    if (peer->connecting)
        o2ib_connection_close(peer->connecting, -ENETDOWN);
    lnd_unsent_fail(&peer->waiting, -ENETDOWN);
}

bool o2ib_peer_is_busy(struct o2ib_peer *peer)
{
    struct o2ib_connection *connection;

    cds_list_for_each_entry(connection, &peer->connections, node) {
        if (o2ib_connection_is_busy(connection))
            return true;
    }
    return false;
}

/* Whether none of its connections has had a credit to spend for LNET_STALL_TIME. */
static bool lacks_credits(const struct o2ib_peer *peer)
{
    const struct o2ib_connection *connection;

    cds_list_for_each_entry(connection, &peer->active, active_node) {
        if (connection->credits || o2ib_now(peer) - connection->spent_at < LNET_STALL_TIME)
            return false;
    }
    return true;
}

void o2ib_peer_sweep(struct o2ib_peer *peer)
{
    struct o2ib_connection *connection;
    bool has_deadline = false;

    /* A sweep never frees its own connection, but what it ends may free a closed one. */
    cds_list_for_each_entry(connection, &peer->connections, node)
        has_deadline |= o2ib_connection_sweep(connection);

    bool is_stalled = !cds_list_empty(&peer->waiting) && lacks_credits(peer);

    if (is_stalled && !cds_list_empty(&peer->active))
        lnd_peer_report_failure(&peer->lnet);
    lnd_unsent_expire(&peer->waiting, is_stalled);
    if (o2ib_connect_if_needed(peer) || has_deadline || !cds_list_empty(&peer->waiting))
        o2ib_peer_watch(peer);
}

static void keep_alive(struct o2ib_connection *connection)
{
    nanos silence = o2ib_now(connection->peer) - MAX(connection->heard_at, connection->progress_at);

    /* A kernel that has nothing to send on it sends a NOOP after one interval. */
    if (connection->state == O2IB_ACCEPTED && silence >= 2 * KEEPALIVE_INTERVAL)
        o2ib_connection_close(connection, -ETIMEDOUT);
    else if (connection->state == O2IB_ACTIVE && silence >= KEEPALIVE_INTERVAL)
        o2ib_send_probe(connection);
}

bool o2ib_peer_housekeep(struct lnd_peer *lnd_peer)
{
    struct o2ib_peer *peer = o2ib_peer_of(lnd_peer);
    struct o2ib_connection *connection;

    cds_list_for_each_entry(connection, &peer->connections, node)
        keep_alive(connection);
    if (peer->connection_count || !cds_list_empty(&peer->waiting))
        peer->needed_at = o2ib_now(peer);
    return o2ib_now(peer) - peer->needed_at < REMEMBER_TIME;
}

unsigned o2ib_peer_disconnect(struct lnd_peer *lnd_peer)
{
    struct o2ib_connection *connection;
    unsigned count = 0;

    o2ib_peer_of(lnd_peer)->wants_more = false;
    cds_list_for_each_entry(connection, &o2ib_peer_of(lnd_peer)->connections, node) {
        if (connection->state == O2IB_ACCEPTED || connection->state == O2IB_ACTIVE) {
            o2ib_connection_drain(connection);
            count++;
        }
    }
    return count;
}

void o2ib_peer_reset_counters(struct lnd_peer *lnd_peer)
{
    struct o2ib_connection *connection;

    cds_list_for_each_entry(connection, &o2ib_peer_of(lnd_peer)->connections, node)
        connection->counters = (struct lnet_connection_counters){0};
}

static uint32_t count_nodes(const struct cds_list_head *list)
{
    const struct cds_list_head *node;
    uint32_t count = 0;

    cds_list_for_each(node, list) count++;
    return count;
}

static struct lnet_connection_info describe(const struct o2ib_connection *connection)
{
    static const char *const states[] = {
        [O2IB_CONNECTING] = "CONNECTING", [O2IB_ACCEPTING] = "ACCEPTING",
        [O2IB_ACCEPTED] = "ACCEPTED",     [O2IB_ACTIVE] = "ACTIVE",
        [O2IB_DRAINING] = "DRAINING",
    };
    struct lnet_connection_info info = {
        .role = connection->is_initiator ? "initiator" : "responder",
        .state = states[connection->state],
        .version = O2IB_VERSION,
        .local_epoch = connection->local.incarnation,
        .peer_epoch = connection->remote.incarnation,
        .has_qps = true,
        .local_qp =
            connection->state >= O2IB_ACCEPTED ? rc_endpoints(connection->rc)->qp_number : 0,
        .queue_depth = connection->parameters.depth,
        .credits = connection->credits,
        .created_at = connection->created_at,
        .used_at = MAX(connection->spent_at, connection->heard_at),
        .in_flight = count_nodes(&connection->transfers),
        .counters = connection->counters,
    };

    for (uint32_t i = 0; i < connection->capacity; i++)
        info.in_flight += connection->sending[i] != NULL;
    return info;
}

/* The messages that wait belong to no connection yet, so they are counted with the first. */
void o2ib_peer_describe(struct lnd_peer *lnd_peer, lnet_connection_visitor *visit, void *context)
{
    struct o2ib_peer *peer = o2ib_peer_of(lnd_peer);
    const struct o2ib_connection *connection;
    uint32_t queued = count_nodes(&peer->waiting);

    cds_list_for_each_entry(connection, &peer->connections, node) {
        if (connection->state >= O2IB_CLOSING)
            continue;
        struct lnet_connection_info info = describe(connection);

        info.queued = queued;
        queued = 0;
        visit(&info, context);
    }
}
