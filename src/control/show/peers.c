/* `peer show`. */
#include "control/show/show.h"
#include "lnet/peer/peer.h"

/* The kernel's bits of `peer state`, as far as a peer here can have them. */
enum {
    STATE_MULTI_RAIL = 1 << 0,
    STATE_NO_DISCOVERY = 1 << 1,
    STATE_CONFIGURED = 1 << 3,
    STATE_DISCOVERED = 1 << 4,
    STATE_DISCOVERING = 1 << 6,
    STATE_NIDS_UP_TO_DATE = 1 << 8,
    STATE_PING_SENT = 1 << 9,
    STATE_PUSH_SENT = 1 << 10,
    STATE_LOCK_PRIMARY = 1 << 20,
};

/* The sum of the LND peers for one NID. */
struct usage {
    struct lnet_traffic traffic;
    json_int_t credits;
    json_int_t in_flight;
    json_int_t most_in_flight;
    json_int_t backlog;
    json_int_t held;
    json_int_t router_waiting;
};

static struct usage usage_of(const struct view *view, const struct nid *nid)
{
    size_t count;
    const struct lnd_peer_stats *lnd_peers = lnet_stats_for_nid(&view->stats, nid, &count);
    const struct lnet_ni *first = count ? NULL : lnet_first_ni_reaching(view->node, nid);
    struct usage usage = {.credits = first ? first->tunables.peer_credits : 0};

    for (size_t i = 0; i < count; i++) {
        lnet_traffic_add(&usage.traffic, &lnd_peers[i].traffic);
        usage.credits += lnd_peers[i].ni->tunables.peer_credits;
        usage.in_flight += lnd_peers[i].in_flight;
        usage.most_in_flight += lnd_peers[i].most_in_flight;
        usage.backlog += lnd_peers[i].backlog;
        usage.held += lnd_peers[i].held;
        usage.router_waiting += lnd_peers[i].router_waiting;
    }
    return usage;
}

/* As in the kernel, messages that wait make these negative. A router buffer takes no credit. */
static json_t *show_credits(const struct usage *usage)
{
    json_int_t available = usage->credits - usage->in_flight - usage->backlog;
    json_int_t router = usage->router_waiting ? -usage->router_waiting : usage->credits;

    return json_pack("{s:I, s:I, s:I, s:I, s:I, s:I, s:I}", "max_ni_tx_credits", usage->credits,
                     "available_tx_credits", available, "min_tx_credits",
                     MIN(available, usage->credits - usage->most_in_flight), "tx_q_num_of_buf",
                     usage->backlog, "available_rtr_credits", router, "min_rtr_credits", router,
                     "refcount", 1 + usage->held);
}

/* That of its worst path. */
static json_t *show_health(const struct view *view, const struct lnet_peer_ni *peer_ni,
                           const uint64_t counters[LNET_PEER_COUNTERS])
{
    const struct lnet_path_health healthy = {.health = LNET_HEALTH_MAX};
    const struct lnet_path_health *worst = &healthy;
    const struct lnet_path_health *path;
    nanos now = view->node->control->loop.now;

    cds_list_for_each_entry(path, &peer_ni->unhealthy_paths, peer_ni_node) {
        if (path->health < worst->health)
            worst = path;
    }
    bool ping_is_ahead = worst->next_ping != NEVER && worst->next_ping > now;
    const struct count counts[] = {
        {"health value", peer_ni->reported_down ? 0 : worst->health},
        {"dropped", counters[LNET_PEER_UNREACHABLE]},
        {"timeout", counters[LNET_RESPONSE_TIMED_OUT]},
        {"error", counters[LNET_PEER_REFUSED]},
        {"network timeout", counters[LNET_SEND_BROKE_OFF]},
        {"ping_count", worst->ping_count},
        {"next_ping", ping_is_ahead ? howmany(worst->next_ping - now, SECOND) : 0},
    };

    return add_counts(json_object(), counts, ARRAY_LENGTH(counts));
}

/* Only a gateway is watched closely enough to be called up. */
static const char *state_of_ni(const struct lnet_node *node, const struct lnet_peer_ni *peer_ni)
{
    const struct lnet_route *route;

    if (peer_ni->reported_down)
        return "down";
    if (!peer_ni->is_gateway)
        return "NA";
    cds_list_for_each_entry(route, &node->peers->routes, node) {
        if (route->alive && nid_equal(&route->gateway, lnet_peer_ni_nid(peer_ni)))
            return "up";
    }
    return "down";
}

static json_t *show_peer_ni(const struct view *view, const struct lnet_peer_ni *peer_ni)
{
    const struct nid *nid = lnet_peer_ni_nid(peer_ni);
    json_t *shown = json_pack("{s:o}", "nid", json_nid(nid));

    if (view->verbose >= 4)
        json_object_set_new(shown, "udsp info", show_priorities(view->node, nid, false));
    json_object_set_new(shown, "state", json_string(state_of_ni(view->node, peer_ni)));
    if (!view->verbose)
        return shown;
    const struct usage usage = usage_of(view, nid);

    json_object_update_new(shown, show_credits(&usage));
    json_object_set_new(shown, "statistics", show_interface_statistics(&usage.traffic));
    if (view->verbose >= 2) {
        add_stats_by_type(shown, &usage.traffic);
        json_object_set_new(shown, "health stats",
                            show_health(view, peer_ni, usage.traffic.counters));
    }
    return shown;
}

static unsigned state_of_peer(const struct lnet_peer *peer)
{
    const struct lnet_peer_ni *peer_ni;
    unsigned state =
        (peer->multi_rail ? STATE_MULTI_RAIL : 0) | (peer->configured ? STATE_CONFIGURED : 0);

    if (peer->configured && peer->locked)
        state |= STATE_LOCK_PRIMARY;
    if (peer->discovered)
        state |= STATE_DISCOVERED | STATE_NIDS_UP_TO_DATE |
                 (peer->takes_pushes ? 0 : STATE_NO_DISCOVERY);
    cds_list_for_each_entry(peer_ni, &peer->nis, peer_node)
        state |= (peer_ni->pinging ? STATE_DISCOVERING | STATE_PING_SENT : 0) |
                 (peer_ni->pushing ? STATE_PUSH_SENT : 0);
    return state;
}

static json_t *show_peer(const struct view *view, const struct lnet_peer *peer)
{
    json_t *shown = json_pack("{s:o, s:b}", "primary nid", json_nid(&peer->primary), "Multi-Rail",
                              peer->multi_rail);
    json_t *interfaces = json_array();
    const struct lnet_peer_ni *peer_ni;

    if (view->verbose >= 3)
        json_set_count(shown, "peer state", state_of_peer(peer));
    cds_list_for_each_entry(peer_ni, &peer->nis, peer_node)
        json_array_append_new(interfaces, show_peer_ni(view, peer_ni));
    json_object_set_new(shown, "peer ni", interfaces);
    return shown;
}

static bool includes(const struct view *view, const struct lnet_peer *peer)
{
    const struct lnet_peer_ni *peer_ni;

    cds_list_for_each_entry(peer_ni, &peer->nis, peer_node) {
        if (view_includes_nid(view, lnet_peer_ni_nid(peer_ni)))
            return true;
    }
    return false;
}

/*
 * The kernel lists itself as one multi-rail peer. Here each own NID is a peer by itself, so that a
 * message goes to the NID that it names, and they are only shown as one.
 */
static json_t *show_this_node(const struct view *view)
{
    struct lnet_peer_ni nis[LNET_NIS_MAX];
    struct lnet_peer self = {.primary = view->node->nis[1]->nid,
                             .multi_rail = true,
                             .discovered = true,
                             .takes_pushes = true};

    CDS_INIT_LIST_HEAD(&self.nis);
    for (unsigned i = 1; i < lnet_node_ni_count(view->node); i++) {
        const struct lnet_ni *ni = view->node->nis[i];

        nis[i] = (struct lnet_peer_ni){.entry.nid = ni->nid, .reported_down = !lnet_ni_is_up(ni)};
        CDS_INIT_LIST_HEAD(&nis[i].unhealthy_paths);
        cds_list_add_tail(&nis[i].peer_node, &self.nis);
    }
    return includes(view, &self) ? show_peer(view, &self) : json_null();
}

json_t *show_peer_row(const struct listing *listing, size_t index)
{
    const struct view *view = &listing->view;
    const struct nid *primary = &listing->primary_nids[index];
    const struct lnet_peer_ni *peer_ni = lnet_peer_ni_find(view->node, primary);

    if (view_is_own_nid(view, primary))
        return show_this_node(view);
    if (!peer_ni || !nid_equal(&peer_ni->peer->primary, primary) || !includes(view, peer_ni->peer))
        return json_null();
    return show_peer(view, peer_ni->peer);
}
