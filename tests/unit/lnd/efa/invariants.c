/* What must hold of every EFA NI between two loop iterations. */
#include "lib/verify.h"
#include "lnd/efa/efa.h"
#include "support.h"

#define IS_PENDING(timer_or_flush) list_is_member(&(timer_or_flush).node)

static void check_peer(struct lnd_peer *lnd_peer, void *unused)
{
    struct efa_peer *peer = efa_peer_of(lnd_peer);
    struct efa_queue *queue = efa_queue_of(peer);
    bool has_transfers = peer->initiator.transfers || peer->responder.transfers;

    (void)unused;
    REQUIRE(has_transfers || (!peer->kept_bytes && !peer->source_bytes));
    if (!queue->channel.qp) {
        REQUIRE(!list_is_member(&peer->ni_queue_node) && !list_is_member(&peer->sweep_node) &&
                !list_is_member(&peer->slab_node));
        return;
    }
    REQUIRE(list_is_member(&peer->ah_node) == (peer->ah != NULL));
    REQUIRE(!peer->is_unblocked ||
            (peer->ah && !peer->paused_until && cds_list_empty(&peer->answers) &&
             cds_list_empty(&peer->requests)));
    REQUIRE(!peer->posted || IS_PENDING(queue->sweep) || !has_transfers);
    REQUIRE(cds_list_empty(&peer->transfers) ||
            (list_is_member(&peer->sweep_node) && IS_PENDING(queue->sweep)));
    REQUIRE(cds_list_empty(&peer->slab_waiters) ||
            (list_is_member(&peer->slab_node) && IS_PENDING(queue->slab_retry)));
    REQUIRE(!peer->paused_until ||
            (IS_PENDING(queue->unpause) && queue->unpause.due <= peer->paused_until));

    /* A later event or sweep would hide a peer that is not scheduled, at the cost of latency. */
    if (peer->ah && !peer->posted && !list_is_member(&peer->ni_queue_node))
        REQUIRE(cds_list_empty(&peer->answers) &&
                (cds_list_empty(&peer->requests) || peer->initiator.state != EFA_ACTIVE));
}

static void check_channel(const struct efa_channel *channel)
{
    REQUIRE(channel->qp || (!ev_is_active(&channel->readable) && !IS_PENDING(channel->poller) &&
                            !IS_PENDING(channel->withhold_timer)));
}

static void check_queue(struct efa_queue *queue)
{
    check_channel(&queue->channel);
    if (queue->channel.qp)
        REQUIRE(cds_list_empty(&queue->ready) || IS_PENDING(queue->flush) ||
                !verbs_qp_room(queue->channel.qp));
    else
        REQUIRE(!IS_PENDING(queue->flush) && !IS_PENDING(queue->slab_retry) &&
                !IS_PENDING(queue->sweep) && !IS_PENDING(queue->unpause));
    lnet_ni_queue_for_each_peer(&queue->lnet, check_peer, NULL);
}

static void check_manager(struct efa_manager *manager)
{
    check_channel(&manager->channel);
    REQUIRE(cds_list_empty(&manager->untrusted) == !manager->untrusted_queued);
    REQUIRE(cds_list_empty(&manager->rnr_waiters) || IS_PENDING(manager->retry));
    REQUIRE(cds_list_empty(&manager->ah_waiters) || IS_PENDING(manager->ah_retry));
    if (!manager->channel.qp) {
        REQUIRE(!IS_PENDING(manager->flush) && !IS_PENDING(manager->retry) &&
                !IS_PENDING(manager->ah_retry));
        REQUIRE(!manager->untrusted_queued && cds_list_empty(&manager->send_queue) &&
                cds_list_empty(&manager->posted));
    } else if (!IS_PENDING(manager->flush)) {
        REQUIRE(cds_list_empty(&manager->send_queue) || !verbs_qp_room(manager->channel.qp));
        REQUIRE(!manager->untrusted_queued ||
                manager->untrusted_active >= efa_limits.untrusted_active);
    }
}

void check_invariants(const struct lnet_node *lnet)
{
    for (unsigned index = 0; index < lnet_node_ni_count(lnet); index++) {
        struct lnet_ni *ni = lnet->nis[index];

        if (ni->lnd != &efa_lnd)
            continue;
        check_manager(&CONTAINER_OF(ni, struct efa_ni, lnet)->manager);
        for (unsigned i = 0; i < ni->queue_count; i++)
            check_queue(CONTAINER_OF(ni->queues[i], struct efa_queue, lnet));
    }
}
