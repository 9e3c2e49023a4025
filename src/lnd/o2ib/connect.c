/* The active side: makes one connection at a time, and negotiates by the peer's rejects. */
#include "lnd/o2ib/internal.h"
#include "lnet/diag/trace.h"

/* A kernel that is connecting to us gives way after 20 rejects for the race. */
#define REJECTS_MAX 32U
#define REJECT_PAUSE_MIN MILLISECOND
#define REJECT_PAUSE_MAX (100 * MILLISECOND)

/* For the address, the route and the answer together. */
#define CONNECT_TIMEOUT (12 * SECOND)

struct o2ib_parameters o2ib_own_parameters(const struct lnet_ni *ni)
{
    uint32_t depth = MIN(MAX(ni->tunables.peer_credits, O2IB_DEPTH_MIN), O2IB_DEPTH_MAX);

    return (struct o2ib_parameters){(uint16_t)depth, O2IB_FRAGMENTS_MAX, O2IB_FRAME_MAX};
}

static void give_up(struct o2ib_peer *peer, const char *cause)
{
    peer->probing = false;
    peer->wants_more = false;
    peer->rejects = 0;
    if (!cds_list_empty(&peer->active)) {
        lnd_peer_warn(&peer->lnet, "continuing with fewer connections: %s", cause);
        return;
    }
    peer->reconnect_at = o2ib_now(peer) + lnd_reconnect_pause(peer->failures++);
    lnd_peer_warn(&peer->lnet, "cannot connect: %s", cause);
    lnd_peer_report_failure(&peer->lnet);
    lnd_unsent_fail(&peer->waiting, -EHOSTUNREACH);
}

static void fail(struct o2ib_connection *connection, const char *cause)
{
    o2ib_connection_close(connection, -ECOMM);
    give_up(connection->peer, cause);
}

/* The receiver's incarnation stays 0, which no peer takes for stale. */
static void start(struct o2ib_peer *peer)
{
    struct o2ib_parameters parameters = o2ib_own_parameters(o2ib_peer_ni(peer));
    struct in_addr address;

    if (peer->ceiling.depth)
        parameters.depth = MIN(parameters.depth, peer->ceiling.depth);
    if (peer->ceiling.fragments)
        parameters.fragments = peer->ceiling.fragments;

    struct o2ib_connection *connection = o2ib_connection_create(peer, O2IB_CONNECTING, parameters);
    if (!connection) {
        give_up(peer, "out of memory");
        return;
    }
    const struct rc_options options = o2ib_connection_options(connection, O2IB_CONNREQ);

    memcpy(&address, peer->lnet.nid.address, sizeof address);
    connection->rc = rc_connect(o2ib_queue_of(peer)->cq, address, &options);
    if (connection->rc) {
        peer->connecting = connection;
    } else {
        o2ib_connection_destroy(connection);
        give_up(peer, "out of memory");
    }
}

/* Whether the peer is connecting to us, so that a connection of ours would be one too many. */
static bool expects_connection(const struct o2ib_peer *peer)
{
    const struct o2ib_connection *connection;

    cds_list_for_each_entry(connection, &peer->connections, node) {
        if ((connection->state == O2IB_ACCEPTING || connection->state == O2IB_ACCEPTED) &&
            o2ib_now(peer) - connection->created_at < LNET_STALL_TIME)
            return true;
    }
    return false;
}

static bool is_needed(struct o2ib_peer *peer)
{
    const struct cds_list_head *node;
    uint32_t count = 0;

    if (cds_list_empty(&peer->active))
        return peer->probing || !cds_list_empty(&peer->waiting);
    if (!peer->wants_more)
        return false;
    cds_list_for_each(node, &peer->active) count++;
    peer->wants_more = count < MIN(o2ib_peer_ni(peer)->tunables.lnd[O2IB_CONNS_PER_PEER],
                                   o2ib_limits.connections_per_peer / 2);
    return peer->wants_more;
}

bool o2ib_connect_if_needed(struct o2ib_peer *peer)
{
    struct o2ib_queue *queue = o2ib_queue_of(peer);

    if (peer->connecting)
        return true;
    if (queue->stopped || !is_needed(peer))
        return false;
    if (o2ib_now(peer) < peer->reconnect_at)
        worker_timer_before(queue->lnet.worker, &queue->sweep, peer->reconnect_at);
    else if (peer->connection_count >= o2ib_limits.connections_per_peer)
        give_up(peer, "the peer has too many connections that are not in use");
    else if (o2ib_worker(peer)->has_faults &&
             o2ib_fault_at(peer, O2IB_CONNREQ, LNET_FAULT_FAIL_POST))
        give_up(peer, "a fault rule has failed the CONNREQ");
    else if (!expects_connection(peer))
        start(peer);
    return true;
}

static const char *check_connack(const struct o2ib_connection *connection,
                                 const struct o2ib_frame *frame)
{
    const struct o2ib_parameters *requested = &connection->parameters;

    if (frame->type != O2IB_CONNACK)
        return "the peer accepted without a CONNACK";
    if (frame->sender.nid != connection->remote.nid)
        return "another NID answered";
    if (frame->receiver.nid != connection->local.nid ||
        frame->receiver.incarnation != connection->local.incarnation)
        return "the CONNACK is for another NID or incarnation";
    if (frame->parameters.depth == 0 || frame->parameters.depth > requested->depth)
        return "the CONNACK's queue depth is 0, or more than we asked for";
    if (frame->parameters.fragments == 0 || frame->parameters.fragments > requested->fragments)
        return "the CONNACK's fragment count is 0, or more than we asked for";
    if (frame->parameters.frame_size > O2IB_FRAME_MAX)
        return "the CONNACK's message size is above 4096";
    return NULL;
}

void o2ib_connect_accepted(struct o2ib_connection *connection, const struct rc_private_data *data)
{
    struct o2ib_peer *peer = connection->peer;
    struct o2ib_frame frame;
    const char *cause = o2ib_frame_decode(data->bytes, data->length, &frame);

    assert(peer->connecting == connection);
    lnet_trace_frame(o2ib_worker(peer), o2ib_peer_ni(peer), LNET_INCOMING, data->bytes,
                     cause ? data->length : frame.length);
    if (cause || (cause = check_connack(connection, &frame))) {
        lnet_count_malformed(o2ib_worker(peer), o2ib_peer_ni(peer), &peer->lnet.nid, cause);
        fail(connection, cause);
        return;
    }
    connection->parameters = frame.parameters;
    connection->remote = frame.sender;
    connection->owes_first_frame = o2ib_device_info(peer)->is_iwarp;
    o2ib_peer_learn_incarnation(peer, frame.sender.incarnation);
    peer->connecting = NULL;
    peer->rejects = 0;
    peer->wants_more = true;
    o2ib_connection_activate(connection);
}

/* Lowers the ceiling to the peer's figure. False if that would not help. */
static bool lower(uint16_t *ceiling, uint16_t requested, uint16_t allowed)
{
    if (allowed == 0 || allowed >= requested)
        return false;
    *ceiling = allowed;
    return true;
}

/* Returns NULL if another attempt may succeed, and else why none will. */
static const char *negotiate(struct o2ib_connection *connection, const struct o2ib_reject *reject)
{
    struct o2ib_parameters *ceiling = &connection->peer->ceiling;

    connection->peer->ceiling_incarnation = reject->incarnation;
    if (reject->version != O2IB_VERSION)
        return "the peer speaks another version of o2iblnd than 0x12";
    switch (reject->reason) {
    case O2IB_REJECT_RACE:
    case O2IB_REJECT_STALE:
        return NULL;
    case O2IB_REJECT_DEPTH:
        if (lower(&ceiling->depth, connection->parameters.depth, reject->parameters.depth))
            return NULL;
        return "the peer rejects our queue depth, and names no smaller one";
    case O2IB_REJECT_FRAGMENTS:
        if (lower(&ceiling->fragments, connection->parameters.fragments,
                  reject->parameters.fragments))
            return NULL;
        return "the peer rejects our fragment count, and names no smaller one";
    case O2IB_REJECT_NO_RESOURCES:
        return "the peer has no resources for a connection; see its log";
    case O2IB_REJECT_EARLY:
        return "the peer's interface is still starting";
    default:
        return "the peer rejects us; check that it has this NID, and see its log";
    }
}

static void take_reject(struct o2ib_connection *connection, const struct o2ib_reject *reject)
{
    struct o2ib_peer *peer = connection->peer;
    const char *cause = negotiate(connection, reject);

    if (!cause && peer->rejects == REJECTS_MAX)
        cause = "the peer keeps rejecting us; see its log";
    if (cause) {
        fail(connection, cause);
        return;
    }
    o2ib_connection_close(connection, -ECOMM);
    peer->reconnect_at =
        o2ib_now(peer) + lnd_back_off(REJECT_PAUSE_MIN, REJECT_PAUSE_MAX, peer->rejects++);
}

void o2ib_connect_failed(struct o2ib_connection *connection, const struct rc_failure *failure)
{
    struct o2ib_peer *peer = connection->peer;
    const struct rc_private_data *data = &failure->data;
    bool is_reject = failure->kind == RC_REJECTED;
    struct o2ib_reject reject;

    if (is_reject && o2ib_reject_decode(data->bytes, data->length, &reject)) {
        lnet_trace_frame(o2ib_worker(peer), o2ib_peer_ni(peer), LNET_INCOMING, data->bytes,
                         O2IB_REJECT_SIZE);
        take_reject(connection, &reject);
    } else if (is_reject || failure->kind == RC_NO_LISTENER) {
        if (cds_list_empty(&peer->active))
            lnd_peer_report_loss(&peer->lnet);
        fail(connection, "o2iblnd does not listen there; check that LNet runs on the peer, with "
                         "the same service port");
    } else {
        fail(connection, failure->cause.text);
    }
}

void o2ib_connect_sweep(struct o2ib_connection *connection)
{
    struct o2ib_peer *peer = connection->peer;
    nanos age = o2ib_now(peer) - connection->created_at;

    if (age >= CONNECT_TIMEOUT)
        fail(connection, "no answer; check the fabric and any firewall");
    else if (age >= LNET_STALL_TIME && cds_list_empty(&peer->active))
        lnd_peer_report_failure(&peer->lnet);
}
