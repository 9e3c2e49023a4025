/* Turns a selection into the paths that workers read, and frees those that it replaces. */
#include "lnet/peer/peer.h"

#include <stdlib.h>

static void free_paths(struct rcu_callback *callback)
{
    free(CONTAINER_OF(callback, struct lnet_paths, grace));
}

static void retire_paths(struct lnet_paths *paths)
{
    if (paths)
        rcu_after_grace(&paths->grace, free_paths);
}

/* NULL, for want of memory, only sends workers to the control thread. */
static struct lnet_paths *make_paths(const struct lnet_peer *peer,
                                     const struct lnet_peer_ni *peer_ni,
                                     const struct lnet_selection *selection)
{
    const struct lnet_path *first = selection->path;
    bool knows_our_nids = peer->takes_pushes || (selection->count && !lnet_path_is_direct(first));
    uint32_t count = selection->count + (knows_our_nids ? selection->other_sources : 0);
    struct lnet_paths *paths = malloc(sizeof *paths + count * sizeof *first);

    if (paths) {
        paths->primary = peer->primary;
        paths->single_rail = peer->discovered && !peer->multi_rail;
        paths->impaired =
            peer_ni && peer->multi_rail && lnet_peer_has_several_nis(peer) &&
            (peer_ni->reported_down || peer_ni->unhealthy_paths.next != &peer_ni->unhealthy_paths);
        paths->count = selection->count;
        paths->forward_count = count;
        memcpy(paths->path, first, count * sizeof *first);
    }
    return paths;
}

/* Whether a rail is avoided only because another has failed, until its own ping ends. */
static bool has_untested_rail(const struct lnet_peer *peer)
{
    const struct lnet_peer_ni *peer_ni;
    const struct lnet_path_health *path;

    cds_list_for_each_entry(peer_ni, &peer->nis, peer_node) {
        cds_list_for_each_entry(path, &peer_ni->unhealthy_paths, peer_ni_node) {
            if (path->inferred && !path->ni->lnd->fallback_key)
                return true;
        }
    }
    return false;
}

static const char *fallback_cause(const struct lnet_node *node, const struct lnet_peer *peer,
                                  const struct lnet_lnd *preferred)
{
    const char *cause = "no such interface is up here";
    const struct lnet_peer_ni *peer_ni;

    if (peer->fallback_cause_is_open)
        return "a rail gets no answer, and the others are being tested";
    cds_list_for_each_entry(peer_ni, &peer->nis, peer_node) {
        for (unsigned i = 1; i < lnet_node_ni_count(node); i++) {
            const struct lnet_ni *ni = node->nis[i];

            if (ni->lnd->net_type != preferred->net_type || !lnet_ni_is_up(ni) ||
                !lnet_ni_reaches(ni, lnet_peer_ni_nid(peer_ni)))
                continue;
            if (!peer_ni->reported_down)
                return preferred->silence_cause ? preferred->silence_cause : "its paths fail";
            cause = "the peer's interfaces are down";
        }
    }
    return cause;
}

static void log_fallback(struct lnet_node *node, struct lnet_peer *peer,
                         const struct lnet_selection *selection)
{
    const struct lnet_path *path = &selection->path[0];
    /* A fall-back on a route is logged once, for the gateway. */
    bool fell_back = selection->count && path->is_fallback && lnet_path_is_direct(path);
    struct lnet_worker *control = node->control;
    bool is_open = fell_back && has_untested_rail(peer);

    if (peer->fell_back == fell_back && (is_open || !peer->fallback_cause_is_open))
        return;
    peer->fallback_cause_is_open = is_open;
    peer->fell_back = fell_back;
    if (fell_back)
        log_limited(&node->peers->log_limit, control->loop.now,
                    "traffic to %s falls back from %s to %s; '%s: false' forbids that; cause: %s",
                    nid_text(&peer->primary).text, selection->preferred->title,
                    path->queue->ni->lnd->title, path->queue->ni->lnd->fallback_key,
                    fallback_cause(node, peer, selection->preferred));
    else if (log_allowed(&node->peers->log_limit, control->loop.now))
        log_info("traffic to %s no longer falls back", nid_text(&peer->primary).text);
}

void lnet_peer_publish(struct lnet_node *node, struct lnet_peer *peer)
{
    struct lnet_paths *old = peer->paths;
    struct lnet_selection selection;
    struct lnet_peer_ni *peer_ni;
    bool primary_changed = false;

    assert(worker_is_current(&node->control->loop));
    peer->paths = NULL;
    if (peer->discovery_done) {
        lnet_select_to_node(node, peer, (struct lnet_path_constraints){0}, &selection);
        peer->paths = make_paths(peer, NULL, &selection);
        log_fallback(node, peer, &selection);
    }
    cds_list_for_each_entry(peer_ni, &peer->nis, peer_node) {
        struct lnet_table_entry *entry = &peer_ni->entry;

        lnet_select_to_nid(node, peer_ni, (struct lnet_path_constraints){0}, &selection);
        struct lnet_paths *old_to_nid = atomic_exchange_explicit(
            &entry->to_nid, make_paths(peer, peer_ni, &selection), memory_order_release);
        atomic_store_explicit(&entry->to_node, peer->paths, memory_order_release);
        primary_changed |=
            !nid_equal(old_to_nid ? &old_to_nid->primary : &entry->nid, &peer->primary);
        retire_paths(old_to_nid);
        if (peer_ni->is_gateway && peer->takes_pushes)
            lnet_routes_republish_soon(node);
    }
    retire_paths(old);
    if (primary_changed)
        atomic_fetch_add_explicit(&node->primary_generation, 1, memory_order_release);
}

static void publish_stale(struct flush *flush)
{
    struct lnet_peers *peers = CONTAINER_OF(flush, struct lnet_peers, publish);
    struct cds_list_head *node;

    while ((node = list_pop(&peers->stale)))
        lnet_peer_publish(peers->node, CONTAINER_OF(node, struct lnet_peer, stale_node));
}

void lnet_publish_init(struct lnet_peers *peers)
{
    CDS_INIT_LIST_HEAD(&peers->stale);
    peers->publish.run = publish_stale;
}

void lnet_peer_publish_soon(struct lnet_node *node, struct lnet_peer *peer)
{
    list_join(&peer->stale_node, &node->peers->stale);
    worker_flush_soon(&node->control->loop, &node->peers->publish);
}

void lnet_peers_publish(struct lnet_node *node)
{
    struct lnet_peer *peer;

    cds_list_for_each_entry(peer, &node->peers->all, node)
        lnet_peer_publish(node, peer);
}

void lnet_expect_nets(struct lnet_node *node, const struct lnet_expected_net *nets, size_t count)
{
    struct lnet_peers *peers = node->peers;

    peers->expected_net_count = (unsigned)MIN(count, ARRAY_LENGTH(peers->expected_nets));
    for (unsigned i = 0; i < peers->expected_net_count; i++)
        peers->expected_nets[i] = nets[i];
    lnet_peers_publish(node);
}

void lnet_peer_unpublish(struct lnet_peer *peer)
{
    list_leave(&peer->stale_node);
    retire_paths(peer->paths);
    peer->paths = NULL;
}
