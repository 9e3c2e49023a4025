/* Makes a link's calls, one at a time, with pauses after refusals and failures. */
#include "tcp/connection.h"
#include "tcp/handshake.h"

#include <errno.h>

/* A refusal means "try again", and its cause has usually passed at once. About 4 s in all. */
#define REFUSAL_PAUSE_MIN (2 * MILLISECOND)
#define REFUSAL_PAUSE_MAX SECOND
#define REFUSALS_MAX 12U

/* Short, since a message waits out the pause: it may be the first for a peer that is back. */
#define FAILURE_PAUSE_MIN (10 * MILLISECOND)
#define FAILURE_PAUSE_MAX (200 * MILLISECOND)

#define BULK_CONNECTIONS_MAX ((TCP_CONNECTIONS_PER_LINK_MAX - 1) / 2)

static nanos doubled(nanos first, nanos most, uint32_t times)
{
    return MIN(first << MIN(times, 16U), most);
}

static void hang_up(struct tcp_link *link, bool reset)
{
    if (link->dial)
        tcp_connection_close(link->dial, -ECONNABORTED, reset);
}

void tcp_dial_withdraw(struct tcp_link *link)
{
    if (link->dial && link->dial->state == TCP_CONNECTING)
        hang_up(link, true);
}

static void give_up(struct tcp_link *link, const char *cause)
{
    link->refusals = 0;
    if (link->set_size != 0) {
        if (link->completes_set)
            tcp_link_complain(link, "making do with fewer connections: %s", cause);
        link->completes_set = false;
        return;
    }
    link->version = tcp_ni_default_version(tcp_link_ni(link));
    link->next_dial_at =
        tcp_link_now(link) + doubled(FAILURE_PAUSE_MIN, FAILURE_PAUSE_MAX, link->failures++);
    tcp_link_complain(link, "cannot connect to port %u: %s", tcp_link_ni(link)->options.port,
                      cause);
    lnet_link_suffer(&link->base);
    tcp_messages_fail(&link->waiting, -EHOSTUNREACH);
}

static void fail(struct tcp_link *link, const char *cause)
{
    /* A bulk dial that outlived its set says nothing of the peer as it is now. */
    bool is_stale = link->set_size == 0 && link->dial->type != SOCKLND_CONTROL;

    hang_up(link, true);
    if (!is_stale)
        give_up(link, cause);
    tcp_link_flush_soon(link);
}

static const char *explain(int code)
{
    switch (code) {
    case -ECONNREFUSED:
        return "connection refused; check that LNet runs there, with the same 'accept_port'";
    case -ECONNRESET:
        return "the peer hung up without a hello; check that it has this NID, and see its log";
    case -ETIMEDOUT:
        return "no answer; check the route and any firewall";
    case -EACCES:
        return "permission denied; dialling from ports 512 to 1023 takes CAP_NET_BIND_SERVICE";
    case -EADDRINUSE:
        return "no source port is free";
    case -EMFILE:
        return "too many open files; raise the limit";
    case -EPROTO:
        return "what answers there is not socklnd";
    case -EPROTONOSUPPORT:
        return "the peer has no version of socklnd in common with us";
    default:
        return strerror(-code);
    }
}

static bool has_every_type(const struct tcp_link *link)
{
    return link->set_by_type[SOCKLND_CONTROL] && link->set_by_type[SOCKLND_BULK_IN] &&
           link->set_by_type[SOCKLND_BULK_OUT];
}

static void take_refusal(struct tcp_link *link, uint32_t version)
{
    hang_up(link, false);
    link->version = version;
    if (has_every_type(link)) {
        link->completes_set = false; /* the peer's conns_per_peer is lower than ours */
    } else if (link->refusals == REFUSALS_MAX) {
        give_up(link, "the peer keeps refusing; see its log");
    } else {
        link->next_dial_at =
            tcp_link_now(link) + doubled(REFUSAL_PAUSE_MIN, REFUSAL_PAUSE_MAX, link->refusals++);
    }
    tcp_link_flush_soon(link);
}

static const char *hello_fault(const struct tcp_link *link, const struct socklnd_hello *hello)
{
    if (!tcp_ni_speaks(tcp_link_ni(link), hello->version))
        return "the peer's socklnd is too old for IPv6";
    if (!nid_equal(&hello->sender, &link->base.peer) || hello->pid != LNET_PID)
        return "another NID or PID answered";
    if (hello->type == SOCKLND_NONE)
        return NULL;
    if (hello->type != socklnd_type_mirror(link->dial->type))
        return "the peer answered with the wrong connection type";
    if (hello->version != link->dial->version)
        return "the peer accepted in another version than we offered";
    return NULL;
}

static void read_hello(struct tcp_link *link)
{
    struct tcp_connection *dial = link->dial;
    struct socklnd_hello hello;
    int code = tcp_socket_read_hello(dial->descriptor, &dial->greeting, &hello);

    if (code == -EAGAIN)
        return;

    const char *fault = code ? explain(code) : hello_fault(link, &hello);
    if (fault) {
        fail(link, fault);
        return;
    }
    tcp_link_reconcile(link, &hello);
    if (hello.type == SOCKLND_NONE) {
        take_refusal(link, hello.version);
    } else {
        link->dial = NULL;
        tcp_link_join(link, dial, &hello);
    }
}

static void send_hello(struct tcp_link *link)
{
    struct tcp_connection *dial = link->dial;
    const struct nid *peer = &link->base.peer;
    uint8_t bytes[SOCKLND_REQUEST_MAX + SOCKLND_HELLO_MAX];
    size_t size = socklnd_request_encode(peer, bytes);

    size += tcp_ni_hello(tcp_link_ni(link), peer, dial->version, dial->type, bytes + size);

    int code = tcp_socket_greet(dial->descriptor, bytes, size);
    if (code == 0) {
        dial->state = TCP_GREETING;
        tcp_connection_await_room(dial, false);
    } else if (code != -EAGAIN) {
        fail(link, explain(code));
    }
}

void tcp_dial_advance(struct tcp_link *link)
{
    if (link->dial->state == TCP_CONNECTING)
        send_hello(link);
    else
        read_hello(link);
}

static void start(struct tcp_link *link, uint32_t type)
{
    struct tcp_ni *ni = tcp_link_ni(link);
    struct tcp_connection *dial;
    int descriptor = tcp_socket_connect(&ni->base.nid, &link->base.peer, ni->options.port);
    int code = descriptor < 0 ? descriptor
                              : tcp_connection_create(link, descriptor, type, link->version, &dial);

    if (code) {
        give_up(link, explain(code));
        return;
    }
    link->dial = dial;
    dial->dialled = true;
    tcp_connection_await_room(dial, true);
}

/* In a kernel's order. Only one end dials the bulk connections, so that none of those can cross. */
static uint32_t wanted_type(struct tcp_link *link)
{
    const uint32_t *have = link->set_by_type;

    if (link->set_size == 0)
        return cds_list_empty(&link->waiting) ? SOCKLND_NONE : SOCKLND_CONTROL;
    if (!link->completes_set)
        return SOCKLND_NONE;
    if (have[SOCKLND_CONTROL] == 0)
        return SOCKLND_CONTROL;

    uint32_t each = MIN(MAX(link->base.port->ni->tunables.conns_per_peer, 1), BULK_CONNECTIONS_MAX);
    uint32_t type =
        have[SOCKLND_BULK_IN] <= have[SOCKLND_BULK_OUT] ? SOCKLND_BULK_IN : SOCKLND_BULK_OUT;
    link->completes_set = have[type] < each;
    return link->completes_set ? type : SOCKLND_NONE;
}

bool tcp_dial_consider(struct tcp_link *link)
{
    struct tcp_port *port = tcp_link_port(link);

    if (link->dial)
        return true;

    uint32_t type = wanted_type(link);
    if (type == SOCKLND_NONE)
        return false;
    if (link->next_dial_at <= tcp_link_now(link))
        start(link, type);
    else
        worker_timer_before(port->base.worker, &port->sweep, link->next_dial_at);
    return true;
}

void tcp_dial_sweep(struct tcp_link *link)
{
    if (!link->dial)
        return;

    nanos age = tcp_link_now(link) - link->dial->created_at;
    if (age >= TCP_SOCKET_TIMEOUT) {
        fail(link, explain(-ETIMEDOUT));
    } else if (age >= LNET_STALL_TIME && link->set_size == 0) {
        lnet_link_suffer(&link->base);
        /* TCP tries ever more rarely, and a message that came since deserves a fresh attempt. */
        if (link->used_at > link->dial->created_at && !cds_list_empty(&link->waiting))
            tcp_dial_withdraw(link);
    }
}
