/* A connection's life, from its creation until its last transfer has ended. */
#include "base/cache.h"
#include "lnd/o2ib/internal.h"
#include "lnet/diag/trace.h"

/* As the kernel's. */
#define RETRY_COUNT 5
#define RNR_RETRY_COUNT 6

/* For iWARP's first NOOP and a kernel's keepalive, which return no credit. */
#define SPARE_RECEIVES 2U

#define DRAIN_TIME SECOND

/* How long a peer that owes an answer may be silent before it is probed. */
#define PROBE_AFTER (2 * SECOND)

/* The passive side's wait for the end of the handshake. */
#define ACCEPT_TIMEOUT (30 * SECOND)

/* How long siw waits for a first frame. By then the active side has taken the CONNACK. */
#define FIRST_FRAME_WAIT SECOND

/* The probes that follow our first frame on iWARP. Each waits twice as long as the last. */
#define FIRST_PROBE_AFTER (50 * MILLISECOND)
#define FIRST_PROBES 7U

/* Prevents a tight loop with a peer that accepts and then closes. */
#define RECONNECT_INTERVAL (10 * MILLISECOND)

struct o2ib_connection *o2ib_connection_create(struct o2ib_peer *peer, enum o2ib_state state,
                                               struct o2ib_parameters parameters)
{
    size_t depth = parameters.depth;
    struct o2ib_connection *connection =
        cache_lines_alloc(sizeof *connection + 2 * depth * sizeof(struct o2ib_transfer) +
                          depth * sizeof(struct lnet_message *));

    if (!connection)
        return NULL;
    connection->peer = peer;
    connection->state = state;
    connection->is_initiator = state == O2IB_CONNECTING;
    connection->local = o2ib_ni_of(o2ib_peer_ni(peer))->endpoint;
    connection->remote.nid = nid_to_small(&peer->lnet.nid);
    connection->parameters = parameters;
    connection->created_at = connection->spent_at = connection->heard_at = o2ib_now(peer);
    connection->capacity = parameters.depth;
    connection->sending = (void *)&connection->transfer_table[2 * depth];
    CDS_INIT_LIST_HEAD(&connection->transfers);
    CDS_INIT_LIST_HEAD(&connection->ready);
    CDS_INIT_LIST_HEAD(&connection->free_transfers);
    for (size_t i = 0; i < 2 * depth; i++) {
        connection->transfer_table[i].cookie = i;
        cds_list_add_tail(&connection->transfer_table[i].node, &connection->free_transfers);
    }
    cds_list_add_tail(&connection->node, &peer->connections);
    peer->connection_count++;
    o2ib_peer_watch(peer);
    return connection;
}

void o2ib_connection_destroy(struct o2ib_connection *connection)
{
    assert(!connection->rc && !o2ib_connection_is_busy(connection));
    cds_list_del(&connection->node);
    connection->peer->connection_count--;
    if (connection->peer->last_heard == connection)
        connection->peer->last_heard = NULL;
    free(connection);
}

struct rc_options o2ib_connection_options(struct o2ib_connection *connection, enum o2ib_type type)
{
    const struct lnet_ni *ni = o2ib_peer_ni(connection->peer);
    struct o2ib_frame frame = {.type = (uint8_t)type,
                               .sender = connection->local,
                               .receiver = connection->remote,
                               .parameters = connection->parameters};
    uint32_t depth = connection->capacity;
    struct rc_options options = {
        .context = connection,
        .frame_size = O2IB_FRAME_MAX,
        .receives = 2 * depth + O2IB_NOOPS_MAX + SPARE_RECEIVES,
        .sends = depth,
        .writes = depth,
        .grants = depth,
        .retry_count = RETRY_COUNT,
        .rnr_retry_count = RNR_RETRY_COUNT,
        .has_tos = ni->tunables.lnd[O2IB_TOS] != 0,
        .tos = (uint8_t)ni->tunables.lnd[O2IB_TOS],
    };

    /* A kernel logs an error for a depth above its own. It ignores a CONNREQ's credits. */
    if (type == O2IB_CONNREQ && ni->tunables.peer_credits_unset && depth > O2IB_DEPTH_OF_KERNEL) {
        frame.parameters.depth = O2IB_DEPTH_OF_KERNEL;
        frame.credits = (uint8_t)depth;
    }
    options.data.length = (uint8_t)o2ib_frame_encode(&frame, options.data.bytes);
    lnet_trace_frame(o2ib_worker(connection->peer), ni, LNET_OUTGOING, options.data.bytes,
                     options.data.length);
    return options;
}

/*
 * The peer may have connected because it has lost the others, as when a link was down. Only a WR
 * that is posted from now on shows that it has not, since an older one may just complete late.
 */
static void probe_active(struct o2ib_peer *peer)
{
    struct o2ib_connection *connection;

    cds_list_for_each_entry(connection, &peer->active, active_node) {
        connection->wrs_to_prove = connection->posted + 1;
        o2ib_send_probe(connection);
    }
}

void o2ib_connection_activate(struct o2ib_connection *connection)
{
    struct o2ib_peer *peer = connection->peer;

    assert(connection->state < O2IB_ACTIVE);
    connection->state = O2IB_ACTIVE;
    connection->credits = connection->peer_credits = connection->parameters.depth;
    if (!connection->is_initiator)
        probe_active(peer);
    list_join(&connection->active_node, &peer->active);
    peer->probing = false;
    peer->failures = 0;
    lnd_peer_established(&peer->lnet, peer->has_restarted);
    peer->has_restarted = false;
    o2ib_peer_flush_soon(peer);
}

/* The messages that wait may now need another connection. */
static void deactivate(struct o2ib_connection *connection, enum o2ib_state state)
{
    struct o2ib_peer *peer = connection->peer;

    if (connection->state == O2IB_ACTIVE && connection->is_initiator)
        peer->reconnect_at = connection->created_at + RECONNECT_INTERVAL;
    if (peer->connecting == connection)
        peer->connecting = NULL;
    connection->state = state;
    list_leave(&connection->active_node);
    o2ib_peer_flush_soon(peer);
}

void o2ib_connection_close(struct o2ib_connection *connection, int status)
{
    if (connection->state >= O2IB_CLOSING)
        return;
    connection->status = status;
    deactivate(connection, O2IB_CLOSING);
    rc_close(connection->rc);
}

COLD void o2ib_connection_fail(struct o2ib_connection *connection, int status, const char *cause)
{
    if (connection->state >= O2IB_CLOSING)
        return;
    lnd_peer_warn(&connection->peer->lnet, "closed a connection: %s", cause);
    o2ib_connection_close(connection, status);
    lnd_peer_report_failure(&connection->peer->lnet);
}

void o2ib_connection_drain(struct o2ib_connection *connection)
{
    if (!o2ib_connection_is_busy(connection)) {
        o2ib_connection_close(connection, -ECOMM);
        return;
    }
    connection->drain_deadline = o2ib_now(connection->peer) + DRAIN_TIME;
    deactivate(connection, O2IB_DRAINING);
}

static void check_progress(struct o2ib_connection *connection)
{
    struct o2ib_peer *peer = connection->peer;
    nanos now = o2ib_now(peer);
    nanos stall = connection->posted ? now - connection->progress_at : 0;

    if (stall >= o2ib_timeout(peer))
        o2ib_connection_fail(connection, -ETIMEDOUT, "the device has completed nothing");
    else if (stall >= LNET_STALL_TIME)
        lnd_peer_report_failure(&peer->lnet);
    else if (connection->credits == 0 && !cds_list_empty(&peer->waiting) &&
             now - connection->spent_at >= o2ib_timeout(peer))
        o2ib_connection_fail(connection, -ETIMEDOUT, "the peer has returned no credit");
    else if (!cds_list_empty(&connection->transfers) &&
             now - MAX(connection->heard_at, connection->progress_at) >= PROBE_AFTER)
        o2ib_send_probe(connection);
}

/*
 * The passive side's siw may have missed the first frame, and reads it only when more arrives. Each
 * side sees to that, since the other may be a kernel. Both return whether they have more to do.
 */

static bool ask_for_first_frame(struct o2ib_connection *connection)
{
    if (!o2ib_device_info(connection->peer)->may_miss_first_frame)
        return false;
    if (o2ib_now(connection->peer) - connection->progress_at >= FIRST_FRAME_WAIT) {
        o2ib_connection_activate(connection);
        o2ib_send_ping(connection);
    }
    return true;
}

static bool follow_first_frame(struct o2ib_connection *connection)
{
    bool has_heard = connection->heard_at != connection->created_at;

    if (has_heard || !connection->is_initiator || connection->first_probes == FIRST_PROBES ||
        !o2ib_device_info(connection->peer)->is_iwarp)
        return false;
    if (o2ib_now(connection->peer) - connection->progress_at >= FIRST_PROBE_AFTER
                                                                    << connection->first_probes) {
        connection->first_probes++;
        o2ib_send_probe(connection);
    }
    return true;
}

bool o2ib_connection_sweep(struct o2ib_connection *connection)
{
    nanos now = o2ib_now(connection->peer);

    if (connection->state == O2IB_CONNECTING) {
        o2ib_connect_sweep(connection);
        return true;
    }
    if (connection->state == O2IB_ACCEPTING) {
        if (now - connection->created_at >= ACCEPT_TIMEOUT)
            o2ib_connection_close(connection, -ETIMEDOUT);
        return true;
    }
    if (connection->state == O2IB_ACCEPTED)
        return ask_for_first_frame(connection);
    if (!o2ib_connection_may_post(connection))
        return false;
    o2ib_send_expire(connection);
    o2ib_transfers_sweep(connection);
    check_progress(connection);
    if (connection->state == O2IB_DRAINING &&
        (!o2ib_connection_is_busy(connection) || now >= connection->drain_deadline))
        o2ib_connection_close(connection, -ECOMM);
    return follow_first_frame(connection) || o2ib_connection_is_busy(connection);
}

/* The RC layer's handlers */

static void established(void *context, const struct rc_private_data *data)
{
    struct o2ib_connection *connection = context;

    connection->progress_at = o2ib_now(connection->peer);
    if (connection->state == O2IB_CONNECTING) {
        o2ib_connect_accepted(connection, data);
    } else if (connection->state == O2IB_ACCEPTING) {
        if (o2ib_device_info(connection->peer)->is_iwarp)
            connection->state = O2IB_ACCEPTED;
        else
            o2ib_connection_activate(connection);
    }
}

/* The protocol has no goodbye, so a peer that closes an idle connection has not failed. */
static void failed(void *context, const struct rc_failure *failure)
{
    struct o2ib_connection *connection = context;

    if (connection->state == O2IB_CONNECTING)
        o2ib_connect_failed(connection, failure);
    else if (failure->kind == RC_DISCONNECTED && !o2ib_connection_is_busy(connection))
        o2ib_connection_close(connection, -ECOMM);
    else
        o2ib_connection_fail(connection, -ECOMM, failure->cause.text);
}

/* The state changes last, so that no transfer's end frees the connection before that. */
static void closed(void *context)
{
    struct o2ib_connection *connection = context;

    assert(connection->state == O2IB_CLOSING && connection->posted == 0);
    o2ib_transfers_abort(connection);
    connection->rc = NULL;
    connection->state = O2IB_CLOSED;
    if (!o2ib_connection_is_busy(connection))
        o2ib_connection_destroy(connection);
}

const struct rc_handlers o2ib_handlers = {
    .established = established,
    .received = o2ib_take_frame,
    .completed = o2ib_take_completion,
    .failed = failed,
    .closed = closed,
};
