/*
 * The health of a local NI. One that fails with several peers, which other NIs do reach, is itself
 * the likely cause. It is then avoided for every peer, until any peer answers through it.
 */
#include "lnet/peer/peer.h"
#include "lnet/peer/pinger.h"

static bool is_reached(const struct lnet_peer *peer)
{
    const struct lnet_peer_ni *peer_ni;

    cds_list_for_each_entry(peer_ni, &peer->nis, peer_node) {
        if (peer_ni->established)
            return true;
    }
    return false;
}

/* Picks at random, so that no dead peer keeps the NI out of use. A connected path comes first. */
static const struct lnet_peer_ni *pick_target(const struct lnet_ni *ni)
{
    const struct lnet_peer_ni *best = NULL;
    const struct lnet_peer_ni *peer_ni;
    const struct lnet_peer *peer;
    uint64_t best_score = 0;

    cds_list_for_each_entry(peer, &ni->node->peers->all, node) {
        if (!is_reached(peer))
            continue;
        cds_list_for_each_entry(peer_ni, &peer->nis, peer_node) {
            uint64_t score = (peer_ni->established >> ni->index & 1) << 63 |
                             random_next(&ni->node->control->random) >> 1;

            if (score >= best_score && lnet_ni_reaches(ni, lnet_peer_ni_nid(peer_ni))) {
                best = peer_ni;
                best_score = score;
            }
        }
    }
    return best;
}

static void schedule_ping(struct lnet_ni *ni, nanos delay)
{
    if (ni->health < LNET_HEALTH_MAX && ni->node->settings.health_sensitivity)
        worker_timer_ensure(&ni->node->control->loop, &ni->recovery, delay);
}

static void ping_ended(struct lnet_node *node, const struct lnet_query *query, int status,
                       const struct ping *ping)
{
    (void)ping;
    if (status)
        schedule_ping(query->context, node->settings.recovery_interval);
    else
        lnet_ni_health_restore(query->context);
}

static void send_ping(struct timer *timer)
{
    struct lnet_ni *ni = CONTAINER_OF(timer, struct lnet_ni, recovery);
    const struct lnet_peer_ni *target = pick_target(ni);
    struct lnet_query query = {.source = ni, .done = ping_ended, .context = ni};

    if (!target) {
        lnet_ni_health_restore(ni); /* only traffic can test it now */
        return;
    }
    query.target = *lnet_peer_ni_nid(target);
    if (lnet_pinger_ask(ni->node, &query))
        schedule_ping(ni, ni->node->settings.recovery_interval);
}

/* Peers are told that an NI with no health is down. */
static void publish_change(struct lnet_ni *ni, unsigned former)
{
    if (!former != !ni->health)
        lnet_peers_interfaces_changed(ni->node, false);
    else
        lnet_peers_publish(ni->node);
}

void lnet_ni_health_set(struct lnet_ni *ni, unsigned health)
{
    unsigned former = ni->health;

    lnet_ni_health_clear(ni);
    ni->health = health;
    ni->recovery.run = send_ping;
    schedule_ping(ni, ni->node->settings.recovery_interval);
    publish_change(ni, former);
}

bool lnet_ni_health_take_failure(struct lnet_ni *ni, const struct lnet_peer *peer)
{
    if (!is_reached(peer))
        return false;
    if (nid_is_any(&ni->failed_peer))
        ni->failed_peer = peer->primary;
    if (nid_equal(&ni->failed_peer, &peer->primary) || ni->health < LNET_HEALTH_MAX)
        return true;
    ni->health -= MIN(ni->health, ni->node->settings.health_sensitivity);
    log_limited(&ni->node->peers->log_limit, ni->node->control->loop.now,
                "avoiding %s (%s): it fails with %s and %s, which other interfaces reach",
                nid_text(&ni->nid).text, ni->interface, nid_text(&ni->failed_peer).text,
                nid_text(&peer->primary).text);
    ni->recovery.run = send_ping;
    schedule_ping(ni, 0);
    publish_change(ni, LNET_HEALTH_MAX);
    return true;
}

void lnet_ni_health_clear(struct lnet_ni *ni)
{
    ni->health = LNET_HEALTH_MAX;
    ni->failed_peer = nid_any;
    worker_timer_cancel(&ni->recovery);
}

void lnet_ni_health_restore(struct lnet_ni *ni)
{
    struct lnet_node *node = ni->node;
    unsigned former = ni->health;

    if (!node->settings.health_sensitivity)
        return; /* health stays as the operator has set it */
    lnet_ni_health_clear(ni);
    if (former == LNET_HEALTH_MAX)
        return;
    if (log_allowed(&node->peers->log_limit, node->control->loop.now))
        log_info("no longer avoiding %s (%s)", nid_text(&ni->nid).text, ni->interface);
    lnet_health_schedule_recovery(node, NULL);
    publish_change(ni, former);
}
