/* Creating, timing out and ending transfers. send.c and receive.c advance their steps. */
#include "lnd/o2ib/internal.h"

#include <stdlib.h>

/* A cookie is a generation above this many indexes. */
#define COOKIE_INDEXES (2 * (O2IB_DEPTH_MAX + 1))

/*
 * Only closing the connection takes a buffer back from the device or the peer, and that fails the
 * other transfers too. So an overdue message gets this much longer to end by itself.
 */
#define OVERDUE_GRACE SECOND

struct o2ib_transfer *o2ib_transfer_create(struct o2ib_connection *connection, bool incoming)
{
    struct o2ib_peer *peer = connection->peer;

    assert(!cds_list_empty(&connection->free_transfers));
    struct o2ib_transfer *transfer =
        CONTAINER_OF(list_pop(&connection->free_transfers), struct o2ib_transfer, node);

    *transfer = (struct o2ib_transfer){
        .connection = connection,
        .incoming = incoming,
        .cookie = transfer->cookie + COOKIE_INDEXES,
        .deadline = o2ib_now(peer) + o2ib_timeout(peer),
    };
    connection->outgoing_count += !incoming;
    cds_list_add_tail(&transfer->node, &connection->transfers);
    o2ib_peer_watch(peer);
    return transfer;
}

struct o2ib_transfer *o2ib_transfer_find(struct o2ib_connection *connection, uint64_t cookie,
                                         enum o2ib_step step)
{
    uint64_t index = cookie % COOKIE_INDEXES;

    if (index >= 2 * (uint64_t)connection->capacity)
        return NULL;
    struct o2ib_transfer *transfer = &connection->transfer_table[index];

    return transfer->cookie == cookie && transfer->step == step ? transfer : NULL;
}

void o2ib_transfer_release_frame(struct o2ib_transfer *transfer)
{
    if (transfer->frame)
        rc_repost(transfer->connection->rc, transfer->frame);
    transfer->frame = NULL;
}

static void destroy(struct o2ib_transfer *transfer)
{
    struct o2ib_connection *connection = transfer->connection;

    assert(!transfer->posted && !transfer->awaits_registrar && !transfer->grant.window);
    o2ib_transfer_release_frame(transfer);
    free(transfer->payload_copy);
    worker_flush_cancel(&transfer->slab_retry);
    if (transfer->slab)
        lnet_slab_give(transfer->slab);
    transfer->step = O2IB_FREE;
    list_leave(&transfer->ready_node);
    cds_list_del(&transfer->node);
    cds_list_add(&transfer->node, &connection->free_transfers);
    connection->outgoing_count -= !transfer->incoming;
    if (connection->state == O2IB_CLOSED && !o2ib_connection_is_busy(connection))
        o2ib_connection_destroy(connection);
    else if (transfer->incoming)
        o2ib_connection_owe_credit(connection);
    else if (!cds_list_empty(&connection->peer->waiting))
        o2ib_peer_flush_soon(connection->peer);
}

static void return_message(struct lnet_message *message, bool incoming, int status)
{
    if (incoming)
        lnet_message_received(message, status);
    else
        lnet_message_sent(message, status);
}

void o2ib_transfer_finalize(struct o2ib_transfer *transfer, int status)
{
    struct lnet_message *message = transfer->message;
    bool incoming = transfer->incoming;

    transfer->connection->counters.errors += message && status;
    destroy(transfer);
    if (message)
        return_message(message, incoming, status);
}

COLD void o2ib_transfer_abort(struct o2ib_transfer *transfer)
{
    assert(transfer->connection->state >= O2IB_CLOSING);
    o2ib_transfer_finalize(transfer,
                           transfer->overdue ? transfer->overdue : transfer->connection->status);
}

void o2ib_transfer_queue(struct o2ib_transfer *transfer, enum o2ib_step step)
{
    struct o2ib_connection *connection = transfer->connection;

    transfer->step = step;
    if (connection->state == O2IB_CLOSED) {
        o2ib_transfer_abort(transfer);
        return;
    }
    list_join(&transfer->ready_node, &connection->ready);
    o2ib_peer_flush_soon(connection->peer);
}

/* Returns the message to LNet, while the exchange with the peer goes on. */
static void detach_message(struct o2ib_transfer *transfer, int status)
{
    struct lnet_message *message = transfer->message;

    transfer->message = NULL;
    transfer->connection->counters.errors += status != 0;
    return_message(message, transfer->incoming, status);
}

void o2ib_transfer_answer(struct o2ib_transfer *transfer, int32_t wire_status, int status)
{
    assert(!transfer->grant.window);
    worker_flush_cancel(&transfer->slab_retry);
    transfer->wire_status = wire_status;
    transfer->status = status;
    transfer->step = O2IB_SEND_END;
    if (transfer->message && transfer->posted == 0)
        detach_message(transfer, status);
    o2ib_transfer_queue(transfer, O2IB_SEND_END);
}

void o2ib_transfer_refuse(struct o2ib_transfer *transfer, int status)
{
    o2ib_transfer_answer(transfer, status, status);
}

static void expire_message(struct o2ib_transfer *transfer, int status)
{
    if (transfer->posted || transfer->grant.window) {
        transfer->overdue = status;
        transfer->deadline =
            MIN(transfer->deadline, o2ib_now(transfer->connection->peer) + OVERDUE_GRACE);
    } else if (transfer->step == O2IB_AWAIT_ACK) {
        detach_message(transfer, status);
    } else {
        o2ib_transfer_refuse(transfer, status);
    }
}

/* LNet ends the wait for a match, and the registrar ends its own task. */
static bool is_held_elsewhere(const struct o2ib_transfer *transfer)
{
    return transfer->step == O2IB_AWAIT_MATCH || transfer->awaits_registrar;
}

/* A visit may end any transfers, and begin others, which are not visited. */
static void visit_each(struct o2ib_connection *connection, void (*visit)(struct o2ib_transfer *))
{
    struct cds_list_head unvisited;
    struct cds_list_head *node;

    list_take_all(&connection->transfers, &unvisited);
    while ((node = list_pop(&unvisited))) {
        cds_list_add_tail(node, &connection->transfers);
        visit(CONTAINER_OF(node, struct o2ib_transfer, node));
    }
}

static void check(struct o2ib_transfer *transfer)
{
    struct o2ib_connection *connection = transfer->connection;
    struct lnet_worker *worker = o2ib_worker(connection->peer);

    if (is_held_elsewhere(transfer) || transfer->step == O2IB_AWAIT_REVOKE)
        return;
    int status = transfer->message ? lnet_message_overdue(transfer->message, worker, true) : 0;

    if (status)
        expire_message(transfer, status);
    if (worker->loop.now >= transfer->deadline)
        o2ib_connection_fail(connection, transfer->overdue ? -ECOMM : -ETIMEDOUT,
                             "a transfer has not ended in time");
}

void o2ib_transfers_sweep(struct o2ib_connection *connection)
{
    visit_each(connection, check);
}

/* Its sender has been told that it has arrived, so it outlives the connection's buffers. */
static void keep_payload(struct o2ib_transfer *transfer)
{
    uint32_t length = transfer->message->header.payload_length;

    transfer->payload_copy = malloc(MAX(length, 1));
    if (transfer->payload_copy)
        memcpy(transfer->payload_copy, transfer->frame + O2IB_IMMEDIATE_HEAD, length);
    transfer->frame = NULL;
    if (!transfer->payload_copy)
        o2ib_transfer_finalize(transfer, -ENOMEM);
}

static void abort_unless_held(struct o2ib_transfer *transfer)
{
    if (transfer->end_type == O2IB_IMMEDIATE)
        keep_payload(transfer);
    else if (is_held_elsewhere(transfer))
        transfer->frame = NULL;
    else
        o2ib_transfer_abort(transfer);
}

void o2ib_transfers_abort(struct o2ib_connection *connection)
{
    visit_each(connection, abort_unless_held);
}
