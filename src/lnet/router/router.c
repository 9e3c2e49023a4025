#include "lnet/router/router.h"

#include "lnet/peer/peer.h"
#include "lnet/peer/pinger.h"

/* Peers ping each gateway every 60 s, and allow 50 s for the answer. */
#define PEER_CHECK_TIME (110 * SECOND)

/* Peers that have gone do not keep a router from starting. */
#define START_TIME_MAX (2 * SECOND)

/* A stopping router goes on until it has had nothing to forward for this long. */
#define QUIET_TIME (2 * SECOND)

#define SWITCH_CHECK_INTERVAL (50 * MILLISECOND)
#define STATUS_CHECK_INTERVAL SECOND

void lnet_router_set_memory(struct lnet_node *node, size_t bytes)
{
    node->router.budget.limit = bytes;
    node->router.least_cost = bytes / MAX(node->limits.messages / 2, 1);
}

static void check(struct timer *timer);

static void enter(struct lnet_node *node, enum lnet_routing state)
{
    struct lnet_router *router = &node->router;
    struct worker *control = &node->control->loop;
    bool was_advertised = router->state == LNET_ROUTING_ON;

    router->state = state;
    router->switched_at = router->quiet_since = control->now;
    router->check.run = check;
    worker_timer_before(control, &router->check, control->now + SWITCH_CHECK_INTERVAL);
    if (was_advertised != (state == LNET_ROUTING_ON))
        lnet_peers_interfaces_changed(node, false);
}

/* NI status. */

static bool net_is_silent(const struct lnet_node *node, net_id net)
{
    for (unsigned i = 1; i < lnet_node_ni_count(node); i++) {
        const struct lnet_ni *ni = node->nis[i];

        if (nid_net(&ni->nid) == net && node->control->loop.now - ni->heard_at < PEER_CHECK_TIME)
            return false;
    }
    return true;
}

/* A link can be up and carry nothing. Peers on other networks must then stop using this gateway. */
static void update_status(struct lnet_node *node)
{
    bool changed = false;

    for (unsigned i = 1; i < lnet_node_ni_count(node); i++) {
        struct lnet_ni *ni = node->nis[i];

        if (atomic_exchange_explicit(&ni->heard, false, memory_order_relaxed) || !ni->heard_at ||
            node->router.state != LNET_ROUTING_ON)
            ni->heard_at = node->control->loop.now;
    }
    for (unsigned i = 1; i < lnet_node_ni_count(node); i++) {
        struct lnet_ni *ni = node->nis[i];
        bool silent = net_is_silent(node, nid_net(&ni->nid));

        if (silent && !ni->silent)
            log_warning("%s is reported as down, since nothing on its network has pinged or used "
                        "this gateway for %u s",
                        nid_text(&ni->nid).text, (unsigned)(PEER_CHECK_TIME / SECOND));
        changed |= silent != ni->silent;
        ni->silent = silent;
    }
    if (changed)
        lnet_peers_interfaces_changed(node, false);
}

/* Starting. Peers that all turn to a new gateway at once would swamp it with connections. */

static void connect_to_peers(struct lnet_node *node)
{
    struct lnet_peer *peer;
    struct lnet_peer_ni *peer_ni;

    cds_list_for_each_entry(peer, &node->peers->all, node) {
        cds_list_for_each_entry(peer_ni, &peer->nis, peer_node) {
            const struct lnet_paths *paths = peer_ni->entry.to_nid;

            if (!peer_ni->lnd_peers && paths && paths->count &&
                nid_equal(&paths->path->hop, lnet_peer_ni_nid(peer_ni)))
                lnet_discovery_start(node, lnet_peer_ni_nid(peer_ni));
        }
    }
}

void lnet_router_await_pings(struct lnet_node *node)
{
    if (node->router.state == LNET_ROUTING_ON && !lnet_pinger_is_idle(node))
        enter(node, LNET_ROUTING_STARTING);
}

static void start(struct lnet_node *node)
{
    connect_to_peers(node);
    log_info("routing is on");
    enter(node, lnet_pinger_is_idle(node) ? LNET_ROUTING_ON : LNET_ROUTING_STARTING);
}

/* Stopping. */

/* Runs on a worker while the control thread waits, so it may change the peer table. */
static void note_user(struct lnd_peer *lnd_peer, void *unused)
{
    struct lnet_node *node = lnd_peer->queue->ni->node;
    struct lnet_peer_ni *peer_ni = lnet_peer_ni_find(node, &lnd_peer->nid);

    (void)unused;
    if (peer_ni && lnd_peer->forwarded_at &&
        lnd_peer->queue->worker->now - lnd_peer->forwarded_at < PEER_CHECK_TIME) {
        struct lnet_peer *peer = peer_ni->peer;
        bool is_current = peer->takes_pushes && peer->pushed == lnet_pinger_version(node);

        peer->unaware_of_stop = peer->has_pinged && !is_current;
    }
}

static void note_users(struct lnet_ni_queue *queue)
{
    lnet_ni_queue_for_each_peer(queue, note_user, NULL);
}

void lnet_router_take_ping(struct lnet_node *node, const struct nid *source)
{
    struct lnet_peer_ni *peer_ni = lnet_peer_ni_find(node, source);

    if (peer_ni) {
        peer_ni->peer->has_pinged = true;
        peer_ni->peer->unaware_of_stop = false;
    }
}

/* A peer that has acknowledged no push of the change learns of it only at its next ping. */
static bool all_peers_know(const struct lnet_node *node)
{
    const struct lnet_peer *peer;
    const struct lnet_peer_ni *peer_ni;

    cds_list_for_each_entry(peer, &node->peers->all, node) {
        cds_list_for_each_entry(peer_ni, &peer->nis, peer_node) {
            const struct lnet_paths *paths = peer_ni->entry.to_nid;

            /* With its links down, as when the host shuts down, nothing can come from the peer. */
            if (peer_ni->pushing || (peer->unaware_of_stop && paths && paths->count))
                return false;
        }
    }
    return true;
}

struct activity {
    const struct lnet_forwarder *forwarder;
    uint64_t received;
    bool busy;
};

static void add_activity(void *argument)
{
    struct activity *activity = argument;

    activity->received += activity->forwarder->counters.received;
    activity->busy |= activity->forwarder->used != 0;
}

static bool has_drained(struct lnet_node *node)
{
    struct lnet_router *router = &node->router;
    struct activity activity = {0};

    for (unsigned i = 0; i < node->settings.workers; i++) {
        activity.forwarder = &node->workers[i].forwarder;
        worker_call(&node->workers[i].loop, add_activity, &activity);
    }
    if (activity.busy || activity.received != router->received || !all_peers_know(node))
        router->quiet_since = node->control->loop.now;
    router->received = activity.received;
    return node->control->loop.now - router->quiet_since >= QUIET_TIME ||
           cds_list_empty(&node->peers->all);
}

static void stop(struct lnet_node *node)
{
    log_info("routing stops once peers have turned to other gateways");
    enter(node, LNET_ROUTING_STOPPING);
    for (unsigned i = 1; i < lnet_node_ni_count(node); i++)
        lnet_ni_call_queues(node->nis[i], note_users);
}

static void check(struct timer *timer)
{
    struct lnet_node *node = CONTAINER_OF(timer, struct lnet_node, router.check);
    struct lnet_router *router = &node->router;
    nanos elapsed = node->control->loop.now - router->switched_at;

    if (router->state == LNET_ROUTING_STARTING &&
        (lnet_pinger_is_idle(node) || elapsed >= START_TIME_MAX)) {
        enter(node, LNET_ROUTING_ON);
    } else if (router->state == LNET_ROUTING_STOPPING &&
               (has_drained(node) || elapsed >= PEER_CHECK_TIME)) {
        log_info("routing is off");
        enter(node, LNET_ROUTING_OFF);
    }
    update_status(node);
    if (router->state != LNET_ROUTING_OFF)
        worker_timer_ensure(&node->control->loop, timer,
                            router->state == LNET_ROUTING_ON ? STATUS_CHECK_INTERVAL
                                                             : SWITCH_CHECK_INTERVAL);
}

void lnet_router_switch(struct lnet_node *node, bool on)
{
    bool is_on =
        node->router.state == LNET_ROUTING_ON || node->router.state == LNET_ROUTING_STARTING;

    if (on && !is_on)
        start(node);
    else if (!on && is_on)
        stop(node);
}
