/* The active side: connects one socket at a time, with back-off after refusals and failures. */
#include "lnd/tcp/connection.h"
#include "lnd/tcp/handshake.h"

#include <errno.h>

/* A refusal means "try again", and its cause has usually passed at once. About 4 s in all. */
#define REFUSAL_PAUSE_MIN (2 * MILLISECOND)
#define REFUSAL_PAUSE_MAX SECOND
#define REFUSALS_MAX 12U

#define BULK_CONNECTIONS_MAX ((tcp_limits.connections_per_peer - 1) / 2)

void tcp_connect_cancel(struct tcp_peer *peer)
{
    if (peer->connecting && peer->connecting->state == TCP_CONNECTING)
        tcp_connection_close(peer->connecting, -ECONNABORTED, true);
}

static void give_up(struct tcp_peer *peer, const char *cause)
{
    peer->probing = false;
    peer->refusals = 0;
    if (peer->set_size != 0) {
        if (peer->completes_set)
            lnd_peer_warn(&peer->lnet, "continuing with fewer connections: %s", cause);
        peer->completes_set = false;
        return;
    }
    peer->version = tcp_ni_default_version(tcp_peer_ni(peer));
    peer->reconnect_at = tcp_peer_now(peer) + lnd_reconnect_pause(peer->failures++);
    lnd_peer_warn(&peer->lnet, "cannot connect to port %u: %s", tcp_peer_ni(peer)->options.port,
                  cause);
    lnd_peer_report_failure(&peer->lnet);
    lnd_unsent_fail(&peer->waiting, -EHOSTUNREACH);
}

static void fail(struct tcp_peer *peer, const char *cause)
{
    /* A bulk connect that has outlived its set says nothing about the peer's health. */
    bool is_stale = peer->set_size == 0 && peer->connecting->type != SOCKLND_CONTROL;

    tcp_connection_close(peer->connecting, -ECONNABORTED, true);
    if (!is_stale)
        give_up(peer, cause);
    tcp_peer_flush_soon(peer);
}

static const char *explain(int status)
{
    switch (status) {
    case -ECONNREFUSED:
        return "connection refused; check that LNet runs there, with the same 'accept_port'";
    case -ECONNRESET:
        return "the peer closed without a hello; check that it has this NID, and see its log";
    case -ETIMEDOUT:
        return "no answer; check the route and any firewall";
    case -EACCES:
        return "permission denied; connecting from ports 512 to 1023 takes CAP_NET_BIND_SERVICE";
    case -EADDRINUSE:
        return "no source port is free";
    case -EMFILE:
        return "too many open files; raise the limit";
    case -EPROTO:
        return "what answers there is not socklnd";
    case -EPROTONOSUPPORT:
        return "the peer has no version of socklnd in common with us";
    default:
        return strerror(-status);
    }
}

/* Nothing listens there. A connection that is left may still hold a response. */
static void note_refused(struct tcp_peer *peer, int status)
{
    if (status == -ECONNREFUSED && peer->connection_count == 0)
        lnd_peer_report_loss(&peer->lnet);
}

static void take_refusal(struct tcp_peer *peer, uint32_t version)
{
    tcp_connection_close(peer->connecting, -ECONNABORTED, false);
    peer->version = version;
    if (peer->set_by_type[SOCKLND_CONTROL] && peer->set_by_type[SOCKLND_BULK_IN] &&
        peer->set_by_type[SOCKLND_BULK_OUT]) {
        peer->completes_set = false; /* the peer's conns_per_peer is lower than ours */
    } else if (peer->refusals == REFUSALS_MAX) {
        give_up(peer, "the peer keeps refusing; see its log");
    } else {
        peer->reconnect_at = tcp_peer_now(peer) +
                             lnd_back_off(REFUSAL_PAUSE_MIN, REFUSAL_PAUSE_MAX, peer->refusals++);
    }
    tcp_peer_flush_soon(peer);
}

static const char *check_hello(const struct tcp_peer *peer, const struct socklnd_hello *hello)
{
    if (!tcp_ni_speaks(tcp_peer_ni(peer), hello->version))
        return "the peer's socklnd is too old for IPv6";
    if (!nid_equal(&hello->sender, &peer->lnet.nid) || hello->pid != LNET_PID)
        return "another NID or PID answered";
    if (hello->type == SOCKLND_NONE)
        return NULL;
    if (hello->type != socklnd_type_mirror(peer->connecting->type))
        return "the peer answered with the wrong connection type";
    if (hello->version != peer->connecting->version)
        return "the peer accepted in another version than we offered";
    return NULL;
}

static void read_hello(struct tcp_peer *peer)
{
    struct tcp_connection *connecting = peer->connecting;
    struct socklnd_hello hello;
    int status = tcp_socket_read_hello(connecting->descriptor, &connecting->hello_buffer, &hello);

    if (status == -EAGAIN)
        return;

    const char *cause = status ? explain(status) : check_hello(peer, &hello);
    if (cause) {
        fail(peer, cause);
        return;
    }
    tcp_peer_drop_stale_set(peer, &hello);
    if (hello.type == SOCKLND_NONE) {
        take_refusal(peer, hello.version);
    } else {
        peer->connecting = NULL;
        tcp_peer_join(peer, connecting, &hello);
    }
}

static void send_hello(struct tcp_peer *peer)
{
    struct tcp_connection *connecting = peer->connecting;
    const struct nid *nid = &peer->lnet.nid;
    uint8_t bytes[SOCKLND_REQUEST_MAX + SOCKLND_HELLO_MAX];
    size_t size = socklnd_request_encode(nid, bytes);

    size +=
        tcp_ni_hello(tcp_peer_ni(peer), nid, connecting->version, connecting->type, bytes + size);

    int status = tcp_socket_send_hello(connecting->descriptor, bytes, size);
    if (status == 0) {
        connecting->state = TCP_AWAIT_HELLO;
        tcp_connection_await_room(connecting, false);
    } else if (status != -EAGAIN) {
        note_refused(peer, status);
        fail(peer, explain(status));
    }
}

void tcp_connect_advance(struct tcp_peer *peer)
{
    assert(peer->connecting->state <= TCP_AWAIT_HELLO);
    if (peer->connecting->state == TCP_CONNECTING)
        send_hello(peer);
    else
        read_hello(peer);
}

static void start(struct tcp_peer *peer, uint32_t type)
{
    struct tcp_ni *ni = tcp_peer_ni(peer);
    struct tcp_connection *connecting;
    int descriptor = tcp_socket_connect(&ni->lnet.nid, &peer->lnet.nid, ni->options.port);
    int status = descriptor < 0
                     ? descriptor
                     : tcp_connection_create(peer, descriptor, type, peer->version, &connecting);

    if (status) {
        note_refused(peer, status);
        give_up(peer, explain(status));
        return;
    }
    peer->connecting = connecting;
    connecting->is_initiator = true;
    tcp_connection_await_room(connecting, true);
}

/* In the kernel's order. Only one end opens the bulk connections, so those cannot race. */
static uint32_t wanted_type(struct tcp_peer *peer)
{
    const uint32_t *have = peer->set_by_type;

    if (peer->set_size == 0)
        return cds_list_empty(&peer->waiting) && !peer->probing ? SOCKLND_NONE : SOCKLND_CONTROL;
    if (!peer->completes_set)
        return SOCKLND_NONE;
    if (have[SOCKLND_CONTROL] == 0)
        return SOCKLND_CONTROL;

    uint32_t each =
        MIN(MAX(peer->lnet.queue->ni->tunables.lnd[TCP_CONNS_PER_PEER], 1), BULK_CONNECTIONS_MAX);
    uint32_t type =
        have[SOCKLND_BULK_IN] <= have[SOCKLND_BULK_OUT] ? SOCKLND_BULK_IN : SOCKLND_BULK_OUT;
    peer->completes_set = have[type] < each;
    return peer->completes_set ? type : SOCKLND_NONE;
}

bool tcp_connect_if_needed(struct tcp_peer *peer)
{
    struct tcp_queue *queue = tcp_peer_queue(peer);

    if (peer->connecting)
        return true;

    uint32_t type = wanted_type(peer);
    if (type == SOCKLND_NONE)
        return false;
    if (peer->reconnect_at <= tcp_peer_now(peer))
        start(peer, type);
    else
        worker_timer_before(queue->lnet.worker, &queue->sweep, peer->reconnect_at);
    return true;
}

void tcp_connect_sweep(struct tcp_peer *peer)
{
    if (!peer->connecting)
        return;

    nanos age = tcp_peer_now(peer) - peer->connecting->created_at;
    if (age >= tcp_ni_timeout(tcp_peer_ni(peer))) {
        fail(peer, explain(-ETIMEDOUT));
    } else if (age >= LNET_STALL_TIME && peer->set_size == 0) {
        lnd_peer_report_failure(&peer->lnet);
        /* SYN retries back off, so a newer message gets a fresh attempt. */
        if (peer->used_at > peer->connecting->created_at && !cds_list_empty(&peer->waiting))
            tcp_connect_cancel(peer);
    }
}
