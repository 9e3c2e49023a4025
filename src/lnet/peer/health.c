/*
 * Health, with the kernel's figures, but kept for a path: one local and one remote NI. The kernel
 * keeps it for each end alone, so there one dead peer can lower a working NI's health for all
 * peers.
 */
#include "lnet/peer/peer.h"
#include "lnet/peer/pinger.h"
#include "lnet/peer/rail.h"

#include <errno.h>
#include <stdlib.h>

#define RECOVERY_INTERVAL_MAX (900 * SECOND)

static struct lnet_path_health *find(const struct lnet_ni *ni, const struct lnet_peer_ni *peer_ni)
{
    struct lnet_path_health *path;

    cds_list_for_each_entry(path, &peer_ni->unhealthy_paths, peer_ni_node) {
        if (path->ni == ni)
            return path;
    }
    return NULL;
}

unsigned lnet_health_of(const struct lnet_ni *ni, const struct lnet_peer_ni *peer_ni)
{
    const struct lnet_path_health *path = find(ni, peer_ni);

    return path ? path->health : LNET_HEALTH_MAX;
}

static void schedule(struct lnet_path_health *path, nanos delay)
{
    struct lnet_node *node = path->ni->node;

    path->next_ping = node->control->loop.now + delay;
    worker_timer_before(&node->control->loop, &node->peers->recovery, path->next_ping);
}

static void forget_path(struct lnet_path_health *path)
{
    cds_list_del(&path->node);
    cds_list_del(&path->peer_ni_node);
    free(path);
}

/* Health only chooses among paths, so a peer with one is never marked and never pinged. */
static bool has_other_paths(const struct lnet_ni *ni, const struct lnet_peer_ni *peer_ni)
{
    const struct lnet_peer *peer = peer_ni->peer;

    if (lnet_peer_has_several_nis(peer))
        return true;
    if (peer->discovery_done && !peer->multi_rail)
        return false;
    for (unsigned i = 1; i < lnet_node_ni_count(ni->node); i++) {
        if (ni->node->nis[i] != ni && lnet_ni_reaches(ni->node->nis[i], &peer_ni->entry.nid))
            return true;
    }
    return false;
}

static struct lnet_path_health *add_path(struct lnet_ni *ni, struct lnet_peer_ni *peer_ni,
                                         nanos ping_delay)
{
    struct lnet_path_health *path = malloc(sizeof *path);

    if (!path)
        return NULL;
    *path = (struct lnet_path_health){.ni = ni, .peer_ni = peer_ni, .health = LNET_HEALTH_MAX};
    cds_list_add_tail(&path->node, &ni->node->peers->unhealthy_paths);
    cds_list_add_tail(&path->peer_ni_node, &peer_ni->unhealthy_paths);
    schedule(path, ping_delay);
    return path;
}

/* NULL if the path's health is not kept. Publish the peer afterwards. */
static struct lnet_path_health *lower(struct lnet_ni *ni, struct lnet_peer_ni *peer_ni)
{
    const struct lnet_settings *settings = &ni->node->settings;
    struct lnet_path_health *path = find(ni, peer_ni);

    if (!settings->health_sensitivity)
        return NULL;
    if (!path && ni->state == LNET_NI_ACTIVE && has_other_paths(ni, peer_ni))
        path = add_path(ni, peer_ni, settings->recovery_interval);
    if (path) {
        path->inferred = false;
        path->failed_since_ping = true;
        path->health -= MIN(path->health, settings->health_sensitivity);
    }
    return path;
}

/*
 * A rail that has never answered may be blocked like the one that failed, so other networks go
 * first until it does. It stays above the failed path, and above the paths across rails. A
 * connected rail keeps its traffic, and the LND reports it if the ping stalls.
 */
static void probe_rail(struct lnet_ni *ni, struct lnet_peer_ni *peer_ni, void *context)
{
    const struct lnet_path_health *failed = context;
    const struct lnet_query query = {
        .target = peer_ni->entry.nid, .source = ni, .class = LNET_QUERY_BACKGROUND};
    struct lnet_path_health *path;

    if (find(ni, peer_ni) || !lnet_ni_is_up(ni))
        return;
    if (peer_ni->established >> ni->index & 1) {
        lnet_pinger_ask(ni->node, &query);
    } else if ((path = add_path(ni, peer_ni, 0))) {
        path->inferred = true;
        path->health = MIN(failed->health + LNET_HEALTH_UNTRIED_RAIL, LNET_HEALTH_MAX - 1);
    }
}

static void probe_other_rails(struct lnet_path_health *failed)
{
    struct lnet_node *node = failed->ni->node;
    struct lnet_peer *peer = failed->peer_ni->peer;

    if (peer->multi_rail && node->control->loop.now >= peer->next_rail_probe) {
        peer->next_rail_probe = node->control->loop.now + LNET_STALL_TIME;
        lnet_rail_for_each(node, peer, nid_net(&failed->ni->nid), probe_rail, failed);
    }
}

void lnet_health_take_failure(struct lnet_ni *ni, struct lnet_peer_ni *peer_ni)
{
    struct lnet_peer *peer = peer_ni->peer;
    bool is_first = !find(ni, peer_ni);
    struct lnet_path_health *path = lower(ni, peer_ni);

    peer_ni->established &= ~(UINT64_C(1) << ni->index);
    peer_ni->failed_undiscovered = !peer->discovered;
    if (!path)
        return;
    if (is_first)
        probe_other_rails(path);
    if (!path->counted_for_ni && !peer_ni->reported_down)
        path->counted_for_ni = lnet_ni_health_take_failure(ni, peer);
    lnet_peer_publish_soon(ni->node, peer);
}

void lnet_health_take_handshake(struct lnet_ni *ni, struct lnet_peer_ni *peer_ni)
{
    peer_ni->established |= peer_ni->lnd_peers & UINT64_C(1) << ni->index;
    peer_ni->failed_undiscovered = false;
    lnet_ni_health_restore(ni);
    lnet_health_schedule_recovery(ni->node, peer_ni);
}

void lnet_health_take_status(struct lnet_node *node, struct lnet_peer_ni *peer_ni, bool up)
{
    struct lnet_selection selection;

    peer_ni->reported_down = !up;
    if (up && !peer_ni->failed_undiscovered) {
        lnet_health_schedule_recovery(node, peer_ni);
    } else if (cds_list_empty(&peer_ni->unhealthy_paths)) {
        /* The push that says that it is up again may be lost, or be overtaken by an older one. */
        lnet_select_to_nid(node, peer_ni, (struct lnet_path_constraints){0}, &selection);
        if (selection.count && nid_equal(&selection.path->hop, lnet_peer_ni_nid(peer_ni)))
            lower(selection.path[0].queue->ni, peer_ni);
    }
    if (peer_ni->failed_undiscovered && !cds_list_empty(&peer_ni->unhealthy_paths))
        probe_other_rails(
            cds_list_first_entry(&peer_ni->unhealthy_paths, struct lnet_path_health, peer_ni_node));
    peer_ni->failed_undiscovered = false;
}

static void back_off(struct lnet_path_health *path, unsigned doublings)
{
    nanos interval = path->ni->node->settings.recovery_interval;

    for (unsigned i = 0; i < doublings && interval < RECOVERY_INTERVAL_MAX; i++)
        interval *= 2;
    schedule(path, MIN(interval, RECOVERY_INTERVAL_MAX));
}

/*
 * A path can report a failure during a recovery ping and still carry that ping. If that happens
 * once, an outage has just ended. If it recurs, the pings back off: each loses as much health as
 * its answer gains, so they would otherwise run at full speed for ever.
 */
static void take_answer(struct lnet_path_health *path)
{
    path->health += path->ni->node->settings.health_sensitivity;
    path->ping_count = 0;
    path->answers_with_failures = path->failed_since_ping ? path->answers_with_failures + 1 : 0;
    if (path->health >= LNET_HEALTH_MAX)
        forget_path(path);
    else if (path->answers_with_failures >= 2)
        back_off(path, path->answers_with_failures - 2);
    else
        schedule(path, 0);
}

static void ping_ended(struct lnet_node *node, const struct lnet_query *query, int status,
                       const struct ping *ping)
{
    struct lnet_peer_ni *peer_ni = lnet_peer_ni_find(node, &query->target);
    struct lnet_path_health *path = peer_ni ? find(query->source, peer_ni) : NULL;

    (void)ping;
    if (!path)
        return;
    if (status) {
        back_off(path, ++path->ping_count);
        return;
    }
    peer_ni->reported_down = false;
    peer_ni->established |= peer_ni->lnd_peers & UINT64_C(1) << path->ni->index;
    lnet_ni_health_restore(path->ni);
    take_answer(path);
    lnet_peer_publish_soon(node, peer_ni->peer);
    lnet_discovery_update(node, peer_ni->peer);
}

static void send_due_pings(struct timer *timer)
{
    struct lnet_peers *peers = CONTAINER_OF(timer, struct lnet_peers, recovery);
    struct worker *control = &peers->node->control->loop;
    struct lnet_path_health *path;

    if (!peers->node->settings.health_sensitivity)
        return; /* health stays as the operator has set it */
    cds_list_for_each_entry(path, &peers->unhealthy_paths, node) {
        const struct lnet_query query = {
            .target = path->peer_ni->entry.nid,
            .source = path->ni,
            .class = LNET_QUERY_BACKGROUND,
            .done = ping_ended,
        };

        if (path->next_ping == NEVER)
            continue;
        if (path->next_ping > control->now) {
            worker_timer_before(control, timer, path->next_ping);
        } else if (lnet_pinger_ask(peers->node, &query) == 0) {
            path->pinged_at = control->now;
            path->failed_since_ping = false;
            path->next_ping = NEVER;
        } else {
            back_off(path, ++path->ping_count);
        }
    }
}

/*
 * Moves the next ping to one second after the last, even if that is unanswered, since it may have
 * been lost in the outage. It comes no sooner, because a ping can itself cause the handshake that
 * leads here.
 */
static void advance_ping(struct lnet_path_health *path)
{
    nanos now = path->ni->node->control->loop.now;
    nanos due = MAX(path->pinged_at + LNET_STALL_TIME, now);

    path->ping_count = 0;
    if (due < path->next_ping)
        schedule(path, due - now);
}

void lnet_health_schedule_recovery(struct lnet_node *node, const struct lnet_peer_ni *peer_ni)
{
    struct lnet_path_health *path;

    if (peer_ni) {
        cds_list_for_each_entry(path, &peer_ni->unhealthy_paths, peer_ni_node)
            advance_ping(path);
    } else {
        cds_list_for_each_entry(path, &node->peers->unhealthy_paths, node)
            advance_ping(path);
    }
}

void lnet_health_forget(struct lnet_peer_ni *peer_ni)
{
    struct lnet_path_health *path;
    struct lnet_path_health *next;

    cds_list_for_each_entry_safe(path, next, &peer_ni->unhealthy_paths, peer_ni_node)
        forget_path(path);
}

void lnet_health_clear(struct lnet_node *node, const struct lnet_ni *ni)
{
    struct lnet_path_health *path;
    struct lnet_path_health *next;

    cds_list_for_each_entry_safe(path, next, &node->peers->unhealthy_paths, node) {
        if (ni && path->ni != ni)
            continue;
        path->peer_ni->reported_down = false; /* no ping is left to find it up again */
        forget_path(path);
    }
    for (unsigned i = 0; i < LNET_NIS_MAX; i++) {
        if (node->nis_by_index[i] && (!ni || ni->index == i))
            lnet_ni_health_clear(node->nis_by_index[i]);
    }
}

int lnet_health_set(struct lnet_node *node, struct lnet_peer_ni *peer_ni, unsigned health)
{
    lnet_peer_publish_soon(node, peer_ni->peer);
    if (health == LNET_HEALTH_MAX) {
        peer_ni->reported_down = false; /* no ping is left to find it up again */
        lnet_health_forget(peer_ni);
        return 0;
    }
    for (unsigned i = 1; i < lnet_node_ni_count(node); i++) {
        struct lnet_ni *ni = node->nis[i];
        struct lnet_path_health *path = find(ni, peer_ni);

        if (!lnet_ni_reaches(ni, lnet_peer_ni_nid(peer_ni)))
            continue;
        if (!path && !(path = add_path(ni, peer_ni, node->settings.recovery_interval)))
            return -ENOMEM;
        path->health = health;
    }
    return 0;
}

void lnet_health_init(struct lnet_peers *peers)
{
    CDS_INIT_LIST_HEAD(&peers->unhealthy_paths);
    peers->recovery.run = send_due_pings;
}
