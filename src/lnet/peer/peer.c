/* The peer table's writer: which NIDs make up which node, and for how long they are kept. */
#include "lnet/peer/peer.h"

#include "lnet/peer/pinger.h"

#include <errno.h>
#include <stdlib.h>

#define EVICTION_TRIES 64U
#define EXPIRY_INTERVAL (60 * SECOND)

static struct lnet_peer *create_peer(struct lnet_node *node, const struct nid *primary)
{
    struct lnet_peer *peer = calloc(1, sizeof *peer);

    if (!peer)
        return NULL;
    peer->primary = *primary;
    peer->discovery_done = !node->settings.discovery || lnet_node_find_ni(node, primary);
    CDS_INIT_LIST_HEAD(&peer->nis);
    cds_list_add_tail(&peer->node, &node->peers->all);
    worker_timer_ensure(&node->control->loop, &node->peers->expiry, EXPIRY_INTERVAL);
    return peer;
}

static void destroy_peer(struct lnet_peer *peer)
{
    lnet_peer_unpublish(peer);
    cds_list_del(&peer->node);
    free(peer);
}

struct lnet_peer_ni *lnet_peer_ni_find(const struct lnet_node *node, const struct nid *nid)
{
    struct lnet_table_entry *entry = lnet_table_find(node, nid);

    return entry ? CONTAINER_OF(entry, struct lnet_peer_ni, entry) : NULL;
}

static struct lnet_peer_ni *create_peer_ni(struct lnet_node *node, const struct nid *nid,
                                           struct lnet_peer *peer)
{
    struct lnet_peer_ni *peer_ni =
        node->peers->peer_ni_count < node->limits.peer_nis ? calloc(1, sizeof *peer_ni) : NULL;

    if (!peer_ni)
        return NULL;
    peer_ni->entry.nid = *nid;
    peer_ni->peer = peer;
    CDS_INIT_LIST_HEAD(&peer_ni->requests);
    CDS_INIT_LIST_HEAD(&peer_ni->unhealthy_paths);
    cds_list_add_tail(&peer_ni->peer_node, &peer->nis);
    rcu_table_add(node->peer_nis, lnet_hash_nid(node, nid), &peer_ni->entry.node);
    node->peers->peer_ni_count++;
    return peer_ni;
}

static void free_peer_ni(struct rcu_callback *callback)
{
    struct lnet_peer_ni *peer_ni = CONTAINER_OF(callback, struct lnet_peer_ni, grace);

    free(atomic_load_explicit(&peer_ni->entry.to_nid, memory_order_relaxed));
    free(peer_ni);
}

static void destroy_peer_ni(struct lnet_node *node, struct lnet_peer_ni *peer_ni)
{
    lnet_health_forget(peer_ni);
    lnet_peer_quota_release(peer_ni);
    cds_list_del(&peer_ni->peer_node);
    rcu_table_remove(node->peer_nis, &peer_ni->entry.node);
    atomic_fetch_add_explicit(&node->table_generation, 1, memory_order_release);
    node->peers->peer_ni_count--;
    rcu_after_grace(&peer_ni->grace, free_peer_ni);
}

struct lnet_peer_ni *lnet_peer_ni_get(struct lnet_node *node, const struct nid *nid)
{
    struct lnet_peer_ni *peer_ni = lnet_peer_ni_find(node, nid);

    if (peer_ni)
        return peer_ni;
    struct lnet_peer *peer = create_peer(node, nid);
    if (!peer)
        return NULL;
    peer_ni = create_peer_ni(node, nid, peer);
    if (peer_ni)
        lnet_peer_publish(node, peer);
    else
        destroy_peer(peer);
    return peer_ni;
}

struct lnet_peer_ni *lnet_peer_ni_get_target(struct lnet_node *node, const struct nid *nid)
{
    return lnet_select_has_network(node, nid) ? lnet_peer_ni_get(node, nid)
                                              : lnet_peer_ni_find(node, nid);
}

static bool is_in_use(struct lnet_peer_ni *peer_ni)
{
    return peer_ni->lnd_peers || peer_ni->is_gateway || peer_ni->pinging || peer_ni->pushing ||
           !cds_list_empty(&peer_ni->requests);
}

/* Until it is published again, workers ask the control thread about it. */
static void move_peer_ni(struct lnet_peer_ni *peer_ni, struct lnet_peer *to)
{
    if (peer_ni->peer != to)
        atomic_store_explicit(&peer_ni->entry.to_node, NULL, memory_order_relaxed);
    peer_ni->peer = to;
    cds_list_del(&peer_ni->peer_node);
    cds_list_add_tail(&peer_ni->peer_node, &to->nis);
}

static void attach_nid(struct lnet_node *node, struct lnet_peer *peer, struct lnet_peer_ni *peer_ni)
{
    struct lnet_peer *from = peer_ni->peer;

    move_peer_ni(peer_ni, peer);
    if (from == peer)
        return;
    if (cds_list_empty(&from->nis)) {
        destroy_peer(from);
        return;
    }
    if (nid_equal(&from->primary, lnet_peer_ni_nid(peer_ni)))
        from->primary = cds_list_first_entry(&from->nis, struct lnet_peer_ni, peer_node)->entry.nid;
    lnet_peer_publish(node, from);
}

/* A NID that the peer no longer has becomes a peer of its own, for as long as it is in use. */
static void detach_nid(struct lnet_node *node, struct lnet_peer *peer, struct lnet_peer_ni *peer_ni)
{
    if (!is_in_use(peer_ni)) {
        destroy_peer_ni(node, peer_ni);
        return;
    }
    struct lnet_peer *own = create_peer(node, lnet_peer_ni_nid(peer_ni));

    move_peer_ni(peer_ni, own ? own : peer);
    if (own)
        lnet_peer_publish(node, own);
}

void lnet_peer_set_nids(struct lnet_node *node, struct lnet_peer *peer, const struct nid *nids,
                        size_t count)
{
    struct cds_list_head former;
    bool primary_stays = false;

    list_take_all(&peer->nis, &former);
    for (size_t i = 0; i < count; i++) {
        struct lnet_peer_ni *peer_ni = lnet_peer_ni_find(node, &nids[i]);

        if (peer_ni)
            attach_nid(node, peer, peer_ni);
        else
            create_peer_ni(node, &nids[i], peer);
        primary_stays |= peer->discovered && nid_equal(&nids[i], &peer->primary);
    }
    while (!cds_list_empty(&former))
        detach_nid(node, peer, cds_list_first_entry(&former, struct lnet_peer_ni, peer_node));
    if (!primary_stays)
        peer->primary = nids[0];
}

int lnet_peer_configure(struct lnet_node *node, const struct nid *nids, size_t count,
                        bool multi_rail, struct error *error)
{
    for (size_t i = 0; i < count; i++) {
        if (lnet_node_find_ni(node, &nids[i]))
            return 0; /* one file often lists the whole cluster */
    }
    lnet_peers_make_room(node);
    struct lnet_peer_ni *primary = lnet_peer_ni_get(node, &nids[0]);
    if (!primary)
        return FAIL(error, -ENOMEM, "no room for peer %s: a node knows at most %u NIDs",
                    nid_text(&nids[0]).text, node->limits.peer_nis);
    struct lnet_peer *peer = primary->peer;

    lnet_peer_set_nids(node, peer, nids, count);
    peer->primary = nids[0];
    peer->configured = true;
    peer->discovery_done |= !multi_rail; /* a multi-rail peer must get our push first */
    peer->multi_rail = multi_rail;
    lnet_peer_publish(node, peer);
    return 0;
}

void lnet_peer_remove(struct lnet_node *node, struct lnet_peer *peer)
{
    struct cds_list_head former;

    list_take_all(&peer->nis, &former);
    while (!cds_list_empty(&former)) {
        struct lnet_peer_ni *peer_ni =
            cds_list_first_entry(&former, struct lnet_peer_ni, peer_node);

        /* An LND peer that is used again reports that. */
        peer_ni->lnd_peers = peer_ni->established = 0;
        detach_nid(node, peer, peer_ni);
    }
    peer->configured = false;
    if (cds_list_empty(&peer->nis))
        destroy_peer(peer);
    else
        lnet_peer_publish(node, peer);
    atomic_fetch_add_explicit(&node->peers_removed, 1, memory_order_relaxed);
    atomic_fetch_add_explicit(&node->primary_generation, 1, memory_order_release);
}

void lnet_peer_ni_set_connected(struct lnet_ni *ni, const struct nid *nid, bool open)
{
    lnet_peers_make_room(ni->node);

    struct lnet_peer_ni *peer_ni =
        open ? lnet_peer_ni_get(ni->node, nid) : lnet_peer_ni_find(ni->node, nid);
    uint64_t bit = UINT64_C(1) << ni->index;

    if (!peer_ni)
        return;
    peer_ni->lnd_peers = open ? peer_ni->lnd_peers | bit : peer_ni->lnd_peers & ~bit;
    peer_ni->established &= peer_ni->lnd_peers;
    peer_ni->peer->idle = false;
    if (ni->node->peers->connection_watcher)
        worker_timer_ensure(&ni->node->control->loop, ni->node->peers->connection_watcher, SECOND);
}

void lnet_peers_interfaces_changed(struct lnet_node *node, bool new_interface)
{
    struct lnet_peer *peer;

    lnet_pinger_announce(node, new_interface);
    lnet_health_schedule_recovery(node, NULL);
    lnet_routes_probe_gateway(node, NULL);
    cds_list_for_each_entry(peer, &node->peers->all, node) {
        lnet_peer_publish(node, peer);
        lnet_discovery_update(node, peer);
    }
}

static void forget(struct lnet_node *node, struct lnet_peer *peer)
{
    struct lnet_peer_ni *peer_ni;
    struct lnet_peer_ni *next;

    cds_list_for_each_entry_safe(peer_ni, next, &peer->nis, peer_node)
        destroy_peer_ni(node, peer_ni);
    destroy_peer(peer);
}

static bool is_unused(struct lnet_peer *peer)
{
    struct lnet_peer_ni *peer_ni;

    cds_list_for_each_entry(peer_ni, &peer->nis, peer_node) {
        if (is_in_use(peer_ni))
            return false;
    }
    return !peer->configured;
}

void lnet_peers_make_room(struct lnet_node *node)
{
    struct lnet_peers *peers = node->peers;
    uint32_t most = node->limits.peer_nis - MIN(PING_INTERFACES_MAX, node->limits.peer_nis / 4);

    for (unsigned i = 0; i < EVICTION_TRIES && peers->peer_ni_count >= most; i++) {
        struct lnet_peer *peer = cds_list_first_entry(&peers->all, struct lnet_peer, node);

        if (is_unused(peer))
            forget(node, peer);
        else
            cds_list_add_tail(list_pop(&peers->all), &peers->all);
    }
}

/* A peer behind a router has no LND peer, so only lookups show that it is in use. */
static bool was_looked_up(struct lnet_peer *peer)
{
    struct lnet_peer_ni *peer_ni;
    bool looked_up = false;

    cds_list_for_each_entry(peer_ni, &peer->nis, peer_node)
        looked_up |=
            atomic_exchange_explicit(&peer_ni->entry.looked_up, false, memory_order_relaxed);
    return looked_up;
}

static void expire(struct timer *timer)
{
    struct lnet_peers *peers = CONTAINER_OF(timer, struct lnet_peers, expiry);
    struct lnet_peer *peer;
    struct lnet_peer *next;

    cds_list_for_each_entry_safe(peer, next, &peers->all, node) {
        bool was_idle = peer->idle;

        peer->idle = !was_looked_up(peer) && is_unused(peer);
        if (peer->idle && was_idle)
            forget(peers->node, peer);
    }
    /* This empties the workers' caches, so that the next message to each peer looks it up. */
    atomic_fetch_add_explicit(&peers->node->table_generation, 1, memory_order_release);
    if (!cds_list_empty(&peers->all))
        worker_timer_ensure(&peers->node->control->loop, timer, EXPIRY_INTERVAL);
}

int lnet_peers_create(struct lnet_node *node, struct error *error)
{
    struct lnet_peers *peers = calloc(1, sizeof *peers);

    if (!peers)
        return FAIL(error, -ENOMEM, "out of memory for the peer table");
    node->peers = peers;
    peers->node = node;
    peers->expiry.run = expire;
    CDS_INIT_LIST_HEAD(&peers->all);
    CDS_INIT_LIST_HEAD(&peers->quotas);
    CDS_INIT_LIST_HEAD(&peers->udsps);
    lnet_discovery_init(peers);
    lnet_health_init(peers);
    lnet_publish_init(peers);
    lnet_routes_init(peers);
    return 0;
}

void lnet_peers_destroy(struct lnet_node *node)
{
    struct lnet_peers *peers = node->peers;
    struct lnet_peer *peer;
    struct lnet_peer *next;

    if (!peers)
        return;
    cds_list_for_each_entry_safe(peer, next, &peers->all, node)
        forget(node, peer);
    lnet_health_clear(node, NULL);
    lnet_routes_destroy(peers);
    lnet_udsps_destroy(peers);
    worker_timer_cancel(&peers->expiry);
    worker_timer_cancel(&peers->hold_sweep);
    worker_timer_cancel(&peers->recovery);
    worker_flush_cancel(&peers->publish);
    free(peers);
}
