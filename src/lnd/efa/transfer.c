/* Creating, timing out and ending transfers. send.c and receive.c advance their steps. */
#include "lnd/efa/transfer.h"

#include <errno.h>

#define ID_MASK ((UINT64_C(1) << EFA_ID_BITS) - 1)
#define ONE_GENERATION EFA_TRANSFERS_MAX

/* How long a peer that owes an answer may be silent before it is probed. */
#define PROBE_AFTER (2 * SECOND)

/* How long a GETR_DONE is expected when no buffer waits for it. A kernel may never send it.
 * A window request waits as long for its PUTR_DONE. */
#define IDLE_DONE_TIME SECOND

/* How much longer an answer waits for an AH. The kernel waits for the answer for ever. */
#define AH_WAIT_TIME (500 * SECOND)

/* A device ends a READ from a dead peer by itself. One that is posted for this long is stuck. */
#define READ_TIME_MAX (30 * SECOND)

/* Random, so that an answer to a request from before our restart finds no transfer. */
static uint64_t first_id(struct efa_queue *queue, const struct efa_transfer *transfer)
{
    uint64_t generation = random_next(&queue->lnet.owner->random);

    return (generation * ONE_GENERATION + pool_index(&queue->transfer_pool, transfer)) & ID_MASK;
}

/* A stopped queue keeps no timer, and its transfers end at once. */
NOINLINE static void begin_sweeping(struct efa_peer *peer)
{
    struct efa_queue *queue = efa_queue_of(peer);

    if (queue->channel.qp) {
        list_join(&peer->sweep_node, &queue->swept);
        worker_timer_ensure(queue->lnet.worker, &queue->sweep, LNET_SWEEP_INTERVAL);
    }
}

void efa_transfer_watch(struct efa_transfer *transfer)
{
    struct efa_peer *peer = transfer->peer;

    cds_list_add_tail(&transfer->peer_node, &peer->transfers);
    if (UNLIKELY(!list_is_member(&peer->sweep_node)))
        begin_sweeping(peer);
}

void efa_transfer_await_match(struct efa_transfer *transfer)
{
    transfer->step = EFA_AWAIT_MATCH;
    transfer->message->lnd_private = transfer;
    cds_list_del_init(&transfer->peer_node);
}

struct efa_transfer *efa_transfer_create(struct efa_peer *peer, struct efa_connection *connection,
                                         struct lnet_message *message)
{
    struct efa_queue *queue = efa_queue_of(peer);
    struct efa_transfer *transfer = pool_take(&queue->transfer_pool);

    if (!transfer)
        return NULL;
    if (!transfer->peer)
        transfer->id = first_id(queue, transfer);
    transfer->posted = false;
    transfer->incoming = false;
    transfer->is_kept = false;
    transfer->resends = 0;
    transfer->status = 0;
    transfer->peer = peer;
    transfer->connection = connection;
    transfer->message = message;
    transfer->epoch = 0;
    if (!message)
        transfer->deadline = lnet_transfer_deadline(queue->lnet.owner);
    connection->transfers++;
    efa_transfer_watch(transfer);
    return transfer;
}

static void destroy(struct efa_transfer *transfer)
{
    assert(transfer->connection->transfers > 0 && !transfer->awaits_registrar);
    efa_transfer_end_grant(transfer);
    if (transfer->slab)
        efa_transfer_give_slab(transfer);
    list_leave(&transfer->queue_node);
    transfer->step = EFA_STEP_FREE;
    transfer->id = (transfer->id + ONE_GENERATION) & ID_MASK;
    transfer->connection->transfers--;
    cds_list_del(&transfer->peer_node);
    pool_give(&efa_queue_of(transfer->peer)->transfer_pool, transfer);
}

struct efa_transfer *efa_transfer_find(struct efa_queue *queue, uint64_t cookie)
{
    struct efa_transfer *transfer = pool_at(&queue->transfer_pool, cookie % EFA_TRANSFERS_MAX);

    return transfer->step != EFA_STEP_FREE && transfer->id == (cookie & ID_MASK) ? transfer : NULL;
}

static void return_message(struct lnet_message *message, bool incoming, int status)
{
    if (incoming)
        lnet_message_received(message, status);
    else
        lnet_message_sent(message, status);
}

void efa_transfer_finalize(struct efa_transfer *transfer, int status)
{
    struct lnet_message *message = transfer->message;
    bool incoming = transfer->incoming;

    transfer->connection->counters.errors += status != 0;
    destroy(transfer);
    if (message)
        return_message(message, incoming, status);
}

void efa_transfer_fail_unsent(struct efa_transfer *transfer, int status)
{
    struct lnet_message *message = transfer->message;

    assert(efa_step_is_request(transfer->step) && !transfer->posted);
    transfer->connection->counters.errors += status != 0;
    destroy(transfer);
    if (message)
        lnet_message_undelivered(message, status);
}

COLD void efa_transfer_abort(struct efa_transfer *transfer, int status)
{
    assert(!transfer->awaits_registrar);
    if (!transfer->grant.rkey) {
        efa_transfer_finalize(transfer, status);
        return;
    }
    efa_transfer_enter(transfer, LNET_PHASE_REVOKING);
    transfer->step = EFA_AWAIT_REVOKE;
    transfer->posted = false;
    transfer->status = status;
    efa_transfer_revoke(transfer);
}

/* The status of a transfer whose QP has been destroyed. */
COLD static int closed_status(const struct efa_peer *peer)
{
    return lnet_node_is_stopping(peer->lnet.queue->ni->node) ? -ESHUTDOWN : -ENETDOWN;
}

NOINLINE static void enqueue(struct efa_transfer *transfer, struct cds_list_head *list)
{
    assert(!list_is_member(&transfer->queue_node));
    efa_transfer_enter(transfer, LNET_PHASE_QUEUED);
    list_join(&transfer->queue_node, list);
    transfer->peer->is_unblocked = false;
    efa_queue_schedule(transfer->peer);
}

void efa_transfer_submit(struct efa_transfer *transfer, enum efa_step step)
{
    struct efa_peer *peer = transfer->peer;
    struct efa_queue *queue = efa_queue_of(peer);
    bool is_request = efa_step_is_request(step);

    transfer->step = step;
    transfer->posted = false;
    if (!queue->channel.qp) {
        efa_transfer_finalize(transfer, closed_status(peer));
    } else if (!is_request && transfer->epoch != peer->epoch) {
        efa_transfer_finalize(transfer, -ECOMM); /* the peer has restarted */
    } else if (LIKELY(efa_queue_is_clear(peer) && efa_peer_may_post(peer) &&
                      (!is_request || efa_peer_is_in_use(peer)))) {
        worker_flush_soon(queue->lnet.worker, &queue->flush); /* which rings the doorbell */
        efa_post(transfer);
    } else {
        enqueue(transfer, is_request ? &peer->requests : &peer->answers);
    }
}

NOINLINE void efa_transfer_answer(struct efa_transfer *transfer, int status, int message_status)
{
    struct lnet_message *message = transfer->message;
    bool incoming = transfer->incoming;

    if (transfer->is_kept) { /* its READ was from ourselves, and the peer awaits no answer */
        struct efa_peer *peer = transfer->peer;

        efa_transfer_finalize(transfer, message_status);
        efa_window_check(peer);
        return;
    }
    assert(!transfer->grant.rkey && !transfer->awaits_registrar);
    transfer->connection->counters.errors += message_status != 0;
    transfer->message = NULL;
    transfer->status = status;
    transfer->deadline = lnet_transfer_deadline(transfer->peer->lnet.queue->owner);
    list_leave(&transfer->queue_node);
    efa_transfer_submit(transfer, EFA_SEND_ANSWER);
    if (message && !incoming && message_status == 0)
        lnet_message_fetched(message, message->buffer.length);
    else if (message)
        return_message(message, incoming, message_status);
}

void efa_transfer_refuse_get(struct efa_transfer *transfer, int status)
{
    transfer->done_type = EFA_NACK;
    efa_transfer_answer(transfer, status, status);
}

static bool awaits_peer(const struct efa_transfer *transfer)
{
    return transfer->step == EFA_AWAIT_DONE || transfer->step == EFA_AWAIT_GET_ACK;
}

/* A posted GETR_ACK may yet fail with RNR and owe a NACK. A second transfer revokes for it. */
static void revoke_posted_get_ack(struct efa_transfer *transfer, int status)
{
    struct efa_transfer *revoker =
        efa_transfer_create(transfer->peer, transfer->connection, transfer->message);

    if (revoker) {
        revoker->incoming = true;
        revoker->done_type = transfer->done_type;
        revoker->grant.rkey = transfer->grant.rkey;
        revoker->slab = transfer->slab;
        transfer->grant.rkey = NULL;
        transfer->slab = NULL;
        transfer->message = NULL;
        transfer->status = status;
        transfer->deadline = lnet_transfer_deadline(transfer->peer->lnet.queue->owner);
    }
    efa_transfer_abort(revoker ? revoker : transfer, status);
}

void efa_transfer_expire(struct efa_transfer *transfer, int status)
{
    if (transfer->posted && transfer->step == EFA_SEND_GET_ACK && transfer->message)
        revoke_posted_get_ack(transfer, status);
    else if (transfer->posted || awaits_peer(transfer))
        efa_transfer_abort(transfer, status);
    else if (transfer->step == EFA_SEND_GET_ACK && transfer->message)
        efa_transfer_refuse_get(transfer, status);
    else if (transfer->step == EFA_READ)
        efa_transfer_answer(transfer, -ECOMM, status);
    else
        efa_transfer_finalize(transfer, status);
}

static int overdue(struct efa_transfer *transfer)
{
    const struct lnet_worker *worker = transfer->peer->lnet.queue->owner;

    if (transfer->message)
        return lnet_message_overdue(transfer->message, worker, transfer->epoch != 0);
    nanos deadline = transfer->step == EFA_AWAIT_DONE ? transfer->posted_at + IDLE_DONE_TIME
                                                      : transfer->deadline;

    if (!transfer->peer->ah)
        deadline += AH_WAIT_TIME;
    return worker->loop.now >= deadline ? -ETIMEDOUT : 0;
}

static void await_qps(struct efa_transfer *transfer)
{
    struct efa_peer *peer = transfer->peer;

    if (peer->initiator.qp_count)
        efa_transfer_answer(transfer, -ECOMM, 0);
    else if (efa_now(peer) - peer->handshake.begun_at >= LNET_STALL_TIME)
        efa_handshake_drive(peer);
}

/* Acts on whatever the transfer is waiting for. */
static void check_progress(struct efa_transfer *transfer)
{
    struct efa_peer *peer = transfer->peer;
    nanos now = efa_now(peer);

    if (transfer->posted) {
        if (now - MAX(transfer->posted_at, peer->completed_at) >= LNET_STALL_TIME)
            lnd_peer_report_failure(&peer->lnet);
    } else if (transfer->step == EFA_AWAIT_ROOM) {
        efa_window_check(peer);
    } else if (transfer->step == EFA_AWAIT_QPS) {
        await_qps(transfer);
    } else if (efa_step_is_request(transfer->step) && peer->initiator.state != EFA_ACTIVE) {
        if (transfer->message && lnet_message_should_move(transfer->message))
            efa_transfer_fail_unsent(transfer, 0);
        efa_handshake_drive(peer);
    } else if (peer->window.held.next == &transfer->queue_node) {
        efa_window_ask(peer);
    } else if (list_is_member(&transfer->queue_node) && !peer->ah) {
        efa_peer_request_ah(peer);
    } else if (awaits_peer(transfer) &&
               now - MAX(transfer->posted_at, peer->heard_at) >= PROBE_AFTER) {
        efa_handshake_probe(peer);
    }
}

/* A visit may end any transfers, and begin others, which are not visited. */
static void visit_transfers(struct efa_peer *peer, void (*visit)(struct efa_transfer *))
{
    struct cds_list_head unvisited;
    struct cds_list_head *node;

    list_take_all(&peer->transfers, &unvisited);
    while ((node = list_pop(&unvisited))) {
        struct efa_transfer *transfer = CONTAINER_OF(node, struct efa_transfer, peer_node);

        cds_list_add_tail(node, &peer->transfers);
        if (!transfer->awaits_registrar) /* which ends its own task */
            visit(transfer);
    }
}

static void visit_peers(struct efa_queue *queue, void (*visit)(struct efa_transfer *))
{
    struct cds_list_head unvisited;
    struct cds_list_head *node;

    list_take_all(&queue->swept, &unvisited);
    while ((node = list_pop(&unvisited))) {
        struct efa_peer *peer = CONTAINER_OF(node, struct efa_peer, sweep_node);

        visit_transfers(peer, visit);
        if (!cds_list_empty(&peer->transfers))
            list_join(node, &queue->swept);
    }
}

static void check(struct efa_transfer *transfer)
{
    struct efa_peer *peer = transfer->peer;
    int status = overdue(transfer);

    /* The device may write the sink of a posted READ until it completes or its QP is destroyed. */
    if (status && !(transfer->step == EFA_READ && transfer->posted)) {
        /* A time-out can be shorter than PROBE_AFTER, and a peer that has restarted is silent. */
        bool is_unanswered = status == -ETIMEDOUT && transfer->message && awaits_peer(transfer);

        efa_transfer_expire(transfer, status);
        if (is_unanswered)
            efa_handshake_probe(peer);
    } else if (status && efa_now(peer) - transfer->posted_at >= READ_TIME_MAX) {
        efa_channel_fail(&efa_queue_of(peer)->channel, "the device does not complete a READ");
    } else {
        check_progress(transfer);
    }
}

void efa_transfers_sweep(struct timer *timer)
{
    struct efa_queue *queue = CONTAINER_OF(timer, struct efa_queue, sweep);

    efa_track_posted(queue);
    visit_peers(queue, check);
    if (!cds_list_empty(&queue->swept))
        worker_timer_ensure(queue->lnet.worker, timer, LNET_SWEEP_INTERVAL);
}

void efa_transfers_fail_queued(struct efa_peer *peer, int status)
{
    cds_list_splice(&peer->window.held, peer->requests.prev);
    CDS_INIT_LIST_HEAD(&peer->window.held);
    while (!cds_list_empty(&peer->requests))
        efa_transfer_fail_unsent(
            cds_list_first_entry(&peer->requests, struct efa_transfer, queue_node), status);
}

/* A posted transfer waits for its completion, which may show that it can be resent. */
static void abort_if_lost(struct efa_transfer *transfer)
{
    if (transfer->posted || efa_step_is_request(transfer->step))
        return;
    if (awaits_peer(transfer) || transfer->epoch != transfer->peer->epoch)
        efa_transfer_abort(transfer, -ECOMM);
}

void efa_transfers_peer_lost(struct efa_peer *peer)
{
    visit_transfers(peer, abort_if_lost);
}

static void abort_transfer(struct efa_transfer *transfer)
{
    efa_transfer_abort(transfer, closed_status(transfer->peer));
}

void efa_transfers_abort(struct efa_queue *queue)
{
    visit_peers(queue, abort_transfer);
}
