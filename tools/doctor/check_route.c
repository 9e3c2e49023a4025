/* The checks of a routed path, and those of a node that is a router. */
#include "doctor/cause.h"
#include "doctor/check.h"

#include <inttypes.h>

static const struct advice server_on_efa = {
    "a kernel panics when it sends a GET for more than 8743 bytes through an EFA gateway, as a "
    "Lustre server or selftest's write target does",
    "put only clients on EFA behind a router, and keep servers on another network",
};

static const struct advice large_nid = {
    "TCP over IPv4 and o2ib carry only four bytes of an address",
    "use small NIDs on EFA ('nids: small'), or TCP over IPv6 all the way",
};

static bool cuts_large_nids(const struct nid *nid)
{
    return nid->type && nid->type != NET_TYPE_EFA && !nid_is_large(nid);
}

/* The commands that give another node its routes to us. */
struct remedy {
    char text[1024];
};

static void add_route(struct remedy *remedy, net_id net, const char *gateway)
{
    size_t used = strlen(remedy->text);
    char command[256];

    snprintf(command, sizeof command, "lnetctl route add --net %s --gateway %s", net_text(net).text,
             gateway);
    if (!strstr(remedy->text, command) && used + strlen(command) + 16 < sizeof remedy->text)
        snprintf(remedy->text + used, sizeof remedy->text - used, "%s%s",
                 used ? "; " : "run there: ", command);
}

/* This node as a router. */

void check_router(struct report *report, const struct host_facts *host)
{
    const struct interface_facts *efa = NULL;
    const struct nid *large = NULL;
    const struct nid *narrow = NULL;

    if (!host->is_router)
        return;
    for (unsigned i = 0; i < host->interface_count; i++) {
        const struct interface_facts *interface = &host->interfaces[i];

        efa = interface_is_efa(interface) ? interface : efa;
        large = nid_is_large(&interface->nid) ? &interface->nid : large;
        narrow = cuts_large_nids(&interface->nid) ? &interface->nid : narrow;
    }
    report_ok(report, "routing", "routing is on");
    if (efa)
        report_warn(report, "efa servers", server_on_efa,
                    "no kernel server may be on %s behind this router", net_text(efa->net).text);
    if (efa && host->small_nids)
        report_warn(report, "small nids",
                    (struct advice){
                        "nodes with small NIDs are on tcp too, and may send from either network",
                        "give each node beyond this router a route to both"},
                    "the far side needs routes to both %s and tcp", net_text(efa->net).text);
    if (large && narrow)
        report_warn(report, "large nids", large_nid,
                    "nothing from or to a large NID on %s can cross %s",
                    net_text(nid_net(large)).text, net_text(nid_net(narrow)).text);
}

/* Our NID that has been answered by the peer, or NULL. */
static const struct nid *answered_nid(const struct peer_facts *peer)
{
    for (unsigned i = 0; i < peer->rail_count; i++) {
        if (peer->rails[i].ping_status == 0)
            return &peer->rails[i].local->nid;
    }
    return peer->ping_status == 0 ? &peer->local->nid : NULL;
}

/* A node's routes cannot be asked for. Only its answers to forwarded messages show them. */
void check_return_route(struct report *report, const struct host_facts *host,
                        const struct peer_facts *peer)
{
    const struct nid *local = host->is_router && daemon_is_up(host) ? answered_nid(peer) : NULL;
    struct nid_text name = nid_text(&peer->asked);
    struct remedy remedy = {""};

    for (unsigned i = 0; local && i < host->interface_count; i++) {
        net_id net = host->interfaces[i].net;

        if (net != nid_net(local) && !ping_find_net(&peer->ping, net))
            add_route(&remedy, net, nid_text(local).text);
    }
    if (!*remedy.text)
        return;
    if (peer->uses_gateway)
        report_ok(report, "return route", "%s sends or answers through this router", name.text);
    else if (peer->forwarded)
        report_warn(
            report, "return route",
            (struct advice){"it has no route back, unless it answers through another gateway",
                            remedy.text},
            "%s answers us directly, but has sent nothing back for %" PRIu64 " forwarded messages",
            name.text, peer->forwarded);
    else
        report_skip(report, "return route",
                    "nothing has been forwarded to or from %s; ping it from another network first",
                    name.text);
}

/* A path through other routers. */

static void check_far_network(struct report *report, const struct gateway_facts *gateway,
                              net_id net)
{
    const struct ping_interface *far = ping_find_net(&gateway->ping, net);
    struct nid_text name = nid_text(&gateway->nid);

    if (far && far->up)
        report_ok(report, "far network", "%s is up there as %s", name.text,
                  nid_text(&far->nid).text);
    else if (far)
        report_fail(
            report, "far network",
            (struct advice){"its link is down, or no node there has used it as a gateway for 110 s",
                            "see that link, and give the nodes there a route through that NID"},
            "%s lists %s as down", name.text, nid_text(&far->nid).text);
    else if (gateway->hops == 1)
        report_fail(report, "far network",
                    (struct advice){"the route has hop 1, which needs a gateway on that network",
                                    "add the network there, or correct the route's hop"},
                    "%s has no interface on %s", name.text, net_text(net).text);
    else
        report_skip(report, "far network", "%s is not on %s, so it needs a route of its own",
                    name.text, net_text(net).text);
}

static void check_gateway(struct report *report, const struct gateway_facts *gateway, net_id net)
{
    struct nid_text name = nid_text(&gateway->nid);

    if (gateway->route_is_up)
        report_ok(report, "route", "the route to %s through %s is up", net_text(net).text,
                  name.text);
    else
        report_fail(report, "route",
                    (struct advice){
                        "the gateway failed the daemon's last check, which is repeated every 5 s",
                        "mend the failures below, or see the daemon's log"},
                    "the route to %s through %s is down", net_text(net).text, name.text);
    if (gateway->ping_status) {
        report_fail(report, "gateway",
                    (struct advice){"it is down, or the way to it is broken",
                                    "run 'efalnetctl doctor' with the gateway's NID"},
                    "%s does not answer: %s", name.text,
                    gateway->ping_status == NOT_TRIED ? "no interface here reaches it"
                                                      : strerror(-gateway->ping_status));
    } else if (!gateway_forwards(gateway)) {
        report_fail(
            report, "gateway",
            (struct advice){"it is no router, or it is starting or stopping",
                            "run 'efalnetctl set routing 1' there, or 'lnetctl set routing 1'"},
            "%s answers, but has routing off", name.text);
    } else {
        report_ok(report, "gateway", "%s answers, and has routing on", name.text);
        check_far_network(report, gateway, net);
    }
}

static struct remedy routes_back(const struct route_facts *routes)
{
    struct remedy remedy = {""};

    for (unsigned i = 0; i < routes->gateway_count; i++) {
        const struct gateway_facts *gateway = &routes->gateways[i];

        if (!gateway_forwards(gateway))
            continue;
        const struct ping_interface *far = ping_find_net(&gateway->ping, nid_net(&routes->asked));
        struct nid_text name = far ? nid_text(&far->nid) : (struct nid_text){"ITS_GATEWAY"};

        add_route(&remedy, nid_net(&gateway->nid), name.text);
        if (nid_needs_metadata(&gateway->nid))
            add_route(&remedy, net_make(NET_TYPE_TCP, 0), name.text);
    }
    return remedy;
}

static void check_far_node(struct report *report, const struct route_facts *routes,
                           const struct source_facts *source)
{
    const struct nid *far = &routes->asked;
    const struct nid *local = &source->local;

    if (source->ping_status == 0)
        report_ok(report, "routed ping", "%s answers %s", nid_text(far).text, nid_text(local).text);
    else if ((nid_is_large(local) && cuts_large_nids(far)) ||
             (nid_is_large(far) && cuts_large_nids(local)))
        report_fail(report, "large nids", large_nid, "no message can pass between %s and %s",
                    nid_text(local).text, nid_text(far).text);
    else
        report_fail(
            report, "routed ping",
            (struct advice){"the gateway is fine, so the node may lack a return route, or is down",
                            routes_back(routes).text},
            "%s does not answer %s: %s", nid_text(far).text, nid_text(local).text,
            strerror(-source->ping_status));
    if (source->route_status == 0)
        report_ok(report, "return route", "%s reaches %s", nid_text(far).text,
                  net_text(nid_net(local)).text);
    else if (source->route_status != NOT_TRIED)
        report_fail(report, "return route",
                    (struct advice){cause_no_return_route.advice.cause, routes_back(routes).text},
                    "%s cannot reach %s by its own routes", nid_text(far).text,
                    net_text(nid_net(local)).text);
}

/* A ping tests only the route to the network that it came from. */
static void check_small_nids(struct report *report, const struct route_facts *routes)
{
    for (unsigned i = 0; i < routes->source_count; i++) {
        const struct source_facts *source = &routes->sources[i];

        if (source->ping_status == 0 && nid_needs_metadata(&source->local)) {
            report_warn(report, "small nids",
                        (struct advice){"a node with a small NID is on both networks, and a ping "
                                        "does not prove that the far node has both routes",
                                        routes_back(routes).text},
                        "%s needs routes to both %s and tcp", nid_text(&routes->asked).text,
                        net_text(nid_net(&source->local)).text);
            return;
        }
    }
}

void check_routes(struct report *report, const struct host_facts *host,
                  const struct route_facts *routes)
{
    net_id net = nid_net(&routes->asked);

    if (!routes->gateway_count) {
        report_fail(report, "route",
                    (struct advice){
                        "the network is mistyped, or is not configured here",
                        "add it with 'efalnetctl net add', or a route with 'efalnetctl route add'"},
                    "no interface or route here leads to %s", net_text(net).text);
        return;
    }
    if (routes->asked.type == NET_TYPE_EFA)
        report_warn(report, "efa servers", server_on_efa,
                    "%s is on EFA behind a router, so it must not be a kernel server",
                    nid_text(&routes->asked).text);
    if (!daemon_is_up(host)) {
        report_skip(report, "route", "the path to %s needs the daemon", net_text(net).text);
        return;
    }
    for (unsigned i = 0; i < routes->gateway_count; i++)
        check_gateway(report, &routes->gateways[i], net);
    if (!routes->source_count)
        report_skip(report, "routed ping", "it needs a route that is up");
    for (unsigned i = 0; i < routes->source_count; i++)
        check_far_node(report, routes, &routes->sources[i]);
    check_small_nids(report, routes);
}
