/*
 * Health, with the kernel's figures, but of a path: one local and one remote interface. The kernel
 * blames each end alone, so that one dead peer can turn a sound EFA device away from all the
 * others.
 */
#include "lnet/peer.h"
#include "lnet/pinger.h"

#include <stdlib.h>

#define RECOVERY_INTERVAL_MAX (900 * SECOND)

static struct lnet_ailment *find(const struct lnet_ni *ni, const struct lnet_peer_ni *peer_ni)
{
    struct lnet_ailment *ailment;

    cds_list_for_each_entry(ailment, &peer_ni->ailments, peer_ni_node) {
        if (ailment->ni == ni)
            return ailment;
    }
    return NULL;
}

unsigned lnet_health_of(const struct lnet_ni *ni, const struct lnet_peer_ni *peer_ni)
{
    const struct lnet_ailment *ailment = find(ni, peer_ni);

    return ailment ? ailment->health : LNET_HEALTH_MAX;
}

static void schedule(struct lnet_ailment *ailment, nanos delay)
{
    struct lnet_node *node = ailment->ni->node;

    ailment->next_ping = node->control->loop.now + delay;
    worker_timer_before(&node->control->loop, &node->peers->recovery, ailment->next_ping);
}

static void cure(struct lnet_ailment *ailment)
{
    cds_list_del(&ailment->node);
    cds_list_del(&ailment->peer_ni_node);
    free(ailment);
}

/* Health only chooses among paths, so a peer with one is never marked and never pinged. */
static bool has_other_paths(const struct lnet_ni *ni, const struct lnet_peer_ni *peer_ni)
{
    const struct lnet_peer *peer = peer_ni->peer;

    if (lnet_peer_has_several_nis(peer))
        return true;
    if (peer->settled && !peer->multi_rail)
        return false;
    for (unsigned i = 1; i < lnet_node_ni_count(ni->node); i++) {
        if (ni->node->nis[i] != ni && lnet_ni_reaches(ni->node->nis[i], &peer_ni->entry.nid))
            return true;
    }
    return false;
}

void lnet_health_lower(struct lnet_ni *ni, struct lnet_peer_ni *peer_ni)
{
    struct lnet_node *node = ni->node;
    unsigned sensitivity = node->settings.health_sensitivity;
    struct lnet_ailment *ailment = find(ni, peer_ni);

    if (!ailment) {
        if (sensitivity == 0 || !has_other_paths(ni, peer_ni) ||
            !(ailment = malloc(sizeof *ailment)))
            return;
        *ailment = (struct lnet_ailment){.ni = ni, .peer_ni = peer_ni, .health = LNET_HEALTH_MAX};
        cds_list_add_tail(&ailment->node, &node->peers->ailments);
        cds_list_add_tail(&ailment->peer_ni_node, &peer_ni->ailments);
        schedule(ailment, node->settings.recovery_interval);
    }
    ailment->failed_since_ping = true;
    ailment->health -= MIN(ailment->health, sensitivity);
    lnet_peer_publish(node, peer_ni->peer);
}

void lnet_health_take_status(struct lnet_node *node, struct lnet_peer_ni *peer_ni, bool up)
{
    struct lnet_selection selection;

    peer_ni->reported_down = !up;
    if (up) {
        lnet_health_hasten(node, peer_ni);
    } else if (cds_list_empty(&peer_ni->ailments)) {
        /* The push that says that it is up again may be lost, or be overtaken by older news. */
        lnet_select_to_nid(node, peer_ni, (struct lnet_demands){0}, &selection);
        if (selection.count && nid_equal(&selection.path[0].hop, lnet_peer_ni_nid(peer_ni)))
            lnet_health_lower(selection.path[0].port->ni, peer_ni);
    }
}

static void back_off(struct lnet_ailment *ailment, unsigned doublings)
{
    nanos interval = ailment->ni->node->settings.recovery_interval;

    for (unsigned i = 0; i < doublings && interval < RECOVERY_INTERVAL_MAX; i++)
        interval *= 2;
    schedule(ailment, MIN(interval, RECOVERY_INTERVAL_MAX));
}

/*
 * A path can fail under a ping and still carry it. Once, that is the end of an outage. If it goes
 * on, each ping costs the health that its answer brings, and they would never stop.
 */
static void take_answer(struct lnet_ailment *ailment)
{
    ailment->health += ailment->ni->node->settings.health_sensitivity;
    ailment->ping_count = 0;
    ailment->relapses = ailment->failed_since_ping ? ailment->relapses + 1 : 0;
    if (ailment->health >= LNET_HEALTH_MAX)
        cure(ailment);
    else if (ailment->relapses >= 2)
        back_off(ailment, ailment->relapses - 2);
    else
        schedule(ailment, 0);
}

static void ping_ended(struct lnet_node *node, const struct lnet_query *query, int status,
                       const struct ping *ping)
{
    struct lnet_peer_ni *peer_ni = lnet_peer_ni_find(node, &query->target);
    struct lnet_ailment *ailment = peer_ni ? find(query->source, peer_ni) : NULL;

    (void)ping;
    if (!ailment)
        return;
    if (status) {
        back_off(ailment, ++ailment->ping_count);
        return;
    }
    peer_ni->reported_down = false;
    take_answer(ailment);
    lnet_peer_publish(node, peer_ni->peer);
    lnet_discovery_update(node, peer_ni->peer);
}

static void send_due_pings(struct timer *timer)
{
    struct lnet_peers *peers = CONTAINER_OF(timer, struct lnet_peers, recovery);
    struct worker *control = &peers->node->control->loop;
    struct lnet_ailment *ailment;

    cds_list_for_each_entry(ailment, &peers->ailments, node) {
        const struct lnet_query query = {
            .target = ailment->peer_ni->entry.nid,
            .source = ailment->ni,
            .done = ping_ended,
        };

        if (ailment->next_ping == NEVER)
            continue;
        if (ailment->next_ping > control->now) {
            worker_timer_before(control, timer, ailment->next_ping);
        } else if (lnet_pinger_ask(peers->node, &query) == 0) {
            ailment->pinged_at = control->now;
            ailment->failed_since_ping = false;
            ailment->next_ping = NEVER;
        } else {
            back_off(ailment, ++ailment->ping_count);
        }
    }
}

/*
 * To a second after the last ping, even if that is still out: it may have been lost in the outage.
 * No sooner, since the sign of life may be a handshake that our pings or the peer's have caused.
 */
static void hasten(struct lnet_ailment *ailment)
{
    nanos now = ailment->ni->node->control->loop.now;
    nanos due = MAX(ailment->pinged_at + LNET_STALL_TIME, now);

    ailment->ping_count = 0;
    if (due < ailment->next_ping)
        schedule(ailment, due - now);
}

void lnet_health_hasten(struct lnet_node *node, const struct lnet_peer_ni *peer_ni)
{
    struct lnet_ailment *ailment;

    if (peer_ni) {
        cds_list_for_each_entry(ailment, &peer_ni->ailments, peer_ni_node)
            hasten(ailment);
    } else {
        cds_list_for_each_entry(ailment, &node->peers->ailments, node)
            hasten(ailment);
    }
}

void lnet_health_forget(struct lnet_peer_ni *peer_ni)
{
    struct lnet_ailment *ailment;
    struct lnet_ailment *next;

    cds_list_for_each_entry_safe(ailment, next, &peer_ni->ailments, peer_ni_node)
        cure(ailment);
}

void lnet_health_clear(struct lnet_node *node, const struct lnet_ni *ni)
{
    struct lnet_ailment *ailment;
    struct lnet_ailment *next;

    cds_list_for_each_entry_safe(ailment, next, &node->peers->ailments, node) {
        if (ni && ailment->ni != ni)
            continue;
        ailment->peer_ni->reported_down = false; /* no ping is left to find it up again */
        cure(ailment);
    }
}

void lnet_health_init(struct lnet_peers *peers)
{
    CDS_INIT_LIST_HEAD(&peers->ailments);
    peers->recovery.run = send_due_pings;
}
