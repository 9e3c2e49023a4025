/* The network beneath the TCP LND and the software RC devices. It joins the fake kernel's sockets
 * in pairs. */
#include "core.h"
#include "host.h"
#include "lib/kernel.h"

#include <errno.h>

#define CONNECTIONS_MAX 8192U
#define RETRANSMIT_INTERVAL (100 * MILLISECOND)

struct connection {
    struct socket *ends[2]; /* the caller's first; the other is NULL until the call has arrived */
    size_t buffer_size;     /* of each socket, in each direction */
    bool scheduled;
    bool over;
};

static struct connection connections[CONNECTIONS_MAX];
static unsigned connection_count;
static unsigned scheduled_count;
static nanos cut_until[HOSTS_MAX];

static unsigned host_at(const union socket_address *address)
{
    return (ntohl(address->ipv4.sin_addr.s_addr) & 0xff) - 1;
}

static bool joins(const struct connection *connection, const struct host *host)
{
    return &world.hosts[host_at(&connection->ends[0]->bound)] == host ||
           &world.hosts[host_at(&connection->ends[0]->remote)] == host;
}

static bool is_cut(const struct connection *connection)
{
    return sim.now < cut_until[host_at(&connection->ends[0]->bound)] ||
           sim.now < cut_until[host_at(&connection->ends[0]->remote)];
}

/* As in Linux, what has arrived can still be read. */
static void reset(struct connection *connection, int error)
{
    connection->over = true;
    for (unsigned i = 0; i < 2 && connection->ends[i]; i++) {
        connection->ends[i]->connecting = false;
        connection->ends[i]->ended = true;
        connection->ends[i]->error = error;
    }
}

static void establish(struct connection *connection)
{
    struct socket *caller = connection->ends[0];
    struct socket *called = caller->closed ? NULL : kernel_call(&caller->remote);

    if (!called) {
        reset(connection, ECONNREFUSED);
        return;
    }
    caller->connecting = false;
    called->remote = caller->bound;
    called->far_end = connection;
    called->may_write = caller->may_write = connection->buffer_size;
    connection->ends[1] = called;
    sim.tallies[TALLY_CONNECTIONS]++;
}

/* Returns whether it could move more. */
static bool move_bytes(struct connection *connection, struct socket *from, struct socket *to)
{
    size_t window = connection->buffer_size - to->input.length;
    size_t most = MIN(from->output.length, window);
    size_t length = one_in(4) ? draw((uint32_t)most + 1) : most;

    bytes_append(&to->input, from->output.data, length);
    bytes_consume(&from->output, length);
    from->may_write = connection->buffer_size - from->output.length;
    from->stalled = window == 0 && from->output.length;
    to->ended |= (from->closed || from->shut) && from->output.length == 0;
    sim.tallies[TALLY_SEGMENTS] += length != 0;
    sim.tallies[TALLY_FULL_WINDOWS] += from->stalled;
    return length < most;
}

static void schedule(struct connection *connection, nanos delay);

static void carry(void *argument)
{
    struct connection *connection = argument;
    struct socket **ends = connection->ends;

    connection->scheduled = false;
    scheduled_count--;
    if (!connection->over && is_cut(connection)) {
        for (unsigned i = 0; i < 2 && ends[i]; i++)
            ends[i]->stalled = ends[i]->output.length;
        schedule(connection, RETRANSMIT_INTERVAL);
        return;
    }
    if (!connection->over && !ends[1])
        establish(connection);
    for (unsigned i = 0; i < 2 && !connection->over; i++) {
        if (ends[i]->closed && ends[i]->resets)
            reset(connection, ECONNRESET);
        else if (move_bytes(connection, ends[i], ends[!i]))
            schedule(connection, draw_time(MICROSECOND, fabric.conditions.latency));
    }
    for (unsigned i = 0; i < 2 && !connection->over; i++) {
        if (ends[i]->closed && ends[i]->input.length)
            reset(connection, ECONNRESET);
    }
}

static void schedule(struct connection *connection, nanos delay)
{
    if (connection->scheduled || connection->over)
        return;
    connection->scheduled = true;
    scheduled_count++;
    sim_after(delay, carry, connection);
}

static void observe(struct socket *socket)
{
    if (socket->connecting && !socket->far_end) {
        CHECK(connection_count < CONNECTIONS_MAX, "too many connections were made");
        connections[connection_count] = (struct connection){
            .ends = {socket}, .buffer_size = DRAW_FROM(1500, 6000, 65536, 1 << 20)};
        socket->far_end = &connections[connection_count++];
    }
    if (socket->far_end)
        schedule(socket->far_end, draw_time(2 * MICROSECOND, fabric.conditions.latency));
}

void tcp_begin(void)
{
    connection_count = scheduled_count = 0;
    tcp_heal();
    kernel_begin(UNLIMITED, observe);
}

void tcp_heal(void)
{
    memset(cut_until, 0, sizeof cut_until);
}

bool tcp_is_idle(void)
{
    return scheduled_count == 0;
}

void tcp_cut(const struct host *host, nanos duration)
{
    TRACE("%c's TCP is cut for %ju us", host->name, duration / MICROSECOND);
    cut_until[host - world.hosts] = sim.now + duration;
}

void tcp_reset(const struct host *host, unsigned rate)
{
    for (struct connection *at = connections; at < connections + connection_count; at++) {
        if (at->over || !joins(at, host) || !one_in(rate))
            continue;
        TRACE("%c's connection %td is reset", host->name, at - connections);
        sim.tallies[TALLY_RESETS]++;
        reset(at, ECONNRESET);
    }
}
