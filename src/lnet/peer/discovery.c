/*
 * Discovery pings a new NID, merges the NIDs that its node lists into one peer, and pushes our own
 * list to it. Requests to the peer are held until then.
 */
#include "lnet/msg/send.h"
#include "lnet/peer/peer.h"
#include "lnet/peer/pinger.h"

#include <errno.h>

/* After this long, held requests go to the NID that they name, although discovery has not ended. */
#define HOLD_TIME SECOND

/* The pings of a user with more NIDs that have not answered go behind everyone else's. */
#define FEW_UNANSWERED 16U

/*
 * Our own push may be among them, and its failure releases all of its peer's requests at once. So
 * no caller may keep a place in a list of held requests, or in `holding`.
 */
static void send_all(struct lnet_node *node, struct cds_list_head *requests)
{
    struct cds_list_head *item;

    while ((item = list_pop(requests)))
        lnet_send_from_control(node, lnet_list_message(item));
}

static void release_held(struct lnet_node *node, struct lnet_peer_ni *peer_ni)
{
    list_leave(&peer_ni->holding_node);
    send_all(node, &peer_ni->requests);
}

static void end_discovery(struct lnet_node *node, struct lnet_peer *peer)
{
    struct lnet_peer_ni *peer_ni;

    peer->discovery_done = true;
    lnet_peer_publish(node, peer);
    cds_list_for_each_entry(peer_ni, &peer->nis, peer_node)
        release_held(node, peer_ni);
}

static void push_ended(struct lnet_node *node, const struct lnet_query *query, int status,
                       const struct ping *none);

/* Returns whether a push is out. */
static bool push(struct lnet_node *node, struct lnet_peer *peer, const struct nid *target)
{
    const struct lnet_query query = {
        .target = *target, .is_push = true, .to_node = peer->discovery_done, .done = push_ended};

    if (!peer->takes_pushes || peer->pushed == lnet_pinger_version(node))
        return false;
    struct lnet_peer_ni *peer_ni;
    cds_list_for_each_entry(peer_ni, &peer->nis, peer_node) {
        if (peer_ni->pushing)
            return true;
    }
    peer_ni = lnet_peer_ni_find(node, target);
    peer_ni->pushing = lnet_pinger_ask(node, &query) == 0;
    return peer_ni->pushing;
}

void lnet_discovery_update(struct lnet_node *node, struct lnet_peer *peer)
{
    if (peer->paths && peer->paths->count)
        push(node, peer, &peer->paths->path[0].destination);
}

static void push_ended(struct lnet_node *node, const struct lnet_query *query, int status,
                       const struct ping *none)
{
    struct lnet_peer_ni *peer_ni = lnet_peer_ni_find(node, &query->target);

    (void)none;
    assert(peer_ni && peer_ni->pushing);
    struct lnet_peer *peer = peer_ni->peer;

    peer_ni->pushing = false;
    if (status == 0)
        peer->pushed = query->version;
    /* A peer that is only slow may still send through this gateway. One that refuses has gone. */
    if (query->version == lnet_pinger_version(node) && status != -ETIMEDOUT)
        peer->unaware_of_stop = false;
    end_discovery(node, peer);
    /* A failed push is repeated only if our NIs have changed, a drain waits for it, or there is
     * another path. */
    if (status == 0 || query->version != lnet_pinger_version(node) ||
        (peer->unaware_of_stop && node->router.state == LNET_ROUTING_STOPPING) ||
        (peer->paths && peer->paths->count &&
         !nid_equal(&peer->paths->path[0].destination, &query->target)))
        lnet_discovery_update(node, peer);
}

static bool is_own(const struct lnet_node *node, const struct nid *nid)
{
    return nid->type == NET_TYPE_LO || lnet_node_find_ni(node, nid);
}

static bool may_merge(const struct lnet_node *node, const struct nid *nid)
{
    const struct lnet_peer_ni *known = lnet_peer_ni_find(node, nid);

    return !nid_is_any(nid) && !is_own(node, nid) && !(known && known->peer->configured);
}

/* The NIDs that make one peer with `source`: those listed, if discovery is on at both ends and the
 * list has it. */
static size_t nids_of(const struct lnet_node *node, const struct nid *source,
                      const struct ping *ping, bool merges, struct nid *nids)
{
    size_t count = 0;
    bool lists_source = false;

    for (uint32_t i = 0; i < ping->count && merges; i++) {
        const struct nid *nid = &ping->interfaces[i].nid;

        if (may_merge(node, nid))
            nids[count++] = *nid;
        lists_source |= nid_equal(nid, source);
    }
    if (lists_source)
        return count;
    nids[0] = *source;
    return 1;
}

/* A node that we know keeps its record, and so its primary NID, when it sends from a new NID. */
static struct lnet_peer *merge(struct lnet_node *node, struct lnet_peer_ni *source,
                               const struct ping *ping, bool merges)
{
    struct nid nids[PING_INTERFACES_MAX];
    size_t count = nids_of(node, lnet_peer_ni_nid(source), ping, merges, nids);
    struct lnet_peer *peer = source->peer;

    for (size_t i = 0; i < count && !peer->discovered; i++) {
        const struct lnet_peer_ni *known = lnet_peer_ni_find(node, &nids[i]);

        if (known && known->peer->discovered && nid_equal(&known->peer->primary, &nids[i]))
            peer = known->peer;
    }
    lnet_peer_set_nids(node, peer, nids, count);
    return peer;
}

static void learn(struct lnet_node *node, struct lnet_peer_ni *source, const struct ping *ping)
{
    struct lnet_peer *peer = source->peer;
    bool multi_rail = ping->features & PING_MULTI_RAIL;
    bool takes_pushes = multi_rail && ping->features & PING_DISCOVERY && node->settings.discovery;

    lnet_peer_quota_release(source);
    if (!peer->configured) {
        peer = merge(node, source, ping, takes_pushes);
        peer->multi_rail = multi_rail;
    }
    peer->takes_pushes = takes_pushes;
    peer->discovered = true;
    for (uint32_t i = 0; i < ping->count; i++) {
        struct lnet_peer_ni *listed = lnet_peer_ni_find(node, &ping->interfaces[i].nid);

        if (listed && listed->peer == peer)
            lnet_health_take_status(node, listed, ping->interfaces[i].up);
    }
    lnet_peer_publish(node, peer);
}

static struct lnet_peer_ni *other_node(struct lnet_node *node, const struct nid *nid)
{
    return is_own(node, nid) ? NULL : lnet_peer_ni_get(node, nid);
}

void lnet_discovery_take_answer(struct lnet_node *node, const struct nid *source,
                                const struct ping *ping)
{
    struct lnet_peer_ni *peer_ni = other_node(node, source);

    if (!peer_ni)
        return;
    learn(node, peer_ni, ping);
    /* Requests wait for the push too: until then the peer takes our other NIDs for other nodes. */
    if (!push(node, peer_ni->peer, source) || peer_ni->peer->discovery_done)
        end_discovery(node, peer_ni->peer);
}

static bool find_host(struct lnet_node *node, const struct nid *nid, struct nid *host)
{
    for (unsigned i = 1; i < lnet_node_ni_count(node); i++) {
        const struct lnet_ni *ni = node->nis[i];

        if (ni->lnd->find_host && lnet_ni_reaches(ni, nid) && ni->lnd->find_host(node, nid, host))
            return true;
    }
    return false;
}

static void host_answered(struct lnet_node *node, const struct lnet_query *query, int status,
                          const struct ping *ping)
{
    struct cds_list_head unchecked;
    struct cds_list_head *item;
    struct nid host;

    if (status == 0) {
        lnet_discovery_take_answer(node, &query->target, ping);
        return;
    }
    list_take_all(&node->peers->holding, &unchecked);
    while ((item = list_pop(&unchecked))) {
        struct lnet_peer_ni *peer_ni = CONTAINER_OF(item, struct lnet_peer_ni, holding_node);

        if (!peer_ni->pinging && find_host(node, lnet_peer_ni_nid(peer_ni), &host) &&
            nid_equal(&host, &query->target))
            release_held(node, peer_ni);
        else
            list_join(item, &node->peers->holding);
    }
}

static enum lnet_query_class ping_class(const struct lnet_peer_ni *peer_ni)
{
    bool is_one_of_many = peer_ni->quota && peer_ni->quota->unanswered > FEW_UNANSWERED;

    return is_one_of_many ? LNET_QUERY_BULK : LNET_QUERY_NORMAL;
}

bool lnet_discovery_ask_host(struct lnet_node *node, const struct lnet_peer_ni *peer_ni)
{
    struct lnet_query query = {.class = ping_class(peer_ni), .done = host_answered};

    return !peer_ni->peer->discovered && !peer_ni->peer->configured &&
           find_host(node, lnet_peer_ni_nid(peer_ni), &query.target) &&
           lnet_pinger_ask(node, &query) == 0;
}

static void ping_ended(struct lnet_node *node, const struct lnet_query *query, int status,
                       const struct ping *ping)
{
    struct lnet_peer_ni *peer_ni = lnet_peer_ni_find(node, &query->target);

    assert(peer_ni && peer_ni->pinging);
    struct lnet_peer *peer = peer_ni->peer;

    peer_ni->pinging = false;
    if (status == 0) {
        lnet_discovery_take_answer(node, &query->target, ping);
        return;
    }
    if (!peer->discovered) {
        peer->discovery_done = false; /* the next request asks again */
        lnet_peer_publish(node, peer);
    }
    if (!cds_list_empty(&peer_ni->requests) && lnet_discovery_ask_host(node, peer_ni))
        return;
    cds_list_for_each_entry(peer_ni, &peer->nis, peer_node)
        release_held(node, peer_ni); /* each then succeeds or fails by itself */
}

/* Returns whether a ping is out. */
static bool send_ping(struct lnet_node *node, struct lnet_peer_ni *peer_ni)
{
    const struct lnet_query query = {
        .target = peer_ni->entry.nid, .class = ping_class(peer_ni), .done = ping_ended};

    if (!peer_ni->pinging && node->settings.discovery)
        peer_ni->pinging = lnet_pinger_ask(node, &query) == 0;
    return peer_ni->pinging;
}

/* A configured peer can be asked at any of its NIDs, and the one that was named may be dead. */
static struct lnet_peer_ni *best_to_ping(struct lnet_node *node, struct lnet_peer_ni *named)
{
    struct lnet_selection selection;

    if (!named->peer->configured)
        return named;
    lnet_select_to_node(node, named->peer, (struct lnet_path_constraints){0}, &selection);
    return selection.count ? lnet_peer_ni_find(node, &selection.path[0].destination) : named;
}

bool lnet_discovery_hold(struct lnet_node *node, const struct nid *target,
                         struct lnet_message *request)
{
    struct lnet_peer_ni *peer_ni =
        is_own(node, target) ? NULL : lnet_peer_ni_get_target(node, target);
    struct worker *control = &node->control->loop;

    if (!peer_ni || peer_ni->peer->discovery_done || request->queue)
        return false;
    if (!peer_ni->peer->discovered && !send_ping(node, best_to_ping(node, peer_ni)))
        return false; /* the next request asks again */
    if (cds_list_empty(&peer_ni->requests))
        peer_ni->hold_until = control->now + HOLD_TIME;
    cds_list_add_tail(&request->node, &peer_ni->requests);
    list_join(&peer_ni->holding_node, &node->peers->holding);
    worker_timer_ensure(control, &node->peers->hold_sweep, LNET_SWEEP_INTERVAL);
    return true;
}

void lnet_discovery_start(struct lnet_node *node, const struct nid *nid)
{
    struct lnet_peer_ni *peer_ni = is_own(node, nid) ? NULL : lnet_peer_ni_get_target(node, nid);

    if (!peer_ni || peer_ni->pinging || !node->settings.discovery)
        return;
    send_ping(node, peer_ni);
    lnet_discovery_ask_host(node, peer_ni);
}

void lnet_discovery_switched(struct lnet_node *node)
{
    struct lnet_peer *peer;

    cds_list_for_each_entry(peer, &node->peers->all, node) {
        if (!node->settings.discovery)
            peer->discovery_done = true;
        else if (!peer->takes_pushes && !peer->configured &&
                 !lnet_node_find_ni(node, &peer->primary))
            peer->discovery_done = peer->discovered = false;
    }
    lnet_peers_interfaces_changed(node, true);
}

void lnet_discovery_renew(struct lnet_node *node, struct lnet_peer_ni *peer_ni)
{
    peer_ni->peer->pushed = 0;
    if (peer_ni->peer->discovered)
        send_ping(node, peer_ni);
}

void lnet_discovery_take_push(struct lnet_node *node, const struct nid *source,
                              const struct ping *ping)
{
    struct lnet_peer_ni *peer_ni = other_node(node, source);

    if (!peer_ni || !node->settings.discovery)
        return;
    if (!ping) {
        send_ping(node, peer_ni);
        return;
    }
    learn(node, peer_ni, ping);
    push(node, peer_ni->peer, source);
    end_discovery(node, peer_ni->peer);
    lnet_routes_take_push(node, peer_ni->peer, ping);
}

static void expire_held(struct lnet_node *node, struct lnet_peer_ni *peer_ni)
{
    CDS_LIST_HEAD(overdue);
    struct lnet_message *request;
    struct lnet_message *next;

    cds_list_for_each_entry_safe(request, next, &peer_ni->requests, node) {
        if (lnet_message_overdue(request, node->control, false)) {
            list_leave(&request->node);
            list_join(&request->node, &overdue);
        }
    }
    send_all(node, &overdue); /* which ends them */
}

/* Workers may bypass discovery only while a ping is out, whose failure would undo that. */
static void stop_holding(struct lnet_node *node, struct lnet_peer_ni *peer_ni)
{
    const struct lnet_peer_ni *other;
    bool is_pinged = false;

    cds_list_for_each_entry(other, &peer_ni->peer->nis, peer_node)
        is_pinged |= other->pinging;
    lnet_discovery_ask_host(node, peer_ni);
    if (is_pinged || peer_ni->peer->discovered)
        end_discovery(node, peer_ni->peer);
    else
        release_held(node, peer_ni);
}

static void sweep(struct timer *timer)
{
    struct lnet_peers *peers = CONTAINER_OF(timer, struct lnet_peers, hold_sweep);
    struct worker *control = &peers->node->control->loop;
    struct cds_list_head unchecked;
    struct cds_list_head *item;

    list_take_all(&peers->holding, &unchecked);
    while ((item = list_pop(&unchecked))) {
        struct lnet_peer_ni *peer_ni = CONTAINER_OF(item, struct lnet_peer_ni, holding_node);

        expire_held(peers->node, peer_ni);
        if (control->now >= peer_ni->hold_until) {
            stop_holding(peers->node, peer_ni);
        } else if (!cds_list_empty(&peer_ni->requests)) {
            list_join(item, &peers->holding);
        }
    }
    if (!cds_list_empty(&peers->holding))
        worker_timer_ensure(control, timer, LNET_SWEEP_INTERVAL);
}

void lnet_discovery_init(struct lnet_peers *peers)
{
    CDS_INIT_LIST_HEAD(&peers->holding);
    peers->hold_sweep.run = sweep;
}
