/* Takes or refuses a call whose hello has been read, and settles calls that cross. */
#include "tcp/connection.h"
#include "tcp/handshake.h"

#include <errno.h>
#include <sys/resource.h>

static int greet(struct tcp_ni *ni, const struct tcp_call *call, uint32_t type)
{
    uint8_t bytes[SOCKLND_HELLO_MAX];
    size_t size = tcp_ni_hello(ni, &call->hello.sender, call->hello.version, type, bytes);

    return tcp_socket_greet(call->descriptor, bytes, size);
}

/* Of two calls that cross, the higher NID's stands. */
static bool loses_race(struct tcp_link *link, const struct socklnd_hello *hello)
{
    if (link->dial && link->dial->state == TCP_CONNECTING)
        tcp_dial_advance(link);
    tcp_dial_withdraw(link);
    if (memcmp(&hello->sender, &link->base.port->ni->nid, sizeof hello->sender) > 0)
        return false;
    if (link->dial)
        return true;

    /*
     * Ours may have won before this one was read. Or the caller has lost the set without our
     * knowing: then the probe draws a reset, and its next call is taken.
     */
    struct tcp_connection *control = tcp_link_pick(link, SOCKLND_CONTROL);
    if (hello->type != SOCKLND_CONTROL || !control || control->type != SOCKLND_CONTROL ||
        !control->dialled)
        return false;
    tcp_link_doubt(&link->base);
    return true;
}

/* A descriptor is the lowest that was free, so its number says how many are open. */
static bool crowds_out_others(int descriptor)
{
    struct rlimit files;

    return getrlimit(RLIMIT_NOFILE, &files) == 0 && (rlim_t)descriptor >= files.rlim_cur / 4 * 3;
}

static bool admits(struct tcp_link *link, const struct tcp_call *call)
{
    if (crowds_out_others(call->descriptor)) {
        tcp_link_complain(link, "refused a call, since callers may have only three quarters of the "
                                "open files; raise that limit");
        return false;
    }
    if (!call->is_guest) {
        tcp_link_reconcile(link, &call->hello);
        if (loses_race(link, &call->hello))
            return false;
    }
    if (link->connection_count < TCP_CONNECTIONS_PER_LINK_MAX)
        return true;
    tcp_link_complain(link, "refused a call, since the peer has %u connections already",
                      link->connection_count);
    return false;
}

static void accept_call(struct tcp_link *link, const struct tcp_call *call)
{
    const struct socklnd_hello *hello = &call->hello;
    struct tcp_connection *connection;
    int code = tcp_connection_create(link, call->descriptor, socklnd_type_mirror(hello->type),
                                     hello->version, &connection);

    if (code) {
        tcp_link_complain(link, "cannot take a call: %s", strerror(-code));
    } else if (greet(tcp_link_ni(link), call, connection->type) != 0) {
        tcp_connection_close(connection, -ECONNRESET, true);
    } else if (call->is_guest) {
        connection->guest_pid = hello->pid;
        link->used_at = tcp_link_now(link);
        tcp_connection_establish(connection, TCP_APART, hello);
    } else {
        tcp_link_join(link, connection, hello);
    }
}

void tcp_answer(struct tcp_port *port, const struct tcp_call *call)
{
    /* A caller that has left must not join a set, which it would take down with it. */
    if (port->stopped || tcp_socket_has_hung_up(call->descriptor)) {
        tcp_socket_close(call->descriptor);
        return;
    }

    struct lnet_link *link = lnet_link_admit(&port->base, &call->hello.sender);
    if (link && admits(tcp_link_of(link), call)) {
        accept_call(tcp_link_of(link), call);
        return;
    }
    greet(tcp_ni_of(port->base.ni), call, SOCKLND_NONE);
    tcp_socket_close(call->descriptor);
}
