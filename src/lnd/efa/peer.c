/* A peer's two connections: their QP lists, the peer's epoch, and their idle expiry. */
#include "lnd/efa/transfer.h"

#include <errno.h>
#include <stdlib.h>

/*
 * A kernel keeps an idle initiator for its peer_timeout, 200 s by default, and a responder for 300
 * s more. Neither side announces a close. So our initiator expires before 300 s, and our responder
 * lives as long as the kernel's would.
 */
#define INITIATOR_IDLE_MAX (290 * SECOND)
#define KERNEL_PEER_TIMEOUT (200 * SECOND)
#define RESPONDER_EXTRA_TIME (300 * SECOND)

/* For how long after a new epoch the frames of earlier epochs may still arrive. */
#define STALE_EPOCH_TIME (10 * SECOND)

/* How long a GETR_ACK is expected after our last request, however short peer_timeout is. */
#define LATE_GET_ACK_TIME (60 * SECOND)

/*
 * A peer that has restarted drops our requests, and no time-out need tell of it: a router awaits no
 * response, nor does a PUT without an ACK, and a SEND can fail after its transfer has ended. This
 * is long, since each probe holds up a stream of requests that need no response.
 */
#define ONE_WAY_TIME_MAX (10 * SECOND)

static nanos peer_timeout(const struct efa_peer *peer)
{
    uint32_t seconds = peer->lnet.queue->ni->tunables.peer_timeout;

    return seconds ? seconds * SECOND : KERNEL_PEER_TIMEOUT;
}

static nanos initiator_life(const struct efa_peer *peer)
{
    return MIN(peer_timeout(peer), INITIATOR_IDLE_MAX);
}

static bool initiator_has_expired(const struct efa_peer *peer)
{
    return efa_now(peer) - peer->initiator.used_at >= initiator_life(peer);
}

nanos efa_peer_idle_since(const struct efa_peer *peer)
{
    return MIN(efa_now(peer),
               peer->handshake.requested_at + INITIATOR_IDLE_MAX - initiator_life(peer));
}

bool efa_peer_can_request(struct efa_peer *peer)
{
    if (peer->initiator.state == EFA_ACTIVE) {
        if (!initiator_has_expired(peer))
            return true;
        peer->initiator.state = EFA_INACTIVE;
    }
    efa_handshake_drive(peer);
    return false;
}

int efa_connection_activate(struct efa_connection *connection, uint8_t version, const uint8_t *qps,
                            uint32_t count, nanos now)
{
    if (count == 0 || count > EFA_QPS_MAX)
        return -EOPNOTSUPP;
    struct efa_qp *list = reallocarray(connection->qps, count, sizeof *list);
    if (!list)
        return -ENOMEM;
    for (uint32_t i = 0; i < count; i++)
        list[i] = efa_qp_decode(qps + i * EFA_QP_SIZE);
    if (connection->state == EFA_INACTIVE)
        connection->created_at = now;
    connection->version = version;
    connection->qps = list;
    connection->qp_count = count;
    connection->state = EFA_ACTIVE;
    connection->used_at = now;
    return 0;
}

static void close_responder(struct efa_peer *peer)
{
    peer->responder.state = EFA_INACTIVE;
    peer->responder.qp_count = 0;
}

/* After STALE_EPOCH_TIME, a lower epoch is accepted: the peer's clock may have been set back. */
static bool is_stale_epoch(const struct efa_peer *peer, uint64_t epoch)
{
    return (epoch < peer->epoch || epoch == peer->previous_epoch) &&
           efa_now(peer) - peer->epoch_learned_at < STALE_EPOCH_TIME;
}

bool efa_peer_learn_epoch(struct efa_peer *peer, uint64_t epoch)
{
    struct lnet_worker *worker = peer->lnet.queue->owner;

    if (is_stale_epoch(peer, epoch)) {
        worker->counters[LNET_STALE_FRAME]++;
        return false;
    }
    peer->heard_at = efa_now(peer);
    if (epoch == peer->epoch)
        return true;
    peer->previous_epoch = peer->epoch;
    peer->epoch = epoch;
    peer->epoch_learned_at = efa_now(peer);
    if (peer->previous_epoch == 0)
        return true;

    if (log_allowed(&worker->log_limit, efa_now(peer)))
        log_info("%s has restarted", nid_text(&peer->lnet.nid).text);
    peer->handshake.peer_restarted = true;
    close_responder(peer);
    peer->initiator.qp_count = 0;
    if (peer->initiator.state >= EFA_ESTABLISH)
        peer->initiator.state = EFA_INACTIVE;
    efa_transfers_peer_lost(peer);
    return true;
}

void efa_peer_open(struct lnd_peer *lnd_peer)
{
    struct efa_peer *peer = efa_peer_of(lnd_peer);

    peer->is_self = nid_equal(&lnd_peer->nid, &lnd_peer->queue->ni->nid);
    CDS_INIT_LIST_HEAD(&peer->transfers);
    CDS_INIT_LIST_HEAD(&peer->requests);
    CDS_INIT_LIST_HEAD(&peer->answers);
    CDS_INIT_LIST_HEAD(&peer->slab_waiters);
    CDS_INIT_LIST_HEAD(&peer->window.held);
    peer->window.left = EFA_WINDOW;
    peer->window.is_offered = true;
}

/* The AH is released later, by efa_peer_close() on the control thread. */
void efa_peer_leave(struct lnd_peer *lnd_peer)
{
    list_leave(&efa_peer_of(lnd_peer)->ah_node);
    list_leave(&efa_peer_of(lnd_peer)->slab_node);
    list_leave(&efa_peer_of(lnd_peer)->sweep_node);
}

void efa_peer_close(struct lnd_peer *lnd_peer)
{
    struct efa_peer *peer = efa_peer_of(lnd_peer);

    assert(!peer->initiator.transfers && !peer->responder.transfers);
    if (peer->ah)
        verbs_ah_release(efa_ni_of(efa_queue_of(peer))->device, peer->ah);
    free(peer->initiator.qps);
    free(peer->responder.qps);
}

static bool is_needed(const struct efa_peer *peer)
{
    const struct efa_connection *initiator = &peer->initiator;

    if (initiator->state != EFA_INACTIVE || peer->responder.state != EFA_INACTIVE ||
        initiator->transfers || peer->responder.transfers || list_is_member(&peer->ni_queue_node))
        return true;
    if (peer->posted && efa_queue_of(peer)->channel.qp)
        return true;
    /* A GETR_REQ whose SEND failed may yet bring a GETR_ACK, which must be answered. */
    return initiator->qp_count &&
           efa_now(peer) - initiator->used_at < MAX(initiator_life(peer), LATE_GET_ACK_TIME);
}

bool efa_peer_housekeep(struct lnd_peer *lnd_peer)
{
    struct efa_peer *peer = efa_peer_of(lnd_peer);
    struct efa_connection *initiator = &peer->initiator;

    if (initiator->transfers == 0 &&
        (initiator->state == EFA_ACTIVE ? initiator_has_expired(peer)
                                        : efa_handshake_has_expired(peer)))
        initiator->state = EFA_INACTIVE;
    if (initiator->state == EFA_ACTIVE && initiator->used_at >= peer->heard_at + ONE_WAY_TIME_MAX)
        efa_handshake_probe(peer);
    if (peer->responder.transfers == 0 &&
        efa_now(peer) - peer->responder.used_at >=
            MAX(peer_timeout(peer), KERNEL_PEER_TIMEOUT) + RESPONDER_EXTRA_TIME)
        close_responder(peer);
    return is_needed(peer);
}

/* The responder stays: no frame announces a close, so the peer's requests would be lost. */
unsigned efa_peer_disconnect(struct lnd_peer *lnd_peer)
{
    struct efa_peer *peer = efa_peer_of(lnd_peer);

    if (peer->initiator.state == EFA_INACTIVE)
        return 0;
    peer->initiator.state = EFA_INACTIVE;
    return 1;
}

void efa_peer_reset_counters(struct lnd_peer *lnd_peer)
{
    struct efa_peer *peer = efa_peer_of(lnd_peer);

    peer->initiator.counters = peer->responder.counters = (struct lnet_connection_counters){0};
}

static uint32_t count_queued(struct cds_list_head *list, const struct efa_connection *connection)
{
    struct efa_transfer *transfer;
    uint32_t count = 0;

    cds_list_for_each_entry(transfer, list, queue_node)
        count += transfer->connection == connection;
    return count;
}

static void describe(struct efa_peer *peer, const struct efa_connection *connection,
                     const char *role, lnet_connection_visitor *visit, void *context)
{
    static const char *const states[] = {
        [EFA_PROBE_TCP] = "PROBE_TCP",
        [EFA_PROBE_EFA] = "PROBE_EFA",
        [EFA_ESTABLISH] = "ESTABLISH",
        [EFA_ACTIVE] = "ACTIVE",
    };

    if (connection->state == EFA_INACTIVE)
        return;
    const struct efa_queue *queue = efa_queue_of(peer);
    uint32_t queued = count_queued(&peer->requests, connection) +
                      count_queued(&peer->answers, connection) +
                      count_queued(&peer->window.held, connection);
    struct lnet_connection_info info = {
        .role = role,
        .state = states[connection->state],
        .version = connection->state == EFA_ACTIVE ? connection->version : peer->handshake.version,
        .local_epoch = efa_ni_of(queue)->epoch,
        .peer_epoch = peer->epoch,
        .has_qps = true,
        .local_qp = queue->qp.number,
        .peer_qp_count = connection->qp_count,
        .created_at = connection->created_at,
        .used_at = connection->used_at,
        .in_flight = connection->transfers - queued,
        .queued = queued,
        .counters = connection->counters,
    };

    for (uint32_t i = 0; i < MIN(connection->qp_count, LNET_CONNECTION_QPS_SHOWN); i++)
        info.peer_qps[i] = connection->qps[i].number;
    visit(&info, context);
}

void efa_peer_describe(struct lnd_peer *lnd_peer, lnet_connection_visitor *visit, void *context)
{
    struct efa_peer *peer = efa_peer_of(lnd_peer);

    describe(peer, &peer->initiator, peer->is_self ? "self" : "initiator", visit, context);
    describe(peer, &peer->responder, "responder", visit, context);
}
