/* Facts about a peer, from pings and the state in which they leave the daemon's connections. */
#include "doctor/gather.h"

#include <errno.h>

#define OTHER_RAILS_MAX 2U

static int await_reply(struct efalnet *net, const struct efalnet_transfer *get, struct ping *ping)
{
    struct efalnet_event reply;
    int result = await_final_event(net, efalnet_queue_get(net, get), &reply);

    if (result < 0 || reply.status < 0)
        return result < 0 ? result : reply.status;
    return ping_decode(reply.data, reply.length, ping) ? -EPROTO : 0;
}

struct efalnet_transfer ping_transfer(const struct examination *examination,
                                      const struct nid *local, const struct nid *remote,
                                      uint32_t sink_size)
{
    return (struct efalnet_transfer){
        .region = examination->sink,
        .length = sink_size,
        .target = public_nid(*remote),
        .source = public_nid(*local),
        .portal = PING_PORTAL,
        .match_bits = PING_MATCH_BITS,
        .flags = EFALNET_EXACT_NID | EFALNET_TRUNCATE,
        .timeout_ms = examination->timeout_ms,
    };
}

int daemon_ping(const struct examination *examination, const struct nid *local,
                const struct nid *remote, uint32_t sink_size, struct ping *ping)
{
    const struct efalnet_transfer get = ping_transfer(examination, local, remote, sink_size);

    return await_reply(examination->net, &get, ping);
}

const struct interface_facts *local_for(const struct host_facts *host, const struct nid *nid,
                                        unsigned nth)
{
    const struct interface_facts *fitting[INTERFACES_MAX];
    unsigned count = 0;

    for (unsigned i = 0; i < host->interface_count; i++) {
        const struct interface_facts *interface = &host->interfaces[i];

        if (interface->up && interface_reaches(interface, nid))
            fitting[count++] = interface;
    }
    return count ? fitting[nth % count] : NULL;
}

static void consider_host(struct examination *examination, const struct nid *nid)
{
    if (!examination->peer.host.type && nid->type == NET_TYPE_TCP &&
        local_for(&examination->host, nid, 0))
        examination->peer.host = *nid;
}

static void find_host(struct examination *examination)
{
    struct peer_facts *peer = &examination->peer;
    const struct interface_facts *tcp0 = host_tcp0(&examination->host);

    for (size_t i = 0; i < examination->host.peer_count; i++) {
        const struct known_peer *node = &examination->host.peers[i];
        bool is_it = false;

        for (size_t j = 0; j < node->count; j++)
            is_it |= nid_equal(&node->nids[j], &peer->asked);
        for (size_t j = 0; is_it && j < node->count; j++)
            consider_host(examination, &node->nids[j]);
    }
    peer->host_is_guessed = !peer->host.type && tcp0 && nid_needs_metadata(&peer->asked);
    if (peer->host_is_guessed)
        peer->host = small_nid_host(&tcp0->nid, &peer->asked);
}

static void try_tcp(struct examination *examination)
{
    struct peer_facts *peer = &examination->peer;
    const struct tcp_call call = {peer->local->nid, peer->host, examination->host.port,
                                  examination->timeout_ms};

    if (examination->net)
        peer->ping_status =
            daemon_ping(examination, &call.local, &call.peer, PING_SIZE_MAX, &peer->ping);
    else if (peer->local->listen_status == 0)
        peer->ping_status = call_ping(&call, &peer->ping);
    /* A call that says nothing leaves a line in the peer's log, so it is made only at need. */
    if (peer->ping_status == 0)
        peer->connect_status = 0;
    else
        calls_connect(&call, 1, &peer->connect_status);
    if (peer->ping_status)
        peer->ping.count = 0;
}

static bool has_text(const json_t *object, const char *key, const char *text)
{
    return strcmp(text_in(object, key), text) == 0;
}

static enum stage stage_of(const struct examination *examination, const struct rail_facts *rail)
{
    json_t *answer = ask_daemon(examination, "conn show", &rail->remote);
    enum stage stage = STAGE_NONE;
    const json_t *connection;
    size_t index;

    json_array_foreach(json_object_get(answer, "conn"), index, connection) {
        if (has_text(connection, "local nid", nid_text(&rail->local->nid).text) &&
            !has_text(connection, "role", "responder"))
            stage = has_text(connection, "state", "ACTIVE")      ? STAGE_ACTIVE
                    : has_text(connection, "state", "ESTABLISH") ? STAGE_REQUEST
                                                                 : STAGE_PROBE;
    }
    json_decref(answer);
    return stage;
}

static void try_rail(const struct examination *examination, struct rail_facts *rail)
{
    const struct nid *local = &rail->local->nid;
    struct ping ping;

    rail->ping_status = daemon_ping(examination, local, &rail->remote, PING_SIZE_MAX, &ping);
    if (local->type != NET_TYPE_EFA)
        return;
    if (rail->ping_status == 0 || stage_of(examination, rail) == STAGE_ACTIVE)
        rail->read_status = daemon_ping(examination, local, &rail->remote, READ_SIZE, &ping);
    rail->stage = stage_of(examination, rail);
}

/* The NID's place among those that its host lists on its network. */
static unsigned place_of(const struct ping *ping, const struct nid *nid)
{
    unsigned place = 0;

    for (uint32_t i = 0; i < ping->count && !nid_equal(&ping->interfaces[i].nid, nid); i++)
        place += nid_net(&ping->interfaces[i].nid) == nid_net(nid);
    return place;
}

static void add_rail(struct examination *examination, const struct nid *remote)
{
    struct peer_facts *peer = &examination->peer;
    struct rail_facts *rail = &peer->rails[peer->rail_count++];

    *rail = (struct rail_facts){
        .remote = *remote,
        .local = local_for(&examination->host, remote, place_of(&peer->ping, remote)),
        .ping_status = NOT_TRIED,
        .read_status = NOT_TRIED,
    };
    if (examination->net && rail->local)
        try_rail(examination, rail);
}

/* An EFA NID counts even if this host lacks its network, unless it is meant to have TCP alone. */
static bool is_rail(const struct examination *examination, const struct nid *nid)
{
    if (nid->type == NET_TYPE_TCP)
        return local_for(&examination->host, nid, 0) && !nid_equal(nid, &examination->peer.host);
    if (nid->type == NET_TYPE_EFA)
        return !host_has_tcp_alone(&examination->host);
    return host_has_net(&examination->host, nid_net(nid));
}

/* Only some are tried, since each that is silent costs a time-out. */
static bool ping_other_rails(const struct examination *examination, const struct nid *silent)
{
    const struct ping *listed = &examination->peer.ping;
    unsigned tried = 0;
    struct ping ping;

    for (uint32_t i = 0; i < listed->count && tried < OTHER_RAILS_MAX; i++) {
        const struct nid *nid = &listed->interfaces[i].nid;
        const struct interface_facts *local =
            local_for(&examination->host, nid, place_of(listed, nid));

        if (!local || !nid_same_net(nid, silent) || nid_equal(nid, silent))
            continue;
        if (daemon_ping(examination, &local->nid, nid, PING_SIZE_MAX, &ping) == 0)
            return true;
        tried++;
    }
    return false;
}

/* The host has answered, and has listed these rails. */
static void compare_rails(struct peer_facts *peer)
{
    struct rail_facts *end = peer->rails + peer->rail_count;

    for (struct rail_facts *rail = peer->rails; rail < end; rail++) {
        rail->another_answers = rail->remote.type == NET_TYPE_TCP;
        for (const struct rail_facts *other = peer->rails; other < end; other++)
            rail->another_answers |=
                other->ping_status == 0 && nid_same_net(&other->remote, &rail->remote);
    }
}

bool create_sink(struct examination *examination)
{
    struct outcome *sink = &examination->peer.sink;

    sink->status =
        efalnet_region_create(examination->net, READ_SIZE, EFALNET_REGION_SINK, &examination->sink);
    if (sink->status)
        error_format(&sink->error, "%s", efalnet_error());
    return sink->status == 0;
}

void gather_peer(struct examination *examination, const struct nid *nid)
{
    struct peer_facts *peer = &examination->peer;

    peer->asked = *nid;
    peer->connect_status = peer->ping_status = NOT_TRIED;
    if (examination->net && !create_sink(examination))
        return;
    if (nid->type == NET_TYPE_TCP)
        peer->host = *nid;
    else
        find_host(examination);
    if (peer->host.type && (peer->local = local_for(&examination->host, &peer->host, 0)))
        try_tcp(examination);
    if (nid->type != NET_TYPE_TCP) {
        add_rail(examination, nid);
        peer->rails[0].another_answers =
            peer->rails[0].ping_status < 0 && ping_other_rails(examination, nid);
        return;
    }
    for (uint32_t i = 0; i < peer->ping.count && peer->rail_count < RAILS_MAX; i++) {
        if (is_rail(examination, &peer->ping.interfaces[i].nid))
            add_rail(examination, &peer->ping.interfaces[i].nid);
    }
    compare_rails(peer);
}
