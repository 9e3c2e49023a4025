/* What a link's worker tells the control thread about the path and the peer. */
#include "lnet/internal.h"
#include "lnet/peer.h"

#include <stdlib.h>

/* The failures of one batch are one complaint. */
#define COMPLAINT_INTERVAL (250 * MILLISECOND)

enum news {
    NEWS_IN_USE,
    NEWS_FAILED,
    NEWS_ESTABLISHED,
    NEWS_RESTARTED,
};

struct report {
    struct task task;
    struct lnet_link *link; /* it outlives the report, since its `closed` task comes later */
    enum news news;
};

static void take_report(struct task *task)
{
    struct report *report = CONTAINER_OF(task, struct report, task);
    struct lnet_ni *ni = report->link->port->ni;
    struct lnet_peer_ni *peer_ni = lnet_peer_ni_find(ni->node, &report->link->peer);

    if (report->news == NEWS_IN_USE) {
        lnet_peer_link_changed(ni, &report->link->peer, true);
    } else if (peer_ni && report->news == NEWS_FAILED) {
        lnet_health_lower(ni, peer_ni);
        lnet_routes_doubt_gateway(ni->node, peer_ni);
    } else if (peer_ni) {
        lnet_health_hasten(ni->node, peer_ni);
        if (report->news == NEWS_RESTARTED)
            lnet_discovery_renew(ni->node, peer_ni);
    }
    free(report);
}

/* News only speeds things up, so it may be lost for want of memory. */
static void send_report(struct lnet_link *link, enum news news)
{
    struct report *report = malloc(sizeof *report);

    if (report) {
        *report = (struct report){.link = link, .news = news};
        worker_post(&link->port->ni->node->control->loop, &report->task, take_report);
    }
}

COLD void lnet_link_refresh(struct lnet_link *link, uint32_t generation)
{
    const struct lnet_node *node = link->port->ni->node;
    uint32_t peers_removed = atomic_load_explicit(&node->peers_removed, memory_order_relaxed);

    link->primary = lnet_primary_nid(node, &link->peer);
    link->primary_generation = generation;
    /* A peer that was removed and goes on talking is a peer again. */
    if (link->peers_removed != peers_removed)
        send_report(link, NEWS_IN_USE);
    link->peers_removed = peers_removed;
}

COLD void lnet_link_suffer(struct lnet_link *link)
{
    nanos now = link->port->worker->now;

    if (now < link->next_complaint)
        return;
    link->next_complaint = now + COMPLAINT_INTERVAL;
    send_report(link, NEWS_FAILED);
    lnet_link_reroute_backlog(link);
}

void lnet_link_established(struct lnet_link *link, bool restarted)
{
    link->next_complaint = 0;
    send_report(link, restarted ? NEWS_RESTARTED : NEWS_ESTABLISHED);
}
