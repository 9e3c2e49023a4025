/* What must hold of every o2ib NI between two loop iterations. */
#include "lib/verify.h"
#include "lnd/o2ib/internal.h"
#include "support.h"

static void check_credits(const struct o2ib_connection *connection)
{
    const struct o2ib_transfer *transfer;
    uint32_t incoming = 0;
    uint32_t outgoing = 0;

    cds_list_for_each_entry(transfer, &connection->transfers, node) {
        incoming += transfer->incoming;
        outgoing += !transfer->incoming;
    }
    REQUIRE(connection->peer_credits + incoming + connection->owed == connection->parameters.depth);
    REQUIRE(connection->credits <= connection->parameters.depth);
    REQUIRE(connection->outgoing_count == outgoing && outgoing <= connection->parameters.depth);
    REQUIRE(connection->noops_posted <= MIN(connection->posted, O2IB_NOOPS_MAX));
}

/* A later event or sweep would hide a missed flush, at the cost of latency. */
static void check_nothing_can_be_posted(struct o2ib_connection *connection)
{
    struct o2ib_peer *owner = connection->peer;

    if (!rc_send_room(connection->rc) || !rc_write_room(connection->rc))
        return;
    REQUIRE(cds_list_empty(&connection->ready));
    REQUIRE(cds_list_empty(&owner->waiting) || connection->state == O2IB_DRAINING ||
            !connection->credits || connection->wrs_to_prove ||
            connection->outgoing_count == connection->parameters.depth);
    REQUIRE(!(o2ib_connection_owes_noop(connection) || connection->owes_first_frame) ||
            connection->noops_posted == O2IB_NOOPS_MAX || o2ib_worker(owner)->has_faults);
}

/* Returns whether it has a deadline. */
static bool check_connection(struct o2ib_connection *connection)
{
    const struct o2ib_peer *owner = connection->peer;

    REQUIRE(list_is_member(&connection->active_node) == (connection->state == O2IB_ACTIVE));
    REQUIRE((owner->connecting == connection) == (connection->state == O2IB_CONNECTING));
    REQUIRE(!connection->rc == (connection->state == O2IB_CLOSED));
    REQUIRE(connection->rc || o2ib_connection_is_busy(connection));
    if (!o2ib_connection_may_post(connection))
        return connection->state < O2IB_ACCEPTED;
    check_credits(connection);
    if (!list_is_member(&owner->flush.node))
        check_nothing_can_be_posted(connection);
    return o2ib_connection_is_busy(connection) || connection->state == O2IB_DRAINING;
}

static void check_peer(struct lnd_peer *lnd_peer, void *unused)
{
    struct o2ib_peer *owner = o2ib_peer_of(lnd_peer);
    const struct o2ib_queue *queue = o2ib_queue_of(owner);
    struct o2ib_connection *connection;
    bool has_deadline = !cds_list_empty(&owner->waiting) && !list_is_member(&owner->flush.node);
    bool has_last_heard = !owner->last_heard;
    uint32_t count = 0;

    (void)unused;
    cds_list_for_each_entry(connection, &owner->connections, node) {
        has_deadline |= check_connection(connection);
        has_last_heard |= connection == owner->last_heard;
        count++;
    }
    REQUIRE(count == owner->connection_count && has_last_heard);
    REQUIRE(!owner->probing || cds_list_empty(&owner->active));
    if (queue->stopped)
        REQUIRE(!has_deadline && !list_is_member(&owner->watched_node) &&
                !list_is_member(&queue->sweep.node));
    else if (has_deadline)
        REQUIRE(list_is_member(&owner->watched_node) && list_is_member(&queue->sweep.node));
}

void check_invariants(const struct lnet_node *node)
{
    for (unsigned index = 0; index < lnet_node_ni_count(node); index++) {
        const struct lnet_ni *ni = node->nis[index];

        for (unsigned i = 0; ni->lnd == &o2ib_lnd && i < ni->queue_count; i++)
            lnet_ni_queue_for_each_peer(ni->queues[i], check_peer, NULL);
    }
}
