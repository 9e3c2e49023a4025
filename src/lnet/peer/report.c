/* What an LND peer's worker tells the control thread about the path and the peer. */

#include "lnet/peer/peer.h"

#include <stdlib.h>

/* The failures of one batch are reported once. */
#define FAILURE_REPORT_INTERVAL (250 * MILLISECOND)

enum report_kind {
    REPORT_IN_USE,
    REPORT_FAILED,
    REPORT_ESTABLISHED,
    REPORT_RESTARTED,
};

struct report {
    struct task task;
    struct lnd_peer *lnd_peer; /* it outlives the report, since its `closed` task comes later */
    enum report_kind kind;
};

static void take_report(struct task *task)
{
    struct report *report = CONTAINER_OF(task, struct report, task);
    struct lnet_ni *ni = report->lnd_peer->queue->ni;
    struct lnet_peer_ni *peer_ni = lnet_peer_ni_find(ni->node, &report->lnd_peer->nid);

    if (report->kind == REPORT_IN_USE) {
        lnet_peer_ni_set_connected(ni, &report->lnd_peer->nid, true);
    } else if (peer_ni && report->kind == REPORT_FAILED) {
        lnet_health_take_failure(ni, peer_ni);
        lnet_routes_probe_gateway(ni->node, peer_ni);
    } else if (peer_ni) {
        lnet_peer_quota_release(peer_ni);
        lnet_health_take_handshake(ni, peer_ni);
        if (report->kind == REPORT_RESTARTED)
            lnet_discovery_renew(ni->node, peer_ni);
    }
    free(report);
}

/* A report only makes recovery quicker, so it may be lost when there is no memory. */
static void send_report(struct lnd_peer *lnd_peer, enum report_kind kind)
{
    struct report *report = malloc(sizeof *report);

    if (report) {
        *report = (struct report){.lnd_peer = lnd_peer, .kind = kind};
        worker_post(&lnd_peer->queue->ni->node->control->loop, &report->task, take_report);
    }
}

COLD void lnd_peer_refresh(struct lnd_peer *lnd_peer, uint32_t generation)
{
    const struct lnet_node *node = lnd_peer->queue->ni->node;
    uint32_t peers_removed = atomic_load_explicit(&node->peers_removed, memory_order_relaxed);

    lnd_peer->primary = lnet_primary_nid(node, &lnd_peer->nid);
    lnd_peer->primary_generation = generation;
    /* A peer that the operator has deleted is added again if it goes on sending. */
    if (lnd_peer->peers_removed != peers_removed)
        send_report(lnd_peer, REPORT_IN_USE);
    lnd_peer->peers_removed = peers_removed;
}

COLD void lnd_peer_report_failure(struct lnd_peer *lnd_peer)
{
    nanos now = lnd_peer->queue->worker->now;

    if (now < lnd_peer->next_failure_report)
        return;
    lnd_peer->next_failure_report = now + FAILURE_REPORT_INTERVAL;
    send_report(lnd_peer, REPORT_FAILED);
    lnet_credits_fail_backlog(&lnd_peer->credits[LNET_CREDIT_REQUEST], 0);
}

COLD void lnd_peer_report_loss(struct lnd_peer *lnd_peer)
{
    lnd_peer->last_loss = ++lnd_peer->queue->losses;
}

void lnd_peer_established(struct lnd_peer *lnd_peer, bool restarted)
{
    if (restarted)
        lnd_peer_report_loss(lnd_peer);
    lnd_peer->next_failure_report = 0;
    send_report(lnd_peer, restarted ? REPORT_RESTARTED : REPORT_ESTABLISHED);
}
