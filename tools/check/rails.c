/* Asks each node for its NIDs, pairs them with ours as the daemon does, and pings each pair. */
#include "check/cluster.h"

static const struct pace handshakes = {.window = 256, .patience = 200 * MILLISECOND};

/* A host that is up accepts or refuses at once. This leaves time for one lost SYN. */
#define CONNECT_TIMEOUT_MS 1200U

/* The interfaces that reach a NID. Those that are down count, so that the rails stay paired. */
struct locals {
    const struct interface_facts *all[INTERFACES_MAX];
    unsigned count;
    bool is_routed;
    bool route_is_down;
};

/* Behind a router there are no rails to tell apart, so one interface sends. */
static void find_route(const struct cluster *cluster, const struct nid *nid, struct locals *locals)
{
    const json_t *route;
    size_t index;

    json_array_foreach(json_object_get(cluster->routes, "route"), index, route) {
        const struct nid gateway = nid_in(route, "gateway");
        const struct interface_facts *local = local_for(&cluster->examination.host, &gateway, 0);

        if (!local || strcmp(text_in(route, "net"), net_text(nid_net(nid)).text) != 0)
            continue;
        *locals = (struct locals){{local}, 1, true, strcmp(text_in(route, "state"), "up") != 0};
        if (!locals->route_is_down)
            return;
    }
}

static void find_locals(const struct cluster *cluster, const struct nid *nid, bool may_route,
                        struct locals *locals)
{
    const struct host_facts *host = &cluster->examination.host;

    *locals = (struct locals){0};
    for (unsigned i = 0; i < host->interface_count; i++) {
        if (host->interfaces[i].nid.type && interface_reaches(&host->interfaces[i], nid))
            locals->all[locals->count++] = &host->interfaces[i];
    }
    if (locals->count == 0 && may_route)
        find_route(cluster, nid, locals);
}

static struct path path_between(const struct locals *locals, unsigned nth, const struct nid *remote)
{
    return (struct path){
        .local = locals->all[nth],
        .remote = *remote,
        .is_routed = locals->is_routed,
        .route_is_down = locals->route_is_down,
        .connect_status = NOT_TRIED,
    };
}

/* Pings the path, unless it has failed already or cannot work. */
static int add_path(struct cluster *cluster, struct target *target, struct path_list *list,
                    struct path model)
{
    struct path *path = malloc(sizeof *path);

    if (!path)
        return FAILURE("out of memory");
    *path = model;
    path->target = target;
    STAILQ_INSERT_TAIL(list, path, link);
    if (!path->status && !(path->local && path->local->up))
        path->status = path->local ? -ENETDOWN : -ENETUNREACH;
    if (!path->status)
        ping_later(cluster, path, path->step);
    return EXIT_SUCCESS;
}

static int add_failure(struct cluster *cluster, struct target *target, const struct cause *cause)
{
    return add_path(cluster, target, &target->paths,
                    (struct path){.remote = target->nid, .status = -ENXIO, .finding.cause = cause});
}

/* A node's rails. */

static bool breaks_slash_16(const struct cluster *cluster, const struct ping *ping,
                            const struct nid *nid)
{
    const struct interface_facts *tcp0 = host_tcp0(&cluster->examination.host);

    if (!tcp0 || !nid_needs_metadata(nid))
        return false;
    const struct nid sought = small_nid_host(&tcp0->nid, nid);

    return !ping_find_nid(ping, &sought);
}

/* The nth interface pairs with the nth, and the side with fewer starts again at its first. */
static int add_rails_to(struct cluster *cluster, struct target *target, const struct ping *ping,
                        const struct ping_interface *listed, bool may_route)
{
    unsigned place = 0;
    unsigned count = 0;
    struct locals locals;
    int status = EXIT_SUCCESS;

    for (const struct ping_interface *at = ping->interfaces; at < ping->interfaces + ping->count;
         at++) {
        place = at == listed ? count : place;
        count += nid_same_net(&at->nid, &listed->nid);
    }
    find_locals(cluster, &listed->nid, may_route, &locals);
    unsigned fewer = MAX(MIN(locals.count, count), 1);

    for (unsigned nth = place % fewer; nth < locals.count && !status; nth += fewer) {
        struct path path = path_between(&locals, nth, &listed->nid);

        path.step = STEP_PING;
        path.remote_count = count;
        path.is_listed_down = !listed->up;
        path.breaks_slash_16 = !path.is_routed && breaks_slash_16(cluster, ping, &listed->nid);
        status = add_path(cluster, target, &target->paths, path);
    }
    return status;
}

static int add_rails(struct cluster *cluster, struct target *target, const struct ping *ping,
                     bool may_route)
{
    int status = EXIT_SUCCESS;

    for (uint32_t i = 0; i < ping->count && !status; i++) {
        if (cluster_has_net(cluster, nid_net(&ping->interfaces[i].nid)))
            status = add_rails_to(cluster, target, ping, &ping->interfaces[i], may_route);
    }
    return !status && STAILQ_EMPTY(&target->paths) ? add_failure(cluster, target, &cause_no_rail)
                                                   : status;
}

/* Asking a node for its NIDs. */

/* Whether no other target has had the NID in that role. It is noted for the next call. */
static bool is_first_with(struct cluster *cluster, const char *role, const struct nid *nid)
{
    char key[sizeof(struct nid_text) + 16];

    snprintf(key, sizeof key, "%s %s", role, nid_text(nid).text);
    if (json_object_get(cluster->seen, key))
        return false;
    json_object_set(cluster->seen, key, json_true());
    return true;
}

static int take_list(struct cluster *cluster, const struct path *contact, const struct ping *ping)
{
    struct target *target = contact->target;
    bool is_named = nid_equal(&contact->remote, &target->nid);

    if (!is_named && !ping_find_nid(ping, &target->nid)) {
        STAILQ_FIRST(&target->paths)->finding.cause = &cause_not_listed;
        return EXIT_SUCCESS;
    }
    target->primary = ping->count ? ping->interfaces[0].nid : target->nid;
    target->state =
        is_first_with(cluster, "primary", &target->primary) ? TARGET_ANSWERED : TARGET_REPEATED;
    STAILQ_CONCAT(&target->contacts, &target->paths);
    return target->state == TARGET_ANSWERED ? add_rails(cluster, target, ping, contact->is_routed)
                                            : EXIT_SUCCESS;
}

static int contact_at(struct cluster *cluster, struct target *target, const struct nid *nid)
{
    const struct path *first = STAILQ_FIRST(&target->paths);
    struct locals locals;
    int status = EXIT_SUCCESS;

    find_locals(cluster, nid, false, &locals);
    if (!target->host.type && nid->type == NET_TYPE_TCP && locals.count)
        target->host = *nid;
    /* IP rails may be subnets apart. On EFA any interface reaches any, so a second is enough. */
    unsigned most = nid->type == NET_TYPE_EFA ? MIN(locals.count, 2) : locals.count;

    for (unsigned nth = 0; nth < most && !status; nth++) {
        if (locals.all[nth] != first->local || !nid_equal(nid, &first->remote))
            status = add_path(cluster, target, &target->contacts, path_between(&locals, nth, nid));
    }
    return status;
}

/* Only the rail to the NID that was named may be dead, so the node is asked in every other way. */
static int contact_otherwise(struct cluster *cluster, struct target *target)
{
    const struct host_facts *host = &cluster->examination.host;
    const json_t *place = json_object_get(cluster->known_peers, nid_text(&target->nid).text);
    const struct known_peer known =
        place ? host->peers[json_integer_value(place)] : (struct known_peer){&target->nid, 1};
    int status = EXIT_SUCCESS;

    for (size_t i = 0; i < known.count && !status; i++)
        status = contact_at(cluster, target, &known.nids[i]);
    if (status || target->host.type || !host_tcp0(host) || !nid_needs_metadata(&target->nid))
        return status;
    const struct nid guess = small_nid_host(&host_tcp0(host)->nid, &target->nid);

    return contact_at(cluster, target, &guess);
}

static bool is_own(const struct host_facts *host, const struct nid *nid)
{
    for (unsigned i = 0; i < host->interface_count; i++) {
        if (nid_equal(&host->interfaces[i].nid, nid))
            return true;
    }
    return nid->type == NET_TYPE_LO;
}

static int contact(struct cluster *cluster, struct target *target)
{
    struct locals locals;

    if (!target->nid.type)
        return add_failure(cluster, target, &cause_unknown_host);
    if (is_own(&cluster->examination.host, &target->nid))
        target->state = TARGET_THIS_NODE;
    else if (!is_first_with(cluster, "named", &target->nid))
        target->state = TARGET_REPEATED;
    if (target->state != TARGET_SILENT)
        return EXIT_SUCCESS;
    find_locals(cluster, &target->nid, true, &locals);
    unsigned nth = 0;

    while (nth + 1 < locals.count && !locals.all[nth]->up)
        nth++;
    struct path path = path_between(&locals, nth, &target->nid);

    path.is_first_try = true;
    return add_path(cluster, target, &target->paths, path);
}

static int take_contact(struct cluster *cluster, struct path *path, const struct ping *ping)
{
    struct target *target = path->target;

    if (target->state != TARGET_SILENT)
        return EXIT_SUCCESS;
    if (ping)
        return take_list(cluster, path, ping);
    if (!path->is_first_try)
        return EXIT_SUCCESS;
    path->is_first_try = false;
    if (path->status == -ETIMEDOUT)
        ping_later(cluster, path, STEP_CONTACT);
    return path->is_routed ? EXIT_SUCCESS : contact_otherwise(cluster, target);
}

static int take_answer(struct cluster *cluster, struct path *path, const struct ping *ping,
                       nanos round_trip)
{
    (void)round_trip; /* it has a handshake in it */
    if (path->step == STEP_CONTACT)
        return take_contact(cluster, path, ping);
    if (!ping || path->step != STEP_PING)
        return EXIT_SUCCESS;
    if (!ping_find_nid(ping, &path->target->primary)) {
        path->status = -ENXIO;
        path->finding.cause = &cause_other_node;
    } else if (path->is_routed) {
        ping_later(cluster, path, STEP_ROUTE_QUERY);
    } else if (interface_is_efa(path->local)) {
        ping_later(cluster, path, STEP_READ);
    }
    return EXIT_SUCCESS;
}

/* Plain connections, which tell a host that is down from one whose LNet is. */

struct connections {
    struct path *paths[CALLS_MAX];
    struct tcp_call calls[CALLS_MAX];
    size_t count;
};

static void connect_all(struct connections *connections)
{
    int statuses[CALLS_MAX];

    calls_connect(connections->calls, connections->count, statuses);
    for (size_t i = 0; i < connections->count; i++)
        connections->paths[i]->connect_status = statuses[i];
    connections->count = 0;
}

static void connect_later(const struct cluster *cluster, struct connections *connections,
                          struct path *path)
{
    const struct examination *examination = &cluster->examination;
    const struct interface_facts *local = path->local;
    const struct nid *peer = &path->remote;

    if (peer->type != NET_TYPE_TCP) {
        peer = &path->target->host;
        local = path->step == STEP_CONTACT ? local_for(&examination->host, peer, 0) : NULL;
    }
    if (!local)
        return;
    connections->paths[connections->count] = path;
    connections->calls[connections->count++] =
        (struct tcp_call){local->nid, *peer, examination->host.port,
                          MIN(examination->timeout_ms, CONNECT_TIMEOUT_MS)};
    if (connections->count == CALLS_MAX)
        connect_all(connections);
}

static void connect_to_silent(const struct cluster *cluster)
{
    struct connections connections = {0};

    FOR_EACH_PATH(cluster, path) {
        if (is_silence(path->status) && path->step <= STEP_PING && !path->is_routed)
            connect_later(cluster, &connections, path);
    }
    connect_all(&connections);
}

static void index_known_peers(struct cluster *cluster)
{
    const struct host_facts *host = &cluster->examination.host;

    for (size_t i = 0; i < host->peer_count; i++) {
        for (size_t j = 0; j < host->peers[i].count; j++)
            json_object_set_new(cluster->known_peers, nid_text(&host->peers[i].nids[j]).text,
                                json_integer((json_int_t)i));
    }
}

static bool leads_to(const struct cluster *cluster, net_id net)
{
    const struct nid any = nid_make(net, (uint8_t[4]){0}, 4);
    struct locals locals = {0};

    find_route(cluster, &any, &locals);
    return locals.count || host_has_net(&cluster->examination.host, net);
}

int rails_try(struct cluster *cluster)
{
    int status = session_control(cluster->session,
                                 json_pack("{s:s, s:i}", "command", "route show", "verbose", 1),
                                 &cluster->routes);

    if (!status && cluster->only_net && !leads_to(cluster, cluster->only_net))
        return FAILURE("this node has no interface on %s, and no route to it",
                       net_text(cluster->only_net).text);
    index_known_peers(cluster);
    FOR_EACH_TARGET(cluster, target) {
        if (!status && target->state == TARGET_SILENT)
            status = contact(cluster, target);
    }
    if (!status)
        status = pings_run(cluster, handshakes, take_answer);
    if (!status)
        connect_to_silent(cluster);
    return status;
}
