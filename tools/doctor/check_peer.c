/* The checks on the way to a peer, step by step. A step that fails ends those that need it. */
#include "doctor/cause.h"
#include "doctor/check.h"
#include "lnd/efa/doctor.h"
#include "lnet/lnd_list.h"

#include <errno.h>

static struct advice advise_on_connection(const struct peer_facts *peer)
{
    if (peer->host_is_guessed && peer->connect_status == -ECONNREFUSED)
        return (struct advice){
            "a host is up at that address, but LNet does not listen on that port",
            "start LNet or efalnetd there, with the same 'accept_port'; if that host is not the "
            "peer, the peer lies in another /16"};
    if (peer->host_is_guessed)
        return (struct advice){
            "the peer is down or filtered, or lies in another /16 and so is not at this address",
            "run 'efalnetctl doctor' with the peer's tcp NID, which tells these apart"};
    return cause_of_connection(peer->connect_status)->advice;
}

static void check_tcp_ping(struct report *report, const struct peer_facts *peer)
{
    struct nid_text name = nid_text(&peer->host);

    if (peer->ping_status == 0)
        report_ok(report, "tcp ping", "%s answers", name.text);
    else if (peer->ping_status == NOT_TRIED)
        report_skip(report, "tcp ping", "without the daemon, a ping needs the port check to pass");
    else
        report_fail(report, "tcp ping", cause_of_tcp_ping(peer->ping_status)->advice,
                    "%s takes the connection, but the ping fails: %s", name.text,
                    strerror(-peer->ping_status));
}

static void check_tcp(struct report *report, const struct host_facts *host,
                      const struct peer_facts *peer)
{
    struct nid_text name = nid_text(&peer->host);

    if (!peer->host.type) {
        report_skip(report, "tcp connection", "no tcp NID of %s is known",
                    nid_text(&peer->asked).text);
    } else if (!peer->local) {
        report_fail(report, "tcp connection", cause_no_network.advice,
                    "no interface here reaches %s", name.text);
    } else if (peer->connect_status) {
        report_fail(report, "tcp connection", advise_on_connection(peer),
                    "port %u of %s cannot be reached: %s", host->port, name.text,
                    strerror(-peer->connect_status));
    } else {
        report_ok(report, "tcp connection", "%s takes connections on port %u", name.text,
                  host->port);
        check_tcp_ping(report, peer);
    }
}

struct nid_list {
    char text[512];
};

static struct nid_list efa_nids_of(const struct peer_facts *peer)
{
    struct nid_list list = {"none"};
    size_t used = 0;

    for (uint32_t i = 0; i < peer->ping.count && used < sizeof list.text; i++) {
        const struct nid *nid = &peer->ping.interfaces[i].nid;

        if (nid->type == NET_TYPE_EFA)
            used += snprintf(list.text + used, sizeof list.text - used, "%s%s", used ? ", " : "",
                             nid_text(nid).text);
    }
    return list;
}

/* Returns whether the host vouches for the NID. */
static bool check_listing(struct report *report, const struct peer_facts *peer,
                          const struct nid *nid)
{
    const struct ping_interface *listing = ping_find_nid(&peer->ping, nid);
    struct nid_text host = nid_text(&peer->host);
    struct nid_text name = nid_text(nid);

    if (!listing) {
        report_fail(report, "peer nid", cause_not_listed.advice,
                    "%s does not list %s; on EFA it has %s", host.text, name.text,
                    efa_nids_of(peer).text);
    } else if (!listing->up) {
        report_fail(report, "peer nid", cause_peer_down.advice, "%s lists %s as down", host.text,
                    name.text);
    } else if (!nid_is_large(nid) && !listing->has_metadata) {
        report_fail(report, "peer nid",
                    (struct advice){"its LNet is too old to publish the address of a small NID",
                                    "update Lustre there, or use large NIDs"},
                    "%s lists %s without its GID", host.text, name.text);
    } else {
        report_ok(report, "peer nid", "%s lists %s", host.text, name.text);
        return true;
    }
    return false;
}

/* Returns whether the daemon can find the small NID's host. */
static bool check_slash_16(struct report *report, const struct host_facts *host,
                           const struct peer_facts *peer, const struct nid *nid)
{
    const struct interface_facts *tcp0 = host_tcp0(host);

    if (!tcp0) {
        report_fail(
            report, "/16 rule",
            (struct advice){"a small NID is found by a ping of its host on tcp0",
                            "add a net of type tcp with an IPv4 address, or use large NIDs"},
            "%s cannot be found, since this node lacks tcp0", nid_text(nid).text);
        return false;
    }
    if (peer->host_is_guessed || !nid_is_ipv4_on_tcp0(&peer->host))
        return true;
    struct nid sought = small_nid_host(&tcp0->nid, nid);

    /* A host may have several addresses on tcp0. */
    if (check_small_nid(report, &tcp0->nid, nid,
                        ping_find_nid(&peer->ping, &sought) ? &sought : &peer->host))
        return false;
    report_ok(report, "/16 rule", "%s is found at %s", nid_text(nid).text, nid_text(&sought).text);
    return true;
}

static struct advice advise_on_silence(const struct peer_facts *peer, const struct rail_facts *rail)
{
    if (rail->another_answers)
        return cause_dead_rail.advice;
    if (peer->ping_status == 0)
        return cause_security_group.advice;
    if (peer->host.type)
        return (struct advice){"it does not answer on TCP either, so its LNet is likely down",
                               "mend TCP first"};
    return cause_silent.advice;
}

static struct advice advise_on_probe(const struct peer_facts *peer, const struct rail_facts *rail)
{
    return is_silence(rail->ping_status) ? advise_on_silence(peer, rail)
                                         : cause_of_error(rail->ping_status)->advice;
}

/* Returns whether the connection stands. */
static bool check_handshake(struct report *report, const struct peer_facts *peer,
                            const struct rail_facts *rail)
{
    struct nid_text name = nid_text(&rail->remote);
    bool active = rail->stage == STAGE_ACTIVE || rail->ping_status == 0;

    if (!active && rail->stage != STAGE_REQUEST && !is_refusal(rail->ping_status)) {
        report_fail(report, "probe", advise_on_probe(peer, rail),
                    "CONN_PROBE from %s to %s fails: %s", nid_text(&rail->local->nid).text,
                    name.text, strerror(-rail->ping_status));
        return false;
    }
    report_ok(report, "probe", "%s answers CONN_PROBE from %s", name.text,
              nid_text(&rail->local->nid).text);
    if (active)
        report_ok(report, "conn request", "%s accepts CONN_REQ", name.text);
    else if (is_refusal(rail->ping_status))
        report_fail(report, "conn request", cause_refused.advice, "%s refuses the connection: %s",
                    name.text, strerror(-rail->ping_status));
    else
        report_fail(report, "conn request",
                    (struct advice){"it is overloaded, or could not set the connection up",
                                    "see the peer's log; try again with a longer --timeout"},
                    "%s does not answer CONN_REQ", name.text);
    return active;
}

/* A REPLY needs a connection that the peer makes. A READ needs only ours. */
static void check_traffic(struct report *report, const struct peer_facts *peer,
                          const struct rail_facts *rail)
{
    struct nid_text name = nid_text(&rail->remote);

    if (rail->ping_status == 0)
        report_ok(report, "efa ping", "%s answers", name.text);
    else
        report_fail(report, "efa ping",
                    rail->read_status == 0
                        ? (struct advice){"it hears us, but cannot make its own connection to us",
                                          "check the way back: the peer must find our NID, by the "
                                          "/16 rule and our TCP port"}
                        : advise_on_silence(peer, rail),
                    "the ping of %s fails: %s", name.text, strerror(-rail->ping_status));
    if (rail->read_status == 0)
        report_ok(report, "bulk read", "an RDMA READ from %s works", name.text);
    else if (rail->ping_status == 0 && rail->read_status != NOT_TRIED)
        report_fail(report, "bulk read", cause_no_read.advice, "an RDMA READ from %s fails: %s",
                    name.text, strerror(-rail->read_status));
}

static void check_rail(struct report *report, const struct host_facts *host,
                       const struct peer_facts *peer, const struct rail_facts *rail)
{
    struct nid_text name = nid_text(&rail->remote);
    bool is_small = !nid_is_large(&rail->remote);
    bool listed = peer->ping_status == 0 ? check_listing(report, peer, &rail->remote) : !is_small;
    bool found = !is_small || check_slash_16(report, host, peer, &rail->remote);

    if (!daemon_is_up(host))
        report_skip(report, "probe", "the handshake with %s needs the daemon", name.text);
    else if (!rail->local)
        report_fail(report, "probe", cause_no_network.advice, "no interface here reaches %s",
                    name.text);
    else if (rail->ping_status && !(listed && found))
        report_skip(report, "probe", "the handshake with %s needs the steps above", name.text);
    else if (check_handshake(report, peer, rail))
        check_traffic(report, peer, rail);
}

/* For an LND that the doctor knows only by its descriptor. */
static void check_other_rail(struct report *report, const struct host_facts *host,
                             const struct peer_facts *peer, const struct rail_facts *rail)
{
    const struct ping_interface *listing = ping_find_nid(&peer->ping, &rail->remote);
    const struct lnet_lnd *lnd = lnd_for(rail->remote.type);
    struct nid_text name = nid_text(&rail->remote);
    struct error cause;

    error_format(&cause, "%s", lnd && lnd->silence_cause ? lnd->silence_cause : "it is silent");
    if (!daemon_is_up(host))
        report_skip(report, "ping", "a ping of %s needs the daemon", name.text);
    else if (!rail->local)
        report_fail(report, "ping", cause_no_network.advice, "no interface here reaches %s",
                    name.text);
    else if (rail->ping_status == 0)
        report_ok(report, "ping", "%s answers %s", name.text, nid_text(&rail->local->nid).text);
    else if (listing && !listing->up)
        report_fail(report, "ping", cause_peer_down.advice, "%s is listed as down", name.text);
    else if (rail->another_answers)
        report_fail(report, "ping", cause_dead_rail.advice, "the ping of %s from %s fails: %s",
                    name.text, nid_text(&rail->local->nid).text, strerror(-rail->ping_status));
    else
        report_error(report, "ping", &cause, "see the daemon's log", "the ping of %s fails: %s",
                     name.text, strerror(-rail->ping_status));
}

bool check_sink(struct report *report, const struct peer_facts *peer)
{
    if (peer->sink.status)
        report_error(report, "daemon", &peer->sink.error, "see the daemon's log",
                     "efalnetd takes no memory from us, so nothing can be sent");
    return peer->sink.status == 0;
}

static bool has_only_tcp(const struct peer_facts *peer)
{
    for (unsigned i = 0; i < peer->rail_count; i++) {
        if (peer->rails[i].remote.type != NET_TYPE_TCP)
            return false;
    }
    return true;
}

void check_peer(struct report *report, const struct host_facts *host, const struct peer_facts *peer)
{
    if (!check_sink(report, peer))
        return;
    check_tcp(report, host, peer);
    if (peer->ping_status == 0 && has_only_tcp(peer) && !host->is_router &&
        !host_has_tcp_alone(host))
        report_fail(report, "peer nid",
                    (struct advice){"it has no efa network, or its device is missing",
                                    "run the doctor, or lnetctl net show, on that host"},
                    "%s lists no EFA NID", nid_text(&peer->host).text);
    for (unsigned i = 0; i < peer->rail_count; i++) {
        if (peer->rails[i].remote.type == NET_TYPE_EFA)
            check_rail(report, host, peer, &peer->rails[i]);
        else
            check_other_rail(report, host, peer, &peer->rails[i]);
    }
    check_return_route(report, host, peer);
}
