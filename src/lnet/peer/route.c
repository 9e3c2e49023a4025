/* Routes to remote networks, and the pings that say whether their gateways can be used. */
#include "lnet/peer/peer.h"
#include "lnet/peer/pinger.h"

#include <errno.h>
#include <stdlib.h>

/* A router that is not pinged for 110 s takes our network to be down. */
#define CHECK_INTERVAL (60 * SECOND)
#define DEAD_CHECK_INTERVAL (5 * SECOND)

static void schedule(struct lnet_node *node, struct lnet_route *route, nanos delay)
{
    route->next_check = node->control->loop.now + delay;
    worker_timer_before(&node->control->loop, &node->peers->gateway_check, route->next_check);
}

static bool lists_net(const struct ping *ping, net_id net)
{
    for (uint32_t i = 0; i < ping->count; i++) {
        if (nid_net(&ping->interfaces[i].nid) == net)
            return true;
    }
    return false;
}

/* NULL if the route is up. */
static const char *why_down(const struct lnet_route *route, const struct ping *ping)
{
    if (!ping)
        return "its gateway does not answer a ping";
    if (ping->features & PING_ROUTING_DISABLED)
        return "routing is off on its gateway";

    for (uint32_t i = 0; i < ping->count; i++) {
        if (nid_net(&ping->interfaces[i].nid) == route->net && ping->interfaces[i].up)
            return NULL;
    }
    /* With no hop count, a gateway that is not on the network is taken to have a route there. */
    return route->hops == 1 || (route->hops < 0 && lists_net(ping, route->net))
               ? "its gateway has no interface up on that network"
               : NULL;
}

static bool update_route(struct lnet_node *node, struct lnet_route *route, const struct ping *ping)
{
    const char *cause = why_down(route, ping);
    bool changed = route->alive != !cause;

    route->alive = !cause;
    if (ping)
        route->single_hop = lists_net(ping, route->net);
    schedule(node, route, route->alive ? CHECK_INTERVAL : DEAD_CHECK_INTERVAL);
    if (changed && cause)
        log_warning("the route to %s through %s is down: %s", net_text(route->net).text,
                    nid_text(&route->gateway).text, cause);
    else if (changed)
        log_info("the route to %s through %s is up", net_text(route->net).text,
                 nid_text(&route->gateway).text);
    return changed;
}

/* A multi-rail gateway is pinged on its best rail, so that one dead rail leaves its routes up. */
static const struct nid *nid_to_ping(const struct lnet_node *node, const struct nid *gateway)
{
    const struct lnet_peer *peer = lnet_peer_ni_find(node, gateway)->peer;
    const struct lnet_paths *paths = peer->takes_pushes ? peer->paths : NULL;
    const struct nid *best = paths && paths->count ? &paths->path[0].destination : gateway;

    for (uint32_t i = paths ? paths->count : 0; i-- > 0;) {
        const struct nid *nid = &paths->path[i].destination;

        if (nid_equal(nid, gateway))
            return gateway;
        if (nid_same_net(nid, gateway))
            best = nid;
    }
    return best;
}

static void publish_routed_peers(struct lnet_node *node)
{
    struct lnet_peer *peer;
    const struct lnet_peer_ni *peer_ni;

    cds_list_for_each_entry(peer, &node->peers->all, node) {
        bool is_routed = false;

        cds_list_for_each_entry(peer_ni, &peer->nis, peer_node)
            is_routed |= lnet_routes_lead_to(node, nid_net(lnet_peer_ni_nid(peer_ni)));
        if (is_routed)
            lnet_peer_publish(node, peer);
    }
    /* A gateway may itself have a NID behind a route. */
    worker_timer_cancel(&node->peers->republish);
}

static void check_ended(struct lnet_node *node, const struct lnet_query *query, int status,
                        const struct ping *ping)
{
    struct lnet_route *route;
    bool changed = false;

    if (status == -ESHUTDOWN)
        return;
    cds_list_for_each_entry(route, &node->peers->routes, node) {
        if (route->next_check != NEVER || !nid_equal(&route->pinged, &query->target))
            continue;
        route->tried_other_rail = !ping && !route->tried_other_rail &&
                                  !nid_equal(nid_to_ping(node, &route->gateway), &query->target);
        if (route->tried_other_rail)
            schedule(node, route, 0);
        else
            changed |= update_route(node, route, ping);
    }
    if (ping)
        lnet_discovery_take_answer(node, &query->target, ping);
    if (changed)
        publish_routed_peers(node);
}

/* A gateway reports a network as down unless it is pinged there, so nobody would reach us on it. */
static void ping_other_nets(struct lnet_node *node, const struct nid *gateway)
{
    const struct lnet_peer_ni *peer_ni;

    cds_list_for_each_entry(peer_ni, &lnet_peer_ni_find(node, gateway)->peer->nis, peer_node) {
        const struct lnet_paths *paths = peer_ni->entry.to_nid;
        const struct lnet_query query = {.target = peer_ni->entry.nid};

        if (!nid_same_net(&query.target, gateway) && !peer_ni->is_gateway && paths &&
            paths->count && nid_equal(&paths->path->hop, &query.target))
            lnet_pinger_ask(node, &query);
    }
}

/* One ping serves all the routes through a gateway. */
static void check_gateway(struct lnet_node *node, const struct nid *gateway)
{
    const struct lnet_query query = {
        .target = *nid_to_ping(node, gateway), .class = LNET_QUERY_URGENT, .done = check_ended};
    bool asked = lnet_pinger_ask(node, &query) == 0;
    struct lnet_route *route;

    cds_list_for_each_entry(route, &node->peers->routes, node) {
        if (!nid_equal(&route->gateway, gateway))
            continue;
        route->pinged = query.target;
        if (asked)
            route->next_check = NEVER;
        else
            schedule(node, route, DEAD_CHECK_INTERVAL);
    }
    ping_other_nets(node, gateway);
    if (node->settings.discovery)
        lnet_discovery_ask_host(node, lnet_peer_ni_find(node, gateway));
}

static void check_due_gateways(struct timer *timer)
{
    struct lnet_peers *peers = CONTAINER_OF(timer, struct lnet_peers, gateway_check);
    struct worker *control = &peers->node->control->loop;
    struct lnet_route *route;

    cds_list_for_each_entry(route, &peers->routes, node) {
        if (route->next_check <= control->now)
            check_gateway(peers->node, &route->gateway);
        else if (route->next_check != NEVER)
            worker_timer_before(control, timer, route->next_check);
    }
}

void lnet_routes_probe_gateway(struct lnet_node *node, const struct lnet_peer_ni *peer_ni)
{
    struct lnet_route *route;

    if (peer_ni && !peer_ni->is_gateway)
        return;
    cds_list_for_each_entry(route, &node->peers->routes, node) {
        bool concerned =
            !peer_ni || (route->alive && nid_equal(&route->gateway, &peer_ni->entry.nid));

        if (concerned && route->next_check != NEVER)
            schedule(node, route, 0);
    }
}

void lnet_routes_take_push(struct lnet_node *node, const struct lnet_peer *peer,
                           const struct ping *ping)
{
    struct lnet_route *route;
    bool changed = false;

    cds_list_for_each_entry(route, &node->peers->routes, node) {
        nanos next_check = route->next_check;

        if (lnet_peer_ni_find(node, &route->gateway)->peer != peer)
            continue;
        changed |= update_route(node, route, ping);
        /* Pushes do not put the next ping off, since the gateway needs it to report us as up. */
        route->next_check = next_check == NEVER ? NEVER : MIN(next_check, route->next_check);
    }
    if (changed)
        publish_routed_peers(node);
}

bool lnet_routes_lead_to(const struct lnet_node *node, net_id net)
{
    const struct lnet_route *route;

    cds_list_for_each_entry(route, &node->peers->routes, node) {
        if (route->net == net)
            return true;
    }
    return false;
}

bool lnet_routes_lead_through(const struct lnet_node *node, net_id net, struct lnd_peer *neighbour,
                              bool or_its_net)
{
    const struct lnet_route *route;

    cds_list_for_each_entry(route, &node->peers->routes, node) {
        if (route->net != net)
            continue;
        struct nid gateway = lnet_primary_nid(node, &route->gateway);

        if (nid_equal(&gateway, lnd_peer_primary(neighbour)) ||
            (or_its_net && nid_same_net(&route->gateway, &neighbour->nid)))
            return true;
    }
    return false;
}

static void free_routes(struct cds_list_head *routes)
{
    struct cds_list_head *item;

    while ((item = list_pop(routes)))
        free(CONTAINER_OF(item, struct lnet_route, node));
}

/* A new route is alive until its first check says otherwise, as in the kernel. */
static int copy_route(struct lnet_node *node, const struct lnet_route *route,
                      struct cds_list_head *copies, struct error *error)
{
    if (lnet_node_find_ni(node, &route->gateway))
        return FAIL(error, -EINVAL, "the gateway to %s, %s, is this node",
                    net_text(route->net).text, nid_text(&route->gateway).text);
    struct lnet_route *copy = lnet_peer_ni_get(node, &route->gateway) ? malloc(sizeof *copy) : NULL;
    const struct lnet_route *old;

    if (!copy)
        return FAIL(error, -ENOMEM, "out of memory for a route");
    *copy = *route;
    copy->alive = true;
    copy->next_check = 0;
    cds_list_for_each_entry(old, &node->peers->routes, node) {
        if (old->net == route->net && nid_equal(&old->gateway, &route->gateway)) {
            copy->alive = old->alive;
            copy->single_hop = old->single_hop;
            copy->pinged = old->pinged;
            copy->next_check = old->hops == route->hops ? old->next_check : 0;
            break;
        }
    }
    cds_list_add_tail(&copy->node, copies);
    return 0;
}

static void mark_gateways(struct lnet_node *node, bool is_gateway)
{
    struct lnet_route *route;

    cds_list_for_each_entry(route, &node->peers->routes, node)
        lnet_peer_ni_find(node, &route->gateway)->is_gateway = is_gateway;
}

int lnet_routes_set(struct lnet_node *node, const struct lnet_route *routes, size_t count,
                    struct error *error)
{
    CDS_LIST_HEAD(copies);

    for (size_t i = 0; i < count; i++) {
        int status = copy_route(node, &routes[i], &copies, error);

        if (status) {
            free_routes(&copies);
            return status;
        }
    }
    mark_gateways(node, false);
    lnet_node_pause(node);
    free_routes(&node->peers->routes);
    list_take_all(&copies, &node->peers->routes);
    lnet_node_resume(node);
    mark_gateways(node, true);
    if (count)
        worker_timer_before(&node->control->loop, &node->peers->gateway_check, 0);
    lnet_peers_publish(node);
    return 0;
}

static void republish(struct timer *timer)
{
    publish_routed_peers(CONTAINER_OF(timer, struct lnet_peers, republish)->node);
}

void lnet_routes_republish_soon(struct lnet_node *node)
{
    worker_timer_ensure(&node->control->loop, &node->peers->republish, 0);
}

void lnet_routes_init(struct lnet_peers *peers)
{
    peers->republish.run = republish;
    CDS_INIT_LIST_HEAD(&peers->routes);
    peers->gateway_check.run = check_due_gateways;
}

void lnet_routes_destroy(struct lnet_peers *peers)
{
    worker_timer_cancel(&peers->gateway_check);
    worker_timer_cancel(&peers->republish);
    free_routes(&peers->routes);
}
